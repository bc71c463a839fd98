//! Looking at a message before receiving it.

use std::ffi::{c_int, c_void};

use spinwire::op::{Pattern, RequestId, Search, Slot};
use spinwire::{Status, Tag};

use crate::arguments::{Optional, Output, room, timeout};
use crate::codes::{SPW_OK, SPW_PENDING};
use crate::endpoint::{endpoint, spw_endpoint};
use crate::failure::{Result, guard};
use crate::types::{spw_request, spw_status};

/// A claimed message. It is a checked handle, and takes up a request until it is passed to
/// `spw_recv_claimed`, `spw_irecv_claimed` or `spw_discard`.
pub type spw_claimed = u64;

/// Waits for a message that `spw_recv` would get, and describes it without receiving it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_probe(
    ep: *mut spw_endpoint,
    source: u32,
    tag: u64,
    ignore: u64,
    timeout_ns: i64,
    out: *mut spw_status,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, out) = unsafe { (endpoint(ep)?, Optional::new(out)) };
        out.ended(ep.probe(source, Tag::masked(tag, ignore), timeout(timeout_ns)?))
    })
}

/// Like `spw_probe`, but gives `SPW_PENDING` instead of waiting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_try_probe(
    ep: *mut spw_endpoint,
    source: u32,
    tag: u64,
    ignore: u64,
    out: *mut spw_status,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, out) = unsafe { (endpoint(ep)?, Optional::new(out)) };
        out.polled(ep.try_probe(source, Tag::masked(tag, ignore)))
    })
}

fn hand_over(
    claimed: spinwire::Result<Option<(Status, RequestId)>>,
    message: Output<spw_claimed>,
    out: Optional<spw_status>,
) -> Result<c_int> {
    let Some((status, id)) = claimed.map_err(|error| out.failed(error))? else {
        return Ok(SPW_PENDING);
    };
    out.set(status.into());
    message.set(id.to_bits())
}

/// Like `spw_probe`, but sets the message aside, so that no other receive can get it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_claim(
    ep: *mut spw_endpoint,
    source: u32,
    tag: u64,
    ignore: u64,
    timeout_ns: i64,
    message: *mut spw_claimed,
    out: *mut spw_status,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, message, out) =
            unsafe { (endpoint(ep)?, Output::required(message, "message")?, Optional::new(out)) };
        let (pattern, timeout) = (Pattern::new(source, tag, ignore), timeout(timeout_ns)?);
        let claimed =
            ep.raw().run(&mut Search::claim(ep.raw(), pattern, Slot::Unreported), timeout);
        hand_over(claimed.map(Some), message, out)
    })
}

/// Like `spw_claim`, but gives `SPW_PENDING` instead of waiting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_try_claim(
    ep: *mut spw_endpoint,
    source: u32,
    tag: u64,
    ignore: u64,
    message: *mut spw_claimed,
    out: *mut spw_status,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, message, out) =
            unsafe { (endpoint(ep)?, Output::required(message, "message")?, Optional::new(out)) };
        hand_over(Search::now(ep.raw(), Pattern::new(source, tag, ignore), true), message, out)
    })
}

/// Receives a claimed message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_recv_claimed(
    ep: *mut spw_endpoint,
    message: spw_claimed,
    buf: *mut c_void,
    capacity: usize,
    out: *mut spw_status,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, room, out) = unsafe { (endpoint(ep)?, room(buf, capacity)?, Optional::new(out)) };
        out.ended(ep.raw().recv_claimed(RequestId::from_bits(message), room))
    })
}

/// Starts to receive a claimed message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_irecv_claimed(
    ep: *mut spw_endpoint,
    message: spw_claimed,
    buf: *mut c_void,
    capacity: usize,
    out: *mut spw_request,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, room, out) =
            unsafe { (endpoint(ep)?, room(buf, capacity)?, Output::required(out, "out")?) };
        ep.raw().irecv_claimed(RequestId::from_bits(message), room)?;
        out.set(message)
    })
}

/// Throws a claimed message away. Its send ends as delivered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_discard(ep: *mut spw_endpoint, message: spw_claimed) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        unsafe { endpoint(ep) }?.raw().discard(RequestId::from_bits(message))?;
        Ok(SPW_OK)
    })
}
