//! The work that a lane has given to a device, for verbs and ofi alike.

use spinwire_engine::window::Landing;
use spinwire_engine::{Destination, Source};

/// How many pieces a lane may have under way. Each has a bounce buffer of its own.
pub(super) const PIECES: usize = 16;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Free,
    Busy,
    /// An atomic found this value.
    Found(u64),
    Failed,
}

#[derive(Default)]
struct Piece {
    state: State,
    /// The access that it belongs to, unless that has ended.
    slot: Option<u32>,
    /// Where a read's bounce buffer is to be copied.
    room: Destination<'static>,
    /// The device uses the access's own buffer.
    is_lent: bool,
    /// It has failed, but the device has yet to give its bounce buffer back.
    is_stranded: bool,
}

#[derive(Default)]
pub(super) struct Pieces([Piece; PIECES]);

impl Pieces {
    /// The place of one that is not in use.
    pub fn free(&self) -> Option<usize> {
        self.0.iter().position(|piece| piece.state == State::Free && !piece.is_stranded)
    }

    pub fn start(&mut self, index: usize, slot: u32, room: Destination<'static>, is_lent: bool) {
        let (state, slot) = (State::Busy, Some(slot));
        self.0[index] = Piece { state, slot, room, is_lent, is_stranded: false };
    }

    pub fn is_busy(&self) -> bool {
        self.0.iter().any(|piece| piece.state == State::Busy)
    }

    /// Whether the device may still use some bounce buffer.
    pub fn is_in_device(&self) -> bool {
        self.is_busy() || self.0.iter().any(|piece| piece.is_stranded)
    }

    pub fn is_stranded(&self, index: usize) -> bool {
        self.0[index].is_stranded
    }

    /// Whether the device has kept every bounce buffer.
    pub fn is_spent(&self) -> bool {
        self.0.iter().all(|piece| piece.is_stranded)
    }

    pub fn is_wanted(&self, index: usize) -> bool {
        self.0[index].slot.is_some()
    }

    /// The device has finished a read or a write, with this in its bounce buffer.
    pub fn complete(&mut self, index: usize, bounced: Source<'_>) {
        self.0[index].room.fill(bounced);
        self.settle(index, State::Free);
    }

    pub fn complete_atomic(&mut self, index: usize, old: u64) {
        self.settle(index, State::Found(old));
    }

    /// The device has given a piece back undone.
    pub fn fail(&mut self, index: usize) {
        self.settle(index, State::Failed);
    }

    /// Fails all that are under way, which the device may give back later or never.
    pub fn strand(&mut self) {
        for index in 0..PIECES {
            if self.0[index].state == State::Busy {
                self.fail(index);
                self.0[index].is_stranded = true;
            }
        }
    }

    fn settle(&mut self, index: usize, state: State) {
        let piece = &mut self.0[index];
        if piece.state == State::Busy {
            let slot = piece.slot.filter(|_| state != State::Free);
            *piece = Piece { state: slot.map_or(State::Free, |_| state), slot, ..Piece::default() };
        }
        piece.is_stranded = false;
    }

    fn of(&mut self, slot: u32) -> impl Iterator<Item = &mut Piece> {
        self.0.iter_mut().filter(move |piece| piece.slot == Some(slot))
    }

    /// See [`Transport::landing`](spinwire_engine::Transport::landing).
    pub fn landing(&mut self, slot: u32) -> Landing {
        if self.of(slot).any(|piece| piece.state == State::Busy) {
            return Landing::Busy;
        }
        self.of(slot).fold(Landing::Done(0), |landing, piece| {
            piece.slot = None;
            match std::mem::take(&mut piece.state) {
                State::Found(old) => Landing::Done(old),
                State::Failed => Landing::Failed,
                State::Free | State::Busy => landing,
            }
        })
    }

    /// See [`Transport::leave_lane`](spinwire_engine::Transport::leave_lane).
    pub fn leave(&mut self, slot: u32) -> bool {
        if self.of(slot).any(|piece| piece.is_lent) {
            return false;
        }
        for piece in self.of(slot) {
            (piece.slot, piece.room) = (None, Destination::EMPTY);
            piece.state = if piece.state == State::Busy { State::Busy } else { State::Free };
        }
        true
    }
}
