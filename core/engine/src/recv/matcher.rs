//! Joins receives with messages, in MPI's order.

use core::mem::ManuallyDrop;
use core::ops::Range;

use super::granting::Grants;
use super::probe::{Listed, Probes};
use super::returned::{self, Returned};
use super::store::Store;
use super::{delivery, end_unmatched, fetch, overtaken_tags, replay};
use crate::arena::Arena;
use crate::config::Config;
use crate::credit::Credit;
use crate::envelope::{ANY_SOURCE, Envelope, Pattern, Rank};
use crate::lease::Lease;
use crate::list::List;
use crate::matching::{Announced, Body, Posted, Unexpected};
use crate::memory::{Destination, Source};
use crate::peer::{PeerId, PeerState, Peers};
use crate::request::{Outcome, Phase, Recv, RecvStage, Request, Requests, Role, Side, State};
use crate::tables::Tables;

pub(crate) struct Matcher<'a> {
    pub posted: Posted<'a>,
    pub returned: Returned,
    /// Numbers postings and arrivals.
    clock: u64,
    /// Matches so far, which tells a receive from any source whether it has been overtaken.
    matches: u64,
    /// When an old receive was last posted again.
    reposted_at: u64,
    /// Some peer is [stalled](fetch::is_stalled).
    pub has_stalls: bool,
    pub store: Store<'a>,
    pub probes: Probes<'a>,
}

/// Where an unmatched message is.
#[derive(Clone, Copy)]
pub(crate) enum Found {
    Stored(u32),
    Returned(u32),
}

impl<'a> Matcher<'a> {
    pub fn new(arena: &mut Arena<'a>, config: &Config) -> Self {
        let messages = Unexpected::new(arena, config.unmatched_messages, config.cells());
        Self {
            posted: Posted::new(arena, config.request_slots()),
            returned: Returned::default(),
            clock: 1,
            matches: 0,
            reposted_at: 0,
            has_stalls: false,
            store: Store { messages, grants: Grants::new(config) },
            probes: Probes::new(Posted::new(arena, config.request_slots())),
        }
    }

    #[inline(always)]
    pub fn now(&self) -> u64 {
        self.clock
    }

    #[inline(always)]
    pub fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock - 1
    }

    pub fn reposted_at(&self) -> u64 {
        self.reposted_at
    }

    /// Whether any message has matched since this receive's did.
    pub fn has_matched_since(&self, recv: &Recv) -> bool {
        recv.matches != self.matches
    }

    /// When the oldest receive or probe that has found nothing began.
    pub fn oldest_search(&self, requests: &Requests<'_>) -> Option<u64> {
        let waiting = self.posted.oldest().into_iter().chain(self.probes.waiting.oldest());
        waiting
            .map(|slot| requests[slot].order)
            .chain(self.probes.searching().map(|(since, _)| since))
            .min()
    }

    /// The two newest of them, among others, with their patterns.
    pub fn newest_searches(&self, requests: &Requests<'_>) -> impl Iterator<Item = (u64, Pattern)> {
        let lists = [&self.posted, &self.probes.waiting].into_iter();
        let waiting = lists.flat_map(|list| list.newest_first(requests.table).take(2));
        waiting
            .map(|slot| (requests[slot].order, requests[slot].pattern))
            .chain(self.probes.searching())
    }

    #[inline(always)]
    pub fn has_unmatched(&self) -> bool {
        !(self.store.messages.is_empty() && self.returned.is_empty())
    }

    /// The message that a receive for `pattern` would get now.
    #[inline(always)]
    pub fn find(&mut self, tables: &Tables<'_>, pattern: &Pattern) -> Option<Found> {
        let stored = self.store.messages.find(pattern);
        if self.returned.is_empty() && !self.has_stalls {
            return stored.map(Found::Stored);
        }
        self.find_among_all(tables, pattern, stored)
    }

    #[cold]
    fn find_among_all(
        &self,
        tables: &Tables<'_>,
        pattern: &Pattern,
        stored: Option<u32>,
    ) -> Option<Found> {
        let found =
            self.older(tables, stored, self.returned.find(&tables.requests, pattern, |_| true))?;
        // A receive that has put a message back may have been waiting for what follows it.
        let is_whole = matches!(found, Found::Stored(at) if !matches!(self.store.messages[at].body, Body::Announced(_)));
        let is_stuck = pattern.source() == ANY_SOURCE
            && !is_whole
            && fetch::is_stalled(&tables.peers, self.envelope(tables, found).source);
        is_stuck.then(|| self.find_unstalled(tables, pattern)).flatten().or(Some(found))
    }

    /// [`find`](Self::find) among the senders that are not stalled.
    pub fn find_unstalled(&self, tables: &Tables<'_>, pattern: &Pattern) -> Option<Found> {
        let is_moving = |message: &Envelope| !fetch::is_stalled(&tables.peers, message.source);
        let messages = &self.store.messages;
        let accepts = |message: &Envelope| pattern.matches(message) && is_moving(message);
        let stored = messages.iter().find(|&at| accepts(&messages[at].envelope));
        self.older(tables, stored, self.returned.find(&tables.requests, pattern, is_moving))
    }

    fn older(
        &self,
        tables: &Tables<'_>,
        stored: Option<u32>,
        returned: Option<u32>,
    ) -> Option<Found> {
        let is_before = |&slot: &u32| {
            stored.is_none_or(|at| tables.requests[slot].arrival <= self.store.messages[at].arrival)
        };
        returned.filter(is_before).map(Found::Returned).or(stored.map(Found::Stored))
    }

    pub fn envelope(&self, tables: &Tables<'_>, found: Found) -> Envelope {
        match found {
            Found::Stored(at) => self.store.messages[at].envelope,
            Found::Returned(slot) => tables.requests[slot].envelope,
        }
    }

    /// Gives a new receive the oldest message that it accepts, or news of a loss, or else posts it.
    #[inline(always)]
    pub fn start(&mut self, tables: &mut Tables<'_>, slot: u32, source_is_gone: bool) {
        if !self.try_end(tables, slot, source_is_gone) {
            self.post(tables, slot);
        }
    }

    /// Says whether a receive that is in no list has a message or a loss without waiting.
    #[inline(always)]
    fn try_end(&mut self, tables: &mut Tables<'_>, slot: u32, source_is_gone: bool) -> bool {
        if self.has_unmatched() && self.match_oldest(tables, slot) {
            return true;
        }
        let lost = tables.peers.loss_for(&tables.requests[slot].pattern, source_is_gone);
        lost.map(|rank| end_unmatched(&mut tables.requests, slot, rank, Outcome::PeerLost))
            .is_some()
    }

    #[inline(always)]
    fn post(&mut self, tables: &mut Tables<'_>, slot: u32) {
        tables.requests[slot].phase = Phase::Posted;
        self.posted.push(tables.requests.table, slot);
        if !tables.peers.starved.is_empty() {
            replay::want(&mut tables.peers, tables.requests[slot].pattern.source());
        }
    }

    /// [`start`](Self::start) for a receive that has lost its message, and keeps its old place.
    pub fn restart(&mut self, tables: &mut Tables<'_>, slot: u32) {
        let source = tables.requests[slot].pattern.source();
        let is_there = |id| tables.peers[id].state != PeerState::Gone;
        let source_is_gone = !tables.peers.find(source).is_some_and(is_there);
        if !self.try_end(tables, slot, source_is_gone) {
            tables.requests[slot].phase = Phase::Posted;
            self.posted.restore(tables.requests.table, slot);
            self.reposted_at = self.tick();
            replay::restart_all(&mut tables.peers);
        }
    }

    /// Posts a claim on a send that a replay has listed, so that the next replay matches it.
    pub fn claim_listed(
        &mut self,
        tables: &mut Tables<'_>,
        slot: u32,
        Listed { envelope, send, .. }: Listed,
    ) {
        // From now on no earlier receive may back out in a way that disturbs this match.
        if let Some(peer) = tables.peers.find(envelope.source) {
            self.note_match(tables, peer, slot, envelope.tag);
            tables.peers[peer].replay.outdate();
        }
        let request = &mut tables.requests[slot];
        // It is the first waiting send with this tag, so this receive can get no other.
        (request.pattern, request.envelope) = (Pattern::exactly(&envelope), envelope);
        request.state = State::Recv(Recv { send, ..Recv::default() });
        self.post(tables, slot);
    }

    #[inline(never)]
    fn match_oldest(&mut self, tables: &mut Tables<'_>, slot: u32) -> bool {
        let found = self.find(tables, &tables.requests[slot].pattern);
        found.map(|found| self.join(tables, slot, found)).is_some()
    }

    /// Gives an unmatched message to a receive that is in no list.
    #[inline(always)]
    pub fn join(&mut self, tables: &mut Tables<'_>, slot: u32, found: Found) {
        let at = match found {
            Found::Stored(at) => at,
            Found::Returned(from) => return self.join_returned(tables, slot, from),
        };
        self.store.messages.dequeue(at);
        let message = &self.store.messages[at];
        let (envelope, arrival) = (message.envelope, message.arrival);
        match (&message.body, tables.peers.find(envelope.source)) {
            (&Body::Announced(announced), Some(peer)) => {
                self.store.free(&mut tables.peers, at, Destination::EMPTY);
                self.start_transfer(tables, slot, peer, (envelope, arrival), announced, false);
            }
            (_, peer) => {
                peer.inspect(|&peer| self.note_match(tables, peer, slot, envelope.tag));
                self.take_stored(tables, slot, at);
            }
        }
    }

    #[cold]
    fn join_returned(&mut self, tables: &mut Tables<'_>, slot: u32, from: u32) {
        self.returned.pass(tables, from, slot);
        self.matches += 1;
        tables.requests.recv(slot).matches = self.matches;
        // Its place among the transfers is an old one, so each that it passes is told.
        let Request { pattern, envelope, arrival, .. } = tables.requests[slot];
        let peer = tables.peers.find(envelope.source);
        let mut next = peer.and_then(|peer| tables.peers[peer].transfers.first());
        while let Some(transfer) = next {
            next = List::<Side>::next(tables.requests.table, transfer);
            if tables.requests[transfer].arrival < arrival {
                tables.requests.recv(transfer).later_tags |= overtaken_tags(&pattern, envelope.tag);
            }
        }
        match tables.requests[slot].role.has_result() {
            true => self.fill_claim(tables, slot),
            false => tables.requests.signal(slot),
        }
    }

    /// Goes on with a receive that was matched before it had a buffer.
    pub fn fill_claim(&mut self, tables: &mut Tables<'_>, slot: u32) {
        match tables.requests[slot].as_recv() {
            Some(&Recv { stage: RecvStage::Stored, link: Some(at), .. }) => {
                self.take_stored(tables, slot, at)
            }
            Some(Recv { stage: RecvStage::Relayed, .. }) => {
                self.returned.relay(&mut tables.requests, slot)
            }
            Some(_) => tables.set_recv_stage(slot, RecvStage::Matched),
            None => {}
        }
    }

    /// Ends a receive with a whole message of the store's, or keeps the message for a claim.
    #[inline(always)]
    fn take_stored(&mut self, tables: &mut Tables<'_>, slot: u32, at: u32) {
        let (request, message) = (&mut tables.requests[slot], &self.store.messages[at]);
        (request.envelope, request.arrival) = (message.envelope, message.arrival);
        if !request.role.has_result() {
            request.phase = Phase::Receiving;
            request.state =
                State::Recv(Recv { stage: RecvStage::Stored, link: Some(at), ..Recv::default() });
            return tables.requests.signal(slot);
        }
        let sent = message.envelope.len;
        if sent > request.destination.len() as u64 {
            return self.take_stored_slowly(tables, slot, at);
        }
        let peer = self.store.free(&mut tables.peers, at, request.destination.reborrow());
        tables.peers.counters(peer).count_received(sent);
        tables.requests.end(slot, Outcome::Done);
    }

    /// For a buffer that is too short, or has a layout.
    #[cold]
    #[inline(never)]
    fn take_stored_slowly(&mut self, tables: &mut Tables<'_>, slot: u32, at: u32) {
        tables.requests.with_buffer(slot, |room| self.store.messages.copy_out(at, room));
        let sent = tables.requests[slot].envelope.len;
        let delivered = sent.min(tables.requests.room(slot) as u64);
        let peer = self.store.free(&mut tables.peers, at, Destination::EMPTY);
        tables.peers.counters(peer).count_received(delivered);
        tables.requests.end(slot, delivery(delivered, sent));
    }

    /// Gives a whole message of the store's to a receive that has no request, and frees it. If it is
    /// still in the queue, `unqueued_by` is the receive's pattern. Gives its sender, if that is known.
    #[inline(always)]
    pub fn deliver_stored(
        &mut self,
        tables: &mut Tables<'_>,
        at: u32,
        unqueued_by: Option<&Pattern>,
        buffer: Destination<'_>,
    ) -> Option<PeerId> {
        let envelope = self.store.messages[at].envelope;
        unqueued_by.inspect(|_| self.store.messages.dequeue(at));
        let peer = self.store.free(&mut tables.peers, at, buffer);
        if let Some((peer, pattern)) = peer.zip(unqueued_by) {
            self.note_overtaking(tables, peer, |_| overtaken_tags(pattern, envelope.tag));
        }
        tables.peers.counters(peer).count_received(envelope.len);
        peer
    }

    /// Takes the payload out of a stored message that is lent, and frees the message.
    pub fn borrow(
        &mut self,
        tables: &mut Tables<'_>,
        at: u32,
        unqueued_by: Option<&Pattern>,
    ) -> Option<Lease> {
        let lease = self.store.messages.take_lease(at)?;
        let peer = self.deliver_stored(tables, at, unqueued_by, Destination::EMPTY);
        tables.peers.counters(peer).borrowed += 1;
        Some(lease)
    }

    /// Records a match for the sake of earlier transfers, which it may have overtaken.
    #[inline(always)]
    fn note_match(&mut self, tables: &mut Tables<'_>, peer: PeerId, slot: u32, tag: u64) {
        self.note_overtaking(tables, peer, |requests| overtaken_tags(&requests[slot].pattern, tag));
    }

    #[inline(always)]
    fn note_overtaking(
        &mut self,
        tables: &mut Tables<'_>,
        peer: PeerId,
        tags: impl FnOnce(&Requests<'_>) -> u64,
    ) {
        self.matches += 1;
        if let Some(latest) = tables.peers[peer].transfers.last() {
            tables.requests.recv(latest).later_tags |= tags(&tables.requests);
        }
    }

    /// Settles the account for eager messages that went straight to their receives.
    #[inline(always)]
    pub fn count_delivered(&mut self, peers: &mut Peers<'_>, id: PeerId, cost: Credit, bytes: u64) {
        let peer = &mut peers[id];
        peer.account.granted.subtract(cost);
        peer.counters.messages_received += u64::from(cost.messages);
        peer.counters.bytes_received = peer.counters.bytes_received.wrapping_add(bytes);
        self.store.grants.refund(cost);
        self.matches += u64::from(cost.messages);
        if peer.account.is_low() {
            self.store.grants.replenish(peers, id, Credit::NONE);
        }
    }

    /// So many messages have arrived, and have taken their places from [`now`](Self::now).
    #[inline(always)]
    pub fn count_arrivals(&mut self, messages: u32) {
        self.clock += u64::from(messages);
    }

    /// Delivers or stores an eager message, whose credit has been taken from its peer's grant.
    #[inline(always)]
    pub fn admit_eager(
        &mut self,
        tables: &mut Tables<'_>,
        id: PeerId,
        envelope: Envelope,
        payload: Source<'_>,
    ) {
        match self.posted.find(tables.requests.table, &envelope) {
            Some(slot)
                if tables.requests[slot].role.has_result()
                    && payload.len() <= tables.requests[slot].destination.len() =>
            {
                tables.requests[slot].destination.fill(payload);
                self.end_eager(tables, id, slot, envelope, payload.len());
            }
            receive => self.admit_eager_slowly(tables, id, &envelope, payload, receive),
        }
    }

    /// Ends a posted receive whose buffer has got so many bytes of an eager message.
    #[inline(always)]
    fn end_eager(
        &mut self,
        tables: &mut Tables<'_>,
        id: PeerId,
        slot: u32,
        envelope: Envelope,
        delivered: usize,
    ) {
        self.posted.remove(tables.requests.table, slot);
        self.note_match(tables, id, slot, envelope.tag);
        let request = &mut tables.requests[slot];
        (request.envelope, request.arrival) = (envelope, self.tick());
        tables.peers[id].counters.count_received(delivered as u64);
        tables.requests.end(slot, delivery(delivered as u64, envelope.len));
        self.store.grants.refund(Credit::eager(envelope.len as usize));
    }

    /// For a buffer that is too short, or has a layout.
    #[cold]
    #[inline(never)]
    fn scatter_eager(
        &mut self,
        tables: &mut Tables<'_>,
        (id, slot): (PeerId, u32),
        envelope: &Envelope,
        payload: Source<'_>,
    ) {
        tables.requests.with_buffer(slot, |room| room.fill_from(payload));
        let delivered = payload.len().min(tables.requests.room(slot));
        self.end_eager(tables, id, slot, *envelope, delivered);
    }

    #[inline(never)]
    fn admit_eager_slowly(
        &mut self,
        tables: &mut Tables<'_>,
        id: PeerId,
        envelope: &Envelope,
        payload: Source<'_>,
        receive: Option<u32>,
    ) {
        if let Some(slot) = receive.filter(|&slot| tables.requests[slot].role.has_result()) {
            return self.scatter_eager(tables, (id, slot), envelope, payload);
        }
        let body = self.store.messages.copy_in(payload);
        self.admit_whole(tables, id, *envelope, body, receive);
    }

    /// [`admit_eager`](Self::admit_eager) for a message that is lent.
    pub fn admit_loan(
        &mut self,
        tables: &mut Tables<'_>,
        id: PeerId,
        envelope: Envelope,
        lease: Lease,
    ) {
        let receive = self.posted.find(tables.requests.table, &envelope);
        self.admit_whole(tables, id, envelope, Body::Lent(ManuallyDrop::new(lease)), receive);
    }

    #[inline(always)]
    fn admit_whole(
        &mut self,
        tables: &mut Tables<'_>,
        id: PeerId,
        envelope: Envelope,
        body: Body,
        receive: Option<u32>,
    ) {
        let arrival = self.tick();
        let at = self.store.keep(&mut tables.peers, id, envelope, arrival, body);
        let Some(slot) = receive else {
            self.store.messages.enqueue(at);
            return self.probes.show(&mut tables.requests, &envelope);
        };
        tables.peers[id].counters.arrived_unmatched -= 1;
        self.posted.remove(tables.requests.table, slot);
        self.note_match(tables, id, slot, envelope.tag);
        self.take_stored(tables, slot, at);
    }

    /// Matches or stores an announcement, whose credit has been taken from a grant or the pool.
    /// Gives the receive that it has matched.
    pub fn admit_announcement(
        &mut self,
        tables: &mut Tables<'_>,
        peer: PeerId,
        (envelope, arrival): (Envelope, u64),
        announced: Announced,
    ) -> Option<u32> {
        let receive = self.posted.find(tables.requests.table, &envelope);
        if let Some(slot) = receive {
            self.posted.remove(tables.requests.table, slot);
            self.store.grants.refund(Credit::ANNOUNCEMENT);
            self.start_transfer(tables, slot, peer, (envelope, arrival), announced, false);
            return receive;
        }
        let at =
            self.store.keep(&mut tables.peers, peer, envelope, arrival, Body::Announced(announced));
        if arrival + 1 == self.clock {
            self.store.messages.enqueue(at);
        } else {
            self.store.messages.restore(at);
        }
        self.probes.show(&mut tables.requests, &envelope);
        None
    }

    /// Matches a send that a replay lists with a receive from these `times`, or shows it to the
    /// probes. Says `false` if it is owed to one from another time. If it `is_first_of_tag`, a
    /// receive for that tag alone has missed nothing, whenever it was posted.
    pub fn admit_replayed(
        &mut self,
        tables: &mut Tables<'_>,
        peer: PeerId,
        (envelope, send): (Envelope, u64),
        times: Range<u64>,
        is_first_of_tag: bool,
    ) -> bool {
        let Some(slot) = self.posted.find(tables.requests.table, &envelope) else {
            let listed = (envelope, send, tables.peers[peer].replay.epoch());
            return self.probes.show_listed(&mut tables.requests, listed, times);
        };
        let request = &tables.requests[slot];
        if !(times.contains(&request.order) || is_first_of_tag && request.pattern.has_exact_tag()) {
            return false;
        }
        self.posted.remove(tables.requests.table, slot);
        tables.peers[peer].replay.outdate();
        let message = (envelope, self.tick());
        self.start_transfer(tables, slot, peer, message, Announced { send, key: None }, true);
        true
    }

    /// Joins a receive that is in no list with an announcement.
    fn start_transfer(
        &mut self,
        tables: &mut Tables<'_>,
        slot: u32,
        peer: PeerId,
        (envelope, arrival): (Envelope, u64),
        Announced { send, key }: Announced,
        is_replayed: bool,
    ) {
        self.note_match(tables, peer, slot, envelope.tag);
        let request = &mut tables.requests[slot];
        (request.peer, request.envelope, request.arrival) = (peer, envelope, arrival);
        (request.phase, request.in_transport) = (Phase::Receiving, false);
        request.state =
            State::Recv(Recv { send, key, is_replayed, matches: self.matches, ..Recv::default() });
        let has_buffer = request.role.has_result();
        tables.peers[peer].transfers.push(tables.requests.table, slot);
        if has_buffer {
            return tables.set_recv_stage(slot, RecvStage::Matched);
        }
        tables.set_recv_stage(slot, if is_replayed { RecvStage::Holding } else { RecvStage::Held });
        tables.requests.signal(slot);
    }

    /// Offers a message that is unmatched again to the receives and probes that wait.
    pub fn offer(&mut self, tables: &mut Tables<'_>, found: Found) {
        let envelope = self.envelope(tables, found);
        let table = &*tables.requests.table;
        // A claim on a listed send waits for that one alone.
        let is_free = |&slot: &u32| table[slot as usize].role.is_unbound();
        let accepts =
            |slot: &u32| is_free(slot) && table[*slot as usize].pattern.matches(&envelope);
        let oldest = self.posted.find(table, &envelope);
        let receive = oldest.and_then(|slot| {
            Some(slot).filter(is_free).or_else(|| self.posted.iter(table).find(accepts))
        });
        let Some(slot) = receive else { return self.probes.show(&mut tables.requests, &envelope) };
        self.posted.remove(tables.requests.table, slot);
        self.join(tables, slot, found);
    }

    /// Goes on with the messages that were put back while their payloads were on the way, and
    /// says whether there were any.
    #[cold]
    pub fn settle_returned(&mut self, tables: &mut Tables<'_>) -> bool {
        let mut has_settled = false;
        while let Some((from, receiver)) = self.returned.next_ended(&tables.requests) {
            has_settled = true;
            match receiver {
                Some(to) if returned::has_delivered(&tables.requests[from]) => {
                    self.returned.relay(&mut tables.requests, to);
                    continue;
                }
                _ => self.returned.remove(&mut tables.requests, from, Role::Plain),
            }
            let Some(to) = receiver else { continue };
            let (recv, outcome) = (*tables.requests.recv(to), tables.requests[from].outcome);
            match tables.requests[to].role {
                role if role.is_unbound() && !self.has_matched_since(&recv) => {
                    self.restart(tables, to)
                }
                Role::Bound | Role::Claimed => tables.requests.end(to, outcome),
                _ => tables.requests.end(to, Outcome::Withdrawn),
            }
        }
        has_settled
    }

    /// Ends the receives and probes that wait for `source` alone.
    pub fn fail_waiting_for(&mut self, requests: &mut Requests<'_>, source: Rank) {
        for waiting in [&mut self.posted, &mut self.probes.waiting] {
            waiting.extract(
                requests,
                |request| request.pattern.source() == source,
                |requests, slot| end_unmatched(requests, slot, source, Outcome::PeerLost),
            );
        }
    }

    /// Has one receive or probe from any source, now or later, report that a peer was lost.
    pub fn report_loss(&mut self, tables: &mut Tables<'_>, rank: Rank) {
        let requests = &mut tables.requests;
        for waiting in [&mut self.posted, &mut self.probes.waiting] {
            let hears = |&slot: &u32| tables.peers.hears_losses(&requests[slot].pattern);
            let first = waiting.iter(requests.table).find(hears);
            if let Some(slot) = first {
                waiting.remove(requests.table, slot);
                return end_unmatched(requests, slot, rank, Outcome::PeerLost);
            }
        }
        tables.peers.push_loss(rank);
    }

    /// Ends every waiting receive and probe whose pattern is like this, as if `rank` were its source.
    pub fn fail_where(
        &mut self,
        requests: &mut Requests<'_>,
        is_like: impl Fn(&Pattern) -> bool,
        rank: Rank,
    ) {
        for waiting in [&mut self.posted, &mut self.probes.waiting] {
            loop {
                let found =
                    waiting.iter(requests.table).find(|&slot| is_like(&requests[slot].pattern));
                let Some(slot) = found else { break };
                waiting.remove(requests.table, slot);
                end_unmatched(requests, slot, rank, Outcome::PeerLost);
            }
        }
    }
}
