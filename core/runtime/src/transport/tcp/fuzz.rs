//! However a stream is cut into reads, the same frames come out of it.
//!
//! The input is the length of a piece, and then the stream.

use std::sync::Arc;

use spinwire_engine::wire::Header;
use spinwire_engine::{Departure, Destination, Lease, PeerId, Sink, Source};
use zerocopy::{FromBytes, IntoBytes};

use super::frame::{GOODBYE, Head, PAYLOAD_LIMIT, VALID, VOID};
use super::inbox::Inbox;
use crate::fuzz::Target;
use crate::sys::{Poller, Socket, stream};

pub(crate) const STREAM: Target = Target { name: "stream", samples, run };

/// Pieces of data that follow each other under one header count as one frame.
#[derive(Debug, Default, PartialEq)]
struct Heard {
    frames: Vec<(Header, Vec<u8>)>,
    notes: Vec<(u16, u8, u32, u64)>,
    /// Where chunks land.
    exposed: Vec<u8>,
    end: Option<Departure>,
}

struct Listener {
    heard: Heard,
    /// Where data may land directly, unless it is empty.
    window: Vec<u8>,
}

impl Heard {
    fn add(&mut self, header: Header, payload: Source<'_>) {
        if !header.is_data() || self.frames.last().is_none_or(|last| last.0 != header) {
            self.frames.push((header, Vec::new()));
        }
        let bytes = &mut self.frames.last_mut().unwrap().1;
        bytes.reserve(payload.len());
        stream::append(bytes, payload);
    }
}

impl Sink for Listener {
    fn frame(&mut self, _: PeerId, header: Header, payload: Source<'_>) {
        assert!(header.is_data() || payload.len() <= PAYLOAD_LIMIT);
        self.heard.add(header, payload);
    }

    fn loan(&mut self, _: PeerId, _: Header, _: Lease) {
        unreachable!("a stream lends nothing");
    }

    fn data_destination(&mut self, _: PeerId, _: Header) -> Option<Destination<'_>> {
        (!self.window.is_empty()).then(|| self.window[..].as_mut().into())
    }

    fn data_landed(&mut self, _: PeerId, header: Header, len: usize) {
        self.heard.add(header, self.window[..len].into());
    }

    fn exposed(&mut self, _: PeerId, _: Header) -> Option<Destination<'_>> {
        self.heard.exposed.resize(1000, 0);
        Some(self.heard.exposed[..].as_mut().into())
    }

    fn flushed(&mut self, _: PeerId, _: u64) {}

    fn ended(&mut self, _: PeerId, _: Departure) {}
}

fn hear(bytes: &[u8], piece: usize, window: usize) -> Heard {
    let [theirs, ours] = Socket::pair(&Arc::new(Poller::new().unwrap()));
    let mut listener = Listener { heard: Heard::default(), window: vec![0; window] };
    let (mut inbox, mut notes) = (Inbox::new().unwrap(), Vec::new());
    let mut on_note = |note| {
        notes.push(note);
        true
    };
    let outcome = bytes.chunks(piece).try_for_each(|piece| {
        theirs.send_whole(piece, &[]).unwrap();
        while inbox.read(&ours, PeerId(1), &mut listener, &mut on_note)? {}
        Ok(())
    });
    // A chunk that does not fit is noticed with its first byte, or just before it.
    let end =
        outcome.and_then(|()| inbox.read(&ours, PeerId(1), &mut listener, &mut on_note)).err();
    Heard { end, notes, ..listener.heard }
}

fn run(input: &[u8]) -> bool {
    let Some((&piece, bytes)) = input.split_first() else { return false };
    // A long stream in tiny pieces would only be slow.
    let piece = usize::from(piece).max(1 + bytes.len() / 64);
    let whole = hear(bytes, 32 << 10, 0);
    assert_eq!(hear(bytes, piece, 100), whole);
    whole.end == Some(Departure::Closed)
}

fn samples() -> Vec<Vec<u8>> {
    let head = |kind: u8, len: u32| {
        // The fourth byte marks a chunk.
        let bytes = [[kind & 0x7f, 0, 0, kind >> 7], [0; 4], [kind; 4], [kind; 4]].concat();
        let header = Header::read_from_bytes(&bytes).unwrap();
        Head { len, header }.as_bytes().to_vec()
    };
    let body = |kind, len| [head(kind, len), (0..len).map(|at| at as u8).collect()].concat();
    let frame = |len, mark| [body(1, len), vec![mark]].concat();
    let (data, goodbye) = (|len| body(5, len), || head(0, GOODBYE));
    vec![
        [vec![1], frame(0, VALID), frame(8, VOID), frame(3, VALID), goodbye()].concat(),
        [vec![7], data(40), frame(8, VALID), data(0), data(300), goodbye()].concat(),
        [vec![9], body(0x85, 700), body(21, 0), vec![VALID], data(9), goodbye()].concat(),
        [vec![250], frame(5000, VALID), data(5000), frame(1, VALID), goodbye()].concat(),
    ]
}
