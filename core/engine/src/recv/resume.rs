//! Lets a receive go on where an earlier one timed out, so that a loop of short receives gets a long
//! message.
//!
//! The engine has no memory for the bytes that came, so they stay in the caller's buffer, and a
//! record keeps their digest. The sender is not stopped, and the next receive takes the stream over.
//! Two things can set it back:
//!
//! | setback | the next receive |
//! | --- | --- |
//! | bytes came while no receive had the message | asks for the rest again |
//! | it has another buffer, or this one was changed | starts again |
//!
//! Either could happen every time, so that receive asks for [`Overtime`].

use core::num::NonZeroU64;

use crate::digest::Digest;
use crate::layout::Spread;
use crate::peer::PeerId;
use crate::request::Recv;
use crate::wire::name;

/// With more messages than this half received, a receive asks for overtime to finish.
const MOST_PAUSED: usize = 64;

/// A receive's wish to go on past its deadline, for as long as bytes keep coming.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overtime {
    /// It changes whenever bytes come.
    pub progress: usize,
    /// How often earlier receives of this message were given too little.
    pub setbacks: u32,
}

/// What the sender is doing for the receive that gave the message back.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stream {
    #[default]
    Stopped,
    /// It has been asked for the payload under this name, and none of that has been missed.
    Running(NonZeroU64),
    /// It is to be sent `HOLD`.
    Unwanted,
}

#[derive(Default)]
struct Record {
    peer: PeerId,
    send: u64,
    stream: Stream,
    /// The receive that has the message now, if any.
    taker: Option<u32>,
    /// The start and length of the buffer that holds the `kept` bytes.
    buffer: (usize, usize),
    kept: Digest,
    /// The offset that the next receive is to pass, even in overtime.
    goal: usize,
    setbacks: u32,
}

/// The messages that are half received.
#[derive(Default)]
pub(super) struct Paused(heapless::Vec<Record, MOST_PAUSED>);

impl Paused {
    fn find(&mut self, peer: PeerId, send: u64) -> Option<&mut Record> {
        self.0.iter_mut().find(|record| record.peer == peer && record.send == send)
    }

    pub fn forget(&mut self, peer: PeerId, sends: name::Range) {
        self.0.retain(|record| record.peer != peer || !sends.contains(record.send));
    }

    /// The receive that has taken over the stream of this name.
    pub fn taker(&self, peer: PeerId, receive: u64) -> Option<u32> {
        self.0.iter().find(|record| record.peer == peer && record.is_streamed_to(receive))?.taker
    }

    /// Whether the peer has been asked for a payload, and has sent none of it since its receive left.
    pub fn awaits(&self, peer: PeerId) -> bool {
        self.0
            .iter()
            .any(|record| record.peer == peer && matches!(record.stream, Stream::Running(_)))
    }

    /// A send of the peer's that is to be sent `HOLD`.
    pub fn unwanted(&self, peer: PeerId) -> Option<u64> {
        let is_it = |record: &&Record| record.peer == peer && record.stream == Stream::Unwanted;
        self.0.iter().find(is_it).map(|record| record.send)
    }

    /// A `HOLD`, or a new `ACCEPT`, has ended any earlier stream.
    pub fn note_stopped(&mut self, peer: PeerId, send: u64) {
        self.find(peer, send).into_iter().for_each(|record| record.stream = Stream::Stopped);
    }

    pub fn overtime(&self, peer: PeerId, recv: &Recv) -> Option<Overtime> {
        let is_ours = |record: &&Record| record.peer == peer && record.send == recv.send;
        let (goal, setbacks) = match self.0.iter().find(is_ours) {
            Some(record) => (record.goal, record.setbacks),
            None => (if self.0.is_full() { usize::MAX } else { 0 }, 0),
        };
        let reached = recv.reached();
        (reached < goal).then_some(Overtime { progress: reached.wrapping_add(goal), setbacks })
    }

    /// Records how far a receive that is giving its message back has come, and says whether there
    /// was room for that.
    pub fn record(&mut self, peer: PeerId, recv: &Recv, buffer: Spread<'_>) -> bool {
        if !recv.resumes {
            _ = self.0.push(Record { peer, send: recv.send, ..Record::default() });
        }
        let Some(record) = self.find(peer, recv.send) else { return false };
        let reached = if recv.is_spoiled { 0 } else { recv.reached() };
        record.kept = if reached < record.kept.len { Digest::default() } else { record.kept };
        record.kept = record.kept.extended(buffer.take(reached));
        (record.buffer, record.taker) = ((buffer.address(), recv.len), None);
        // A sender that has stalled must not make every later receive late.
        record.setbacks += u32::from(reached < core::mem::take(&mut record.goal));
        if let Some(name) = recv.name {
            let can_go_on = recv.moved == reached && !recv.is_exposed && !recv.is_spoiled;
            record.stream = if can_go_on { Stream::Running(name) } else { Stream::Unwanted };
        }
        true
    }

    /// Starts a matched receive from its message's record, if there is one. Says whether it has
    /// taken over a stream, and so needs no frame.
    pub fn resume(&mut self, peer: PeerId, slot: u32, recv: &mut Recv, buffer: Spread<'_>) -> bool {
        let Some(record) = self.find(peer, recv.send) else { return false };
        let seems_intact = record.buffer.1 == recv.len
            && (record.kept.len == 0 || record.buffer.0 == buffer.address())
            && record.kept.seems_to_start(buffer);
        if !seems_intact {
            record.start_again();
        }
        (record.taker, recv.resumes) = (Some(slot), true);
        (recv.moved, recv.is_unchecked) = (record.kept.len, record.kept.len > 0);
        let Stream::Running(name) = record.stream else { return false };
        recv.name = Some(name);
        true
    }

    /// Says whether the buffer still has what earlier receives left there. If not, the record is
    /// back at its start.
    pub fn is_intact(&mut self, peer: PeerId, send: u64, buffer: Spread<'_>) -> bool {
        let changed = self.find(peer, send).filter(|record| !record.kept.starts(buffer));
        changed.map(Record::start_again).is_none()
    }

    /// Part of a stream has come that no receive takes. Says whether a `HOLD` is now due.
    #[cold]
    pub fn note_missed(&mut self, peer: PeerId, receive: u64, len: usize) -> bool {
        let mut is_due = false;
        for record in self.0.iter_mut().filter(|record| record.peer == peer) {
            if record.is_streamed_to(receive) {
                (record.stream, record.goal, is_due) =
                    (Stream::Unwanted, record.kept.len + 1, true);
            }
            // A retry is to gain at least as much as it has wasted.
            if record.goal > 0 {
                record.goal = record.goal.saturating_add(len);
            }
        }
        is_due
    }
}

impl Record {
    fn is_streamed_to(&self, receive: u64) -> bool {
        matches!(self.stream, Stream::Running(name) if name.get() == receive)
    }

    fn start_again(&mut self) {
        // Half of the range, so that `progress` still shows wasted bytes.
        self.goal =
            if core::mem::take(&mut self.kept).len > 0 { usize::MAX / 2 } else { self.goal };
        if self.stream != Stream::Stopped {
            self.stream = Stream::Unwanted;
        }
    }
}
