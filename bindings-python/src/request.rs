//! Operations that run while their caller does other things.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;
use spinwire::raw::{Awaited, RequestId};
use spinwire::{ErrorKind, Rank};

use crate::arguments::{self, Channel, Wanted};
use crate::blocking::{Pace, resume};
use crate::buffer::Buffer;
use crate::failure::{Outcome, exception, invalid};
use crate::loans::Loan;
use crate::operation::Operation;
use crate::station::{Body, Found, Station, lock};
use crate::transfer::{Label, Transfer};
use crate::values::Status;

/// A send or receive that has been started. It keeps its buffer alive until it ends.
///
/// If it is dropped while pending, a send goes on, and a receive is cancelled.
#[pyclass(frozen, module = "spinwire")]
pub struct Request {
    station: Arc<Station>,
    transfer: Mutex<Transfer>,
    /// The number by which Endpoint.drain names it.
    #[pyo3(get)]
    id: u64,
    kind: Kind,
}

enum Kind {
    Send,
    Receive,
    /// It receives a message that was put back, which had this status and ticket.
    Relay(spinwire::Status, u64),
}

impl Request {
    #[inline]
    fn started(station: &Arc<Station>, id: RequestId, buffer: Buffer, kind: Kind) -> Self {
        Self::new(station, id, Transfer::started(id, buffer), kind)
    }

    #[inline]
    fn new(station: &Arc<Station>, id: RequestId, transfer: Transfer, kind: Kind) -> Self {
        station.tidy();
        Self { station: station.clone(), transfer: Mutex::new(transfer), id: id.to_bits(), kind }
    }

    pub fn send_loan(station: &Arc<Station>, loan: &Loan, dest: Rank, tag: u64) -> PyResult<Self> {
        let unsent = Cell::new(Some(loan.take()?));
        let started = station.with_request(|raw| {
            let taken = unsent.take().expect("each refusal returns it");
            raw.isend_loan(dest, tag, taken, true).map_err(|refused| {
                unsent.set(Some(refused.buffer));
                refused.error
            })
        });
        unsent.take().into_iter().for_each(|refused| loan.restore(refused));
        let id = started.map_err(exception)?;
        Ok(Self::new(station, id, Transfer::of_loan(id), Kind::Send))
    }

    pub fn send(station: &Arc<Station>, label: Label, buffer: Buffer) -> PyResult<Self> {
        // SAFETY: the transfer keeps the buffer.
        let id = station.with_request(|raw| raw.isend(unsafe { label.on(&buffer) }));
        Ok(Self::started(station, id.map_err(exception)?, buffer, Kind::Send))
    }

    pub fn receive(station: &Arc<Station>, wanted: Wanted, buffer: Buffer) -> PyResult<Self> {
        if let Some(found) = station.take_returned(wanted) {
            return Self::receive_found(station, found, buffer);
        }
        let id = station.with_request(|raw| {
            // SAFETY: the transfer keeps the buffer, which is writable.
            raw.irecv(wanted.pattern(), unsafe { buffer.destination() })
        });
        Ok(Self::started(station, id.map_err(exception)?, buffer, Kind::Receive))
    }

    pub fn receive_found(station: &Arc<Station>, found: Found, buffer: Buffer) -> PyResult<Self> {
        match found.body {
            Body::Claimed(id) => {
                // SAFETY: the transfer keeps the buffer, which is writable.
                let room = unsafe { buffer.destination() };
                station.raw().irecv_claimed(id, room).map_err(exception)?;
                Ok(Self::started(station, id, buffer, Kind::Receive))
            }
            Body::Fetched(from) => {
                // The engine has no slot with this number.
                let id = station.ticket() << 32 | u64::from(u32::MAX);
                lock(&station.relayed).push((id, from.pending()));
                let transfer = Mutex::new(Transfer::relaying(from, buffer));
                let kind = Kind::Relay(found.status, found.ticket);
                Ok(Self { station: station.clone(), transfer, id, kind })
            }
        }
    }

    /// Its outcome, or what it waits for. It makes no progress.
    pub fn poll(&self) -> Result<Outcome, RequestId> {
        let mut transfer = lock(&self.transfer);
        let Some(outcome) = transfer.poll(self.station.raw()).cloned() else {
            return Err(transfer.pending().expect("it has not ended"));
        };
        let buffer = transfer.take_buffer();
        drop(transfer);
        drop(buffer);
        self.leave_relayed();
        Ok(outcome)
    }

    fn leave_relayed(&self) {
        if let Kind::Relay(..) = self.kind {
            lock(&self.station.relayed).retain(|&(id, _)| id != self.id);
        }
    }

    pub fn check_owner(&self, station: &Arc<Station>) -> PyResult<()> {
        match Arc::ptr_eq(&self.station, station) {
            true => Ok(()),
            false => Err(invalid("a request belongs to another endpoint; wait for it there")),
        }
    }

    fn has_result(&self) -> bool {
        lock(&self.transfer).outcome().is_some()
    }
}

#[pymethods]
impl Request {
    /// Makes a round of progress, and gives the status if the operation has ended, or None.
    ///
    /// If the operation failed, this raises. Later calls give the same result.
    fn test(&self) -> PyResult<Option<Status>> {
        let ended = self.poll().or_else(|_| {
            _ = self.station.endpoint.progress();
            self.poll()
        });
        ended.ok().map(|outcome| Ok(outcome?.into())).transpose()
    }

    /// Waits for the status. A timeout or Ctrl-C leaves the request pending.
    #[pyo3(signature = (timeout=None))]
    fn wait(
        this: &Bound<'_, Self>,
        #[pyo3(from_py_with = arguments::timeout)] timeout: Option<Duration>,
    ) -> PyResult<Py<PyAny>> {
        Operation::Wait(this.clone().unbind()).run(this.py(), &this.get().station, timeout)
    }

    /// Cancels the operation if it has had no effect, and says whether it has now ended.
    ///
    /// Its result tells how: CancelledError, or as it would have ended anyway.
    fn cancel(&self) -> bool {
        let mut transfer = lock(&self.transfer);
        let (relayed, has_ended) = (transfer.take_relayed(), transfer.cancel(self.station.raw()));
        drop(transfer);
        if let (Some(from), &Kind::Relay(status, ticket)) = (relayed, &self.kind) {
            let body = Body::Fetched(from);
            self.station.put_back(Found { status, channel: Channel::Bytes, ticket, body });
        }
        has_ended && self.poll().is_ok()
    }

    fn __repr__(&self) -> String {
        let what = if matches!(self.kind, Kind::Send) { "send" } else { "receive" };
        format!(
            "<spinwire.Request: a {what}, {}>",
            if self.has_result() { "ended" } else { "open" }
        )
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let is_send = matches!(self.kind, Kind::Send);
        if self.transfer.get_mut().is_ok_and(|transfer| transfer.outcome().is_some()) {
            return;
        }
        if is_send || !self.cancel() {
            let transfer = lock(&self.transfer).leave();
            self.station.adopt(transfer, is_send);
        }
    }
}

fn collect<'py>(
    station: &Arc<Station>,
    requests: &Bound<'py, PyAny>,
) -> PyResult<Vec<Bound<'py, Request>>> {
    let checked = requests.try_iter()?.map(|item| {
        let request = item?.cast_into::<Request>()?;
        request.get().check_owner(station).map(|()| request)
    });
    checked.collect()
}

pub fn wait_all(
    station: &Arc<Station>,
    requests: &Bound<'_, PyAny>,
    timeout: Option<Duration>,
) -> PyResult<Vec<Status>> {
    let (py, raw, mut pace) = (requests.py(), station.raw(), Pace::new(timeout));
    let requests = collect(station, requests)?;
    loop {
        let pending: Vec<_> = requests.iter().filter_map(|each| each.get().poll().err()).collect();
        if pending.is_empty() {
            let outcomes = requests.iter().filter_map(|each| each.get().poll().ok());
            return outcomes.map(|outcome| Ok(outcome?.into())).collect();
        }
        if pace.is_over() {
            return Err(exception(raw.timeout(format_args!("all of some requests"))));
        }
        // Whatever went wrong, the requests tell it next time round.
        _ = pace.slice(py, |slice| station.raw().wait_all(&pending, Some(slice)))?;
    }
}

pub fn wait_any(
    station: &Arc<Station>,
    requests: &Bound<'_, PyAny>,
    timeout: Option<Duration>,
) -> PyResult<Option<usize>> {
    let py = requests.py();
    let requests = collect(station, requests)?;
    let (mut indices, mut ids) = (Vec::new(), Vec::new());
    for (index, request) in requests.iter().enumerate().filter(|(_, each)| !each.get().has_result())
    {
        match request.get().poll() {
            Ok(_) => return Ok(Some(index)),
            Err(id) => (indices.push(index), ids.push(id)),
        };
    }
    if ids.is_empty() {
        return Ok(None);
    }
    resume(py, timeout, |slice| match station.raw().wait_any(&ids, slice) {
        // Another thread has taken a result.
        Err(error) if error.kind() == ErrorKind::StaleRequest => Ok(()),
        result => result.map(drop),
    })?;
    // An interruption must not hide which request has ended.
    py.check_signals()?;
    Ok(indices.into_iter().find(|&index| requests[index].get().poll().is_ok()))
}

pub fn drain(station: &Station) -> PyResult<Vec<u64>> {
    let (mut ids, mut batch) = (Vec::new(), [RequestId::from_bits(0); 256]);
    let count = station.endpoint.drain(&mut batch).map_err(exception)?;
    let orphans = station.orphan_ids();
    ids.extend(batch[..count].iter().filter(|id| !orphans.contains(id)).map(|id| id.to_bits()));
    station.reap(usize::MAX);
    let has_ended =
        |id| station.raw().await_ready(Awaited::Request(id), Duration::ZERO).unwrap_or(true);
    let mut relayed = lock(&station.relayed);
    ids.extend(relayed.extract_if(.., |(_, id)| id.is_none_or(has_ended)).map(|(id, _)| id));
    Ok(ids)
}
