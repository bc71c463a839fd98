//! The memory that two processes share: a page of words for each large copy, then the rings.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;

use serde::{Deserialize, Serialize};
use spinwire_engine::ring::{CacheHints, Channel, Layout, Region, Side};

use crate::sys::Mapping;

const PAGE: usize = 4096;
const WORDS_PER_SIDE: usize = PAGE / 2 / 8;

/// How many of one side's buffers can be on offer at once. Further payloads go through the ring.
pub(super) const OFFERS: usize = 128;

/// The segments of an endpoint in a job of up to 64 ranks. With the doorbells, they come to 8 MiB.
const BUDGET: usize = (8 << 20) - (BUDGETED_LINKS + 1) * PAGE;
const BUDGETED_LINKS: usize = 63;

/// Bigger rings let a stream run further ahead of its reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum RingSize {
    Small,
    Medium,
    Large,
    /// Beyond the private caches, so that a writer need not take its lines back from the reader.
    Huge,
}

impl RingSize {
    /// The largest that leaves enough for the links still to come.
    pub fn affordable(mapped_bytes: usize, links_to_come: usize) -> Self {
        let others = links_to_come.min(BUDGETED_LINKS).saturating_sub(1);
        let fits = |&size: &Self| {
            let their_size = if size == Self::Huge { Self::Large } else { Self::Small };
            mapped_bytes + size.bytes() + others * their_size.bytes() <= BUDGET
        };
        [Self::Huge, Self::Large, Self::Medium].into_iter().find(fits).unwrap_or(Self::Small)
    }

    const fn layout(self) -> Layout {
        match self {
            Self::Small => Layout::new(128, 32 << 10).unwrap(),
            Self::Medium => Layout::new(256, 64 << 10).unwrap(),
            Self::Large => Layout::new(1024, 256 << 10).unwrap(),
            Self::Huge => Layout::new(1024, 1 << 20).unwrap(),
        }
    }

    pub const fn bytes(self) -> usize {
        PAGE + self.layout().bytes().next_multiple_of(PAGE)
    }

    pub fn payload_limit(self) -> usize {
        self.layout().payload_limit()
    }
}

pub(super) struct Segment {
    memory: Mapping,
    pub side: Side,
    pub size: RingSize,
}

/// One side's words. The first two cache lines are written by different processes.
pub(super) struct Words<'a> {
    memory: &'a Mapping,
    first: usize,
}

impl Segment {
    /// Maps a segment, and makes our end of its rings.
    ///
    /// # Safety
    /// The channel must not be used after the segment is dropped.
    pub unsafe fn attach(
        file: impl AsFd,
        size: RingSize,
        side: Side,
        hints: CacheHints,
    ) -> io::Result<(Self, Channel)> {
        let memory = Mapping::shared(file, size.bytes())?;
        // SAFETY: the mapping goes on past its first page, which alone is used for anything else,
        // and the caller keeps it for as long as the channel.
        let region = unsafe { Region::new(memory.start().add(PAGE), memory.len() - PAGE) };
        let channel = Channel::new(region, size.layout(), side, hints);
        Ok((Self { memory, side, size }, channel))
    }

    pub fn ours(&self) -> Words<'_> {
        Words { memory: &self.memory, first: self.side as usize * WORDS_PER_SIDE }
    }

    /// How the first side is choosing to receive large payloads.
    pub fn lead(&self) -> &AtomicU64 {
        Words { memory: &self.memory, first: 0 }.at(64)
    }

    pub fn theirs(&self) -> Words<'_> {
        Words { memory: &self.memory, first: self.side.other() as usize * WORDS_PER_SIDE }
    }
}

impl<'a> Words<'a> {
    fn at(&self, index: usize) -> &'a AtomicU64 {
        self.memory.word(self.first + index)
    }

    /// The chunks of this side's pull that nobody has taken on.
    pub fn unclaimed(&self) -> &'a AtomicU64 {
        self.at(0)
    }

    /// The offer that this side is pulling.
    pub fn pulled_offer(&self) -> &'a AtomicU64 {
        self.at(1)
    }

    /// The address of the buffer that it is filling.
    pub fn pull_address(&self) -> &'a AtomicU64 {
        self.at(2)
    }

    pub fn pull_len(&self) -> &'a AtomicU64 {
        self.at(3)
    }

    /// Where in the offer its bytes start, as an address of the other side's.
    pub fn pull_source(&self) -> &'a AtomicU64 {
        self.at(4)
    }

    /// The chunks of this side's pull that the other side is done with, below the pull's serial number.
    pub fn helped(&self) -> &'a AtomicU64 {
        self.at(16)
    }

    /// Where the other side is to write the chunk that it takes on: an address and a length.
    pub fn helper_target(&self) -> &'a [AtomicU64; 2] {
        self.memory.word_pair(self.first + 18)
    }

    /// The thread that writes that chunk.
    pub fn helper_thread(&self) -> &'a AtomicU64 {
        self.at(20)
    }

    /// 1 if this side closed on purpose.
    pub fn closed(&self) -> &'a AtomicU64 {
        self.at(32)
    }

    /// Whether this side could map the other's pool of loans; 0 until it has tried.
    pub fn pool_answer(&self) -> &'a AtomicU64 {
        self.at(48)
    }

    /// The credit that this side has deposited for the other.
    pub fn deposit(&self) -> &'a AtomicU64 {
        self.at(80)
    }

    /// The state of the offer that a token names.
    pub fn offer(&self, token: u64) -> &'a AtomicU64 {
        self.at(WORDS_PER_SIDE - OFFERS + token as usize % OFFERS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_job_of_up_to_64_ranks_stays_within_the_budget() {
        for peers in 1..=BUDGETED_LINKS {
            let add = |mapped, to_come| mapped + RingSize::affordable(mapped, to_come).bytes();
            assert!((1..=peers).rev().fold(0, add) <= BUDGET, "{peers} peers");
        }
        assert_eq!(RingSize::affordable(0, 1), RingSize::Huge);
        assert_eq!(RingSize::affordable(BUDGET, 0), RingSize::Small);
    }
}
