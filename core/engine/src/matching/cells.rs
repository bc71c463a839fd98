//! The payloads of unmatched messages, as chains of equal cells, which cannot fragment.

use crate::arena::Arena;
use crate::layout::Spread;
use crate::memory::{Destination, Source};

pub(crate) const CELL_BYTES: usize = 256;

/// A payload this short is kept beside its envelope, and needs no cell. Messages of up to this
/// length take the shortest paths.
pub const SHORT_PAYLOAD: usize = 32;

#[inline(always)]
pub(crate) fn cells_for(len: usize) -> u32 {
    if len <= SHORT_PAYLOAD { 0 } else { len.div_ceil(CELL_BYTES) as u32 }
}

pub(super) struct Cells<'a> {
    bytes: &'a mut [[u8; CELL_BYTES]],
    /// Links both the free cells and each payload's. Lengths say where a chain ends.
    next: &'a mut [u32],
    free: u32,
}

impl<'a> Cells<'a> {
    pub const fn arena_bytes(count: u32) -> u64 {
        Arena::bytes::<[u8; CELL_BYTES]>(count) + Arena::bytes::<u32>(count)
    }

    pub fn new(arena: &mut Arena<'a>, count: u32) -> Self {
        let bytes = arena.table(count, |_| [0; CELL_BYTES]);
        Self { bytes, next: arena.table(count, |cell| cell + 1), free: 0 }
    }

    /// Copies a payload in and gives its first cell. Credit guarantees the room.
    pub fn store(&mut self, mut payload: Source<'_>) -> u32 {
        let first = self.free;
        while !payload.is_empty() {
            let (run, after) = self.run(self.free, payload.len());
            let copied = Destination::from(self.bytes[run].as_flattened_mut()).fill(payload);
            payload = payload.skip(copied);
            self.free = after;
        }
        first
    }

    /// Copies out as much of a payload as fits, and frees its cells.
    pub fn take(&mut self, first: u32, mut len: usize, mut buffer: Destination<'_>) {
        let (mut cell, mut last) = (first, 0);
        while len > 0 {
            let (run, after) = self.run(cell, len);
            last = run.end - 1;
            let bytes = Source::from(self.bytes[run].as_flattened()).take(len);
            buffer.fill(bytes);
            buffer = buffer.skip(bytes.len());
            len -= bytes.len();
            cell = after;
        }
        self.next[last] = core::mem::replace(&mut self.free, first);
    }

    /// Fills `room`, which is no longer than the payload, and leaves the cells.
    pub fn copy_out(&self, mut cell: u32, mut room: Spread<'_>) {
        while !room.is_empty() {
            let (run, after) = self.run(cell, room.len());
            let bytes = self.bytes[run].as_flattened();
            room.fill_from(bytes.into());
            (room, cell) = (room.skip(bytes.len()), after);
        }
    }

    /// The adjacent cells at the start of a chain, as far as `len` bytes need them, and the cell
    /// after those. One long copy beats many short ones.
    fn run(&self, first: u32, len: usize) -> (core::ops::Range<usize>, u32) {
        let start = first as usize;
        let mut end = start + 1;
        while (end - start) * CELL_BYTES < len && self.next[end - 1] as usize == end {
            end += 1;
        }
        (start..end, self.next[end - 1])
    }
}
