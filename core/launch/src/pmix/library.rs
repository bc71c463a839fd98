//! libpmix, loaded at run time, behind safe calls.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::mpsc::{Receiver, Sender, channel};

use super::abi::{self, Bytes, Data, Info, Process, Status, Value};
use crate::loaded;

const NAME: &CStr = c"libpmix.so.2";

pub struct Library {
    init: abi::Init,
    finalize: abi::Finalize,
    put: abi::Put,
    commit: abi::Commit,
    fence: abi::FenceLater,
    get: abi::Get,
    get_later: abi::GetLater,
    error_string: abi::ErrorString,
}

pub enum Datum {
    Number(u32),
    Bytes(Vec<u8>),
    Other,
}

/// What a non-blocking call uses until it calls back. If it never does, this is never freed.
struct Call {
    process: Process,
    key: CString,
    info: Info,
    outcome: Sender<Status>,
}

impl Library {
    /// It is never unloaded.
    pub fn load() -> Result<Self, String> {
        // A server takes one client for each rank, so we must share an MPI's copy.
        let loaded = open(NAME, libc::RTLD_NOLOAD);
        // Open MPI 5 fails unless it is the first to initialise PMIx, and 4 may have a private copy.
        if let Some(mpi) = loaded::mpi()
            && !loaded.as_ref().is_ok_and(|&handle| is_initialised(handle))
        {
            return Err(format!("{mpi} is loaded, and has not initialised a shared PMIx"));
        }
        let handle = loaded.or_else(|_| {
            // Open MPI 5 keeps its copy off the loader's path.
            let directory = std::env::var_os("OMPI_LIBDIR_LOC").filter(|path| !path.is_empty());
            let beside = directory.map(|path| Path::new(&path).join(&*NAME.to_string_lossy()));
            let beside =
                beside.and_then(|path| CString::new(path.into_os_string().into_vec()).ok());
            beside.and_then(|path| open(&path, 0).ok()).map_or_else(|| open(NAME, 0), Ok)
        })?;
        // SAFETY: each field has the type that the PMIx standard gives the function.
        unsafe {
            Ok(Self {
                init: symbol(handle, c"PMIx_Init")?,
                finalize: symbol(handle, c"PMIx_Finalize")?,
                put: symbol(handle, c"PMIx_Put")?,
                commit: symbol(handle, c"PMIx_Commit")?,
                fence: symbol(handle, c"PMIx_Fence_nb")?,
                get: symbol(handle, c"PMIx_Get")?,
                get_later: symbol(handle, c"PMIx_Get_nb")?,
                error_string: symbol(handle, c"PMIx_Error_string")?,
            })
        }
    }

    /// PMIx counts these against [`finalize`](Self::finalize), so an MPI may make its own.
    pub fn init(&self) -> Result<Process, Status> {
        let mut own = Process { namespace: [0; 256], rank: 0 };
        // SAFETY: it fills `own`.
        check(unsafe { (self.init)(&mut own, null(), 0) }).map(|()| own)
    }

    pub fn finalize(&self) {
        // SAFETY: it takes no data.
        unsafe { (self.finalize)(null(), 0) };
    }

    pub fn publish(&self, key: &CStr, block: &[u8]) -> Result<(), Status> {
        let mut value = Value { kind: abi::BYTE_OBJECT, data: Data { whole: [0; 3] } };
        value.data.bytes = Bytes { start: block.as_ptr().cast_mut(), len: block.len() };
        // SAFETY: it only reads the value, and copies it before it returns.
        check(unsafe { (self.put)(abi::GLOBAL, key.as_ptr(), &mut value) })?;
        // SAFETY: it takes no data.
        check(unsafe { (self.commit)() })
    }

    pub fn get(&self, process: &Process, key: &CStr) -> Result<Datum, Status> {
        let mut value = null_mut();
        // SAFETY: it reads the process and the key, and sets `value`.
        check(unsafe { (self.get)(process, key.as_ptr(), null(), 0, &mut value) })?;
        // SAFETY: the value is ours, `kind` names its member, and both parts come from `malloc`.
        unsafe {
            let Some(Value { kind, data }) = value.as_ref() else { return Ok(Datum::Other) };
            let datum = match *kind {
                abi::UINT32 => Datum::Number(data.uint32),
                abi::BYTE_OBJECT if !data.bytes.start.is_null() => {
                    let copy =
                        std::slice::from_raw_parts(data.bytes.start, data.bytes.len).to_vec();
                    libc::free(data.bytes.start.cast());
                    Datum::Bytes(copy)
                }
                _ => Datum::Other,
            };
            libc::free(value.cast());
            Ok(datum)
        }
    }

    /// Starts a fence that collects what was published.
    pub fn start_fence(&self, job: &Process) -> Receiver<Status> {
        // SAFETY: the call's parts live until `on_done` frees them.
        start(job, c"", |call| unsafe {
            (self.fence)(&(*call).process, 1, &(*call).info, 1, on_done, call.cast())
        })
    }

    /// Starts asking whether a process has published a key.
    pub fn start_get(&self, process: &Process, key: &CStr) -> Receiver<Status> {
        // SAFETY: the call's parts live until `on_value` frees them.
        start(process, key, |call| unsafe {
            let key = (*call).key.as_ptr();
            (self.get_later)(&(*call).process, key, null(), 0, on_value, call.cast())
        })
    }

    pub fn describe(&self, status: Status) -> String {
        // SAFETY: it gives static text for any number.
        let name = unsafe { CStr::from_ptr((self.error_string)(status)) };
        format!("{} ({status})", name.to_string_lossy())
    }
}

fn is_initialised(handle: *mut c_void) -> bool {
    // SAFETY: that is the function's type, and it may be called at any time.
    unsafe { symbol::<abi::Initialized>(handle, c"PMIx_Initialized").is_ok_and(|ask| ask() != 0) }
}

fn start(
    process: &Process,
    key: &CStr,
    begin: impl FnOnce(*mut Call) -> Status,
) -> Receiver<Status> {
    let value = Value { kind: abi::BOOL, data: Data { whole: [0; 3] } };
    let mut info = Info { key: [0; 512], flags: 0, value };
    info.value.data.flag = true;
    info.key[..abi::COLLECT_DATA.count_bytes()].copy_from_slice(abi::COLLECT_DATA.to_bytes());
    let (outcome, receiver) = channel();
    let call = Box::into_raw(Box::new(Call { process: *process, key: key.into(), info, outcome }));
    match begin(call) {
        abi::SUCCESS => {}
        // SAFETY: after any other result PMIx does not call back.
        status => unsafe { on_done(status, call.cast()) },
    }
    receiver
}

unsafe extern "C" fn on_done(status: Status, call: *mut c_void) {
    // SAFETY: it comes from `start`, and is handed back once.
    let call = unsafe { Box::from_raw(call.cast::<Call>()) };
    _ = call.outcome.send(if status == abi::OPERATION_SUCCEEDED { abi::SUCCESS } else { status });
}

unsafe extern "C" fn on_value(status: Status, _: *mut Value, call: *mut c_void) {
    // SAFETY: as there. The value stays PMIx's. So does the key, which it may yet compare.
    unsafe {
        std::mem::forget(std::mem::take(&mut (*call.cast::<Call>()).key));
        on_done(status, call);
    }
}

fn check(status: Status) -> Result<(), Status> {
    if status == abi::SUCCESS { Ok(()) } else { Err(status) }
}

fn open(name: &CStr, flags: i32) -> Result<*mut c_void, String> {
    // SAFETY: libpmix may be loaded at any time; `dlerror` gives null or text.
    unsafe {
        let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags);
        if !handle.is_null() {
            return Ok(handle);
        }
        let cause = libc::dlerror();
        Err(if cause.is_null() { name } else { CStr::from_ptr(cause) }.to_string_lossy().into())
    }
}

/// # Safety
/// `handle` must be open, and `F` must be the function's type.
unsafe fn symbol<F>(handle: *mut c_void, name: &CStr) -> Result<F, String> {
    const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
    // SAFETY: the caller's promise.
    unsafe {
        let address = libc::dlsym(handle, name.as_ptr());
        if address.is_null() {
            return Err(format!("{NAME:?} lacks {name:?}"));
        }
        Ok(std::mem::transmute_copy(&address))
    }
}
