//! Small messages, with no request and with the GIL kept. Each function either does the whole job or
//! changes nothing.

use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use spinwire::op::{Destination, Outgoing, Pattern, Raw, Received, Source};

use crate::buffer::{Buffer, Use};
use crate::values::{Message, Status};

/// `recv` takes a message of up to this many bytes by way of the stack.
const SMALL: usize = 2048;

/// Sends if that needs no waiting, or else gives the buffer.
#[inline(always)]
pub fn send(
    raw: Raw<'_>,
    message: Outgoing<'_>,
    data: &Bound<'_, PyAny>,
) -> PyResult<ControlFlow<(), Buffer>> {
    Buffer::lend(
        data,
        Use::Read,
        #[inline(always)]
        |bytes| raw.send_fast(message.with_payload(bytes)).then_some(()),
    )
}

/// Receives a message that comes within microseconds, or else gives the buffer.
#[inline(always)]
pub fn recv_into(
    raw: Raw<'_>,
    pattern: Pattern,
    buffer: &Bound<'_, PyAny>,
    timeout: Option<Duration>,
) -> PyResult<ControlFlow<PyResult<Status>, Buffer>> {
    Buffer::lend(
        buffer,
        Use::Write,
        #[inline(always)]
        |bytes| {
            // SAFETY: they are lent for writing, until this closure returns.
            let room = unsafe { Destination::from_raw(bytes.as_ptr().cast_mut(), bytes.len()) };
            let received =
                (timeout != Some(Duration::ZERO)).then(|| raw.recv_fast(pattern, room))??;
            Some(unless_interrupted(buffer.py(), raw, received, bytes))
        },
    )
}

/// Receives a small message that comes within microseconds.
#[inline(always)]
pub fn recv(
    py: Python<'_>,
    raw: Raw<'_>,
    pattern: Pattern,
    timeout: Option<Duration>,
) -> PyResult<Option<Message>> {
    let mut room = [MaybeUninit::<u8>::uninit(); SMALL];
    let may_spin = timeout != Some(Duration::ZERO);
    let Some(Some(received)) = may_spin.then(|| raw.recv_fast(pattern, room[..].as_mut().into()))
    else {
        return Ok(None);
    };
    let envelope = received.envelope;
    // SAFETY: the receive has written this many bytes, since it takes no message that is longer
    // than its room.
    let data =
        unsafe { std::slice::from_raw_parts(room.as_ptr().cast::<u8>(), envelope.len as usize) };
    unless_interrupted(py, raw, received, data.into())?;
    let spinwire::Status { source, tag, .. } = spinwire::Status::of(envelope);
    Ok(Some(Message::new(source, tag, PyBytes::new(py, data).into_any().unbind())))
}

/// Python would raise a pending signal as soon as we return, so the message is then put back.
#[inline(always)]
fn unless_interrupted(
    py: Python<'_>,
    raw: Raw<'_>,
    received: Received,
    data: Source<'_>,
) -> PyResult<Status> {
    py.check_signals().inspect_err(|_| raw.put_back(received, data))?;
    Ok(spinwire::Status::of(received.envelope).into())
}
