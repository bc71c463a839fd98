//! What a link has yet to hand to its socket.

use std::io;
use std::time::Duration;

use spinwire_engine::wire::Header;
use spinwire_engine::{Sent, Source};
use zerocopy::IntoBytes;

use super::frame::{BUFFER_BYTES, DATA_LIMIT, GOODBYE, HEAD, Head, VALID, VOID};
use crate::sys::stream::{self, Moved};
use crate::sys::{Socket, room_for};

/// Stands in for the rest of a data frame whose buffer was taken back.
static FILLER: [u8; 16 << 10] = [0; _];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    Open,
    /// The socket is full. Nothing is written until it has a good deal of room again.
    Blocked,
    /// Nothing more can be written, though there may be more to read.
    Broken,
}

/// The unsent rest of a data frame's payload, which stays in the user's buffer.
struct HeldPayload {
    slot: u32,
    /// Its place in the stream: before this byte of the buffer.
    at: usize,
    left: usize,
    /// `None` once the buffer has been taken back.
    bytes: Option<Source<'static>>,
}

pub(super) struct Outbox {
    /// It never grows past its first capacity.
    buffer: Vec<u8>,
    /// How much of `buffer` has been written.
    start: usize,
    /// All that has ever been written from `buffer`. A ticket is a value of this.
    pub written: u64,
    held: Option<HeldPayload>,
    pub flow: Flow,
    /// All that has ever been written, and the value of that at which the last message has been.
    pub streamed: u64,
    messages_end: u64,
}

impl Outbox {
    pub fn new() -> io::Result<Self> {
        let (buffer, flow) = (room_for(BUFFER_BYTES)?, Flow::Open);
        Ok(Self { buffer, start: 0, written: 0, held: None, flow, streamed: 0, messages_end: 0 })
    }

    /// The bytes up to the end of the last message, given so many that were written and not
    /// confirmed. A message that was not all written was not a completed send.
    pub fn undelivered(&self, unacknowledged: usize) -> u64 {
        self.messages_end
            .min(self.streamed)
            .saturating_sub(self.streamed.saturating_sub(unacknowledged as u64))
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty() && self.held.is_none()
    }

    /// The value of `written` at which all that is queued has left.
    fn ticket(&self) -> u64 {
        self.written + (self.buffer.len() - self.start) as u64
    }

    /// Keeps enough back for a goodbye.
    fn make_room(&mut self, socket: &Socket, len: usize) -> bool {
        let fits = |buffer: &Vec<u8>| buffer.len() + len + HEAD <= BUFFER_BYTES;
        if !fits(&self.buffer) {
            self.write(socket);
        }
        self.flow != Flow::Broken && fits(&self.buffer)
    }

    /// Adds a frame, to leave with the next [`write`](Self::write).
    pub fn queue(&mut self, socket: &Socket, header: Header, payload: Source<'_>) -> Sent {
        if !self.make_room(socket, HEAD + payload.len() + 1) {
            return Sent::Full;
        }
        self.buffer.extend_from_slice(Head { len: payload.len() as u32, header }.as_bytes());
        stream::append(&mut self.buffer, payload);
        // A data frame has no mark, and is never one that must leave whole.
        if !header.is_data() {
            self.buffer.push(VALID);
        }
        if header.is_message() {
            let lent = self.held.as_ref().map_or(0, |held| held.left);
            self.messages_end = self.streamed + (self.buffer.len() - self.start + lent) as u64;
        }
        Sent::Queued(self.ticket())
    }

    /// Hands a frame, and all before it, to the socket; or else the peer never sees that frame.
    pub fn send_now(&mut self, socket: &Socket, header: Header, payload: Source<'_>) -> Sent {
        if self.flow != Flow::Open || self.queue(socket, header, payload) == Sent::Full {
            return Sent::Full;
        }
        self.write(socket);
        let (unsent, len) = (self.buffer.len() - self.start, HEAD + payload.len() + 1);
        match self.buffer.last_mut() {
            None if self.flow == Flow::Open => return Sent::Done,
            None => {}
            Some(mark) if unsent < len => *mark = VOID,
            Some(_) => {
                self.buffer.truncate(self.buffer.len() - len);
                self.advance(0);
            }
        }
        Sent::Full
    }

    /// Adds a data frame for the start of `bytes`, and says how much that is. It reads them until
    /// [`take_back`](Self::take_back) covers `slot`.
    pub fn lend(
        &mut self,
        socket: &Socket,
        slot: u32,
        header: Header,
        bytes: Source<'static>,
    ) -> usize {
        if self.held.is_some() {
            self.write(socket);
        }
        if self.held.is_some() || !self.make_room(socket, HEAD) {
            return 0;
        }
        let left = bytes.len().min(DATA_LIMIT);
        self.buffer.extend_from_slice(Head { len: left as u32, header }.as_bytes());
        let bytes = Some(bytes.take(left));
        self.held = Some(HeldPayload { slot, at: self.buffer.len(), left, bytes });
        left
    }

    /// Stops reading the buffer of this send, or of any. The filler that finishes its frame is
    /// never delivered, since a payload's end is sent only after all of the payload.
    pub fn take_back(&mut self, slot: Option<u32>) {
        if let Some(held) = self.held.as_mut().filter(|held| slot.is_none_or(|at| at == held.slot))
        {
            held.bytes = None;
        }
    }

    pub fn say_goodbye(&mut self) {
        if self.flow != Flow::Broken {
            let goodbye = Head { len: GOODBYE, header: Header::default() };
            self.buffer.extend_from_slice(goodbye.as_bytes());
        }
    }

    /// Says whether a full socket has room again.
    pub fn unblock(&mut self, socket: &Socket) -> bool {
        let has_room = self.flow == Flow::Blocked && stream::await_room(socket, Duration::ZERO);
        if has_room {
            self.flow = Flow::Open;
        }
        has_room
    }

    /// Writes as much as the socket takes, and says whether anything changed.
    pub fn write(&mut self, socket: &Socket) -> bool {
        let has_work = self.flow == Flow::Open && !self.is_empty();
        while self.flow == Flow::Open && !self.is_empty() {
            let queued = |range| Source::from(&self.buffer[range]);
            let end = self.buffer.len();
            let parts = match self.held {
                None => [queued(self.start..end), Source::EMPTY, Source::EMPTY],
                Some(HeldPayload { at, bytes: Some(bytes), .. }) => {
                    [queued(self.start..at), bytes, queued(at..end)]
                }
                Some(HeldPayload { at, left, .. }) => {
                    [queued(self.start..at), Source::from(&FILLER[..]).take(left), Source::EMPTY]
                }
            };
            let offered: usize = parts.iter().map(Source::len).sum();
            match stream::write(socket, parts) {
                Moved::Bytes(count) => {
                    self.advance(count);
                    if count < offered {
                        self.flow = Flow::Blocked;
                    }
                }
                Moved::Nothing => self.flow = Flow::Blocked,
                Moved::Ended => {
                    (self.flow, self.held, self.start) = (Flow::Broken, None, 0);
                    self.buffer.clear();
                }
            }
        }
        has_work
    }

    fn advance(&mut self, mut count: usize) {
        self.streamed += count as u64;
        if let Some(held) = &mut self.held {
            let lent = count.saturating_sub(held.at - self.start).min(held.left);
            (held.left, held.bytes) = (held.left - lent, held.bytes.map(|bytes| bytes.skip(lent)));
            count -= lent;
        }
        self.held.take_if(|held| held.left == 0);
        self.start += count;
        self.written += count as u64;
        if self.start == self.buffer.len() {
            self.buffer.clear();
            self.start = 0;
            self.held.iter_mut().for_each(|held| held.at = 0);
        }
    }
}
