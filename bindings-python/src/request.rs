//! Operations that run while their caller does other things.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;
use spinwire::ErrorKind;
use spinwire::op::{Detach, Interest, Operation, Parts, Raw, Receiving, RequestId, Sending};

use crate::arguments;
use crate::blocking::Pace;
use crate::buffer::Buffer;
use crate::call::{Call, Converted};
use crate::collective::Collective;
use crate::failure::{Outcome, exception, invalid};
use crate::handle::{Handle, lock};
use crate::operand::Value;
use crate::remote::Spans;
use crate::values::Status;

/// An operation that has been started. It keeps its buffers alive until it ends.
///
/// If it is dropped while pending, a receive is cancelled, and any other goes on.
#[pyclass(frozen, module = "spinwire")]
pub struct Request {
    handle: Arc<Handle>,
    state: Mutex<State>,
    /// The number by which Endpoint.drain names it.
    #[pyo3(get)]
    id: u64,
    /// What it is, in words.
    kind: &'static str,
    /// That of a collective.
    value: Option<Value>,
}

pub enum State {
    Send(Sending<Buffer>),
    Object(Sending<Parts<Buffer>>),
    Loan(Sending<()>),
    Access(Sending<Spans>),
    Collective(Sending<Box<Collective>>),
    Receive(Receiving<Buffer>),
    /// A receive that a cancel came too late for. Unless its result is asked for, it consumes nothing.
    Overtaken(Receiving<Buffer>),
    Ended(Outcome),
}

/// Evaluates `$pending` for a state's operation, or `$ended` for its outcome.
macro_rules! with_operation {
    ($state:expr, $operation:ident => $pending:expr, $outcome:pat => $ended:expr) => {
        match $state {
            State::Send($operation) => $pending,
            State::Object($operation) => $pending,
            State::Loan($operation) => $pending,
            State::Access($operation) => $pending,
            State::Collective($operation) => $pending,
            State::Receive($operation) | State::Overtaken($operation) => $pending,
            State::Ended($outcome) => $ended,
        }
    };
}

impl Request {
    #[inline]
    pub fn new(handle: &Arc<Handle>, mut state: State) -> PyResult<Self> {
        handle.raw().drop_garbage();
        let id = with_operation!(&mut state, it => it.started().map_err(exception)?, _ => unreachable!());
        let kind = match state {
            State::Receive(_) => "a receive",
            State::Access(_) => "an access",
            State::Collective(_) => "a collective",
            _ => "a send",
        };
        let (handle, state) = (handle.clone(), Mutex::new(state));
        Ok(Self { handle, state, id: id.to_bits(), kind, value: None })
    }

    pub fn giving(mut self, value: Value) -> Self {
        self.value = Some(value);
        self
    }

    /// Its outcome, or what it waits for. It makes no progress.
    fn poll(&self) -> Result<Outcome, Interest> {
        let (mut state, raw) = (lock(&self.state), self.handle.raw());
        let outcome = with_operation!(
            &mut *state,
            it => it.poll(raw).map_or_else(|| Ok(it.finish(raw).map_err(Into::into)), Err)?,
            outcome => return Ok(outcome.clone())
        );
        // Releasing a buffer can run Python code, so it comes after the lock.
        let ended = std::mem::replace(&mut *state, State::Ended(outcome.clone()));
        drop((state, ended));
        Ok(outcome)
    }

    fn has_result(&self) -> bool {
        matches!(*lock(&self.state), State::Ended(_) | State::Overtaken(_))
    }

    pub fn waiting(handle: &Arc<Handle>, request: Bound<'_, Self>) -> PyResult<Call> {
        check_owner(handle, request.get())?;
        Ok(Call::new(handle, Waiting(request.unbind()), |waiting, py, _| {
            let outcome = waiting.0.get().poll().expect("it has ended");
            Ok(Py::new(py, Status::from(outcome?))?.into_any())
        }))
    }
}

#[pymethods]
impl Request {
    /// Makes a round of progress, and gives the status if the operation has ended, or None.
    ///
    /// If the operation failed, this raises. Later calls give the same result.
    fn test(&self) -> PyResult<Option<Status>> {
        let ended = self.poll().or_else(|_| {
            _ = self.handle.endpoint.progress();
            self.poll()
        });
        ended.ok().map(|outcome| Ok(outcome?.into())).transpose()
    }

    /// Waits for the status. A timeout or Ctrl-C leaves the request pending.
    #[pyo3(signature = (timeout=None))]
    fn wait(
        this: Bound<'_, Self>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        Self::waiting(&this.get().handle, this.clone())?.run(this.py(), timeout)
    }

    /// Like wait, but for a collective it gives what the blocking call does.
    #[pyo3(signature = (timeout=None))]
    fn result(
        this: Bound<'_, Self>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        let status = Self::wait(this.clone(), timeout)?;
        this.get().value.as_ref().map_or(Ok(status), |value| value.get(this.py()))
    }

    /// Cancels the operation if it has had no effect, and says whether it has now ended.
    ///
    /// Its result tells how: CancelledError, or as it would have ended anyway.
    fn cancel(&self) -> bool {
        let (mut state, raw) = (lock(&self.state), self.handle.raw());
        if !with_operation!(&mut *state, it => it.try_cancel(raw), _ => true) {
            return false;
        }
        let cancelled = State::Ended(Err(spinwire::Error::from(ErrorKind::Cancelled).into()));
        *state = match std::mem::replace(&mut *state, cancelled) {
            State::Receive(it)
                if it.failure().is_none_or(|it| it.kind() != ErrorKind::Cancelled) =>
            {
                State::Overtaken(it)
            }
            other => other,
        };
        let is_overtaken = matches!(*state, State::Overtaken(_));
        drop(state);
        is_overtaken || self.poll().is_ok()
    }

    fn __repr__(&self) -> String {
        let what = self.kind;
        format!("<spinwire.Request: {what}, {}>", if self.has_result() { "ended" } else { "open" })
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let raw = self.handle.raw();
        match &mut *lock(&self.state) {
            State::Send(sending) => sending.leave(raw),
            State::Object(sending) => sending.leave(raw),
            State::Loan(sending) => sending.leave(raw),
            State::Access(access) => access.leave(raw),
            State::Collective(collective) => collective.leave(raw),
            // The program may have learnt from `drain` that its buffer has the message.
            State::Receive(receiving) => {
                if receiving.poll(raw).is_some() || receiving.failure().is_some_and(is_loss) {
                    receiving.detach(raw);
                }
            }
            State::Overtaken(receiving) => receiving.detach(raw),
            State::Ended(_) => {}
        }
    }
}

fn is_loss(error: &spinwire::Error) -> bool {
    error.kind() == ErrorKind::PeerLost
}

/// A wait for a request. Backing out of it leaves the request as it is.
struct Waiting(Py<Request>);

impl Operation for Waiting {
    type Output = ();

    fn poll(&mut self, _: Raw<'_>) -> Option<Interest> {
        self.0.get().poll().err()
    }

    fn finish(&mut self, _: Raw<'_>) -> spinwire::Result<()> {
        Ok(())
    }

    fn cancel(&mut self, _: Raw<'_>) -> Option<Interest> {
        None
    }

    fn expire(&mut self, raw: Raw<'_>) -> spinwire::Result<()> {
        self.poll(raw).map_or(Ok(()), |_| Err(raw.late(None, "a request")))
    }
}

impl Detach for Waiting {}

fn check_owner(handle: &Arc<Handle>, request: &Request) -> PyResult<()> {
    match Arc::ptr_eq(&request.handle, handle) {
        true => Ok(()),
        false => Err(invalid("a request belongs to another endpoint; wait for it there")),
    }
}

fn collect<'py>(
    handle: &Arc<Handle>,
    requests: &Bound<'py, PyAny>,
) -> PyResult<Vec<Bound<'py, Request>>> {
    let checked = requests.try_iter()?.map(|item| {
        let request = item?.cast_into::<Request>()?;
        check_owner(handle, request.get()).map(|()| request)
    });
    checked.collect()
}

pub fn wait_all(
    handle: &Arc<Handle>,
    requests: &Bound<'_, PyAny>,
    timeout: Option<Duration>,
) -> PyResult<Vec<Status>> {
    let (py, mut pace) = (requests.py(), Pace::new(timeout));
    let requests = collect(handle, requests)?;
    let mut outcomes = Vec::with_capacity(requests.len());
    for request in &requests {
        outcomes.push(loop {
            let interest = match request.get().poll() {
                Ok(outcome) => break outcome,
                Err(interest) => interest,
            };
            if !pace.slice(py, |time, idle| handle.raw().block(interest, time, idle))
                && pace.is_over()
            {
                return Err(exception(handle.raw().late(None, "all of some requests")));
            }
            pace.check_signals(py)?;
        });
    }
    outcomes.into_iter().map(|outcome: Outcome| Ok(outcome?.into())).collect()
}

pub fn wait_any(
    handle: &Arc<Handle>,
    requests: &Bound<'_, PyAny>,
    timeout: Option<Duration>,
) -> PyResult<Option<usize>> {
    let (py, mut pace) = (requests.py(), Pace::new(timeout));
    let requests = collect(handle, requests)?.into_iter().enumerate();
    let open = Vec::from_iter(requests.filter(|(_, request)| !request.get().has_result()));
    let ids = Vec::from_iter(open.iter().map(|(_, it)| RequestId::from_bits(it.get().id)));
    while !open.is_empty() {
        // SAFETY: the iterator only reads numbers.
        let waited =
            pace.slice(py, |time, _| unsafe { handle.raw().wait_any(ids.iter().copied(), time) });
        // An interruption must not hide which request has ended.
        pace.check_signals(py)?;
        match waited {
            Err(error) if error.kind() == ErrorKind::Timeout && pace.is_over() => {
                return Err(exception(handle.raw().late(None, "any of some requests")));
            }
            Err(error) if error.kind() == ErrorKind::Timeout => {}
            // Whatever else went wrong, the requests tell it.
            _ => {
                return Ok(open
                    .iter()
                    .find(|(_, it)| it.get().poll().is_ok())
                    .map(|(index, _)| *index));
            }
        }
    }
    Ok(None)
}
