//! Fast tagged messages between processes.
//!
//! Start with [`Endpoint::init`], in a program that `spinwire run` or another launcher has started:
//!
//! ```
//! use spinwire::{Endpoint, FOREVER};
//!
//! let ep = Endpoint::init()?;
//! let (rank, size) = (ep.rank(), ep.size());
//! ep.send((rank + 1) % size, 7, &[rank], FOREVER)?;
//! let mut neighbour = [0u32];
//! let status = ep.recv((rank + size - 1) % size, 7, &mut neighbour, FOREVER)?;
//! assert_eq!(neighbour, [status.source]);
//! # Ok::<(), spinwire::Error>(())
//! ```
//!
//! Inside, each module uses only those before it: `transport` moves frames, `connect` makes links,
//! `driver` joins these to the engine and the `groups`, `progress` locks it and waits, `op` has every call that may
//! wait, and `endpoint` is the API.

#![deny(unsafe_code)]

mod arrays;
mod connect;
#[doc(hidden)]
pub mod diagnosis;
mod driver;
mod endpoint;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod groups;
mod hardware;
mod in_flight;
#[allow(unsafe_code)]
mod loans;
mod numbers;
#[doc(hidden)]
pub mod op;
mod peers;
mod progress;
mod transport;
mod views;

use spinwire_base::{error, key, message, settings};
use {spinwire_launch as launch, spinwire_sys as sys};

pub use arrays::{Array, ArrayMut};
pub use driver::Explanation;
pub use endpoint::{
    AsyncEndpoint, AsyncGroup, Claim, Endpoint, Group, InPlace, Input, Ranged, RecvBuffer,
    Registered, Remote, Request, Scope, ScopedGroup, SendBuffer, SharedEndpoint, Window,
};
pub use error::{Error, ErrorKind, Refused, Result};
pub use launch::Launch;
pub use loans::{Loan, LoanedMessage};
pub use message::{ANY_SOURCE, ANY_TAG, FOREVER, Rank, Status, Tag};
pub use numbers::{BF16, Complex, F16, Number};
#[doc(hidden)]
pub use op as raw;
pub use op::groups::{Element, Op};
pub use op::windows::{Key, Range, Rights};
pub use peers::{Address, PeerEvent, PeerEventKind};
pub use settings::{Config, Origin, Setting};
pub use spinwire_engine::{Counters, RequestId};
pub use transport::TransportKind;
pub use views::{Layout, Slices, View};
/// The traits that make a type fit to send, in the version that this library uses.
pub use zerocopy;

/// The library's version, such as "1.2.3".
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Runs the examples in the documentation.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/guide.md")]
#[doc = include_str!("../../../docs/collectives.md")]
#[doc = include_str!("../../../docs/tcp.md")]
#[doc = include_str!("../../../docs/verbs.md")]
#[doc = include_str!("../../../docs/windows.md")]
mod manual {}
