//! Moves a piece of a large payload from one caller's buffer to the other's, without a copy.
//!
//! libfabric has no way to take a buffer back from a transfer that has begun, short of closing the
//! endpoint; yet an operation must be able to time out while its peer computes. So a piece begins
//! only while both ends are inside `poll`, and both stay for it. If one is stopped meanwhile, the
//! other leaves, and its operation cannot end until the piece has moved or the context is replaced.
//!
//! ```text
//! sender                            receiver
//!   PROPOSE                 ->
//!                           <-     AGREE, or a VERDICT of 0
//!   COMING, and the piece   ->     (or RETRACT, if no answer came in time)
//!                           <-     VERDICT: how much landed
//! ```
//!
//! What is not handed over is copied through frames.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use spinwire_engine::wire::Header;
use spinwire_engine::{Data, Sent, Sink, Source, Urgency};
use spinwire_fabric_abi::{FI_RECV, FI_SEND};
use zerocopy::IntoBytes;

use super::context::{Posted, Span};
use super::frame::{PIECE_TAG, Prefix, Terms, kind};
use super::link::{Contact, Link, Stage};
use super::outbox::Room;
use super::port::{Port, Purpose};

/// Below this, copying is quicker than agreeing.
const SMALLEST_PIECE: usize = 128 << 10;
const LARGEST_PIECE: usize = 4 << 20;

/// A peer that has not answered by then is not in a call.
pub(super) const ANSWER_TIME: Duration = Duration::from_millis(1);

/// How long `poll` stays for one piece.
const STAYING_TIME: Duration = Duration::from_millis(10);

/// How long a peer that has stopped, or died, in the middle of a piece can hold its buffer.
const STALL_TIME: Duration = Duration::from_secs(2);
const DEAD_STALL_TIME: Duration = Duration::from_millis(50);

/// A buffer that is, or is about to be, with the provider.
#[derive(Clone, Copy)]
struct Posting {
    span: Span,
    tag: u32,
    is_posted: bool,
    /// How much moved, once it is back.
    moved: Option<usize>,
}

#[derive(Clone, Copy, Default)]
enum Sending {
    #[default]
    Idle,
    Wanted,
    Proposed,
    Lent(Posting),
}

struct Piece {
    /// The send, its receive and the place in the payload.
    identity: (u32, Header, usize),
    bytes: Source<'static>,
    verdict: Option<usize>,
}

#[derive(Default)]
pub(super) struct PieceSender {
    step: Sending,
    since: Option<Instant>,
    serial: u32,
    piece: Option<Piece>,
    /// How much to copy before proposing again, and the number of failures in a row behind that.
    to_copy: usize,
    failures: u32,
    /// Each stall halves the pieces, in case the fabric is merely slow.
    stalls: u32,
}

impl PieceSender {
    pub fn has_work(&self) -> bool {
        !matches!(self.step, Sending::Idle)
    }

    fn is_engaged(&self) -> bool {
        matches!(self.step, Sending::Proposed | Sending::Lent(_))
    }

    fn conclude(&mut self, landed: usize) {
        self.piece.iter_mut().for_each(|piece| _ = piece.verdict.get_or_insert(landed));
    }
}

#[derive(Clone, Copy)]
struct Receiving {
    header: Header,
    serial: u32,
    posting: Posting,
    is_coming: bool,
    since: Instant,
}

#[derive(Default)]
pub(super) struct PieceReceiver(Option<Receiving>);

impl PieceReceiver {
    /// Whether a frame must wait, since it could end the receive whose buffer is being written.
    pub fn holds_back(&self, frame: u8) -> bool {
        self.0.is_some() && matches!(frame, kind::ENGINE | kind::PROPOSE)
    }
}

impl Link {
    /// Whether the provider has a caller's buffer, or is about to.
    pub fn is_engaged(&self) -> bool {
        self.receiver.0.is_some() || self.sender.is_engaged()
    }

    pub fn is_worth_staying_for(&self) -> bool {
        let sending = self.sender.since.filter(|_| self.sender.is_engaged());
        let receiving = self.receiver.0.map(|receiving| receiving.since);
        sending.into_iter().chain(receiving).any(|since| since.elapsed() < STAYING_TIME)
    }

    /// Ends the use of a send's buffer, unless the provider has it. Says whether it did.
    pub fn forget_piece_of(&mut self, slot: u32) -> bool {
        if self.sender.piece.as_ref().is_none_or(|piece| piece.identity.0 != slot) {
            return true;
        }
        match self.sender.step {
            Sending::Lent(_) => return false,
            Sending::Proposed => self.retract(),
            Sending::Idle | Sending::Wanted => {}
        }
        (self.sender.piece, self.sender.step) = (None, Sending::Idle);
        true
    }

    /// Stops waiting for a piece, unless it is on its way. Says whether none is awaited now.
    pub fn decline_piece(&mut self, port: &mut Port) -> bool {
        if let Some(receiving) = self.receiver.0.filter(|receiving| !receiving.is_coming) {
            port.context.deregister(receiving.posting.span.region);
            self.give_verdict(0);
        }
        self.receiver.0.is_none()
    }

    pub fn send_data(&mut self, port: &mut Port, data: Data<'static>) -> usize {
        if self.sender.is_engaged() {
            return 0;
        }
        let may_use_provider = !self.avoids_provider();
        let (sender, identity) = (&mut self.sender, (data.slot, data.header, data.offset));
        match sender.piece.as_ref().filter(|piece| piece.identity == identity) {
            Some(Piece { verdict: None, .. }) => return 0,
            Some(Piece { verdict: Some(0), .. }) => {
                sender.failures = (sender.failures + 1).min(6);
                sender.to_copy = SMALLEST_PIECE << sender.failures;
            }
            Some(&Piece { verdict: Some(landed), .. }) => {
                (sender.piece, sender.failures) = (None, 0);
                self.tally.bytes_given += landed as u64;
                return landed;
            }
            None => {}
        }
        (sender.piece, sender.step) = (None, Sending::Idle);
        let most = (LARGEST_PIECE >> sender.stalls).min(port.context.info.longest_message());
        let bytes = data.bytes.take(most);
        if bytes.len() >= SMALLEST_PIECE && sender.to_copy == 0 && may_use_provider {
            (sender.piece, sender.step) =
                (Some(Piece { identity, bytes, verdict: None }), Sending::Wanted);
            return 0;
        }
        let bytes = data.bytes.take(data.payload_limit);
        if self.send(port, data.header, bytes, Urgency::MayQueue) == Sent::Full {
            return 0;
        }
        self.sender.to_copy = self.sender.to_copy.saturating_sub(bytes.len());
        bytes.len()
    }

    fn say(&mut self, kind: u8, header: Header, terms: Terms, room: Room) -> bool {
        self.push(kind, header, terms.as_bytes().into(), room)
    }

    /// Handles one of the frames in the diagram.
    pub fn negotiate(
        &mut self,
        port: &mut Port,
        sink: &mut dyn Sink,
        Prefix { kind, header, .. }: Prefix,
        payload: Source<'_>,
        may_agree: bool,
    ) -> Result<(), &'static str> {
        let terms: Terms = payload.read().ok_or("it sent a frame of an unknown form")?;
        let is_ours = terms.serial == self.sender.serial;
        let awaited = self.receiver.0.filter(|it| it.serial == terms.serial && !it.is_coming);
        match (kind, self.sender.step, awaited) {
            (kind::PROPOSE, ..) => {
                if !may_agree || self.agree(port, sink, header, terms).is_none() {
                    self.say(kind::VERDICT, header, Terms { len: 0, ..terms }, Room::Ordinary);
                }
            }
            (kind::AGREE, Sending::Proposed, _) if is_ours => self.lend(port, terms.tag),
            (kind::COMING, _, Some(receiving)) => {
                self.receiver.0 =
                    Some(Receiving { is_coming: true, since: Instant::now(), ..receiving });
            }
            // We had stopped waiting.
            (kind::COMING, ..) => {
                self.say(kind::VERDICT, header, Terms { len: 0, ..terms }, Room::Reserved);
            }
            (kind::RETRACT, _, Some(receiving)) => {
                port.context.deregister(receiving.posting.span.region);
                self.receiver.0 = None;
            }
            (kind::VERDICT, step, _) if is_ours => {
                let landed = terms.len as usize;
                if self.sender.piece.as_ref().is_some_and(|piece| landed > piece.bytes.len()) {
                    return Err("it claimed more of a payload than was sent");
                }
                match step {
                    Sending::Wanted => return Ok(()),
                    Sending::Proposed => self.sender.step = Sending::Idle,
                    Sending::Idle | Sending::Lent(_) => {}
                }
                self.sender.conclude(landed);
            }
            (kind::AGREE | kind::RETRACT | kind::VERDICT, ..) => {}
            _ => return Err("it sent a frame of an unknown kind"),
        }
        Ok(())
    }

    fn agree(
        &mut self,
        port: &mut Port,
        sink: &mut dyn Sink,
        header: Header,
        terms: Terms,
    ) -> Option<()> {
        self.outbox.place(size_of::<Terms>(), Room::Ordinary).filter(|_| header.is_data())?;
        let (buffer, len) = (sink.data_destination(self.peer, header)?, terms.len as usize);
        let start = (1..=buffer.len()).contains(&len).then(|| buffer.as_ptr())?;
        let span = port.context.register(start, len, FI_RECV).ok()?;
        port.last_tag = port.last_tag.wrapping_add(1);
        // The secret keeps one peer from guessing the tag of another's piece.
        let tag = port.last_tag ^ self.ours.secret as u32;
        self.say(kind::AGREE, header, Terms { tag, ..terms }, Room::Reserved);
        let posting = Posting { span, tag, is_posted: false, moved: None };
        let (serial, since) = (terms.serial, Instant::now());
        self.receiver.0 = Some(Receiving { header, serial, posting, is_coming: false, since });
        Some(())
    }

    fn lend(&mut self, port: &mut Port, tag: u32) {
        if self.contact != Contact::Safe {
            return self.retract();
        }
        let bytes = self.sender.piece.as_ref().map_or(Source::EMPTY, |piece| piece.bytes);
        let Ok(span) = port.context.register(bytes.as_ptr().cast_mut(), bytes.len(), FI_SEND)
        else {
            return self.retract();
        };
        self.tell_receiver(kind::COMING, Room::Reserved);
        self.post(port);
        self.sender.step = Sending::Lent(Posting { span, tag, is_posted: false, moved: None });
        self.sender.since = Some(Instant::now());
    }

    fn tell_receiver(&mut self, kind: u8, room: Room) -> bool {
        let Some(Piece { identity: (_, header, _), bytes, .. }) = self.sender.piece else {
            return false;
        };
        let terms = Terms { serial: self.sender.serial, len: bytes.len() as u32, tag: 0 };
        self.say(kind, header, terms, room)
    }

    fn retract(&mut self) {
        self.tell_receiver(kind::RETRACT, Room::Reserved);
        // A peer that agrees later waits for this, and we may be gone by then.
        self.copy_to_socket();
        self.sender.step = Sending::Idle;
        self.sender.conclude(0);
    }

    /// The provider has given a buffer back.
    pub fn on_returned(&mut self, purpose: Purpose, moved: usize) {
        match (purpose, &mut self.sender.step, &mut self.receiver.0) {
            (Purpose::Sending { .. }, Sending::Lent(posting), _)
            | (Purpose::Receiving { .. }, _, Some(Receiving { posting, .. })) => {
                posting.moved = Some(moved)
            }
            _ => {}
        }
    }

    /// Takes the next steps, and says whether a piece was finished with.
    pub fn hand_over(&mut self, port: &mut Port, sink: &mut dyn Sink, may_begin: bool) -> bool {
        self.give(port, may_begin) | self.take(port, sink)
    }

    fn give(&mut self, port: &mut Port, may_begin: bool) -> bool {
        let (is_open, link) = (self.stage == Stage::Open, self.ours.link);
        let is_backlogged = self.is_backlogged();
        match &mut self.sender.step {
            Sending::Wanted if may_begin && is_open && !is_backlogged => {
                self.sender.serial = self.sender.serial.wrapping_add(1);
                if self.tell_receiver(kind::PROPOSE, Room::Ordinary) {
                    (self.sender.step, self.sender.since) =
                        (Sending::Proposed, Some(Instant::now()));
                }
            }
            Sending::Proposed if self.sender.since.is_some_and(|at| at.elapsed() > ANSWER_TIME) => {
                self.retract();
                return true;
            }
            Sending::Lent(Posting { span, moved: Some(_), .. }) => {
                port.context.deregister(span.region);
                self.sender.step = Sending::Idle;
                return true;
            }
            Sending::Lent(posting @ Posting { is_posted: false, .. }) => {
                let (tag, purpose) =
                    (PIECE_TAG | u64::from(posting.tag), Purpose::Sending { link });
                // SAFETY: `release` and `close` return only after the completion or the context's end.
                posting
                    .note(unsafe { port.context.send(self.address, tag, posting.span, purpose) });
            }
            _ => {}
        }
        false
    }

    fn take(&mut self, port: &mut Port, sink: &mut dyn Sink) -> bool {
        let Some(Receiving { header, posting, is_coming, since, .. }) = &mut self.receiver.0 else {
            return false;
        };
        if !*is_coming && (self.stage != Stage::Open || since.elapsed() > STALL_TIME) {
            posting.moved = Some(0);
        } else if *is_coming && !posting.is_posted {
            let (tag, link) = (PIECE_TAG | u64::from(posting.tag), self.ours.link);
            // SAFETY: the receive could end by a frame, which is held back; by backing out, which
            // `decline_piece` refuses; or by `close`, which ends the context.
            posting.note(unsafe {
                port.context.receive(tag, 0, posting.span, Purpose::Receiving { link })
            });
        }
        let Some(moved) = posting.moved else { return false };
        let landed = if moved == posting.span.len { moved } else { 0 };
        port.context.deregister(posting.span.region);
        sink.data_landed(self.peer, *header, landed);
        self.give_verdict(landed);
        true
    }

    fn give_verdict(&mut self, landed: usize) {
        if let Some(Receiving { header, serial, .. }) = self.receiver.0.take() {
            let terms = Terms { serial, len: landed as u32, tag: 0 };
            self.say(kind::VERDICT, header, terms, Room::Reserved);
            self.tally.bytes_taken += landed as u64;
            // Frames may have been held back in the socket's buffer.
            self.side_socket.iter_mut().for_each(|side_socket| side_socket.may_be_readable = true);
        }
    }

    /// Looks after a piece that is slow, and says whether only the context's end can free it.
    pub fn is_stalled(&mut self) -> bool {
        let sending = self.sender.since.filter(|_| matches!(self.sender.step, Sending::Lent(_)));
        let receiving = self
            .receiver
            .0
            .filter(|receiving| receiving.is_coming)
            .map(|receiving| receiving.since);
        let Some(side_socket) = &mut self.side_socket else { return false };
        side_socket.may_be_readable = true;
        let waited = sending.into_iter().chain(receiving).min().map(|since| since.elapsed());
        let waited = waited.unwrap_or_default();
        let is_dead = || self.stage != Stage::Open || side_socket.has_hung_up();
        let is_stalled = waited > STALL_TIME || (waited > DEAD_STALL_TIME && is_dead());
        self.sender.stalls = (self.sender.stalls + u32::from(is_stalled)).min(5);
        is_stalled
    }

    /// The context has gone, and every buffer is back.
    pub fn give_up_pieces(&mut self) {
        self.give_verdict(0);
        match self.sender.step {
            Sending::Proposed => self.retract(),
            // Only the peer knows whether it landed.
            Sending::Lent(_) => self.sender.step = Sending::Idle,
            Sending::Idle | Sending::Wanted => {}
        }
    }
}

impl Posting {
    fn note(&mut self, posted: Posted) {
        match posted {
            Posted::Yes => self.is_posted = true,
            Posted::Later => {}
            Posted::Failed(_) => self.moved = Some(0),
        }
    }
}
