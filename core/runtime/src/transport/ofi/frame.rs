//! What a link sends, whether by the fabric or by its socket.

use spinwire_engine::wire::Header;
use spinwire_engine::{Source, wire};
use static_assertions::{const_assert, const_assert_eq};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `ofi_rxm` sends up to this much without a rendezvous of its own.
pub(super) const FRAME_BYTES: usize = 16 << 10;
pub(super) const PAYLOAD_LIMIT: usize = FRAME_BYTES - 64;

/// How many frames a link may have sent that its peer has not acknowledged.
pub(super) const WINDOW: usize = 256;

/// A frame's tag is its number. A piece's tag is its receiver's choice, with this bit.
pub(super) const PIECE_TAG: u64 = 1 << 32;

pub(super) mod kind {
    /// One of the engine's frames.
    pub const ENGINE: u8 = 1;
    /// It tests the path, or only acknowledges.
    pub const EMPTY: u8 = 2;
    /// The link ends on purpose.
    pub const GOODBYE: u8 = 3;
    /// The sender has a new context, whose name is the payload. What the old one held is lost.
    pub const MOVED: u8 = 4;
    // These carry `Terms`, and `handover` explains them.
    pub const PROPOSE: u8 = 5;
    pub const AGREE: u8 = 6;
    pub const COMING: u8 = 7;
    pub const RETRACT: u8 = 8;
    pub const VERDICT: u8 = 9;
    /// Its payload is a `LaneKey`, which is good until the sender's next `MOVED`.
    pub const KEY: u8 = 10;
}

/// How a frame names its link. Providers do not vouch for a message's source, so the receiver
/// chooses a secret, and tells it only to the peer that has proved the key.
#[derive(Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) struct Pass {
    pub link: u32,
    pub secret: u64,
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Prefix {
    pub secret: u64,
    pub link: u32,
    pub number: u32,
    /// The number of the next frame that the sender expects.
    pub acknowledged: u32,
    /// Of the payload.
    pub len: u16,
    pub kind: u8,
    pub unused: u8,
    pub header: Header,
}

pub(super) const PREFIX_BYTES: usize = size_of::<Prefix>();

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Terms {
    /// Counts the sender's proposals.
    pub serial: u32,
    pub len: u32,
    pub tag: u32,
}

/// A window's key, for the origin's lane of that number.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub(super) struct LaneKey {
    pub key: u64,
    pub lane: u32,
}

const_assert_eq!(PREFIX_BYTES, 40);
const_assert!(PREFIX_BYTES + PAYLOAD_LIMIT <= FRAME_BYTES);
const_assert!(PAYLOAD_LIMIT >= wire::MIN_PAYLOAD_LIMIT);

/// The frame at the start of `bytes`, if all of it is there.
pub(super) fn parse(bytes: Source<'_>) -> Option<(Prefix, Source<'_>)> {
    let prefix: Prefix = bytes.take(PREFIX_BYTES).read()?;
    let payload = bytes.skip(PREFIX_BYTES).take(prefix.len.into());
    (payload.len() == usize::from(prefix.len)).then_some((prefix, payload))
}
