//! The endpoint's methods. Each converts its arguments, tries the quick way, and hands over.

use std::ops::ControlFlow::{Break, Continue};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};
use spinwire::Rank;
use spinwire::raw::warn;

use crate::address::{self, Address};
use crate::arguments::{self, Channel, Wanted};
use crate::blocking::resume;
use crate::buffer::{Buffer, Use};
use crate::claim::Claim;
use crate::failure::exception;
use crate::fetching::Fetching;
use crate::filling::Filling;
use crate::lending::Lending;
use crate::loans::Loan;
use crate::operation::Operation;
use crate::prompt;
use crate::registration::Registration;
use crate::request::{self, Request};
use crate::sending::Sending;
use crate::station::Station;
use crate::transfer::Label;
use crate::values::{Explanation, LastStatus, PeerEvent, Status};

/// One process's end of all its links, from init or standalone.
///
/// Any number of threads may share it. Messages move only during its calls. Timeouts are in
/// seconds, and None means any source, any tag, or for ever. A receive accepts the tags that equal
/// `tag` outside the bits of `ignore`.
#[pyclass(frozen, weakref, module = "spinwire")]
pub struct Endpoint {
    pub station: Arc<Station>,
    last_status: LastStatus,
}

impl Endpoint {
    pub fn open(
        py: Python<'_>,
        started: spinwire::Result<spinwire::Endpoint>,
    ) -> PyResult<Bound<'_, Self>> {
        let station = Arc::new(Station::new(started.map_err(exception)?));
        crate::exit::close_last(&station);
        let endpoint = Bound::new(py, Self { station, last_status: LastStatus::default() })?;
        py.import("spinwire._exit")?.call_method1("flush_at_exit", (&endpoint,))?;
        Ok(endpoint)
    }

    fn run(
        &self,
        py: Python<'_>,
        operation: Operation,
        timeout: Option<Duration>,
    ) -> PyResult<Py<PyAny>> {
        operation.run(py, &self.station, timeout)
    }
}

#[pymethods]
impl Endpoint {
    /// This endpoint's rank in its job.
    #[getter]
    fn rank(&self) -> Rank {
        self.station.endpoint.rank()
    }

    /// The number of ranks in its job.
    #[getter]
    fn size(&self) -> u32 {
        self.station.endpoint.size()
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
        let label = Label::new(dest, tag);
        let Continue(buffer) = prompt::send(&self.station, label, data)? else { return Ok(()) };
        self.run(data.py(), Operation::Send(Sending::of_buffer(label, buffer)), timeout).map(drop)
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
        let sending =
            Sending::of_buffer(Label::new(dest, tag).synchronous(), Buffer::of(data, Use::Read)?);
        self.run(data.py(), Operation::Send(sending), timeout).map(drop)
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
        self.station.raw().try_send(Label::new(dest, tag).with(buffer.bytes())).map_err(exception)
    }

    /// Starts a send. Leave the buffer unchanged until the request has ended.
    #[pyo3(signature = (data, dest, tag=0))]
    fn isend(
        &self,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
    ) -> PyResult<Request> {
        Request::send(&self.station, Label::new(dest, tag), Buffer::of(data, Use::Read)?)
    }

    /// Starts a send that ends only once a receive has the message.
    #[pyo3(signature = (data, dest, tag=0))]
    fn issend(
        &self,
        data: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
    ) -> PyResult<Request> {
        Request::send(
            &self.station,
            Label::new(dest, tag).synchronous(),
            Buffer::of(data, Use::Read)?,
        )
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
        let sending = Sending::of_object(&self.station, obj, dest, tag)?;
        self.run(obj.py(), Operation::Send(sending), timeout).map(drop)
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
    ) -> PyResult<Py<PyAny>> {
        let (py, wanted) = (buffer.py(), Wanted::new(source, tag, ignore));
        match prompt::recv_into(&self.station, wanted, buffer, timeout)? {
            Break(status) => self.last_status.share(py, status?.into()),
            Continue(buffer) => {
                self.run(py, Operation::Fill(Filling::new(wanted, buffer, true)), timeout)
            }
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
    ) -> PyResult<Py<PyAny>> {
        let wanted = Wanted::new(source, tag, ignore);
        match prompt::recv(py, &self.station, wanted, timeout)? {
            Some(message) => message.into_py_any(py),
            None => self.run(py, Operation::Fetch(Fetching::new(wanted)), timeout),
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
        Request::receive(
            &self.station,
            Wanted::new(source, tag, ignore),
            Buffer::of(buffer, Use::Write)?,
        )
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
    ) -> PyResult<Py<PyAny>> {
        let wanted = Wanted::new(source, tag, ignore).on(Channel::Pickles);
        self.run(py, Operation::Fetch(Fetching::new(wanted)), timeout)
    }

    /// Takes a buffer from this endpoint's pool, waiting for earlier ones to come back if it must.
    #[pyo3(signature = (nbytes, timeout=None))]
    fn loan(
        &self,
        py: Python<'_>,
        nbytes: usize,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> PyResult<Py<PyAny>> {
        self.run(py, Operation::Loan(nbytes), timeout)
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
        self.run(py, Operation::Lend(Lending::new(loan, dest, tag)), timeout).map(drop)
    }

    /// Starts a send_loan. However the request ends, the buffer goes back to the pool.
    #[pyo3(signature = (loan, dest, tag=0))]
    fn isend_loan(
        &self,
        loan: &Loan,
        #[pyo3(from_py_with = arguments::rank)] dest: Rank,
        #[pyo3(from_py_with = arguments::tag)] tag: u64,
    ) -> PyResult<Request> {
        Request::send_loan(&self.station, loan, dest, tag)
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
    ) -> PyResult<Py<PyAny>> {
        let wanted = Wanted::new(source, tag, ignore);
        let found = prompt::recv_loan(&self.station, wanted, timeout)?;
        self.run(py, Operation::Fetch(Fetching::in_place(wanted, found)), timeout)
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
    ) -> PyResult<Py<PyAny>> {
        self.run(py, Operation::Probe(Wanted::new(source, tag, ignore)), timeout)
    }

    /// Describes the message that a receive would get now, or gives None.
    #[pyo3(signature = (source=None, tag=None, *, ignore=0))]
    fn try_probe(
        &self,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> PyResult<Option<Status>> {
        Ok(self
            .station
            .probe(Wanted::new(source, tag, ignore))
            .map_err(exception)?
            .map(Status::from))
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
    ) -> PyResult<Py<PyAny>> {
        self.run(py, Operation::Claim(Wanted::new(source, tag, ignore)), timeout)
    }

    /// Sets aside the message that a receive would get now, or gives None.
    #[pyo3(signature = (source=None, tag=None, *, ignore=0))]
    fn try_claim(
        &self,
        #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
        #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
        #[pyo3(from_py_with = arguments::tag)] ignore: u64,
    ) -> PyResult<Option<Claim>> {
        Claim::try_new(&self.station, Wanted::new(source, tag, ignore)).map_err(exception)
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
        request::wait_all(&self.station, requests, timeout)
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
        request::wait_any(&self.station, requests, timeout)
    }

    /// Makes a round of progress, and gives the ids of a batch of requests that have ended.
    ///
    /// It names each once, and none whose result has been asked for.
    fn drain(&self) -> PyResult<Vec<u64>> {
        request::drain(&self.station)
    }

    /// Does a bounded amount of work, and says whether there was any.
    fn progress(&self) -> PyResult<bool> {
        self.station.endpoint.progress().map_err(exception).inspect(|_| self.station.tidy())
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
        let station = &*self.station;
        if !station.owes_barrier.swap(false, Relaxed) {
            resume(py, timeout, |slice| station.endpoint.barrier(slice))?;
        }
        station.tidy();
        py.check_signals().inspect_err(|_| station.owes_barrier.store(true, Relaxed))
    }

    /// Keeps a buffer registered with the RDMA devices that this endpoint uses, now or later.
    ///
    /// Large messages in any part of it then cost no registration each. Peers that have sent to it
    /// keep the means to write it. Without verbs, or past the limit on locked memory, it stays an
    /// ordinary buffer.
    fn register(&self, buffer: &Bound<'_, PyAny>) -> PyResult<Registration> {
        Registration::new(&self.station, buffer)
    }

    /// What another process needs in order to connect to this endpoint.
    fn address(&self) -> PyResult<Address> {
        self.station.endpoint.address().map(Address).map_err(exception)
    }

    /// Connects to an endpoint, which must make some call meanwhile, and gives its rank here.
    #[pyo3(signature = (address, timeout=None))]
    fn connect(
        &self,
        address: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> PyResult<Rank> {
        let (py, address, station) = (address.py(), address::parse(address)?, &*self.station);
        resume(py, timeout, |slice| station.endpoint.connect(&address, slice))
    }

    /// Like connect, but calls again for as long as nothing answers, as before a server is up.
    #[pyo3(signature = (address, timeout=None))]
    fn connect_when_up(
        &self,
        address: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> PyResult<Rank> {
        let (py, address, station) = (address.py(), address::parse(address)?, &*self.station);
        resume(py, timeout, |slice| station.endpoint.connect_when_up(&address, slice))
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
        let (py, station) = (ranks.py(), &*self.station);
        let ranks =
            ranks.try_iter()?.map(|rank| arguments::rank(&rank?)).collect::<PyResult<Vec<_>>>()?;
        resume(py, timeout, |slice| station.endpoint.link(&ranks, slice))
    }

    /// Ends the link to a peer for good. Sends that have completed still arrive.
    fn disconnect(&self, #[pyo3(from_py_with = arguments::rank)] rank: Rank) -> PyResult<()> {
        self.station.endpoint.disconnect(rank).map_err(exception)
    }

    /// Waits for a peer to connect or go. Events are kept in order until they are asked for.
    #[pyo3(signature = (timeout=None))]
    fn peer_event(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> PyResult<Py<PyAny>> {
        self.run(py, Operation::PeerEvent, timeout)
    }

    /// The next peer event, or None.
    fn try_peer_event(&self) -> PyResult<Option<PeerEvent>> {
        Ok(self.station.endpoint.try_peer_event().map_err(exception)?.map(PeerEvent::from))
    }

    /// Which transport carries a peer's messages, and why no other does.
    fn explain(&self, #[pyo3(from_py_with = arguments::rank)] rank: Rank) -> PyResult<Explanation> {
        self.station.endpoint.explain(rank).map(Explanation).map_err(exception)
    }

    /// Totals over all peers, past and present, by name.
    fn counters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.station.endpoint.counters().map_err(exception)?.entries().into_py_dict(py)
    }

    /// Totals for one peer, by name.
    fn peer_counters<'py>(
        &self,
        py: Python<'py>,
        #[pyo3(from_py_with = arguments::rank)] rank: Rank,
    ) -> PyResult<Bound<'py, PyDict>> {
        self.station.endpoint.peer_counters(rank).map_err(exception)?.entries().into_py_dict(py)
    }

    /// Lists the posted receives, unmatched messages, unfinished sends and starved peers.
    fn dump(&self) -> PyResult<String> {
        self.station.endpoint.dump().map_err(exception)
    }

    /// A descriptor that becomes readable when there is progress to make, once arm has said True.
    fn fd(&self) -> PyResult<RawFd> {
        self.station.endpoint.fd().map(|fd| fd.as_raw_fd()).map_err(exception)
    }

    /// Says whether it is safe to sleep on fd. If not, it has made progress: look for results again.
    fn arm(&self) -> PyResult<bool> {
        self.station.endpoint.arm().map_err(exception)
    }

    /// Ends every link. Later calls, and those that other threads are in, raise ClosedError.
    ///
    /// Sends that have completed still arrive, and so do those whose requests were dropped, so it may
    /// wait for a peer that computes. If the setting close_timeout cuts that short, the TimeoutError
    /// says which peers may lack how much.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        match self.station.flush(py) {
            Ok(Ok(())) => self.station.close(py, false),
            Ok(Err(late)) => self.station.close_or_warn(py, false).and(Err(exception(late))),
            Err(signal) => self.station.close_or_warn(py, true).and(Err(signal)),
        }
    }

    /// Like close, for a program that has failed: peers get the completed sends, and then see a loss.
    ///
    /// A `with` block that ends in an exception does this. The process goes on.
    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        self.station.close(py, true)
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
            true => self.station.close_or_warn(py, true),
            false => self.close(py),
        }
    }

    fn __repr__(&self) -> String {
        format!("<spinwire.Endpoint: rank {} of {}>", self.rank(), self.size())
    }

    // For `spinwire._exit`.
    fn _flush(&self, py: Python<'_>) -> PyResult<()> {
        self.station.flush(py).map(|flushed| flushed.unwrap_or_else(|late| warn(late.message())))
    }
}
