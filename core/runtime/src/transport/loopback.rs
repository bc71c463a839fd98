//! The `self` transport: both ends of a ring in private memory, and one copy for large payloads.

#![allow(unsafe_code)]

use spinwire_engine::ring::{CacheHints, Channel, Layout, Region, Side};
use spinwire_engine::wire::{Header, Key};
use spinwire_engine::{Destination, PeerId, Pull, Released, Sent, Sink, Source, Urgency};

use super::{Carrier, TransportKind};

use crate::sys::{Mapping, describe_failure, table};

const LAYOUT: Layout = Layout::new(256, 64 << 10).unwrap();
const FRAMES_PER_POLL: usize = 64;
const BYTES_PER_PULL: usize = 1 << 20;

pub(super) struct Loopback {
    ring: Option<Ring>,
    requests: u32,
}

struct Ring {
    writer: Channel,
    reader: Channel,
    peer: PeerId,
    /// By the slot of the send.
    offers: Vec<Offered>,
    last_serial: u64,
    /// The serial number of the offer that is being pulled, and how far that has come.
    pulling: (u64, usize),
    _memory: Mapping,
}

#[derive(Clone, Copy, Default)]
struct Offered {
    /// 0 once released.
    serial: u64,
    bytes: Source<'static>,
    is_taken: bool,
}

impl Loopback {
    pub fn new(requests: u32) -> Self {
        Self { ring: None, requests }
    }

    pub fn open(&mut self, peer: PeerId) -> Result<usize, String> {
        let failed = |cause| describe_failure("map a ring for messages to self", &cause);
        let memory = Mapping::private(LAYOUT.bytes()).map_err(failed)?;
        // SAFETY: the mapping is aligned, lives as long as the channels, and has no other use.
        let region = unsafe { Region::new(memory.start(), memory.len()) };
        let end = |side| Channel::new(region, LAYOUT, side, CacheHints::default());
        self.ring = Some(Ring {
            writer: end(Side::Second),
            reader: end(Side::First),
            peer,
            offers: table(self.requests as usize, Offered::default).map_err(failed)?,
            last_serial: 0,
            pulling: (0, 0),
            _memory: memory,
        });
        Ok(LAYOUT.payload_limit())
    }
}

impl Carrier for Loopback {
    fn kind(&self) -> TransportKind {
        TransportKind::Loopback
    }

    fn send(&mut self, _: PeerId, header: Header, payload: Source<'_>, _: Urgency) -> Sent {
        let is_sent = self.ring.as_mut().is_some_and(|ring| ring.writer.send(header, payload));
        if is_sent { Sent::Done } else { Sent::Full }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        let Some(Ring { reader, peer, .. }) = &mut self.ring else { return false };
        let mut next = || reader.receive(|header, payload| sink.frame(*peer, header, payload));
        let frames = (0..FRAMES_PER_POLL).take_while(|_| next() == Ok(true)).count();
        reader.publish_progress();
        frames > 0
    }

    fn offer(&mut self, _: PeerId, slot: u32, bytes: Source<'static>) -> Option<Key> {
        let ring = self.ring.as_mut()?;
        ring.last_serial += 1;
        // Spare requests may have been added.
        ring.offers.resize(ring.offers.len().max(slot as usize + 1), Offered::default());
        ring.offers[slot as usize] = Offered { serial: ring.last_serial, bytes, is_taken: false };
        Some([slot.into(), ring.last_serial])
    }

    fn pull(&mut self, _: PeerId, _: u32, [slot, serial]: Key, buffer: Destination<'_>) -> Pull {
        let Some(Ring { offers, pulling, .. }) = &mut self.ring else { return Pull::Failed };
        let Some(offer) = offers.get_mut(slot as usize).filter(|offer| offer.serial == serial)
        else {
            return Pull::Failed;
        };
        let (start, len) = (if pulling.0 == serial { pulling.1 } else { 0 }, buffer.len());
        let (from, to) = (offer.bytes.skip(start), buffer.skip(start).take(BYTES_PER_PULL));
        let copied = from.len().min(to.len());
        // SAFETY: both have this many bytes. Other languages let a program make them overlap.
        unsafe { std::ptr::copy(from.as_ptr(), to.as_ptr(), copied) };
        *pulling = (serial, start + copied);
        offer.is_taken = start + copied == len;
        if offer.is_taken { Pull::Done } else { Pull::Advanced }
    }

    fn release(&mut self, _: PeerId, slot: u32) -> Released {
        let offer = self
            .ring
            .as_mut()
            .and_then(|ring| ring.offers.get_mut(slot as usize))
            .map(std::mem::take);
        if offer.is_some_and(|offer| offer.is_taken) { Released::Taken } else { Released::Untaken }
    }
}
