//! A last call as the process exits.

use std::ffi::{c_int, c_void};

/// Runs `farewell` when the process exits, and tells it whether the status is 0.
#[cfg(target_env = "gnu")]
pub fn at_exit(farewell: fn(bool)) {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn handle(status: c_int, farewell: *mut c_void) {
        // SAFETY: it was made from a `fn(bool)` below.
        let farewell = unsafe { std::mem::transmute::<*mut c_void, fn(bool)>(farewell) };
        farewell(status as u8 == 0);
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

/// Other C libraries do not tell the status, so every exit counts as a success.
#[cfg(not(target_env = "gnu"))]
pub fn at_exit(farewell: fn(bool)) {
    unsafe extern "C" {
        fn __cxa_atexit(
            handler: extern "C" fn(*mut c_void),
            argument: *mut c_void,
            library: *mut c_void,
        ) -> c_int;
    }
    extern "C" fn handle(farewell: *mut c_void) {
        // SAFETY: it was made from a `fn(bool)` below.
        let farewell = unsafe { std::mem::transmute::<*mut c_void, fn(bool)>(farewell) };
        farewell(true);
    }
    // SAFETY: musl never unloads a library, so the handler stays mapped.
    unsafe { __cxa_atexit(handle, farewell as *mut c_void, std::ptr::null_mut()) };
}
