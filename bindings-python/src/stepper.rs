//! What `spinwire.aio` is built on: operations that an event loop takes a step at a time.

use std::sync::Arc;

use pyo3::prelude::*;
use spinwire::Rank;
use spinwire::raw::Awaited;

use crate::arguments::{self, Channel, Wanted};
use crate::buffer::{Buffer, Use};
use crate::endpoint::Endpoint;
use crate::failure::exception;
use crate::fetching::Fetching;
use crate::filling::Filling;
use crate::lending::Lending;
use crate::loans::Loan;
use crate::operation::{Need, Operation, Step};
use crate::request::Request;
use crate::sending::Sending;
use crate::station::Station;
use crate::transfer::Label;

/// An operation that asyncio drives.
#[pyclass(module = "spinwire._spinwire", name = "_Stepper")]
pub struct Stepper {
    station: Arc<Station>,
    operation: Operation,
    need: Option<Need>,
}

/// The indices of what is ready, each with the exception that its task is to get, if any.
type Ready = Vec<(usize, Option<PyErr>)>;

impl Stepper {
    fn new(endpoint: &Endpoint, operation: Operation) -> Self {
        Self { station: endpoint.station.clone(), operation, need: None }
    }
}

#[pymethods]
impl Stepper {
    #[staticmethod]
    fn sending(
        endpoint: &Endpoint,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
        synchronous: bool,
    ) -> PyResult<Self> {
        let label = Label { synchronous, ..Label::new(dest, tag) };
        let sending = Sending::of_buffer(label, Buffer::of(data, Use::Read)?);
        Ok(Self::new(endpoint, Operation::Send(sending)))
    }

    #[staticmethod]
    fn sending_object(
        endpoint: &Endpoint,
        obj: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
    ) -> PyResult<Self> {
        let sending = Sending::of_object(&endpoint.station, obj, dest, tag)?;
        Ok(Self::new(endpoint, Operation::Send(sending)))
    }

    #[staticmethod]
    fn filling(
        endpoint: &Endpoint,
        buffer: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> PyResult<Self> {
        let filling =
            Filling::new(Wanted::new(source, tag, ignore), Buffer::of(buffer, Use::Write)?, false);
        Ok(Self::new(endpoint, Operation::Fill(filling)))
    }

    #[staticmethod]
    fn fetching(
        endpoint: &Endpoint,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
        objects: bool,
    ) -> Self {
        let channel = if objects { Channel::Pickles } else { Channel::Bytes };
        let fetching = Fetching::new(Wanted::new(source, tag, ignore).on(channel));
        Self::new(endpoint, Operation::Fetch(fetching))
    }

    #[staticmethod]
    fn loaning(endpoint: &Endpoint, nbytes: usize) -> Self {
        Self::new(endpoint, Operation::Loan(nbytes))
    }

    #[staticmethod]
    fn lending(
        endpoint: &Endpoint,
        loan: Py<Loan>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
    ) -> Self {
        Self::new(endpoint, Operation::Lend(Lending::new(loan, dest, tag)))
    }

    #[staticmethod]
    fn borrowing(
        endpoint: &Endpoint,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> Self {
        let fetching = Fetching::in_place(Wanted::new(source, tag, ignore), None);
        Self::new(endpoint, Operation::Fetch(fetching))
    }

    #[staticmethod]
    fn probing(
        endpoint: &Endpoint,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> Self {
        Self::new(endpoint, Operation::Probe(Wanted::new(source, tag, ignore)))
    }

    #[staticmethod]
    fn claiming(
        endpoint: &Endpoint,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> Self {
        Self::new(endpoint, Operation::Claim(Wanted::new(source, tag, ignore)))
    }

    #[staticmethod]
    fn waiting(endpoint: &Endpoint, request: Py<Request>) -> PyResult<Self> {
        request.get().check_owner(&endpoint.station)?;
        Ok(Self::new(endpoint, Operation::Wait(request)))
    }

    #[staticmethod]
    fn watching_peers(endpoint: &Endpoint) -> Self {
        Self::new(endpoint, Operation::PeerEvent)
    }

    /// One turn of an event loop. `None` means that it is safe to sleep on the descriptor.
    #[staticmethod]
    fn ready_or_arm(
        endpoint: &Endpoint,
        steppers: Vec<PyRef<'_, Self>>,
    ) -> PyResult<Option<Ready>> {
        let station = &endpoint.station;
        station.tidy();
        let need_of = |stepper: &PyRef<'_, Self>| stepper.need.unwrap_or(Need::PeerEvent);
        let awaited = |stepper| need_of(stepper).awaited().unwrap_or(Awaited::PeerEvent);
        let awaited: Vec<_> = steppers.iter().map(awaited).collect();
        let ready = station.raw().ready_or_arm(&awaited).map_err(exception)?;
        let may_sleep = ready.is_none();
        let mut ready: Ready = ready
            .into_iter()
            .flatten()
            .map(|(at, result)| (at, result.err().map(exception)))
            .collect();
        // After arming, so that what another thread puts back is either seen here or wakes us.
        for (at, stepper) in steppers.iter().enumerate() {
            if matches!(need_of(stepper), Need::Message(wanted) if station.peek_returned(wanted).is_some())
            {
                ready.push((at, None));
            }
        }
        Ok((!may_sleep || !ready.is_empty()).then_some(ready))
    }

    /// Gives the result in a tuple, or None if it has to wait.
    fn step(&mut self, py: Python<'_>) -> PyResult<Option<(Py<PyAny>,)>> {
        match self.operation.step(py, &self.station)? {
            Step::Waits(need) => {
                self.need = Some(need);
                Ok(None)
            }
            Step::Gives(result) => {
                self.operation = Operation::Ended;
                Ok(Some((result,)))
            }
        }
    }

    /// Whether it waits for room in the pool, which the descriptor does not announce.
    fn lacks_room(&self) -> bool {
        matches!(self.need, Some(Need::Room(_)))
    }

    /// Withdraws a send, or leaves a receive's message for the next receive.
    fn back_out(&mut self, py: Python<'_>) -> PyResult<()> {
        self.operation.back_out(py, &self.station)
    }
}

impl Drop for Stepper {
    fn drop(&mut self) {
        Python::try_attach(|py| match &mut self.operation {
            Operation::Fill(filling) => drop(filling.abandon(py, &self.station)),
            operation => drop(operation.back_out(py, &self.station)),
        });
    }
}
