//! Learns from yields whether this core has other takers, and of which kind.

use std::time::{Duration, Instant};

use crate::sys::scheduler;

/// A yield that takes longer may have run another thread.
const LONE_YIELD: Duration = Duration::from_nanos(1200);

/// The scheduler often declines a yield although others are waiting, so it takes this many lone
/// ones to show that they have gone.
const LONE_YIELDS: u32 = 32;

/// On a crowded core, so many slow yields in a row are taken to have run another thread.
const ASSUMED_YIELDS: u32 = 15;
/// A yield that takes longer went to a thread that keeps the core for its whole turn. A sleeper,
/// once woken, need not wait for that.
const LOST_YIELD: Duration = Duration::from_micros(500);

/// How long waits then sleep instead of yielding, at first and at most. It starts short because
/// ranks that are only starting up look the same.
const SHUNNING: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(200));

pub(crate) struct Crowding {
    /// The lone yields that are yet to come before the core counts as ours.
    doubts: u32,
    preemptions: u64,
    /// Slow yields since the kernel was last asked.
    assumed: u32,
    was_lost: bool,
    yields_from: Instant,
    shunned_for: Duration,
}

impl Crowding {
    pub fn new() -> Self {
        let (yields_from, shunned_for) = (Instant::now(), Duration::ZERO);
        Self { doubts: 0, preemptions: 0, assumed: 0, was_lost: false, yields_from, shunned_for }
    }

    /// Whether others take turns on this core, so that spinning only delays them.
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.doubts > 0
    }

    /// If not, waits go from polling straight to sleep.
    pub fn may_yield(&self, now: Instant) -> bool {
        self.yields_from <= now
    }

    /// Asking costs as much as the yield, so on a core that is plainly crowded we seldom do.
    fn was_preempted(&mut self, took: Duration) -> bool {
        if self.doubts == LONE_YIELDS && took <= LOST_YIELD && self.assumed < ASSUMED_YIELDS {
            self.assumed += 1;
            return true;
        }
        let preemptions = scheduler::preemptions();
        let has_changed = std::mem::replace(&mut self.preemptions, preemptions) != preemptions;
        self.assumed = 0;
        has_changed
    }

    /// Call it after so many yields, which began at `since`.
    pub fn note_yields(&mut self, since: Instant, yields: u32) {
        let took = since.elapsed() / yields;
        let has_run_another = took > LONE_YIELD && self.was_preempted(took);
        if !has_run_another {
            self.doubts = self.doubts.saturating_sub(1);
            return;
        }
        let is_lost = took > LOST_YIELD;
        self.doubts = if is_lost { 0 } else { LONE_YIELDS };
        // One lost yield may be some daemon's moment.
        if std::mem::replace(&mut self.was_lost, is_lost) && is_lost {
            self.shunned_for = (4 * self.shunned_for).clamp(SHUNNING.0, SHUNNING.1);
            self.yields_from = since + yields * took + self.shunned_for;
        } else if !is_lost {
            self.shunned_for /= 2;
        }
    }
}
