//! The frames that engines exchange. Every transport carries these and nothing else.
//!
//! A frame is a [`Header`] and a payload whose length the transport conveys. Numbers are
//! little-endian.

use memoffset::offset_of;
use static_assertions::{assert_cfg, const_assert_eq};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

assert_cfg!(target_endian = "little", "the wire format is little-endian");

/// Peers exchange this on connecting, and both must have the same.
pub const VERSION: u16 = 2;

/// Every link must carry payloads of this length, which the longest control frame needs.
pub const MIN_PAYLOAD_LIMIT: usize = 32;

/// The start of every frame.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Header {
    pub(crate) kind: u8,
    pub(crate) channel: u8,
    pub(crate) flags: u16,
    pub(crate) immediate: u32,
    /// A tag, a request or a count, as the kind says.
    pub(crate) word: u64,
}

/// How a transport finds a peer's buffer. The engine passes it on unread.
pub type Key = [u64; 2];

/// The kinds of frame, with the meaning of their `word`.
pub(crate) mod kind {
    /// A whole message; its tag.
    pub const EAGER: u8 = 1;
    /// A message whose payload stays with the sender; its tag. Carries an `Announcement`.
    pub const ANNOUNCE: u8 = 2;
    /// Asks for an announced payload, in place of any earlier request; the send.
    /// Carries an `Acceptance`.
    pub const ACCEPT: u8 = 3;
    /// The receiver keeps the announcement but wants no payload yet; the send.
    pub const HOLD: u8 = 4;
    /// The next bytes of an accepted payload; the receive.
    pub const DATA: u8 = 5;
    /// The payload is all there; the receive.
    pub const END: u8 = 6;
    /// The receiver has the message; the send.
    pub const RECEIVED: u8 = 7;
    /// The sender takes announcements back; the first send. Carries the last, unless that is the
    /// same.
    pub const WITHDRAW: u8 = 8;
    /// More room for unmatched messages; messages in the low half, cells in the high. The
    /// immediate is how much of a deposit to draw at a time.
    pub const CREDIT: u8 = 9;
    /// Sends are waiting for credit.
    pub const STARVED: u8 = 10;
    /// Asks for an announcement of each waiting send; 1 to skip those that a replay has shown.
    pub const REPLAY: u8 = 11;
    /// That was all of them; 1 if any still wait.
    pub const REPLAYED: u8 = 12;
    /// The sender has reached a round of the barrier.
    pub const SIGNAL: u8 = 13;
    /// The barrier can never finish; the rank that is gone.
    pub const BARRIER_BROKEN: u8 = 14;
    /// Nothing more can match in this replay, so it may end early.
    pub const ENOUGH: u8 = 15;
    /// A small message lacks credit; its length.
    pub const WANTS_CREDIT: u8 = 16;
    /// Asks for something of a window, as its channel says; the access. Carries `Operands`.
    pub const ACCESS: u8 = 17;
    /// Asks for unused credit; how much to keep, as in `CREDIT`.
    pub const RECALL: u8 = 18;
    /// Credit that will not be spent, as in `CREDIT`.
    pub const RETURN: u8 = 19;
    /// Asks whether the peer is making calls; 1 in the answer.
    pub const PING: u8 = 20;
    /// The next bytes of a put; the access.
    pub const WRITE: u8 = 21;
    /// Part of what an access asked for; the access. The immediate is 0, or says why it is refused.
    pub const ANSWER: u8 = 22;

    // Transports make and read these, and tell them from the rest by one comparison.
    /// A whole message whose payload is lent; its tag. The transport says where that lies.
    pub const LOAN: u8 = 64;
    /// From one end of a link to the other. No engine sees it.
    pub const NOTE: u8 = 65;
}

/// What an `ACCESS` asks for, with the meaning of its two words.
pub(crate) mod op {
    /// The length of the `WRITE`s that follow.
    pub const PUT: u8 = 0;
    /// The bytes, of which the immediate has the length.
    pub const PUT_SHORT: u8 = 1;
    /// The value.
    pub const SIGNAL: u8 = 2;
    /// Only an answer.
    pub const FLUSH: u8 = 3;
    /// The length.
    pub const GET: u8 = 4;
    /// The operand and the expected value. The immediate has the rest.
    pub const ATOMIC: u8 = 5;
    /// With the offset and the immediate, a notice.
    pub const NOTICE: u8 = 6;
}

pub(crate) mod flag {
    /// The payload's key is meant.
    pub const HAS_KEY: u16 = 1;
    /// This message would have been eager, given credit for its payload.
    pub const SHORT_OF_CELLS: u16 = 2;
    /// This announcement answers a `REPLAY`. It spends no credit, and is matched or forgotten.
    pub const REPLAY: u16 = 4;
    /// The sender meant the header's immediate.
    pub const HAS_IMMEDIATE: u16 = 8;
    /// This credit is in the link's deposit, unless it has been reclaimed since.
    pub const DEPOSITED: u16 = 16;
    /// This `WANTS_CREDIT` or `ACCESS` is to be answered; or this `CREDIT` is that answer.
    pub const AWAITED: u16 = 32;
    /// The answer is that there is no room.
    pub const DENIED: u16 = 64;
    /// This `REPLAY` asks only for the first waiting send with its channel, and its word as the tag.
    pub const ONE_TAG: u16 = 128;
    /// This `DATA` is for an exposed buffer, at the place that its immediate gives.
    pub const ADDRESSED: u16 = 256;
    /// This frame ends its `ANSWER`.
    pub const LAST: u16 = 512;
    /// The peer has plenty without this `CREDIT`.
    pub const AHEAD_OF_NEED: u16 = 1024;
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Announcement {
    pub len: u64,
    pub send: u64,
    pub key: Key,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Acceptance {
    /// How much of the payload the receive has room for.
    pub len: u64,
    pub receive: u64,
    /// With no key, its first word is the offset at which to start.
    pub key: Key,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Operands {
    pub window: u64,
    pub offset: u64,
    pub words: [u64; 2],
}

/// What frames call a send or a receive: a serial number above the slot of its request.
pub(crate) mod name {
    const SLOT_BITS: u32 = crate::Config::MAX_COUNT.trailing_zeros();
    const SLOT_MASK: u64 = (1 << SLOT_BITS) - 1;

    pub const fn new(serial: u64, slot: u32) -> u64 {
        serial << SLOT_BITS | slot as u64
    }

    pub const fn slot(name: u64) -> u32 {
        (name & SLOT_MASK) as u32
    }

    /// The names from `first` to `last`. Serial numbers wrap, so `last` may be the lower.
    #[derive(Clone, Copy)]
    pub struct Range {
        pub first: u64,
        pub last: u64,
    }

    impl Range {
        pub const fn contains(self, name: u64) -> bool {
            name.wrapping_sub(self.first) <= self.last.wrapping_sub(self.first)
        }
    }
}

const_assert_eq!(size_of::<Header>(), 16);
const_assert_eq!(offset_of!(Header, immediate), 4);
const_assert_eq!(offset_of!(Header, word), 8);
const_assert_eq!(size_of::<Announcement>(), MIN_PAYLOAD_LIMIT);
const_assert_eq!(size_of::<Acceptance>(), MIN_PAYLOAD_LIMIT);
const_assert_eq!(size_of::<Operands>(), MIN_PAYLOAD_LIMIT);

impl Header {
    #[inline(always)]
    pub(crate) const fn new(kind: u8, word: u64) -> Self {
        Self { kind, channel: 0, flags: 0, immediate: 0, word }
    }

    #[inline(always)]
    pub(crate) const fn with_flag(self, flag: u16, set: bool) -> Self {
        Self { flags: if set { self.flags | flag } else { self.flags }, ..self }
    }

    #[inline(always)]
    pub(crate) const fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    /// Whether the frame carries part of a large payload. Such a frame may have any length, may be
    /// delivered in pieces, and may be read straight into
    /// [`Sink::data_destination`](crate::Sink::data_destination).
    #[inline(always)]
    pub const fn is_data(&self) -> bool {
        self.kind == kind::DATA
    }

    /// Whether [`Transport::lend`](crate::Transport::lend) made the frame.
    #[inline(always)]
    pub const fn is_loan(&self) -> bool {
        self.kind == kind::LOAN
    }

    /// Whether the frame is a loan or a note.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn is_for_transport(&self) -> bool {
        self.kind >= kind::LOAN
    }

    /// Whether the frame is a message or part of a put, which may be over before it arrives.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn is_message(&self) -> bool {
        let is_put = self.kind == kind::ACCESS && !self.has(flag::AWAITED);
        is_put || matches!(self.kind, kind::EAGER | kind::WRITE)
    }

    /// Whether the frame tells of a window's being attached, detached or closed.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn is_notice(&self) -> bool {
        self.kind == kind::ACCESS && self.channel == op::NOTICE
    }

    /// Whether an operation ends with this frame, so that its sender may make no further call.
    #[inline(always)]
    pub const fn ends_operation(&self) -> bool {
        matches!(self.kind, kind::RECEIVED | kind::WITHDRAW | kind::HOLD)
            || self.kind == kind::ANSWER && self.has(flag::LAST)
    }

    /// Whether the frame may wait for the next frame or the next poll, with no flush.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn may_lag(&self) -> bool {
        self.kind == kind::CREDIT && self.has(flag::AHEAD_OF_NEED)
    }

    /// Whether the frame follows the last data frame of a payload.
    #[inline(always)]
    pub const fn ends_data(&self) -> bool {
        self.kind == kind::END
    }
}

/// For the transports of spinwire itself.
#[doc(hidden)]
impl Header {
    /// A frame for the peer's transport. All four values are the transport's own.
    pub const fn note(topic: u16, rail: u8, count: u32, word: u64) -> Self {
        Self { kind: kind::NOTE, channel: rail, flags: topic, immediate: count, word }
    }

    /// What [`note`](Self::note) was given.
    #[inline(always)]
    pub const fn as_note(&self) -> Option<(u16, u8, u32, u64)> {
        match self.kind {
            kind::NOTE => Some((self.flags, self.channel, self.immediate, self.word)),
            _ => None,
        }
    }

    /// This data header, for the chunk with this number in an exposed buffer.
    pub const fn addressed(self, chunk: u32) -> Self {
        Self { immediate: chunk, ..self.with_flag(flag::ADDRESSED, true) }
    }

    /// What [`addressed`](Self::addressed) was given.
    pub const fn chunk(&self) -> Option<u32> {
        if self.is_data() && self.has(flag::ADDRESSED) { Some(self.immediate) } else { None }
    }

    /// Whether two frames that carry or end a payload belong together.
    pub const fn is_for_same_receive(&self, other: Self) -> bool {
        self.word == other.word
    }
}
