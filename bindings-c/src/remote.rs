//! Putting to, getting from and updating a peer's window.

use std::ffi::{c_int, c_void};

use spinwire::op::Destination;
use spinwire::op::windows::{Action, Attached, Range, Ranges, Signal, Update, Verb};
use spinwire::zerocopy::transmute;
use static_assertions::assert_eq_size;

use crate::arguments::{Optional, Output, free, list, object, payload, room, timeout};
use crate::codes::SPW_OK;
use crate::endpoint::{endpoint, spw_endpoint};
use crate::failure::{Result, guard};
use crate::types::spw_request;
use crate::window::spw_key;

/// A peer's window. Offsets are in bytes.
///
/// An access that is out of bounds, misaligned or not permitted is refused, and touches nothing.
/// After `SPW_ERR_TIMEOUT` any part of an access may take effect, then or later.
pub struct spw_remote(Attached);

/// One of the spans that a list moves, in bytes.
#[repr(C)]
pub struct spw_range {
    /// Where it starts in the window.
    pub offset: usize,
    /// Where it starts in the buffer.
    pub start: usize,
    /// Its length.
    pub len: usize,
}

assert_eq_size!(spw_range, Range);

#[inline(always)]
unsafe fn attached<'a>(remote: *mut spw_remote) -> Result<&'a Attached> {
    // SAFETY: the caller's promise.
    unsafe { object(remote, "remote") }.map(|remote| &remote.0)
}

unsafe fn listed(ranges: *const spw_range, count: usize) -> Result<Ranges<'static>> {
    // SAFETY: the caller's promise, and the two types have the same fields.
    unsafe { list(ranges.cast::<Range>(), count, "ranges") }.map(Ranges::List)
}

unsafe fn run(remote: *mut spw_remote, action: Action<'static>, timeout_ns: i64) -> Result<c_int> {
    // SAFETY: the caller's promise.
    unsafe { attached(remote) }?.perform(action, timeout(timeout_ns)?)?;
    Ok(SPW_OK)
}

unsafe fn start(
    remote: *mut spw_remote,
    action: Action<'static>,
    out: *mut spw_request,
) -> Result<c_int> {
    // SAFETY: the caller's promise.
    let (remote, out) = unsafe { (attached(remote)?, Output::required(out, "out")?) };
    out.set(remote.start(action)?.to_bits())
}

#[inline(always)]
unsafe fn update<W: TryFrom<u64> + Into<u64> + Default>(
    remote: *mut spw_remote,
    offset: usize,
    (verb, value, expected): (Verb, W, W),
    timeout_ns: i64,
    old: *mut W,
) -> c_int {
    guard(
        #[inline(always)]
        || {
            // SAFETY: the caller's promise.
            let (remote, old) = unsafe { (attached(remote)?, Optional::new(old)) };
            let update = Update::new(verb, size_of::<W>(), value.into(), expected.into());
            old.set(
                remote.update(offset, update, timeout(timeout_ns)?)?.try_into().unwrap_or_default(),
            );
            Ok(SPW_OK)
        },
    )
}

unsafe fn start_update<W: Into<u64>>(
    remote: *mut spw_remote,
    offset: usize,
    (verb, value, expected): (Verb, W, W),
    old: *mut W,
    out: *mut spw_request,
) -> c_int {
    let update = Update::new(verb, size_of::<W>(), value.into(), expected.into());
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        let old = Destination::from_raw(old.cast(), if old.is_null() { 0 } else { size_of::<W>() });
        start(remote, Action::Atomic(offset, update, old), out)
    })
}

/// Attaches the window of `rank` that has this key. That peer must make some call meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_attach(
    ep: *mut spw_endpoint,
    rank: u32,
    key: *const spw_key,
    timeout_ns: i64,
    out: *mut *mut spw_remote,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        let (ep, key, out) = (endpoint(ep)?, object(key, "key")?, Output::required(out, "out")?);
        let attached =
            ep.raw().run(&mut ep.attaching(rank, transmute!(key.bytes)), timeout(timeout_ns)?)?;
        out.set(Box::into_raw(Box::new(spw_remote(attached))))
    })
}

/// Frees a remote, before or after its endpoint's end. Its requests go on. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_detach(remote: *mut spw_remote) {
    // SAFETY: it came from `spw_attach`, and the caller gives it up.
    unsafe { free(remote) }
}

/// The length of a peer's window in bytes, or 0 if `remote` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_remote_len(remote: *const spw_remote) -> usize {
    // SAFETY: the caller's promise.
    unsafe { remote.as_ref() }.map_or(0, |remote| remote.0.len())
}

/// Writes `len` bytes from `offset` on, and returns once `buf` is free and they need no further call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_put(
    remote: *mut spw_remote,
    offset: usize,
    buf: *const c_void,
    len: usize,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        attached(remote)?.put(offset, payload(buf, len)?, timeout(timeout_ns)?)?;
        Ok(SPW_OK)
    })
}

/// Fills `buf` with the bytes from `offset` on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_get(
    remote: *mut spw_remote,
    offset: usize,
    buf: *mut c_void,
    len: usize,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        attached(remote)?.get(offset, room(buf, len)?, timeout(timeout_ns)?)?;
        Ok(SPW_OK)
    })
}

/// Waits until every put that was started before is in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_flush(remote: *mut spw_remote, timeout_ns: i64) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        attached(remote)?.flush(timeout(timeout_ns)?)?;
        Ok(SPW_OK)
    })
}

/// A `spw_put` that then sets the `uint64_t` at `signal_offset`. Whoever sees that value finds the
/// bytes in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_put_signal(
    remote: *mut spw_remote,
    offset: usize,
    buf: *const c_void,
    len: usize,
    signal_offset: usize,
    value: u64,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        run(
            remote,
            Action::put(
                payload(buf, len)?,
                Ranges::At(offset),
                Some(Signal { offset: signal_offset, value }),
            ),
            timeout_ns,
        )
    })
}

/// A `spw_put` for each of `count` ranges of `buf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_put_ranges(
    remote: *mut spw_remote,
    ranges: *const spw_range,
    count: usize,
    buf: *const c_void,
    len: usize,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        run(remote, Action::put(payload(buf, len)?, listed(ranges, count)?, None), timeout_ns)
    })
}

/// A `spw_get` for each of `count` ranges of `buf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_get_ranges(
    remote: *mut spw_remote,
    ranges: *const spw_range,
    count: usize,
    buf: *mut c_void,
    len: usize,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        run(remote, Action::Get(room(buf, len)?, listed(ranges, count)?), timeout_ns)
    })
}

/// Starts a `spw_put`. Leave `buf` unchanged until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_iput(
    remote: *mut spw_remote,
    offset: usize,
    buf: *const c_void,
    len: usize,
    out: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        start(remote, Action::put(payload(buf, len)?, Ranges::At(offset), None), out)
    })
}

/// Starts a `spw_get`. Leave `buf` alone until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_iget(
    remote: *mut spw_remote,
    offset: usize,
    buf: *mut c_void,
    len: usize,
    out: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe { start(remote, Action::Get(room(buf, len)?, Ranges::At(offset)), out) })
}

/// Starts a `spw_flush`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_iflush(remote: *mut spw_remote, out: *mut spw_request) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe { start(remote, Action::Flush, out) })
}

/// Starts a `spw_put_signal`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_iput_signal(
    remote: *mut spw_remote,
    offset: usize,
    buf: *const c_void,
    len: usize,
    signal_offset: usize,
    value: u64,
    out: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        start(
            remote,
            Action::put(
                payload(buf, len)?,
                Ranges::At(offset),
                Some(Signal { offset: signal_offset, value }),
            ),
            out,
        )
    })
}

/// Starts a `spw_put_ranges`. Leave `ranges` unchanged until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_iput_ranges(
    remote: *mut spw_remote,
    ranges: *const spw_range,
    count: usize,
    buf: *const c_void,
    len: usize,
    out: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        start(remote, Action::put(payload(buf, len)?, listed(ranges, count)?, None), out)
    })
}

/// Starts a `spw_get_ranges`. Leave `ranges` unchanged until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_iget_ranges(
    remote: *mut spw_remote,
    ranges: *const spw_range,
    count: usize,
    buf: *mut c_void,
    len: usize,
    out: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe { start(remote, Action::Get(room(buf, len)?, listed(ranges, count)?), out) })
}

/// Adds to the word at `offset`, wrapping. `old` gets what it held, or is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_fetch_add(
    remote: *mut spw_remote,
    offset: usize,
    value: u64,
    timeout_ns: i64,
    old: *mut u64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { update(remote, offset, (Verb::Add, value, 0), timeout_ns, old) }
}

/// Starts a `spw_fetch_add`. Leave `*old` alone until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_ifetch_add(
    remote: *mut spw_remote,
    offset: usize,
    value: u64,
    old: *mut u64,
    out: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { start_update(remote, offset, (Verb::Add, value, 0), old, out) }
}

/// `spw_fetch_add` for a word of 32 bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_fetch_add32(
    remote: *mut spw_remote,
    offset: usize,
    value: u32,
    timeout_ns: i64,
    old: *mut u32,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { update(remote, offset, (Verb::Add, value, 0), timeout_ns, old) }
}

/// Starts a `spw_fetch_add32`. Leave `*old` alone until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_ifetch_add32(
    remote: *mut spw_remote,
    offset: usize,
    value: u32,
    old: *mut u32,
    out: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { start_update(remote, offset, (Verb::Add, value, 0), old, out) }
}

/// Replaces the word at `offset`. `old` gets what it held, or is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_swap(
    remote: *mut spw_remote,
    offset: usize,
    value: u64,
    timeout_ns: i64,
    old: *mut u64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { update(remote, offset, (Verb::Swap, value, 0), timeout_ns, old) }
}

/// Starts a `spw_swap`. Leave `*old` alone until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_iswap(
    remote: *mut spw_remote,
    offset: usize,
    value: u64,
    old: *mut u64,
    out: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { start_update(remote, offset, (Verb::Swap, value, 0), old, out) }
}

/// `spw_swap` for a word of 32 bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_swap32(
    remote: *mut spw_remote,
    offset: usize,
    value: u32,
    timeout_ns: i64,
    old: *mut u32,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { update(remote, offset, (Verb::Swap, value, 0), timeout_ns, old) }
}

/// Starts a `spw_swap32`. Leave `*old` alone until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_iswap32(
    remote: *mut spw_remote,
    offset: usize,
    value: u32,
    old: *mut u32,
    out: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { start_update(remote, offset, (Verb::Swap, value, 0), old, out) }
}

/// Replaces the word at `offset` if it is `expected`. `old` gets what it held, or is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_compare_swap(
    remote: *mut spw_remote,
    offset: usize,
    expected: u64,
    value: u64,
    timeout_ns: i64,
    old: *mut u64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { update(remote, offset, (Verb::CompareSwap, value, expected), timeout_ns, old) }
}

/// Starts a `spw_compare_swap`. Leave `*old` alone until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_icompare_swap(
    remote: *mut spw_remote,
    offset: usize,
    expected: u64,
    value: u64,
    old: *mut u64,
    out: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { start_update(remote, offset, (Verb::CompareSwap, value, expected), old, out) }
}

/// `spw_compare_swap` for a word of 32 bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_compare_swap32(
    remote: *mut spw_remote,
    offset: usize,
    expected: u32,
    value: u32,
    timeout_ns: i64,
    old: *mut u32,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { update(remote, offset, (Verb::CompareSwap, value, expected), timeout_ns, old) }
}

/// Starts a `spw_compare_swap32`. Leave `*old` alone until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_icompare_swap32(
    remote: *mut spw_remote,
    offset: usize,
    expected: u32,
    value: u32,
    old: *mut u32,
    out: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { start_update(remote, offset, (Verb::CompareSwap, value, expected), old, out) }
}
