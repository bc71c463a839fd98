//! Peers coming and going.

use super::{Engine, Refusal};
use crate::counters::Counters;
use crate::credit::Credit;
use crate::envelope::{ANY_SOURCE, Rank};
use crate::list::some;
use crate::matching::Body;
use crate::memory::Destination;
use crate::peer::{Departure, Listing, PeerId, PeerState, Replay};
use crate::request::{Outcome, Stage};
use crate::transport::{Released, Transport};
use crate::wire::{MIN_PAYLOAD_LIMIT, name};

impl Engine<'_> {
    /// The place of the peer that has this rank.
    pub fn peer_id(&self, rank: Rank) -> Option<PeerId> {
        self.peers.find(rank)
    }

    /// The rank of the peer that has, or last had, this place.
    pub fn rank_of(&self, peer: PeerId) -> Rank {
        self.peers[peer].rank
    }

    /// How things stand with a peer.
    pub fn state_of(&self, peer: PeerId) -> PeerState {
        self.peers[peer].state
    }

    /// One peer's counters.
    pub fn counters_of(&self, peer: PeerId) -> Counters {
        self.peers[peer].counters
    }

    /// The counters of all peers, past and present.
    pub fn counters(&self) -> Counters {
        self.peers.table.iter().fold(self.retired, |total, peer| total.plus(&peer.counters))
    }

    /// Makes a place and a new rank for a peer from outside the job, unless all places are taken.
    pub fn admit_guest(&mut self) -> Option<PeerId> {
        let (id, previous) = self.peers.admit()?;
        self.retired = self.retired.plus(&previous);
        Some(id)
    }

    /// Undoes [`admit_guest`](Self::admit_guest) for a guest that was never connected, and whose
    /// rank nobody has been told. No receive reports it, and the next guest gets that rank.
    #[doc(hidden)]
    pub fn forget_guest(&mut self, transport: &mut impl Transport, id: PeerId) {
        let is_unlinked = matches!(self.peers[id].state, PeerState::Idle | PeerState::Connecting);
        assert!(is_unlinked && id.0 >= self.config.size);
        self.end_peer(transport, id, Departure::Closed);
        self.peers.forget(id);
    }

    /// Whether both ends of a link have granted their first credit, so that neither end's first
    /// small send waits for the other.
    #[doc(hidden)]
    pub fn is_ready(&self, id: PeerId) -> bool {
        self.peers[id].granting.has_opened && self.peers[id].spending.has_opened
    }

    /// Has the transport connect to a peer now, instead of on first use.
    pub fn connect(&mut self, transport: &mut impl Transport, rank: Rank) -> Result<(), Refusal> {
        self.reach(transport, rank)?.map(drop).ok_or(Refusal::PeerGone)
    }

    /// The transport has a link to `peer` that carries payloads of up to `payload_limit` bytes.
    /// Both ends must give the same limit. Messages up to that length are sent eagerly.
    ///
    /// # Panics
    /// If the peer is connected or gone, or the limit is below [`MIN_PAYLOAD_LIMIT`].
    pub fn connected(&mut self, id: PeerId, payload_limit: usize) {
        let peer = &mut self.peers[id];
        assert!(matches!(peer.state, PeerState::Idle | PeerState::Connecting));
        assert!((MIN_PAYLOAD_LIMIT..=1 << 30).contains(&payload_limit));
        (peer.state, peer.payload_limit) = (PeerState::Connected, payload_limit);
        self.open_account(id);
        self.peers.mark_busy(id);
    }

    /// Ends all dealings with a peer, connected or not. Its eager messages that have arrived can
    /// still be received; everything else that needs it ends as [`Outcome::PeerLost`].
    ///
    /// For a peer that is already gone, this only adds the news that it did not leave on purpose.
    pub fn disconnect(&mut self, transport: &mut impl Transport, id: PeerId, how: Departure) {
        match self.peers[id].state {
            PeerState::Gone => self.note_loss(id, how),
            _ => self.end_peer(transport, id, self.peers[id].ending.unwrap_or(how)),
        }
    }

    /// The place of a peer that is wanted now; `None` if it is gone.
    #[inline(never)]
    pub(super) fn reach(
        &mut self,
        transport: &mut impl Transport,
        rank: Rank,
    ) -> Result<Option<PeerId>, Refusal> {
        let Some(id) = self.peers.find(rank) else {
            return if self.peers.was_replaced(rank) {
                Ok(None)
            } else {
                Err(Refusal::UnknownRank)
            };
        };
        self.need(transport, id);
        Ok((self.peers[id].state != PeerState::Gone).then_some(id))
    }

    pub(super) fn need(&mut self, transport: &mut impl Transport, id: PeerId) {
        if self.peers[id].state == PeerState::Idle {
            self.peers[id].state = PeerState::Connecting;
            transport.connect(id);
        }
    }

    #[cold]
    pub(super) fn end_peer(&mut self, transport: &mut impl Transport, id: PeerId, how: Departure) {
        let peer = &mut self.peers[id];
        if peer.state == PeerState::Connected {
            self.pool.close(&mut peer.account);
        }
        (peer.state, peer.ending, peer.credit) = (PeerState::Gone, None, Credit::NONE);
        (peer.listing, peer.replay, peer.barrier.unflushed) = (Listing::Off, Replay::Off, None);
        let rank = peer.rank;
        self.peers.set_holder(id, false);
        self.paused.forget(id, name::Range { first: 0, last: u64::MAX });
        self.end_starvation(id);
        self.starved_peers_due = true;
        for slot in 0..self.config.requests {
            self.fail_if_dependent(transport, slot, id, rank);
        }
        transport.close(id, how);

        let mut next = self.unexpected.first();
        while let Some(at) = next.filter(|_| self.peers[id].account.stored.messages > 0) {
            next = self.unexpected.next(at);
            let message = &self.unexpected[at];
            if message.envelope.source == rank && matches!(message.body, Body::Announced(_)) {
                self.unexpected.dequeue(at);
                self.free_stored(at, Destination::EMPTY);
            }
        }
        while let Some(slot) = self.peers[id].transfers.first() {
            self.end_transfer(id, slot, how);
        }
        self.peers.mark_quiet(id);
        self.peers.vacate(id);
        self.note_loss(id, how);
    }

    fn fail_if_dependent(
        &mut self,
        transport: &mut impl Transport,
        slot: u32,
        id: PeerId,
        rank: Rank,
    ) {
        use Stage::*;
        let request = &self.requests[slot];
        match request.stage {
            Free | Ended | ClaimedStored => {}
            Posted if request.pattern.source() == rank => {
                self.posted.remove(self.requests.table, slot);
                self.fail_receive(slot, rank);
            }
            Posted => {}
            _ if request.peer != id => {}
            Waiting | Unflushed | Announced | Streaming | Streamed => {
                if self.reclaim_send_buffer(transport, slot) == Released::Taken {
                    return self.end_delivered(slot);
                }
                self.end_send(slot, Outcome::PeerLost);
            }
            // These are in the peer's transfers, which end once the link has let go of them.
            Holding | Held | Matched | Accepted | Pulling => {}
            Acknowledging => {
                self.peers[id].owing.remove(self.requests.table, slot);
                self.end_fetched(slot, Ended);
            }
            OwesReceipt => {
                self.peers[id].owing.remove(self.requests.table, slot);
                self.requests.settle(slot);
            }
        }
    }

    /// The payload that a receive has matched will never come.
    fn end_transfer(&mut self, id: PeerId, slot: u32, how: Departure) {
        let request = &mut self.requests[slot];
        request.transfer.lent = false;
        let hears_losses = request.pattern.source() == ANY_SOURCE && !request.is_claim;
        if hears_losses && how == Departure::Closed {
            // A peer that leaves on purpose has only withdrawn its open sends.
            return self.unmatch(slot);
        }
        self.peers[id].loss_noted |= hears_losses;
        self.unlist_receive(slot);
        self.requests.end(slot, Outcome::PeerLost);
    }

    /// Has one receive from any source, now or later, report that a peer was lost.
    fn note_loss(&mut self, id: PeerId, how: Departure) {
        let peer = &mut self.peers[id];
        if how == Departure::Closed || core::mem::replace(&mut peer.loss_noted, true) {
            return;
        }
        let rank = peer.rank;
        let mut next = self.posted.iter(self.requests.table).next();
        while let Some(slot) = next {
            if self.requests[slot].pattern.source() == ANY_SOURCE {
                self.posted.remove(self.requests.table, slot);
                return self.fail_receive(slot, rank);
            }
            next = some(self.requests[slot].queue.next);
        }
        self.peers.push_loss(rank);
    }
}
