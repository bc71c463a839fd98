//! The sizes of the engine's pools, and the arena that follows from them.

use core::fmt;

use crate::arena::{Arena, Lazy};
use crate::envelope::Rank;
use crate::matching::{Buckets, CELL_BYTES, Posted, Unexpected};
use crate::peer::Peers;
use crate::request::Requests;
use crate::send::Packer;
use crate::window::{Traffic, Windows};

/// The sizes of an engine. Start from [`Config::new`] and change what you need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// This engine's rank.
    pub rank: Rank,
    /// The number of ranks in the job.
    pub size: u32,
    /// How many peers from outside the job may be connected at once.
    pub guests: u32,
    /// How many operations may be open at once.
    pub requests: u32,
    /// How many messages may wait here for a receive. Further ones wait at their senders.
    pub unmatched_messages: u32,
    /// Room for the payloads of those messages.
    pub unmatched_bytes: u32,
    /// Further requests, for the operations that ask for a spare one.
    #[doc(hidden)]
    pub spare_requests: u32,
    /// How many windows may be open at once. With 0, no access may be made or asked for either.
    #[doc(hidden)]
    pub windows: u32,
    /// The table of one-sided traffic gets an arena of its own, before the first link or access.
    #[doc(hidden)]
    pub defers_traffic: bool,
    /// Receives from any source on this channel are not told of losses by themselves.
    #[doc(hidden)]
    pub quiet_channel: Option<u8>,
    /// Whether buffers that are not contiguous may be used.
    #[doc(hidden)]
    pub has_layouts: bool,
}

/// Why an engine could not be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigError {
    /// A field is outside its range.
    OutOfRange {
        /// The field's name.
        name: &'static str,
        /// Its value.
        value: u32,
        /// The least that it may be.
        least: u32,
        /// The most that it may be.
        most: u32,
    },
    /// The arena is smaller than [`Config::arena_bytes`].
    ArenaTooSmall {
        /// The bytes needed.
        needed: usize,
        /// The bytes given.
        given: usize,
    },
}

impl Config {
    /// The most ranks, guests, requests or unmatched messages.
    pub const MAX_COUNT: u32 = 1 << 24;

    /// The default sizes, for rank `rank` of `size`.
    pub const fn new(rank: Rank, size: u32) -> Self {
        Self {
            rank,
            size,
            guests: 256,
            requests: 4096,
            unmatched_messages: 16384,
            unmatched_bytes: 4 << 20,
            spare_requests: 0,
            windows: 0,
            defers_traffic: false,
            quiet_channel: None,
            has_layouts: false,
        }
    }

    /// The size of the arena that an engine with these sizes needs. It never needs more.
    pub const fn arena_bytes(&self) -> usize {
        let bytes = Arena::SLACK as u64
            + Peers::arena_bytes(self.peer_slots())
            + self.request_bytes()
            + Windows::arena_bytes(self)
            + Packer::arena_bytes(self)
            + Unexpected::arena_bytes(self.unmatched_messages, self.cells());
        if bytes > usize::MAX as u64 { usize::MAX } else { bytes as usize }
    }

    /// The size of the arena that [`Engine::grow`](crate::Engine::grow) needs for these sizes.
    #[doc(hidden)]
    pub const fn growth_bytes(&self) -> usize {
        Arena::SLACK + self.request_bytes() as usize
    }

    /// The size of the arena for a table that [was deferred](Self::defers_traffic).
    #[doc(hidden)]
    pub const fn traffic_bytes(&self) -> usize {
        Arena::SLACK + Lazy::<Traffic>::bytes(self.peer_slots()) as usize
    }

    const fn request_bytes(&self) -> u64 {
        let slots = self.request_slots();
        Requests::arena_bytes(self) + 2 * Posted::arena_bytes(slots) + Buckets::arena_bytes(slots)
    }

    /// One more than the highest slot of a request.
    #[doc(hidden)]
    pub const fn request_slots(&self) -> u32 {
        let slots = self.requests.saturating_add(self.spare_requests);
        if slots < Self::MAX_COUNT { slots } else { Self::MAX_COUNT }
    }

    /// Checks every field against its range.
    pub fn validate(&self) -> Result<(), ConfigError> {
        let ranges = [
            ("size", self.size, 1, Self::MAX_COUNT),
            ("rank", self.rank, 0, self.size.saturating_sub(1)),
            ("guests", self.guests, 0, Self::MAX_COUNT),
            ("requests", self.requests, 1, Self::MAX_COUNT),
            ("unmatched_messages", self.unmatched_messages, 0, Self::MAX_COUNT),
        ];
        for (name, value, least, most) in ranges {
            if !(least..=most).contains(&value) {
                return Err(ConfigError::OutOfRange { name, value, least, most });
            }
        }
        Ok(())
    }

    /// One more than the highest [`PeerId`](crate::PeerId).
    pub const fn peer_slots(&self) -> u32 {
        self.size.saturating_add(self.guests)
    }

    pub(crate) const fn cells(&self) -> u32 {
        self.unmatched_bytes.div_ceil(CELL_BYTES as u32)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::OutOfRange { name, value, least, most } => {
                write!(f, "{name} is {value}; choose a value from {least} to {most}")
            }
            Self::ArenaTooSmall { needed, given } => {
                write!(f, "the arena has {given} bytes; give it {needed}, or choose smaller pools")
            }
        }
    }
}

impl core::error::Error for ConfigError {}
