//! What `spinwire.aio` is built on: calls that an event loop takes a step at a time.

use std::ops::ControlFlow::Continue;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use spinwire::Rank;
use spinwire::op::groups::Kind;
use spinwire::op::{Fetch, Interest, Slot};

use crate::arguments::{self, outgoing, pattern};
use crate::buffer::{Buffer, Use};
use crate::call::{Call, Converted};
use crate::calls::{self, Given, InObjects};
use crate::collective::Arguments;
use crate::endpoint::Endpoint;
use crate::failure::{exception, invalid};
use crate::fast_path;
use crate::group::Group;
use crate::handle::lock;
use crate::remote::Remote;
use crate::request::Request;

/// A call that asyncio drives.
#[pyclass(module = "spinwire._spinwire", name = "_Call")]
pub struct TaskCall {
    /// `None` once it is over. The mutex only makes it `Sync`.
    call: Mutex<Option<Call>>,
    /// Stands for it in the completion queue.
    #[pyo3(get)]
    word: u64,
    interest: Option<Interest>,
    is_subscribed: bool,
}

impl From<Option<Call>> for TaskCall {
    fn from(call: Option<Call>) -> Self {
        // It only gives distinct numbers.
        static WORDS: AtomicU64 = AtomicU64::new(0);
        let word = WORDS.fetch_add(1, Relaxed);
        Self { call: Mutex::new(call), word, interest: None, is_subscribed: false }
    }
}

impl TaskCall {
    fn unsubscribe(&mut self) -> &mut Option<Call> {
        let call = self.call.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        if let (Some(call), Some(interest), true) = (&call, self.interest, self.is_subscribed) {
            call.handle.raw().unsubscribe(interest, self.word);
        }
        self.is_subscribed = false;
        call
    }
}

#[pymethods]
impl TaskCall {
    /// Starts the method `name` of the endpoint, or of its `group`, which is some kind of send.
    #[staticmethod]
    #[pyo3(signature = (endpoint, name, data, dest, tag, group=None))]
    fn send(
        endpoint: &Endpoint,
        name: &str,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
        group: Option<&Group>,
    ) -> PyResult<Self> {
        let (handle, message) = match group {
            Some(group) => (&group.handle, group.message(dest, tag)?),
            None => (&endpoint.handle, outgoing(dest, tag, name == "ssend")),
        };
        Ok(Self::from(match name {
            "send_object" => Some(calls::send_object(handle, data, dest, tag)?),
            "send_loan" => calls::send_loan(handle, data.extract()?, dest, tag)?,
            "ssend" => {
                Some(calls::send(handle, message, Buffer::of(data, Use::Read)?, Slot::Spare))
            }
            _ => match fast_path::send(handle.raw(), message, data)? {
                Continue(data) => Some(calls::send(handle, message, data, Slot::Spare)),
                _ => None,
            },
        }))
    }

    /// The same for a method that matches a message.
    #[staticmethod]
    #[pyo3(signature = (endpoint, name, source, tag, ignore, buffer=None, group=None))]
    fn receive(
        endpoint: &Endpoint,
        name: &str,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
        buffer: Option<Bound<'_, PyAny>>,
        group: Option<&Group>,
    ) -> PyResult<Self> {
        let (handle, pattern) = match group {
            Some(group) => (&group.handle, group.pattern(source, tag, ignore)?),
            None => (&endpoint.handle, pattern(source, tag, ignore)),
        };
        Ok(Self::from(Some(match name {
            "recv" => calls::recv(handle, Fetch::new(handle.raw(), pattern, InObjects::default())),
            "recv_object" => calls::recv_object(handle, pattern),
            "recv_loan" => calls::recv_loan(handle, pattern),
            "probe" => calls::probe(handle, pattern),
            "claim" => calls::claim(handle, pattern, Slot::Spare),
            _ => {
                let buffer = buffer.ok_or_else(|| invalid("recv_into needs a buffer, not None"))?;
                let given = Given(Some(Buffer::of(&buffer, Use::Write)?));
                calls::fill(handle, Fetch::new(handle.raw(), pattern, given))
            }
        })))
    }

    #[staticmethod]
    fn sendrecv(
        owner: &Bound<'_, PyAny>,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        buffer: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
        #[pyo3(from_py_with = arguments::wanted_tag)] recv_tag: Option<u64>,
    ) -> PyResult<Self> {
        let tags = (tag, recv_tag);
        Ok(Self::from(Some(match owner.cast::<Group>() {
            Ok(group) => group.get().exchange(data, dest, buffer, source, tags)?,
            Err(_) => owner.cast::<Endpoint>()?.get().exchange(data, dest, buffer, source, tags)?,
        })))
    }

    /// Starts a group's collective. It gives the call, or else the result in a tuple.
    #[staticmethod]
    #[pyo3(signature = (group, name, array=None, out=None, op="sum", root=0, counts=None, recv_counts=None))]
    #[expect(clippy::too_many_arguments, reason = "those of all collectives")]
    fn collective<'py>(
        group: &Bound<'py, Group>,
        name: &str,
        array: Option<&Bound<'py, PyAny>>,
        out: Option<&Bound<'py, PyAny>>,
        op: &str,
        root: i64,
        counts: Option<&Bound<'py, PyAny>>,
        recv_counts: Option<&Bound<'py, PyAny>>,
    ) -> Converted {
        let (py, kind) = (group.py(), Kind::ALL.iter().find(|kind| kind.name() == name));
        let kind = *kind.ok_or_else(|| invalid(format!("there is no collective {name}")))?;
        let arguments = Arguments { kind, array, out, op, root, counts, recv_counts };
        match group.get().start(py, arguments)? {
            Ok(result) => (result,).into_py_any(py),
            Err(call) => Self::from(Some(call)).into_py_any(py),
        }
    }

    /// Starts a split with a key. Without one it is a subgroup of the `choice`, or else a shrink.
    #[staticmethod]
    fn making(
        group: &Group,
        choice: Option<&Bound<'_, PyAny>>,
        key: Option<i64>,
    ) -> PyResult<Self> {
        let call = key.map_or_else(|| group.selecting(choice), |key| group.splitting(choice, key));
        Ok(Some(call?).into())
    }

    /// The same for any other method, which has at most one argument.
    #[staticmethod]
    fn other(endpoint: &Endpoint, name: &str, argument: Bound<'_, PyAny>) -> PyResult<Self> {
        let handle = &endpoint.handle;
        Ok(Self::from(Some(match name {
            "loan" => calls::loan(handle, argument.extract()?),
            "wait" => Request::waiting(handle, argument.cast_into()?)?,
            "attach" => {
                let [rank, key]: [Bound<'_, PyAny>; 2] = argument.extract()?;
                Remote::attach(handle, arguments::rank(&rank)?, &key)?
            }
            "barrier" => calls::barrier(handle),
            "peer_event" => calls::peer_event(handle),
            "link" => calls::link(handle, &argument)?,
            _ => calls::connect(handle, &argument, name == "connect_when_up")?,
        })))
    }

    /// One turn of an event loop: the words of the calls that are worth a step. None means that it
    /// is safe to sleep on the descriptor.
    #[staticmethod]
    fn turn(endpoint: &Endpoint) -> PyResult<Option<Vec<u64>>> {
        endpoint.handle.raw().drop_garbage();
        endpoint.handle.raw().turn().map_err(exception)
    }

    /// Gives the result in a tuple, or None if it has to wait.
    fn step(&mut self, py: Python<'_>) -> PyResult<Option<(Py<PyAny>,)>> {
        let Some(call) = self.unsubscribe() else { return Ok(Some((py.None(),))) };
        if let Some(interest) = call.poll() {
            self.interest = Some(interest);
            return Ok(None);
        }
        let result = call.finish(py)?;
        *self.unsubscribe() = None;
        Ok(Some((result,)))
    }

    /// Has this thread wait for the result instead, as in a blocking call.
    fn run(
        &mut self,
        py: Python<'_>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        self.unsubscribe().take().map_or_else(|| Ok(py.None()), |call| call.run(py, timeout))
    }

    /// Backs out, and says whether that is done. If not, it has to wait, and be cancelled again.
    fn cancel(&mut self) -> bool {
        self.interest = self.unsubscribe().as_mut().and_then(Call::cancel);
        if self.interest.is_none() {
            *self.unsubscribe() = None;
        }
        self.interest.is_none()
    }

    /// Has a turn give its word once the wait is over. After False it is over already.
    fn subscribe(&mut self) -> bool {
        let subscribe =
            |(call, interest): (&Call, _)| call.handle.raw().subscribe(interest, self.word);
        self.is_subscribed = lock(&self.call).as_ref().zip(self.interest).is_some_and(subscribe);
        self.is_subscribed
    }
}

impl Drop for TaskCall {
    fn drop(&mut self) {
        self.unsubscribe();
    }
}
