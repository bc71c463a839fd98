//! Messages that a receive has put back, and that have no place in the store.
//!
//! Such a message stays in the request of that receive, which is then in one of three states:
//!
//! | it has | the next receive |
//! | --- | --- |
//! | the announcement | takes its place |
//! | the payload, in a buffer | gets a copy: a *relay* |
//! | part of the payload | waits for the rest, and then gets a copy |

use super::delivery;
use crate::envelope::{Envelope, Pattern};
use crate::list::List;
use crate::request::{Aside, Outcome, Phase, Recv, RecvStage, Request, Requests, Role, State};
use crate::tables::Tables;

/// In the order of arrival.
#[derive(Default)]
pub(crate) struct Returned(List<Aside>);

impl Returned {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Keeps a receive's message. The receive has no result until that has been passed on.
    pub fn keep(&mut self, requests: &mut Requests<'_>, slot: u32) {
        let request = &mut requests[slot];
        if request.phase == Phase::Ended {
            request.state = State::Recv(Recv::default());
        }
        request.role = Role::Returned;
        let arrival = request.arrival;
        requests.recv(slot).link = None;
        self.0.insert_sorted(requests.table, slot, |other| other.arrival > arrival);
    }

    /// The requests whose messages no receive has matched, oldest first.
    pub fn unmatched<'r>(&self, requests: &'r Requests<'_>) -> impl Iterator<Item = u32> + use<'r> {
        let table = &*requests.table;
        self.0.iter(table).filter(|&slot| receiver_of(&table[slot as usize]).is_none())
    }

    /// The receives that wait for one of the messages.
    pub fn receivers<'r>(&self, requests: &'r Requests<'_>) -> impl Iterator<Item = u32> + use<'r> {
        let table = &*requests.table;
        self.0.iter(table).filter_map(|slot| receiver_of(&table[slot as usize]))
    }

    /// The oldest whose message `pattern` and `is_eligible` accept.
    pub fn find(
        &self,
        requests: &Requests<'_>,
        pattern: &Pattern,
        is_eligible: impl Fn(&Envelope) -> bool,
    ) -> Option<u32> {
        let accepts = |envelope| pattern.matches(envelope) && is_eligible(envelope);
        self.unmatched(requests).find(|&slot| accepts(&requests[slot].envelope))
    }

    /// Gives the message of the request `from` to a receive that is in no list. That is then
    /// in the stage of a claim.
    pub fn pass(&mut self, tables: &mut Tables<'_>, from: u32, to: u32) {
        let Tables { requests, peers, .. } = tables;
        let Request { envelope, arrival, peer, .. } = requests[from];
        let held = requests[from].as_recv().copied();
        let held = held.filter(|recv| matches!(recv.stage, RecvStage::Holding | RecvStage::Held));
        let recv =
            held.unwrap_or(Recv { stage: RecvStage::Relayed, link: Some(from), ..Recv::default() });
        let request = &mut requests[to];
        (request.envelope, request.arrival, request.peer) = (envelope, arrival, peer);
        (request.phase, request.in_transport) = (Phase::Receiving, false);
        request.state = State::Recv(recv);
        if held.is_none() {
            requests.recv(from).link = Some(to);
            return;
        }
        let peer = &mut peers[peer];
        peer.transfers.replace(requests.table, from, to);
        recv.stage.list(peer).into_iter().for_each(|list| list.replace(requests.table, from, to));
        self.remove(requests, from, Role::Plain);
        requests.end(from, Outcome::Cancelled);
    }

    /// Ends a relayed receive that has a buffer, if the whole message is there to copy.
    pub fn relay(&mut self, requests: &mut Requests<'_>, to: u32) {
        let from = source_of(requests, to);
        if !requests[from].has_ended() || !has_delivered(&requests[from]) {
            return;
        }
        let len = requests[from].envelope.len;
        let delivered = requests.with_buffer(from, |bytes| {
            let bytes = bytes.take(len as usize).take(requests.room(to));
            requests.with_buffer(to, |room| room.fill(bytes));
            bytes.len()
        });
        requests.end(to, delivery(delivered as u64, len));
        requests[from].outcome = Outcome::Cancelled;
        self.remove(requests, from, Role::Plain);
    }

    /// Makes a relayed receive's message unmatched again, and gives the request that has it.
    pub fn part(requests: &mut Requests<'_>, to: u32) -> u32 {
        let from = source_of(requests, to);
        requests.recv(from).link = None;
        from
    }

    /// Takes a request out, and lets its caller see its result, now or at its end.
    pub fn remove(&mut self, requests: &mut Requests<'_>, slot: u32, role: Role) {
        self.0.remove(requests.table, slot);
        requests[slot].role = role;
        requests.signal(slot);
        requests.free_if_orphaned(slot);
    }

    /// A request whose payload has come or failed since it was put back, and that has a step left.
    /// With it comes the receive that waits for it, if any.
    pub fn next_ended(&self, requests: &Requests<'_>) -> Option<(u32, Option<u32>)> {
        let ended = self.0.iter(requests.table).filter(|&slot| requests[slot].has_ended());
        ended.map(|slot| (slot, receiver_of(&requests[slot]))).find(|&(slot, receiver)| {
            !has_delivered(&requests[slot])
                || receiver.is_some_and(|to| requests[to].role.has_result())
        })
    }
}

pub(super) fn has_delivered(request: &Request) -> bool {
    matches!(request.outcome, Outcome::Done | Outcome::Truncated)
}

/// The request that has a relayed receive's message.
fn source_of(requests: &mut Requests<'_>, to: u32) -> u32 {
    requests.recv(to).link.expect("a relay has two ends")
}

fn receiver_of(returned: &Request) -> Option<u32> {
    let State::Recv(recv) = &returned.state else { return None };
    recv.link
}
