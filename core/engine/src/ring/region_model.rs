//! Stands in for `region.rs` under loom, which then sees every access to shared memory.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::sync::atomic::Ordering::SeqCst;
use std::rc::Rc;
use std::vec::Vec;

use loom::cell::UnsafeCell;
pub(super) use loom::sync::atomic::{AtomicU64, fence};

use super::layout::HALF;
use crate::memory::{Destination, Source};

std::thread_local! {
    // loom runs all of a model's threads on one real thread.
    static PEER_SUPPLIES_FENCES: Cell<bool> = const { Cell::new(false) };
}

/// A `membarrier` by one thread acts as a full fence in the other.
pub(super) fn fence_supplied_by_peer() {
    if PEER_SUPPLIES_FENCES.get() {
        fence(SeqCst);
    }
}

struct Half {
    /// The ring's atomics are each the first word of half a line.
    word: AtomicU64,
    /// Stands for its plain bytes, so that loom reports a race on them.
    accesses: UnsafeCell<()>,
}

/// A model of shared memory. Clones share it.
#[derive(Clone)]
pub struct Region {
    halves: Rc<Vec<Half>>,
    bytes: Rc<[Cell<u8>]>,
}

impl Region {
    /// Zeroed memory, on a system that has or lacks `membarrier`.
    pub fn model(len: usize, has_membarrier: bool) -> Self {
        PEER_SUPPLIES_FENCES.set(has_membarrier);
        let half = |_| Half { word: AtomicU64::new(0), accesses: UnsafeCell::new(()) };
        let halves = Rc::new((0..len.div_ceil(HALF)).map(half).collect());
        Self { halves, bytes: (0..len).map(|_| Cell::new(0)).collect() }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) unsafe fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(HALF));
        &self.halves[offset / HALF].word
    }

    pub(super) unsafe fn room(&self, offset: usize, len: usize) -> Destination<'_> {
        let (halves, start) = self.span(offset, len);
        halves.iter().for_each(|half| half.accesses.with_mut(|_| ()));
        // SAFETY: `span` checked the bounds, and cells may be written through a shared borrow.
        unsafe { Destination::from_raw(start, len) }
    }

    pub(super) unsafe fn view(&self, offset: usize, len: usize) -> Source<'_> {
        let (halves, start) = self.span(offset, len);
        halves.iter().for_each(|half| half.accesses.with(|_| ()));
        // SAFETY: `span` checked the bounds.
        unsafe { Source::from_raw(start, len) }
    }

    pub(super) fn prefetch_for_write(&self, _offset: usize) {}

    pub(super) fn prefetch(&self, _offset: usize) {}

    pub(super) fn demote(&self, _offset: usize) {}

    fn span(&self, offset: usize, len: usize) -> (&[Half], *mut u8) {
        let halves = &self.halves[offset / HALF..(offset + len).div_ceil(HALF)];
        (halves, self.bytes[offset..offset + len].as_ptr().cast_mut().cast())
    }
}
