//! How a link is ended, and what that may leave undelivered.

use std::fmt;

use crate::message::Rank;

/// A link that is still delivering outlasts its peer's place, so it is given the peer's rank.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Parting {
    /// The peer gets what was sent, and then sees a close.
    Close(Rank),
    /// The peer gets what was sent, and then sees a loss.
    Abort(Rank),
    /// The peer is gone.
    Cut,
    /// The peer has broken the protocol.
    Expel,
}

impl Parting {
    /// The peer that is to get what was sent.
    pub fn recipient(self) -> Option<Rank> {
        match self {
            Self::Close(rank) | Self::Abort(rank) => Some(rank),
            Self::Cut | Self::Expel => None,
        }
    }
}

/// Completed sends that a peer's host has not confirmed.
#[derive(Clone, Copy)]
pub(crate) struct Undelivered {
    pub rank: Rank,
    /// At most so many of `unit`.
    pub count: u64,
    pub unit: &'static str,
    /// The link has failed. Otherwise it was given too little time.
    pub is_cut_off: bool,
}

impl Undelivered {
    /// `None` for no bytes.
    pub fn bytes(rank: Rank, count: u64, is_cut_off: bool) -> Option<Self> {
        (count > 0).then_some(Self { rank, count, unit: "bytes", is_cut_off })
    }
}

impl fmt::Display for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, count, unit, is_cut_off } = self;
        let state = if *is_cut_off { "was cut off before it took" } else { "has yet to take" };
        write!(f, "rank {rank} {state} up to {count} {unit}")
    }
}
