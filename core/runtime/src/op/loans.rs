//! Operations on the pool of loaned buffers.

use std::ops::ControlFlow::{Break, Continue};

use spinwire_engine::Lease;

use super::fetch::ROOM_CHECK;
use super::until::{Checked, Condition, Until};
use super::{Allocate, Detach, Envelope, Fetched, Interest, Outgoing, Pattern, Raw, Readable};
use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::loans::{Loan, LoanedMessage, Pool};
use crate::message::{Rank, Status};
use crate::transport::Registration;

/// See [`Endpoint::loan`](crate::Endpoint::loan).
pub fn loan(len: usize) -> impl Detach<Output = Loan> {
    Until::new(Room(len))
}

struct Room(usize);

impl Condition for Room {
    type Output = Loan;

    #[inline]
    fn check(&mut self, driver: &mut Driver) -> Checked<Loan> {
        Ok(take(driver, self.0)?.map_or_else(|| Continue(Interest::after(ROOM_CHECK)), Break))
    }

    fn late(&mut self, driver: &mut Driver) -> Error {
        driver.errors().lack_of_loans(self.0)
    }
}

#[allow(unsafe_code)]
fn take(driver: &mut Driver, len: usize) -> Result<Option<Loan>> {
    let limit = driver.connector.settings.loan_bytes as usize;
    if len > limit {
        return Err(driver.errors().loan_too_long(len));
    }
    let failed = |cause| Error::system(&format!("loan {len} bytes of shared memory"), cause);
    driver.detached.drop_garbage_of::<Loan>();
    let Driver { engine, router, .. } = driver;
    let pool = match &mut router.loans {
        Some(pool) => pool,
        None => {
            let mut pool = Pool::new(limit).map_err(failed)?;
            // SAFETY: the pool ends the registration before it lets go of the memory.
            let registration = unsafe { Registration::new(router, pool.bytes()) };
            pool.registration = Some(Box::new(registration));
            router.loans.insert(pool)
        }
    };
    let loan = pool.take(len, engine).map_err(failed)?;
    if loan.is_none() {
        pool.sweep(engine);
    }
    Ok(loan)
}

impl Raw<'_> {
    /// Sends a loan if it can be lent right now, and otherwise gives it back.
    pub fn send_loan_fast(self, dest: Rank, tag: u64, loan: Loan) -> Result<(), Loan> {
        let lent = self.0.fast(false, |driver| {
            let message = Outgoing::new(dest, tag, loan.source());
            // A program that only sends must still let peers connect.
            let is_lent = driver.engine.lend_if_ready(&mut driver.router, &message);
            is_lent.then(|| _ = driver.poll_sockets_if_due())
        });
        lent.ok_or(loan)
    }

    /// Receives a message if it is lent, comes within microseconds and needs no request. Otherwise it
    /// changes nothing.
    pub fn recv_loan_fast(self, pattern: Pattern) -> Option<LoanedMessage> {
        let (envelope, lease) = self.0.fast(true, |driver| driver.borrow_fast(&pattern))?;
        Some(LoanedMessage { lease, status: Status::of(envelope) })
    }
}

/// Has a [`Fetch`](super::Fetch) leave a lent message where it lies, and put any other in our pool.
pub struct InPool;

impl Allocate for InPool {
    /// One that wraps a peer's memory is never written, since its receive has ended.
    type Buffer = Loan;

    const IS_FRUGAL: bool = true;

    fn allocate(&mut self, raw: Raw<'_>, message: &Envelope) -> Result<Option<Loan>> {
        raw.0.with(|driver| take(driver, usize::try_from(message.len).unwrap_or(usize::MAX)))
    }

    fn in_place() -> Option<fn(Lease) -> Loan> {
        Some(Loan)
    }
}

impl From<Fetched<Loan>> for LoanedMessage {
    fn from(Fetched { status, mut buffer, .. }: Fetched<Loan>) -> Self {
        buffer.truncate(status.len);
        Self { lease: buffer.0, status }
    }
}
