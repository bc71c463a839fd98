//! Turns errors and panics into a code and the thread's last words, away from the fast path.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use spinwire::Error;

use crate::arguments::write_text;
use crate::codes::{SPW_ERR_INTERNAL, SPW_ERR_INVALID_ARGUMENT, code_of};

thread_local! {
    // Constant and without a destructor, so it is there for `atexit` handlers too.
    static LAST_WORDS: RefCell<[u8; 2048]> = const { RefCell::new([0; 2048]) };
}

/// A negative code, whose words have been stored.
#[derive(Clone, Copy)]
pub(crate) struct Failure(pub c_int);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    #[cold]
    #[inline(never)]
    pub fn new(code: c_int, words: fmt::Arguments<'_>) -> Self {
        LAST_WORDS.with_borrow_mut(|buffer| write_text(buffer, words));
        Self(code)
    }

    pub fn invalid(words: fmt::Arguments<'_>) -> Self {
        Self::new(SPW_ERR_INVALID_ARGUMENT, words)
    }

    #[cold]
    #[inline(never)]
    pub fn null(name: &str) -> Self {
        Self::invalid(format_args!("`{name}` is NULL; pass a valid pointer"))
    }

    #[cold]
    #[inline(never)]
    fn panic(payload: Box<dyn Any + Send>) -> Self {
        let words = payload.downcast_ref::<String>().map(String::as_str);
        let words = words.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Self::new(SPW_ERR_INTERNAL, format_args!("a bug in spinwire ({words}); please report it"))
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        Self::new(code_of(error.kind()), format_args!("{error}"))
    }
}

pub(crate) fn last_words() -> *const c_char {
    LAST_WORDS.with(|buffer| buffer.as_ptr().cast_const().cast())
}

/// Runs the body of an entry point, so that no panic reaches C.
#[inline(always)]
pub(crate) fn contain<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(Failure::panic(payload)))
}

/// [`contain`] for an entry point that returns a code.
#[inline(always)]
pub(crate) fn guard(body: impl FnOnce() -> Result<c_int>) -> c_int {
    let (Ok(code) | Err(Failure(code))) = contain(body);
    code
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    fn words() -> String {
        // SAFETY: the buffer always holds a NUL.
        unsafe { CStr::from_ptr(last_words()) }.to_str().unwrap().to_owned()
    }

    #[test]
    fn a_panic_becomes_a_code() {
        assert_eq!(guard(|| panic!("out of {}", "order".to_owned())), SPW_ERR_INTERNAL);
        assert!(words().contains("out of order"));
    }

    #[test]
    fn long_words_are_cut_between_characters() {
        Failure::invalid(format_args!("{}{}", "é".repeat(2000), "x"));
        assert_eq!(words(), "é".repeat(1023));
    }
}
