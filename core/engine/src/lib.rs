//! The core of spinwire: tagged messages over any reliable, ordered link.
//!
//! The engine allocates nothing, reads no clock and does no I/O. It lives in an arena that the
//! caller supplies ([`Config::arena_bytes`]) and reaches its peers through a [`Transport`].
//! Programs on Linux use the `spinwire` crate, which supplies both.
//!
//! From the bottom up:
//! - [`wire`] is the format of frames, and [`ring`] carries them through shared memory;
//! - `matching` holds posted receives and unmatched messages, in MPI's order;
//! - `request`, `peer` and `tables` hold the state of operations and peers;
//! - `send` and `recv` are the two ends of the eager, rendezvous and replay protocols;
//! - `window` has both ends of one-sided access;
//! - `collective` has the algorithms of groups, and `layout` the buffers that are not contiguous;
//! - [`Engine`] joins these parts, and hands each frame and call to the one that it concerns.
#![no_std]
#![deny(unsafe_code)]

#[cfg(any(loom, test))]
extern crate std;

mod arena;
mod barrier;
#[doc(hidden)]
pub mod collective;
mod config;
mod counters;
mod credit;
mod digest;
mod engine;
mod envelope;
#[doc(hidden)]
pub mod layout;
mod lease;
mod list;
mod matching;
mod memory;
mod peer;
mod ping;
mod recv;
mod request;
#[cfg(target_has_atomic = "64")]
pub mod ring;
mod send;
mod tables;
mod transport;
#[doc(hidden)]
pub mod window;
pub mod wire;

pub use config::{Config, ConfigError};
pub use counters::Counters;
pub use engine::{Backlog, Engine};
#[doc(hidden)]
pub use engine::{OneSided, Posting};
pub use envelope::{ANY_SOURCE, ANY_TAG, Envelope, Pattern, Rank};
pub use lease::Lease;
pub use matching::SHORT_PAYLOAD;
pub use memory::{Destination, Source};
pub use peer::{Departure, PeerId, PeerState};
#[doc(hidden)]
pub use recv::Overtime;
pub use request::{Completion, Outcome, Refusal, RequestId};
pub use send::Outgoing;
pub use transport::{Data, Frames, Lent, Pull, Released, Sent, Sink, Transport, Urgency};
