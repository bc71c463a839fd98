//! A simulated device that reaches windows without frames. It finishes work in any order, except
//! for signals, and may refuse it or break at any moment.

use spinwire_engine::window::{Landing, Memory, Posted, Work};
use spinwire_engine::{Destination, Source};

use crate::history::Buffer;
use crate::link::{Net, pick, to_vec};

const MOST_BUSY: usize = 4;

#[derive(Default)]
pub struct Lane {
    /// The origin's end of the link.
    pub end: usize,
    pub window: u64,
    /// Until the window is closed.
    pub memory: Option<Memory>,
    /// It does signals too.
    pub has_atomics: bool,
    pub is_revoked: bool,
    pub is_broken: bool,
    pub has_left: bool,
    pub pieces: Vec<Piece>,
}

pub struct Piece {
    /// Its access, unless that has left.
    slot: Option<u32>,
    offset: u64,
    work: Work<'static>,
    /// Without one, the device has the access's own buffer.
    bounce: Option<Buffer>,
    state: Landing,
}

impl Piece {
    fn is_busy(&self) -> bool {
        self.state == Landing::Busy
    }

    fn carry_out(&mut self, memory: Memory) {
        let done = match &mut self.work {
            Work::Write(bytes) => memory.put(self.offset, *bytes).map(|()| 0),
            Work::Read(room) => memory.get(self.offset, room.reborrow()).map(|()| 0),
            Work::Signal(value) => {
                memory.put(self.offset, value.to_le_bytes()[..].into()).map(|()| 0)
            }
            Work::Atomic(update) => memory.update(self.offset, update),
            Work::Drain | Work::Leave => unreachable!(),
        };
        self.state = Landing::Done(done.expect("a lane was given work outside its access"));
    }
}

impl Lane {
    pub fn holds(&self, slot: u32) -> bool {
        self.pieces.iter().any(|piece| piece.slot == Some(slot))
    }

    fn busy(&self) -> Vec<usize> {
        (0..self.pieces.len()).filter(|&at| self.pieces[at].is_busy()).collect()
    }
}

impl Net {
    /// Lets the lanes of one end work, and says whether they did.
    pub fn run_lanes(&mut self, end: usize) -> bool {
        let mut happened = false;
        for number in 0..self.lanes.len() {
            while self.lanes[number].end == end
                && !self.lanes[number].busy().is_empty()
                && !self.tease(2)
            {
                self.finish_a_piece(number);
                happened = true;
            }
        }
        happened
    }

    fn finish_a_piece(&mut self, number: usize) {
        let lane = &mut self.lanes[number];
        let (busy, breaks) = (lane.busy(), self.rng.u8(..60) == 0);
        let at = pick(&mut self.rng, &busy);
        let at = if matches!(lane.pieces[at].work, Work::Signal(_)) { busy[0] } else { at };
        let is_reachable = self.ends[self.ends[lane.end].remote].closed.is_none();
        let memory = lane.memory.filter(|_| is_reachable);
        // Only a copy may fail after it has had its effect.
        let is_copy = matches!(lane.pieces[at].work, Work::Write(_) | Work::Read(_));
        if let Some(memory) = memory.filter(|_| !breaks || is_copy) {
            lane.pieces[at].carry_out(memory);
        }
        if breaks || memory.is_none() {
            lane.is_broken = true;
            busy.iter().for_each(|&at| lane.pieces[at].state = Landing::Failed);
        }
        lane.pieces.retain(|piece| piece.slot.is_some() || piece.is_busy());
    }

    fn lane(&mut self, end: usize, number: u32) -> &mut Lane {
        let lane = &mut self.lanes[number as usize];
        assert!(lane.end == end && !lane.has_left, "a lane was named after it had been left");
        lane
    }

    pub fn post(&mut self, end: usize, number: u32, slot: u32, offset: u64, work: Work) -> Posted {
        let (is_full, is_unable) = (self.tease(6), self.rng.u8(..20) == 0);
        let (most, is_lent) = (pick(&mut self.rng, &[5, 64, 5000]), self.rng.bool());
        let lane = self.lane(end, number);
        let (busy, mut bounce) = (lane.busy().len(), Buffer::with_room(0));
        let (len, work) = match work {
            Work::Leave => {
                assert!(lane.pieces.iter().all(|piece| piece.slot.is_none()), "it left too soon");
                lane.has_left = true;
                return Posted::Unable;
            }
            _ if lane.is_revoked => return Posted::Revoked,
            _ if lane.is_broken || is_unable => return Posted::Unable,
            _ if is_full || busy == MOST_BUSY => return Posted::Full,
            Work::Drain => return if busy > 0 { Posted::Full } else { Posted::Taken(0) },
            Work::Signal(_) | Work::Atomic(_) if !lane.has_atomics => return Posted::Unable,
            Work::Signal(value) => (8, Work::Signal(value)),
            Work::Atomic(update) => (8, Work::Atomic(update)),
            Work::Write(bytes) => {
                bounce = Buffer::new(to_vec(bytes.take(most)));
                let len = bounce.bytes().len();
                // SAFETY: the simulator frees no access's buffer until the run is over.
                let own = unsafe { Source::from_raw(bytes.as_ptr(), len) };
                (len, Work::Write(if is_lent { own } else { bounce.source() }))
            }
            Work::Read(room) => {
                let len = room.len().min(most);
                // SAFETY: as above.
                (len, Work::Read(unsafe { Destination::from_raw(room.as_ptr(), len) }))
            }
        };
        let bounce = Some(bounce).filter(|_| !is_lent);
        lane.pieces.push(Piece { slot: Some(slot), offset, work, bounce, state: Landing::Busy });
        Posted::Taken(len)
    }

    pub fn landing(&mut self, end: usize, number: u32, slot: u32) -> Landing {
        let lane = self.lane(end, number);
        assert!(lane.holds(slot), "an access asked after work that it did not have");
        if lane.pieces.iter().any(|piece| piece.slot == Some(slot) && piece.is_busy()) {
            return Landing::Busy;
        }
        let own = lane.pieces.extract_if(.., |piece| piece.slot == Some(slot));
        own.fold(Landing::Done(0), |all, it| if all == Landing::Failed { all } else { it.state })
    }

    pub fn leave_lane(&mut self, end: usize, number: u32, slot: u32) -> bool {
        let pieces = &mut self.lane(end, number).pieces;
        let is_own = |piece: &Piece| piece.slot == Some(slot);
        if pieces.iter().any(|piece| is_own(piece) && piece.is_busy() && piece.bounce.is_none()) {
            return false;
        }
        // What is under way goes on, and may take effect much later.
        pieces.retain(|it| !is_own(it) || it.is_busy() && !matches!(it.work, Work::Read(_)));
        pieces.iter_mut().filter(|piece| is_own(piece)).for_each(|piece| piece.slot = None);
        true
    }
}
