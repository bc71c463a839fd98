//! The commonest cases on their own, for callers that count instructions. Each either does just
//! what the general call would, or changes nothing and leaves it to that.

use super::Engine;
use super::inbound::envelope;
use crate::credit::Credit;
use crate::envelope::{ANY_SOURCE, Envelope, Pattern};
use crate::lease::Lease;
use crate::matching::{Body, SHORT_PAYLOAD};
use crate::memory::{Destination, Source, prefetch};
use crate::peer::{PeerId, PeerState};
use crate::recv::Found;
use crate::request::{Outcome, Phase, Request, RequestId};
use crate::send::{self, Outgoing};
use crate::tables::Tables;
use crate::transport::{Frames, Sent, Transport, Urgency};
use crate::wire::{Header, MIN_PAYLOAD_LIMIT, kind};

// So a short payload is within every link's limit.
static_assertions::const_assert!(SHORT_PAYLOAD <= MIN_PAYLOAD_LIMIT);

/// Beyond this, the processor's own prefetching does better.
const PREFETCHED_LOAN: usize = 4096;

impl Engine<'_> {
    /// [`try_send`](Self::try_send), if it would say `true`.
    #[inline(always)]
    pub fn send_if_ready(
        &mut self,
        transport: &mut impl Transport,
        message: &Outgoing<'_>,
    ) -> bool {
        let Some((id, peer)) = self.tables.peers.find_quickly(message.dest) else { return false };
        send::eager(peer, transport, id, message, Urgency::Now) == Sent::Done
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
        let (id, request) = self.tables.requests.open(true)?;
        (request.pattern, request.phase) = (pattern, Phase::Posted);
        (request.order, request.destination) = (self.matcher.tick(), core::mem::take(buffer));
        self.matcher.posted.push(self.tables.requests.table, id.slot());
        Some(id)
    }

    /// [`take_result`](Self::take_result), if the operation is done and in no queue.
    #[inline(always)]
    pub fn take_if_done(&mut self, id: RequestId) -> Option<Envelope> {
        self.tables.requests.take_if_done(id)
    }

    /// The same for the first of `ids`, as far as it works, with no results. Each becomes 0, and it
    /// says how many.
    #[doc(hidden)]
    #[inline(always)]
    pub fn forget_done(&mut self, ids: &mut [RequestId]) -> usize {
        self.tables.requests.forget_done(ids)
    }

    /// Whether the engine has nothing to do, and a receive for `pattern` could only wait for a
    /// frame. Until the next call that changes it, [`intercept`](Self::intercept) may then be used.
    #[inline(always)]
    pub fn is_idle_for(&mut self, pattern: &Pattern) -> bool {
        self.can_only_wait(pattern)
            && !self.tables.requests.is_full()
            && self.may_intercept(pattern)
    }

    /// The part of [`is_idle_for`](Self::is_idle_for) that `intercept` does not check for itself.
    #[doc(hidden)]
    #[inline(always)]
    pub fn may_intercept(&mut self, pattern: &Pattern) -> bool {
        !self.has_work()
            && self.has_nothing_aside()
            && !(pattern.source() == ANY_SOURCE && self.tables.peers.has_losses())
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
        let is_short = buffer.len() <= SHORT_PAYLOAD;
        let longest = match is_short {
            true => buffer.len(),
            false => buffer.len().min(peer.payload_limit).min(peer.account.granted.longest()),
        };
        let has_rivals = !posted.is_empty()
            && pattern.only_match().is_none_or(|only| posted.find(requests.table, &only).is_some());
        let envelope = match is_short && !has_rivals {
            true => frames.next_short_if(
                longest,
                #[inline(always)]
                |header, payload| {
                    let envelope = eager_for(&pattern, header, payload.len())?;
                    buffer.fill(payload);
                    Some(envelope)
                },
            )?,
            false => frames.next_into(
                buffer,
                #[inline(always)]
                |header, len| {
                    let envelope = eager_for(&pattern, header, len).filter(|_| len <= longest)?;
                    let is_taken = has_rivals && posted.find(requests.table, &envelope).is_some();
                    (!is_taken).then_some(envelope)
                },
            )?,
        };
        let cost =
            if is_short { Credit::ANNOUNCEMENT } else { Credit::eager(envelope.len as usize) };
        matcher.count_delivered(peers, id, cost, envelope.len);
        Some(envelope)
    }

    /// [`intercept`](Self::intercept) for a message that is lent, while no receive is posted. `lease`
    /// gets the transport's own description of where that lies.
    #[doc(hidden)]
    #[inline(always)]
    pub fn intercept_loan(
        &mut self,
        id: PeerId,
        frames: &mut impl Frames,
        pattern: &Pattern,
        lease: impl FnOnce(Source<'_>) -> Option<Lease>,
    ) -> Option<(Envelope, Lease)> {
        let Self { tables: Tables { peers, .. }, matcher, .. } = self;
        let peer = peers.table.get_mut(id.index()).filter(|peer| peer.allows_fast_path())?;
        let pattern = pattern.narrowed_to(peer.rank).filter(|_| matcher.posted.is_empty())?;
        let (envelope, lease) = frames.next_short_if(SHORT_PAYLOAD, |header, place| {
            let envelope = envelope(peer.rank, header, 0);
            (header.is_loan() && pattern.matches(&envelope)).then_some(())?;
            let lease = lease(place)?;
            Some((Envelope { len: lease.bytes().len() as u64, ..envelope }, lease))
        })?;
        peer.counters.borrowed += 1;
        matcher.count_delivered(peers, id, Credit::ANNOUNCEMENT, envelope.len);
        // The caller is about to read them, but one line after another.
        let first = lease.bytes().take(PREFETCHED_LOAN);
        (0..first.len()).step_by(64).for_each(|at| prefetch(first.skip(at).as_ptr()));
        Some((envelope, lease))
    }

    /// What a receive posted just now would end with, done, if that is a whole message in the store.
    #[doc(hidden)]
    #[inline(always)]
    pub fn take_stored(
        &mut self,
        pattern: &Pattern,
        buffer: &mut Destination<'_>,
    ) -> Option<Envelope> {
        let Self { tables, matcher, .. } = self;
        let Found::Stored(at) = matcher.find(tables, pattern)? else { return None };
        let message = &matcher.store.messages[at];
        let is_ready = !matches!(message.body, Body::Announced(_))
            && message.envelope.len <= buffer.len() as u64
            && !tables.requests.is_full();
        let envelope = is_ready.then_some(message.envelope)?;
        matcher.deliver_stored(tables, at, Some(pattern), buffer.reborrow());
        Some(envelope)
    }

    /// Whether any receive is posted.
    #[doc(hidden)]
    #[inline(always)]
    pub fn has_posted(&self) -> bool {
        !self.matcher.posted.is_empty()
    }

    /// Whether a receive that no stored message matches would be posted, and nothing more.
    #[inline(always)]
    fn can_only_wait(&mut self, pattern: &Pattern) -> bool {
        let is_hopeful = match self.tables.peers.find_quickly(pattern.source()) {
            Some((_, peer)) => peer.state == PeerState::Connected,
            None => pattern.source() == ANY_SOURCE && !self.tables.peers.has_losses(),
        };
        is_hopeful && self.has_nothing_aside()
    }

    /// Whether no message is held back at its sender, or has been put back.
    #[inline(always)]
    fn has_nothing_aside(&self) -> bool {
        self.tables.peers.starved.is_empty() && self.matcher.returned.is_empty()
    }
}

/// The message in a frame from the pattern's one source, if it is eager and the pattern accepts it.
#[inline(always)]
fn eager_for(pattern: &Pattern, header: Header, len: usize) -> Option<Envelope> {
    let envelope = envelope(pattern.source(), header, len as u64);
    (header.kind == kind::EAGER && pattern.matches(&envelope)).then_some(envelope)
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
    let (rank, last) = (peer.rank, now + u64::from(limit.min(peer.account.granted.messages)));
    let (mut arrival, mut bytes) = (now, 0);
    while arrival < last
        && let Some(len) = frames.next_short_if(
            SHORT_PAYLOAD,
            #[inline(always)]
            |header, payload| {
                (header.kind == kind::EAGER).then_some(())?;
                let envelope = envelope(rank, header, payload.len() as u64);
                let has_room = |request: &Request| {
                    request.role.has_result() && payload.len() <= request.destination.len()
                };
                let slot = match IS_FILED {
                    true => posted.take_filed_if(requests.table, &envelope, has_room)?,
                    false => posted.take_oldest_if(requests.table, |request| {
                        request.pattern.matches(&envelope) && has_room(request)
                    })?,
                };
                let request = &mut requests[slot];
                (request.envelope, request.arrival) = (envelope, arrival);
                request.destination.fill(payload);
                requests.end(slot, Outcome::Done);
                Some(envelope.len)
            },
        )
    {
        (arrival, bytes) = (arrival + 1, bytes + len);
    }
    let messages = (arrival - now) as u32;
    if messages > 0 {
        matcher.count_arrivals(messages);
        matcher.count_delivered(peers, id, Credit { messages, cells: 0 }, bytes);
    }
    messages
}
