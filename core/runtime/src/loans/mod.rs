//! Buffers in a pool that peers on this host can read, so that a message needs no copy.
//!
//! `pool` hands them out. `sharing` lets a peer read them, and learns when it is done. A buffer
//! goes back without any call on the endpoint, so from any thread, and even after a close.

mod parked;
mod pool;
mod sharing;

use std::fmt;
use std::ops::{Deref, DerefMut};

pub use parked::Loaned;
pub(crate) use pool::{MAX_LOANS, Pool};
pub(crate) use sharing::{Borrower, Lender};
use spinwire_engine::{Destination, Lease, Source};

use crate::in_flight::{Readable, Writable};
use crate::message::Status;

/// Bytes to fill and send, from [`Endpoint::loan`](crate::Endpoint::loan). They are aligned to 64,
/// and hold whatever an earlier loan left. Dropping it gives it back unsent.
pub struct Loan(pub(crate) Lease);

/// A message to read where it lies, from [`Endpoint::recv_loan`](crate::Endpoint::recv_loan). Its
/// bytes are aligned to 64. Dropping it gives them back.
///
/// A lent message lies in its sender's memory. A sender that writes there regardless, as safe Rust
/// cannot, changes it under the reader. So take an ordinary receive from a peer that you distrust.
pub struct LoanedMessage {
    pub(crate) lease: Lease,
    pub(crate) status: Status,
}

impl Loan {
    /// Shortens it, so that only the first `len` bytes are sent.
    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    /// Gives it back unsent, as dropping it does.
    pub fn give_back(self) {}
}

impl LoanedMessage {
    /// The message's source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Gives its bytes back, as dropping it does.
    pub fn give_back(self) {}
}

#[inline(always)]
fn slice(lease: &Lease) -> &[u8] {
    let bytes = lease.bytes();
    // SAFETY: the lease keeps them mapped, and their pool lets nobody else write them until it ends.
    // For a peer's pool, and for a lease inherited through `fork`, that rests on another process.
    unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) }
}

impl Deref for Loan {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        slice(&self.0)
    }
}

impl DerefMut for Loan {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        let bytes = self.0.bytes();
        // SAFETY: they are in our own pool, which is writable, and no other lease covers them.
        unsafe { std::slice::from_raw_parts_mut(bytes.as_ptr().cast_mut(), bytes.len()) }
    }
}

// SAFETY: the lease keeps the bytes mapped.
unsafe impl Readable for Loan {
    fn source(&self) -> Source<'_> {
        self.0.bytes()
    }
}

// SAFETY: the lease keeps the bytes mapped, and no other covers them.
unsafe impl Writable for Loan {
    fn destination(&mut self) -> Destination<'_> {
        let bytes = self.0.bytes();
        // SAFETY: they are in our own pool, unless they hold a message already and so are only read.
        unsafe { Destination::from_raw(bytes.as_ptr().cast_mut(), bytes.len()) }
    }
}

impl Deref for LoanedMessage {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        slice(&self.lease)
    }
}

impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Loan({} bytes)", self.len())
    }
}

impl fmt::Debug for LoanedMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LoanedMessage").field(&self.status).finish()
    }
}
