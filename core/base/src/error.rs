//! Errors, and a way to word them without allocating.

use std::fmt::{self, Write};
use std::sync::Arc;

use crate::message::Status;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The message was longer than the buffer, which holds its start.
    Truncated,
    /// The time ran out.
    Timeout,
    /// The peer has died, closed, or cannot be reached.
    PeerLost,
    /// The operation was cancelled, and had no effect.
    Cancelled,
    /// The sender took back the message that this receive had matched.
    Withdrawn,
    /// Every request is in use.
    NoFreeRequest,
    /// The request was never made, or its result has been taken.
    StaleRequest,
    /// No peer has this rank.
    InvalidRank,
    /// An argument makes no sense.
    InvalidArgument,
    /// A stated limit would be passed.
    Limit,
    /// A setting is unknown or has a bad value.
    Settings,
    /// The job could not be joined.
    Startup,
    /// The endpoint has been closed.
    Closed,
    /// The endpoint was inherited through `fork`.
    Forked,
    /// The operating system refused something.
    System,
    /// The key is not that of an open window, or the window lacks the right.
    Denied,
    /// The members of a group have made different calls. Nothing was written, and they can go on.
    Mismatch,
    /// A member has given up on a collective, so its group can run no more.
    Broken,
}

impl ErrorKind {
    /// The usual cause and remedy.
    pub const fn describe(self) -> &'static str {
        match self {
            Self::Truncated => "the message is longer than the buffer; probe for its length first",
            Self::Timeout => "the time ran out; allow longer, or check the source and tag",
            Self::PeerLost => "the peer is gone; stop using its rank, or connect to it again",
            Self::Cancelled => "the operation was cancelled, and had no effect",
            Self::Withdrawn => "the sender withdrew the matched message; receive again",
            Self::NoFreeRequest => {
                "every request is in use; wait for some, or raise the setting `requests`"
            }
            Self::StaleRequest => {
                "no such request is open; a request is freed when its result is taken"
            }
            Self::InvalidRank => "no peer has this rank; use one of the job's, or one from connect",
            Self::InvalidArgument => "an argument is invalid",
            Self::Limit => "a limit would be passed",
            Self::Settings => "a setting is unknown or has a bad value",
            Self::Startup => "the job could not be joined",
            Self::Closed => "the endpoint is closed; make a new one",
            Self::Forked => "the endpoint belongs to the parent process; make a new one after fork",
            Self::System => "the operating system refused a request",
            Self::Mismatch => "the ranks disagree on a collective; make the same call on each",
            Self::Broken => "the group is broken; its members can call shrink for a new one",
            Self::Denied => {
                "the window is closed or unknown, or lacks the right; get its key again"
            }
        }
    }
}

/// What went wrong. It prints as the cause and the remedy.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    status: Option<Status>,
    words: Option<Arc<String>>,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, words: impl Into<String>) -> Self {
        Self { kind, status: None, words: Some(Arc::new(words.into())) }
    }

    /// A failed system call. `action` completes "cannot ...".
    #[doc(hidden)]
    pub fn system(action: &str, cause: impl Into<std::io::Error>) -> Self {
        Self::new(ErrorKind::System, spinwire_sys::describe_failure(action, &cause.into()))
    }

    #[doc(hidden)]
    pub fn with_status(self, status: Status) -> Self {
        Self { status: Some(status), ..self }
    }

    /// What went wrong, for programs.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The message of an operation that failed: its real length after a truncation, or the rank
    /// of a lost peer as its source. It is `None` if no operation ended.
    pub fn status(&self) -> Option<Status> {
        self.status
    }

    /// The cause and the remedy.
    pub fn message(&self) -> &str {
        self.words.as_deref().map_or(self.kind.describe(), String::as_str)
    }
}

impl From<ErrorKind> for Error {
    fn from(kind: ErrorKind) -> Self {
        Self { kind, status: None, words: None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

/// An operation that owned a buffer has failed, or could not be started. `?` turns it into its [`Error`].
#[non_exhaustive]
pub struct Refused<B> {
    /// Why.
    pub error: Error,
    /// The buffer, which is untouched if the operation was not started.
    pub buffer: B,
}

impl<B> Refused<B> {
    #[doc(hidden)]
    pub fn new(error: Error, buffer: B) -> Self {
        Self { error, buffer }
    }
}

impl<B> From<Refused<B>> for Error {
    fn from(refused: Refused<B>) -> Self {
        refused.error
    }
}

impl<B> fmt::Debug for Refused<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<B> fmt::Display for Refused<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.error.message())
    }
}

impl<B> std::error::Error for Refused<B> {}

/// Strings that errors borrow, so that failing allocates nothing.
pub struct ErrorTexts([Arc<String>; 8]);

impl ErrorTexts {
    const CAPACITY: usize = 2048;

    /// Allocates them all.
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Arc::new(String::with_capacity(Self::CAPACITY))))
    }

    /// While the caller keeps every string, further errors get their kind's general words.
    pub fn error(&mut self, kind: ErrorKind, words: fmt::Arguments<'_>) -> Error {
        let words = self.0.iter_mut().find_map(|shared| {
            let text = Arc::get_mut(shared)?;
            text.clear();
            _ = Clipped(text).write_fmt(words);
            Some(shared.clone())
        });
        Error { kind, status: None, words }
    }
}

/// Writes into a string without growing it.
struct Clipped<'a>(&'a mut String);

impl Write for Clipped<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() + "...".len() > self.0.capacity() {
            self.0.push_str("...");
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}
