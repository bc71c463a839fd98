//! What has become of each peer, for events and explanations.

pub(crate) mod address;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, OnceLock};

use spinwire_engine::{Departure, PeerId};

use crate::message::Rank;
use crate::sys::{room_for, table};
pub use address::Address;
use spinwire_base::kind::TransportKind;

const MAX_NOTES: usize = 32;

/// A change in how things stand with a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerEvent {
    /// The peer.
    pub rank: Rank,
    /// The change.
    pub kind: PeerEventKind,
}

/// What happened to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PeerEventKind {
    /// A link to it was made, by either side.
    Connected,
    /// Either side ended the link on purpose.
    Closed,
    /// It died, broke the protocol, or could not be reached.
    Lost,
}

/// Why an address led to no link.
pub(crate) struct Unreached {
    pub notes: Vec<String>,
    /// Nothing answered there, so a server may have yet to start.
    pub is_absent: bool,
}

/// How calls that wait for a new guest learn that it was given up. Its place may by then be another's.
pub(crate) type Attempt = Arc<OnceLock<Unreached>>;

/// Only peers that something has happened to have one.
#[derive(Default)]
pub(crate) struct PeerRecord {
    pub rank: Rank,
    /// A guest's endpoint.
    pub id: Option<u64>,
    /// Its own id, if it was dialled without one.
    alias: Option<u64>,
    /// Where to dial a guest.
    pub address: Option<Address>,
    /// The program has a guest's rank without a link, so must hear if none can be made.
    pub is_named: bool,
    pub attempt: Attempt,
    pub transport: Option<TransportKind>,
    /// Each thing that was tried or ruled out, and why it was not used.
    pub notes: Vec<String>,
    /// Why the link is on a slower transport than it should be.
    pub downgrade: Option<String>,
    pub departure: Option<Departure>,
    /// What the transport knows of why the link failed.
    pub failure: Option<String>,
    /// The program has ended the link, and wants no more news of this peer.
    pub is_dismissed: bool,
    /// The peer closed, and its process then failed.
    pub has_failed_since: bool,
}

pub(crate) struct PeerTable {
    records: Vec<Option<Box<PeerRecord>>>,
    guests: HashMap<u64, PeerId>,
    /// If nobody asks for them, only the latest are kept.
    events: VecDeque<PeerEvent>,
    /// Events that were made or put back.
    changes: u64,
    own_rank: Rank,
}

impl PeerTable {
    pub fn new(config: &spinwire_engine::Config) -> io::Result<Self> {
        Ok(Self {
            records: table(config.peer_slots() as usize, || None)?,
            guests: HashMap::new(),
            events: room_for((2 * config.peer_slots() as usize).max(1024))?.into(),
            changes: 0,
            own_rank: config.rank,
        })
    }

    pub fn forget(&mut self, peer: PeerId) {
        self.records[peer.index()] = None;
    }

    pub fn find(&self, peer: PeerId) -> Option<&PeerRecord> {
        self.records[peer.index()].as_deref()
    }

    pub fn record(&mut self, peer: PeerId) -> &mut PeerRecord {
        let new = || Box::new(PeerRecord { rank: peer.0, ..PeerRecord::default() });
        self.records[peer.index()].get_or_insert_with(new)
    }

    pub fn is_lost(&self, peer: PeerId) -> bool {
        self.find(peer)
            .and_then(|record| record.departure)
            .is_some_and(|how| how != Departure::Closed)
    }

    /// The guest, not yet gone, that is this endpoint.
    pub fn guest(&self, id: u64) -> Option<PeerId> {
        self.guests.get(&id).copied()
    }

    pub fn add_guest(&mut self, peer: PeerId, rank: Rank, id: u64) {
        *self.record(peer) = PeerRecord { rank, id: Some(id), ..PeerRecord::default() };
        self.guests.insert(id, peer);
    }

    /// Makes a guest known by the id that it has given, too.
    pub fn add_alias(&mut self, peer: PeerId, id: u64) {
        if self.guest(id).is_none() && self.record(peer).alias.is_none() {
            self.record(peer).alias = Some(id);
            self.guests.insert(id, peer);
        }
    }

    pub fn note(&mut self, peer: PeerId, words: String) {
        let notes = &mut self.record(peer).notes;
        if notes.len() < MAX_NOTES && !notes.contains(&words) {
            notes.push(words);
        }
    }

    pub fn note_link(&mut self, peer: PeerId, transport: TransportKind) {
        self.record(peer).transport = Some(transport);
        self.tell(peer, PeerEventKind::Connected);
    }

    pub fn note_departure(&mut self, peer: PeerId, departure: Departure) {
        let record = self.record(peer);
        record.departure = Some(departure);
        let was_linked = record.transport.is_some();
        for id in [record.id.take(), record.alias.take()].into_iter().flatten() {
            self.guests.remove(&id);
        }
        match departure {
            Departure::Closed if was_linked => self.tell(peer, PeerEventKind::Closed),
            Departure::Closed => {}
            _ => self.tell(peer, PeerEventKind::Lost),
        }
    }

    #[inline(always)]
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Undoes [`next_event`](Self::next_event).
    pub fn put_back(&mut self, event: PeerEvent) {
        self.events.push_front(event);
        self.changes += 1;
    }

    pub fn next_event(&mut self) -> Option<PeerEvent> {
        self.events.pop_front()
    }

    fn tell(&mut self, peer: PeerId, kind: PeerEventKind) {
        let rank = self.record(peer).rank;
        if rank != self.own_rank {
            if self.events.len() == self.events.capacity() {
                self.events.pop_front();
            }
            self.events.push_back(PeerEvent { rank, kind });
            self.changes += 1;
        }
    }
}
