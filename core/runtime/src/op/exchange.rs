//! A send and a receive as one operation.

use std::time::Duration;

use super::{
    Destination, Detach, Interest, Operation, Outgoing, Pattern, Raw, Readable, Receiving, Sending,
    Slot, Source, Writable,
};
use crate::error::{ErrorKind, Result};
use crate::message::Status;

/// Gives the status of its receive. If the send fails, the receive consumes nothing. If the receive
/// finds no message, the send is withdrawn.
pub struct Exchange<S, R> {
    /// `Err` has the buffer of a send that was not started, since the receive was refused.
    sending: Result<Sending<S>, Option<S>>,
    receiving: Receiving<R>,
}

impl<S: Readable + 'static, R: Writable + 'static> Exchange<S, R> {
    /// Sends `data` in place of the payload of `message`.
    #[allow(unsafe_code)]
    pub fn new(
        raw: Raw<'_>,
        (message, data): (Outgoing<'_>, S),
        pattern: Pattern,
        buffer: R,
        slot: Slot,
    ) -> Self {
        // SAFETY: `'static` buffers that are leaked last for ever.
        unsafe { Self::borrowing(raw, (message, data), pattern, buffer, slot) }
    }
}

#[allow(unsafe_code)]
impl<S: Readable, R: Writable> Exchange<S, R> {
    /// # Safety
    /// The operation must end, or the endpoint close, within the lifetimes of `S` and `R`.
    pub(super) unsafe fn borrowing(
        raw: Raw<'_>,
        (message, data): (Outgoing<'_>, S),
        pattern: Pattern,
        buffer: R,
        slot: Slot,
    ) -> Self {
        // SAFETY: both end with this operation.
        unsafe {
            let receiving = Receiving::borrowing(raw, pattern, None, buffer, slot);
            let sending = match receiving.failure() {
                None => Ok(Sending::borrowing(raw, message, data, slot)),
                Some(_) => Err(Some(data)),
            };
            Self { sending, receiving }
        }
    }

    /// The buffers, once, after the result has been taken.
    pub fn take_buffers(&mut self) -> Option<(S, R)> {
        let data = self.sending.as_mut().map_or_else(Option::take, Sending::take_buffer);
        data.zip(self.receiving.take_buffer())
    }
}

impl Exchange<Source<'_>, Destination<'_>> {
    #[allow(unsafe_code)]
    pub(super) fn run(
        raw: Raw<'_>,
        message: Outgoing<'_>,
        pattern: Pattern,
        buffer: Destination<'_>,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        let send = (message, message.payload);
        // SAFETY: `run` returns only once both halves have ended, and a panic closes the endpoint.
        let mut exchange =
            unsafe { Exchange::borrowing(raw, send, pattern, buffer, Slot::Unreported) };
        raw.run(&mut exchange, timeout)
    }
}

impl<S, R: Writable> Exchange<S, R> {
    fn has_receive_failed(&self) -> bool {
        let is_fatal = |kind| !matches!(kind, ErrorKind::Truncated | ErrorKind::Cancelled);
        self.receiving.failure().is_some_and(|error| is_fatal(error.kind()))
    }
}

impl<S, R: Writable> Operation for Exchange<S, R> {
    type Output = Status;

    fn poll(&mut self, raw: Raw<'_>) -> Option<Interest> {
        let (receiving, has_receive_failed) = (self.receiving.poll(raw), self.has_receive_failed());
        let Ok(sending) = &mut self.sending else { return None };
        match (sending.poll(raw), receiving) {
            _ if has_receive_failed => sending.cancel(raw),
            (None, _) if sending.failure().is_some() => self.receiving.cancel(raw),
            (Some(first), Some(second)) => Some(first.or(second)),
            (first, second) => first.or(second),
        }
    }

    fn finish(&mut self, raw: Raw<'_>) -> Result<Status> {
        let has_receive_failed = self.has_receive_failed();
        if let Some(sending) = self.sending.as_mut().ok().filter(|_| !has_receive_failed) {
            sending.finish(raw)?;
        }
        self.receiving.finish(raw)
    }

    fn cancel(&mut self, raw: Raw<'_>) -> Option<Interest> {
        let sending = self.sending.as_mut().ok().and_then(|sending| sending.cancel(raw));
        self.receiving.cancel(raw).or(sending)
    }

    fn expire(&mut self, raw: Raw<'_>) -> Result<()> {
        let Ok(sending) = &mut self.sending else { return Ok(()) };
        sending.expire(raw)?;
        let has_send_failed = sending.failure().is_some();
        self.receiving.expire(raw)?;
        // With both out of time, the receive's words say more.
        if has_send_failed && !self.has_receive_failed() {
            self.receiving.cancel(raw);
        }
        Ok(())
    }
}

impl<S: Send + 'static, R: Writable + Send + 'static> Detach for Exchange<S, R> {
    fn detach(&mut self, raw: Raw<'_>) {
        self.sending.iter_mut().for_each(|sending| sending.detach(raw));
        self.receiving.detach(raw);
    }
}
