//! InfiniBand and RoCE, through libibverbs. `docs/verbs.md` describes the protocols.

mod abi;
mod budget;
mod bulk;
mod context;
mod costs;
mod device;
mod ending;
mod history;
mod hold;
mod lane;
mod library;
mod link;
mod mailbox;
mod objects;
mod path;
mod pinned;
mod polling;
mod queue_pair;
mod rail;
mod rails;
mod receive;
mod sender;
mod setup;
mod windows;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use abi::Wc;
use bulk::HeldBuffer;
use context::DeviceContext;
use device::Device;
pub(crate) use device::probe;
use link::Link;
pub(crate) use pinned::Pinned;
use pinned::Pins;
use spinwire_engine::wire::{Header, Key};
use spinwire_engine::{Data, Destination, PeerId, Released, Sent, Sink, Source, Urgency};
use zerocopy::FromZeros;

use super::attaching::Attaching;
use super::{Carrier, Parting, Setup, TransportKind, Undelivered};
use crate::message::Rank;
use crate::settings::Settings;
use crate::sys::{Poller, Token};

// The top bits of a token's detail. Without them it is the place of the peer whose socket is ready.
const CONTEXT: u32 = 1 << 31;
const CLOSING: u32 = 1 << 30;
const RAILS: u32 = 1 << 29;

/// How often rails that await a completion are checked for a device that is stuck or gone.
const RAIL_CHECK: Duration = Duration::from_millis(100);

/// Nothing is loaded, opened or sized until a peer needs it.
pub(crate) struct Verbs {
    // In the order in which they must be dropped: the device stops before memory is deregistered.
    links: Vec<Option<Box<Link>>>,
    windows: windows::Windows,
    /// Closed links that have frames yet to deliver.
    closing: Vec<(Box<Link>, Rank)>,
    /// What closed links were given up with.
    given_up: Vec<Undelivered>,
    /// By slot, with the peer whose link uses it.
    held_buffers: Vec<(PeerId, Option<HeldBuffer>)>,
    pins: Pins,
    /// One for each device that has links. A place is reused.
    contexts: Vec<Option<DeviceContext>>,
    /// They stay open even while they have no links.
    devices: Vec<Arc<Device>>,
    /// One for each device that has had an extra rail.
    rail_channels: Vec<Arc<objects::Channel>>,
    trials: HashMap<PeerId, setup::Trial>,
    history: history::History,
    site: path::Site,
    /// The setting, unless it is `auto`.
    register_from: Option<usize>,
    /// The links that are looked at in every round.
    attended: Vec<PeerId>,
    /// The links whose requests may yet fail.
    watched: Vec<PeerId>,
    /// The links whose rings we have opened.
    ringed: Vec<PeerId>,
    arrivals: [Wc; 32],
    config: spinwire_engine::Config,
    close_timeout: Duration,
    poller: Arc<Poller>,
    network: u8,
}

impl Verbs {
    /// `network` is its number in a [`Token`].
    pub fn new(
        network: u8,
        poller: &Arc<Poller>,
        settings: &Settings,
        config: &spinwire_engine::Config,
    ) -> Self {
        Self {
            links: Vec::new(),
            windows: Default::default(),
            closing: Vec::new(),
            given_up: Vec::new(),
            held_buffers: Vec::new(),
            pins: Pins::new(),
            contexts: Vec::new(),
            devices: Vec::new(),
            rail_channels: Vec::new(),
            trials: HashMap::new(),
            history: Default::default(),
            site: path::Site::new(settings),
            register_from: settings.verbs_register_from.0.map(|bytes| bytes as usize),
            attended: Vec::new(),
            watched: Vec::new(),
            ringed: Vec::new(),
            arrivals: FromZeros::new_zeroed(),
            config: *config,
            close_timeout: settings.close_timeout.unwrap_or(Duration::MAX),
            poller: poller.clone(),
            network,
        }
    }

    fn token(&self, detail: u32) -> Token {
        Token::Carrier { carrier: self.network, detail }
    }

    /// Uses a link, and notes whatever that has left to do.
    #[inline(always)]
    fn with_link<T>(
        &mut self,
        peer: PeerId,
        action: impl FnOnce(&mut Link, &Pins, &mut [(PeerId, Option<HeldBuffer>)]) -> T,
    ) -> Option<T> {
        let link = self.links.get_mut(peer.index())?.as_deref_mut()?;
        let result = action(link, &self.pins, &mut self.held_buffers);
        polling::enlist(link, &mut self.attended, &mut self.watched);
        Some(result)
    }

    /// Spare requests may have been added since the table was made.
    fn make_room_for(&mut self, slot: u32) {
        let len = self.held_buffers.len().max(slot as usize + 1);
        self.held_buffers.resize_with(len, || (PeerId(0), None));
    }

    fn remove_link(&mut self, peer: PeerId) -> Option<Box<Link>> {
        let mut link = self.links.get_mut(peer.index())?.take()?;
        for list in [&mut self.attended, &mut self.watched, &mut self.ringed] {
            list.retain(|&other| other != peer);
        }
        // Rails carry only operations that have not ended, and those end with the link.
        link.rails = None;
        let context = self.contexts[link.context].as_mut()?;
        context.forget(link.sender.pair.number);
        link.early.drain(..).for_each(|arrival| _ = context.recycle(arrival.buffer));
        Some(link)
    }

    /// Stops the device's work for a link, and frees its memory.
    fn destroy(&mut self, link: Link) {
        link.sender.pair.halt();
        let place = &mut self.contexts[link.context];
        if let Some(context) = place {
            context.bury(link.sender.pair);
        }
        place.take_if(|context| context.users == 0);
    }

    fn finish_closing(&mut self) {
        for at in (0..self.closing.len()).rev() {
            if self.closing[at].0.has_delivered() {
                let (link, rank) = self.closing.swap_remove(at);
                self.given_up.extend(link.undelivered(rank).filter(|left| left.is_cut_off));
                self.destroy(*link);
            }
        }
    }
}

impl Carrier for Verbs {
    fn kind(&self) -> TransportKind {
        TransportKind::Verbs
    }

    fn attaching(&mut self) -> Option<&mut dyn Attaching> {
        Some(self)
    }

    fn setup(&mut self) -> Option<&mut dyn Setup> {
        Some(self)
    }

    fn send(
        &mut self,
        peer: PeerId,
        header: Header,
        payload: Source<'_>,
        urgency: Urgency,
    ) -> Sent {
        self.with_link(peer, |link, _, _| link.send(header, payload, urgency)).unwrap_or(Sent::Full)
    }

    fn send_data(&mut self, peer: PeerId, data: Data<'static>) -> usize {
        self.make_room_for(data.slot);
        let sent = self.with_link(peer, |link, pins, held_buffers| {
            let (user, held) = &mut held_buffers[data.slot as usize];
            *user = peer;
            link.send_data(pins, held, data)
        });
        sent.unwrap_or(0)
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        self.poll_once(sink)
    }

    fn flush(&mut self, _: &mut dyn Sink) {
        for peer in &self.attended {
            if let Some(link) = &mut self.links[peer.index()] {
                link.post_waiting();
            }
        }
    }

    fn close(&mut self, peer: PeerId, parting: Parting) {
        self.windows.forget_peer(peer);
        let Some(mut link) = self.remove_link(peer) else { return };
        let is_lent = |(user, held): &(PeerId, Option<HeldBuffer>)| *user == peer && held.is_some();
        if let Some(rank) = parting.recipient() {
            if let Parting::Close(_) = parting {
                link.say_farewell();
            }
            if self.held_buffers.iter().any(is_lent) {
                // Taking back a buffer that the peer may write means halting the link first.
                if !link.await_delivery(self.close_timeout) {
                    self.given_up.extend(link.undelivered(rank));
                }
            } else if !link.has_delivered() {
                link.side_socket
                    .as_ref()
                    .inspect(|side_socket| _ = side_socket.socket.watch(self.token(CLOSING)));
                return self.closing.push((link, rank));
            }
        }
        self.destroy(*link);
        self.held_buffers
            .iter_mut()
            .filter(|entry| is_lent(entry))
            .for_each(|entry| entry.1 = None);
    }

    fn expose(&mut self, peer: PeerId, slot: u32, buffer: Destination<'static>) -> Option<Key> {
        self.make_room_for(slot);
        let (held, key) =
            self.with_link(peer, |link, pins, _| link.expose(pins, slot, buffer))??;
        self.held_buffers[slot as usize] = (peer, Some(held));
        Some(key)
    }

    fn revoke(&mut self, peer: PeerId, slot: u32) -> bool {
        let revoked = self.with_link(peer, |link, _, held_buffers| {
            held_buffers[slot as usize].1.take_if(|held| link.revoke(held))
        });
        revoked.flatten().is_some()
    }

    fn may_release(&mut self, peer: PeerId, slot: u32) -> bool {
        let asked = self.with_link(peer, |link, _, held_buffers| {
            Some(link.may_release(held_buffers.get_mut(slot as usize)?.1.as_mut()?))
        });
        asked.flatten().unwrap_or(true)
    }

    fn release(&mut self, peer: PeerId, slot: u32) -> Released {
        self.with_link(peer, |link, _, held_buffers| {
            held_buffers.get_mut(slot as usize)?.1.take().map(|held| link.release(held))
        });
        Released::Untaken
    }

    fn register(&mut self, pinned: &Arc<Pinned>) {
        self.pins.add(pinned, &self.devices);
    }

    fn failure(&self, peer: PeerId) -> Option<String> {
        let link = self.links.get(peer.index())?.as_ref()?;
        Some(format!("{} on the path {}", link.sender.fault?, link.path))
    }

    fn wants_polling(&self) -> bool {
        self.contexts.iter().any(Option::is_some)
    }

    fn on_ready(&mut self, detail: u32) {
        if detail & CONTEXT != 0 {
            self.hear_context((detail & !CONTEXT) as usize);
        } else if detail == RAILS {
            self.rail_channels.iter().for_each(|channel| while channel.next_event().is_some() {});
        } else if detail == CLOSING {
            let side_sockets =
                self.closing.iter_mut().filter_map(|(link, _)| link.side_socket.as_mut());
            side_sockets.for_each(|side_socket| side_socket.listen());
        } else {
            self.with_link(PeerId(detail), |link, _, _| {
                link.side_socket.as_mut().map(|line| line.listen())
            });
        }
    }

    fn on_tick(&mut self, now: Instant) {
        self.windows.reap();
        self.tidy(now);
    }

    fn deadline(&self) -> Option<Instant> {
        // These states last for a round trip, and not all of them end with a completion.
        let nap = |link: &Link| match link.may_use_ring() || link.is_ending() {
            true => Some(Duration::from_millis(1)),
            false => link.has_busy_rails().then_some(RAIL_CHECK),
        };
        let links = self.attended.iter().filter_map(|peer| self.links[peer.index()].as_deref());
        let lanes = self.windows.is_busy().then_some(Duration::from_millis(1));
        links.filter_map(nap).chain(lanes).min().map(|nap| Instant::now() + nap)
    }

    fn request_waking(&mut self) {
        self.arm();
    }

    fn is_lingering(&self) -> bool {
        !self.closing.is_empty()
    }

    fn undelivered(&self) -> Vec<Undelivered> {
        let lingering = self.closing.iter().filter_map(|(link, rank)| link.undelivered(*rank));
        self.given_up.iter().copied().chain(lingering).collect()
    }
}
