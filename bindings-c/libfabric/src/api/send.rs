//! The twelve ways to send.

use std::ffi::c_void;
use std::ptr::null_mut;

use spinwire::op::Source;
use spinwire_fabric_abi::*;

use super::object::{Object, allow_flags, count, only_buffer};
use crate::Result;
use crate::offer::SEND_FLAGS;
use crate::state::Send;

/// Where a call's flags come from.
#[derive(Clone, Copy)]
enum Flags {
    Defaults,
    Given(u64),
    /// An inject has no entry, however the queue was bound.
    Inject,
}

/// # Safety
/// The endpoint must be open, and the payload must last as libfabric's manual says.
#[inline(always)]
unsafe fn start(
    endpoint: *mut fid_ep,
    payload: Result<iovec>,
    (dest, tag, data): (fi_addr_t, u64, u64),
    context: *mut c_void,
    kind: u64,
    flags: Flags,
) -> Result<usize> {
    // SAFETY: as promised.
    let (endpoint, payload) = unsafe {
        let source = |bytes: iovec| Source::from_raw(bytes.iov_base.cast(), bytes.iov_len);
        (Object::at(endpoint), payload.map(source))
    };
    endpoint.with(
        #[inline(always)]
        |state, port| {
            let port = &mut state.ports[port];
            let flags = match flags {
                Flags::Defaults => port.tx.default_flags & SEND_FLAGS,
                Flags::Given(flags) => {
                    let allowed = SEND_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE;
                    // Callers often repeat the kind of operation among its flags.
                    allow_flags(c"fi_sendmsg", flags, allowed | kind | FI_SEND)?;
                    flags
                }
                Flags::Inject => FI_INJECT,
            } | match flags {
                Flags::Inject => kind,
                _ => kind | port.tx.forced_flags & FI_COMPLETION,
            };
            let send = Send { payload: payload?, dest, tag, data, context, flags };
            port.send(&mut state.reports, send).map(|()| 0)
        },
    )
}

#[inline(always)]
fn bytes(start: *const c_void, len: usize) -> Result<iovec> {
    Ok(iovec { iov_base: start.cast_mut(), iov_len: len })
}

/// Declares a call by its arguments after the endpoint, and what they mean to [`start`].
macro_rules! calls {
    ($($name:ident($($argument:tt: $type:ty),*) => ($($meaning:expr),*);)*) => {$(
        pub unsafe extern "C" fn $name(endpoint: *mut fid_ep, $($argument: $type),*) -> isize {
            // SAFETY: libfabric's manual asks for all that is needed.
            count(|| unsafe { start(endpoint, $($meaning),*) })
        }
    )*};
}

type Bytes = *const c_void;
type Opaque = *mut c_void;
const DATA: u64 = FI_REMOTE_CQ_DATA;

calls! {
    send(at: Bytes, len: usize, _: Opaque, dest: fi_addr_t, context: Opaque)
        => (bytes(at, len), (dest, 0, 0), context, FI_MSG, Flags::Defaults);
    senddata(at: Bytes, len: usize, _: Opaque, data: u64, dest: fi_addr_t, context: Opaque)
        => (bytes(at, len), (dest, 0, data), context, FI_MSG | DATA, Flags::Defaults);
    sendv(vector: *const iovec, _: *mut Opaque, len: usize, dest: fi_addr_t, context: Opaque)
        => (only_buffer(vector, len), (dest, 0, 0), context, FI_MSG, Flags::Defaults);
    inject(at: Bytes, len: usize, dest: fi_addr_t)
        => (bytes(at, len), (dest, 0, 0), null_mut(), FI_MSG, Flags::Inject);
    injectdata(at: Bytes, len: usize, data: u64, dest: fi_addr_t)
        => (bytes(at, len), (dest, 0, data), null_mut(), FI_MSG | DATA, Flags::Inject);
    sendmsg(message: *const fi_msg, flags: u64) => (
        only_buffer((*message).msg_iov, (*message).iov_count),
        ((*message).addr, 0, (*message).data), (*message).context, FI_MSG, Flags::Given(flags)
    );

    tsend(at: Bytes, len: usize, _: Opaque, dest: fi_addr_t, tag: u64, context: Opaque)
        => (bytes(at, len), (dest, tag, 0), context, FI_TAGGED, Flags::Defaults);
    tsenddata(
        at: Bytes, len: usize, _: Opaque, data: u64, dest: fi_addr_t, tag: u64, context: Opaque
    ) => (bytes(at, len), (dest, tag, data), context, FI_TAGGED | DATA, Flags::Defaults);
    tsendv(
        vector: *const iovec, _: *mut Opaque, len: usize, dest: fi_addr_t, tag: u64, context: Opaque
    ) => (only_buffer(vector, len), (dest, tag, 0), context, FI_TAGGED, Flags::Defaults);
    tinject(at: Bytes, len: usize, dest: fi_addr_t, tag: u64)
        => (bytes(at, len), (dest, tag, 0), null_mut(), FI_TAGGED, Flags::Inject);
    tinjectdata(at: Bytes, len: usize, data: u64, dest: fi_addr_t, tag: u64)
        => (bytes(at, len), (dest, tag, data), null_mut(), FI_TAGGED | DATA, Flags::Inject);
    tsendmsg(message: *const fi_msg_tagged, flags: u64) => (
        only_buffer((*message).msg_iov, (*message).iov_count),
        ((*message).addr, (*message).tag, (*message).data),
        (*message).context, FI_TAGGED, Flags::Given(flags)
    );
}
