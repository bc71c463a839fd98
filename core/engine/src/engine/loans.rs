//! Messages whose payload stays in memory that both ends can read.
//!
//! Such a message is eager, whatever its length: its send ends once the frame that points to the
//! payload has left. Where that cannot be, it is an ordinary message.

use core::mem::ManuallyDrop;

use super::inbound::{Checked, envelope};
use super::receive::overtaken_tags;
use super::send::message_header;
use super::{Engine, Outgoing, Refusal};
use crate::credit::Credit;
use crate::envelope::{Envelope, Pattern};
use crate::lease::Lease;
use crate::matching::Body;
use crate::memory::{Destination, Source};
use crate::peer::PeerId;
use crate::request::RequestId;
use crate::transport::{Lent, Sent, Transport};
use crate::wire::{Header, kind};

/// The sender's side.
impl Engine<'_> {
    /// [Lends](Transport::lend) a payload if that needs no waiting, and says whether it did.
    pub fn lend_if_ready(
        &mut self,
        transport: &mut impl Transport,
        message: &Outgoing<'_>,
    ) -> bool {
        self.peers.find(message.dest).is_some_and(|id| {
            let peer = &self.peers[id];
            peer.credit.messages > 0
                && peer.waiting.is_empty()
                && self.lend(transport, id, &message.envelope(), message.payload) == Lent::Done
        })
    }

    /// [`send`](Self::send) that [lends](Transport::lend) the payload if the link can.
    pub fn send_loan(
        &mut self,
        transport: &mut impl Transport,
        message: Outgoing<'static>,
        reported: bool,
    ) -> Result<RequestId, Refusal> {
        let peer = self.addressee(message.dest)?;
        let (id, request) = self.requests.open(reported).ok_or(Refusal::NoFreeRequest)?;
        (request.envelope, request.source) = (message.envelope(), message.payload);
        (request.synchronous, request.is_loan) = (false, true);
        self.hold_send(transport, peer, id, Sent::Full);
        Ok(id)
    }

    /// The peer must have granted a message of credit.
    pub(super) fn lend(
        &mut self,
        transport: &mut impl Transport,
        id: PeerId,
        envelope: &Envelope,
        payload: Source<'_>,
    ) -> Lent {
        let lent = transport.lend(id, message_header(kind::LOAN, envelope), payload);
        if lent == Lent::Done {
            let peer = &mut self.peers[id];
            peer.credit.subtract(Credit::ANNOUNCEMENT);
            peer.counters.count_sent(envelope.len);
            peer.counters.lent += 1;
        }
        lent
    }
}

/// The receiver's side.
impl Engine<'_> {
    /// Receives in place the message that a receive for `pattern` would get now, if that is lent.
    pub fn borrow(&mut self, pattern: &Pattern) -> Option<(Envelope, Lease)> {
        let at = self.unexpected.find(pattern)?;
        let lease = self.unexpected.take_lease(at)?;
        let envelope = self.unexpected[at].envelope;
        self.unexpected.dequeue(at);
        let counters = match self.free_stored(at, Destination::EMPTY) {
            Some(peer) => {
                self.note_match_of(peer, |_| overtaken_tags(pattern, envelope.tag));
                &mut self.peers[peer].counters
            }
            None => &mut self.retired,
        };
        counters.count_received(envelope.len);
        counters.borrowed += 1;
        Some((envelope, lease))
    }

    pub(super) fn on_loan(&mut self, id: PeerId, header: Header, lease: Lease) -> Checked {
        let peer = &mut self.peers[id];
        if !peer.account.granted.covers(Credit::ANNOUNCEMENT) {
            return Err("it lent a message without credit");
        }
        peer.account.granted.subtract(Credit::ANNOUNCEMENT);
        let envelope = envelope(peer, header, lease.bytes().len() as u64);
        let arrival = self.tick();
        let at = self.store(id, envelope, arrival, Body::Lent(ManuallyDrop::new(lease)));
        let receive = self.posted.find(self.requests.table, &envelope);
        self.peers[id].counters.arrived_unmatched -= u64::from(receive.is_some());
        self.admit_stored(id, at, receive);
        if self.peers[id].account.is_low() {
            self.replenish(id, Credit::NONE);
        }
        Ok(())
    }
}
