//! Spans of bytes that Rust cannot hold references to: a caller's buffer during a pending
//! operation, and memory that another process may write at any moment.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::sync::atomic::{Ordering, compiler_fence};

use zerocopy::FromBytes;

/// Bytes to read. They may change meanwhile, so they can only be copied, never borrowed.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    start: *const u8,
    len: usize,
    borrow: PhantomData<&'a [u8]>,
}

/// Bytes to write. They need not be initialised.
#[derive(Debug)]
pub struct Destination<'a> {
    start: *mut u8,
    len: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: it stands for a shared borrow of bytes.
unsafe impl Send for Source<'_> {}
// SAFETY: it stands for an exclusive borrow of bytes.
unsafe impl Send for Destination<'_> {}

impl<'a> Source<'a> {
    /// No bytes.
    pub const EMPTY: Self =
        Self { start: NonNull::dangling().as_ptr(), len: 0, borrow: PhantomData };

    /// Bytes by address.
    ///
    /// # Safety
    /// They must be readable for as long as the result is used. For an operation's buffer, that
    /// is until the operation has ended. `start` may be null only if `len` is 0.
    #[inline(always)]
    pub const unsafe fn from_raw(start: *const u8, len: usize) -> Self {
        Self { start, len, borrow: PhantomData }
    }

    /// The first byte's address.
    #[inline(always)]
    pub const fn as_ptr(&self) -> *const u8 {
        self.start
    }

    /// The number of bytes.
    #[inline(always)]
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first `count` bytes, or all if there are fewer.
    #[inline(always)]
    pub fn take(self, count: usize) -> Self {
        Self { len: self.len.min(count), ..self }
    }

    /// What follows the first `count` bytes.
    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.len);
        Self { start: self.start.wrapping_add(count), len: self.len - count, ..self }
    }

    /// The same bytes, for a place that holds buffers of both kinds. They must not be written.
    pub(crate) fn to_be_read(self) -> Destination<'a> {
        Destination { start: self.start.cast_mut(), len: self.len, borrow: PhantomData }
    }

    /// A private copy of the bytes as a `T`, if they have exactly its size.
    #[inline(always)]
    pub fn read<T: FromBytes>(self) -> Option<T> {
        (self.len == size_of::<T>()).then(|| {
            // SAFETY: the bytes are readable and as long as `T`. Another process may be writing
            // them, but any mix of old and new bytes is a valid `T`.
            let copy = unsafe { self.start.cast::<T>().read_unaligned() };
            // It pairs with nothing. It keeps the compiler from reading the bytes again after the
            // caller has checked them, as a volatile read would, which is slow for a whole struct.
            compiler_fence(Ordering::Acquire);
            copy
        })
    }
}

impl<'a> Destination<'a> {
    /// No bytes.
    pub const EMPTY: Self =
        Self { start: NonNull::dangling().as_ptr(), len: 0, borrow: PhantomData };

    /// Bytes by address.
    ///
    /// # Safety
    /// They must be writable, and no reference to them may be used, for as long as the result is
    /// used. For an operation's buffer, that is until the operation has ended. `start` may be null
    /// only if `len` is 0.
    #[inline(always)]
    pub const unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Self { start, len, borrow: PhantomData }
    }

    /// The first byte's address.
    #[inline(always)]
    pub const fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// The number of bytes.
    #[inline(always)]
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The same bytes, for a shorter time.
    #[inline(always)]
    pub fn reborrow(&mut self) -> Destination<'_> {
        Destination { start: self.start, len: self.len, borrow: PhantomData }
    }

    /// The first `count` bytes, or all if there are fewer.
    #[inline(always)]
    pub fn take(self, count: usize) -> Self {
        Self { len: self.len.min(count), ..self }
    }

    /// What follows the first `count` bytes.
    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.len);
        Self { start: self.start.wrapping_add(count), len: self.len - count, ..self }
    }

    /// The same bytes, to be read.
    #[doc(hidden)]
    pub fn as_source(&self) -> Source<'_> {
        Source { start: self.start, len: self.len, borrow: PhantomData }
    }

    /// Copies as much of `source` as fits, and says how much that was.
    #[inline(always)]
    pub fn fill(&mut self, source: Source<'_>) -> usize {
        let len = self.len.min(source.len);
        // SAFETY: both spans hold `len` bytes, and a destination is exclusive, so they are apart.
        unsafe { copy(source.start, self.start, len) };
        len
    }
}

/// Starts fetching a line that we will read. Any address will do.
#[inline(always)]
pub(crate) fn prefetch(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a hint, which cannot fault.
    unsafe {
        core::arch::asm!("prefetcht0 [{}]", in(reg) _line, options(nostack, preserves_flags, readonly));
    }
}

/// `memmove`, without the call for one word or two.
///
/// # Safety
/// As for [`ptr::copy`].
#[inline(always)]
pub(crate) unsafe fn shift(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: both words lie within `len` bytes, and are read before either is written.
    unsafe {
        if (8..=16).contains(&len) {
            let read = |at| from.add(at).cast::<u64>().read_unaligned();
            let (first, last) = (read(0), read(len - 8));
            to.cast::<u64>().write_unaligned(first);
            // A word that is stored twice could undo what another process has stored in between.
            if len > 8 {
                to.add(len - 8).cast::<u64>().write_unaligned(last);
            }
        } else if len > 0 {
            ptr::copy(from, to, len);
        }
    }
}

/// `memcpy`, without the call for the lengths where the call would be most of the cost.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    /// Copies `N..=2 * N` bytes as two blocks that overlap in the middle.
    #[inline(always)]
    unsafe fn both_ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: `N <= len`, so both blocks lie within the spans.
        unsafe {
            ptr::copy_nonoverlapping(from, to, N);
            ptr::copy_nonoverlapping(from.add(len - N), to.add(len - N), N);
        }
    }
    // SAFETY: each arm stays within `len` bytes.
    unsafe {
        match len {
            8..=16 => both_ends::<8>(from, to, len),
            65.. => ptr::copy_nonoverlapping(from, to, len),
            33..=64 => both_ends::<32>(from, to, len),
            17..=32 => both_ends::<16>(from, to, len),
            4..=7 => both_ends::<4>(from, to, len),
            2..=3 => both_ends::<2>(from, to, len),
            1 => to.write(from.read()),
            0 => {}
        }
    }
}

impl<'a> From<&'a [u8]> for Source<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len(), borrow: PhantomData }
    }
}

impl<'a> From<&'a mut [u8]> for Destination<'a> {
    #[inline(always)]
    fn from(bytes: &'a mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len(), borrow: PhantomData }
    }
}

impl<'a> From<&'a mut [MaybeUninit<u8>]> for Destination<'a> {
    #[inline(always)]
    fn from(bytes: &'a mut [MaybeUninit<u8>]) -> Self {
        Self { start: bytes.as_mut_ptr().cast(), len: bytes.len(), borrow: PhantomData }
    }
}

impl Default for Source<'_> {
    #[inline(always)]
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Default for Destination<'_> {
    #[inline(always)]
    fn default() -> Self {
        Self::EMPTY
    }
}
