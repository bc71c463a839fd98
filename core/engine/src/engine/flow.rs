//! Storing unmatched messages, and the replay that reaches a sender who has no credit.
//!
//! A send without credit waits in its own request, and the sender says `STARVED`. If a receive or
//! probe could match such a send and no credit can be granted, the receiver says `REPLAY`. The
//! sender announces each waiting send in order, and the receiver matches or forgets it. Order
//! holds because nothing is stored during a replay, and only receives that saw all of it may match.
//!
//! Two shortcuts keep a long queue from being listed over and over. A replay skips the sends that
//! every receive has seen already, and ends early once no receive is left to match.

use core::iter::successors;

use super::Engine;
use super::inbound::Checked;
use super::outbound::Step;
use crate::credit::Credit;
use crate::envelope::{ANY_SOURCE, Envelope, Rank};
use crate::list::{List, some};
use crate::matching::{Announced, Body};
use crate::memory::Destination;
use crate::peer::{Asking, Listing, PeerId, Replay};
use crate::request::{Queue, Stage};
use crate::transport::Transport;
use crate::wire::{Header, flag, kind};

/// The receiver's side.
impl Engine<'_> {
    /// Keeps a message, outside the queue, on credit that is neither granted nor free.
    #[inline(always)]
    pub(super) fn store(
        &mut self,
        id: PeerId,
        envelope: Envelope,
        arrival: u64,
        body: Body,
    ) -> u32 {
        let at = self.unexpected.store(envelope, arrival, body);
        let peer = &mut self.peers[id];
        peer.account.stored.add(self.unexpected[at].cost());
        peer.counters.arrived_unmatched += 1;
        at
    }

    /// Frees a stored message that is outside the queue, and gives its sender if still known.
    #[inline(always)]
    pub(super) fn free_stored(&mut self, at: u32, buffer: Destination<'_>) -> Option<PeerId> {
        let (cost, source) = (self.unexpected[at].cost(), self.unexpected[at].envelope.source);
        self.unexpected.take(at, buffer);
        self.pool.free.add(cost);
        self.starved_peers_due |= !self.peers.starved.is_empty();
        let id = self.peers.find(source)?;
        let account = &mut self.peers[id].account;
        account.stored.subtract(cost);
        if account.is_low() {
            self.grant(id, Credit::NONE);
        }
        Some(id)
    }

    pub(super) fn end_starvation(&mut self, id: PeerId) {
        self.peers[id].wants_replay = false;
        self.peers.set_starved(id, false);
        self.forget_sightings(self.peers[id].rank);
    }

    pub(super) fn on_starved(&mut self, id: PeerId) -> Checked {
        let is_awaited = !self.posted.is_empty() || !self.scouts.is_empty();
        let peer = &mut self.peers[id];
        // Otherwise a grant is on its way, and the peer will say so again if that is too little.
        if peer.account.granted.messages == 0 {
            peer.counters.peer_starved += u64::from(!peer.is_starved);
            peer.wants_replay |= is_awaited;
            self.peers.set_starved(id, true);
            self.starved_peers_due = true;
            self.widen(id, Credit::ANNOUNCEMENT);
        }
        Ok(())
    }

    /// A new receive or probe could match what `source` holds back.
    #[cold]
    pub(super) fn want_replay(&mut self, source: Rank) {
        let mut next = self.peers.starved.first();
        while let Some(id) = next.map(PeerId) {
            let peer = &mut self.peers[id];
            next = some(peer.spare_links.next);
            if source == ANY_SOURCE || source == peer.rank {
                peer.wants_replay = true;
                self.starved_peers_due = true;
            }
        }
    }

    /// An old receive is posted again. It has missed the start of any replay that is running.
    pub(super) fn restart_replays(&mut self) {
        let mut next = self.peers.starved.first();
        while let Some(id) = next.map(PeerId) {
            next = some(self.peers[id].spare_links.next);
            self.spend_replay(id);
        }
        self.reposted_at = self.tick();
        self.want_replay(ANY_SOURCE);
    }

    /// Lets nothing more match in this peer's replay, if one is running.
    fn spend_replay(&mut self, id: PeerId) {
        if let Replay::Running { .. } = self.peers[id].replay {
            self.peers[id].replay = Replay::Spent { told: false };
            self.peers.mark_busy(id);
        }
    }

    /// When one receive in `posted`, and each scout that has found nothing, began to look.
    fn looking_since(&self, receive: Option<u32>) -> impl Iterator<Item = u64> {
        let scouts = self.scouts.iter().filter_map(|scout| scout.looking_since());
        receive.map(|slot| self.requests[slot].order).into_iter().chain(scouts)
    }

    pub(super) fn serve_starved_peers(&mut self) {
        let mut next = self.peers.starved.first();
        while let Some(id) = next.map(PeerId) {
            next = some(self.peers[id].spare_links.next);
            let peer = &self.peers[id];
            // Otherwise each receive that frees one envelope would cost two frames.
            let is_urgent = peer.wants_replay || peer.account.has_no_window();
            self.grant(id, if is_urgent { Credit::ANNOUNCEMENT } else { Credit::NONE });
            let peer = &mut self.peers[id];
            if peer.wants_replay && peer.replay == Replay::Off {
                peer.replay = Replay::Due;
                self.peers.mark_busy(id);
            }
        }
    }

    pub(super) fn step_replay(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        let peer = &self.peers[id];
        if peer.replay == Replay::Due {
            let skips_shown = self.reposted_at < peer.seen_by
                && self.looking_since(self.posted.newest()).all(|since| since < peer.seen_by);
            if !self.emit(transport, id, Header::new(kind::REPLAY, skips_shown.into()), &[]) {
                return Step::Blocked;
            }
            let peer = &mut self.peers[id];
            (peer.replay, peer.wants_replay) = (Replay::Running { horizon: self.clock }, false);
            peer.counters.replays += 1;
        } else if peer.replay == (Replay::Spent { told: false }) {
            if !self.emit(transport, id, Header::new(kind::ENOUGH, 0), &[]) {
                return Step::Blocked;
            }
            self.peers[id].replay = Replay::Spent { told: true };
        } else {
            return Step::Idle;
        }
        Step::Advanced
    }

    pub(super) fn on_replayed_announcement(
        &mut self,
        id: PeerId,
        envelope: Envelope,
        send: u64,
    ) -> Checked {
        let horizon = match self.peers[id].replay {
            Replay::Running { horizon } => horizon,
            Replay::Spent { .. } => return Ok(()),
            Replay::Off | Replay::Due => return Err("it replayed a message unasked"),
        };
        match self.posted.find(self.requests.table, &envelope) {
            Some(slot) if self.requests[slot].order < horizon => {
                self.posted.remove(self.requests.table, slot);
                self.forget_sightings(envelope.source);
                let arrival = self.tick();
                self.start_transfer(slot, id, envelope, arrival, Announced { send, key: None });
                self.requests[slot].transfer.replayed = true;
                if self.requests[slot].stage == Stage::Held {
                    self.owe(slot, Stage::Holding);
                }
            }
            // This message is owed to a newer receive, so no older one may take a later message
            // that a probe should have seen first. The next replay serves them all.
            Some(_) => self.spend_replay(id),
            None => self.show_to_scouts(envelope, send, horizon),
        }
        if self.looking_since(self.posted.oldest()).all(|since| since >= horizon) {
            self.spend_replay(id);
        }
        Ok(())
    }

    pub(super) fn on_replayed(&mut self, id: PeerId, sends_remain: bool) -> Checked {
        self.peers[id].seen_by = match self.peers[id].replay {
            Replay::Running { horizon } => horizon,
            Replay::Spent { .. } => 0,
            Replay::Off | Replay::Due => return Err("it ended a replay that was not running"),
        };
        self.peers[id].replay = Replay::Off;
        if !sends_remain {
            self.end_starvation(id);
        }
        self.starved_peers_due = true;
        Ok(())
    }
}

/// The sender's side.
impl Engine<'_> {
    pub(super) fn tell_starved(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        if self.peers[id].told_starved {
            return Step::Idle;
        }
        if !self.emit(transport, id, Header::new(kind::STARVED, 0), &[]) {
            return Step::Blocked;
        }
        self.peers[id].told_starved = true;
        self.peers[id].counters.sends_starved += 1;
        Step::Advanced
    }

    pub(super) fn on_replay(&mut self, id: PeerId, skips_shown: bool) -> Checked {
        let peer = &mut self.peers[id];
        if peer.listing != Listing::Off {
            return Err("it asked for a replay during a replay");
        }
        let requests = &self.requests;
        let first = match skips_shown {
            true => successors(peer.waiting.last(), |&slot| some(requests[slot].queue.prev))
                .take_while(|&slot| !requests[slot].transfer.shown)
                .last(),
            false => peer.waiting.first(),
        };
        peer.listing = first.map_or(Listing::AtEnd, Listing::At);
        // A later deposit must not be spent before the frames that precede it have been heard.
        peer.spending.draws = None;
        self.peers.mark_busy(id);
        Ok(())
    }

    /// It may have crossed `REPLAYED`.
    pub(super) fn on_enough(&mut self, id: PeerId) -> Checked {
        if self.peers[id].listing != Listing::Off {
            self.peers[id].listing = Listing::AtEnd;
        }
        Ok(())
    }

    pub(super) fn step_listing(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        if let Listing::At(slot) = self.peers[id].listing {
            if !self.emit_announcement(transport, slot, flag::REPLAY, None) {
                return Step::Blocked;
            }
            self.peers[id].listing = self.listing_after(slot);
        } else {
            let sends_remain = !self.peers[id].waiting.is_empty();
            if !self.emit(transport, id, Header::new(kind::REPLAYED, sends_remain.into()), &[]) {
                return Step::Blocked;
            }
            (self.peers[id].listing, self.peers[id].told_starved) = (Listing::Off, sends_remain);
        }
        Step::Advanced
    }

    pub(super) fn note_new_waiting_send(&mut self, id: PeerId, slot: u32) {
        let peer = &mut self.peers[id];
        (peer.told_starved, peer.spending.refused_tries) = (false, 0);
        if peer.waiting.first() == Some(slot) && peer.spending.asking == Asking::Denied {
            peer.spending.asking = Asking::No;
        }
        if peer.listing == Listing::AtEnd {
            peer.listing = Listing::At(slot);
        }
    }

    pub(super) fn remove_waiting(&mut self, id: PeerId, slot: u32) {
        if self.peers[id].listing == Listing::At(slot) {
            self.peers[id].listing = self.listing_after(slot);
        }
        self.peers[id].waiting.remove(self.requests.table, slot);
    }

    fn listing_after(&self, slot: u32) -> Listing {
        List::<Queue>::next(self.requests.table, slot).map_or(Listing::AtEnd, Listing::At)
    }
}
