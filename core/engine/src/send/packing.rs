//! Gathers a payload that is not contiguous, one frame at a time. No transport is ever given such a
//! buffer, and each is done with a frame's payload when `send` returns.

use core::mem::MaybeUninit;

use crate::arena::Arena;
use crate::config::Config;
use crate::layout::Spread;
use crate::memory::{Destination, Source};
use crate::request::Requests;

/// The longest frame that is gathered.
pub(crate) const LONGEST_PACKED: usize = 64 << 10;

/// A stream goes in frames this short, so that its receiver scatters one while we gather the next.
pub(crate) const STREAMED_PIECE: usize = 16 << 10;

pub(crate) struct Packer<'a> {
    scratch: &'a mut [MaybeUninit<u8>],
    /// The send, offset and length that `scratch` has, so that a full link costs no second gathering.
    holds: Option<(u32, usize, usize)>,
}

impl<'a> Packer<'a> {
    const fn scratch_bytes(config: &Config) -> u32 {
        if config.has_layouts { LONGEST_PACKED as u32 } else { 0 }
    }

    pub const fn arena_bytes(config: &Config) -> u64 {
        Arena::bytes::<u8>(Self::scratch_bytes(config))
    }

    pub fn new(arena: &mut Arena<'a>, config: &Config) -> Self {
        Self { scratch: arena.untouched(Self::scratch_bytes(config)), holds: None }
    }

    /// A new send may have the slot of an old one.
    pub fn forget(&mut self) {
        self.holds = None;
    }

    /// Part of a send's payload.
    pub fn pack(
        &mut self,
        requests: &Requests<'_>,
        slot: u32,
        at: usize,
        len: usize,
    ) -> Source<'_> {
        let room = Spread::from(Destination::from(&mut self.scratch[..len]));
        if self.holds.replace((slot, at, len)) != Some((slot, at, len)) {
            requests.with_buffer(slot, |payload| room.fill(payload.skip(at)));
        }
        room.source().unwrap_or_default()
    }

    /// A whole payload that has no request.
    pub fn pack_all(&mut self, payload: Spread<'_>) -> Source<'_> {
        self.holds = None;
        let room = Spread::from(Destination::from(&mut self.scratch[..payload.len()]));
        room.fill(payload);
        room.source().unwrap_or_default()
    }
}
