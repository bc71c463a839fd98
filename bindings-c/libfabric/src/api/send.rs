//! The twelve ways to send.

use std::ffi::c_void;
use std::ptr::null_mut;

use spinwire::op::Source;
use spinwire_fabric_abi::*;

use super::arguments::{Flags, calls, vector_of};
use super::object::Object;
use crate::Result;
use crate::state::Send;

/// # Safety
/// The endpoint must be open, and the buffers must last as libfabric's manual says.
#[inline(always)]
unsafe fn start(
    endpoint: *mut fid_ep,
    buffers: Result<&[iovec]>,
    (dest, tag, data): (fi_addr_t, u64, u64),
    context: *mut c_void,
    kind: u64,
    flags: Flags,
) -> Result<usize> {
    // SAFETY: as promised.
    unsafe {
        Object::at(endpoint).with(
            #[inline(always)]
            |state, port| {
                let port = &mut state.ports[port];
                let flags = flags.resolve(c"fi_sendmsg", kind, &port.tx, port.send_flags)?;
                let send = Send { payload: Source::EMPTY, dest, tag, data, context, flags };
                match buffers? {
                    &[iovec { iov_base, iov_len }] => {
                        let payload = Source::from_raw(iov_base.cast(), iov_len);
                        port.send(&mut state.reports, Send { payload, ..send })
                    }
                    several => port.send_gathered(&mut state.reports, send, several),
                }
            },
        )?;
    }
    Ok(0)
}

#[inline(always)]
pub(super) fn bytes(start: *const c_void, iov_len: usize) -> [iovec; 1] {
    [iovec { iov_base: start.cast_mut(), iov_len }]
}

type Bytes = *const c_void;
type Opaque = *mut c_void;
const DATA: u64 = FI_REMOTE_CQ_DATA;

/// [`start`] for the tagged messages with data that MPI sends, if one is short and leaves at once.
///
/// # Safety
/// The endpoint must be open.
#[inline(always)]
unsafe fn shortcut(endpoint: *mut fid_ep, send: Send, flags: Flags) -> Option<()> {
    // SAFETY: as promised.
    unsafe { Object::at(endpoint) }.if_serialized(
        #[inline(always)]
        |state, port| {
            let port = state.ports.get_mut(port)?;
            let flags = flags.resolve(c"", send.flags, &port.tx, port.send_flags).ok()?;
            port.send_short(&mut state.reports, Send { flags, ..send })
        },
    )
}

pub unsafe extern "C" fn tinjectdata(
    endpoint: *mut fid_ep,
    at: Bytes,
    len: usize,
    data: u64,
    dest: fi_addr_t,
    tag: u64,
) -> isize {
    // SAFETY: the endpoint is open, and the bytes last for the call.
    unsafe {
        let payload = Source::from_raw(at.cast(), len);
        let send = Send { payload, dest, tag, data, context: null_mut(), flags: FI_TAGGED | DATA };
        match shortcut(endpoint, send, Flags::Inject) {
            Some(()) => 0,
            None => any_tinjectdata(endpoint, at, len, data, dest, tag),
        }
    }
}

pub unsafe extern "C" fn tsenddata(
    endpoint: *mut fid_ep,
    at: Bytes,
    len: usize,
    descriptor: Opaque,
    data: u64,
    dest: fi_addr_t,
    tag: u64,
    context: Opaque,
) -> isize {
    // SAFETY: the endpoint is open, and the bytes last until the send's end is reported.
    unsafe {
        let payload = Source::from_raw(at.cast(), len);
        let send = Send { payload, dest, tag, data, context, flags: FI_TAGGED | DATA };
        match shortcut(endpoint, send, Flags::Defaults) {
            Some(()) => 0,
            None => any_tsenddata(endpoint, at, len, descriptor, data, dest, tag, context),
        }
    }
}

calls! {
    start:
    send(at: Bytes, len: usize, _: Opaque, dest: fi_addr_t, context: Opaque)
        => (Ok(&bytes(at, len)), (dest, 0, 0), context, FI_MSG, Flags::Defaults);
    senddata(at: Bytes, len: usize, _: Opaque, data: u64, dest: fi_addr_t, context: Opaque)
        => (Ok(&bytes(at, len)), (dest, 0, data), context, FI_MSG | DATA, Flags::Defaults);
    sendv(vector: *const iovec, _: *mut Opaque, len: usize, dest: fi_addr_t, context: Opaque)
        => (vector_of(vector, len), (dest, 0, 0), context, FI_MSG, Flags::Defaults);
    inject(at: Bytes, len: usize, dest: fi_addr_t)
        => (Ok(&bytes(at, len)), (dest, 0, 0), null_mut(), FI_MSG, Flags::Inject);
    injectdata(at: Bytes, len: usize, data: u64, dest: fi_addr_t)
        => (Ok(&bytes(at, len)), (dest, 0, data), null_mut(), FI_MSG | DATA, Flags::Inject);
    sendmsg(message: *const fi_msg, flags: u64) => (
        vector_of((*message).msg_iov, (*message).iov_count),
        ((*message).addr, 0, (*message).data), (*message).context, FI_MSG, Flags::Given(flags)
    );

    tsend(at: Bytes, len: usize, _: Opaque, dest: fi_addr_t, tag: u64, context: Opaque)
        => (Ok(&bytes(at, len)), (dest, tag, 0), context, FI_TAGGED, Flags::Defaults);
    any_tsenddata(
        at: Bytes, len: usize, _: Opaque, data: u64, dest: fi_addr_t, tag: u64, context: Opaque
    ) => (Ok(&bytes(at, len)), (dest, tag, data), context, FI_TAGGED | DATA, Flags::Defaults);
    tsendv(
        vector: *const iovec, _: *mut Opaque, len: usize, dest: fi_addr_t, tag: u64, context: Opaque
    ) => (vector_of(vector, len), (dest, tag, 0), context, FI_TAGGED, Flags::Defaults);
    tinject(at: Bytes, len: usize, dest: fi_addr_t, tag: u64)
        => (Ok(&bytes(at, len)), (dest, tag, 0), null_mut(), FI_TAGGED, Flags::Inject);
    any_tinjectdata(at: Bytes, len: usize, data: u64, dest: fi_addr_t, tag: u64)
        => (Ok(&bytes(at, len)), (dest, tag, data), null_mut(), FI_TAGGED | DATA, Flags::Inject);
    tsendmsg(message: *const fi_msg_tagged, flags: u64) => (
        vector_of((*message).msg_iov, (*message).iov_count),
        ((*message).addr, (*message).tag, (*message).data),
        (*message).context, FI_TAGGED, Flags::Given(flags)
    );
}
