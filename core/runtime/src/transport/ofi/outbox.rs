//! A link's frames, from when they are made until the peer acknowledges them.

#![allow(unsafe_code)]

use std::io::IoSlice;

use spinwire_engine::{Destination, Source};
use zerocopy::IntoBytes;

use super::frame::{PREFIX_BYTES, Prefix, WINDOW, kind};
use crate::sys::{Mapping, describe_failure};

const BYTES: u64 = 256 << 10;

/// Kept for the link's own frames, without which the peer could make no room.
const RESERVED_FRAMES: u64 = 32;
const RESERVED_BYTES: u64 = 4 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Room {
    Ordinary,
    Reserved,
}

#[derive(Clone, Copy, Default)]
struct Record {
    /// Positions only grow.
    start: u64,
    len: u16,
    is_confirmed: bool,
    /// It is the engine's, so an operation may end on the word that it has arrived.
    is_awaited: bool,
}

pub(super) struct Outbox {
    pub memory: Mapping,
    records: [Record; WINDOW],
    end: u64,
    // Each of these counts frames.
    pub made: u64,
    pub acknowledged: u64,
    /// They need no further call to arrive.
    pub safe: u64,
    /// They are in the socket, or need not be; and so many bytes of the next are.
    copied: u64,
    copied_bytes: usize,
}

impl Outbox {
    pub fn new() -> Result<Self, String> {
        let memory = Mapping::private(BYTES as usize)
            .map_err(|cause| describe_failure("map a ring for libfabric", &cause))?;
        let records = [Record::default(); WINDOW];
        let (end, made, acknowledged, safe, copied, copied_bytes) = Default::default();
        Ok(Self { memory, records, end, made, acknowledged, safe, copied, copied_bytes })
    }

    fn record(&self, number: u64) -> Record {
        self.records[number as usize % WINDOW]
    }

    /// Where a frame with so long a payload would go.
    pub fn place(&self, payload: usize, room: Room) -> Option<u64> {
        let (frames, bytes) = match room {
            Room::Ordinary => (WINDOW as u64 - RESERVED_FRAMES, BYTES - RESERVED_BYTES),
            Room::Reserved => (WINDOW as u64, BYTES),
        };
        let len = (PREFIX_BYTES + payload) as u64;
        let fits_before_wrap = self.end % BYTES + len <= BYTES;
        let start = if fits_before_wrap { self.end } else { self.end.next_multiple_of(BYTES) };
        let oldest = self.acknowledged.min(self.copied);
        let tail = if oldest == self.made { start } else { self.record(oldest).start };
        (self.made - oldest < frames && start + len - tail <= bytes).then_some(start)
    }

    /// Numbers a frame and keeps it, if there is room.
    pub fn push(&mut self, prefix: Prefix, payload: Source<'_>, room: Room) -> bool {
        let Some(start) = self.place(payload.len(), room) else { return false };
        let prefix = Prefix { number: self.made as u32, len: payload.len() as u16, ..prefix };
        let len = PREFIX_BYTES + payload.len();
        self.records[self.made as usize % WINDOW] = Record {
            start,
            len: len as u16,
            is_confirmed: false,
            is_awaited: prefix.kind == kind::ENGINE,
        };
        // SAFETY: `place` found these bytes within our memory and free. A provider may still read
        // the frame that was here, but the peer has that one, and knows a repeat by its tag.
        let mut place = unsafe { Destination::from_raw(self.frame(self.made).0, len) };
        place.fill(prefix.as_bytes().into());
        place.skip(PREFIX_BYTES).fill(payload);
        self.end = (start + len as u64).next_multiple_of(8);
        self.made += 1;
        true
    }

    /// The start and length of a frame that is still kept.
    pub fn frame(&self, number: u64) -> (*mut u8, usize) {
        let Record { start, len, .. } = self.record(number);
        (self.memory.start().as_ptr().wrapping_add((start % BYTES) as usize), len.into())
    }

    /// The provider has completed a frame. Unless it `is_trusted` to have delivered it, one that
    /// is awaited needs the peer's own word, or the socket.
    pub fn confirm(&mut self, number: u64, is_trusted: bool) {
        if number >= self.safe && (is_trusted || !self.record(number).is_awaited) {
            self.records[number as usize % WINDOW].is_confirmed = true;
            self.advance_safe();
        }
    }

    /// Takes the peer's word for what it has, and says whether that is possible.
    pub fn acknowledge(&mut self, next: u32) -> bool {
        let acknowledged =
            self.acknowledged + u64::from(next.wrapping_sub(self.acknowledged as u32));
        if acknowledged <= self.made {
            self.acknowledged = acknowledged;
            self.advance_safe();
        }
        acknowledged <= self.made
    }

    fn advance_safe(&mut self) {
        if self.copied_bytes == 0 {
            self.copied = self.copied.max(self.acknowledged);
        }
        self.safe = self.safe.max(self.acknowledged).max(self.copied);
        while self.safe < self.made && self.record(self.safe).is_confirmed {
            self.safe += 1;
        }
    }

    /// Whether the socket has yet to take some of the first `count` frames.
    pub fn owes_socket(&self, count: u64) -> bool {
        self.copied < count || self.copied_bytes > 0
    }

    /// The bytes among the first `count` frames that the peer may lack, given so many that the socket
    /// has taken and the peer's host has not confirmed.
    pub fn undelivered(&self, count: u64, unacknowledged: usize) -> u64 {
        let bytes_from = |first: u64| (first..self.made).map(|at| self.frame(at).1).sum::<usize>();
        if count <= self.acknowledged {
            return 0;
        }
        let outstanding = unacknowledged + bytes_from(self.copied) - self.copied_bytes;
        outstanding.saturating_sub(bytes_from(count)) as u64
    }

    /// Offers `write` every frame that the peer may lack, so that the socket never has a gap.
    /// Says whether it took anything.
    pub fn copy_out(&mut self, write: impl FnOnce(&[IoSlice<'_>]) -> usize) -> bool {
        let mut slices = [IoSlice::new(&[]); 64];
        let count = slices.len().min((self.made - self.copied) as usize);
        for (slice, number) in slices.iter_mut().zip(self.copied..self.made) {
            let (start, len) = self.frame(number);
            // SAFETY: the frame is kept, and only `push` writes.
            *slice = IoSlice::new(unsafe { std::slice::from_raw_parts(start, len) });
        }
        slices[0].advance(self.copied_bytes);
        let written = write(&slices[..count]);
        self.copied_bytes += written;
        while self.copied < self.made && self.copied_bytes >= self.frame(self.copied).1 {
            self.copied_bytes -= self.frame(self.copied).1;
            self.copied += 1;
        }
        self.advance_safe();
        written > 0
    }
}

#[cfg(test)]
mod tests {
    use super::super::frame::{PAYLOAD_LIMIT, parse};
    use super::*;

    /// Writes of any length, between acknowledgements and wraps, make a stream of whole frames
    /// that skips only what was acknowledged.
    #[test]
    fn the_socket_gets_whole_frames_without_gaps() {
        let (mut outbox, mut stream) = (Outbox::new().unwrap(), Vec::new());
        let payload = |number: u64| vec![number as u8; number as usize * 977 % PAYLOAD_LIMIT];
        let mut had = 0;
        for step in 0..20_000_u64 {
            outbox.push(Prefix::default(), payload(outbox.made)[..].into(), Room::Ordinary);
            outbox.copy_out(|slices| {
                let (before, room) = (stream.len(), (step * 7919 % 9000) as usize);
                stream.extend(slices.iter().flat_map(|slice| slice.iter()).take(room));
                stream.len() - before
            });
            while let Some((prefix, bytes)) = parse(stream[..].into()) {
                let number = u64::from(prefix.number);
                assert!(number <= had, "frame {had} was skipped");
                assert_eq!(stream[PREFIX_BYTES..][..bytes.len()], payload(number));
                had = had.max(number + 1);
                stream.drain(..PREFIX_BYTES + usize::from(prefix.len));
            }
            if step % 50 == 0 {
                // The fabric has brought a few more.
                had = outbox.made.min(had + step % 7);
                assert!(outbox.acknowledge(had as u32));
            }
            assert!(outbox.safe <= had);
        }
        assert!(had > 5000);
        assert!(!outbox.acknowledge(outbox.made as u32 + 1));
    }
}
