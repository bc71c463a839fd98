//! The steps of receiving into memory that we provide. Until its result is handed over, a receive
//! can put its message back.

use std::time::Duration;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3::{IntoPyObjectExt, intern};
use spinwire::ErrorKind;

use crate::arguments::{Channel, Part, Wanted};
use crate::buffer::Buffer;
use crate::failure::{Failure, exception};
use crate::loans::LoanedMessage;
use crate::operation::Need;
use crate::station::{Body, Found, Station};
use crate::transfer::Transfer;
use crate::values::Message;

/// A receive into buffers of our own: one for a message, and for an object one more for each part.
pub struct Fetching {
    /// `None` if only a claimed message will do.
    wanted: Option<Wanted>,
    pieces: Vec<Found>,
    /// Whether it gives a [`LoanedMessage`].
    pub is_in_place: bool,
}

impl Fetching {
    pub fn new(wanted: Wanted) -> Self {
        Self { wanted: Some(wanted), pieces: Vec::new(), is_in_place: false }
    }

    /// A receive in place, which may have `found` its message already.
    pub fn in_place(wanted: Wanted, found: Option<Found>) -> Self {
        Self { wanted: Some(wanted), pieces: Vec::from_iter(found), is_in_place: true }
    }

    pub fn of_claim(found: Found) -> Self {
        Self { wanted: None, pieces: vec![found], is_in_place: false }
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
                        *body = Body::Fetched(Transfer::of_claim(station, id, buffer)?);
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
                    Some(Err(failure)) if self.wanted.is_some() && failure.took_nothing() => {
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
            match self.find(station, wanted) {
                Ok(Ok(found)) => self.pieces.push(found),
                Ok(Err(need)) => return Ok(Some(need)),
                Err(error) if error.kind() == ErrorKind::NoFreeRequest => {
                    return Err(exception(error));
                }
                Err(error) => return Err(self.fail(error.into())),
            }
        }
    }

    fn find(&self, station: &Station, wanted: Wanted) -> spinwire::Result<Result<Found, Need>> {
        if !self.is_in_place {
            return Ok(station.find(wanted)?.ok_or(Need::Message(wanted)));
        }
        Ok(match station.probe(wanted)? {
            Some(next) => {
                station.find_in_place(wanted, Duration::ZERO)?.ok_or(Need::Room(next.len))
            }
            None => Err(Need::Message(wanted)),
        })
    }

    /// The rest will never come, so nothing is put back.
    fn fail(&mut self, failure: Failure) -> PyErr {
        self.pieces.clear();
        failure.into()
    }

    /// Unlike [`Self::result`], it leaves nothing to put back.
    pub fn result_in_place(&mut self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let Some(Found { status, body: Body::Fetched(mut transfer), .. }) = self.pieces.pop()
        else {
            unreachable!("the message has arrived")
        };
        LoanedMessage::new(status, transfer.take_buffer().expect("it has ended")).into_py_any(py)
    }

    pub fn result(&mut self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let mut objects = self.pieces.iter().map(|piece| match &piece.body {
            Body::Fetched(transfer) => transfer.buffer().object(py),
            Body::Claimed(_) => unreachable!("every piece has arrived"),
        });
        let Found { status, channel, .. } = self.pieces[0];
        let mut data = objects.next().expect("it has a piece")?;
        if channel == Channel::Pickles {
            let arguments = (data, PyList::new(py, objects.collect::<PyResult<Vec<_>>>()?)?);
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
