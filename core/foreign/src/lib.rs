//! What the C and C++ libraries share: handles, errors and waits.

#![forbid(unsafe_code)]

mod failure;
mod handle;
mod overlap;
mod waits;

pub use failure::{INTERNAL, KINDS, LastFailure, Noted, Result, code_of, contain, last_failure};
pub use handle::{Choices, Handle, peer_event_number};
pub use overlap::settle_overlap;
pub use waits::wait_in_turn;
