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

use super::Engine;
use super::outbound::Step;
use crate::digest::Digest;
use crate::peer::PeerId;
use crate::request::{RequestId, Stage};
use crate::transport::Transport;
use crate::wire::{Header, kind, name};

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
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stream {
    Stopped,
    /// It has been asked for the payload under this name, and none of that has been missed.
    Running(u64),
    /// It is to be sent `HOLD`.
    Unwanted,
}

struct Paused {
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

pub(super) struct PausedTransfers(heapless::Vec<Paused, MOST_PAUSED>);

impl PausedTransfers {
    pub fn new() -> Self {
        Self(heapless::Vec::new())
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn find(&mut self, peer: PeerId, send: u64) -> Option<&mut Paused> {
        self.0.iter_mut().find(|paused| paused.peer == peer && paused.send == send)
    }

    pub fn forget(&mut self, peer: PeerId, sends: name::Range) {
        self.0.retain(|paused| paused.peer != peer || !sends.contains(paused.send));
    }

    /// The receive that has taken over the stream of this name.
    pub fn taker(&self, peer: PeerId, receive: u64) -> Option<u32> {
        let is_it =
            |paused: &&Paused| paused.peer == peer && paused.stream == Stream::Running(receive);
        self.0.iter().find(is_it)?.taker
    }

    /// A new `ACCEPT` has ended any earlier stream, so no `HOLD` may follow.
    pub fn note_accepted(&mut self, peer: PeerId, send: u64) {
        self.find(peer, send).into_iter().for_each(|paused| paused.stream = Stream::Stopped);
    }
}

impl Engine<'_> {
    /// Whether a receive whose time is up should be given more, so that retrying makes progress.
    #[doc(hidden)]
    pub fn overtime(&self, id: RequestId) -> Option<Overtime> {
        let request = self.requests.held(id)?;
        let transfer = &request.transfer;
        if !matches!(request.stage, Stage::Matched | Stage::Accepted | Stage::Pulling) {
            return None;
        }
        let is_ours =
            |paused: &&Paused| paused.peer == request.peer && paused.send == transfer.send;
        let (goal, setbacks) = match self.paused.0.iter().find(is_ours) {
            Some(paused) => (paused.goal, paused.setbacks),
            None => (if self.paused.0.is_full() { usize::MAX } else { 0 }, 0),
        };
        let reached = transfer.moved.max(transfer.pulled);
        (reached < goal).then_some(Overtime { progress: reached.wrapping_add(goal), setbacks })
    }

    /// Records how far a receive that is giving its message back has come.
    pub(super) fn pause(&mut self, transport: &mut impl Transport, slot: u32) {
        let request = &self.requests[slot];
        let (peer, transfer) = (request.peer, &request.transfer);
        if !transfer.has_begun {
            return;
        }
        let reached = if transfer.spoiled { 0 } else { transfer.moved.max(transfer.pulled) };
        if !transfer.resumes {
            let (send, stream, kept) = (transfer.send, Stream::Stopped, Digest::default());
            let (taker, buffer, goal, setbacks) = Default::default();
            _ = self.paused.0.push(Paused {
                peer,
                send,
                stream,
                taker,
                buffer,
                kept,
                goal,
                setbacks,
            });
        }
        let Some(paused) = self.paused.find(peer, transfer.send) else {
            // If the link is full, the sender only streams in vain.
            if transfer.shown && self.peers[peer].ending.is_none() {
                self.emit(transport, peer, Header::new(kind::HOLD, transfer.send), &[]);
            }
            return;
        };
        let bytes = request.destination.as_source();
        paused.kept = if reached < paused.kept.len { Digest::default() } else { paused.kept };
        paused.kept = paused.kept.extended(bytes.take(reached));
        (paused.buffer, paused.taker) = ((bytes.as_ptr().addr(), transfer.len), None);
        // A sender that has stalled must not make every later receive late.
        paused.setbacks += u32::from(reached < core::mem::take(&mut paused.goal));
        if transfer.shown {
            let can_go_on = transfer.moved == reached && !transfer.exposed && !transfer.spoiled;
            paused.stream =
                if can_go_on { Stream::Running(transfer.receive) } else { Stream::Unwanted };
        }
    }

    /// Starts a matched receive from its message's record, if there is one. Says whether it has
    /// taken over a stream, and so needs no frame.
    pub(super) fn resume(&mut self, slot: u32) -> bool {
        let request = &mut self.requests[slot];
        let (peer, transfer) = (request.peer, &mut request.transfer);
        let Some(paused) = self.paused.find(peer, transfer.send) else { return false };
        let bytes = request.destination.as_source();
        let is_intact = paused.buffer.1 == transfer.len
            && (paused.kept.len == 0 || paused.buffer.0 == bytes.as_ptr().addr())
            && paused.kept.seems_to_start(bytes);
        if !is_intact {
            paused.start_again();
        }
        (paused.taker, transfer.resumes) = (Some(slot), true);
        (transfer.moved, transfer.is_unchecked) = (paused.kept.len, paused.kept.len > 0);
        let Stream::Running(receive) = paused.stream else { return false };
        (transfer.receive, transfer.shown) = (receive, true);
        self.may_hurry |= transfer.key.is_some();
        request.stage = Stage::Accepted;
        self.peers[peer].owing.remove(self.requests.table, slot);
        true
    }

    /// Says whether the buffer still has what earlier receives left there. If not, the transfer is
    /// back at its start. This reads all those bytes, so it is done once, at the end.
    pub(super) fn check_kept_bytes(&mut self, slot: u32) -> bool {
        let request = &mut self.requests[slot];
        let transfer = &mut request.transfer;
        if !core::mem::take(&mut transfer.is_unchecked) {
            return true;
        }
        let paused = self.paused.find(request.peer, transfer.send);
        let Some(paused) = paused.filter(|it| !it.kept.starts(request.destination.as_source()))
        else {
            return true;
        };
        paused.start_again();
        (transfer.moved, transfer.pulled, transfer.shown, transfer.streamed) = (0, 0, false, false);
        false
    }

    /// Part of a stream has come that no receive takes.
    #[cold]
    pub(super) fn note_missed(&mut self, peer: PeerId, receive: u64, len: usize) {
        for paused in self.paused.0.iter_mut().filter(|paused| paused.peer == peer) {
            if paused.stream == Stream::Running(receive) {
                (paused.stream, paused.goal) = (Stream::Unwanted, paused.kept.len + 1);
                self.peers.mark_busy(peer);
            }
            // A retry is to gain at least as much as it has wasted.
            if paused.goal > 0 {
                paused.goal = paused.goal.saturating_add(len);
            }
        }
    }

    pub(super) fn step_holds(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        let is_unwanted = |paused: &Paused| paused.peer == id && paused.stream == Stream::Unwanted;
        let Some(at) = self.paused.0.iter().position(is_unwanted) else { return Step::Idle };
        if !self.emit(transport, id, Header::new(kind::HOLD, self.paused.0[at].send), &[]) {
            return Step::Blocked;
        }
        self.paused.0[at].stream = Stream::Stopped;
        Step::Advanced
    }
}

impl Paused {
    fn start_again(&mut self) {
        // Half of the range, so that `progress` still shows wasted bytes.
        self.goal =
            if core::mem::take(&mut self.kept).len > 0 { usize::MAX / 2 } else { self.goal };
        if self.stream != Stream::Stopped {
            self.stream = Stream::Unwanted;
        }
    }
}
