//! The way out of an entry point.

use std::ffi::c_int;

pub(crate) use spinwire_foreign::{Noted as Failure, Result, contain};

/// [`contain`] for an entry point that returns a code.
#[inline(always)]
pub(crate) fn guard(body: impl FnOnce() -> Result<c_int>) -> c_int {
    let (Ok(code) | Err(Failure(code))) = contain(body);
    code
}
