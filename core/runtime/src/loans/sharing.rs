//! The two ends of lending to one peer.
//!
//! The borrower maps the pool for reading, and a table of receipts for writing. It also holds one
//! end of a pipe for as long as it may be reading, which can be long after the link has ended. So
//! the lender takes back unreturned loans only once that end has closed. Those that were still in the
//! ring when the borrower closed the link come back at once.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::event::{PollFd, PollFlags, Timespec};
use spinwire_engine::{Lease, Source};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::MAX_LOANS;
use crate::sys::{Descriptor, Mapping, fork_generation};

/// The word after the receipts. Once the borrower has closed the link, it has a number above every
/// receipt that it has read. Receipts grow.
const UNREAD_FROM: usize = MAX_LOANS;

const RECEIPT_BYTES: usize = (MAX_LOANS + 1) * size_of::<u64>();

/// No value of `loan_bytes` makes a pool larger.
const MAX_POOL_BYTES: usize = 1 << 32;

/// What a frame says of a loan. Writing `receipt` to its word of the table gives the loan back.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Place {
    pub start: u64,
    pub len: u64,
    pub receipt: u64,
}

pub(crate) struct Lender {
    receipts: Mapping,
    pipe: Descriptor,
    /// These two are reached only with access to the driver, which orders them.
    is_unlinked: AtomicBool,
    has_ended: AtomicBool,
}

impl Lender {
    pub(super) fn new(
        pool: BorrowedFd<'_>,
        share: impl FnOnce([BorrowedFd<'_>; 3]) -> io::Result<()>,
    ) -> io::Result<Self> {
        let table = Mapping::reserve_shared(RECEIPT_BYTES)?;
        let receipts = Mapping::shared(&table, RECEIPT_BYTES)?;
        // All within `open`, so that no forked child gets the peer's end.
        let pipe = Descriptor::open(|| {
            let (ours, theirs) = io::pipe()?;
            share([pool, table.as_fd(), theirs.as_fd()]).map(|()| ours)
        })?;
        Ok(Self { receipts, pipe, is_unlinked: false.into(), has_ended: false.into() })
    }

    /// The link has ended, so the pipe is worth watching from now on.
    pub fn unlink(&self) {
        self.is_unlinked.store(true, Relaxed);
    }

    pub(super) fn has_back(&self, receipt: u64) -> bool {
        // Pairs with the store in `give_back`.
        self.receipts.word(receipt as usize % MAX_LOANS).load(Acquire) == receipt
            || self.has_ended.load(Relaxed)
            // Nobody has read such a loan, so there is nothing to order.
            || (1..=receipt).contains(&self.receipts.word(UNREAD_FROM).load(Relaxed))
    }

    /// Says whether the peer has died, or has closed and let go of every loan.
    pub(super) fn check_for_end(&self) -> bool {
        let fds = &mut [PollFd::new(&self.pipe, PollFlags::empty())];
        let has_ended = self.is_unlinked.load(Relaxed)
            && rustix::event::poll(fds, Some(&Timespec::default())) == Ok(1);
        self.has_ended.store(has_ended, Relaxed);
        has_ended
    }
}

pub(crate) struct Borrower {
    pool: Mapping,
    receipts: Mapping,
    /// It is reached only with access to the driver, which orders it.
    last_receipt: AtomicU64,
    generation: u64,
    _pipe: Descriptor,
}

impl Borrower {
    pub fn attach(files: Vec<OwnedFd>) -> io::Result<Arc<Self>> {
        let [pool, table, pipe] = files.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
        Ok(Arc::new(Self {
            _pipe: Descriptor::open(|| io::Result::Ok(pipe))?,
            pool: Mapping::read_only(pool, MAX_POOL_BYTES)?,
            receipts: Mapping::shared(table, RECEIPT_BYTES)?,
            last_receipt: AtomicU64::new(0),
            generation: fork_generation(),
        }))
    }

    /// The link has ended, so no further loan will be read.
    pub fn unlink(&self) {
        let unread_from = self.last_receipt.load(Relaxed).saturating_add(1);
        self.receipts.word(UNREAD_FROM).store(unread_from, Relaxed);
    }

    /// `None` if the place is not within the pool, or not aligned.
    pub fn lease(self: &Arc<Self>, Place { start, len, receipt }: Place) -> Option<Lease> {
        if start.checked_add(len)? > self.pool.len() as u64 || !start.is_multiple_of(64) {
            return None;
        }
        self.last_receipt.store(receipt, Relaxed);
        let owner = Arc::into_raw(self.clone()).cast();
        // SAFETY: the bytes are in the mapping, which `owner` keeps until `give_back` takes it.
        Some(unsafe {
            let first = self.pool.start().add(start as usize).as_ptr();
            Lease::new(Source::from_raw(first, len as usize), give_back, owner, receipt)
        })
    }
}

/// # Safety
/// `owner` must be a count on a [`Borrower`] that is not used again.
unsafe fn give_back(owner: *const (), receipt: u64) {
    // SAFETY: as promised.
    let borrower = unsafe { Arc::from_raw(owner.cast::<Borrower>()) };
    if borrower.generation != fork_generation() {
        // The loan is the parent's, and a child has no table of receipts.
        return std::mem::forget(borrower);
    }
    // Pairs with the load in `has_back`.
    borrower.receipts.word(receipt as usize % MAX_LOANS).store(receipt, Release);
}

#[cfg(test)]
mod tests {
    use rustix::fs::{MemfdFlags, ftruncate, memfd_create};

    use super::*;
    use crate::sys::SparseFile;

    fn attach(pool: impl AsFd) -> io::Result<Arc<Borrower>> {
        let mut files = Vec::new();
        Lender::new(pool.as_fd(), |shared| {
            files.extend(shared.map(|file| file.try_clone_to_owned().unwrap()));
            Ok(())
        })?;
        Borrower::attach(files)
    }

    #[test]
    fn a_place_outside_the_pool_is_refused() {
        let borrower = attach(SparseFile::map(4096).unwrap()).unwrap();
        let is_taken = |(start, len)| borrower.lease(Place { start, len, receipt: !0 }).is_some();
        assert_eq!([(0, 4096), (4032, 64), (4096, 0)].map(is_taken), [true; 3]);
        let lies = [(0, 4097), (4096, 1), (4160, 0), (8, 8), (64, !0), (!63, 64)];
        assert_eq!(lies.map(is_taken), [false; 6]);
    }

    #[test]
    fn a_pool_that_could_shrink_or_is_vast_is_refused() {
        let unsealed = memfd_create("pool", MemfdFlags::ALLOW_SEALING).unwrap();
        ftruncate(&unsealed, 4096).unwrap();
        let refusal = |pool: BorrowedFd<'_>| attach(pool).err().unwrap().to_string();
        assert!(refusal(unsealed.as_fd()).contains("not sealed"));
        let vast = SparseFile::map(MAX_POOL_BYTES + 4096).unwrap();
        assert!(refusal(vast.as_fd()).contains("larger"));
    }
}
