//! Feeds arbitrary bytes to each parser of ours. It is built only for tests and by `cargo fuzz`.
//!
//! A target lives beside its parser, in a module named `fuzz`. `tests/long/fuzz` runs them under
//! libFuzzer, and `cargo test` runs them on seeded mutations of their samples.

mod frames;
#[cfg(test)]
mod tests;

use crate::{connect, job, settings, transport};

/// One parser, and what must hold of it for any input.
pub struct Target {
    /// Its name for `tests/long/fuzz`.
    pub name: &'static str,
    /// Valid inputs.
    pub samples: fn() -> Vec<Vec<u8>>,
    /// Panics at a fault, and otherwise says whether the input was taken as valid.
    pub run: fn(&[u8]) -> bool,
}

/// Every target.
pub const TARGETS: [Target; 10] = [
    frames::FRAMES,
    transport::STREAM,
    connect::fuzz::ADDRESS,
    connect::fuzz::HANDSHAKE,
    connect::fuzz::FACTS,
    job::PMI,
    job::run::fuzz::FROM_RANKS,
    job::run::fuzz::FROM_LAUNCHER,
    job::RENDEZVOUS,
    settings::fuzz::SETTINGS,
];
