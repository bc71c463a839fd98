//! A group's methods.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use spinwire::op::groups::{self, Collecting, Joined, Kind, Roster};
use spinwire::op::{
    Fetch, Operation, Outgoing, Pattern, Receiving, RequestId, Sending, Slot, Source,
};
use spinwire::{ANY_SOURCE, ANY_TAG, ErrorKind, Rank, Tag};

use crate::arguments;
use crate::buffer::{Buffer, Use};
use crate::call::{Call, Converted};
use crate::calls::{self, InObjects};
use crate::collective::{Arguments, Given};
use crate::failure::{exception, invalid, refuse};
use crate::fast_path;
use crate::handle::{Handle, lock};
use crate::request::{Request, State};
use crate::torch;

/// Some of a job's ranks, numbered from 0, with collectives and messages of their own.
///
/// Every member must call the same collectives in the same order. If one dies, runs out of time or
/// is interrupted, the group is broken: its collectives fail on every member, and shrink gives a
/// new one. Errors name ranks of the job.
#[pyclass(frozen, module = "spinwire")]
pub struct Group {
    /// `None` once it is closed. The lock also keeps other threads from between a try and its start.
    joined: Mutex<Option<Arc<Joined>>>,
    roster: Roster,
    is_world: bool,
    pub handle: Arc<Handle>,
}

#[cold]
fn closed() -> PyErr {
    refuse(ErrorKind::Closed, "the group has been closed; make a new one")
}

impl Group {
    pub fn world(handle: &Arc<Handle>) -> Self {
        // SAFETY: the endpoint is shared, so any thread may use it.
        let joined = unsafe { handle.endpoint.join_world() };
        Self { is_world: true, ..Self::new(handle, joined.clone()) }
    }

    fn new(handle: &Arc<Handle>, joined: Arc<Joined>) -> Self {
        let (roster, handle) = (joined.roster().clone(), handle.clone());
        Self { joined: Mutex::new(Some(joined)), roster, is_world: false, handle }
    }

    fn joined(&self) -> PyResult<Arc<Joined>> {
        let joined = lock(&self.joined).clone();
        joined.ok_or_else(closed)
    }

    /// Gives no request if the collective is over already, which only one with a spare slot tries.
    ///
    /// # Safety
    /// All that the call refers to must last until the request has ended.
    #[inline(always)]
    unsafe fn begin(&self, call: groups::Call<'_>, slot: Slot) -> PyResult<Option<RequestId>> {
        let started = match &*lock(&self.joined) {
            Some(joined) if slot == Slot::Spare && joined.try_now(&call) => return Ok(None),
            // SAFETY: the caller's promise.
            Some(joined) => Some(unsafe { joined.start(call, slot) }),
            None => None,
        };
        started.ok_or_else(closed)?.map(Some).map_err(exception)
    }

    /// Starts a collective that its caller waits for. It gives the result, or else the call.
    #[inline(always)]
    pub fn start(
        &self,
        py: Python<'_>,
        arguments: Arguments<'_, '_>,
    ) -> PyResult<Result<Py<PyAny>, Call>> {
        let Some(call) = arguments.plain() else { return self.start_any(py, arguments) };
        // SAFETY: the operation keeps both arrays.
        let started = unsafe { self.begin(call, Slot::Spare) }?;
        let out = arguments.out.map_or_else(|| py.None(), |out| out.clone().unbind());
        let Some(id) = started else { return Ok(Ok(out)) };
        let arrays = [arguments.array, arguments.out].map(|it| it.map(torch::keeper));
        Ok(Err(self.collecting(id, arrays, move |py| Ok(out.clone_ref(py)))))
    }

    #[inline(never)]
    fn start_any(
        &self,
        py: Python<'_>,
        arguments: Arguments<'_, '_>,
    ) -> PyResult<Result<Py<PyAny>, Call>> {
        let (collective, value) = arguments.prepare(py, &self.roster)?;
        // SAFETY: the operation keeps the collective.
        Ok(match unsafe { self.begin(collective.call(), Slot::Spare) }? {
            None => Ok(value.get(py)?),
            Some(id) => Err(self.collecting(id, collective, move |py| value.get(py))),
        })
    }

    #[inline(never)]
    fn collecting(
        &self,
        id: RequestId,
        keeper: impl Send + 'static,
        value: impl Fn(Python<'_>) -> Converted + Send + 'static,
    ) -> Call {
        let collecting = Collecting::of(self.handle.raw(), id, keeper);
        Call::new(&self.handle, collecting, move |collecting, py, handle| {
            collecting.finish(handle.raw()).map_err(exception)?;
            value(py)
        })
    }

    fn request(&self, py: Python<'_>, arguments: Arguments<'_, '_>) -> PyResult<Request> {
        let (collective, value) = arguments.prepare(py, &self.roster)?;
        // SAFETY: the request keeps the collective, or leaves it to the endpoint.
        let id = unsafe { self.begin(collective.call(), Slot::Reported) }?.expect("it did not try");
        let running = Sending::of_access(self.handle.raw(), 0, id, Box::new(collective));
        Ok(Request::new(&self.handle, State::Collective(running))?.giving(value))
    }

    pub fn splitting(&self, color: Given<'_, '_>, key: i64) -> PyResult<Call> {
        let color = color.map(|color| {
            let words =
                || format!("colors go from 0 to 2**32 - 1, not {color}; for none, pass None");
            // As in `rank < 2`, which may be one of NumPy's bools.
            let truth = || color.extract::<bool>().map(u32::from);
            color.extract().or_else(|_| truth()).map_err(|_: PyErr| invalid(words()))
        });
        let (making, handle) = (self.joined()?.split(color.transpose()?, key), self.handle.clone());
        Ok(calls::giving(&self.handle, making, move |made| {
            made.map(|joined| Self::new(&handle, joined.into()))
        }))
    }

    /// For a subgroup of these ranks, or else for the survivors.
    pub fn selecting(&self, ranks: Given<'_, '_>) -> PyResult<Call> {
        let handle = self.handle.clone();
        let made = move |joined: Joined| Self::new(&handle, joined.into());
        let Some(ranks) = ranks else {
            return Ok(calls::giving(&self.handle, self.joined()?.shrink(), made));
        };
        let ranks = ranks.try_iter()?.map(|rank| arguments::rank(&rank?));
        let ranks = ranks.collect::<PyResult<Vec<_>>>()?;
        Ok(calls::giving(&self.handle, self.joined()?.subgroup(&ranks), made))
    }

    pub fn message(&self, dest: Rank, tag: u64) -> PyResult<Outgoing<'static>> {
        self.joined()?.roster().message(dest, tag, Source::EMPTY).map_err(exception)
    }

    pub fn pattern(
        &self,
        source: Option<Rank>,
        tag: Option<u64>,
        ignore: u64,
    ) -> PyResult<Pattern> {
        let tag = tag.map_or(ANY_TAG, |tag| Tag::masked(tag, ignore));
        self.joined()?.pattern(source.unwrap_or(ANY_SOURCE), tag).map_err(exception)
    }

    pub fn exchange(
        &self,
        data: &Bound<'_, PyAny>,
        dest: Rank,
        buffer: &Bound<'_, PyAny>,
        source: Option<Rank>,
        (tag, recv_tag): (u64, Option<u64>),
    ) -> PyResult<Call> {
        let send = (self.message(dest, tag)?, Buffer::of(data, Use::Read)?);
        let pattern = self.pattern(source, recv_tag.or(Some(tag)), 0)?;
        Ok(calls::sendrecv(&self.handle, send, pattern, Buffer::of(buffer, Use::Write)?))
    }
}

/// Has `spinwire._objects` take the steps of the object form of `name`.
fn with_objects(
    group: &Bound<'_, Group>,
    name: &str,
    (object, root): (Given<'_, '_>, i64),
    timeout: Option<Duration>,
) -> Converted {
    let arguments = (group, name, object, root, timeout.map(|it| it.as_secs_f64()));
    Ok(group.py().import("spinwire._objects")?.call_method1("run", arguments)?.unbind())
}

/// Adds each collective's two forms to the other methods. An argument has its field after its name.
macro_rules! methods {
    (
        $py:ident $timeout:ident
        $(
            $(#[$doc:meta])*
            $name:ident $request:ident $kind:ident
            ($($argument:ident $field:ident: $type:ty $(= $default:tt)?),*) $([$($counts:ident),+])?;
        )*
        { $($others:tt)* }
    ) => {
        #[pymethods]
        #[allow(clippy::too_many_arguments, clippy::needless_update, clippy::redundant_field_names)]
        impl Group {
            $(
                $(#[$doc])*
                #[pyo3(signature = ($($argument $(= $default)?,)* $timeout=None $(, *, $($counts=None),+)?))]
                fn $name<'py>(
                    &self,
                    $py: Python<'py>,
                    $($argument: $type,)*
                    #[pyo3(from_py_with = arguments::timeout)] $timeout: Option<Duration>,
                    $($($counts: Option<&Bound<'py, PyAny>>,)+)?
                ) -> Converted {
                    let arguments = Arguments { $($field: $argument,)* $($($counts,)+)? ..Arguments::new(Kind::$kind) };
                    self.start($py, arguments)?.or_else(|call| call.run($py, $timeout))
                }

                /// Starts the collective. Leave its arrays alone until the request has ended.
                ///
                /// The request's `result` gives what the blocking call does.
                #[pyo3(signature = ($($argument $(= $default)?),* $(, *, $($counts=None),+)?))]
                fn $request<'py>(
                    &self,
                    $py: Python<'py>,
                    $($argument: $type,)*
                    $($($counts: Option<&Bound<'py, PyAny>>,)+)?
                ) -> PyResult<Request> {
                    self.request($py, Arguments { $($field: $argument,)* $($($counts,)+)? ..Arguments::new(Kind::$kind) })
                }
            )*

            $($others)*
        }
    };
}

methods! {
    py timeout

    /// Waits until every member has called it.
    barrier ibarrier Barrier ();

    /// Fills every member's buffer from the root's, and gives it. For a scalar it gives the root's.
    broadcast ibroadcast Broadcast (buffer out: Option<&Bound<'py, PyAny>>, root root: i64 = 0);

    /// Gives every member the members' arrays, combined element by element.
    ///
    /// The result is `out`, or else a new array or scalar like the input. `out=array` is in place.
    /// `op` is "sum", "prod", "min", "max", "avg", or for integers and bools "and", "or" or "xor".
    allreduce iallreduce Allreduce (
        array array: Option<&Bound<'py, PyAny>>, out out: Option<&Bound<'py, PyAny>> = None,
        op op: &str = "sum"
    );

    /// Like allreduce, but only the root gets the result. The others get None.
    reduce ireduce Reduce (
        array array: Option<&Bound<'py, PyAny>>, out out: Option<&Bound<'py, PyAny>> = None,
        op op: &str = "sum", root root: i64 = 0
    );

    /// Like allreduce, but each member gets the result of the arrays up to and with its own.
    scan iscan Scan (
        array array: Option<&Bound<'py, PyAny>>, out out: Option<&Bound<'py, PyAny>> = None,
        op op: &str = "sum"
    );

    /// Combines the arrays, and gives each member its block of the first axis.
    ///
    /// The blocks are equal, or have `counts` rows.
    reduce_scatter ireduce_scatter ReduceScatter (
        array array: Option<&Bound<'py, PyAny>>, out out: Option<&Bound<'py, PyAny>> = None,
        op op: &str = "sum"
    ) [counts];

    /// Like allgather, but only the root gets the result. The others get None.
    ///
    /// If the root gives `counts`, so must they, but theirs may be empty.
    gather igather Gather (
        array array: Option<&Bound<'py, PyAny>>, out out: Option<&Bound<'py, PyAny>> = None,
        root root: i64 = 0
    ) [counts];

    /// Gives every member all the arrays, with one more axis in front, by rank.
    ///
    /// With `counts`, the arrays have so many rows, and are joined along their first axis.
    allgather iallgather Allgather (
        array array: Option<&Bound<'py, PyAny>>, out out: Option<&Bound<'py, PyAny>> = None
    ) [counts];

    /// Gives each member its block of the first axis of the root's array.
    ///
    /// The blocks are equal, or have `counts` rows. The other members pass None and `out`, or an
    /// array like the root's, which is not read. With `out`, their `counts` may be empty.
    scatter iscatter Scatter (
        array array: Option<&Bound<'py, PyAny>>, out out: Option<&Bound<'py, PyAny>> = None,
        root root: i64 = 0
    ) [counts];

    /// Gives each member its block of the first axis of every member's array, in the order of ranks.
    ///
    /// The blocks are equal, or those sent have `counts` rows and those received `recv_counts`.
    alltoall ialltoall Alltoall (
        array array: Option<&Bound<'py, PyAny>>, out out: Option<&Bound<'py, PyAny>> = None
    ) [counts, recv_counts];

    {
        /// This member's rank in the group.
        #[getter]
        fn rank(&self) -> Rank {
            self.roster.rank()
        }

        /// The number of members.
        #[getter]
        fn size(&self) -> u32 {
            self.roster.size()
        }

        /// The members' ranks in the job, in the order of their ranks in the group.
        #[getter]
        fn members<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
            PyTuple::new(py, self.roster.members())
        }

        /// Which way its collectives go, in one line.
        fn explain(&self) -> PyResult<String> {
            self.joined()?.explain().map_err(exception)
        }

        /// Makes a group for each color, of the members that give it, by their keys and then ranks.
        ///
        /// It is a collective. A member whose color is None gets None.
        #[pyo3(signature = (color, key=0, timeout=None))]
        fn split(
            &self,
            py: Python<'_>,
            color: Option<&Bound<'_, PyAny>>,
            key: i64,
            #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
        ) -> Converted {
            self.splitting(color, key)?.run(py, timeout)
        }

        /// Makes a group of these members, in this order. Only they call it, all with the same list.
        #[pyo3(signature = (ranks, timeout=None))]
        fn subgroup(
            &self,
            ranks: &Bound<'_, PyAny>,
            #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
        ) -> Converted {
            self.selecting(Some(ranks))?.run(ranks.py(), timeout)
        }

        /// Makes a group of the members that are alive, all of which must call it.
        ///
        /// It breaks this group, if that is not broken yet. After a timeout, calling it again goes on.
        #[pyo3(signature = (timeout=None))]
        fn shrink(
            &self,
            py: Python<'_>,
            #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
        ) -> Converted {
            self.selecting(None)?.run(py, timeout)
        }

        /// Gives every member the root's object. Like all the object forms, it unpickles.
        #[pyo3(signature = (obj=None, root=0, timeout=None))]
        fn broadcast_object(
            this: &Bound<'_, Self>,
            obj: Option<&Bound<'_, PyAny>>,
            root: i64,
            #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
        ) -> Converted {
            with_objects(this, "broadcast", (obj, root), timeout)
        }

        /// Gives the root a list of the members' objects, and the others None.
        #[pyo3(signature = (obj, root=0, timeout=None))]
        fn gather_object(
            this: &Bound<'_, Self>,
            obj: &Bound<'_, PyAny>,
            root: i64,
            #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
        ) -> Converted {
            with_objects(this, "gather", (Some(obj), root), timeout)
        }

        /// Gives every member a list of the members' objects.
        #[pyo3(signature = (obj, timeout=None))]
        fn allgather_object(
            this: &Bound<'_, Self>,
            obj: &Bound<'_, PyAny>,
            #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
        ) -> Converted {
            with_objects(this, "allgather", (Some(obj), 0), timeout)
        }

        /// Gives each member its one of the root's objects.
        #[pyo3(signature = (objects=None, root=0, timeout=None))]
        fn scatter_object(
            this: &Bound<'_, Self>,
            objects: Option<&Bound<'_, PyAny>>,
            root: i64,
            #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
        ) -> Converted {
            with_objects(this, "scatter", (objects, root), timeout)
        }

        /// Endpoint.send to a member. Within a group, tags have 32 bits.
        #[pyo3(signature = (data, dest, tag=0, *, timeout=None))]
        fn send(
            &self,
            data: &Bound<'_, PyAny>,
            #[pyo3(from_py_with = arguments::rank)] dest: Rank,
            #[pyo3(from_py_with = arguments::tag)] tag: u64,
            #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
        ) -> PyResult<()> {
            let message = self.message(dest, tag)?;
            let Continue(buffer) = fast_path::send(self.handle.raw(), message, data)? else {
                return Ok(());
            };
            calls::send(&self.handle, message, buffer, Slot::Unreported)
                .run(data.py(), timeout)
                .map(drop)
        }

        /// Endpoint.isend to a member.
        #[pyo3(signature = (data, dest, tag=0))]
        fn isend(
            &self,
            data: &Bound<'_, PyAny>,
            #[pyo3(from_py_with = arguments::rank)] dest: Rank,
            #[pyo3(from_py_with = arguments::tag)] tag: u64,
        ) -> PyResult<Request> {
            let (message, data) = (self.message(dest, tag)?, Buffer::of(data, Use::Read)?);
            let sending = Sending::new(self.handle.raw(), message, data, Slot::Reported);
            Request::new(&self.handle, State::Send(sending))
        }

        /// Endpoint.sendrecv among members.
        #[pyo3(signature = (data, dest, buffer, source, tag=0, *, recv_tag=None, timeout=None))]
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

        /// Endpoint.recv_into for a message of this group.
        #[pyo3(signature = (buffer, source=None, tag=None, timeout=None, *, ignore=0))]
        fn recv_into(
            &self,
            buffer: &Bound<'_, PyAny>,
            #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
            #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
            #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
            #[pyo3(from_py_with = arguments::tag)] ignore: u64,
        ) -> Converted {
            let (py, pattern) = (buffer.py(), self.pattern(source, tag, ignore)?);
            match fast_path::recv_into(self.handle.raw(), pattern, buffer, timeout)? {
                Break(status) => status?.into_py_any(py),
                Continue(buffer) => calls::recv_into(&self.handle, pattern, buffer).run(py, timeout),
            }
        }

        /// Endpoint.recv for a message of this group.
        #[pyo3(signature = (source=None, tag=None, timeout=None, *, ignore=0))]
        fn recv(
            &self,
            py: Python<'_>,
            #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
            #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
            #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
            #[pyo3(from_py_with = arguments::tag)] ignore: u64,
        ) -> Converted {
            let (raw, pattern) = (self.handle.raw(), self.pattern(source, tag, ignore)?);
            match fast_path::recv(py, raw, pattern, timeout)? {
                Some(message) => message.into_py_any(py),
                None => calls::recv(&self.handle, Fetch::new(raw, pattern, InObjects::default()))
                    .run(py, timeout),
            }
        }

        /// Endpoint.irecv for a message of this group.
        #[pyo3(signature = (buffer, source=None, tag=None, *, ignore=0))]
        fn irecv(
            &self,
            buffer: &Bound<'_, PyAny>,
            #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
            #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
            #[pyo3(from_py_with = arguments::tag)] ignore: u64,
        ) -> PyResult<Request> {
            let (raw, pattern) = (self.handle.raw(), self.pattern(source, tag, ignore)?);
            let buffer = Buffer::of(buffer, Use::Write)?;
            let receiving = Receiving::new(raw, pattern, None, buffer, Slot::Reported);
            Request::new(&self.handle, State::Receive(receiving))
        }

        /// Endpoint.probe for a message of this group.
        #[pyo3(signature = (source=None, tag=None, timeout=None, *, ignore=0))]
        fn probe(
            &self,
            py: Python<'_>,
            #[pyo3(from_py_with = arguments::source)] source: Option<Rank>,
            #[pyo3(from_py_with = arguments::wanted_tag)] tag: Option<u64>,
            #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
            #[pyo3(from_py_with = arguments::tag)] ignore: u64,
        ) -> Converted {
            calls::probe(&self.handle, self.pattern(source, tag, ignore)?).run(py, timeout)
        }

        /// Frees it, as dropping it does, once the collectives that have been started have ended.
        ///
        /// The world stays open for as long as its endpoint.
        fn close(&self) {
            let joined = lock(&self.joined).take_if(|_| !self.is_world);
            drop(joined);
        }

        fn __enter__(this: Py<Self>) -> Py<Self> {
            this
        }

        #[pyo3(signature = (*_exception))]
        fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
            self.close();
        }

        fn __repr__(&self) -> String {
            format!("<spinwire.Group: rank {} of {}>", self.rank(), self.size())
        }
    }
}
