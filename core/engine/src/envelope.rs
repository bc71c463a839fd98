//! What a message says about itself, and what a receive asks for.

/// A peer's number. Ranks of the job come first, and guests follow.
pub type Rank = u32;

/// The source that matches every sender.
pub const ANY_SOURCE: Rank = u32::MAX;

/// The mask that ignores every bit of a tag.
pub const ANY_TAG: u64 = u64::MAX;

/// A message without its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The sender's tag.
    pub tag: u64,
    /// The length that was sent, even if the receive had less room.
    pub len: u64,
    /// The sender; for a send, the destination.
    pub source: Rank,
    /// Four bytes that travel with the message and take no part in matching.
    pub immediate: u32,
    /// The channel that it was sent on.
    pub channel: u8,
    /// Lets a receiver tell an immediate of 0 from none.
    pub has_immediate: bool,
}

/// The messages that a receive or probe accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pattern {
    /// Has no bit in common with `ignore`, so equal patterns compare and hash equal.
    tag: u64,
    ignore: u64,
    source: Rank,
    channel: u8,
}

/// The fields that a pattern ignores. A message matches exactly one pattern of each shape, which
/// is what lets hash tables find wildcards.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Shape {
    ignore: u64,
    any_source: bool,
}

impl Pattern {
    /// Messages from `source` (or [`ANY_SOURCE`]) whose tag equals `tag` outside the bits of
    /// `ignore`, on channel 0.
    #[inline(always)]
    pub const fn new(source: Rank, tag: u64, ignore: u64) -> Self {
        Self { tag: tag & !ignore, ignore, source, channel: 0 }
    }

    /// The same on another channel. Channels are separate spaces of tags: no wildcard crosses them.
    #[inline(always)]
    pub const fn on_channel(self, channel: u8) -> Self {
        Self { channel, ..self }
    }

    /// The source, or [`ANY_SOURCE`].
    #[inline(always)]
    pub const fn source(&self) -> Rank {
        self.source
    }

    /// Whether this pattern accepts `message`.
    #[inline(always)]
    pub const fn matches(&self, message: &Envelope) -> bool {
        message.tag & !self.ignore == self.tag
            && (self.source == message.source || self.source == ANY_SOURCE)
            && self.channel == message.channel
    }

    /// The pattern that accepts only messages with this one's source, channel and tag.
    #[inline(always)]
    pub(crate) const fn exactly(message: &Envelope) -> Self {
        Self::new(message.source, message.tag, 0).on_channel(message.channel)
    }

    /// The same for one source, unless it accepts nothing from there.
    #[inline(always)]
    pub(crate) fn narrowed_to(self, source: Rank) -> Option<Self> {
        (self.source == source || self.source == ANY_SOURCE).then_some(Self { source, ..self })
    }

    /// What the messages that it accepts are matched by, unless it has a wildcard.
    #[inline(always)]
    pub(crate) fn only_match(&self) -> Option<Envelope> {
        let Self { tag, ignore, source, channel } = *self;
        (ignore == 0 && source != ANY_SOURCE).then(|| Envelope {
            tag,
            source,
            channel,
            ..Envelope::default()
        })
    }

    pub(crate) const fn tag_and_channel(&self) -> (u64, u8) {
        (self.tag, self.channel)
    }

    pub(crate) const fn has_exact_tag(&self) -> bool {
        self.ignore == 0
    }

    #[inline(always)]
    pub(crate) const fn shape(&self) -> Shape {
        Shape { ignore: self.ignore, any_source: self.source == ANY_SOURCE }
    }

    /// Mixes every field into the high bits.
    #[inline(always)]
    pub(crate) const fn hash(&self) -> u32 {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let rest = (self.source as u64 | (self.channel as u64) << 32) ^ self.ignore.rotate_left(17);
        let mixed = self.tag.wrapping_add(rest.wrapping_mul(0xd6e8_feb8_6659_fd93));
        ((mixed ^ (mixed >> 32)).wrapping_mul(GOLDEN) >> 32) as u32
    }
}

impl Shape {
    /// The one pattern of this shape that accepts what `exact`, which has no wildcard, does.
    #[inline(always)]
    pub const fn widen(&self, exact: Pattern) -> Pattern {
        let source = if self.any_source { ANY_SOURCE } else { exact.source };
        Pattern::new(source, exact.tag, self.ignore).on_channel(exact.channel)
    }
}

impl core::fmt::Display for Pattern {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self.ignore {
            0 => write!(f, "tag {}", self.tag)?,
            ANY_TAG => write!(f, "any tag")?,
            ignore => write!(f, "tag {:#x} ignoring {ignore:#x}", self.tag)?,
        }
        match self.source {
            ANY_SOURCE => write!(f, " from any source")?,
            source => write!(f, " from rank {source}")?,
        }
        match self.channel {
            0 => Ok(()),
            channel => write!(f, " on channel {channel}"),
        }
    }
}
