//! Loaned buffers. They live in the header's objects, and need no hold on their endpoint.

use std::mem::{replace, take};
use std::ptr::null_mut;

use spinwire::op::{Loaned, Sending, Slot};
use spinwire::{Loan, Refused, Tag};

use crate::endpoint::Core;
use crate::failure::{attempt, fetch};
use crate::transfer::start;
use crate::types::{Parked, Status, duration};

/// `place` must be writable.
#[inline(always)]
unsafe fn store(place: *mut Parked, loaned: Loaned) {
    // SAFETY: as promised.
    unsafe {
        ((*place).data, (*place).len) = (loaned.bytes().as_ptr().cast_mut(), loaned.bytes().len());
        loaned.park(&raw mut (*place).held);
    }
}

/// Runs a call that takes the loan. Only a refusal puts it back, so a panic leaves it empty.
///
/// `loan` must be empty, or the one copy of what `store` wrote.
#[inline(always)]
unsafe fn send<T>(
    loan: &mut Parked,
    call: impl FnOnce(Loan) -> Result<T, Refused<Loan>>,
) -> spinwire::Result<T> {
    let (data, mut len) = (replace(&mut loan.data, null_mut()), take(&mut loan.len));
    // SAFETY: as promised.
    let sent = unsafe { Loaned::send_parked(&raw mut loan.held, &mut len, call) };
    sent.inspect_err(|_| (loan.data, loan.len) = (data, len))
}

#[inline(always)]
pub unsafe fn loan(core: &Core, len: usize, timeout: i64, out: *mut Parked) -> bool {
    attempt(|| {
        let loan = core.loan(len, duration(timeout))?;
        // SAFETY: the header's promise.
        unsafe { store(out, loan.into()) };
        Ok(())
    })
}

#[inline(always)]
pub unsafe fn send_loan(core: &Core, dest: u32, tag: u64, loan: &mut Parked, timeout: i64) -> bool {
    let call = |loan| core.send_loan(dest, tag, loan, duration(timeout));
    // SAFETY: the header keeps one copy of what `store` wrote, or zeroes.
    attempt(|| Ok(unsafe { send(loan, call) }?))
}

#[inline(always)]
pub unsafe fn isend_loan(core: &Core, dest: u32, tag: u64, loan: &mut Parked) -> u64 {
    let call = |loan| Sending::of_loan(core.raw(), dest, tag, loan, Slot::Reported).into_request();
    // SAFETY: as in `send_loan`.
    start(core, || unsafe { send(loan, call) })
}

#[inline(always)]
pub unsafe fn recv_loan(
    core: &Core,
    source: u32,
    tag: u64,
    ignore: u64,
    timeout: i64,
    message: *mut Parked,
    out: &mut Status,
) -> bool {
    fetch(out, || {
        let received = core.recv_loan(source, Tag::masked(tag, ignore), duration(timeout))?;
        let status = received.status().into();
        // SAFETY: the header's promise.
        unsafe { store(message, received.into()) };
        Ok(status)
    })
}

#[inline(always)]
pub unsafe fn give_back(loaned: &mut Parked) {
    attempt(|| {
        // SAFETY: as in `send_loan`.
        drop(unsafe { Loaned::unpark(&raw mut loaned.held) });
        Ok(())
    });
}
