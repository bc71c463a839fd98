//! Spreads large payloads over a link's rails, whichever transport has them.
//!
//! Rail 0 is the *ordered path*, which carries every frame. The others carry only *chunks*: parts
//! of a payload, each with its place in the receiver's buffer. A chunk is remembered until it is
//! known to have landed, and goes again by another rail if its own fails.
//!
//! Two things must not overtake others, since the receiver may then reuse its buffer:
//!
//! | what waits | for what |
//! | --- | --- |
//! | the frame that ends a payload | all its chunks to land |
//! | every frame, once a rail has failed | the note that makes the peer shut its end of that rail |

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::fmt::Write;

use spinwire_engine::wire::{Header, Key};
use spinwire_engine::{Data, Sent, Source};

/// Shorter payloads go by the ordered path alone.
pub(super) const STRIPED_FROM: usize = 2 * CHUNK;

pub(super) const CHUNK: usize = 256 << 10;

/// How many chunks an extra rail may have under way.
pub(super) const CHUNKS_PER_RAIL: usize = 16;

pub(super) const BAD_NOTE: &str = "it said something impossible of a rail";

const MAX_HELD_ENDS: usize = 32;

/// What the two ends of a link tell each other of its rails, on the ordered path.
pub(super) mod note {
    /// The sender has shut its end of a rail.
    pub const DOWN: u16 = 1;
    /// Verbs: the keys of an exposed buffer on the extra rails.
    pub const KEYS: u16 = 2;
    /// TCP: how many chunks and bytes have come by a rail.
    pub const LANDED: u16 = 3;
    /// TCP: asks for `ANSWER`.
    pub const ASK: u16 = 4;
    /// TCP: `LANDED`, after a look at the rail.
    pub const ANSWER: u16 = 5;
}

#[derive(Clone, Copy)]
pub(super) struct Chunk {
    /// The send that it belongs to.
    pub slot: u32,
    pub header: Header,
    pub window: Key,
    /// A multiple of [`CHUNK`].
    pub offset: usize,
    pub bytes: Source<'static>,
}

/// What a transport does with one link's rails. Each call says whether there was room.
pub(super) trait Paths {
    fn put(&mut self, rail: usize, chunk: &Chunk) -> bool;

    /// Sends a frame with no payload by the ordered path, behind that path's chunks.
    fn tell(&mut self, header: Header) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State<Cause> {
    /// It has yet to be shown to work.
    Opening,
    Up,
    Down(Cause),
}

struct Rail<Cause> {
    state: State<Cause>,
    /// Oldest first; `None` for one whose send has been withdrawn.
    under_way: VecDeque<(u32, Option<Chunk>)>,
    landed: u32,
    bytes_sent: u64,
    owes_note: bool,
}

/// `Cause` says why a rail has failed.
pub(super) struct Stripes<Cause> {
    rails: Vec<Rail<Cause>>,
    /// Chunks whose rail has failed.
    orphans: VecDeque<Chunk>,
    held_ends: Vec<(u32, Header)>,
    last_used: usize,
    owes_notes: bool,
}

impl<Cause: Copy> Stripes<Cause> {
    /// `count` includes the ordered path. Nothing allocates after this.
    pub fn new(count: usize) -> Self {
        let rail = |number| Rail {
            state: if number == 0 { State::Up } else { State::Opening },
            under_way: VecDeque::with_capacity(CHUNKS_PER_RAIL),
            landed: 0,
            bytes_sent: 0,
            owes_note: false,
        };
        Self {
            rails: (0..count).map(rail).collect(),
            orphans: VecDeque::with_capacity(count * CHUNKS_PER_RAIL),
            held_ends: Vec::with_capacity(MAX_HELD_ENDS),
            last_used: 0,
            owes_notes: false,
        }
    }

    fn state(&self, rail: usize) -> State<Cause> {
        self.rails[rail].state
    }

    pub fn is_opening(&self, rail: usize) -> bool {
        matches!(self.state(rail), State::Opening)
    }

    pub fn is_down(&self, rail: usize) -> bool {
        matches!(self.state(rail), State::Down(_))
    }

    /// Whether any extra rail works, or may yet.
    pub fn has_extra_rails(&self) -> bool {
        (1..self.rails.len()).any(|rail| !self.is_down(rail))
    }

    fn has_under_way(&self, rail: usize) -> bool {
        !self.rails[rail].under_way.is_empty()
    }

    /// Whether [`advance`](Self::advance) or a rail has work left.
    pub fn is_busy(&self) -> bool {
        self.owes_notes
            || !self.orphans.is_empty()
            || !self.held_ends.is_empty()
            || (1..self.rails.len()).any(|rail| self.has_under_way(rail))
    }

    pub fn open(&mut self, rail: usize) {
        if self.is_opening(rail) {
            self.rails[rail].state = State::Up;
        }
    }

    /// Gives up an extra rail for good. Our end of it must be shut already.
    pub fn fail(&mut self, rail: usize, cause: Cause, tells_peer: bool) {
        if !self.is_down(rail) {
            let rail = &mut self.rails[rail];
            (rail.state, rail.owes_note) = (State::Down(cause), tells_peer);
            self.owes_notes |= tells_peer;
            self.orphans.extend(rail.under_way.drain(..).filter_map(|(_, chunk)| chunk));
        }
    }

    /// So many of a rail's chunks have landed in all; the count wraps. Says if that is possible.
    pub fn note_landed(&mut self, rail: usize, total: u32) -> bool {
        let rail = &mut self.rails[rail];
        let news = total.wrapping_sub(rail.landed) as usize;
        let is_possible = news <= rail.under_way.len();
        if is_possible {
            rail.under_way.drain(..news);
            rail.landed = total;
        }
        is_possible
    }

    /// Sends the next chunk of a payload that has a window, and gives its length; or 0.
    pub fn send_data(&mut self, paths: &mut impl Paths, data: Data<'static>) -> usize {
        let Data { slot, header, window: Some(window), offset, .. } = data else { return 0 };
        self.send_next(paths, Chunk { slot, header, window, offset, bytes: data.bytes })
    }

    fn send_next(&mut self, paths: &mut impl Paths, rest: Chunk) -> usize {
        let chunk = Chunk { bytes: rest.bytes.take(CHUNK), ..rest };
        if self.orphans.is_empty() && self.place(paths, &chunk) { chunk.bytes.len() } else { 0 }
    }

    /// The rails take turns, and one that has no room loses its turn.
    fn place(&mut self, paths: &mut impl Paths, chunk: &Chunk) -> bool {
        let count = self.rails.len();
        for number in (1..=count).map(|step| (self.last_used + step) % count) {
            let rail = &mut self.rails[number];
            let has_room =
                matches!(rail.state, State::Up) && rail.under_way.len() < CHUNKS_PER_RAIL;
            if has_room && paths.put(number, chunk) {
                rail.under_way.extend((number > 0).then_some((chunk.slot, Some(*chunk))));
                rail.bytes_sent += chunk.bytes.len() as u64;
                self.last_used = number;
                return true;
            }
        }
        false
    }

    /// What becomes of one of the engine's frames; `None` if it can go as usual.
    #[inline]
    pub fn hold_back(&mut self, header: Header) -> Option<Sent> {
        if self.owes_notes {
            return Some(Sent::Full);
        }
        let slot = header.ends_data().then(|| self.sender_awaited_by(header))??;
        if self.held_ends.len() == MAX_HELD_ENDS {
            return Some(Sent::Full);
        }
        self.held_ends.push((slot, header));
        // No operation awaits this ticket: the send ends with the peer's receipt.
        Some(Sent::Queued(0))
    }

    /// The send, if any, that has chunks which must land before this end of a payload leaves.
    fn sender_awaited_by(&self, end: Header) -> Option<u32> {
        let under_way = self.rails.iter().flat_map(|rail| &rail.under_way);
        let mut chunks = under_way.filter_map(|(_, chunk)| chunk.as_ref()).chain(&self.orphans);
        chunks.find(|chunk| chunk.header.is_for_same_receive(end)).map(|chunk| chunk.slot)
    }

    /// Sends what was waiting for room or for chunks to land, and says whether anything left.
    pub fn advance(&mut self, paths: &mut impl Paths) -> bool {
        let mut moved = false;
        if self.owes_notes {
            for (number, rail) in self.rails.iter_mut().enumerate().filter(|it| it.1.owes_note) {
                if !paths.tell(Header::note(note::DOWN, number as u8, 0, 0)) {
                    return moved;
                }
                (rail.owes_note, moved) = (false, true);
            }
            self.owes_notes = false;
        }
        while let Some(&chunk) = self.orphans.front()
            && self.place(paths, &chunk)
        {
            self.orphans.pop_front();
            moved = true;
        }
        for at in (0..self.held_ends.len()).rev() {
            let (_, end) = self.held_ends[at];
            if self.sender_awaited_by(end).is_none() && paths.tell(end) {
                self.held_ends.remove(at);
                moved = true;
            }
        }
        moved
    }

    /// Sends nothing more of this send's, and says whether no extra rail has any of it under way.
    pub fn forget(&mut self, slot: u32) -> bool {
        self.orphans.retain(|chunk| chunk.slot != slot);
        self.held_ends.retain(|end| end.0 != slot);
        let under_way = self.rails.iter_mut().flat_map(|rail| &mut rail.under_way);
        under_way.filter(|entry| entry.0 == slot).map(|entry| entry.1 = None).count() == 0
    }

    /// A line for each rail. `name` gives the ends of an extra one.
    pub fn describe(&self, name: impl Fn(usize) -> String) -> String
    where
        Cause: std::fmt::Display,
    {
        let mut words = String::new();
        for (number, Rail { state, bytes_sent, .. }) in self.rails.iter().enumerate() {
            let name = if number == 0 { "the ordered path".into() } else { name(number) };
            _ = write!(words, "\n  rail {number}, {name}: was given {bytes_sent} bytes in chunks");
            _ = match state {
                State::Opening => write!(words, "; it is still being opened"),
                State::Up => Ok(()),
                State::Down(cause) => write!(words, "; it failed, so the others serve: {cause}"),
            };
        }
        words
    }
}
