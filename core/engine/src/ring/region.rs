//! The only way that the ring touches shared memory. `region_model.rs` stands in for this file
//! under loom, so the code that is checked is the code that ships.
#![allow(unsafe_code)]

use core::ptr::NonNull;
pub(super) use core::sync::atomic::{AtomicU64, fence};

use crate::memory::{Destination, Source};

/// A span of memory that another thread or process also uses.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the memory is meant to be shared, and is reached only by atomics and raw copies.
unsafe impl Send for Region {}

impl Region {
    /// A region over `len` bytes at `start`.
    ///
    /// # Safety
    /// The memory must be aligned to 64 bytes, and stay readable and writable for as long as the
    /// region or anything made from it is used. Nothing may hold a reference to it, except to
    /// atomics.
    pub const unsafe fn new(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// # Safety
    /// `offset` must be a multiple of 8, and the word within the region.
    #[inline(always)]
    pub(super) unsafe fn word(&self, offset: usize) -> &AtomicU64 {
        debug_assert!(offset.is_multiple_of(8) && offset + 8 <= self.len);
        // SAFETY: it is in bounds and aligned, and any bits are a valid atomic.
        unsafe { self.start.add(offset).cast().as_ref() }
    }

    /// # Safety
    /// The bytes must be within the region, and this process must reach them in no other way
    /// while the result is in use.
    #[inline(always)]
    pub(super) unsafe fn room(&self, offset: usize, len: usize) -> Destination<'_> {
        debug_assert!(offset + len <= self.len);
        // SAFETY: it is in bounds, and no reference to these bytes exists.
        unsafe { Destination::from_raw(self.start.add(offset).as_ptr(), len) }
    }

    /// # Safety
    /// The bytes must be within the region.
    #[inline(always)]
    pub(super) unsafe fn view(&self, offset: usize, len: usize) -> Source<'_> {
        debug_assert!(offset + len <= self.len);
        // SAFETY: it is in bounds.
        unsafe { Source::from_raw(self.start.add(offset).as_ptr(), len) }
    }

    /// Starts taking ownership of a line that we will write.
    #[inline(always)]
    pub(super) fn prefetch_for_write(&self, offset: usize) {
        let _line = self.start.as_ptr().wrapping_add(offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a hint, which cannot fault.
        unsafe {
            core::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, preserves_flags, readonly));
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a hint, which cannot fault.
        unsafe {
            core::arch::asm!("prfm pstl1keep, [{}]", in(reg) _line, options(nostack, preserves_flags, readonly));
        }
    }

    /// Starts fetching a line that we will read.
    #[inline(always)]
    pub(super) fn prefetch(&self, offset: usize) {
        crate::memory::prefetch(self.start.as_ptr().wrapping_add(offset));
    }

    /// Moves a line that we have written toward the cache that the reader shares.
    #[inline(always)]
    pub(super) fn demote(&self, offset: usize) {
        let _line = self.start.as_ptr().wrapping_add(offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a hint, which cannot fault, and which older processors take for a no-op.
        unsafe {
            core::arch::asm!("cldemote [{}]", in(reg) _line, options(nostack, preserves_flags, readonly));
        }
    }
}
