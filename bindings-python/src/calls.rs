//! Each call that may wait. A thread runs it, or a task polls it.

use std::sync::Arc;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3::{IntoPyObjectExt, intern};
use spinwire::op::{
    self, Allocate, Detach, Envelope, Exchange, Fetch, Fetched, HEADS, InPool, Operation, Outgoing,
    Parts, Pattern, Raw, Receiving, Search, Sending, Slot,
};
use spinwire::{ErrorKind, Rank};

use crate::buffer::{Buffer, NewBytes, Use};
use crate::call::{Call, Converted};
use crate::claim::Claim;
use crate::failure::exception;
use crate::handle::Handle;
use crate::loans::{Loan, LoanedMessage};
use crate::values::{Message, PeerEvent, Status};

/// For an operation whose result becomes a Python value with no more ado.
pub fn giving<O: Detach, T: for<'py> IntoPyObject<'py>>(
    handle: &Arc<Handle>,
    operation: O,
    convert: impl Fn(O::Output) -> T + Send + 'static,
) -> Call {
    Call::new(handle, operation, move |operation, py, handle| {
        convert(operation.finish(handle.raw()).map_err(exception)?).into_py_any(py)
    })
}

/// `()` would become an empty tuple.
pub fn none<T>(_: T) -> Option<bool> {
    None
}

pub fn send(handle: &Arc<Handle>, message: Outgoing<'_>, data: Buffer, slot: Slot) -> Call {
    giving(handle, Sending::new(handle.raw(), message, data, slot), none)
}

/// The pickle of an object, and the arrays that stay outside it.
pub fn pickle(object: &Bound<'_, PyAny>) -> PyResult<Parts<Buffer>> {
    let py = object.py();
    let pickling = py.import(intern!(py, "spinwire._pickling"))?;
    let (pickle, parts): (Bound<'_, PyAny>, Vec<Bound<'_, PyAny>>) =
        pickling.call_method1(intern!(py, "dump"), (object,))?.extract()?;
    let parts = parts.iter().map(|part| Buffer::of(part, Use::Read)).collect::<PyResult<_>>()?;
    Ok(Parts(Buffer::of(&pickle, Use::Read)?, parts))
}

pub fn send_object(
    handle: &Arc<Handle>,
    object: &Bound<'_, PyAny>,
    dest: Rank,
    tag: u64,
) -> PyResult<Call> {
    Ok(giving(
        handle,
        Sending::of_parts(handle.raw(), dest, tag, pickle(object)?, Slot::Spare),
        none,
    ))
}

/// `None` if it has been sent at once. Unless the send succeeds, the loan returns to its object.
pub fn send_loan(
    handle: &Arc<Handle>,
    owner: Py<Loan>,
    dest: Rank,
    tag: u64,
) -> PyResult<Option<Call>> {
    let Err(loan) = handle.raw().send_loan_fast(dest, tag, owner.get().take()?) else {
        return Ok(None);
    };
    Ok(Some(Call::with_end(
        handle,
        Sending::of_loan(handle.raw(), dest, tag, loan, Slot::Spare),
        |sending, py, handle| sending.finish(handle.raw()).map(|_| py.None()).map_err(exception),
        move |sending| sending.take_unsent().into_iter().for_each(|loan| owner.get().restore(loan)),
    )))
}

pub fn recv_into(handle: &Arc<Handle>, pattern: Pattern, buffer: Buffer) -> Call {
    giving(
        handle,
        Receiving::new(handle.raw(), pattern, None, buffer, Slot::Unreported),
        Status::from,
    )
}

pub fn sendrecv(
    handle: &Arc<Handle>,
    send: (Outgoing<'_>, Buffer),
    pattern: Pattern,
    buffer: Buffer,
) -> Call {
    giving(handle, Exchange::new(handle.raw(), send, pattern, buffer, Slot::Spare), Status::from)
}

/// Has a [`Fetch`] write to the program's buffer. Unlike a plain receive it does so only when
/// polled, so a task that is cancelled before then has truncated nothing.
pub struct Given(pub Option<Buffer>);

impl Allocate for Given {
    type Buffer = Buffer;

    fn allocate(&mut self, _: Raw<'_>, _: &Envelope) -> spinwire::Result<Option<Buffer>> {
        Ok(self.0.take())
    }

    fn recycle(&mut self, buffer: Buffer) {
        self.0 = Some(buffer);
    }
}

pub fn fill(handle: &Arc<Handle>, fetch: Fetch<Given>) -> Call {
    giving(handle, fetch, |message| Status::from(message.status))
}

/// Has a [`Fetch`] make Python objects. It keeps the exception if that fails.
#[derive(Default)]
pub struct InObjects {
    failure: Option<PyErr>,
    has_parts: bool,
}

impl Allocate for InObjects {
    type Buffer = NewBytes;

    fn allocate(&mut self, _: Raw<'_>, message: &Envelope) -> spinwire::Result<Option<NewBytes>> {
        // An array that is built on a part is to be writable.
        let is_part = self.has_parts && message.channel != HEADS;
        let made = Python::attach(|py| NewBytes::new(py, message.len, is_part));
        made.map(Some).map_err(|error| {
            self.failure = Some(error);
            ErrorKind::System.into()
        })
    }
}

fn take(fetch: &mut Fetch<InObjects>, handle: &Handle) -> PyResult<Fetched<NewBytes>> {
    let message = fetch.finish(handle.raw());
    message.map_err(|error| fetch.allocator.failure.take().unwrap_or_else(|| exception(error)))
}

pub fn recv(handle: &Arc<Handle>, fetch: Fetch<InObjects>) -> Call {
    Call::new(handle, fetch, |fetch, py, handle| {
        let Fetched { status, buffer, .. } = take(fetch, handle)?;
        Message::new(status.source, status.tag, buffer.object(py)).into_py_any(py)
    })
}

pub fn recv_object(handle: &Arc<Handle>, pattern: Pattern) -> Call {
    let allocator = InObjects { failure: None, has_parts: true };
    Call::new(handle, Fetch::new(handle.raw(), pattern.on_channel(HEADS), allocator), unpickle)
}

fn unpickle(fetch: &mut Fetch<InObjects>, py: Python<'_>, handle: &Arc<Handle>) -> Converted {
    let load = |Fetched { buffer, parts, .. }: Fetched<&NewBytes>| {
        let arguments = (buffer.object(py), PyList::new(py, parts.iter().map(|it| it.object(py)))?);
        py.import(intern!(py, "spinwire._pickling"))?.call_method1(intern!(py, "load"), arguments)
    };
    let loaded = match fetch.peek().map(load) {
        // An object that cannot be unpickled is consumed, or it would block those behind it.
        Some(Err(interruption)) if !interruption.is_instance_of::<PyException>(py) => {
            return Err(interruption);
        }
        loaded => loaded,
    };
    py.check_signals()?;
    let status = take(fetch, handle)?.status;
    Message::new(status.source, status.tag, loaded.expect("it was whole")?.unbind()).into_py_any(py)
}

pub fn recv_loan(handle: &Arc<Handle>, pattern: Pattern) -> Call {
    giving(handle, Fetch::new(handle.raw(), pattern, InPool), |message| {
        LoanedMessage::new(message.into())
    })
}

pub fn loan(handle: &Arc<Handle>, len: usize) -> Call {
    giving(handle, op::loan(len), Loan::new)
}

pub fn probe(handle: &Arc<Handle>, pattern: Pattern) -> Call {
    giving(handle, Search::probe(handle.raw(), pattern), |(status, _)| Status::from(status))
}

pub fn claim(handle: &Arc<Handle>, pattern: Pattern, slot: Slot) -> Call {
    let owner = handle.clone();
    giving(handle, Search::claim(handle.raw(), pattern, slot), move |found| {
        Claim::new(&owner, found)
    })
}

pub fn barrier(handle: &Arc<Handle>) -> Call {
    giving(handle, op::barrier(), none)
}

pub fn peer_event(handle: &Arc<Handle>) -> Call {
    giving(handle, op::peer_event(), PeerEvent::from)
}

pub fn connect(handle: &Arc<Handle>, address: &Bound<'_, PyAny>, retries: bool) -> PyResult<Call> {
    Ok(giving(handle, op::connect(crate::address::parse(address)?, retries), |rank| rank))
}

pub fn link(handle: &Arc<Handle>, ranks: &Bound<'_, PyAny>) -> PyResult<Call> {
    let ranks = ranks.try_iter()?.map(|rank| crate::arguments::rank(&rank?));
    Ok(giving(handle, op::link(ranks.collect::<PyResult<_>>()?), none))
}
