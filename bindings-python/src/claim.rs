//! A message that has been set aside.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;

use spinwire::op::{Fetch, Pattern, Receiving, RequestId, Slot};

use crate::buffer::{Buffer, Use};
use crate::call::Converted;
use crate::calls::{self, Given, InObjects};
use crate::failure::invalid;
use crate::handle::{Handle, lock};
use crate::request::{Request, State};
use crate::values::Status;

/// A message that has been set aside, so that no other receive can take it.
///
/// It can be received once. Dropping the claim discards the message. If receiving it is
/// interrupted, it goes back to the endpoint, for the next receive.
#[pyclass(frozen, module = "spinwire")]
pub struct Claim {
    handle: Arc<Handle>,
    found: Mutex<Option<(spinwire::Status, RequestId)>>,
    /// The message's source, tag and length.
    #[pyo3(get)]
    status: Status,
}

impl Claim {
    pub fn new(handle: &Arc<Handle>, found: (spinwire::Status, RequestId)) -> Self {
        Self { handle: handle.clone(), status: found.0.into(), found: Mutex::new(Some(found)) }
    }

    fn take(&self) -> PyResult<(spinwire::Status, RequestId)> {
        let found = lock(&self.found).take();
        found.ok_or_else(|| invalid("the claimed message has already been received or discarded"))
    }
}

#[pymethods]
impl Claim {
    /// Receives the message as bytes.
    fn recv(&self, py: Python<'_>) -> Converted {
        let (status, claim) = self.take()?;
        calls::recv(&self.handle, Fetch::of_claim(status, claim, InObjects::default()))
            .run(py, None)
    }

    /// Receives the message into a buffer.
    fn recv_into(&self, buffer: &Bound<'_, PyAny>) -> Converted {
        let (given, (status, claim)) = (Given(Some(Buffer::of(buffer, Use::Write)?)), self.take()?);
        calls::fill(&self.handle, Fetch::of_claim(status, claim, given)).run(buffer.py(), None)
    }

    /// Starts receiving the message into a buffer.
    fn irecv(&self, buffer: &Bound<'_, PyAny>) -> PyResult<Request> {
        let (buffer, (status, claim)) = (Buffer::of(buffer, Use::Write)?, self.take()?);
        let (raw, pattern) = (self.handle.raw(), Pattern::new(status.source, status.tag, 0));
        let receiving = Receiving::new(raw, pattern, Some(claim), buffer, Slot::Reported);
        Request::new(&self.handle, State::Receive(receiving))
    }

    /// Throws the message away, unless it has been received. Its send ends as delivered.
    fn discard(&self) {
        let found = lock(&self.found).take();
        found.into_iter().for_each(|(_, claim)| _ = self.handle.raw().discard(claim));
    }

    fn __repr__(&self) -> String {
        format!("<spinwire.Claim of {}>", self.status.__repr__())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.discard();
    }
}
