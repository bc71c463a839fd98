//! A send or a receive, tied to its buffer.

#![allow(unsafe_code)]

use std::time::Duration;

use spinwire_engine::{ANY_SOURCE, Posting};

use super::{
    Destination, Detach, Envelope, Idle, Interest, Layout, Operation, Outcome, Outgoing, Pattern,
    Raw, Readable, Received, RequestId, Slot, Source, Writable,
};
use crate::driver::detached::{self, Kept};
use crate::driver::{Driver, Errors, Event, multipart, requests};
use crate::error::{Error, ErrorKind, Refused, Result};
use crate::in_flight::InFlight;
use crate::loans::Loan;
use crate::message::{GROUP_CHANNEL, Rank, Status};

/// How long overtime waits for further bytes. It doubles whenever that was too little.
pub(super) const SHORTEST_STALL: Duration = Duration::from_millis(20);
const MOST_DOUBLINGS: u32 = 7;

/// Nothing announces that a receive can back out after all, so it tries this often.
const RETRY: Duration = Duration::from_millis(1);

/// If it is dropped while the engine can still reach its buffer, it leaks that.
struct Transfer<B> {
    /// The address of its endpoint's lock. Another endpoint could not tell when the buffer is free.
    home: usize,
    id: RequestId,
    result: Option<Result<Status>>,
    /// The message that a receive has taken, and has not handed over.
    received: Option<Received>,
    buffer: Option<InFlight<B>>,
}

/// A send, or an access to a window. It owns its buffer.
pub struct Sending<B> {
    transfer: Transfer<B>,
    dest: Rank,
    /// `None` for an access.
    tag: Option<u64>,
}

/// A receive into a buffer, which it owns.
pub struct Receiving<B> {
    transfer: Transfer<B>,
    pattern: Pattern,
    /// It is the one receive that hears of a loss.
    hears_losses: bool,
}

/// A head and its parts; see [`HEADS`](super::HEADS).
pub struct Parts<B>(pub B, pub Vec<B>);

fn address_of(raw: Raw<'_>) -> usize {
    std::ptr::from_ref(raw.0).addr()
}

impl<B> Transfer<B> {
    /// A failure to start is the result.
    #[inline(always)]
    fn start(
        raw: Raw<'_>,
        buffer: B,
        start: impl FnOnce(&mut Driver, &mut InFlight<B>) -> Result<RequestId>,
    ) -> Self {
        let mut buffer = InFlight::new(buffer);
        let started = raw.0.with(|driver| start(driver, &mut buffer));
        let id = *started.as_ref().unwrap_or(&RequestId::from_bits(0));
        let (home, result) = (address_of(raw), started.err().map(Err));
        Self { home, id, result, received: None, buffer: Some(buffer) }
    }

    /// Runs `call` if the request is open. If the endpoint has closed, that is the result.
    #[inline(always)]
    fn if_pending(&mut self, raw: Raw<'_>, call: impl FnOnce(&mut Self, &mut Driver)) {
        assert!(self.home == address_of(raw), "the operation belongs to another endpoint");
        if self.result.is_none() {
            let entered = raw.0.with(|driver| {
                call(self, driver);
                Ok(())
            });
            entered.unwrap_or_else(|closed| self.result = Some(Err(closed)));
        }
    }

    #[inline(always)]
    fn take_result(&mut self, driver: &mut Driver) {
        let arrival = driver.engine.arrival_of(self.id);
        self.result = match driver.engine.take_result(self.id) {
            Ok(ended) => ended.map(|ended| {
                let has_message = matches!(ended.outcome, Outcome::Done | Outcome::Truncated);
                self.received =
                    has_message.then_some(Received { envelope: ended.envelope, arrival });
                driver.conclude(ended)
            }),
            Err(_) => Some(Err(ErrorKind::StaleRequest.into())),
        };
    }

    #[inline(always)]
    fn poll(&mut self, raw: Raw<'_>) -> Option<Interest> {
        self.if_pending(raw, Self::take_result);
        self.interest()
    }

    #[inline(always)]
    fn interest(&self) -> Option<Interest> {
        self.result.is_none().then(|| Interest::in_request(self.id))
    }

    #[inline(always)]
    fn finish(&mut self) -> Result<Status> {
        self.received = None;
        self.result.clone().expect("it has ended")
    }

    fn try_cancel(&mut self, raw: Raw<'_>) -> bool {
        self.if_pending(raw, |this, driver| _ = requests::cancel(driver, this.id));
        self.poll(raw).is_none()
    }

    /// `late` words the timeout, while the operation is still in the backlog.
    #[cold]
    fn expire(&mut self, raw: Raw<'_>, late: impl FnOnce(&mut Errors<'_>) -> Error) {
        let mut error = None;
        if self.poll(raw).is_some() {
            _ = allow_overtime(raw, self.id);
            self.if_pending(raw, |_, driver| error = Some(late(&mut driver.errors())));
            _ = see_out(raw, self.id);
            self.poll(raw);
        }
        if let (Some(Err(ended)), Some(error)) = (&mut self.result, error)
            && let (ErrorKind::Timeout, Some(status)) = (ended.kind(), ended.status())
        {
            *ended = error.with_status(status);
        }
    }

    fn take_buffer(&mut self) -> Option<B> {
        self.buffer.take_if(|_| self.result.is_some()).map(InFlight::into_inner)
    }

    fn set_cancelled(&mut self) {
        (self.result, self.received) = (Some(Err(ErrorKind::Cancelled.into())), None);
    }

    /// The request's number, or else the buffer back.
    fn refusal(&mut self) -> Result<RequestId, Refused<B>> {
        match (self.result.clone(), self.id.to_bits()) {
            (Some(Err(error)), 0) => {
                Err(Refused::new(error, self.take_buffer().expect("it has ended")))
            }
            _ => Ok(self.id),
        }
    }
}

impl<B> Drop for Transfer<B> {
    #[inline(always)]
    fn drop(&mut self) {
        self.take_buffer();
    }
}

/// Lets a receive that is being retried get further than the last, while bytes keep coming.
#[cold]
pub(super) fn allow_overtime(raw: Raw<'_>, id: RequestId) -> Result<()> {
    let events = |each: &mut dyn FnMut(Event)| each(Event::Request(id));
    while let Some(before) = raw.0.with(|driver| Ok(driver.engine.overtime(id)))? {
        let stall = SHORTEST_STALL * (1 << before.setbacks.min(MOST_DOUBLINGS));
        let has_moved =
            |driver: &mut Driver| (driver.engine.overtime(id) != Some(before)).then_some(());
        if raw.0.wait(Some(stall), &mut Idle::default(), &events, has_moved)?.is_none() {
            break;
        }
    }
    Ok(())
}

/// Ends a request as soon as its buffer is free.
#[inline(never)]
pub(super) fn see_out(raw: Raw<'_>, id: RequestId) -> Result<()> {
    let (events, mut idle) =
        (|each: &mut dyn FnMut(Event)| each(Event::Request(id)), Idle::default());
    // A receive whose message is withdrawn meanwhile is posted again, so one try is not enough.
    let try_again = |driver: &mut Driver| requests::time_out(driver, id).then_some(());
    while raw.0.wait(Some(SHORTEST_STALL), &mut idle, &events, try_again)?.is_none() {}
    Ok(())
}

impl<B: Readable + 'static> Sending<B> {
    /// Sends `buffer` in place of the payload of `message`.
    #[inline]
    pub fn new(raw: Raw<'_>, message: Outgoing<'_>, buffer: B, slot: Slot) -> Self {
        // SAFETY: a `'static` buffer that is leaked lasts for ever.
        unsafe { Self::borrowing(raw, message, buffer, slot) }
    }
}

impl<B: Readable> Sending<B> {
    /// # Safety
    /// The operation must end, or the endpoint close, within the lifetime of `B`.
    #[inline(always)]
    pub(super) unsafe fn borrowing(
        raw: Raw<'_>,
        message: Outgoing<'_>,
        buffer: B,
        slot: Slot,
    ) -> Self {
        let transfer = Transfer::start(raw, buffer, |driver, buffer| {
            // SAFETY: the transfer keeps the buffer until the request has ended.
            unsafe {
                match buffer.scattered() {
                    Some(layout) => requests::send_borrowed(driver, message, layout.spread(), slot),
                    None => {
                        requests::send(driver, message.with_payload(buffer.source()), false, slot)
                    }
                }
            }
        });
        Self { transfer, dest: message.dest, tag: Some(message.tag) }
    }
}

impl Sending<Source<'_>> {
    #[inline(never)]
    pub(super) fn run(
        raw: Raw<'_>,
        message: Outgoing<'_>,
        timeout: Option<Duration>,
    ) -> Result<()> {
        // SAFETY: `run` returns only once the send has ended, and a panic closes the endpoint.
        let mut sending =
            unsafe { Sending::borrowing(raw, message, message.payload, Slot::Unreported) };
        raw.run(&mut sending, timeout).map(drop)
    }
}

impl<B: Readable + 'static> Sending<Parts<B>> {
    /// Sends a message of several parts.
    pub fn of_parts(raw: Raw<'_>, dest: Rank, tag: u64, parts: Parts<B>, slot: Slot) -> Self {
        // SAFETY: the transfer keeps the buffers until the request has ended, or else for ever.
        let erased = |buffer: &B| unsafe { InFlight::new(buffer.source()).source() };
        let (head, rest) = (erased(&parts.0), parts.1.iter().map(erased).collect());
        let start =
            |driver: &mut Driver, _: &mut _| multipart::send(driver, (dest, tag), head, rest, slot);
        Self { transfer: Transfer::start(raw, parts, start), dest, tag: Some(tag) }
    }
}

impl Sending<Loan> {
    /// Sends a loan, without a copy where the link can lend it.
    pub fn of_loan(raw: Raw<'_>, dest: Rank, tag: u64, loan: Loan, slot: Slot) -> Self {
        let transfer = Transfer::start(raw, loan, |driver, loan| {
            // SAFETY: the pool keeps the bytes for the request, and goes only after the links.
            let payload = unsafe { loan.source() };
            if !driver.router.loans.as_ref().is_some_and(|pool| pool.owns(payload)) {
                let words = "the loan is from another endpoint; send it there, or send its bytes";
                return Err(Error::new(ErrorKind::InvalidArgument, words));
            }
            let id = requests::send(driver, Outgoing::new(dest, tag, payload), true, slot)?;
            driver.router.loans.iter_mut().for_each(|pool| pool.hold_for(payload, id));
            Ok(id)
        });
        Self { transfer, dest, tag: Some(tag) }
    }

    /// The loan of a send that has failed. It is empty if the peer may have the bytes.
    pub fn take_unsent(&mut self) -> Option<Loan> {
        let kind = self.transfer.result.as_ref()?.as_ref().err()?.kind();
        let mut loan = self.transfer.take_buffer()?;
        if kind == ErrorKind::Closed && self.transfer.id.to_bits() != 0 {
            loan.truncate(0);
        }
        Some(loan)
    }

    /// Leaves the loan to the pool, which takes it back however the send ends.
    pub fn without_loan(mut self) -> Result<Sending<()>, Refused<Loan>> {
        let (id, home) = (self.transfer.refusal()?, self.transfer.home);
        self.transfer.buffer.take().map(InFlight::into_inner);
        let transfer =
            Transfer { home, id, result: None, received: None, buffer: Some(InFlight::new(())) };
        Ok(Sending { transfer, dest: self.dest, tag: self.tag })
    }

    /// The request of a send that nobody will poll through this.
    pub fn into_request(mut self) -> Result<RequestId, Refused<Loan>> {
        let id = self.started()?;
        self.without_loan().map(|_| id)
    }
}

impl<B> Sending<B> {
    /// Takes over an access that has been started, and that `keeper` keeps the spans of.
    pub fn of_access(raw: Raw<'_>, target: Rank, id: RequestId, keeper: B) -> Self {
        Self::holding(raw, target, id, InFlight::new(keeper))
    }

    pub(crate) fn holding(raw: Raw<'_>, target: Rank, id: RequestId, keeper: InFlight<B>) -> Self {
        let buffer = Some(keeper);
        let transfer = Transfer { home: address_of(raw), id, result: None, received: None, buffer };
        Self { transfer, dest: target, tag: None }
    }

    /// Its request, unless it could not be started.
    pub fn started(&mut self) -> Result<RequestId, Refused<B>> {
        self.transfer.refusal()
    }

    /// Cancels it if it has had no effect, and says whether it has now ended.
    pub fn try_cancel(&mut self, raw: Raw<'_>) -> bool {
        self.transfer.try_cancel(raw)
    }

    /// The buffer, once, if the send has ended.
    pub fn take_buffer(&mut self) -> Option<B> {
        self.transfer.take_buffer()
    }

    /// Its error, if it has ended with one.
    pub fn failure(&self) -> Option<&Error> {
        self.transfer.result.as_ref()?.as_ref().err()
    }

    /// Lets the send go on without an owner.
    pub fn leave(&mut self, raw: Raw<'_>)
    where
        B: Send + 'static,
    {
        self.transfer.if_pending(raw, |transfer, driver| {
            transfer.take_result(driver);
            if let Some(buffer) = transfer.buffer.take_if(|_| transfer.result.is_none()) {
                detached::adopt(driver, transfer.id, Kept::Send(detached::keeper(buffer)));
                transfer.set_cancelled();
            }
        });
    }
}

impl<B> Operation for Sending<B> {
    type Output = Status;

    #[inline(always)]
    fn poll(&mut self, raw: Raw<'_>) -> Option<Interest> {
        self.transfer.poll(raw)
    }

    #[inline(always)]
    fn finish(&mut self, _: Raw<'_>) -> Result<Status> {
        self.transfer.finish()
    }

    fn cancel(&mut self, raw: Raw<'_>) -> Option<Interest> {
        self.transfer
            .if_pending(raw, |transfer, driver| _ = requests::time_out(driver, transfer.id));
        self.transfer.poll(raw)
    }

    fn expire(&mut self, raw: Raw<'_>) -> Result<()> {
        let Self { dest, tag, .. } = *self;
        self.transfer.expire(raw, |errors| match tag {
            Some(tag) => {
                errors.timeout(format_args!("rank {dest} to take a message with tag {tag}"))
            }
            None => errors.timeout(format_args!(
                "an access to a window of rank {dest}, which may need a call there (see explain)"
            )),
        });
        Ok(())
    }
}

impl<B: Send + 'static> Detach for Sending<B> {
    fn detach(&mut self, raw: Raw<'_>) {
        self.cancel(raw);
        self.leave(raw);
    }
}

impl<B: Writable + 'static> Receiving<B> {
    /// Posts a receive, or receives a `claim` that was made for `pattern`.
    #[inline]
    pub fn new(
        raw: Raw<'_>,
        pattern: Pattern,
        claim: Option<RequestId>,
        buffer: B,
        slot: Slot,
    ) -> Self {
        // SAFETY: a `'static` buffer that is leaked lasts for ever.
        unsafe { Self::borrowing(raw, pattern, claim, buffer, slot) }
    }

    /// Takes over the receive that had a claim's message before, if its buffer is a `B`.
    pub(super) fn revive(
        raw: Raw<'_>,
        driver: &mut Driver,
        pattern: Pattern,
        claim: RequestId,
    ) -> Option<Self> {
        let id = driver.engine.holder_of(claim)?;
        let buffer = Some(driver.detached.take_message::<B>(id)?);
        driver.engine.revive_holder(claim);
        let transfer = Transfer { home: address_of(raw), id, result: None, received: None, buffer };
        Some(Self { transfer, pattern, hears_losses: false })
    }

    /// A receive that has ended with its message in `buffer`.
    pub(super) fn done(raw: Raw<'_>, pattern: Pattern, message: Received, buffer: B) -> Self {
        let transfer = Transfer {
            home: address_of(raw),
            id: RequestId::from_bits(0),
            result: Some(Ok(Status::of(message.envelope))),
            received: Some(message),
            buffer: Some(InFlight::new(buffer)),
        };
        Self { transfer, pattern, hears_losses: false }
    }
}

impl<B: Writable> Receiving<B> {
    /// # Safety
    /// The operation must end, or the endpoint close, within the lifetime of `B`.
    #[inline(always)]
    pub(super) unsafe fn borrowing(
        raw: Raw<'_>,
        pattern: Pattern,
        claim: Option<RequestId>,
        buffer: B,
        slot: Slot,
    ) -> Self {
        let transfer = Transfer::start(raw, buffer, |driver, buffer| {
            // SAFETY: the transfer keeps the buffer until the request has ended.
            let room = unsafe {
                if let Some(layout) = buffer.scattered_room() {
                    return requests::receive_borrowed(
                        driver,
                        pattern,
                        claim,
                        layout.spread(),
                        slot,
                    );
                }
                buffer.destination()
            };
            match claim {
                Some(claim) => requests::receive_claimed(driver, claim, room, slot),
                None => requests::post(driver, pattern, Posting::Receive(room), slot),
            }
        });
        Self {
            transfer,
            pattern,
            hears_losses: claim.is_none()
                && pattern.source() == ANY_SOURCE
                && pattern != pattern.on_channel(GROUP_CHANNEL),
        }
    }

    /// The buffer's room, to be read now, or by the engine for as long as the buffer is kept.
    fn room(&mut self) -> Destination<'static> {
        // SAFETY: each caller either only reads it at once, or hands the buffer over with it.
        self.transfer.buffer.as_mut().map_or(Destination::EMPTY, |it| unsafe { it.destination() })
    }

    /// Gives the next receive a copy of the message that this one has taken, if any.
    fn restore_copy(&mut self, raw: Raw<'_>) {
        let Some(message) = self.transfer.received else { return };
        let (layout, room) = (self.layout(), self.room());
        _ = raw.0.with(|driver| {
            detached::restore_copy(
                driver,
                message,
                layout.as_ref().map_or(room.into(), Layout::spread),
            );
            Ok(())
        });
        self.transfer.set_cancelled();
    }

    /// [`room`](Self::room) for a buffer that need not be contiguous.
    fn layout(&mut self) -> Option<Layout<'static>> {
        // SAFETY: each caller only reads it at once.
        unsafe { self.transfer.buffer.as_mut()?.scattered_room() }
    }

    fn restore_loss(&mut self, raw: Raw<'_>) {
        if let Some(Err(error)) = self.transfer.result.as_ref().filter(|_| self.hears_losses) {
            restore_loss(raw, error);
        }
        self.hears_losses = false;
    }
}

/// Has the next receive from any source hear of a loss, if that is what this error is.
pub(super) fn restore_loss(raw: Raw<'_>, error: &Error) {
    if let (ErrorKind::PeerLost, Some(lost)) = (error.kind(), error.status()) {
        _ = raw.0.with(|driver| {
            driver.engine.restore_loss(lost.source);
            Ok(())
        });
    }
}

impl Receiving<Destination<'_>> {
    #[inline(never)]
    pub(super) fn run(
        raw: Raw<'_>,
        pattern: Pattern,
        claim: Option<RequestId>,
        buffer: Destination<'_>,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        // SAFETY: `run` returns only once the receive has ended, and a panic closes the endpoint.
        let mut receiving =
            unsafe { Receiving::borrowing(raw, pattern, claim, buffer, Slot::Unreported) };
        raw.run(&mut receiving, timeout)
    }
}

impl<B> Receiving<B> {
    /// Its request, unless it could not be started.
    pub fn started(&mut self) -> Result<RequestId, Refused<B>> {
        self.transfer.refusal()
    }

    /// Cancels it if it has had no effect, and says whether it has now ended.
    pub fn try_cancel(&mut self, raw: Raw<'_>) -> bool {
        self.transfer.try_cancel(raw)
    }

    /// The buffer, once, if the receive has ended. The message can then no longer be put back.
    pub fn take_buffer(&mut self) -> Option<B> {
        self.transfer.received = None;
        self.transfer.take_buffer()
    }

    /// The buffer, if the receive has ended.
    pub fn buffer(&self) -> Option<&B> {
        let buffer = self.transfer.result.as_ref().and(self.transfer.buffer.as_ref());
        // SAFETY: the request has ended, so the engine no longer uses the buffer.
        buffer.map(|buffer| unsafe { buffer.get() })
    }

    pub(super) fn id(&self) -> RequestId {
        self.transfer.id
    }

    pub(super) fn envelope(&self) -> Option<Envelope> {
        self.transfer.received.map(|received| received.envelope)
    }

    /// Its error, if it has ended with one.
    pub fn failure(&self) -> Option<&Error> {
        self.transfer.result.as_ref()?.as_ref().err()
    }
}

impl<B: Writable> Operation for Receiving<B> {
    type Output = Status;

    #[inline(always)]
    fn poll(&mut self, raw: Raw<'_>) -> Option<Interest> {
        self.transfer.poll(raw)
    }

    #[inline(always)]
    fn finish(&mut self, raw: Raw<'_>) -> Result<Status> {
        self.hears_losses = false;
        self.transfer.finish().map_err(|error| explain_loss(raw, error, self.pattern))
    }

    fn cancel(&mut self, raw: Raw<'_>) -> Option<Interest> {
        self.restore_loss(raw);
        self.transfer.if_pending(raw, |transfer, driver| {
            if detached::put_back_copy(driver, transfer.id) {
                transfer.set_cancelled();
            }
        });
        self.restore_copy(raw);
        self.transfer.interest().map(|interest| interest.or(Interest::after(RETRY)))
    }

    fn expire(&mut self, raw: Raw<'_>) -> Result<()> {
        self.transfer.expire(raw, |errors| errors.no_message(self.pattern));
        Ok(())
    }
}

#[cold]
pub(super) fn explain_loss(raw: Raw<'_>, error: Error, pattern: Pattern) -> Error {
    raw.0.with(|driver| Ok(driver.errors().explain_loss(error.clone(), pattern))).unwrap_or(error)
}

impl<B: Writable + Send + 'static> Detach for Receiving<B> {
    /// A buffer that nobody else can reach keeps the message, which goes on arriving meanwhile.
    fn detach(&mut self, raw: Raw<'_>) {
        if B::IS_SHARED && self.cancel(raw).is_none() {
            return;
        }
        self.restore_loss(raw);
        if self.transfer.received.is_some() && self.layout().is_some() {
            return self.restore_copy(raw);
        }
        // The engine may be writing to the buffer of a receive that is pending.
        let room = if self.transfer.received.is_some() { self.room() } else { Destination::EMPTY };
        let transfer = &mut self.transfer;
        let (id, received, is_pending) =
            (transfer.id, transfer.received, transfer.result.is_none());
        assert!(transfer.home == address_of(raw), "the operation belongs to another endpoint");
        let keep = |driver: &mut Driver| {
            let mut keeper = || detached::keeper(transfer.buffer.take().expect("it is in use"));
            match received {
                Some(message) => detached::restore(driver, message, room, Kept::Message(keeper())),
                None if B::IS_SHARED => detached::adopt(driver, id, Kept::Arriving(keeper())),
                None if driver.engine.put_back(&mut driver.router, id, true) => {
                    driver.engine.abandon(&mut driver.router, id)
                }
                None => detached::adopt(driver, id, Kept::Message(keeper())),
            }
            Ok(())
        };
        if is_pending || received.is_some() {
            _ = raw.0.with(keep);
            self.transfer.set_cancelled();
        }
    }
}
