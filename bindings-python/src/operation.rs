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

pub enum Step {
    Waits(Need),
    Gives(Py<PyAny>),
}

impl Need {
    pub fn awaited(self) -> Awaited {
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

    pub fn step(&mut self, py: Python<'_>, station: &Arc<Station>) -> PyResult<Step> {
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

    pub fn back_out(&mut self, py: Python<'_>, station: &Station) -> PyResult<()> {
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
