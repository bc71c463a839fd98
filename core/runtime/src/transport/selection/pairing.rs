//! Pairs the RDMA ports of two hosts: which to try first, and which can be further rails.

use std::cmp::Reverse;

use super::verbs::{Pkey, Reach, VerbsEnd, VerbsFacts};
use super::{Blame, Path, Rejection};
use crate::settings::MAX_RAILS;

/// Each failed trial takes a while, so only the likeliest paths get one.
const MAX_PATHS: usize = 4;

/// A rail that is so many times slower than the first would hold up the end of each message.
const SLOWEST_RAIL: u32 = 4;

/// Two ports that may reach each other: the dialer's, and then the listener's.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PortPair {
    pub ends: [VerbsEnd; 2],
    pub pkeys: [Pkey; 2],
    reach: Reach,
}

/// How many rails a link may have, and which of several equal ones is its first.
#[derive(Clone, Copy)]
pub(super) struct Wishes {
    /// With none, as many as are equally good.
    pub rails: Option<usize>,
    pub turn: usize,
}

impl PortPair {
    fn rate(&self) -> u32 {
        self.ends[0].rate.min(self.ends[1].rate)
    }

    /// The lower, the better.
    fn grade(&self) -> impl Ord + use<> {
        let [a, b] = &self.ends;
        let distance = u16::from(a.distance) + u16::from(b.distance);
        (a.is_foreign || b.is_foreign, Reverse(self.rate()), distance, self.reach, a.kind)
    }

    fn shares_a_card(&self, other: &Self) -> bool {
        self.ends.iter().zip(&other.ends).any(|(ours, theirs)| ours.card == theirs.card)
    }

    fn shares_a_port(&self, other: &Self) -> bool {
        self.ends.iter().zip(&other.ends).any(|(ours, theirs)| ours.is_on_port_of(theirs))
    }

    /// Whether the two differ only in their GIDs' addresses.
    fn repeats(&self, other: &Self) -> bool {
        let mut ends = self.ends.iter().zip(&other.ends);
        ends.all(|(ours, theirs)| ours.is_on_port_of(theirs) && ours.kind == theirs.kind)
    }
}

/// Adds each of `pairs` that does not clash with one that is there by then.
fn add_apart<'a>(
    chosen: &mut Vec<&'a PortPair>,
    pairs: impl IntoIterator<Item = &'a PortPair>,
    clash: fn(&PortPair, &PortPair) -> bool,
) {
    for pair in pairs {
        if !chosen.iter().any(|other| clash(pair, other)) {
            chosen.push(pair);
        }
    }
}

pub(super) fn paths(
    dialer: &VerbsFacts,
    listener: &VerbsFacts,
    wishes: Wishes,
) -> Result<Vec<Path>, Rejection> {
    Rejection::check([dialer, listener], VerbsFacts::obstacle)?;
    let ends = dialer.ends.iter().flat_map(|a| listener.ends.iter().map(move |b| (a, b)));
    let cabled: Vec<_> = ends.filter_map(|(a, b)| Some((a, b, a.reach(b)?))).collect();
    let pair = |&(a, b, reach): &(&VerbsEnd, &VerbsEnd, Reach)| {
        Some(PortPair { pkeys: a.partition_with(b)?, ends: [a.clone(), b.clone()], reach })
    };
    let mut pairs: Vec<_> = cabled.iter().filter_map(pair).collect();
    // Separate rails often share a subnet prefix, and like names tend to be on one rail.
    pairs.sort_by_key(|pair| (pair.grade(), !pair.ends[0].is_on_port_of(&pair.ends[1])));
    let Some(best) = pairs.first() else {
        let words = match cabled.first() {
            Some((a, b, _)) => no_partition([a, b]),
            None => no_fabric([dialer, listener]),
        };
        return Err(Rejection::mutual(Blame::Fault, words));
    };

    let mut ranked = Vec::new();
    let equals = pairs.iter().filter(|pair| pair.grade() == best.grade());
    add_apart(&mut ranked, equals, PortPair::shares_a_card);
    let turn = wishes.turn % ranked.len();
    ranked.rotate_left(turn);
    add_apart(&mut ranked, &pairs, PortPair::repeats);
    // The fastest ports may have no route between them, and one subnet is sure to.
    let surest = ranked.iter().position(|pair| pair.reach == Reach::SameSubnet);
    if let Some(surest) = surest.filter(|&at| at >= MAX_PATHS) {
        ranked[MAX_PATHS - 1..=surest].rotate_right(1);
    }
    let path = |first| Path::Verbs(rails(&ranked[first..], wishes.rails));
    Ok((0..ranked.len().min(MAX_PATHS)).map(path).collect())
}

/// The first of `ranked`, and those that can go with it.
fn rails(ranked: &[&PortPair], most: Option<usize>) -> Vec<PortPair> {
    let first = ranked[0];
    let serves = |pair: &&PortPair| match most {
        None => pair.grade() == first.grade(),
        Some(_) => pair.rate() >= first.rate() / SLOWEST_RAIL,
    };
    let (mut rails, others) = (vec![first], ranked.iter().copied().filter(serves));
    add_apart(&mut rails, others.clone(), PortPair::shares_a_card);
    if most.is_some() {
        add_apart(&mut rails, others, PortPair::shares_a_port);
    }
    rails.into_iter().take(most.unwrap_or(MAX_RAILS)).cloned().collect()
}

fn no_partition(ends: [&VerbsEnd; 2]) -> String {
    let mut sides = ends.map(|end| {
        let keys: Vec<_> = end.pkeys.iter().map(|pkey| format!("{:#06x}", pkey.key)).collect();
        format!("{}:{} has {}", end.device, end.port, keys.join(", "))
    });
    sides.sort();
    format!(
        "the two share no partition of which either is a full member (P_Key 0x8000 or above): {}; \
         check the setting `verbs_partition`, and the subnet manager's partitions",
        sides.join(", and ")
    )
}

fn no_fabric(hosts: [&VerbsFacts; 2]) -> String {
    let mut sides = hosts.map(VerbsFacts::summary);
    sides.sort();
    let [one, other] = sides;
    format!(
        "the two share no fabric: one has {one} and the other {other}; run on hosts of one fabric, \
         or set `transports` to \"^verbs\" if this is meant"
    )
}
