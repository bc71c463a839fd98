//! What the engine knows of each peer.

use core::ops::{Index, IndexMut};

use crate::arena::Arena;
use crate::counters::Counters;
use crate::credit::{Account, Credit};
use crate::envelope::{ANY_SOURCE, Rank};
use crate::list::{Links, List, lane};
use crate::request::{Queue, Side};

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

/// The sender's side of a replay.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Listing {
    #[default]
    Off,
    /// This waiting send is the next to announce.
    At(u32),
    /// Only `REPLAYED` remains to be sent.
    AtEnd,
}

/// The receiver's side of a replay.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Replay {
    #[default]
    Off,
    /// `REPLAY` is to be sent.
    Due,
    /// Receives posted before `horizon` may match.
    Running { horizon: u64 },
    /// It is running, but nothing more may match. The sender is `told` so with `ENOUGH`.
    Spent { told: bool },
}

/// Whether the first waiting send, which is small and lacks cells, has asked for them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Asking {
    #[default]
    No,
    Asked,
    /// The peer has no room, so the sends that wait now are announced.
    Denied,
}

/// The receiver's record of a peer's credit, beyond its account.
#[derive(Default)]
pub(crate) struct Granting {
    /// It is in the list of peers that hold a surplus.
    pub is_holder: bool,
    /// What it had been granted when the search for idle credit last passed it.
    pub last_seen: Option<Credit>,
    /// The first `CREDIT` has been sent. That goes even if it grants nothing.
    pub has_opened: bool,
    /// A grant that is in the deposit, and that the peer has not been told of.
    pub deposited: Credit,
    /// The answer that a waiting send is owed: whether it has the credit that it asked for.
    pub answer: Option<bool>,
    /// The peer is to be asked to keep only this much.
    pub recall: Option<Credit>,
}

/// The sender's record of its credit with a peer, beyond what it may spend.
#[derive(Default)]
pub(crate) struct Spending {
    /// The first `CREDIT` has come.
    pub has_opened: bool,
    pub asking: Asking,
    /// Tries to send that have lacked credit, since the peer last granted some.
    pub refused_tries: u8,
    /// How much to hold after drawing on the deposit, unless that is out of bounds at present.
    pub draws: Option<Credit>,
    /// The peer has asked for all but this much.
    pub recalled: Option<Credit>,
    /// Stands in for `credit` while a withdrawal awaits the link, so that no message passes that.
    pub withheld: Option<Credit>,
}

/// The open sends that a peer has been shown, in the order of their names.
#[derive(Default)]
pub(crate) struct Shown {
    pub sends: List<Side>,
    /// The serial number of the latest name.
    pub serial: u64,
    /// A send after the last of the list was withdrawn, and the peer has yet to be told.
    pub ends_in_gap: bool,
    /// That is so here, or before some send in the list.
    pub has_gaps: bool,
}

/// Ordered so that an eager message touches only the start.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Peer {
    pub rank: Rank,
    pub state: PeerState,
    pub is_busy: bool,
    /// We have told it that sends are waiting, and none was added since.
    pub told_starved: bool,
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
    pub counters: Counters,

    pub unflushed: List<Queue>,
    pub streaming: List<Queue>,
    pub owing: List<Queue>,
    pub pulls: List<Queue>,
    pub busy_links: Links,
    /// In the starved peers while connected; in the vacant places or none after that.
    pub spare_links: Links,
    pub listing: Listing,
    pub replay: Replay,
    /// A receive or probe could match a waiting send that no replay has shown to it.
    pub wants_replay: bool,
    /// Receives posted before this have seen every waiting send that a replay has shown.
    pub seen_by: u64,
    pub holder_links: Links,
    pub granting: Granting,
    pub spending: Spending,
    pub shown: Shown,
    /// Its loss has been, or will be, reported to a receive from any source.
    pub loss_noted: bool,
    /// Its `rank` was never told to anybody, so the next guest in this place gets it.
    is_forgotten: bool,
    pub barrier: Signals,
    pub pings: Pings,
}

impl Peer {
    /// Whether it has credit for a message, which only a connected peer has, and no match of one
    /// would have to be recorded for the sake of a transfer.
    #[inline(always)]
    pub fn takes_shortcuts(&self) -> bool {
        self.account.granted.messages > 0 && self.transfers.is_empty() && self.ending.is_none()
    }
}

#[derive(Default)]
pub(crate) struct Pings {
    pub to_ask: bool,
    pub to_answer: bool,
    pub is_unanswered: bool,
}

/// The barrier's traffic with one peer.
#[derive(Default)]
pub(crate) struct Signals {
    pub arrived: u32,
    pub to_send: u32,
    /// The rank that the peer says is gone. It counts once the signals before it are used.
    pub broken_by: Option<Rank>,
    pub to_tell_broken_by: Option<Rank>,
    /// The ticket of a signal that the transport has queued.
    pub unflushed: Option<u64>,
}

lane!(
    /// Peers that have something to be sent or done.
    Busy: Peer.busy_links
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
    pub starved: List<Spare>,
    pub holders: List<Holders>,
    /// Guests' places, longest vacant first, so that a departed guest is remembered for long.
    vacant: List<Spare>,
    /// A ring of ranks whose loss no receive from any source has reported yet.
    losses: &'a mut [Rank],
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
        let (busy, starved, holders, first_loss, loss_count) = Default::default();
        Self { table, job_size, busy, starved, holders, vacant, losses, first_loss, loss_count }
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

    /// Whether `rank` was a guest whose place has gone to another.
    pub fn was_replaced(&self, rank: Rank) -> bool {
        let current = self.guest_place(rank).map(|place| self[place].rank);
        current.is_some_and(|current| current != ANY_SOURCE && rank < current)
    }

    #[inline(always)]
    fn guest_place(&self, rank: Rank) -> Option<PeerId> {
        let guests = self.table.len() as u32 - self.job_size;
        let offset = rank.checked_sub(self.job_size).filter(|_| rank != ANY_SOURCE)?;
        Some(PeerId(self.job_size + offset.checked_rem(guests)?))
    }

    /// Gives a vacant place to a new guest, under a rank that no earlier guest had. Also gives
    /// the counters of the last guest in that place.
    pub fn admit(&mut self) -> Option<(PeerId, Counters)> {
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
                return Some((PeerId(place), previous.counters));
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
        match (core::mem::replace(&mut self[id].granting.is_holder, holds), holds) {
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

    #[inline(always)]
    pub fn pop_loss(&mut self) -> Option<Rank> {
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
