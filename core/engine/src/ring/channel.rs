//! One end of a channel: writing and reading frames.
#![allow(unsafe_code)]

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use zerocopy::IntoBytes;

use super::bypass::{Bypass, Distance};
use super::layout::{BATON, INLINE_PAYLOAD, LINE, Layout, SLOT_HEADER, SLOT_PAYLOAD, Side};
use super::region::Region;
use super::wake::Attention;
use crate::memory::Source;
use crate::transport::Frames;
use crate::wire::Header;

/// A slot's first word has the writer's ring position in its low half, then the payload's length,
/// then the writer's mark. Zeroed memory has no mark.
const LEN_SHIFT: u32 = 32;
const LEN_MASK: u64 = (1 << 24) - 1;

const fn mark(side: Side) -> u64 {
    1 << (62 + side as u32)
}

/// Positions start just short of wrapping, so that every run crosses the wrap.
const START: Position =
    Position { slot: 0u32.wrapping_sub(1 << 7), data: 0u32.wrapping_sub(1 << 16) };

/// How many slots ahead a writer starts to take ownership. Further ahead, the reader's own
/// prefetching takes the lines back before they are written.
const SLOTS_AHEAD: u32 = 4;

/// The same for a stream of payloads.
const PAYLOADS_AHEAD: u32 = 2;

/// How many slots a writer takes at a time with [`CacheHints::claims_slots`]. With more, the
/// reader takes the last of them back.
const SLOTS_CLAIMED: u32 = 8;

/// Cache hints that pay on some processors and cost on others.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CacheHints {
    /// After writing a payload, take ownership of this many bytes for the next one.
    pub prefetch_bytes: u32,
    /// In a stream of payloads of up to this many bytes, take ownership a few payloads ahead.
    pub stream_bytes: u32,
    /// Push a payload of up to this many bytes out to the shared cache.
    pub demote_bytes: u32,
    /// Requests and replies of up to this many bytes have their lines moved early: the reader polls
    /// a payload's together with its slot, and takes those for its own answer as it reads.
    pub reply_bytes: u32,
    /// Take ownership of slots by storing to several in a row, so that their transfers overlap.
    pub claims_slots: bool,
    /// Write long payloads past the caches while the reader shares none with us.
    pub bypass: Option<Bypass>,
}

/// The peer wrote something that no writer of this ring would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

#[derive(Clone, Copy, PartialEq)]
struct Position {
    slot: u32,
    data: u32,
}

/// One direction's rings, and our position in them.
struct Direction {
    slots: usize,
    data: usize,
    mark: u64,
    at: Position,
    /// The reader's position as last published. It may be stale, which only makes a writer wait.
    published: Position,
}

/// One end of a channel.
pub struct Channel {
    region: Region,
    layout: Layout,
    has_baton: bool,
    /// The last frame that had a payload in a data ring was ours. So another of ours would
    /// continue a stream, and one of the peer's would be a reply.
    has_last_word: bool,
    /// How much of the data ring the last frame took.
    last_span: u32,
    side: Side,
    distance: Distance,
    hints: CacheHints,
    outbound: Direction,
    inbound: Direction,
}

impl Channel {
    /// One end of a channel in `region`, which must have been zeroed before either end is used.
    ///
    /// # Panics
    /// If the region is smaller than [`Layout::bytes`].
    pub fn new(region: Region, layout: Layout, side: Side, hints: CacheHints) -> Self {
        assert!(region.len() >= layout.bytes());
        let direction = |writer| Direction {
            slots: layout.slots_written_by(writer),
            data: layout.data_written_by(writer),
            mark: mark(writer),
            at: START,
            published: START,
        };
        let (outbound, inbound) = (direction(side), direction(side.other()));
        Self {
            region,
            layout,
            has_baton: side == Side::First,
            has_last_word: false,
            last_span: 0,
            side,
            distance: Distance::default(),
            hints,
            outbound,
            inbound,
        }
    }

    /// The words by which either end asks the other to wake it.
    #[inline(always)]
    pub fn attention(&self) -> Attention<'_> {
        // SAFETY: both are aligned words of the control area.
        unsafe {
            let mine = self.region.word(self.side.attention());
            Attention { mine, theirs: self.region.word(self.side.other().attention()) }
        }
    }

    /// How long payloads are written just now, if they bypass the caches.
    #[inline(always)]
    fn bypass(&self) -> Option<&Bypass> {
        self.hints.bypass.as_ref().filter(|_| self.distance.is_far())
    }

    /// Writes a frame, and says whether there was room.
    ///
    /// # Panics
    /// If the payload is over [`Layout::payload_limit`].
    #[inline(always)]
    pub fn send(&mut self, header: Header, payload: Source<'_>) -> bool {
        let len = payload.len();
        let position = self.outbound.at.slot;
        let by_baton = self.has_baton && len <= INLINE_PAYLOAD;
        let slot = if by_baton {
            self.has_baton = false;
            BATON
        } else {
            if self.slots_used() >= self.layout.slots && !self.await_slot() {
                return false;
            }
            if len > INLINE_PAYLOAD && !self.write_data(payload) {
                return false;
            }
            self.outbound.at.slot = position.wrapping_add(1);
            self.slot_offset(&self.outbound, position)
        };
        let stamp = self.outbound.mark | (len as u64) << LEN_SHIFT | u64::from(position);
        // SAFETY: `slot` is a whole line of the region, and an inline payload fits it.
        unsafe {
            if len <= INLINE_PAYLOAD {
                self.region.room(slot + SLOT_PAYLOAD, len).fill(payload);
            }
            self.region
                .room(slot + SLOT_HEADER, size_of::<Header>())
                .fill(header.as_bytes().into());
            // Pairs with the acquiring loads in `next_slot`.
            self.region.word(slot).store(stamp, Release);
        }
        // `slots_used` can be anything here, if the reader has just lied about its position.
        if !by_baton && self.slots_used().wrapping_add(SLOTS_AHEAD) < self.layout.slots {
            let ahead = self.slot_offset(&self.outbound, position.wrapping_add(SLOTS_AHEAD));
            self.region.prefetch_for_write(ahead);
            if self.hints.claims_slots && self.outbound.at.slot.is_multiple_of(SLOTS_CLAIMED) {
                self.claim_slots();
            }
        }
        true
    }

    /// Whether [`receive`](Self::receive) would find something.
    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        self.next_slot().is_some()
    }

    /// [`has_frame`](Self::has_frame) for a reader that is polling, and so wants the next payload.
    #[inline(always)]
    pub fn await_frame(&self) -> bool {
        let has_frame = self.has_frame();
        if !has_frame {
            self.watch_data();
        }
        has_frame
    }

    /// Whether the words that this end waits on hold what an honest peer could have left there.
    /// Garbage in them does no harm, but looks like silence.
    pub fn looks_sound(&mut self) -> bool {
        let Direction { mark, at, .. } = self.inbound;
        let slot = self.slot_offset(&self.inbound, at.slot);
        // SAFETY: an aligned word of the region. Nothing is read on the strength of it.
        let stamp = unsafe { self.region.word(slot) }.load(Relaxed) & !(LEN_MASK << LEN_SHIFT);
        let laps = [at.slot, at.slot.wrapping_sub(self.layout.slots)];
        self.read_progress();
        (stamp == 0 || laps.into_iter().any(|position| stamp == mark | u64::from(position)))
            && self.slots_used() <= self.layout.slots
    }

    /// Lends the next frame to `take`, and says whether there was one.
    #[inline(always)]
    pub fn receive(&mut self, take: impl FnOnce(Header, Source<'_>)) -> Result<bool, Corrupt> {
        let taken = self.receive_soon_if(
            1,
            #[inline(always)]
            |header, payload| {
                take(header, payload);
                Some(())
            },
        );
        Ok(taken?.is_some())
    }

    /// Lends the next frame to `take`, if it comes within so many polls. If `take` gives `None`,
    /// the frame stays.
    #[inline(always)]
    pub fn receive_soon_if<T>(
        &mut self,
        mut polls: u32,
        take: impl FnOnce(Header, Source<'_>) -> Option<T>,
    ) -> Result<Option<T>, Corrupt> {
        // Whoever waits for a frame is likely to answer it.
        let will_reply = polls > 1 && self.hints.reply_bytes > 0;
        let (slot, stamp) = loop {
            if let Some(next) = self.next_slot() {
                break next;
            }
            self.watch_data();
            if polls <= 1 {
                return Ok(None);
            }
            polls -= 1;
            core::hint::spin_loop();
        };
        let len = (stamp >> LEN_SHIFT & LEN_MASK) as usize;
        if slot == BATON && will_reply {
            self.region.prefetch_for_write(BATON);
        }
        let (mut offset, mut data_end) = (slot + SLOT_PAYLOAD, self.inbound.at.data);
        if len > INLINE_PAYLOAD {
            if len > self.layout.payload_limit() {
                return Err(Corrupt);
            }
            let (start, end) = self.data_span(self.inbound.at.data, len);
            (offset, data_end) = (self.inbound.data + start, end);
            if core::mem::take(&mut self.has_last_word) && will_reply {
                self.prepare_reply(len);
            }
        }
        // SAFETY: `slot` is a whole line of the region. A payload either fits that line, or was
        // placed within the data ring by `data_span`.
        let (header, payload) = unsafe {
            (
                self.region.view(slot + SLOT_HEADER, size_of::<Header>()),
                self.region.view(offset, len),
            )
        };
        let Some(taken) = take(header.read().unwrap_or_default(), payload) else {
            return Ok(None);
        };
        self.last_span = data_end.wrapping_sub(self.inbound.at.data);
        self.inbound.at.data = data_end;
        if slot == BATON {
            self.has_baton = true;
        } else {
            self.inbound.at.slot = self.inbound.at.slot.wrapping_add(1);
        }
        Ok(Some(taken))
    }

    /// Hands what has been read back to the writer, once that is a quarter of a ring, and says
    /// whether it did. Call it after each batch of [`receive`](Self::receive)s.
    #[inline(always)]
    pub fn publish_progress(&mut self) -> bool {
        let Direction { at, published, .. } = self.inbound;
        if u64::from(at.slot.wrapping_sub(published.slot)) * 4 < self.layout.slots.into()
            && u64::from(at.data.wrapping_sub(published.data)) * 4 < self.layout.data_bytes.into()
        {
            return false;
        }
        self.inbound.published = at;
        // Relative to the start, so that zeroed memory says that nothing has been read.
        let word = u64::from(at.slot.wrapping_sub(START.slot)) << 32
            | u64::from(at.data.wrapping_sub(START.data));
        // SAFETY: an aligned word of the control area. Pairs with the load in `read_progress`.
        unsafe { self.region.word(self.side.progress()) }.store(word, Release);
        true
    }

    #[inline(never)]
    fn claim_slots(&self) {
        let free = self.layout.slots.saturating_sub(self.slots_used());
        for ahead in 0..free.min(SLOTS_CLAIMED) {
            let slot = self.slot_offset(&self.outbound, self.outbound.at.slot.wrapping_add(ahead));
            // SAFETY: `slot` is a whole line of the region, and this end holds no other view of it.
            // An honest reader has handed it back, and reads only its first word until it is stamped.
            unsafe { self.region.room(slot + SLOT_HEADER, 1) }.fill([0].as_slice().into());
        }
    }

    /// Takes the lines for a reply like the frame that is being read, while the caller works it out.
    #[inline(always)]
    fn prepare_reply(&self, len: usize) {
        if len <= self.hints.reply_bytes as usize {
            for line in (0..len as u32).step_by(LINE) {
                let ahead = self.outbound.at.data.wrapping_add(line) & (self.layout.data_bytes - 1);
                self.region.prefetch_for_write(self.outbound.data + ahead as usize);
            }
            self.region.prefetch_for_write(self.slot_offset(&self.outbound, self.outbound.at.slot));
        }
    }

    #[inline(always)]
    fn watch_data(&self) {
        if self.has_last_word && (1..=self.hints.reply_bytes).contains(&self.last_span) {
            for line in 0..self.last_span / LINE as u32 {
                let ahead = self.inbound.at.data.wrapping_add(line * LINE as u32);
                self.region
                    .prefetch(self.inbound.data + (ahead & (self.layout.data_bytes - 1)) as usize);
            }
        }
    }

    /// The next frame's slot and first word.
    #[inline(always)]
    fn next_slot(&self) -> Option<(usize, u64)> {
        let expected = self.inbound.mark | u64::from(self.inbound.at.slot);
        let is_next = |stamp: u64| stamp & !(LEN_MASK << LEN_SHIFT) == expected;
        let slot = self.slot_offset(&self.inbound, self.inbound.at.slot);
        // A baton frame stamped with this position precedes the ring's. Loading the ring's stamp
        // first means that if we see that frame, we also see the baton.
        // SAFETY: both are aligned words of the region. They pair with the store in `send`.
        let stamp = unsafe { self.region.word(slot) }.load(Acquire);
        if !self.has_baton {
            // SAFETY: as above.
            let baton = unsafe { self.region.word(BATON) }.load(Acquire);
            if is_next(baton) {
                return Some((BATON, baton));
            }
        }
        is_next(stamp).then_some((slot, stamp))
    }

    #[inline(always)]
    fn slot_offset(&self, direction: &Direction, position: u32) -> usize {
        direction.slots + (position & (self.layout.slots - 1)) as usize * LINE
    }

    #[inline(always)]
    fn slots_used(&self) -> u32 {
        self.outbound.at.slot.wrapping_sub(self.outbound.published.slot)
    }

    #[inline(always)]
    fn await_slot(&mut self) -> bool {
        self.read_progress();
        self.slots_used() < self.layout.slots
    }

    #[inline(never)]
    fn read_progress(&mut self) {
        // SAFETY: an aligned word of the control area.
        let progress = unsafe { self.region.word(self.side.other().progress()) };
        // Pairs with the store in `publish_progress`.
        let load = || progress.load(Acquire);
        let (word, was_far) = match &self.hints.bypass {
            Some(bypass) => bypass.time(load),
            None => (load(), false),
        };
        // A false position only stalls this link, or spoils frames meant for the liar.
        let published = Position {
            slot: START.slot.wrapping_add((word >> 32) as u32),
            data: START.data.wrapping_add(word as u32),
        };
        // An old value may have come from our own cache.
        if core::mem::replace(&mut self.outbound.published, published) != published {
            self.distance.record(was_far);
        }
    }

    /// Where in a data ring a payload of at most the limit starts, and the position after it.
    #[inline(always)]
    fn data_span(&self, position: u32, len: usize) -> (usize, u32) {
        let (size, len) = (self.layout.data_bytes, len.next_multiple_of(LINE) as u32);
        let start = position & (size - 1);
        match start + len <= size {
            true => (start as usize, position.wrapping_add(len)),
            false => (0, position.wrapping_add(size - start + len)),
        }
    }

    #[inline(never)]
    fn write_data(&mut self, payload: Source<'_>) -> bool {
        let (len, size) = (payload.len(), self.layout.data_bytes);
        assert!(len <= self.layout.payload_limit());
        let (start, end) = self.data_span(self.outbound.at.data, len);
        if end.wrapping_sub(self.outbound.published.data) > size {
            self.read_progress();
            if end.wrapping_sub(self.outbound.published.data) > size {
                return false;
            }
        }
        let offset = self.outbound.data + start;
        self.outbound.at.data = end;
        let is_stream = core::mem::replace(&mut self.has_last_word, true);
        // SAFETY: `data_span` placed the payload within the data ring.
        let mut room = unsafe { self.region.room(offset, len) };
        if let Some(bypass) = self.bypass().filter(|bypass| len >= bypass.from_bytes as usize) {
            (bypass.copy)(room, payload);
            return true;
        }
        room.fill(payload);

        if len <= self.hints.demote_bytes as usize {
            (0..len).step_by(LINE).for_each(|line| self.region.demote(offset + line));
        }
        let span = len.next_multiple_of(LINE) as u32;
        let ahead = match is_stream && span <= self.hints.stream_bytes {
            true => PAYLOADS_AHEAD * span..(PAYLOADS_AHEAD + 1) * span,
            false => 0..span.min(self.hints.prefetch_bytes),
        };
        let free = size - end.wrapping_sub(self.outbound.published.data);
        for line in (ahead.start..ahead.end.min(free)).step_by(LINE) {
            let ahead = (end.wrapping_add(line) & (size - 1)) as usize;
            self.region.prefetch_for_write(self.outbound.data + ahead);
        }
        true
    }
}

/// A damaged frame stays, for [`Channel::receive`] to report.
impl Frames for Channel {
    #[inline(always)]
    fn next_if<T>(&mut self, take: impl FnOnce(Header, Source<'_>) -> Option<T>) -> Option<T> {
        self.receive_soon_if(1, take).ok().flatten()
    }
}
