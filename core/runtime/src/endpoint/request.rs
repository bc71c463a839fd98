//! An operation that runs while its caller does other things.

use std::cell::Cell;
use std::fmt;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::time::Duration;

use super::buffer::{RecvBuffer, SendBuffer};
use super::raw::{Destination, Outgoing, Raw, RequestId, Source};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Rank, Status};

/// A send or receive that has been started. It holds its buffer until [`Self::into_buffer`].
///
/// Dropping it while it is pending withdraws a send, and cancels or finishes a receive.
/// Forgetting it leaks the buffer, so the operation can never outlive that.
#[must_use = "dropping a request ends its operation"]
pub struct Request<'a, B> {
    raw: Raw<'a>,
    id: RequestId,
    /// Always initialised. The wrapper lets it move while the engine points into it.
    buffer: MaybeUninit<B>,
    result: Option<Result<Status>>,
    /// Its scope's count of pending requests.
    pub(super) scope: Option<&'a Cell<usize>>,
}

/// An operation could not be started, or a loan could not be sent. `?` turns it into its [`Error`].
#[non_exhaustive]
pub struct Refused<B> {
    /// Why.
    pub error: Error,
    /// The buffer, untouched.
    pub buffer: B,
}

impl<'a> Request<'a, ()> {
    pub(super) fn without_buffer(raw: Raw<'a>, id: RequestId) -> Self {
        Self { raw, id, buffer: MaybeUninit::new(()), result: None, scope: None }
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
        Self::start(raw, buffer, |buffer| {
            let bytes = buffer.source();
            // SAFETY: the request holds the buffer until the operation ends, or the caller does.
            let mut message =
                Outgoing::new(dest, tag, unsafe { Source::from_raw(bytes.as_ptr(), bytes.len()) });
            message.synchronous = synchronous;
            raw.isend(message)
        })
    }

    /// # Safety
    /// As for [`Self::send`].
    #[inline(always)]
    pub(super) unsafe fn receive(
        raw: Raw<'a>,
        buffer: B,
        post: impl FnOnce(Destination<'static>) -> Result<RequestId>,
    ) -> Result<Self, Refused<B>>
    where
        B: RecvBuffer,
    {
        Self::start(raw, buffer, |buffer| {
            let bytes = buffer.destination();
            // SAFETY: the request holds the buffer until the operation ends, or the caller does.
            post(unsafe { Destination::from_raw(bytes.as_ptr(), bytes.len()) })
        })
    }

    #[inline(always)]
    fn start(
        raw: Raw<'a>,
        buffer: B,
        start: impl FnOnce(&mut B) -> Result<RequestId>,
    ) -> Result<Self, Refused<B>> {
        let mut buffer = MaybeUninit::new(buffer);
        // SAFETY: it has just been initialised.
        match start(unsafe { buffer.assume_init_mut() }) {
            Ok(id) => Ok(Self { raw, id, buffer, result: None, scope: None }),
            // SAFETY: as above.
            Err(error) => Err(Refused { error, buffer: unsafe { buffer.assume_init() } }),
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
        // SAFETY: it is initialised, and `this` is never used again.
        unsafe { this.buffer.assume_init_read() }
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
            self.raw.abandon(self.id);
            self.leave_scope();
        }
    }
}

impl<B> Drop for Request<'_, B> {
    #[inline]
    fn drop(&mut self) {
        self.end();
        // SAFETY: it is initialised, and the operation has ended.
        unsafe { self.buffer.assume_init_drop() };
    }
}

impl<B> fmt::Debug for Request<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("id", &self.id).field("result", &self.result).finish()
    }
}

impl<B> From<Refused<B>> for Error {
    fn from(refused: Refused<B>) -> Self {
        refused.error
    }
}

impl<B> fmt::Debug for Refused<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<B> fmt::Display for Refused<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.error.message())
    }
}

impl<B> std::error::Error for Refused<B> {}
