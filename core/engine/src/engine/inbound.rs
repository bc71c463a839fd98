//! Frames from peers. They are checked here, and nothing here calls the transport, which is busy
//! polling: replies are left for `outbound`.

use super::Engine;
use crate::credit::Credit;
use crate::envelope::Envelope;
use crate::lease::Lease;
use crate::matching::{Announced, Body};
use crate::memory::{Destination, Source};
use crate::peer::{Departure, Peer, PeerId, PeerState};
use crate::request::Outcome;
use crate::transport::{Frames, Sink};
use crate::wire::{Announcement, Header, flag, kind};

/// Describes how a peer broke the protocol.
pub(super) type Checked = Result<(), &'static str>;

pub(super) struct Inbound<'e, 'a>(pub &'e mut Engine<'a>);

impl Sink for Inbound<'_, '_> {
    #[inline(always)]
    fn frame(&mut self, peer: PeerId, header: Header, payload: Source<'_>) {
        if !self.0.is_heard(peer) {
            return;
        }
        let checked = match header.kind {
            kind::EAGER => self.0.on_eager(peer, header, payload),
            _ => self.0.on_control(peer, header, payload),
        };
        if let Err(offence) = checked {
            self.ended(peer, Departure::Misbehaved(offence));
        }
    }

    #[inline(always)]
    fn frames(&mut self, peer: PeerId, frames: &mut impl Frames, limit: u32) -> u32 {
        match self.0.posted.is_filed() {
            _ if self.0.posted.is_empty() => 0,
            true => self.0.deliver_short::<true>(peer, frames, limit),
            false => self.0.deliver_short::<false>(peer, frames, limit),
        }
    }

    #[inline(never)]
    fn loan(&mut self, peer: PeerId, header: Header, payload: Lease) {
        if self.0.is_heard(peer)
            && let Err(offence) = self.0.on_loan(peer, header, payload)
        {
            self.ended(peer, Departure::Misbehaved(offence));
        }
    }

    fn data_destination(&mut self, peer: PeerId, header: Header) -> Option<Destination<'_>> {
        let Some(slot) =
            self.0.is_heard(peer).then(|| self.0.streamed_receive(peer, header.word))?
        else {
            self.0.note_missed(peer, header.word, 0);
            return None;
        };
        let request = &mut self.0.requests[slot];
        let (len, moved) = (request.transfer.len, request.transfer.moved);
        if moved == len {
            self.ended(peer, Departure::Misbehaved(super::rendezvous::TOO_MUCH_DATA));
            return None;
        }
        Some(self.0.requests[slot].destination.reborrow().take(len).skip(moved))
    }

    fn data_landed(&mut self, peer: PeerId, header: Header, len: usize) {
        if let Some(slot) = self.0.streamed_receive(peer, header.word) {
            self.0.requests[slot].transfer.moved += len;
        }
    }

    fn flushed(&mut self, id: PeerId, ticket: u64) {
        let Engine { peers, requests, .. } = self.0;
        let peer = &mut peers[id];
        while let Some(slot) = peer.unflushed.first().filter(|&slot| requests[slot].order <= ticket)
        {
            peer.unflushed.remove(requests.table, slot);
            requests.end(slot, Outcome::Done);
        }
        peer.barrier.unflushed.take_if(|signal| *signal <= ticket);
    }

    #[cold]
    fn ended(&mut self, peer: PeerId, departure: Departure) {
        if self.0.is_heard(peer) {
            let peer_state = &mut self.0.peers[peer];
            peer_state.ending = Some(departure);
            (peer_state.credit, peer_state.spending.draws) = (Credit::NONE, None);
            self.0.peers.mark_busy(peer);
        }
    }
}

#[inline(always)]
pub(super) fn envelope(peer: &Peer, header: Header, len: u64) -> Envelope {
    let Header { word, immediate, channel, .. } = header;
    let has_immediate = header.has(flag::HAS_IMMEDIATE);
    Envelope { tag: word, len, source: peer.rank, immediate, channel, has_immediate }
}

impl Engine<'_> {
    #[inline(always)]
    fn is_heard(&self, id: PeerId) -> bool {
        let peer = self.peers.table.get(id.index());
        peer.is_some_and(|peer| peer.state == PeerState::Connected && peer.ending.is_none())
    }

    #[inline(always)]
    fn on_eager(&mut self, id: PeerId, header: Header, payload: Source<'_>) -> Checked {
        let peer = &mut self.peers[id];
        let cost = Credit::eager(payload.len());
        if payload.len() > peer.payload_limit || !peer.account.granted.covers(cost) {
            return Err("it sent a message that was longer than agreed, or without credit");
        }
        peer.account.granted.subtract(cost);
        let is_low = peer.account.is_low();
        let envelope = envelope(peer, header, payload.len() as u64);
        match self.posted.find(self.requests.table, &envelope) {
            Some(slot) if !self.requests[slot].awaits_buffer => {
                self.posted.remove(self.requests.table, slot);
                self.note_match(id, slot, envelope.tag);
                self.deliver(slot, id, envelope, payload);
                self.pool.free.add(cost);
            }
            claim => self.store_eager(id, header, payload, claim),
        }
        if is_low {
            self.replenish(id, Credit::NONE);
        }
        Ok(())
    }

    #[inline(never)]
    fn store_eager(&mut self, id: PeerId, header: Header, payload: Source<'_>, claim: Option<u32>) {
        let envelope = envelope(&self.peers[id], header, payload.len() as u64);
        let (arrival, body) = (self.tick(), self.unexpected.copy_in(payload));
        let at = self.store(id, envelope, arrival, body);
        self.admit_stored(id, at, claim);
    }

    /// Gives a whole message, just stored, to the posted receive that accepts it, or queues it.
    #[inline(always)]
    pub(super) fn admit_stored(&mut self, id: PeerId, at: u32, receive: Option<u32>) {
        let Some(slot) = receive else { return self.unexpected.enqueue(at) };
        self.posted.remove(self.requests.table, slot);
        self.note_match(id, slot, self.unexpected[at].envelope.tag);
        self.take_stored(slot, at);
    }

    #[inline(never)]
    fn on_control(&mut self, peer: PeerId, header: Header, payload: Source<'_>) -> Checked {
        match header.kind {
            kind::DATA => self.on_data(peer, header.word, payload),
            kind::ANNOUNCE => self.on_announce(peer, header, payload),
            kind::ACCEPT => self.on_accept(peer, header, payload),
            kind::WITHDRAW => self.on_withdraw(peer, header.word, payload),
            _ if !payload.is_empty() => Err("it sent a control frame with a payload"),
            kind::HOLD => self.on_hold(peer, header.word),
            kind::END => self.on_end(peer, header.word),
            kind::RECEIVED => self.on_received(peer, header.word),
            kind::CREDIT => self.on_credit(peer, header),
            kind::RECALL => self.on_recall(peer, Credit::from_word(header.word)),
            kind::RETURN => self.on_return(peer, Credit::from_word(header.word)),
            kind::STARVED => self.on_starved(peer),
            kind::REPLAY => self.on_replay(peer, header.word != 0),
            kind::ENOUGH => self.on_enough(peer),
            kind::WANTS_CREDIT => self.on_wants_credit(peer, header),
            kind::REPLAYED => self.on_replayed(peer, header.word != 0),
            kind::PING => self.on_ping(peer, header.word != 0),
            kind::SIGNAL => self.on_signal(peer),
            kind::BARRIER_BROKEN => self.on_barrier_broken(peer, header.word),
            _ => Err("it sent a frame of an unknown kind"),
        }
    }

    fn on_announce(&mut self, id: PeerId, header: Header, payload: Source<'_>) -> Checked {
        let announcement: Announcement =
            payload.read().ok_or("it sent an announcement of the wrong length")?;
        if announcement.len > 1 << 63 {
            return Err("it announced a message of over 2^63 bytes");
        }
        let peer = &mut self.peers[id];
        let envelope = envelope(peer, header, announcement.len);
        if header.has(flag::REPLAY) {
            return self.on_replayed_announcement(id, envelope, announcement.send);
        }
        if !peer.account.granted.covers(Credit::ANNOUNCEMENT) {
            return Err("it announced a message without credit");
        }
        peer.account.granted.subtract(Credit::ANNOUNCEMENT);
        let needs = match header.has(flag::SHORT_OF_CELLS) {
            true => Credit::eager(envelope.len.min(peer.payload_limit as u64) as usize),
            false => Credit::NONE,
        };
        let key = header.has(flag::HAS_KEY).then_some(announcement.key);
        let arrival = self.tick();
        self.admit_announcement(id, envelope, arrival, Announced { send: announcement.send, key });
        if needs != Credit::NONE || self.peers[id].account.is_low() {
            // No send waits for this grant, so it stays within the window.
            self.widen(id, needs);
            self.grant(id, Credit::NONE);
        }
        Ok(())
    }

    /// Matches or stores an announcement whose credit is neither granted nor free.
    pub(super) fn admit_announcement(
        &mut self,
        peer: PeerId,
        envelope: Envelope,
        arrival: u64,
        announced: Announced,
    ) {
        if let Some(slot) = self.posted.find(self.requests.table, &envelope) {
            self.posted.remove(self.requests.table, slot);
            self.pool.free.add(Credit::ANNOUNCEMENT);
            return self.start_transfer(slot, peer, envelope, arrival, announced);
        }
        let at = self.store(peer, envelope, arrival, Body::Announced(announced));
        if arrival + 1 == self.clock {
            self.unexpected.enqueue(at);
        } else {
            self.unexpected.restore(at);
        }
    }
}
