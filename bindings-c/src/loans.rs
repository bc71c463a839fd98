//! Loaned buffers.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use spinwire::op::{Loaned, Sending, Slot};
use spinwire::{Loan, Refused, Tag};

use crate::arguments::{Optional, Output, timeout};
use crate::codes::SPW_OK;
use crate::endpoint::{endpoint, spw_endpoint};
use crate::failure::{Failure, Result, guard};
use crate::types::{spw_request, spw_status};

/// A buffer from `spw_loan`, or a message from `spw_recv_loan`. All zeroes is none.
///
/// It may be moved to another struct. As with `free`, only one copy may be sent or given back.
#[repr(C)]
pub struct spw_loaned {
    /// The bytes, aligned to 64. Those of a message must not be written. Leave the pointer as it is.
    pub data: *mut c_void,
    /// Their number. Lower it to send fewer.
    pub len: usize,
    /// The library's.
    pub seal: usize,
    /// The library's.
    pub reserved: [u64; 8],
}

impl spw_loaned {
    /// Tells a struct that we filled in from one that holds a pointer of the caller's, or garbage.
    #[inline(always)]
    fn seal_for(data: *mut c_void) -> usize {
        data.addr().wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    #[inline(always)]
    fn check(&self) -> Result<()> {
        if self.seal == Self::seal_for(self.data) && self.data.is_null() == (self.reserved[0] == 0)
        {
            return Ok(());
        }
        Err(Failure::invalid(format_args!(
            "the struct is not as spw_loan or spw_recv_loan left it; do not change its `data`, and \
             send memory of your own with spw_send"
        )))
    }

    #[inline(always)]
    fn forget_bytes(&mut self) {
        (self.data, self.len, self.seal) = (null_mut(), 0, 0);
    }
}

/// The caller's promise must make `place` writable.
#[inline(always)]
unsafe fn store(place: *mut spw_loaned, loaned: Loaned) {
    // SAFETY: as promised.
    unsafe {
        ((*place).data, (*place).len) = (loaned.bytes().as_ptr() as _, loaned.bytes().len());
        (*place).seal = spw_loaned::seal_for((*place).data);
        loaned.park(&raw mut (*place).reserved);
    }
}

/// Runs a call that takes the loan in `place`. If the call fails, the loan stays there.
#[inline(always)]
unsafe fn send<T>(
    place: *mut spw_loaned,
    call: impl FnOnce(Loan) -> std::result::Result<T, Refused<Loan>>,
) -> Result<T> {
    // SAFETY: the caller's promise.
    let place = unsafe { place.as_mut() }.ok_or_else(|| Failure::null("loan"))?;
    place.check()?;
    // SAFETY: it is empty or from `store`, and the caller uses only one copy.
    let sent = unsafe { Loaned::send_parked(&raw mut place.reserved, &mut place.len, call) }?;
    place.forget_bytes();
    Ok(sent)
}

/// Takes a buffer of `len` bytes from the endpoint's pool, to fill and send.
///
/// If the pool has no room, it waits for earlier loans to come back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_loan(
    ep: *mut spw_endpoint,
    len: usize,
    timeout_ns: i64,
    out: *mut spw_loaned,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        Output::required(out, "out")?;
        store(out, endpoint(ep)?.loan(len, timeout(timeout_ns)?)?.into());
        Ok(SPW_OK)
    })
}

/// Sends a buffer from `spw_loan`, and empties `loan`. After an error it is still yours.
///
/// Over shared memory nothing is copied, and it does not wait for the receive. Elsewhere it is like
/// `spw_send`. Any receive can take the message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_send_loan(
    ep: *mut spw_endpoint,
    dest: u32,
    tag: u64,
    loan: *mut spw_loaned,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        let (ep, timeout) = (endpoint(ep)?, timeout(timeout_ns)?);
        send(loan, |loan| ep.send_loan(dest, tag, loan, timeout)).map(|()| SPW_OK)
    })
}

/// Starts a `spw_send_loan`. However the request ends, the buffer goes back to the pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_isend_loan(
    ep: *mut spw_endpoint,
    dest: u32,
    tag: u64,
    loan: *mut spw_loaned,
    out: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        let (ep, out) = (endpoint(ep)?, Output::required(out, "out")?);
        out.set(
            send(loan, |loan| {
                Sending::of_loan(ep.raw(), dest, tag, loan, Slot::Reported).into_request()
            })?
            .to_bits(),
        )
    })
}

/// Like `spw_recv`, but gives a message of any length where it lies. End with `spw_give_back`.
///
/// That is in its sender's pool if it was lent over shared memory, and otherwise in ours.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_recv_loan(
    ep: *mut spw_endpoint,
    source: u32,
    tag: u64,
    ignore: u64,
    timeout_ns: i64,
    message: *mut spw_loaned,
    out: *mut spw_status,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        let (ep, out, _) =
            (endpoint(ep)?, Optional::new(out), Output::required(message, "message")?);
        let received = ep.recv_loan(source, Tag::masked(tag, ignore), timeout(timeout_ns)?);
        out.ended(received.map(|received| {
            let status = received.status();
            store(message, received.into());
            status
        }))
    })
}

/// Gives back a message or an unsent buffer, and empties `loaned`. NULL and none are ignored.
///
/// Any thread may call it, before or after the endpoint's end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_give_back(loaned: *mut spw_loaned) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let Some(place) = (unsafe { loaned.as_mut() }) else { return Ok(SPW_OK) };
        place.check()?;
        // SAFETY: it is empty or from `store`, and the caller uses only one copy.
        drop(unsafe { Loaned::unpark(&raw mut place.reserved) });
        place.forget_bytes();
        Ok(SPW_OK)
    })
}
