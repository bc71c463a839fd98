//! Sending, receiving and waiting.

#![allow(unsafe_code)]

use std::time::Duration;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Endpoint, RecvBuffer, Request, SendBuffer};
use crate::error::{Error, ErrorKind, Refused, Result};
use crate::message::{Rank, Status, Tag};
use crate::op::{self, Outgoing, RequestId};

impl Endpoint {
    /// Sends a message, and returns once it needs no further call to arrive. A large one waits for
    /// its receive. After a timeout the peer gets all of it or none.
    #[inline]
    pub fn send<T: IntoBytes + Immutable>(
        &self,
        dest: Rank,
        tag: u64,
        data: &[T],
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.raw().send(Outgoing::new(dest, tag, data.as_bytes().into()), timeout)
    }

    /// Sends a message, and returns once a receive has it.
    pub fn ssend<T: IntoBytes + Immutable>(
        &self,
        dest: Rank,
        tag: u64,
        data: &[T],
        timeout: Option<Duration>,
    ) -> Result<()> {
        let mut message = Outgoing::new(dest, tag, data.as_bytes().into());
        message.synchronous = true;
        self.raw().send(message, timeout)
    }

    /// Sends a small message if that needs no waiting, and says whether it did. One that always
    /// would is refused as [`ErrorKind::Limit`].
    #[inline]
    pub fn try_send<T: IntoBytes + Immutable>(
        &self,
        dest: Rank,
        tag: u64,
        data: &[T],
    ) -> Result<bool> {
        self.raw().try_send(Outgoing::new(dest, tag, data.as_bytes().into()))
    }

    /// Receives a message from `source`, or [`ANY_SOURCE`](crate::ANY_SOURCE). After a timeout
    /// nothing has been consumed.
    #[inline]
    pub fn recv<T: FromBytes + IntoBytes>(
        &self,
        source: Rank,
        tag: impl Into<Tag>,
        buffer: &mut [T],
        timeout: Option<Duration>,
    ) -> Result<Status> {
        self.raw().recv(tag.into().sent_by(source), buffer.as_mut_bytes().into(), timeout)
    }

    /// Sends one message and receives another, so that neither waits for the other: ranks can
    /// all call it at once, as in a ring. It gives the status of the receive.
    ///
    /// After a timeout or a lost peer, nothing has been consumed, and `dest` gets all or none.
    #[expect(clippy::too_many_arguments, reason = "those of `send` and of `recv`")]
    pub fn sendrecv<S: IntoBytes + Immutable, R: FromBytes + IntoBytes>(
        &self,
        dest: Rank,
        send_tag: u64,
        data: &[S],
        source: Rank,
        recv_tag: impl Into<Tag>,
        buffer: &mut [R],
        timeout: Option<Duration>,
    ) -> Result<Status> {
        let message = Outgoing::new(dest, send_tag, data.as_bytes().into());
        let pattern = recv_tag.into().sent_by(source);
        self.raw().sendrecv(message, pattern, buffer.as_mut_bytes().into(), timeout)
    }

    /// Starts a send that owns its buffer. To borrow one, see [`scope`](Self::scope).
    #[inline]
    pub fn isend<B: SendBuffer + 'static>(
        &self,
        dest: Rank,
        tag: u64,
        buffer: B,
    ) -> Result<Request<'_, B>, Refused<B>> {
        // SAFETY: a `'static` buffer that is forgotten lasts for ever.
        unsafe { Request::send(self.raw(), dest, tag, false, buffer) }
    }

    /// Starts a send that ends only once a receive has the message.
    pub fn issend<B: SendBuffer + 'static>(
        &self,
        dest: Rank,
        tag: u64,
        buffer: B,
    ) -> Result<Request<'_, B>, Refused<B>> {
        // SAFETY: a `'static` buffer that is forgotten lasts for ever.
        unsafe { Request::send(self.raw(), dest, tag, true, buffer) }
    }

    /// Starts a receive that owns its buffer.
    #[inline]
    pub fn irecv<B: RecvBuffer + 'static>(
        &self,
        source: Rank,
        tag: impl Into<Tag>,
        buffer: B,
    ) -> Result<Request<'_, B>, Refused<B>> {
        let (raw, pattern) = (self.raw(), tag.into().sent_by(source));
        // SAFETY: a `'static` buffer that is forgotten lasts for ever.
        unsafe { Request::receive(raw, pattern, None, buffer) }
    }

    /// Waits for every request, and gives the first failure, if any. Each keeps its own result.
    pub fn wait_all<B>(
        &self,
        requests: &mut [Request<'_, B>],
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.check_ownership(requests)?;
        self.raw().wait_all(requests.iter().map(Request::pending_id), timeout)?;
        let failures = requests.iter_mut().filter_map(|request| request.collect());
        failures.reduce(|first, _| first).map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Waits for one of the requests that have no result yet, and gives its index; `None` if all
    /// have one. The request then has its result.
    pub fn wait_any<B>(
        &self,
        requests: &mut [Request<'_, B>],
        timeout: Option<Duration>,
    ) -> Result<Option<usize>> {
        self.check_ownership(requests)?;
        let ids = requests.iter().map(Request::pending_id);
        if ids.clone().all(|id| id.to_bits() == 0) {
            return Ok(None);
        }
        // SAFETY: the iterator only reads the requests.
        let index = unsafe { self.raw().wait_any(ids, timeout) }?;
        requests[index].collect();
        Ok(Some(index))
    }

    /// Makes a round of progress, then names requests that have ended and whose results have not
    /// been asked for, oldest first and each once. Gives how many it wrote to `ended`.
    pub fn drain(&self, ended: &mut [RequestId]) -> Result<usize> {
        self.lock.with(|driver| {
            driver.progress();
            driver.dispatch();
            let next = std::iter::from_fn(|| driver.engine.next_completion());
            Ok(ended.iter_mut().zip(next).map(|(place, id)| *place = id).count())
        })
    }

    /// Does a bounded amount of work, and says whether there was any.
    #[inline]
    pub fn progress(&self) -> Result<bool> {
        self.lock.with(|driver| Ok(driver.progress()))
    }

    /// Waits until every rank of the job has called this. After a timeout, calling it again goes
    /// on with the same barrier. One thread at a time may call it.
    pub fn barrier(&self, timeout: Option<Duration>) -> Result<()> {
        self.raw().run(&mut op::barrier(), timeout)
    }

    fn check_ownership<B>(&self, requests: &[Request<'_, B>]) -> Result<()> {
        if requests.iter().all(|request| request.belongs_to(self.raw())) {
            return Ok(());
        }
        let words = "a request belongs to another endpoint; wait for it there";
        Err(Error::new(ErrorKind::InvalidArgument, words))
    }
}
