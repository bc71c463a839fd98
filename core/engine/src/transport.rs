//! What the engine asks of a link, and what a link tells the engine.

use core::ops::Range;

use crate::lease::Lease;
use crate::memory::{Destination, Source};
use crate::peer::{Departure, PeerId};
use crate::request::Outcome;
use crate::window::{Landing, Memory, Notice, Posted, Terms, Work};
use crate::wire::{Header, Key};

/// Carries frames to peers, reliably and in order. It knows nothing of tags.
///
/// A link needs only [`send`](Self::send) and [`poll`](Self::poll). The rest are faster ways to
/// move a large payload:
///
/// | way | receiver | sender |
/// | --- | --- | --- |
/// | frames | | [`send_data`](Self::send_data) |
/// | the sender writes remote memory | [`expose`](Self::expose) | `send_data` with a window |
/// | the receiver reads remote memory | [`pull`](Self::pull) | [`offer`](Self::offer) |
///
/// These name an operation by its `slot`, a number below [`Config::requests`](crate::Config).
/// A transport may keep using an operation's buffer until [`release`](Self::release) or
/// [`close`](Self::close), one of which comes before the operation ends.
#[allow(unused_variables)]
pub trait Transport {
    /// Sends a frame, whole or not at all. The payload is within the link's limit, and is free
    /// again on return.
    fn send(&mut self, peer: PeerId, header: Header, payload: Source<'_>, urgency: Urgency)
    -> Sent;

    /// Hands a bounded number of arrived frames to `sink`, and says whether anything happened.
    fn poll(&mut self, sink: &mut impl Sink) -> bool;

    /// Starts frames that were [`Sent::Queued`] on their way. It ends each round of progress in
    /// which the engine sent something.
    fn flush(&mut self, sink: &mut impl Sink) {}

    /// The engine needs a peer that is not connected. Answer, at any later time, with
    /// [`Engine::connected`](crate::Engine::connected) or
    /// [`Engine::disconnect`](crate::Engine::disconnect).
    fn connect(&mut self, peer: PeerId) {}

    /// The engine is done with a peer. On return nothing touches any buffer on its behalf.
    fn close(&mut self, peer: PeerId, departure: Departure) {}

    /// Sends the start of `data.bytes` and says how many bytes that was; 0 if the link is full.
    /// The engine comes back with the rest. Later frames must arrive after these bytes.
    fn send_data(&mut self, peer: PeerId, data: Data<'_>) -> usize {
        let piece = data.bytes.take(data.payload_limit);
        match self.send(peer, data.header, piece, Urgency::MayQueue) {
            Sent::Full => 0,
            Sent::Done | Sent::Queued(_) => piece.len(),
        }
    }

    /// Sends a frame that tells the peer's transport where to read `payload`, for [`Sink::loan`].
    /// The transport then keeps the payload as it is, until the peer is done with it.
    fn lend(&mut self, peer: PeerId, header: Header, payload: Source<'_>) -> Lent {
        Lent::Unable
    }

    /// Lets the peer write a receive's buffer.
    fn expose(&mut self, peer: PeerId, slot: u32, buffer: Destination<'_>) -> Option<Key> {
        None
    }

    /// Releases an exposed buffer if the peer has not begun to write it and now never will, and
    /// says whether it did. The peer's help must not be needed. The engine may ask again.
    fn revoke(&mut self, peer: PeerId, slot: u32) -> bool {
        false
    }

    /// Lets the peer read a send's buffer.
    fn offer(&mut self, peer: PeerId, slot: u32, buffer: Source<'_>) -> Option<Key> {
        None
    }

    /// Whether pulling `len` offered bytes is likely to beat asking the peer to send them.
    fn prefers_pull(&mut self, peer: PeerId, len: usize) -> bool {
        true
    }

    /// Does a bounded part of filling `buffer` from an offer. The engine repeats the call until
    /// the pull ends, and has one pull under way per peer.
    fn pull(&mut self, peer: PeerId, slot: u32, key: Key, buffer: Destination<'_>) -> Pull {
        Pull::Failed
    }

    /// The next part to [`pull`](Self::pull) of an offer's `rest`: its key, and its end. Only the
    /// last part ends the offer. A receive can time out between parts, and not within one.
    #[doc(hidden)]
    fn part(&mut self, peer: PeerId, key: Key, rest: Range<usize>) -> Option<(Key, usize)> {
        None
    }

    /// Adds credit to the link's *deposit* for the peer, and says whether it has one. That is two
    /// counts which both ends can lower atomically, so credit can be taken from a computing peer.
    #[doc(hidden)]
    fn deposit(&mut self, peer: PeerId, amount: [u32; 2]) -> bool {
        false
    }

    /// Takes up to `most` out of our deposit for the peer.
    #[doc(hidden)]
    fn reclaim(&mut self, peer: PeerId, most: [u32; 2]) -> [u32; 2] {
        [0; 2]
    }

    /// Takes up to `most` out of the peer's deposit for us.
    #[doc(hidden)]
    fn draw(&mut self, peer: PeerId, most: [u32; 2]) -> [u32; 2] {
        [0; 2]
    }

    /// Starts no further use of a send's buffer, and says whether [`release`](Self::release) would
    /// return without waiting. If not, the engine asks again in later rounds of progress.
    #[doc(hidden)]
    fn may_release(&mut self, peer: PeerId, slot: u32) -> bool {
        true
    }

    /// Says whether nothing is being written to a [`Sink::data_destination`] of this peer's, and
    /// nothing will be before the next poll. If not, its receive cannot back out yet.
    #[doc(hidden)]
    fn stop_landing(&mut self, peer: PeerId) -> bool {
        true
    }

    /// Starts part of an access on a lane. It may keep the buffer until [`landing`](Self::landing)
    /// or [`leave_lane`](Self::leave_lane) says otherwise, or until [`close`](Self::close).
    #[doc(hidden)]
    fn post(&mut self, peer: PeerId, lane: u32, slot: u32, offset: u64, work: Work<'_>) -> Posted {
        Posted::Unable
    }

    /// How all that an access has posted stands. Any answer but `Busy` is given once.
    #[doc(hidden)]
    fn landing(&mut self, peer: PeerId, lane: u32, slot: u32) -> Landing {
        Landing::Failed
    }

    /// Forgets an access, unless a device is using its buffer. Says whether it did.
    #[doc(hidden)]
    fn leave_lane(&mut self, peer: PeerId, lane: u32, slot: u32) -> bool {
        true
    }

    /// Answers a peer's notice about a window. `ours` is our window of that name, if any.
    #[doc(hidden)]
    fn on_notice(
        &mut self,
        peer: PeerId,
        window: u64,
        ours: Option<Memory>,
        notice: &Notice,
    ) -> Result<Terms, Outcome> {
        Err(Outcome::NoWindow)
    }

    /// Ends all use of an operation's buffer, without the peer's help. The engine releases an
    /// exposed or half-pulled buffer only once the peer has stopped writing to it.
    fn release(&mut self, peer: PeerId, slot: u32) -> Released {
        Released::Untaken
    }
}

/// Receives what a transport has found. The engine implements it.
pub trait Sink {
    /// A frame has arrived. Nothing in it is trusted.
    fn frame(&mut self, peer: PeerId, header: Header, payload: Source<'_>);

    /// Like [`frame`](Self::frame) for up to `limit` frames of the commonest kind, but quicker. It
    /// says how many it took.
    fn frames(&mut self, _peer: PeerId, _frames: &mut impl Frames, _limit: u32) -> u32
    where
        Self: Sized,
    {
        0
    }

    /// A frame from [`Transport::lend`] has arrived, and this is its payload.
    fn loan(&mut self, peer: PeerId, header: Header, payload: Lease);

    /// Where the next bytes of a data frame belong; `None` if nobody wants them any more, and
    /// they are to be skipped. Ask again after every return to the engine.
    // With `Config::has_layouts`, such bytes must be passed to `frame` instead, as ours always are.
    fn data_destination(&mut self, peer: PeerId, header: Header) -> Option<Destination<'_>>;

    /// `len` bytes were written to the start of the last data destination.
    fn data_landed(&mut self, peer: PeerId, header: Header, len: usize);

    /// All of the exposed buffer that a data frame is for; `None` if nobody wants it any more. Ask
    /// again after every return to the engine.
    #[doc(hidden)]
    fn exposed(&mut self, _peer: PeerId, _header: Header) -> Option<Destination<'_>> {
        None
    }

    /// Every queued frame up to `ticket` now needs no further call to arrive.
    fn flushed(&mut self, peer: PeerId, ticket: u64);

    /// The link has ended, and its last frame has been delivered.
    fn ended(&mut self, peer: PeerId, departure: Departure);
}

/// Whether a frame may be held back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// The answer must be [`Sent::Done`] or [`Sent::Full`].
    Now,
    /// [`Sent::Queued`] will do.
    MayQueue,
}

/// One peer's frames, in order, for a reader that may leave one where it is.
pub trait Frames {
    /// Lends the next frame, if there is one, to `take`. If that gives `None`, the frame stays.
    fn next_if<T>(&mut self, take: impl FnOnce(Header, Source<'_>) -> Option<T>) -> Option<T>;

    /// The same for a payload of at most `longest` bytes, which is itself short.
    #[doc(hidden)]
    #[inline(always)]
    fn next_short_if<T>(
        &mut self,
        longest: usize,
        take: impl FnOnce(Header, Source<'_>) -> Option<T>,
    ) -> Option<T> {
        self.next_if(|header, payload| (payload.len() <= longest).then(|| take(header, payload))?)
    }

    /// The same, but it copies the payload if `accept` agrees to its header and length.
    #[doc(hidden)]
    #[inline(always)]
    fn next_into<T>(
        &mut self,
        buffer: &mut Destination<'_>,
        accept: impl FnOnce(Header, usize) -> Option<T>,
    ) -> Option<T> {
        self.next_if(|header, payload| {
            accept(header, payload.len()).inspect(|_| _ = buffer.fill(payload))
        })
    }
}

/// What became of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    /// It will arrive without any further call.
    Done,
    /// It was copied, but needs further calls. Tickets grow; [`Sink::flushed`] reports them.
    Queued(u64),
    /// It was not taken. Try again after polling.
    Full,
}

/// What became of a payload that was to be lent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lent {
    /// It will arrive without any further call.
    Done,
    /// Try again after polling.
    Later,
    /// It has to be sent like any other.
    Unable,
}

/// The unsent rest of a large payload.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Data<'a> {
    /// The send that it belongs to.
    pub slot: u32,
    /// The header for frames that carry it.
    pub header: Header,
    /// The receiver's exposed buffer. Either every byte is written there, or every byte is framed.
    pub window: Option<Key>,
    /// How much has been sent already.
    pub offset: usize,
    /// The rest.
    pub bytes: Source<'a>,
    /// The link's limit for ordinary frames.
    pub payload_limit: usize,
}

impl Data<'_> {
    /// The same with other bytes.
    #[doc(hidden)]
    pub fn with_bytes<'b>(self, bytes: Source<'b>) -> Data<'b> {
        let Self { slot, header, window, offset, payload_limit, .. } = self;
        Data { slot, header, window, offset, bytes, payload_limit }
    }
}

/// How a pull stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pull {
    /// Some bytes were copied, and more remain.
    Advanced,
    /// The peer is still copying its share.
    Waiting,
    /// The buffer is full, and the offer can no longer be withdrawn.
    Done,
    /// The engine is to ask the peer for the payload instead.
    Failed,
    /// Like `Failed`, but the offer ended during this very call, which may therefore have copied
    /// bytes that are not the payload's.
    Spoiled,
}

/// What a released buffer's peer had done with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Released {
    /// It had not finished pulling it, and now cannot.
    Untaken,
    /// It had pulled all of it.
    Taken,
}
