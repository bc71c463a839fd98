//! What the engine knows of each peer.

use core::ops::{Index, IndexMut};

use crate::arena::Arena;
use crate::barrier::Signals;
use crate::counters::{Counters, MessageCounts};
use crate::credit::{Account, Credit};
use crate::envelope::{ANY_SOURCE, Pattern, Rank};
use crate::list::{Lane, Links, List, lane};
use crate::ping::Pings;
use crate::recv::{Granting, Replay};
use crate::request::Refusal;
use crate::request::{Queue, Side};
use crate::send::{Announced, ReplayCursor, Spending};
use crate::transport::Transport;

/// A peer's place in the tables, by which transports know it. For a rank of the job it equals the
/// rank. A guest's place is used again after it has gone, under a new rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PeerId(pub u32);

impl PeerId {
    /// The place, for indexing.
    #[inline(always)]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// Why a peer is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Departure {
    /// One side ended the link on purpose, or there never was one.
    Closed,
    /// It died, or the link failed.
    Lost,
    /// It broke the protocol in the way described.
    Misbehaved(&'static str),
}

/// How things stand with a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PeerState {
    /// Nothing has needed it yet.
    #[default]
    Idle,
    /// The transport has been asked for a link.
    Connecting,
    /// Frames flow.
    Connected,
    /// It is gone for good.
    Gone,
}

/// Ordered so that an eager message touches only the start.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Peer {
    pub rank: Rank,
    pub state: PeerState,
    pub is_busy: bool,
    /// It has told us that sends are waiting.
    pub is_starved: bool,
    /// The longest payload of a frame.
    pub payload_limit: usize,
    /// What we may spend on it; nothing unless connected.
    pub credit: Credit,
    pub waiting: List<Queue>,
    /// Receives that have matched its announcements, in the order that they matched.
    pub transfers: List<Side>,
    /// The link is over, and the engine has yet to act on that.
    pub ending: Option<Departure>,
    pub account: Account,
    pub counters: MessageCounts,

    // With `waiting`, these hold its requests by stage; see `request::state`.
    pub unflushed: List<Queue>,
    pub streaming: List<Queue>,
    pub releasing: List<Queue>,
    pub replies: List<Queue>,
    pub pulls: List<Queue>,

    busy_links: Links,
    active_links: Links,
    /// In the starved peers while connected; in the vacant places or none after that.
    spare_links: Links,
    holder_links: Links,

    pub replay: Replay,
    pub replay_cursor: ReplayCursor,
    pub granting: Granting,
    pub spending: Spending,
    pub announced: Announced,
    /// Looks for stalls since it last sent part of a payload that it was asked for.
    pub quiet_looks: u8,
    /// It owes a message for as long as this many have been received from it.
    pub owes_after: Option<u64>,
    is_holder: bool,
    /// Its loss has been, or will be, reported to a receive from any source.
    pub loss_noted: bool,
    /// Its `rank` was never told to anybody, so the next guest in this place gets it.
    is_forgotten: bool,
    pub barrier: Signals,
    pub pings: Pings,
}

impl Peer {
    /// Whether frames flow both ways.
    #[inline(always)]
    pub fn is_linked(&self) -> bool {
        self.state == PeerState::Connected && self.ending.is_none()
    }

    /// Whether it has credit for a message, which only a connected peer has, and no match of one
    /// would have to be recorded for the sake of a transfer.
    #[inline(always)]
    pub fn allows_fast_path(&self) -> bool {
        self.account.granted.messages > 0 && self.transfers.is_empty() && self.ending.is_none()
    }
}

static_assertions::const_assert!(size_of::<Peer>() <= 512);

lane!(
    /// Peers that have something to be sent or done.
    Busy: Peer.busy_links
);
lane!(
    /// Peers that are connecting or connected.
    Active: Peer.active_links
);
lane!(
    /// Starved peers, or vacant places.
    Spare: Peer.spare_links
);

lane!(
    /// Peers that hold a surplus of credit.
    Holders: Peer.holder_links
);

pub(crate) struct Peers<'a> {
    pub table: &'a mut [Peer],
    job_size: u32,
    pub busy: List<Busy>,
    pub active: List<Active>,
    pub starved: List<Spare>,
    /// Something has changed that may let a starved peer go on.
    pub starved_are_due: bool,
    /// Counts links that open or end, and steps of the barrier.
    pub changes: u64,
    /// The counters of guests whose places have been reused.
    pub retired: Counters,
    /// Messages that were received from such a guest.
    pub late: MessageCounts,
    pub holders: List<Holders>,
    /// Guests' places, longest vacant first, so that a departed guest is remembered for long.
    vacant: List<Spare>,
    /// A ring of ranks whose loss no receive from any source has reported yet.
    losses: &'a mut [Rank],
    /// See [`Config::quiet_channel`](crate::Config::quiet_channel).
    pub quiet_channel: Option<u8>,
    first_loss: usize,
    loss_count: usize,
}

impl<'a> Peers<'a> {
    pub const fn arena_bytes(slots: u32) -> u64 {
        Arena::bytes::<Peer>(slots) + Arena::bytes::<Rank>(slots)
    }

    pub fn new(arena: &mut Arena<'a>, job_size: u32, slots: u32) -> Self {
        let table = arena.table(slots, |place| match place < job_size {
            true => Peer { rank: place, ..Peer::default() },
            false => Peer { rank: ANY_SOURCE, state: PeerState::Gone, ..Peer::default() },
        });
        let mut vacant = List::default();
        (job_size..slots).for_each(|place| vacant.push(table, place));
        let losses = arena.table(slots, |_| 0);
        let (busy, active, starved, holders, retired, late) = Default::default();
        let (starved_are_due, changes, first_loss, loss_count) = Default::default();
        Self {
            table,
            job_size,
            busy,
            active,
            starved,
            starved_are_due,
            changes,
            retired,
            late,
            holders,
            vacant,
            losses,
            quiet_channel: None,
            first_loss,
            loss_count,
        }
    }

    pub fn is_rank(&self, id: PeerId) -> bool {
        id.0 < self.job_size
    }

    /// The place of the peer with this rank; `None` for a guest whose place has gone to another.
    #[inline(always)]
    pub fn addressee(&self, rank: Rank) -> Result<Option<PeerId>, Refusal> {
        match self.find(rank) {
            None if !self.was_replaced(rank) => Err(Refusal::UnknownRank),
            peer => Ok(peer),
        }
    }

    /// The place of a peer that is wanted now; `None` if it is gone.
    #[inline(never)]
    pub fn reach(
        &mut self,
        transport: &mut impl Transport,
        rank: Rank,
    ) -> Result<Option<PeerId>, Refusal> {
        let Some(id) = self.addressee(rank)? else { return Ok(None) };
        self.need(transport, id);
        Ok((self[id].state != PeerState::Gone).then_some(id))
    }

    /// Asks for a link, unless that has been done.
    pub fn need(&mut self, transport: &mut impl Transport, id: PeerId) {
        if self[id].state == PeerState::Idle {
            self.set_state(id, PeerState::Connecting);
            transport.connect(id);
        }
    }

    pub fn set_state(&mut self, id: PeerId, state: PeerState) {
        let is_active = |state| matches!(state, PeerState::Connecting | PeerState::Connected);
        match (is_active(core::mem::replace(&mut self[id].state, state)), is_active(state)) {
            (false, true) => self.active.push(self.table, id.0),
            (true, false) => self.active.remove(self.table, id.0),
            _ => {}
        }
        self.changes += 1;
    }

    /// Calls `visit` for each peer of a list. It may take that peer out of the list.
    #[inline(always)]
    pub fn for_each<L: Lane<Entry = Peer>>(
        &mut self,
        list: impl FnOnce(&Self) -> &List<L>,
        mut visit: impl FnMut(&mut Self, PeerId),
    ) {
        let mut next = list(self).first();
        while let Some(id) = next {
            next = List::<L>::next(self.table, id);
            visit(self, PeerId(id));
        }
    }

    pub fn next_active(&self, id: PeerId) -> Option<u32> {
        List::<Active>::next(self.table, id.0)
    }

    pub fn next_busy(&self, id: PeerId) -> Option<u32> {
        List::<Busy>::next(self.table, id.0)
    }

    /// Where a message from this peer is counted.
    #[inline(always)]
    pub fn counters(&mut self, peer: Option<PeerId>) -> &mut MessageCounts {
        match peer {
            Some(id) => &mut self.table[id.index()].counters,
            None => &mut self.late,
        }
    }

    #[inline(always)]
    pub fn find(&self, rank: Rank) -> Option<PeerId> {
        if rank < self.job_size {
            return Some(PeerId(rank));
        }
        // A place's first guest has its number for a rank, which saves a division.
        if let Some(peer) = self.table.get(rank as usize) {
            return (peer.rank == rank && !peer.is_forgotten).then_some(PeerId(rank));
        }
        let place = self.guest_place(rank)?;
        (self[place].rank == rank && !self[place].is_forgotten).then_some(place)
    }

    /// The peer with this rank, for a fast path. It may be one that [`find`](Self::find) has
    /// forgotten, which is gone, and so has neither a link nor credit.
    #[inline(always)]
    pub fn find_quickly(&mut self, rank: Rank) -> Option<(PeerId, &mut Peer)> {
        let id = match (rank as usize) < self.table.len() {
            true => PeerId(rank),
            false => self.reused_place(rank)?,
        };
        self.table.get_mut(id.index()).filter(|peer| peer.rank == rank).map(|peer| (id, peer))
    }

    #[cold]
    #[inline]
    fn reused_place(&self, rank: Rank) -> Option<PeerId> {
        self.guest_place(rank)
    }

    /// Whether `rank` was a guest whose place has gone to another.
    fn was_replaced(&self, rank: Rank) -> bool {
        let current = self.guest_place(rank).map(|place| self[place].rank);
        current.is_some_and(|current| current != ANY_SOURCE && rank < current)
    }

    #[inline(always)]
    fn guest_place(&self, rank: Rank) -> Option<PeerId> {
        let guests = self.table.len() as u32 - self.job_size;
        let offset = rank.checked_sub(self.job_size).filter(|_| rank != ANY_SOURCE)?;
        Some(PeerId(self.job_size + offset.checked_rem(guests)?))
    }

    /// Gives a vacant place to a new guest, under a rank that no earlier guest had.
    pub fn admit(&mut self) -> Option<PeerId> {
        let guests = self.table.len() as u32 - self.job_size;
        loop {
            let place = self.vacant.pop(self.table)?;
            let rank = match self.table[place as usize].rank {
                ANY_SOURCE => place,
                unused if self.table[place as usize].is_forgotten => unused,
                previous => previous.saturating_add(guests),
            };
            // A place that has run out of ranks is retired.
            if rank != ANY_SOURCE {
                let guest = Peer { rank, ..Peer::default() };
                let previous = core::mem::replace(&mut self.table[place as usize], guest);
                self.retired = previous.counters.added_to(self.retired);
                return Some(PeerId(place));
            }
        }
    }

    pub fn vacate(&mut self, id: PeerId) {
        if id.0 >= self.job_size {
            self.vacant.push(self.table, id.0);
        }
    }

    /// Undoes [`admit`](Self::admit) for a guest that is gone: the next gets its place and rank.
    pub fn forget(&mut self, id: PeerId) {
        self[id].is_forgotten = true;
        self.vacant.remove(self.table, id.0);
        self.vacant.insert_sorted(self.table, id.0, |_| true);
    }

    pub fn set_holder(&mut self, id: PeerId, holds: bool) {
        match (core::mem::replace(&mut self[id].is_holder, holds), holds) {
            (false, true) => self.holders.push(self.table, id.0),
            (true, false) => self.holders.remove(self.table, id.0),
            _ => {}
        }
    }

    /// Has the next round of progress look at this peer.
    #[inline]
    pub fn mark_busy(&mut self, id: PeerId) {
        if !core::mem::replace(&mut self[id].is_busy, true) {
            self.busy.push(self.table, id.0);
        }
    }

    pub fn mark_quiet(&mut self, id: PeerId) {
        if core::mem::take(&mut self[id].is_busy) {
            self.busy.remove(self.table, id.0);
        }
    }

    pub fn set_starved(&mut self, id: PeerId, starved: bool) {
        match (core::mem::replace(&mut self[id].is_starved, starved), starved) {
            (false, true) => self.starved.push(self.table, id.0),
            (true, false) => self.starved.remove(self.table, id.0),
            _ => {}
        }
    }

    /// Remembers a loss. If nobody asks for them, only the latest are kept.
    pub fn push_loss(&mut self, rank: Rank) {
        if self.loss_count == self.losses.len() {
            self.pop_loss();
        }
        self.losses[(self.first_loss + self.loss_count) % self.losses.len()] = rank;
        self.loss_count += 1;
    }

    #[inline(always)]
    pub fn has_losses(&self) -> bool {
        self.loss_count > 0
    }

    /// The loss that a receive or probe with no message is to report.
    #[inline(always)]
    pub fn loss_for(&mut self, pattern: &Pattern, source_is_gone: bool) -> Option<Rank> {
        if self.hears_losses(pattern) {
            self.pop_loss()
        } else {
            source_is_gone.then_some(pattern.source())
        }
    }

    /// Whether a receive is one of those that share the reports of losses.
    #[inline(always)]
    pub fn hears_losses(&self, pattern: &Pattern) -> bool {
        pattern.source() == ANY_SOURCE && Some(pattern.tag_and_channel().1) != self.quiet_channel
    }

    #[inline(always)]
    fn pop_loss(&mut self) -> Option<Rank> {
        self.loss_count = self.loss_count.checked_sub(1)?;
        let rank = self.losses[self.first_loss];
        self.first_loss = (self.first_loss + 1) % self.losses.len();
        Some(rank)
    }
}

impl Index<PeerId> for Peers<'_> {
    type Output = Peer;

    #[inline(always)]
    fn index(&self, id: PeerId) -> &Peer {
        &self.table[id.index()]
    }
}

impl IndexMut<PeerId> for Peers<'_> {
    #[inline(always)]
    fn index_mut(&mut self, id: PeerId) -> &mut Peer {
        &mut self.table[id.index()]
    }
}
