//! Each call that waits, as steps that never do. A blocking call and a task run the same steps.

use std::sync::Arc;
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use spinwire::raw::{Awaited, RequestId};

use crate::arguments::Wanted;
use crate::blocking::Pace;
use crate::claim::Claim;
use crate::failure::exception;
use crate::receiving::{Fetching, Filling};
use crate::request::Request;
use crate::sending::Sending;
use crate::station::Station;
use crate::values::{PeerEvent, Status};

pub enum Operation {
    Send(Sending),
    Fill(Filling),
    Fetch(Fetching),
    Probe(Wanted),
    Claim(Wanted),
    PeerEvent,
    Wait(Py<Request>),
    Ended,
}

/// What an operation waits for before its next step.
#[derive(Clone, Copy)]
pub enum Need {
    Request(RequestId),
    Message(Wanted),
    PeerEvent,
}

enum Step {
    Waits(Need),
    Gives(Py<PyAny>),
}

impl Need {
    fn awaited(self) -> Awaited {
        match self {
            Self::Request(id) => Awaited::Request(id),
            Self::Message(wanted) => Awaited::Message(wanted.pattern()),
            Self::PeerEvent => Awaited::PeerEvent,
        }
    }
}

impl Operation {
    /// Runs it to its end. After an exception it has been backed out of.
    pub fn run(
        mut self,
        py: Python<'_>,
        station: &Arc<Station>,
        timeout: Option<Duration>,
    ) -> PyResult<Py<PyAny>> {
        let result = self.block(py, station, timeout);
        if result.is_err() {
            self.back_out(py, station)?;
        }
        station.tidy();
        result
    }

    fn block(
        &mut self,
        py: Python<'_>,
        station: &Arc<Station>,
        timeout: Option<Duration>,
    ) -> PyResult<Py<PyAny>> {
        let (mut pace, mut is_late) = (Pace::new(timeout), false);
        loop {
            let need = match self.step(py, station)? {
                Step::Waits(need) => need,
                Step::Gives(result) => return Ok(result),
            };
            if is_late {
                let late = station.raw().timeout(format_args!("{}", self.describe()));
                if !self.halt(py, station) {
                    return Err(exception(late));
                }
                continue;
            }
            let wait = |slice| station.raw().await_ready(need.awaited(), slice);
            let is_ready = pace.slice(py, wait)?.map_err(exception)?;
            is_late = !is_ready && pace.is_over();
        }
    }

    fn step(&mut self, py: Python<'_>, station: &Arc<Station>) -> PyResult<Step> {
        fn either<'py>(
            py: Python<'py>,
            found: spinwire::Result<Option<impl IntoPyObject<'py>>>,
            need: Need,
        ) -> PyResult<Step> {
            match found.map_err(exception)? {
                Some(found) => found.into_py_any(py).map(Step::Gives),
                None => Ok(Step::Waits(need)),
            }
        }
        // Python would raise a pending signal as soon as we return, and drop the message.
        let unless_interrupted = |result| py.check_signals().map(|()| Step::Gives(result));
        match self {
            Self::Send(sending) => {
                Ok(sending.advance(station)?.map_or_else(|| Step::Gives(py.None()), Step::Waits))
            }
            Self::Fill(filling) => match filling.advance(station)? {
                Some(need) => Ok(Step::Waits(need)),
                None => unless_interrupted(filling.result(py)?),
            },
            Self::Fetch(fetching) => match fetching.advance(py, station)? {
                Some(need) => Ok(Step::Waits(need)),
                None => unless_interrupted(fetching.result(py)?),
            },
            &mut Self::Probe(wanted) => either(
                py,
                station.probe(wanted).map(|found| found.map(Status::from)),
                Need::Message(wanted),
            ),
            &mut Self::Claim(wanted) => {
                either(py, Claim::try_new(station, wanted), Need::Message(wanted))
            }
            Self::PeerEvent => {
                let event = station.endpoint.try_peer_event();
                either(py, event.map(|event| event.map(PeerEvent::from)), Need::PeerEvent)
            }
            Self::Wait(request) => match request.get().poll() {
                Ok(outcome) => Status::from(outcome?).into_py_any(py).map(Step::Gives),
                Err(id) => Ok(Step::Waits(Need::Request(id))),
            },
            Self::Ended => Err(exception(spinwire::ErrorKind::StaleRequest)),
        }
    }

    /// Stops at a deadline, and says whether the next step has a result all the same.
    fn halt(&mut self, py: Python<'_>, station: &Station) -> bool {
        match self {
            Self::Send(sending) => sending.halt(py, station),
            Self::Fill(filling) => filling.halt(py, station),
            _ => false,
        }
    }

    fn back_out(&mut self, py: Python<'_>, station: &Station) -> PyResult<()> {
        match &mut std::mem::replace(self, Self::Ended) {
            Self::Send(sending) => sending.back_out(py, station)?,
            Self::Fill(filling) => filling.back_out(py, station)?,
            Self::Fetch(fetching) => fetching.back_out(station),
            _ => {}
        }
        Ok(())
    }

    fn describe(&self) -> String {
        match self {
            Self::Send(sending) => sending.describe(),
            Self::Fill(filling) => filling.describe(),
            Self::Fetch(fetching) => fetching.describe(),
            Self::Probe(wanted) | Self::Claim(wanted) => wanted.describe(),
            Self::PeerEvent => "a peer to connect or go".into(),
            Self::Wait(_) | Self::Ended => "a request".into(),
        }
    }
}

/// An operation that asyncio drives.
#[pyclass(module = "spinwire._spinwire", name = "_Stepper")]
pub struct Stepper {
    station: Arc<Station>,
    operation: Operation,
    need: Option<Need>,
}

/// The indices of what is ready, each with the exception that its task is to get, if any.
pub type Ready = Vec<(usize, Option<PyErr>)>;

impl Stepper {
    pub fn new(station: &Arc<Station>, operation: Operation) -> Self {
        Self { station: station.clone(), operation, need: None }
    }

    /// One turn of an event loop. `None` means that it is safe to sleep on the descriptor.
    pub fn ready_or_arm(
        station: &Station,
        steppers: &[PyRef<'_, Self>],
    ) -> PyResult<Option<Ready>> {
        station.tidy();
        let need_of = |stepper: &PyRef<'_, Self>| stepper.need.unwrap_or(Need::PeerEvent);
        let awaited: Vec<_> = steppers.iter().map(|stepper| need_of(stepper).awaited()).collect();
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
}

#[pymethods]
impl Stepper {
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
