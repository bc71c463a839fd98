//! Putting to, getting from and updating a peer's window.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use spinwire::op::windows::{Action, Attached, Deferred, Range, Ranges, Signal, Update, Verb};
use spinwire::op::{Destination, Readable, Sending};
use spinwire::zerocopy::IntoBytes;
use spinwire::{ErrorKind, Key, Rank, Status};

use crate::arguments::{self, offset as position};
use crate::buffer::{Buffer, Use};
use crate::call::{Call, Converted};
use crate::calls;
use crate::failure::{exception, invalid, refuse};
use crate::handle::{Handle, lock};
use crate::request::{Request, State};

/// A longer copy lets other threads run.
const WITH_THE_GIL: u64 = 32 << 10;

/// A peer's window, from Endpoint.attach. Offsets are in bytes.
///
/// An access that is out of bounds, misaligned or not permitted is refused, and touches nothing.
/// After a timeout or Ctrl-C any part of it may take effect, then or later. A request that is
/// dropped goes on. A range is (offset in the window, start in the buffer, length).
#[pyclass(frozen, module = "spinwire")]
pub struct Remote {
    attached: Mutex<Option<Arc<Attached>>>,
    handle: Arc<Handle>,
    /// The window's owner.
    #[pyo3(get)]
    rank: Rank,
    /// The window's length.
    #[pyo3(get)]
    nbytes: usize,
}

/// What an access points to.
#[derive(Default)]
pub struct Spans {
    buffer: Option<Buffer>,
    ranges: Vec<Range>,
}

/// An action, with what keeps its spans good.
struct Access(Action<'static>, Spans);

enum Place<'a, 'py> {
    At(usize),
    List(&'a Bound<'py, PyAny>),
}

impl Access {
    fn transfer(
        object: &Bound<'_, PyAny>,
        usage: Use,
        place: Place<'_, '_>,
        signal: Option<Signal>,
    ) -> PyResult<Self> {
        let range = |item: PyResult<Bound<'_, PyAny>>| {
            let [offset, start, len] =
                item?.extract::<[Bound<'_, PyAny>; 3]>()?.map(|it| position(&it));
            PyResult::Ok(Range { offset: offset?, start: start?, len: len? })
        };
        let mut spans =
            Spans { buffer: Some(Buffer::contiguous(object, usage)?), ranges: Vec::new() };
        let ranges = match place {
            Place::At(offset) => Ranges::At(offset),
            Place::List(list) => {
                spans.ranges = list.try_iter()?.map(range).collect::<PyResult<_>>()?;
                // SAFETY: the vector stays as it is, beside the action.
                Ranges::List(unsafe { &*std::ptr::from_ref(&spans.ranges[..]) })
            }
        };
        let bytes = spans.buffer.as_ref().map(Buffer::source).unwrap_or_default();
        let (start, len) = (bytes.as_ptr(), bytes.len());
        // SAFETY: the buffer is kept beside the action, and is writable if it was asked to be.
        let action = unsafe {
            match usage {
                Use::Read => {
                    Action::put(spinwire::op::Source::from_raw(start, len), ranges, signal)
                }
                Use::Write => Action::Get(Destination::from_raw(start.cast_mut(), len), ranges),
            }
        };
        Ok(Self(action, spans))
    }

    fn atomic(
        verb: Verb,
        offset: usize,
        [value, expected]: [i128; 2],
        bits: u32,
    ) -> PyResult<Self> {
        if bits != 32 && bits != 64 {
            return Err(invalid(format!("an atomic works on 32 or 64 bits, not {bits}")));
        }
        if let Some(wide) =
            [value, expected].into_iter().find(|it| !(-1 << (bits - 1)..1 << bits).contains(it))
        {
            return Err(invalid(format!("{wide} does not fit {bits} bits")));
        }
        let update = Update::new(verb, bits as usize / 8, value as u64, expected as u64);
        Ok(Self(Action::Atomic(offset, update, Destination::EMPTY), Spans::default()))
    }

    fn flush() -> Self {
        Self(Action::Flush, Spans::default())
    }
}

impl Remote {
    pub fn attach(handle: &Arc<Handle>, rank: Rank, key: &Bound<'_, PyAny>) -> PyResult<Call> {
        let (given, mut key) = (Buffer::contiguous(key, Use::Read)?, Key::default());
        let len = given.source().len();
        if Destination::from(key.as_mut_bytes()).fill(given.source()) != len
            || len != size_of::<Key>()
        {
            let words =
                format!("a window's key has {} bytes, not {len}; pass its `key`", size_of::<Key>());
            return Err(refuse(ErrorKind::Denied, words));
        }
        let owner = handle.clone();
        // SAFETY: the endpoint is shared.
        Ok(calls::giving(
            handle,
            unsafe { handle.endpoint.attaching(rank, key) },
            move |attached| Self {
                nbytes: attached.len(),
                attached: Mutex::new(Some(Arc::new(attached))),
                handle: owner.clone(),
                rank,
            },
        ))
    }

    fn attached(&self) -> PyResult<Arc<Attached>> {
        let attached = lock(&self.attached).clone();
        attached.ok_or_else(|| {
            refuse(ErrorKind::Denied, "the window has been detached; attach it again")
        })
    }

    fn run(
        &self,
        py: Python<'_>,
        Access(action, spans): Access,
        timeout: Option<Duration>,
    ) -> Converted {
        let (attached, is_atomic) = (self.attached()?, matches!(action, Action::Atomic(..)));
        let (result, is_long) = (move |old| is_atomic.then_some(old), action.len() > WITH_THE_GIL);
        let begin = || attached.begin(action, timeout);
        match if is_long { py.detach(begin) } else { begin() }.map_err(exception)? {
            Deferred::Done(old) => result(old).into_py_any(py),
            Deferred::Started(id) => {
                let access = Sending::of_access(self.handle.raw(), self.rank, id, spans);
                calls::giving(&self.handle, access, move |status: Status| result(status.old()))
                    .run(py, timeout)
            }
        }
    }

    fn start(&self, py: Python<'_>, Access(action, spans): Access) -> PyResult<Request> {
        let (attached, is_long) = (self.attached()?, action.len() > WITH_THE_GIL);
        let start = || attached.start(action);
        let id = if is_long { py.detach(start) } else { start() }.map_err(exception)?;
        Request::new(
            &self.handle,
            State::Access(Sending::of_access(self.handle.raw(), self.rank, id, spans)),
        )
    }
}

#[pymethods]
impl Remote {
    /// Writes a buffer's bytes from `offset` on, and returns once that needs no further call here.
    #[pyo3(signature = (data, offset=0, *, timeout=None))]
    fn put(
        &self,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = position)] offset: usize,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        self.run(data.py(), Access::transfer(data, Use::Read, Place::At(offset), None)?, timeout)
    }

    /// A put that then sets the 64-bit word at `signal_offset`. Whoever sees that finds the data in place.
    #[pyo3(signature = (data, offset, signal_offset, value, *, timeout=None))]
    fn put_signal(
        &self,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = position)] offset: usize,
        #[pyo3(from_py_with = position)] signal_offset: usize,
        #[pyo3(from_py_with = arguments::signal)] value: u64,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        let signal = Some(Signal { offset: signal_offset, value });
        self.run(data.py(), Access::transfer(data, Use::Read, Place::At(offset), signal)?, timeout)
    }

    /// A put for each of some ranges of `data`.
    #[pyo3(signature = (data, ranges, *, timeout=None))]
    fn put_ranges(
        &self,
        data: &Bound<'_, PyAny>,
        ranges: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        self.run(data.py(), Access::transfer(data, Use::Read, Place::List(ranges), None)?, timeout)
    }

    /// Fills a buffer with the bytes from `offset` on.
    #[pyo3(signature = (buffer, offset=0, *, timeout=None))]
    fn get(
        &self,
        buffer: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = position)] offset: usize,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        self.run(
            buffer.py(),
            Access::transfer(buffer, Use::Write, Place::At(offset), None)?,
            timeout,
        )
    }

    /// A get for each of some ranges of `buffer`.
    #[pyo3(signature = (buffer, ranges, *, timeout=None))]
    fn get_ranges(
        &self,
        buffer: &Bound<'_, PyAny>,
        ranges: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        self.run(
            buffer.py(),
            Access::transfer(buffer, Use::Write, Place::List(ranges), None)?,
            timeout,
        )
    }

    /// Waits until every put that was started before is in place.
    #[pyo3(signature = (timeout=None))]
    fn flush(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        self.run(py, Access::flush(), timeout)
    }

    /// Adds to the word at `offset`, wrapping, and gives its old value, which is never negative.
    #[pyo3(signature = (offset, value, *, bits=64, timeout=None))]
    fn fetch_add(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = position)] offset: usize,
        value: i128,
        bits: u32,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        self.run(py, Access::atomic(Verb::Add, offset, [value, 0], bits)?, timeout)
    }

    /// Replaces the word at `offset`, and gives its old value.
    #[pyo3(signature = (offset, value, *, bits=64, timeout=None))]
    fn swap(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = position)] offset: usize,
        value: i128,
        bits: u32,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        self.run(py, Access::atomic(Verb::Swap, offset, [value, 0], bits)?, timeout)
    }

    /// Replaces the word at `offset` if it is `expected`, and gives its old value.
    #[pyo3(signature = (offset, expected, value, *, bits=64, timeout=None))]
    fn compare_swap(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = position)] offset: usize,
        expected: i128,
        value: i128,
        bits: u32,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        self.run(py, Access::atomic(Verb::CompareSwap, offset, [value, expected], bits)?, timeout)
    }

    /// Starts a put. Leave the buffer unchanged until the request has ended.
    #[pyo3(signature = (data, offset=0))]
    fn iput(
        &self,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = position)] offset: usize,
    ) -> PyResult<Request> {
        self.start(data.py(), Access::transfer(data, Use::Read, Place::At(offset), None)?)
    }

    /// Starts a put_signal.
    fn iput_signal(
        &self,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = position)] offset: usize,
        #[pyo3(from_py_with = position)] signal_offset: usize,
        #[pyo3(from_py_with = arguments::signal)] value: u64,
    ) -> PyResult<Request> {
        let signal = Some(Signal { offset: signal_offset, value });
        self.start(data.py(), Access::transfer(data, Use::Read, Place::At(offset), signal)?)
    }

    /// Starts a put_ranges.
    fn iput_ranges(&self, data: &Bound<'_, PyAny>, ranges: &Bound<'_, PyAny>) -> PyResult<Request> {
        self.start(data.py(), Access::transfer(data, Use::Read, Place::List(ranges), None)?)
    }

    /// Starts a get.
    #[pyo3(signature = (buffer, offset=0))]
    fn iget(
        &self,
        buffer: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = position)] offset: usize,
    ) -> PyResult<Request> {
        self.start(buffer.py(), Access::transfer(buffer, Use::Write, Place::At(offset), None)?)
    }

    /// Starts a get_ranges.
    fn iget_ranges(
        &self,
        buffer: &Bound<'_, PyAny>,
        ranges: &Bound<'_, PyAny>,
    ) -> PyResult<Request> {
        self.start(buffer.py(), Access::transfer(buffer, Use::Write, Place::List(ranges), None)?)
    }

    /// Starts a flush.
    fn iflush(&self, py: Python<'_>) -> PyResult<Request> {
        self.start(py, Access::flush())
    }

    /// Starts a fetch_add. Its status has the word's value as `old`.
    #[pyo3(signature = (offset, value, *, bits=64))]
    fn ifetch_add(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = position)] offset: usize,
        value: i128,
        bits: u32,
    ) -> PyResult<Request> {
        self.start(py, Access::atomic(Verb::Add, offset, [value, 0], bits)?)
    }

    /// Starts a swap.
    #[pyo3(signature = (offset, value, *, bits=64))]
    fn iswap(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = position)] offset: usize,
        value: i128,
        bits: u32,
    ) -> PyResult<Request> {
        self.start(py, Access::atomic(Verb::Swap, offset, [value, 0], bits)?)
    }

    /// Starts a compare_swap.
    #[pyo3(signature = (offset, expected, value, *, bits=64))]
    fn icompare_swap(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = position)] offset: usize,
        expected: i128,
        value: i128,
        bits: u32,
    ) -> PyResult<Request> {
        self.start(py, Access::atomic(Verb::CompareSwap, offset, [value, expected], bits)?)
    }

    /// Lets go of the window, as dropping this does. Requests on it go on.
    fn detach(&self) {
        let attached = lock(&self.attached).take();
        drop(attached);
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.detach();
    }

    fn __repr__(&self) -> String {
        format!("<spinwire.Remote: {} bytes at rank {}>", self.nbytes, self.rank)
    }
}
