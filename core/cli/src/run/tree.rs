//! The processes below this one.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus, getpid, kill_process,
    set_child_subreaper, wait, waitid,
};

use super::{Fatal, cannot, say};

/// A process that outlasts `SIGKILL` for this long is another user's, or is stuck in the kernel.
const KILL_TIME: Duration = Duration::from_secs(10);

/// Makes a descendant whose parent dies our child, rather than init's.
pub(super) fn adopt_orphans() -> Result<(), Fatal> {
    set_child_subreaper(Some(getpid())).map_err(cannot("adopt the ranks' children"))
}

pub(super) fn has_children() -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    waitid(WaitId::All, peek).is_ok()
}

/// A child that has ended, if there is one.
pub(super) fn reap() -> Option<(Pid, WaitStatus)> {
    wait(WaitOptions::NOHANG).ok().flatten()
}

pub(super) fn is_descendant(process: Pid) -> bool {
    let us = getpid();
    proc_is_ours()
        && std::iter::successors(parent(process), |&child| parent(child)).any(|pid| pid == us)
}

/// Parents come before their children. It is empty without a `/proc` to tell.
pub(super) fn descendants() -> Vec<Pid> {
    if !proc_is_ours() {
        return Vec::new();
    }
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(process) = entry.file_name().to_str().and_then(parse_pid)
            && let Some(parent) = parent(process)
        {
            children.entry(parent).or_default().push(process);
        }
    }
    let mut found = children.remove(&getpid()).unwrap_or_default();
    let mut visited = 0;
    while let Some(process) = found.get(visited) {
        found.extend(children.remove(process).unwrap_or_default());
        visited += 1;
    }
    found
}

/// Kills and reaps every descendant, including those that are born meanwhile.
pub(super) fn kill_all() {
    let deadline = Instant::now() + KILL_TIME;
    loop {
        while reap().is_some() {}
        if !has_children() {
            return;
        }
        let survivors = descendants();
        if Instant::now() > deadline {
            let ids: Vec<_> = survivors.iter().map(|pid| pid.as_raw_nonzero()).collect();
            return say(format!(
                "cannot kill some of the job's processes {ids:?}; end them by hand"
            ));
        }
        for process in survivors {
            _ = kill_process(process, Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A `/proc` of another PID namespace would give the ids of the wrong processes.
fn proc_is_ours() -> bool {
    fs::read_link("/proc/self")
        .is_ok_and(|link| link.to_str().and_then(parse_pid) == Some(getpid()))
}

fn parent(process: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{}/stat", process.as_raw_nonzero())).ok()?;
    // The line is `pid (name) state parent ...`, and the name may hold anything.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    parse_pid(str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?)
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|&id| id > 0)?)
}
