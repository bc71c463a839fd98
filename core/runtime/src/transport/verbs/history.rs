//! What earlier links have shown of each path, so that one that cannot work costs seconds only once.
//!
//! Hosts of a cluster are alike, so a path is known by our port and the name of the peer's. The
//! fault may still have been one host's, so a path that has ever worked is never suspected.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::transport::selection::VerbsEnd;

/// Connecting waits for about a second if nobody answers at the peer's address, and cannot be
/// hurried. After so many such waits a path is passed over for a while.
const MOST_REFUSALS: u32 = 3;
const REST: Duration = Duration::from_secs(60);

type Ports = [(String, u8); 2];

#[derive(Default)]
struct Record {
    has_worked: bool,
    has_failed: bool,
    has_connected: bool,
    refusals: u32,
    refused_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct History(HashMap<Ports, Record>);

fn ports(ends: [&VerbsEnd; 2]) -> Ports {
    ends.map(|end| (end.device.clone(), end.port))
}

impl History {
    pub fn note_trial(&mut self, ends: [&VerbsEnd; 2], has_passed: bool) {
        let record = self.0.entry(ports(ends)).or_default();
        record.has_worked |= has_passed;
        record.has_failed |= !has_passed;
    }

    pub fn note_connection(&mut self, ends: [&VerbsEnd; 2], has_connected: bool) {
        let record = self.0.entry(ports(ends)).or_default();
        record.has_connected |= has_connected;
        if !has_connected {
            (record.refusals, record.refused_at) = (record.refusals + 1, Some(Instant::now()));
        }
    }

    /// Whether the path is to get only a brief trial, as one from our port has failed its own.
    pub fn suspects(&self, ends: [&VerbsEnd; 2]) -> bool {
        let ports = ports(ends);
        self.0.get(&ports).is_none_or(|record| !record.has_worked)
            && self.0.iter().any(|(other, record)| other[0] == ports[0] && record.has_failed)
    }

    /// Fails if the path is not worth trying now.
    pub fn check(&self, ends: [&VerbsEnd; 2]) -> Result<(), String> {
        let rests = |record: &&Record| {
            !record.has_connected
                && record.refusals >= MOST_REFUSALS
                && record.refused_at.is_some_and(|at| at.elapsed() < REST)
        };
        self.0.get(&ports(ends)).filter(rests).map_or(Ok(()), |record| {
            Err(format!(
                "{} could not be connected to {} of any of {} earlier peers, so it was not tried; \
                 check their routes, or choose another port with the setting `verbs_device`",
                ends[0], ends[1].device, record.refusals
            ))
        })
    }
}
