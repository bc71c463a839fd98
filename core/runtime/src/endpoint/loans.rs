//! Sending from, and receiving in, loaned buffers.

use std::time::Duration;

use spinwire_engine::Outcome;

use super::Endpoint;
use super::gate::Access;
use super::raw::{Destination, Outgoing, Pattern, Raw, RequestId, Source};
use super::registered::Registration;
use super::request::{Refused, Request};
use super::wait::Deadline;
use crate::driver::Driver;
use crate::error::{Error, ErrorKind, Result};
use crate::loans::{Loan, LoanedMessage, Pool};
use crate::message::{Rank, Status, Tag};

/// Nothing wakes a sleeper when a loan comes back, so it looks this often.
const LOOK_INTERVAL: Duration = Duration::from_millis(1);

/// A message that [`Raw::start_recv_loan`] has matched.
pub struct Arriving {
    message: LoanedMessage,
    request: Option<RequestId>,
}

impl Endpoint {
    /// Takes a buffer from this endpoint's pool, waiting for earlier ones to come back if it must.
    ///
    /// ```
    /// # use spinwire::FOREVER;
    /// # let ep = spinwire::Endpoint::standalone(&spinwire::Config::new())?;
    /// let mut loan = ep.loan(5, FOREVER)?;
    /// loan.copy_from_slice(b"hello");
    /// ep.send_loan(0, 1, loan, FOREVER)?;
    /// assert_eq!(&ep.recv_loan(0, 1, FOREVER)?[..], b"hello");
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn loan(&self, len: usize, timeout: Option<Duration>) -> Result<Loan> {
        let mut access = self.gate.enter()?;
        match access.take_loan(len)? {
            Some(loan) => Ok(loan),
            None => access.await_room(len, &Deadline::new(timeout)),
        }
    }

    /// Sends a loan. Over shared memory nothing is copied, and it does not wait for the receive;
    /// elsewhere it is like [`send`](Self::send). Any receive can take it.
    ///
    /// After an error the loan is yours again. It is empty if the endpoint was closed during the
    /// call, since the peer may then have the bytes.
    pub fn send_loan(
        &self,
        dest: Rank,
        tag: u64,
        loan: Loan,
        timeout: Option<Duration>,
    ) -> Result<(), Refused<Loan>> {
        let Err(mut loan) = self.raw().send_loan_promptly(dest, tag, loan) else { return Ok(()) };
        let sent = self.gate.with_buffer(|access| {
            let id = access.start_loan(dest, tag, &loan, false)?;
            let sent = access.finish_send(id, dest, tag, timeout);
            if sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::Closed) {
                loan.truncate(0);
            }
            sent
        });
        sent.map_err(|error| Refused { error, buffer: loan })
    }

    /// Starts sending a loan. However the request ends, the buffer goes back to the pool.
    pub fn isend_loan(
        &self,
        dest: Rank,
        tag: u64,
        loan: Loan,
    ) -> Result<Request<'_, ()>, Refused<Loan>> {
        let id = self.raw().isend_loan(dest, tag, loan, true)?;
        Ok(Request::without_buffer(self.raw(), id))
    }

    /// Receives a message of any length, to be read where it lies: in its sender's pool if it was
    /// lent over shared memory, and otherwise in ours. After a timeout nothing has been consumed.
    pub fn recv_loan(
        &self,
        source: Rank,
        tag: impl Into<Tag>,
        timeout: Option<Duration>,
    ) -> Result<LoanedMessage> {
        self.raw().recv_loan(tag.into().sent_by(source), timeout)
    }
}

impl Raw<'_> {
    /// Sends a loan if it can be lent right now, and otherwise gives it back.
    pub fn send_loan_promptly(self, dest: Rank, tag: u64, loan: Loan) -> Result<(), Loan> {
        let Ok(mut access) = self.0.enter() else { return Err(loan) };
        let Driver { engine, router, .. } = &mut *access;
        if !engine.lend_if_ready(router, &Outgoing::new(dest, tag, loan.0.bytes())) {
            return Err(loan);
        }
        // A program that only sends must still let peers connect.
        access.poll_sockets_if_due();
        Ok(())
    }

    /// Starts sending a loan. If `reported`, `drain` names the request.
    pub fn isend_loan(
        self,
        dest: Rank,
        tag: u64,
        loan: Loan,
        reported: bool,
    ) -> Result<RequestId, Refused<Loan>> {
        let started = self.0.with_buffer(|access| access.start_loan(dest, tag, &loan, reported));
        started.map_err(|error| Refused { error, buffer: loan })
    }

    /// [`isend_loan`](Self::isend_loan), unreported, for a caller that keeps the loan in case the
    /// send fails.
    ///
    /// # Safety
    /// The loan must not be written or sent again, unless the request has ended in failure.
    pub unsafe fn start_send_loan(self, dest: Rank, tag: u64, loan: &Loan) -> Result<RequestId> {
        self.0.enter()?.start_loan(dest, tag, loan, false)
    }

    /// See [`Endpoint::recv_loan`].
    pub fn recv_loan(self, pattern: Pattern, timeout: Option<Duration>) -> Result<LoanedMessage> {
        let deadline = Deadline::new(timeout);
        self.0.with_buffer(|access| {
            loop {
                let Arriving { message, request } = access.match_loan(pattern, &deadline)?;
                let Some(id) = request else { return Ok(message) };
                match access.finish_receive(id, pattern, deadline.time_left()) {
                    Err(error) if error.kind() == ErrorKind::Withdrawn => {}
                    ended => return ended.map(|_| message),
                }
            }
        })
    }

    /// The first half of [`recv_loan`](Self::recv_loan), which waits only for a match and for room.
    pub fn start_recv_loan(self, pattern: Pattern, timeout: Option<Duration>) -> Result<Arriving> {
        self.0.with_buffer(|access| access.match_loan(pattern, &Deadline::new(timeout)))
    }
}

impl Arriving {
    /// The receive that is fetching the message, unless that was lent. The caller must end it.
    pub fn request(&self) -> Option<RequestId> {
        self.request
    }

    /// The message's source, tag and length.
    pub fn status(&self) -> Status {
        self.message.status
    }

    /// Where the message is, once its [request](Self::request), if it has one, has ended.
    pub fn bytes(&self) -> Source<'_> {
        self.message.lease.bytes()
    }
}

/// What a receive in place finds first.
enum Found {
    Lent(LoanedMessage),
    Other { len: usize },
}

impl Access<'_> {
    fn await_room(&mut self, len: usize, deadline: &Deadline) -> Result<Loan> {
        loop {
            let Driver { engine, router, .. } = &mut **self;
            router.loans.iter_mut().for_each(|pool| pool.sweep(engine));
            let slice = deadline.at_most(LOOK_INTERVAL);
            if let Some(taken) =
                self.wait(Some(slice), |driver| driver.take_loan(len).transpose())?
            {
                return taken;
            }
            if slice.is_zero() {
                return Err(self.lack_of_loans(len));
            }
        }
    }

    fn match_loan(&mut self, pattern: Pattern, deadline: &Deadline) -> Result<Arriving> {
        let mut spare: Option<Loan> = None;
        loop {
            let found = self.wait(deadline.time_left(), |driver| driver.find_loan(pattern))?;
            let late = |access: &mut Self| access.timeout(format_args!("a message with {pattern}"));
            let len = match found.ok_or_else(|| late(self))?? {
                Found::Lent(message) => return Ok(Arriving { message, request: None }),
                Found::Other { len } => len,
            };
            let fitting = spare.take().filter(|loan| loan.len() == len);
            match fitting.map_or_else(|| self.take_loan(len), |loan| Ok(Some(loan)))? {
                Some(loan) => return self.fetch_into(pattern, loan),
                // The message may go away meanwhile, so it is looked for again.
                None => spare = Some(self.await_room(len, deadline)?),
            }
        }
    }
}

impl Driver {
    fn take_loan(&mut self, len: usize) -> Result<Option<Loan>> {
        let limit = self.connector.settings.loan_bytes as usize;
        if len > limit {
            return Err(self.loan_too_long(len));
        }
        let failed = |cause| Error::system(&format!("loan {len} bytes of shared memory"), cause);
        if self.router.loans.is_none() {
            let mut pool = Pool::new(limit).map_err(failed)?;
            // SAFETY: the pool ends the registration before it lets go of the memory.
            pool.registration = Some(unsafe { Registration::new(&mut self.router, pool.bytes()) });
            self.router.loans = Some(pool);
        }
        self.router
            .loans
            .as_mut()
            .map_or(Ok(None), |pool| pool.take(len, &self.engine).map_err(failed))
    }

    fn start_loan(
        &mut self,
        dest: Rank,
        tag: u64,
        loan: &Loan,
        reported: bool,
    ) -> Result<RequestId> {
        if !self.router.loans.as_ref().is_some_and(|pool| pool.owns(loan)) {
            let words = "the loan is from another endpoint; send it there, or send its bytes";
            return Err(Error::new(ErrorKind::InvalidArgument, words));
        }
        // SAFETY: the pool keeps the block for the request, and goes only after the links have.
        let payload = unsafe { Source::from_raw(loan.as_ptr(), loan.len()) };
        let message = Outgoing::new(dest, tag, payload);
        let started = self.engine.send_loan(&mut self.router, message, reported);
        let id = started.map_err(|refusal| self.refusal(refusal, dest))?;
        self.router.loans.iter_mut().for_each(|pool| pool.hold_for(loan, id));
        Ok(id)
    }

    #[inline(always)]
    fn find_loan(&mut self, pattern: Pattern) -> Option<Result<Found>> {
        if let Some((envelope, lease)) = self.engine.borrow(&pattern) {
            // The sender may be waiting for the credit that this has freed.
            if self.engine.has_work() {
                self.poll();
            }
            return Some(Ok(Found::Lent(LoanedMessage { lease, status: Status::of(envelope) })));
        }
        Some(self.probe(pattern).transpose()?.map(|status| Found::Other { len: status.len }))
    }

    /// Receives the message that a probe has just found to be as long as `loan`.
    fn fetch_into(&mut self, pattern: Pattern, mut loan: Loan) -> Result<Arriving> {
        let claimed = self.engine.claim(&mut self.router, pattern);
        let claimed = claimed.map_err(|refusal| self.refusal(refusal, pattern.source()))?;
        let Some((found, Some(id))) = claimed else { return Err(ErrorKind::Withdrawn.into()) };
        debug_assert!(found.outcome == Outcome::Done && found.envelope.len == loan.len() as u64);
        // SAFETY: as in `start_loan`; and `Arriving` hides the bytes until the request has ended.
        let buffer = unsafe { Destination::from_raw(loan.as_mut_ptr(), loan.len()) };
        self.start_claimed(id, buffer, false)?;
        self.router.loans.iter_mut().for_each(|pool| pool.hold_for(&loan, id));
        let message = LoanedMessage { lease: loan.0, status: Status::of(found.envelope) };
        Ok(Arriving { message, request: Some(id) })
    }
}
