//! Buffers that stay registered with RDMA devices.

use std::ffi::{c_int, c_void};

use spinwire::op::Registration;

use crate::arguments::{Output, free, payload};
use crate::endpoint::{endpoint, spw_endpoint};
use crate::failure::guard;

/// Memory that stays registered.
pub struct spw_registration {
    _held: Registration,
}

/// Keeps memory registered with the RDMA devices that the endpoint uses, now or later.
///
/// Large messages within it then cost no registration each. Peers that have sent to it keep the
/// means to write it. Without verbs, or past the limit on locked memory, it stays ordinary memory.
/// It must not be freed or unmapped before `spw_deregister`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_register(
    ep: *mut spw_endpoint,
    buf: *const c_void,
    len: usize,
    out: *mut *mut spw_registration,
) -> c_int {
    // SAFETY: the caller's promise, and the one above.
    guard(|| unsafe {
        let (ep, memory, out) = (endpoint(ep)?, payload(buf, len)?, Output::required(out, "out")?);
        out.set(Box::into_raw(Box::new(spw_registration { _held: ep.raw().register(memory)? })))
    })
}

/// Ends a registration, before or after its endpoint's end. NULL is ignored.
///
/// Operations on the memory that are pending go on, and all of it must then last until they end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_deregister(registration: *mut spw_registration) {
    // SAFETY: it came from `spw_register`, and the caller gives it up.
    unsafe { free(registration) }
}
