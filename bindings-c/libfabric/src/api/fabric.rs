//! The fabric, and its event queues. No call here is asynchronous, so no event ever comes.

use std::ffi::{c_char, c_int, c_void};
use std::time::Duration;

use spinwire_fabric_abi::*;

use super::object::{allow_flags, allow_wait, closed_by, head, refusing, status, table};

static FABRIC: fi_ops = closed_by(free::<fid_fabric>);
static FABRIC_OPS: fi_ops_fabric =
    fi_ops_fabric { domain: Some(super::domain::open), eq_open: Some(open_events), ..refusing() };
static EVENTS: fi_ops = closed_by(free::<fid_eq>);
static EVENT_OPS: fi_ops_eq = fi_ops_eq {
    read: Some(read),
    readerr: Some(read_error),
    sread: Some(wait),
    strerror: Some(describe),
    ..refusing()
};

pub unsafe extern "C" fn open(
    _: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    context: *mut c_void,
) -> c_int {
    let fid = head(FI_CLASS_FABRIC, context, &FABRIC);
    let fabric = fid_fabric { fid, ops: table(&FABRIC_OPS), api_version: 0 };
    // SAFETY: `out` is writable.
    unsafe { *out = Box::into_raw(Box::new(fabric)) };
    0
}

unsafe extern "C" fn free<Head>(fid: *mut fid) -> c_int {
    // SAFETY: it was boxed with this type, and nothing of ours points to it.
    drop(unsafe { Box::from_raw(fid.cast::<Head>()) });
    0
}

unsafe extern "C" fn open_events(
    _: *mut fid_fabric,
    attr: *mut fi_eq_attr,
    out: *mut *mut fid_eq,
    context: *mut c_void,
) -> c_int {
    // SAFETY: `attr` is null or valid, and `out` is writable.
    status(|| unsafe {
        let attr = attr.as_ref().ok_or(FI_EINVAL)?;
        allow_flags(c"fi_eq_open", attr.flags, FI_AFFINITY)?;
        allow_wait(c"fi_eq_open", attr.wait_obj)?;
        let queue = fid_eq { fid: head(FI_CLASS_EQ, context, &EVENTS), ops: table(&EVENT_OPS) };
        *out = Box::into_raw(Box::new(queue));
        Ok(())
    })
}

const NO_EVENT: isize = -(FI_EAGAIN as isize);

extern "C" fn read(_: *mut fid_eq, _: *mut u32, _: *mut c_void, _: usize, _: u64) -> isize {
    NO_EVENT
}

extern "C" fn read_error(_: *mut fid_eq, _: *mut fi_eq_err_entry, _: u64) -> isize {
    NO_EVENT
}

extern "C" fn wait(
    _: *mut fid_eq,
    _: *mut u32,
    _: *mut c_void,
    _: usize,
    milliseconds: c_int,
    _: u64,
) -> isize {
    std::thread::sleep(u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis));
    NO_EVENT
}

unsafe extern "C" fn describe(
    _: *mut fid_eq,
    code: c_int,
    data: *const c_void,
    buffer: *mut c_char,
    len: usize,
) -> *const c_char {
    // SAFETY: it asks the same of its caller, and ignores the queue.
    unsafe { super::queue::describe(std::ptr::null_mut(), code, data, buffer, len) }
}
