//! What else lives in this process, and how it ends.

use std::ffi::{CStr, c_int, c_void};

/// The file name of a loaded library that starts with one of `prefixes`.
pub(super) fn loaded_library(prefixes: &[&str]) -> Option<String> {
    unsafe extern "C" fn note(
        info: *mut libc::dl_phdr_info,
        _: usize,
        names: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, whose name is null or text, and our vector.
        unsafe {
            if !(*info).dlpi_name.is_null() {
                let path = CStr::from_ptr((*info).dlpi_name).to_string_lossy();
                (*names.cast::<Vec<String>>()).extend(path.rsplit('/').next().map(String::from));
            }
        }
        0
    }
    let mut names = Vec::<String>::new();
    // SAFETY: `note` takes its argument for this vector, and is not called afterwards.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
    names.into_iter().find(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
}

/// The file name of an MPI library that is loaded, whether or not it has been initialised.
pub(super) fn loaded_mpi() -> Option<String> {
    loaded_library(&["libmpi.", "libmpi_", "libmpich"])
}

/// Runs `farewell` when the process exits with status 0.
///
/// A launcher takes one farewell from a process, and then serves it badly or not at all, so that
/// cannot come when an endpoint closes. A process that fails gives none, which has the launcher end
/// the job.
#[cfg(target_env = "gnu")]
pub(super) fn at_successful_exit(farewell: fn()) {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn handle(status: c_int, farewell: *mut c_void) {
        if status == 0 {
            // SAFETY: it was made from a `fn()` below.
            let farewell = unsafe { std::mem::transmute::<*mut c_void, fn()>(farewell) };
            farewell();
        }
    }
    // SAFETY: `dladdr` fills the zeroed record. Opening our own file again keeps the handler
    // mapped, which `on_exit` does not do; a main program needs no such help.
    unsafe {
        let mut own: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(handle as *const c_void, &mut own) != 0 {
            libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
        on_exit(handle, farewell as *mut c_void);
    }
}

/// Other C libraries do not tell the status, so `farewell` runs at any exit.
#[cfg(not(target_env = "gnu"))]
pub(super) fn at_successful_exit(farewell: fn()) {
    unsafe extern "C" {
        fn __cxa_atexit(
            handler: extern "C" fn(*mut c_void),
            argument: *mut c_void,
            library: *mut c_void,
        ) -> c_int;
    }
    extern "C" fn handle(farewell: *mut c_void) {
        // SAFETY: it was made from a `fn()` below.
        let farewell = unsafe { std::mem::transmute::<*mut c_void, fn()>(farewell) };
        farewell();
    }
    // SAFETY: musl never unloads a library, so the handler stays mapped.
    unsafe { __cxa_atexit(handle, farewell as *mut c_void, std::ptr::null_mut()) };
}
