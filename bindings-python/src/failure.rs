//! Turns errors into the exceptions of `spinwire._errors`.

use pyo3::prelude::*;
use spinwire::ErrorKind;

use crate::values::Status;

/// An error that can be kept for long. The runtime's own borrow their words from a small pool.
#[derive(Clone)]
pub struct Failure {
    pub kind: ErrorKind,
    pub words: String,
    pub status: Option<spinwire::Status>,
}

pub type Outcome = Result<spinwire::Status, Failure>;

impl From<spinwire::Error> for Failure {
    #[cold]
    fn from(error: spinwire::Error) -> Self {
        Self { kind: error.kind(), words: error.message().into(), status: error.status() }
    }
}

impl From<Failure> for PyErr {
    #[cold]
    fn from(failure: Failure) -> Self {
        let Failure { kind, words, status } = failure;
        Python::attach(|py| {
            let arguments = (format!("{kind:?}"), words, status.map(Status::from));
            let made = py.import("spinwire._errors")?.call_method1("make", arguments)?;
            Ok(PyErr::from_value(made))
        })
        .unwrap_or_else(|error| error)
    }
}

pub fn exception(error: impl Into<spinwire::Error>) -> PyErr {
    Failure::from(error.into()).into()
}

pub fn refuse(kind: ErrorKind, words: impl Into<String>) -> PyErr {
    Failure { kind, words: words.into(), status: None }.into()
}

pub fn invalid(words: impl Into<String>) -> PyErr {
    refuse(ErrorKind::InvalidArgument, words)
}
