//! Large payloads: the sender writes them from its buffer into the receiver's.
//!
//! A send that is withdrawn must be rid of its writes without the peer's help. So few are under way
//! at once, and none is ever queued behind a send, which a peer with no free buffer can hold up.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use spinwire_engine::wire::{Header, Key};
use spinwire_engine::{Data, Destination, Sent, Source, Urgency};

use super::abi::{ACCESS_PAYLOAD, Sge};
use super::hold::Hold;
use super::link::Link;
use super::pinned::Pins;
use super::sender::Remote;
use crate::transport::stripes::STRIPED_FROM;

const MAX_WRITE: usize = 1 << 20;
/// A withdrawal waits for at most this many bytes to cross.
const MAX_UNDER_WAY: usize = 4 << 20;
const MAX_HELD_ENDS: usize = 32;

/// On a healthy fabric the answer to a revocation comes well within this.
const REVOCATION_WAIT: Duration = Duration::from_micros(100);

/// An operation's buffer, while the device may use it.
pub(super) struct HeldBuffer {
    hold: Hold,
    slot: u32,
    /// A receive's number among the buffers exposed to its peer; 0 for a send.
    window: u64,
    /// A send's buffer is free once this many of the link's writes are retired.
    writes: u64,
    releasing_since: Option<Instant>,
}

pub(super) struct Bulk {
    /// Writes that the engine has been told are on their way.
    pub writes: u64,
    /// Their bytes since the last time that all were retired.
    under_way: usize,
    /// The last of them, if it waits for a send to land.
    held_write: Option<(Sge, Remote)>,
    /// Frames that end payloads. They wait for the end of the round, so that they do not hold up
    /// the writes of the next payloads.
    held_ends: Vec<Header>,
    /// The last thing that the engine handed over was a write.
    has_written: bool,
    /// Buffers that we have exposed.
    windows: u64,
    /// The last of the peer's that we have been asked to write.
    peers_window: u64,
}

impl Bulk {
    pub fn new() -> Self {
        Self {
            writes: 0,
            under_way: 0,
            held_write: None,
            held_ends: Vec::with_capacity(MAX_HELD_ENDS),
            has_written: false,
            windows: 0,
            peers_window: 0,
        }
    }

    #[inline(always)]
    pub fn holds_a_write(&self) -> bool {
        self.held_write.is_some()
    }

    #[inline(always)]
    pub fn is_waiting(&self) -> bool {
        self.holds_a_write() || !self.held_ends.is_empty()
    }

    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.has_written || self.is_waiting()
    }
}

impl Link {
    /// # Safety
    /// The bytes must be an operation's buffer, and the held buffer must end before the operation does.
    unsafe fn hold_buffer(
        &mut self,
        pins: &Pins,
        (slot, bytes, access): (u32, Source<'_>, u32),
        least: usize,
    ) -> Option<HeldBuffer> {
        // SAFETY: as the caller promises.
        let hold = unsafe { Hold::new(self.sender.pair.device(), pins, bytes, access, least) }?;
        self.tally.registrations += hold.cost();
        Some(HeldBuffer { hold, slot, window: 0, writes: 0, releasing_since: None })
    }

    pub fn expose(
        &mut self,
        pins: &Pins,
        slot: u32,
        buffer: Destination<'_>,
    ) -> Option<(HeldBuffer, Key)> {
        let bytes = Some(buffer.as_source()).filter(|it| it.len() > self.terms.payload_limit)?;
        // SAFETY: it is a receive's buffer, which the engine releases before the receive ends.
        let held = unsafe {
            self.hold_buffer(pins, (slot, bytes, ACCESS_PAYLOAD), self.terms.register_from)
        }?;
        self.bulk.windows += 1;
        let window = self.bulk.windows;
        if bytes.len() >= STRIPED_FROM {
            // SAFETY: as above.
            self.with_rails(|rails, link| unsafe { rails.expose(link, pins, slot, bytes, window) });
        }
        let key = [buffer.as_ptr() as u64, window << 32 | u64::from(held.hold.keys.remote)];
        Some((HeldBuffer { window, ..held }, key))
    }

    /// Whether the peer has not begun to write this exposed buffer, and never will. For any other
    /// that it has not begun, it will now send frames.
    pub fn revoke(&mut self, &HeldBuffer { window, slot, .. }: &HeldBuffer) -> bool {
        if self.control.revoked_below <= window {
            self.control.revoked_below = self.bulk.windows + 1;
            let start = Instant::now();
            while self.is_inquiring() && start.elapsed() < REVOCATION_WAIT {
                self.inquire();
            }
        }
        let (control, progress) = self.answer;
        let is_revoked = window < control.revoked_below && progress.window < window;
        if is_revoked {
            self.rails.iter_mut().for_each(|rails| rails.release(slot));
        }
        is_revoked
    }

    /// Decides, once for each of the peer's buffers, whether to write it or to send frames.
    fn begin_writing(&mut self, pins: &Pins, data: &Data<'static>) -> Option<HeldBuffer> {
        let (number, key) = data.window.map(|[_, word]| ((word >> 32) as u32, word as u32))?;
        let ahead = number.wrapping_sub(self.bulk.peers_window as u32);
        if ahead == 0 || data.offset > 0 {
            return None;
        }
        self.bulk.peers_window = self.bulk.peers_window.wrapping_add(ahead.into());
        // The peer has paid for its own registration already.
        let least = self.terms.register_from / 2;
        // SAFETY: it is a send's buffer, which the engine releases before the send ends.
        let held = unsafe { self.hold_buffer(pins, (data.slot, data.bytes, 0), least) }?;
        self.mailbox.claim_window(self.bulk.peers_window).then_some(())?;
        self.with_rails(|rails, link| {
            rails.begin(link, pins, data, number, [held.hold.keys.local, key])
        });
        Some(held)
    }

    pub fn send_data(
        &mut self,
        pins: &Pins,
        held: &mut Option<HeldBuffer>,
        data: Data<'static>,
    ) -> usize {
        if held.is_none() {
            *held = self.begin_writing(pins, &data);
        }
        let (Some(held), Some([address, key])) = (held, data.window) else {
            let piece = data.bytes.take(data.payload_limit);
            let sent = self.send(data.header, piece, Urgency::Now);
            return if sent == Sent::Full { 0 } else { piece.len() };
        };
        if let Some(Some(len)) = self.with_rails(|rails, link| rails.send_data(link, data)) {
            return len;
        }
        let len = data.bytes.len().min(MAX_WRITE).min(self.terms.max_write);
        let span = Sge {
            addr: data.bytes.as_ptr() as u64,
            length: len as u32,
            lkey: held.hold.keys.local,
        };
        let writes = self.write(span, Remote { address, key: key as u32 }.at(data.offset));
        writes.map(|writes| held.writes = writes).map_or(0, |()| len)
    }

    /// Takes on a write from a held buffer if there is room, and gives its count among the link's.
    pub fn write(&mut self, span: Sge, to: Remote) -> Option<u64> {
        let len = span.length as usize;
        self.post_held_write().then_some(())?;
        if self.bulk.under_way + len > MAX_UNDER_WAY {
            self.sender.reap();
        }
        if self.sender.bulk_retired == self.bulk.writes {
            self.bulk.under_way = 0;
        } else if self.bulk.under_way + len > MAX_UNDER_WAY {
            return None;
        }
        let bulk = &mut self.bulk;
        bulk.held_write = Some((span, to));
        (bulk.writes, bulk.under_way, bulk.has_written) =
            (bulk.writes + 1, bulk.under_way + len, true);
        self.post_held_write();
        Some(self.bulk.writes)
    }

    /// Says whether no write is held any longer.
    fn post_held_write(&mut self) -> bool {
        let Some((span, to)) = self.bulk.held_write else { return true };
        let has_landed = self.last_send.is_none_or(|send| {
            self.read_by_peer >= send.frames
                || self.sender.settle(send.requests, self.terms.mailbox)
        });
        if has_landed && self.sender.has_room(1, 0) {
            // SAFETY: `release` keeps the held buffer until this is retired or the link is halted.
            unsafe { self.sender.post_bulk(span, to) };
            (self.bulk.held_write, self.last_send) = (None, None);
        }
        self.bulk.held_write.is_none()
    }

    /// Says whether nothing is held any longer.
    pub fn post_waiting(&mut self) -> bool {
        if !self.post_held_write() {
            return false;
        }
        while let Some(&end) = self.bulk.held_ends.first() {
            if !self.post_frame(end, Source::EMPTY) {
                return false;
            }
            self.bulk.held_ends.remove(0);
        }
        true
    }

    /// What becomes of a frame that follows a write; `None` if it can go as usual.
    #[inline(never)]
    pub fn send_among_writes(&mut self, header: Header, urgency: Urgency) -> Option<Sent> {
        if !self.post_held_write() {
            return Some(Sent::Full);
        }
        let follows_write = std::mem::take(&mut self.bulk.has_written);
        let may_wait = follows_write && header.ends_data() && urgency == Urgency::MayQueue;
        if may_wait && self.bulk.held_ends.len() < MAX_HELD_ENDS {
            self.bulk.held_ends.push(header);
            // No operation awaits this ticket: the send ends with the peer's receipt.
            return Some(Sent::Queued(0));
        }
        (!self.post_waiting()).then_some(Sent::Full)
    }

    /// Starts no further write from the buffer, and says whether the device is done with it or
    /// never will be.
    pub fn may_release(&mut self, held: &mut HeldBuffer) -> bool {
        let are_rails_free = self.with_rails(|rails, link| {
            let is_free = rails.stop(held.slot, &mut held.writes);
            is_free || rails.attend(link) && rails.stop(held.slot, &mut held.writes)
        });
        if held.writes == self.bulk.writes && self.bulk.held_write.take().is_some() {
            held.writes -= 1;
            self.bulk.writes = held.writes;
        }
        let is_free = |link: &Self| link.sender.bulk_retired >= held.writes;
        if is_free(self) || self.sender.reap() && is_free(self) {
            // A rail that is stuck fails by itself, and the link lives on.
            return are_rails_free.unwrap_or(true) || !self.is_device_working(false);
        }
        let since = *held.releasing_since.get_or_insert_with(Instant::now);
        !self.is_device_working(since.elapsed() > self.terms.patience)
    }

    /// On return the device has finished with the buffer. Only ending a link calls this without
    /// asking first, and then waits for the last writes to cross.
    pub fn release(&mut self, mut held: HeldBuffer) {
        while !self.may_release(&mut held) {
            std::thread::yield_now();
        }
        if self.sender.bulk_retired < held.writes {
            self.sender.pair.halt();
        }
        self.rails.iter_mut().for_each(|rails| rails.release(held.slot));
    }
}
