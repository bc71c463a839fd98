//! What a peer needs in order to attach a window.

use std::fmt;
use std::ops::BitOr;

use spinwire_engine::window::{READ, WRITE};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::error::{Error, ErrorKind, Result};

/// What peers may do with a window. Join them with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights(pub(super) u8);

impl Rights {
    /// They may get.
    pub const READ: Self = Self(READ);
    /// They may put. Atomics take both rights.
    pub const WRITE: Self = Self(WRITE);

    /// From the bits that C has for them.
    #[doc(hidden)]
    pub fn from_bits(bits: u32) -> Result<Self> {
        let words = || format!("{bits} is no set of rights; allow reading, writing or both");
        let rights = u8::try_from(bits).ok().filter(|bits| (READ..=READ | WRITE).contains(bits));
        rights.map(Self).ok_or_else(|| Error::new(ErrorKind::InvalidArgument, words()))
    }

    pub(super) fn allows_writing(self) -> bool {
        self.0 & WRITE != 0
    }
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Names a window. It is plain bytes, to be sent like any message. Any peer that has it may use the
/// window, and nobody can guess it.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Key([u8; 32]);

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Contents {
    mark: [u8; 7],
    pub rights: u8,
    pub name: u64,
    pub len: u64,
    unused: u64,
}

const MARK: [u8; 7] = *b"spwkey1";

impl Key {
    pub(crate) fn new(name: u64, len: usize, rights: Rights) -> Self {
        let contents = Contents { mark: MARK, rights: rights.0, name, len: len as u64, unused: 0 };
        Self(zerocopy::transmute!(contents))
    }

    /// They are not to be trusted until the target has confirmed them.
    pub(super) fn contents(self) -> Result<Contents> {
        let contents: Contents = zerocopy::transmute!(self.0);
        let words =
            "these bytes are not a window's key; pass all that the window's owner got from it";
        let is_key = contents.mark == MARK && contents.unused == 0;
        is_key.then_some(contents).ok_or_else(|| Error::new(ErrorKind::Denied, words))
    }
}

/// It leaves the secret out.
impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key")
    }
}
