//! Windows: memory that peers may use.

use std::ffi::{c_int, c_uint, c_void};

use spinwire::Rights;
use spinwire::op::Idle;
use spinwire::op::windows::Opened;
use spinwire::zerocopy::transmute;

use crate::arguments::{Optional, Output, free, memory, object, timeout};
use crate::codes::SPW_OK;
use crate::endpoint::{endpoint, spw_endpoint};
use crate::failure::guard;

/// The right to get from a window.
pub const SPW_READ: c_uint = 1;
/// The right to put to a window. Atomics take both rights.
pub const SPW_WRITE: c_uint = 2;

/// Memory that peers may use.
pub struct spw_window(Opened);

/// Names a window. Send it like any message: any peer that has it may use the window, and nobody
/// can guess it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spw_key {
    /// They mean nothing to the program.
    pub bytes: [u8; 32],
}

/// Makes a window of the program's memory, which must last until `spw_window_close` or the
/// endpoint's close. `rights` are `SPW_READ`, `SPW_WRITE` or both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_expose(
    ep: *mut spw_endpoint,
    base: *mut c_void,
    len: usize,
    rights: c_uint,
    out: *mut *mut spw_window,
) -> c_int {
    // SAFETY: the caller's promise, and the one above.
    guard(|| unsafe {
        let (ep, memory, out) =
            (endpoint(ep)?, memory(base, len, "base")?, Output::required(out, "out")?);
        out.set(Box::into_raw(Box::new(spw_window(
            ep.open_exposed(memory, Rights::from_bits(rights)?)?,
        ))))
    })
}

/// Makes a window of `len` zero bytes, aligned to a page, which last until `spw_window_close`.
///
/// Peers on this host reach it by loads and stores, which is the fastest way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_window_allocate(
    ep: *mut spw_endpoint,
    len: usize,
    rights: c_uint,
    base: *mut *mut c_void,
    out: *mut *mut spw_window,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        let (ep, base, out) =
            (endpoint(ep)?, Output::required(base, "base")?, Output::required(out, "out")?);
        let opened = ep.open_allocated(len, Rights::from_bits(rights)?)?;
        base.set(opened.start().cast())?;
        out.set(Box::into_raw(Box::new(spw_window(opened))))
    })
}

/// What a peer attaches a window by.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_window_key(window: *const spw_window, out: *mut spw_key) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (window, out) = unsafe { (object(window, "window")?, Output::required(out, "out")?) };
        out.set(spw_key { bytes: transmute!(window.0.key()) })
    })
}

/// Makes progress until the `uint64_t` at `offset` is `least` or more. `value` gets it, or is NULL.
///
/// It fails if `source`, who is to set it, goes first. `SPW_ANY_SOURCE` names nobody.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_window_wait(
    window: *mut spw_window,
    source: u32,
    offset: usize,
    least: u64,
    timeout_ns: i64,
    value: *mut u64,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (window, value) = unsafe { (object(window, "window")?, Optional::new(value)) };
        value.set(window.0.wait(
            source,
            offset,
            least,
            timeout(timeout_ns)?,
            &mut Idle::default(),
        )?);
        Ok(SPW_OK)
    })
}

/// Closes a window and frees it, before or after its endpoint's end. NULL is ignored.
///
/// On return no peer writes its memory, and allocated memory is gone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_window_close(window: *mut spw_window) {
    // SAFETY: it came from this library, and the caller gives it up.
    unsafe { free(window) }
}
