//! The errors, keys and settings that start-up and messaging share. This crate is a part of
//! `spinwire`, and only what that exports is stable.

#![forbid(unsafe_code)]

pub mod error;
pub mod fuzz;
#[allow(missing_docs)]
pub mod hosts;
#[allow(missing_docs)]
pub mod key;
pub mod kind;
pub mod message;
#[allow(missing_docs)]
pub mod settings;
#[allow(missing_docs)]
pub mod variables;
