//! Sends what each busy peer is owed, as far as its link has room.

use zerocopy::IntoBytes;

use super::Engine;
use super::inbound::Inbound;
use super::send::message_header;
use crate::credit::Credit;
use crate::memory::Source;
use crate::peer::{Listing, PeerId, PeerState};
use crate::request::{Outcome, Stage};
use crate::transport::{Lent, Sent, Transport, Urgency};
use crate::wire::{Announcement, Header, Key, flag, kind};

/// Bounds a round of progress: each kind of work gets this many steps per peer.
const STEPS_PER_ROUND: usize = 64;

/// What one attempt at one kind of work came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// There is none, or it awaits a frame from the peer.
    Idle,
    Advanced,
    /// It advanced, and has had its share of this round.
    Yielded,
    /// It awaits the transport.
    Blocked,
}

#[derive(Default)]
struct Round {
    advanced: bool,
    unfinished: bool,
}

impl Round {
    /// Repeats `step`, and says whether its work is all done.
    #[inline(always)]
    fn repeat(&mut self, mut step: impl FnMut() -> Step) -> bool {
        for _ in 0..STEPS_PER_ROUND {
            let step = step();
            self.advanced |= matches!(step, Step::Advanced | Step::Yielded);
            match step {
                Step::Idle => return true,
                Step::Advanced => {}
                Step::Yielded | Step::Blocked => break,
            }
        }
        self.unfinished = true;
        false
    }
}

impl Engine<'_> {
    #[inline(never)]
    pub(super) fn serve_peers(&mut self, transport: &mut impl Transport) -> bool {
        if core::mem::take(&mut self.starved_peers_due) {
            if core::mem::take(&mut self.reclaim_due) {
                self.reclaim_idle_credit(transport);
            }
            self.serve_starved_peers();
        }
        let mut advanced = false;
        let mut next = self.peers.busy.first();
        while let Some(peer) = next.map(PeerId) {
            next = crate::list::some(self.peers[peer].busy_links.next);
            advanced |= self.serve(transport, peer);
        }
        if core::mem::take(&mut self.flush_due) {
            transport.flush(&mut Inbound(self));
            self.release_buffers(transport);
            advanced = true;
        }
        // Serving one peer can make work for another, or the flush can find a link dead.
        advanced | self.starved_peers_due
    }

    /// Sends a peer's frames without waiting for the next round of progress.
    pub(super) fn serve_now(&mut self, transport: &mut impl Transport, peer: PeerId) {
        self.peers.mark_busy(peer);
        if self.peers[peer].ending.is_none() {
            self.serve(transport, peer);
        }
    }

    fn serve(&mut self, transport: &mut impl Transport, id: PeerId) -> bool {
        if let Some(departure) = self.peers[id].ending {
            self.end_peer(transport, id, departure);
            return true;
        }
        let mut round = Round::default();
        if self.peers[id].state == PeerState::Connected {
            round.repeat(|| self.step_pulls(transport, id));
            // Whatever matched in a replay must be accepted before its sender gets credit or
            // replays again, and a withdrawal should precede later messages.
            if round.repeat(|| self.step_owing(transport, id))
                && round.repeat(|| self.step_withdrawals(transport, id))
            {
                let peer = &mut self.peers[id];
                peer.credit = peer.spending.withheld.take().unwrap_or(peer.credit);
                if round.repeat(|| self.step_granting(transport, id)) {
                    round.repeat(|| self.step_replay(transport, id));
                }
                round.repeat(|| self.step_returning(transport, id));
                round.repeat(|| self.step_holds(transport, id));
                round.repeat(|| self.step_pings(transport, id));
                round.repeat(|| self.step_barrier(transport, id));
                round.repeat(|| self.step_waiting(transport, id));
                round.repeat(|| self.step_streaming(transport, id));
            }
        }
        if !round.unfinished && self.peers[id].pulls.is_empty() {
            self.peers.mark_quiet(id);
        }
        round.advanced
    }

    /// Sends a frame that no operation's end depends on, and says whether it was taken.
    pub(super) fn emit(
        &mut self,
        transport: &mut impl Transport,
        peer: PeerId,
        header: Header,
        payload: &[u8],
    ) -> bool {
        let sent = transport.send(peer, header, Source::from(payload), Urgency::MayQueue);
        self.flush_due |= matches!(sent, Sent::Queued(_));
        sent != Sent::Full
    }

    fn step_waiting(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        let peer = &self.peers[id];
        if peer.listing != Listing::Off {
            return self.step_listing(transport, id);
        }
        let Some(slot) = peer.waiting.first() else { return Step::Idle };
        if !self.draw(transport, id, Credit::ANNOUNCEMENT) {
            return self.tell_starved(transport, id);
        }
        if self.requests[slot].is_loan
            && let Some(step) = self.lend_waiting(transport, id, slot)
        {
            return step;
        }
        let (request, peer) = (&self.requests[slot], &self.peers[id]);
        let len = request.source.len();
        let fits = len <= peer.payload_limit && !request.synchronous;
        if fits && self.draw(transport, id, Credit::eager(len)) {
            return self.send_waiting_eagerly(transport, id, slot);
        }
        let waits = fits.then(|| self.await_cells(transport, id, len)).flatten();
        waits.unwrap_or_else(|| self.announce(transport, id, slot, fits))
    }

    /// `None` if it is an ordinary send from now on.
    fn lend_waiting(
        &mut self,
        transport: &mut impl Transport,
        id: PeerId,
        slot: u32,
    ) -> Option<Step> {
        let (envelope, payload) = (self.requests[slot].envelope, self.requests[slot].source);
        match self.lend(transport, id, &envelope, payload) {
            Lent::Done => {
                self.end_send(slot, Outcome::Done);
                Some(Step::Advanced)
            }
            Lent::Later => Some(Step::Blocked),
            Lent::Unable => {
                self.requests[slot].is_loan = false;
                None
            }
        }
    }

    fn send_waiting_eagerly(
        &mut self,
        transport: &mut impl Transport,
        id: PeerId,
        slot: u32,
    ) -> Step {
        let request = &mut self.requests[slot];
        let (header, payload) = (message_header(kind::EAGER, &request.envelope), request.source);
        // An announcement that found the link full may have left an offer behind.
        if core::mem::take(&mut request.transfer.lent) {
            (request.transfer.key, request.transfer.offered) = (None, false);
            transport.release(id, slot);
        }
        let sent = transport.send(id, header, payload, Urgency::MayQueue);
        if sent == Sent::Full {
            return Step::Blocked;
        }
        let peer = &mut self.peers[id];
        peer.credit.subtract(Credit::eager(payload.len()));
        peer.counters.count_sent(payload.len() as u64);
        peer.waiting.remove(self.requests.table, slot);
        self.forget_shown(slot);
        match sent {
            Sent::Queued(ticket) => self.await_flush(id, slot, ticket),
            _ => self.requests.end(slot, Outcome::Done),
        }
        Step::Advanced
    }

    fn announce(
        &mut self,
        transport: &mut impl Transport,
        id: PeerId,
        slot: u32,
        short_of_cells: bool,
    ) -> Step {
        let request = &mut self.requests[slot];
        if !request.transfer.lent && !request.source.is_empty() {
            request.transfer.key = transport.offer(id, slot, request.source);
            request.transfer.offered = request.transfer.key.is_some();
            request.transfer.lent = request.transfer.offered;
        }
        let key = request.transfer.key;
        let flags = if short_of_cells { flag::SHORT_OF_CELLS } else { 0 };
        if !self.emit_announcement(transport, slot, flags, key) {
            return Step::Blocked;
        }
        self.requests[slot].stage = Stage::Announced;
        self.peers[id].credit.subtract(Credit::ANNOUNCEMENT);
        self.peers[id].waiting.remove(self.requests.table, slot);
        Step::Advanced
    }

    pub(super) fn emit_announcement(
        &mut self,
        transport: &mut impl Transport,
        slot: u32,
        flags: u16,
        key: Option<Key>,
    ) -> bool {
        let request = &self.requests[slot];
        let header = message_header(kind::ANNOUNCE, &request.envelope).with_flag(flags, true);
        let header = header.with_flag(flag::HAS_KEY, key.is_some());
        let (len, send) = (request.envelope.len, self.name_of_send(slot));
        let announcement = Announcement { len, send, key: key.unwrap_or_default() };
        let taken = self.emit(transport, request.peer, header, announcement.as_bytes());
        if taken {
            self.note_shown(slot);
        }
        taken
    }

    fn step_owing(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        let Some(slot) = self.peers[id].owing.first() else { return Step::Idle };
        let request = &self.requests[slot];
        let stage = request.stage;
        let kind = match stage {
            Stage::Matched => return self.fetch(transport, id, slot),
            Stage::Holding => kind::HOLD,
            _ => kind::RECEIVED,
        };
        if !self.emit(transport, id, Header::new(kind, request.transfer.send), &[]) {
            return Step::Blocked;
        }
        self.peers[id].owing.remove(self.requests.table, slot);
        match stage {
            Stage::Holding => self.requests[slot].stage = Stage::Held,
            Stage::Acknowledging => self.end_fetched(slot, Stage::Ended),
            _ => self.requests.settle(slot),
        }
        Step::Advanced
    }

    /// Has the request, which is in no list, send the frame that `stage` stands for.
    pub(super) fn owe(&mut self, slot: u32, stage: Stage) {
        let peer = self.requests[slot].peer;
        self.requests[slot].stage = stage;
        self.peers[peer].owing.push(self.requests.table, slot);
        self.peers.mark_busy(peer);
    }
}
