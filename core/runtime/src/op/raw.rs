//! Sends and receives in terms of byte spans and request numbers, each with its fast path.
//!
//! A buffer of a call that does not block must outlive the operation, which is what the `unsafe`
//! constructors of a `'static` [`Source`] or [`Destination`] promise. An operation has ended once
//! its result has been taken or the endpoint has closed.

use std::cell::Cell;
use std::marker::PhantomData;
use std::time::Duration;

use spinwire_engine::{ANY_SOURCE, Departure, Engine, PeerId, PeerState, Posting, SHORT_PAYLOAD};

use super::transfer::{self, Receiving, Sending};
use super::{
    Completion, Destination, Envelope, Exchange, Idle, Outgoing, Pattern, Received, Registration,
    RequestId, Slot, Source,
};
use crate::driver::{Driver, Event, detached, requests};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{FOREVER, Rank, Status};
use crate::peers::{Address, PeerRecord};
use crate::progress::Lock;
use crate::transport::TransportKind;

/// An [`Endpoint`](crate::Endpoint), for bindings. It stays on its thread, as the endpoint may have to.
#[derive(Clone, Copy)]
pub struct Raw<'a>(pub(crate) &'a Lock, PhantomData<&'a Cell<()>>);

/// The code that is inlined into callers is for these alone, which keeps it free of calls.
#[inline(always)]
fn if_short<'m, 'a>(message: &'m Outgoing<'a>) -> Option<&'m Outgoing<'a>> {
    (message.payload.len() <= SHORT_PAYLOAD).then_some(message)
}

#[inline(always)]
fn take(driver: &mut Driver, id: RequestId) -> Result<Option<Status>> {
    let ended = driver.engine.take_result(id).map_err(|_| ErrorKind::StaleRequest)?;
    ended.map(|completion| driver.conclude(completion)).transpose()
}

/// Blocking calls.
impl<'a> Raw<'a> {
    #[inline(always)]
    pub(crate) fn new(lock: &'a Lock) -> Self {
        Self(lock, PhantomData)
    }

    /// Sends a message, and returns once its buffer is free.
    #[inline(always)]
    pub fn send(self, message: Outgoing<'_>, timeout: Option<Duration>) -> Result<()> {
        match self.0.if_sole(
            #[inline(always)]
            |driver| driver.send_fast(if_short(&message)?),
        ) {
            Some(()) => Ok(()),
            None => self.send_slow(message, timeout),
        }
    }

    #[inline(never)]
    fn send_slow(self, message: Outgoing<'_>, timeout: Option<Duration>) -> Result<()> {
        if self.send_fast(message) {
            return Ok(());
        }
        Sending::run(self, message, timeout)
    }

    /// Sends a message if that needs no request, and says whether it did.
    #[inline(always)]
    pub fn send_fast(self, message: Outgoing<'_>) -> bool {
        #[inline(never)]
        fn by_any_transport(raw: Raw<'_>, message: Outgoing<'_>) -> bool {
            raw.0.with(|driver| Ok(driver.send_at_once(message))).unwrap_or(false)
        }
        let sent = self.0.fast(
            false,
            #[inline(always)]
            |driver| driver.send_fast(&message),
        );
        sent.is_some() || by_any_transport(self, message)
    }

    /// Sends a message if that needs no waiting, and says whether it did.
    #[inline(always)]
    pub fn try_send(self, message: Outgoing<'_>) -> Result<bool> {
        self.0.with(|driver| {
            if driver.engine.try_send(&mut driver.router, message) == Ok(true) {
                return Ok(true);
            }
            driver.progress();
            let sent = driver.engine.try_send(&mut driver.router, message);
            sent.map_err(|refusal| driver.errors().refusal(refusal, message.dest))
        })
    }

    /// Receives a message.
    #[inline(always)]
    pub fn recv(
        self,
        pattern: Pattern,
        mut buffer: Destination<'_>,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        // The code that is inlined into callers is for the commonest case alone.
        let is_short = buffer.len() <= SHORT_PAYLOAD && timeout != Some(Duration::ZERO);
        let mut has_tried = false;
        match self.0.if_sole(
            #[inline(always)]
            |driver| {
                has_tried = is_short && !driver.engine.has_posted();
                has_tried.then_some(())?;
                driver.receive_fast(&pattern, &mut buffer.reborrow().take(SHORT_PAYLOAD), false)
            },
        ) {
            Some(envelope) => Ok(Status::of(envelope)),
            None => self.recv_slow(pattern, buffer, timeout, has_tried),
        }
    }

    #[inline(never)]
    fn recv_slow(
        self,
        pattern: Pattern,
        mut buffer: Destination<'_>,
        timeout: Option<Duration>,
        has_tried: bool,
    ) -> Result<Status> {
        if let Some(envelope) = self.0.if_sole(|it| it.engine.take_stored(&pattern, &mut buffer)) {
            return Ok(Status::of(envelope));
        }
        // A yield can take a whole turn of the scheduler, which would overrun a timeout.
        let has_news = timeout.is_none()
            && self.0.if_sole(|driver| driver.yield_for_frame(&pattern).then_some(())).is_some();
        if (has_news || !has_tried) && timeout != Some(Duration::ZERO) {
            // Another sender, or another thread's receive, could change which message it gets.
            let may_spoil =
                pattern.source() != ANY_SOURCE && self.0.if_sole(|_| Some(())).is_some();
            if let Some(received) = self.intercept(pattern, buffer.reborrow(), may_spoil) {
                return Ok(Status::of(received.envelope));
            }
        }
        Receiving::run(self, pattern, None, buffer, timeout)
    }

    /// Receives a message if it comes within microseconds and needs no request. Otherwise it
    /// changes nothing.
    #[inline(always)]
    pub fn recv_fast(self, pattern: Pattern, buffer: Destination<'_>) -> Option<Received> {
        self.intercept(pattern, buffer, false)
    }

    #[inline(always)]
    fn intercept(
        self,
        pattern: Pattern,
        mut buffer: Destination<'_>,
        may_spoil: bool,
    ) -> Option<Received> {
        self.0.fast(
            true,
            #[inline(always)]
            |driver| {
                let envelope = driver.receive_fast(&pattern, &mut buffer, may_spoil)?;
                Some(Received { envelope, arrival: driver.engine.latest_arrival() })
            },
        )
    }

    /// Undoes [`recv_fast`](Self::recv_fast), by a copy of its buffer.
    #[cold]
    pub fn put_back(self, message: Received, buffer: Source<'_>) {
        _ = self.0.with(|driver| {
            detached::restore_copy(driver, message, buffer.into());
            Ok(())
        });
    }

    /// Sends one message and receives another, so that neither waits for the other.
    pub fn sendrecv(
        self,
        message: Outgoing<'_>,
        pattern: Pattern,
        buffer: Destination<'_>,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        Exchange::run(self, message, pattern, buffer, timeout)
    }

    /// Receives a claimed message.
    pub fn recv_claimed(self, claim: RequestId, buffer: Destination<'_>) -> Result<Status> {
        Receiving::run(self, Pattern::new(0, 0, 0), Some(claim), buffer, FOREVER)
    }
}

/// Requests, which their caller polls or finds in [`drain`](crate::Endpoint::drain).
impl Raw<'_> {
    /// Starts a send.
    #[inline(always)]
    pub fn isend(self, message: Outgoing<'static>) -> Result<RequestId> {
        match self.0.if_sole(
            #[inline(always)]
            |driver| driver.start_send_fast(if_short(&message)?),
        ) {
            Some(id) => Ok(id),
            None => self.isend_slow(message),
        }
    }

    #[inline(never)]
    fn isend_slow(self, message: Outgoing<'static>) -> Result<RequestId> {
        self.0.with(|driver| match driver.start_send_fast(&message) {
            Some(id) => Ok(id),
            None => requests::send(driver, message, false, Slot::Reported),
        })
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn irecv(self, pattern: Pattern, mut buffer: Destination<'static>) -> Result<RequestId> {
        match self.0.if_sole(
            #[inline(always)]
            |driver| driver.engine.post_if_ready(pattern, &mut buffer),
        ) {
            Some(id) => Ok(id),
            None => self.irecv_slow(pattern, buffer),
        }
    }

    #[inline(never)]
    fn irecv_slow(self, pattern: Pattern, buffer: Destination<'static>) -> Result<RequestId> {
        self.0.with(|driver| {
            requests::post(driver, pattern, Posting::Receive(buffer), Slot::Reported)
        })
    }

    /// Starts receiving a claimed message, under the same request.
    pub fn irecv_claimed(self, claim: RequestId, buffer: Destination<'static>) -> Result<()> {
        self.0
            .with(|driver| requests::receive_claimed(driver, claim, buffer, Slot::Reported))
            .map(drop)
    }

    /// The result of an operation if it has ended, which frees its request. Makes no progress.
    #[inline(always)]
    pub fn take(self, id: RequestId) -> Result<Option<Status>> {
        #[inline(never)]
        fn slow(raw: Raw<'_>, id: RequestId) -> Result<Option<Status>> {
            raw.0.with(|driver| take(driver, id))
        }
        self.take_if_done(id).map_or_else(|| slow(self, id), |status| Ok(Some(status)))
    }

    #[inline(always)]
    fn take_if_done(self, id: RequestId) -> Option<Status> {
        let done = self.0.if_sole(
            #[inline(always)]
            |driver| driver.engine.take_if_done(id),
        );
        done.map(Status::of)
    }

    /// Frees the first of these requests, as far as they have succeeded and that is quick, and says
    /// how many. Each becomes 0.
    #[inline(always)]
    pub fn forget_done(self, ids: &mut [RequestId]) -> usize {
        self.0.if_sole(|driver| Some(driver.engine.forget_done(ids))).unwrap_or(0)
    }

    /// Like [`take`](Self::take), after a round of progress if the operation is pending.
    #[inline(always)]
    pub fn test(self, id: RequestId) -> Result<Option<Status>> {
        #[inline(never)]
        fn slow(raw: Raw<'_>, id: RequestId) -> Result<Option<Status>> {
            raw.0.with(|driver| {
                if !driver.engine.has_news(id) {
                    driver.progress();
                }
                take(driver, id)
            })
        }
        self.take_if_done(id).map_or_else(|| slow(self, id), |status| Ok(Some(status)))
    }

    /// Waits for an operation's result. A timeout leaves it pending.
    #[inline(always)]
    pub fn wait(self, id: RequestId, timeout: Option<Duration>) -> Result<Status> {
        match self.take_if_done(id) {
            Some(status) => Ok(status),
            None => self.wait_slow(id, timeout),
        }
    }

    #[inline(never)]
    fn wait_slow(self, id: RequestId, timeout: Option<Duration>) -> Result<Status> {
        let ended = self.0.wait(
            timeout,
            &mut Idle::default(),
            &|each| each(Event::Request(id)),
            #[inline(always)]
            |driver| take(driver, id).transpose(),
        )?;
        ended.unwrap_or_else(|| Err(self.late(timeout, "a request")))
    }

    /// Cancels an operation if it has had no effect, and says whether it has now ended, cancelled
    /// or not. Its result is still to be taken.
    pub fn cancel(self, id: RequestId) -> Result<bool> {
        self.0.with(|driver| requests::cancel(driver, id))
    }

    /// Does what a blocking call does at its deadline, and frees the request: a send is withdrawn,
    /// and a receive backs out or, if it is too far along, finishes.
    pub fn give_up(self, id: RequestId) -> Result<Status> {
        transfer::allow_overtime(self, id)?;
        transfer::see_out(self, id)?;
        self.take(id)?.ok_or(ErrorKind::StaleRequest.into())
    }

    /// [`give_up`](Self::give_up), with no overtime, for a request whose result nobody will read.
    /// The news of a loss goes to the next receive from any source.
    pub fn drop_request(self, id: RequestId) {
        _ = transfer::see_out(self, id);
        _ = self.0.with(|driver| {
            driver.engine.pass_loss_on(id);
            Ok(driver.engine.take_result(id))
        });
    }

    /// A round of progress, and then what a receive would get now, if anything. If it `claims`, a
    /// message is set aside, to be received or discarded under the request that is given.
    pub fn look(
        self,
        pattern: Pattern,
        claims: bool,
    ) -> Result<Option<(Completion, Option<RequestId>)>> {
        self.0.with(|driver| {
            driver.progress();
            let found = match claims {
                true => driver.engine.claim(&mut driver.router, pattern),
                false => {
                    let found = driver.engine.probe(&mut driver.router, pattern);
                    found.map(|found| Some((found?, None)))
                }
            };
            found.map_err(|refusal| driver.errors().refusal(refusal, pattern.source()))
        })
    }

    /// Throws a claimed message away. Its send ends as delivered.
    pub fn discard(self, claim: RequestId) -> Result<()> {
        self.0.with(|driver| {
            let discarded = driver.engine.discard(&mut driver.router, claim);
            discarded.map_err(|_| ErrorKind::StaleRequest.into())
        })
    }

    /// The error of a wait that has timed out. One with no time to wait does not list the backlog.
    #[cold]
    pub fn late(self, timeout: Option<Duration>, awaited: &str) -> Error {
        if timeout == Some(Duration::ZERO) {
            return ErrorKind::Timeout.into();
        }
        let (Ok(error) | Err(error)) =
            self.0.with(|driver| Ok(driver.errors().timeout(format_args!("{awaited}"))));
        error
    }
}

/// For the libfabric provider, whose callers poll a queue of completions. A failed operation is an
/// [`Outcome`](super::Outcome) there, with no words.
impl Raw<'_> {
    /// Calls whose buffers are known to be no longer than this inline the least code.
    pub const SHORT_BYTES: usize = SHORT_PAYLOAD;

    /// Whether nothing moves between its owner's calls.
    pub fn is_sole(self) -> bool {
        self.0.if_sole(|_| Some(())).is_some()
    }

    /// Receives a short message with no request, if it is next in shared memory and a receive
    /// posted now would get it. If it `waits`, that is for about a microsecond.
    #[inline(always)]
    pub fn receive_short_if_ready(
        self,
        pattern: &Pattern,
        buffer: Destination<'_>,
        waits: bool,
    ) -> Option<Envelope> {
        #[inline(never)]
        fn among_posted(
            driver: &mut Driver,
            pattern: &Pattern,
            buffer: Destination<'_>,
            waits: bool,
        ) -> Option<Envelope> {
            driver.receive_next(pattern, &mut buffer.take(SHORT_PAYLOAD), false, waits)
        }
        self.0.if_sole(
            #[inline(always)]
            |driver| match driver.engine.has_posted() {
                true => among_posted(driver, pattern, buffer, waits),
                false => {
                    driver.receive_next(pattern, &mut buffer.take(SHORT_PAYLOAD), false, waits)
                }
            },
        )
    }

    /// Sends a message if shared memory takes it right now, and says whether it did. It makes no
    /// progress and no link: after `false`, use another way to send.
    #[inline(always)]
    pub fn send_if_ready(self, message: &Outgoing<'_>) -> bool {
        let sent = self.0.if_sole(
            #[inline(always)]
            |driver| Some(driver.engine.send_if_ready(&mut driver.router.shm, message)),
        );
        sent == Some(true)
    }

    /// A round of progress, unless the endpoint is closed.
    #[inline(always)]
    pub fn poll(self) {
        _ = self.0.with(
            #[inline(always)]
            |driver| {
                driver.progress_fast();
                Ok(())
            },
        );
    }

    /// Watches shared memory briefly, and says whether a frame is there for the next poll.
    #[inline(always)]
    pub fn await_frame(self) -> bool {
        self.0.if_sole(|driver| driver.await_frame().then_some(())).is_some()
    }

    /// Takes the result of the request that ended first, which frees it. Makes no progress.
    #[inline(always)]
    pub fn take_next(self) -> Option<(RequestId, Completion)> {
        self.0.with(|driver| Ok(driver.engine.take_next())).ok()?
    }

    /// Whether there is a link to this peer now.
    pub fn is_linked(self, rank: Rank) -> bool {
        let state = self
            .0
            .with(|Driver { engine, .. }| Ok(engine.peer_id(rank).map(|id| engine.state_of(id))));
        matches!(state, Ok(Some(PeerState::Connected)))
    }

    /// Whether a send of `len` bytes that has ended may not have reached its peer yet. One that
    /// takes several frames ends with a receipt, and shared memory is the peer's as much as ours.
    pub fn may_be_in_transit(self, rank: Rank, len: usize) -> bool {
        self.ask_of(rank, |engine, peer, record| {
            !matches!(record.transport, Some(TransportKind::Loopback | TransportKind::Shm))
                && len <= engine.payload_limit_of(peer)
        })
    }

    /// Whether this peer has ended its link on purpose.
    pub fn has_closed(self, rank: Rank) -> bool {
        self.ask_of(rank, |_, _, record| record.departure == Some(Departure::Closed))
    }

    fn ask_of(
        self,
        rank: Rank,
        ask: impl FnOnce(&Engine<'_>, PeerId, &PeerRecord) -> bool,
    ) -> bool {
        let answer = self.0.with(|Driver { engine, router, .. }| {
            let peer = engine.peer_id(rank);
            Ok(peer.and_then(|peer| Some(ask(engine, peer, router.peers.find(peer)?))))
        });
        matches!(answer, Ok(Some(true)))
    }

    /// Gives an address a rank, like [`connect`](crate::Endpoint::connect), but leaves making the
    /// link to its first use.
    pub fn add_peer(self, address: &Address) -> Result<Rank> {
        self.0.with(|driver| driver.add_peer(address, true)).map(|(rank, _)| rank)
    }

    /// [`Endpoint::register`](crate::Endpoint::register) for memory that the caller owns.
    ///
    /// # Safety
    /// The memory must stay mapped, and hold only plain data, until the result is dropped and the
    /// operations on it that are pending then have ended.
    #[allow(unsafe_code)]
    pub unsafe fn register(self, memory: Source<'_>) -> Result<Registration> {
        // SAFETY: the caller keeps the memory for as long as the result.
        self.0.with(|driver| Ok(unsafe { Registration::new(&mut driver.router, memory) }))
    }
}
