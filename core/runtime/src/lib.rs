//! Fast tagged messages between processes.
#![allow(dead_code, unused_imports)]

mod error;
mod job;
mod key;
mod message;
mod settings;
mod sys;
mod transport;

pub use error::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use job::run::server as launcher;
pub use message::{ANY_SOURCE, ANY_TAG, FOREVER, Rank, Status, Tag};
pub use settings::{Config, Origin, Setting};
pub use transport::TransportKind;
