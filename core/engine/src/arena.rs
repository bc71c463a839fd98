//! Cuts the caller's memory into the engine's tables.
#![allow(unsafe_code)]

use core::mem::{MaybeUninit, take};

/// Every table starts on its own cache line.
const ALIGNMENT: usize = 64;

pub(crate) struct Arena<'a> {
    rest: &'a mut [MaybeUninit<u8>],
}

impl<'a> Arena<'a> {
    /// What an arena may lose to a start that is not aligned.
    pub const SLACK: usize = ALIGNMENT;

    pub fn new(memory: &'a mut [MaybeUninit<u8>]) -> Self {
        let skip = memory.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Self { rest: &mut memory[skip..] }
    }

    /// The bytes that [`Arena::table`] takes.
    pub const fn bytes<T>(count: u32) -> u64 {
        (size_of::<T>() as u64 * count as u64).next_multiple_of(ALIGNMENT as u64)
    }

    /// Writes every entry, so that the table's pages are resident from the start.
    pub fn table<T>(&mut self, count: u32, mut entry: impl FnMut(u32) -> T) -> &'a mut [T] {
        const { assert!(align_of::<T>() <= ALIGNMENT && !core::mem::needs_drop::<T>()) };
        let (mine, rest) = take(&mut self.rest).split_at_mut(Self::bytes::<T>(count) as usize);
        self.rest = rest;
        let first = mine.as_mut_ptr().cast::<T>();
        for index in 0..count {
            // SAFETY: `mine` is aligned for `T` and holds `count` of them.
            unsafe { first.add(index as usize).write(entry(index)) };
        }
        // SAFETY: every entry was just written, and `mine` is borrowed exclusively for `'a`.
        unsafe { core::slice::from_raw_parts_mut(first, count as usize) }
    }
}
