//! Sending from, and receiving in, loaned buffers.

use std::time::Duration;

use super::{Endpoint, Request};
use crate::error::{Refused, Result};
use crate::loans::{Loan, LoanedMessage};
use crate::message::{Rank, Tag};
use crate::op::{self, Fetch, InPool, Sending, Slot};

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
        self.raw().run(&mut op::loan(len), timeout)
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
        let Err(loan) = self.raw().send_loan_fast(dest, tag, loan) else { return Ok(()) };
        let mut sending = Sending::of_loan(self.raw(), dest, tag, loan, Slot::Unreported);
        let Err(error) = self.raw().run(&mut sending, timeout) else { return Ok(()) };
        Err(Refused::new(error, sending.take_unsent().expect("it has failed")))
    }

    /// Starts sending a loan. However the request ends, the buffer goes back to the pool.
    pub fn isend_loan(
        &self,
        dest: Rank,
        tag: u64,
        loan: Loan,
    ) -> Result<Request<'_, ()>, Refused<Loan>> {
        let id = Sending::of_loan(self.raw(), dest, tag, loan, Slot::Reported).into_request()?;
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
        let pattern = tag.into().sent_by(source);
        if timeout != Some(Duration::ZERO)
            && let Some(message) = self.raw().recv_loan_fast(pattern)
        {
            return Ok(message);
        }
        let mut fetch = Fetch::new(self.raw(), pattern, InPool);
        self.raw().run(&mut fetch, timeout).map(LoanedMessage::from)
    }
}
