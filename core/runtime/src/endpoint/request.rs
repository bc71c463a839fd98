//! An operation that runs while its caller does other things.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::time::Duration;

use crate::error::{Error, ErrorKind, Refused, Result};
use crate::in_flight::{InFlight, Readable, Writable};
use crate::message::{Rank, Status};
use crate::op::{Outgoing, Pattern, Raw, RequestId, Source};

/// A slice that stays where it is while its owner moves: a `Vec`, `Box`, `Arc`, reference or
/// [`Registered`](super::Registered). A message can also take a [`View`](crate::View).
pub trait SendBuffer: Readable {}

/// A [`SendBuffer`] that can be written: a `Vec`, `Box`, `&mut`, `Registered` or `View`. A `Vec`
/// receives into its length, not its capacity.
pub trait RecvBuffer: Writable {}

impl<B: Readable> SendBuffer for B {}
impl<B: Writable> RecvBuffer for B {}

/// A send, receive or access that has been started. It holds its buffer until [`Self::into_buffer`].
///
/// Dropping it while it is pending withdraws a send, cancels or finishes a receive, and gives up on
/// an access.
/// Forgetting it leaks the buffer, so the operation can never outlive that.
#[must_use = "dropping a request ends its operation"]
pub struct Request<'a, B> {
    raw: Raw<'a>,
    id: RequestId,
    buffer: ManuallyDrop<InFlight<B>>,
    result: Option<Result<Status>>,
    /// Its scope's count of pending requests.
    pub(super) scope: Option<&'a Cell<usize>>,
}

impl<'a> Request<'a, ()> {
    pub(super) fn without_buffer(raw: Raw<'a>, id: RequestId) -> Self {
        Self { raw, id, buffer: ManuallyDrop::new(InFlight::new(())), result: None, scope: None }
    }
}

impl<'a, B> Request<'a, B> {
    /// # Safety
    /// If the request is forgotten, the buffer's bytes must last until the operation has ended.
    #[inline(always)]
    pub(super) unsafe fn send(
        raw: Raw<'a>,
        dest: Rank,
        tag: u64,
        synchronous: bool,
        buffer: B,
    ) -> Result<Self, Refused<B>>
    where
        B: SendBuffer,
    {
        let mut message = Outgoing::new(dest, tag, Source::EMPTY);
        message.synchronous = synchronous;
        // SAFETY: it asks the same of its caller.
        unsafe { Self::send_message(raw, message, buffer) }
    }

    /// Sends `buffer` in place of the payload of `message`.
    ///
    /// # Safety
    /// As for [`Self::send`].
    #[inline(always)]
    pub(super) unsafe fn send_message(
        raw: Raw<'a>,
        message: Outgoing<'_>,
        buffer: B,
    ) -> Result<Self, Refused<B>>
    where
        B: SendBuffer,
    {
        Self::start(raw, buffer, |buffer| {
            // SAFETY: the request holds the buffer until the operation ends, or the caller does.
            let message = message.with_payload(unsafe { buffer.source() });
            // SAFETY: as above, and that goes for all that its layout refers to.
            unsafe {
                match buffer.scattered() {
                    Some(layout) => raw.isend_layout(message, layout),
                    None => raw.isend(message),
                }
            }
        })
    }

    /// # Safety
    /// As for [`Self::send`].
    #[inline(always)]
    pub(super) unsafe fn receive(
        raw: Raw<'a>,
        pattern: Pattern,
        claim: Option<RequestId>,
        buffer: B,
    ) -> Result<Self, Refused<B>>
    where
        B: RecvBuffer,
    {
        Self::start(raw, buffer, |buffer| {
            // SAFETY: the request holds the buffer until the operation ends, or the caller does.
            unsafe {
                match (buffer.scattered_room(), claim) {
                    (Some(layout), _) => raw.irecv_layout(pattern, claim, layout),
                    (None, Some(id)) => raw.irecv_claimed(id, buffer.destination()).map(|()| id),
                    (None, None) => raw.irecv(pattern, buffer.destination()),
                }
            }
        })
    }

    #[inline(always)]
    pub(super) fn start(
        raw: Raw<'a>,
        buffer: B,
        start: impl FnOnce(&mut InFlight<B>) -> Result<RequestId>,
    ) -> Result<Self, Refused<B>> {
        let mut buffer = InFlight::new(buffer);
        match start(&mut buffer) {
            Ok(id) => {
                Ok(Self { raw, id, buffer: ManuallyDrop::new(buffer), result: None, scope: None })
            }
            Err(error) => Err(Refused::new(error, buffer.into_inner())),
        }
    }

    /// The number by which [`Endpoint::drain`](crate::Endpoint::drain) names it.
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// Makes a round of progress, and gives the result if there is one. A result is kept, and is
    /// given again by later calls.
    #[inline]
    pub fn test(&mut self) -> Result<Option<Status>> {
        if self.result.is_none() {
            self.keep(self.raw.test(self.id).transpose());
        }
        self.result.clone().transpose()
    }

    /// Waits for the result. A timeout leaves the request pending.
    #[inline]
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<Status> {
        if let Some(result) = &self.result {
            return result.clone();
        }
        let result = self.raw.wait(self.id, timeout);
        if !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Timeout) {
            self.keep(Some(result.clone()));
        }
        result
    }

    /// Cancels the operation if it has had no effect, and says whether it has now ended. Its
    /// result tells how: [`ErrorKind::Cancelled`], or as it would have anyway.
    pub fn cancel(&mut self) -> Result<bool> {
        if self.result.is_some() { Ok(true) } else { self.raw.cancel(self.id) }
    }

    /// Gives the buffer back, first ending the operation as dropping does.
    #[inline]
    pub fn into_buffer(self) -> B {
        let mut this = ManuallyDrop::new(self);
        this.end();
        // SAFETY: `this` is never used again.
        unsafe { ManuallyDrop::take(&mut this.buffer) }.into_inner()
    }

    /// Its number, or 0 if it has its result.
    pub(super) fn pending_id(&self) -> RequestId {
        if self.result.is_none() { self.id } else { RequestId::from_bits(0) }
    }

    /// Takes the result of an operation that has ended, and gives its error, if any.
    #[inline(always)]
    pub(super) fn collect(&mut self) -> Option<&Error> {
        if self.result.is_none() {
            self.keep(self.raw.take(self.id).transpose());
        }
        self.result.as_ref()?.as_ref().err()
    }

    pub(super) fn belongs_to(&self, raw: Raw<'_>) -> bool {
        std::ptr::eq(self.raw.0, raw.0)
    }

    #[inline(always)]
    fn keep(&mut self, result: Option<Result<Status>>) {
        self.result = result;
        if self.result.is_some() {
            self.leave_scope();
        }
    }

    #[inline(always)]
    fn leave_scope(&mut self) {
        self.scope.take().inspect(|pending| pending.set(pending.get() - 1));
    }

    #[inline(always)]
    fn end(&mut self) {
        if self.result.take().is_none() {
            self.raw.drop_request(self.id);
            self.leave_scope();
        }
    }
}

impl<B> Drop for Request<'_, B> {
    #[inline]
    fn drop(&mut self) {
        self.end();
        // SAFETY: the field is not used after this.
        unsafe { ManuallyDrop::take(&mut self.buffer) }.into_inner();
    }
}

impl<B> fmt::Debug for Request<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("id", &self.id).field("result", &self.result).finish()
    }
}
