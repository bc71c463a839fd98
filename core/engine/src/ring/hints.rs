//! Ways to move cache lines that pay on some processors and cost on others.

use super::bypass::Bypass;

/// Cache hints. The two ends of a channel need not agree on them.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CacheHints {
    /// After writing a payload, take ownership of this many bytes for the next one.
    pub prefetch_bytes: u32,
    /// In a stream of payloads of up to this many bytes, take ownership a few payloads ahead.
    pub stream_bytes: u32,
    /// Push a payload of up to this many bytes out to the shared cache.
    pub demote_bytes: u32,
    /// Requests and replies of up to this many bytes have their lines moved early: the reader polls
    /// a payload's together with its slot, and takes those for its own answer as it reads.
    pub reply_bytes: u32,
    /// Take ownership of slots by storing to several in a row, so that their transfers overlap.
    pub claims_slots: bool,
    /// Write long payloads past the caches while the reader shares none with us.
    pub bypass: Option<Bypass>,
    /// Longer requests and replies, of up to this many bytes, go in the baton's own area. Each then
    /// overwrites lines that its writer has just read.
    #[doc(hidden)]
    pub baton_bytes: u32,
    /// Poll the baton by asking for ownership, while that measures faster by `clock`. The answer
    /// then needs no transfer of its own.
    #[doc(hidden)]
    pub polls_to_own: bool,
    /// A clock of any rate that can time a few microseconds.
    #[doc(hidden)]
    pub clock: Option<fn() -> u64>,
}
