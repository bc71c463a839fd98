//! The commonest cases on their own, for callers that count instructions. Each either does just
//! what the general call would, or changes nothing and leaves it to that.

use super::inbound::envelope;
use super::{Engine, Outgoing};
use crate::credit::Credit;
use crate::envelope::{ANY_SOURCE, Envelope, Pattern};
use crate::memory::{Destination, Source};
use crate::peer::{PeerId, PeerState};
use crate::request::{Completion, Outcome, RequestId, Stage};
use crate::transport::{Sent, Transport, Urgency};
use crate::wire::{Header, kind};

impl Engine<'_> {
    /// [`try_send`](Self::try_send), if it would say `true`.
    #[inline(always)]
    pub fn send_if_ready(
        &mut self,
        transport: &mut impl Transport,
        message: &Outgoing<'_>,
    ) -> bool {
        let Some(peer) = self.peers.find(message.dest) else { return false };
        self.send_at_once(transport, peer, message, Urgency::Now) == Sent::Done
    }

    /// [`send`](Self::send), reported, if it would end at once.
    #[inline(always)]
    pub fn start_send_if_ready(
        &mut self,
        transport: &mut impl Transport,
        message: &Outgoing<'_>,
    ) -> Option<RequestId> {
        if self.requests.is_full() || !self.send_if_ready(transport, message) {
            return None;
        }
        let (id, request) = self.requests.open(true)?;
        request.envelope = message.envelope();
        self.requests.end(id.slot(), Outcome::Done);
        Some(id)
    }

    /// [`receive`](Self::receive), reported, if no message is stored and it would only be posted.
    #[inline(always)]
    pub fn post_if_ready(
        &mut self,
        pattern: Pattern,
        buffer: &mut Destination<'static>,
    ) -> Option<RequestId> {
        if !self.unexpected.is_empty() || !self.can_only_wait(&pattern) {
            return None;
        }
        let order = self.tick();
        let (id, request) = self.requests.open(true)?;
        (request.pattern, request.order, request.stage) = (pattern, order, Stage::Posted);
        request.destination = core::mem::take(buffer);
        self.posted.push(self.requests.table, id.slot());
        Some(id)
    }

    /// [`take_result`](Self::take_result), if the operation is done.
    #[inline(always)]
    pub fn take_if_done(&mut self, id: RequestId) -> Option<Envelope> {
        let request = self.requests.held(id)?;
        let is_done = request.stage == Stage::Ended && request.outcome == Outcome::Done;
        let envelope = (is_done && !request.awaits_buffer).then_some(request.envelope)?;
        self.requests.let_go(id.slot());
        Some(envelope)
    }

    /// Whether the engine has nothing to do, and a receive for `pattern` could only wait for a
    /// frame. Until the next call that changes it, [`intercept`](Self::intercept) may then be used.
    #[inline(always)]
    pub fn is_idle_for(&mut self, pattern: &Pattern) -> bool {
        !self.has_work()
            && self.can_only_wait(pattern)
            && (self.unexpected.is_empty() || self.unexpected.find(pattern).is_none())
    }

    /// Takes a peer's next frame if a receive posted just now would end with it, done. That needs
    /// no request. Follow it with progress if there is [work](Self::has_work).
    #[inline(always)]
    pub fn intercept(
        &mut self,
        (id, header, payload): (PeerId, Header, Source<'_>),
        pattern: &Pattern,
        buffer: &mut Destination<'_>,
    ) -> Option<Completion> {
        let peer = self.peers.table.get_mut(id.index())?;
        let (len, cost) = (payload.len(), Credit::eager(payload.len()));
        let envelope = envelope(peer, header, len as u64);
        // A peer that is not connected has been granted nothing.
        if header.kind != kind::EAGER
            || !pattern.matches(&envelope)
            || len > buffer.len().min(peer.payload_limit)
            || !peer.account.granted.covers(cost)
            || !peer.transfers.is_empty()
            || self.posted.find(self.requests.table, &envelope).is_some()
        {
            return None;
        }
        buffer.fill(payload);
        peer.account.granted.subtract(cost);
        peer.counters.count_received(len as u64);
        self.pool.free.add(cost);
        self.matches += 1;
        if peer.account.is_low() {
            self.replenish(id, 0);
        }
        Some(Completion { outcome: Outcome::Done, envelope })
    }

    /// Whether a receive that no stored message matches would be posted, and nothing more.
    #[inline(always)]
    fn can_only_wait(&self, pattern: &Pattern) -> bool {
        let is_connected = |id| self.peers[id].state == PeerState::Connected;
        let is_hopeful = match pattern.source() {
            ANY_SOURCE => !self.peers.has_losses(),
            source => self.peers.find(source).is_some_and(is_connected),
        };
        is_hopeful && self.peers.starved.is_empty() && !self.requests.is_full()
    }
}
