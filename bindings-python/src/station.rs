//! An endpoint, with what Python's interruptions and dropped objects have left on it.

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use spinwire::raw::{Awaited, Grace, Raw, RequestId, Source, warn};
use spinwire::{ErrorKind, SharedEndpoint, Status};

use crate::arguments::{Channel, Wanted};
use crate::blocking::Pace;
use crate::buffer::Buffer;
use crate::exit::{self, Cause};
use crate::failure::exception;
use crate::transfer::Transfer;

/// Its flags only spare a lock, and its counters only give distinct numbers, so all are relaxed.
pub struct Station {
    pub endpoint: ManuallyDrop<SharedEndpoint>,
    /// Messages that were taken for a receive that was then interrupted, oldest first. Every
    /// receive looks here before it asks the engine.
    returned: Mutex<Vec<Found>>,
    has_returned: AtomicBool,
    /// Pending transfers whose owners are gone.
    orphans: Mutex<VecDeque<Orphan>>,
    has_orphans: AtomicBool,
    /// Requests that `drain` is to name and the engine does not know, with what each waits for.
    pub relayed: Mutex<Vec<(u64, Option<RequestId>)>>,
    /// A barrier was passed, but its call was interrupted.
    pub owes_barrier: AtomicBool,
    tickets: AtomicU64,
    objects: AtomicU32,
}

struct Orphan {
    transfer: Transfer,
    is_send: bool,
}

/// A message that no other receive can take.
pub struct Found {
    pub status: Status,
    pub channel: Channel,
    /// Its place among those that are put back.
    pub ticket: u64,
    pub body: Body,
}

pub enum Body {
    Claimed(RequestId),
    /// It is in, or on its way into, a buffer that we have made.
    Fetched(Transfer),
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Station {
    pub fn new(endpoint: spinwire::Endpoint) -> Self {
        Self {
            endpoint: ManuallyDrop::new(endpoint.into_shared()),
            returned: Mutex::default(),
            has_returned: AtomicBool::default(),
            orphans: Mutex::default(),
            has_orphans: AtomicBool::default(),
            relayed: Mutex::default(),
            owes_barrier: AtomicBool::default(),
            tickets: AtomicU64::default(),
            objects: AtomicU32::default(),
        }
    }

    #[inline]
    pub fn raw(&self) -> Raw<'_> {
        self.endpoint.raw()
    }

    pub fn ticket(&self) -> u64 {
        self.tickets.fetch_add(1, Relaxed)
    }

    /// A tag for the parts of one object. It is never 0.
    pub fn parts_tag(&self) -> u32 {
        self.objects.fetch_add(1, Relaxed) | 1 << 31
    }

    #[inline]
    pub fn has_returned(&self) -> bool {
        self.has_returned.load(Relaxed)
    }

    pub fn peek_returned(&self, wanted: Wanted) -> Option<Status> {
        let returned = self.has_returned().then(|| lock(&self.returned))?;
        let found = returned.iter().find(|found| wanted.accepts(&found.status, found.channel));
        found.map(|found| found.status)
    }

    #[inline]
    pub fn take_returned(&self, wanted: Wanted) -> Option<Found> {
        // A forked child must not receive its copy of the parent's messages.
        let is_usable = self.has_returned() && self.raw().is_open();
        let mut returned = is_usable.then(|| lock(&self.returned))?;
        let at = returned.iter().position(|found| wanted.accepts(&found.status, found.channel))?;
        self.has_returned.store(returned.len() > 1, Relaxed);
        Some(returned.remove(at))
    }

    pub fn put_back(&self, found: Found) {
        let mut returned = lock(&self.returned);
        let at = returned.partition_point(|other| other.ticket < found.ticket);
        returned.insert(at, found);
        self.has_returned.store(true, Relaxed);
        drop(returned);
        // Any call wakes an event loop, which may be waiting for this message.
        _ = self.endpoint.progress();
    }

    /// Puts back a copy of a message that has been received into the user's buffer.
    #[cold]
    pub fn put_back_copy(
        &self,
        py: Python<'_>,
        status: Status,
        from: Source<'_>,
        ticket: u64,
    ) -> PyResult<()> {
        let copy = Buffer::copy_of(py, from.take(status.len))?;
        let body = Body::Fetched(Transfer::done(status, copy));
        self.put_back(Found { status, channel: Channel::Bytes, ticket, body });
        Ok(())
    }

    /// Sets aside the message that a receive would get now, if any.
    pub fn find(&self, wanted: Wanted) -> spinwire::Result<Option<Found>> {
        if let Some(found) = self.take_returned(wanted) {
            return Ok(Some(found));
        }
        let claimed = self.with_request(|raw| raw.try_claim(wanted.pattern()))?;
        Ok(claimed.map(|(status, id)| Found {
            status,
            channel: wanted.channel,
            ticket: self.ticket(),
            body: Body::Claimed(id),
        }))
    }

    /// [`Self::find`] for a message that stays in, or goes to, a pool. `None` if the time runs out
    /// before there is both a message and room for it.
    pub fn find_in_place(&self, wanted: Wanted, time: Duration) -> spinwire::Result<Option<Found>> {
        if let Some(found) = self.take_returned(wanted) {
            return Ok(Some(found));
        }
        let message =
            match self.with_request(|raw| raw.start_recv_loan(wanted.pattern(), Some(time))) {
                Err(error) if error.kind() == ErrorKind::Timeout => return Ok(None),
                started => started?,
            };
        let status = message.status();
        let body = Body::Fetched(match message.request() {
            Some(id) => Transfer::started(id, message.into()),
            None => Transfer::done(status, message.into()),
        });
        Ok(Some(Found { status, channel: wanted.channel, ticket: self.ticket(), body }))
    }

    pub fn probe(&self, wanted: Wanted) -> spinwire::Result<Option<Status>> {
        self.peek_returned(wanted)
            .map_or_else(|| self.raw().try_probe(wanted.pattern()), |status| Ok(Some(status)))
    }

    pub fn discard(&self, body: Body) {
        match body {
            Body::Claimed(id) => _ = self.raw().discard(id),
            Body::Fetched(transfer) => self.adopt(transfer, false),
        }
    }

    /// Runs something that needs a free request, which orphans may be holding.
    #[inline]
    pub fn with_request<T>(
        &self,
        start: impl Fn(Raw<'_>) -> spinwire::Result<T>,
    ) -> spinwire::Result<T> {
        match start(self.raw()) {
            Err(error) if error.kind() == ErrorKind::NoFreeRequest => {
                self.endpoint.progress()?;
                self.reap(usize::MAX);
                start(self.raw())
            }
            started => started,
        }
    }

    /// Keeps a transfer, and so its buffer, until it ends.
    pub fn adopt(&self, mut transfer: Transfer, is_send: bool) {
        if transfer.poll(self.raw()).is_none() {
            let mut orphans = lock(&self.orphans);
            orphans.push_back(Orphan { transfer, is_send });
            self.has_orphans.store(true, Relaxed);
        }
    }

    /// Frees some orphans that have ended, at a cost that does not grow with their number.
    #[inline]
    pub fn tidy(&self) {
        self.reap(2);
    }

    /// Frees orphans that have ended, until it has met `patience` that have not.
    #[inline]
    pub fn reap(&self, patience: usize) {
        if self.has_orphans.load(Relaxed) {
            drop(self.take_ended_orphans(patience));
        }
    }

    #[cold]
    fn take_ended_orphans(&self, mut patience: usize) -> Vec<Orphan> {
        let (mut orphans, mut ended) = (lock(&self.orphans), Vec::new());
        for _ in 0..orphans.len() {
            let Some(mut orphan) = (patience > 0).then(|| orphans.pop_front()).flatten() else {
                break;
            };
            if orphan.transfer.poll(self.raw()).is_some() {
                ended.push(orphan);
            } else {
                orphans.push_back(orphan);
                patience -= 1;
            }
        }
        self.has_orphans.store(!orphans.is_empty(), Relaxed);
        ended
    }

    /// The operations that orphans wait for.
    pub fn orphan_ids(&self) -> Vec<RequestId> {
        lock(&self.orphans).iter().filter_map(|orphan| orphan.transfer.pending()).collect()
    }

    /// Gives sends whose requests were dropped their [`Grace`]. The outer error is a signal's.
    pub fn flush(&self, py: Python<'_>) -> PyResult<spinwire::Result<()>> {
        let sends: Vec<_> = {
            let orphans = lock(&self.orphans);
            let sends = orphans.iter().filter(|orphan| orphan.is_send);
            sends.filter_map(|orphan| orphan.transfer.pending()).collect()
        };
        let (mut pace, mut grace) = (Pace::new(None), Grace::start());
        for id in sends {
            let ready = |slice| self.raw().await_ready(Awaited::Request(id), slice);
            while !pace.slice(py, ready)?.unwrap_or(true) {
                match grace.try_is_over(self.raw()) {
                    Ok(false) => {}
                    over => return Ok(over.map(drop)),
                }
            }
        }
        Ok(Ok(()))
    }

    /// Closes or aborts. Ctrl-C ends the wait for peers that compute.
    pub fn close(&self, py: Python<'_>, aborts: bool) -> PyResult<()> {
        let closing = py.detach(|| self.raw().begin_close(aborts));
        self.reap(usize::MAX);
        let returned = std::mem::take(&mut *lock(&self.returned));
        returned.into_iter().for_each(|found| self.discard(found.body));
        let Some(mut closing) = closing else { return Ok(()) };
        let mut pace = Pace::new(None);
        loop {
            if pace.unchecked(py, |slice| closing.wait(Some(slice))) {
                return py.detach(|| closing.finish()).map_err(exception);
            }
            if let Err(signal) = py.check_signals() {
                closing.finish().unwrap_or_else(|error| warn(error.message()));
                return Err(signal);
            }
        }
    }

    /// [`close`](Self::close) where an error of ours cannot be raised, or would hide the program's.
    pub fn close_or_warn(&self, py: Python<'_>, aborts: bool) -> PyResult<()> {
        match self.close(py, aborts) {
            Err(error) if error.is_instance_of::<PyException>(py) => {
                warn(&error.value(py).to_string());
                Ok(())
            }
            closed => closed,
        }
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        let end = |py: Python<'_>| {
            // An exception may be on its way up, and no Python code can run meanwhile.
            let raised = PyErr::take(py);
            let cause =
                if self.raw().is_open() { exit::cause_of_freeing(py) } else { Cause::Unused };
            if cause != Cause::Exit {
                _ = self.close_or_warn(py, cause == Cause::Failure);
            }
            raised.into_iter().for_each(|raised| raised.restore(py));
        };
        Python::try_attach(end);
        // SAFETY: nothing uses the field after this.
        let endpoint = unsafe { ManuallyDrop::take(&mut self.endpoint) };
        if endpoint.raw().is_open() {
            exit::leave(endpoint);
        }
    }
}
