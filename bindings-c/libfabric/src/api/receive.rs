//! The six ways to receive.

use std::ffi::c_void;

use spinwire_fabric_abi::*;

use super::arguments::only_buffer;
use super::object::{Object, allow_flags, count};
use crate::Result;
use crate::state::{Claim, unknown_address};

type Opaque = *mut c_void;

/// Callers often repeat the kind of operation among its flags.
const ALWAYS_ALLOWED: u64 = FI_COMPLETION | FI_MORE | FI_RECV | FI_REMOTE_CQ_DATA;

/// Without `flags`, the endpoint's defaults apply.
///
/// # Safety
/// The endpoint must be open, and the buffer must last until the receive's end is reported.
#[inline(always)]
unsafe fn post(
    endpoint: *mut fid_ep,
    buffer: Result<iovec>,
    source: fi_addr_t,
    tags: Option<(u64, u64)>,
    context: Opaque,
    flags: Option<u64>,
) -> Result<usize> {
    // SAFETY: as promised.
    unsafe {
        Object::at(endpoint).with(
            #[inline(always)]
            |state, port| {
                let port = &mut state.ports[port];
                let kind = if tags.is_some() { FI_TAGGED } else { FI_MSG };
                let flags = flags.unwrap_or(port.rx.default_flags) & !FI_MSG | kind;
                let receive = port.prepare(buffer?, source, tags.unwrap_or((0, 0)), context, flags);
                let receive = receive.ok_or_else(|| unknown_address(source))?;
                match tags {
                    Some(_) => port.post_tagged(&mut state.reports, receive),
                    None => port.post_untagged(receive),
                }
            },
        )?;
        Ok(0)
    }
}

pub unsafe extern "C" fn recv(
    endpoint: *mut fid_ep,
    iov_base: Opaque,
    iov_len: usize,
    _: Opaque,
    source: fi_addr_t,
    context: Opaque,
) -> isize {
    // SAFETY: it asks the same of its caller.
    count(|| unsafe {
        post(endpoint, Ok(iovec { iov_base, iov_len }), source, None, context, None)
    })
}

pub unsafe extern "C" fn recvv(
    endpoint: *mut fid_ep,
    vector: *const iovec,
    _: *mut Opaque,
    len: usize,
    source: fi_addr_t,
    context: Opaque,
) -> isize {
    // SAFETY: they ask the same of their caller.
    count(|| unsafe { post(endpoint, only_buffer(vector, len), source, None, context, None) })
}

pub unsafe extern "C" fn recvmsg(
    endpoint: *mut fid_ep,
    message: *const fi_msg,
    flags: u64,
) -> isize {
    // SAFETY: the message is valid, and they ask the same of their caller.
    unsafe {
        let fi_msg { msg_iov, iov_count, addr, context, .. } = *message;
        let buffer = allow_flags(c"fi_recvmsg", flags, ALWAYS_ALLOWED | FI_MSG | FI_MULTI_RECV)
            .and_then(|()| only_buffer(msg_iov, iov_count));
        count(|| post(endpoint, buffer, addr, None, context, Some(flags)))
    }
}

pub unsafe extern "C" fn trecv(
    endpoint: *mut fid_ep,
    iov_base: Opaque,
    iov_len: usize,
    descriptor: Opaque,
    source: fi_addr_t,
    tag: u64,
    ignore: u64,
    context: Opaque,
) -> isize {
    let buffer = iovec { iov_base, iov_len };
    // SAFETY: the endpoint is open, and the buffer lasts until the receive's end is reported.
    unsafe {
        let deferred = Object::at(endpoint).if_serialized(|state, port| {
            let port = state.ports.get_mut(port)?;
            let flags = port.rx.default_flags & !FI_MSG | FI_TAGGED;
            port.defer(port.prepare(buffer, source, (tag, ignore), context, flags)?).then_some(())
        });
        match deferred {
            Some(()) => 0,
            None => {
                any_trecv(endpoint, iov_base, iov_len, descriptor, source, tag, ignore, context)
            }
        }
    }
}

#[inline(never)]
unsafe extern "C" fn any_trecv(
    endpoint: *mut fid_ep,
    iov_base: Opaque,
    iov_len: usize,
    _: Opaque,
    source: fi_addr_t,
    tag: u64,
    ignore: u64,
    context: Opaque,
) -> isize {
    let buffer = Ok(iovec { iov_base, iov_len });
    // SAFETY: it asks the same of its caller.
    count(|| unsafe { post(endpoint, buffer, source, Some((tag, ignore)), context, None) })
}

pub unsafe extern "C" fn trecvv(
    endpoint: *mut fid_ep,
    vector: *const iovec,
    _: *mut Opaque,
    len: usize,
    source: fi_addr_t,
    tag: u64,
    ignore: u64,
    context: Opaque,
) -> isize {
    // SAFETY: they ask the same of their caller.
    count(|| unsafe {
        post(endpoint, only_buffer(vector, len), source, Some((tag, ignore)), context, None)
    })
}

pub unsafe extern "C" fn trecvmsg(
    endpoint: *mut fid_ep,
    message: *const fi_msg_tagged,
    flags: u64,
) -> isize {
    // SAFETY: the message is valid, and they ask the same of their caller.
    unsafe {
        let fi_msg_tagged { msg_iov, iov_count, addr, tag, ignore, context, .. } = *message;
        if flags & (FI_PEEK | FI_CLAIM) != 0 {
            return count(|| peek_or_claim(Object::at(endpoint), &*message, flags).map(|()| 0));
        }
        let buffer = allow_flags(c"fi_trecvmsg", flags, ALWAYS_ALLOWED | FI_TAGGED)
            .and_then(|()| only_buffer(msg_iov, iov_count));
        count(|| post(endpoint, buffer, addr, Some((tag, ignore)), context, Some(flags)))
    }
}

/// # Safety
/// As for [`post`]. With `FI_CLAIM` the context must be an `fi_context`, which holds the claim.
unsafe fn peek_or_claim(endpoint: &Object<fid_ep>, message: &fi_msg_tagged, flags: u64) -> Result {
    let allowed = ALWAYS_ALLOWED | FI_TAGGED | FI_PEEK | FI_CLAIM | FI_DISCARD;
    allow_flags(c"fi_trecvmsg", flags, allowed)?;
    let fi_msg_tagged { msg_iov, iov_count, addr, tag, ignore, context, .. } = *message;
    let (is_peek, claim) = (flags & FI_PEEK != 0, context.cast::<Claim>());
    if flags & FI_CLAIM != 0 && claim.is_null() {
        return Err(FI_EINVAL);
    }
    // SAFETY: as promised.
    endpoint.with(|state, port| unsafe {
        let (port, reports) = (&mut state.ports[port], &mut state.reports);
        let has_buffer = flags & (FI_PEEK | FI_DISCARD) == 0;
        let buffer = only_buffer(msg_iov, if has_buffer { iov_count } else { 0 })?;
        // A claim is known by its context alone.
        let source = if is_peek { addr } else { FI_ADDR_UNSPEC };
        let receive = port.prepare(buffer, source, (tag, ignore), context, flags | FI_TAGGED);
        let receive = receive.ok_or_else(|| unknown_address(source))?;
        if !is_peek {
            return port.redeem(reports, receive, *claim, flags);
        }
        if let Some(found) = port.peek(reports, receive, flags)? {
            *claim = found;
        }
        Ok(())
    })
}
