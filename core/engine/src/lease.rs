//! The right to use bytes that belong to someone else.
#![allow(unsafe_code)]

use crate::memory::Source;

/// Bytes that stay where their owner put them. Dropping the lease tells the owner.
#[derive(Debug)]
pub struct Lease {
    bytes: Source<'static>,
    end: unsafe fn(*const (), u64),
    owner: *const (),
    ticket: u64,
}

// SAFETY: `new` asks for an `end` that any thread may call.
unsafe impl Send for Lease {}
// SAFETY: a shared lease gives only the bytes' address.
unsafe impl Sync for Lease {}

impl Lease {
    /// A lease that calls `end(owner, ticket)` when it is dropped.
    ///
    /// # Safety
    /// The bytes must be readable until that call, which must be sound once, on any thread.
    #[inline(always)]
    pub const unsafe fn new(
        bytes: Source<'static>,
        end: unsafe fn(*const (), u64),
        owner: *const (),
        ticket: u64,
    ) -> Self {
        Self { bytes, end, owner, ticket }
    }

    /// The bytes.
    #[inline(always)]
    pub fn bytes(&self) -> Source<'_> {
        self.bytes
    }

    /// Keeps only the first `len` bytes in view.
    #[inline(always)]
    pub fn truncate(&mut self, len: usize) {
        self.bytes = self.bytes.take(len);
    }
}

impl Drop for Lease {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this is the one call that `new` was promised.
        unsafe { (self.end)(self.owner, self.ticket) };
    }
}
