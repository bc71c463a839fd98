//! Frames over the socket on which two endpoints met.
//!
//! The few links that are busiest are *hot*: every round of progress reads them. The others wait
//! in the endpoint's poller. When all have been quiet for a while, nothing is polled at all.

mod burst;
mod frame;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod inbox;
mod link;
mod outbox;
mod rail;
mod rails;
mod setup;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use link::{Closing, Link};
use outbox::Flow;
use rails::{Ordered, Rails};
use spinwire_engine::wire::{Header, Key};
use spinwire_engine::{
    Data, Departure, Destination, PeerId, Released, Sent, Sink, Source, Urgency,
};

use super::delivery::Limits;
use super::stripes::STRIPED_FROM;
use super::{Carrier, Parting, Setup, TransportKind, Undelivered};
use crate::settings::{Interfaces, Settings};
use crate::sys::{Poller, Token};

const MAX_HOT: usize = 4;

/// Arrivals with no sleep between, after which a hot link leaves the poller.
const STREAK: u32 = 16;

/// While only hot links are talking, the poller is asked once in so many rounds.
const ROUNDS_PER_SURVEY: u64 = 4;

const IDLE_AFTER: Duration = Duration::from_millis(50);

/// The `detail` of a token that stands for any closed link.
const CLOSED: u32 = u32::MAX;

/// In a `detail`, beside the place of a peer: one of its extra rails is meant.
const RAIL: u32 = 1 << 30;

const USUAL_RETRY_TIME: Duration = Duration::from_secs(4);

pub(crate) struct Tcp {
    network: u8,
    poller: Arc<Poller>,
    limits: Limits,
    places: usize,
    /// By peer. This and the lists get their room with the first link.
    links: Vec<Option<Box<Link>>>,
    count: usize,
    hot: Vec<PeerId>,
    /// Links to serve in the next round, whether hot or not.
    due: Vec<PeerId>,
    /// Links whose extra rails are in use, and so are due in every round.
    striping: Vec<PeerId>,
    pending: HashMap<PeerId, setup::Pending>,
    interfaces: Interfaces,
    wants_rails: bool,
    retry_time: Duration,
    closed: Vec<Closing>,
    /// What closed links held when their hosts went silent.
    cut_off: Vec<Undelivered>,
    round: u64,
    survey_round: u64,
    /// Something has moved since the last tick.
    has_moved: bool,
    /// The last tick before which something moved, unless that was long ago.
    moved_at: Option<Instant>,
    ticked_at: Instant,
}

impl Tcp {
    pub fn new(network: u8, poller: &Arc<Poller>, settings: &Settings, places: u32) -> Self {
        Self {
            network,
            poller: poller.clone(),
            limits: Limits::new(settings),
            places: places as usize,
            links: Vec::new(),
            count: 0,
            hot: Vec::new(),
            due: Vec::new(),
            striping: Vec::new(),
            pending: HashMap::new(),
            interfaces: settings.interface.clone(),
            wants_rails: settings.rails.0.is_some_and(|most| most > 1),
            retry_time: settings.retry_time.0.unwrap_or(USUAL_RETRY_TIME),
            closed: Vec::new(),
            cut_off: Vec::new(),
            round: 1,
            survey_round: 0,
            has_moved: false,
            moved_at: None,
            ticked_at: Instant::now(),
        }
    }

    fn link(&mut self, peer: PeerId) -> Option<&mut Link> {
        self.links.get_mut(peer.index())?.as_deref_mut()
    }

    fn mark_due(&mut self, peer: PeerId) {
        if self.link(peer).is_some_and(|link| !std::mem::replace(&mut link.is_due, true)) {
            self.due.push(peer);
        }
    }

    /// A link's extra rails, which the next rounds will serve.
    fn rouse_rails(&mut self, peer: PeerId) -> Option<&mut Rails> {
        let rails = self.links.get_mut(peer.index())?.as_mut()?.rails.as_deref_mut()?;
        if !std::mem::replace(&mut rails.is_active, true) {
            self.striping.push(peer);
        }
        Some(rails)
    }

    #[inline(never)]
    fn serve_rails(&mut self, peer: PeerId, sink: &mut dyn Sink) -> bool {
        self.rouse_rails(peer);
        let Some(link) = self.link(peer) else { return false };
        let moved = link.with_rails(|rails, ordered| rails.serve(ordered, peer, sink));
        link.flush(peer, sink) | (moved == Some(true))
    }

    /// Finds the links that are ready but not hot. Others' events stay in the poller for them.
    fn survey(&mut self) {
        let Self { poller, links, due, hot, network: ours, .. } = self;
        let before = due.len();
        poller.for_each_ready(|token| {
            if let Token::Carrier { carrier: network, detail } = token
                && network == *ours
                && !hot.contains(&PeerId(detail))
                && let Some(Some(link)) = links.get_mut(detail as usize)
                && !std::mem::replace(&mut link.is_due, true)
            {
                due.push(PeerId(detail));
            }
        });
        let is_urgent = due.len() > before || hot.is_empty();
        self.survey_round = self.round + if is_urgent { 1 } else { ROUNDS_PER_SURVEY };
    }

    fn serve(&mut self, peer: PeerId, is_hot: bool, sink: &mut dyn Sink) -> bool {
        let Some(link) = self.links[peer.index()].as_deref_mut() else { return false };
        let sent = link.unblock() | link.flush(peer, sink);
        let arrived = link.read(peer, sink);
        if is_hot && link.streak >= STREAK {
            link.unwatch();
        } else {
            link.watch();
        }
        let is_striping = link.rails.as_ref().is_some_and(|it| it.is_active || it.has_news());
        if arrived && !is_hot && self.hot.len() < MAX_HOT {
            self.hot.push(peer);
        }
        sent | arrived | (is_striping && self.serve_rails(peer, sink))
    }

    /// Returns hot links to the poller: all of them, or those that are silent.
    fn cool(&mut self, all: bool) {
        let links = &mut self.links;
        self.hot.retain(|peer| {
            let Some(link) = &mut links[peer.index()] else { return false };
            let stays = std::mem::take(&mut link.arrivals) > 0 && !all;
            if !stays {
                link.streak = 0;
                link.watch();
            }
            stays
        });
    }

    fn drop_silent_hosts(&mut self, now: Instant) {
        let silent = self.closed.extract_if(.., |closed| closed.link.is_cut_off(&self.limits, now));
        self.cut_off.extend(silent.filter_map(|closed| closed.undelivered(true)));
        for peer in (0..self.links.len() as u32).map(PeerId) {
            let Some(link) = &mut self.links[peer.index()] else { continue };
            if link.is_cut_off(&self.limits, now) {
                link.verdict = Some(Departure::Lost);
            }
            if link.verdict.is_some() {
                self.mark_due(peer);
            }
        }
    }
}

impl Carrier for Tcp {
    fn kind(&self) -> TransportKind {
        TransportKind::Tcp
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
        let round = self.round;
        let Some(link) = self.link(peer) else { return Sent::Full };
        if let Some(sent) = link.rails.as_mut().and_then(|rails| rails.hold_back(header)) {
            return sent;
        }
        let Link { outbox, socket, .. } = link;
        let was_empty = outbox.is_empty();
        let sent = if urgency == Urgency::Now || header.ends_data() || header.ends_operation() {
            outbox.send_now(socket, header, payload)
        } else if header.may_lag() {
            // It shares the system call of our next frame, unless a poll comes first.
            let sent = outbox.queue(socket, header, payload);
            self.mark_due(peer);
            return if sent == Sent::Full { sent } else { Sent::Done };
        } else {
            let sent = outbox.queue(socket, header, payload);
            let is_prompt = link.burst.is_prompt(round, header.is_message());
            let has_left = is_prompt && outbox.write(socket) && outbox.flow == Flow::Open;
            if has_left && sent != Sent::Full { Sent::Done } else { sent }
        };
        link.rewatch();
        if sent != Sent::Done || !was_empty {
            self.mark_due(peer);
        }
        self.has_moved |= sent != Sent::Full;
        sent
    }

    fn send_data(&mut self, peer: PeerId, data: Data<'static>) -> usize {
        self.mark_due(peer);
        let is_striped = data.window.is_some() && self.rouse_rails(peer).is_some();
        let Some(link) = self.link(peer) else { return 0 };
        let taken = match is_striped {
            true => link.with_rails(|rails, ordered| rails.send_data(ordered, data)).unwrap_or(0),
            false => link.outbox.lend(&link.socket, data.slot, data.header, data.bytes),
        };
        link.rewatch();
        taken
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        self.round += 1;
        if self.count > self.hot.len() && self.round >= self.survey_round {
            self.survey();
        }
        (0..self.striping.len()).for_each(|at| self.mark_due(self.striping[at]));
        let (mut moved, hot) = (false, self.hot.len());
        for index in 0..hot {
            moved |= self.serve(self.hot[index], true, sink);
        }
        while let Some(peer) = self.due.pop() {
            self.link(peer).into_iter().for_each(|link| link.is_due = false);
            if !self.hot[..hot].contains(&peer) {
                moved |= self.serve(peer, false, sink);
            }
        }
        self.has_moved |= moved;
        moved
    }

    fn flush(&mut self, sink: &mut dyn Sink) {
        for &peer in &self.due {
            if let Some(link) = &mut self.links[peer.index()] {
                link.flush(peer, sink);
            }
        }
    }

    fn close(&mut self, peer: PeerId, parting: Parting) {
        let Some(link) = self.links.get_mut(peer.index()).and_then(Option::take) else {
            return;
        };
        self.count -= 1;
        self.hot.retain(|&other| other != peer);
        self.due.retain(|&other| other != peer);
        self.striping.retain(|&other| other != peer);
        let mut closed =
            link.close(parting, Token::Carrier { carrier: self.network, detail: CLOSED });
        self.closed.extend(closed.take_if(|closed| !closed.linger()));
    }

    /// Nothing is kept, since each chunk asks the engine for its buffer.
    fn expose(&mut self, peer: PeerId, _: u32, buffer: Destination<'static>) -> Option<Key> {
        let is_long = buffer.len() >= STRIPED_FROM;
        (is_long && self.rouse_rails(peer)?.expect_chunks()).then_some(Key::default())
    }

    fn revoke(&mut self, _: PeerId, _: u32) -> bool {
        true
    }

    fn release(&mut self, peer: PeerId, slot: u32) -> Released {
        if let Some(link) = self.link(peer) {
            link.outbox.take_back(Some(slot));
            link.rails.iter_mut().for_each(|rails| rails.take_back(slot));
        }
        Released::Untaken
    }

    fn wants_polling(&self) -> bool {
        self.has_moved
            || self.moved_at.is_some()
            || !self.due.is_empty()
            || !self.striping.is_empty()
    }

    fn on_ready(&mut self, detail: u32) {
        match detail {
            CLOSED => self.closed.retain_mut(|closed| !closed.linger()),
            peer if peer & RAIL != 0 => _ = self.rouse_rails(PeerId(peer & !RAIL)),
            peer => self.mark_due(PeerId(peer)),
        }
    }

    fn on_tick(&mut self, now: Instant) {
        self.ticked_at = now;
        if std::mem::take(&mut self.has_moved) {
            self.moved_at = Some(now);
        }
        let is_idle = self.moved_at.take_if(|at| now - *at >= IDLE_AFTER).is_some();
        if is_idle || self.hot.len() == MAX_HOT {
            self.cool(is_idle);
        }
        let links = &mut self.links;
        self.striping.retain(|peer| {
            let stays = |rails: &mut Rails, ordered: &mut Ordered<'_>| {
                rails.is_active = rails.on_tick(ordered, now) < IDLE_AFTER;
                rails.is_active
            };
            links[peer.index()].as_mut().and_then(|link| link.with_rails(stays)) == Some(true)
        });
        self.on_ready(CLOSED);
        if self.limits.is_check_due(now) {
            self.drop_silent_hosts(now);
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let lingering = self.closed.iter().map(|closed| self.ticked_at + closed.interval());
        let rails = |peer: &PeerId| self.links[peer.index()].as_ref()?.rails.as_deref();
        let is_awaited = self.striping.iter().filter_map(rails).any(Rails::is_busy);
        let question = is_awaited.then(|| self.ticked_at + self.retry_time / rail::QUESTIONS);
        lingering.chain(question).chain((self.count > 0).then_some(self.limits.check_at)).min()
    }

    fn request_waking(&mut self) {
        for peer in self.hot.iter().chain(&self.due) {
            if let Some(link) = &mut self.links[peer.index()] {
                link.streak = 0;
                link.watch();
            }
        }
    }

    fn is_lingering(&self) -> bool {
        !self.closed.is_empty()
    }

    fn undelivered(&self) -> Vec<Undelivered> {
        let lingering = self.closed.iter().filter_map(|closed| closed.undelivered(false));
        self.cut_off.iter().copied().chain(lingering).collect()
    }
}
