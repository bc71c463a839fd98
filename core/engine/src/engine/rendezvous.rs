//! Moves a payload that stayed with its sender, once a receive has matched its announcement.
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
//! see `cancel`.

use zerocopy::IntoBytes;

use super::Engine;
use super::inbound::Checked;
use super::outbound::Step;
use super::receive::delivery;
use crate::envelope::Envelope;
use crate::list::some;
use crate::matching::Announced;
use crate::memory::Source;
use crate::peer::PeerId;
use crate::request::{Outcome, RequestId, Stage, Transfer};
use crate::transport::{Data, Pull, Released, Transport};
use crate::wire::{Acceptance, Header, flag, kind};

pub(super) const TOO_MUCH_DATA: &str = "it sent more data than was accepted";

/// The receiver's side.
impl Engine<'_> {
    /// Stops waiting for senders to stream payloads that could be pulled instead. Call it when
    /// progress has stood still for a while: the senders may be computing.
    pub fn hurry(&mut self) -> bool {
        if !core::mem::take(&mut self.may_hurry) {
            return false;
        }
        for slot in 0..self.config.requests {
            let request = &self.requests[slot];
            let Transfer { key, exposed, .. } = request.transfer;
            if request.stage == Stage::Accepted && key.is_some() && !exposed {
                self.queue_pull(slot);
            }
        }
        true
    }

    /// Joins a receive that is in no list with an announcement.
    pub(super) fn start_transfer(
        &mut self,
        slot: u32,
        peer: PeerId,
        envelope: Envelope,
        arrival: u64,
        Announced { send, key }: Announced,
    ) {
        self.note_match(peer, slot, envelope.tag);
        let request = &mut self.requests[slot];
        (request.peer, request.envelope) = (peer, envelope);
        let (awaits_buffer, matches) = (request.awaits_buffer, self.matches);
        request.transfer = Transfer { send, key, arrival, matches, ..Transfer::default() };
        self.peers[peer].transfers.push(self.requests.table, slot);
        if awaits_buffer {
            self.requests[slot].stage = Stage::Held;
        } else {
            self.owe(slot, Stage::Matched);
        }
    }

    /// Chooses how a matched receive, which is first in `owing`, gets its payload.
    pub(super) fn fetch(&mut self, transport: &mut impl Transport, id: PeerId, slot: u32) -> Step {
        let receive = self.requests.id(slot).to_bits();
        let request = &mut self.requests[slot];
        let len = request.envelope.len.min(request.destination.len() as u64) as usize;
        let transfer = &mut request.transfer;
        let is_first_try = transfer.receive == 0;
        (transfer.len, transfer.receive) = (len, receive);
        if is_first_try && transfer.key.is_some() && transport.prefers_pull(id, len) {
            self.peers[id].owing.remove(self.requests.table, slot);
            self.queue_pull(slot);
            return Step::Advanced;
        }
        if transfer.key.is_none() && !transfer.lent && len > 0 {
            transfer.key = transport.expose(id, slot, request.destination.reborrow().take(len));
            transfer.exposed = transfer.key.is_some();
            transfer.lent = transfer.exposed;
        }
        let window = transfer.key.filter(|_| transfer.exposed);
        let may_pull = transfer.key.is_some() && !transfer.exposed;
        let header = Header::new(kind::ACCEPT, transfer.send);
        let header = header.with_flag(flag::HAS_KEY, window.is_some());
        let acceptance = Acceptance { len: len as u64, receive, key: window.unwrap_or_default() };
        if !self.emit(transport, id, header, acceptance.as_bytes()) {
            return Step::Blocked;
        }
        self.peers[id].owing.remove(self.requests.table, slot);
        let request = &mut self.requests[slot];
        (request.stage, request.transfer.shown) = (Stage::Accepted, true);
        self.may_hurry |= may_pull;
        Step::Advanced
    }

    fn queue_pull(&mut self, slot: u32) {
        let peer = self.requests[slot].peer;
        self.requests[slot].stage = Stage::Pulling;
        self.peers[peer].pulls.push(self.requests.table, slot);
        self.peers.mark_busy(peer);
    }

    pub(super) fn step_pulls(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        let Some(slot) = self.peers[id].pulls.first() else { return Step::Idle };
        let request = &mut self.requests[slot];
        let transfer = &mut request.transfer;
        let pull = match transfer.key {
            Some(key) if transfer.lent || !transfer.streamed => {
                transfer.lent = true;
                transport.pull(id, slot, key, request.destination.reborrow().take(transfer.len))
            }
            _ => Pull::Failed,
        };
        match pull {
            Pull::Advanced => return Step::Yielded,
            Pull::Waiting => return Step::Blocked,
            // An offer that ends after its sender began to stream was withdrawn, and we will be told.
            Pull::Spoiled if transfer.moved > 0 => {
                (transfer.spoiled, transfer.streamed) = (true, false);
            }
            Pull::Done | Pull::Failed | Pull::Spoiled => {}
        }
        (transfer.lent, transfer.key) = (false, None);
        let (streamed, accepted) = (transfer.streamed, transfer.shown);
        self.peers[id].pulls.remove(self.requests.table, slot);
        self.peers[id].counters.pulled += u64::from(pull == Pull::Done);
        if pull == Pull::Done || streamed {
            self.acknowledge(slot);
        } else if accepted {
            self.requests[slot].stage = Stage::Accepted;
        } else {
            self.owe(slot, Stage::Matched);
        }
        Step::Yielded
    }

    /// The receive that a `DATA` or `END` frame names, unless it has backed out or finished.
    pub(super) fn streamed_receive(&self, peer: PeerId, word: u64) -> Option<u32> {
        let slot = RequestId::from_bits(word).slot();
        let request = self.requests.table.get(slot as usize)?;
        let is_open = matches!(request.stage, Stage::Accepted | Stage::Pulling);
        let transfer = &request.transfer;
        (is_open && transfer.shown && transfer.receive == word && request.peer == peer)
            .then_some(slot)
    }

    pub(super) fn on_data(&mut self, peer: PeerId, receive: u64, payload: Source<'_>) -> Checked {
        let Some(slot) = self.streamed_receive(peer, receive) else { return Ok(()) };
        let request = &mut self.requests[slot];
        let transfer = &mut request.transfer;
        if payload.len() > transfer.len - transfer.moved {
            return Err(TOO_MUCH_DATA);
        }
        transfer.moved += request.destination.reborrow().skip(transfer.moved).fill(payload);
        Ok(())
    }

    pub(super) fn on_end(&mut self, peer: PeerId, receive: u64) -> Checked {
        let Some(slot) = self.streamed_receive(peer, receive) else { return Ok(()) };
        let request = &mut self.requests[slot];
        if request.transfer.moved != request.transfer.len && !request.transfer.exposed {
            return Err("it ended a payload before all of it was sent");
        }
        if request.transfer.spoiled {
            return Ok(());
        }
        request.transfer.streamed = true;
        if request.stage == Stage::Accepted {
            self.requests.release_later(slot);
            self.acknowledge(slot);
        }
        Ok(())
    }

    /// The payload is here. The receive ends only once the sender is told, because its caller may
    /// then stop making progress.
    fn acknowledge(&mut self, slot: u32) {
        self.leave_transfers(slot);
        self.owe(slot, Stage::Acknowledging);
    }

    pub(super) fn leave_transfers(&mut self, slot: u32) {
        let request = &self.requests[slot];
        let (peer, later_tags) = (request.peer, request.transfer.later_tags);
        if let Some(earlier) = some(request.side.prev) {
            self.requests[earlier].transfer.later_tags |= later_tags;
        }
        self.peers[peer].transfers.remove(self.requests.table, slot);
    }

    pub(super) fn end_fetched(&mut self, slot: u32, stage: Stage) {
        let request = &self.requests[slot];
        let (delivered, sent) = (request.transfer.len as u64, request.envelope.len);
        self.peers[request.peer].counters.count_received(delivered);
        self.requests.end_owing(slot, delivery(delivered, sent), stage);
    }
}

/// The sender's side.
impl Engine<'_> {
    /// The send that a frame names, unless it has ended: frames can cross a withdrawal.
    fn shown_send(&self, peer: PeerId, word: u64) -> Result<Option<u32>, &'static str> {
        use Stage::*;
        let slot = RequestId::from_bits(word).slot();
        let request = self.requests.table.get(slot as usize).ok_or("it named no possible send")?;
        let is_open = matches!(request.stage, Waiting | Announced | Streaming | Streamed);
        let transfer = &request.transfer;
        Ok((is_open && transfer.shown && transfer.send == word && request.peer == peer)
            .then_some(slot))
    }

    pub(super) fn on_accept(&mut self, id: PeerId, header: Header, payload: Source<'_>) -> Checked {
        let acceptance: Acceptance =
            payload.read().ok_or("it sent an acceptance of the wrong length")?;
        let Some(slot) = self.shown_send(id, header.word)? else { return Ok(()) };
        let request = &self.requests[slot];
        if acceptance.len > request.envelope.len {
            return Err("it accepted more than was announced");
        }
        if matches!(request.stage, Stage::Streaming | Stage::Streamed) {
            return Err("it accepted a message twice");
        }
        self.unlist_send(slot);
        let request = &mut self.requests[slot];
        request.stage = Stage::Streaming;
        let transfer = &mut request.transfer;
        transfer.key = header.has(flag::HAS_KEY).then_some(acceptance.key);
        (transfer.len, transfer.moved) = (acceptance.len as usize, 0);
        transfer.receive = acceptance.receive;
        self.peers[id].streaming.push(self.requests.table, slot);
        self.peers.mark_busy(id);
        Ok(())
    }

    pub(super) fn on_hold(&mut self, peer: PeerId, send: u64) -> Checked {
        if let Some(slot) = self.shown_send(peer, send)? {
            self.unlist_send(slot);
            self.requests[slot].stage = Stage::Announced;
            self.requests.release_later(slot);
        }
        Ok(())
    }

    pub(super) fn on_received(&mut self, peer: PeerId, send: u64) -> Checked {
        if let Some(slot) = self.shown_send(peer, send)? {
            self.requests.release_later(slot);
            self.end_delivered(slot);
        }
        Ok(())
    }

    pub(super) fn step_streaming(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        let Some(slot) = self.peers[id].streaming.first() else { return Step::Idle };
        let request = &mut self.requests[slot];
        let Transfer { len, moved, receive, key, .. } = request.transfer;
        if moved < len {
            request.transfer.lent = true;
            let data = Data {
                slot,
                header: Header::new(kind::DATA, receive),
                window: key,
                offset: moved,
                bytes: request.source.take(len).skip(moved),
                payload_limit: self.peers[id].payload_limit,
            };
            let taken = transport.send_data(id, data);
            request.transfer.moved += taken;
            self.flush_due |= taken > 0;
            return if taken > 0 { Step::Advanced } else { Step::Blocked };
        }
        if !self.emit(transport, id, Header::new(kind::END, receive), &[]) {
            return Step::Blocked;
        }
        self.unlist_send(slot);
        self.requests[slot].stage = Stage::Streamed;
        Step::Advanced
    }

    /// Takes an open send out of the list that its stage names.
    pub(super) fn unlist_send(&mut self, slot: u32) {
        let (id, stage) = (self.requests[slot].peer, self.requests[slot].stage);
        match stage {
            Stage::Waiting => self.remove_waiting(id, slot),
            Stage::Unflushed => self.peers[id].unflushed.remove(self.requests.table, slot),
            Stage::Streaming => self.peers[id].streaming.remove(self.requests.table, slot),
            _ => {}
        }
    }

    pub(super) fn end_delivered(&mut self, slot: u32) {
        self.unlist_send(slot);
        let request = &self.requests[slot];
        let counters = &mut self.peers[request.peer].counters;
        counters.count_sent(request.envelope.len);
        counters.rendezvous_sent += 1;
        self.requests.end(slot, Outcome::Done);
    }

    /// Does the releases that arriving frames have called for.
    #[inline(always)]
    pub(super) fn release_buffers(&mut self, transport: &mut impl Transport) {
        while let Some((peer, slot)) = self.requests.next_release() {
            self.release_buffer(transport, peer, slot);
        }
    }

    #[inline(never)]
    fn release_buffer(&mut self, transport: &mut impl Transport, peer: PeerId, slot: u32) {
        // A message that was given back may have been pulled since.
        if transport.release(peer, slot) == Released::Taken
            && matches!(self.requests[slot].stage, Stage::Announced | Stage::Streaming)
        {
            self.end_delivered(slot);
        }
    }
}
