//! The steps of receiving into the user's buffer. Until its result is handed over, a receive can put
//! its message back.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::arguments::{Channel, Wanted};
use crate::buffer::Buffer;
use crate::failure::exception;
use crate::operation::Need;
use crate::station::{Body, Found, Station};
use crate::transfer::Transfer;
use crate::values::Status;

pub struct Filling {
    /// `None` if only a claimed message will do.
    wanted: Option<Wanted>,
    /// Whether it waits as a posted receive, which is faster. A task claims instead, so that it
    /// takes nothing while it is suspended.
    posts: bool,
    idle: Option<Buffer>,
    transfer: Option<Transfer>,
    /// The status and ticket of a message that it has set aside.
    found: Option<(spinwire::Status, u64)>,
}

impl Filling {
    pub fn new(wanted: Wanted, buffer: Buffer, posts: bool) -> Self {
        Self { wanted: Some(wanted), posts, idle: Some(buffer), transfer: None, found: None }
    }

    pub fn of_claim(station: &Station, found: Found, buffer: Buffer) -> PyResult<Self> {
        let mut filling =
            Self { wanted: None, posts: false, idle: None, transfer: None, found: None };
        filling.start(station, found, buffer).map(|()| filling)
    }

    fn start(&mut self, station: &Station, found: Found, buffer: Buffer) -> PyResult<()> {
        self.found = Some((found.status, found.ticket));
        self.transfer = Some(match found.body {
            Body::Claimed(id) => Transfer::of_claim(station, id, buffer)?,
            Body::Fetched(from) => Transfer::relaying(from, buffer),
        });
        Ok(())
    }

    pub fn advance(&mut self, station: &Station) -> PyResult<Option<Need>> {
        let raw = station.raw();
        loop {
            if let Some(transfer) = &mut self.transfer {
                let returned = self.wanted.filter(|_| self.found.is_none());
                if returned.is_some_and(|wanted| station.peek_returned(wanted).is_some()) {
                    transfer.cancel(raw);
                }
                match transfer.poll(raw) {
                    None => return Ok(transfer.pending().map(Need::Request)),
                    Some(Ok(_)) => return Ok(None),
                    Some(Err(failure)) if self.wanted.is_some() && failure.took_nothing() => {}
                    Some(Err(failure)) => return Err(failure.clone().into()),
                }
                (self.idle, self.found) = (transfer.take_buffer(), None);
                self.transfer = None;
            }
            let wanted = self.wanted.expect("a claim has its transfer");
            let found = match self.posts {
                true => station.take_returned(wanted),
                false => station.find(wanted).map_err(exception)?,
            };
            if found.is_none() && !self.posts {
                return Ok(Some(Need::Message(wanted)));
            }
            let buffer = self.idle.take().expect("the buffer is here or in the transfer");
            if let Some(found) = found {
                self.start(station, found, buffer)?;
                continue;
            }
            // SAFETY: the transfer keeps the buffer, which is writable.
            let room = || unsafe { buffer.destination() };
            let id = station.with_request(|raw| raw.irecv_unreported(wanted.pattern(), room()));
            self.transfer = Some(Transfer::started(id.map_err(exception)?, buffer));
        }
    }

    pub fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let outcome = self.transfer.as_ref().and_then(Transfer::outcome);
        Status::from(outcome.expect("it has ended").clone()?).into_py_any(py)
    }

    /// Frees the user's buffer, and says whether the receive has ended with a message or a loss.
    pub fn halt(&mut self, py: Python<'_>, station: &Station, is_deadline: bool) -> bool {
        let Some(transfer) = &mut self.transfer else { return false };
        if let Some((from, (status, ticket))) = transfer.take_relayed().zip(self.found) {
            let body = Body::Fetched(from);
            station.put_back(Found { status, channel: Channel::Bytes, ticket, body });
        }
        match transfer.pending() {
            Some(id) if is_deadline && station.raw().wants_overtime(id) => {
                transfer.time_out(py, station)
            }
            _ => transfer.stop(py, station),
        }
        !matches!(transfer.outcome(), Some(Err(failure)) if failure.took_nothing())
    }

    pub fn back_out(&mut self, py: Python<'_>, station: &Station) -> PyResult<()> {
        self.halt(py, station, false);
        let Some(transfer) = self.transfer.take() else { return Ok(()) };
        let Some(&Ok(status)) = transfer.outcome() else { return Ok(()) };
        let ticket = self.found.map_or_else(|| station.ticket(), |(_, ticket)| ticket);
        station.put_back_copy(py, status, transfer.buffer().bytes(), ticket)
    }

    /// Like backing out, but never waits, and so may lose a message that is half received.
    pub fn abandon(&mut self, py: Python<'_>, station: &Station) -> PyResult<()> {
        let is_stuck = |transfer: &mut Transfer| !transfer.cancel(station.raw());
        match self.transfer.take_if(is_stuck) {
            Some(mut transfer) => {
                station.adopt(transfer.take_relayed().unwrap_or(transfer), false);
                Ok(())
            }
            None => self.back_out(py, station),
        }
    }

    pub fn describe(&self) -> String {
        self.wanted.map_or_else(|| "a claimed message".into(), Wanted::describe)
    }
}
