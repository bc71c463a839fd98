//! The quick way for small messages: no request, and the GIL is kept. Each function either does the
//! whole job or changes nothing.

use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use spinwire::Status;
use spinwire::raw::{Destination, Source};

use crate::arguments::Wanted;
use crate::blocking::HOLD_GIL_FOR;
use crate::buffer::{Buffer, Use};
use crate::failure::exception;
use crate::station::{Found, Station};
use crate::transfer::Label;
use crate::values::Message;

/// `recv` takes a message of up to this many bytes by way of the stack.
const SMALL: usize = 2048;

/// Sends if that needs no waiting, or else gives the buffer.
#[inline(always)]
pub fn send(
    station: &Station,
    label: Label,
    data: &Bound<'_, PyAny>,
) -> PyResult<ControlFlow<(), Buffer>> {
    Buffer::lend(data, Use::Read, |bytes| {
        station.raw().send_promptly(label.with(bytes)).then_some(())
    })
}

/// Receives a message that comes within microseconds, or else gives the buffer.
#[inline(always)]
pub fn recv_into(
    station: &Station,
    wanted: Wanted,
    buffer: &Bound<'_, PyAny>,
    timeout: Option<Duration>,
) -> PyResult<ControlFlow<PyResult<Status>, Buffer>> {
    Buffer::lend(buffer, Use::Write, |bytes| {
        // SAFETY: they are lent for writing, until this closure returns.
        let room = unsafe { Destination::from_raw(bytes.as_ptr().cast_mut(), bytes.len()) };
        let status = receive(station, wanted, room, timeout)?;
        Some(unless_interrupted(buffer.py(), station, status, bytes).map(|()| status))
    })
}

/// Receives a small message that comes within microseconds.
#[inline(always)]
pub fn recv(
    py: Python<'_>,
    station: &Station,
    wanted: Wanted,
    timeout: Option<Duration>,
) -> PyResult<Option<Message>> {
    let mut room = [MaybeUninit::<u8>::uninit(); SMALL];
    let Some(status) = receive(station, wanted, room[..].as_mut().into(), timeout) else {
        return Ok(None);
    };
    // SAFETY: the receive has written this many bytes, since it takes no message that is longer
    // than its room.
    let data = unsafe { std::slice::from_raw_parts(room.as_ptr().cast::<u8>(), status.len) };
    unless_interrupted(py, station, status, data.into())?;
    Ok(Some(Message::new(status.source, status.tag, PyBytes::new(py, data).into_any().unbind())))
}

/// Sets aside, in place, a message that comes within microseconds.
pub fn recv_loan(
    station: &Station,
    wanted: Wanted,
    timeout: Option<Duration>,
) -> PyResult<Option<Found>> {
    let time = timeout.map_or(HOLD_GIL_FOR, |timeout| timeout.min(HOLD_GIL_FOR));
    station.find_in_place(wanted, time).map_err(exception)
}

#[inline(always)]
fn receive(
    station: &Station,
    wanted: Wanted,
    room: Destination<'_>,
    timeout: Option<Duration>,
) -> Option<Status> {
    let may_spin = timeout != Some(Duration::ZERO) && !station.has_returned();
    may_spin.then(|| station.raw().recv_promptly(wanted.pattern(), room)).flatten()
}

/// Python would raise a pending signal as soon as we return, so the message is then put back.
#[inline(always)]
fn unless_interrupted(
    py: Python<'_>,
    station: &Station,
    status: Status,
    data: Source<'_>,
) -> PyResult<()> {
    py.check_signals().or_else(|signal| {
        station.put_back_copy(py, status, data, station.ticket()).and(Err(signal))
    })
}
