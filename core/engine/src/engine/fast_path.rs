//! The commonest cases on their own, for callers that count instructions. Each either does just
//! what the general call would, or changes nothing and leaves it to that.

use super::Engine;
use super::inbound::envelope;
use crate::credit::Credit;
use crate::envelope::{ANY_SOURCE, Envelope, Pattern};
use crate::matching::SHORT_PAYLOAD;
use crate::memory::Destination;
use crate::peer::{PeerId, PeerState};
use crate::request::{Outcome, Phase, RequestId};
use crate::send::{self, Outgoing};
use crate::tables::Tables;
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
        let Some(peer) = self.tables.peers.find(message.dest) else { return false };
        send::eager(&mut self.tables.peers[peer], transport, peer, message, Urgency::Now)
            == Sent::Done
    }

    /// [`send`](Self::send), reported, if it would end at once.
    #[inline(always)]
    pub fn start_send_if_ready(
        &mut self,
        transport: &mut impl Transport,
        message: &Outgoing<'_>,
    ) -> Option<RequestId> {
        if self.tables.requests.is_full() || !self.send_if_ready(transport, message) {
            return None;
        }
        self.tables.requests.open_done(message.envelope())
    }

    /// [`receive`](Self::receive), reported, if no message is stored and it would only be posted.
    #[inline(always)]
    pub fn post_if_ready(
        &mut self,
        pattern: Pattern,
        buffer: &mut Destination<'static>,
    ) -> Option<RequestId> {
        if !self.matcher.store.messages.is_empty() || !self.can_only_wait(&pattern) {
            return None;
        }
        let order = self.matcher.tick();
        let (id, request) = self.tables.requests.open(true)?;
        (request.pattern, request.order, request.phase) = (pattern, order, Phase::Posted);
        request.destination = core::mem::take(buffer);
        self.matcher.posted.push(self.tables.requests.table, id.slot());
        Some(id)
    }

    /// [`take_result`](Self::take_result), if the operation is done and in no queue.
    #[inline(always)]
    pub fn take_if_done(&mut self, id: RequestId) -> Option<Envelope> {
        self.tables.requests.take_if_done(id)
    }

    /// Whether the engine has nothing to do, and a receive for `pattern` could only wait for a
    /// frame. Until the next call that changes it, [`intercept`](Self::intercept) may then be used.
    #[inline(always)]
    pub fn is_idle_for(&mut self, pattern: &Pattern) -> bool {
        !self.has_work()
            && self.can_only_wait(pattern)
            && self.matcher.store.messages.find(pattern).is_none()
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
        let Self { tables: Tables { peers, requests, .. }, matcher, .. } = self;
        let posted = &mut matcher.posted;
        let peer = peers.table.get_mut(id.index()).filter(|peer| peer.allows_fast_path())?;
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
        matcher.count_delivered(peers, id, Credit::eager(envelope.len as usize), envelope.len);
        Some(envelope)
    }

    /// Whether a receive that no stored message matches would be posted, and nothing more.
    #[inline(always)]
    fn can_only_wait(&self, pattern: &Pattern) -> bool {
        let is_connected = |id| self.tables.peers[id].state == PeerState::Connected;
        let is_hopeful = match pattern.source() {
            ANY_SOURCE => !self.tables.peers.has_losses(),
            source => self.tables.peers.find(source).is_some_and(is_connected),
        };
        is_hopeful
            && self.tables.peers.starved.is_empty()
            && self.matcher.returned.is_empty()
            && !self.tables.requests.is_full()
    }
}

/// Ends posted receives with short messages, for as long as nothing else comes. Unless
/// `IS_FILED`, only the oldest receive is tried.
#[inline(never)]
pub(super) fn deliver_short<const IS_FILED: bool>(
    engine: &mut Engine<'_>,
    id: PeerId,
    frames: &mut impl Frames,
    limit: u32,
) -> u32 {
    let Engine { tables: Tables { peers, requests, .. }, matcher, .. } = engine;
    let (now, posted) = (matcher.now(), &mut matcher.posted);
    let Some(peer) = peers.table.get(id.index()).filter(|peer| peer.allows_fast_path()) else {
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
                    || !request.role.has_result()
                    || payload.len() > request.destination.len()
                {
                    return None;
                }
                request.destination.fill(payload);
                (request.envelope, request.arrival) = (envelope, now + u64::from(messages));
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
        matcher.count_arrivals(messages);
        matcher.count_delivered(peers, id, Credit { messages, cells: 0 }, bytes);
    }
    messages
}
