//! The small results of calls.

use pyo3::prelude::*;
use pyo3::types::PyType;
use spinwire::Rank;

type Reduced<'py, Arguments> = (Bound<'py, PyType>, Arguments);

/// What a message said about itself.
#[pyclass(frozen, eq, hash, get_all, module = "spinwire")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Status {
    /// The sender; for a send, the destination.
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

    fn __reduce__<'py>(&self, py: Python<'py>) -> Reduced<'py, (Rank, u64, usize)> {
        (py.get_type::<Self>(), (self.source, self.tag, self.nbytes))
    }

    pub fn __repr__(&self) -> String {
        format!("Status(source={}, tag={}, nbytes={})", self.source, self.tag, self.nbytes)
    }
}

/// A received message.
#[pyclass(frozen, generic, get_all, module = "spinwire")]
pub struct Message {
    /// The sender.
    source: Rank,
    /// The sender's tag.
    tag: u64,
    /// Its bytes; from recv_object, the object.
    data: Py<PyAny>,
}

#[pymethods]
impl Message {
    #[new]
    pub fn new(source: Rank, tag: u64, data: Py<PyAny>) -> Self {
        Self { source, tag, data }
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
    /// "connected", "closed" (on purpose, by either side) or "lost".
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
