//! How frames lie in the byte stream.
//!
//! ```text
//! ordinary:  length, header, payload, mark
//! data:      length, header, payload
//! goodbye:   a length of all ones, and an empty header
//! ```
//!
//! A socket may take only the start of a frame that had to leave whole or not at all. The mark,
//! which comes last, then tells the receiver to skip it.

use spinwire_engine::wire::Header;
use static_assertions::const_assert;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The longest payload of an ordinary frame.
pub(super) const PAYLOAD_LIMIT: usize = 64 << 10;

/// The longest payload of a data frame, and so the most that another frame waits behind.
/// Shorter writes measure faster on some processors, but fall behind the peers on others.
pub(super) const DATA_LIMIT: usize = 1 << 20;

/// The size of each of a link's two buffers.
pub(super) const BUFFER_BYTES: usize = 128 << 10;

pub(super) const GOODBYE: u32 = u32::MAX;

pub(super) const VOID: u8 = 0;
pub(super) const VALID: u8 = 1;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub(super) struct Head {
    pub len: u32,
    pub header: Header,
}

pub(super) const HEAD: usize = size_of::<Head>();

const_assert!(HEAD == 20 && 3 * HEAD + PAYLOAD_LIMIT < BUFFER_BYTES);
