//! The engine's one transport: it hands each call to the transport that has the peer.

use std::io;
use std::ops::Range;

use spinwire_engine::wire::{Header, Key};
use spinwire_engine::{
    Data, Departure, Destination, Lent, PeerId, Pull, Released, Sent, Sink, Source, Transport,
    Urgency,
};

use super::loopback::Loopback;
use super::shm::Shm;
use super::{Network, Parting, Setup, TransportKind};
use crate::loans::Pool;
use crate::peers::PeerTable;
use crate::sys::table;

/// A large payload goes through a ring in pieces, so that both ends copy at once.
const PIECE_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    None,
    Loopback,
    Shm,
    Network(u8),
}

pub(crate) struct Router {
    pub shm: Shm,
    /// Whether anything but shared memory needs polling.
    polls_others: bool,
    /// The tick in which the sockets were last looked at; 0 asks for another look at once.
    pub sockets_polled_at: u64,
    routes: Vec<Route>,
    loopback: Loopback,
    networks: Vec<Box<dyn Network>>,
    /// Peers that the engine has asked for, and that have yet to be dialled.
    pub wanted: Vec<PeerId>,
    pub peers: PeerTable,
    /// Made for the first loan.
    pub loans: Option<Pool>,
    /// Links that are ended as lost are still to deliver what was sent.
    pub is_aborting: bool,
}

impl Router {
    /// A network's place in `networks` is its number in a [`Token`](crate::sys::Token).
    pub fn new(
        config: &spinwire_engine::Config,
        shm: Shm,
        networks: Vec<Box<dyn Network>>,
    ) -> io::Result<Self> {
        Ok(Self {
            shm,
            polls_others: false,
            sockets_polled_at: 0,
            routes: table(config.peer_slots() as usize, || Route::None)?,
            loopback: Loopback::new(config.requests),
            networks,
            wanted: Vec::new(),
            peers: PeerTable::new(config)?,
            loans: None,
            is_aborting: false,
        })
    }

    fn route_of(&self, kind: TransportKind) -> Route {
        let network = self.networks.iter().position(|network| network.kind() == kind);
        match kind {
            TransportKind::Loopback => Route::Loopback,
            TransportKind::Shm => Route::Shm,
            _ => network.map_or(Route::None, |index| Route::Network(index as u8)),
        }
    }

    pub fn setup(&mut self, kind: TransportKind) -> Option<&mut dyn Setup> {
        match self.route_of(kind) {
            Route::Shm => Some(&mut self.shm),
            Route::Network(index) => Some(self.network(index)),
            Route::None | Route::Loopback => None,
        }
    }

    /// Links the endpoint to itself, and gives the payload limit.
    pub fn open_loopback(&mut self, peer: PeerId) -> Result<usize, String> {
        self.loopback.open(peer)
    }

    /// Sends the peer's frames by a transport that has a link to it.
    pub fn assign(&mut self, peer: PeerId, kind: TransportKind) {
        self.routes[peer.index()] = self.route_of(kind);
    }

    pub fn networks(&mut self) -> &mut [Box<dyn Network>] {
        self.polls_others |= !self.networks.is_empty();
        &mut self.networks
    }

    fn network(&mut self, index: u8) -> &mut dyn Network {
        &mut *self.networks()[usize::from(index)]
    }

    /// See [`Network::prefers_queueing`].
    pub fn prefers_queueing(&self, peer: PeerId) -> bool {
        matches!(self.routes[peer.index()], Route::Network(index) if self.networks[usize::from(index)].prefers_queueing())
    }

    /// Whether polling would only look for frames in shared memory.
    #[inline(always)]
    pub fn polls_only_rings(&self) -> bool {
        !self.polls_others && self.shm.polls_only_rings()
    }

    #[inline(never)]
    fn send_otherwise(
        &mut self,
        peer: PeerId,
        header: Header,
        payload: Source<'_>,
        urgency: Urgency,
    ) -> Sent {
        match self.routes[peer.index()] {
            Route::Network(index) => self.network(index).send(peer, header, payload, urgency),
            Route::Loopback => {
                self.polls_others = true;
                self.loopback.send(header, payload)
            }
            Route::None | Route::Shm => Sent::Full,
        }
    }

    #[inline(never)]
    fn poll_others(&mut self, sink: &mut impl Sink) -> bool {
        let mut arrived = self.loopback.poll(sink);
        self.polls_others = arrived;
        for network in self.networks.iter_mut().filter(|network| network.wants_polling()) {
            arrived |= network.poll(sink);
            self.polls_others = true;
        }
        arrived
    }
}

impl Transport for Router {
    #[inline(always)]
    fn send(
        &mut self,
        peer: PeerId,
        header: Header,
        payload: Source<'_>,
        urgency: Urgency,
    ) -> Sent {
        match self.shm.link(peer) {
            Some(link) => link.send(header, payload),
            None => self.send_otherwise(peer, header, payload, urgency),
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.shm.poll(sink) | (self.polls_others && self.poll_others(sink))
    }

    fn flush(&mut self, sink: &mut impl Sink) {
        if self.polls_others {
            self.networks.iter_mut().for_each(|network| network.flush(sink));
        }
    }

    fn connect(&mut self, peer: PeerId) {
        self.wanted.push(peer);
        self.sockets_polled_at = 0;
    }

    fn close(&mut self, peer: PeerId, departure: Departure) {
        match std::mem::replace(&mut self.routes[peer.index()], Route::None) {
            Route::Shm => self.shm.close(peer, departure),
            Route::Network(index) => {
                self.peers.record(peer).failure = self.network(index).failure(peer);
                let rank = self.peers.record(peer).rank;
                let parting = match departure {
                    Departure::Closed => Parting::Close(rank),
                    Departure::Lost if self.is_aborting => Parting::Abort(rank),
                    _ => Parting::Cut,
                };
                self.network(index).close(peer, parting);
            }
            Route::Loopback | Route::None => {}
        }
        self.peers.note_departure(peer, departure);
        self.sockets_polled_at = 0;
    }

    fn send_data(&mut self, peer: PeerId, data: Data<'_>) -> usize {
        let piece = match self.routes[peer.index()] {
            Route::Network(index) => return self.network(index).send_data(peer, data),
            _ => data.bytes.take(data.payload_limit.min(PIECE_BYTES)),
        };
        match self.send(peer, data.header, piece, Urgency::Now) {
            Sent::Full => 0,
            _ => piece.len(),
        }
    }

    fn lend(&mut self, peer: PeerId, header: Header, payload: Source<'_>) -> Lent {
        match (self.shm.link(peer), &mut self.loans) {
            (Some(link), Some(pool)) => link.lend(pool, header, payload),
            _ => Lent::Unable,
        }
    }

    fn expose(&mut self, peer: PeerId, slot: u32, buffer: Destination<'_>) -> Option<Key> {
        match self.routes[peer.index()] {
            Route::Network(index) => self.network(index).expose(peer, slot, buffer),
            _ => None,
        }
    }

    fn revoke(&mut self, peer: PeerId, slot: u32) -> bool {
        match self.routes[peer.index()] {
            Route::Network(index) => self.network(index).revoke(peer, slot),
            _ => false,
        }
    }

    fn offer(&mut self, peer: PeerId, slot: u32, buffer: Source<'_>) -> Option<Key> {
        match self.routes[peer.index()] {
            Route::Shm => self.shm.offer_buffer(peer, slot, buffer),
            Route::Loopback => self.loopback.offer(slot, buffer),
            Route::Network(_) | Route::None => None,
        }
    }

    fn prefers_pull(&mut self, peer: PeerId, len: usize) -> bool {
        self.shm.link(peer).is_none_or(|link| link.prefers_pull(len))
    }

    fn pull(&mut self, peer: PeerId, slot: u32, key: Key, buffer: Destination<'_>) -> Pull {
        match self.routes[peer.index()] {
            Route::Loopback => self.loopback.pull(key, buffer),
            Route::Network(_) => Pull::Failed,
            _ => self.shm.link(peer).map_or(Pull::Failed, |link| link.pull(slot, key, buffer)),
        }
    }

    fn part(&mut self, peer: PeerId, key: Key, rest: Range<usize>) -> Option<(Key, usize)> {
        self.shm.link(peer).map(|_| super::shm::part(key, rest))
    }

    fn deposit(&mut self, peer: PeerId, amount: [u32; 2]) -> bool {
        self.shm.link(peer).map(|link| link.our_deposit().add(amount)).is_some()
    }

    fn reclaim(&mut self, peer: PeerId, most: [u32; 2]) -> [u32; 2] {
        self.shm.link(peer).map_or([0; 2], |link| link.our_deposit().take(most))
    }

    fn draw(&mut self, peer: PeerId, most: [u32; 2]) -> [u32; 2] {
        self.shm.link(peer).map_or([0; 2], |link| link.their_deposit().take(most))
    }

    fn release(&mut self, peer: PeerId, slot: u32) -> Released {
        match self.routes[peer.index()] {
            Route::Shm => self.shm.release(peer, slot),
            Route::Loopback => self.loopback.release(slot),
            Route::Network(index) => self.network(index).release(peer, slot),
            Route::None => Released::Untaken,
        }
    }
}
