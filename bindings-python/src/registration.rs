//! Buffers that stay registered with RDMA devices.

use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use spinwire::op::Readable;

use crate::buffer::{Buffer, Use};
use crate::failure::exception;
use crate::handle::{Handle, lock};

/// Keeps a buffer registered, and in place, until deregister is called or this is dropped.
///
/// In a `with` statement it gives the buffer. It may outlive its endpoint.
#[pyclass(frozen, generic, module = "spinwire")]
pub struct Registration {
    held: Mutex<Option<Held>>,
    /// The object that was registered.
    #[pyo3(get)]
    buffer: Py<PyAny>,
}

struct Held {
    // First, so that it ends before the memory can.
    _registration: spinwire::op::Registration,
    _memory: Buffer,
}

impl Registration {
    pub fn new(handle: &Handle, buffer: &Bound<'_, PyAny>) -> PyResult<Self> {
        let memory = Buffer::contiguous(buffer, Use::Read)?;
        // SAFETY: it holds no objects, and is kept for as long as the registration. A transfer that
        // outlasts both has an export of its own, which keeps the same allocation.
        let made = buffer.py().detach(|| unsafe { handle.raw().register(memory.source()) });
        let held = Held { _registration: made.map_err(exception)?, _memory: memory };
        Ok(Self { held: Mutex::new(Some(held)), buffer: buffer.clone().unbind() })
    }
}

#[pymethods]
impl Registration {
    /// Ends the registration, unless it has ended. Pending requests on the buffer are not disturbed.
    fn deregister(&self) {
        // Releasing a buffer can run Python code, so it comes after the lock.
        let held = lock(&self.held).take();
        drop(held);
    }

    fn __enter__(&self, py: Python<'_>) -> Py<PyAny> {
        self.buffer.clone_ref(py)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.deregister();
    }

    fn __repr__(&self) -> String {
        let state = if lock(&self.held).is_some() { "open" } else { "ended" };
        format!("<spinwire.Registration: {state}>")
    }
}
