//! Which ranks are on which host, and which pairs of them to time.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use spinwire::Rank;

use super::examination::Examination;
use super::rails::{self, Rail};

/// Up to this many hosts, every two are tested. More form a ring, in which each has two paths.
pub(super) const FEW_HOSTS: usize = 4;

pub(super) struct Host {
    /// Its name, and a number too if others have the same.
    pub label: String,
    pub ranks: Vec<Rank>,
}

/// In the order of their lowest ranks. `examinations` are in the order of theirs.
pub(super) fn hosts(examinations: &[Examination]) -> Vec<Host> {
    let (mut hosts, mut places, mut namesakes) = (Vec::new(), HashMap::new(), HashMap::new());
    for Examination { rank, place, report, .. } in examinations {
        let index = *places.entry((place, &report.host)).or_insert_with(|| {
            let label = match *namesakes.entry(&report.host).and_modify(|n| *n += 1).or_insert(1) {
                1 => report.host.clone(),
                number => format!("{}#{number}", report.host),
            };
            hosts.push(Host { label, ranks: Vec::new() });
            hosts.len() - 1
        });
        hosts[index].ranks.push(*rank);
    }
    hosts
}

/// No rank is in two pairs of one round.
#[derive(Serialize, Deserialize)]
pub(super) struct Pair {
    pub round: u32,
    pub leader: Rank,
    pub follower: Rank,
    pub rails: Vec<Rail>,
}

/// In the order of their rounds.
pub(super) fn pairs(examinations: &[Examination]) -> Vec<Pair> {
    let hosts = hosts(examinations);
    let examination = |rank| &examinations[examinations.partition_point(|one| one.rank < rank)];
    let count = hosts.len();
    let between: Vec<_> = match count {
        ..=FEW_HOSTS => (0..count).flat_map(|a| (a + 1..count).map(move |b| (a, b))).collect(),
        _ => (0..count).map(|a| (a, (a + 1) % count)).collect(),
    };
    let between = between.into_iter().map(|(a, b)| (hosts[a].ranks[0], hosts[b].ranks[0]));
    let within = hosts.iter().filter_map(|host| Some((host.ranks[0], *host.ranks.get(1)?)));
    let (mut pairs, mut busy) = (Vec::new(), HashMap::<Rank, u32>::new());
    let between = between.map(|(a, b)| (a, b, rails::between(examination(a), examination(b))));
    for (leader, follower, rails) in within.map(|(a, b)| (a, b, Vec::new())).chain(between) {
        let taken = [leader, follower].map(|rank| busy.get(&rank).copied().unwrap_or(0));
        let round = (taken[0] | taken[1]).trailing_ones();
        busy.extend([(leader, taken[0] | 1 << round), (follower, taken[1] | 1 << round)]);
        pairs.push(Pair { round, leader, follower, rails });
    }
    pairs.sort_by_key(|pair| pair.round);
    pairs
}
