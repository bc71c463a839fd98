//! Loaned buffers, to fill or to read in place.

use pyo3::prelude::*;
use pyo3::types::{PyMemoryView, PyTuple};

use crate::buffer::Use;
use crate::failure::invalid;
use crate::values::Status;
use crate::view::{Span, Viewed};

/// Bytes to fill and send, from Endpoint.loan. They hold whatever an earlier loan left.
///
/// Dropping it, or leaving its `with` statement, gives it back unsent once no view of it is left.
#[pyclass(frozen, module = "spinwire")]
pub struct Loan(Viewed<spinwire::Loan>);

impl Loan {
    pub fn new(mut loan: spinwire::Loan) -> Self {
        let span = span_of(&mut loan);
        // SAFETY: those are its bytes, which do not move with it.
        Self(unsafe { Viewed::new(loan, span) })
    }

    /// Takes the bytes out for sending.
    pub fn take(&self) -> PyResult<spinwire::Loan> {
        let (mut loan, span) = self.0.take()?.ok_or_else(spent_loan)?;
        loan.truncate(span.len);
        Ok(loan)
    }

    /// Undoes [`Self::take`] after a send has failed.
    pub fn restore(&self, mut loan: spinwire::Loan) {
        let span = span_of(&mut loan);
        // SAFETY: those are its bytes, which do not move with it.
        unsafe { self.0.restore(loan, span) };
    }
}

fn span_of(loan: &mut spinwire::Loan) -> Span {
    Span { start: loan.as_mut_ptr(), len: loan.len(), usage: Use::Write }
}

fn spent_loan() -> PyErr {
    invalid("the loan has been sent or given back; take a new one")
}

#[pymethods]
impl Loan {
    /// A writable view of the bytes, aligned to 64. Delete it, and arrays over it, before sending.
    #[getter]
    fn data<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyMemoryView>> {
        self.0.view(py)?.ok_or_else(spent_loan)
    }

    /// Shortens it, so that only the first `nbytes` are sent.
    fn truncate(&self, nbytes: usize) {
        self.0.truncate(nbytes);
    }

    /// Gives it back unsent, unless it has gone. While a view of it exists, this raises BufferError.
    fn give_back(&self) -> PyResult<()> {
        self.0.take().map(drop)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.0.let_go();
    }

    fn __repr__(&self) -> String {
        match self.0.len() {
            Some(len) => format!("<spinwire.Loan of {len} bytes>"),
            None => "<spinwire.Loan: sent or given back>".into(),
        }
    }
}

/// A message to read where it lies, from Endpoint.recv_loan. It may outlive its endpoint.
///
/// Dropping it, or leaving its `with` statement, gives it back once no view of it is left.
#[pyclass(frozen, module = "spinwire")]
pub struct LoanedMessage {
    bytes: Viewed<spinwire::LoanedMessage>,
    /// The message's source, tag and length.
    #[pyo3(get)]
    status: Status,
}

impl LoanedMessage {
    pub fn new(message: spinwire::LoanedMessage) -> Self {
        let span =
            Span { start: message.as_ptr().cast_mut(), len: message.len(), usage: Use::Read };
        let status = message.status().into();
        // SAFETY: those are its bytes, which do not move with it.
        Self { bytes: unsafe { Viewed::new(message, span) }, status }
    }
}

#[pymethods]
impl LoanedMessage {
    /// A read-only view of the bytes.
    #[getter]
    fn data<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyMemoryView>> {
        let gone = || invalid("the message has been given back; read or copy its data before that");
        self.bytes.view(py)?.ok_or_else(gone)
    }

    /// Gives its bytes back, unless they have gone. While a view exists, this raises BufferError.
    fn give_back(&self) -> PyResult<()> {
        self.bytes.take().map(drop)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.bytes.let_go();
    }

    fn __repr__(&self) -> String {
        format!("<spinwire.LoanedMessage of {}>", self.status.__repr__())
    }
}
