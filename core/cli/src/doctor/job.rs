//! One rank's part when the doctor runs as a job.

use std::time::Instant;

use spinwire::Endpoint;

use super::examination::{Examination, Link};
use super::measure::{self, Buffers, Deadline};
use super::plan::{self, Pair};
use super::summary::Summary;
use super::tree::Tree;
use super::{Options, page};

/// Says whether the whole job is healthy.
pub(super) fn run(endpoint: &Endpoint, examination: Examination, options: &Options) -> bool {
    let timeout = options.timeout;
    let (tree, host) = (Tree::new(endpoint, timeout), examination.report.host.clone());
    let verdict = take_part(endpoint, &tree, examination, options);
    // If a rank further up is cut off, it is for that one to speak.
    let is_to_parent = |link: &&Link| link.to < link.from;
    if let Some(Link { from, to, failure: Some(failure), .. }) =
        tree.links.take().iter().find(is_to_parent)
    {
        crate::say("doctor", format!("rank {from} on {host} is cut off: rank {to} {failure}"));
    }
    // A launcher ends the job at the first failure, and rank 0 may have yet to print.
    let deadline = Deadline(Instant::now() + timeout);
    while verdict.is_none() && endpoint.peer_event(deadline.left()).is_ok() {}
    verdict.unwrap_or(false)
}

fn take_part(
    endpoint: &Endpoint,
    tree: &Tree<'_>,
    examination: Examination,
    options: &Options,
) -> Option<bool> {
    let timeout = options.timeout;
    let (start, mut examinations) = (Instant::now(), vec![examination]);
    tree.gather(&mut examinations, start);
    examinations.sort_by_key(|examination| examination.rank);
    let pairs = tree.consult(&examinations, start, || plan::pairs(&examinations))?;

    let (start, mut links) = (Instant::now(), Vec::new());
    // A rail that fails may cost its follower twice the timeout.
    let steps = 1 + 2 * pairs.iter().map(|pair| pair.rails.len() as u32).max().unwrap_or(0);
    let end_of = |pair: &Pair| start + timeout * steps * (pair.round + 1);
    for pair in &pairs {
        let &Pair { leader, follower, .. } = pair;
        let deadline = Deadline(end_of(pair) - timeout * (steps - 1));
        let rails = |peer| {
            let transport = endpoint.explain(peer).ok().and_then(|link| link.transport());
            pair.rails
                .iter()
                .filter(move |rail| transport.is_some_and(|it| it.name() == rail.transport))
        };
        if leader == endpoint.rank() {
            let outcome = measure::lead(endpoint, follower, Buffers::Plain, deadline).map(Some);
            let works = outcome.is_ok();
            links.push(Link { is_planned: true, ..Link::new(endpoint, follower, outcome) });
            links.extend(
                rails(follower).filter(|_| works).map(|it| it.lead(endpoint, follower, timeout)),
            );
        // The leader reports a failure.
        } else if follower == endpoint.rank()
            && measure::follow(endpoint, leader, Buffers::Plain, deadline).is_ok()
        {
            rails(leader).for_each(|rail| rail.follow(endpoint, leader, timeout));
        }
    }

    let start = pairs.last().map_or(start, end_of);
    tree.gather(&mut links, start);
    links.append(&mut tree.links.borrow_mut());
    let summarize =
        || page::print(&Summary::new(endpoint.size(), examinations, links.clone()), options);
    tree.consult(&links, start, summarize)
}
