//! The receiver's side of credit: granting it to busy peers, and taking it back from idle ones.
//!
//! Where the link has a deposit, a surplus waits there until it is needed, and can be reclaimed
//! without the peer's help. Elsewhere the peer is sent `RECALL`, and answers with `RETURN`.

use super::Engine;
use super::inbound::Checked;
use super::outbound::Step;
use crate::credit::Credit;
use crate::memory::Source;
use crate::peer::{PeerId, PeerState, Replay};
use crate::transport::{Sent, Transport, Urgency};
use crate::wire::{Header, flag, kind};

/// How many holders one search for idle credit looks at.
const HOLDERS_PER_SEARCH: usize = 8;

impl Engine<'_> {
    pub(super) fn open_account(&mut self, id: PeerId) {
        let account = &mut self.peers[id].account;
        if self.pool.open(account, id.0 < self.config.size) {
            self.want_idle_credit();
        }
        self.note_holder(id);
    }

    /// A peer has used up part of its credit, or `needs` more than it has for one message.
    #[inline(never)]
    pub(super) fn replenish(&mut self, id: PeerId, needs: Credit) {
        self.widen(id, needs);
        self.grant(id, needs);
    }

    pub(super) fn widen(&mut self, id: PeerId, needs: Credit) {
        if self.pool.widen(&mut self.peers[id].account, needs) || !self.pool.free.covers(needs) {
            self.want_idle_credit();
        }
    }

    #[inline(never)]
    pub(super) fn grant(&mut self, id: PeerId, needs: Credit) {
        let peer = &mut self.peers[id];
        if peer.state != PeerState::Connected || peer.replay != Replay::Off {
            return;
        }
        let has_granted = self.pool.top_up(&mut peer.account, needs);
        self.note_holder(id);
        if has_granted {
            let peer = &mut self.peers[id];
            peer.granting.last_seen = None;
            if peer.is_starved && peer.account.granted.messages > 0 {
                self.end_starvation(id);
            }
            self.peers.mark_busy(id);
        }
    }

    fn note_holder(&mut self, id: PeerId) {
        self.peers.set_holder(id, self.peers[id].account.has_surplus());
    }

    fn want_idle_credit(&mut self) {
        self.reclaim_due = true;
        self.starved_peers_due = true;
    }

    pub(super) fn on_wants_credit(&mut self, id: PeerId, header: Header) -> Checked {
        let needs = Credit::eager(header.word.min(self.peers[id].payload_limit as u64) as usize);
        self.replenish(id, needs);
        if header.has(flag::AWAITED) {
            let peer = &mut self.peers[id];
            peer.granting.answer = Some(peer.account.granted.covers(needs));
            self.peers.mark_busy(id);
        }
        Ok(())
    }

    pub(super) fn on_return(&mut self, id: PeerId, amount: Credit) -> Checked {
        if !self.told_credit(id).covers(amount) {
            return Err("it returned credit that it did not have");
        }
        self.take_back(id, amount);
        Ok(())
    }

    /// The most that a peer can spend or return.
    fn told_credit(&self, id: PeerId) -> Credit {
        let account = &self.peers[id].account;
        account.granted.above(account.untold)
    }

    fn take_back(&mut self, id: PeerId, amount: Credit) {
        self.pool.take_back(&mut self.peers[id].account, amount);
        self.starved_peers_due |= !self.peers.starved.is_empty();
    }

    /// Takes the surplus of holders that have spent nothing since the last search passed them.
    pub(super) fn reclaim_idle_credit(&mut self, transport: &mut impl Transport) {
        let last = self.peers.holders.last().map(PeerId);
        for _ in 0..HOLDERS_PER_SEARCH {
            let Some(id) = self.peers.holders.first().map(PeerId) else { return };
            self.peers.set_holder(id, false);
            let peer = &mut self.peers[id];
            let granted = Some(peer.account.granted);
            if core::mem::replace(&mut peer.granting.last_seen, granted) == granted {
                self.reclaim(transport, id);
            } else {
                self.note_holder(id);
            }
            if Some(id) == last {
                return;
            }
        }
    }

    fn reclaim(&mut self, transport: &mut impl Transport, id: PeerId) {
        let kept = self.pool.narrow(&mut self.peers[id].account);
        let excess = self.told_credit(id).above(kept);
        let reclaimed = Credit::from_pair(transport.reclaim(id, excess.to_pair())).at_most(excess);
        self.take_back(id, reclaimed);
        if !kept.covers(self.peers[id].account.granted) {
            self.peers[id].granting.recall = Some(kept);
            self.peers.mark_busy(id);
        }
    }

    /// Tells a peer of what it has been granted, or is to give back.
    pub(super) fn step_granting(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        let told = self.told_credit(id);
        let peer = &mut self.peers[id];
        let (account, granting) = (&mut peer.account, &mut peer.granting);
        // The answer counts the deposit, on which a peer stops drawing at a replay. So it is told anew.
        if granting.answer == Some(true)
            && granting.deposited == Credit::NONE
            && peer.replay == Replay::Off
        {
            account
                .untold
                .add(Credit::from_pair(transport.reclaim(id, told.to_pair())).at_most(told));
        }
        if account.untold != Credit::NONE
            && account.has_surplus()
            && transport.deposit(id, account.untold.to_pair())
        {
            granting.deposited.add(core::mem::take(&mut account.untold));
        }
        let is_deposit = granting.deposited != Credit::NONE;
        let told = if is_deposit { &mut granting.deposited } else { &mut account.untold };
        if *told == Credit::NONE && granting.has_opened && granting.answer.is_none() {
            return self.step_recall(transport, id);
        }
        let mut header = Header::new(kind::CREDIT, told.to_word());
        header.immediate = self.pool.fair_share(account).to_immediate();
        // An answer comes with the last of the credit.
        let answer = granting.answer.filter(|_| !is_deposit || account.untold == Credit::NONE);
        let header = header
            .with_flag(flag::DEPOSITED, is_deposit)
            .with_flag(flag::AWAITED, answer.is_some())
            .with_flag(flag::DENIED, answer == Some(false));
        // Whoever makes a link may stop making calls, and its peer may be waiting for this.
        let urgency = if granting.has_opened { Urgency::MayQueue } else { Urgency::Now };
        match transport.send(id, header, Source::EMPTY, urgency) {
            Sent::Full => return Step::Blocked,
            sent => self.flush_due |= sent != Sent::Done,
        }
        *(if is_deposit { &mut granting.deposited } else { &mut account.untold }) = Credit::NONE;
        granting.has_opened = true;
        granting.answer.take_if(|_| answer.is_some());
        Step::Advanced
    }

    fn step_recall(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        let Some(kept) = self.peers[id].granting.recall else { return Step::Idle };
        if !self.emit(transport, id, Header::new(kind::RECALL, kept.to_word()), &[]) {
            return Step::Blocked;
        }
        self.peers[id].granting.recall = None;
        Step::Advanced
    }
}
