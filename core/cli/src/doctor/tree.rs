//! Carries reports up to rank 0 and its answers down, so that no rank has many links.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use spinwire::{Endpoint, Rank};

use super::examination::Link;
use super::measure::{Deadline, words};

const CHILDREN: u64 = 32;
const TAG: u64 = 4;
const LEAST_TO_FINISH: Duration = Duration::from_secs(10);

pub(super) struct Tree<'a> {
    endpoint: &'a Endpoint,
    timeout: Duration,
    /// Those that have yet to fail.
    children: RefCell<Vec<Rank>>,
    /// What became of the links to the parent and the children.
    pub links: RefCell<Vec<Link>>,
}

impl<'a> Tree<'a> {
    pub fn new(endpoint: &'a Endpoint, timeout: Duration) -> Self {
        let first = u64::from(endpoint.rank()) * CHILDREN + 1;
        let children = (first..(first + CHILDREN).min(endpoint.size().into())).map(|n| n as Rank);
        let children = RefCell::new(children.collect());
        Self { endpoint, timeout, children, links: RefCell::default() }
    }

    fn parent(&self) -> Option<Rank> {
        Some(self.endpoint.rank().checked_sub(1)? / CHILDREN as Rank)
    }

    /// A rank outwaits those below it, so that one silent rank costs only its own report.
    fn levels_below(&self, rank: Rank) -> u32 {
        let firstborn = |rank: &u64| Some(rank * CHILDREN + 1);
        let line = std::iter::successors(Some(u64::from(rank)), firstborn).skip(1);
        line.take_while(|&rank| rank < self.endpoint.size().into()).count() as u32
    }

    /// Adds to `items` those of the ranks below, which are due by `start`.
    pub fn gather<T: DeserializeOwned>(&self, items: &mut Vec<T>, start: Instant) {
        let deadline = Deadline(start + self.timeout * self.levels_below(self.endpoint.rank()));
        self.children.borrow_mut().retain(|&child| {
            let heard = receive::<Vec<T>>(self.endpoint, child, TAG, deadline)
                .map(|more| items.extend(more));
            self.note(child, heard).is_some()
        });
    }

    /// Sends `items` up and the answer down. Rank 0 makes the answer. `None` means that this rank
    /// is cut off from it.
    pub fn consult<T: Serialize, A: Serialize + DeserializeOwned>(
        &self,
        items: &[T],
        start: Instant,
        answer: impl FnOnce() -> A,
    ) -> Option<A> {
        let deadline = Deadline(start + self.timeout * (2 * self.levels_below(0) + 1));
        let answer = match self.parent() {
            None => Some(answer()),
            Some(parent) => {
                let sent = self.endpoint.send(parent, TAG, &encode(items), deadline.left());
                let heard = sent
                    .map_err(words)
                    .and_then(|()| receive(self.endpoint, parent, TAG, deadline));
                self.note(parent, heard).flatten()
            }
        };
        let (bytes, deadline) = (encode(&answer), Deadline(Instant::now() + self.timeout));
        // A child that misses this says so itself.
        self.endpoint.scope(|scope| {
            let children = self.children.borrow();
            let sends = children.iter().filter_map(|&child| scope.isend(child, TAG, &bytes).ok());
            for mut send in sends.collect::<Vec<_>>() {
                _ = send.wait(deadline.left());
            }
        });
        answer
    }

    fn note<T>(&self, peer: Rank, outcome: Result<T, String>) -> Option<T> {
        let link =
            Link::new(self.endpoint, peer, outcome.as_ref().map(|_| None).map_err(Clone::clone));
        // The parent speaks for a link that works.
        if peer > link.from || link.failure.is_some() {
            self.links.borrow_mut().push(link);
        }
        outcome.ok()
    }
}

pub(super) fn receive<T: DeserializeOwned>(
    endpoint: &Endpoint,
    from: Rank,
    tag: u64,
    deadline: Deadline,
) -> Result<T, String> {
    let len = endpoint.probe(from, tag, deadline.left()).map_err(words)?.len;
    let mut bytes = vec![0u8; len];
    // What has begun to come in time is not cut off.
    endpoint
        .recv(from, tag, &mut bytes, deadline.left().max(Some(LEAST_TO_FINISH)))
        .map_err(words)?;
    serde_json::from_slice(&bytes).map_err(|cause| {
        format!("sent what this doctor cannot read ({cause}); use one release on all hosts")
    })
}

pub(super) fn encode(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    serde_json::to_vec(value).expect("reports are plain data")
}
