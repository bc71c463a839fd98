//! Which transports two endpoints try, and in what order. Both ends compute the same answer.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::transport::TransportKind;
use crate::transport::shm::ShmFacts;

/// What an endpoint says of itself once the other has proved the key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Facts {
    /// By the name of a transport, the setting that rules it out.
    pub exclusions: BTreeMap<String, String>,
    pub shm: ShmFacts,
}

pub(super) struct Candidate {
    pub transport: TransportKind,
    /// Why it is not to be tried.
    pub rejection: Option<String>,
}

pub(super) fn select(dialer: &Facts, listener: &Facts) -> Vec<Candidate> {
    let candidate = |transport: TransportKind| {
        let exclusion = |facts: &Facts| facts.exclusions.get(transport.name()).cloned();
        Candidate { transport, rejection: exclusion(dialer).or_else(|| exclusion(listener)) }
    };
    vec![candidate(TransportKind::Shm)]
}
