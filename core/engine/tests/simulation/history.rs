//! The record of a run: every message and every receive, with its buffer and its outcome.

use std::cell::OnceCell;
use std::ptr::NonNull;

use spinwire_engine::layout::{Layout, Piece};
use spinwire_engine::{Completion, Destination, Envelope, Outcome, Pattern, Rank, Source};

/// Fills a buffer whose operation has ended, and the guard after a receive's room.
pub const POISON: u8 = 0xdd;
const GUARD: usize = 16;

/// Memory that the engine may point into while the simulator moves its records about.
pub struct Buffer(NonNull<[u8]>, OnceCell<Vec<Piece>>);

impl Buffer {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(NonNull::from(Box::leak(bytes.into_boxed_slice())), OnceCell::new())
    }

    pub fn with_room(room: usize) -> Self {
        Self::new(vec![POISON; room + GUARD])
    }

    pub fn room(&self) -> usize {
        self.0.len() - GUARD
    }

    pub fn source(&self) -> Source<'static> {
        // SAFETY: buffers outlive every use of the engines.
        unsafe { Source::from_raw(self.0.as_ptr().cast(), self.0.len()) }
    }

    pub fn destination(&self) -> Destination<'static> {
        // SAFETY: as above, and `bytes` is used only between calls of the engine.
        unsafe { Destination::from_raw(self.0.as_ptr().cast(), self.room()) }
    }

    /// Its first `len` bytes, which are the same at each call, as a list of pieces.
    pub fn in_pieces(&self, len: usize) -> Layout<'static> {
        let pieces = self.1.get_or_init(|| {
            let mut rng = fastrand::Rng::with_seed(len as u64);
            let mut cuts = Vec::from_iter((0..6).map(|_| rng.usize(..=len)).chain([0, len]));
            cuts.sort();
            let start = self.0.as_ptr().cast::<u8>();
            let piece =
                |cut: &[usize]| Piece { start: start.wrapping_add(cut[0]), len: cut[1] - cut[0] };
            cuts.windows(2).map(piece).collect()
        });
        // SAFETY: as above, and the list lasts as long as the buffer.
        unsafe { Layout::pieces(pieces).unwrap().erased() }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the simulator has one thread, so nothing writes during the borrow.
        unsafe { self.0.as_ref() }
    }

    pub fn poison(&mut self, len: usize) {
        // SAFETY: as above.
        unsafe { self.0.as_mut()[..len].fill(POISON) }
    }

    pub fn is_poisoned(&self) -> bool {
        self.bytes().iter().all(|&byte| byte == POISON)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it came from `Box::leak`.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// The payload of message number `message`.
pub fn payload(message: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(message as u64).fill(&mut bytes);
    bytes
}

/// A pattern, kept apart from the engine's so that the reference shares no code with it.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub source: Option<Rank>,
    pub tag: u64,
    pub ignore: u64,
    pub channel: u8,
}

impl Wanted {
    pub fn anything(channel: u8) -> Self {
        Self { source: None, tag: 0, ignore: u64::MAX, channel }
    }

    pub fn exactly(source: Rank, tag: u64) -> Self {
        Self { source: Some(source), tag, ignore: 0, channel: 0 }
    }

    pub fn accepts(&self, message: &Message) -> bool {
        self.source.is_none_or(|source| source == message.source)
            && (self.tag ^ message.tag) & !self.ignore == 0
            && self.channel == message.channel
    }

    pub fn pattern(&self) -> Pattern {
        let source = self.source.unwrap_or(spinwire_engine::ANY_SOURCE);
        Pattern::new(source, self.tag, self.ignore).on_channel(self.channel)
    }
}

/// A message's number travels as its immediate, plus one.
pub fn number(envelope: &Envelope) -> Option<usize> {
    (envelope.immediate as usize).checked_sub(1)
}

pub struct Message {
    pub from: usize,
    pub to: usize,
    /// The rank by which `to` knows `from`.
    pub source: Rank,
    pub tag: u64,
    pub channel: u8,
    pub synchronous: bool,
    pub is_loan: bool,
    pub buffer: Buffer,
    pub started_at: u64,
    pub ended_at: u64,
    pub outcome: Option<Outcome>,
    /// The receive that has consumed or claimed it.
    pub taker: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Receive,
    Probe,
    Claim,
    Discard,
}

pub struct Receive {
    pub node: usize,
    pub kind: Kind,
    pub wanted: Wanted,
    pub buffer: Buffer,
    pub started_at: u64,
    pub ended_at: u64,
    pub result: Option<Completion>,
    /// The message that it has consumed, claimed or seen.
    pub message: Option<usize>,
    pub is_task: bool,
    pub put_back_at: Option<u64>,
}

impl Receive {
    /// A claim's buffer may be too short to keep the whole message.
    pub fn may_be_put_back(&self) -> bool {
        self.is_task && self.kind == Kind::Receive
    }
}
