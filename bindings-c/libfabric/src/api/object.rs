//! What every object has in common: the way from its `fid` to the domain's state, and back to C.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use spinwire_fabric_abi::*;

use crate::Result;
use crate::library::refuse;
use crate::state::{Regions, State};

pub struct Domain {
    /// The version of libfabric that the caller was written for.
    pub api: u32,
    /// Under `FI_THREAD_DOMAIN` the caller keeps threads apart, and transfers take no lock.
    is_serialized: bool,
    lock: Mutex<()>,
    state: UnsafeCell<State>,
}

// SAFETY: the pointers in the state are the caller's, and any of its threads may use them.
unsafe impl Send for Domain {}
// SAFETY: one thread at a time reaches the state, by the lock or by the caller's promise.
unsafe impl Sync for Domain {}

impl Domain {
    pub fn new(api: u32, threading: u32, regions: Regions) -> Arc<Self> {
        let is_serialized = threading == FI_THREAD_DOMAIN;
        Arc::new(Self {
            api,
            is_serialized,
            lock: Mutex::new(()),
            state: State::new(regions).into(),
        })
    }

    #[inline(never)]
    fn lock(&self) -> MutexGuard<'_, ()> {
        self.lock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What libfabric's `fid_*` pointers point to.
#[repr(C)]
pub struct Object<Head> {
    head: Head,
    pub domain: Arc<Domain>,
    /// Its place in the state's table for its kind.
    pub index: usize,
    /// Outside the state, since another thread raises it under any threading model.
    pub is_signalled: AtomicBool,
}

impl<Head> Object<Head> {
    pub fn create(head: Head, domain: &Arc<Domain>, index: usize) -> *mut Head {
        let is_signalled = AtomicBool::new(false);
        Box::into_raw(Box::new(Self { head, domain: domain.clone(), index, is_signalled })).cast()
    }

    /// # Safety
    /// `head` must come from [`Self::create`], and stay open while the result is in use.
    #[inline(always)]
    pub unsafe fn at<'a>(head: *mut Head) -> &'a Self {
        // SAFETY: the head is the first field.
        unsafe { &*head.cast() }
    }

    /// For transfers and completions.
    #[inline(always)]
    pub fn with<T>(&self, act: impl FnOnce(&mut State, usize) -> T) -> T {
        let _lock = (!self.domain.is_serialized).then(|| self.domain.lock());
        // SAFETY: no other thread is in this domain, and `act` enters it no second time.
        act(unsafe { &mut *self.domain.state.get() }, self.index)
    }

    /// [`with`](Self::with) for a shortcut that cannot panic, if it needs no lock.
    #[inline(always)]
    pub fn if_serialized<T>(&self, act: impl FnOnce(&mut State, usize) -> Option<T>) -> Option<T> {
        self.domain.is_serialized.then_some(())?;
        // SAFETY: the caller keeps other threads out of this domain, and `act` enters it no second time.
        act(unsafe { &mut *self.domain.state.get() }, self.index)
    }

    /// For the other calls, which threads may make at once under any threading model. Under
    /// `FI_THREAD_DOMAIN` the caller still keeps them apart from transfers.
    pub fn control<T>(&self, act: impl FnOnce(&mut State, usize) -> T) -> T {
        let _lock = self.domain.is_serialized.then(|| self.domain.lock());
        self.with(act)
    }

    /// Tries until there is a result, or for `milliseconds` unless that is negative. Other threads
    /// get in between tries.
    pub fn wait<T>(
        &self,
        milliseconds: c_int,
        mut attempt: impl FnMut(&mut State, usize) -> Option<T>,
    ) -> Option<T> {
        let limit = u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis);
        let started = Instant::now();
        loop {
            let (found, waited) = (self.with(&mut attempt), started.elapsed());
            if found.is_some() || waited >= limit {
                return found;
            }
            match waited.as_micros() {
                ..50 => std::hint::spin_loop(),
                50..2000 => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(200)),
            }
        }
    }

    /// Frees the object, if `release` takes it out of the state.
    ///
    /// # Safety
    /// `fid` must be that of an open object with this head.
    pub unsafe fn close(fid: *mut fid, release: impl FnOnce(&mut State, usize) -> Result) -> c_int {
        // SAFETY: `create` boxed it, and the caller uses it no more once it is closed.
        status(|| unsafe {
            Self::at(fid.cast()).control(release)?;
            drop(Box::from_raw(fid.cast::<Self>()));
            Ok(())
        })
    }
}

pub const fn head(class: usize, context: *mut c_void, ops: &'static fi_ops) -> fid {
    fid { fclass: class, context, ops: table(ops) }
}

/// libfabric declares its tables as writable, and never writes to them.
pub const fn table<T>(ops: &'static T) -> *mut T {
    std::ptr::from_ref(ops).cast_mut()
}

/// Runs a call that gives a count. No panic leaves it.
#[inline(always)]
pub fn count(call: impl FnOnce() -> Result<usize>) -> isize {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(count)) => count as isize,
        Ok(Err(code)) => -(code as isize),
        Err(_) => -(FI_EOTHER as isize),
    }
}

/// Runs a call that gives 0 for success.
pub fn status(call: impl FnOnce() -> Result) -> c_int {
    count(|| call().map(|()| 0)) as c_int
}

#[inline(always)]
pub fn allow_flags(call: &CStr, flags: u64, allowed: u64) -> Result {
    match flags & !allowed {
        0 => Ok(()),
        others => Err(refuse_flags(call, others)),
    }
}

#[cold]
fn refuse_flags(call: &CStr, flags: u64) -> c_int {
    refuse(FI_EBADFLAGS, call, format_args!("the flags {flags:#x} are not offered"))
}

pub fn allow_wait(call: &CStr, wait_obj: u32) -> Result {
    if matches!(wait_obj, FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_YIELD) {
        return Ok(());
    }
    let why = format_args!("wait_obj must be FI_WAIT_NONE, FI_WAIT_UNSPEC or FI_WAIT_YIELD");
    Err(refuse(FI_ENOSYS, call, why))
}

/// Copies as much of `text` as fits, with a final zero.
///
/// # Safety
/// `buffer` must be null or have `len` bytes.
pub unsafe fn write_text(text: &[u8], buffer: *mut c_char, len: usize) {
    if !buffer.is_null() && len > 0 {
        let len = text.len().min(len - 1);
        // SAFETY: it has room for these and one more.
        unsafe {
            buffer.copy_from(text.as_ptr().cast(), len);
            buffer.add(len).write(0);
        }
    }
}

/// A table for calls that are not offered. libfabric calls most entries without looking.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Refusals(usize, [extern "C" fn() -> isize; 15]);

extern "C" fn not_offered() -> isize {
    -(FI_ENOSYS as isize)
}

pub static REFUSALS: Refusals = Refusals(size_of::<Refusals>(), [not_offered; 15]);

/// One of libfabric's tables, with every call refused.
pub const fn refusing<Table: Copy>() -> Table {
    union Cast<Table: Copy> {
        refusals: Refusals,
        table: Table,
    }
    assert!(size_of::<Table>() <= size_of::<Refusals>());
    // SAFETY: a table is its size and then functions. C lets a function ignore its arguments, and
    // an `int` result is the low half of ours.
    unsafe { Cast { refusals: Refusals(size_of::<Table>(), [not_offered; 15]) }.table }
}

/// The calls that every object has. A null `tostr` is skipped.
pub const fn closed_by(close: unsafe extern "C" fn(*mut fid) -> c_int) -> fi_ops {
    fi_ops { close: Some(close), tostr: None, ..refusing() }
}
