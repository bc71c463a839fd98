//! `fi_eq_*`. No call here is asynchronous, so the only events are those that the caller writes.

use std::collections::VecDeque;
use std::ffi::{c_char, c_int, c_void};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use spinwire_fabric_abi::*;

use super::arguments::entries;
use super::fabric::free;
use super::object::{allow_flags, allow_wait, closed_by, count, head, refusing, status, table};

static BASE: fi_ops = closed_by(free::<Events>);

static OPS: fi_ops_eq = fi_ops_eq {
    read: Some(read),
    readerr: Some(read_error),
    write: Some(write),
    sread: Some(wait),
    strerror: Some(describe),
    ..refusing()
};

#[repr(C)]
struct Events {
    head: fid_eq,
    written: Mutex<VecDeque<(u32, Vec<u8>)>>,
    has_grown: Condvar,
}

impl Events {
    fn lock(&self) -> MutexGuard<'_, VecDeque<(u32, Vec<u8>)>> {
        self.written.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub unsafe extern "C" fn open(
    _: *mut fid_fabric,
    attr: *mut fi_eq_attr,
    out: *mut *mut fid_eq,
    context: *mut c_void,
) -> c_int {
    // SAFETY: `attr` is null or valid, and `out` is writable.
    status(|| unsafe {
        let attr = attr.as_ref().ok_or(FI_EINVAL)?;
        allow_flags(c"fi_eq_open", attr.flags, FI_AFFINITY | FI_WRITE)?;
        allow_wait(c"fi_eq_open", attr.wait_obj)?;
        let head = fid_eq { fid: head(FI_CLASS_EQ, context, &BASE), ops: table(&OPS) };
        let events = Events { head, written: Mutex::default(), has_grown: Condvar::new() };
        *out = Box::into_raw(Box::new(events)).cast();
        Ok(())
    })
}

unsafe extern "C" fn write(
    queue: *mut fid_eq,
    event: u32,
    bytes: *const c_void,
    len: usize,
    flags: u64,
) -> isize {
    // SAFETY: the queue is open, and `bytes` has this length.
    count(|| unsafe {
        allow_flags(c"fi_eq_write", flags, 0)?;
        let events = &*queue.cast::<Events>();
        events.lock().push_back((event, entries(bytes.cast(), len).to_vec()));
        events.has_grown.notify_all();
        Ok(len)
    })
}

unsafe extern "C" fn read(
    queue: *mut fid_eq,
    event: *mut u32,
    out: *mut c_void,
    room: usize,
    flags: u64,
) -> isize {
    // SAFETY: it asks the same of its caller.
    unsafe { wait(queue, event, out, room, 0, flags) }
}

unsafe extern "C" fn wait(
    queue: *mut fid_eq,
    event: *mut u32,
    out: *mut c_void,
    room: usize,
    milliseconds: c_int,
    flags: u64,
) -> isize {
    // SAFETY: the queue is open, `event` is null or writable, and `out` has the room.
    count(|| unsafe {
        let events = &*queue.cast::<Events>();
        let limit = u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis);
        let waited = events.has_grown.wait_timeout_while(events.lock(), limit, |it| it.is_empty());
        let (mut written, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let (kind, bytes) = written.front().ok_or(FI_EAGAIN)?;
        let len = Some(bytes.len()).filter(|&len| len <= room).ok_or(FI_ETOOSMALL)?;
        out.copy_from(bytes.as_ptr().cast(), len);
        event.as_mut().into_iter().for_each(|event| *event = *kind);
        if flags & FI_PEEK == 0 {
            written.pop_front();
        }
        Ok(len)
    })
}

extern "C" fn read_error(_: *mut fid_eq, _: *mut fi_eq_err_entry, _: u64) -> isize {
    -(FI_EAGAIN as isize)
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
