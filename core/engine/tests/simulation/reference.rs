//! What must be true of a run, stated without any of the engine's machinery.

use std::collections::{BTreeMap, VecDeque};

use spinwire_engine::{Departure, Outcome};

use crate::history::{Kind, Message, Receive, number};
use crate::world::{Node, Operation, World};

impl World {
    pub fn is_sound(&self, node: usize) -> bool {
        self.nodes[node].left.is_none() && self.net.liar != Some(node)
    }

    /// Whether a message has no receive yet, and must reach one that asks for it.
    pub fn is_deliverable(&self, message: &Message) -> bool {
        let closed = self.nodes[message.from].left == Some(Departure::Closed);
        let is_owed = match message.outcome {
            None => self.is_sound(message.from),
            Some(Outcome::Done) => self.is_sound(message.from) || closed,
            Some(_) => false,
        };
        is_owed && message.taker.is_none() && self.is_sound(message.to)
    }

    /// Once the engines are at rest, only operations that lack a partner may be open. This is
    /// MPI's rule of progress, and it implies that every legal program finishes.
    pub fn check_nothing_is_stuck(&self) {
        let waiting: Vec<_> =
            self.messages.iter().filter(|sent| self.is_deliverable(sent)).collect();
        for node in self.living() {
            for &(operation, _) in self.nodes[node].open.values() {
                let is_stuck = match operation {
                    Operation::Claim(_) | Operation::Holder(_) => false,
                    Operation::Access(_) => true,
                    Operation::Send(at) => {
                        let Message { to, taker, .. } = self.messages[at];
                        let is_over =
                            |taker: &Receive| taker.result.is_some() || taker.kind == Kind::Discard;
                        !self.is_sound(to) || taker.is_some_and(|at| is_over(&self.receives[at]))
                    }
                    Operation::Receive(at) | Operation::Seeking(at) => {
                        let Receive { wanted, kind, .. } = self.receives[at];
                        let mut contacts = self.nodes[node].contacts.iter();
                        let source = contacts.find(|known| Some(known.rank) == wanted.source);
                        kind == Kind::Claim && operation == Operation::Receive(at)
                            || source.is_some_and(|source| !self.is_sound(source.node))
                            || waiting.iter().any(|sent| sent.to == node && wanted.accepts(sent))
                    }
                };
                assert!(!is_stuck, "node {node}: {operation:?} is stuck");
            }
        }
    }

    /// The reference matcher. Timing decides which sender a wildcard hears and which operations
    /// back out. Given those, MPI's rules leave no choice: in posting order, each receive takes
    /// the first message from its sender that it accepts.
    pub fn check_matches(&self) {
        let mut queues = BTreeMap::<_, VecDeque<usize>>::new();
        for (at, sent) in self.messages.iter().enumerate() {
            if sent.taker.is_some() || self.is_deliverable(sent) {
                queues.entry((sent.from, sent.to)).or_default().push_back(at);
            }
        }
        for (at, receive) in self.receives.iter().enumerate() {
            let Some(got) = receive.message else { continue };
            let sent = &self.messages[got];
            // What a probe should have seen depends on operations that later came to nothing.
            let is_moot =
                self.has_backed_out || !self.is_sound(sent.from) || !self.is_sound(sent.to);
            if receive.kind == Kind::Probe && is_moot {
                continue;
            }
            let queue = queues.entry((sent.from, sent.to)).or_default();
            // A message that was put back stays ahead of those that it had passed in a replay.
            let has_passed = self.nodes[sent.to].engine.counters().replays > 0
                && self.was_away_since(sent, sent.started_at);
            let may_skip = |other: &Message| {
                self.was_away_since(other, receive.started_at)
                    || has_passed && other.tag != sent.tag
            };
            let first = queue.iter().position(|&at| {
                let other = &self.messages[at];
                receive.wanted.accepts(other) && (at == got || !may_skip(other))
            });
            assert_eq!(Some(got), first.map(|first| queue[first]), "{:?} {at}", receive.kind);
            if receive.kind != Kind::Probe {
                queue.remove(first.unwrap());
            }
        }
    }

    /// A receive that had no message yet must not have been passed over for a later one.
    pub fn check_posting_order(&self) {
        let matched = || self.receives.iter().filter(|receive| receive.kind == Kind::Receive);
        let matched =
            || matched().filter_map(|receive| Some((receive, &self.messages[receive.message?])));
        for (index, (later, taken)) in matched().enumerate() {
            for (earlier, its_own) in matched().take(index) {
                let was_waiting = earlier.node == later.node && its_own.started_at > later.ended_at;
                assert!(
                    !(was_waiting && earlier.wanted.accepts(taken))
                        || self.was_away_since(taken, earlier.started_at),
                    "a receive was passed over"
                );
            }
        }
    }

    pub fn check_outcomes(&self) {
        for (at, sent) in self.messages.iter().enumerate() {
            assert!(!self.is_deliverable(sent), "message {at} never arrived");
            let taker = sent.taker.map(|taker| &self.receives[taker]);
            let is_right = match sent.outcome {
                Some(_) if self.net.liar == Some(sent.from) => true,
                Some(Outcome::Done) if sent.synchronous && self.is_sound(sent.to) => {
                    taker.is_some_and(|taker| taker.started_at < sent.ended_at)
                        || self.was_away_since(sent, sent.started_at)
                }
                Some(Outcome::Done | Outcome::TimedOut) => true,
                Some(Outcome::Cancelled) => taker.is_none_or(|taker| taker.result.is_none()),
                Some(Outcome::PeerLost) => !self.is_sound(sent.from) || !self.is_sound(sent.to),
                _ => false,
            };
            assert!(is_right, "message {at} ended as {:?}", sent.outcome);
            assert!(sent.buffer.is_poisoned(), "message {at} was written to");
        }
        for (at, receive) in self.receives.iter().enumerate() {
            let is_over = receive.result.is_some()
                || receive.put_back_at.is_some() && self.is_sound(receive.node);
            assert!(
                !is_over || receive.buffer.is_poisoned(),
                "receive {at}: a write was late or out of bounds"
            );
            let Some(result) = receive.result else { continue };
            if result.outcome == Outcome::Withdrawn && self.net.liar.is_none() {
                let sent = &self.messages[number(&result.envelope).unwrap()];
                assert!(sent.taker.is_none() && sent.outcome != Some(Outcome::Done));
            }
        }
    }

    /// Receives from any source hear of each loss once, and of nothing else.
    pub fn check_losses(&self) {
        for node in self.living() {
            let Node { contacts, engine, .. } = &self.nodes[node];
            // The engine remembers as many losses as it has places for peers.
            let may_forget = contacts.len() > engine.config().peer_slots() as usize;
            for contact in contacts {
                // For each report, whether the receive had matched a message from the peer.
                let reports: Vec<bool> = (self.receives.iter())
                    .filter(|receive| receive.node == node && receive.wanted.source.is_none())
                    .filter(|receive| receive.kind != Kind::Claim)
                    .filter_map(|receive| receive.result)
                    .filter(|result| result.outcome == Outcome::PeerLost)
                    .filter(|result| result.envelope.source == contact.rank)
                    .map(|result| number(&result.envelope).is_some())
                    .collect();
                let is_right = match self.net.ends[contact.end].closed {
                    None | Some(Departure::Closed) => reports.is_empty(),
                    _ if may_forget && reports.is_empty() => true,
                    _ if self.net.liar.is_some() => !reports.is_empty(),
                    // Each that was fetching has a report, which a task may pass on.
                    _ if self.receives.iter().any(|it| it.put_back_at.is_some()) => {
                        !reports.is_empty()
                    }
                    _ => reports == [false] || (!reports.is_empty() && !reports.contains(&false)),
                };
                assert!(is_right, "node {node} heard {reports:?} of rank {}", contact.rank);
            }
        }
    }

    pub fn check_pools_are_empty(&self) {
        for node in self.living() {
            let backlog = self.nodes[node].engine.backlog();
            assert_eq!((backlog.requests_in_use(), backlog.room_in_use()), (0, (0, 0)));
            assert_eq!(backlog.unmatched().count() + backlog.posted().count(), 0);
            assert_eq!(backlog.accesses().count(), 0);
            assert!(!self.nodes[node].engine.has_work());
        }
        assert!(self.net.is_empty());
        assert!(
            self.living().len() < self.nodes.len() || self.net.leases() == 0,
            "a stranded loan"
        );
    }
}
