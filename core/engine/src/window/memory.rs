//! A window's bytes, which other processes and devices may use at any moment.

#![allow(unsafe_code)]

use core::sync::atomic::Ordering::{Acquire, SeqCst};
use core::sync::atomic::{AtomicU32, fence};

use super::{Update, Verb};
use crate::memory::{Destination, Source, shift};
use crate::request::Outcome;

/// The right to get.
pub const READ: u8 = 1;
/// The right to put. An atomic takes both.
pub const WRITE: u8 = 2;

/// Bytes that can only be copied or updated, with the checks of every access.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    start: *mut u8,
    len: u64,
    rights: u8,
}

// SAFETY: it makes no reference to plain bytes, and `new` lets any thread use them.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

macro_rules! update {
    ($atomic:ty, $word:ty, $place:expr, $update:expr) => {{
        // SAFETY: the word is in bounds and aligned, and any bits are a valid atomic.
        let (word, value) = (unsafe { <$atomic>::from_ptr($place.cast()) }, $update.value as $word);
        // Each pairs with every other atomic on the word, so that it can serve as a lock.
        let (Ok(old) | Err(old)) = match $update.verb {
            Verb::Load => Ok(word.load(SeqCst)),
            Verb::Add => Ok(word.fetch_add(value, SeqCst)),
            Verb::Swap => Ok(word.swap(value, SeqCst)),
            Verb::CompareSwap => {
                word.compare_exchange($update.expected as $word, value, SeqCst, SeqCst)
            }
            _ => word
                .fetch_update(SeqCst, SeqCst, |old| Some($update.applied_to(old.into()) as $word)),
        };
        u64::from(old)
    }};
}

/// [`shift`], in pieces if that is faster. From the size of a core's own cache, glibc's `memmove`
/// leaves `rep movsb` for a loop that is a fifth slower on Zen 5. Past the shared cache it does better.
///
/// # Safety
/// As for [`shift`].
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    const PIECE: usize = 256 << 10;
    const LONGEST_IN_PIECES: usize = 16 << 20;
    if len <= PIECE || len > LONGEST_IN_PIECES || from.addr().abs_diff(to.addr()) < len {
        // SAFETY: as promised.
        return unsafe { shift(from, to, len) };
    }
    for at in (0..len).step_by(PIECE) {
        // SAFETY: the piece lies within both spans.
        unsafe { core::ptr::copy(from.add(at), to.add(at), PIECE.min(len - at)) };
    }
}

impl Memory {
    /// # Safety
    /// For as long as any copy of the result is used, every span that passes its checks and is then
    /// accessed must allow what `rights` do. No reference to bytes that may be written may be used.
    pub const unsafe fn new(start: *mut u8, len: u64, rights: u8) -> Self {
        Self { start, len, rights }
    }

    /// The first byte's address.
    #[inline(always)]
    pub const fn start(&self) -> *mut u8 {
        self.start
    }

    /// The number of bytes.
    #[inline(always)]
    #[expect(clippy::len_without_is_empty, reason = "an empty window is like any other")]
    pub const fn len(&self) -> u64 {
        self.len
    }

    /// What peers may do.
    pub const fn rights(&self) -> u8 {
        self.rights
    }

    /// The address of a span, if it is in bounds and the rights allow it.
    #[inline(always)]
    pub fn locate(&self, offset: u64, len: u64, needs: u8) -> Result<*mut u8, Outcome> {
        if self.rights & needs != needs {
            return Err(Outcome::NotPermitted);
        }
        if offset > self.len || len > self.len - offset {
            return Err(Outcome::OutOfBounds);
        }
        Ok(self.start.wrapping_add(offset as usize))
    }

    /// The bytes of a span.
    #[inline(always)]
    pub fn source(&self, offset: u64, len: u64) -> Result<Source<'static>, Outcome> {
        // SAFETY: `new` was promised that such a span is readable.
        self.locate(offset, len, READ).map(|start| unsafe { Source::from_raw(start, len as usize) })
    }

    /// Writes bytes, which may be the window's own.
    #[inline(always)]
    pub fn put(&self, offset: u64, bytes: Source<'_>) -> Result<(), Outcome> {
        let start = self.locate(offset, bytes.len() as u64, WRITE)?;
        // SAFETY: `new` was promised that such a span is writable.
        unsafe { copy(bytes.as_ptr(), start, bytes.len()) };
        Ok(())
    }

    /// Fills `room`, which may be within the window.
    #[inline(always)]
    pub fn get(&self, offset: u64, room: Destination<'_>) -> Result<(), Outcome> {
        let start = self.locate(offset, room.len() as u64, READ)?;
        // SAFETY: `new` was promised that such a span is readable.
        unsafe { copy(start, room.as_ptr(), room.len()) };
        // Pairs with a signal or an atomic, if that is what was read.
        fence(Acquire);
        Ok(())
    }

    /// Carries out an atomic, and gives the word's old value.
    #[inline(always)]
    pub fn update(&self, offset: u64, update: &Update) -> Result<u64, Outcome> {
        let place = self.locate(offset, update.bytes() as u64, update.needs())?;
        if !place.addr().is_multiple_of(update.bytes()) {
            return Err(Outcome::Misaligned);
        }
        let old = match update.is_wide {
            false => update!(AtomicU32, u32, place, update),
            #[cfg(target_has_atomic = "64")]
            true => update!(core::sync::atomic::AtomicU64, u64, place, update),
            #[cfg(not(target_has_atomic = "64"))]
            true => return Err(Outcome::NotPermitted),
        };
        Ok(if update.fetches { old } else { 0 })
    }
}
