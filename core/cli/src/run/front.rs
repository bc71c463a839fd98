//! The process that the user started. It passes signals to the supervisor, and waits for it.

use std::io::{self, PipeWriter, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, waitpid};

use super::outcome::Ending;
use super::signals::{Received, Signals, die_by_interrupt};
use super::{Fatal, LAUNCHER_FAILED, Options, cannot, say, supervisor, tree};

pub(super) fn run(options: &Options) -> Result<u8, Fatal> {
    let signals = Signals::take_over().map_err(cannot("watch for signals"))?;
    let (from_front, to_supervisor) = io::pipe().map_err(cannot("make a pipe"))?;
    // A shell that ran `exec` may have left us children, which are not ours to end.
    let owns_all_children = !tree::has_children();
    if owns_all_children {
        tree::adopt_orphans()?;
    }
    // SAFETY: the process has one thread, as `main` asks but cannot enforce. With more, the child
    // could wait for ever for one of their locks; it shares no other state with them.
    let supervisor = match unsafe { libc::fork() } {
        -1 => return Err(cannot("start a process")(io::Error::last_os_error())),
        pid => Pid::from_raw(pid),
    };
    let Some(supervisor) = supervisor else {
        drop(to_supervisor);
        let supervise = || supervisor::run(options, &signals, from_front);
        let status = catch_unwind(AssertUnwindSafe(supervise)).unwrap_or(LAUNCHER_FAILED);
        // SAFETY: it only ends this copy of the process, which must not return into the caller's.
        unsafe { libc::_exit(status.into()) }
    };
    drop(from_front);

    let (status, interrupt) =
        relay(&signals, to_supervisor, supervisor).map_err(cannot("wait for the job"))?;
    let ending = Ending::of(status.as_raw());
    if let Ending::Signal(_) = ending {
        say(format!("the ranks' supervisor {ending}, which ends the job"));
        if owns_all_children {
            tree::kill_all();
        }
    }
    // Ranks that fail on hearing of an interrupted peer may come first, with any status.
    let interrupted = Ending::Signal(libc::SIGINT).status();
    if interrupt
        .is_some_and(|it| ending.status() == interrupted || it.was_typed && ending.status() != 0)
    {
        die_by_interrupt();
    }
    Ok(ending.status())
}

/// Passes signals on until the supervisor ends. Also gives the last `SIGINT`, if one came.
fn relay(
    signals: &Signals,
    mut pipe: PipeWriter,
    supervisor: Pid,
) -> io::Result<(WaitStatus, Option<Received>)> {
    let mut interrupt = None;
    loop {
        let received = signals.next()?;
        interrupt = Some(received).filter(|it| it.signal == Signal::INT).or(interrupt);
        if received.signal != Signal::CHILD {
            // If the supervisor has just ended, `SIGCHLD` comes next.
            _ = pipe.write_all(&received.to_bytes());
        } else if let Some((_, status)) = waitpid(Some(supervisor), WaitOptions::NOHANG)? {
            return Ok((status, interrupt));
        }
    }
}
