//! Messages whose buffers are not contiguous.

use std::slice;

use spinwire::op::{self, Axis, COPIED_AXES, Outgoing, Pattern, Piece, Source};

use crate::endpoint::Core;
use crate::failure::{Noted, Result, attempt, contain, fetch};
use crate::transfer::start;
use crate::types::{Status, duration};

/// The inside of a view, in bytes.
#[repr(C)]
pub struct Layout {
    /// The range that a strided view lies in, and the offset of its first block there.
    data: *mut u8,
    len: usize,
    first: usize,
    block: usize,
    axis_count: usize,
    axes: [Axis; COPIED_AXES],
    pieces: *const Piece,
    piece_count: usize,
}

impl Layout {
    /// Checks it against its range. The result borrows its axes and its pieces.
    ///
    /// # Safety
    /// The header's promise.
    pub unsafe fn placed(&self) -> Result<op::Layout<'_>> {
        let axes = &self.axes[..self.axis_count];
        // SAFETY: the header's promise. One that is refused below is never used.
        let placed = unsafe {
            match self.piece_count {
                0 => op::Layout::strided(self.data.wrapping_add(self.first), self.block, axes),
                count => op::Layout::pieces(slice::from_raw_parts(self.pieces, count)),
            }
        };
        let fits = |(before, after): (usize, usize)| {
            before <= self.first
                && self.first.saturating_add(after).saturating_add(self.block) <= self.len
        };
        let is_within = self.piece_count > 0 || Axis::reach(axes).is_some_and(fits);
        placed.filter(|placed| is_within || placed.is_empty()).ok_or_else(|| {
            Noted::invalid(format_args!(
                "the view reaches outside its range of {} elements; check its first index, counts \
                 and strides",
                self.len / self.block.max(1)
            ))
        })
    }
}

fn message(dest: u32, tag: u64) -> Outgoing<'static> {
    Outgoing::new(dest, tag, Source::EMPTY)
}

pub unsafe fn send_view(core: &Core, dest: u32, tag: u64, data: &Layout, timeout: i64) -> bool {
    attempt(|| {
        // SAFETY: the header's promise.
        let data = unsafe { data.placed() }?;
        Ok(core.raw().send_layout(message(dest, tag), data, duration(timeout))?)
    })
}

pub unsafe fn recv_view(
    core: &Core,
    source: u32,
    tag: u64,
    ignore: u64,
    room: &Layout,
    timeout: i64,
    out: &mut Status,
) -> bool {
    fetch(out, || {
        // SAFETY: the header's promise.
        let (pattern, room) = (Pattern::new(source, tag, ignore), unsafe { room.placed() }?);
        Ok(core.raw().recv_layout(pattern, room, duration(timeout))?.into())
    })
}

pub unsafe fn sendrecv_view(
    core: &Core,
    dest: u32,
    send_tag: u64,
    data: &Layout,
    source: u32,
    tag: u64,
    ignore: u64,
    room: &Layout,
    timeout: i64,
    out: &mut Status,
) -> bool {
    fetch(out, || {
        // SAFETY: the header's promise.
        let (data, room) = unsafe { (data.placed()?, room.placed()?) };
        let (send, pattern) = ((message(dest, send_tag), data), Pattern::new(source, tag, ignore));
        Ok(core.raw().sendrecv_layout(send, pattern, room, duration(timeout))?.into())
    })
}

pub unsafe fn isend_view(core: &Core, dest: u32, tag: u64, data: &Layout) -> u64 {
    // SAFETY: the header's promise, and the request copies the axes.
    unsafe {
        let Ok(data) = contain(|| data.placed()) else { return 0 };
        start(core, || core.raw().isend_layout(message(dest, tag), data))
    }
}

pub unsafe fn irecv_view(core: &Core, source: u32, tag: u64, ignore: u64, room: &Layout) -> u64 {
    // SAFETY: the header's promise, and the request copies the axes.
    unsafe {
        let Ok(room) = contain(|| room.placed()) else { return 0 };
        start(core, || core.raw().irecv_layout(Pattern::new(source, tag, ignore), None, room))
    }
}
