//! Starting a send.

use super::{Engine, Refusal};
use crate::credit::Credit;
use crate::envelope::{Envelope, Rank};
use crate::memory::Source;
use crate::peer::{PeerId, PeerState};
use crate::request::{Outcome, RequestId, Stage, Transfer};
use crate::transport::{Sent, Transport, Urgency};
use crate::wire::{Header, flag, kind};

/// A message to send.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outgoing<'a> {
    /// Who gets it.
    pub dest: Rank,
    /// What receives match it by.
    pub tag: u64,
    /// Its bytes.
    pub payload: Source<'a>,
    /// See [`Envelope::immediate`].
    pub immediate: u32,
    /// See [`Envelope::has_immediate`].
    pub has_immediate: bool,
    /// See [`Pattern::on_channel`](crate::Pattern::on_channel).
    pub channel: u8,
    /// Whether the send ends only once a receive has the message.
    pub synchronous: bool,
}

impl<'a> Outgoing<'a> {
    /// An ordinary message on channel 0.
    #[inline(always)]
    pub const fn new(dest: Rank, tag: u64, payload: Source<'a>) -> Self {
        Self {
            dest,
            tag,
            payload,
            immediate: 0,
            has_immediate: false,
            channel: 0,
            synchronous: false,
        }
    }

    #[inline(always)]
    pub(super) fn envelope(&self) -> Envelope {
        let Self { dest, tag, immediate, channel, has_immediate, .. } = *self;
        Envelope {
            tag,
            len: self.payload.len() as u64,
            source: dest,
            immediate,
            channel,
            has_immediate,
        }
    }
}

#[inline(always)]
pub(super) fn message_header(kind: u8, envelope: &Envelope) -> Header {
    let Envelope { tag, immediate, channel, has_immediate, .. } = *envelope;
    Header { kind, channel, flags: 0, immediate, word: tag }
        .with_flag(flag::HAS_IMMEDIATE, has_immediate)
}

impl Engine<'_> {
    /// Sends a message if that can be finished here and now, and says whether it was. It needs no
    /// request.
    #[inline(always)]
    pub fn try_send(
        &mut self,
        transport: &mut impl Transport,
        message: Outgoing<'_>,
    ) -> Result<bool, Refusal> {
        if self.send_if_ready(transport, &message) {
            return Ok(true);
        }
        self.try_send_slowly(transport, &message)
    }

    /// Starts a send. If `reported`, its end is named by [`Engine::next_completion`].
    #[inline(always)]
    pub fn send(
        &mut self,
        transport: &mut impl Transport,
        message: Outgoing<'static>,
        reported: bool,
    ) -> Result<RequestId, Refusal> {
        let peer = self.addressee(message.dest)?;
        if self.requests.is_full() {
            return Err(Refusal::NoFreeRequest);
        }
        let sent = match peer {
            Some(peer) => self.send_at_once(transport, peer, &message, Urgency::MayQueue),
            None => Sent::Full,
        };
        let (id, request) = self.requests.open(reported).ok_or(Refusal::NoFreeRequest)?;
        request.envelope = message.envelope();
        if sent == Sent::Done {
            self.requests.end(id.slot(), Outcome::Done);
        } else {
            (request.source, request.synchronous) = (message.payload, message.synchronous);
            request.is_loan = false;
            self.hold_send(transport, peer, id, sent);
        }
        Ok(id)
    }

    /// `None` for a guest whose place has gone to another.
    #[inline(always)]
    pub(super) fn addressee(&self, dest: Rank) -> Result<Option<PeerId>, Refusal> {
        match self.peers.find(dest) {
            None if !self.peers.was_replaced(dest) => Err(Refusal::UnknownRank),
            peer => Ok(peer),
        }
    }

    /// The eager protocol, if nothing stands in its way; otherwise `Full`.
    #[inline(always)]
    pub(super) fn send_at_once(
        &mut self,
        transport: &mut impl Transport,
        id: PeerId,
        message: &Outgoing<'_>,
        urgency: Urgency,
    ) -> Sent {
        let peer = &mut self.peers[id];
        let len = message.payload.len();
        let cost = Credit::eager(len);
        if len > peer.payload_limit
            || !peer.credit.covers(cost)
            || !peer.waiting.is_empty()
            || message.synchronous
        {
            return Sent::Full;
        }
        let header = message_header(kind::EAGER, &message.envelope());
        let sent = transport.send(id, header, message.payload, urgency);
        if sent != Sent::Full {
            peer.credit.subtract(cost);
            peer.counters.count_sent(len as u64);
        }
        sent
    }

    #[inline(never)]
    fn try_send_slowly(
        &mut self,
        transport: &mut impl Transport,
        message: &Outgoing<'_>,
    ) -> Result<bool, Refusal> {
        let id = self.reach(transport, message.dest)?.ok_or(Refusal::PeerGone)?;
        let (peer, len) = (&self.peers[id], message.payload.len());
        if peer.state != PeerState::Connected || peer.ending.is_some() {
            return Ok(false);
        }
        if len > peer.payload_limit {
            return Err(Refusal::TooLong { limit: peer.payload_limit });
        }
        if peer.waiting.is_empty() && !peer.credit.covers(Credit::eager(len)) {
            if self.draw(transport, id, Credit::eager(len)) {
                return Ok(self.send_if_ready(transport, message));
            }
            self.ask_for_credit(transport, id, len);
        }
        Ok(false)
    }

    /// Keeps a send that could not end at once.
    #[inline(never)]
    pub(super) fn hold_send(
        &mut self,
        transport: &mut impl Transport,
        peer: Option<PeerId>,
        id: RequestId,
        sent: Sent,
    ) {
        let slot = id.slot();
        let Some(peer) = peer.filter(|&peer| self.peers[peer].state != PeerState::Gone) else {
            return self.requests.end(slot, Outcome::PeerLost);
        };
        let request = &mut self.requests[slot];
        request.peer = peer;
        request.transfer = Transfer::default();
        if let Sent::Queued(ticket) = sent {
            return self.await_flush(peer, slot, ticket);
        }
        request.stage = Stage::Waiting;
        let is_first = self.peers[peer].waiting.is_empty();
        self.peers[peer].waiting.push(self.requests.table, slot);
        self.note_new_waiting_send(peer, slot);
        self.need(transport, peer);
        if is_first {
            self.serve_now(transport, peer);
        } else {
            self.peers.mark_busy(peer);
        }
    }

    pub(super) fn await_flush(&mut self, peer: PeerId, slot: u32, ticket: u64) {
        let request = &mut self.requests[slot];
        (request.stage, request.order) = (Stage::Unflushed, ticket);
        self.peers[peer].unflushed.push(self.requests.table, slot);
        self.flush_due = true;
    }
}
