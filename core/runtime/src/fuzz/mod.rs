//! Feeds arbitrary bytes to each parser of ours. It is built only for tests and by `cargo fuzz`.
//!
//! A target lives beside its parser, in a module named `fuzz`. `tests/long/fuzz` runs them under
//! libFuzzer, and `cargo test` runs them on seeded mutations of their samples.

mod frames;
#[cfg(test)]
mod tests;

pub use spinwire_base::fuzz::Target;

use crate::{connect, launch, settings, transport};

/// Every target.
pub const TARGETS: [Target; 10] = [
    frames::FRAMES,
    transport::STREAM,
    connect::fuzz::ADDRESS,
    connect::fuzz::HANDSHAKE,
    connect::fuzz::FACTS,
    launch::FUZZ_TARGETS[0],
    launch::FUZZ_TARGETS[1],
    launch::FUZZ_TARGETS[2],
    launch::FUZZ_TARGETS[3],
    settings::fuzz::SETTINGS,
];
