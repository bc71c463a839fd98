//! Calls whose buffers need not be contiguous. One that is takes the same path as any other.

#![allow(unsafe_code)]

use std::time::Duration;

use super::{Exchange, Layout, Outgoing, Pattern, Raw, Receiving, RequestId, Sending, Slot};
use crate::driver::{Driver, requests};
use crate::error::Result;
use crate::message::Status;

/// Each sends `data` in place of the payload of `message`.
impl Raw<'_> {
    /// [`send`](Self::send) from a layout.
    pub fn send_layout(
        self,
        message: Outgoing<'_>,
        data: Layout<'_>,
        timeout: Option<Duration>,
    ) -> Result<()> {
        if let Some(bytes) = data.spread().source() {
            return self.send(message.with_payload(bytes), timeout);
        }
        // SAFETY: `run` returns only once the send has ended, and a panic closes the endpoint.
        let mut sending = unsafe { Sending::borrowing(self, message, data, Slot::Unreported) };
        self.run(&mut sending, timeout).map(drop)
    }

    /// [`try_send`](Self::try_send) from a layout.
    pub fn try_send_layout(self, message: Outgoing<'_>, data: Layout<'_>) -> Result<bool> {
        let attempt = |Driver { engine, router, .. }: &mut Driver| {
            engine.try_send_spread(router, message, data.spread())
        };
        self.0.with(|driver| {
            if attempt(driver) == Ok(true) {
                return Ok(true);
            }
            driver.progress();
            attempt(driver).map_err(|refusal| driver.errors().refusal(refusal, message.dest))
        })
    }

    /// [`recv`](Self::recv) into a layout.
    pub fn recv_layout(
        self,
        pattern: Pattern,
        room: Layout<'_>,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        if let Some(buffer) = room.spread().destination() {
            return self.recv(pattern, buffer, timeout);
        }
        // SAFETY: `run` returns only once the receive has ended, and a panic closes the endpoint.
        let mut receiving =
            unsafe { Receiving::borrowing(self, pattern, None, room, Slot::Unreported) };
        self.run(&mut receiving, timeout)
    }

    /// [`sendrecv`](Self::sendrecv) between layouts.
    pub fn sendrecv_layout(
        self,
        (message, data): (Outgoing<'_>, Layout<'_>),
        pattern: Pattern,
        room: Layout<'_>,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        // SAFETY: `run` returns only once both halves have ended, and a panic closes the endpoint.
        let mut exchange =
            unsafe { Exchange::borrowing(self, (message, data), pattern, room, Slot::Unreported) };
        self.run(&mut exchange, timeout)
    }

    /// [`isend`](Self::isend) from a layout.
    ///
    /// # Safety
    /// The bytes must stay in place until the result has been taken. So must the pieces, or more
    /// than [`COPIED_AXES`](super::COPIED_AXES) axes.
    pub unsafe fn isend_layout(self, message: Outgoing<'_>, data: Layout<'_>) -> Result<RequestId> {
        // SAFETY: the caller's promise.
        self.0.with(|driver| unsafe {
            requests::send_borrowed(driver, message, data.spread(), Slot::Reported)
        })
    }

    /// [`irecv`](Self::irecv) into a layout, or [`irecv_claimed`](Self::irecv_claimed) if a `claim`
    /// was made for `pattern`.
    ///
    /// # Safety
    /// As for [`isend_layout`](Self::isend_layout).
    pub unsafe fn irecv_layout(
        self,
        pattern: Pattern,
        claim: Option<RequestId>,
        room: Layout<'_>,
    ) -> Result<RequestId> {
        // SAFETY: the caller's promise.
        self.0.with(|driver| unsafe {
            requests::receive_borrowed(driver, pattern, claim, room.spread(), Slot::Reported)
        })
    }
}
