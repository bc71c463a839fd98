//! The parent of the ranks. It starts them, serves them, and sees that all of the job ends.

use std::collections::{HashMap, HashSet};
use std::io::PipeReader;
use std::ops::Range;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, kill_process};
use spinwire::Rank;
use spinwire_launch::server::{Report, Server};

use super::outcome::{Ending, Failure, Failures, signal_name};
use super::signals::{self, Received, Signals};
use super::spawn::Spawner;
use super::{Fatal, LAUNCHER_FAILED, Options, cannot, meeting, say, tree};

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
    front: &'a PipeReader,
    server: Server,
    unstarted: Range<Rank>,
    living: HashMap<Pid, Rank>,
    /// The ranks of all nodes that are not known to have exited.
    running: u32,
    stage: Stage,
    failures: Failures,
    /// The job's status if a signal ended it and no rank had failed before.
    interrupted_status: Option<u8>,
}

/// Runs the job, and returns its status once nothing of it is left.
pub(super) fn run(options: &Options, signals: &Signals, front: PipeReader) -> u8 {
    // Under another name, it outlives a `killall -9 spinwire` and can clean up.
    _ = rustix::thread::set_name(c"spw-supervisor");
    let spawner = tree::adopt_orphans().and_then(|()| Spawner::new(options, signals.original_mask));
    let tagger = spawner.as_ref().ok().and_then(|spawner| spawner.tagger.clone());
    let status = spawner.and_then(|spawner| supervise(options, signals, &front, &spawner));
    let status = status.unwrap_or_else(Fatal::report);
    tree::kill_all();
    tagger.inspect(|tagger| {
        tagger.finish(|limit| {
            let limit = limit.try_into().ok();
            poll(&mut [PollFd::new(&front, PollFlags::IN)], limit.as_ref()) == Ok(1)
                && Received::read(&front).ok().is_none_or(Received::ends_the_job)
        });
    });
    status
}

fn supervise(
    options: &Options,
    signals: &Signals,
    front: &PipeReader,
    spawner: &Spawner<'_>,
) -> Result<u8, Fatal> {
    let server = Server::new(meeting::meet(options, front)?).map_err(Fatal::new)?;
    let mut supervisor = Supervisor {
        options,
        signals,
        front,
        unstarted: server.own_ranks(),
        living: HashMap::new(),
        running: server.size(),
        server,
        stage: Stage::Running,
        failures: Failures::default(),
        interrupted_status: None,
    };
    let status = supervisor.oversee(spawner);
    // The ranks are known even where `/proc` does not list them.
    supervisor.signal_ranks(Signal::KILL);
    status
}

impl Supervisor<'_> {
    fn oversee(&mut self, spawner: &Spawner<'_>) -> Result<u8, Fatal> {
        // News may have come together with the last word of the meeting.
        self.serve()?;
        while self.running > 0 || tree::has_children() {
            // One rank a turn, so that the first are served while the last are started.
            if let Some(rank) = self.unstarted.next() {
                self.living.insert(spawner.spawn(rank, &self.server)?, rank);
            }
            let [has_requests, has_signal, has_word_from_front] = self.wait()?;
            if has_requests {
                self.serve()?;
            }
            if has_word_from_front {
                match Received::read(self.front) {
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
            self.hear_reports();
            if !self.advance() {
                break;
            }
            self.hear_reports();
        }
        self.failures.report();
        Ok(self.failures.status().or(self.interrupted_status).unwrap_or(0))
    }

    fn is_starting(&self) -> bool {
        !self.unstarted.is_empty()
    }

    /// Which of the server, our signals and the front have something to say.
    fn wait(&self) -> Result<[bool; 3], Fatal> {
        let mut sources = [
            PollFd::new(&self.server, PollFlags::IN),
            PollFd::new(self.signals, PollFlags::IN),
            PollFd::new(self.front, PollFlags::IN),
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
            // Its endpoint may have ended since the server last looked.
            self.serve()?;
            let (process, wait_status) = (process.as_raw_nonzero().get(), status.as_raw());
            self.server.announce(Report::Exited { rank, process, wait_status });
        }
        Ok(())
    }

    fn hear_reports(&mut self) {
        while let Some(report) = self.server.next_report() {
            let (nodes, now) = (self.server.nodes(), Instant::now());
            match report {
                Report::Exited { rank, process, wait_status } => {
                    self.running -= 1;
                    let ending = Ending::of(wait_status);
                    let node = nodes.name(nodes.node_of(rank)).map(|node| format!(" on {node}"));
                    let words =
                        format!("rank {rank} (pid {process}){} {ending}", node.unwrap_or_default());
                    let began = self.server.departure(rank).unwrap_or(now);
                    self.note(Failure { words, ending, began });
                }
                Report::NodeLost { node, running } => {
                    self.running -= running;
                    let words = format!(
                        "the launcher on {} has ended or been cut off before {running} of its ranks \
                         had exited; see its own output",
                        nodes.name(node).unwrap_or_default()
                    );
                    self.note(Failure { words, ending: Ending::Exit(LAUNCHER_FAILED), began: now });
                }
                Report::Signalled { node, signal }
                    if node != self.options.node_rank.unwrap_or(0) =>
                {
                    let node =
                        nodes.name(node).map(|node| format!(" to {node}")).unwrap_or_default();
                    if let Ok(signal) = signals::named(signal) {
                        self.act_on(Received { signal, was_typed: false }, &node);
                    }
                }
                Report::Signalled { .. } => {}
                // The exits that follow are that launcher's doing, and are not failures to report.
                Report::Ending if matches!(self.stage, Stage::Settling { .. }) => self.settle(),
                Report::Ending => {}
            }
        }
    }

    fn note(&mut self, failure: Failure) {
        match self.stage {
            _ if failure.ending == Ending::Exit(0) => return,
            Stage::Ending { .. } => {
                self.interrupted_status.get_or_insert(failure.ending.status());
                return;
            }
            Stage::Running => {
                self.stage = Stage::Settling { until: Instant::now() + SETTLING_TIME }
            }
            _ => {}
        }
        self.failures.add(failure);
    }

    /// Reports the failures so far, and ends the job unless it is to go on.
    fn settle(&mut self) {
        self.failures.report();
        self.stage = Stage::Running;
        if !self.options.keep_going && self.running > 0 {
            say("ending the other ranks; --keep-going would let them live on");
            self.server.announce(Report::Ending);
            self.end(Received { signal: Signal::TERM, was_typed: false });
        }
    }

    /// Moves to the next stage if it is due, and says whether the job may go on.
    fn advance(&mut self) -> bool {
        let now = Instant::now();
        if matches!(self.stage, Stage::Settling { until } if now >= until) {
            self.settle();
        }
        match self.stage {
            Stage::Running if self.running == 0 => {
                self.stage = Stage::Lingering { until: now + LINGERING_TIME };
            }
            Stage::Lingering { until } if now >= until => {
                say("every rank has exited; ending the processes that they left running");
                self.end(Received { signal: Signal::TERM, was_typed: false });
            }
            Stage::Ending { kill_at } if now >= kill_at => {
                let grace = self.options.grace;
                say(format!("killing what still runs after {grace:?}; --grace allows longer"));
                if self.running > 0 {
                    self.interrupted_status.get_or_insert(Ending::Signal(libc::SIGKILL).status());
                }
                return false;
            }
            _ => {}
        }
        true
    }

    fn forward(&mut self, received: Received) {
        let (node, signal) = (self.options.node_rank.unwrap_or(0), received.signal.as_raw());
        self.server.announce(Report::Signalled { node, signal });
        self.act_on(received, "");
    }

    /// `whither` is words for the node that was sent the signal, if that is another.
    fn act_on(&mut self, received: Received, whither: &str) {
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
            say(format!("ending the job on {}{whither}", signal_name(number)));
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
        for rank in std::mem::take(&mut self.unstarted) {
            self.server.announce(Report::Exited { rank, process: 0, wait_status: 0 });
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
