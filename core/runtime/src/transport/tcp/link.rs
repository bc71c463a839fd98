//! One socket to one peer.

use std::io;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::net::Shutdown;
use spinwire_engine::{Departure, PeerId, Sink};

use super::burst::Burst;
use super::inbox::Inbox;
use super::outbox::{Flow, Outbox};
use super::rails::{Ordered, Rails};
use crate::message::Rank;
use crate::sys::{Socket, Token, stream};
use crate::transport::delivery::{Delivery, Limits};
use crate::transport::{Parting, Undelivered};

pub(super) struct Link {
    delivery: Delivery,
    pub socket: Socket,
    pub outbox: Outbox,
    inbox: Inbox,
    pub rails: Option<Box<Rails>>,
    pub token: Token,
    /// What the poller watches it for.
    interest: EventFlags,
    /// The last ticket that the engine was told of.
    reported: u64,
    pub burst: Burst,
    /// It is in the list of links to serve in the next round.
    pub is_due: bool,
    /// Reads that found something, since the endpoint last prepared to sleep.
    pub streak: u32,
    /// Reads that found something, since the last tick.
    pub arrivals: u32,
    /// Known, but the engine is yet to be told.
    pub verdict: Option<Departure>,
    has_ended: bool,
}

impl Link {
    pub fn new(socket: Socket, delivery: Delivery, token: Token) -> io::Result<Self> {
        Ok(Self {
            delivery,
            outbox: Outbox::new()?,
            inbox: Inbox::new()?,
            rails: None,
            socket,
            token,
            interest: EventFlags::empty(),
            reported: 0,
            burst: Burst::default(),
            is_due: false,
            streak: 0,
            arrivals: 0,
            verdict: None,
            has_ended: false,
        })
    }

    /// Has the poller report whatever this link waits for. If it cannot, the link is lost.
    pub fn watch(&mut self) {
        let room = match self.outbox.flow {
            Flow::Blocked => EventFlags::OUT,
            _ => EventFlags::empty(),
        };
        let wanted = EventFlags::IN | room;
        if std::mem::replace(&mut self.interest, wanted) != wanted
            && self.socket.watch_for(self.token, wanted).is_err()
        {
            self.verdict = Some(Departure::Lost);
        }
    }

    /// Keeps a watch up to date, since the endpoint may sleep without polling again.
    pub fn rewatch(&mut self) {
        if !self.interest.is_empty() {
            self.watch();
        }
    }

    /// Spares each arriving packet the work of waking a poller.
    pub fn unwatch(&mut self) {
        if !std::mem::replace(&mut self.interest, EventFlags::empty()).is_empty() {
            self.socket.unwatch();
        }
    }

    /// Writes what is queued, and says whether the engine has news.
    pub fn flush(&mut self, peer: PeerId, sink: &mut dyn Sink) -> bool {
        let wrote = self.outbox.write(&self.socket);
        self.rewatch();
        let written = self.outbox.written;
        let has_news = std::mem::replace(&mut self.reported, written) != written;
        if has_news {
            sink.flushed(peer, written);
        }
        wrote | has_news
    }

    /// Says whether a full socket has room again.
    pub fn unblock(&mut self) -> bool {
        self.outbox.unblock(&self.socket)
    }

    /// Delivers what has arrived, and says whether anything had.
    pub fn read(&mut self, peer: PeerId, sink: &mut dyn Sink) -> bool {
        if self.has_ended {
            return false;
        }
        let on_note = &mut |note| self.rails.as_mut().is_some_and(|rails| rails.hear(note));
        let departure = match (self.inbox.read(&self.socket, peer, sink, on_note), self.verdict) {
            (Ok(true), _) => {
                self.streak = self.streak.saturating_add(1);
                self.arrivals = self.arrivals.saturating_add(1);
                return true;
            }
            (Ok(false), None) => return false,
            (Err(departure), _) | (_, Some(departure)) => departure,
        };
        self.has_ended = true;
        sink.ended(peer, departure);
        true
    }

    /// The caller is to [`flush`](Self::flush) what `action` has queued.
    pub fn with_rails<T>(
        &mut self,
        action: impl FnOnce(&mut Rails, &mut Ordered<'_>) -> T,
    ) -> Option<T> {
        Some(action(self.rails.as_mut()?, &mut Ordered(&mut self.outbox, &self.socket)))
    }

    pub fn is_cut_off(&mut self, limits: &Limits, now: Instant) -> bool {
        limits.is_cut_off(&mut self.delivery, &self.socket, now)
    }

    /// `None` if there is nobody to deliver to.
    pub fn close(mut self: Box<Self>, parting: Parting, token: Token) -> Option<Closing> {
        self.unwatch();
        let rank = parting.recipient().filter(|_| !self.has_ended)?;
        // Rails carry only operations that have not ended, and those end with the link.
        (self.token, self.rails) = (token, None);
        self.outbox.take_back(None);
        let says_goodbye = matches!(parting, Parting::Close(_));
        if says_goodbye {
            self.outbox.say_goodbye();
        }
        Some(Closing { link: self, rank, says_goodbye, since: Instant::now(), has_shut: false })
    }
}

/// A closed link with bytes still on their way.
pub(super) struct Closing {
    pub link: Box<Link>,
    rank: Rank,
    /// Otherwise nothing after the last message has to arrive.
    says_goodbye: bool,
    since: Instant,
    has_shut: bool,
}

impl Closing {
    /// Takes the close further, and says whether the socket can go. If it went before the peer's
    /// host had everything, any byte from there would draw a reset, and the rest would be lost.
    pub fn linger(&mut self) -> bool {
        let link = &mut *self.link;
        link.unblock();
        link.outbox.write(&link.socket);
        if link.outbox.is_empty() && !std::mem::replace(&mut self.has_shut, true) {
            _ = rustix::net::shutdown(&link.socket, Shutdown::Write);
        }
        link.watch();
        link.inbox.discard(&link.socket)
            || link.outbox.flow == Flow::Broken
            || !self.says_goodbye && self.undelivered(false).is_none()
            || self.has_shut && self.unacknowledged() == 0
    }

    /// The end of the stream counts as one byte, which the peer can do without.
    fn unacknowledged(&self) -> usize {
        stream::unacknowledged(&self.link.socket).saturating_sub(self.has_shut.into())
    }

    pub fn interval(&self) -> Duration {
        stream::linger_interval(self.since)
    }

    pub fn undelivered(&self, is_cut_off: bool) -> Option<Undelivered> {
        Undelivered::bytes(
            self.rank,
            self.link.outbox.undelivered(self.unacknowledged()),
            is_cut_off,
        )
    }
}
