//! Posted receives and unmatched messages, each in the order that MPI's rules need.
//!
//! Both queues try their oldest entry first, which serves programs that receive in sending order
//! without any hashing. A miss files the entries that are not yet in a hash index, and asks that.

mod cells;
mod index;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub use cells::SHORT_PAYLOAD;
pub(crate) use cells::{CELL_BYTES, cells_for};
pub(crate) use index::Buckets;
pub(crate) use posted::Posted;
pub(crate) use unexpected::{Announced, Body, Unexpected};
