//! Turns what the ranks found into lines, one for all the ranks that found the same.

use std::collections::BTreeMap;

use spinwire::Rank;
use spinwire::diagnosis::State;

use super::examination::{Examination, Link};
use super::summary::Summary;
use crate::units::{self, count, sorted};

/// What an endpoint needs besides one for each peer, with the standard three.
const OWN_DESCRIPTORS: u64 = 16;

const AMPLE_LOCKED_MEMORY: u64 = 256 << 20;

pub(super) struct Findings {
    /// Any of these makes the doctor fail.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

/// By its words: the ranks that found something, and the peers that it concerns.
#[derive(Default)]
struct Groups(BTreeMap<String, (Vec<Rank>, Vec<Rank>)>);

impl Groups {
    fn add(&mut self, rank: Rank, peer: Option<Rank>, words: String) {
        let (ranks, peers) = self.0.entry(words).or_default();
        ranks.push(rank);
        peers.extend(peer);
    }

    fn lines(self, summary: &Summary) -> Vec<String> {
        let line = |(words, (ranks, peers)): (String, (Vec<_>, Vec<_>))| match peers.is_empty() {
            true => format!("{}: {words}", summary.name(ranks)),
            false => format!("from {} to {}: {words}", summary.name(ranks), summary.name(peers)),
        };
        self.0.into_iter().map(line).collect()
    }
}

impl Findings {
    pub fn new(summary: &Summary) -> Self {
        let (mut problems, mut notes) = (Groups::default(), Groups::default());
        for rank in (0..summary.size).filter(|&rank| summary.host_of(rank).is_none()) {
            problems.add(rank, None, "no report reached rank 0".into());
        }
        for examination in &summary.examinations {
            judge_rank(summary, examination, &mut problems, &mut notes);
        }
        for Link { from, to, transport, downgrade, failure, rail, .. } in &summary.links {
            let (peer, by) = match transport {
                Some(transport) if from == to => (None, format!("by {transport}, ")),
                _ => (Some(*to), String::new()),
            };
            let by = rail.as_ref().map_or(by, |rail| {
                let side = if rail.owner == *from { "" } else { "the peer's " };
                format!("by {side}{} alone, ", rail.name)
            });
            if let Some(failure) = failure {
                problems.add(*from, peer, format!("{by}the peer {failure}"));
            }
            if let Some(downgrade) = downgrade {
                problems.add(*from, peer, format!("messages go {downgrade}"));
            }
        }
        for host in &summary.hosts {
            let examinations = host.ranks.iter().filter_map(|&rank| summary.examination(rank));
            let cpus = sorted(examinations.flat_map(|one| &one.report.limits.cpus)).len();
            if cpus < host.ranks.len() {
                let (ranks, cpus) = (host.ranks.len(), count(cpus, "CPU"));
                let words = format!(
                    "{ranks} ranks of a host share {cpus}, so they wait for each other; start \
                     fewer, or change the launcher's binding"
                );
                host.ranks.iter().for_each(|&rank| notes.add(rank, None, words.clone()));
            }
        }
        Self { problems: problems.lines(summary), notes: notes.lines(summary) }
    }
}

fn judge_rank(summary: &Summary, one: &Examination, problems: &mut Groups, notes: &mut Groups) {
    for transport in &one.report.transports {
        let (name, state, detail) = (&transport.name, transport.state.name(), &transport.detail);
        match transport.state {
            State::Unusable => problems.add(one.rank, None, format!("{name} is {state}: {detail}")),
            State::Off => notes.add(one.rank, None, format!("{name} is {state}: {detail}")),
            State::Usable | State::Absent => {}
        }
    }
    let usable = || one.report.transports.iter().filter(|one| one.state == State::Usable);
    if usable().all(|transport| transport.name == "self") {
        problems.add(one.rank, None, "no transport to another process is usable".into());
    }
    let locks_memory = usable().any(|transport| ["verbs", "ofi"].contains(&&*transport.name));
    let locked_memory = one.report.limits.locked_memory.filter(|_| locks_memory);
    if let Some(limit) = locked_memory.filter(|&limit| limit < AMPLE_LOCKED_MEMORY) {
        let words = format!(
            "RDMA may lock only {}, which limits its peers and slows large messages; raise the \
             limit with `ulimit -l unlimited` where the ranks start",
            units::bytes(limit)
        );
        notes.add(one.rank, None, words);
    }
    let need = u64::from(summary.size) + OWN_DESCRIPTORS;
    if let Some(limit) = one.report.limits.descriptors.filter(|&limit| limit < need) {
        let words = format!(
            "the limit of {limit} descriptors is below the {need} that it takes to talk to every \
             rank; raise it with `ulimit -n`"
        );
        notes.add(one.rank, None, words);
    }
}
