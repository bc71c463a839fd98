//! Taking back sends that the peer has been shown.
//!
//! A withdrawn send gives up its request at once, even if the link has no room for the news. Names
//! grow in the order of showing, so the sends that are still open mark the gaps between them, and
//! one frame withdraws a whole gap.

use zerocopy::IntoBytes;

use super::Engine;
use super::inbound::Checked;
use super::outbound::Step;
use crate::list::{List, some};
use crate::matching::Body;
use crate::memory::{Destination, Source};
use crate::peer::PeerId;
use crate::request::{Outcome, Side};
use crate::transport::{Released, Transport};
use crate::wire::{Header, kind, name};

/// The sender's side.
impl Engine<'_> {
    /// The name that a send has, or gets when it is first shown.
    pub(super) fn name_of_send(&self, slot: u32) -> u64 {
        let request = &self.requests[slot];
        match request.transfer.shown {
            true => request.transfer.send,
            false => name::new(self.peers[request.peer].shown.serial.wrapping_add(1), slot),
        }
    }

    pub(super) fn note_shown(&mut self, slot: u32) {
        let send = self.name_of_send(slot);
        let request = &mut self.requests[slot];
        if !core::mem::replace(&mut request.transfer.shown, true) {
            request.transfer.send = send;
            let shown = &mut self.peers[request.peer].shown;
            request.transfer.follows_gap = core::mem::take(&mut shown.ends_in_gap);
            shown.serial = shown.serial.wrapping_add(1);
            shown.sends.push(self.requests.table, slot);
        }
    }

    /// Takes a send that is ending out of the shown ones, if it is among them.
    pub(super) fn forget_shown(&mut self, slot: u32) {
        let request = &mut self.requests[slot];
        if !core::mem::take(&mut request.transfer.shown) {
            return;
        }
        let (follows_gap, next) = (request.transfer.follows_gap, some(request.side.next));
        let shown = &mut self.peers[request.peer].shown;
        shown.sends.remove(self.requests.table, slot);
        shown.has_gaps |= follows_gap;
        match next {
            Some(next) => self.requests[next].transfer.follows_gap |= follows_gap,
            None => shown.ends_in_gap |= follows_gap,
        }
    }

    pub(super) fn withdraw(&mut self, transport: &mut impl Transport, slot: u32, outcome: Outcome) {
        if self.reclaim_send_buffer(transport, slot) == Released::Taken {
            return self.end_delivered(slot);
        }
        let request = &self.requests[slot];
        let (id, header) = (request.peer, Header::new(kind::WITHDRAW, request.transfer.send));
        if request.transfer.shown
            && (self.peers[id].ending.is_some() || !self.emit(transport, id, header, &[]))
        {
            self.requests[slot].transfer.follows_gap = true;
            // Otherwise a claim on this message could be handed the next one with its tag.
            let peer = &mut self.peers[id];
            peer.spending.withheld.get_or_insert(core::mem::take(&mut peer.credit));
        }
        self.end_send(slot, outcome);
        // The send behind it may be able to go.
        self.serve_now(transport, id);
    }

    /// Withdraws every gap that the link has room for.
    pub(super) fn step_withdrawals(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        if !self.peers[id].shown.has_gaps {
            return Step::Idle;
        }
        let after_all = name::new(self.peers[id].shown.serial.wrapping_add(1), 0);
        let (mut next, mut first, mut step) =
            (self.peers[id].shown.sends.first(), after_all, Step::Blocked);
        loop {
            let (after, is_gap) = match next.map(|slot| &self.requests[slot].transfer) {
                Some(transfer) => (transfer.send, transfer.follows_gap),
                None => (after_all, self.peers[id].shown.ends_in_gap),
            };
            if is_gap {
                let (header, last) = (Header::new(kind::WITHDRAW, first), after.wrapping_sub(1));
                if !self.emit(transport, id, header, last.as_bytes()) {
                    return step;
                }
                step = Step::Yielded;
            }
            let Some(slot) = next else { break };
            self.requests[slot].transfer.follows_gap = false;
            (next, first) = (List::<Side>::next(self.requests.table, slot), after.wrapping_add(1));
        }
        let shown = &mut self.peers[id].shown;
        (shown.ends_in_gap, shown.has_gaps) = (false, false);
        Step::Advanced
    }
}

/// The receiver's side.
impl Engine<'_> {
    pub(super) fn on_withdraw(&mut self, id: PeerId, first: u64, payload: Source<'_>) -> Checked {
        let last = if payload.is_empty() { Some(first) } else { payload.read() };
        let last = last.ok_or("it sent a withdrawal of the wrong length")?;
        let (sends, rank) = (name::Range { first, last }, self.peers[id].rank);
        self.paused.forget(id, sends);
        let is_matched = |engine: &Self| {
            let table = &*engine.requests.table;
            let is_named = |&slot: &u32| sends.contains(table[slot as usize].transfer.send);
            engine.peers[id].transfers.iter(table).find(is_named)
        };
        // Stored ones go first, or a receive that loses its message could match one of them.
        let mut next =
            self.unexpected.first().filter(|_| first != last || is_matched(self).is_none());
        while let Some(at) = next {
            next = self.unexpected.next(at);
            let message = &self.unexpected[at];
            if message.envelope.source == rank
                && matches!(message.body, Body::Announced(stored) if sends.contains(stored.send))
            {
                self.unexpected.dequeue(at);
                self.free_stored(at, Destination::EMPTY);
                next.take_if(|_| first == last);
            }
        }
        while let Some(slot) = is_matched(self) {
            self.unmatch(slot);
        }
        self.forget_sighting(rank, sends);
        Ok(())
    }
}
