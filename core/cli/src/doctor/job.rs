//! One rank's part when the doctor runs as a job.

use std::time::{Duration, Instant};

use spinwire::Endpoint;

use super::examination::{Examination, Link};
use super::measure::{self, Deadline};
use super::page;
use super::plan::{self, Pair};
use super::summary::Summary;
use super::tree::Tree;

/// Says whether the whole job is healthy.
pub(super) fn run(endpoint: &Endpoint, examination: Examination, timeout: Duration) -> bool {
    let (tree, host) = (Tree::new(endpoint, timeout), examination.report.host.clone());
    let verdict = take_part(endpoint, &tree, examination, timeout);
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
    timeout: Duration,
) -> Option<bool> {
    let (start, mut examinations) = (Instant::now(), vec![examination]);
    tree.gather(&mut examinations, start);
    examinations.sort_by_key(|examination| examination.rank);
    let pairs = tree.consult(&examinations, start, || plan::pairs(&plan::hosts(&examinations)))?;

    let (start, mut links) = (Instant::now(), Vec::new());
    let end_of = |pair: &Pair| start + timeout * (pair.round + 1);
    for pair in &pairs {
        let (&Pair { leader, follower, .. }, deadline) = (pair, Deadline(end_of(pair)));
        if leader == endpoint.rank() {
            let outcome = measure::lead(endpoint, follower, deadline).map(Some);
            links.push(Link { is_planned: true, ..Link::new(endpoint, follower, outcome) });
        } else if follower == endpoint.rank() {
            // The leader reports a failure.
            _ = measure::follow(endpoint, leader, deadline);
        }
    }

    let start = pairs.last().map_or(start, end_of);
    tree.gather(&mut links, start);
    links.append(&mut tree.links.borrow_mut());
    let summarize = || page::print(&Summary::new(endpoint.size(), examinations, links.clone()));
    tree.consult(&links, start, summarize)
}
