//! spinwire as a libfabric provider.
//!
//! `api` has the functions that libfabric's tables point to, and turns pointers into values.
//! `state` has what they act on. Every `unsafe extern "C"` function here asks of its caller just
//! what libfabric's manual does.

mod api;
mod library;
mod offer;
mod place;
mod settings;
mod state;

use std::ffi::c_int;

use spinwire_fabric_abi::{fi_context, fi_provider, version};

/// A failure is one of libfabric's error numbers, not yet negated.
type Result<T = ()> = std::result::Result<T, c_int>;

/// libfabric writes to it.
static mut PROVIDER: fi_provider = fi_provider {
    version: version(
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
    ),
    // A provider is hidden from callers that ask for a later version. Within 2.x structs only grow.
    fi_version: version(2, 99),
    context: fi_context::ZERO,
    name: offer::NAME.as_ptr(),
    getinfo: Some(api::info::getinfo),
    fabric: Some(api::fabric::open),
    cleanup: Some(cleanup),
};

const fn number(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is made of numbers"),
    }
}

extern "C" fn cleanup() {}

/// The one symbol that libfabric looks for.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut fi_provider {
    library::attach();
    &raw mut PROVIDER
}
