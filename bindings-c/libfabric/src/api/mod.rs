//! The functions in libfabric's tables, one file for each kind of object.

mod address_vector;
mod arguments;
mod atomic;
mod counter;
mod domain;
mod endpoint;
mod events;
pub mod fabric;
pub mod info;
mod object;
mod queue;
mod receive;
mod region;
mod rma;
mod send;
