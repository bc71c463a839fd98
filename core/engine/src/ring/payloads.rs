//! Where payloads lie that are too long for their slot: the two data rings, and the baton's area.
#![allow(unsafe_code)]

use core::ops::Range;

use super::bypass::{Bypass, Distance};
use super::hints::CacheHints;
use super::layout::{BATON_AREA, LINE, Layout, Side};
use super::region::Region;
use super::stamp::PIECES;
use crate::memory::{Destination, Source};

/// Positions start just short of wrapping, so that every run crosses the wrap.
pub(super) const START: u32 = 0u32.wrapping_sub(1 << 16);

/// How many payloads ahead the writer of a stream starts to take ownership.
const PAYLOADS_AHEAD: u32 = 2;

/// A longer payload in the baton's area is published in pieces, so that both ends copy at once. A
/// shorter one gains more if its reader asks for all its lines first.
pub(super) const LONGEST_WHOLE: usize = 16 << 10;

/// The bytes of one of a payload's [`PIECES`].
pub(super) fn piece(len: usize, number: usize) -> Range<usize> {
    let each = len.div_ceil(PIECES).next_multiple_of(LINE);
    len.min(number * each)..len.min((number + 1) * each)
}

pub(super) struct Payloads {
    region: Region,
    layout: Layout,
    outbound: usize,
    inbound: usize,
    written: u32,
    /// How far the peer has said that it has read. It may be stale, which only makes us wait.
    pub freed: u32,
    pub read: u32,
    /// The last payload was ours. So another of ours would continue a stream, and one of the
    /// peer's would be a reply.
    has_last_word: bool,
    /// How much of the data ring the peer's last payload took.
    last_span: u32,
    pub distance: Distance,
    pub hints: CacheHints,
}

impl Payloads {
    /// The region must hold the layout.
    pub fn new(region: Region, layout: Layout, side: Side, hints: CacheHints) -> Self {
        Self {
            region,
            layout,
            outbound: layout.data_written_by(side),
            inbound: layout.data_written_by(side.other()),
            written: START,
            freed: START,
            read: START,
            has_last_word: false,
            last_span: 0,
            distance: Distance::default(),
            hints,
        }
    }

    #[inline(always)]
    fn bypass_for(&self, len: usize) -> Option<&Bypass> {
        let applies =
            |bypass: &&Bypass| self.distance.is_far() && len >= bypass.from_bytes as usize;
        self.hints.bypass.as_ref().filter(applies)
    }

    /// Where in a data ring a payload of at most the limit starts, and the position after it.
    #[inline(always)]
    fn span(&self, position: u32, len: usize) -> (usize, u32) {
        let (size, len) = (self.layout.data_bytes, len.next_multiple_of(LINE) as u32);
        let start = position & (size - 1);
        match start + len <= size {
            true => (start as usize, position.wrapping_add(len)),
            false => (0, position.wrapping_add(size - start + len)),
        }
    }

    #[inline(always)]
    fn line_at(&self, ring: usize, position: u32) -> usize {
        ring + (position & (self.layout.data_bytes - 1)) as usize
    }

    #[inline(always)]
    pub fn has_room(&self, len: usize) -> bool {
        self.span(self.written, len).1.wrapping_sub(self.freed) <= self.layout.data_bytes
    }

    /// Copies a payload to our data ring, which must [have room](Self::has_room).
    #[inline(always)]
    pub fn write(&mut self, payload: Source<'_>) {
        let len = payload.len();
        assert!(len <= self.layout.payload_limit());
        let (start, end) = self.span(self.written, len);
        let offset = self.outbound + start;
        self.written = end;
        let is_stream = core::mem::replace(&mut self.has_last_word, true);
        // SAFETY: `span` placed the payload within the data ring.
        let mut room = unsafe { self.region.room(offset, len) };
        if let Some(bypass) = self.bypass_for(len) {
            return (bypass.copy)(room, payload);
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
        let free = self.layout.data_bytes.saturating_sub(end.wrapping_sub(self.freed));
        for line in (ahead.start..ahead.end.min(free)).step_by(LINE) {
            self.region.prefetch_for_write(self.line_at(self.outbound, end.wrapping_add(line)));
        }
    }

    /// The next payload in the peer's data ring, and the position after it. If a reply may follow,
    /// `reply_slot` is where that would be stamped.
    #[inline(always)]
    pub fn next(&mut self, len: usize, reply_slot: Option<usize>) -> (Source<'_>, u32) {
        assert!(len <= self.layout.payload_limit());
        let (start, end) = self.span(self.read, len);
        if core::mem::take(&mut self.has_last_word)
            && let Some(slot) = reply_slot
            && len <= self.hints.reply_bytes as usize
        {
            // These are the lines for a reply like it, which the caller is about to work out.
            for line in (0..len as u32).step_by(LINE) {
                let ahead = self.written.wrapping_add(line);
                self.region.prefetch_for_write(self.line_at(self.outbound, ahead));
            }
            self.region.prefetch_for_write(slot);
        }
        // SAFETY: `span` placed the payload within the data ring.
        (unsafe { self.region.view(self.inbound + start, len) }, end)
    }

    /// Moves past that payload.
    #[inline(always)]
    pub fn pass(&mut self, end: u32) {
        self.last_span = end.wrapping_sub(core::mem::replace(&mut self.read, end));
    }

    /// Polls the lines in which a reply like the last would come.
    #[inline(always)]
    pub fn watch(&self) {
        if self.has_last_word && (1..=self.hints.reply_bytes).contains(&self.last_span) {
            for line in (0..self.last_span).step_by(LINE) {
                self.region.prefetch(self.line_at(self.inbound, self.read.wrapping_add(line)));
            }
        }
    }

    /// Whether the baton's holder should put a payload in the baton's area.
    #[inline(always)]
    pub fn suits_baton(&self, len: usize) -> bool {
        len > self.hints.reply_bytes as usize
            && len <= self.layout.baton_bytes().min(self.hints.baton_bytes as usize)
            && self.bypass_for(len).is_none()
    }

    /// Part of the baton's area, for its holder to write.
    #[inline(always)]
    pub fn baton_room(&mut self, part: Range<usize>) -> Destination<'_> {
        assert!(part.start <= part.end && part.end <= self.layout.baton_bytes());
        (self.has_last_word, self.last_span) = (true, 0);
        // SAFETY: the part lies within the area, and `self` is borrowed for as long as the result.
        unsafe { self.region.room(BATON_AREA + part.start, part.len()) }
    }

    /// Part of the baton's area. If we are `to_own` its lines, all are asked for at once.
    #[inline(always)]
    pub fn baton_view(&mut self, part: Range<usize>, to_own: bool) -> Source<'_> {
        assert!(part.start <= part.end && part.end <= self.layout.baton_bytes());
        self.has_last_word = false;
        if to_own {
            part.clone()
                .step_by(LINE)
                .for_each(|at| self.region.prefetch_for_write(BATON_AREA + at));
        }
        // SAFETY: the part lies within the area.
        unsafe { self.region.view(BATON_AREA + part.start, part.len()) }
    }
}
