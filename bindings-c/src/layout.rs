//! Messages whose buffers are not contiguous.

use std::ffi::{c_int, c_void};
use std::ptr;

use spinwire::op::{Axis, COPIED_AXES, Layout, Outgoing, Pattern, Piece, Source};
use static_assertions::{assert_eq_size, const_assert};

use crate::arguments::{Optional, Output, list, object, timeout};
use crate::codes::SPW_OK;
use crate::endpoint::{endpoint, spw_endpoint};
use crate::failure::{Failure, Result, guard};
use crate::types::{spw_request, spw_status};

/// The most axes of a `spw_layout`.
pub const SPW_MAX_AXES: usize = 4;

/// One dimension of a strided buffer.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct spw_axis {
    /// How many steps it has.
    pub count: usize,
    /// The bytes from the start of one to the start of the next, which may be negative.
    pub stride: isize,
}

/// One of a list of buffers. It is laid out like a `struct iovec`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spw_piece {
    /// Its first byte.
    pub start: *mut c_void,
    /// Its length in bytes.
    pub len: usize,
}

/// Where the bytes of a buffer lie: in blocks along axes, or in a list of pieces. Leave the fields
/// of the other kind 0.
///
/// A message is these bytes in order, so its two ends need not have the same layout, or both have
/// one. The bytes of a receive must not overlap. A call copies the struct, but not its `pieces`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct spw_layout {
    /// The first block.
    pub start: *mut c_void,
    /// The bytes in each block.
    pub block: usize,
    /// How many of `axes` are used. With none there is one block.
    pub axis_count: usize,
    /// The last one changes fastest.
    pub axes: [spw_axis; SPW_MAX_AXES],
    /// The list, which like a buffer must stay as it is until the operation has given its result.
    pub pieces: *const spw_piece,
    /// Its length.
    pub piece_count: usize,
}

assert_eq_size!(spw_axis, Axis);
assert_eq_size!(spw_piece, Piece);
const_assert!(SPW_MAX_AXES <= COPIED_AXES);

/// Checks a caller's layout. The result borrows its axes and its pieces.
///
/// # Safety
/// It must be null, or valid as the header describes.
pub(crate) unsafe fn layout<'a>(pointer: *const spw_layout, name: &str) -> Result<Layout<'a>> {
    let refuse = |fault: &str| Failure::invalid(format_args!("`{name}` {fault}"));
    // SAFETY: the caller's promise.
    let it: &'a spw_layout = unsafe { object(pointer, name) }?;
    if it.axis_count > SPW_MAX_AXES {
        return Err(refuse("has more than SPW_MAX_AXES axes; merge some, or list its pieces"));
    }
    if it.piece_count != 0 && (it.block != 0 || it.axis_count != 0) {
        return Err(refuse("has both blocks and pieces; leave the fields of one kind 0"));
    }
    // SAFETY: the caller's promise, and these structs are laid out like the engine's.
    let (axes, pieces) = unsafe {
        let axes = list(it.axes.as_ptr().cast::<Axis>(), it.axis_count, "axes")?;
        (axes, list(it.pieces.cast::<Piece>(), it.piece_count, "pieces")?)
    };
    // SAFETY: the caller's promise. One that is refused below is never used.
    let made = unsafe {
        match pieces {
            [] => Layout::strided(it.start.cast(), it.block, axes),
            _ => Layout::pieces(pieces),
        }
    };
    let made = made.filter(|made| made.is_empty() || Axis::reach(axes).is_some());
    let made = made.ok_or_else(|| refuse("cannot exist; look for a negative count or length"))?;
    let is_null = match pieces {
        [] => it.start.is_null() && !made.is_empty(),
        _ => pieces.iter().any(|piece| piece.start.is_null() && piece.len != 0),
    };
    if is_null {
        return Err(refuse("has bytes at NULL; pass a valid pointer, or length 0"));
    }
    Ok(made)
}

/// The layout of `len` bytes that lie side by side.
#[unsafe(no_mangle)]
pub extern "C" fn spw_layout_contiguous(buf: *const c_void, len: usize) -> spw_layout {
    spw_layout {
        start: buf.cast_mut(),
        block: len,
        axis_count: 0,
        axes: Default::default(),
        pieces: ptr::null(),
        piece_count: 0,
    }
}

/// The layout of `count` blocks of `block` bytes from `start` on, whose starts are `stride` bytes
/// apart, as of `MPI_Type_create_hvector`.
#[unsafe(no_mangle)]
pub extern "C" fn spw_layout_strided(
    start: *const c_void,
    count: usize,
    block: usize,
    stride: isize,
) -> spw_layout {
    let mut made = spw_layout_contiguous(start, block);
    (made.axis_count, made.axes[0]) = (1, spw_axis { count, stride });
    made
}

/// The layout of `count` pieces, one after another.
#[unsafe(no_mangle)]
pub extern "C" fn spw_layout_pieces(pieces: *const spw_piece, count: usize) -> spw_layout {
    spw_layout { pieces, piece_count: count, ..spw_layout_contiguous(ptr::null(), 0) }
}

/// `spw_send` from a layout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_send_layout(
    ep: *mut spw_endpoint,
    dest: u32,
    tag: u64,
    data: *const spw_layout,
    timeout_ns: i64,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, data) = unsafe { (endpoint(ep)?, layout(data, "data")?) };
        ep.raw().send_layout(
            Outgoing::new(dest, tag, Source::EMPTY),
            data,
            timeout(timeout_ns)?,
        )?;
        Ok(SPW_OK)
    })
}

/// `spw_recv` into a layout. A shorter message fills its first bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_recv_layout(
    ep: *mut spw_endpoint,
    source: u32,
    tag: u64,
    ignore: u64,
    room: *const spw_layout,
    timeout_ns: i64,
    out: *mut spw_status,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, room, out) = unsafe { (endpoint(ep)?, layout(room, "room")?, Optional::new(out)) };
        let pattern = Pattern::new(source, tag, ignore);
        out.ended(ep.raw().recv_layout(pattern, room, timeout(timeout_ns)?))
    })
}

/// `spw_sendrecv` between layouts. They may lie in one array, but must share no byte.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_sendrecv_layout(
    ep: *mut spw_endpoint,
    dest: u32,
    send_tag: u64,
    data: *const spw_layout,
    source: u32,
    recv_tag: u64,
    ignore: u64,
    room: *const spw_layout,
    timeout_ns: i64,
    out: *mut spw_status,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, data, room, out) = unsafe {
            (endpoint(ep)?, layout(data, "data")?, layout(room, "room")?, Optional::new(out))
        };
        let send = (Outgoing::new(dest, send_tag, Source::EMPTY), data);
        let pattern = Pattern::new(source, recv_tag, ignore);
        out.ended(ep.raw().sendrecv_layout(send, pattern, room, timeout(timeout_ns)?))
    })
}

/// Starts a `spw_send_layout`. Leave its bytes unchanged until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_isend_layout(
    ep: *mut spw_endpoint,
    dest: u32,
    tag: u64,
    data: *const spw_layout,
    out: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise, and the request copies the axes.
    guard(|| unsafe {
        let (ep, data, out) = (endpoint(ep)?, layout(data, "data")?, Output::required(out, "out")?);
        out.set(ep.raw().isend_layout(Outgoing::new(dest, tag, Source::EMPTY), data)?.to_bits())
    })
}

/// Starts a `spw_recv_layout`. Leave its bytes alone until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_irecv_layout(
    ep: *mut spw_endpoint,
    source: u32,
    tag: u64,
    ignore: u64,
    room: *const spw_layout,
    out: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise, and the request copies the axes.
    guard(|| unsafe {
        let (ep, room, out) = (endpoint(ep)?, layout(room, "room")?, Output::required(out, "out")?);
        out.set(ep.raw().irecv_layout(Pattern::new(source, tag, ignore), None, room)?.to_bits())
    })
}
