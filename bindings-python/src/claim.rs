//! A message that has been set aside.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;

use crate::arguments::Wanted;
use crate::buffer::{Buffer, Use};
use crate::failure::invalid;
use crate::fetching::Fetching;
use crate::filling::Filling;
use crate::operation::Operation;
use crate::request::Request;
use crate::station::{Found, Station, lock};
use crate::values::Status;

/// A message that has been set aside, so that no other receive can take it.
///
/// It can be received once. Dropping the claim discards the message. If receiving it is
/// interrupted, it goes back to the endpoint, for the next receive.
#[pyclass(frozen, module = "spinwire")]
pub struct Claim {
    station: Arc<Station>,
    found: Mutex<Option<Found>>,
    /// The message's source, tag and length.
    #[pyo3(get)]
    status: Status,
}

impl Claim {
    pub fn try_new(station: &Arc<Station>, wanted: Wanted) -> spinwire::Result<Option<Self>> {
        Ok(station.find(wanted)?.map(|found| Self {
            station: station.clone(),
            status: found.status.into(),
            found: Mutex::new(Some(found)),
        }))
    }

    fn take(&self) -> PyResult<Found> {
        let found = lock(&self.found).take();
        found.ok_or_else(|| invalid("the claimed message has already been received or discarded"))
    }
}

#[pymethods]
impl Claim {
    /// Receives the message as bytes.
    fn recv(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        Operation::Fetch(Fetching::of_claim(self.take()?)).run(py, &self.station, None)
    }

    /// Receives the message into a buffer.
    fn recv_into(&self, buffer: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        let (py, buffer) = (buffer.py(), Buffer::of(buffer, Use::Write)?);
        let filling = Filling::of_claim(&self.station, self.take()?, buffer)?;
        Operation::Fill(filling).run(py, &self.station, None)
    }

    /// Starts receiving the message into a buffer.
    fn irecv(&self, buffer: &Bound<'_, PyAny>) -> PyResult<Request> {
        let buffer = Buffer::of(buffer, Use::Write)?;
        Request::receive_found(&self.station, self.take()?, buffer)
    }

    /// Throws the message away, unless it has been received. Its send ends as delivered.
    fn discard(&self) {
        let found = lock(&self.found).take();
        found.into_iter().for_each(|found| self.station.discard(found.body));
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
