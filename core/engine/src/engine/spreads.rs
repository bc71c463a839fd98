//! Sends and receives whose buffers need not be contiguous. To the peer they are like any other.
#![allow(unsafe_code)]

use super::{Engine, Posting, outbound};
use crate::envelope::{Envelope, Pattern};
use crate::layout::Spread;
use crate::memory::{Destination, Source};
use crate::request::{Refusal, RequestId, Send};
use crate::send::{self, LONGEST_PACKED, Outgoing};
use crate::transport::{Sent, Transport};

/// A buffer that is not contiguous needs [`Config::has_layouts`](crate::Config). The request copies
/// its [`Layout`](crate::layout::Layout), and up to [`COPIED_AXES`](crate::layout::COPIED_AXES) axes.
///
/// # Safety
/// Each call that starts an operation asks that the bytes, and any pieces or longer list of axes,
/// stay in place until its result has been taken.
#[doc(hidden)]
#[allow(clippy::missing_safety_doc)]
impl Engine<'_> {
    /// [`send`](Self::send) with `payload` in place of that of `message`.
    pub unsafe fn send_spread(
        &mut self,
        transport: &mut impl Transport,
        message: Outgoing<'_>,
        payload: Spread<'_>,
        reported: bool,
        is_spare: bool,
    ) -> Result<RequestId, Refusal> {
        if let Some(start) = payload.start() {
            // SAFETY: the caller's promise.
            let message = message.with_payload(unsafe { Source::from_raw(start, payload.len()) });
            return self.submit_send(transport, message, false, reported, is_spare);
        }
        let peer = self.tables.peers.addressee(message.dest)?;
        let (id, request) = self.tables.requests.open_either(is_spare, reported)?;
        request.envelope = Envelope { len: payload.len() as u64, ..message.envelope() };
        // SAFETY: the caller's promise.
        unsafe { self.keep_layout(id, payload) };
        self.tables.packer.forget();
        // With no payload of its own, it is never offered to the peer.
        let send = Send { is_synchronous: message.synchronous, ..Send::default() };
        let place = (peer, id.slot());
        if let Some(peer) = send::hold(&mut self.tables, transport, place, send, Sent::Full) {
            outbound::serve_now(self, transport, peer);
        }
        Ok(id)
    }

    /// [`try_send`](Self::try_send) with `payload` in place of that of `message`.
    pub fn try_send_spread(
        &mut self,
        transport: &mut impl Transport,
        message: Outgoing<'_>,
        payload: Spread<'_>,
    ) -> Result<bool, Refusal> {
        let bytes = match payload.source() {
            Some(bytes) => bytes,
            None if payload.len() > LONGEST_PACKED => {
                let limit = self.peer_id(message.dest).map(|id| self.payload_limit_of(id));
                let limit = limit.filter(|&limit| limit > 0).unwrap_or(LONGEST_PACKED);
                return Err(Refusal::TooLong { limit: limit.min(LONGEST_PACKED) });
            }
            None => {
                let packed = self.tables.packer.pack_all(payload);
                // SAFETY: `try_send` packs nothing, and is done with its payload on return.
                unsafe { Source::from_raw(packed.as_ptr(), packed.len()) }
            }
        };
        self.try_send(transport, message.with_payload(bytes))
    }

    /// [`receive`](Self::receive) into `room`.
    pub unsafe fn receive_spread(
        &mut self,
        transport: &mut impl Transport,
        pattern: Pattern,
        room: Spread<'_>,
        reported: bool,
        is_spare: bool,
    ) -> Result<RequestId, Refusal> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { contiguous(room) };
        if room.start().is_some() {
            return self.post(transport, pattern, Posting::Receive(buffer), reported, is_spare);
        }
        let source_is_gone = self.source_is_gone(transport, pattern.source())?;
        let (id, request) = self.tables.requests.open_either(is_spare, reported)?;
        (request.pattern, request.order) = (pattern, self.matcher.tick());
        request.destination = buffer;
        // SAFETY: the caller's promise.
        unsafe { self.keep_layout(id, room) };
        self.matcher.start(&mut self.tables, id.slot(), source_is_gone);
        self.serve_sender_of(transport, id.slot());
        Ok(id)
    }

    /// [`receive_claimed`](Self::receive_claimed) into `room`.
    pub unsafe fn receive_claimed_spread(
        &mut self,
        transport: &mut impl Transport,
        claim: RequestId,
        room: Spread<'_>,
        reported: bool,
    ) -> Result<(), Refusal> {
        if self.is_claim(claim) {
            // SAFETY: the caller's promise.
            unsafe { self.keep_layout(claim, room) };
        }
        // SAFETY: the caller's promise.
        self.receive_claimed(transport, claim, unsafe { contiguous(room) }, reported)
    }

    /// Lends out the buffer of a receive whose result has not been taken, to be read.
    pub fn with_room<T>(&self, id: RequestId, read: impl FnOnce(Spread<'_>) -> T) -> Option<T> {
        let requests = &self.tables.requests;
        requests.held(id).map(|_| requests.with_buffer(id.slot(), read))
    }

    unsafe fn keep_layout(&mut self, id: RequestId, buffer: Spread<'_>) {
        if let Some((layout, offset)) = buffer.in_layout() {
            // SAFETY: the caller keeps what the layout refers to for as long as the request.
            unsafe {
                self.tables.requests.give_layout(id.slot()).set(layout, offset, buffer.len())
            };
        }
    }
}

/// The room if it is contiguous, and otherwise none.
///
/// # Safety
/// It must last for as long as the result is used.
unsafe fn contiguous(room: Spread<'_>) -> Destination<'static> {
    // SAFETY: the caller's promise.
    room.start()
        .map_or(Destination::EMPTY, |start| unsafe { Destination::from_raw(start, room.len()) })
}
