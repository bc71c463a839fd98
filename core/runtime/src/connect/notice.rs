//! The one line that a process prints when it ends up on a slower path than it should have.

use std::sync::atomic::{AtomicBool, Ordering};

static WAS_GIVEN: AtomicBool = AtomicBool::new(false);

/// Prints the first notice of the process, and no other. `words` may quote a peer.
pub(super) fn give(words: &str) {
    // Relaxed: the flag guards no data.
    if !WAS_GIVEN.swap(true, Ordering::Relaxed) {
        crate::sys::warn(words);
    }
}

/// For a program that reports slow paths itself.
pub fn silence_notices() {
    WAS_GIVEN.store(true, Ordering::Relaxed);
}
