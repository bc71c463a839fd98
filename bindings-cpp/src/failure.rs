//! Keeps errors and panics for the header to throw. cxx would abort on a panic, and its own
//! exceptions carry only words.

use std::any::Any;
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use spinwire::{Error, ErrorKind};

use crate::bridge::ffi::Answer;
use crate::types::Status;

/// The code of a panic.
const INTERNAL: i32 = -16;
const NO_STATUS: Status = Status { tag: 0, len: 0, source: 0 };

#[repr(C)]
pub struct Failure {
    code: i32,
    has_status: bool,
    status: Status,
    len: usize,
    words: [u8; 2048],
}

thread_local! {
    // Constant and without a destructor, so it is there for the destructors of statics too.
    static LAST: RefCell<Failure> = const {
        let words = [0; 2048];
        RefCell::new(Failure { code: 0, has_status: false, status: NO_STATUS, len: 0, words })
    };
}

pub fn last_failure() -> *const Failure {
    LAST.with(|last| last.as_ptr().cast_const())
}

/// A failure that has been stored as the thread's last.
pub struct Noted;

pub type Result<T> = std::result::Result<T, Noted>;

impl Noted {
    pub fn new(kind: ErrorKind, words: &str) -> Self {
        Self::store(code_of(kind), None, words)
    }

    #[cold]
    fn store(code: i32, status: Option<Status>, words: &str) -> Self {
        LAST.with_borrow_mut(|last| {
            let len = (0..=last.words.len()).rfind(|&end| words.is_char_boundary(end)).unwrap_or(0);
            last.words[..len].copy_from_slice(&words.as_bytes()[..len]);
            (last.code, last.len) = (code, len);
            (last.has_status, last.status) = (status.is_some(), status.unwrap_or(NO_STATUS));
        });
        Self
    }

    #[cold]
    #[inline(never)]
    fn panic(payload: Box<dyn Any + Send>) -> Self {
        let words = payload.downcast_ref::<String>().map(String::as_str);
        let words = words.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Self::store(INTERNAL, None, &format!("a bug in spinwire ({words}); please report it"))
    }
}

impl From<Error> for Noted {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        Self::store(code_of(error.kind()), error.status().map(Status::from), error.message())
    }
}

/// The numbers of `SPW_ERR_*`, and of `ErrorKind` in error.hpp.
fn code_of(kind: ErrorKind) -> i32 {
    match kind {
        ErrorKind::Truncated => -1,
        ErrorKind::Timeout => -2,
        ErrorKind::PeerLost => -3,
        ErrorKind::Cancelled => -4,
        ErrorKind::Withdrawn => -5,
        ErrorKind::NoFreeRequest => -6,
        ErrorKind::StaleRequest => -7,
        ErrorKind::InvalidRank => -8,
        ErrorKind::InvalidArgument => -9,
        ErrorKind::Limit => -10,
        ErrorKind::Settings => -11,
        ErrorKind::Startup => -12,
        ErrorKind::Closed => -13,
        ErrorKind::Forked => -14,
        ErrorKind::System => -15,
        _ => INTERNAL,
    }
}

/// Runs the body of an entry point, so that no panic reaches the bridge.
#[inline(always)]
pub fn contain<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(Noted::panic(payload)))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn last() -> (i32, String) {
        LAST.with_borrow(|last| {
            (last.code, str::from_utf8(&last.words[..last.len]).unwrap().into())
        })
    }

    #[test]
    fn a_panic_becomes_a_failure() {
        assert!(!attempt(|| panic!("out of {}", "order".to_owned())));
        assert_eq!(last(), (INTERNAL, "a bug in spinwire (out of order); please report it".into()));
    }

    #[test]
    fn long_words_are_cut_between_characters() {
        Noted::new(ErrorKind::Limit, &format!("x{}", "é".repeat(2000)));
        assert_eq!(last().1, format!("x{}", "é".repeat(1023)));
    }
}
