//! The only memory that a peer can reach for as long as its link lasts: a page of flags, and a
//! ring of small frames.
//!
//! The flags let an end stop its peer from *starting* something, without the peer's help. It
//! writes its [`ControlWords`] here and then reads the [`Progress`]; the peer stores its progress,
//! fences, and then loads the control words. One of the two sees what the other did.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;

use spinwire_engine::Source;
use spinwire_engine::wire::Header;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::abi::{ACCESS_LOCAL_WRITE, ACCESS_REMOTE_READ, ACCESS_REMOTE_WRITE, Sge};
use super::device::Device;
use super::objects::Block;

/// As long as the largest packet, so that reading it tests the path's MTU.
pub(super) const PAGE: usize = 4096;

// Offsets in the page, each on its own cache line.
pub(super) const CONTROL: usize = 0;
pub(super) const PROGRESS: usize = 64;
const PEERS_PROGRESS: usize = 128;
pub(super) const NONCE: usize = PAGE - 8;

const SLOT: usize = 256;
pub(super) const RING_PAYLOAD: usize = SLOT - size_of::<Trailer>();

/// What an end allows its peer.
#[derive(Clone, Copy, Default, PartialEq, Eq, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct ControlWords {
    /// Not zero while the ring is polled.
    pub ring_is_open: u64,
    /// Exposed buffers are numbered from 1. Writing must not begin on one below this.
    pub revoked_below: u64,
}

/// What an end has started.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// No later frame than this many has gone to the ring.
    pub frames: u64,
    /// The last exposed buffer that it has begun to write.
    pub window: u64,
}

/// Ends a slot, after the payload, so that the stamp is the last to land.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Trailer {
    pub header: Header,
    pub len: u16,
    /// How many of our frames the sender had read.
    pub read: u16,
    /// The frame's number, plus one.
    pub stamp: u32,
}

/// Where in a mailbox the slot for a frame ends. Frames that are sent skip theirs.
#[inline(always)]
pub(super) fn slot_end(frame: u64, slots: usize) -> usize {
    PAGE + ((frame as usize & (slots - 1)) + 1) * SLOT
}

pub(super) struct Mailbox {
    pub block: Block,
    /// A power of two; 0 if there is no ring.
    pub slots: usize,
}

impl Mailbox {
    pub fn bytes(slots: usize) -> usize {
        PAGE + (slots * SLOT).next_multiple_of(PAGE)
    }

    pub fn new(device: &Arc<Device>, slots: usize, nonce: u64) -> io::Result<Self> {
        // No relaxed ordering: the ring relies on the order of bytes, and a frame on that of writes.
        let access = ACCESS_LOCAL_WRITE | ACCESS_REMOTE_WRITE | ACCESS_REMOTE_READ;
        let mailbox = Self { block: Block::new(device, Self::bytes(slots), access)?, slots };
        mailbox.store(NONCE, nonce);
        Ok(mailbox)
    }

    // Relaxed: the fence in `begin`, or a completion, orders these against the device.
    #[inline(always)]
    fn load(&self, offset: usize) -> u64 {
        self.block.memory.word(offset / 8).load(Relaxed)
    }

    #[inline(always)]
    fn store(&self, offset: usize, value: u64) {
        self.block.memory.word(offset / 8).store(value, Relaxed);
    }

    /// Publishes progress if the peer's control words allow it both before and after, and says if so.
    #[inline(always)]
    fn begin(&self, offset: usize, progress: u64, is_allowed: impl Fn() -> bool) -> bool {
        is_allowed() && {
            self.store(offset, progress);
            // Pairs with the peer's read, which its device keeps behind its write of the control words.
            fence(SeqCst);
            is_allowed()
        }
    }

    /// Whether the frame with this number may go to the peer's ring.
    #[inline(always)]
    pub fn claim_slot(&self, frame: u64) -> bool {
        self.begin(PROGRESS, frame + 1, || self.load(CONTROL) != 0)
    }

    /// Whether the exposed buffer with this number may be written, in full.
    pub fn claim_window(&self, window: u64) -> bool {
        self.begin(PROGRESS + 8, window, || self.load(CONTROL + 8) <= window)
    }

    /// Where to read the peer's progress to.
    pub fn landing(&self) -> Sge {
        self.block.span(PEERS_PROGRESS, 16)
    }

    pub fn landed(&self) -> Progress {
        Progress { frames: self.load(PEERS_PROGRESS), window: self.load(PEERS_PROGRESS + 8) }
    }

    /// The end of the frame with this number, if it is in the ring.
    #[inline(always)]
    pub fn peek(&self, frame: u64) -> Option<Trailer> {
        if self.slots == 0 {
            return None;
        }
        let end = slot_end(frame, self.slots);
        // Acquire pairs with the device, which has promised to write the stamp last.
        let last = self.block.memory.word(end / 8 - 1).load(Acquire);
        if (last >> 32) as u32 != (frame + 1) as u32 {
            return None;
        }
        self.block.bytes(end - size_of::<Trailer>(), size_of::<Trailer>()).read()
    }

    /// `len` must be at most [`RING_PAYLOAD`].
    #[inline(always)]
    pub fn payload(&self, frame: u64, len: usize) -> Source<'_> {
        self.block.bytes(slot_end(frame, self.slots) - size_of::<Trailer>() - len, len)
    }

    /// The frame came by the receive queue. Without this an old stamp would match when numbers wrap.
    #[inline(always)]
    pub fn skip(&self, frame: u64) {
        if self.slots > 0 {
            self.store(slot_end(frame, self.slots) - 8, (frame + 1) << 32);
        }
    }
}
