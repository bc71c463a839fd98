//! A slot's first word, which publishes its frame.
//!
//! From the lowest bit: the writer's position (32 bits), the payload's length (24), two flags, the
//! pieces still to come (2), and at the top the writer's mark. Zeroed memory has no mark.

use super::layout::Side;

const SIZE_SHIFT: u32 = 32;
const SIZE_MASK: u64 = (1 << 26) - 1;
const TO_COME_SHIFT: u32 = 58;

/// In a size: the payload is in the baton's area.
pub(super) const IN_BATON: usize = 1 << 24;
/// As a size: there is no frame here, and the next starts a line.
pub(super) const SKIP: usize = 1 << 25;

/// A long payload in the baton's area is published in so many pieces.
pub(super) const PIECES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp(pub u64);

impl Stamp {
    /// What all of a side's stamps have.
    pub const fn mark(side: Side) -> Self {
        Self(1 << (62 + side as u32))
    }

    #[inline(always)]
    pub const fn at(self, position: u32) -> Self {
        Self(self.0 | position as u64)
    }

    /// A size is a length with its flags, so one comparison finds a short and ordinary frame.
    #[inline(always)]
    pub const fn with_size(self, size: usize) -> Self {
        Self(self.0 | (size as u64) << SIZE_SHIFT)
    }

    #[inline(always)]
    pub const fn size(self) -> usize {
        (self.0 >> SIZE_SHIFT & SIZE_MASK) as usize
    }

    /// Whether it is `expected` with any size. It is not while pieces are to come.
    #[inline(always)]
    pub const fn is(self, expected: Self) -> bool {
        self.0 & !(SIZE_MASK << SIZE_SHIFT) == expected.0
    }

    pub const fn with_to_come(self, pieces: usize) -> Self {
        Self(self.0 | (pieces as u64) << TO_COME_SHIFT)
    }

    /// The stamp that will finish the frame, and the pieces to come until then.
    #[inline(always)]
    pub const fn split(self) -> (Self, usize) {
        let to_come = self.0 >> TO_COME_SHIFT & (PIECES as u64 - 1);
        (Self(self.0 ^ to_come << TO_COME_SHIFT), to_come as usize)
    }
}
