//! The small results of calls.

use std::sync::Mutex;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};
use spinwire::Rank;

type Reduced<'py, Arguments> = (Bound<'py, PyType>, Arguments);

/// What a message said about itself.
#[pyclass(frozen, eq, hash, get_all, module = "spinwire")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Status {
    /// The sender; for a send, the destination. Within a group it is always the sender's rank there.
    source: Rank,
    /// The sender's tag.
    tag: u64,
    /// The bytes that were sent, even if the receive had less room.
    nbytes: usize,
}

impl From<spinwire::Status> for Status {
    #[inline]
    fn from(status: spinwire::Status) -> Self {
        Self { source: status.source, tag: status.tag, nbytes: status.len }
    }
}

#[pymethods]
impl Status {
    #[new]
    fn new(source: Rank, tag: u64, nbytes: usize) -> Self {
        Self { source, tag, nbytes }
    }

    /// For an atomic, what the word held before.
    #[getter]
    fn old(&self) -> u64 {
        self.tag
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Reduced<'py, (Rank, u64, usize)> {
        (py.get_type::<Self>(), (self.source, self.tag, self.nbytes))
    }

    pub fn __repr__(&self) -> String {
        format!("Status(source={}, tag={}, nbytes={})", self.source, self.tag, self.nbytes)
    }
}

/// The status that was given last. A loop's messages often have equal ones, which can share it.
#[derive(Default)]
pub struct LastStatus(Mutex<Option<Py<Status>>>);

impl LastStatus {
    #[inline]
    pub fn share(&self, py: Python<'_>, status: Status) -> PyResult<Py<PyAny>> {
        let Ok(mut last) = self.0.try_lock() else { return status.into_py_any(py) };
        let object = match &*last {
            Some(object) if *object.get() == status => object,
            _ => last.insert(Py::new(py, status)?),
        };
        Ok(object.clone_ref(py).into_any())
    }
}

/// A received message.
#[pyclass(frozen, generic, module = "spinwire")]
pub struct Message {
    /// The sender.
    #[pyo3(get)]
    source: Rank,
    /// The sender's tag.
    #[pyo3(get)]
    tag: u64,
    /// Its bytes; from recv_object, the object.
    #[pyo3(get)]
    data: Py<PyAny>,
    /// Python code has put another message into it, and so could make a chain of any length.
    is_nested: bool,
}

impl Message {
    #[inline]
    pub fn new(source: Rank, tag: u64, data: Py<PyAny>) -> Self {
        Self { source, tag, data, is_nested: false }
    }
}

impl Drop for Message {
    #[inline]
    fn drop(&mut self) {
        if self.is_nested {
            // Python limits how deep the freeing of tuples goes, so the stack cannot overflow.
            Python::try_attach(|py| {
                drop(PyTuple::new(py, [std::mem::replace(&mut self.data, py.None())]));
            });
        }
    }
}

#[pymethods]
impl Message {
    #[new]
    fn construct(source: Rank, tag: u64, data: Bound<'_, PyAny>) -> Self {
        Self { source, tag, is_nested: data.is_instance_of::<Self>(), data: data.unbind() }
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Reduced<'py, (Rank, u64, Py<PyAny>)> {
        (py.get_type::<Self>(), (self.source, self.tag, self.data.clone_ref(py)))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let data = py.import("reprlib")?.call_method1("repr", (&self.data,))?;
        Ok(format!("Message(source={}, tag={}, data={data})", self.source, self.tag))
    }

    fn __traverse__(&self, visit: pyo3::PyVisit<'_>) -> Result<(), pyo3::PyTraverseError> {
        visit.call(&self.data)
    }
}

/// A change in how things stand with a peer.
#[pyclass(frozen, get_all, module = "spinwire")]
pub struct PeerEvent {
    /// The peer.
    rank: Rank,
    /// "connected", "closed" (on purpose, by either side) or "lost". Ignore any other.
    kind: String,
}

impl From<spinwire::PeerEvent> for PeerEvent {
    fn from(event: spinwire::PeerEvent) -> Self {
        Self { rank: event.rank, kind: format!("{:?}", event.kind).to_lowercase() }
    }
}

#[pymethods]
impl PeerEvent {
    fn __repr__(&self) -> String {
        format!("PeerEvent(rank={}, kind='{}')", self.rank, self.kind)
    }
}

/// Which way a peer's messages travel, and why not another. It prints as a few lines.
#[pyclass(frozen, module = "spinwire")]
pub struct Explanation(pub spinwire::Explanation);

#[pymethods]
impl Explanation {
    /// The name of the transport that carries the peer's messages; None before there is a link.
    #[getter]
    fn transport(&self) -> Option<&'static str> {
        self.0.transport().map(|transport| transport.name())
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
