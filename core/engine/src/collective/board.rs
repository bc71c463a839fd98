//! The shared memory of a group's members on one host. Each has a board that only it writes.
//!
//! They move in *steps*. In each, a member fills one of its two cells, publishes it, waits until all
//! have, and reads theirs. Whoever has published a step has finished reading the one before, so that
//! cell is free for the next.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use zerocopy::transmute;

use super::Signature;
use crate::layout::Spread;

/// Processors fetch cache lines in pairs.
const PAIR: usize = 128;

/// A cell starts with its step, and has the signature here.
const SIGNATURE: usize = 8;

/// So many bytes share the step's cache line, and end with it.
const INLINE: usize = 32;
const LINE: usize = 64;

/// One member's view of the boards of its host.
#[derive(Clone, Copy)]
pub struct Board<'a> {
    all: &'a [*mut u8],
    own: usize,
    /// The steps that we have finished waiting for.
    steps: &'a Cell<u32>,
    cell_bytes: usize,
}

impl<'a> Board<'a> {
    /// The size of a board whose cells hold so many bytes, which is a multiple of 128.
    pub const fn bytes(cell_bytes: usize) -> usize {
        PAIR + 2 * (PAIR + cell_bytes)
    }

    /// # Safety
    /// `all` must point to boards of that size, aligned to 128 bytes and readable for `'a`. The one
    /// at `own` must be writable too.
    #[inline(always)]
    pub unsafe fn new(
        all: &'a [*mut u8],
        own: usize,
        steps: &'a Cell<u32>,
        cell_bytes: usize,
    ) -> Self {
        debug_assert!(cell_bytes >= 16 * all.len(), "a cell has no room for an element from each");
        Self { all, own, steps, cell_bytes }
    }

    /// The number of members on this host.
    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.all.len()
    }

    /// Our place among them.
    #[inline(always)]
    pub(super) fn own(&self) -> usize {
        self.own
    }

    #[inline(always)]
    pub(super) fn cell_bytes(&self) -> usize {
        self.cell_bytes
    }

    #[inline(always)]
    fn next_step(&self) -> u32 {
        self.steps.get().wrapping_add(1)
    }

    #[inline(always)]
    fn cell(&self, member: usize, step: u32) -> *mut u8 {
        self.all[member].wrapping_add(PAIR + (step as usize & 1) * (PAIR + self.cell_bytes))
    }

    #[inline(always)]
    fn word(&self, place: *mut u8) -> &'a AtomicU32 {
        // SAFETY: it is the start of a board or a cell, and only our own is ever stored to.
        unsafe { AtomicU32::from_ptr(place.cast()) }
    }

    #[inline(always)]
    fn bytes_in(&self, cell: *mut u8, len: usize) -> Spread<'a> {
        assert!(len <= self.cell_bytes);
        let start = if len <= INLINE { LINE - INLINE } else { LINE };
        // SAFETY: the cell has room for them.
        unsafe { Spread::from_raw(cell.wrapping_add(start), len) }
    }

    /// Our cell for the next step. Readers must give the same `len`.
    #[inline(always)]
    pub(super) fn next(&self, len: usize) -> Spread<'a> {
        self.bytes_in(self.cell(self.own, self.next_step()), len)
    }

    /// A member's cell of the last step, which is only to be read.
    #[inline(always)]
    pub(super) fn last(&self, member: usize, len: usize) -> Spread<'a> {
        self.bytes_in(self.cell(member, self.steps.get()), len)
    }

    #[inline(always)]
    pub(super) fn publish(&self, signature: &Signature) {
        let cell = self.cell(self.own, self.next_step());
        // SAFETY: the place is in our own cell, and aligned.
        unsafe { cell.add(SIGNATURE).cast::<Signature>().write(*signature) };
        // Pairs with the load in `has_published`.
        self.word(cell).store(self.next_step(), Release);
    }

    /// Whether a member has published the next step.
    #[inline(always)]
    pub fn has_published(&self, member: usize) -> bool {
        self.word(self.cell(member, self.next_step())).load(Acquire) == self.next_step()
    }

    /// Whether all have. `from` is the first that has not been seen to, and is moved on.
    #[inline(always)]
    pub(super) fn have_all_published(&self, from: &mut usize) -> bool {
        while *from < self.size() && (*from == self.own || self.has_published(*from)) {
            *from += 1;
        }
        *from == self.size()
    }

    /// Makes the next step the last, once all have published it.
    #[inline(always)]
    pub(super) fn advance(&self) {
        self.steps.set(self.next_step());
    }

    /// [Advances](Self::advance) if all publish this very signature within so many `polls`.
    #[inline(always)]
    pub(super) fn advance_if_agreed(&self, signature: &Signature, mut polls: u32) -> bool {
        let (step, ours): (_, [u64; 3]) = (self.next_step(), transmute!(*signature));
        for member in 0..self.size() {
            if member == self.own {
                continue;
            }
            let cell = self.cell(member, step);
            // Pairs with the store in `publish`.
            while self.word(cell).load(Acquire) != step {
                polls = polls.saturating_sub(1);
                if polls == 0 {
                    return false;
                }
                core::hint::spin_loop();
            }
            // SAFETY: the words are in the cell, and aligned.
            let theirs = |at| unsafe { cell.add(SIGNATURE).cast::<u64>().add(at).read_volatile() };
            if theirs(0) != ours[0] || theirs(1) != ours[1] || theirs(2) != ours[2] {
                return false;
            }
        }
        self.steps.set(step);
        true
    }

    /// What a member has published with the last step, or the next.
    #[inline(always)]
    pub(super) fn signature_of(&self, member: usize, is_next: bool) -> Signature {
        let cell = self.cell(member, self.steps.get().wrapping_add(is_next.into()));
        // SAFETY: the place is in the cell and aligned, and any bits are a signature.
        unsafe { cell.add(SIGNATURE).cast::<Signature>().read_volatile() }
    }

    /// The members that we wait for, if we have published a step.
    pub fn awaited(self) -> impl Iterator<Item = usize> {
        (0..self.size())
            .filter(move |&member| self.has_published(self.own) && !self.has_published(member))
    }

    /// Asks the others to wake us when they publish, by a number that is new each time; or with 0,
    /// not to. Whoever sleeps must fence their cores first, as for a ring.
    pub fn request_waking(&self, number: u32) {
        self.word(self.all[self.own]).store(number, Relaxed);
    }

    /// The number by which a member has asked that.
    #[inline(always)]
    pub fn waking_request(&self, member: usize) -> u32 {
        self.word(self.all[member]).load(Relaxed)
    }
}
