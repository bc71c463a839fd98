//! The engine's one transport: it hands each call to the carrier that has the peer's link.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use spinwire_engine::window::{Landing, Memory, Notice, Posted, Terms, Work};
use spinwire_engine::wire::{Header, Key};
use spinwire_engine::{
    Data, Departure, Destination, Lent, Outcome, PeerId, Pull, Released, Sent, Sink, Source,
    Transport, Urgency,
};

use super::attaching::{Attaching, Attachments};
use super::loopback::Loopback;
use super::shm::Shm;
use super::{Carrier, Parting, Setup, TransportKind, Undelivered, notices, ofi, tcp, verbs};
use crate::in_flight::InFlight;
use crate::loans::Pool;
use crate::peers::PeerTable;
use crate::settings::Settings;
use crate::sys::{Poller, table};

/// A carrier's number in a [`Token`](crate::sys::Token).
pub(super) const SHM: u8 = u8::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    None,
    Loopback,
    Shm,
    Network(u8),
}

/// How often accesses to mapped windows read the clock, to see whether the sockets are due.
pub(crate) struct Pace {
    /// At least 1 between calls.
    pub calls_left: u32,
    /// Since the sockets were last polled.
    pub readings: u32,
}

impl Pace {
    const EVERY_CALL: Self = Self { calls_left: 1, readings: 0 };
}

pub(crate) struct Router {
    /// The fast path uses it directly.
    pub shm: Shm,
    /// Whether anything but shared memory needs polling.
    polls_others: bool,
    /// The tick in which the sockets were last polled, or 0.
    sockets_polled_at: u64,
    pub pace: Pace,
    /// The table of links.
    routes: Vec<Route>,
    loopback: Loopback,
    networks: Vec<Box<dyn Carrier>>,
    /// Peers that the engine has asked for, and that have yet to be dialled.
    pub wanted: Vec<PeerId>,
    pub peers: PeerTable,
    /// Made for the first loan.
    pub loans: Option<Pool>,
    /// Links that are ended as lost are still to deliver what was sent.
    pub is_aborting: bool,
    pub attachments: Attachments,
}

/// Calls a method of the carrier at a route, if there is one. Only networks cost an indirect call.
macro_rules! on_route {
    ($router:ident, $route:expr, $method:ident($($argument:expr),*)) => {
        match $route {
            Route::None => None,
            Route::Shm => Some(Carrier::$method(&mut $router.shm, $($argument),*)),
            Route::Loopback => {
                $router.polls_others = true;
                Some(Carrier::$method(&mut $router.loopback, $($argument),*))
            }
            Route::Network(index) => {
                $router.polls_others = true;
                Some(Carrier::$method(&mut *$router.networks[usize::from(index)], $($argument),*))
            }
        }
    };
}

/// [`on_route`] for a method whose first argument is the peer.
macro_rules! on_link {
    ($router:ident, $method:ident($peer:expr $(, $argument:expr)*)) => {
        on_route!($router, $router.routes[$peer.index()], $method($peer $(, $argument)*))
    };
}

impl Router {
    /// Making a network is cheap, and has no side effect.
    pub fn new(
        config: &spinwire_engine::Config,
        settings: &Settings,
        poller: &Arc<Poller>,
        cookie: u64,
    ) -> io::Result<Self> {
        Ok(Self {
            shm: Shm::new(config, settings, cookie)?,
            polls_others: false,
            sockets_polled_at: 0,
            pace: Pace::EVERY_CALL,
            routes: table(config.peer_slots() as usize, || Route::None)?,
            loopback: Loopback::new(config.request_slots()),
            networks: vec![
                Box::new(tcp::Tcp::new(0, poller, settings, config.peer_slots())),
                Box::new(ofi::Ofi::new(1, poller, settings, config.peer_slots())),
                Box::new(verbs::Verbs::new(2, poller, settings, config)),
            ],
            wanted: Vec::new(),
            peers: PeerTable::new(config)?,
            loans: None,
            is_aborting: false,
            attachments: Attachments::default(),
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
        on_route!(self, self.route_of(kind), setup()).flatten()
    }

    /// The part of a peer's carrier that reaches windows, if it has one.
    pub fn attaching(&mut self, peer: PeerId) -> Option<&mut dyn Attaching> {
        on_route!(self, self.routes[peer.index()], attaching()).flatten()
    }

    pub fn for_each_attaching(&mut self, mut call: impl FnMut(&mut dyn Attaching)) {
        self.for_each(|carrier| {
            if let Some(attaching) = carrier.attaching() {
                call(attaching);
            }
        });
    }

    /// Links the endpoint to itself, and gives the payload limit.
    pub fn open_loopback(&mut self, peer: PeerId) -> Result<usize, String> {
        self.loopback.open(peer)
    }

    /// Sends the peer's frames by a carrier that has a link to it.
    pub fn assign(&mut self, peer: PeerId, kind: TransportKind) {
        self.routes[peer.index()] = self.route_of(kind);
    }

    /// Calls every carrier, after which any of them may want polling.
    pub fn for_each(&mut self, mut call: impl FnMut(&mut dyn Carrier)) {
        self.polls_others = true;
        call(&mut self.shm);
        call(&mut self.loopback);
        self.networks.iter_mut().for_each(|network| call(&mut **network));
    }

    fn carriers(&self) -> impl Iterator<Item = &dyn Carrier> {
        let local: [&dyn Carrier; 2] = [&self.shm, &self.loopback];
        local.into_iter().chain(self.networks.iter().map(|network| &**network))
    }

    pub fn on_ready(&mut self, carrier: u8, detail: u32) {
        let route = if carrier == SHM { Route::Shm } else { Route::Network(carrier) };
        on_route!(self, route, on_ready(detail));
    }

    /// Ends every link behind the engine's back. Afterwards nothing touches any buffer.
    pub fn cut_all(&mut self) {
        for peer in (0..self.routes.len() as u32).map(PeerId) {
            on_link!(self, close(peer, Parting::Cut));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.carriers().filter_map(Carrier::deadline).min()
    }

    pub fn is_lingering(&self) -> bool {
        self.carriers().any(Carrier::is_lingering)
    }

    pub fn undelivered(&self) -> Vec<Undelivered> {
        self.carriers().flat_map(Carrier::undelivered).collect()
    }

    #[inline(always)]
    pub fn sockets_polled_at(&self) -> u64 {
        self.sockets_polled_at
    }

    /// Call it just before polling the sockets.
    pub fn note_socket_poll(&mut self, tick: u64) {
        (self.sockets_polled_at, self.pace) = (tick, Pace::EVERY_CALL);
        self.shm.clear_doorbell();
    }

    /// Has the next call poll the sockets, instead of the first one in the next tick.
    pub fn request_socket_poll(&mut self) {
        (self.sockets_polled_at, self.pace) = (0, Pace::EVERY_CALL);
    }

    /// See [`Carrier::prefers_queueing`].
    pub fn prefers_queueing(&self, peer: PeerId) -> bool {
        let Route::Network(index) = self.routes[peer.index()] else { return false };
        self.networks[usize::from(index)].prefers_queueing()
    }

    /// Whether polling would only look for frames in shared memory.
    #[inline(always)]
    pub fn polls_only_rings(&self) -> bool {
        !self.polls_others && self.shm.polls_only_rings()
    }

    #[inline(never)]
    fn send_by_other(
        &mut self,
        peer: PeerId,
        header: Header,
        payload: Source<'_>,
        urgency: Urgency,
    ) -> Sent {
        on_link!(self, send(peer, header, payload, urgency)).unwrap_or(Sent::Full)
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

#[allow(unsafe_code)]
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
            None => self.send_by_other(peer, header, payload, urgency),
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        Transport::poll(&mut self.shm, sink) | (self.polls_others && self.poll_others(sink))
    }

    fn flush(&mut self, sink: &mut impl Sink) {
        if self.polls_others {
            self.networks.iter_mut().for_each(|network| network.flush(sink));
        }
    }

    fn connect(&mut self, peer: PeerId) {
        self.wanted.push(peer);
        self.request_socket_poll();
    }

    fn close(&mut self, peer: PeerId, departure: Departure) {
        let rank = self.peers.record(peer).rank;
        let parting = match departure {
            Departure::Closed => Parting::Close(rank),
            Departure::Lost if self.is_aborting => Parting::Abort(rank),
            Departure::Lost => Parting::Cut,
            _ => Parting::Expel,
        };
        self.peers.record(peer).failure = on_link!(self, failure(peer)).flatten();
        on_link!(self, close(peer, parting));
        self.routes[peer.index()] = Route::None;
        self.attachments.forget_peer(peer);
        self.peers.note_departure(peer, departure);
        self.request_socket_poll();
    }

    fn send_data(&mut self, peer: PeerId, data: Data<'_>) -> usize {
        // SAFETY: the engine keeps a send's buffer until `release` or `close`.
        let data = data.with_bytes(unsafe { InFlight::new(data.bytes).source() });
        on_link!(self, send_data(peer, data)).unwrap_or(0)
    }

    fn lend(&mut self, peer: PeerId, header: Header, payload: Source<'_>) -> Lent {
        let Some(pool) = &mut self.loans else { return Lent::Unable };
        on_link!(self, lend(peer, pool, header, payload)).unwrap_or(Lent::Unable)
    }

    fn expose(&mut self, peer: PeerId, slot: u32, buffer: Destination<'_>) -> Option<Key> {
        // SAFETY: the engine keeps an exposed buffer until `revoke`, `release` or `close`.
        let buffer = unsafe { InFlight::new(buffer).destination() };
        on_link!(self, expose(peer, slot, buffer))?
    }

    fn revoke(&mut self, peer: PeerId, slot: u32) -> bool {
        on_link!(self, revoke(peer, slot)).unwrap_or(false)
    }

    fn offer(&mut self, peer: PeerId, slot: u32, buffer: Source<'_>) -> Option<Key> {
        // SAFETY: the engine keeps an offered buffer until `release` or `close`.
        let buffer = unsafe { InFlight::new(buffer).source() };
        on_link!(self, offer(peer, slot, buffer))?
    }

    fn prefers_pull(&mut self, peer: PeerId, len: usize) -> bool {
        on_link!(self, prefers_pull(peer, len)).unwrap_or(true)
    }

    fn pull(&mut self, peer: PeerId, slot: u32, key: Key, buffer: Destination<'_>) -> Pull {
        on_link!(self, pull(peer, slot, key, buffer)).unwrap_or(Pull::Failed)
    }

    fn part(&mut self, peer: PeerId, key: Key, rest: Range<usize>) -> Option<(Key, usize)> {
        on_route!(self, self.routes[peer.index()], part(key, rest))?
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

    fn may_release(&mut self, peer: PeerId, slot: u32) -> bool {
        on_link!(self, may_release(peer, slot)).unwrap_or(true)
    }

    fn stop_landing(&mut self, peer: PeerId) -> bool {
        on_link!(self, stop_landing(peer)).unwrap_or(true)
    }

    fn post(&mut self, peer: PeerId, lane: u32, slot: u32, offset: u64, work: Work<'_>) -> Posted {
        let is_revoked = self.attachments.is_revoked(lane);
        let Some(carrier) = self.attaching(peer) else { return Posted::Unable };
        let work = match work {
            Work::Leave => {
                // Without its notice, the target goes on guarding against this origin.
                let has_strays = carrier.has_strays(lane);
                carrier.abandon(lane);
                return if has_strays { Posted::Revoked } else { Posted::Unable };
            }
            _ if is_revoked => return Posted::Revoked,
            // SAFETY: the engine keeps an access's buffer until `landing`, `leave_lane` or `close`.
            Work::Write(bytes) => Work::Write(unsafe { InFlight::new(bytes).source() }),
            // SAFETY: as above.
            Work::Read(room) => Work::Read(unsafe { InFlight::new(room).destination() }),
            Work::Signal(value) => Work::Signal(value),
            Work::Atomic(update) => Work::Atomic(update),
            Work::Drain => Work::Drain,
        };
        carrier.post(lane, slot, offset, work)
    }

    fn landing(&mut self, peer: PeerId, lane: u32, slot: u32) -> Landing {
        self.attaching(peer).map_or(Landing::Failed, |carrier| carrier.landing(lane, slot))
    }

    fn leave_lane(&mut self, peer: PeerId, lane: u32, slot: u32) -> bool {
        self.attaching(peer).is_none_or(|carrier| carrier.leave_lane(lane, slot))
    }

    fn on_notice(
        &mut self,
        peer: PeerId,
        window: u64,
        ours: Option<Memory>,
        notice: &Notice,
    ) -> Result<Terms, Outcome> {
        notices::answer(self, peer, window, ours, notice)
    }

    fn release(&mut self, peer: PeerId, slot: u32) -> Released {
        on_link!(self, release(peer, slot)).unwrap_or(Released::Untaken)
    }
}
