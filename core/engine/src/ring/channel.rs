//! One end of a channel: writing and reading frames, in order.
#![allow(unsafe_code)]

use core::hint::spin_loop;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use zerocopy::IntoBytes;

use super::hints::CacheHints;
use super::layout::{
    BATON, HALF, HALF_PAYLOAD, INLINE_PAYLOAD, LINE, Layout, SLOT_HEADER, SLOT_PAYLOAD, Side,
};
use super::payloads::{self, LONGEST_WHOLE, Payloads, piece};
use super::region::Region;
use super::stamp::{IN_BATON, PIECES, SKIP, Stamp};
use super::trial::Trial;
use super::wake::Attention;
use crate::memory::{Destination, Source};
use crate::transport::Frames;
use crate::wire::{Header, kind};

/// Positions count bytes. They start just short of wrapping, so that every run crosses the wrap.
const START: u32 = 0u32.wrapping_sub(1 << 13);

/// How far ahead a writer starts to take ownership. Further ahead, the reader's own prefetching
/// takes the lines back before they are written.
const AHEAD: u32 = 4 * LINE as u32;

/// How much a writer takes at a time with [`CacheHints::claims_slots`]. With more, the reader takes
/// the last lines back.
const CLAIMED: u32 = 8 * LINE as u32;

/// The peer wrote something that no writer of this ring would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// One direction's ring of slots, and our position in it.
struct Slots {
    start: usize,
    /// One less than its length.
    mask: u32,
    mark: Stamp,
    at: u32,
    /// The reader's position as last published, which starts a line.
    published: u32,
}

impl Slots {
    #[inline(always)]
    fn offset(&self, position: u32) -> usize {
        self.start + (position & self.mask) as usize
    }

    /// What the next frame is stamped with, be it in the ring or in the baton.
    #[inline(always)]
    fn stamp(&self) -> Stamp {
        self.mark.at(self.at)
    }

    /// It can be anything for a writer whose reader has lied about its position.
    #[inline(always)]
    fn used(&self) -> u32 {
        self.at.wrapping_sub(self.published)
    }
}

/// The slot that a frame with a payload of this size takes.
#[inline(always)]
const fn slot_bytes(size: usize) -> u32 {
    if size > HALF_PAYLOAD && size <= INLINE_PAYLOAD { LINE as u32 } else { HALF as u32 }
}

/// One end of a channel.
pub struct Channel {
    region: Region,
    outbound: Slots,
    inbound: Slots,
    has_baton: bool,
    /// The reader's position is published once it has moved this far.
    batch: u32,
    /// Where we and the peer ask to be woken.
    attention: [usize; 2],
    trial: Trial,
    data_published: u32,
    layout: Layout,
    side: Side,
    payloads: Payloads,
}

impl Channel {
    /// One end of a channel in `region`, which must have been zeroed before either end is used.
    ///
    /// # Panics
    /// If the region is smaller than [`Layout::bytes`].
    pub fn new(region: Region, layout: Layout, side: Side, hints: CacheHints) -> Self {
        assert!(region.len() >= layout.bytes());
        let slots = |writer| Slots {
            start: layout.slots_written_by(writer),
            mask: layout.slots * LINE as u32 - 1,
            mark: Stamp::mark(writer),
            at: START,
            published: START,
        };
        Self {
            payloads: Payloads::new(Region::clone(&region), layout, side, hints),
            region,
            outbound: slots(side),
            inbound: slots(side.other()),
            has_baton: side == Side::First,
            batch: layout.slots.div_ceil(4) * LINE as u32,
            attention: [side, side.other()].map(Side::attention),
            trial: Trial::new(hints.clock.filter(|_| hints.polls_to_own)),
            data_published: payloads::START,
            layout,
            side,
        }
    }

    /// The words by which either end asks the other to wake it.
    #[inline(always)]
    pub fn attention(&self) -> Attention<'_> {
        let [mine, theirs] = self.attention;
        // SAFETY: both are aligned words of the control area.
        unsafe { Attention { mine: self.region.word(mine), theirs: self.region.word(theirs) } }
    }

    /// Writes a frame, and says whether there was room.
    ///
    /// # Panics
    /// If the payload is over [`Layout::payload_limit`].
    #[inline(always)]
    pub fn send(&mut self, header: Header, payload: Source<'_>) -> bool {
        // Each of the first two arms gets code for its own kind of slot.
        match payload.len() {
            len @ ..=HALF_PAYLOAD => self.send_slot(header, payload, len),
            len @ ..=INLINE_PAYLOAD => self.send_slot(header, payload, len),
            _ => self.send_long(header, payload),
        }
    }

    /// Credit is no answer, and would leave the real one without the baton.
    #[inline(always)]
    fn passes_baton(&self, header: Header) -> bool {
        self.has_baton && header.kind != kind::CREDIT
    }

    #[inline(always)]
    fn send_slot(&mut self, header: Header, inline: Source<'_>, size: usize) -> bool {
        if size <= INLINE_PAYLOAD && self.passes_baton(header) {
            self.has_baton = false;
            self.publish(BATON, self.outbound.stamp().with_size(size), header, inline);
            return true;
        }
        let bytes = slot_bytes(size);
        if bytes as usize == LINE && !self.outbound.at.is_multiple_of(bytes) {
            return self.send_after_skip(header, inline);
        }
        if !self.has_room(0) {
            return false;
        }
        let (at, stamp) = (self.outbound.at, self.outbound.stamp().with_size(size));
        let (slot, ahead) =
            (self.outbound.offset(at), self.outbound.offset(at.wrapping_add(AHEAD)));
        self.outbound.at = at.wrapping_add(bytes);
        self.publish(slot, stamp, header, inline);
        self.region.prefetch_for_write(ahead);
        if at.wrapping_add(bytes).is_multiple_of(CLAIMED) && self.payloads.hints.claims_slots {
            self.claim_slots();
        }
        true
    }

    /// Fills a slot, or the baton.
    #[inline(always)]
    fn publish(&self, slot: usize, stamp: Stamp, header: Header, inline: Source<'_>) {
        // SAFETY: `slot` starts a half of a line of the region, and a whole line if `inline` needs it.
        unsafe {
            let (first, second) = (self.region.word(slot), self.region.word(slot | HALF));
            let mut room = self.region.room(slot + SLOT_HEADER, size_of::<Header>() + inline.len());
            if inline.len() <= HALF_PAYLOAD {
                // The reader looks there next, and an old payload must not pass for a stamp.
                second.store(0, Relaxed);
            }
            room.fill(header.as_bytes().into());
            room.skip(size_of::<Header>()).fill(inline);
            // Pairs with the acquiring loads in `next_slot`.
            first.store(stamp.0, Release);
        }
    }

    /// Sends a frame that takes a whole line, from the middle of one.
    #[inline(never)]
    fn send_after_skip(&mut self, header: Header, inline: Source<'_>) -> bool {
        if !self.has_room(HALF as u32) {
            return false;
        }
        let (slot, stamp) = (self.outbound.offset(self.outbound.at), self.outbound.stamp());
        self.outbound.at = self.outbound.at.wrapping_add(HALF as u32);
        let is_sent = self.send_slot(header, inline, inline.len());
        // SAFETY: a slot's first word. It comes last, so that whoever finds it finds the frame too.
        unsafe { self.region.word(slot) }.store(stamp.with_size(SKIP).0, Release);
        is_sent
    }

    #[inline(never)]
    fn send_long(&mut self, header: Header, payload: Source<'_>) -> bool {
        let len = payload.len();
        assert!(len <= self.layout.payload_limit());
        if self.passes_baton(header) && self.payloads.suits_baton(len) {
            self.send_in_baton(header, payload);
            return true;
        }
        if !self.payloads.has_room(len) {
            self.read_progress();
        }
        if !(self.has_room(0) && self.payloads.has_room(len)) {
            return false;
        }
        self.payloads.write(payload);
        self.send_slot(header, Source::EMPTY, len)
    }

    #[inline(always)]
    fn send_in_baton(&mut self, header: Header, payload: Source<'_>) {
        let len = payload.len();
        let stamp = self.outbound.stamp().with_size(len | IN_BATON);
        self.has_baton = false;
        if len <= LONGEST_WHOLE {
            self.payloads.baton_room(0..len).fill(payload);
            return self.publish(BATON, stamp, header, Source::EMPTY);
        }
        for number in 0..PIECES {
            let (part, stamp) = (piece(len, number), stamp.with_to_come(PIECES - 1 - number));
            self.payloads.baton_room(part.clone()).fill(payload.skip(part.start));
            match number {
                0 => self.publish(BATON, stamp, header, Source::EMPTY),
                // SAFETY: the baton's first word. Pairs with the load in `baton`.
                _ => unsafe { self.region.word(BATON) }.store(stamp.0, Release),
            }
        }
    }

    /// Whether the line is free that lies so far beyond our position.
    #[inline(always)]
    fn has_room(&mut self, beyond: u32) -> bool {
        self.outbound.used() <= self.outbound.mask - beyond || {
            self.read_progress();
            self.outbound.used() <= self.outbound.mask - beyond
        }
    }

    #[inline(never)]
    fn claim_slots(&self) {
        let free = (self.outbound.mask + 1).saturating_sub(self.outbound.used());
        for ahead in (0..free.min(CLAIMED)).step_by(LINE) {
            let slot = self.outbound.offset(self.outbound.at.wrapping_add(ahead));
            // SAFETY: `slot` is a whole line of the region, and this end holds no other view of it.
            // An honest reader has handed it back, and reads only its first word until it is stamped.
            unsafe { self.region.room(slot + SLOT_HEADER, 1) }.fill([0].as_slice().into());
        }
    }

    #[cold]
    #[inline(never)]
    fn read_progress(&mut self) {
        // SAFETY: an aligned word of the control area.
        let progress = unsafe { self.region.word(self.side.other().progress()) };
        // Pairs with the store in `publish_progress`.
        let load = || progress.load(Acquire);
        let (word, was_far) = match &self.payloads.hints.bypass {
            Some(bypass) => bypass.time(load),
            None => (load(), false),
        };
        // A false position only stalls this link, or spoils frames meant for the liar.
        let slots = START.wrapping_add((word >> 32) as u32);
        let data = payloads::START.wrapping_add(word as u32);
        // An old value may have come from our own cache.
        if (self.outbound.published, self.payloads.freed) != (slots, data) {
            self.payloads.distance.record(was_far);
        }
        (self.outbound.published, self.payloads.freed) = (slots, data);
    }

    /// Whether [`receive`](Self::receive) would find something.
    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        self.next_slot().is_some()
    }

    /// [`has_frame`](Self::has_frame) for a reader that is polling, and so wants the next payload.
    #[inline(always)]
    pub fn await_frame(&self) -> bool {
        self.reach_for_baton();
        self.next_slot_or_watch().is_some()
    }

    /// Whether the words that this end waits on hold what an honest peer could have left there.
    /// Garbage in them does no harm, but looks like silence.
    pub fn looks_sound(&mut self) -> bool {
        let Slots { mark, at, mask, .. } = self.inbound;
        // SAFETY: an aligned word of the region. Nothing is read on the strength of it.
        let stamp = Stamp(unsafe { self.region.word(self.inbound.offset(at)) }.load(Relaxed));
        let laps = [at, at.wrapping_sub(mask + 1)];
        self.read_progress();
        (stamp.0 == 0 || laps.into_iter().any(|position| stamp.is(mark.at(position))))
            && self.outbound.used() <= mask + 1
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
        polls: u32,
        take: impl FnOnce(Header, Source<'_>) -> Option<T>,
    ) -> Result<Option<T>, Corrupt> {
        let found = self.poll(
            polls,
            #[inline(always)]
            |this| this.next_slot_or_watch(),
        );
        let Some(found) = found else { return Ok(None) };
        // Whoever waits for a frame is likely to answer it.
        self.read_any(found, polls > 1, take)
    }

    /// [`receive_soon_if`](Self::receive_soon_if) for a frame whose payload is in its slot, and has
    /// at most `longest` bytes. Any other stays.
    #[doc(hidden)]
    #[inline(always)]
    pub fn receive_short_if<T>(
        &mut self,
        polls: u32,
        longest: usize,
        take: impl FnOnce(Header, Source<'_>) -> Option<T>,
    ) -> Option<T> {
        let (slot, stamp) = self.poll(
            polls,
            #[inline(always)]
            |this| this.next_slot(),
        )?;
        self.read_inline(slot, stamp.size(), longest, take)
    }

    /// [`receive_soon_if`](Self::receive_soon_if) that copies the payload if `accept` agrees to its
    /// length. If it `may_spoil`, it begins while the writer is still at work, so that `None` may
    /// leave the start of the frame's payload in `buffer`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn copy_soon_if<T>(
        &mut self,
        polls: u32,
        may_spoil: bool,
        buffer: &mut Destination<'_>,
        accept: impl FnOnce(Header, usize) -> Option<T>,
    ) -> Option<T> {
        let found = self.poll(
            polls,
            #[inline(always)]
            |this| match this.next_slot_or_watch() {
                Some(found) => Some(Ok(found)),
                None => {
                    let (stamp, to_come) = this.baton().filter(|_| may_spoil)?.split();
                    (to_come > 0 && stamp.is(this.inbound.stamp())).then_some(Err(stamp))
                }
            },
        );
        match found? {
            Ok(found) => {
                let copied = self.read_any(
                    found,
                    polls > 1,
                    #[inline(always)]
                    |header, payload| {
                        let accepted = accept(header, payload.len())?;
                        buffer.fill(payload);
                        Some(accepted)
                    },
                );
                copied.ok()?
            }
            Err(stamp) => {
                let len = self.len_in_baton(stamp.size()).ok()?;
                let accepted = accept(self.header(BATON), len)?;
                self.copy_pieces((stamp, len), polls, buffer).map(|()| accepted)
            }
        }
    }

    #[inline(never)]
    fn copy_pieces(
        &mut self,
        (last, len): (Stamp, usize),
        polls: u32,
        buffer: &mut Destination<'_>,
    ) -> Option<()> {
        for number in 0..PIECES {
            let is_there =
                |stamp: Stamp| stamp.split().0 == last && stamp.split().1 < PIECES - number;
            (0..polls).find(|_| {
                self.baton().is_some_and(is_there) || {
                    spin_loop();
                    false
                }
            })?;
            let part = piece(len, number);
            buffer.reborrow().skip(part.start).fill(self.payloads.baton_view(part, false));
        }
        self.pass(BATON, 0);
        Some(())
    }

    #[inline(always)]
    fn poll<T>(&self, mut polls: u32, look: impl Fn(&Self) -> Option<T>) -> Option<T> {
        loop {
            let found = look(self);
            if found.is_some() || polls <= 1 {
                return found;
            }
            polls -= 1;
            spin_loop();
            self.reach_for_baton();
        }
    }

    #[inline(always)]
    fn reach_for_baton(&self) {
        if self.trial.polls_to_own && !self.has_baton {
            self.region.prefetch_for_write(BATON);
        }
    }

    /// The baton's stamp, unless we hold it.
    #[inline(always)]
    fn baton(&self) -> Option<Stamp> {
        // SAFETY: an aligned word of the region. Pairs with the store in `publish`.
        (!self.has_baton).then(|| Stamp(unsafe { self.region.word(BATON) }.load(Acquire)))
    }

    /// The next frame's slot and stamp.
    #[inline(always)]
    fn next_slot(&self) -> Option<(usize, Stamp)> {
        let (expected, slot) = (self.inbound.stamp(), self.inbound.offset(self.inbound.at));
        // A baton frame stamped with this position precedes the ring's. Loading the ring's stamp
        // first means that if we see that frame, we also see the baton.
        // SAFETY: an aligned word of the region. Pairs with the store in `publish`.
        let stamp = Stamp(unsafe { self.region.word(slot) }.load(Acquire));
        match self.baton() {
            Some(baton) if baton.is(expected) => Some((BATON, baton)),
            _ => stamp.is(expected).then_some((slot, stamp)),
        }
    }

    #[inline(always)]
    fn next_slot_or_watch(&self) -> Option<(usize, Stamp)> {
        let found = self.next_slot();
        if found.is_none() {
            self.payloads.watch();
        }
        found
    }

    #[inline(always)]
    fn header(&self, slot: usize) -> Header {
        // SAFETY: `slot` starts a half of a line of the region, which has room for a header.
        let bytes = unsafe { self.region.view(slot + SLOT_HEADER, size_of::<Header>()) };
        bytes.read().unwrap_or_default()
    }

    #[inline(always)]
    fn read_inline<T>(
        &mut self,
        slot: usize,
        size: usize,
        longest: usize,
        take: impl FnOnce(Header, Source<'_>) -> Option<T>,
    ) -> Option<T> {
        let is_whole_line = size > HALF_PAYLOAD;
        if size > longest.min(INLINE_PAYLOAD) || is_whole_line && !slot.is_multiple_of(LINE) {
            return None;
        }
        // SAFETY: the payload fits the slot, which is a half or, as checked, the whole of a line.
        let taken =
            take(self.header(slot), unsafe { self.region.view(slot + SLOT_PAYLOAD, size) })?;
        self.pass(slot, size);
        Some(taken)
    }

    #[inline(always)]
    fn read_any<T>(
        &mut self,
        (mut slot, mut stamp): (usize, Stamp),
        will_reply: bool,
        take: impl FnOnce(Header, Source<'_>) -> Option<T>,
    ) -> Result<Option<T>, Corrupt> {
        if stamp.size() == SKIP && !slot.is_multiple_of(LINE) {
            self.pass(slot, 0);
            (slot, stamp) = self.next_slot().ok_or(Corrupt)?;
        }
        let (size, header) = (stamp.size(), self.header(slot));
        let mut end = None;
        let payload = if size <= INLINE_PAYLOAD {
            if size > HALF_PAYLOAD && !slot.is_multiple_of(LINE) {
                return Err(Corrupt);
            }
            // SAFETY: the payload fits the slot, which is a half or, as checked, the whole of a line.
            unsafe { self.region.view(slot + SLOT_PAYLOAD, size) }
        } else if size <= self.layout.payload_limit() {
            let reply_slot = will_reply.then_some(self.outbound.offset(self.outbound.at));
            let (payload, position) = self.payloads.next(size, reply_slot);
            end = Some(position);
            payload
        } else if slot == BATON {
            let len = self.len_in_baton(size)?;
            self.payloads.baton_view(0..len, self.trial.polls_to_own && len <= LONGEST_WHOLE)
        } else {
            return Err(Corrupt);
        };
        let Some(taken) = take(header, payload) else { return Ok(None) };
        if let Some(end) = end {
            self.payloads.pass(end);
        }
        self.pass(slot, size);
        Ok(Some(taken))
    }

    #[inline(always)]
    fn len_in_baton(&self, size: usize) -> Result<usize, Corrupt> {
        Some(size ^ IN_BATON).filter(|&len| len <= self.layout.baton_bytes()).ok_or(Corrupt)
    }

    /// Moves past a frame that has been read.
    #[inline(always)]
    fn pass(&mut self, slot: usize, size: usize) {
        if slot == BATON {
            // Only we can write it next.
            self.region.prefetch_for_write(BATON);
            self.has_baton = true;
            self.trial.count_turn();
        } else {
            self.inbound.at = self.inbound.at.wrapping_add(slot_bytes(size));
        }
    }

    /// Hands what has been read back to the writer, once that is a quarter of a ring, and says
    /// whether it did. Call it after each batch of [`receive`](Self::receive)s.
    #[inline(always)]
    pub fn publish_progress(&mut self) -> bool {
        let data = self.payloads.read.wrapping_sub(self.data_published);
        if self.inbound.used() < self.batch && data < self.layout.data_bytes / 4 {
            return false;
        }
        self.hand_back();
        true
    }

    #[cold]
    #[inline(never)]
    fn hand_back(&mut self) {
        self.inbound.published = self.inbound.at & !(LINE as u32 - 1);
        self.data_published = self.payloads.read;
        // Relative to the start, so that zeroed memory says that nothing has been read.
        let word = u64::from(self.inbound.published.wrapping_sub(START)) << 32
            | u64::from(self.data_published.wrapping_sub(payloads::START));
        // SAFETY: an aligned word of the control area. Pairs with the load in `read_progress`.
        unsafe { self.region.word(self.side.progress()) }.store(word, Release);
    }
}

/// A damaged frame stays, for [`Channel::receive`] to report.
impl Frames for Channel {
    #[inline(always)]
    fn next_if<T>(&mut self, take: impl FnOnce(Header, Source<'_>) -> Option<T>) -> Option<T> {
        self.receive_soon_if(1, take).ok().flatten()
    }

    #[inline(always)]
    fn next_short_if<T>(
        &mut self,
        longest: usize,
        take: impl FnOnce(Header, Source<'_>) -> Option<T>,
    ) -> Option<T> {
        self.receive_short_if(1, longest, take)
    }
}
