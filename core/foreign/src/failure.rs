//! Turns errors and panics into a code and the thread's last failure, away from the fast path.

use std::any::Any;
use std::cell::RefCell;
use std::fmt::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use spinwire::{Error, ErrorKind, Status};

/// The kinds of error, with their codes, which never change.
pub const KINDS: [(ErrorKind, i32); 18] = [
    (ErrorKind::Truncated, -1),
    (ErrorKind::Timeout, -2),
    (ErrorKind::PeerLost, -3),
    (ErrorKind::Cancelled, -4),
    (ErrorKind::Withdrawn, -5),
    (ErrorKind::NoFreeRequest, -6),
    (ErrorKind::StaleRequest, -7),
    (ErrorKind::InvalidRank, -8),
    (ErrorKind::InvalidArgument, -9),
    (ErrorKind::Limit, -10),
    (ErrorKind::Settings, -11),
    (ErrorKind::Startup, -12),
    (ErrorKind::Closed, -13),
    (ErrorKind::Forked, -14),
    (ErrorKind::System, -15),
    (ErrorKind::Denied, -17),
    (ErrorKind::Mismatch, -18),
    (ErrorKind::Broken, -19),
];

/// The code of a panic.
pub const INTERNAL: i32 = -16;

/// The code of a kind of error.
pub const fn code_of(kind: ErrorKind) -> i32 {
    let mut index = 0;
    while KINDS[index].0 as u8 != kind as u8 {
        index += 1;
    }
    KINDS[index].1
}

/// A thread's last failure. The C++ header reads it as `detail::Failure`.
#[repr(C)]
pub struct LastFailure {
    code: i32,
    has_status: bool,
    /// The tag, the length and the source.
    status: RawStatus,
    len: usize,
    /// The cause and the remedy, and then a NUL.
    pub words: [u8; 2048],
}

#[repr(C)]
struct RawStatus(u64, usize, u32);

thread_local! {
    // Constant and without a destructor, so it is there for `atexit` handlers too.
    static LAST: RefCell<LastFailure> = const {
        let (status, words) = (RawStatus(0, 0, 0), [0; 2048]);
        RefCell::new(LastFailure { code: 0, has_status: false, status, len: 0, words })
    };
}

/// It lasts until the thread's end, and changes with its next failure.
pub fn last_failure() -> *const LastFailure {
    LAST.with(|last| last.as_ptr().cast_const())
}

/// Takes the whole characters that fit.
impl Write for LastFailure {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = (self.words.len() - 1 - self.len).min(text.len());
        let end = (0..=room).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
        self.words[self.len..][..end].copy_from_slice(&text.as_bytes()[..end]);
        self.len += end;
        if end == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

/// The code of a failure that has been stored as the thread's last.
#[derive(Clone, Copy)]
pub struct Noted(pub i32);

/// The result of an entry point's body.
pub type Result<T> = std::result::Result<T, Noted>;

impl Noted {
    /// Stores a failure.
    #[cold]
    pub fn new(kind: ErrorKind, words: fmt::Arguments<'_>) -> Self {
        Self::store(code_of(kind), None, words)
    }

    /// An argument makes no sense.
    pub fn invalid(words: fmt::Arguments<'_>) -> Self {
        Self::new(ErrorKind::InvalidArgument, words)
    }

    /// A pointer is null.
    #[cold]
    #[inline(never)]
    pub fn null(name: &str) -> Self {
        Self::invalid(format_args!("`{name}` is NULL; pass a valid pointer"))
    }

    #[inline(never)]
    fn store(code: i32, status: Option<Status>, words: fmt::Arguments<'_>) -> Self {
        LAST.with_borrow_mut(|last| {
            let Status { tag, len, source, .. } = status.unwrap_or_default();
            (last.code, last.len) = (code, 0);
            (last.has_status, last.status) = (status.is_some(), RawStatus(tag, len, source));
            _ = last.write_fmt(words);
            last.words[last.len] = 0;
        });
        Self(code)
    }

    #[cold]
    #[inline(never)]
    fn panic(payload: Box<dyn Any + Send>) -> Self {
        let words = payload.downcast_ref::<String>().map(String::as_str);
        let words = words.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Self::store(INTERNAL, None, format_args!("a bug in spinwire ({words}); please report it"))
    }
}

impl From<Error> for Noted {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        Self::store(code_of(error.kind()), error.status(), format_args!("{error}"))
    }
}

/// Runs the body of an entry point, so that no panic reaches the caller.
#[inline(always)]
pub fn contain<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(Noted::panic(payload)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last() -> (i32, String) {
        LAST.with_borrow(|last| {
            assert_eq!(last.words[last.len], 0);
            (last.code, str::from_utf8(&last.words[..last.len]).unwrap().into())
        })
    }

    #[test]
    fn a_panic_becomes_a_failure() {
        assert!(contain::<()>(|| panic!("out of {}", "order".to_owned())).is_err());
        assert_eq!(last(), (INTERNAL, "a bug in spinwire (out of order); please report it".into()));
    }

    #[test]
    fn long_words_are_cut_between_characters() {
        Noted::invalid(format_args!("{}{}", "é".repeat(2000), "x"));
        assert_eq!(last(), (-9, "é".repeat(1023)));
    }
}
