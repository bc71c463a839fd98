//! Learns whether a link's large payloads move faster by single copy or through the ring.
//!
//! The ring copies twice, but in user space and on two cores at once. Which wins depends on the
//! processor, on which caches the two cores share, on the size, and on what else they are doing,
//! so it is measured.

use std::time::{Duration, Instant};

use spinwire_engine::Pull;

/// Sizes up to 32 KiB, 128 KiB, 512 KiB, 2 MiB, 8 MiB, and beyond.
const CLASSES: usize = 6;

/// A way's cost is the best of this many transfers, which ignores page faults and interrupts.
const SAMPLES: u32 = 6;

/// The slower way is tried again after this many rounds of samples, at first and at most.
const RETRY_ROUNDS: (u32, u32) = (8, 1024);

/// The ring leaves the whole payload in the cache of the core that is about to use it.
const PULL_HANDICAP: f32 = 1.1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Ring,
    Pull,
}

#[derive(Clone, Copy)]
struct Class {
    way: Way,
    /// Seconds per byte, by way; 0 if it is to be measured.
    costs: [f32; 2],
    best_sample: f32,
    samples: u32,
    rounds: u32,
    retry_after: u32,
}

pub(super) struct Chooser {
    classes: [Class; CLASSES],
    /// When the link was last free to start the transfer that is being timed.
    since: Instant,
    /// Payloads that were sent for through the ring, and have yet to end. A guess: some never do.
    awaited: u32,
    ring_bytes: usize,
    /// The time spent on the pull under way. Other work between its steps does not count: the
    /// peer's choice for the opposite direction would otherwise sway ours, and ours the peer's.
    pull_time: Duration,
    awaits_helper: bool,
    /// The last transfer's way. One that follows the other way may have overlapped it.
    last_way: Way,
}

fn class_of(len: usize) -> usize {
    let bits = usize::BITS - (len.saturating_sub(1) >> 15).leading_zeros();
    (bits.div_ceil(2) as usize).min(CLASSES - 1)
}

impl Class {
    const NEW: Self = Self {
        way: Way::Pull,
        costs: [0.0; 2],
        best_sample: f32::MAX,
        samples: 0,
        rounds: 0,
        retry_after: RETRY_ROUNDS.0,
    };

    fn record(&mut self, cost: f32) {
        self.best_sample = self.best_sample.min(cost);
        self.samples += 1;
        if self.samples < SAMPLES {
            return;
        }
        let other = if self.way == Way::Ring { Way::Pull } else { Way::Ring };
        self.costs[self.way as usize] = self.best_sample;
        (self.best_sample, self.samples, self.rounds) = (f32::MAX, 0, self.rounds + 1);
        if self.rounds > self.retry_after {
            self.costs[other as usize] = 0.0;
            self.retry_after = (self.retry_after * 4).min(RETRY_ROUNDS.1);
        }
        if self.costs[other as usize] < self.costs[self.way as usize] {
            (self.way, self.rounds) = (other, 0);
        }
    }
}

impl Chooser {
    pub fn new() -> Self {
        let (classes, since) = ([Class::NEW; CLASSES], Instant::now());
        Self {
            classes,
            since,
            awaited: 0,
            ring_bytes: 0,
            pull_time: Duration::ZERO,
            awaits_helper: false,
            last_way: Way::Pull,
        }
    }

    pub fn choose(&mut self, len: usize) -> Way {
        let way = self.classes[class_of(len)].way;
        if way == Way::Ring {
            if self.awaited == 0 {
                self.since = Instant::now();
            }
            self.awaited += 1;
        }
        way
    }

    pub fn on_ring_data(&mut self, len: usize) {
        self.ring_bytes += len;
    }

    pub fn on_ring_end(&mut self) {
        self.awaited = self.awaited.saturating_sub(1);
        let len = std::mem::take(&mut self.ring_bytes);
        let time = self.lap();
        self.record(Way::Ring, len, time.as_secs_f32());
    }

    pub fn before_pull_step(&mut self, is_first: bool) {
        if is_first {
            (self.pull_time, self.awaited) = (Duration::ZERO, 0);
        }
        if is_first || !self.awaits_helper {
            self.since = Instant::now();
        }
    }

    pub fn after_pull_step(&mut self, pull: Pull, len: usize) {
        self.awaits_helper = pull == Pull::Waiting;
        if !self.awaits_helper {
            let lap = self.lap();
            self.pull_time += lap;
        }
        if pull == Pull::Done {
            self.record(Way::Pull, len, PULL_HANDICAP * self.pull_time.as_secs_f32());
        }
    }

    fn lap(&mut self) -> Duration {
        let now = Instant::now();
        now - std::mem::replace(&mut self.since, now)
    }

    fn record(&mut self, way: Way, len: usize, seconds: f32) {
        let class = &mut self.classes[class_of(len)];
        if std::mem::replace(&mut self.last_way, way) == way && class.way == way && len > 0 {
            class.record(seconds / len as f32);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share_of_pulls(class: &mut Class, ring_cost: f32, pull_cost: f32) -> f32 {
        let pulls = (0..20_000).filter(|_| {
            let is_pull = class.way == Way::Pull;
            class.record(if is_pull { pull_cost } else { ring_cost });
            is_pull
        });
        pulls.count() as f32 / 20_000.0
    }

    #[test]
    fn the_faster_way_wins_and_a_change_is_noticed() {
        let mut class = Class::NEW;
        assert!(share_of_pulls(&mut class, 1.0, 2.0) < 0.01);
        assert!(share_of_pulls(&mut class, 3.0, 2.0) > 0.99);
        assert!(share_of_pulls(&mut class, 1.0, 2.0) < 0.35);
        assert!(share_of_pulls(&mut class, 1.0, 2.0) < 0.01);
    }

    #[test]
    fn classes_end_at_their_stated_sizes() {
        let sizes = [0, 32 << 10, (32 << 10) + 1, 128 << 10, 1 << 20, 8 << 20, usize::MAX];
        assert_eq!(sizes.map(class_of), [0, 0, 1, 1, 3, 4, 5]);
    }
}
