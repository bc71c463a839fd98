//! Where things are in a channel's memory.

use crate::wire::Header;

pub(super) const LINE: usize = 64;

/// A slot takes half a line, unless its payload needs the other half.
pub(super) const HALF: usize = LINE / 2;

/// Words that different sides write lie this far apart, because processors fetch lines in pairs.
const APART: usize = 2 * LINE;

pub(super) const SLOT_HEADER: usize = 8;
pub(super) const SLOT_PAYLOAD: usize = SLOT_HEADER + size_of::<Header>();

/// The longest payload that shares its slot's cache line.
pub const INLINE_PAYLOAD: usize = LINE - SLOT_PAYLOAD;

/// The longest in half a line.
pub(super) const HALF_PAYLOAD: usize = HALF - SLOT_PAYLOAD;

pub(super) const BATON: usize = 0;
/// For a payload that goes with the baton.
pub(super) const BATON_AREA: usize = CONTROL_BYTES;
const CONTROL_BYTES: usize = 5 * APART;

/// One end of a channel. The two ends must differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The end that starts with the baton.
    First,
    /// The other.
    Second,
}

impl Side {
    /// The opposite end.
    pub const fn other(self) -> Self {
        match self {
            Self::First => Self::Second,
            Self::Second => Self::First,
        }
    }

    /// Where this side says how far it has read.
    pub(super) const fn progress(self) -> usize {
        (1 + self as usize) * APART
    }

    /// Where this side asks to be woken.
    pub(super) const fn attention(self) -> usize {
        (3 + self as usize) * APART
    }
}

/// The sizes of each direction's rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(super) slots: u32,
    pub(super) data_bytes: u32,
}

impl Layout {
    /// `None` unless both are powers of two, with 2 to 2^16 lines of slots and 256 to 2^24 bytes of data.
    pub const fn new(slots: u32, data_bytes: u32) -> Option<Self> {
        let valid = slots.is_power_of_two()
            && data_bytes.is_power_of_two()
            && matches!((slots, data_bytes), (2..=0x1_0000, 256..=0x100_0000));
        if valid { Some(Self { slots, data_bytes }) } else { None }
    }

    /// The memory that both directions take.
    pub const fn bytes(&self) -> usize {
        BATON_AREA + self.baton_bytes() + 2 * self.direction_bytes()
    }

    /// The longest payload. A reader keeps up to a quarter of the ring to itself, and a payload
    /// that would cross the end skips to the start, so an emptied ring always has room for this.
    pub const fn payload_limit(&self) -> usize {
        self.data_bytes as usize / 4
    }

    /// The size of the baton's area. A longer payload would not stay in a core's own cache.
    pub(super) const fn baton_bytes(&self) -> usize {
        if self.payload_limit() < 64 << 10 { self.payload_limit() } else { 64 << 10 }
    }

    pub(super) const fn slots_written_by(&self, side: Side) -> usize {
        BATON_AREA + self.baton_bytes() + side as usize * self.direction_bytes()
    }

    pub(super) const fn data_written_by(&self, side: Side) -> usize {
        self.slots_written_by(side) + self.slots as usize * LINE
    }

    const fn direction_bytes(&self) -> usize {
        self.slots as usize * LINE + self.data_bytes as usize
    }
}
