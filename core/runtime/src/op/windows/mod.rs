//! One-sided access: our own windows, and those of peers that we have attached.

pub(crate) mod attach;
mod attached;
mod by_name;
mod direct;
mod key;
pub(crate) mod opened;

pub(crate) use attach::attach;
pub use attached::{Attached, Deferred};
pub use key::{Key, Rights};
pub use opened::Opened;
pub use spinwire_engine::window::{Action, Range, Ranges, Signal, Update, Verb};
