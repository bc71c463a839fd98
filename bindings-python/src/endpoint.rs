//! The endpoint's methods. Each converts its arguments, tries the fast path, and hands over.

use std::mem::ManuallyDrop;
use std::ops::ControlFlow::{Break, Continue};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};
use spinwire::op::{self, Fetch, Readable, Receiving, RequestId, Search, Sending, Slot};
use spinwire::{ErrorKind, Rank};

use crate::address::Address;
use crate::arguments::{self, outgoing, pattern};
use crate::buffer::{Buffer, Use};
use crate::call::{Call, Converted};
use crate::calls::{self, InObjects};
use crate::claim::Claim;
use crate::failure::exception;
use crate::fast_path;
use crate::group::Group;
use crate::handle::{Handle, or_warn};
use crate::loans::Loan;
use crate::registration::Registration;
use crate::remote::Remote;
use crate::request::{self, Request, State};
use crate::values::{Explanation, LastStatus, PeerEvent, Status};
use crate::window::Window;

/// One process's end of all its links, from init or standalone.
///
/// Any number of threads may share it. Messages move only during its calls, unless the setting
/// progress is "background". Timeouts are in seconds, and None means any source, any tag, or for ever. A receive accepts the tags that equal
/// `tag` outside the bits of `ignore`.
#[pyclass(frozen, weakref, module = "spinwire")]
pub struct Endpoint {
    pub handle: Arc<Handle>,
    last_status: LastStatus,
    /// The group of all the job's ranks.
    #[pyo3(get)]
    world: Py<Group>,
}

impl Endpoint {
    pub fn open(
        py: Python<'_>,
        started: spinwire::Result<spinwire::Endpoint>,
    ) -> PyResult<Bound<'_, Self>> {
        let handle = Arc::new(Handle {
            endpoint: ManuallyDrop::new(started.map_err(exception)?.into_shared()),
        });
        crate::exit::close_last(&handle);
        let world = Py::new(py, Group::world(&handle))?;
        let endpoint = Bound::new(py, Self { handle, last_status: LastStatus::default(), world })?;
        py.import("spinwire._exit")?.call_method1("flush_at_exit", (&endpoint,))?;
        Ok(endpoint)
    }

    pub fn exchange(
        &self,
        data: &Bound<'_, PyAny>,
        dest: Rank,
        buffer: &Bound<'_, PyAny>,
        source: Option<Rank>,
        (tag, recv_tag): (u64, Option<u64>),
    ) -> PyResult<Call> {
        let send = (outgoing(dest, tag, false), Buffer::of(data, Use::Read)?);
        let pattern = pattern(source, recv_tag.or(Some(tag)), 0);
        Ok(calls::sendrecv(&self.handle, send, pattern, Buffer::of(buffer, Use::Write)?))
    }

    fn start_send(&self, data: &Bound<'_, PyAny>, message: op::Outgoing<'_>) -> PyResult<Request> {
        let sending =
            Sending::new(self.handle.raw(), message, Buffer::of(data, Use::Read)?, Slot::Reported);
        Request::new(&self.handle, State::Send(sending))
    }

    /// Gives sends whose requests were dropped their grace.
    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        let flush = Call::new(&self.handle, op::flush(), |flush, py, handle| {
            match op::Operation::finish(flush, handle.raw()) {
                Err(late) if late.kind() == ErrorKind::Timeout => Err(exception(late)),
                _ => Ok(py.None()),
            }
        });
        flush.run(py, None).map(drop)
    }
}

#[pymethods]
impl Endpoint {
    /// This endpoint's rank in its job.
    #[getter]
    fn rank(&self) -> Rank {
        self.handle.endpoint.rank()
    }

    /// The number of ranks in its job.
    #[getter]
    fn size(&self) -> u32 {
        self.handle.endpoint.size()
    }

    /// Sends a buffer's bytes, and returns once they need no further call to arrive.
    ///
    /// A large message waits for its receive. After a timeout or Ctrl-C the peer gets all or none.
    #[pyo3(signature = (data, dest, tag=0, *, timeout=None))]
    fn send(
        &self,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> PyResult<()> {
        let message = outgoing(dest, tag, false);
        let Continue(buffer) = fast_path::send(self.handle.raw(), message, data)? else {
            return Ok(());
        };
        calls::send(&self.handle, message, buffer, Slot::Unreported)
            .run(data.py(), timeout)
            .map(drop)
    }

    /// Sends a buffer's bytes, and returns once a receive has them.
    #[pyo3(signature = (data, dest, tag=0, *, timeout=None))]
    fn ssend(
        &self,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> PyResult<()> {
        let (message, buffer) = (outgoing(dest, tag, true), Buffer::of(data, Use::Read)?);
        calls::send(&self.handle, message, buffer, Slot::Unreported)
            .run(data.py(), timeout)
            .map(drop)
    }

    /// Sends a small message if that needs no waiting, and says whether it did.
    #[pyo3(signature = (data, dest, tag=0))]
    fn try_send(
        &self,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
    ) -> PyResult<bool> {
        let buffer = Buffer::of(data, Use::Read)?;
        let (raw, message) = (self.handle.raw(), op::Outgoing::new(dest, tag, buffer.source()));
        let sent = match buffer.scattered() {
            Some(layout) => raw.try_send_layout(message, layout),
            None => raw.try_send(message),
        };
        sent.map_err(exception)
    }

    /// Starts a send. Leave the buffer unchanged until the request has ended.
    #[pyo3(signature = (data, dest, tag=0))]
    fn isend(
        &self,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
    ) -> PyResult<Request> {
        self.start_send(data, outgoing(dest, tag, false))
    }

    /// Starts a send that ends only once a receive has the message.
    #[pyo3(signature = (data, dest, tag=0))]
    fn issend(
        &self,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
    ) -> PyResult<Request> {
        self.start_send(data, outgoing(dest, tag, true))
    }

    /// Pickles an object for recv_object. Its arrays are sent from where they are.
    #[pyo3(signature = (obj, dest, tag=0, *, timeout=None))]
    fn send_object(
        &self,
        obj: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> PyResult<()> {
        calls::send_object(&self.handle, obj, dest, tag)?.run(obj.py(), timeout).map(drop)
    }

    /// Starts a send_object. Leave the object's arrays unchanged until the request has ended.
    #[pyo3(signature = (obj, dest, tag=0))]
    fn isend_object(
        &self,
        obj: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
    ) -> PyResult<Request> {
        let sending =
            Sending::of_parts(self.handle.raw(), dest, tag, calls::pickle(obj)?, Slot::Reported);
        Request::new(&self.handle, State::Object(sending))
    }

    /// Sends `data` and receives into `buffer`, so that neither waits for the other.
    ///
    /// Both have `tag`, unless `recv_tag` gives the receive another. It gives the receive's status.
    /// After a timeout or Ctrl-C nothing has been consumed, and `dest` gets all or none.
    #[pyo3(signature = (data, dest, buffer, source, tag=0, *, recv_tag=None, timeout=None))]
    #[expect(clippy::too_many_arguments, reason = "those of `send` and of `recv_into`")]
    fn sendrecv(
        &self,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        buffer: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
        #[pyo3(from_py_with = arguments::wanted_tag)] recv_tag: Option<u64>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        self.exchange(data, dest, buffer, source, (tag, recv_tag))?.run(data.py(), timeout)
    }

    /// Receives a message into a buffer. After a timeout or Ctrl-C nothing has been consumed.
    #[pyo3(signature = (buffer, source=None, tag=None, timeout=None, *, ignore=0))]
    fn recv_into(
        &self,
        buffer: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> Converted {
        let (py, pattern) = (buffer.py(), pattern(source, tag, ignore));
        match fast_path::recv_into(self.handle.raw(), pattern, buffer, timeout)? {
            Break(status) => self.last_status.share(py, status?),
            Continue(buffer) => calls::recv_into(&self.handle, pattern, buffer).run(py, timeout),
        }
    }

    /// Receives a message of any length as bytes. After a timeout or Ctrl-C nothing has been consumed.
    #[pyo3(signature = (source=None, tag=None, timeout=None, *, ignore=0))]
    fn recv(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> Converted {
        let (raw, pattern) = (self.handle.raw(), pattern(source, tag, ignore));
        match fast_path::recv(py, raw, pattern, timeout)? {
            Some(message) => message.into_py_any(py),
            None => calls::recv(&self.handle, Fetch::new(raw, pattern, InObjects::default()))
                .run(py, timeout),
        }
    }

    /// Starts a receive into a buffer.
    #[pyo3(signature = (buffer, source=None, tag=None, *, ignore=0))]
    fn irecv(
        &self,
        buffer: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> PyResult<Request> {
        let (pattern, buffer) = (pattern(source, tag, ignore), Buffer::of(buffer, Use::Write)?);
        let receiving = Receiving::new(self.handle.raw(), pattern, None, buffer, Slot::Reported);
        Request::new(&self.handle, State::Receive(receiving))
    }

    /// Receives and unpickles what send_object sent, and nothing else. The object is `.data`.
    ///
    /// Unpickling can run any code, so take objects only from peers that you trust.
    #[pyo3(signature = (source=None, tag=None, timeout=None, *, ignore=0))]
    fn recv_object(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> Converted {
        calls::recv_object(&self.handle, pattern(source, tag, ignore)).run(py, timeout)
    }

    /// Takes a buffer from this endpoint's pool, waiting for earlier ones to come back if it must.
    #[pyo3(signature = (nbytes, timeout=None))]
    fn loan(
        &self,
        py: Python<'_>,
        nbytes: usize,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        calls::loan(&self.handle, nbytes).run(py, timeout)
    }

    /// Sends a loan, of which no view may exist. If the send fails, the loan is still yours.
    ///
    /// Over shared memory nothing is copied, and it does not wait for the receive; elsewhere it is
    /// like send. Any receive can take the message.
    #[pyo3(signature = (loan, dest, tag=0, *, timeout=None))]
    fn send_loan(
        &self,
        py: Python<'_>,
        loan: Py<Loan>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> PyResult<()> {
        calls::send_loan(&self.handle, loan, dest, tag)?
            .map_or(Ok(()), |call| call.run(py, timeout).map(drop))
    }

    /// Starts a send_loan. However the request ends, the buffer goes back to the pool.
    #[pyo3(signature = (loan, dest, tag=0))]
    fn isend_loan(
        &self,
        loan: &Loan,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
    ) -> PyResult<Request> {
        let sending = Sending::of_loan(self.handle.raw(), dest, tag, loan.take()?, Slot::Reported);
        let sending = sending.without_loan().map_err(|refused| {
            loan.restore(refused.buffer);
            exception(refused.error)
        })?;
        Request::new(&self.handle, State::Loan(sending))
    }

    /// Receives a message of any length, to be read where it lies.
    ///
    /// That is in its sender's pool if it was lent over shared memory, and otherwise in ours. After
    /// a timeout or Ctrl-C nothing has been consumed.
    #[pyo3(signature = (source=None, tag=None, timeout=None, *, ignore=0))]
    fn recv_loan(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> Converted {
        calls::recv_loan(&self.handle, pattern(source, tag, ignore)).run(py, timeout)
    }

    /// Waits for a message, and describes it without receiving it.
    #[pyo3(signature = (source=None, tag=None, timeout=None, *, ignore=0))]
    fn probe(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> Converted {
        calls::probe(&self.handle, pattern(source, tag, ignore)).run(py, timeout)
    }

    /// Describes the message that a receive would get now, or gives None.
    #[pyo3(signature = (source=None, tag=None, *, ignore=0))]
    fn try_probe(
        &self,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> PyResult<Option<Status>> {
        let found = Search::now(self.handle.raw(), pattern(source, tag, ignore), false)
            .map_err(exception)?;
        Ok(found.map(|(status, _)| status.into()))
    }

    /// Waits for a message, and sets it aside, so that a buffer of the right size can be made.
    #[pyo3(signature = (source=None, tag=None, timeout=None, *, ignore=0))]
    fn claim(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> Converted {
        calls::claim(&self.handle, pattern(source, tag, ignore), Slot::Unreported).run(py, timeout)
    }

    /// Sets aside the message that a receive would get now, or gives None.
    #[pyo3(signature = (source=None, tag=None, *, ignore=0))]
    fn try_claim(
        &self,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> PyResult<Option<Claim>> {
        let found = Search::now(self.handle.raw(), pattern(source, tag, ignore), true)
            .map_err(exception)?;
        Ok(found.map(|found| Claim::new(&self.handle, found)))
    }

    /// Waits for every request, and gives their statuses or raises the first failure.
    ///
    /// Each request keeps its own result.
    #[pyo3(signature = (requests, timeout=None))]
    fn wait_all(
        &self,
        requests: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> PyResult<Vec<Status>> {
        request::wait_all(&self.handle, requests, timeout)
    }

    /// Waits for one of the requests that have no result yet, and gives its index.
    ///
    /// That request then has its result. If all had one, this gives None.
    #[pyo3(signature = (requests, timeout=None))]
    fn wait_any(
        &self,
        requests: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> PyResult<Option<usize>> {
        request::wait_any(&self.handle, requests, timeout)
    }

    /// Makes a round of progress, and gives the ids of a batch of requests that have ended.
    ///
    /// It names each once, and none whose result has been asked for.
    fn drain(&self) -> PyResult<Vec<u64>> {
        let mut ids = [RequestId::from_bits(0); 256];
        let count = self.handle.endpoint.drain(&mut ids).map_err(exception)?;
        self.handle.raw().drop_garbage();
        Ok(ids[..count].iter().map(|id| id.to_bits()).collect())
    }

    /// Does a bounded amount of work, and says whether there was any.
    fn progress(&self) -> PyResult<bool> {
        self.handle
            .endpoint
            .progress()
            .map_err(exception)
            .inspect(|_| self.handle.raw().drop_garbage())
    }

    /// Waits until every rank of the job has called this. One thread at a time may.
    ///
    /// After a timeout or Ctrl-C, calling it again goes on with the same barrier.
    #[pyo3(signature = (timeout=None))]
    fn barrier(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> PyResult<()> {
        calls::barrier(&self.handle).run(py, timeout).map(drop)
    }

    /// Keeps a buffer registered with the RDMA devices that this endpoint uses, now or later.
    ///
    /// Large messages in any part of it then cost no registration each. Peers that have sent to it
    /// keep the means to write it. Without verbs, or past the limit on locked memory, it stays an
    /// ordinary buffer.
    fn register(&self, buffer: &Bound<'_, PyAny>) -> PyResult<Registration> {
        Registration::new(&self.handle, buffer)
    }

    /// Makes a window of a buffer. Peers may get from it with the right "r", put to it with "w", and
    /// use atomics with both.
    #[pyo3(signature = (buffer, rights="rw"))]
    fn expose(&self, buffer: &Bound<'_, PyAny>, rights: &str) -> PyResult<Window> {
        Window::expose(&self.handle, buffer, rights)
    }

    /// Makes a window of zero bytes. Peers on this host reach it by loads and stores, which is the
    /// fastest way.
    #[pyo3(signature = (nbytes, rights="rw"))]
    fn window_allocate(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = arguments::offset)] nbytes: usize,
        rights: &str,
    ) -> PyResult<Window> {
        Window::allocate(py, &self.handle, nbytes, rights)
    }

    /// Attaches the window of `rank` that has this key. That peer must make some call meanwhile.
    #[pyo3(signature = (rank, key, timeout=None))]
    fn attach(
        &self,
        #[pyo3(from_py_with = arguments::rank)] rank: Rank,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        Remote::attach(&self.handle, rank, key)?.run(key.py(), timeout)
    }

    /// What another process needs in order to connect to this endpoint.
    fn address(&self) -> PyResult<Address> {
        self.handle.endpoint.address().map(Address).map_err(exception)
    }

    /// Connects to an endpoint, which must make some call meanwhile, and gives its rank here.
    #[pyo3(signature = (address, timeout=None))]
    fn connect(
        &self,
        address: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        calls::connect(&self.handle, address, false)?.run(address.py(), timeout)
    }

    /// Like connect, but calls again for as long as nothing answers, as before a server is up.
    #[pyo3(signature = (address, timeout=None))]
    fn connect_when_up(
        &self,
        address: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        calls::connect(&self.handle, address, true)?.run(address.py(), timeout)
    }

    /// Makes the links to these peers now, so that no later small send waits for one.
    ///
    /// Each peer must make some call meanwhile.
    #[pyo3(signature = (ranks, timeout=None))]
    fn link(
        &self,
        ranks: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> PyResult<()> {
        calls::link(&self.handle, ranks)?.run(ranks.py(), timeout).map(drop)
    }

    /// Ends the link to a peer for good. Sends that have completed still arrive.
    fn disconnect(&self, #[pyo3(from_py_with = arguments::rank)] rank: Rank) -> PyResult<()> {
        self.handle.endpoint.disconnect(rank).map_err(exception)
    }

    /// Waits for a peer to connect or go. Events are kept in order until they are asked for.
    #[pyo3(signature = (timeout=None))]
    fn peer_event(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> Converted {
        calls::peer_event(&self.handle).run(py, timeout)
    }

    /// The next peer event, or None.
    fn try_peer_event(&self) -> PyResult<Option<PeerEvent>> {
        Ok(self.handle.endpoint.try_peer_event().map_err(exception)?.map(PeerEvent::from))
    }

    /// Which transport carries a peer's messages, and why no other does.
    fn explain(&self, #[pyo3(from_py_with = arguments::rank)] rank: Rank) -> PyResult<Explanation> {
        self.handle.endpoint.explain(rank).map(Explanation).map_err(exception)
    }

    /// Totals over all peers, past and present, by name.
    fn counters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.handle.endpoint.counters().map_err(exception)?.entries().into_py_dict(py)
    }

    /// Totals for one peer, by name.
    fn peer_counters<'py>(
        &self,
        py: Python<'py>,
        #[pyo3(from_py_with = arguments::rank)] rank: Rank,
    ) -> PyResult<Bound<'py, PyDict>> {
        self.handle.endpoint.peer_counters(rank).map_err(exception)?.entries().into_py_dict(py)
    }

    /// Lists the posted receives, unmatched messages, unfinished sends and starved peers.
    fn dump(&self) -> PyResult<String> {
        self.handle.endpoint.dump().map_err(exception)
    }

    /// A descriptor that becomes readable when there is progress to make, once arm has said True.
    fn fd(&self) -> PyResult<RawFd> {
        self.handle.endpoint.fd().map(|fd| fd.as_raw_fd()).map_err(exception)
    }

    /// Says whether it is safe to sleep on fd. If not, it has made progress: look for results again.
    fn arm(&self) -> PyResult<bool> {
        self.handle.endpoint.arm().map_err(exception)
    }

    /// Ends every link. Later calls, and those that other threads are in, raise ClosedError.
    ///
    /// Sends that have completed still arrive, and so do those whose requests were dropped, so it may
    /// wait for a peer that computes. If the setting close_timeout cuts that short, the TimeoutError
    /// says which peers may lack how much.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let Err(error) = self.flush(py) else { return self.handle.close(py, false) };
        let is_signal = !error.is_instance_of::<pyo3::exceptions::PyTimeoutError>(py);
        or_warn(py, self.handle.close(py, is_signal)).and(Err(error))
    }

    /// Like close, for a program that has failed: peers get the completed sends, and then see a loss.
    ///
    /// A `with` block that ends in an exception does this. The process goes on.
    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        self.handle.close(py, true)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        let (py, raised) = (_exception.py(), _exception.get_item(1).ok());
        let is_failure =
            |raised| py.import("spinwire._exit")?.call_method1("is_failure", (raised,))?.extract();
        match raised.filter(|raised| !raised.is_none()).map_or(Ok(false), is_failure)? {
            true => or_warn(py, self.handle.close(py, true)),
            false => self.close(py),
        }
    }

    fn __repr__(&self) -> String {
        format!("<spinwire.Endpoint: rank {} of {}>", self.rank(), self.size())
    }

    // For `spinwire._exit`.
    fn _flush(&self, py: Python<'_>) -> PyResult<()> {
        or_warn(py, self.flush(py))
    }
}
