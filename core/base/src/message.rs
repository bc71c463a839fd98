//! The words that describe a message.

use std::time::Duration;

pub use spinwire_engine::{ANY_SOURCE, Rank};
use spinwire_engine::{Envelope, Pattern};

/// The timeout that never passes.
pub const FOREVER: Option<Duration> = None;

/// The channel of messages within groups. Their immediate data is their sender's rank there, and the
/// upper half of their tag names the group.
pub const GROUP_CHANNEL: u8 = 4;

/// Matches every tag.
pub const ANY_TAG: Tag = Tag::masked(0, u64::MAX);

/// The tags that a receive accepts. A plain `u64` converts to exactly that tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    value: u64,
    ignore: u64,
}

impl Tag {
    /// Tags that equal `value` outside the bits of `ignore`.
    pub const fn masked(value: u64, ignore: u64) -> Self {
        Self { value: value & !ignore, ignore }
    }

    #[doc(hidden)]
    pub const fn parts(self) -> (u64, u64) {
        (self.value, self.ignore)
    }

    #[inline(always)]
    #[doc(hidden)]
    pub const fn sent_by(self, source: Rank) -> Pattern {
        Pattern::new(source, self.value, self.ignore)
    }
}

impl From<u64> for Tag {
    #[inline(always)]
    fn from(value: u64) -> Self {
        Self::masked(value, 0)
    }
}

/// What a message said about itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender's tag.
    pub tag: u64,
    /// The bytes that were sent, even if the receive had less room.
    pub len: usize,
    /// The sender; for a send, the destination. Within a group it is always the sender's rank there.
    pub source: Rank,
    /// Four bytes that travel beside the tag, which only the bindings can set.
    #[doc(hidden)]
    pub immediate: u32,
}

impl Status {
    /// For an atomic, what the word held before.
    pub const fn old(&self) -> u64 {
        self.tag
    }

    /// The status of an error that concerns a peer, and no message.
    #[doc(hidden)]
    pub fn about(source: Rank) -> Self {
        Self { source, ..Self::default() }
    }

    #[inline(always)]
    #[doc(hidden)]
    pub const fn of(envelope: Envelope) -> Self {
        let Envelope { tag, len, source, immediate, channel, .. } = envelope;
        if channel == GROUP_CHANNEL {
            return Self::in_group(tag, len, immediate);
        }
        Self { tag, len: len as usize, source, immediate }
    }

    #[cold]
    const fn in_group(tag: u64, len: u64, source: Rank) -> Self {
        Self { tag: tag as u32 as u64, len: len as usize, source, immediate: 0 }
    }
}
