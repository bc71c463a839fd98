//! The `ofi` transport: any fabric that the system's libfabric has a provider for.
//!
//! All links share one `FI_EP_RDM` endpoint (`port`). Each numbers its frames and keeps them until
//! they are acknowledged (`outbox`). Most providers work only inside calls, so a frame that is not
//! confirmed soon is also written to the link's socket (`side_socket`), and the receiver takes
//! whichever copy comes first (`link`). Large payloads are not copied (`handover`).

mod context;
mod frame;
mod guard;
mod handover;
mod library;
mod link;
mod links;
mod outbox;
mod port;
mod provider;
mod setup;
mod side_socket;
mod windows;

use std::sync::Arc;
use std::time::{Duration, Instant};

use context::OPERATIONS;
use frame::kind;
use handover::ANSWER_TIME;
use link::{Link, Stage};
use links::Links;
use outbox::Room;
use port::{Port, Purpose};
use provider::Wish;
pub(crate) use provider::{JobId, probe};
use rustix::event::epoll::EventFlags;
use spinwire_engine::wire::Header;
use spinwire_engine::{Data, Departure, PeerId, Released, Sent, Sink, Source, Urgency};

use super::attaching::Attaching;
use super::delivery::Limits;
use super::{Carrier, Parting, Setup, TransportKind, Undelivered};
use crate::settings::{Devices, Settings};
use crate::sys::{Poller, Token, stream};

/// The token of the provider's descriptor. A socket's is its link's number.
const PROVIDER: u32 = u32::MAX;

/// The longest sleep while there is work that no descriptor would announce.
const NAP: Duration = Duration::from_millis(1);
/// The same, while the provider only has to repeat frames that are already safe.
const LONG_NAP: Duration = Duration::from_millis(10);

/// A piece that takes longer may be waiting for this core, or for a frame in the socket.
const SLOW_PIECE: Duration = Duration::from_micros(400);

/// Providers take their time over a first message.
const SHORTEST_TRIAL: Duration = Duration::from_secs(5);

/// Providers remember every peer, so a context is replaced once this many have left.
const MOST_DEPARTURES: u32 = 1024;

pub(crate) struct Ofi {
    /// Open while any link needs it. It must be dropped before the links, whose memory it uses.
    port: Option<Port>,
    links: Links,
    windows: windows::Windows,
    /// What the port was opened for.
    wish: Option<Wish>,
    departures: u32,
    is_cluttered: bool,
    deadline: Option<Instant>,
    limits: Limits,
    /// What closed links held when their hosts went silent.
    cut_off: Vec<Undelivered>,
    places: usize,
    trial_time: Duration,
    /// Whether any trial has passed, once there has been one.
    has_worked: Option<bool>,
    devices: Devices,
    poller: Arc<Poller>,
    network: u8,
}

impl Ofi {
    /// Loads nothing and opens nothing.
    pub fn new(network: u8, poller: &Arc<Poller>, settings: &Settings, places: u32) -> Self {
        Self {
            port: None,
            links: Links::default(),
            windows: Default::default(),
            wish: None,
            departures: 0,
            is_cluttered: false,
            deadline: None,
            limits: Limits::new(settings),
            cut_off: Vec::new(),
            places: places as usize,
            trial_time: settings.handshake_timeout.max(SHORTEST_TRIAL),
            has_worked: None,
            devices: settings.ofi_device.clone(),
            poller: poller.clone(),
            network,
        }
    }

    fn token(&self, detail: u32) -> Token {
        Token::Carrier { carrier: self.network, detail }
    }

    fn with_link<T>(
        &mut self,
        peer: PeerId,
        action: impl FnOnce(&mut Link, &mut Port) -> T,
    ) -> Option<T> {
        Some(action(self.links.rouse_peer(peer)?, self.port.as_mut()?))
    }

    fn run_provider(&mut self) -> bool {
        let Self { port: Some(port), links, windows, .. } = self else { return false };
        port.progress(|inbox, completion| match completion.purpose {
            Purpose::Access { lane, index } => {
                windows.complete(lane, index.into(), completion.result.is_ok())
            }
            _ => links.complete(inbox, completion),
        })
    }

    /// Serves each busy link once, and says whether anything happened.
    fn serve(&mut self, sink: &mut dyn Sink, may_begin: bool) -> bool {
        let (mut moved, mut index) = (self.run_provider(), 0);
        while let Some(&number) = self.links.busy.get(index) {
            let Some(link) = self.links.get(number) else { break };
            if std::mem::take(&mut link.is_cut_off) {
                link.end(sink, Departure::Lost);
                moved = true;
            }
            match (link.stage, &mut self.port) {
                (Stage::Open | Stage::Ended, Some(port)) => {
                    moved |= link.receive(port, sink, may_begin);
                    if !link.new_keys.is_empty() {
                        self.windows.take_keys(link);
                    }
                    moved |= link.is_draining();
                    moved |= link.hand_over(port, sink, may_begin);
                    moved |= link.stage == Stage::Open && link.transmit(port, sink);
                }
                (Stage::Lingering { .. }, _) => linger(link),
                _ => {}
            }
            if link.has_work() {
                index += 1;
                continue;
            }
            link.is_busy = false;
            self.links.busy.swap_remove(index);
            self.retire(number);
        }
        moved
    }

    /// Frees a link if nothing needs it any more, and the port with the last one.
    fn retire(&mut self, number: u32) {
        let Some(link) = self.links.get(number).filter(|link| link.stage == Stage::Over) else {
            return;
        };
        if link.in_flight + link.stranded == 0 {
            self.port.iter_mut().for_each(|port| port.context.deregister(link.region));
            self.links.remove(number);
        }
        if self.links.iter().all(|link| link.stage == Stage::Over) {
            self.close_port();
        }
        let held =
            |link: &Link| link.stranded + link.in_flight * u32::from(link.stage == Stage::Over);
        self.is_cluttered = self.departures >= MOST_DEPARTURES
            || self.windows.is_cluttered()
            || self.links.iter().map(held).sum::<u32>() as usize >= OPERATIONS / 4;
    }

    /// Afterwards the provider holds nothing.
    fn close_port(&mut self) {
        if let Some(port) = self.port.take() {
            port.context.wait_descriptor().inspect(|descriptor| self.poller.forget(descriptor));
            let _guard = guard::Guard::new();
            drop(port);
        }
        (self.departures, self.is_cluttered) = (0, false);
        self.windows.forget_context();
        for number in self.links.numbers() {
            match self.links.rouse(number) {
                Some(link) if link.stage == Stage::Over => drop(self.links.remove(number)),
                Some(link) => link.forget_context(),
                None => {}
            }
        }
    }

    /// Replaces the context, which is the only way to make a provider let go. No frame is lost.
    #[cold]
    fn renew(&mut self) {
        self.close_port();
        self.port = self.wish.as_ref().and_then(|wish| Port::open(wish, self.places).ok());
        self.port.iter_mut().for_each(|port| self.windows.move_to(port, &mut self.links));
        for number in self.links.numbers() {
            let Some(link) = self.links.get(number) else { continue };
            // No link may take the old context's addresses to a port that is opened later.
            let port = self.port.as_mut();
            if link.stage == Stage::Connecting {
                // After our trial the peer may already be using the link, so it cannot start again.
                if !link.has_passed_trial || port.is_none_or(|port| link.move_to(port).is_err()) {
                    link.stage = Stage::Ended;
                }
            } else if link.stage == Stage::Open
                && port.is_none_or(|port| link.move_to(port).is_err())
            {
                link.cut_off();
            }
        }
    }

    /// Stays while a new piece moves, so that the peer's operation need not wait for our next call.
    #[inline(never)]
    fn see_pieces_through(&mut self, sink: &mut dyn Sink) -> bool {
        let (started, mut moved) = (Instant::now(), false);
        while self.links.iter_busy().any(Link::is_worth_staying_for) {
            let spent = started.elapsed();
            // Two peers may each have a piece for the other, but this call must end.
            let has_served = self.serve(sink, spent < ANSWER_TIME);
            moved |= has_served;
            let is_slow = spent >= if has_served { ANSWER_TIME } else { SLOW_PIECE };
            if is_slow && self.links.iter_busy().any(Link::is_engaged) {
                self.port.iter_mut().for_each(Port::doze);
            }
        }
        let count = self.links.busy.len();
        let is_stalled = |index: usize| {
            let link = self.links.get(self.links.busy[index]);
            link.is_some_and(|link| link.is_engaged() && link.is_stalled())
        };
        let must_renew = (0..count).any(is_stalled);
        if must_renew {
            self.renew();
        }
        moved | must_renew
    }
}

fn linger(link: &mut Link) {
    link.write_backlog();
    let is_written = !link.is_backlogged();
    let is_done = link.side_socket.as_mut().is_none_or(|side_socket| {
        side_socket.discard();
        side_socket.has_ended || (is_written && side_socket.unacknowledged() == 0)
    });
    let is_abort = matches!(link.stage, Stage::Lingering { says_goodbye: false, .. });
    if is_done || is_abort && link.undelivered(false).is_none() {
        (link.stage, link.side_socket) = (Stage::Over, None);
    }
}

impl Carrier for Ofi {
    fn kind(&self) -> TransportKind {
        TransportKind::Ofi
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
        let sent = self.with_link(peer, |link, port| link.send(port, header, payload, urgency));
        sent.unwrap_or(Sent::Full)
    }

    fn prefers_queueing(&self) -> bool {
        true
    }

    fn send_data(&mut self, peer: PeerId, data: Data<'static>) -> usize {
        self.with_link(peer, |link, port| link.send_data(port, data)).unwrap_or(0)
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        let mut moved = self.serve(sink, true);
        if self.links.iter_busy().any(Link::is_engaged) {
            moved |= self.see_pieces_through(sink);
        }
        if self.is_cluttered && self.links.iter().all(|link| link.stage != Stage::Connecting) {
            self.renew();
        }
        moved
    }

    fn close(&mut self, peer: PeerId, parting: Parting) {
        if self.forget_windows_of(peer)
            | self.links.rouse_peer(peer).is_some_and(|link| link.is_engaged())
        {
            self.renew();
        }
        let Some(link) = self.links.detach(peer) else { return };
        self.port.iter_mut().for_each(|port| link.return_buffers(&mut port.inbox));
        self.departures += 1;
        if let Some(rank) = parting.recipient().filter(|_| link.stage == Stage::Open) {
            let says_goodbye = matches!(parting, Parting::Close(_));
            if says_goodbye {
                link.push(kind::GOODBYE, Header::default(), Source::EMPTY, Room::Reserved);
            }
            // The kernel delivers these even after the provider and the process have gone.
            link.copy_to_socket();
            link.stage = Stage::Lingering { says_goodbye, rank, since: Instant::now() };
            linger(link);
        } else {
            (link.stage, link.side_socket) = (Stage::Over, None);
        }
        let number = link.ours.link;
        self.retire(number);
    }

    fn may_release(&mut self, peer: PeerId, slot: u32) -> bool {
        self.links.rouse_peer(peer).is_none_or(|link| link.forget_piece_of(slot))
    }

    fn stop_landing(&mut self, peer: PeerId) -> bool {
        self.with_link(peer, Link::decline_piece).unwrap_or(true)
    }

    fn release(&mut self, peer: PeerId, slot: u32) -> Released {
        if !self.may_release(peer, slot) {
            self.renew();
            self.may_release(peer, slot);
        }
        Released::Untaken
    }

    fn wants_polling(&self) -> bool {
        self.port.is_some() || !self.links.busy.is_empty()
    }

    fn on_ready(&mut self, detail: u32) {
        if let Some(side_socket) =
            self.links.rouse(detail).and_then(|link| link.side_socket.as_mut())
        {
            side_socket.may_be_readable = true;
        }
    }

    fn on_tick(&mut self, now: Instant) {
        if self.port.is_none() && self.links.busy.is_empty() || !self.limits.is_check_due(now) {
            return;
        }
        for number in self.links.numbers() {
            let side_socket = self.links.get(number).and_then(|link| link.side_socket.as_mut());
            if side_socket.is_some_and(|side_socket| side_socket.check_host(&self.limits, now)) {
                self.cut_off
                    .extend(self.links.rouse(number).and_then(|link| link.undelivered(true)));
            }
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let nap = |link: &Link| match link.stage {
            Stage::Lingering { since, .. } => Some(stream::linger_interval(since)),
            _ => link.has_work().then_some(NAP),
        };
        let nap = self.links.iter_busy().filter_map(nap).min().map(|nap| Instant::now() + nap);
        let check = self.port.is_some().then_some(self.limits.check_at);
        [nap, self.deadline, check].into_iter().flatten().min()
    }

    fn request_waking(&mut self) {
        let token = self.token(PROVIDER);
        self.deadline = None;
        let Some(port) = &mut self.port else { return };
        port.post_buffers();
        // The descriptor may stay readable until the next `may_sleep`, so it reports only once.
        let once = EventFlags::IN | EventFlags::ONESHOT;
        let is_armed = port.context.may_sleep()
            && (port.context.wait_descriptor())
                .is_some_and(|descriptor| self.poller.watch_for(descriptor, token, once).is_ok());
        let needs_calls = |link: &Link| match link.stage {
            Stage::Connecting => Some(NAP),
            Stage::Open if link.in_flight > 0 => Some(LONG_NAP),
            _ => None,
        };
        let is_armed = is_armed && !self.windows.is_busy();
        let nap =
            if is_armed { self.links.iter().filter_map(needs_calls).min() } else { Some(NAP) };
        self.deadline = nap.map(|nap| Instant::now() + nap);
    }

    fn is_lingering(&self) -> bool {
        self.links.iter_busy().any(|link| matches!(link.stage, Stage::Lingering { .. }))
    }

    fn undelivered(&self) -> Vec<Undelivered> {
        let lingering = self.links.iter_busy().filter_map(|link| link.undelivered(false));
        self.cut_off.iter().copied().chain(lingering).collect()
    }
}
