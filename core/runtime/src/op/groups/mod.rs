//! Groups: a handle to one, its collectives, and the making of others.

mod collecting;
mod joined;
mod making;

pub use collecting::Collecting;
pub use joined::Joined;
pub use spinwire_engine::collective::{Call, Element, Kind, Op};

pub use crate::groups::Roster;
