//! Turns a socket's bytes, which are untrusted, back into frames.

use std::io;

use spinwire_engine::wire::Header;
use spinwire_engine::{Departure, Destination, PeerId, Sink, Source};
use zerocopy::FromBytes;

use super::frame::{BUFFER_BYTES, DATA_LIMIT, GOODBYE, HEAD, Head, PAYLOAD_LIMIT, VALID, VOID};
use crate::sys::stream::{self, Moved};
use crate::sys::{Socket, check_headroom};

/// How far a read goes past what is known to be ordinary frames. A large payload may start there,
/// and this much of it is then copied.
const READ_AHEAD: usize = 4 << 10;

const READS_PER_ROUND: usize = 4;

pub(super) struct Inbox {
    buffer: Box<[u8]>,
    /// `buffer[..len]` is the start of a frame.
    len: usize,
    /// The data frame that is arriving, and how much of it is still to come.
    data: Option<(Header, usize)>,
    /// The last read was cut short by its limit, among ordinary frames.
    is_flooded: bool,
}

impl Inbox {
    pub fn new() -> io::Result<Self> {
        // Zeroed by the allocator, its pages take no memory until they are used.
        check_headroom()?;
        Ok(Self { buffer: vec![0; BUFFER_BYTES].into(), len: 0, data: None, is_flooded: false })
    }

    /// Delivers a bounded amount, and says whether anything came; or how the link has ended.
    pub fn read(
        &mut self,
        socket: &Socket,
        peer: PeerId,
        sink: &mut dyn Sink,
    ) -> Result<bool, Departure> {
        for reads in 0..READS_PER_ROUND {
            let direct = self.data.and_then(|(header, left)| {
                sink.data_destination(peer, header).map(|destination| destination.take(left))
            });
            let direct = direct.unwrap_or(Destination::EMPTY);
            let direct_len = direct.len();
            let room = BUFFER_BYTES - self.len;
            let ahead = match self.data {
                Some((_, left)) if direct_len == 0 => left.max(READ_AHEAD).min(room),
                Some((_, left)) if direct_len < left => 0,
                None if self.is_flooded => room,
                _ => READ_AHEAD.min(room),
            };
            let spare = Destination::from(&mut self.buffer[self.len..][..ahead]);
            let count = match stream::read(socket, [direct, spare]) {
                Moved::Bytes(count) => count,
                Moved::Nothing => return Ok(reads > 0),
                Moved::Ended => return Err(Departure::Lost),
            };
            let landed = count.min(direct_len);
            if let Some((header, left)) = self.data.filter(|_| landed > 0) {
                sink.data_landed(peer, header, landed);
                self.data = (left > landed).then_some((header, left - landed));
            }
            self.len += count - landed;
            self.deliver(peer, sink)?;
            let is_drained = count < direct_len + ahead;
            self.is_flooded = self.data.is_none() && (!is_drained || self.len > 0);
            // The engine's answer to a payload's end should not wait for the next payload.
            if is_drained || landed > 0 {
                break;
            }
        }
        Ok(true)
    }

    fn deliver(&mut self, peer: PeerId, sink: &mut dyn Sink) -> Result<(), Departure> {
        let mut rest = &self.buffer[..self.len];
        while !rest.is_empty() {
            if let Some((header, left)) = self.data {
                let (piece, after) = rest.split_at(left.min(rest.len()));
                sink.frame(peer, header, Source::from(piece));
                self.data = (left > piece.len()).then_some((header, left - piece.len()));
                rest = after;
                continue;
            }
            let Ok((Head { len, header }, body)) = Head::read_from_prefix(rest) else { break };
            if len == GOODBYE {
                return Err(Departure::Closed);
            }
            let len = len as usize;
            if len > if header.is_data() { DATA_LIMIT } else { PAYLOAD_LIMIT } {
                return Err(Departure::Misbehaved("it sent a frame that was longer than agreed"));
            }
            if header.is_data() {
                (self.data, rest) = ((len > 0).then_some((header, len)), body);
                continue;
            }
            match body.get(len) {
                None => break,
                Some(&VALID) => sink.frame(peer, header, Source::from(&body[..len])),
                Some(&VOID) => {}
                Some(_) => return Err(Departure::Misbehaved("it sent a frame with a damaged end")),
            }
            rest = &rest[HEAD + len + 1..];
        }
        let used = self.len - rest.len();
        if used > 0 {
            self.buffer.copy_within(used..self.len, 0);
            self.len -= used;
        }
        Ok(())
    }

    /// Throws a bounded amount away, and says whether the stream has ended.
    pub fn discard(&mut self, socket: &Socket) -> bool {
        for _ in 0..64 {
            match stream::read(socket, [Destination::EMPTY, (&mut self.buffer[..]).into()]) {
                Moved::Bytes(_) => {}
                Moved::Nothing => break,
                Moved::Ended => return true,
            }
        }
        false
    }
}
