//! Backing out of an operation, without losing a message or changing the order of any.

use super::receive::{overtaken_tags, tag_bit};
use super::{Engine, Refusal};
use crate::credit::Credit;
use crate::envelope::ANY_SOURCE;
use crate::list::List;
use crate::matching::Announced;
use crate::request::{Outcome, RequestId, Side, Stage};
use crate::transport::{Released, Transport};

impl Engine<'_> {
    /// Cancels an operation if it has had no effect, and says whether it has now ended. If not, it
    /// is too far along, and ends in the usual way.
    pub fn cancel(
        &mut self,
        transport: &mut impl Transport,
        id: RequestId,
    ) -> Result<bool, Refusal> {
        self.back_out(transport, id, Outcome::Cancelled)
    }

    /// Like [`cancel`](Self::cancel), but ends as [`Outcome::TimedOut`], and a send always ends,
    /// even if its message may still arrive.
    pub fn time_out(
        &mut self,
        transport: &mut impl Transport,
        id: RequestId,
    ) -> Result<bool, Refusal> {
        self.back_out(transport, id, Outcome::TimedOut)
    }

    fn back_out(
        &mut self,
        transport: &mut impl Transport,
        id: RequestId,
        outcome: Outcome,
    ) -> Result<bool, Refusal> {
        use Stage::*;
        let request = self.requests.held(id).filter(|request| !request.awaits_buffer);
        let (stage, slot) = (request.ok_or(Refusal::StaleRequest)?.stage, id.slot());
        match stage {
            Waiting | Announced | Streaming => self.withdraw(transport, slot, outcome),
            Unflushed | Streamed if outcome == Outcome::TimedOut => {
                self.withdraw(transport, slot, outcome)
            }
            Posted if !self.requests[slot].is_claim => {
                self.posted.remove(self.requests.table, slot);
                self.end_unmatched(slot, self.requests[slot].pattern.source(), outcome);
            }
            Matched | Accepted | Pulling => self.give_back(transport, slot, outcome),
            Acknowledging => self.end_fetched(slot, OwesReceipt),
            _ => {}
        }
        Ok(self.requests[slot].has_ended())
    }

    pub(super) fn reclaim_send_buffer(
        &mut self,
        transport: &mut impl Transport,
        slot: u32,
    ) -> Released {
        let request = &mut self.requests[slot];
        match core::mem::take(&mut request.transfer.lent) {
            true => transport.release(request.peer, slot),
            false => Released::Untaken,
        }
    }

    /// Makes a matched announcement unmatched again, unless the receive has to finish instead.
    fn give_back(&mut self, transport: &mut impl Transport, slot: u32, outcome: Outcome) {
        let request = &self.requests[slot];
        let (peer, envelope, transfer) = (request.peer, request.envelope, request.transfer);
        // A replayed message has passed others that still wait at its sender, so it has no place
        // in the queue.
        if transfer.replayed
            || transfer.streamed
            || self.later_tags(slot) & tag_bit(envelope.tag) != 0
            || self.pool.free.messages == 0
        {
            return;
        }
        // The peer may be writing to a buffer that is lent.
        if transfer.lent && !(transfer.exposed && transport.revoke(peer, slot)) {
            return;
        }
        self.requests[slot].transfer.lent = false;
        let later_tags = self.later_tags(slot);
        self.pause(transport, slot);
        self.unlist_receive(slot);
        self.requests[slot].envelope = crate::Envelope { len: 0, tag: 0, ..envelope };
        self.requests.end(slot, outcome);

        self.pool.free.subtract(Credit::ANNOUNCEMENT);
        let matches = self.matches;
        let offer = transfer.key.filter(|_| !transfer.exposed);
        let announced = Announced { send: transfer.send, key: offer };
        self.admit_announcement(peer, envelope, transfer.arrival, announced);
        if let Some(taker) = self.peers[peer].transfers.last().filter(|_| self.matches != matches) {
            self.requests[taker].transfer.later_tags = later_tags;
        }
        self.serve_now(transport, peer);
    }

    /// The tags of what has matched from a transfer's peer since the transfer began.
    fn later_tags(&self, slot: u32) -> u64 {
        let table = &*self.requests.table;
        core::iter::successors(Some(slot), |&slot| List::<Side>::next(table, slot))
            .fold(0, |tags, slot| tags | self.requests[slot].transfer.later_tags)
    }

    /// Takes a receive that has matched an announcement out of its lists.
    pub(super) fn unlist_receive(&mut self, slot: u32) {
        let (peer, stage) = (self.requests[slot].peer, self.requests[slot].stage);
        self.leave_transfers(slot);
        let peer = &mut self.peers[peer];
        match stage {
            Stage::Matched | Stage::Holding => peer.owing.remove(self.requests.table, slot),
            Stage::Pulling => peer.pulls.remove(self.requests.table, slot),
            _ => {}
        }
    }

    /// A receive's message was withdrawn. It goes back to its place, unless a later receive has
    /// taken a message that it would then have been owed.
    pub(super) fn unmatch(&mut self, slot: u32) {
        let request = &self.requests[slot];
        let (pattern, envelope) = (request.pattern, request.envelope);
        let accepted_tags = overtaken_tags(&pattern, envelope.tag);
        let is_stuck = request.is_claim
            || self.later_tags(slot) & accepted_tags != 0
            || (pattern.source() == ANY_SOURCE && request.transfer.matches != self.matches);
        self.requests.release_later(slot);
        self.unlist_receive(slot);
        if is_stuck {
            return self.requests.end(slot, Outcome::Withdrawn);
        }
        if self.match_stored(slot) {
            return;
        }
        if let Some(lost) = self.loss_for(pattern.source(), false) {
            return self.fail_receive(slot, lost);
        }
        self.requests[slot].stage = Stage::Posted;
        self.posted.restore(self.requests.table, slot);
        self.restart_replays();
    }
}
