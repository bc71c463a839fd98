//! The nine ways to read or write a peer's memory.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use spinwire_fabric_abi::*;

use super::arguments::{Flags, calls, entries, vector_of};
use super::object::Object;
use super::send::bytes;
use crate::Result;
use crate::library::refuse;
use crate::state::Access;

pub static OPS: fi_ops_rma = fi_ops_rma {
    size: size_of::<fi_ops_rma>(),
    read: Some(read),
    readv: Some(readv),
    readmsg: Some(readmsg),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject),
    writedata: Some(writedata),
    injectdata: Some(injectdata),
};

const READ: u64 = FI_RMA | FI_READ;
const WRITE: u64 = FI_RMA | FI_WRITE;
const WITH_DATA: u64 = WRITE | FI_REMOTE_CQ_DATA;

/// # Safety
/// The endpoint must be open, and the buffers must last as libfabric's manual says.
unsafe fn start(
    endpoint: *mut fid_ep,
    buffers: Result<&[iovec]>,
    (dest, address, key): (fi_addr_t, u64, u64),
    (data, context): (u64, Opaque),
    kind: u64,
    flags: Flags,
) -> Result<usize> {
    // SAFETY: as promised.
    unsafe {
        Object::at(endpoint).with(|state, port| {
            let port = &mut state.ports[port];
            let flags = flags.resolve(c"RMA", kind, &port.tx, port.tx.default_flags)?;
            let offset = state.regions.offset_of(address, key);
            port.copy(Access { dest, offset, key, data, context, flags }, buffers?).map(|()| 0)
        })
    }
}

/// The one entry of a list of places at the target.
///
/// # Safety
/// `places` must have `count` entries.
pub(super) unsafe fn only_place<T: Copy>(call: &CStr, places: *const T, count: usize) -> Result<T> {
    // SAFETY: as promised.
    match unsafe { entries(places, count) } {
        &[place] => Ok(place),
        _ => Err(refuse(FI_EINVAL, call, format_args!("rma_iov_count must be 1"))),
    }
}

/// # Safety
/// As for [`start`], and the message must be valid.
unsafe fn start_message(
    endpoint: *mut fid_ep,
    message: *const fi_msg_rma,
    kind: u64,
    flags: u64,
) -> Result<usize> {
    // SAFETY: as promised.
    unsafe {
        let fi_msg_rma { addr: dest, data, context, .. } = *message;
        let buffers = vector_of((*message).msg_iov, (*message).iov_count)?;
        let place = only_place(c"RMA", (*message).rma_iov, (*message).rma_iov_count)?;
        let len = buffers.iter().fold(0usize, |sum, buffer| sum.saturating_add(buffer.iov_len));
        if len > place.len {
            let why = format_args!("the buffers have {len} bytes, and rma_iov {}", place.len);
            return Err(refuse(FI_EINVAL, c"RMA", why));
        }
        let place = (dest, place.addr, place.key);
        start(endpoint, Ok(buffers), place, (data, context), kind, Flags::Given(flags))
    }
}

type Bytes = *const c_void;
type Opaque = *mut c_void;
type Vector = *const iovec;

calls! {
    start:
    read(at: Opaque, len: usize, _: Opaque, dest: u64, addr: u64, key: u64, context: Opaque)
        => (Ok(&bytes(at, len)), (dest, addr, key), (0, context), READ, Flags::Defaults);
    readv(at: Vector, _: *mut Opaque, len: usize, dest: u64, addr: u64, key: u64, context: Opaque)
        => (vector_of(at, len), (dest, addr, key), (0, context), READ, Flags::Defaults);
    write(at: Bytes, len: usize, _: Opaque, dest: u64, addr: u64, key: u64, context: Opaque)
        => (Ok(&bytes(at, len)), (dest, addr, key), (0, context), WRITE, Flags::Defaults);
    writev(at: Vector, _: *mut Opaque, len: usize, dest: u64, addr: u64, key: u64, context: Opaque)
        => (vector_of(at, len), (dest, addr, key), (0, context), WRITE, Flags::Defaults);
    writedata(
        at: Bytes, len: usize, _: Opaque, data: u64, dest: u64, addr: u64, key: u64, context: Opaque
    ) => (Ok(&bytes(at, len)), (dest, addr, key), (data, context), WITH_DATA, Flags::Defaults);
    inject(at: Bytes, len: usize, dest: u64, addr: u64, key: u64)
        => (Ok(&bytes(at, len)), (dest, addr, key), (0, null_mut()), WRITE, Flags::Inject);
    injectdata(at: Bytes, len: usize, data: u64, dest: u64, addr: u64, key: u64)
        => (Ok(&bytes(at, len)), (dest, addr, key), (data, null_mut()), WITH_DATA, Flags::Inject);
}

calls! {
    start_message:
    readmsg(message: *const fi_msg_rma, flags: u64) => (message, READ, flags);
    writemsg(message: *const fi_msg_rma, flags: u64) => (message, WRITE, flags);
}
