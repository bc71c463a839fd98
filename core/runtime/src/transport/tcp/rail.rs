//! One extra rail: a further socket, which carries only chunks.
//!
//! The kernel cannot tell a rail that drops packets from a peer that computes with its window
//! full, or not for minutes. So when nothing lands, the peer is asked by the ordered path. It
//! answers only after reading the rail, so an answer with no news shows that the rail is dead.

use std::io;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::net::sockopt;
use spinwire_engine::wire::Header;
use spinwire_engine::{Departure, PeerId, Sink};

use super::inbox::Inbox;
use super::outbox::{Flow, Outbox};
use crate::sys::{Socket, Token, stream};
use crate::transport::stripes::note;

/// The peer is asked so often within the time that a rail may be silent.
pub(super) const QUESTIONS: u32 = 4;

const PROMPT_CALL: Duration = Duration::from_millis(100);

pub(super) struct Rail {
    pub socket: Socket,
    pub outbox: Outbox,
    inbox: Inbox,
    token: Token,
    interest: EventFlags,
    /// What to write first, once the socket has connected.
    call: Option<Vec<u8>>,
    made_at: Instant,
    /// We were computing meanwhile, so the listener may have tired of waiting for that.
    pub has_called_late: bool,

    /// The count of chunks that the peer was last told, and whether it has asked since.
    reported: Option<u32>,
    pub is_asked: bool,

    /// The bytes that the peer is known to have read, and since when it has had more to read.
    landed_bytes: u64,
    waiting_since: Option<Instant>,
    asked_at: Option<Instant>,
    awaits_answer: bool,
    /// The last answer had no news.
    is_doubted: bool,
}

impl Rail {
    /// With no `call`, the socket is one that we have accepted.
    pub fn new(socket: Socket, token: Token, call: Option<Vec<u8>>) -> io::Result<Self> {
        sockopt::set_tcp_nodelay(&socket, true)?;
        sockopt::set_tcp_user_timeout(&socket, 0)?;
        // What it holds when it is dropped has gone another way, or is not wanted.
        sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        let mut rail = Self {
            outbox: Outbox::new()?,
            inbox: Inbox::for_chunks()?,
            socket,
            token,
            interest: EventFlags::empty(),
            // The listener's first report tells the dialer that its call was taken.
            reported: call.is_some().then_some(0),
            call,
            is_asked: false,
            landed_bytes: 0,
            waiting_since: None,
            asked_at: None,
            awaits_answer: false,
            is_doubted: false,
            made_at: Instant::now(),
            has_called_late: false,
        };
        rail.watch().map(|()| rail)
    }

    pub fn watch(&mut self) -> io::Result<()> {
        let needs_room = self.call.is_some() || self.outbox.flow == Flow::Blocked;
        let wanted =
            EventFlags::IN | if needs_room { EventFlags::OUT } else { EventFlags::empty() };
        if self.interest != wanted {
            self.socket.watch_for(self.token, wanted)?;
        }
        self.interest = wanted;
        Ok(())
    }

    /// Writes and reads what it can, and says whether there was anything; or why it has failed.
    pub fn serve(&mut self, peer: PeerId, sink: &mut dyn Sink) -> Result<bool, &'static str> {
        if let Some(call) = &self.call {
            if !stream::await_room(&self.socket, Duration::ZERO) {
                return Ok(false);
            }
            let called =
                stream::outcome(&self.socket).and_then(|()| self.socket.send_whole(call, &[]));
            called.map_err(|_| "it could not be connected; check the firewall and the route")?;
            (self.call, self.has_called_late) = (None, self.made_at.elapsed() > PROMPT_CALL);
        }
        let wrote = self.outbox.unblock(&self.socket) | self.outbox.write(&self.socket);
        let arrived = match self.inbox.read(&self.socket, peer, sink, &mut |_| false) {
            Ok(arrived) if self.outbox.flow != Flow::Broken => arrived,
            Err(Departure::Misbehaved(offence)) => return Err(offence),
            _ => return Err("its connection ended"),
        };
        self.watch().map_err(|_| "its socket cannot be watched")?;
        Ok(wrote | arrived)
    }

    /// Tells the peer what has landed, if that is due and `tell` has room.
    pub fn report(&mut self, number: usize, tell: impl FnOnce(Header) -> bool) {
        let (topic, chunks) =
            (if self.is_asked { note::ANSWER } else { note::LANDED }, self.inbox.chunks);
        if self.owes_report() && tell(Header::note(topic, number as u8, chunks, self.inbox.bytes)) {
            (self.reported, self.is_asked) = (Some(chunks), false);
        }
    }

    pub fn owes_report(&self) -> bool {
        self.is_asked || self.reported != Some(self.inbox.chunks)
    }

    /// Asks the peer what has landed, if it has long said nothing and `tell` has room.
    pub fn ask(
        &mut self,
        number: usize,
        now: Instant,
        limit: Duration,
        tell: impl FnOnce(Header) -> bool,
    ) {
        // A socket stays full if all has landed and only the acknowledgements are lost.
        if self.outbox.streamed <= self.landed_bytes && self.outbox.flow != Flow::Blocked {
            return self.waiting_since = None;
        }
        let since = *self.waiting_since.get_or_insert(now);
        let is_due = now - self.asked_at.map_or(since, |at| at.max(since)) >= limit / QUESTIONS;
        if is_due && !self.awaits_answer && tell(Header::note(note::ASK, number as u8, 0, 0)) {
            (self.asked_at, self.awaits_answer) = (Some(now), true);
        }
    }

    /// Takes the peer's word for the bytes that it has read, and says whether the rail still works.
    pub fn hear(&mut self, bytes: u64, is_answer: bool, limit: Duration) -> bool {
        self.awaits_answer &= !is_answer;
        if std::mem::replace(&mut self.landed_bytes, bytes) != bytes {
            self.waiting_since = None;
        }
        let silence = self.asked_at.zip(self.waiting_since).map(|(asked, since)| asked - since);
        // One question alone may have overtaken what we wrote on coming back from computing.
        let was_doubted = self.is_doubted;
        self.is_doubted = silence.is_some() && (is_answer || was_doubted);
        !(is_answer && was_doubted && silence.is_some_and(|silence| silence >= limit))
    }
}
