//! One socket to one peer.

use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::net::Shutdown;
use spinwire_engine::{Departure, PeerId, Sink};

use super::inbox::Inbox;
use super::outbox::{Flow, Outbox};
use crate::sys::{Socket, Token, stream};

pub(super) struct Link {
    pub socket: Socket,
    pub outbox: Outbox,
    inbox: Inbox,
    pub token: Token,
    /// What the poller watches it for.
    interest: EventFlags,
    /// The last ticket that the engine was told of.
    reported: u64,
    /// The round of polling after which it last sent at once.
    pub burst: u64,
    /// It is in the list of links to serve in the next round.
    pub is_due: bool,
    /// Reads that found something, since the endpoint last prepared to sleep.
    pub streak: u32,
    /// Reads that found something, since the last tick.
    pub arrivals: u32,
    /// How many packets had come from the peer's host, and when that was first seen.
    heard: (u32, Instant),
    /// Known, but the engine is yet to be told.
    pub verdict: Option<Departure>,
    has_ended: bool,
}

impl Link {
    pub fn new(socket: Socket, token: Token) -> Self {
        Self {
            socket,
            outbox: Outbox::new(),
            inbox: Inbox::new(),
            token,
            interest: EventFlags::empty(),
            reported: 0,
            burst: 0,
            is_due: false,
            streak: 0,
            arrivals: 0,
            heard: (0, Instant::now()),
            verdict: None,
            has_ended: false,
        }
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
        let has_room =
            self.outbox.flow == Flow::Blocked && stream::await_room(&self.socket, Duration::ZERO);
        if has_room {
            self.outbox.flow = Flow::Open;
        }
        has_room
    }

    /// Delivers what has arrived, and says whether anything had.
    pub fn read(&mut self, peer: PeerId, sink: &mut dyn Sink) -> bool {
        if self.has_ended {
            return false;
        }
        let departure = match (self.inbox.read(&self.socket, peer, sink), self.verdict) {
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

    /// For how long no packet has come from the peer's host, as far as calls to this have seen.
    /// Its kernel sends keepalives and answers ours, whatever the peer itself is doing.
    pub fn silence(&mut self, now: Instant) -> Duration {
        match stream::packets_received(&self.socket) {
            Some(count) if count == self.heard.0 => {}
            count => self.heard = (count.unwrap_or(0), now),
        }
        now.saturating_duration_since(self.heard.1)
    }

    /// Begins a graceful close, and says whether the peer is still there to see it.
    pub fn say_goodbye(&mut self) -> bool {
        self.outbox.take_back(None);
        self.outbox.say_goodbye();
        !self.has_ended
    }

    /// Takes a close further, and says whether the socket can go. If it went before the peer's
    /// host had everything, any byte from there would draw a reset, and the rest would be lost.
    pub fn linger(&mut self) -> bool {
        self.unblock();
        if self.outbox.write(&self.socket) && self.outbox.is_empty() {
            _ = rustix::net::shutdown(&self.socket, Shutdown::Write);
        }
        self.watch();
        // The end of the stream counts as one byte, which the peer can do without.
        self.inbox.discard(&self.socket)
            || self.outbox.flow == Flow::Broken
            || self.outbox.is_empty() && stream::unacknowledged(&self.socket) <= 1
    }
}
