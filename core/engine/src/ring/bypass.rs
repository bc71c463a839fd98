//! Writing long payloads to memory instead of the cache, for a reader that shares no cache with us.
//!
//! On some processors such a core gets a line sooner from memory than from our cache, while a near
//! one does not. Threads move, and a virtual machine is not told where its cores are, so the
//! distance is measured: by the time that it takes to load a word that the reader has just written.

use crate::memory::{Destination, Source};

/// What a processor needs for bypassing its caches.
#[derive(Clone, Copy, Debug)]
pub struct Bypass {
    /// Shorter payloads never bypass them.
    pub from_bytes: u32,
    /// Copies to the start of a cache line. The bytes must be visible before any later store is.
    pub copy: fn(Destination<'_>, Source<'_>),
    /// Reads a clock, after every earlier instruction and before every later one.
    pub clock: fn() -> u64,
    /// A load that takes longer by that clock has come from beyond our caches.
    pub far_ticks: u64,
}

impl Bypass {
    /// Gives what `load` does, and whether it came from far.
    #[inline(always)]
    pub(super) fn time<T>(&self, load: impl FnOnce() -> T) -> (T, bool) {
        let (before, start) = ((self.clock)(), (self.clock)());
        let loaded = load();
        let (taken, clock_cost) = ((self.clock)().wrapping_sub(start), start.wrapping_sub(before));
        (loaded, taken.saturating_sub(clock_cost) > self.far_ticks)
    }
}

/// The last three timings, a bit for each. An interrupt or an early fetch can falsify one.
#[derive(Clone, Copy, Default)]
pub(super) struct Distance(u8);

impl Distance {
    pub fn record(&mut self, was_far: bool) {
        self.0 = (self.0 << 1 | u8::from(was_far)) & 0b111;
    }

    #[inline(always)]
    pub fn is_far(self) -> bool {
        matches!(self.0, 0b011 | 0b101..)
    }
}
