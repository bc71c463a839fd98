//! One process of a case, and its ways to reach the others without the library.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Signal, getpid, kill_process};
use spinwire::{Config, Endpoint, Rank};

use crate::profile::{Profile, Pulls};

/// The longest that one step may take, before any slowdown.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

const SHORTEST_NAP: Duration = Duration::from_micros(100);

static SLOWDOWN: LazyLock<u32> =
    LazyLock::new(|| Profile::from_variables().map_or(1, |profile| profile.slowdown));

/// The timeout for a call that should succeed. It ends before the case's deadline, so that the
/// library's own account of the wait is reported.
pub fn patience() -> Option<Duration> {
    Some(PATIENCE * *SLOWDOWN)
}

/// How many times slower than usual this machine is.
pub fn slowdown() -> u32 {
    *SLOWDOWN
}

/// A number of repetitions, reduced on slow machines.
pub fn scaled(count: usize) -> usize {
    count.div_ceil(*SLOWDOWN as usize)
}

/// Stays out of the library for a while.
pub fn compute(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// Drops an endpoint as a panic would, without failing the case.
pub fn unwind_through(ep: Endpoint) {
    let unwinding = AssertUnwindSafe(move || {
        let _owned = ep;
        resume_unwind(Box::new(()))
    });
    assert!(catch_unwind(unwinding).is_err());
}

/// This process's place in a case.
pub struct Member {
    /// Its rank.
    pub rank: Rank,
    /// How many processes there are.
    pub size: u32,
    /// The conditions of this run.
    pub profile: Profile,
    board: PathBuf,
    // Both are plain tallies that order no other memory.
    meetings: AtomicU32,
    has_proof: AtomicBool,
}

impl Member {
    pub(crate) fn new(rank: Rank, size: u32, board: PathBuf) -> Self {
        let profile = Profile::from_variables().expect("the harness passes on a profile");
        LazyLock::force(&SLOWDOWN);
        Self { rank, size, profile, board, meetings: 0.into(), has_proof: false.into() }
    }

    /// Whether this is the first rank, which sends in one-way cases.
    pub fn sends(&self) -> bool {
        self.rank == 0
    }

    /// Whether this is the last rank, which receives in one-way cases. A lone rank does both.
    pub fn receives(&self) -> bool {
        self.rank == self.size - 1
    }

    /// The other rank of two, or a lone rank itself.
    pub fn peer(&self) -> Rank {
        self.size - 1 - self.rank
    }

    /// Every rank but this one.
    pub fn others(&self) -> impl Iterator<Item = Rank> + Clone {
        (0..self.size).filter(|&rank| rank != self.rank)
    }

    /// Joins the job.
    #[track_caller]
    pub fn join(&self) -> Endpoint {
        let ep = Endpoint::init().unwrap();
        assert_eq!((ep.rank(), ep.size()), (self.rank, self.size));
        ep
    }

    /// An endpoint outside the job.
    #[track_caller]
    pub fn standalone(&self) -> Endpoint {
        Endpoint::standalone(&Config::new()).unwrap()
    }

    /// Links the ranks of a job of up to three, without counting a message. The second barrier
    /// follows each end's first grant of credit.
    #[track_caller]
    pub fn link(&self, ep: &Endpoint) {
        if self.size == 1 {
            ep.connect(&ep.address().unwrap(), patience()).unwrap();
        }
        ep.barrier(patience()).unwrap();
        ep.barrier(patience()).unwrap();
    }

    /// Checks that messages went to or came from `peer`, and by the profile's transport.
    #[track_caller]
    pub fn prove(&self, ep: &Endpoint, peer: Rank) {
        let counters = ep.peer_counters(peer).unwrap();
        assert!(counters.messages_sent + counters.messages_received > 0, "no message was counted");
        if self.profile.pulls == Pulls::Never && peer != ep.rank() {
            assert_eq!(counters.pulled, 0, "messages were pulled");
        }
        self.prove_link(ep, peer);
    }

    /// Checks only the transport, for cases whose traffic is not messages.
    #[track_caller]
    pub fn prove_link(&self, ep: &Endpoint, peer: Rank) {
        let expected = if peer == ep.rank() { "self" } else { &self.profile.transport };
        let explanation = ep.explain(peer).unwrap();
        let taken = explanation.transport().map(|transport| transport.name());
        assert_eq!(taken, Some(expected), "{explanation}");
        self.has_proof.store(true, Relaxed);
    }

    /// For a case that has checked the ways of its traffic by itself.
    pub fn prove_otherwise(&self) {
        self.has_proof.store(true, Relaxed);
    }

    /// Checks that a window of `peer` is attached, and reached in the best way that the profile has.
    /// Says whether puts and gets are sure to need no call there.
    #[track_caller]
    pub fn prove_window(&self, ep: &Endpoint, peer: Rank, is_allocated: bool) -> bool {
        self.prove_link(ep, peer);
        let provider = self.profile.settings.iter().find(|(name, _)| name == "ofi_provider");
        let provider = provider.map_or("", |(_, value)| value);
        let (way, is_passive) = match &self.profile.transport[..] {
            _ if peer == ep.rank() => ("by loads, stores", true),
            "shm" if is_allocated => ("by loads, stores", true),
            "shm" if self.profile.pulls != Pulls::Never => ("by single copy", true),
            "verbs" => ("by RDMA reads", true),
            "ofi" if !provider.starts_with("psm") => {
                ("by the provider's RMA", provider.starts_with("verbs"))
            }
            _ => ("by frames", false),
        };
        let explanation = ep.explain(peer).unwrap().to_string();
        assert!(explanation.contains(&format!("a window is reached {way}")), "{explanation}");
        is_passive
    }

    /// Leaves a note for the other processes.
    pub fn tell(&self, topic: &str, text: impl ToString) {
        let draft = self.board.join(format!("draft-{}-{topic}", self.rank));
        fs::write(&draft, text.to_string()).unwrap();
        fs::rename(draft, self.board.join(topic)).unwrap();
    }

    /// A note, if it has been left.
    pub fn heard(&self, topic: &str) -> Option<String> {
        fs::read_to_string(self.board.join(topic)).ok()
    }

    /// Waits for a note, outside the library.
    #[track_caller]
    pub fn hear(&self, topic: &str) -> String {
        self.until(topic, || self.heard(topic))
    }

    /// Waits for a note, making progress.
    #[track_caller]
    pub fn hear_progressing(&self, ep: &Endpoint, topic: &str) -> String {
        self.until_progressing(ep, topic, || self.heard(topic))
    }

    /// Waits, outside the library, until every process has come as far.
    #[track_caller]
    pub fn meet(&self) {
        let meeting = self.meetings.fetch_add(1, Relaxed);
        self.tell(&format!("meeting-{meeting}-rank-{}", self.rank), "");
        for rank in self.others() {
            self.hear(&format!("meeting-{meeting}-rank-{rank}"));
        }
    }

    /// Tries until there is a value.
    #[track_caller]
    pub fn until<T>(&self, what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(value) = attempt() {
                return value;
            }
            assert!(Some(start.elapsed()) < patience(), "gave up waiting for: {what}");
            // On a slow machine, frequent tries would take the processor from whoever is awaited.
            std::thread::sleep(SHORTEST_NAP.max(start.elapsed() / 8).min(SHORTEST_NAP * *SLOWDOWN));
        }
    }

    /// Tries until there is a value, making progress.
    #[track_caller]
    pub fn until_progressing<T>(
        &self,
        ep: &Endpoint,
        what: &str,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> T {
        self.until(what, || {
            for _ in 0..64 {
                ep.progress().unwrap();
            }
            attempt()
        })
    }

    /// Passes, and exits without closing anything.
    #[track_caller]
    pub fn exit(&self) -> ! {
        self.pass();
        std::process::exit(0)
    }

    /// Passes, and is killed.
    #[track_caller]
    pub fn die(&self) -> ! {
        self.pass();
        kill_process(getpid(), Signal::KILL).unwrap();
        unreachable!("SIGKILL cannot be survived")
    }

    /// Records that this rank has passed. Returning from the body does that too.
    #[track_caller]
    pub fn pass(&self) {
        assert!(self.has_proof.load(Relaxed), "this rank has not shown which transport it used");
        self.tell(&format!("passed-{}", self.rank), "");
    }
}
