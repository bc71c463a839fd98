//! What an endpoint has done, and why.

use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::LazyLock;

use spinwire::Counters;

use crate::arguments::{Output, TextOutput, array, text};
use crate::endpoint::{endpoint, spw_endpoint};
use crate::failure::{Failure, Result, contain, guard};

/// The name of the transport that links this endpoint to `rank`, such as "shm".
///
/// It is "none" until there is a link; see `spw_link`. The text is static. On
/// failure it is NULL, and `spw_last_error` says why.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_transport(ep: *mut spw_endpoint, rank: u32) -> *const c_char {
    let name = contain(|| {
        // SAFETY: the caller's promise.
        let transport = unsafe { endpoint(ep) }?.explain(rank)?.transport();
        let name = transport.map_or("none", |transport| transport.name());
        let names = [c"self", c"shm", c"verbs", c"ofi", c"tcp", c"none"];
        let found = names.into_iter().find(|known| known.to_bytes() == name.as_bytes());
        Ok(found.expect("every transport has a name in C").as_ptr())
    });
    name.unwrap_or(ptr::null())
}

/// Writes which transport is used for `rank`, and why. The outputs are those of `spw_address`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_explain(
    ep: *mut spw_endpoint,
    rank: u32,
    buf: *mut c_char,
    capacity: usize,
    len: *mut usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, out) = unsafe { (endpoint(ep)?, TextOutput::new(buf, capacity, len)?) };
        out.set(ep.explain(rank)?)
    })
}

/// Writes the posted receives, the unmatched messages and the starved peers, for finding out why
/// a program hangs. The outputs are those of `spw_address`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_dump(
    ep: *mut spw_endpoint,
    buf: *mut c_char,
    capacity: usize,
    len: *mut usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, out) = unsafe { (endpoint(ep)?, TextOutput::new(buf, capacity, len)?) };
        out.set(ep.dump()?)
    })
}

/// The name of counter number `index`, or NULL past the last. The text is static.
///
/// A later version may have more counters, in another order.
#[unsafe(no_mangle)]
pub extern "C" fn spw_counter_name(index: usize) -> *const c_char {
    static NAMES: LazyLock<Vec<CString>> = LazyLock::new(|| {
        Counters::default().entries().filter_map(|(name, _)| CString::new(name).ok()).collect()
    });
    NAMES.get(index).map_or(ptr::null(), |name| name.as_ptr())
}

fn named(counters: Counters, name: &str) -> Result<u64> {
    let found = counters.entries().find(|entry| entry.0.eq_ignore_ascii_case(name.trim()));
    found.map(|entry| entry.1).ok_or_else(|| {
        Failure::invalid(format_args!("no counter is called {name:?}; spw_counter_name lists them"))
    })
}

/// One counter, such as "messages_sent", summed over all peers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_counter(
    ep: *mut spw_endpoint,
    name: *const c_char,
    out: *mut u64,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, name, out) =
            unsafe { (endpoint(ep)?, text(name, "name")?, Output::required(out, "out")?) };
        out.set(named(ep.counters()?, name)?)
    })
}

/// Like `spw_counter`, for one peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_peer_counter(
    ep: *mut spw_endpoint,
    rank: u32,
    name: *const c_char,
    out: *mut u64,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, name, out) =
            unsafe { (endpoint(ep)?, text(name, "name")?, Output::required(out, "out")?) };
        out.set(named(ep.peer_counters(rank)?, name)?)
    })
}

unsafe fn list(
    counters: Counters,
    values: *mut u64,
    capacity: usize,
    count: *mut usize,
) -> Result<c_int> {
    // SAFETY: the caller's promise.
    let (values, count) = unsafe {
        let values = values.cast::<MaybeUninit<u64>>();
        (array(values, capacity, "values")?, Output::required(count, "count")?)
    };
    for (place, (_, value)) in values.iter_mut().zip(counters.entries()) {
        place.write(value);
    }
    count.set(counters.entries().count().min(capacity))
}

/// Reads the first `capacity` counters at one instant, in the order of `spw_counter_name`.
///
/// `*count` says how many were written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_counters(
    ep: *mut spw_endpoint,
    values: *mut u64,
    capacity: usize,
    count: *mut usize,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe { list(endpoint(ep)?.counters()?, values, capacity, count) })
}

/// Like `spw_counters`, for one peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_peer_counters(
    ep: *mut spw_endpoint,
    rank: u32,
    values: *mut u64,
    capacity: usize,
    count: *mut usize,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe { list(endpoint(ep)?.peer_counters(rank)?, values, capacity, count) })
}
