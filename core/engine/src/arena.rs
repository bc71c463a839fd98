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

    /// An arena for tables that are made later, and take so many [bytes](Self::bytes) together.
    pub fn part(&mut self, bytes: usize) -> Self {
        let (mine, rest) = take(&mut self.rest).split_at_mut(bytes);
        self.rest = rest;
        Self { rest: mine }
    }

    /// Room for entries, whose pages cost nothing until they are written.
    pub fn untouched<T>(&mut self, count: u32) -> &'a mut [MaybeUninit<T>] {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let mine = self.part(Self::bytes::<T>(count) as usize).rest;
        // SAFETY: `mine` is aligned for `T`, holds `count` of them, and is borrowed for `'a`.
        unsafe { core::slice::from_raw_parts_mut(mine.as_mut_ptr().cast(), count as usize) }
    }

    /// Writes every entry, so that the table's pages are resident from the start.
    pub fn table<T>(&mut self, count: u32, mut entry: impl FnMut(u32) -> T) -> &'a mut [T] {
        const { assert!(!core::mem::needs_drop::<T>()) };
        let first = self.untouched::<T>(count).as_mut_ptr().cast::<T>();
        for index in 0..count {
            // SAFETY: there is room for `count` of them.
            unsafe { first.add(index as usize).write(entry(index)) };
        }
        // SAFETY: every entry was just written, and the room is borrowed exclusively for `'a`.
        unsafe { core::slice::from_raw_parts_mut(first, count as usize) }
    }
}

/// A table whose entries are made on first use, and never dropped.
pub(crate) struct Lazy<'a, T> {
    entries: &'a mut [MaybeUninit<T>],
    is_made: &'a mut [bool],
}

impl<'a, T: Default> Lazy<'a, T> {
    pub const fn bytes(count: u32) -> u64 {
        Arena::bytes::<T>(count) + Arena::bytes::<bool>(count)
    }

    pub fn new(arena: &mut Arena<'a>, count: u32) -> Self {
        Self { entries: arena.untouched(count), is_made: arena.table(count, |_| false) }
    }

    #[inline(always)]
    pub fn get(&mut self, index: usize) -> Option<&mut T> {
        // SAFETY: `make` has written it.
        self.is_made.get(index)?.then(|| unsafe { self.entries[index].assume_init_mut() })
    }

    /// `None` if the index is past the end.
    #[inline(always)]
    pub fn make(&mut self, index: usize) -> Option<&mut T> {
        if !core::mem::replace(self.is_made.get_mut(index)?, true) {
            self.entries[index].write(T::default());
        }
        self.get(index)
    }

    pub fn peek(&self, index: usize) -> Option<&T> {
        // SAFETY: `make` has written it.
        self.is_made.get(index)?.then(|| unsafe { self.entries[index].assume_init_ref() })
    }
}

/// A vector of fixed room.
pub(crate) struct Stack<'a, T> {
    room: &'a mut [MaybeUninit<T>],
    len: usize,
}

impl<'a, T: Copy> Stack<'a, T> {
    pub fn new(arena: &mut Arena<'a>, count: u32) -> Self {
        Self { room: arena.untouched(count), len: 0 }
    }

    #[inline(always)]
    pub fn entries(&self) -> &[T] {
        // SAFETY: the first `len` have been written.
        unsafe { core::slice::from_raw_parts(self.room.as_ptr().cast(), self.len) }
    }

    /// `None` if it is full.
    pub fn insert(&mut self, index: usize, entry: T) -> Option<()> {
        self.room.get_mut(self.len)?.write(entry);
        self.room[index..=self.len].rotate_right(1);
        self.len += 1;
        Some(())
    }

    pub fn remove(&mut self, index: usize) {
        self.room[index..self.len].rotate_left(1);
        self.len -= 1;
    }
}
