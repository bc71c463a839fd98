//! One peer's frames, in order, by whichever of the fabric and the socket brings each first.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::time::{Duration, Instant};

use spinwire_engine::wire::Header;
use spinwire_engine::{Departure, Destination, PeerId, Sent, Sink, Source, Urgency};
use spinwire_fabric_abi::{FI_ADDR_NOTAVAIL, FI_SEND, fi_addr_t};
use zerocopy::IntoBytes;

use super::context::{LONGEST_NAME, Posted, Region, Span};
use super::frame::{LaneKey, PAYLOAD_LIMIT, Pass, Prefix, WINDOW, kind, parse};
use super::handover::{PieceReceiver, PieceSender};
use super::outbox::{Outbox, Room};
use super::port::{Arrival, Inbox, Port, Purpose, register};
use super::provider::Quirks;
use super::side_socket::SideSocket;
use crate::message::Rank;
use crate::transport::Undelivered;

/// A provider that has confirmed nothing for this long is waiting for the peer to make a call.
const CONFIRMATION_TIME: Duration = Duration::from_millis(2);

/// Keeps one peer from filling the provider's queues.
const MOST_IN_FLIGHT: u32 = 64;

/// An answer that took no longer shows that the peer is making calls now.
pub(super) const FRESH_ANSWER: Duration = Duration::from_millis(250);

const ACKNOWLEDGE_FRAMES: usize = WINDOW / 4;
const ACKNOWLEDGE_BYTES: usize = 64 << 10;
const FRAMES_PER_ROUND: usize = 64;

/// When a socket has ended, the provider may still hold frames that it has confirmed, and give them
/// out over many rounds. The link ends after so many with none for it.
const DRAINING_ROUNDS: u32 = 1024;

/// A round in which the provider gives nothing at all counts for so many.
const IDLE_ROUND: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Connecting,
    Open,
    /// The engine has been told that it has ended.
    Ended,
    /// The engine has closed it, and its last frames are on their way to this rank.
    Lingering {
        /// Otherwise nothing after the last message has to arrive.
        says_goodbye: bool,
        rank: Rank,
        since: Instant,
    },
    /// It is kept only while the provider holds some of its frames.
    Over,
}

/// Whether the provider may be given a send to the peer. See [`Quirks::aborts_first_send`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contact {
    Safe,
    /// It would be the first, so frames take the socket.
    Unproved,
    /// The same, until the peer promptly acknowledges so many frames.
    Asked(u64, Instant),
}

impl Contact {
    fn first(quirks: Quirks) -> Self {
        if quirks.aborts_first_send { Self::Unproved } else { Self::Safe }
    }
}

/// Shows which way the traffic went.
#[derive(Default)]
pub(super) struct Tally {
    pub by_fabric: u64,
    pub by_socket: u64,
    pub bytes_given: u64,
    pub bytes_taken: u64,
    pub last_error: Option<c_int>,
}

pub(super) struct Link {
    pub peer: PeerId,
    pub stage: Stage,
    pub is_busy: bool,
    pub ours: Pass,
    pub theirs: Pass,
    pub name: heapless::Vec<u8, LONGEST_NAME>,
    pub address: fi_addr_t,
    pub side_socket: Option<SideSocket>,

    pub outbox: Outbox,
    pub region: Region,
    // These count frames.
    posted: u64,
    reported: u64,
    /// The last message is among the first so many.
    messages_end: u64,
    /// So many are to go into the socket.
    due_in_socket: u64,
    /// Frames that the provider holds for the peer's present context, and for earlier ones.
    pub in_flight: u32,
    pub stranded: u32,
    /// Counts the peer's contexts.
    pub era: u32,
    /// When we began to wait for this frame to become safe.
    waiting: Option<(u64, Instant)>,
    /// The provider seems to be waiting for the peer, so it is given no more.
    pub is_away: bool,
    quirks: Quirks,
    pub contact: Contact,
    /// While it is connecting: how long the peer is known to have been making calls, how much of
    /// that passed before contact was safe, and whether an earlier trial has failed at either end.
    pub together: Duration,
    pub unproved: Duration,
    pub is_suspected: bool,
    pub has_passed_trial: bool,
    owes_name: bool,
    /// Keys of our windows that are yet to be sent, and those of the peer's that this round brought.
    pub owed_keys: Vec<LaneKey>,
    pub new_keys: Vec<LaneKey>,
    /// It has no context any more, and the engine has yet to be told.
    pub is_cut_off: bool,

    expected: u32,
    /// Towards [`DRAINING_ROUNDS`].
    drained: u32,
    /// By number, frames that have yet to be delivered.
    arrivals: [Option<Arrival>; WINDOW],
    /// The frames and bytes that the peer does not know we have.
    unacknowledged: (usize, usize),
    /// One of those is awaited, and only we can say that it has come.
    owes_receipt: bool,

    pub sender: PieceSender,
    pub receiver: PieceReceiver,
    pub tally: Tally,
}

impl Link {
    pub fn new(port: &mut Port, peer: PeerId, ours: Pass) -> Result<Box<Self>, String> {
        let outbox = Outbox::new()?;
        Ok(Box::new(Self {
            peer,
            stage: Stage::Connecting,
            is_busy: false,
            ours,
            theirs: Pass::default(),
            name: heapless::Vec::new(),
            address: FI_ADDR_NOTAVAIL,
            side_socket: None,
            region: register(&mut port.context, &outbox.memory, FI_SEND)?.region,
            outbox,
            posted: 0,
            reported: 0,
            messages_end: 0,
            due_in_socket: 0,
            in_flight: 0,
            stranded: 0,
            era: 0,
            waiting: None,
            is_away: false,
            quirks: port.quirks,
            contact: Contact::first(port.quirks),
            together: Duration::ZERO,
            unproved: Duration::ZERO,
            is_suspected: false,
            has_passed_trial: false,
            owes_name: false,
            owed_keys: Vec::new(),
            new_keys: Vec::new(),
            is_cut_off: false,
            expected: 0,
            drained: 0,
            arrivals: [None; WINDOW],
            unacknowledged: (0, 0),
            owes_receipt: false,
            sender: PieceSender::default(),
            receiver: PieceReceiver::default(),
            tally: Tally::default(),
        }))
    }

    pub fn end(&mut self, sink: &mut dyn Sink, departure: Departure) {
        if self.stage == Stage::Open {
            self.stage = Stage::Ended;
            sink.ended(self.peer, departure);
        }
    }

    /// Whether it needs another round even if nothing more arrives.
    pub fn has_work(&self) -> bool {
        match self.stage {
            Stage::Open => {
                self.reported < self.outbox.made
                    || self.is_cut_off
                    || self.is_backlogged()
                    || self.has_next_arrival()
                    || self
                        .side_socket
                        .as_ref()
                        .is_some_and(|it| it.may_be_readable || it.has_ended)
                    || self.sender.has_work()
                    || self.is_engaged()
            }
            Stage::Ended => self.is_engaged(),
            Stage::Lingering { .. } => true,
            Stage::Connecting | Stage::Over => false,
        }
    }

    /// Takes up a context that replaces the last, which took its frames with it.
    pub fn move_to(&mut self, port: &mut Port) -> Result<(), String> {
        self.region = register(&mut port.context, &self.outbox.memory, FI_SEND)?.region;
        if !self.name.is_empty() {
            self.address = port.context.resolve(&self.name).ok_or("the peer's name is refused")?;
        }
        (self.owes_name, self.contact) = (true, Contact::first(self.quirks));
        Ok(())
    }

    pub fn avoids_provider(&self) -> bool {
        self.is_away || self.contact != Contact::Safe
    }

    /// Ends it in the next round. Until then it gives the provider nothing.
    pub fn cut_off(&mut self) {
        (self.is_cut_off, self.is_away) = (true, true);
    }

    pub fn forget_context(&mut self) {
        self.arrivals = [None; WINDOW];
        (self.in_flight, self.stranded, self.is_away) = (0, 0, false);
        self.region = Region::default();
        self.owed_keys.clear();
        self.give_up_pieces();
    }
}

/// Sending.
impl Link {
    pub fn push(&mut self, kind: u8, header: Header, payload: Source<'_>, room: Room) -> bool {
        let (Pass { link, secret }, acknowledged) = (self.theirs, self.expected);
        let prefix = Prefix { secret, link, acknowledged, kind, header, ..Prefix::default() };
        let is_pushed = self.outbox.push(prefix, payload, room);
        if is_pushed {
            (self.unacknowledged, self.owes_receipt) = ((0, 0), false);
            if self.contact == Contact::Unproved && kind != kind::EMPTY {
                self.contact = Contact::Asked(self.outbox.made, Instant::now());
            }
        }
        is_pushed
    }

    pub fn send(
        &mut self,
        port: &mut Port,
        header: Header,
        payload: Source<'_>,
        urgency: Urgency,
    ) -> Sent {
        if self.stage != Stage::Open || self.outbox.place(payload.len(), Room::Ordinary).is_none() {
            return Sent::Full;
        }
        // No provider can promise delivery here and now, so the socket must take a copy.
        if urgency == Urgency::Now {
            self.copy_to_socket();
            if self.is_backlogged() || !self.side_socket.as_ref().is_some_and(SideSocket::has_room)
            {
                return Sent::Full;
            }
        }
        self.push(kind::ENGINE, header, payload, Room::Ordinary);
        if header.is_message() {
            self.messages_end = self.outbox.made;
        }
        self.post(port);
        let is_stuck_receipt = header.ends_operation() && self.posted < self.outbox.made;
        // A window's close makes no call after its notice, and origins may be waiting for that.
        if urgency == Urgency::Now
            || self.avoids_provider()
            || is_stuck_receipt
            || header.is_notice()
        {
            self.copy_to_socket();
        }
        if urgency == Urgency::Now { Sent::Done } else { Sent::Queued(self.outbox.made) }
    }

    /// Hands the provider the frames that it has room for.
    pub fn post(&mut self, port: &mut Port) {
        self.posted = self.posted.max(self.outbox.safe).max(self.due_in_socket);
        // A frame that overtook the socket's backlog would hold one of the peer's buffers.
        if self.avoids_provider() || self.is_backlogged() {
            return;
        }
        while self.posted < self.outbox.made && self.in_flight < MOST_IN_FLIGHT {
            let (number, (start, len)) = (self.posted, self.outbox.frame(self.posted));
            let (span, tag) = (Span { start, len, region: self.region }, u64::from(number as u32));
            let purpose = Purpose::Frame { link: self.ours.link, number, era: self.era };
            // SAFETY: a link, and so its outbox, is kept while the provider holds any of its frames.
            match unsafe { port.context.send(self.address, tag, span, purpose) } {
                Posted::Yes => (self.posted, self.in_flight) = (number + 1, self.in_flight + 1),
                Posted::Later => return,
                Posted::Failed(code) => return self.tally.last_error = Some(code),
            }
        }
    }

    pub fn on_sent(&mut self, number: u64, era: u32, result: Result<(), c_int>) {
        if era != self.era {
            return self.stranded -= 1;
        }
        self.in_flight -= 1;
        self.is_away &= result.is_err() && self.in_flight > 0;
        match result {
            Ok(()) => self.outbox.confirm(number, !self.quirks.completes_early),
            // The frame stays unconfirmed, so the socket will take it.
            Err(code) => self.tally.last_error = Some(code),
        }
    }

    pub fn undelivered(&self, is_cut_off: bool) -> Option<Undelivered> {
        let Stage::Lingering { rank, .. } = self.stage else { return None };
        let bytes =
            self.outbox.undelivered(self.messages_end, self.side_socket.as_ref()?.unacknowledged());
        Undelivered::bytes(rank, bytes, is_cut_off)
    }

    pub fn is_backlogged(&self) -> bool {
        self.outbox.owes_socket(self.due_in_socket)
    }

    /// Has the socket carry every frame so far that the peer may lack.
    pub fn copy_to_socket(&mut self) {
        self.due_in_socket = self.outbox.made;
        self.write_backlog();
    }

    pub fn write_backlog(&mut self) {
        while let Some(side_socket) = self.side_socket.as_ref().filter(|_| self.is_backlogged()) {
            if !self.outbox.copy_out(|slices| side_socket.write(slices)) {
                break;
            }
        }
    }

    /// Tells what the peer has yet to learn about our context.
    pub fn announce(&mut self, port: &mut Port) {
        if self.owes_name {
            let name = port.context.name[..].into();
            self.owes_name = !self.push(kind::MOVED, Header::default(), name, Room::Reserved);
            self.copy_to_socket();
        }
        while let Some(&key) = self.owed_keys.last()
            && !self.owes_name
            && self.push(kind::KEY, Header::default(), key.as_bytes().into(), Room::Ordinary)
        {
            self.owed_keys.pop();
        }
    }

    /// Sends what is due, and says whether more frames have become safe.
    pub fn transmit(&mut self, port: &mut Port, sink: &mut dyn Sink) -> bool {
        self.announce(port);
        let (frames, bytes) = self.unacknowledged;
        if self.owes_receipt || frames >= ACKNOWLEDGE_FRAMES || bytes >= ACKNOWLEDGE_BYTES {
            self.push(kind::EMPTY, Header::default(), Source::EMPTY, Room::Reserved);
        }
        self.write_backlog();
        self.post(port);
        let Outbox { safe, made, .. } = self.outbox;
        match self.waiting {
            _ if safe == made => self.waiting = None,
            _ if self.avoids_provider() => self.copy_to_socket(),
            Some((frame, since)) if frame == safe => {
                if since.elapsed() >= CONFIRMATION_TIME {
                    self.is_away = self.in_flight > 0;
                    self.copy_to_socket();
                }
            }
            _ => self.waiting = Some((safe, Instant::now())),
        }
        let has_news = self.reported < self.outbox.safe;
        if has_news {
            self.reported = self.outbox.safe;
            sink.flushed(self.peer, self.reported);
        }
        has_news
    }
}

/// Receiving.
impl Link {
    /// Keeps a frame that has shown this link's pass, unless it is a repeat.
    pub fn keep(&mut self, number: u32, arrival: Arrival) -> bool {
        let place = &mut self.arrivals[number as usize % WINDOW];
        let is_kept = matches!(self.stage, Stage::Connecting | Stage::Open)
            && (number.wrapping_sub(self.expected) as usize) < WINDOW
            && place.is_none();
        if is_kept {
            *place = Some(arrival);
        }
        is_kept
    }

    /// The next rounds must not be slept through, since the link's end waits for them.
    pub fn is_draining(&self) -> bool {
        self.stage == Stage::Open && self.drained > 0
    }

    pub fn has_next_arrival(&self) -> bool {
        self.arrivals[self.expected as usize % WINDOW].is_some()
    }

    pub fn return_buffers(&mut self, inbox: &mut Inbox) {
        let held = self.arrivals.iter_mut().filter_map(Option::take);
        held.for_each(|arrival| inbox.recycle(arrival.buffer));
    }

    /// Delivers a bounded number of frames, and says whether anything happened.
    pub fn receive(&mut self, port: &mut Port, sink: &mut dyn Sink, may_agree: bool) -> bool {
        for round in 0..FRAMES_PER_ROUND {
            if self.stage != Stage::Open || !self.receive_next(port, sink, may_agree) {
                return round > 0;
            }
        }
        // The socket's buffer may hold more, which no descriptor would announce.
        self.side_socket.iter_mut().for_each(|side_socket| side_socket.may_be_readable = true);
        true
    }

    fn receive_next(&mut self, port: &mut Port, sink: &mut dyn Sink, may_agree: bool) -> bool {
        let place = self.expected as usize % WINDOW;
        let Some(side_socket) = &mut self.side_socket else { return false };
        let arrival = self.arrivals[place];
        let frame = match arrival {
            Some(arrival) => parse(port.inbox.bytes(arrival)),
            None => side_socket.peek(),
        };
        let Some((prefix, payload)) = frame else {
            let weight = if port.was_idle { IDLE_ROUND } else { 1 };
            self.drained += if side_socket.has_ended { weight } else { 0 };
            let is_drained = self.drained >= DRAINING_ROUNDS;
            if is_drained {
                self.end(sink, Departure::Lost);
            }
            return is_drained;
        };
        self.drained = 0;
        let lead = prefix.number.wrapping_sub(self.expected) as i32;
        if lead == 0 && self.receiver.holds_back(prefix.kind) {
            return false;
        }
        match self.arrivals[place].take() {
            // It is not posted again before the frame has been handled.
            Some(arrival) => port.inbox.recycle(arrival.buffer),
            None => side_socket.consume(&prefix),
        }
        let handled = match lead {
            ..0 => return true,
            0 => self.handle(port, sink, prefix, payload, may_agree),
            1.. => Err("it skipped a frame"),
        };
        *(if arrival.is_some() { &mut self.tally.by_fabric } else { &mut self.tally.by_socket }) +=
            1;
        if let Err(offence) = handled {
            self.end(sink, Departure::Misbehaved(offence));
        }
        true
    }

    fn handle(
        &mut self,
        port: &mut Port,
        sink: &mut dyn Sink,
        prefix: Prefix,
        payload: Source<'_>,
        may_agree: bool,
    ) -> Result<(), &'static str> {
        self.expected = self.expected.wrapping_add(1);
        self.unacknowledged.0 += 1;
        self.unacknowledged.1 += payload.len();
        if !self.outbox.acknowledge(prefix.acknowledged) {
            return Err("it acknowledged a frame that was never sent");
        }
        self.owes_receipt |= self.quirks.completes_early
            && matches!(prefix.kind, kind::ENGINE | kind::MOVED | kind::KEY);
        if let Contact::Asked(frames, since) = self.contact
            && self.outbox.acknowledged >= frames
        {
            let is_there = self.side_socket.as_ref().is_some_and(|socket| !socket.has_hung_up());
            let is_proved = is_there && since.elapsed() < FRESH_ANSWER;
            self.contact = if is_proved { Contact::Safe } else { Contact::Unproved };
        }
        match prefix.kind {
            _ if payload.len() > PAYLOAD_LIMIT => return Err("it sent too long a frame"),
            kind::ENGINE => sink.frame(self.peer, prefix.header, payload),
            kind::EMPTY => {}
            kind::GOODBYE => {
                sink.flushed(self.peer, self.outbox.safe);
                self.end(sink, Departure::Closed);
            }
            kind::MOVED => self.follow(port, payload).ok_or("it gave a name that is refused")?,
            kind::KEY => {
                self.new_keys.push(payload.read().ok_or("it sent a key of an unknown form")?)
            }
            _ => return self.negotiate(port, sink, prefix, payload, may_agree),
        }
        Ok(())
    }

    fn follow(&mut self, port: &mut Port, name: Source<'_>) -> Option<()> {
        self.name.resize(name.len(), 0).ok()?;
        Destination::from(&mut self.name[..]).fill(name);
        self.address = port.context.resolve(&self.name)?;
        self.new_keys.clear();
        self.stranded += std::mem::take(&mut self.in_flight);
        (self.era, self.is_away) = (self.era.wrapping_add(1), false);
        self.contact = Contact::first(self.quirks);
        self.copy_to_socket();
        Some(())
    }
}
