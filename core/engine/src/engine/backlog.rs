//! A view of everything that is waiting, for explaining a wait that does not end.

use super::Engine;
use crate::envelope::{Envelope, Pattern, Rank};
use crate::matching::CELL_BYTES;
use crate::peer::PeerId;
use crate::request::Stage;

/// What an engine is holding.
pub struct Backlog<'e, 'a>(&'e Engine<'a>);

impl<'a> Engine<'a> {
    /// What it is holding. Looking takes time in proportion to the pools.
    pub fn backlog(&self) -> Backlog<'_, 'a> {
        Backlog(self)
    }
}

impl Backlog<'_, '_> {
    /// The receives that have no message, oldest first.
    pub fn posted(&self) -> impl Iterator<Item = Pattern> {
        let requests = &self.0.requests;
        self.0.posted.iter(requests.table).map(|slot| requests[slot].pattern)
    }

    /// The messages that have no receive, oldest first.
    pub fn unmatched(&self) -> impl Iterator<Item = Envelope> {
        self.0.unexpected.iter().map(|at| self.0.unexpected[at].envelope)
    }

    /// The sends that have not ended. An envelope's `source` is the destination.
    pub fn sends(&self) -> impl Iterator<Item = Envelope> {
        use Stage::*;
        let is_send =
            |stage| matches!(stage, Waiting | Unflushed | Announced | Streaming | Streamed);
        let requests = self.0.requests.table.iter();
        requests.filter(move |request| is_send(request.stage)).map(|request| request.envelope)
    }

    /// The peers that hold back sends because we have no room for them.
    pub fn starved_peers(&self) -> impl Iterator<Item = Rank> {
        let peers = &self.0.peers;
        peers.starved.iter(peers.table).map(|id| peers[PeerId(id)].rank)
    }

    /// The room that stored messages take, as messages and bytes. Claimed messages count too.
    pub fn room_in_use(&self) -> (u32, u64) {
        let mut unused = self.0.pool.free;
        self.0.peers.table.iter().for_each(|peer| unused.add(peer.account.granted));
        let cells = self.0.config.cells() - unused.cells;
        (self.0.config.unmatched_messages - unused.messages, u64::from(cells) * CELL_BYTES as u64)
    }

    /// The number of requests in use.
    pub fn requests_in_use(&self) -> usize {
        self.0.requests.in_use()
    }
}
