//! Cargo allows no hyphen in a library's name, so `libspinwire-fi.so` is a link beside the library.
//! The library's own name must not end in `fi.so`, or libfabric would load it twice.

use std::io::{ErrorKind, Result};
use std::path::PathBuf;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // libfabric unloads providers, while threads that have used this one may still have destructors.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    let profile = out.ancestors().nth(3).expect("it is PROFILE/build/PACKAGE/out");
    match std::os::unix::fs::symlink("libspinwire_provider.so", profile.join("libspinwire-fi.so")) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}
