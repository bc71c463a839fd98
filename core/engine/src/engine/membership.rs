//! Peers coming and going, and the barrier among them.

use super::Engine;
use crate::counters::Counters;
use crate::credit::Credit;
use crate::envelope::Rank;
use crate::peer::{Departure, PeerId, PeerState};
use crate::recv::{fetch, replay};
use crate::request::Refusal;
use crate::tables::Tables;
use crate::transport::Transport;
use crate::window::{origin, target};
use crate::wire::{MIN_PAYLOAD_LIMIT, name};
use crate::{barrier, send};

impl Engine<'_> {
    /// The place of the peer that has this rank.
    pub fn peer_id(&self, rank: Rank) -> Option<PeerId> {
        self.tables.peers.find(rank)
    }

    /// The rank of the peer that has, or last had, this place.
    pub fn rank_of(&self, peer: PeerId) -> Rank {
        self.tables.peers[peer].rank
    }

    /// How things stand with a peer.
    pub fn state_of(&self, peer: PeerId) -> PeerState {
        self.tables.peers[peer].state
    }

    /// The longest message that goes to a peer in one frame.
    #[doc(hidden)]
    pub fn payload_limit_of(&self, peer: PeerId) -> usize {
        self.tables.peers[peer].payload_limit
    }

    /// One peer's counters.
    pub fn counters_of(&self, peer: PeerId) -> Counters {
        self.tables.add_counters(Counters::default(), peer)
    }

    /// The counters of all peers, past and present.
    pub fn counters(&self) -> Counters {
        let peers = &self.tables.peers;
        let places = (0..self.config.peer_slots()).map(PeerId);
        places.fold(peers.late.added_to(peers.retired), |total, id| {
            self.tables.add_counters(total, id)
        })
    }

    /// Makes a place and a new rank for a peer from outside the job, unless all places are taken.
    pub fn admit_guest(&mut self) -> Option<PeerId> {
        let Tables { peers, windows, .. } = &mut self.tables;
        let id = peers.admit()?;
        if let Some(traffic) = windows.traffic.get(id.index()) {
            peers.retired = core::mem::take(&mut traffic.counts).added_to(peers.retired);
        }
        Some(id)
    }

    /// Undoes [`admit_guest`](Self::admit_guest) for a guest that was never connected, and whose
    /// rank nobody has been told. No receive reports it, and the next guest gets that rank.
    #[doc(hidden)]
    pub fn forget_guest(&mut self, transport: &mut impl Transport, id: PeerId) {
        let is_unlinked =
            matches!(self.tables.peers[id].state, PeerState::Idle | PeerState::Connecting);
        assert!(is_unlinked && id.0 >= self.config.size);
        self.end_peer(transport, id, Departure::Closed);
        self.tables.peers.forget(id);
    }

    /// Whether both ends of a link have granted their first credit, so that neither end's first
    /// small send waits for the other.
    #[doc(hidden)]
    pub fn is_ready(&self, id: PeerId) -> bool {
        self.tables.peers[id].granting.has_opened() && self.tables.peers[id].spending.has_opened()
    }

    /// Has the transport connect to a peer now, instead of on first use.
    pub fn connect(&mut self, transport: &mut impl Transport, rank: Rank) -> Result<(), Refusal> {
        self.tables.peers.reach(transport, rank)?.map(drop).ok_or(Refusal::PeerGone)
    }

    /// The transport has a link to `peer` that carries payloads of up to `payload_limit` bytes.
    /// Both ends must give the same limit. Messages up to that length are sent eagerly.
    ///
    /// # Panics
    /// If the peer is connected or gone, or the limit is below [`MIN_PAYLOAD_LIMIT`].
    pub fn connected(&mut self, id: PeerId, payload_limit: usize) {
        let peer = &mut self.tables.peers[id];
        assert!(matches!(peer.state, PeerState::Idle | PeerState::Connecting));
        assert!((MIN_PAYLOAD_LIMIT..=1 << 30).contains(&payload_limit));
        peer.payload_limit = payload_limit;
        self.tables.peers.set_state(id, PeerState::Connected);
        self.matcher.store.grants.open(&mut self.tables.peers, id);
        self.tables.peers.mark_busy(id);
    }

    /// Ends all dealings with a peer, connected or not. Its eager messages that have arrived can
    /// still be received; everything else that needs it ends as [`Outcome::PeerLost`](crate::Outcome).
    ///
    /// For a peer that is already gone, this only adds the news that it did not leave on purpose.
    pub fn disconnect(&mut self, transport: &mut impl Transport, id: PeerId, how: Departure) {
        match self.tables.peers[id].state {
            PeerState::Gone => self.note_loss(id, how),
            _ => self.end_peer(transport, id, self.tables.peers[id].ending.unwrap_or(how)),
        }
    }

    /// While it stands still, no link opens or ends, and the barrier comes no further.
    #[doc(hidden)]
    #[inline(always)]
    pub fn peer_changes(&self) -> u64 {
        self.tables.peers.changes
    }

    /// Has a peer answer in its next call, unless it has been asked already.
    #[doc(hidden)]
    pub fn ping(&mut self, id: PeerId) {
        if self.tables.peers[id].state != PeerState::Gone && self.tables.peers[id].pings.ask() {
            self.tables.peers.mark_busy(id);
        }
    }

    /// Whether a peer has made no call since the last [`ping`](Self::ping), as far as we know.
    #[doc(hidden)]
    pub fn awaits_answer(&self, id: PeerId) -> bool {
        self.tables.peers[id].pings.is_unanswered()
            && self.tables.peers[id].state != PeerState::Gone
    }

    /// Enters the barrier, or goes on with the one that was entered. Gives `Ok` once every rank
    /// has entered it, or the rank whose departure means that they never will.
    pub fn poll_barrier(&mut self, transport: &mut impl Transport) -> Option<Result<(), Rank>> {
        self.barrier.poll(&mut self.tables, transport)
    }

    /// The rank that an unfinished barrier is waiting to hear from.
    pub fn barrier_awaits(&self) -> Option<Rank> {
        self.barrier.awaits(&self.tables.peers)
    }

    #[cold]
    pub(super) fn end_peer(&mut self, transport: &mut impl Transport, id: PeerId, how: Departure) {
        let Self { tables, matcher, fetcher, .. } = self;
        if tables.peers[id].state == PeerState::Connected {
            matcher.store.grants.close(&mut tables.peers, id);
        }
        tables.peers.set_state(id, PeerState::Gone);
        let peer = &mut tables.peers[id];
        (peer.ending, peer.credit) = (None, Credit::NONE);
        (peer.quiet_looks, peer.owes_after) = (0, None);
        let rank = peer.rank;
        replay::close(&mut tables.peers, id);
        barrier::on_flushed(&mut tables.peers, id, u64::MAX);
        fetcher.forget(id, name::Range { first: 0, last: u64::MAX });
        matcher.fail_waiting_for(&mut tables.requests, rank);
        send::fail_all(tables, transport, id);
        target::hand_over_notices(tables, transport, id);
        origin::fail_all(tables, id);
        fetch::drop_receipts(tables, id);
        transport.close(id, how);

        let stored = tables.peers[id].account.stored.messages;
        matcher.store.drop_announcements(&mut tables.peers, rank, stored, |_| true);
        self.tables.peers[id].loss_noted |= self.receiver().fail_transfers(id, how);
        self.matcher.settle_returned(&mut self.tables);
        self.tables.peers.mark_quiet(id);
        self.tables.peers.vacate(id);
        self.note_loss(id, how);
    }

    fn note_loss(&mut self, id: PeerId, how: Departure) {
        self.tables.peers.changes += 1;
        let (rank, loss_noted) =
            (self.tables.peers[id].rank, &mut self.tables.peers[id].loss_noted);
        if how != Departure::Closed && !core::mem::replace(loss_noted, true) {
            self.matcher.report_loss(&mut self.tables, rank);
        }
    }
}
