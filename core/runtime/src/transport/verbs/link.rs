//! Frames to and from one peer.
//!
//! Frames are numbered, and each goes by a send or by a write to the peer's ring; the numbers keep
//! the two in order. Every frame also says how many its sender has read, which opens the window.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use spinwire_engine::wire::Header;
use spinwire_engine::{PeerId, Sent, Sink, Source, Urgency};
use zerocopy::IntoBytes;

use super::bulk::Bulk;
use super::ending::SideSocket;
use super::mailbox::{self, ControlWords, Mailbox, Progress, RING_PAYLOAD, Trailer};
use super::queue_pair::Route;
use super::rails::Rails;
use super::sender::{Fault, Remote, Sender, Verb};
use crate::transport::stripes::BAD_NOTE;

const HEADER: usize = size_of::<Header>();

/// Bounds a round of progress.
const FRAMES_PER_POLL: usize = 32;

/// What the two ends have agreed.
#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    pub payload_limit: usize,
    /// How many frames the peer lets us have unread. Its ring has as many slots.
    pub window: u64,
    pub mailbox: Remote,
    /// The longest single request.
    pub max_write: usize,
    /// A buffer of this length is worth registering for one transfer.
    pub register_from: usize,
    /// How long the device may take over a request, before it counts as stuck.
    pub patience: Duration,
}

/// A filled buffer of the receive queue.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub buffer: u32,
    pub len: u32,
    pub immediate: u32,
}

/// What `explain` reports.
#[derive(Default)]
pub(super) struct Tally {
    pub sends: u64,
    pub ring_writes: u64,
    pub arrivals: u64,
    pub ring_reads: u64,
    pub registrations: u64,
    pub bytes_copied: u64,
    /// Each is two requests and one doorbell.
    pub chunk_writes: u64,
    /// Doorbells for buffers that went back to the device.
    pub reposts: u64,
}

/// The last send that may still be waiting for a buffer at the peer.
#[derive(Clone, Copy)]
pub(super) struct LastSend {
    /// It has landed once this many requests are retired,
    pub requests: u64,
    /// or once the peer has read this many frames.
    pub frames: u64,
}

pub(super) struct Link {
    /// First, so that the queue pair is destroyed before the mailbox.
    pub sender: Sender,
    pub mailbox: Mailbox,
    pub peer: PeerId,
    pub context: usize,
    pub terms: Terms,
    /// The path, and how it is used, in words.
    pub path: String,
    pub habits: String,
    /// For further queue pairs along that path.
    pub route: Option<Route>,
    pub rails: Option<Box<Rails>>,
    /// There is one once the link is in use.
    pub side_socket: Option<SideSocket>,
    /// What arrived before that.
    pub early: VecDeque<Arrival>,
    pub bulk: Bulk,
    pub tally: Tally,

    pub sent: u64,
    pub read_by_peer: u64,
    pub last_send: Option<LastSend>,
    pub read: u64,
    /// How many frames we let the peer have unread, and how many it knows that we have read.
    our_window: u64,
    reported: u64,
    credits_seen: u64,

    pub control: ControlWords,
    /// ControlWords on their way, and the request that reads the answer.
    inquiry: Option<(ControlWords, u64)>,
    /// The control words that the peer is known to have, and what it had started by then.
    pub answer: (ControlWords, Progress),
    /// An inquiry is due even if the control words stand, to learn whether the link still works.
    pub is_doubted: bool,
    /// Frames that would have fitted the ring since it was closed; or any since the last tick.
    pub streak: u32,

    pub is_attended: bool,
    pub is_armed: bool,
    /// While it is watched for failed requests: how many were posted, and since when.
    pub watched: Option<(u64, Instant)>,
}

impl Link {
    pub fn new(
        peer: PeerId,
        context: usize,
        sender: Sender,
        mailbox: Mailbox,
        window: usize,
    ) -> Self {
        Self {
            sender,
            mailbox,
            peer,
            context,
            terms: Terms::default(),
            path: String::new(),
            habits: String::new(),
            route: None,
            rails: None,
            side_socket: None,
            early: VecDeque::new(),
            bulk: Bulk::new(),
            tally: Tally::default(),
            sent: 0,
            read_by_peer: 0,
            last_send: None,
            read: 0,
            our_window: window as u64,
            reported: 0,
            credits_seen: 0,
            control: ControlWords::default(),
            inquiry: None,
            answer: Default::default(),
            is_doubted: false,
            streak: 0,
            is_attended: false,
            is_armed: false,
            watched: None,
        }
    }

    /// During `action` the link is only its ordered path.
    #[inline(always)]
    pub fn with_rails<T>(&mut self, action: impl FnOnce(&mut Rails, &mut Self) -> T) -> Option<T> {
        let mut rails = self.rails.take()?;
        let result = action(&mut rails, self);
        self.rails = Some(rails);
        Some(result)
    }

    #[inline(always)]
    pub fn has_busy_rails(&self) -> bool {
        self.rails.as_ref().is_some_and(|rails| rails.is_busy())
    }

    #[inline(always)]
    pub fn send(&mut self, header: Header, payload: Source<'_>, urgency: Urgency) -> Sent {
        if let Some(sent) = self.rails.as_mut().and_then(|rails| rails.hold_back(header)) {
            return sent;
        }
        if self.bulk.is_active()
            && let Some(sent) = self.send_among_writes(header, urgency)
        {
            return sent;
        }
        if self.post_frame(header, payload) { Sent::Done } else { Sent::Full }
    }

    #[inline(always)]
    pub fn post_frame(&mut self, header: Header, payload: Source<'_>) -> bool {
        let (frame, len, terms) = (self.sent, payload.len(), self.terms);
        if frame - self.read_by_peer >= terms.window {
            return false;
        }
        let read = self.read as u16;
        let fits_ring = len <= RING_PAYLOAD;
        let (as_written, as_sent) = (len + size_of::<Trailer>(), len + HEADER);
        // A claim must be followed by the frame, so the room comes first.
        if !self.sender.has_room(1, if fits_ring { as_written } else { as_sent }) {
            return false;
        }
        if fits_ring && self.mailbox.claim_slot(frame) {
            let trailer = Trailer { header, len: len as u16, read, stamp: (frame + 1) as u32 };
            let to = terms.mailbox.at(mailbox::slot_end(frame, terms.window as usize) - as_written);
            self.sender.post_copy(Verb::Write(to), payload, trailer.as_bytes().into());
            self.tally.ring_writes += 1;
        } else {
            self.post_send(header.as_bytes().into(), payload);
            self.tally.sends += 1;
        }
        (self.sent, self.reported) = (frame + 1, self.read);
        self.tally.bytes_copied += len as u64;
        self.sender.fault.is_none()
    }

    #[inline(always)]
    fn post_send(&mut self, header: Source<'_>, payload: Source<'_>) {
        let immediate = u32::from(self.sent as u16) << 16 | u32::from(self.read as u16);
        self.sender.post_copy(Verb::Send(immediate), header, payload);
        self.last_send = Some(LastSend { requests: self.sender.posted, frames: self.sent + 1 });
    }

    #[inline(always)]
    fn owes_credit(&self) -> bool {
        self.read - self.reported >= self.our_window / 2
    }

    #[inline(always)]
    fn hear_credit(&mut self, read: u16) {
        // A bare credit can be overtaken by a frame in the ring, so it may be old news.
        let news = u64::from(read.wrapping_sub(self.read_by_peer as u16));
        if news <= self.sent - self.read_by_peer {
            self.read_by_peer += news;
        }
    }

    #[cold]
    fn accuse(&mut self, offence: &'static str) {
        self.sender.fail(Fault::Offence(offence));
    }

    #[inline(always)]
    fn accuse_unless(&mut self, is_note_sound: bool) {
        if !is_note_sound {
            self.accuse(BAD_NOTE);
        }
    }

    fn has_offended(&self) -> bool {
        matches!(self.sender.fault, Some(Fault::Offence(_)))
    }

    #[inline(always)]
    pub fn on_arrival(&mut self, immediate: u32, bytes: Source<'_>, sink: &mut dyn Sink) {
        self.hear_credit(immediate as u16);
        if bytes.is_empty() {
            self.credits_seen += 1;
            if self.credits_seen * (self.terms.window / 2) > self.sent {
                self.accuse("it sent more credits than it had frames to read");
            }
            return;
        }
        // Earlier writes on the connection have landed, whether or not the ring is being polled.
        let ahead = ((immediate >> 16) as u16).wrapping_sub(self.read as u16).into();
        if ahead > self.our_window as usize || self.read_ring(ahead, sink) != ahead {
            return self.accuse("it sent a frame out of order");
        }
        let Some(header) = bytes.take(HEADER).read() else {
            return self.accuse("it sent less than a header");
        };
        self.mailbox.skip(self.read);
        self.streak += u32::from(bytes.len() <= HEADER + RING_PAYLOAD);
        self.tally.arrivals += 1;
        if self.admit(bytes.len() - HEADER) {
            let payload = bytes.skip(HEADER);
            let is_sound = deliver(self.peer, &mut self.rails, header, payload, sink);
            self.accuse_unless(is_sound);
        }
    }

    /// Counts a frame as read, and says whether the engine may see it.
    #[inline(always)]
    fn admit(&mut self, len: usize) -> bool {
        self.read += 1;
        self.tally.bytes_copied += len as u64;
        if self.read - self.reported > self.our_window {
            self.accuse("it sent more frames than its window allows");
        }
        !self.has_offended()
    }

    /// Delivers at most this many frames from the ring, and says how many there were.
    #[inline(always)]
    pub fn read_ring(&mut self, most: usize, sink: &mut dyn Sink) -> usize {
        for count in 0..most {
            let frame = self.read;
            let Some(trailer) = self.mailbox.peek(frame) else { return count };
            let len = usize::from(trailer.len);
            if len > RING_PAYLOAD {
                self.accuse("it wrote a frame that is longer than its slot");
                return count;
            }
            if !self.admit(len) {
                return count;
            }
            self.hear_credit(trailer.read);
            (self.streak, self.tally.ring_reads) = (1, self.tally.ring_reads + 1);
            let payload = self.mailbox.payload(frame, len);
            let is_sound = deliver(self.peer, &mut self.rails, trailer.header, payload, sink);
            self.accuse_unless(is_sound);
        }
        most
    }

    /// Whether the peer may not have our control words yet, or we not its answer.
    #[inline(always)]
    pub fn is_inquiring(&self) -> bool {
        self.inquiry.is_some() || self.control != self.answer.0 || self.is_doubted
    }

    /// Takes the answer to an inquiry and starts the next, as far as can be done now. It says
    /// whether an answer came.
    pub fn inquire(&mut self) -> bool {
        self.sender.reap();
        let answered = self.inquiry.take_if(|inquiry| inquiry.1 <= self.sender.retired);
        if let Some((control, _)) = answered {
            self.answer = (control, self.mailbox.landed());
        }
        if self.inquiry.is_none()
            && self.is_inquiring()
            && self.sender.has_room(2, size_of::<ControlWords>())
        {
            let (theirs, control) = (self.terms.mailbox, self.control.as_bytes().into());
            self.sender.post_copy(Verb::Write(theirs.at(mailbox::CONTROL)), control, Source::EMPTY);
            // SAFETY: the span is in the mailbox.
            unsafe { self.sender.post_read(self.mailbox.landing(), theirs.at(mailbox::PROGRESS)) };
            (self.inquiry, self.is_doubted) = (Some((self.control, self.sender.posted)), false);
        }
        answered.is_some()
    }

    /// Whether a frame may land in the ring, which would wake nobody.
    #[inline(always)]
    pub fn may_use_ring(&self) -> bool {
        self.mailbox.slots > 0
            && (self.control.ring_is_open != 0
                || self.is_inquiring()
                || self.read < self.answer.1.frames)
    }

    /// Whether [`attend`](Self::attend) or the link's end is due on each round of progress.
    #[inline(always)]
    pub fn needs_attention(&self) -> bool {
        self.may_use_ring()
            || self.is_inquiring()
            || self.owes_credit()
            || self.bulk.is_waiting()
            || self.has_busy_rails()
            || !self.early.is_empty()
            || self.is_ending()
    }

    /// Does what no arrival prompts, and says whether the engine has news.
    #[inline(always)]
    pub fn attend(&mut self, sink: &mut dyn Sink) -> bool {
        let mut moved = self.read_ring(FRAMES_PER_POLL, sink) > 0;
        if self.bulk.is_waiting() {
            moved |= self.post_waiting();
        }
        if self.has_busy_rails() {
            moved |= self.with_rails(Rails::attend) == Some(true);
        }
        if self.is_inquiring() {
            moved |= self.inquire();
        }
        // It would put a new send ahead of a write that is waiting for the last one to land.
        if self.owes_credit() && !self.bulk.holds_a_write() && self.sender.has_room(1, 0) {
            self.post_send(Source::EMPTY, Source::EMPTY);
            self.reported = self.read;
        }
        moved
    }
}

/// Hands a frame to the engine or, if it is a note, to the rails. Says whether they could take it.
#[inline(always)]
fn deliver(
    peer: PeerId,
    rails: &mut Option<Box<Rails>>,
    header: Header,
    payload: Source<'_>,
    sink: &mut dyn Sink,
) -> bool {
    match header.as_note() {
        Some(note) => rails.as_mut().is_some_and(|rails| rails.hear(note, payload)),
        None => {
            sink.frame(peer, header, payload);
            true
        }
    }
}
