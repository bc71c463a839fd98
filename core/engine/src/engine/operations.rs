//! Starting operations, and backing out of them.

use super::{Engine, outbound};
use crate::envelope::{ANY_SOURCE, Envelope, Pattern, Rank};
use crate::lease::Lease;
use crate::memory::Destination;
use crate::peer::{PeerId, PeerState};
use crate::recv::{Found, Listed, Overtime, Returned, end_unmatched, replay};
use crate::request::{Completion, Outcome, Phase, Recv, RecvStage, Refusal, RequestId, Role, Send};
use crate::send::{self, Outgoing};
use crate::transport::{Lent, Sent, Transport, Urgency};
use crate::window::origin;

/// What [`Engine::post`] starts.
#[doc(hidden)]
pub enum Posting {
    /// A receive into this buffer.
    Receive(Destination<'static>),
    /// A receive that gets its buffer once it has a message; see [`Engine::poll_claim`].
    Claim,
    /// A probe, which ends when a message that it accepts is there to receive.
    Probe,
}

/// What a probe or claim finds at once.
enum Sought {
    Here(Found),
    AtSender(Listed),
    Loss(Rank),
}

fn is_wildcard(channel: u8, has_tag: impl Fn(u64) -> bool) -> impl Fn(&Pattern) -> bool {
    move |pattern| {
        let (tag, theirs) = pattern.tag_and_channel();
        pattern.source() == ANY_SOURCE && theirs == channel && has_tag(tag)
    }
}

/// Sending.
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
        send::try_again(&mut self.tables, transport, &message)
    }

    /// Starts a send. If `reported`, its end is named by [`Engine::next_completion`].
    #[inline(always)]
    pub fn send(
        &mut self,
        transport: &mut impl Transport,
        message: Outgoing<'static>,
        reported: bool,
    ) -> Result<RequestId, Refusal> {
        self.submit_send(transport, message, false, reported, false)
    }

    /// [`send`](Self::send) or [`send_loan`](Self::send_loan), perhaps under a spare request.
    #[doc(hidden)]
    #[inline(always)]
    pub fn submit_send(
        &mut self,
        transport: &mut impl Transport,
        mut message: Outgoing<'static>,
        is_loan: bool,
        reported: bool,
        is_spare: bool,
    ) -> Result<RequestId, Refusal> {
        let peer = self.tables.peers.addressee(message.dest)?;
        let (id, request) = self.tables.requests.open_either(is_spare, reported)?;
        request.envelope = message.envelope();
        message.synchronous &= !is_loan;
        let sent = match peer.filter(|_| !is_loan) {
            Some(id) => {
                send::eager(&mut self.tables.peers[id], transport, id, &message, Urgency::MayQueue)
            }
            None => Sent::Full,
        };
        match sent {
            Sent::Done => self.tables.requests.end(id.slot(), Outcome::Done),
            _ => self.hold_send(transport, (peer, id.slot()), &message, is_loan, sent),
        }
        Ok(id)
    }

    /// [Lends](Transport::lend) a payload if that needs no waiting, and says whether it did.
    pub fn lend_if_ready(
        &mut self,
        transport: &mut impl Transport,
        message: &Outgoing<'_>,
    ) -> bool {
        self.tables.peers.find(message.dest).is_some_and(|id| {
            let peer = &mut self.tables.peers[id];
            peer.credit.messages > 0
                && peer.waiting.is_empty()
                && send::lend(peer, transport, id, &message.envelope(), message.payload)
                    == Lent::Done
        })
    }

    /// [`send`](Self::send) that [lends](Transport::lend) the payload if the link can.
    pub fn send_loan(
        &mut self,
        transport: &mut impl Transport,
        message: Outgoing<'static>,
        reported: bool,
    ) -> Result<RequestId, Refusal> {
        self.submit_send(transport, message, true, reported, false)
    }

    #[inline(never)]
    fn hold_send(
        &mut self,
        transport: &mut impl Transport,
        place: (Option<PeerId>, u32),
        message: &Outgoing<'static>,
        is_loan: bool,
        sent: Sent,
    ) {
        let send = Send {
            payload: message.payload,
            is_synchronous: message.synchronous,
            is_loan,
            ..Send::default()
        };
        if let Some(peer) = send::hold(&mut self.tables, transport, place, send, sent) {
            outbound::serve_now(self, transport, peer);
        }
    }

    /// Opens a spare request that stands for other operations, until [`end_compound`](Self::end_compound).
    #[doc(hidden)]
    pub fn start_compound(&mut self, reported: bool) -> Result<RequestId, Refusal> {
        let (id, request) = self.tables.requests.open_either(true, reported)?;
        request.phase = Phase::Compound;
        Ok(id)
    }

    /// Gives a request from [`start_compound`](Self::start_compound) its result.
    #[doc(hidden)]
    pub fn end_compound(&mut self, id: RequestId, outcome: Outcome, envelope: Envelope) {
        let requests = &mut self.tables.requests;
        assert!(requests.held(id).is_some_and(|request| request.phase == Phase::Compound));
        requests[id.slot()].envelope = envelope;
        requests.end(id.slot(), outcome);
    }
}

/// Receiving.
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
        self.post(transport, pattern, Posting::Receive(buffer), reported, false)
    }

    /// Starts a receive, a claim or a probe. All receives match in the order of these calls.
    #[doc(hidden)]
    #[inline(always)]
    pub fn post(
        &mut self,
        transport: &mut impl Transport,
        pattern: Pattern,
        posting: Posting,
        reported: bool,
        is_spare: bool,
    ) -> Result<RequestId, Refusal> {
        let source_is_gone = self.source_is_gone(transport, pattern.source())?;
        let (id, request) = self.tables.requests.open_either(is_spare, reported)?;
        (request.pattern, request.order) = (pattern, self.matcher.tick());
        match posting {
            Posting::Receive(buffer) => request.destination = buffer,
            Posting::Claim => request.role = Role::Claiming,
            Posting::Probe => {
                self.start_probe(id.slot(), source_is_gone);
                return Ok(id);
            }
        }
        self.matcher.start(&mut self.tables, id.slot(), source_is_gone);
        self.serve_sender_of(transport, id.slot());
        Ok(id)
    }

    fn start_probe(&mut self, slot: u32, source_is_gone: bool) {
        let Self { tables, matcher, .. } = self;
        let pattern = tables.requests[slot].pattern;
        if let Some(found) = matcher.find(tables, &pattern) {
            tables.requests[slot].envelope = matcher.envelope(tables, found);
            tables.requests.end(slot, Outcome::Done);
        } else if let Some(lost) = tables.peers.loss_for(&pattern, source_is_gone) {
            end_unmatched(&mut tables.requests, slot, lost, Outcome::PeerLost);
        } else {
            matcher.probes.post(&mut tables.requests, slot);
            replay::want(&mut tables.peers, pattern.source());
        }
    }

    /// Asks for a receive's payload without waiting for the next round of progress.
    #[inline(always)]
    pub(super) fn serve_sender_of(&mut self, transport: &mut impl Transport, slot: u32) {
        let request = &self.tables.requests[slot];
        if request.as_recv().is_some_and(|recv| recv.stage == RecvStage::Matched) {
            outbound::serve_now(self, transport, request.peer);
        }
    }

    /// Checks a receive's source, and connects to it so that its death will be noticed.
    #[inline(always)]
    pub(super) fn source_is_gone(
        &mut self,
        transport: &mut impl Transport,
        source: Rank,
    ) -> Result<bool, Refusal> {
        let peers = &mut self.tables.peers;
        if source == ANY_SOURCE
            || peers.find(source).is_some_and(|id| peers[id].state == PeerState::Connected)
        {
            return Ok(false);
        }
        Ok(peers.reach(transport, source)?.is_none())
    }

    /// Receives in place the message that a receive for `pattern` would get now, if that is lent.
    pub fn borrow(&mut self, pattern: &Pattern) -> Option<(Envelope, Lease)> {
        let found @ Found::Stored(at) = self.matcher.find(&self.tables, pattern)? else {
            return None;
        };
        let envelope = self.matcher.envelope(&self.tables, found);
        Some((envelope, self.matcher.borrow(&mut self.tables, at, Some(pattern))?))
    }

    /// What a receive for `pattern` would get now: a message, news of a lost peer, or nothing.
    pub fn probe(
        &mut self,
        transport: &mut impl Transport,
        pattern: Pattern,
    ) -> Result<Option<Completion>, Refusal> {
        Ok(self.seek(transport, pattern)?.map(|(_, completion)| completion))
    }

    /// Like [`probe`](Self::probe), but a message that is found is set aside under a request. Pass
    /// that to [`receive_claimed`](Self::receive_claimed) or [`discard`](Self::discard).
    pub fn claim(
        &mut self,
        transport: &mut impl Transport,
        pattern: Pattern,
    ) -> Result<Option<(Completion, Option<RequestId>)>, Refusal> {
        if self.tables.requests.is_full() {
            return Err(Refusal::NoFreeRequest);
        }
        let Some((sought, completion)) = self.seek(transport, pattern)? else { return Ok(None) };
        let Self { tables, matcher, .. } = self;
        if let Sought::Loss(_) = sought {
            return Ok(Some((completion, None)));
        }
        let (id, request) = tables.requests.open(false).ok_or(Refusal::NoFreeRequest)?;
        (request.role, request.pattern, request.order) = (Role::Claimed, pattern, matcher.tick());
        match sought {
            Sought::Here(found) => matcher.join(tables, id.slot(), found),
            Sought::AtSender(listed) => matcher.claim_listed(tables, id.slot(), listed),
            Sought::Loss(_) => {}
        }
        Ok(Some((completion, Some(id))))
    }

    fn seek(
        &mut self,
        transport: &mut impl Transport,
        pattern: Pattern,
    ) -> Result<Option<(Sought, Completion)>, Refusal> {
        let source_is_gone = self.source_is_gone(transport, pattern.source())?;
        let Self { tables, matcher, .. } = self;
        let here = matcher.find(tables, &pattern).map(Sought::Here);
        let sought = match here
            .or_else(|| tables.peers.loss_for(&pattern, source_is_gone).map(Sought::Loss))
        {
            Some(sought) => {
                matcher.probes.forget(&pattern);
                sought
            }
            None => {
                let now = matcher.tick();
                let Some(listed) = matcher.probes.poll(&mut tables.peers, pattern, now) else {
                    return Ok(None);
                };
                // A receive that was posted since has the first call on the message.
                if matcher.posted.find(tables.requests.table, &listed.envelope).is_some() {
                    return Ok(None);
                }
                Sought::AtSender(listed)
            }
        };
        let (outcome, envelope) = match sought {
            Sought::Here(found) => (Outcome::Done, matcher.envelope(tables, found)),
            Sought::AtSender(listed) => (Outcome::Done, listed.envelope),
            Sought::Loss(source) => (Outcome::PeerLost, Envelope { source, ..Envelope::default() }),
        };
        Ok(Some((sought, Completion { outcome, envelope })))
    }
}

/// Claims.
impl Engine<'_> {
    /// The message that a [posted](Self::post) claim has, after which it takes no other. Any
    /// outcome but `Done` makes the request stale.
    #[doc(hidden)]
    pub fn poll_claim(&mut self, id: RequestId) -> Result<Option<Completion>, Refusal> {
        let requests = &mut self.tables.requests;
        let request = requests.held(id).filter(|request| request.role == Role::Claiming);
        let request = request.ok_or(Refusal::StaleRequest)?;
        let completion = match request.phase {
            Phase::Posted => return Ok(None),
            Phase::Receiving => Completion::done(request.envelope),
            _ => request.completion(),
        };
        match completion.outcome {
            Outcome::Done => requests[id.slot()].role = Role::Claimed,
            _ => requests.let_go(id.slot()),
        }
        Ok(Some(completion))
    }

    /// Turns a claim into a receive under the same request.
    pub fn receive_claimed(
        &mut self,
        transport: &mut impl Transport,
        claim: RequestId,
        buffer: Destination<'static>,
        reported: bool,
    ) -> Result<(), Refusal> {
        if !self.is_claim(claim) {
            return Err(Refusal::StaleRequest);
        }
        let (requests, slot) = (&mut self.tables.requests, claim.slot());
        (requests[slot].role, requests[slot].destination) = (Role::Bound, buffer);
        requests.set_reported(slot, reported);
        // If its message went away first, it ends again, so that it is reported.
        if requests[slot].has_ended() {
            requests.end(slot, requests[slot].outcome);
        }
        self.matcher.fill_claim(&mut self.tables, slot);
        self.serve_sender_of(transport, slot);
        Ok(())
    }

    /// Lets a receive that was a claim end as withdrawn, and leave its message, if its sender
    /// stalls while another has a message for its pattern.
    #[doc(hidden)]
    pub fn allow_restart(&mut self, id: RequestId) {
        if self.tables.requests.held(id).is_some_and(|request| request.role == Role::Bound) {
            self.tables.requests[id.slot()].role = Role::Restartable;
            self.fetcher.watch_for_stalls();
        }
    }

    /// Receives a claimed message in place if it is lent, after which the request is stale.
    #[doc(hidden)]
    pub fn borrow_claimed(&mut self, claim: RequestId) -> Option<Lease> {
        let at = self.link_of_claim(claim, RecvStage::Stored)?;
        let lease = self.matcher.borrow(&mut self.tables, at, None)?;
        self.drop_claim(claim);
        Some(lease)
    }

    /// The request that has put a claim's message back, and has it in a buffer.
    #[doc(hidden)]
    pub fn holder_of(&self, claim: RequestId) -> Option<RequestId> {
        self.link_of_claim(claim, RecvStage::Relayed).map(|slot| self.tables.requests.id(slot))
    }

    /// Has a claim's [holder](Self::holder_of) go on as an ordinary receive, which spares a copy.
    /// The claim is stale afterwards.
    #[doc(hidden)]
    pub fn revive_holder(&mut self, claim: RequestId) {
        assert!(self.holder_of(claim).is_some());
        let requests = &mut self.tables.requests;
        let from = Returned::part(requests, claim.slot());
        requests[from].pattern = requests[claim.slot()].pattern;
        self.matcher.returned.remove(requests, from, Role::Bound);
        self.drop_claim(claim);
    }

    fn link_of_claim(&self, claim: RequestId, wanted: RecvStage) -> Option<u32> {
        let &Recv { stage, link, .. } = self.tables.requests.held(claim)?.as_recv()?;
        link.filter(|_| stage == wanted && self.is_claim(claim))
    }

    fn drop_claim(&mut self, claim: RequestId) {
        self.tables.requests.end(claim.slot(), Outcome::Done);
        self.tables.requests.let_go(claim.slot());
    }

    /// Throws a claimed message away. Its send ends as delivered.
    pub fn discard(
        &mut self,
        transport: &mut impl Transport,
        claim: RequestId,
    ) -> Result<(), Refusal> {
        self.receive_claimed(transport, claim, Destination::EMPTY, false)?;
        self.tables.requests.let_go(claim.slot());
        Ok(())
    }

    /// Whether the request is a claim that has no buffer yet.
    pub fn is_claim(&self, id: RequestId) -> bool {
        self.tables.requests.held(id).is_some_and(|request| request.role == Role::Claimed)
    }
}

/// Backing out.
impl Engine<'_> {
    /// Cancels an operation if it has had no effect, and says whether it has now ended. If not, it
    /// ends later: in the usual way if it was too far along.
    pub fn cancel(
        &mut self,
        transport: &mut impl Transport,
        id: RequestId,
    ) -> Result<bool, Refusal> {
        self.back_out(transport, id, Outcome::Cancelled)
    }

    /// Like [`cancel`](Self::cancel), but ends as [`Outcome::TimedOut`], and a send always ends
    /// once the transport [may release](Transport::may_release) it, even if its message may still
    /// arrive.
    pub fn time_out(
        &mut self,
        transport: &mut impl Transport,
        id: RequestId,
    ) -> Result<bool, Refusal> {
        self.back_out(transport, id, Outcome::TimedOut)
    }

    fn back_out(
        &mut self,
        transport: &mut impl Transport,
        id: RequestId,
        outcome: Outcome,
    ) -> Result<bool, Refusal> {
        self.result(id)?;
        let (slot, request) = (id.slot(), &self.tables.requests[id.slot()]);
        let (phase, peer) = (request.phase, request.peer);
        match phase {
            Phase::Sending => send::back_out(&mut self.tables, transport, slot, outcome),
            Phase::Accessing => origin::back_out(&mut self.tables, transport, slot, outcome),
            Phase::Probing => self.matcher.probes.cancel(&mut self.tables.requests, slot, outcome),
            _ => self.receiver().cancel(transport, slot, outcome),
        }
        let has_ended = self.tables.requests[slot].has_ended();
        if has_ended
            && matches!(phase, Phase::Sending | Phase::Receiving)
            && self.tables.peers[peer].is_busy
        {
            outbound::serve_now(self, transport, peer);
        }
        Ok(has_ended)
    }

    /// Cancels a receive, claim or probe, in any state. Its message, or its news of a loss, goes to
    /// the next receive, even if later messages have been received. Says whether its buffer is free.
    ///
    /// If it `keeps_buffer`, a payload that is there or on its way stays in it. Otherwise, after
    /// `false`, nothing has changed. A request that keeps a message has no [result](Self::result)
    /// until that is passed on.
    #[doc(hidden)]
    pub fn put_back(
        &mut self,
        transport: &mut impl Transport,
        id: RequestId,
        keeps_buffer: bool,
    ) -> bool {
        let Some(request) = self.tables.requests.held(id) else { return true };
        if request.phase == Phase::Probing {
            return self.cancel(transport, id).is_ok();
        }
        request.role != Role::Returned
            && self.receiver().put_back(transport, id.slot(), keeps_buffer)
    }

    /// [`put_back`](Self::put_back) for a claim or probe, after which the request is stale.
    #[doc(hidden)]
    pub fn abandon(&mut self, transport: &mut impl Transport, id: RequestId) {
        if self.tables.requests.held(id).is_some() {
            self.put_back(transport, id, false);
            self.tables.requests.let_go(id.slot());
        }
    }

    /// If a request has ended with the one report of a loss, has the next receive report it too.
    #[doc(hidden)]
    pub fn pass_loss_on(&mut self, id: RequestId) {
        if self.tables.requests.held(id).is_some() {
            self.receiver().pass_loss_on(id.slot());
        }
    }

    /// Has the next receive from any source report a loss that an earlier one was given.
    #[doc(hidden)]
    pub fn restore_loss(&mut self, rank: Rank) {
        self.matcher.report_loss(&mut self.tables, rank);
    }

    /// Reports a loss to the receives from any source that wait on a channel, with some of its tags.
    #[doc(hidden)]
    pub fn fail_wildcards(&mut self, channel: u8, has_tag: impl Fn(u64) -> bool, rank: Rank) {
        self.matcher.fail_where(&mut self.tables.requests, is_wildcard(channel, has_tag), rank);
    }

    /// Whether any such receive waits.
    #[doc(hidden)]
    pub fn has_wildcards(&self, channel: u8, has_tag: impl Fn(u64) -> bool) -> bool {
        let (requests, is_like) = (&self.tables.requests, is_wildcard(channel, has_tag));
        self.matcher.posted.iter(requests.table).any(|slot| is_like(&requests[slot].pattern))
    }

    /// A receive's message's place in the order of arrival, for [`restore`](Self::restore).
    #[doc(hidden)]
    pub fn arrival_of(&self, id: RequestId) -> u64 {
        self.tables.requests.held(id).map_or(0, |request| request.arrival)
    }

    /// The same for a message that has just been [intercepted](Self::intercept).
    #[doc(hidden)]
    #[inline(always)]
    pub fn latest_arrival(&self) -> u64 {
        self.matcher.now()
    }

    /// [`put_back`](Self::put_back) for a message that has been received, and of which `bytes` are
    /// the start. They are only read, until the spare request that is given has its result.
    #[doc(hidden)]
    pub fn restore(
        &mut self,
        envelope: Envelope,
        arrival: u64,
        bytes: Destination<'static>,
    ) -> Result<RequestId, Refusal> {
        let (id, request) = self.tables.requests.open_either(true, false)?;
        let outcome = crate::recv::delivery(bytes.len() as u64, envelope.len);
        (request.envelope, request.arrival, request.destination) = (envelope, arrival, bytes);
        self.tables.requests.end(id.slot(), outcome);
        self.receiver().keep(id.slot());
        Ok(id)
    }

    /// Whether a receive whose time is up should be given more, so that retrying makes progress.
    #[doc(hidden)]
    pub fn overtime(&self, id: RequestId) -> Option<Overtime> {
        self.fetcher.overtime(self.tables.requests.held(id)?)
    }
}
