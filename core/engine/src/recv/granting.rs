//! The receiver's side of credit: granting it to busy peers, and taking it back from idle ones.
//!
//! Where the link has a deposit, a surplus waits there until it is needed, and can be reclaimed
//! without the peer's help. Elsewhere the peer is sent `RECALL`, and answers with `RETURN`.

use super::replay;
use crate::config::Config;
use crate::credit::{Credit, Pool};
use crate::memory::Source;
use crate::peer::{Peer, PeerId, PeerState, Peers};
use crate::tables::{Checked, Step, Tables};
use crate::transport::{Sent, Transport, Urgency};
use crate::wire::{Header, flag, kind};

/// How many holders one search for idle credit looks at.
const HOLDERS_PER_SEARCH: usize = 8;

pub(crate) struct Grants {
    pool: Pool,
    /// Some peer has less credit than it could use, so idle peers are to give theirs up.
    wants_idle_credit: bool,
}

/// What one peer is to be told of its credit.
#[derive(Default)]
pub(crate) struct Granting {
    /// What it had been granted when the search for idle credit last passed it.
    last_seen: Option<Credit>,
    /// The first `CREDIT` has been sent. That goes even if it grants nothing.
    has_opened: bool,
    /// A grant that is in the deposit, and that the peer has not been told of.
    deposited: Credit,
    /// The answer that a waiting send is owed: whether it has the credit that it asked for.
    answer: Option<bool>,
    /// The peer is to be asked to keep only this much.
    recall: Option<Credit>,
}

impl Granting {
    pub fn has_opened(&self) -> bool {
        self.has_opened
    }
}

/// The most that a peer can spend or return.
fn told_credit(peer: &Peer) -> Credit {
    peer.account.granted.above(peer.account.untold)
}

fn note_holder(peers: &mut Peers<'_>, id: PeerId) {
    peers.set_holder(id, peers[id].account.has_surplus());
}

impl Grants {
    pub fn new(config: &Config) -> Self {
        Self { pool: Pool::new(config), wants_idle_credit: false }
    }

    /// What is neither granted nor holding a stored message.
    pub fn free(&self) -> Credit {
        self.pool.free
    }

    /// A message no longer needs the room that its sender paid for.
    #[inline(always)]
    pub fn refund(&mut self, cost: Credit) {
        self.pool.free.add(cost);
    }

    /// Takes free room for an announcement that a receive gives back.
    pub fn charge_announcement(&mut self) {
        self.pool.free.subtract(Credit::ANNOUNCEMENT);
    }

    pub fn open(&mut self, peers: &mut Peers<'_>, id: PeerId) {
        let is_rank = peers.is_rank(id);
        if self.pool.open(&mut peers[id].account, is_rank) {
            self.want_idle_credit(peers);
        }
        note_holder(peers, id);
    }

    pub fn close(&mut self, peers: &mut Peers<'_>, id: PeerId) {
        self.pool.close(&mut peers[id].account);
        peers.set_holder(id, false);
    }

    /// A peer has used up part of its credit, or `needs` more than it has for one message.
    #[inline(never)]
    pub fn replenish(&mut self, peers: &mut Peers<'_>, id: PeerId, needs: Credit) {
        self.widen(peers, id, needs);
        self.grant(peers, id, needs);
    }

    pub fn widen(&mut self, peers: &mut Peers<'_>, id: PeerId, needs: Credit) {
        if self.pool.widen(&mut peers[id].account, needs) || !self.pool.free.covers(needs) {
            self.want_idle_credit(peers);
        }
    }

    #[inline(never)]
    pub fn grant(&mut self, peers: &mut Peers<'_>, id: PeerId, needs: Credit) {
        let peer = &mut peers[id];
        if peer.state != PeerState::Connected || !peer.replay.is_off() {
            return;
        }
        let has_granted = self.pool.top_up(&mut peer.account, needs);
        note_holder(peers, id);
        if has_granted {
            let peer = &mut peers[id];
            peer.granting.last_seen = None;
            if peer.is_starved && peer.account.granted.messages > 0 {
                replay::end_starvation(peers, id);
            }
            peers.mark_busy(id);
        }
    }

    fn want_idle_credit(&mut self, peers: &mut Peers<'_>) {
        (self.wants_idle_credit, peers.starved_are_due) = (true, true);
    }

    pub fn on_wants_credit(
        &mut self,
        peers: &mut Peers<'_>,
        id: PeerId,
        header: Header,
    ) -> Checked {
        let needs = Credit::eager(header.word.min(peers[id].payload_limit as u64) as usize);
        self.replenish(peers, id, needs);
        if header.has(flag::AWAITED) {
            peers[id].granting.answer = Some(peers[id].account.granted.covers(needs));
            peers.mark_busy(id);
        }
        Ok(())
    }

    pub fn on_return(&mut self, peers: &mut Peers<'_>, id: PeerId, amount: Credit) -> Checked {
        if !told_credit(&peers[id]).covers(amount) {
            return Err("it returned credit that it did not have");
        }
        self.take_back(peers, id, amount);
        Ok(())
    }

    fn take_back(&mut self, peers: &mut Peers<'_>, id: PeerId, amount: Credit) {
        self.pool.take_back(&mut peers[id].account, amount);
        peers.starved_are_due |= !peers.starved.is_empty();
    }

    /// If credit is short, takes the surplus of holders that have spent nothing since the last
    /// search passed them.
    pub fn reclaim_idle_credit(&mut self, peers: &mut Peers<'_>, transport: &mut impl Transport) {
        if !core::mem::take(&mut self.wants_idle_credit) {
            return;
        }
        let last = peers.holders.last().map(PeerId);
        for _ in 0..HOLDERS_PER_SEARCH {
            let Some(id) = peers.holders.first().map(PeerId) else { return };
            peers.set_holder(id, false);
            let granted = Some(peers[id].account.granted);
            if core::mem::replace(&mut peers[id].granting.last_seen, granted) == granted {
                self.reclaim(peers, transport, id);
            } else {
                note_holder(peers, id);
            }
            if Some(id) == last {
                return;
            }
        }
    }

    fn reclaim(&mut self, peers: &mut Peers<'_>, transport: &mut impl Transport, id: PeerId) {
        let kept = self.pool.narrow(&mut peers[id].account);
        let excess = told_credit(&peers[id]).above(kept);
        let reclaimed = Credit::from_pair(transport.reclaim(id, excess.to_pair())).at_most(excess);
        self.take_back(peers, id, reclaimed);
        if !kept.covers(peers[id].account.granted) {
            peers[id].granting.recall = Some(kept);
            peers.mark_busy(id);
        }
    }

    /// Tells a peer of what it has been granted, or is to give back.
    pub fn step(
        &self,
        tables: &mut Tables<'_>,
        transport: &mut impl Transport,
        id: PeerId,
    ) -> Step {
        let peer = &mut tables.peers[id];
        let told = told_credit(peer);
        let (account, granting) = (&mut peer.account, &mut peer.granting);
        // The answer counts the deposit, on which a peer stops drawing at a replay. So it is told anew.
        if granting.answer == Some(true)
            && granting.deposited == Credit::NONE
            && peer.replay.is_off()
        {
            let reclaimed = Credit::from_pair(transport.reclaim(id, told.to_pair()));
            account.untold.add(reclaimed.at_most(told));
        }
        if account.untold != Credit::NONE
            && account.has_surplus()
            && transport.deposit(id, account.untold.to_pair())
        {
            granting.deposited.add(core::mem::take(&mut account.untold));
        }
        let is_deposit = granting.deposited != Credit::NONE;
        let amount = if is_deposit { granting.deposited } else { account.untold };
        if amount == Credit::NONE && granting.has_opened && granting.answer.is_none() {
            let Some(kept) = granting.recall else { return Step::Idle };
            return tables.step(
                transport,
                id,
                Header::new(kind::RECALL, kept.to_word()),
                |tables| tables.peers[id].granting.recall = None,
            );
        }
        let mut header = Header::new(kind::CREDIT, amount.to_word());
        header.immediate = self.pool.fair_share(account).to_immediate();
        // An answer comes with the last of the credit.
        let answer = granting.answer.filter(|_| !is_deposit || account.untold == Credit::NONE);
        let has_plenty = account.is_plenty(told, peer.payload_limit);
        let header = header
            .with_flag(flag::DEPOSITED, is_deposit)
            .with_flag(flag::AHEAD_OF_NEED, granting.answer.is_none() && has_plenty)
            .with_flag(flag::AWAITED, answer.is_some())
            .with_flag(flag::DENIED, answer == Some(false));
        // Whoever makes a link may stop making calls, and its peer may be waiting for this.
        let urgency = if granting.has_opened { Urgency::MayQueue } else { Urgency::Now };
        match transport.send(id, header, Source::EMPTY, urgency) {
            Sent::Full => return Step::Blocked,
            sent => tables.needs_flush |= sent != Sent::Done,
        }
        *(if is_deposit { &mut granting.deposited } else { &mut account.untold }) = Credit::NONE;
        granting.answer.take_if(|_| answer.is_some());
        let is_first = !core::mem::replace(&mut granting.has_opened, true);
        tables.peers.changes += u64::from(is_first);
        Step::Advanced
    }
}
