//! Starting sends and receives.

use std::ffi::{c_int, c_void};

use spinwire::op::{Outgoing, Pattern};

use crate::arguments::{Optional, Output, payload, room, timeout};
use crate::codes::{SPW_OK, done_or_pending};
use crate::endpoint::{endpoint, spw_endpoint};
use crate::failure::guard;
use crate::types::{spw_request, spw_status};

#[inline(always)]
fn synchronous(mut message: Outgoing<'static>) -> Outgoing<'static> {
    message.synchronous = true;
    message
}

/// Sends `len` bytes, and returns once `buf` is free.
///
/// After `SPW_ERR_TIMEOUT` the peer gets all of the message or none of it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_send(
    ep: *mut spw_endpoint,
    dest: u32,
    tag: u64,
    buf: *const c_void,
    len: usize,
    timeout_ns: i64,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, payload) = unsafe { (endpoint(ep)?, payload(buf, len)?) };
        ep.raw().send(Outgoing::new(dest, tag, payload), timeout(timeout_ns)?)?;
        Ok(SPW_OK)
    })
}

/// Like `spw_send`, but returns only once a receive has matched the message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_ssend(
    ep: *mut spw_endpoint,
    dest: u32,
    tag: u64,
    buf: *const c_void,
    len: usize,
    timeout_ns: i64,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, payload) = unsafe { (endpoint(ep)?, payload(buf, len)?) };
        ep.raw().send(synchronous(Outgoing::new(dest, tag, payload)), timeout(timeout_ns)?)?;
        Ok(SPW_OK)
    })
}

/// Sends a short message if that can be finished at once.
///
/// `SPW_PENDING` means that nothing was sent: try again later. A message too long ever
/// to go at once is `SPW_ERR_LIMIT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_try_send(
    ep: *mut spw_endpoint,
    dest: u32,
    tag: u64,
    buf: *const c_void,
    len: usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, payload) = unsafe { (endpoint(ep)?, payload(buf, len)?) };
        Ok(done_or_pending(ep.raw().try_send(Outgoing::new(dest, tag, payload))?))
    })
}

/// Receives the oldest message from `source` whose tag equals `tag` outside the bits of `ignore`.
///
/// A longer message fills `buf` and gives `SPW_ERR_TRUNCATED`. After `SPW_ERR_TIMEOUT` no message
/// has been consumed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_recv(
    ep: *mut spw_endpoint,
    source: u32,
    tag: u64,
    ignore: u64,
    buf: *mut c_void,
    capacity: usize,
    timeout_ns: i64,
    out: *mut spw_status,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, room, out) = unsafe { (endpoint(ep)?, room(buf, capacity)?, Optional::new(out)) };
        out.ended(ep.raw().recv(Pattern::new(source, tag, ignore), room, timeout(timeout_ns)?))
    })
}

/// A `spw_send` and a `spw_recv` that do not wait for each other, so ranks can all call it at once,
/// as in a ring. The buffers must not overlap. `out` gets the status of the receive.
///
/// After a timeout or a lost peer, no message has been consumed, and `dest` gets all or none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_sendrecv(
    ep: *mut spw_endpoint,
    dest: u32,
    send_tag: u64,
    send_buf: *const c_void,
    len: usize,
    source: u32,
    recv_tag: u64,
    ignore: u64,
    recv_buf: *mut c_void,
    capacity: usize,
    timeout_ns: i64,
    out: *mut spw_status,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, payload, room, out) = unsafe {
            (endpoint(ep)?, payload(send_buf, len)?, room(recv_buf, capacity)?, Optional::new(out))
        };
        let (message, pattern) =
            (Outgoing::new(dest, send_tag, payload), Pattern::new(source, recv_tag, ignore));
        out.ended(ep.raw().sendrecv(message, pattern, room, timeout(timeout_ns)?))
    })
}

/// Starts a `spw_send`. Leave `buf` unchanged until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_isend(
    ep: *mut spw_endpoint,
    dest: u32,
    tag: u64,
    buf: *const c_void,
    len: usize,
    out: *mut spw_request,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, payload, out) =
            unsafe { (endpoint(ep)?, payload(buf, len)?, Output::required(out, "out")?) };
        out.set(ep.raw().isend(Outgoing::new(dest, tag, payload))?.to_bits())
    })
}

/// Starts a `spw_ssend`. Leave `buf` unchanged until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_issend(
    ep: *mut spw_endpoint,
    dest: u32,
    tag: u64,
    buf: *const c_void,
    len: usize,
    out: *mut spw_request,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, payload, out) =
            unsafe { (endpoint(ep)?, payload(buf, len)?, Output::required(out, "out")?) };
        out.set(ep.raw().isend(synchronous(Outgoing::new(dest, tag, payload)))?.to_bits())
    })
}

/// Starts a `spw_recv`. Leave `buf` alone until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_irecv(
    ep: *mut spw_endpoint,
    source: u32,
    tag: u64,
    ignore: u64,
    buf: *mut c_void,
    capacity: usize,
    out: *mut spw_request,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, room, out) =
            unsafe { (endpoint(ep)?, room(buf, capacity)?, Output::required(out, "out")?) };
        out.set(ep.raw().irecv(Pattern::new(source, tag, ignore), room)?.to_bits())
    })
}
