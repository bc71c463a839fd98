//! `fi_cq_*`.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Release};

use spinwire_fabric_abi::*;

use super::object::{
    Object, allow_flags, allow_wait, closed_by, count, head, refusing, status, table, write_text,
};
use crate::Result;
use crate::state::{Entry, Queue, State};

const LEAST_SIZE: usize = 1024;

static BASE: fi_ops = closed_by(close);
static OPS: fi_ops_cq = fi_ops_cq {
    read: Some(read),
    readfrom: Some(read_from),
    readerr: Some(read_error),
    sread: Some(wait),
    sreadfrom: Some(wait_from),
    signal: Some(signal),
    strerror: Some(describe),
    ..refusing()
};

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_cq_attr,
    out: *mut *mut fid_cq,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the domain is open, `attr` is null or valid, and `out` is writable.
    status(|| unsafe {
        let (domain, attr) = (Object::at(domain), attr.as_mut().ok_or(FI_EINVAL)?);
        allow_flags(c"fi_cq_open", attr.flags, FI_AFFINITY)?;
        allow_wait(c"fi_cq_open", attr.wait_obj)?;
        if attr.format == FI_CQ_FORMAT_UNSPEC {
            attr.format = FI_CQ_FORMAT_CONTEXT;
        }
        let stride = match attr.format {
            FI_CQ_FORMAT_CONTEXT => size_of::<fi_cq_entry>(),
            FI_CQ_FORMAT_MSG => size_of::<fi_cq_msg_entry>(),
            FI_CQ_FORMAT_DATA => size_of::<fi_cq_data_entry>(),
            FI_CQ_FORMAT_TAGGED => size_of::<fi_cq_tagged_entry>(),
            _ => return Err(FI_EINVAL),
        };
        let mut queue = Queue { stride, ..Queue::default() };
        queue.entries.try_reserve(attr.size.max(LEAST_SIZE)).map_err(|_| FI_ENOMEM)?;
        let index = domain.control(|state, _| state.reports.queues.insert(queue));
        let queue = fid_cq { fid: head(FI_CLASS_CQ, context, &BASE), ops: table(&OPS) };
        *out = Object::create(queue, &domain.domain, index);
        Ok(())
    })
}

unsafe extern "C" fn close(fid: *mut fid) -> c_int {
    // SAFETY: this table is a queue's.
    unsafe {
        Object::<fid_cq>::close(fid, |state, queue| {
            if state.sides().any(|side| side.queue == Some(queue)) {
                return Err(FI_EBUSY);
            }
            state.reports.queues.remove(queue).map(drop).ok_or(FI_EINVAL)
        })
    }
}

/// Makes progress, and moves entries to the caller, up to the first error.
///
/// # Safety
/// `out` must have room for `room` entries in the queue's format.
#[inline(always)]
unsafe fn take(state: &mut State, queue: usize, out: *mut c_void, room: usize) -> Result<usize> {
    // SAFETY: they ask the same of their caller.
    unsafe {
        match state.take_deferred(queue, out, room) {
            Some(taken) => Ok(taken),
            None => take_queued(state, queue, out, room),
        }
    }
}

/// # Safety
/// As for [`take`].
#[inline(never)]
unsafe fn take_queued(
    state: &mut State,
    queue: usize,
    out: *mut c_void,
    room: usize,
) -> Result<usize> {
    loop {
        state.progress();
        let is_empty = state.reports.queues[queue].entries.is_empty();
        if !(is_empty && state.ports.iter_mut().any(|port| port.await_message())) {
            break;
        }
    }
    let Queue { entries, stride, .. } = &mut state.reports.queues[queue];
    if entries.front().ok_or(FI_EAGAIN)?.error != 0 {
        return Err(FI_EAVAIL);
    }
    let mut taken = 0;
    while taken < room
        && let Some(Entry { fields, error: 0, .. }) = entries.front()
    {
        // SAFETY: there is room for this one, and each format is a prefix of the tagged one.
        unsafe {
            match *stride == size_of::<fi_cq_tagged_entry>() {
                true => out.cast::<fi_cq_tagged_entry>().add(taken).write(*fields),
                false => out.add(taken * *stride).copy_from((&raw const *fields).cast(), *stride),
            }
        }
        entries.pop_front();
        taken += 1;
    }
    if entries.is_empty() {
        // Starting again from the front keeps the same few lines in the cache.
        entries.clear();
    }
    Ok(taken)
}

unsafe extern "C" fn read(queue: *mut fid_cq, out: *mut c_void, room: usize) -> isize {
    count(
        #[inline(always)]
        // SAFETY: the queue is open, and `out` has the room.
        || unsafe {
            Object::at(queue).with(
                #[inline(always)]
                |state, queue| take(state, queue, out, room),
            )
        },
    )
}

/// `FI_SOURCE` is not offered.
///
/// # Safety
/// `sources` must have room for `taken` entries.
unsafe fn without_sources(taken: isize, sources: *mut fi_addr_t) -> isize {
    // SAFETY: as promised.
    (0..taken).for_each(|at| unsafe { *sources.offset(at) = FI_ADDR_NOTAVAIL });
    taken
}

unsafe extern "C" fn read_from(
    queue: *mut fid_cq,
    out: *mut c_void,
    room: usize,
    sources: *mut fi_addr_t,
) -> isize {
    // SAFETY: `out` and `sources` have the room.
    unsafe { without_sources(read(queue, out, room), sources) }
}

unsafe extern "C" fn wait(
    queue: *mut fid_cq,
    out: *mut c_void,
    room: usize,
    _: *const c_void,
    milliseconds: c_int,
) -> isize {
    // SAFETY: the queue is open, and `out` has the room.
    count(|| unsafe {
        let object = Object::at(queue);
        let taken = object.wait(milliseconds, |state, queue| {
            let taken = take(state, queue, out, room);
            // Pairs with `signal`, so that the woken thread sees what came before it.
            (taken != Err(FI_EAGAIN) || object.is_signalled.swap(false, Acquire)).then_some(taken)
        });
        taken.unwrap_or(Err(FI_EAGAIN))
    })
}

unsafe extern "C" fn wait_from(
    queue: *mut fid_cq,
    out: *mut c_void,
    room: usize,
    sources: *mut fi_addr_t,
    condition: *const c_void,
    milliseconds: c_int,
) -> isize {
    // SAFETY: `out` and `sources` have the room.
    unsafe { without_sources(wait(queue, out, room, condition, milliseconds), sources) }
}

unsafe extern "C" fn signal(queue: *mut fid_cq) -> c_int {
    // SAFETY: the queue is open.
    unsafe { Object::at(queue) }.is_signalled.store(true, Release);
    0
}

unsafe extern "C" fn read_error(queue: *mut fid_cq, out: *mut fi_cq_err_entry, _: u64) -> isize {
    // SAFETY: the queue is open, and `out` is writable.
    count(|| unsafe {
        let Entry { fields, overflow, error } = Object::at(queue).with(|state, queue| {
            let entries = &mut state.reports.queues[queue].entries;
            let failure = entries.front().copied().filter(|entry| entry.error != 0);
            failure.inspect(|_| _ = entries.pop_front()).ok_or(FI_EAGAIN)
        })?;
        out.cast::<fi_cq_tagged_entry>().write(fields);
        ((*out).olen, (*out).err, (*out).prov_errno) = (overflow, error, error);
        // The entry has grown with the versions: by `err_data_size`, and then by `src_addr`.
        let api = Object::at(queue).domain.api;
        if api < version(1, 5) || (&raw mut (*out).err_data_size).replace(0) == 0 {
            (*out).err_data = std::ptr::null_mut();
        }
        if api >= version(1, 20) {
            out.add(1).cast::<fi_addr_t>().write(FI_ADDR_NOTAVAIL);
        }
        Ok(1)
    })
}

pub unsafe extern "C" fn describe(
    _: *mut fid_cq,
    code: c_int,
    _: *const c_void,
    buffer: *mut c_char,
    len: usize,
) -> *const c_char {
    let words = match code {
        FI_ETRUNC => c"the message is longer than the buffer; peek for its length first",
        FI_ECANCELED => c"the operation was cancelled, and had no effect",
        FI_ENOMSG => c"no message matches",
        FI_ECONNRESET => c"the peer is gone or cannot be reached; FI_LOG_LEVEL=warn says why",
        FI_EKEYREJECTED => c"the peer has no open region with that key",
        FI_EACCES => c"the access passes the region's bounds, or its rights do not allow it",
        FI_EINVAL => c"an atomic's address must be a multiple of its size",
        FI_EIO => c"the sender withdrew the matched message; receive again",
        _ => c"not an error of the spinwire provider",
    };
    // SAFETY: `buffer` is null or has `len` bytes.
    unsafe { write_text(words.to_bytes(), buffer, len) };
    words.as_ptr()
}
