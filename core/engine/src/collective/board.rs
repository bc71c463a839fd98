//! The shared memory of a group's members on one host. Each has a board that only it writes.
//!
//! They move in *steps*. In each, a member fills one of its two cells, publishes it, waits until all
//! have, and reads theirs. Whoever has published a step has finished reading the one before, so that
//! cell is free for the next.
//!
//! A group of two also has a *common line*, with a *slot* for each cell. It takes the place of the
//! cell for what fits, so that one transfer of a line carries a step each way.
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

/// On the first board, after its owner's request for waking.
const COMMON_LINE: usize = PAIR;

/// A slot has a step, a signature in one word, and then the rest for data.
const SLOT: usize = LINE / 4;
const SLOT_SIGNATURE: usize = 4;
const SLOT_DATA: usize = 8;

/// Steps wrap, so the place that is not used gets an old number this often.
const REFRESHED_EVERY: u32 = 1 << 16;

/// One member's view of the boards of its host.
#[derive(Clone, Copy)]
pub struct Board<'a> {
    all: &'a [*mut u8],
    own: usize,
    /// The steps that we have finished waiting for.
    steps: &'a Cell<u32>,
    cell_bytes: usize,
    has_common_line: bool,
}

impl<'a> Board<'a> {
    /// The size of a board whose cells hold so many bytes, which is a multiple of 128.
    pub const fn bytes(cell_bytes: usize) -> usize {
        2 * PAIR + 2 * (PAIR + cell_bytes)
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
        Self { all, own, steps, cell_bytes, has_common_line: false }
    }

    /// All members must say the same.
    ///
    /// # Safety
    /// If it `is_wanted`, there must be two boards, and the first must be writable.
    #[inline(always)]
    pub unsafe fn with_common_line(self, is_wanted: bool) -> Self {
        Self { has_common_line: is_wanted, ..self }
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
        self.all[member].wrapping_add(2 * PAIR + (step as usize & 1) * (PAIR + self.cell_bytes))
    }

    #[inline(always)]
    fn slot(&self, member: usize, step: u32) -> Option<*mut u8> {
        let offset = COMMON_LINE + (2 * (member & 1) + (step as usize & 1)) * SLOT;
        self.has_common_line.then(|| self.all[0].wrapping_add(offset))
    }

    #[inline(always)]
    fn word(&self, place: *mut u8) -> &'a AtomicU32 {
        // SAFETY: it is an aligned word of a board, and is stored to only where that is writable.
        unsafe { AtomicU32::from_ptr(place.cast()) }
    }

    #[inline(always)]
    fn bytes_in(&self, member: usize, step: u32, len: usize) -> Spread<'a> {
        assert!(len <= self.cell_bytes);
        let start = match self.slot(member, step) {
            Some(slot) if len <= SLOT - SLOT_DATA => slot.wrapping_add(SLOT_DATA),
            _ if len <= INLINE => self.cell(member, step).wrapping_add(LINE - INLINE),
            _ => self.cell(member, step).wrapping_add(LINE),
        };
        // SAFETY: the slot or the cell has room for them.
        unsafe { Spread::from_raw(start, len) }
    }

    /// Our cell for the next step. Readers must give the same `len`.
    #[inline(always)]
    pub(super) fn next(&self, len: usize) -> Spread<'a> {
        self.bytes_in(self.own, self.next_step(), len)
    }

    /// A member's cell of the last step, which is only to be read.
    #[inline(always)]
    pub(super) fn last(&self, member: usize, len: usize) -> Spread<'a> {
        self.bytes_in(member, self.steps.get(), len)
    }

    #[inline(always)]
    pub(super) fn publish(&self, signature: &Signature) {
        let step = self.next_step();
        let (cell, slot) = (self.cell(self.own, step), self.slot(self.own, step));
        let (place, unused) = match slot.zip(signature.to_word()) {
            Some((slot, word)) => {
                self.word(slot.wrapping_add(SLOT_SIGNATURE)).store(word, Relaxed);
                (slot, Some(cell))
            }
            None => {
                // SAFETY: the place is in our own cell, and aligned.
                unsafe { cell.add(SIGNATURE).cast::<Signature>().write(*signature) };
                (cell, slot)
            }
        };
        // Pairs with the load in `has_step`.
        self.word(place).store(step, Release);
        if let Some(unused) = unused.filter(|_| step % REFRESHED_EVERY < 2) {
            self.word(unused).store(step.wrapping_sub(2), Relaxed);
        }
    }

    #[inline(always)]
    fn has_step(&self, place: *mut u8, step: u32) -> bool {
        // Pairs with the store in `publish`.
        self.word(place).load(Acquire) == step
    }

    /// Whether a member has published the next step.
    #[inline(always)]
    pub fn has_published(&self, member: usize) -> bool {
        let step = self.next_step();
        self.slot(member, step).is_some_and(|slot| self.has_step(slot, step))
            || self.has_step(self.cell(member, step), step)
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
        let mut await_step = |place| {
            while !self.has_step(place, step) {
                polls = polls.checked_sub(1).filter(|&left| left > 0)?;
                core::hint::spin_loop();
            }
            Some(place)
        };
        let is_agreed = match self.slot(self.own ^ 1, step).zip(signature.to_word()) {
            Some((slot, word)) => await_step(slot).is_some_and(|slot| {
                self.word(slot.wrapping_add(SLOT_SIGNATURE)).load(Relaxed) == word
            }),
            None => (0..self.size()).filter(|&member| member != self.own).all(|member| {
                let Some(cell) = await_step(self.cell(member, step)) else { return false };
                // SAFETY: the words are in the cell, and aligned.
                let theirs =
                    |at| unsafe { cell.add(SIGNATURE).cast::<u64>().add(at).read_volatile() };
                theirs(0) == ours[0] && theirs(1) == ours[1] && theirs(2) == ours[2]
            }),
        };
        if is_agreed {
            self.steps.set(step);
        }
        is_agreed
    }

    /// What a member has published with the last step.
    #[inline(always)]
    pub(super) fn signature_of(&self, member: usize) -> Signature {
        let step = self.steps.get();
        if let Some(slot) = self.slot(member, step).filter(|&slot| self.has_step(slot, step)) {
            return Signature::from_word(
                self.word(slot.wrapping_add(SLOT_SIGNATURE)).load(Relaxed),
            );
        }
        // SAFETY: the place is in the cell and aligned, and any bits are a signature.
        unsafe { self.cell(member, step).add(SIGNATURE).cast::<Signature>().read_volatile() }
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

#[cfg(test)]
mod tests {
    use super::super::{Call, Kind};
    use super::*;

    #[repr(align(128))]
    struct Memory([u8; Board::bytes(128)]);

    #[test]
    fn a_number_left_in_either_place_does_not_pass_for_one_after_the_wrap() {
        let signature = |len| Call::new(Kind::Broadcast).plain(Kind::Broadcast, 0, len);
        for (once, usual) in [(8, 9), (9, 8)] {
            let mut memory = [(); 2].map(|()| Memory([0; _]));
            let (all, steps) = (memory.each_mut().map(|it| it.0.as_mut_ptr()), Cell::new(4));
            // SAFETY: both boards have that size, and are writable.
            let board = unsafe { Board::new(&all, 0, &steps, 128).with_common_line(true) };
            board.publish(&signature(once));
            board.advance();
            assert_eq!(board.signature_of(0), signature(once));
            // Most of the steps between change nothing.
            for step in (7..2 * REFRESHED_EVERY).chain(u32::MAX - 9..=u32::MAX).chain(0..5) {
                steps.set(step.wrapping_sub(1));
                board.publish(&signature(usual));
                assert!(board.has_published(0) && !(step == 7 && board.has_published(1)));
            }
            board.advance();
            assert!(!board.has_published(0));
        }
    }
}
