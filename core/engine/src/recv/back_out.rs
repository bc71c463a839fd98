//! Parting a receive from its message, without losing the message or changing the order of any.

use super::fetch::{self, Fetcher};
use super::returned::{self, Returned};
use super::{Found, Matcher, end_unmatched, overtaken_tags, tag_bit};
use crate::envelope::{ANY_SOURCE, Envelope};
use crate::list::List;
use crate::matching::Announced;
use crate::memory::Source;
use crate::peer::{Departure, PeerId};
use crate::request::{Outcome, Phase, Recv, RecvStage, Request, Role, Side};
use crate::tables::{Checked, Tables};
use crate::transport::Transport;
use crate::wire::name;

/// The parts that backing out works on.
pub(crate) struct Receiver<'e, 'a> {
    pub tables: &'e mut Tables<'a>,
    pub matcher: &'e mut Matcher<'a>,
    pub fetcher: &'e mut Fetcher,
}

impl Receiver<'_, '_> {
    /// Ends a receive as `outcome` if it has had no effect, and would leave none.
    pub fn cancel(&mut self, transport: &mut impl Transport, slot: u32, outcome: Outcome) {
        let request = &self.tables.requests[slot];
        match request.as_recv().map(|recv| recv.stage) {
            // One that is bound to a message would leave that to a later receive.
            None if request.phase == Phase::Posted && request.role.is_unbound() => {
                self.unpost(slot, outcome)
            }
            Some(RecvStage::Acknowledging) => fetch::end(self.tables, slot, Phase::OwesReceipt),
            Some(RecvStage::Relayed) if self.is_overtaken_relay(slot) => {}
            Some(_) if self.give_back(transport, slot) => self.end_empty(slot, outcome),
            _ => {}
        }
    }

    /// Whether a later receive may have passed the message that a relay waits for.
    fn is_overtaken_relay(&mut self, slot: u32) -> bool {
        let Self { tables, matcher, .. } = self;
        let (recv, tag) = (*tables.requests.recv(slot), tables.requests[slot].envelope.tag);
        let holder = recv.link.filter(|&from| tables.requests[from].phase == Phase::Receiving);
        matcher.has_matched_since(&recv)
            && holder.is_none_or(|from| later_tags(tables, from) & tag_bit(tag) != 0)
    }

    /// Leaves a receive's message, or its news of a loss, to the next receive, even if later
    /// messages have been received. Says whether the receive is cancelled, and its buffer free.
    ///
    /// If it `keeps_buffer`, a payload that is there or on its way stays in it. Otherwise such a
    /// payload is dropped if the sender can give it again, and if not, nothing changes.
    pub fn put_back(
        &mut self,
        transport: &mut impl Transport,
        slot: u32,
        keeps_buffer: bool,
    ) -> bool {
        let request = &self.tables.requests[slot];
        let Some(&recv) = request.as_recv() else {
            match request.phase {
                Phase::Posted => self.unpost(slot, Outcome::Cancelled),
                _ if returned::has_delivered(request) => {
                    keeps_buffer.then(|| self.keep(slot));
                    return false;
                }
                _ => self.pass_loss_on(slot),
            }
            let request = &mut self.tables.requests[slot];
            (request.role, request.outcome) = (Role::Plain, Outcome::Cancelled);
            return true;
        };
        let is_arriving = recv.has_begun && keeps_buffer;
        if !is_arriving && self.give_back(transport, slot) {
            self.tables.requests[slot].role = Role::Plain;
            self.end_empty(slot, Outcome::Cancelled);
            return true;
        }
        if !is_arriving
            && recv.stage != RecvStage::Acknowledging
            && self.fetcher.stop(self.tables, transport, slot)
        {
            let stage = if recv.is_replayed { RecvStage::Holding } else { RecvStage::Held };
            let Recv { send, key, later_tags, is_replayed, is_exposed, .. } = recv;
            *self.tables.requests.recv(slot) = Recv {
                send,
                key: key.filter(|_| !is_exposed),
                later_tags,
                is_replayed,
                ..Recv::default()
            };
            self.tables.set_recv_stage(slot, stage);
            self.keep(slot);
            return true;
        }
        keeps_buffer.then(|| self.keep(slot));
        false
    }

    pub fn pass_loss_on(&mut self, slot: u32) {
        let request = &self.tables.requests[slot];
        if request.outcome == Outcome::PeerLost
            && hears_losses(request)
            && self.tables.peers.hears_losses(&request.pattern)
        {
            self.matcher.report_loss(self.tables, request.envelope.source);
        }
    }

    /// Makes a request keep its message for the next receive.
    pub fn keep(&mut self, slot: u32) {
        self.matcher.returned.keep(&mut self.tables.requests, slot);
        self.matcher.offer(self.tables, Found::Returned(slot));
    }

    fn unpost(&mut self, slot: u32, outcome: Outcome) {
        let requests = &mut self.tables.requests;
        self.matcher.posted.remove(requests.table, slot);
        end_unmatched(requests, slot, requests[slot].pattern.source(), outcome);
    }

    fn end_empty(&mut self, slot: u32, outcome: Outcome) {
        let requests = &mut self.tables.requests;
        requests[slot].envelope = Envelope { len: 0, tag: 0, ..requests[slot].envelope };
        requests.end(slot, outcome);
    }

    /// Makes a receive's message unmatched again, in its old place, and says whether it could. The
    /// receive is then in no list.
    fn give_back(&mut self, transport: &mut impl Transport, slot: u32) -> bool {
        let Self { tables, matcher, fetcher } = self;
        let recv = *tables.requests.recv(slot);
        match (recv.stage, recv.link) {
            (RecvStage::Acknowledging, _) => return false,
            (RecvStage::Stored, Some(at)) => {
                matcher.store.messages.restore(at);
                matcher.offer(tables, Found::Stored(at));
                return true;
            }
            (RecvStage::Relayed, _) => {
                let from = Returned::part(&mut tables.requests, slot);
                matcher.offer(tables, Found::Returned(from));
                return true;
            }
            _ => {}
        }
        let Request { peer, envelope, arrival, .. } = tables.requests[slot];
        let later_tags = later_tags(tables, slot);
        // A replayed message has passed others that still wait at its sender, so it has no place
        // in the queue.
        if recv.is_replayed
            || later_tags & tag_bit(envelope.tag) != 0
            || matcher.store.grants.free().messages == 0
            || !fetcher.stop(tables, transport, slot)
        {
            return false;
        }
        fetch::leave_transfers(tables, slot);
        matcher.store.grants.charge_announcement();
        let announced = Announced { send: recv.send, key: recv.key.filter(|_| !recv.is_exposed) };
        if let Some(taker) =
            matcher.admit_announcement(tables, peer, (envelope, arrival), announced)
        {
            tables.requests.recv(taker).later_tags = later_tags;
        }
        tables.peers.mark_busy(peer);
        true
    }

    /// Lets each receive from any source that waits for a stalled sender take another's message.
    pub fn pass_stalled(&mut self, transport: &mut impl Transport, id: PeerId) {
        if !fetch::is_stalled(&self.tables.peers, self.tables.peers[id].rank) {
            return;
        }
        let returned = self.matcher.returned.receivers(&self.tables.requests);
        let mut waiting =
            self.tables.peers[id].transfers.iter(self.tables.requests.table).chain(returned);
        let Some(slot) = waiting.find(|&slot| self.may_pass(id, slot)) else { return };
        drop(waiting);
        if self.give_back(transport, slot) {
            match self.tables.requests[slot].role {
                Role::Plain => self.matcher.restart(self.tables, slot),
                _ => self.tables.requests.end(slot, Outcome::Withdrawn),
            }
        }
    }

    fn may_pass(&self, id: PeerId, slot: u32) -> bool {
        let request = &self.tables.requests[slot];
        // One that keeps its place must not get a later message than one behind it has got.
        let keeps_order =
            |recv| request.role == Role::Restartable || !self.matcher.has_matched_since(recv);
        request.peer == id
            && request.pattern.source() == ANY_SOURCE
            && matches!(request.role, Role::Plain | Role::Restartable)
            && request.as_recv().is_some_and(keeps_order)
            && self.matcher.find_unstalled(self.tables, &request.pattern).is_some()
    }

    pub fn on_withdraw(&mut self, id: PeerId, first: u64, payload: Source<'_>) -> Checked {
        let last = if payload.is_empty() { Some(first) } else { payload.read() };
        let last = last.ok_or("it sent a withdrawal of the wrong length")?;
        let (sends, rank) = (name::Range { first, last }, self.tables.peers[id].rank);
        self.fetcher.forget(id, sends);
        let matched = |tables: &Tables<'_>| {
            let is_named = |&slot: &u32| {
                tables.requests[slot].as_recv().is_some_and(|recv| sends.contains(recv.send))
            };
            tables.peers[id].transfers.iter(tables.requests.table).find(is_named)
        };
        // Stored ones go first, or a receive that loses its message could match one of them.
        let stored =
            if first == last { u32::from(matched(self.tables).is_none()) } else { u32::MAX };
        self.matcher
            .store
            .drop_announcements(&mut self.tables.peers, rank, stored, |send| sends.contains(send));
        while let Some(slot) = matched(self.tables) {
            self.unmatch(slot);
        }
        // Claims on sends that only a replay has listed.
        self.tables.peers[id].replay.outdate();
        let is_void = |request: &Request| {
            request.envelope.source == rank
                && request.listed_send().is_some_and(|send| sends.contains(send))
        };
        self.matcher.posted.extract(&mut self.tables.requests, is_void, |requests, slot| {
            requests.end(slot, Outcome::Withdrawn)
        });
        self.tables.peers.mark_busy(id);
        Ok(())
    }

    /// A receive's message was withdrawn. It goes back to its place, unless a later receive has
    /// taken a message that it would then have been owed.
    fn unmatch(&mut self, slot: u32) {
        let Self { tables, matcher, .. } = self;
        let recv = *tables.requests.recv(slot);
        let Request { pattern, envelope, role, .. } = tables.requests[slot];
        let is_stuck = !role.is_unbound()
            || later_tags(tables, slot) & overtaken_tags(&pattern, envelope.tag) != 0
            || (pattern.source() == ANY_SOURCE && matcher.has_matched_since(&recv));
        tables.requests.release_later(slot);
        tables.set_recv_stage(slot, RecvStage::Done);
        fetch::leave_transfers(tables, slot);
        match is_stuck {
            true => tables.requests.end(slot, Outcome::Withdrawn),
            false => matcher.restart(tables, slot),
        }
    }

    /// Ends the receives whose payloads will never come, once the link has let go of them. Says
    /// whether one has reported the peer's loss to a caller that takes any source.
    pub fn fail_transfers(&mut self, id: PeerId, how: Departure) -> bool {
        let mut has_reported = false;
        while let Some(slot) = self.tables.peers[id].transfers.first() {
            let request = &mut self.tables.requests[slot];
            request.in_transport = false;
            // A peer that leaves on purpose has only withdrawn its open sends.
            let takes_any = request.pattern.source() == ANY_SOURCE;
            if hears_losses(request) && how == Departure::Closed
                || takes_any && request.role == Role::Restartable
            {
                self.unmatch(slot);
                continue;
            }
            has_reported |=
                hears_losses(request) && self.tables.peers.hears_losses(&request.pattern);
            self.tables.set_recv_stage(slot, RecvStage::Done);
            fetch::leave_transfers(self.tables, slot);
            self.tables.requests.end(slot, Outcome::PeerLost);
        }
        has_reported
    }
}

/// Whether a receive's failure stands for the one report of a loss to any source.
fn hears_losses(request: &Request) -> bool {
    request.pattern.source() == ANY_SOURCE && request.role.is_unbound()
}

/// The tags of what has matched from a transfer's peer since the transfer began.
fn later_tags(tables: &Tables<'_>, slot: u32) -> u64 {
    let table = &*tables.requests.table;
    core::iter::successors(Some(slot), |&slot| List::<Side>::next(table, slot))
        .filter_map(|slot| table[slot as usize].as_recv())
        .fold(0, |tags, recv| tags | recv.later_tags)
}
