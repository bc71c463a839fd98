//! The functions in libfabric's tables, one file for each kind of object.

mod address_vector;
mod counter;
mod domain;
mod endpoint;
pub mod fabric;
pub mod info;
mod object;
mod queue;
mod receive;
mod send;
