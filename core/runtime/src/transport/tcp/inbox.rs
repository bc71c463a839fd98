//! Turns a socket's bytes, which are untrusted, back into frames.

use std::io;

use spinwire_engine::wire::Header;
use spinwire_engine::{Departure, Destination, PeerId, Sink, Source};
use zerocopy::FromBytes;

use super::frame::{BUFFER_BYTES, DATA_LIMIT, GOODBYE, HEAD, Head, PAYLOAD_LIMIT, VALID, VOID};
use crate::sys::stream::{self, Moved};
use crate::sys::{Socket, check_headroom};
use crate::transport::stripes::{BAD_NOTE, CHUNK};

/// How far a read goes past what is known to be ordinary frames. A large payload may start there,
/// and this much of it is then copied.
const READ_AHEAD: usize = 4 << 10;

const READS_PER_ROUND: usize = 4;

/// Takes a note, and says whether it made sense.
type OnNote<'a> = &'a mut dyn FnMut((u16, u8, u32, u64)) -> bool;

/// The data frame that is arriving.
#[derive(Clone, Copy)]
struct Arriving {
    header: Header,
    /// How much is still to come.
    left: usize,
    /// For a chunk, the place in its exposed buffer that its next byte has.
    place: Option<usize>,
}

impl Arriving {
    /// Where its next bytes belong. It is empty if nobody wants them.
    fn destination(self, peer: PeerId, sink: &mut dyn Sink) -> Result<Destination<'_>, Departure> {
        let rest = match self.place {
            None => sink.data_destination(peer, self.header),
            Some(place) => match sink.exposed(peer, self.header) {
                Some(buffer) if place + self.left > buffer.len() => {
                    return Err(Departure::Misbehaved("it sent a chunk past its buffer's end"));
                }
                buffer => buffer.map(|buffer| buffer.skip(place)),
            },
        };
        Ok(rest.map_or(Destination::EMPTY, |rest| rest.take(self.left)))
    }

    /// What remains after so many bytes. A chunk that is whole is counted.
    fn after(self, len: usize, chunks: &mut u32) -> Option<Self> {
        *chunks = chunks.wrapping_add((len == self.left && self.place.is_some()).into());
        let (left, place) = (self.left - len, self.place.map(|place| place + len));
        (left > 0).then_some(Self { left, place, ..self })
    }
}

pub(super) struct Inbox {
    buffer: Box<[u8]>,
    /// `buffer[..len]` is the start of a frame.
    len: usize,
    data: Option<Arriving>,
    takes_only_chunks: bool,
    /// All that has been read, and the chunks among it. That count wraps.
    pub bytes: u64,
    pub chunks: u32,
    /// The last read was cut short by its limit, among ordinary frames.
    is_flooded: bool,
    /// The payload of the last message, so that another like it takes one read.
    last_len: usize,
}

impl Inbox {
    pub fn new() -> io::Result<Self> {
        // Zeroed by the allocator, its pages take no memory until they are used.
        check_headroom()?;
        let (len, data, takes_only_chunks, bytes, chunks, is_flooded, last_len) =
            Default::default();
        let buffer = vec![0; BUFFER_BYTES].into();
        Ok(Self { buffer, len, data, takes_only_chunks, bytes, chunks, is_flooded, last_len })
    }

    pub fn for_chunks() -> io::Result<Self> {
        Ok(Self { takes_only_chunks: true, ..Self::new()? })
    }

    /// Delivers a bounded amount, and says whether anything came; or how the link has ended.
    pub fn read(
        &mut self,
        socket: &Socket,
        peer: PeerId,
        sink: &mut dyn Sink,
        on_note: OnNote<'_>,
    ) -> Result<bool, Departure> {
        for reads in 0..READS_PER_ROUND {
            let direct =
                self.data.map_or(Ok(Destination::EMPTY), |it| it.destination(peer, sink))?;
            let direct_len = direct.len();
            let room = BUFFER_BYTES - self.len;
            let ahead = match self.data {
                Some(Arriving { left, .. }) if direct_len == 0 => left.max(READ_AHEAD).min(room),
                Some(Arriving { left, .. }) if direct_len < left => 0,
                None if self.is_flooded => room,
                None => (self.last_len + READ_AHEAD).min(room),
                Some(_) => READ_AHEAD.min(room),
            };
            let spare = Destination::from(&mut self.buffer[self.len..][..ahead]);
            let count = match stream::read(socket, [direct, spare]) {
                Moved::Bytes(count) => count,
                Moved::Nothing => return Ok(reads > 0),
                Moved::Ended => return Err(Departure::Lost),
            };
            let landed = count.min(direct_len);
            if let Some(data) = self.data.filter(|_| landed > 0) {
                if data.place.is_none() {
                    sink.data_landed(peer, data.header, landed);
                }
                self.data = data.after(landed, &mut self.chunks);
            }
            (self.len, self.bytes) = (self.len + count - landed, self.bytes + count as u64);
            self.deliver(peer, sink, on_note)?;
            let is_drained = count < direct_len + ahead;
            self.is_flooded = self.data.is_none() && (!is_drained || self.len > 0);
            // The engine's answer to a payload's end should not wait for the next payload.
            if is_drained || landed > 0 {
                break;
            }
        }
        Ok(true)
    }

    fn deliver(
        &mut self,
        peer: PeerId,
        sink: &mut dyn Sink,
        on_note: OnNote<'_>,
    ) -> Result<(), Departure> {
        let mut rest = &self.buffer[..self.len];
        while !rest.is_empty() {
            if let Some(data) = self.data {
                let (piece, after) = rest.split_at(data.left.min(rest.len()));
                match data.place {
                    None => sink.frame(peer, data.header, Source::from(piece)),
                    Some(_) => _ = data.destination(peer, sink)?.fill(Source::from(piece)),
                }
                self.data = data.after(piece.len(), &mut self.chunks);
                rest = after;
                continue;
            }
            let Ok((Head { len, header }, body)) = Head::read_from_prefix(rest) else { break };
            let place = header.chunk().map(|number| number as usize * CHUNK);
            if self.takes_only_chunks && place.is_none() {
                return Err(Departure::Misbehaved("it carried something other than a chunk"));
            }
            if len == GOODBYE {
                return Err(Departure::Closed);
            }
            let len = len as usize;
            if len > if header.is_data() { DATA_LIMIT } else { PAYLOAD_LIMIT } {
                return Err(Departure::Misbehaved("it sent a frame that was longer than agreed"));
            }
            if header.is_data() {
                self.last_len = 0;
                (self.data, rest) =
                    ((len > 0).then_some(Arriving { header, left: len, place }), body);
                continue;
            }
            match body.get(len) {
                None => break,
                Some(&VALID) => match header.as_note().map(&mut *on_note) {
                    None => sink.frame(peer, header, Source::from(&body[..len])),
                    Some(true) => {}
                    Some(false) => return Err(Departure::Misbehaved(BAD_NOTE)),
                },
                Some(&VOID) => {}
                Some(_) => return Err(Departure::Misbehaved("it sent a frame with a damaged end")),
            }
            if header.is_message() {
                self.last_len = len;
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
