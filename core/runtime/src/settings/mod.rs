//! The settings, and where each came from.

use std::path::PathBuf;
use std::time::Duration;

use crate::error::Result;
use crate::message::Rank;
use crate::transport::TransportKind;

/// Settings given in code.
#[derive(Clone, Debug, Default)]
pub struct Config {}

/// Every setting's final value.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub requests: u32,
    pub guests: u32,
    pub unmatched_messages: u32,
    pub unmatched_bytes: u32,
    pub wait: Wait,
    pub single_copy: SingleCopy,
    /// A directory for the socket by which local peers meet, where they share no network namespace.
    pub shm_dir: Option<PathBuf>,
    pub start_timeout: Duration,
    pub handshake_timeout: Duration,
    pub close_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    Adaptive,
    Spin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SingleCopy {
    Auto,
    Always,
    Never,
}

impl Config {
    /// No settings, which leaves all to variables, the settings file and the defaults.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn resolve(&self) -> Result<Settings> {
        let engine = spinwire_engine::Config::new(0, 1);
        Ok(Settings {
            requests: engine.requests,
            guests: engine.guests,
            unmatched_messages: engine.unmatched_messages,
            unmatched_bytes: engine.unmatched_bytes,
            wait: Wait::Adaptive,
            single_copy: SingleCopy::Auto,
            shm_dir: None,
            start_timeout: Duration::from_secs(120),
            handshake_timeout: Duration::from_secs(10),
            close_timeout: Duration::from_secs(10),
        })
    }
}

impl Settings {
    /// If a setting rules this transport out, words that name the setting and where it was made.
    pub fn exclusion(&self, _transport: TransportKind) -> Option<String> {
        None
    }

    pub fn engine(&self, rank: Rank, size: u32) -> spinwire_engine::Config {
        let mut engine = spinwire_engine::Config::new(rank, size);
        engine.requests = self.requests;
        engine.guests = self.guests;
        engine.unmatched_messages = self.unmatched_messages;
        engine.unmatched_bytes = self.unmatched_bytes;
        engine
    }
}
