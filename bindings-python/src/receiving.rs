//! The steps of receiving. Until its result is handed over, a receive can put its message back.

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3::{IntoPyObjectExt, intern};
use spinwire::ErrorKind;
use spinwire::raw::RequestId;

use crate::arguments::{Channel, Part, Wanted};
use crate::buffer::Buffer;
use crate::failure::{Failure, exception};
use crate::operation::Need;
use crate::station::{Body, Found, Station};
use crate::transfer::Transfer;
use crate::values::{Message, Status};

/// A receive into the user's buffer.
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
            Body::Claimed(id) => fetch(station, id, buffer)?,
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
                    Some(Err(failure)) if self.wanted.is_some() && took_nothing(failure) => {}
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
    pub fn halt(&mut self, py: Python<'_>, station: &Station) -> bool {
        let Some(transfer) = &mut self.transfer else { return false };
        if let Some((from, (status, ticket))) = transfer.take_relayed().zip(self.found) {
            let body = Body::Fetched(from);
            station.put_back(Found { status, channel: Channel::Bytes, ticket, body });
        }
        if !transfer.cancel(station.raw()) {
            py.detach(|| transfer.give_up(station.raw()));
        }
        !matches!(transfer.outcome(), Some(Err(failure)) if took_nothing(failure))
    }

    pub fn back_out(&mut self, py: Python<'_>, station: &Station) -> PyResult<()> {
        self.halt(py, station);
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

/// A receive into buffers of our own: one for a message, and for an object one more for each part.
pub struct Fetching {
    /// `None` if only a claimed message will do.
    wanted: Option<Wanted>,
    pieces: Vec<Found>,
}

impl Fetching {
    pub fn new(wanted: Wanted) -> Self {
        Self { wanted: Some(wanted), pieces: Vec::new() }
    }

    pub fn of_claim(found: Found) -> Self {
        Self { wanted: None, pieces: vec![found] }
    }

    /// What it lacks, given that its pieces have arrived.
    fn next_wanted(&self) -> Option<Wanted> {
        let (Some(first), Some(last)) = (self.pieces.first(), self.pieces.last()) else {
            return self.wanted;
        };
        let has_more = match last.channel {
            Channel::Bytes => false,
            Channel::Pickles => last.status.immediate != 0,
            Channel::Parts => last.status.immediate == Part::More as u32,
        };
        let spinwire::Status { source, immediate, .. } = first.status;
        has_more.then(|| Wanted::new(Some(source), Some(immediate.into()), 0).on(Channel::Parts))
    }

    pub fn advance(&mut self, py: Python<'_>, station: &Station) -> PyResult<Option<Need>> {
        loop {
            if let Some(Found { status, channel, body, .. }) = self.pieces.last_mut() {
                let transfer = match body {
                    Body::Fetched(transfer) => transfer,
                    &mut Body::Claimed(id) => {
                        let buffer = match channel {
                            // An array that is built on it is to be writable.
                            Channel::Parts => Buffer::new_bytearray(py, status.len)?,
                            _ => Buffer::new_bytes(py, status.len)?,
                        };
                        *body = Body::Fetched(fetch(station, id, buffer)?);
                        continue;
                    }
                };
                match transfer.poll(station.raw()).cloned() {
                    None => return Ok(transfer.pending().map(Need::Request)),
                    // A buffer that is not full would show old memory.
                    Some(Ok(arrived)) if arrived.len != status.len => drop(self.pieces.pop()),
                    Some(Ok(_))
                        if *channel == Channel::Parts
                            && status.immediate == Part::Abandoned as u32 =>
                    {
                        self.pieces.clear();
                    }
                    Some(Ok(_)) => {}
                    Some(Err(failure)) if self.wanted.is_some() && took_nothing(&failure) => {
                        self.pieces.pop();
                    }
                    Some(Err(failure)) => return Err(self.fail(failure)),
                }
            }
            let Some(wanted) = self.next_wanted() else {
                return if self.pieces.is_empty() {
                    Err(exception(ErrorKind::Withdrawn))
                } else {
                    Ok(None)
                };
            };
            match station.find(wanted) {
                Ok(Some(found)) => self.pieces.push(found),
                Ok(None) => return Ok(Some(Need::Message(wanted))),
                Err(error) if error.kind() == ErrorKind::NoFreeRequest => {
                    return Err(exception(error));
                }
                Err(error) => return Err(self.fail(error.into())),
            }
        }
    }

    /// The rest will never come, so nothing is put back.
    fn fail(&mut self, failure: Failure) -> PyErr {
        self.pieces.clear();
        failure.into()
    }

    pub fn result(&mut self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let mut objects = self.pieces.iter().map(|piece| match &piece.body {
            Body::Fetched(transfer) => transfer.buffer().object(py),
            Body::Claimed(_) => unreachable!("every piece has arrived"),
        });
        let Found { status, channel, .. } = self.pieces[0];
        let mut data = objects.next().expect("it has a piece");
        if channel == Channel::Pickles {
            let arguments = (data, PyList::new(py, objects)?);
            let pickling = py.import(intern!(py, "spinwire._pickling"))?;
            // An object that cannot be unpickled is consumed, or it would block those behind it.
            data = pickling.call_method1(intern!(py, "load"), arguments).inspect_err(|error| {
                if error.is_instance_of::<PyException>(py) {
                    self.pieces.clear();
                }
            })?;
        }
        Message::new(status.source, status.tag, data.unbind()).into_py_any(py)
    }

    /// Never waits: a piece that is on its way goes on arriving, for the next receive.
    pub fn back_out(&mut self, station: &Station) {
        // The pickle goes last, so that no other thread finds it without its parts.
        self.pieces.drain(..).rev().for_each(|piece| station.put_back(piece));
    }

    pub fn describe(&self) -> String {
        match self.pieces.first() {
            Some(piece) => format!("the rest of what rank {} is sending", piece.status.source),
            None => self.wanted.map_or_else(String::new, Wanted::describe),
        }
    }
}

fn fetch(station: &Station, claim: RequestId, buffer: Buffer) -> PyResult<Transfer> {
    // SAFETY: the transfer keeps the buffer, which is writable.
    let started = station.raw().irecv_claimed_unreported(claim, unsafe { buffer.destination() });
    started.map(|()| Transfer::started(claim, buffer)).map_err(exception)
}

fn took_nothing(failure: &Failure) -> bool {
    matches!(failure.kind, ErrorKind::Withdrawn | ErrorKind::Cancelled | ErrorKind::Timeout)
}
