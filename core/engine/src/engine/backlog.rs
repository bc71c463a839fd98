//! A view of everything that is waiting, for explaining a wait that does not end.

use super::Engine;
use crate::envelope::{Envelope, Pattern, Rank};
use crate::matching::CELL_BYTES;
use crate::peer::{Peer, PeerId, PeerState};
use crate::request::SendStage;
use crate::tables::Tables;

/// What an engine is holding.
pub struct Backlog<'e, 'a>(pub(super) &'e Engine<'a>);

impl Backlog<'_, '_> {
    /// The receives that have no message, oldest first.
    pub fn posted(&self) -> impl Iterator<Item = Pattern> {
        let requests = &self.0.tables.requests;
        self.0.matcher.posted.iter(requests.table).map(|slot| requests[slot].pattern)
    }

    /// The messages that have no receive, oldest first.
    pub fn unmatched(&self) -> impl Iterator<Item = Envelope> {
        let (requests, matcher) = (&self.0.tables.requests, &self.0.matcher);
        let returned = matcher.returned.unmatched(requests).map(|slot| requests[slot].envelope);
        returned.chain(matcher.store.messages.iter().map(|at| matcher.store.messages[at].envelope))
    }

    /// The sends that have not ended. An envelope's `source` is the destination.
    pub fn sends(&self) -> impl Iterator<Item = Envelope> {
        let table = &*self.0.tables.requests.table;
        let has_left = |&slot: &u32| {
            table[slot as usize].as_send().is_some_and(|send| send.stage != SendStage::Waiting)
        };
        let slots = self.active_peers().flat_map(move |peer| {
            let announced = peer.announced.sends.iter(table).filter(has_left);
            peer.unflushed.iter(table).chain(announced).chain(peer.waiting.iter(table))
        });
        slots.map(|slot| table[slot as usize].envelope)
    }

    /// The accesses to windows that have not ended, as their targets and their bytes.
    #[doc(hidden)]
    pub fn accesses(&self) -> impl Iterator<Item = (Rank, u64)> {
        let Tables { peers, requests, windows, .. } = &self.0.tables;
        let table = &*requests.table;
        let traffic =
            peers.active.iter(peers.table).filter_map(|id| windows.traffic.peek(id as usize));
        let lists = traffic.flat_map(|it| [&it.asked, &it.posted, &it.unflushed, &it.queued]);
        let envelopes =
            lists.flat_map(|list| list.iter(table)).map(|slot| table[slot as usize].envelope);
        envelopes.map(|envelope| (envelope.source, envelope.len))
    }

    /// The peers that hold back sends because we have no room for them.
    pub fn starved_peers(&self) -> impl Iterator<Item = Rank> {
        let peers = &self.0.tables.peers;
        peers.starved.iter(peers.table).map(|id| peers[PeerId(id)].rank)
    }

    /// The peers that have been asked for a link, and have yet to answer.
    #[doc(hidden)]
    pub fn connecting_peers(&self) -> impl Iterator<Item = Rank> {
        self.active_peers().filter(|peer| peer.state == PeerState::Connecting).map(|peer| peer.rank)
    }

    fn active_peers(&self) -> impl Iterator<Item = &Peer> {
        let peers = &self.0.tables.peers;
        peers.active.iter(peers.table).map(|id| &peers[PeerId(id)])
    }

    /// The room that stored messages take, as messages and bytes. Claimed messages count too.
    pub fn room_in_use(&self) -> (u32, u64) {
        let mut unused = self.0.matcher.store.grants.free();
        self.active_peers().for_each(|peer| unused.add(peer.account.granted));
        let cells = self.0.config.cells() - unused.cells;
        (self.0.config.unmatched_messages - unused.messages, u64::from(cells) * CELL_BYTES as u64)
    }

    /// The number of requests in use.
    pub fn requests_in_use(&self) -> usize {
        self.0.tables.requests.in_use()
    }
}
