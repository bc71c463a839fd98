//! The ways out of an entry point. Errors and panics are kept for the header to throw: cxx would
//! abort on a panic, and its own exceptions carry only words.

pub use spinwire_foreign::{Noted, Result, contain};

use crate::bridge::ffi::Answer;

#[repr(transparent)]
pub struct Failure(spinwire_foreign::LastFailure);

pub fn last_failure() -> *const Failure {
    spinwire_foreign::last_failure().cast()
}

/// [`contain`] for an entry point that says whether it succeeded.
#[inline(always)]
pub fn attempt(body: impl FnOnce() -> Result<()>) -> bool {
    contain(body).is_ok()
}

/// [`attempt`] for one that has a result to store.
#[inline(always)]
pub fn fetch<T>(out: &mut T, body: impl FnOnce() -> Result<T>) -> bool {
    contain(body).map(|value| *out = value).is_ok()
}

/// [`contain`] for one that says yes or no.
#[inline(always)]
pub fn ask(body: impl FnOnce() -> Result<bool>) -> Answer {
    contain(body).map_or(Answer::Failed, |yes| if yes { Answer::Yes } else { Answer::No })
}
