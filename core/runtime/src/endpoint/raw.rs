//! The API in terms of byte spans and request numbers, for bindings. The safe API is built on it.
//!
//! A buffer of a call that does not block must outlive the operation, which is what the `unsafe`
//! constructors of a `'static` [`Source`] or [`Destination`] promise. An operation has ended once
//! its result has been taken or the endpoint has closed.

use std::time::Duration;

use spinwire_engine::{ANY_SOURCE, Refusal, SHORT_PAYLOAD};
pub use spinwire_engine::{
    Completion, Destination, Envelope, Outcome, Outgoing, Pattern, RequestId, Source,
};

use super::gate::{Access, Gate};
pub use super::grace::Grace;
pub use super::loans::Arriving;
pub use super::registered::Registration;
pub use super::stepwise::Awaited;
pub use crate::driver::Closing;
use crate::driver::Driver;
use crate::error::{Error, ErrorKind, Result};
pub use crate::loans::Loaned;
use crate::message::{FOREVER, Rank, Status};
use crate::peers::Address;
pub use crate::sys::{at_exit, warn};

/// How long overtime waits for further bytes. It doubles whenever that was too little.
const SHORTEST_STALL: Duration = Duration::from_millis(20);
const MOST_DOUBLINGS: u32 = 7;

/// Stands for no request in a list of them.
const NO_REQUEST: RequestId = RequestId::from_bits(0);

/// An [`Endpoint`](crate::Endpoint), for bindings.
#[derive(Clone, Copy)]
pub struct Raw<'a>(pub(super) &'a Gate);

/// The code that is inlined into callers is for these alone, which keeps it free of calls.
#[inline(always)]
fn if_short<'m, 'a>(message: &'m Outgoing<'a>) -> Option<&'m Outgoing<'a>> {
    (message.payload.len() <= SHORT_PAYLOAD).then_some(message)
}

impl Raw<'_> {
    /// Sends a message, and returns once its buffer is free.
    #[inline(always)]
    pub fn send(self, message: Outgoing<'_>, timeout: Option<Duration>) -> Result<()> {
        match self.0.if_open(
            #[inline(always)]
            |driver| driver.send_fast(if_short(&message)?),
        ) {
            Some(()) => Ok(()),
            None => self.send_in_general(message, timeout),
        }
    }

    #[inline(never)]
    fn send_in_general(self, message: Outgoing<'_>, timeout: Option<Duration>) -> Result<()> {
        if self.0.if_open(|driver| driver.send_fast(&message)).is_some() {
            return Ok(());
        }
        self.send_by_any_means(message, timeout)
    }

    #[inline(never)]
    fn send_by_any_means(self, message: Outgoing<'_>, timeout: Option<Duration>) -> Result<()> {
        self.0.with_buffer(|access| {
            let Driver { engine, router, .. } = &mut **access;
            let queues =
                engine.peer_id(message.dest).is_some_and(|peer| router.prefers_queueing(peer));
            if !queues && engine.try_send(router, message) == Ok(true) {
                // A program that only sends must still let peers connect.
                access.poll_sockets_if_due();
                return Ok(());
            }
            access.send_slowly(message, timeout)
        })
    }

    /// Sends a message if that needs no waiting, and says whether it did.
    #[inline(always)]
    pub fn try_send(self, message: Outgoing<'_>) -> Result<bool> {
        let driver = &mut *self.0.enter()?;
        if driver.engine.try_send(&mut driver.router, message) == Ok(true) {
            return Ok(true);
        }
        driver.progress();
        let sent = driver.engine.try_send(&mut driver.router, message);
        sent.map_err(|refusal| driver.refusal(refusal, message.dest))
    }

    /// Receives a message.
    #[inline(always)]
    pub fn recv(
        self,
        pattern: Pattern,
        mut buffer: Destination<'_>,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        let may_spin = timeout != Some(Duration::ZERO);
        match self.0.if_open(
            #[inline(always)]
            |driver| driver.receive_fast(&pattern, &mut buffer, may_spin),
        ) {
            Some(envelope) => Ok(Status::of(envelope)),
            None => self.recv_in_general(pattern, buffer, timeout),
        }
    }

    #[inline(never)]
    fn recv_in_general(
        self,
        pattern: Pattern,
        buffer: Destination<'_>,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        // SAFETY: `finish` returns only once the operation has ended, and a panic ends all.
        let buffer = unsafe { Destination::from_raw(buffer.as_ptr(), buffer.len()) };
        self.0.with_buffer(|access| {
            let id = access.start_receive(pattern, buffer, false)?;
            access.finish_receive(id, pattern, timeout)
        })
    }

    /// Starts a send.
    #[inline(always)]
    pub fn isend(self, message: Outgoing<'static>) -> Result<RequestId> {
        match self.0.if_open(
            #[inline(always)]
            |driver| driver.start_send_fast(if_short(&message)?),
        ) {
            Some(id) => Ok(id),
            None => self.isend_in_general(message),
        }
    }

    #[inline(never)]
    fn isend_in_general(self, message: Outgoing<'static>) -> Result<RequestId> {
        match self.0.if_open(|driver| driver.start_send_fast(&message)) {
            Some(id) => Ok(id),
            None => self.0.with_buffer(|access| access.start_send(message, true)),
        }
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn irecv(self, pattern: Pattern, mut buffer: Destination<'static>) -> Result<RequestId> {
        match self.0.if_open(
            #[inline(always)]
            |driver| driver.engine.post_if_ready(pattern, &mut buffer),
        ) {
            Some(id) => Ok(id),
            None => self.irecv_in_general(pattern, buffer),
        }
    }

    #[inline(never)]
    fn irecv_in_general(self, pattern: Pattern, buffer: Destination<'static>) -> Result<RequestId> {
        self.0.with_buffer(|access| access.start_receive(pattern, buffer, true))
    }

    /// The result of an operation if it has ended, which frees its request. Makes no progress.
    #[inline(always)]
    pub fn take(self, id: RequestId) -> Result<Option<Status>> {
        match self.take_if_done(id) {
            Some(status) => Ok(Some(status)),
            None => self.take_in_general(id),
        }
    }

    #[inline(always)]
    fn take_if_done(self, id: RequestId) -> Option<Status> {
        self.0
            .if_open(
                #[inline(always)]
                |driver| driver.engine.take_if_done(id),
            )
            .map(Status::of)
    }

    #[inline(never)]
    fn take_in_general(self, id: RequestId) -> Result<Option<Status>> {
        self.0.enter()?.take(id)
    }

    /// Like [`take`](Self::take), after a round of progress if the operation is pending.
    #[inline(always)]
    pub fn test(self, id: RequestId) -> Result<Option<Status>> {
        match self.take_if_done(id) {
            Some(status) => Ok(Some(status)),
            None => self.test_in_general(id),
        }
    }

    #[inline(never)]
    fn test_in_general(self, id: RequestId) -> Result<Option<Status>> {
        let mut access = self.0.enter()?;
        if access.engine.result(id) == Ok(None) {
            access.progress();
        }
        access.take(id)
    }

    /// Waits for an operation's result. A timeout leaves it pending.
    #[inline(always)]
    pub fn wait(self, id: RequestId, timeout: Option<Duration>) -> Result<Status> {
        match self.take_if_done(id) {
            Some(status) => Ok(status),
            None => self.wait_in_general(id, timeout),
        }
    }

    #[inline(never)]
    fn wait_in_general(self, id: RequestId, timeout: Option<Duration>) -> Result<Status> {
        let mut access = self.0.enter()?;
        match access.await_result(id, timeout)? {
            Some(completion) => access.conclude(completion),
            None => Err(access.timeout_of(timeout, "a request")),
        }
    }

    /// Waits until every operation has ended, and takes no result. Numbers of 0 are skipped.
    pub fn wait_all(self, ids: &[RequestId], timeout: Option<Duration>) -> Result<()> {
        self.wait_for_each(ids.iter().copied(), timeout)
    }

    /// [`wait_all`](Self::wait_all) for numbers that do not lie side by side.
    ///
    /// # Safety
    /// `ids` must not use this endpoint.
    pub unsafe fn wait_all_among(
        self,
        ids: impl Iterator<Item = RequestId>,
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.wait_for_each(ids, timeout)
    }

    /// `ids` must run none of the user's code.
    #[inline(always)]
    pub(super) fn wait_for_each(
        self,
        ids: impl Iterator<Item = RequestId>,
        timeout: Option<Duration>,
    ) -> Result<()> {
        let mut access = self.0.enter()?;
        let mut ids = ids.filter(|&id| id != NO_REQUEST).peekable();
        let ended = access.wait(timeout, |driver| {
            while let Some(&id) = ids.peek() {
                match driver.engine.result(id) {
                    Ok(None) => return None,
                    Ok(Some(_)) => ids.next(),
                    Err(_) => return Some(Err(ErrorKind::StaleRequest.into())),
                };
            }
            Some(Ok(()))
        })?;
        ended.unwrap_or_else(|| Err(access.timeout_of(timeout, "all of some requests")))
    }

    /// Waits until an operation has ended, gives its index, and takes no result. Numbers of 0 are
    /// skipped.
    pub fn wait_any(self, ids: &[RequestId], timeout: Option<Duration>) -> Result<usize> {
        self.wait_for_one(ids.iter().copied(), timeout)
    }

    /// [`wait_any`](Self::wait_any) for numbers that do not lie side by side.
    ///
    /// # Safety
    /// `ids` must not use this endpoint.
    pub unsafe fn wait_any_among(
        self,
        ids: impl Iterator<Item = RequestId> + Clone,
        timeout: Option<Duration>,
    ) -> Result<usize> {
        self.wait_for_one(ids, timeout)
    }

    /// `ids` must run none of the user's code.
    pub(super) fn wait_for_one(
        self,
        ids: impl Iterator<Item = RequestId> + Clone,
        timeout: Option<Duration>,
    ) -> Result<usize> {
        let mut access = self.0.enter()?;
        let ids = ids.enumerate().filter(|&(_, id)| id != NO_REQUEST);
        if ids.clone().next().is_none() {
            let words = "wait_any was given no open request; pass at least one";
            return Err(Error::new(ErrorKind::InvalidArgument, words));
        }
        let mut scanned_at = None;
        let ended = access.wait(timeout, |driver| {
            let ended = driver.engine.operations_ended();
            if scanned_at.replace(ended) == Some(ended) {
                return None;
            }
            ids.clone().find_map(|(index, id)| match driver.engine.result(id) {
                Ok(result) => result.map(|_| Ok(index)),
                Err(_) => Some(Err(ErrorKind::StaleRequest.into())),
            })
        })?;
        ended.unwrap_or_else(|| Err(access.timeout_of(timeout, "any of some requests")))
    }

    /// Cancels an operation if it has had no effect, and says whether it has now ended, cancelled
    /// or not. Its result is still to be taken.
    pub fn cancel(self, id: RequestId) -> Result<bool> {
        let driver = &mut *self.0.enter()?;
        driver.engine.cancel(&mut driver.router, id).map_err(|_| ErrorKind::StaleRequest.into())
    }

    /// Does what a blocking call does at its deadline, and frees the request: a send is withdrawn,
    /// and a receive backs out or, if it is too far along, finishes.
    pub fn give_up(self, id: RequestId) -> Result<Status> {
        self.0.with_buffer(|access| {
            access.allow_overtime(id)?;
            access.give_up(id, |driver| driver.timeout(format_args!("a request")))
        })
    }

    /// [`give_up`](Self::give_up) for an operation whose result nobody wants.
    pub fn abandon(self, id: RequestId) {
        _ = self.0.with_buffer(|access| access.give_up(id, |_| ErrorKind::Timeout.into()));
    }

    /// Waits for a message, and describes it without receiving it.
    pub fn probe(self, pattern: Pattern, timeout: Option<Duration>) -> Result<Status> {
        let mut access = self.0.enter()?;
        let found = access.wait(timeout, |driver| driver.probe(pattern).transpose())?;
        found.unwrap_or_else(|| Err(access.timeout(format_args!("a message with {pattern}"))))
    }

    /// Describes the message that a receive would get now, if any.
    pub fn try_probe(self, pattern: Pattern) -> Result<Option<Status>> {
        let driver = &mut *self.0.enter()?;
        driver.progress();
        driver.probe(pattern)
    }

    /// Like [`probe`](Self::probe), but sets the message aside, to be received or discarded under
    /// the request that is given.
    pub fn claim(self, pattern: Pattern, timeout: Option<Duration>) -> Result<(Status, RequestId)> {
        let mut access = self.0.enter()?;
        let found = access.wait(timeout, |driver| driver.claim(pattern).transpose())?;
        found.unwrap_or_else(|| Err(access.timeout(format_args!("a message with {pattern}"))))
    }

    /// [`claim`](Self::claim) without waiting.
    pub fn try_claim(self, pattern: Pattern) -> Result<Option<(Status, RequestId)>> {
        let driver = &mut *self.0.enter()?;
        driver.progress();
        driver.claim(pattern)
    }

    /// Starts receiving a claimed message, under the same request.
    pub fn irecv_claimed(self, claim: RequestId, buffer: Destination<'static>) -> Result<()> {
        self.0.with_buffer(|access| access.start_claimed(claim, buffer, true))
    }

    /// Receives a claimed message.
    pub fn recv_claimed(self, claim: RequestId, buffer: Destination<'_>) -> Result<Status> {
        // SAFETY: `finish` returns only once the operation has ended, and a panic ends all.
        let buffer = unsafe { Destination::from_raw(buffer.as_ptr(), buffer.len()) };
        self.0.with_buffer(|access| {
            access.start_claimed(claim, buffer, false)?;
            access.finish(claim, FOREVER, |_| ErrorKind::Timeout.into())
        })
    }

    /// Throws a claimed message away. Its send ends as delivered.
    pub fn discard(self, claim: RequestId) -> Result<()> {
        let driver = &mut *self.0.enter()?;
        driver.engine.discard(&mut driver.router, claim).map_err(|_| ErrorKind::StaleRequest.into())
    }

    /// Gives an address a rank, like [`connect`](crate::Endpoint::connect), but leaves making the
    /// link to its first use.
    pub fn add_peer(self, address: &Address) -> Result<Rank> {
        self.0.enter()?.add_peer(address, true).map(|(rank, _)| rank)
    }
}

impl Driver {
    #[inline(always)]
    pub(super) fn start_send(
        &mut self,
        message: Outgoing<'static>,
        reported: bool,
    ) -> Result<RequestId> {
        let started = self.engine.send(&mut self.router, message, reported);
        started.map_err(|refusal| self.refusal(refusal, message.dest))
    }

    #[inline(always)]
    pub(super) fn start_receive(
        &mut self,
        pattern: Pattern,
        buffer: Destination<'static>,
        reported: bool,
    ) -> Result<RequestId> {
        let started = self.engine.receive(&mut self.router, pattern, buffer, reported);
        started.map_err(|refusal| self.refusal(refusal, pattern.source()))
    }

    pub(super) fn start_claimed(
        &mut self,
        claim: RequestId,
        buffer: Destination<'static>,
        reported: bool,
    ) -> Result<()> {
        let started = self.engine.receive_claimed(&mut self.router, claim, buffer, reported);
        started.map_err(|refusal| self.refusal(refusal, ANY_SOURCE))
    }

    #[inline(always)]
    fn take(&mut self, id: RequestId) -> Result<Option<Status>> {
        let ended = self.engine.take_result(id).map_err(|_| ErrorKind::StaleRequest)?;
        ended.map(|completion| self.conclude(completion)).transpose()
    }

    pub(super) fn probe(&mut self, pattern: Pattern) -> Result<Option<Status>> {
        match self.engine.probe(&mut self.router, pattern) {
            Ok(found) => found.map(|found| self.conclude(found)).transpose(),
            Err(refusal) => Err(self.refusal(refusal, pattern.source())),
        }
    }

    fn claim(&mut self, pattern: Pattern) -> Result<Option<(Status, RequestId)>> {
        match self.engine.claim(&mut self.router, pattern) {
            Ok(Some((found, id))) => Ok(Some(self.conclude(found)?).zip(id)),
            Ok(None) => Ok(None),
            Err(refusal) => Err(self.refusal(refusal, pattern.source())),
        }
    }

    /// Polling with no time to wait is no occasion for listing the backlog.
    fn timeout_of(&mut self, timeout: Option<Duration>, awaited: &str) -> Error {
        match timeout {
            Some(Duration::ZERO) => ErrorKind::Timeout.into(),
            _ => self.timeout(format_args!("{awaited}")),
        }
    }
}

impl Access<'_> {
    /// Call it within [`Gate::with_buffer`].
    #[inline(never)]
    fn send_slowly(&mut self, message: Outgoing<'_>, timeout: Option<Duration>) -> Result<()> {
        let Outgoing { dest, tag, payload, .. } = message;
        // SAFETY: `finish` returns only once the operation has ended, and a panic ends all.
        let mut lasting =
            Outgoing::new(dest, tag, unsafe { Source::from_raw(payload.as_ptr(), payload.len()) });
        (lasting.immediate, lasting.channel) = (message.immediate, message.channel);
        (lasting.has_immediate, lasting.synchronous) = (message.has_immediate, message.synchronous);
        let id = self.start_send(lasting, false)?;
        self.finish_send(id, dest, tag, timeout)
    }

    pub(super) fn finish_send(
        &mut self,
        id: RequestId,
        dest: Rank,
        tag: u64,
        timeout: Option<Duration>,
    ) -> Result<()> {
        let late = |driver: &mut Driver| {
            driver.timeout(format_args!("rank {dest} to take a message with tag {tag}"))
        };
        self.finish(id, timeout, late).map(drop)
    }

    #[inline(always)]
    pub(super) fn finish_receive(
        &mut self,
        id: RequestId,
        pattern: Pattern,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        self.finish(id, timeout, move |driver| {
            driver.timeout(format_args!("a message with {pattern}"))
        })
    }

    #[inline(always)]
    fn await_result(
        &mut self,
        id: RequestId,
        timeout: Option<Duration>,
    ) -> Result<Option<Completion>, ErrorKind> {
        let ended = self.wait(
            timeout,
            #[inline(always)]
            |driver| driver.engine.take_result(id).transpose(),
        )?;
        ended.transpose().map_err(|_: Refusal| ErrorKind::StaleRequest)
    }

    /// Sees an operation to its end, backing out at the deadline.
    #[inline(always)]
    fn finish(
        &mut self,
        id: RequestId,
        timeout: Option<Duration>,
        late: impl FnOnce(&mut Driver) -> Error,
    ) -> Result<Status> {
        match self.await_result(id, timeout)? {
            Some(completion) => self.conclude(completion),
            None => self.allow_overtime(id).and_then(|()| self.give_up(id, late)),
        }
    }

    /// Lets a receive that is being retried get further than the last, while bytes keep coming.
    #[cold]
    fn allow_overtime(&mut self, id: RequestId) -> Result<()> {
        while let Some(before) = self.engine.overtime(id) {
            let stall = SHORTEST_STALL * (1 << before.setbacks.min(MOST_DOUBLINGS));
            let has_moved =
                |driver: &mut Driver| (driver.engine.overtime(id) != Some(before)).then_some(());
            if self.wait(Some(stall), has_moved)?.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// `late` words the timeout, while the operation is still in the backlog.
    #[cold]
    fn give_up(
        &mut self,
        id: RequestId,
        late: impl FnOnce(&mut Driver) -> Error,
    ) -> Result<Status> {
        let late = (self.engine.result(id) == Ok(None)).then(|| late(self));
        let completion = self.await_backing_out(id)?;
        match (self.conclude(completion), late) {
            (Err(error), Some(late)) if error.kind() == ErrorKind::Timeout => {
                Err(late.with_status(Status::of(completion.envelope)))
            }
            (result, _) => result,
        }
    }

    #[inline(never)]
    fn await_backing_out(&mut self, id: RequestId) -> Result<Completion, ErrorKind> {
        // A receive whose message is withdrawn meanwhile is posted again, so one try is not enough.
        let ended = self.wait(FOREVER, |driver| {
            driver.back_out(id).then(|| driver.engine.take_result(id).ok().flatten())
        })?;
        ended.flatten().ok_or(ErrorKind::StaleRequest)
    }
}
