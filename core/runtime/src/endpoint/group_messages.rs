//! Messages within a group.
#![allow(unsafe_code)]

use std::time::Duration;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{AsyncEndpoint, AsyncGroup, Group, RecvBuffer, Request, ScopedGroup, SendBuffer};
use crate::arrays::{Array, ArrayMut};
use crate::error::{Refused, Result};
use crate::message::{Rank, Status, Tag};
use crate::op::{Outgoing, Search, Source};
use crate::views::Layout;

/// These are the [`Endpoint`](crate::Endpoint)'s calls, with the group's ranks and tags of 32 bits. Its
/// messages match no receive of the endpoint or of another group. A receive from any source fails
/// while a member is dead and no message matches.
impl<'a> Group<'a> {
    /// Sends a message to a member.
    pub fn send(
        &self,
        dest: Rank,
        tag: u64,
        data: impl Array,
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.raw.send_layout(self.message(dest, tag)?, data.layout(), timeout)
    }

    /// Receives a message from a member, or from any.
    pub fn recv(
        &self,
        source: Rank,
        tag: impl Into<Tag>,
        mut buffer: impl ArrayMut,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        self.raw.recv_layout(self.joined.pattern(source, tag.into())?, buffer.layout_mut(), timeout)
    }

    /// Sends one message and receives another, so that neither waits for the other.
    #[expect(clippy::too_many_arguments, reason = "those of `send` and of `recv`")]
    pub fn sendrecv(
        &self,
        dest: Rank,
        send_tag: u64,
        data: impl Array,
        source: Rank,
        recv_tag: impl Into<Tag>,
        mut buffer: impl ArrayMut,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        let (message, pattern) =
            (self.message(dest, send_tag)?, self.joined.pattern(source, recv_tag.into())?);
        self.raw.sendrecv_layout((message, data.layout()), pattern, buffer.layout_mut(), timeout)
    }

    /// The same between two parts of one array.
    #[expect(clippy::too_many_arguments, reason = "those of `send` and of `recv`")]
    pub fn sendrecv_within<T: FromBytes + IntoBytes + Immutable>(
        &self,
        array: &mut [T],
        dest: Rank,
        send_tag: u64,
        sent: &Layout<T>,
        source: Rank,
        recv_tag: impl Into<Tag>,
        received: &Layout<T>,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        let (message, pattern) =
            (self.message(dest, send_tag)?, self.joined.pattern(source, recv_tag.into())?);
        let [data, room] = Layout::both_of([sent, received], array)?;
        self.raw.sendrecv_layout((message, data), pattern, room, timeout)
    }

    /// Waits for a message, and describes it without receiving it.
    pub fn probe(
        &self,
        source: Rank,
        tag: impl Into<Tag>,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        let mut probe = Search::probe(self.raw, self.joined.pattern(source, tag.into())?);
        self.raw.run(&mut probe, timeout).map(|(status, _)| status)
    }

    /// Starts a send.
    pub fn isend<B: SendBuffer + 'static>(
        &self,
        dest: Rank,
        tag: u64,
        buffer: B,
    ) -> Result<Request<'a, B>, Refused<B>> {
        // SAFETY: a `'static` buffer that is leaked lasts for ever.
        unsafe { self.start_send(dest, tag, buffer) }
    }

    /// Starts a receive.
    pub fn irecv<B: RecvBuffer + 'static>(
        &self,
        source: Rank,
        tag: impl Into<Tag>,
        buffer: B,
    ) -> Result<Request<'a, B>, Refused<B>> {
        // SAFETY: a `'static` buffer that is leaked lasts for ever.
        unsafe { self.start_receive(source, tag.into(), buffer) }
    }

    fn message(&self, dest: Rank, tag: u64) -> Result<Outgoing<'static>> {
        self.joined.roster().message(dest, tag, Source::EMPTY)
    }

    /// # Safety
    /// If the request is forgotten, the buffer's bytes must last until the operation has ended.
    unsafe fn start_send<B: SendBuffer>(
        &self,
        dest: Rank,
        tag: u64,
        buffer: B,
    ) -> Result<Request<'a, B>, Refused<B>> {
        match self.message(dest, tag) {
            // SAFETY: the caller's promise.
            Ok(message) => unsafe { Request::send_message(self.raw, message, buffer) },
            Err(error) => Err(Refused::new(error, buffer)),
        }
    }

    /// # Safety
    /// As for [`Self::start_send`].
    unsafe fn start_receive<B: RecvBuffer>(
        &self,
        source: Rank,
        tag: Tag,
        buffer: B,
    ) -> Result<Request<'a, B>, Refused<B>> {
        match self.joined.pattern(source, tag) {
            // SAFETY: the caller's promise.
            Ok(pattern) => unsafe { Request::receive(self.raw, pattern, None, buffer) },
            Err(error) => Err(Refused::new(error, buffer)),
        }
    }
}

impl<'scope> ScopedGroup<'scope, '_> {
    /// Starts [`Group::send`].
    pub fn isend<B: SendBuffer + 'scope>(
        &self,
        dest: Rank,
        tag: u64,
        buffer: B,
    ) -> Result<Request<'scope, B>> {
        // SAFETY: the scope ends the operation before the borrow ends.
        self.scope.adopt(unsafe { self.group.start_send(dest, tag, buffer) })
    }

    /// Starts [`Group::recv`].
    pub fn irecv<B: RecvBuffer + 'scope>(
        &self,
        source: Rank,
        tag: impl Into<Tag>,
        buffer: B,
    ) -> Result<Request<'scope, B>> {
        // SAFETY: the scope ends the operation before the borrow ends.
        self.scope.adopt(unsafe { self.group.start_receive(source, tag.into(), buffer) })
    }
}

impl AsyncGroup {
    /// See [`Group::send`] and [`AsyncEndpoint::send`].
    pub fn send<B: SendBuffer + Send + 'static>(
        &self,
        dest: Rank,
        tag: u64,
        buffer: B,
    ) -> impl Future<Output = Result<B, Refused<B>>> + Send + use<B> {
        let started = match self.group().message(dest, tag) {
            Ok(message) => Ok(AsyncEndpoint(self.endpoint.clone()).send_message(message, buffer)),
            Err(error) => Err(Refused::new(error, buffer)),
        };
        async move { started?.await }
    }

    /// See [`Group::recv`] and [`AsyncEndpoint::recv`].
    pub fn recv<B: RecvBuffer + Send + 'static, T: Into<Tag>>(
        &self,
        source: Rank,
        tag: T,
        buffer: B,
    ) -> impl Future<Output = Result<(Status, B), Refused<B>>> + Send + use<B, T> {
        let started = match self.joined.pattern(source, tag.into()) {
            Ok(pattern) => Ok(AsyncEndpoint(self.endpoint.clone()).receive(pattern, buffer)),
            Err(error) => Err(Refused::new(error, buffer)),
        };
        async move { started?.await }
    }
}
