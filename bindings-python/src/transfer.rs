//! One send or receive, tied to its buffer.

use pyo3::prelude::*;
use spinwire::raw::{Outgoing, Raw, RequestId, Source};
use spinwire::{ErrorKind, Rank, Status};

use crate::arguments::Channel;
use crate::buffer::Buffer;
use crate::failure::{Failure, Outcome, exception};
use crate::station::Station;

/// If it is dropped while the engine can still reach its buffer, it leaks that.
pub struct Transfer {
    state: State,
    buffer: Option<Buffer>,
}

enum State {
    InEngine(RequestId),
    /// It is to get a copy of a message that an earlier receive put back.
    Relaying(Box<Transfer>),
    Ended(Outcome),
}

/// Everything about an outgoing message but its bytes.
#[derive(Clone, Copy)]
pub struct Label {
    pub dest: Rank,
    pub tag: u64,
    pub channel: Channel,
    pub immediate: u32,
    pub synchronous: bool,
}

impl Label {
    #[inline]
    pub fn new(dest: Rank, tag: u64) -> Self {
        Self { dest, tag, channel: Channel::Bytes, immediate: 0, synchronous: false }
    }

    pub fn synchronous(self) -> Self {
        Self { synchronous: true, ..self }
    }

    #[inline]
    pub fn with(self, bytes: Source<'_>) -> Outgoing<'_> {
        let mut message = Outgoing::new(self.dest, self.tag, bytes);
        (message.channel, message.immediate) = (self.channel as u8, self.immediate);
        message.synchronous = self.synchronous;
        message
    }

    /// # Safety
    /// `buffer` must outlive every use of the result.
    #[inline]
    pub unsafe fn on(self, buffer: &Buffer) -> Outgoing<'static> {
        let bytes = buffer.bytes();
        // SAFETY: the caller keeps the buffer.
        self.with(unsafe { Source::from_raw(bytes.as_ptr(), bytes.len()) })
    }
}

impl Transfer {
    /// The operation `id` has been started on `buffer`.
    #[inline]
    pub fn started(id: RequestId, buffer: Buffer) -> Self {
        Self { state: State::InEngine(id), buffer: Some(buffer) }
    }

    /// Starts receiving a claimed message into a writable buffer.
    pub fn of_claim(station: &Station, claim: RequestId, buffer: Buffer) -> PyResult<Self> {
        // SAFETY: the transfer keeps the buffer, which is writable.
        let started =
            station.raw().irecv_claimed_unreported(claim, unsafe { buffer.destination() });
        started.map(|()| Self::started(claim, buffer)).map_err(exception)
    }

    /// The operation `id` is sending a loan, which the pool keeps for it.
    pub fn of_loan(id: RequestId) -> Self {
        Self { state: State::InEngine(id), buffer: None }
    }

    pub fn done(status: Status, buffer: Buffer) -> Self {
        Self { state: State::Ended(Ok(status)), buffer: Some(buffer) }
    }

    pub fn relaying(from: Self, buffer: Buffer) -> Self {
        Self { state: State::Relaying(Box::new(from)), buffer: Some(buffer) }
    }

    /// The operation that it waits for, if any.
    #[inline]
    pub fn pending(&self) -> Option<RequestId> {
        match &self.state {
            State::InEngine(id) => Some(*id),
            State::Relaying(from) => from.pending(),
            State::Ended(_) => None,
        }
    }

    /// The outcome that [`Self::poll`] has found.
    #[inline]
    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.state {
            State::Ended(outcome) => Some(outcome),
            _ => None,
        }
    }

    /// Looks for the outcome. It makes no progress, and runs no Python code.
    #[inline]
    pub fn poll(&mut self, raw: Raw<'_>) -> Option<&Outcome> {
        match &mut self.state {
            State::InEngine(id) => {
                self.state = State::Ended(raw.take(*id).transpose()?.map_err(Failure::from));
            }
            State::Relaying(from) => {
                let outcome = from.poll(raw)?.clone();
                let buffer = self.buffer.as_ref().expect("a pending transfer has its buffer");
                self.state = State::Ended(outcome.and_then(|status| relay(status, from, buffer)));
            }
            State::Ended(_) => {}
        }
        self.outcome()
    }

    /// Cancels it if it has had no effect, and says whether it has now ended.
    pub fn cancel(&mut self, raw: Raw<'_>) -> bool {
        if let State::InEngine(id) = self.state {
            _ = raw.cancel(id);
        }
        self.poll(raw).is_some()
    }

    /// Ends it. A receive that is too far along finishes, which may wait for its sender.
    pub fn stop(&mut self, py: Python<'_>, station: &Station) {
        if !self.cancel(station.raw()) {
            self.time_out(py, station);
        }
    }

    /// [`Self::stop`] at a deadline, where a receive that is being retried may take overtime.
    pub fn time_out(&mut self, py: Python<'_>, station: &Station) {
        if let State::InEngine(id) = self.state {
            let ended = py.detach(|| station.raw().give_up(id).map_err(Failure::from));
            self.state = State::Ended(ended);
        }
    }

    /// Undoes [`Self::relaying`] if nothing has been copied, and leaves this one cancelled.
    pub fn take_relayed(&mut self) -> Option<Self> {
        if !matches!(self.state, State::Relaying(_)) {
            return None;
        }
        match std::mem::replace(&mut self.state, cancelled()) {
            State::Relaying(from) => Some(*from),
            _ => None,
        }
    }

    /// Moves it out, for an owner that is being dropped.
    pub fn leave(&mut self) -> Self {
        let state = std::mem::replace(&mut self.state, cancelled());
        Self { state, buffer: self.buffer.take() }
    }

    pub fn buffer(&self) -> &Buffer {
        self.buffer.as_ref().expect("the buffer is used only until it is taken")
    }

    /// The buffer, once, if the transfer has ended.
    #[inline]
    pub fn take_buffer(&mut self) -> Option<Buffer> {
        self.outcome()?;
        self.buffer.take()
    }
}

fn cancelled() -> State {
    State::Ended(Err(spinwire::Error::from(ErrorKind::Cancelled).into()))
}

#[cold]
fn relay(status: Status, from: &Transfer, buffer: &Buffer) -> Outcome {
    // SAFETY: a receive's buffer is writable, and the other is one that we made, so they are apart.
    // Of that one, only what has arrived is initialised.
    unsafe { buffer.destination() }.fill(from.buffer().bytes().take(status.len));
    if status.len <= buffer.len() {
        return Ok(status);
    }
    let kind = ErrorKind::Truncated;
    Err(Failure { kind, words: kind.describe().into(), status: Some(status) })
}

impl Drop for Transfer {
    #[inline]
    fn drop(&mut self) {
        if matches!(self.state, State::InEngine(_)) {
            std::mem::forget(self.buffer.take());
        }
    }
}
