//! The parent of the ranks. It starts them, serves them, and sees that all of the job ends.

use std::collections::{HashMap, HashSet};
use std::io::{PipeReader, Read};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, kill_process};
use spinwire::Rank;
use spinwire::launcher::Server;

use super::outcome::{Ending, Failure, Failures, signal_name};
use super::signals::{Received, Signals};
use super::spawn::Spawner;
use super::{Fatal, LAUNCHER_FAILED, Options, cannot, say, tree};

/// After a rank fails, the time for its peers to say what they saw, and for the cause to be told
/// from its effects.
const SETTLING_TIME: Duration = Duration::from_millis(200);

/// After the last rank, the time for what they left running, such as a `tee`, to finish.
const LINGERING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Stage {
    Running,
    /// A rank has failed, and is yet to be reported.
    Settling {
        until: Instant,
    },
    /// Every rank has ended, but not all of their children.
    Lingering {
        until: Instant,
    },
    /// The job has been told to end.
    Ending {
        kill_at: Instant,
    },
}

struct Supervisor<'a> {
    options: &'a Options,
    signals: &'a Signals,
    front: PipeReader,
    server: Server,
    started: u32,
    living: HashMap<Pid, Rank>,
    stage: Stage,
    failures: Failures,
    /// The job's status if a signal ended it and no rank had failed before.
    interrupted_status: Option<u8>,
}

/// Runs the job, and returns its status once nothing of it is left.
pub(super) fn run(options: &Options, signals: &Signals, front: PipeReader) -> u8 {
    // Under another name, it outlives a `killall -9 spinwire` and can clean up.
    _ = rustix::thread::set_name(c"spw-supervisor");
    let status = supervise(options, signals, front).unwrap_or_else(Fatal::report);
    tree::kill_all();
    status
}

fn supervise(options: &Options, signals: &Signals, front: PipeReader) -> Result<u8, Fatal> {
    tree::adopt_orphans()?;
    let spawner = Spawner::new(options, signals.original_mask)?;
    let mut supervisor = Supervisor {
        options,
        signals,
        front,
        server: Server::new(options.ranks).map_err(Fatal::new)?,
        started: 0,
        living: HashMap::new(),
        stage: Stage::Running,
        failures: Failures::default(),
        interrupted_status: None,
    };
    let status = supervisor.oversee(&spawner);
    // The ranks are known even where `/proc` does not list them.
    supervisor.signal_ranks(Signal::KILL);
    status
}

impl Supervisor<'_> {
    fn oversee(&mut self, spawner: &Spawner<'_>) -> Result<u8, Fatal> {
        while self.is_starting() || tree::has_children() {
            // One rank a turn, so that the first are served while the last are started.
            if self.is_starting() {
                self.living.insert(spawner.spawn(self.started, &self.server)?, self.started);
                self.started += 1;
            }
            let [has_requests, has_signal, has_word_from_front] = self.wait()?;
            if has_requests {
                self.serve()?;
            }
            if has_word_from_front {
                let mut bytes = [0; 2];
                match self.front.read_exact(&mut bytes).and_then(|()| Received::from_bytes(bytes)) {
                    Ok(received) => self.forward(received),
                    // The front was killed, and nobody is left to hear our status.
                    Err(_) => return Ok(LAUNCHER_FAILED),
                }
            }
            if has_signal {
                // Any other signal was sent to our whole group, so the front passes it on.
                self.signals.next().map_err(cannot("read a signal"))?;
                self.reap()?;
            }
            if !self.advance() {
                break;
            }
        }
        self.failures.report();
        Ok(self.failures.status().or(self.interrupted_status).unwrap_or(0))
    }

    fn is_starting(&self) -> bool {
        self.started < self.options.ranks && !matches!(self.stage, Stage::Ending { .. })
    }

    /// Which of the server, our signals and the front have something to say.
    fn wait(&self) -> Result<[bool; 3], Fatal> {
        let mut sources = [
            PollFd::new(&self.server, PollFlags::IN),
            PollFd::new(self.signals, PollFlags::IN),
            PollFd::new(&self.front, PollFlags::IN),
        ];
        let now = Instant::now();
        let deadline = match self.stage {
            _ if self.is_starting() => Some(now),
            Stage::Running => None,
            Stage::Settling { until } | Stage::Lingering { until } => Some(until),
            Stage::Ending { kill_at } => Some(kill_at),
        };
        let timeout = deadline.and_then(|at| at.saturating_duration_since(now).try_into().ok());
        rustix::io::retry_on_intr(|| poll(&mut sources, timeout.as_ref()))
            .map_err(cannot("wait for the ranks"))?;
        Ok(sources.map(|source| !source.revents().is_empty()))
    }

    fn serve(&mut self) -> Result<(), Fatal> {
        self.server.serve(tree::is_descendant).map_err(Fatal::new)
    }

    fn reap(&mut self) -> Result<(), Fatal> {
        while let Some((process, status)) = tree::reap() {
            let Some(rank) = self.living.remove(&process) else { continue };
            let (ending, now) = (Ending::from(status), Instant::now());
            self.server.rank_exited(rank, ending != Ending::Exit(0));
            if ending == Ending::Exit(0) {
                continue;
            }
            match self.stage {
                Stage::Ending { .. } => {
                    self.interrupted_status.get_or_insert(ending.status());
                    continue;
                }
                Stage::Running => self.stage = Stage::Settling { until: now + SETTLING_TIME },
                _ => {}
            }
            // Its endpoint may have ended since the server last looked.
            self.serve()?;
            let began = self.server.departure(rank).unwrap_or(now);
            self.failures.add(Failure { rank, process, ending, began });
        }
        Ok(())
    }

    /// Moves to the next stage if it is due, and says whether the job may go on.
    fn advance(&mut self) -> bool {
        let now = Instant::now();
        if matches!(self.stage, Stage::Settling { until } if now >= until) {
            self.failures.report();
            self.stage = Stage::Running;
            if !self.options.keep_going && (self.is_starting() || !self.living.is_empty()) {
                say("ending the other ranks; --keep-going would let them live on");
                self.end(Received { signal: Signal::TERM, was_typed: false });
            }
        }
        match self.stage {
            Stage::Running if self.living.is_empty() && !self.is_starting() => {
                self.stage = Stage::Lingering { until: now + LINGERING_TIME };
            }
            Stage::Lingering { until } if now >= until => {
                say("every rank has exited; ending the processes that they left running");
                self.end(Received { signal: Signal::TERM, was_typed: false });
            }
            Stage::Ending { kill_at } if now >= kill_at => {
                let grace = self.options.grace;
                say(format!("killing what still runs after {grace:?}; --grace allows longer"));
                if !self.living.is_empty() {
                    self.interrupted_status.get_or_insert(Ending::Signal(libc::SIGKILL).status());
                }
                return false;
            }
            _ => {}
        }
        true
    }

    fn forward(&mut self, received: Received) {
        if !received.ends_the_job() {
            return self.signal_ranks(received.signal);
        }
        let number = received.signal.as_raw();
        if !matches!(self.stage, Stage::Ending { .. }) {
            // Ranks that got the same signal by way of their group did not fail by themselves.
            if self.failures.excuse(Ending::Signal(number)) || self.is_starting() {
                self.interrupted_status = Some(Ending::Signal(number).status());
            }
            self.failures.report();
            say(format!("ending the job on {}", signal_name(number)));
        }
        self.end(received);
    }

    /// Signals the whole job, as a terminal would, since a wrapper may not pass the signal on.
    fn end(&mut self, Received { signal, was_typed }: Received) {
        let mut seen = HashSet::new();
        let processes = self.living.keys().copied().chain(tree::descendants());
        for process in processes.filter(|&process| seen.insert(process)) {
            if !(was_typed && is_in_our_group(process)) {
                _ = kill_process(process, signal);
            }
        }
        if !matches!(self.stage, Stage::Ending { .. }) {
            self.stage = Stage::Ending { kill_at: Instant::now() + self.options.grace };
        }
    }

    fn signal_ranks(&self, signal: Signal) {
        for &process in self.living.keys() {
            _ = kill_process(process, signal);
        }
    }
}

fn is_in_our_group(process: Pid) -> bool {
    // SAFETY: neither call touches memory. rustix cannot represent a group outside our namespace.
    unsafe { libc::getpgid(process.as_raw_nonzero().get()) == libc::getpgrp() }
}
