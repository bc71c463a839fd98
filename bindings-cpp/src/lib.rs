//! The library behind `spinwire.hpp`. cxx generates the functions that `spinwire/abi.hpp` declares,
//! and the other headers make classes of them.
//!
//! # Safety
//! Only those headers call in. "The header's promise" in a `SAFETY` comment means that pointers are
//! valid, that a buffer outlives its operation, and that an unshared endpoint has one thread.
#![allow(clippy::missing_safety_doc, clippy::too_many_arguments)]

mod bridge;
mod completion;
mod config;
mod endpoint;
mod failure;
mod groups;
mod loans;
mod peers;
mod probe;
mod registration;
mod reports;
mod transfer;
mod types;
mod views;
mod windows;
