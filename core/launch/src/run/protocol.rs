//! What travels on a channel, and the variable that leads to one.
//!
//! The header, `JOIN` and `REFUSED` are the same in every version, so that a mismatch is explained.

use std::fmt;
use std::os::fd::RawFd;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use spinwire_base::message::Rank;

pub(super) const VERSION: u32 = 1;

/// The longest payload that a rank may send.
pub(super) const MAX_CARD_BYTES: usize = 4096;

/// From a rank, first. The number is its rank, and the payload starts with its [`VERSION`]. A
/// `MASTER_PORT` follows, if it has torchrun's variables and takes them for a copy of ours.
pub(super) const JOIN: u32 = 1;
/// From the launcher, in place of any answer. The payload says why, in words.
pub(super) const REFUSED: u32 = 2;
/// Answers `JOIN`. The number is the job's size, and the payload its key. In a job of several
/// hosts, the first of this host's ranks and their count follow.
pub(super) const WELCOME: u32 = 3;
/// From a rank, with its card. The number is its rank.
pub(super) const CARD: u32 = 4;
/// Answers `CARD` once all have come. The payload is every `CARD` message, in order of rank.
pub(super) const CARDS: u32 = 5;
/// From a rank that has waited long enough for `CARDS`, and wants an answer now.
pub(super) const TIMED_OUT: u32 = 6;
/// From a rank whose endpoint closes on purpose.
pub(super) const LEAVE: u32 = 7;
/// From the launcher, after `CARDS`. The number is a rank that ended without `LEAVE`, or whose
/// process failed afterwards.
pub(super) const LOST: u32 = 8;
/// From a rank whose wait for `CARDS` was interrupted, and which may join the same job again.
pub(super) const WITHDRAW: u32 = 9;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header {
    pub kind: u32,
    pub number: u32,
    /// The bytes of payload that follow.
    pub len: u32,
}

pub(super) fn encode(kind: u32, number: u32, payload: &[u8]) -> Vec<u8> {
    [Header { kind, number, len: payload.len() as u32 }.as_bytes(), payload].concat()
}

/// Takes the first message off `bytes`, if all of it is there.
pub(super) fn decode<'a>(bytes: &mut &'a [u8]) -> Option<(Header, &'a [u8])> {
    let (header, rest) = Header::read_from_prefix(bytes).ok()?;
    let (payload, rest) = rest.split_at_checked(header.len as usize)?;
    *bytes = rest;
    Some((header, payload))
}

/// How one rank finds its launcher: `fd:inode:rank:name:size`. It holds no secret.
pub struct Ticket {
    pub door: RawFd,
    /// Tells the door from whatever else may since have been given its number.
    pub inode: u64,
    pub rank: Rank,
    /// Of the launcher's abstract socket.
    pub name: String,
    pub size: Option<u32>,
}

impl Ticket {
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(':');
        Some(Self {
            door: fields.next()?.parse().ok()?,
            inode: fields.next()?.parse().ok()?,
            rank: fields.next()?.parse().ok()?,
            name: fields.next()?.to_owned(),
            size: fields.next().and_then(|size| size.parse().ok()),
        })
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}:{}", self.door, self.inode, self.rank, self.name)?;
        self.size.map_or(Ok(()), |size| write!(f, ":{size}"))
    }
}
