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
//! see `cancel`, `withdrawal` and `resume`.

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
use crate::request::{Outcome, Request, Stage, Transfer};
use crate::transport::{Data, Pull, Transport};
use crate::wire::{Acceptance, Header, flag, kind, name};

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
        let request = &mut self.requests[slot];
        if !core::mem::replace(&mut request.transfer.has_begun, true) {
            let len = request.envelope.len.min(request.destination.len() as u64) as usize;
            request.transfer.len = len;
            if !self.paused.is_empty() && self.resume(slot) {
                return Step::Advanced;
            }
            let Transfer { key, resumes, .. } = self.requests[slot].transfer;
            if key.is_some() && (resumes || transport.prefers_pull(id, len)) {
                self.peers[id].owing.remove(self.requests.table, slot);
                self.queue_pull(slot);
                return Step::Advanced;
            }
        }
        // A name is never used twice, so frames for an earlier request are told from these.
        let receive = name::new(self.tick(), slot);
        let request = &mut self.requests[slot];
        let (len, transfer) = (request.transfer.len, &mut request.transfer);
        (transfer.receive, transfer.moved) = (receive, transfer.moved.max(transfer.pulled));
        // A receive that is being retried must be able to give its buffer back at any time.
        if transfer.key.is_none()
            && !transfer.lent
            && !transfer.resumes
            && transfer.moved == 0
            && len > 0
        {
            transfer.key = transport.expose(id, slot, request.destination.reborrow().take(len));
            transfer.exposed = transfer.key.is_some();
            transfer.lent = transfer.exposed;
        }
        let window = transfer.key.filter(|_| transfer.exposed);
        let may_pull = transfer.key.is_some() && !transfer.exposed;
        let header = Header::new(kind::ACCEPT, transfer.send);
        let header = header.with_flag(flag::HAS_KEY, window.is_some());
        let key = window.unwrap_or([transfer.moved as u64, 0]);
        let acceptance = Acceptance { len: len as u64, receive, key };
        if !self.emit(transport, id, header, acceptance.as_bytes()) {
            return Step::Blocked;
        }
        self.peers[id].owing.remove(self.requests.table, slot);
        let request = &mut self.requests[slot];
        (request.stage, request.transfer.shown) = (Stage::Accepted, true);
        if request.transfer.resumes {
            self.paused.note_accepted(id, request.transfer.send);
        }
        self.may_hurry |= may_pull;
        Step::Advanced
    }

    pub(super) fn queue_pull(&mut self, slot: u32) {
        let peer = self.requests[slot].peer;
        let request = &mut self.requests[slot];
        (request.stage, request.transfer.pulled) = (Stage::Pulling, request.transfer.moved);
        self.peers[peer].pulls.push(self.requests.table, slot);
        self.peers.mark_busy(peer);
    }

    pub(super) fn step_pulls(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        let Some(slot) = self.peers[id].pulls.first() else { return Step::Idle };
        let (pull, end) = self.pull_part(transport, id, slot);
        let transfer = &mut self.requests[slot].transfer;
        match pull {
            Pull::Advanced => return Step::Yielded,
            Pull::Waiting => return Step::Blocked,
            Pull::Done if end < transfer.len => {
                (transfer.lent, transfer.pulled) = (false, end);
                return Step::Yielded;
            }
            // An offer that ends after its sender began to stream was withdrawn, and we will be told.
            Pull::Spoiled if transfer.moved > 0 => {
                (transfer.spoiled, transfer.streamed) = (true, false);
            }
            Pull::Done | Pull::Failed | Pull::Spoiled => {}
        }
        (transfer.lent, transfer.key) = (false, None);
        self.peers[id].pulls.remove(self.requests.table, slot);
        self.peers[id].counters.pulled += u64::from(pull == Pull::Done);
        if pull == Pull::Done
            || self.requests[slot].transfer.streamed && self.check_kept_bytes(slot)
        {
            self.acknowledge(slot);
        } else if self.requests[slot].transfer.shown {
            self.requests[slot].stage = Stage::Accepted;
        } else {
            self.owe(slot, Stage::Matched);
        }
        Step::Yielded
    }

    /// Goes on with a receive's pull, and also gives the offset at which this part ends.
    fn pull_part(
        &mut self,
        transport: &mut impl Transport,
        id: PeerId,
        slot: u32,
    ) -> (Pull, usize) {
        let Transfer { key, lent, streamed, pulled, len, .. } = self.requests[slot].transfer;
        let Some(key) = key.filter(|_| lent || !streamed) else { return (Pull::Failed, 0) };
        let (key, start, end) = match transport.part(id, key, pulled..len) {
            Some((key, end)) => (key, pulled, end),
            None => (key, 0, len),
        };
        // The last part ends the send, so it is the last chance to start again.
        if start > 0 && end == len && !self.check_kept_bytes(slot) {
            return (Pull::Advanced, 0);
        }
        let request = &mut self.requests[slot];
        request.transfer.lent = true;
        (transport.pull(id, slot, key, request.destination.reborrow().take(end).skip(start)), end)
    }

    /// The receive that a `DATA` or `END` frame names, unless it has backed out or finished.
    pub(super) fn streamed_receive(&self, peer: PeerId, word: u64) -> Option<u32> {
        let is_named = |&slot: &u32| {
            self.requests.table.get(slot as usize).is_some_and(|request| {
                let is_open = matches!(request.stage, Stage::Accepted | Stage::Pulling);
                let transfer = &request.transfer;
                is_open && transfer.shown && transfer.receive == word && request.peer == peer
            })
        };
        // A stream that another receive has taken over keeps its name.
        Some(name::slot(word))
            .filter(is_named)
            .or_else(|| self.paused.taker(peer, word).filter(is_named))
    }

    pub(super) fn on_data(&mut self, peer: PeerId, receive: u64, payload: Source<'_>) -> Checked {
        let Some(slot) = self.streamed_receive(peer, receive) else {
            self.note_missed(peer, receive, payload.len());
            return Ok(());
        };
        let request = &mut self.requests[slot];
        let transfer = &mut request.transfer;
        if payload.len() > transfer.len - transfer.moved {
            return Err(TOO_MUCH_DATA);
        }
        transfer.moved += request.destination.reborrow().skip(transfer.moved).fill(payload);
        Ok(())
    }

    pub(super) fn on_end(&mut self, peer: PeerId, receive: u64) -> Checked {
        let Some(slot) = self.streamed_receive(peer, receive) else {
            self.note_missed(peer, receive, 0);
            return Ok(());
        };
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
            match self.check_kept_bytes(slot) {
                true => self.acknowledge(slot),
                false => self.owe(slot, Stage::Matched),
            }
        }
        Ok(())
    }

    /// The payload is here. The receive ends only once the sender is told, because its caller may
    /// then stop making progress.
    fn acknowledge(&mut self, slot: u32) {
        let Request { peer, transfer, .. } = &self.requests[slot];
        if transfer.resumes {
            self.paused.forget(*peer, name::Range { first: transfer.send, last: transfer.send });
        }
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
        let slot = name::slot(word);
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
        let window = header.has(flag::HAS_KEY).then_some(acceptance.key);
        let offset = if window.is_some() { 0 } else { acceptance.key[0] };
        if acceptance.len > request.envelope.len || offset > acceptance.len {
            return Err("it accepted more than was announced");
        }
        self.stop_streaming(slot);
        let request = &mut self.requests[slot];
        request.stage = Stage::Streaming;
        let transfer = &mut request.transfer;
        transfer.key = window;
        (transfer.len, transfer.moved) = (acceptance.len as usize, offset as usize);
        transfer.receive = acceptance.receive;
        self.peers[id].streaming.push(self.requests.table, slot);
        self.peers.mark_busy(id);
        Ok(())
    }

    pub(super) fn on_hold(&mut self, peer: PeerId, send: u64) -> Checked {
        if let Some(slot) = self.shown_send(peer, send)? {
            self.stop_streaming(slot);
        }
        Ok(())
    }

    fn stop_streaming(&mut self, slot: u32) {
        self.unlist_send(slot);
        self.requests[slot].stage = Stage::Announced;
        if !self.requests[slot].transfer.offered {
            self.requests.release_later(slot);
        }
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

    pub(super) fn end_send(&mut self, slot: u32, outcome: Outcome) {
        self.unlist_send(slot);
        self.forget_shown(slot);
        self.requests.end(slot, outcome);
    }

    pub(super) fn end_delivered(&mut self, slot: u32) {
        let request = &self.requests[slot];
        let counters = &mut self.peers[request.peer].counters;
        counters.count_sent(request.envelope.len);
        counters.rendezvous_sent += 1;
        self.end_send(slot, Outcome::Done);
    }

    /// Does the releases that arriving frames have called for.
    #[inline(always)]
    pub(super) fn release_buffers(&mut self, transport: &mut impl Transport) {
        while let Some((peer, slot)) = self.requests.next_release() {
            release(transport, peer, slot);
        }
    }
}

#[inline(never)]
fn release(transport: &mut impl Transport, peer: PeerId, slot: u32) {
    transport.release(peer, slot);
}
