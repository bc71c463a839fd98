//! The other libraries in this process, which may have a claim on the launcher.

use std::ffi::{CStr, c_int, c_void};

/// The file name of a loaded library that starts with one of `prefixes`.
pub(super) fn library(prefixes: &[&str]) -> Option<String> {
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
pub(super) fn mpi() -> Option<String> {
    library(&["libmpi.", "libmpi_", "libmpich"])
}
