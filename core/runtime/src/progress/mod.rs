//! Who may use the driver, and how they wait.
//!
//! `lock` admits one thread at a time, and `bias` lets an endpoint's one owner past it. `wait` is
//! the one loop that blocks. `sleepers` shares the polling among the threads that are in it, of
//! which `background` may be one.

mod background;
mod bias;
mod lock;
mod sleepers;
mod wait;

pub(crate) use background::Background;
pub(crate) use lock::Lock;
pub(crate) use wait::Deadline;
pub use wait::Idle;
