//! The core of spinwire: tagged messages over any reliable, ordered link.
//!
//! The engine allocates nothing, reads no clock and does no I/O. It lives in an arena that the
//! caller supplies ([`Config::arena_bytes`]) and reaches its peers through a [`Transport`].
//! Programs on Linux use the `spinwire` crate, which supplies both.
//!
//! From the bottom up:
//! - [`wire`] is the format of frames, and [`ring`] carries them through shared memory;
//! - `matching` holds posted receives and unmatched messages, in MPI's order;
//! - `credit` shares out the room for unmatched messages;
//! - [`Engine`] runs the eager, rendezvous and replay protocols on top.
#![no_std]
#![deny(unsafe_code)]

#[cfg(any(loom, test))]
extern crate std;

mod arena;
mod config;
mod counters;
mod credit;
mod digest;
mod engine;
mod envelope;
mod lease;
mod list;
mod matching;
mod memory;
mod peer;
mod request;
#[cfg(target_has_atomic = "64")]
pub mod ring;
mod transport;
pub mod wire;

pub use config::{Config, ConfigError};
pub use counters::Counters;
#[doc(hidden)]
pub use engine::Overtime;
pub use engine::{Backlog, Engine, Outgoing, Refusal};
pub use envelope::{ANY_SOURCE, ANY_TAG, Envelope, Pattern, Rank};
pub use lease::Lease;
pub use matching::SHORT_PAYLOAD;
pub use memory::{Destination, Source};
pub use peer::{Departure, PeerId, PeerState};
pub use request::{Completion, Outcome, RequestId};
pub use transport::{Data, Frames, Lent, Pull, Released, Sent, Sink, Transport, Urgency};
