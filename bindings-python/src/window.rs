//! Memory that peers may use.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMemoryView, PyTuple};
use spinwire::op::Writable;
use spinwire::op::windows::Opened;
use spinwire::zerocopy::IntoBytes;
use spinwire::{ANY_SOURCE, ErrorKind, Rank, Rights};

use crate::arguments;
use crate::blocking::Pace;
use crate::buffer::{Buffer, Use};
use crate::failure::{exception, invalid, refuse};
use crate::handle::{Handle, lock};
use crate::view::{self, Span};

/// Memory that peers may put to, get from and update, from Endpoint.expose or window_allocate.
///
/// It is open until close is called, its `with` block ends, or it and its views are dropped.
#[pyclass(frozen, module = "spinwire")]
pub struct Window {
    held: Mutex<Option<Arc<Held>>>,
    usage: Use,
    /// What a peer attaches it by. Any peer that has it may use the window, and nobody can guess it.
    #[pyo3(get)]
    key: Py<PyBytes>,
    /// Its length.
    #[pyo3(get)]
    nbytes: usize,
}

struct Held {
    // First, so that it closes before the memory can go.
    opened: Opened,
    _memory: Option<Buffer>,
    _handle: Arc<Handle>,
}

fn parse(rights: &str) -> PyResult<Rights> {
    match &rights.trim().to_lowercase()[..] {
        "r" => Ok(Rights::READ),
        "w" => Ok(Rights::WRITE),
        "rw" | "wr" => Ok(Rights::READ | Rights::WRITE),
        _ => Err(invalid(format!("rights are 'r', 'w' or 'rw', not {rights:?}"))),
    }
}

impl Window {
    pub fn expose(handle: &Arc<Handle>, buffer: &Bound<'_, PyAny>, rights: &str) -> PyResult<Self> {
        let rights = parse(rights)?;
        let (mut memory, usage) = match Buffer::contiguous(buffer, Use::Write) {
            Ok(memory) => (memory, Use::Write),
            Err(error) => match Buffer::contiguous(buffer, Use::Read) {
                Ok(memory) if rights == Rights::READ => (memory, Use::Read),
                Ok(_) => return Err(invalid("the buffer is read-only; expose it with rights='r'")),
                Err(_) => return Err(error),
            },
        };
        // SAFETY: it holds no objects and outlasts the window, and the endpoint is shared. Without
        // the right, nobody writes it.
        let opened = unsafe { handle.endpoint.open_exposed(memory.destination(), rights) };
        Ok(Self::new(buffer.py(), handle, opened.map_err(exception)?, Some(memory), usage))
    }

    pub fn allocate(
        py: Python<'_>,
        handle: &Arc<Handle>,
        len: usize,
        rights: &str,
    ) -> PyResult<Self> {
        let rights = parse(rights)?;
        // SAFETY: the endpoint is shared.
        let opened = py.detach(|| unsafe { handle.endpoint.open_allocated(len, rights) });
        Ok(Self::new(py, handle, opened.map_err(exception)?, None, Use::Write))
    }

    fn new(
        py: Python<'_>,
        handle: &Arc<Handle>,
        opened: Opened,
        _memory: Option<Buffer>,
        usage: Use,
    ) -> Self {
        let (key, nbytes) = (PyBytes::new(py, opened.key().as_bytes()).unbind(), opened.len());
        let held = Mutex::new(Some(Arc::new(Held { opened, _memory, _handle: handle.clone() })));
        Self { held, usage, key, nbytes }
    }

    fn held(&self) -> PyResult<Arc<Held>> {
        let held = lock(&self.held).clone();
        held.ok_or_else(|| refuse(ErrorKind::Denied, "the window has been closed"))
    }
}

#[pymethods]
impl Window {
    /// A view of its bytes, as for numpy.frombuffer. One that outlasts the close keeps them as they were.
    #[getter]
    fn data<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyMemoryView>> {
        let held = self.held()?;
        let span = Span { start: held.opened.start(), len: self.nbytes, usage: self.usage };
        // SAFETY: the window keeps its memory until it is dropped.
        unsafe { view::of(py, held, span) }
    }

    /// Makes progress until the 64-bit word at `offset` is `least` or more, and gives it.
    ///
    /// It fails if `source`, who is to set it, goes first.
    #[pyo3(signature = (offset, least, *, source=None, timeout=None))]
    fn wait(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = arguments::offset)] offset: usize,
        #[pyo3(from_py_with = arguments::signal)] least: u64,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> PyResult<u64> {
        let (held, mut pace, source) =
            (self.held()?, Pace::new(timeout), source.unwrap_or(ANY_SOURCE));
        loop {
            match pace.slice(py, |time, idle| held.opened.wait(source, offset, least, time, idle)) {
                Err(late) if late.kind() == ErrorKind::Timeout && !pace.is_over() => {
                    pace.check_signals(py)?
                }
                result => return result.map_err(exception),
            }
        }
    }

    /// On return no peer writes its memory. Closing again is harmless.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let Some(held) = lock(&self.held).take() else { return Ok(()) };
        py.detach(|| held.opened.close());
        let is_viewed = Arc::strong_count(&held) > 1;
        if is_viewed {
            py.detach(|| held.opened.close_and_keep()).map_err(exception)
        } else {
            Ok(())
        }
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(_exception.py())
    }

    fn __repr__(&self) -> String {
        let state = if lock(&self.held).is_some() { "open" } else { "closed" };
        format!("<spinwire.Window: {} bytes, {state}>", self.nbytes)
    }
}
