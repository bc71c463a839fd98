//! Unmatched messages, and the credit that they hold.

use super::granting::Grants;
use crate::credit::Credit;
use crate::envelope::{Envelope, Rank};
use crate::matching::{Announced, Body, Unexpected};
use crate::memory::Destination;
use crate::peer::{PeerId, Peers};

pub(crate) struct Store<'a> {
    pub messages: Unexpected<'a>,
    pub grants: Grants,
}

impl Store<'_> {
    /// Keeps a message outside the queue. The caller has taken its credit from its peer's grant,
    /// or from the pool.
    #[inline(always)]
    pub fn keep(
        &mut self,
        peers: &mut Peers<'_>,
        id: PeerId,
        envelope: Envelope,
        arrival: u64,
        body: Body,
    ) -> u32 {
        let at = self.messages.store(envelope, arrival, body);
        let peer = &mut peers[id];
        peer.account.stored.add(self.messages[at].cost());
        peer.counters.arrived_unmatched += 1;
        at
    }

    /// Frees a message that is outside the queue, copying out as much as fits. Gives its sender,
    /// if that is still known.
    #[inline(always)]
    pub fn free(
        &mut self,
        peers: &mut Peers<'_>,
        at: u32,
        buffer: Destination<'_>,
    ) -> Option<PeerId> {
        let (cost, source) = (self.messages[at].cost(), self.messages[at].envelope.source);
        self.messages.take(at, buffer);
        self.grants.refund(cost);
        peers.starved_are_due |= !peers.starved.is_empty();
        let id = peers.find(source)?;
        let account = &mut peers[id].account;
        account.stored.subtract(cost);
        if account.is_low() {
            self.grants.grant(peers, id, Credit::NONE);
        }
        Some(id)
    }

    /// Drops up to `most` of the announcements from `source` whose sends `is_void` names.
    pub fn drop_announcements(
        &mut self,
        peers: &mut Peers<'_>,
        source: Rank,
        mut most: u32,
        is_void: impl Fn(u64) -> bool,
    ) {
        let mut next = self.messages.first();
        while let Some(at) = next.filter(|_| most > 0) {
            next = self.messages.next(at);
            let message = &self.messages[at];
            if message.envelope.source == source
                && matches!(message.body, Body::Announced(Announced { send, .. }) if is_void(send))
            {
                self.messages.dequeue(at);
                self.free(peers, at, Destination::EMPTY);
                most -= 1;
            }
        }
    }
}
