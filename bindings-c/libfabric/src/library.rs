//! Calls back into the libfabric that has loaded us. Linking with one would tie us to its version.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt::Arguments;
use std::sync::{PoisonError, RwLock};

use spinwire_fabric_abi::*;

type Provider = *const fi_provider;

#[derive(Clone, Copy)]
struct Library {
    dupinfo: Option<unsafe extern "C" fn(*const fi_info) -> *mut fi_info>,
    tostr: Option<unsafe extern "C" fn(*mut c_char, usize, *const c_void, u32) -> *mut c_char>,
    log_enabled: Option<unsafe extern "C" fn(Provider, u32, u32) -> c_int>,
    log: Option<unsafe extern "C" fn(Provider, u32, u32, *const c_char, c_int, *const c_char, ...)>,
}

static LIBRARY: RwLock<Library> =
    RwLock::new(Library { dupinfo: None, tostr: None, log_enabled: None, log: None });

fn library() -> Library {
    *LIBRARY.read().unwrap_or_else(PoisonError::into_inner)
}

/// Finds the calls. It is needed for each load of libfabric, which we may outlast.
#[expect(clippy::missing_transmute_annotations, reason = "the fields give the types")]
pub fn attach() {
    // SAFETY: each symbol has the type of its field, and null is `None`.
    let found = unsafe {
        // MPI libraries keep it out of the global scope. A null handle searches that scope.
        let handle = libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        let find = |name: &CStr| libc::dlsym(handle, name.as_ptr());
        let found = Library {
            dupinfo: std::mem::transmute(find(c"fi_dupinfo")),
            tostr: std::mem::transmute(find(c"fi_tostr_r")),
            log_enabled: std::mem::transmute(find(c"fi_log_enabled")),
            log: std::mem::transmute(find(c"fi_log")),
        };
        if !handle.is_null() {
            libc::dlclose(handle);
        }
        found
    };
    *LIBRARY.write().unwrap_or_else(PoisonError::into_inner) = found;
}

/// An `fi_info` with all its attributes, zeroed and of the sizes that this libfabric has.
pub fn allocate_info() -> Option<&'static mut fi_info> {
    // SAFETY: null asks for a new one, which nothing else refers to.
    unsafe { library().dupinfo?(std::ptr::null()).as_mut() }
}

/// The names of some flags. `kind` is an `FI_TYPE_*` of 64 bits.
pub fn flag_names(flags: u64, kind: u32) -> String {
    let mut text = [0u8; 1024];
    if let Some(tostr) = library().tostr {
        // SAFETY: the buffer has this length, and `flags` the type that `kind` names.
        unsafe { tostr(text.as_mut_ptr().cast(), text.len(), (&raw const flags).cast(), kind) };
    }
    match CStr::from_bytes_until_nul(&text) {
        Ok(names) if !names.is_empty() => names.to_string_lossy().into_owned(),
        _ => format!("{flags:#x}"),
    }
}

pub fn is_logging(level: u32) -> bool {
    let provider = &raw const crate::PROVIDER;
    // SAFETY: libfabric has registered the provider.
    library()
        .log_enabled
        .is_some_and(|enabled| unsafe { enabled(provider, level, FI_LOG_CORE) != 0 })
}

/// Writes a line to libfabric's log, if `FI_LOG_LEVEL` asks for it.
#[cold]
pub fn log(level: u32, call: &CStr, words: Arguments<'_>) {
    let Some(log) = library().log.filter(|_| is_logging(level)) else { return };
    let words = CString::new(words.to_string()).unwrap_or_default();
    let provider = &raw const crate::PROVIDER;
    // SAFETY: the format takes one string.
    unsafe { log(provider, level, FI_LOG_CORE, call.as_ptr(), 0, c"%s\n".as_ptr(), words.as_ptr()) }
}

/// Logs why a call fails, and gives its error number.
#[cold]
pub fn refuse(code: c_int, call: &CStr, why: Arguments<'_>) -> c_int {
    log(FI_LOG_WARN, call, why);
    code
}
