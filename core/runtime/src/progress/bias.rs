//! Lets an endpoint's one owner in with plain loads and stores, although a background thread may
//! want in too. That thread pays instead, by having the kernel fence the owner's core.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};
use std::time::Duration;

use super::lock::NEVER;
use crate::sys::{fork_generation, scheduler};

pub(super) struct Bias {
    /// The fork generation whose owner may enter. It changes only under the mutex.
    open_to: AtomicU64,
    /// Twice the program's calls, and odd while the owner is inside by the bias. Only the owner, or
    /// the holder of the mutex, writes it.
    steps: AtomicU64,
}

impl Bias {
    pub fn new() -> Self {
        Self { open_to: AtomicU64::new(NEVER), steps: AtomicU64::new(0) }
    }

    #[inline(always)]
    pub fn try_enter(&self) -> bool {
        let is_open = || self.open_to.load(Relaxed) == fork_generation();
        if !is_open() {
            return false;
        }
        self.steps.store(self.steps.load(Relaxed) + 1, Relaxed);
        // Pairs with the remote fence in `revoke`: that sees our store, or we see its.
        compiler_fence(SeqCst);
        is_open() || {
            self.leave();
            false
        }
    }

    #[inline(always)]
    pub fn leave(&self) {
        // Pairs with the load in `revoke`.
        self.steps.store(self.steps.load(Relaxed) + 1, Release);
    }

    /// Counts a call of the program's that holds the mutex.
    #[inline(always)]
    pub fn count_call(&self) {
        self.steps.store(self.steps.load(Relaxed) + 2, Relaxed);
    }

    pub fn calls(&self) -> u64 {
        self.steps.load(Relaxed).div_ceil(2)
    }

    /// For the owner, under the mutex.
    pub fn set(&self, is_open: bool) {
        self.open_to.store(if is_open { fork_generation() } else { NEVER }, Relaxed);
    }

    /// For another thread, under the mutex. Says whether the owner is outside, and will stay so.
    pub fn revoke(&self) -> bool {
        let is_outside = || self.steps.load(Acquire).is_multiple_of(2);
        if self.open_to.load(Relaxed) != NEVER {
            if !is_outside() {
                return false;
            }
            self.open_to.store(NEVER, Relaxed);
            if !scheduler::fence_own_threads() {
                // A seccomp filter has come since. No store stays in its buffer for this long.
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        is_outside()
    }
}
