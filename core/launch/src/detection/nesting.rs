//! Which of several launchers is the innermost.
//!
//! Going up through the ancestors, the innermost launcher's variables are the first to change. Several
//! change at once where a launcher has carried them all to another node, or a wrapper has set some.

use super::ancestors::Ancestor;
use super::claims::{self, Claim, Kind};
use super::variables::Variables;
use super::{Launch, Way};
use crate::{RANK_VARIABLE, SIZE_VARIABLE, cannot_join};
use spinwire_base::error::Result;

/// There is at least one claim, and they are in the usual order of nesting.
pub(super) fn innermost(
    mut claims: Vec<Claim>,
    variables: Variables<'_>,
    ancestors: &dyn Fn() -> Vec<Ancestor>,
) -> Result<Launch> {
    let overrides = |claim: &Claim| match &claim.launch {
        Ok(launch) => claim.kind == Kind::ByHand && launch.way == Way::Alone,
        Err(_) => claim.kind == Kind::ByHand,
    };
    if claims.len() == 1 || overrides(&claims[0]) {
        return claims.swap_remove(0).launch;
    }
    // Programs copy their launcher's numbers for PyTorch, and half of them mean nothing.
    let loose = claims.iter().position(|claim| claim.kind == Kind::Loose);
    let copy = loose.filter(|&at| {
        let seat = |claim: &Claim| claim.rank.zip(claim.size.map(|(_, size)| size));
        let has_same_seat = |other: &&Claim| seat(other) == seat(&claims[at]);
        claims[at].launch.is_err() || claims.iter().filter(has_same_seat).count() > 1
    });
    let is_copied = copy.is_some_and(|at| claims.remove(at).launch.is_ok());
    let launch = by_size(nearest(claims, variables, &ancestors()), variables)?;
    Ok(Launch { shadowed_master: claims::master(variables).filter(|_| is_copied), ..launch })
}

/// The claims that the ancestors cannot tell apart.
fn nearest(claims: Vec<Claim>, variables: Variables<'_>, ancestors: &[Ancestor]) -> Vec<Claim> {
    let is_starter = |claim: &Claim, depth: usize| {
        ancestors.get(depth).is_some_and(|ancestor| claim.starters.contains(&&*ancestor.name))
    };
    let depth_of = |claim: &Claim| {
        let inherits = |ancestor: &&Ancestor| {
            claim.signs.iter().all(|name| ancestor.variable(name) == variables.text(name))
        };
        let depth = ancestors.iter().take_while(inherits).count();
        // An MPI that runs alone sets PMIx's variables in its own process, but gives no size.
        let is_doubtful = claim.size.is_none() && claim.signs.contains(&"PMIX_RANK");
        Some(depth).filter(|&depth| !is_doubtful || is_starter(claim, depth))
    };
    let depth = claims.iter().filter_map(depth_of).min().unwrap_or(0);
    let mut nearest = claims;
    nearest.retain(|claim| depth_of(claim).is_none_or(|its| its == depth));
    if nearest.iter().any(|claim| is_starter(claim, depth)) {
        nearest.retain(|claim| claim.kind != Kind::Launcher || is_starter(claim, depth));
    }
    nearest
}

/// An outer launcher usually starts one inner launcher on each node, so the largest job is the
/// innermost, if the usual order agrees.
fn by_size(mut claims: Vec<Claim>, variables: Variables<'_>) -> Result<Launch> {
    let size = |claim: &Claim| claim.size.map(|(_, size)| size);
    let largest = claims.iter().filter_map(size).max();
    let first = &claims[0];
    if first.kind == Kind::ByHand || size(first).is_none() || first.launch.is_err() {
        return claims.swap_remove(0).launch;
    }
    let at = claims.iter().position(|claim| size(claim) == largest).expect("the first has a size");
    let inner = &claims[at];
    let is_per_node =
        inner.launch.is_err() || inner.kind == Kind::Loose && variables.has("LOCAL_RANK");
    let contradicts = |(place, outer): &(usize, &Claim)| match size(outer) {
        None => false,
        Some(1) => *place < at && inner.kind != Kind::Loose,
        same if same == largest => false,
        count => *place < at && !is_per_node || inner.nodes.is_some() && inner.nodes != count,
    };
    match claims
        .iter()
        .enumerate()
        .find(contradicts)
        .and_then(|(_, other)| other.size.zip(inner.size))
    {
        None => claims.swap_remove(at).launch,
        Some(((one, ones), (other, others))) => Err(cannot_join(format!(
            "{one} is {ones} but {other} is {others}, so two launchers' variables are set, and it \
             cannot be told which is the inner one; unset the outer one's, or set {RANK_VARIABLE} \
             and {SIZE_VARIABLE}"
        ))),
    }
}
