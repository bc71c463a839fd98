//! How one end stops polling a channel without missing anything.
//!
//! The end that is leaving writes its word, then looks at the channel once more. The other end
//! writes to the channel, then looks at that word. With a full fence between the write and the
//! look on both sides, at least one sees the other's write.
//!
//! A fence per message would cost more than the message. So the leaving end may supply both, with
//! something like Linux's `membarrier`. An end that cannot do so calls
//! [`require_fences`](Attention::require_fences) before the channel is used.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::region::{AtomicU64, fence};

const WANTS_WAKING: u64 = 1;
const NEEDS_FENCES: u64 = 2;

/// Both ends' requests to be woken.
pub struct Attention<'a> {
    pub(super) mine: &'a AtomicU64,
    pub(super) theirs: &'a AtomicU64,
}

impl Attention<'_> {
    /// Has both ends fence for themselves. The peer must learn of this call, by some means that
    /// orders memory, before it uses the channel.
    pub fn require_fences(&self) {
        self.mine.fetch_or(NEEDS_FENCES, Relaxed);
        self.theirs.fetch_or(NEEDS_FENCES, Relaxed);
    }

    /// Asks to be woken by the peer's next write. Before relying on that, fence both ends and look
    /// at the channel once more.
    pub fn request_waking(&self) {
        self.mine.fetch_or(WANTS_WAKING, Relaxed);
        // Pairs with the fence in `take_request`.
        fence(SeqCst);
    }

    /// We are polling again.
    pub fn withdraw_request(&self) {
        self.mine.fetch_and(!WANTS_WAKING, Relaxed);
    }

    /// Call after writing anything that the peer may be waiting for. If it says so, wake the peer.
    #[inline(always)]
    pub fn peer_needs_waking(&self) -> bool {
        // The peer's `membarrier` turns this into a full fence whenever it matters.
        #[cfg(not(loom))]
        core::sync::atomic::compiler_fence(SeqCst);
        #[cfg(loom)]
        super::region::fence_supplied_by_peer();
        self.theirs.load(Relaxed) != 0 && Self::take_request(self.theirs)
    }

    #[cold]
    #[inline(never)]
    fn take_request(theirs: &AtomicU64) -> bool {
        // Pairs with the fence in `request_waking`.
        fence(SeqCst);
        theirs.load(Relaxed) & WANTS_WAKING != 0
            && theirs.fetch_and(!WANTS_WAKING, Relaxed) & WANTS_WAKING != 0
    }
}
