//! Each call that waits, as steps that never do. A blocking call and a task run the same steps.

use std::sync::Arc;
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use spinwire::ErrorKind;
use spinwire::raw::{Awaited, RequestId};

use crate::arguments::Wanted;
use crate::blocking::Pace;
use crate::claim::Claim;
use crate::failure::exception;
use crate::fetching::Fetching;
use crate::filling::Filling;
use crate::lending::Lending;
use crate::loans::Loan;
use crate::request::Request;
use crate::sending::Sending;
use crate::station::Station;
use crate::values::{PeerEvent, Status};

pub enum Operation {
    Send(Sending),
    Fill(Filling),
    Fetch(Fetching),
    Loan(usize),
    Lend(Lending),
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
    /// Room to loan so many bytes.
    Room(usize),
    PeerEvent,
}

pub enum Step {
    Waits(Need),
    Gives(Py<PyAny>),
}

impl Need {
    /// `Err` has the bytes of room that it needs, which nothing announces.
    pub fn awaited(self) -> Result<Awaited, usize> {
        match self {
            Self::Request(id) => Ok(Awaited::Request(id)),
            Self::Message(wanted) => Ok(Awaited::Message(wanted.pattern())),
            Self::PeerEvent => Ok(Awaited::PeerEvent),
            Self::Room(len) => Err(len),
        }
    }

    /// Waits until it is met, and says whether it is.
    fn wait(self, station: &Station, time: Duration) -> spinwire::Result<bool> {
        match self.awaited() {
            Ok(awaited) => station.raw().await_ready(awaited, time),
            Err(len) => match station.endpoint.loan(len, Some(time)) {
                Err(error) if error.kind() == ErrorKind::Timeout => Ok(false),
                taken => taken.map(|_| true),
            },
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
                let late = self.lateness(station, need);
                if !self.halt(py, station) {
                    return Err(exception(late));
                }
                continue;
            }
            let is_ready = pace.slice(py, |slice| need.wait(station, slice))?.map_err(exception)?;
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
                None if fetching.is_in_place => {
                    py.check_signals()?;
                    fetching.result_in_place(py).map(Step::Gives)
                }
                None => unless_interrupted(fetching.result(py)?),
            },
            &mut Self::Loan(len) => either(py, Loan::try_new(station, len), Need::Room(len)),
            Self::Lend(lending) => {
                Ok(lending.advance(station)?.map_or_else(|| Step::Gives(py.None()), Step::Waits))
            }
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
            Self::Ended => Err(exception(ErrorKind::StaleRequest)),
        }
    }

    /// Stops at a deadline, and says whether the next step has a result all the same.
    fn halt(&mut self, py: Python<'_>, station: &Station) -> bool {
        match self {
            Self::Send(sending) => sending.halt(py, station),
            Self::Fill(filling) => filling.halt(py, station, true),
            Self::Lend(lending) => lending.halt(py, station),
            _ => false,
        }
    }

    pub fn back_out(&mut self, py: Python<'_>, station: &Station) -> PyResult<()> {
        match &mut std::mem::replace(self, Self::Ended) {
            Self::Send(sending) => sending.back_out(py, station)?,
            Self::Fill(filling) => filling.back_out(py, station)?,
            Self::Fetch(fetching) => fetching.back_out(station),
            Self::Lend(lending) => lending.back_out(py, station),
            _ => {}
        }
        Ok(())
    }

    /// The error of a timeout. The pool has its own words for being full.
    fn lateness(&self, station: &Station, need: Need) -> spinwire::Error {
        let lack_of_room = |len| station.endpoint.loan(len, Some(Duration::ZERO)).err();
        let lack = need.awaited().err().and_then(lack_of_room);
        lack.unwrap_or_else(|| station.raw().timeout(format_args!("{}", self.describe())))
    }

    fn describe(&self) -> String {
        match self {
            Self::Loan(len) => format!("room to loan {len} bytes"),
            Self::Lend(lending) => lending.describe(),
            Self::Send(sending) => sending.describe(),
            Self::Fill(filling) => filling.describe(),
            Self::Fetch(fetching) => fetching.describe(),
            Self::Probe(wanted) | Self::Claim(wanted) => wanted.describe(),
            Self::PeerEvent => "a peer to connect or go".into(),
            Self::Wait(_) | Self::Ended => "a request".into(),
        }
    }
}
