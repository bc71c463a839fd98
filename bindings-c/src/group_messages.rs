//! Messages within a group.

use std::ffi::{c_int, c_void};

use spinwire::Tag;
use spinwire::op::Search;

use crate::arguments::{Optional, Output, payload, room, timeout};
use crate::codes::SPW_OK;
use crate::failure::guard;
use crate::group::{joined, spw_group};
use crate::types::{spw_request, spw_status};

/// `spw_send` to a member. Within a group tags have 32 bits, and a message matches no receive of the
/// endpoint or of another group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_send(
    group: *mut spw_group,
    dest: u32,
    tag: u64,
    buf: *const c_void,
    len: usize,
    timeout_ns: i64,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (group, payload) = unsafe { (joined(group)?, payload(buf, len)?) };
        group.raw().send(group.roster().message(dest, tag, payload)?, timeout(timeout_ns)?)?;
        Ok(SPW_OK)
    })
}

/// `spw_recv` from a member. One from `SPW_ANY_SOURCE` fails while a member is dead and no message
/// matches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_recv(
    group: *mut spw_group,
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
        let (group, room, out) =
            unsafe { (joined(group)?, room(buf, capacity)?, Optional::new(out)) };
        let pattern = group.pattern(source, Tag::masked(tag, ignore))?;
        out.ended(group.raw().recv(pattern, room, timeout(timeout_ns)?))
    })
}

/// `spw_sendrecv` within a group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_sendrecv(
    group: *mut spw_group,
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
        let (group, payload, room, out) = unsafe {
            (joined(group)?, payload(send_buf, len)?, room(recv_buf, capacity)?, Optional::new(out))
        };
        let message = group.roster().message(dest, send_tag, payload)?;
        let pattern = group.pattern(source, Tag::masked(recv_tag, ignore))?;
        out.ended(group.raw().sendrecv(message, pattern, room, timeout(timeout_ns)?))
    })
}

/// `spw_probe` within a group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_probe(
    group: *mut spw_group,
    source: u32,
    tag: u64,
    ignore: u64,
    timeout_ns: i64,
    out: *mut spw_status,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (group, out) = unsafe { (joined(group)?, Optional::new(out)) };
        let (raw, timeout) = (group.raw(), timeout(timeout_ns)?);
        let mut probe = Search::probe(raw, group.pattern(source, Tag::masked(tag, ignore))?);
        out.ended(raw.run(&mut probe, timeout).map(|(status, _)| status))
    })
}

/// Starts a `spw_group_send`. Leave `buf` unchanged until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_isend(
    group: *mut spw_group,
    dest: u32,
    tag: u64,
    buf: *const c_void,
    len: usize,
    out: *mut spw_request,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (group, payload, out) =
            unsafe { (joined(group)?, payload(buf, len)?, Output::required(out, "out")?) };
        out.set(group.raw().isend(group.roster().message(dest, tag, payload)?)?.to_bits())
    })
}

/// Starts a `spw_group_recv`. Leave `buf` alone until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_irecv(
    group: *mut spw_group,
    source: u32,
    tag: u64,
    ignore: u64,
    buf: *mut c_void,
    capacity: usize,
    out: *mut spw_request,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (group, room, out) =
            unsafe { (joined(group)?, room(buf, capacity)?, Output::required(out, "out")?) };
        out.set(
            group.raw().irecv(group.pattern(source, Tag::masked(tag, ignore))?, room)?.to_bits(),
        )
    })
}
