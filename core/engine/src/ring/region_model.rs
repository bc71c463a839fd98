//! Stands in for `region.rs` under loom, which then sees every access to shared memory.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::sync::atomic::Ordering::SeqCst;
use std::rc::Rc;
use std::vec::Vec;

use loom::cell::UnsafeCell;
pub(super) use loom::sync::atomic::{AtomicU64, fence};

use super::layout::LINE;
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

struct Line {
    /// The ring's atomics are each the first word of a line.
    word: AtomicU64,
    /// Stands for the line's plain bytes, so that loom reports a race on them.
    accesses: UnsafeCell<()>,
}

/// A model of shared memory. Clones share it.
#[derive(Clone)]
pub struct Region {
    lines: Rc<Vec<Line>>,
    bytes: Rc<[Cell<u8>]>,
}

impl Region {
    /// Zeroed memory, on a system that has or lacks `membarrier`.
    pub fn model(len: usize, has_membarrier: bool) -> Self {
        PEER_SUPPLIES_FENCES.set(has_membarrier);
        let line = |_| Line { word: AtomicU64::new(0), accesses: UnsafeCell::new(()) };
        let lines = Rc::new((0..len.div_ceil(LINE)).map(line).collect());
        Self { lines, bytes: (0..len).map(|_| Cell::new(0)).collect() }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) unsafe fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(LINE));
        &self.lines[offset / LINE].word
    }

    pub(super) unsafe fn room(&self, offset: usize, len: usize) -> Destination<'_> {
        let (lines, start) = self.span(offset, len);
        lines.iter().for_each(|line| line.accesses.with_mut(|_| ()));
        // SAFETY: `span` checked the bounds, and cells may be written through a shared borrow.
        unsafe { Destination::from_raw(start, len) }
    }

    pub(super) unsafe fn view(&self, offset: usize, len: usize) -> Source<'_> {
        let (lines, start) = self.span(offset, len);
        lines.iter().for_each(|line| line.accesses.with(|_| ()));
        // SAFETY: `span` checked the bounds.
        unsafe { Source::from_raw(start, len) }
    }

    pub(super) fn prefetch_for_write(&self, _offset: usize) {}

    pub(super) fn prefetch(&self, _offset: usize) {}

    pub(super) fn demote(&self, _offset: usize) {}

    fn span(&self, offset: usize, len: usize) -> (&[Line], *mut u8) {
        let lines = &self.lines[offset / LINE..(offset + len).div_ceil(LINE)];
        (lines, self.bytes[offset..offset + len].as_ptr().cast_mut().cast())
    }
}
