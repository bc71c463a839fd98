//! `fi_cntr_*`.

use std::ffi::{c_int, c_void};

use spinwire_fabric_abi::*;

use super::object::{Object, allow_flags, allow_wait, closed_by, head, refusing, status, table};
use crate::library::refuse;
use crate::state::{Counter, State};

static BASE: fi_ops = closed_by(close);
static OPS: fi_ops_cntr = fi_ops_cntr {
    read: Some(read::<false>),
    readerr: Some(read::<true>),
    add: Some(change::<false, true>),
    set: Some(change::<false, false>),
    adderr: Some(change::<true, true>),
    seterr: Some(change::<true, false>),
    wait: Some(wait),
    ..refusing()
};

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_cntr_attr,
    out: *mut *mut fid_cntr,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the domain is open, `attr` is null or valid, and `out` is writable.
    status(|| unsafe {
        let (domain, attr) = (Object::at(domain), attr.as_ref().ok_or(FI_EINVAL)?);
        allow_flags(c"fi_cntr_open", attr.flags, 0)?;
        allow_wait(c"fi_cntr_open", attr.wait_obj)?;
        if attr.events != FI_CNTR_EVENTS_COMP {
            let why = format_args!("events must be FI_CNTR_EVENTS_COMP");
            return Err(refuse(FI_ENOSYS, c"fi_cntr_open", why));
        }
        let index = domain.control(|state, _| state.reports.counters.insert(Counter::default()));
        let counter = fid_cntr { fid: head(FI_CLASS_CNTR, context, &BASE), ops: table(&OPS) };
        *out = Object::create(counter, &domain.domain, index);
        Ok(())
    })
}

unsafe extern "C" fn close(fid: *mut fid) -> c_int {
    // SAFETY: this table is a counter's.
    unsafe {
        Object::<fid_cntr>::close(fid, |state, counter| {
            if state.uses_counter(counter) {
                return Err(FI_EBUSY);
            }
            state.reports.counters.remove(counter).map(drop).ok_or(FI_EINVAL)
        })
    }
}

fn value(state: &mut State, counter: usize, of_errors: bool) -> &mut u64 {
    let counter = &mut state.reports.counters[counter];
    if of_errors { &mut counter.errors } else { &mut counter.successes }
}

unsafe extern "C" fn read<const ERRORS: bool>(counter: *mut fid_cntr) -> u64 {
    // SAFETY: the counter is open.
    let (counter, mut found) = (unsafe { Object::at(counter) }, 0);
    status(|| {
        counter.with(|state, counter| {
            state.progress();
            found = *value(state, counter, ERRORS);
            Ok(())
        })
    });
    found
}

unsafe extern "C" fn change<const ERRORS: bool, const ADDS: bool>(
    counter: *mut fid_cntr,
    amount: u64,
) -> c_int {
    // SAFETY: the counter is open.
    let counter = unsafe { Object::at(counter) };
    status(|| {
        counter.with(|state, counter| {
            let value = value(state, counter, ERRORS);
            *value = if ADDS { value.wrapping_add(amount) } else { amount };
            Ok(())
        })
    })
}

unsafe extern "C" fn wait(counter: *mut fid_cntr, threshold: u64, milliseconds: c_int) -> c_int {
    // SAFETY: the counter is open.
    let (counter, mut errors_before) = (unsafe { Object::at(counter) }, None);
    status(|| {
        let ended = counter.wait(milliseconds, |state, counter| {
            let before = *errors_before.get_or_insert(*value(state, counter, true));
            state.progress();
            let Counter { successes, errors } = state.reports.counters[counter];
            if successes >= threshold {
                return Some(Ok(()));
            }
            (errors != before).then_some(Err(FI_EAVAIL))
        });
        ended.unwrap_or(Err(FI_ETIMEDOUT))
    })
}
