//! The commonest cases on their own, for callers that count instructions. Each either does just
//! what the general call would, or changes nothing and leaves it to that.

use super::inbound::envelope;
use super::{Engine, Outgoing};
use crate::credit::Credit;
use crate::envelope::{ANY_SOURCE, Envelope, Pattern};
use crate::matching::SHORT_PAYLOAD;
use crate::memory::Destination;
use crate::peer::{PeerId, PeerState};
use crate::request::{Outcome, RequestId, Stage};
use crate::transport::{Frames, Sent, Transport, Urgency};
use crate::wire::kind;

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
        !self.has_work() && self.can_only_wait(pattern) && self.unexpected.find(pattern).is_none()
    }

    /// Takes a peer's next frame if a receive posted just now would end with it, done. That needs
    /// no request. Follow it with progress if there is [work](Self::has_work).
    ///
    /// `frames` may wait for the frame, so all that can be checked without it is checked first.
    #[inline(always)]
    pub fn intercept(
        &mut self,
        id: PeerId,
        frames: &mut impl Frames,
        pattern: &Pattern,
        buffer: &mut Destination<'_>,
    ) -> Option<Envelope> {
        let Self { peers, posted, requests, .. } = self;
        let peer = peers.table.get_mut(id.index()).filter(|peer| peer.takes_shortcuts())?;
        let pattern = pattern.narrowed_to(peer.rank)?;
        let longest = buffer.len().min(peer.payload_limit).min(peer.account.granted.longest());
        let has_rivals = !posted.is_empty()
            && pattern.only_match().is_none_or(|only| posted.find(requests.table, &only).is_some());
        let envelope = frames.next_if(
            #[inline(always)]
            |header, payload| {
                let envelope = envelope(peer, header, payload.len() as u64);
                if header.kind != kind::EAGER
                    || !pattern.matches(&envelope)
                    || payload.len() > longest
                    || has_rivals && posted.find(requests.table, &envelope).is_some()
                {
                    return None;
                }
                buffer.fill(payload);
                Some(envelope)
            },
        )?;
        self.count_delivered(id, Credit::eager(envelope.len as usize), envelope.len);
        Some(envelope)
    }

    /// Ends posted receives with short messages, for as long as nothing else comes. Unless
    /// `IS_FILED`, only the oldest receive is tried.
    #[inline(never)]
    pub(super) fn deliver_short<const IS_FILED: bool>(
        &mut self,
        id: PeerId,
        frames: &mut impl Frames,
        limit: u32,
    ) -> u32 {
        let Self { peers, posted, requests, .. } = self;
        let Some(peer) = peers.table.get(id.index()).filter(|peer| peer.takes_shortcuts()) else {
            return 0;
        };
        let limit = limit.min(peer.account.granted.messages);
        let longest = SHORT_PAYLOAD.min(peer.payload_limit);
        let (mut messages, mut bytes) = (0, 0);
        while messages < limit
            && let Some(len) = frames.next_if(
                #[inline(always)]
                |header, payload| {
                    if header.kind != kind::EAGER || payload.len() > longest {
                        return None;
                    }
                    let envelope = envelope(peer, header, payload.len() as u64);
                    let slot = match IS_FILED {
                        true => posted.find(requests.table, &envelope)?,
                        false => posted.oldest()?,
                    };
                    let request = &mut requests[slot];
                    if !(IS_FILED || request.pattern.matches(&envelope))
                        || request.awaits_buffer
                        || payload.len() > request.destination.len()
                    {
                        return None;
                    }
                    request.destination.fill(payload);
                    request.envelope = envelope;
                    match IS_FILED {
                        true => posted.remove(requests.table, slot),
                        false => posted.pop_unfiled(requests.table),
                    }
                    requests.end(slot, Outcome::Done);
                    Some(envelope.len)
                },
            )
        {
            (messages, bytes) = (messages + 1, bytes + len);
        }
        if messages > 0 {
            self.count_delivered(id, Credit { messages, cells: 0 }, bytes);
        }
        messages
    }

    /// Settles the account for eager messages that went straight to their receives.
    #[inline(always)]
    fn count_delivered(&mut self, id: PeerId, cost: Credit, bytes: u64) {
        let peer = &mut self.peers[id];
        peer.account.granted.subtract(cost);
        peer.counters.messages_received += u64::from(cost.messages);
        peer.counters.bytes_received = peer.counters.bytes_received.wrapping_add(bytes);
        self.pool.free.add(cost);
        self.matches += u64::from(cost.messages);
        if peer.account.is_low() {
            self.replenish(id, Credit::NONE);
        }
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
