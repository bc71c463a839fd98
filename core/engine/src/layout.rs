//! Buffers whose bytes do not lie side by side. Their order is that of the layout, wherever each
//! is in memory.
//!
//! This is for spinwire's own runtime, and may change in any version.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr;

use crate::memory::{Destination, Source, shift};

/// One of the spans of a list, laid out like an `iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Piece {
    /// Its first byte.
    pub start: *mut u8,
    /// Its length in bytes.
    pub len: usize,
}

impl Piece {
    #[inline(always)]
    fn start_from(self, base: *mut u8) -> *mut u8 {
        if base.is_null() { self.start } else { base.wrapping_add(self.start.addr()) }
    }
}

/// One dimension of a strided buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Axis {
    /// How many steps it has.
    pub count: usize,
    /// The distance in bytes from one to the next, which may be negative.
    pub stride: isize,
}

impl Axis {
    /// How far before and after the first block these axes have one, in the unit of their strides.
    /// `None` if no memory is so large.
    pub fn reach(axes: &[Self]) -> Option<(usize, usize)> {
        let (mut before, mut after) = (0usize, 0usize);
        for Self { count, stride } in axes {
            let side = if *stride < 0 { &mut before } else { &mut after };
            *side =
                side.checked_add(stride.unsigned_abs().checked_mul(count.saturating_sub(1))?)?;
        }
        isize::try_from(before.checked_add(after)?).is_ok().then_some((before, after))
    }
}

#[derive(Clone, Copy, Debug)]
enum Shape<'a> {
    Contiguous(*mut u8),
    Strided {
        first: *mut u8,
        axes: &'a [Axis],
    },
    /// With a `base`, the start of each piece is an offset from there.
    Pieces {
        base: *mut u8,
        pieces: &'a [Piece],
    },
}

/// Where a buffer's bytes lie.
#[derive(Clone, Debug)]
pub struct Layout<'a> {
    shape: Shape<'a>,
    len: usize,
    /// The piece that was used last, and its offset, since the next copy will start near there.
    cursor: Cell<(usize, usize)>,
}

// SAFETY: it is only addresses, and its constructors let any thread use them.
unsafe impl Send for Layout<'_> {}

/// Each constructor asks that, for `'a`, the bytes be readable, and writable if they are written to.
/// A length must not pass `isize::MAX`.
impl<'a> Layout<'a> {
    /// No bytes.
    #[inline(always)]
    pub const fn empty() -> Self {
        Self::of(Shape::Contiguous(ptr::dangling_mut()), 0)
    }

    #[inline(always)]
    const fn of(shape: Shape<'a>, len: usize) -> Self {
        Self { shape, len, cursor: Cell::new((0, 0)) }
    }

    /// # Safety
    /// As above.
    #[inline(always)]
    pub const unsafe fn contiguous(start: *mut u8, len: usize) -> Self {
        Self::of(Shape::Contiguous(start), len)
    }

    /// Blocks of `block` bytes, from `first` on, with the last axis changing fastest. `None` if it
    /// is too long.
    ///
    /// # Safety
    /// As above.
    pub unsafe fn strided(first: *mut u8, mut block: usize, mut axes: &'a [Axis]) -> Option<Self> {
        if block == 0 || axes.iter().any(|axis| axis.count == 0) {
            return Some(Self::empty());
        }
        let len = axes.iter().try_fold(block, |len, axis| len.checked_mul(axis.count));
        let len = len.filter(|&len| isize::try_from(len).is_ok())?;
        while let [outer @ .., Axis { count, stride }] = axes
            && (*count == 1 || *stride == block as isize)
        {
            (block, axes) = (block * count, outer);
        }
        let strided = Shape::Strided { first, axes };
        Some(Self::of(if axes.is_empty() { Shape::Contiguous(first) } else { strided }, len))
    }

    /// `None` if they are too long.
    ///
    /// # Safety
    /// As above.
    pub unsafe fn pieces(pieces: &'a [Piece]) -> Option<Self> {
        let len = pieces.iter().try_fold(0usize, |len, piece| len.checked_add(piece.len));
        let len = len.filter(|&len| isize::try_from(len).is_ok())?;
        Some(match pieces {
            _ if len == 0 => Self::empty(),
            [only] => Self::of(Shape::Contiguous(only.start), len),
            _ => Self::of(Shape::Pieces { base: ptr::null_mut(), pieces }, len),
        })
    }

    /// Pieces whose starts are offsets from `base`.
    ///
    /// # Safety
    /// As above, and `len` must be the sum of their lengths.
    pub unsafe fn pieces_from(base: *mut u8, pieces: &'a [Piece], len: usize) -> Self {
        match pieces {
            _ if len == 0 => Self::empty(),
            [only] => Self::of(Shape::Contiguous(only.start_from(base)), len),
            _ => Self::of(Shape::Pieces { base, pieces }, len),
        }
    }

    /// The same, for as long as the caller keeps its bytes and all that it refers to.
    ///
    /// # Safety
    /// It must not be used for longer.
    #[inline(always)]
    pub unsafe fn erased(self) -> Layout<'static> {
        // SAFETY: only the lifetime changes.
        unsafe { core::mem::transmute::<Layout<'a>, Layout<'static>>(self) }
    }

    /// The number of bytes.
    #[inline(always)]
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// All its bytes.
    #[inline(always)]
    pub fn spread(&self) -> Spread<'_> {
        match self.shape {
            Shape::Contiguous(start) => Spread { layout: None, start, len: self.len },
            _ => Spread { layout: Some(self), start: ptr::null_mut(), len: self.len },
        }
    }

    /// Calls `each` with the rows that hold `len` bytes from `offset` on, in order.
    fn rows(&self, offset: usize, len: usize, each: &mut impl FnMut(Row)) {
        match self.shape {
            Shape::Contiguous(start) => each(Row::one(start.wrapping_add(offset), len)),
            Shape::Strided { first, axes } => walk(first, axes, self.len, (offset, len), each),
            Shape::Pieces { base, pieces } => {
                let ((mut index, mut begin), end) = (self.cursor.get(), offset + len);
                while begin > offset {
                    index -= 1;
                    begin -= pieces[index].len;
                }
                while begin < end {
                    let (start, len) = (pieces[index].start_from(base), pieces[index].len);
                    self.cursor.set((index, begin));
                    let (from, to) = (offset.saturating_sub(begin), len.min(end - begin));
                    if from < to {
                        each(Row::one(start.wrapping_add(from), to - from));
                    }
                    (index, begin) = (index + 1, begin + len);
                }
            }
        }
    }
}

/// A request copies this many axes, so its caller need not keep them.
pub const COPIED_AXES: usize = 4;

/// A request's own copy of a [`Spread`] and its layout. It may move.
pub(crate) struct Kept {
    /// If `copied` is not 0, its axes are the first of `axes`.
    layout: Layout<'static>,
    axes: [Axis; COPIED_AXES],
    copied: usize,
    offset: usize,
    len: usize,
}

impl Default for Kept {
    fn default() -> Self {
        Self { layout: Layout::empty(), axes: Default::default(), copied: 0, offset: 0, len: 0 }
    }
}

impl Kept {
    /// # Safety
    /// The bytes, and the pieces or more than [`COPIED_AXES`] axes, must last while it is used.
    pub unsafe fn set(&mut self, layout: &Layout<'_>, offset: usize, len: usize) {
        if let Shape::Pieces { .. } = layout.shape {
            // Moves the original's cursor, so that its next part is not sought from the start.
            layout.rows(offset, len.min(1), &mut |_| {});
        }
        // SAFETY: the caller's promise, and axes that are copied are forgotten here.
        self.layout = unsafe { layout.clone().erased() };
        (self.copied, self.offset, self.len) = (0, offset, len);
        if let Shape::Strided { axes, .. } = &mut self.layout.shape
            && let Some(room) = self.axes.get_mut(..axes.len())
        {
            room.copy_from_slice(core::mem::take(axes));
            self.copied = room.len();
        }
    }

    pub fn with<T>(&self, work: impl FnOnce(Spread<'_>) -> T) -> T {
        let Shape::Strided { first, .. } = self.layout.shape else {
            return work(self.layout.spread().part(self.offset, self.len));
        };
        let copy =
            Layout::of(Shape::Strided { first, axes: &self.axes[..self.copied] }, self.layout.len);
        let layout = if self.copied > 0 { &copy } else { &self.layout };
        work(layout.spread().part(self.offset, self.len))
    }
}

/// Equally long blocks at equal distances.
#[derive(Clone, Copy)]
struct Row {
    first: *mut u8,
    block: usize,
    axis: Axis,
}

impl Row {
    fn one(first: *mut u8, block: usize) -> Self {
        Self { first, block, axis: Axis { count: 1, stride: 0 } }
    }

    /// Copies its blocks to or from `flat`, and gives the end of those bytes.
    ///
    /// # Safety
    /// Both must be good for that.
    #[inline(always)]
    unsafe fn copy<const GATHERS: bool>(self, flat: *mut u8) -> *mut u8 {
        // Blocks that are a multiple of 1 KiB apart share a few sets of the cache. A processor that
        // fetches lines for all its queued stores then evicts each before it is written. Idle stores
        // in between keep few of them queued, which takes a third of the time on Zen 5.
        let is_column = !GATHERS && self.block <= 32 && self.axis.count >= 64;
        // SAFETY: the caller's promise.
        unsafe {
            match self.axis.stride.trailing_zeros() {
                11.. if is_column => self.copy_paced::<false, 8>(flat),
                10 if is_column => self.copy_paced::<false, 4>(flat),
                _ => self.copy_paced::<GATHERS, 0>(flat),
            }
        }
    }

    /// [`copy`](Self::copy) with so many idle stores after each block.
    #[inline(always)]
    unsafe fn copy_paced<const GATHERS: bool, const IDLE: usize>(
        self,
        mut flat: *mut u8,
    ) -> *mut u8 {
        let (Self { mut first, block, axis: Axis { count, stride } }, mut idle) = (self, 0usize);
        macro_rules! by {
            ($block:expr) => {
                for _ in 0..count {
                    let (from, to) = if GATHERS { (first, flat) } else { (flat, first) };
                    // SAFETY: the caller's promise.
                    unsafe { ptr::copy(from, to, $block) };
                    for _ in 0..IDLE {
                        // SAFETY: it is a local.
                        unsafe { (&raw mut idle).write_volatile(0) };
                    }
                    (first, flat) = (first.wrapping_offset(stride), flat.wrapping_add($block));
                }
            };
        }
        // A known length is one move, where any other is a call.
        match block {
            1 => by!(1),
            2 => by!(2),
            4 => by!(4),
            8 => by!(8),
            16 => by!(16),
            24 => by!(24),
            32 => by!(32),
            _ => by!(block),
        }
        flat
    }
}

/// The rows of part of an array that has `whole` bytes.
fn walk(
    first: *mut u8,
    axes: &[Axis],
    whole: usize,
    (offset, mut len): (usize, usize),
    each: &mut impl FnMut(Row),
) {
    let [Axis { count, stride }, inner @ ..] = axes else {
        return each(Row::one(first.wrapping_add(offset), len));
    };
    let step = whole / count;
    let (mut index, mut within) = (offset / step, offset % step);
    while len > 0 {
        let first = first.wrapping_offset(stride.wrapping_mul(index as isize));
        if inner.is_empty() && within == 0 && len >= step {
            let count = len / step;
            each(Row { first, block: step, axis: Axis { count, stride: *stride } });
            (index, len) = (index + count, len - count * step);
        } else {
            let part = len.min(step - within);
            walk(first, inner, step, (within, part), each);
            (index, within, len) = (index + 1, 0, len - part);
        }
    }
}

/// Consecutive bytes of a layout, or of plain memory. Like a pointer, it may overlap others.
#[derive(Clone, Copy, Debug)]
pub struct Spread<'a> {
    layout: Option<&'a Layout<'a>>,
    /// With a layout, its address is an offset.
    start: *mut u8,
    len: usize,
}

impl<'a> Spread<'a> {
    /// No bytes.
    pub const EMPTY: Self = Self { layout: None, start: ptr::dangling_mut(), len: 0 };

    /// # Safety
    /// As for a [`Layout`].
    #[inline(always)]
    pub const unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Self { layout: None, start, len }
    }

    /// The number of bytes.
    #[inline(always)]
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Up to `len` bytes from `offset` on: as many as it has.
    #[inline(always)]
    pub fn part(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { start: self.start.wrapping_add(offset), len: len.min(self.len - offset), ..self }
    }

    /// The first byte's address, if the rest follow it.
    #[inline(always)]
    pub fn start(&self) -> Option<*mut u8> {
        self.layout.is_none().then_some(self.start)
    }

    /// The address of its first byte, or 0 if it has none.
    pub(crate) fn address(&self) -> usize {
        let Some((layout, offset)) = self.in_layout() else { return self.start.addr() };
        let mut address = 0;
        if self.len > 0 {
            layout.rows(offset, 1, &mut |row| address = row.first.addr());
        }
        address
    }

    /// What follows the first `count` bytes.
    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        self.part(count, usize::MAX)
    }

    /// The first `count` bytes, or all if there are fewer.
    #[inline(always)]
    pub fn take(self, count: usize) -> Self {
        self.part(0, count)
    }

    /// Its bytes, if they are contiguous.
    #[inline(always)]
    pub fn source(self) -> Option<Source<'a>> {
        // SAFETY: they are readable.
        self.start().map(|start| unsafe { Source::from_raw(start, self.len) })
    }

    /// Its room, if that is contiguous.
    #[inline(always)]
    pub fn destination(self) -> Option<Destination<'a>> {
        // SAFETY: they are writable, if they are written to.
        self.start().map(|start| unsafe { Destination::from_raw(start, self.len) })
    }

    /// Its layout and its offset there, unless it is contiguous.
    pub fn in_layout(&self) -> Option<(&'a Layout<'a>, usize)> {
        self.layout.map(|layout| (layout, self.start.addr()))
    }

    /// Writes as many of the bytes of `from` as fit. Contiguous bytes may overlap.
    #[inline(always)]
    pub fn fill(self, from: Spread<'_>) {
        let len = self.len.min(from.len);
        if self.layout.is_some() || from.layout.is_some() {
            self.part(0, len).fill_slowly(from.part(0, len));
        } else if self.start != from.start {
            // SAFETY: both have that many bytes.
            unsafe { shift(from.start, self.start, len) };
        }
    }

    /// Itself, in a form from which the compiler knows that it has no layout.
    #[inline(always)]
    pub(crate) fn if_contiguous(self) -> Option<Self> {
        self.layout.is_none().then_some(Self { layout: None, ..self })
    }

    #[inline(never)]
    fn fill_slowly(self, from: Spread<'_>) {
        match (self.in_layout(), from.in_layout()) {
            (None, _) => from.copy_rows::<true>(self.start),
            (_, None) => self.copy_rows::<false>(from.start),
            (Some((ours, at)), Some((theirs, from))) if ptr::eq(ours, theirs) && at == from => {}
            _ => {
                let mut bounce = MaybeUninit::<[u8; 4096]>::uninit();
                for at in (0..self.len).step_by(size_of_val(&bounce)) {
                    let len = size_of_val(&bounce);
                    from.part(at, len).copy_rows::<true>(bounce.as_mut_ptr().cast());
                    self.part(at, len).copy_rows::<false>(bounce.as_mut_ptr().cast());
                }
            }
        }
    }

    /// `flat` has as many bytes as this.
    fn copy_rows<const GATHERS: bool>(self, mut flat: *mut u8) {
        if let Some((layout, offset)) = self.in_layout().filter(|_| self.len > 0) {
            // SAFETY: the rows lie in the layout, and together have our length.
            layout.rows(offset, self.len, &mut |row| flat = unsafe { row.copy::<GATHERS>(flat) });
        }
    }

    /// Sets every byte to 0. It must be contiguous.
    pub fn clear(self) {
        // SAFETY: it has that many bytes.
        unsafe { self.start().expect("it is contiguous").write_bytes(0, self.len) };
    }

    /// Writes as many of these bytes as fit.
    #[inline(always)]
    pub fn fill_from(self, bytes: Source<'_>) {
        self.fill(Spread { layout: None, start: bytes.as_ptr().cast_mut(), len: bytes.len() });
    }

    /// Reads as many bytes as fit.
    #[inline(always)]
    pub fn copy_to(self, room: Destination<'_>) {
        Spread::from(room).fill(self);
    }
}

impl<'a> From<Destination<'a>> for Spread<'a> {
    #[inline(always)]
    fn from(room: Destination<'a>) -> Self {
        Self { layout: None, start: room.as_ptr(), len: room.len() }
    }
}

/// The result must only be read.
impl<'a> From<Source<'a>> for Spread<'a> {
    #[inline(always)]
    fn from(bytes: Source<'a>) -> Self {
        Self { layout: None, start: bytes.as_ptr().cast_mut(), len: bytes.len() }
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    /// Every part of a layout over `memory` reads and writes the bytes at these places.
    fn check(layout: &Layout<'_>, memory: *mut u8, places: &[usize], random: &mut fastrand::Rng) {
        assert_eq!(layout.len(), places.len());
        for _ in 0..20 {
            let (at, len) = (random.usize(..=places.len()), random.usize(..=places.len()));
            let (part, places) =
                (layout.spread().part(at, len), &places[at..places.len().min(at + len)]);
            let bytes: Vec<u8> = places.iter().map(|_| random.u8(..)).collect();
            part.fill_from(bytes[..].into());
            // SAFETY: the places lie in the memory.
            let found = places.iter().map(|&place| unsafe { *memory.add(place) });
            assert!(found.eq(bytes.iter().copied()));
            let mut back = std::vec![0; bytes.len() + 1];
            part.copy_to(back[..].as_mut().into());
            assert_eq!(back.split_last(), Some((&0, &bytes[..])));
        }
    }

    #[test]
    fn any_view_of_an_array_is_in_logical_order() {
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let block = [1, 2, 3, 4, 8, 16][random.usize(..6)];
            let (mut whole, mut first, mut axes) = (block, 0, Vec::new());
            for _ in 0..random.usize(..5) {
                let (count, step) = (random.usize(1..5), whole * random.usize(1..3));
                let is_reversed = random.bool();
                first += if is_reversed { (count - 1) * step } else { 0 };
                axes.push(Axis { count, stride: if is_reversed { -1 } else { 1 } * step as isize });
                whole = step * count;
            }
            random.shuffle(&mut axes);
            let starts = axes.iter().fold(std::vec![first], |starts, axis| {
                let steps = |start: usize| {
                    (0..axis.count as isize)
                        .map(move |at| start.wrapping_add_signed(at * axis.stride))
                };
                starts.into_iter().flat_map(steps).collect()
            });
            let places: Vec<_> =
                starts.into_iter().flat_map(|start| start..start + block).collect();
            let mut memory = std::vec![0u8; whole];
            let memory = memory.as_mut_ptr();
            // SAFETY: the axes stay within the memory.
            check(
                &unsafe { Layout::strided(memory.add(first), block, &axes) }.unwrap(),
                memory,
                &places,
                random,
            );
        }
    }

    #[test]
    fn columns_of_any_stride_are_whole() {
        let random = &mut fastrand::Rng::with_seed(3);
        for (block, stride) in [(8, 1024), (4, 8192), (3, 2048), (8, 1000)] {
            let (mut memory, axes) =
                (std::vec![0u8; 200 * stride], [Axis { count: 200, stride: stride as isize }]);
            let places: Vec<_> =
                (0..200).flat_map(|row| row * stride..row * stride + block).collect();
            let memory = memory.as_mut_ptr();
            // SAFETY: the axis stays within the memory.
            check(
                &unsafe { Layout::strided(memory, block, &axes) }.unwrap(),
                memory,
                &places,
                random,
            );
        }
    }

    #[test]
    fn pieces_are_found_in_any_order_and_fill_other_layouts() {
        let (random, mut memory) = (&mut fastrand::Rng::with_seed(2), std::vec![0u8; 40_000]);
        let memory = memory.as_mut_ptr();
        let mut spans: Vec<_> =
            (0..400).map(|at| 50 * at..50 * at + random.usize(..50) / 10 * 12).collect();
        random.shuffle(&mut spans);
        let pieces: Vec<_> = spans
            .iter()
            .map(|span| Piece { start: memory.wrapping_add(span.start), len: span.len() })
            .collect();
        let places: Vec<_> = spans.into_iter().flatten().collect();
        let axes = [Axis { count: places.len(), stride: -1 }];
        // SAFETY: both lie within the memory, in its two halves.
        unsafe {
            let (list, reversed) = (
                Layout::pieces(&pieces).unwrap(),
                Layout::strided(memory.add(39_999), 1, &axes).unwrap(),
            );
            check(&list, memory, &places, random);
            reversed.spread().fill(list.spread());
            assert!(
                places
                    .iter()
                    .enumerate()
                    .all(|(at, &place)| *memory.add(39_999 - at) == *memory.add(place))
            );
            assert!(
                Layout::strided(memory, 2, &[Axis { count: usize::MAX / 2, stride: 0 }]).is_none()
            );
        }
    }
}
