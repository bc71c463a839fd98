//! The C API. `include/spinwire.h` is generated from this crate, comments included.
//!
//! # Safety
//! Every entry point relies on the conventions at the top of the header, which are kept in
//! `cbindgen.toml`. "The caller's promise" in a `SAFETY` comment means those.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

// In the order of the header.
pub mod codes;

pub mod types;

mod config;

mod endpoint;

mod transfer;

pub mod layout;

mod completion;

mod probe;

mod loans;

mod registration;

pub mod window;

mod remote;

pub mod group;

mod group_messages;

mod collectives;

pub mod call;

pub mod peers;

mod reports;

mod arguments;
mod describe;
mod failure;
