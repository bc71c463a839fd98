//! The `shm` transport: a private segment for each pair of processes on a host.
//!
//! Only links that are talking are polled. The others are *parked*: their peer, on its next write,
//! sends a byte down the socket that stands beside each segment and rings our doorbell. The socket
//! also wakes us from sleep, and its end tells us that the peer is gone.

mod chooser;
mod control;
mod deposit;
mod doorbell;
mod errand;
mod hints;
mod link;
mod overrides;
mod parcels;
mod reach;
mod segment;
mod selector;
mod setup;
mod single_copy;
mod windows;

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::Weak;
use std::time::{Duration, Instant};

pub(crate) use control::Standing;
use doorbell::OwnDoorbell;
use link::Link;
pub(crate) use link::Watched;
pub(crate) use overrides::hints_in_force;
pub(crate) use reach::{Copied, Copier, Errand, Mapped, Span, Uncopied};
use segment::RingSize;
pub(crate) use setup::ShmFacts;
use spinwire_engine::ring::CacheHints;
use spinwire_engine::wire::{Header, Key};
use spinwire_engine::{
    Destination, Lent, PeerId, Pull, Released, Sent, Sink, Source, Transport, Urgency,
};

use super::attaching::Attaching;
use super::{Carrier, Parting, Setup, TransportKind};
use crate::loans::Pool;
use crate::settings::{Settings, SingleCopy};
use crate::sys::{room_for, scheduler, table};

/// Polling this many idle links costs less than parking them would.
const ALWAYS_POLLED: usize = 2;

/// How often a sleeper looks whether a sender that owes its share of a copy has been stopped.
const HELPER_CHECK: Duration = Duration::from_millis(5);

pub(crate) struct Shm {
    links: Vec<Option<Box<Link>>>,
    polled: Vec<PeerId>,
    /// Our buffers that peers may be pulling, so that we could help.
    open_offers: usize,
    /// A pull has waited for its sender's share since the last request for waking.
    awaits_help: bool,
    /// Links that have ended, and whose ring is still to be emptied.
    hung_up: Vec<PeerId>,
    doorbell: OwnDoorbell,
    can_fence_peers: bool,
    single_copy: SingleCopy,
    hints: CacheHints,
    /// Proves our PID to peers. It is boxed so that its address holds.
    cookie: Box<u64>,
    unfinished: HashMap<PeerId, setup::Unfinished>,
    /// How many more ranks of the job might want a link.
    links_to_come: usize,
    mapped_bytes: usize,
    /// The rings that handshakes under way have offered.
    promises: Vec<Weak<RingSize>>,
}

impl Shm {
    pub fn new(
        config: &spinwire_engine::Config,
        settings: &Settings,
        cookie: u64,
    ) -> io::Result<Self> {
        Ok(Self {
            links: table(config.peer_slots() as usize, || None)?,
            polled: room_for(config.peer_slots() as usize)?,
            open_offers: 0,
            awaits_help: false,
            hung_up: room_for(config.peer_slots() as usize)?,
            doorbell: OwnDoorbell::new()?,
            can_fence_peers: scheduler::accept_remote_fences(),
            single_copy: settings.single_copy,
            hints: overrides::apply(&settings.cache_hints),
            cookie: Box::new(cookie),
            unfinished: HashMap::new(),
            links_to_come: config.size as usize - 1,
            mapped_bytes: 0,
            promises: Vec::new(),
        })
    }

    #[inline(always)]
    pub(super) fn link(&mut self, peer: PeerId) -> Option<&mut Link> {
        self.links.get_mut(peer.index())?.as_deref_mut()
    }

    #[inline(always)]
    pub(super) fn polls_only_rings(&self) -> bool {
        self.open_offers | self.hung_up.len() == 0 && !self.doorbell.has_rung()
    }

    /// The frames of `wanted`, or else of the first peer to send one, each waited for in up to
    /// `spins` polls. `None` means that a full poll is called for, as when another peer is talking.
    #[inline(always)]
    pub fn watch(
        &mut self,
        wanted: impl FnOnce() -> Option<PeerId>,
        spins: u32,
    ) -> Option<(PeerId, Watched<'_>)> {
        let peer = match self.polled[..] {
            [only] => only,
            _ => self.only_talker(wanted(), spins)?,
        };
        Some((peer, self.link(peer)?.watch(spins)))
    }

    #[inline(never)]
    fn only_talker(&self, wanted: Option<PeerId>, spins: u32) -> Option<PeerId> {
        let link = |peer: &PeerId| self.links[peer.index()].as_ref();
        let has_frame = |peer: &&PeerId| link(peer).is_some_and(|link| link.channel.has_frame());
        if let Some(wanted) = wanted {
            let is_alone = !self.polled.iter().any(|peer| *peer != wanted && has_frame(&peer));
            return (is_alone && link(&wanted)?.is_polled).then_some(wanted);
        }
        self.await_frame(spins);
        let mut talking = self.polled.iter().filter(has_frame);
        talking.next().copied().filter(|_| talking.next().is_none())
    }

    /// Says whether some link has a frame within so many polls.
    #[inline(always)]
    pub fn await_frame(&self, spins: u32) -> bool {
        let link = |peer: &PeerId| self.links[peer.index()].as_ref();
        (0..spins).any(|_| {
            let has_frame = self.polled.iter().filter_map(link).any(|it| it.channel.await_frame());
            if !has_frame {
                std::hint::spin_loop();
            }
            has_frame
        })
    }

    #[inline(never)]
    fn help_peers(&mut self) -> bool {
        let links = &mut self.links;
        let mut help = |peer: &PeerId| links[peer.index()].as_mut().is_some_and(|link| link.help());
        self.polled.iter().fold(false, |helped, peer| helped | help(peer))
    }

    #[cold]
    fn report_endings(&mut self, sink: &mut impl Sink) -> bool {
        self.hung_up.retain(|&peer| match &self.links[peer.index()] {
            Some(link) if link.channel.has_frame() => true,
            Some(link) => {
                sink.ended(peer, link.departure());
                false
            }
            None => false,
        });
        true
    }

    /// Whether a parked link has been written to since [`Self::clear_doorbell`].
    #[inline(always)]
    pub fn doorbell_has_rung(&self) -> bool {
        self.doorbell.has_rung()
    }

    /// Wakes a peer that sleeps, for something other than a frame.
    pub fn wake(&mut self, peer: PeerId) {
        self.link(peer).into_iter().for_each(|link| link.wake_peer());
    }

    /// Call it before looking at the sockets.
    pub fn clear_doorbell(&self) {
        self.doorbell.clear();
    }

    /// Whether part of a large payload has come through a ring since the last call.
    pub fn is_streaming(&mut self) -> bool {
        let links = &mut self.links;
        let mut has_moved =
            |peer: &PeerId| links[peer.index()].as_mut().is_some_and(|link| link.has_streamed());
        self.polled.iter().fold(false, |any, peer| any | has_moved(peer))
    }

    fn unpark(&mut self, peer: PeerId) {
        if let Some(link) = self.link(peer)
            && !std::mem::replace(&mut link.is_polled, true)
        {
            link.channel.attention().withdraw_request();
            link.was_used = true;
            self.polled.push(peer);
        }
    }

    /// Says whether there were bytes.
    fn read_socket(&mut self, peer: PeerId) -> bool {
        let Some(link) = self.link(peer) else { return false };
        let read = link.read_socket();
        if read.is_none() && !self.hung_up.contains(&peer) {
            self.hung_up.push(peer);
        }
        self.unpark(peer);
        read.is_some_and(|len| len > 0)
    }

    fn inspect_polled_links(&mut self) {
        let is_damaged =
            |peer: &&PeerId| self.links[peer.index()].as_mut().is_some_and(|link| link.inspect());
        self.hung_up.extend(self.polled.iter().filter(is_damaged));
    }

    fn park(&mut self, mut should_park: impl FnMut(&mut Link) -> bool) {
        let mut needs_fence = false;
        for peer in &self.polled {
            if let Some(link) = &mut self.links[peer.index()]
                && should_park(link)
            {
                link.is_polled = false;
                link.channel.attention().request_waking();
                needs_fence = true;
            }
        }
        if needs_fence && self.can_fence_peers && !scheduler::fence_peers() {
            self.stop_fencing_peers();
        }
        self.polled.retain(|peer| {
            let Some(link) = &mut self.links[peer.index()] else { return false };
            if !link.is_polled && link.channel.has_frame() {
                link.channel.attention().withdraw_request();
                link.is_polled = true;
            }
            link.is_polled
        });
    }

    /// A seccomp filter has taken `membarrier` away since we started.
    #[cold]
    fn stop_fencing_peers(&mut self) {
        self.can_fence_peers = false;
        self.links.iter().flatten().for_each(|link| link.channel.attention().require_fences());
        // Far longer than a peer's write can stay in its store buffer.
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The router polls it directly, as a [`Transport`].
impl Carrier for Shm {
    fn kind(&self) -> TransportKind {
        TransportKind::Shm
    }

    fn attaching(&mut self) -> Option<&mut dyn Attaching> {
        Some(self)
    }

    fn setup(&mut self) -> Option<&mut dyn Setup> {
        Some(self)
    }

    #[inline(always)]
    fn send(
        &mut self,
        peer: PeerId,
        header: Header,
        payload: Source<'_>,
        urgency: Urgency,
    ) -> Sent {
        Transport::send(self, peer, header, payload, urgency)
    }

    fn lend(&mut self, peer: PeerId, pool: &mut Pool, header: Header, payload: Source<'_>) -> Lent {
        self.link(peer).map_or(Lent::Unable, |link| link.lend(pool, header, payload))
    }

    fn offer(&mut self, peer: PeerId, slot: u32, buffer: Source<'static>) -> Option<Key> {
        let key = self.link(peer)?.offer(slot, buffer)?;
        self.open_offers += 1;
        self.unpark(peer);
        Some(key)
    }

    fn prefers_pull(&mut self, peer: PeerId, len: usize) -> bool {
        self.link(peer).is_none_or(|link| link.prefers_pull(len))
    }

    fn part(&mut self, key: Key, rest: Range<usize>) -> Option<(Key, usize)> {
        Some(single_copy::part(key, rest))
    }

    fn pull(&mut self, peer: PeerId, slot: u32, key: Key, buffer: Destination<'_>) -> Pull {
        let pull = self.link(peer).map_or(Pull::Failed, |link| link.pull(slot, key, buffer));
        self.awaits_help |= pull == Pull::Waiting;
        pull
    }

    fn release(&mut self, peer: PeerId, slot: u32) -> Released {
        let released = self.link(peer).and_then(|link| link.release(slot));
        self.open_offers -= usize::from(released.is_some());
        released.unwrap_or(Released::Untaken)
    }

    fn on_ready(&mut self, detail: u32) {
        self.read_socket(PeerId(detail));
    }

    /// Parks the links that have been silent since the last tick.
    fn on_tick(&mut self, _: Instant) {
        self.inspect_polled_links();
        if self.polled.len() > ALWAYS_POLLED {
            self.park(|link| !std::mem::take(&mut link.was_used) && !link.has_offers());
        }
    }

    fn deadline(&self) -> Option<Instant> {
        self.awaits_help.then(|| Instant::now() + HELPER_CHECK)
    }

    /// Parks every link that has no frame waiting.
    fn request_waking(&mut self) {
        self.awaits_help = false;
        self.inspect_polled_links();
        self.park(|_| true);
    }

    fn close(&mut self, peer: PeerId, parting: Parting) {
        if let Some(link) = self.links[peer.index()].take() {
            self.polled.retain(|&other| other != peer);
            self.hung_up.retain(|&other| other != peer);
            self.mapped_bytes -= link.mapped_bytes();
            self.open_offers -= link.close(parting);
        }
    }
}

/// On its own it serves the fast path: a peer that it has no link to seems to have a full one.
impl Transport for Shm {
    #[inline(always)]
    fn send(&mut self, peer: PeerId, header: Header, payload: Source<'_>, _: Urgency) -> Sent {
        match self.link(peer) {
            Some(link) => link.send(header, payload),
            None => Sent::Full,
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut arrived = false;
        for &peer in &self.polled {
            if let Some(Some(link)) = self.links.get_mut(peer.index()) {
                arrived |= link.poll(peer, sink);
            }
        }
        if self.open_offers | self.hung_up.len() != 0 && !arrived {
            arrived = self.help_peers();
        }
        if !self.hung_up.is_empty() {
            arrived |= self.report_endings(sink);
        }
        arrived
    }
}
