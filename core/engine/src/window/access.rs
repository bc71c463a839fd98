//! What an origin asks for, and how far that has come.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Update;
use crate::envelope::Rank;
use crate::memory::{Destination, Source};

/// One of the spans that a list moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Range {
    /// Where it starts in the window, in bytes.
    pub offset: usize,
    /// Where it starts in the caller's buffer, in bytes.
    pub start: usize,
    /// Its length in bytes.
    pub len: usize,
}

/// Where in a window a buffer's bytes belong.
#[derive(Clone, Copy, Debug)]
pub enum Ranges<'a> {
    /// All of them, from this offset on.
    At(usize),
    /// These, each of which must lie within the buffer.
    List(&'a [Range]),
}

impl Ranges<'_> {
    /// One of the spans of a buffer of `len` bytes.
    #[inline(always)]
    pub fn get(&self, index: usize, len: usize) -> Option<Range> {
        match *self {
            Self::At(offset) => (index == 0).then_some(Range { offset, start: 0, len }),
            Self::List(list) => list.get(index).copied(),
        }
    }

    /// All the spans of a buffer of `len` bytes.
    #[inline(always)]
    pub fn iter(self, len: usize) -> impl Iterator<Item = Range> {
        (0..).map_while(move |index| self.get(index, len))
    }
}

/// A word to set once a put is in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    /// Where it is in the window.
    pub offset: usize,
    /// Its new value.
    pub value: u64,
}

impl Signal {
    /// What it does to the word.
    #[inline(always)]
    pub const fn update(&self) -> Update {
        Update { fetches: false, ..Update::new(super::Verb::Swap, 8, self.value, 0) }
    }
}

/// A word about a window from one transport to another, which
/// [answers](crate::Transport::on_notice) it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notice {
    /// What it is about. The engine knows only [`Notice::REVOKED`].
    pub topic: u16,
    /// The transports' own.
    pub detail: u16,
    /// The same.
    pub words: [u64; 3],
}

impl Notice {
    /// The sender has closed its window, so accesses that wait for it end.
    pub const REVOKED: u16 = 0;
}

/// The answer to a notice.
pub type Terms = [u64; 4];

/// An operation on a peer's window.
#[derive(Debug)]
pub struct Access<'a> {
    /// The peer.
    pub target: Rank,
    /// The window's name.
    pub window: u64,
    /// The transport's number for a way to it that needs no frames.
    pub lane: Option<u32>,
    /// What to do.
    pub action: Action<'a>,
}

/// What an access does.
#[derive(Debug)]
pub enum Action<'a> {
    /// It ends once its bytes need no further call to arrive.
    Put {
        /// The buffer.
        bytes: Source<'a>,
        /// Where it goes.
        ranges: Ranges<'a>,
        /// Set afterwards.
        signal: Option<Signal>,
        /// It ends only once they are in place, and tells if they were refused.
        is_confirmed: bool,
    },
    /// Fills a buffer from these places.
    Get(Destination<'a>, Ranges<'a>),
    /// Updates the word at an offset. Its old value goes to the buffer, and is the result's tag.
    Atomic(usize, Update, Destination<'a>),
    /// It ends once earlier puts are in place.
    Flush,
    /// The answer goes to the buffer.
    Notice(Notice, Destination<'a>),
}

impl<'a> Action<'a> {
    /// A put that is not confirmed.
    #[inline(always)]
    pub const fn put(bytes: Source<'a>, ranges: Ranges<'a>, signal: Option<Signal>) -> Self {
        Self::Put { bytes, ranges, signal, is_confirmed: false }
    }

    /// The bytes that it moves or updates.
    #[expect(clippy::len_without_is_empty, reason = "one of no bytes is like any other")]
    pub fn len(&self) -> u64 {
        let (ranges, len) = match self {
            Self::Put { bytes, ranges, .. } => (ranges, bytes.len()),
            Self::Get(room, ranges) => (ranges, room.len()),
            Self::Atomic(_, update, _) => return update.bytes() as u64,
            Self::Flush | Self::Notice(..) => return 0,
        };
        ranges.iter(len).fold(0, |sum, range| sum.wrapping_add(range.len as u64))
    }
}

/// An action without its buffer.
#[derive(Clone, Copy)]
pub(crate) enum Op {
    Put { ranges: Ranges<'static>, signal: Option<Signal> },
    Get(Ranges<'static>),
    Atomic(usize, Update),
    Flush,
    Notice(Notice),
}

/// A place in a list of ranges.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor {
    pub range: usize,
    pub at: usize,
}

/// Which of its peer's lists holds an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Part of it has yet to be sent or posted.
    Queued,
    /// It awaits answers.
    Asked,
    /// The transport has queued its last frame.
    Unflushed,
    /// It is on its lane.
    Posted,
    /// It ends once its lane has let go of the buffer.
    Leaving,
}

/// The state of an open access. Its buffer is the request's destination, even for a put.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub op: Op,
    pub window: u64,
    /// What frames call it.
    pub name: u64,
    /// While it is queued, the count of answers that a revocation has to follow. Later, the
    /// transport's number for its last frame.
    pub ticket: u64,
    pub sent: Cursor,
    pub landed: Cursor,
    pub lane: Option<u32>,
    pub stage: Stage,
    /// The answers that it has asked for and not had.
    pub awaited: u8,
    pub is_confirmed: bool,
    /// Some of it has left, so it can no longer be cancelled.
    pub has_begun: bool,
    /// The target has been told of the range that is being put.
    pub is_announced: bool,
    /// Its lane may have work of its own.
    pub has_posted: bool,
}
