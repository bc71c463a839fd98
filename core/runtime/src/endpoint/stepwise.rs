//! The parts of blocking calls, for bindings that must get control back while they wait: to run
//! signal handlers, or an event loop.

use std::fmt;
use std::time::Duration;

use spinwire_engine::{ANY_SOURCE, Departure};

use super::raw::{Closing, Destination, Outgoing, Pattern, Raw, RequestId};
use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::message::Status;

/// Something to wait for without taking it. It is ready when taking it would not wait, even if
/// that would fail. A loss is reported only once to any source, so there it is the wait's error.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Awaited {
    /// The end of an operation.
    Request(RequestId),
    /// A message to probe or claim.
    Message(Pattern),
    /// A peer event.
    PeerEvent,
}

/// An index into a list of [`Awaited`], and how the wait for it has ended.
type Ready = (usize, Result<()>);

impl Raw<'_> {
    /// Sends a message if that needs no waiting and cannot fail, and says whether it did.
    #[inline]
    pub fn send_promptly(self, message: Outgoing<'_>) -> bool {
        let Ok(mut access) = self.0.enter() else { return false };
        let driver = &mut *access;
        driver.send_fast(&message).is_some() || {
            let is_sent = driver.engine.try_send(&mut driver.router, message) == Ok(true);
            driver.poll_sockets_if_due();
            is_sent
        }
    }

    /// Receives a message if it comes within microseconds and needs no request. Otherwise it
    /// changes nothing.
    #[inline]
    pub fn recv_promptly(self, pattern: Pattern, mut buffer: Destination<'_>) -> Option<Status> {
        self.0.enter().ok()?.receive_fast(&pattern, &mut buffer, true).map(Status::of)
    }

    /// [`isend`](Self::isend) for a request that `drain` is not to name.
    pub fn isend_unreported(self, message: Outgoing<'static>) -> Result<RequestId> {
        self.0.with_buffer(|access| access.start_send(message, false))
    }

    /// [`irecv`](Self::irecv) for a request that `drain` is not to name.
    pub fn irecv_unreported(
        self,
        pattern: Pattern,
        buffer: Destination<'static>,
    ) -> Result<RequestId> {
        self.0.with_buffer(|access| access.start_receive(pattern, buffer, false))
    }

    /// [`irecv_claimed`](Self::irecv_claimed) for a request that `drain` is not to name.
    pub fn irecv_claimed_unreported(
        self,
        claim: RequestId,
        buffer: Destination<'static>,
    ) -> Result<()> {
        self.0.with_buffer(|access| access.start_claimed(claim, buffer, false))
    }

    /// Waits until something is ready, and says whether it is.
    pub fn await_ready(self, awaited: Awaited, timeout: Duration) -> Result<bool> {
        let ready = self.0.enter()?.wait(Some(timeout), |driver| driver.readiness(awaited))?;
        ready.transpose().map(|ready| ready.is_some())
    }

    /// One turn of an event loop: makes progress, and gives the indices of what is ready. With
    /// none it arms the descriptor, where no other thread can come between. `None` means that it
    /// is safe to sleep.
    pub fn ready_or_arm(self, awaited: &[Awaited]) -> Result<Option<Vec<Ready>>> {
        let mut access = self.0.enter()?;
        access.progress();
        let indexed = awaited.iter().enumerate();
        let ready: Vec<_> =
            indexed.filter_map(|(index, &each)| Some((index, access.readiness(each)?))).collect();
        Ok((!ready.is_empty() || !access.arm()).then_some(ready))
    }

    /// The error of a call that has timed out waiting for `awaited`.
    pub fn timeout(self, awaited: fmt::Arguments<'_>) -> Error {
        // Formatting may run the caller's code, which must not happen under the lock.
        let awaited = awaited.to_string();
        self.0
            .enter()
            .map_or_else(Error::from, |mut access| access.timeout(format_args!("{awaited}")))
    }

    /// Whether [`give_up`](Self::give_up) would first let this receive get further.
    pub fn wants_overtime(self, id: RequestId) -> bool {
        self.0.enter().is_ok_and(|driver| driver.engine.overtime(id).is_some())
    }

    /// Whether the endpoint is neither closed nor inherited.
    pub fn is_open(self) -> bool {
        self.0.enter().is_ok()
    }

    /// The part of closing, or of aborting, that does not wait. `None` if it has been done.
    pub fn begin_close(self, aborts: bool) -> Option<Closing> {
        self.0.begin_close(if aborts { Departure::Lost } else { Departure::Closed })
    }
}

impl Driver {
    #[inline]
    fn readiness(&mut self, awaited: Awaited) -> Option<Result<()>> {
        match awaited {
            Awaited::Request(id) => (self.engine.result(id) != Ok(None)).then_some(Ok(())),
            Awaited::Message(pattern) => match self.probe(pattern).transpose()? {
                Err(loss) if pattern.source() == ANY_SOURCE => Some(Err(loss)),
                _ => Some(Ok(())),
            },
            Awaited::PeerEvent => self.router.peers.has_event().then_some(Ok(())),
        }
    }
}
