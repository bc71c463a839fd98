//! Starting sends and receives. Each is inlined into the function that cxx exports for it.

use spinwire::op::{Destination, Outgoing, Pattern, RequestId, Source};

use crate::bridge::ffi::Answer;
use crate::endpoint::Core;
use crate::failure::{ask, attempt, contain, fetch};
use crate::types::{Status, duration};

#[inline(always)]
unsafe fn outgoing(dest: u32, tag: u64, data: *const u8, len: usize) -> Outgoing<'static> {
    // SAFETY: the caller's promise.
    Outgoing::new(dest, tag, unsafe { Source::from_raw(data, len) })
}

#[inline(always)]
fn synchronous(mut message: Outgoing<'static>) -> Outgoing<'static> {
    message.synchronous = true;
    message
}

/// The number of a new request, which has a hold on `core`; or 0.
#[inline(always)]
pub fn start(core: &Core, body: impl FnOnce() -> spinwire::Result<RequestId>) -> u64 {
    let Ok(id) = contain(|| Ok(body()?)) else { return 0 };
    core.hold();
    id.to_bits()
}

#[inline(always)]
pub unsafe fn send(
    core: &Core,
    dest: u32,
    tag: u64,
    data: *const u8,
    len: usize,
    timeout: i64,
) -> bool {
    // SAFETY: the header's promise.
    let message = unsafe { outgoing(dest, tag, data, len) };
    attempt(|| Ok(core.raw().send(message, duration(timeout))?))
}

#[inline(always)]
pub unsafe fn ssend(
    core: &Core,
    dest: u32,
    tag: u64,
    data: *const u8,
    len: usize,
    timeout: i64,
) -> bool {
    // SAFETY: the header's promise.
    let message = synchronous(unsafe { outgoing(dest, tag, data, len) });
    attempt(|| Ok(core.raw().send(message, duration(timeout))?))
}

#[inline(always)]
pub unsafe fn try_send(core: &Core, dest: u32, tag: u64, data: *const u8, len: usize) -> Answer {
    // SAFETY: the header's promise.
    let message = unsafe { outgoing(dest, tag, data, len) };
    ask(|| Ok(core.raw().try_send(message)?))
}

#[inline(always)]
pub unsafe fn recv(
    core: &Core,
    source: u32,
    tag: u64,
    ignore: u64,
    data: *mut u8,
    len: usize,
    timeout: i64,
    out: *mut Status,
) -> bool {
    // SAFETY: the header's promise.
    let room = unsafe { Destination::from_raw(data, len) };
    attempt(|| {
        let status = core.raw().recv(Pattern::new(source, tag, ignore), room, duration(timeout))?;
        // SAFETY: the header's promise.
        unsafe { out.write(status.into()) };
        Ok(())
    })
}

#[inline(always)]
pub unsafe fn isend(core: &Core, dest: u32, tag: u64, data: *const u8, len: usize) -> u64 {
    // SAFETY: the header's promise.
    let message = unsafe { outgoing(dest, tag, data, len) };
    start(core, || core.raw().isend(message))
}

#[inline(always)]
pub unsafe fn issend(core: &Core, dest: u32, tag: u64, data: *const u8, len: usize) -> u64 {
    // SAFETY: the header's promise.
    let message = synchronous(unsafe { outgoing(dest, tag, data, len) });
    start(core, || core.raw().isend(message))
}

#[inline(always)]
pub unsafe fn irecv(
    core: &Core,
    source: u32,
    tag: u64,
    ignore: u64,
    data: *mut u8,
    len: usize,
) -> u64 {
    // SAFETY: the header's promise.
    let room = unsafe { Destination::from_raw(data, len) };
    start(core, || core.raw().irecv(Pattern::new(source, tag, ignore), room))
}

pub unsafe fn sendrecv(
    core: &Core,
    dest: u32,
    send_tag: u64,
    data: *const u8,
    len: usize,
    source: u32,
    tag: u64,
    ignore: u64,
    room: *mut u8,
    capacity: usize,
    timeout: i64,
    out: &mut Status,
) -> bool {
    // SAFETY: the header passes spans that outlast the call.
    let (message, room) =
        unsafe { (outgoing(dest, send_tag, data, len), Destination::from_raw(room, capacity)) };
    let pattern = Pattern::new(source, tag, ignore);
    fetch(out, || Ok(core.raw().sendrecv(message, pattern, room, duration(timeout))?.into()))
}
