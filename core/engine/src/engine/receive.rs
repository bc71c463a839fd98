//! Posting a receive, and joining receives with messages.

use super::{Engine, Refusal};
use crate::envelope::{ANY_SOURCE, Envelope, Pattern, Rank};
use crate::matching::Body;
use crate::memory::{Destination, Source};
use crate::peer::{PeerId, PeerState};
use crate::request::{Outcome, RequestId, Stage};
use crate::transport::Transport;

impl Engine<'_> {
    /// Starts a receive. If `reported`, its end is named by [`Engine::next_completion`].
    #[inline(always)]
    pub fn receive(
        &mut self,
        transport: &mut impl Transport,
        pattern: Pattern,
        buffer: Destination<'static>,
        reported: bool,
    ) -> Result<RequestId, Refusal> {
        if self.requests.is_full() {
            return Err(Refusal::NoFreeRequest);
        }
        let source_is_gone = self.source_is_gone(transport, pattern.source())?;
        let order = self.tick();
        let (id, request) = self.requests.open(reported).ok_or(Refusal::NoFreeRequest)?;
        (request.pattern, request.destination, request.order) = (pattern, buffer, order);
        let slot = id.slot();
        if !self.unexpected.is_empty() && self.match_stored(slot) {
            if let Some(peer) = self.peers.busy.last().filter(|_| !self.requests[slot].has_ended())
            {
                self.serve_now(transport, PeerId(peer));
            }
        } else if let Some(lost) = self.loss_for(pattern.source(), source_is_gone) {
            self.fail_receive(slot, lost);
        } else {
            self.post(slot);
        }
        Ok(id)
    }

    /// Checks a receive's source, and connects to it so that its death will be noticed.
    #[inline(always)]
    pub(super) fn source_is_gone(
        &mut self,
        transport: &mut impl Transport,
        source: Rank,
    ) -> Result<bool, Refusal> {
        let is_connected = |id| self.peers[id].state == PeerState::Connected;
        if source == ANY_SOURCE || self.peers.find(source).is_some_and(is_connected) {
            return Ok(false);
        }
        Ok(self.reach(transport, source)?.is_none())
    }

    /// The loss that a receive or probe with no message is to report.
    #[inline(always)]
    pub(super) fn loss_for(&mut self, source: Rank, source_is_gone: bool) -> Option<Rank> {
        if source == ANY_SOURCE { self.peers.pop_loss() } else { source_is_gone.then_some(source) }
    }

    #[inline(always)]
    pub(super) fn post(&mut self, slot: u32) {
        self.requests[slot].stage = Stage::Posted;
        self.posted.push(self.requests.table, slot);
        if !self.peers.starved.is_empty() {
            self.want_replay(self.requests[slot].pattern.source());
        }
    }

    #[cold]
    pub(super) fn fail_receive(&mut self, slot: u32, lost: Rank) {
        self.end_unmatched(slot, lost, Outcome::PeerLost);
    }

    /// Ends a receive that has no message.
    pub(super) fn end_unmatched(&mut self, slot: u32, source: Rank, outcome: Outcome) {
        self.requests[slot].envelope = Envelope { source, ..Envelope::default() };
        self.requests.end(slot, outcome);
    }

    /// Gives a receive that is in no list the oldest stored message that it accepts, if any.
    #[inline(never)]
    pub(super) fn match_stored(&mut self, slot: u32) -> bool {
        let Some(at) = self.unexpected.find(&self.requests[slot].pattern) else { return false };
        self.unexpected.dequeue(at);
        let message = &self.unexpected[at];
        let (envelope, arrival) = (message.envelope, message.arrival);
        let peer = self.peers.find(envelope.source);
        match (&message.body, peer) {
            (&Body::Announced(announced), Some(peer)) => {
                self.free_stored(at, Destination::EMPTY);
                self.start_transfer(slot, peer, envelope, arrival, announced);
            }
            _ => {
                if let Some(peer) = peer {
                    self.note_match(peer, slot, envelope.tag);
                }
                self.take_stored(slot, at);
            }
        }
        true
    }

    /// Ends a receive with a stored eager message, or keeps the message for a claim.
    #[inline(always)]
    pub(super) fn take_stored(&mut self, slot: u32, at: u32) {
        let request = &mut self.requests[slot];
        let envelope = self.unexpected[at].envelope;
        request.envelope = envelope;
        if request.awaits_buffer {
            (request.stage, request.transfer.stored) = (Stage::ClaimedStored, at);
            return;
        }
        let buffer = core::mem::take(&mut request.destination);
        let delivered = envelope.len.min(buffer.len() as u64);
        match self.free_stored(at, buffer) {
            Some(peer) => self.peers[peer].counters.count_received(delivered),
            None => self.retired.count_received(delivered),
        }
        self.requests.end(slot, delivery(delivered, envelope.len));
    }

    /// Ends a receive, which has left the posted queue, with an eager message that is arriving.
    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        slot: u32,
        peer: PeerId,
        envelope: Envelope,
        payload: Source<'_>,
    ) {
        let request = &mut self.requests[slot];
        let delivered = request.destination.fill(payload) as u64;
        request.envelope = envelope;
        self.peers[peer].counters.count_received(delivered);
        self.requests.end(slot, delivery(delivered, envelope.len));
    }

    /// Records a match for the sake of earlier transfers, which it may have overtaken.
    #[inline(always)]
    pub(super) fn note_match(&mut self, peer: PeerId, slot: u32, tag: u64) {
        self.note_match_of(peer, |engine| overtaken_tags(&engine.requests[slot].pattern, tag));
    }

    #[inline(always)]
    pub(super) fn note_match_of(&mut self, peer: PeerId, tags: impl FnOnce(&Self) -> u64) {
        self.matches += 1;
        if let Some(latest) = self.peers[peer].transfers.last() {
            self.requests[latest].transfer.later_tags |= tags(self);
        }
    }
}

/// The tags of the earlier messages that a receive which took `tag` would also have accepted.
pub(super) fn overtaken_tags(pattern: &Pattern, tag: u64) -> u64 {
    if pattern.has_exact_tag() { tag_bit(tag) } else { !0 }
}

pub(super) fn tag_bit(tag: u64) -> u64 {
    1 << (tag % 64)
}

#[inline(always)]
pub(super) fn delivery(delivered: u64, sent: u64) -> Outcome {
    if delivered < sent { Outcome::Truncated } else { Outcome::Done }
}
