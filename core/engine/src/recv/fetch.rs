//! Fetches a payload that stayed with its sender, once a receive has matched its announcement.
//!
//! ```text
//! sender                      receiver
//!   ANNOUNCE         ->       matches, then pulls the payload itself, or:
//!                    <-       ACCEPT
//!   DATA ..., END    ->
//!                    <-       RECEIVED
//! ```
//!
//! The receiver decides whether the message was delivered. Until then either side can back out;
//! see `back_out`, `resume` and `send::withdrawal`.

use core::num::NonZeroU64;
use core::ops::Range;

use zerocopy::IntoBytes;

use super::delivery;
use super::resume::{Overtime, Paused};
use crate::envelope::{ANY_SOURCE, Rank};
use crate::list::{List, some};
use crate::memory::Source;
use crate::peer::{PeerId, Peers};
use crate::request::{Phase, Recv, RecvStage, Request, Role, Side};
use crate::tables::{Checked, Step, Tables};
use crate::transport::{Pull, Transport};
use crate::wire::{Acceptance, Header, flag, kind, name};

const TOO_MUCH_DATA: &str = "it sent more data than was accepted";

/// A sender is stalled once this many looks in a row have found that it owes a payload, and has
/// sent none of it.
const STALL_LOOKS: u8 = 2;

#[derive(Default)]
pub(crate) struct Fetcher {
    paused: Paused,
    /// Names given to receives so far.
    serial: u64,
    /// Some receive waits for a payload that it could also pull.
    may_pull: bool,
    /// A receive from any source has asked for a payload since senders were last all moving.
    may_stall: bool,
}

/// Whether a sender owes a payload, and has for some time made no call to send it.
pub(crate) fn is_stalled(peers: &Peers<'_>, source: Rank) -> bool {
    peers.find(source).is_some_and(|id| peers[id].quiet_looks >= STALL_LOOKS)
}

impl Fetcher {
    /// Pulls the payloads that were asked for and could be pulled instead. Says whether there may
    /// have been any.
    pub fn hurry(&mut self, tables: &mut Tables<'_>) -> bool {
        let mut next = tables.peers.active.first().filter(|_| self.may_pull);
        while let Some(id) = next.map(PeerId) {
            next = tables.peers.next_active(id);
            let mut transfer = tables.peers[id].transfers.first();
            while let Some(slot) = transfer {
                transfer = List::<Side>::next(tables.requests.table, slot);
                let recv = tables.requests.recv(slot);
                if recv.stage == RecvStage::Accepted && recv.key.is_some() && !recv.is_exposed {
                    start_pull(tables, slot);
                }
            }
        }
        core::mem::take(&mut self.may_pull)
    }

    /// Whether [`look_for_stalls`](Self::look_for_stalls) could find one that matters.
    pub fn may_stall(&self) -> bool {
        self.may_stall
    }

    /// A receive from any source has come to depend on one sender.
    pub fn watch_for_stalls(&mut self) {
        self.may_stall = true;
    }

    /// Says whether some sender is stalled.
    pub fn look_for_stalls(&mut self, tables: &mut Tables<'_>) -> bool {
        let (Tables { peers, requests, .. }, mut most) = (tables, 0);
        peers.for_each(
            |peers| &peers.active,
            |peers, id| {
                let is_asked = |slot| {
                    requests[slot].as_recv().is_some_and(|recv| recv.stage == RecvStage::Accepted)
                };
                let peer = &mut peers[id];
                let owes = peer.transfers.iter(requests.table).any(is_asked)
                    || self.paused.awaits(id)
                    || peer.owes_after == Some(peer.counters.messages_received);
                peer.quiet_looks = if owes { peer.quiet_looks.saturating_add(1) } else { 0 };
                most = most.max(peer.quiet_looks);
            },
        );
        self.may_stall = most > 0;
        most >= STALL_LOOKS
    }

    pub fn overtime(&self, request: &Request) -> Option<Overtime> {
        self.paused.overtime(request.peer, request.as_recv().filter(|recv| recv.is_fetching())?)
    }

    /// These sends have ended at their sender.
    pub fn forget(&mut self, peer: PeerId, sends: name::Range) {
        self.paused.forget(peer, sends);
    }

    /// Ends the use of a receive's buffer, and says whether it could. The receive is then `Done`,
    /// and still among its peer's transfers.
    pub fn stop(
        &mut self,
        tables: &mut Tables<'_>,
        transport: &mut impl Transport,
        slot: u32,
    ) -> bool {
        let recv = *tables.requests.recv(slot);
        let request = &mut tables.requests[slot];
        // The peer may be writing to a buffer that is in the transport.
        if recv.is_streamed
            || recv.name.is_some() && !transport.stop_landing(request.peer)
            || request.in_transport && !(recv.is_exposed && transport.revoke(request.peer, slot))
        {
            return false;
        }
        request.in_transport = false;
        let peer = request.peer;
        let has_record = !recv.has_begun
            || tables.requests.with_buffer(slot, |room| self.paused.record(peer, &recv, room));
        // If the link is full, the sender only streams in vain.
        if !has_record && recv.name.is_some() && tables.peers[peer].ending.is_none() {
            tables.emit(transport, peer, Header::new(kind::HOLD, recv.send), &[]);
        }
        tables.set_recv_stage(slot, RecvStage::Done);
        tables.peers.mark_busy(peer);
        true
    }

    /// Sends the frame that the first of a peer's `replies` stands for.
    pub fn step_replies(
        &mut self,
        tables: &mut Tables<'_>,
        transport: &mut impl Transport,
        id: PeerId,
    ) -> Step {
        let Some(slot) = tables.peers[id].replies.first() else { return Step::Idle };
        let Recv { stage, send, .. } = *tables.requests.recv(slot);
        match stage {
            RecvStage::Matched => self.fetch(tables, transport, id, slot),
            RecvStage::Holding => {
                tables.step(transport, id, Header::new(kind::HOLD, send), |tables| {
                    self.paused.note_stopped(id, send);
                    tables.set_recv_stage(slot, RecvStage::Held)
                })
            }
            RecvStage::Acknowledging => {
                tables.step(transport, id, Header::new(kind::RECEIVED, send), |tables| {
                    end_acknowledged(tables, slot)
                })
            }
            _ => unreachable!("{stage:?} has no reply"),
        }
    }

    /// Chooses how a matched receive gets its payload.
    fn fetch(
        &mut self,
        tables: &mut Tables<'_>,
        transport: &mut impl Transport,
        id: PeerId,
        slot: u32,
    ) -> Step {
        let (request, mut recv) =
            (&tables.requests[slot], *tables.requests[slot].as_recv().expect("it is matched"));
        self.may_stall |=
            request.pattern.source() == ANY_SOURCE || request.role == Role::Restartable;
        if !core::mem::replace(&mut recv.has_begun, true) {
            recv.len = request.envelope.len.min(tables.requests.room(slot) as u64) as usize;
            // No transport can fill a buffer that is not contiguous.
            recv.key.take_if(|_| request.has_layout());
            let has_stream = tables
                .requests
                .with_buffer(slot, |room| self.paused.resume(id, slot, &mut recv, room));
            *tables.requests.recv(slot) = recv;
            if has_stream {
                self.may_pull |= recv.key.is_some();
                tables.set_recv_stage(slot, RecvStage::Accepted);
                return Step::Advanced;
            }
            if recv.key.is_some() && (recv.resumes || transport.prefers_pull(id, recv.len)) {
                start_pull(tables, slot);
                return Step::Advanced;
            }
        }
        let request = &mut tables.requests[slot];
        recv.moved = recv.reached();
        // A receive that is being retried must be able to give its buffer back at any time.
        if recv.key.is_none()
            && !request.in_transport
            && !request.has_layout()
            && !recv.resumes
            && recv.moved == 0
            && recv.len > 0
        {
            recv.key = transport.expose(id, slot, request.destination.reborrow().take(recv.len));
            (recv.is_exposed, request.in_transport) = (recv.key.is_some(), recv.key.is_some());
        }
        // A name is never used twice, so frames for an earlier request are told from these.
        self.serial += 1;
        let (receive, window) =
            (name::new(self.serial, slot), recv.key.filter(|_| recv.is_exposed));
        let header =
            Header::new(kind::ACCEPT, recv.send).with_flag(flag::HAS_KEY, window.is_some());
        let key = window.unwrap_or([recv.moved as u64, 0]);
        let acceptance = Acceptance { len: recv.len as u64, receive, key };
        let is_sent = tables.emit(transport, id, header, acceptance.as_bytes());
        recv.name = NonZeroU64::new(receive).filter(|_| is_sent);
        *tables.requests.recv(slot) = recv;
        if !is_sent {
            return Step::Blocked;
        }
        tables.set_recv_stage(slot, RecvStage::Accepted);
        if recv.resumes {
            self.paused.note_stopped(id, recv.send);
        }
        self.may_pull |= recv.key.is_some() && !recv.is_exposed;
        Step::Advanced
    }

    pub fn step_pulls(
        &mut self,
        tables: &mut Tables<'_>,
        transport: &mut impl Transport,
        id: PeerId,
    ) -> Step {
        let Some(slot) = tables.peers[id].pulls.first() else { return Step::Idle };
        let (pull, end) = self.pull_part(tables, transport, id, slot);
        tables.payload_steps += u64::from(pull != Pull::Waiting);
        let recv = tables.requests.recv(slot);
        match pull {
            Pull::Advanced => return Step::Yielded,
            Pull::Waiting => return Step::Blocked,
            Pull::Done if end < recv.len => {
                recv.pulled = end;
                tables.requests[slot].in_transport = false;
                return Step::Yielded;
            }
            // An offer that ends after its sender began to stream was withdrawn, and we will be told.
            Pull::Spoiled if recv.moved > 0 => (recv.is_spoiled, recv.is_streamed) = (true, false),
            Pull::Done | Pull::Failed | Pull::Spoiled => {}
        }
        recv.key = None;
        let is_streamed = recv.is_streamed;
        tables.requests[slot].in_transport = false;
        tables.peers[id].counters.pulled += u64::from(pull == Pull::Done);
        if pull == Pull::Done || is_streamed && self.check_kept_bytes(tables, slot) {
            self.acknowledge(tables, slot);
        } else {
            let has_asked = tables.requests.recv(slot).name.is_some();
            tables.set_recv_stage(
                slot,
                if has_asked { RecvStage::Accepted } else { RecvStage::Matched },
            );
        }
        Step::Yielded
    }

    /// Goes on with a receive's pull, and also gives the offset at which this part ends.
    fn pull_part(
        &mut self,
        tables: &mut Tables<'_>,
        transport: &mut impl Transport,
        id: PeerId,
        slot: u32,
    ) -> (Pull, usize) {
        let Recv { key, is_streamed, pulled, len, .. } = *tables.requests.recv(slot);
        let is_needed = tables.requests[slot].in_transport || !is_streamed;
        let Some(key) = key.filter(|_| is_needed) else { return (Pull::Failed, 0) };
        let (key, start, end) = match transport.part(id, key, pulled..len) {
            Some((key, end)) => (key, pulled, end),
            None => (key, 0, len),
        };
        // The last part ends the send, so it is the last chance to start again.
        if start > 0 && end == len && !self.check_kept_bytes(tables, slot) {
            return (Pull::Advanced, 0);
        }
        let request = &mut tables.requests[slot];
        request.in_transport = true;
        (transport.pull(id, slot, key, request.destination.reborrow().take(end).skip(start)), end)
    }

    /// Says whether the buffer still has what earlier receives left there. If not, the transfer is
    /// back at its start. This reads all those bytes, so it is done once, at the end.
    fn check_kept_bytes(&mut self, tables: &mut Tables<'_>, slot: u32) -> bool {
        let recv = tables.requests.recv(slot);
        let (is_unchecked, send) = (core::mem::take(&mut recv.is_unchecked), recv.send);
        let peer = tables.requests[slot].peer;
        if !is_unchecked
            || tables.requests.with_buffer(slot, |room| self.paused.is_intact(peer, send, room))
        {
            return true;
        }
        let recv = tables.requests.recv(slot);
        (recv.moved, recv.pulled, recv.name, recv.is_streamed) = (0, 0, None, false);
        false
    }

    /// The receive that a `DATA` or `END` frame names, unless it has backed out or finished.
    fn named(&self, tables: &Tables<'_>, peer: PeerId, word: u64) -> Option<u32> {
        let is_it = |recv: &Recv| {
            matches!(recv.stage, RecvStage::Accepted | RecvStage::Pulling)
                && recv.name.is_some_and(|name| name.get() == word)
        };
        let is_named = |&slot: &u32| {
            let request = tables.requests.table.get(slot as usize);
            request
                .is_some_and(|request| request.peer == peer && request.as_recv().is_some_and(is_it))
        };
        // A stream that another receive has taken over keeps its name.
        Some(name::slot(word))
            .filter(is_named)
            .or_else(|| self.paused.taker(peer, word).filter(is_named))
    }

    /// [`named`](Self::named) for a frame that has come with `len` bytes.
    fn addressee(
        &mut self,
        tables: &mut Tables<'_>,
        peer: PeerId,
        word: u64,
        len: usize,
    ) -> Option<u32> {
        tables.peers[peer].quiet_looks = 0;
        tables.payload_steps += 1;
        let slot = self.named(tables, peer, word);
        if slot.is_none() && self.paused.note_missed(peer, word, len) {
            tables.peers.mark_busy(peer);
        }
        slot
    }

    /// The receive that wants the rest of a stream, if any, and where in its buffer.
    pub fn next_bytes(
        &mut self,
        tables: &mut Tables<'_>,
        peer: PeerId,
        receive: u64,
    ) -> Result<Option<(u32, Range<usize>)>, &'static str> {
        let Some(slot) = self.addressee(tables, peer, receive, 0) else { return Ok(None) };
        let Recv { len, moved, .. } = *tables.requests.recv(slot);
        if moved == len {
            return Err(TOO_MUCH_DATA);
        }
        Ok(Some((slot, moved..len)))
    }

    /// The receive that has exposed its buffer under this name, if any, and how much of it.
    pub fn exposed(
        &mut self,
        tables: &mut Tables<'_>,
        peer: PeerId,
        receive: u64,
    ) -> Option<(u32, usize)> {
        let slot = self.addressee(tables, peer, receive, 0)?;
        let Recv { len, is_exposed, .. } = *tables.requests.recv(slot);
        is_exposed.then_some((slot, len))
    }

    /// `len` bytes were written to the start of the last [`next_bytes`](Self::next_bytes).
    pub fn on_landed(&self, tables: &mut Tables<'_>, peer: PeerId, receive: u64, len: usize) {
        if let Some(slot) = self.named(tables, peer, receive) {
            tables.requests.recv(slot).moved += len;
        }
    }

    pub fn on_data(
        &mut self,
        tables: &mut Tables<'_>,
        peer: PeerId,
        receive: u64,
        payload: Source<'_>,
    ) -> Checked {
        let Some(slot) = self.addressee(tables, peer, receive, payload.len()) else {
            return Ok(());
        };
        let Recv { len, moved, .. } = *tables.requests.recv(slot);
        if payload.len() > len - moved {
            return Err(TOO_MUCH_DATA);
        }
        tables.requests.with_buffer(slot, |room| room.skip(moved).fill_from(payload));
        tables.requests.recv(slot).moved += payload.len();
        Ok(())
    }

    pub fn on_end(&mut self, tables: &mut Tables<'_>, peer: PeerId, receive: u64) -> Checked {
        let Some(slot) = self.addressee(tables, peer, receive, 0) else { return Ok(()) };
        let recv = tables.requests.recv(slot);
        if recv.moved != recv.len && !recv.is_exposed {
            return Err("it ended a payload before all of it was sent");
        }
        recv.is_streamed = !recv.is_spoiled;
        if recv.is_streamed && recv.stage == RecvStage::Accepted {
            tables.requests.release_later(slot);
            match self.check_kept_bytes(tables, slot) {
                true => self.acknowledge(tables, slot),
                false => tables.set_recv_stage(slot, RecvStage::Matched),
            }
        }
        Ok(())
    }

    /// The payload is here. The receive ends only once the sender is told, because its caller may
    /// then stop making progress.
    fn acknowledge(&mut self, tables: &mut Tables<'_>, slot: u32) {
        let Recv { resumes, send, .. } = *tables.requests.recv(slot);
        if resumes {
            self.paused.forget(tables.requests[slot].peer, name::Range { first: send, last: send });
        }
        leave_transfers(tables, slot);
        tables.set_recv_stage(slot, RecvStage::Acknowledging);
    }

    /// Tells the sender to stop a stream that no receive takes.
    pub fn step_holds(
        &mut self,
        tables: &mut Tables<'_>,
        transport: &mut impl Transport,
        id: PeerId,
    ) -> Step {
        let Some(send) = self.paused.unwanted(id) else { return Step::Idle };
        tables.step(transport, id, Header::new(kind::HOLD, send), |_| {
            self.paused.note_stopped(id, send)
        })
    }
}

fn start_pull(tables: &mut Tables<'_>, slot: u32) {
    let recv = tables.requests.recv(slot);
    recv.pulled = recv.moved;
    tables.set_recv_stage(slot, RecvStage::Pulling);
}

pub(super) fn leave_transfers(tables: &mut Tables<'_>, slot: u32) {
    let later_tags = tables.requests.recv(slot).later_tags;
    let Request { peer, side, .. } = tables.requests[slot];
    if let Some(earlier) = some(side.prev) {
        tables.requests.recv(earlier).later_tags |= later_tags;
    }
    tables.peers[peer].transfers.remove(tables.requests.table, slot);
}

/// Ends a receive that has its payload.
pub(super) fn end(tables: &mut Tables<'_>, slot: u32, phase: Phase) {
    let delivered = tables.requests.recv(slot).len as u64;
    let Request { peer, envelope, .. } = tables.requests[slot];
    tables.peers[peer].counters.count_received(delivered);
    tables.requests.end_in(phase, slot, delivery(delivered, envelope.len));
}

/// The sender of a receive's payload has its receipt, or needs none.
fn end_acknowledged(tables: &mut Tables<'_>, slot: u32) {
    tables.set_recv_stage(slot, RecvStage::Done);
    match tables.requests[slot].phase {
        Phase::OwesReceipt => tables.requests.settle(slot),
        _ => end(tables, slot, Phase::Ended),
    }
}

/// Ends the receives that only owe a receipt to a peer that is gone.
pub(crate) fn drop_receipts(tables: &mut Tables<'_>, id: PeerId) {
    let mut next = tables.peers[id].replies.first();
    while let Some(slot) = next {
        next = some(tables.requests[slot].queue.next);
        if tables.requests.recv(slot).stage == RecvStage::Acknowledging {
            end_acknowledged(tables, slot);
        }
    }
}
