//! A link's extra rails. The dialer picks their addresses, and calls the listener's usual port.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use spinwire_base::hosts::{self, Host};
use spinwire_engine::wire::Header;
use spinwire_engine::{Data, PeerId, Sent, Sink, Source};

use super::outbox::Outbox;
use super::rail::Rail;
use crate::key::random;
use crate::settings::Interfaces;
use crate::sys::{Poller, Socket, Token, stream};
use crate::transport::stripes::{CHUNK, Chunk, Paths, Stripes, note};
use crate::transport::{LinkContext, RailTicket};

/// What one end of a link that may have several rails tells the other.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Terms {
    /// The dialer's: for each further rail, its address and the listener's.
    routes: Vec<(IpAddr, SocketAddr)>,
    /// The listener's.
    ticket: RailTicket,
}

impl Terms {
    pub fn new(shared: &LinkContext<'_>, most: usize, pinned: &Interfaces) -> Result<Self, String> {
        if !shared.is_dialer {
            let secret = random().map_err(|cause| cause.to_string())?;
            let ticket = RailTicket { place: shared.peer.0, rail: 0, secret };
            return Ok(Self { ticket, ..Self::default() });
        }
        let (theirs, ours) = (&shared.theirs.host.listening, Host::all().unwrap_or_default());
        let first = stream::ends(shared.socket).map(|(from, to)| (from.ip(), to.ip()));
        let routes = first.map(|first| hosts::further_routes(first, theirs, &ours, pinned));
        Ok(Self {
            routes: routes.into_iter().flatten().take(most - 1).collect(),
            ..Self::default()
        })
    }
}

pub(super) struct Rails {
    /// By number, so the first is always `None`.
    rails: Vec<Option<Rail>>,
    routes: Vec<(IpAddr, SocketAddr)>,
    ticket: RailTicket,
    /// The dialer's way to word its calls.
    call: Option<fn(RailTicket) -> Vec<u8>>,
    stripes: Stripes<&'static str>,
    poller: Arc<Poller>,
    token: Token,
    retry_time: Duration,
    /// They are served in every round, until they have been idle for a while.
    pub is_active: bool,
    has_moved: bool,
    moved_at: Instant,
}

/// The link's first socket.
pub(super) struct Ordered<'a>(pub &'a mut Outbox, pub &'a Socket);

impl Ordered<'_> {
    fn tell(&mut self, header: Header) -> bool {
        let Self(outbox, socket) = self;
        // An end must not follow a chunk that could yet be finished with filler.
        let sent = match header.ends_data() {
            true => outbox.send_now(socket, header, Source::EMPTY),
            false => outbox.queue(socket, header, Source::EMPTY),
        };
        sent != Sent::Full
    }
}

struct Wiring<'a, 'o>(&'a mut Ordered<'o>, &'a mut [Option<Rail>]);

impl Paths for Wiring<'_, '_> {
    fn put(&mut self, number: usize, chunk: &Chunk) -> bool {
        let header = chunk.header.addressed((chunk.offset / CHUNK) as u32);
        let Self(Ordered(outbox, socket), rails) = self;
        let Some(rail) = &mut rails[number] else {
            return outbox.lend(socket, chunk.slot, header, chunk.bytes) > 0;
        };
        let is_taken = rail.outbox.lend(&rail.socket, chunk.slot, header, chunk.bytes) > 0;
        rail.outbox.write(&rail.socket);
        // If this fails, so does the rail's next `serve`.
        _ = rail.watch();
        is_taken
    }

    fn tell(&mut self, header: Header) -> bool {
        self.0.tell(header)
    }
}

impl Rails {
    /// `terms` are ours and the peer's. `None` if there is no further route.
    pub fn new(
        shared: &LinkContext<'_>,
        [ours, theirs]: [Terms; 2],
        most: usize,
        (poller, token, retry_time): (&Arc<Poller>, Token, Duration),
    ) -> Option<Box<Self>> {
        let (mut routes, ticket) = match shared.is_dialer {
            true => (ours.routes, theirs.ticket),
            false => (theirs.routes, ours.ticket),
        };
        routes.truncate(most - 1);
        (!routes.is_empty()).then(|| {
            Box::new(Self {
                rails: (0..=routes.len()).map(|_| None).collect(),
                stripes: Stripes::new(routes.len() + 1),
                call: shared.is_dialer.then_some(shared.rail_call),
                routes,
                ticket,
                poller: poller.clone(),
                token,
                retry_time,
                is_active: false,
                has_moved: false,
                moved_at: Instant::now(),
            })
        })
    }

    /// The link does not wait for these calls, so a dead rail delays nothing.
    pub fn dial_all(&mut self) {
        (1..self.rails.len()).for_each(|number| self.dial(number));
    }

    fn dial(&mut self, number: usize) {
        let (Some(call), (from, to)) = (self.call, self.routes[number - 1]) else { return };
        let call = call(RailTicket { rail: number as u8, ..self.ticket });
        let socket = stream::dial_from(from, to, &self.poller);
        match socket.and_then(|socket| Rail::new(socket, self.token, Some(call))) {
            Ok(rail) => self.rails[number] = Some(rail),
            Err(_) => {
                self.fail(number, "it could not be dialled; check the route, and `ulimit -n`")
            }
        }
    }

    /// Each number is admitted once.
    pub fn adopt(&mut self, RailTicket { rail, secret, .. }: RailTicket, socket: Socket) {
        let number = usize::from(rail);
        let difference = secret.iter().zip(self.ticket.secret).fold(0, |all, (a, b)| all | (a ^ b));
        let is_awaited = self.call.is_none()
            && (1..self.rails.len()).contains(&number)
            && self.rails[number].is_none()
            && !self.stripes.is_down(number);
        if difference == 0 && is_awaited {
            self.rails[number] = Rail::new(socket, self.token, None).ok();
            self.rails[number].iter().for_each(|_| self.stripes.open(number));
        }
    }

    fn fail(&mut self, number: usize, cause: &'static str) {
        self.rails[number] = None;
        self.stripes.fail(number, cause, true);
    }

    fn live(&mut self) -> impl Iterator<Item = (usize, &mut Rail)> {
        self.rails.iter_mut().enumerate().filter_map(|(at, rail)| Some((at, rail.as_mut()?)))
    }

    /// Whether a buffer is worth exposing. If so, chunks are now expected.
    pub fn expect_chunks(&mut self) -> bool {
        self.has_moved = true;
        self.stripes.has_extra_rails()
    }

    /// Takes a note from the peer, and says whether it made sense.
    pub fn hear(&mut self, (topic, number, chunks, bytes): (u16, u8, u32, u64)) -> bool {
        let number = usize::from(number);
        self.has_moved = true;
        match (topic, self.rails.get_mut(number).filter(|_| number > 0)) {
            (note::DOWN, Some(rail)) => {
                *rail = None;
                self.stripes.fail(number, "the peer has given it up", false);
            }
            (note::ASK, Some(Some(rail))) => rail.is_asked = true,
            (note::LANDED | note::ANSWER, Some(Some(rail))) => {
                self.stripes.open(number);
                if !self.stripes.note_landed(number, chunks) {
                    return false;
                }
                if !rail.hear(bytes, topic == note::ANSWER, self.retry_time) {
                    self.fail(
                        number,
                        "nothing crossed it for the time in the setting `retry_time`",
                    );
                }
            }
            // It has crossed our own note that the rail is down.
            (note::ASK | note::LANDED | note::ANSWER, Some(None)) => {}
            _ => return false,
        }
        true
    }

    /// Whether something has happened that [`serve`](Self::serve) must follow up.
    pub fn has_news(&self) -> bool {
        self.has_moved
    }

    /// Says whether anything happened.
    pub fn serve(&mut self, ordered: &mut Ordered<'_>, peer: PeerId, sink: &mut dyn Sink) -> bool {
        let mut moved = false;
        for number in 1..self.rails.len() {
            let Some(rail) = &mut self.rails[number] else { continue };
            let served = rail.serve(peer, sink);
            moved |= served != Ok(false);
            match served {
                Ok(_) => rail.report(number, |header| ordered.tell(header)),
                Err(_) if rail.has_called_late && self.stripes.is_opening(number) => {
                    self.dial(number)
                }
                Err(cause) => self.fail(number, cause),
            }
        }
        moved |= self.stripes.advance(&mut Wiring(ordered, &mut self.rails));
        self.has_moved |= moved;
        moved
    }

    pub fn send_data(&mut self, ordered: &mut Ordered<'_>, data: Data<'static>) -> usize {
        self.stripes.send_data(&mut Wiring(ordered, &mut self.rails), data)
    }

    #[inline]
    pub fn hold_back(&mut self, header: Header) -> Option<Sent> {
        self.stripes.hold_back(header)
    }

    pub fn take_back(&mut self, slot: u32) {
        self.stripes.forget(slot);
        self.live().for_each(|(_, rail)| rail.outbox.take_back(Some(slot)));
    }

    pub fn is_busy(&self) -> bool {
        self.stripes.is_busy() || self.rails.iter().flatten().any(Rail::owes_report)
    }

    /// Asks after rails on which nothing lands, and gives the time for which all have been idle.
    pub fn on_tick(&mut self, ordered: &mut Ordered<'_>, now: Instant) -> Duration {
        let limit = self.retry_time;
        self.live().for_each(|(number, rail)| rail.ask(number, now, limit, |it| ordered.tell(it)));
        if std::mem::take(&mut self.has_moved) || self.is_busy() {
            self.moved_at = now;
        }
        now - self.moved_at
    }

    pub fn describe(&self) -> String {
        self.stripes.describe(|number| {
            let (from, to) = self.routes[number - 1];
            match self.call {
                Some(_) => format!("from {from} to {to}"),
                None => format!("from {to} to {from}"),
            }
        })
    }
}
