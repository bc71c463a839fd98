//! The sender's end of the protocols. This file starts and ends sends.

mod packing;
pub(crate) mod replay;
pub(crate) mod spending;
pub(crate) mod stream;
pub(crate) mod waiting;
pub(crate) mod withdrawal;

pub(crate) use packing::{LONGEST_PACKED, Packer};
pub(crate) use replay::ReplayCursor;
pub(crate) use spending::Spending;
pub(crate) use withdrawal::Announced;

use crate::credit::Credit;
use crate::envelope::{Envelope, Rank};
use crate::memory::Source;
use crate::peer::{Peer, PeerId, PeerState};
use crate::request::{Outcome, Phase, Refusal, Send, SendStage, State};
use crate::tables::Tables;
use crate::transport::{Lent, Released, Sent, Transport, Urgency};
use crate::wire::{Header, MIN_PAYLOAD_LIMIT, flag, kind};

/// A message to send.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outgoing<'a> {
    /// Who gets it.
    pub dest: Rank,
    /// What receives match it by.
    pub tag: u64,
    /// Its bytes.
    pub payload: Source<'a>,
    /// See [`Envelope::immediate`].
    pub immediate: u32,
    /// See [`Envelope::has_immediate`].
    pub has_immediate: bool,
    /// See [`Pattern::on_channel`](crate::Pattern::on_channel).
    pub channel: u8,
    /// Whether the send ends only once a receive has the message.
    pub synchronous: bool,
}

impl<'a> Outgoing<'a> {
    /// An ordinary message on channel 0.
    #[inline(always)]
    pub const fn new(dest: Rank, tag: u64, payload: Source<'a>) -> Self {
        Self {
            dest,
            tag,
            payload,
            immediate: 0,
            has_immediate: false,
            channel: 0,
            synchronous: false,
        }
    }

    /// The same message with other bytes.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn with_payload<'b>(self, payload: Source<'b>) -> Outgoing<'b> {
        let Self { dest, tag, immediate, has_immediate, channel, synchronous, .. } = self;
        Outgoing { dest, tag, payload, immediate, has_immediate, channel, synchronous }
    }

    #[inline(always)]
    pub(crate) fn envelope(&self) -> Envelope {
        let Self { dest, tag, immediate, channel, has_immediate, .. } = *self;
        Envelope {
            tag,
            len: self.payload.len() as u64,
            source: dest,
            immediate,
            channel,
            has_immediate,
        }
    }
}

#[inline(always)]
fn message_header(kind: u8, envelope: &Envelope) -> Header {
    let Envelope { tag, immediate, channel, has_immediate, .. } = *envelope;
    Header { kind, channel, flags: 0, immediate, word: tag }
        .with_flag(flag::HAS_IMMEDIATE, has_immediate)
}

/// The eager protocol, if nothing stands in its way; otherwise `Full`.
#[inline(always)]
pub(crate) fn eager(
    peer: &mut Peer,
    transport: &mut impl Transport,
    id: PeerId,
    message: &Outgoing<'_>,
    urgency: Urgency,
) -> Sent {
    let len = message.payload.len();
    let cost = Credit::eager(len);
    if len > MIN_PAYLOAD_LIMIT && len > peer.payload_limit
        || !peer.credit.covers(cost)
        || !peer.waiting.is_empty()
        || message.synchronous
    {
        return Sent::Full;
    }
    let header = message_header(kind::EAGER, &message.envelope());
    let sent = transport.send(id, header, message.payload, urgency);
    if sent != Sent::Full {
        peer.credit.subtract(cost);
        peer.counters.count_sent(len as u64);
    }
    sent
}

/// Sends a frame that points to the payload, which both ends can read. Such a message is eager,
/// whatever its length. The peer must have granted a message of credit.
pub(crate) fn lend(
    peer: &mut Peer,
    transport: &mut impl Transport,
    id: PeerId,
    envelope: &Envelope,
    payload: Source<'_>,
) -> Lent {
    let lent = transport.lend(id, message_header(kind::LOAN, envelope), payload);
    if lent == Lent::Done {
        peer.credit.subtract(Credit::ANNOUNCEMENT);
        peer.counters.count_sent(envelope.len);
        peer.counters.lent += 1;
    }
    lent
}

/// The rest of a `try_send` whose first try has failed.
#[inline(never)]
pub(crate) fn try_again(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    message: &Outgoing<'_>,
) -> Result<bool, Refusal> {
    let id = tables.peers.reach(transport, message.dest)?.ok_or(Refusal::PeerGone)?;
    let (peer, len) = (&mut tables.peers[id], message.payload.len());
    if !peer.is_linked() {
        return Ok(false);
    }
    if len > peer.payload_limit {
        return Err(Refusal::TooLong { limit: peer.payload_limit });
    }
    if peer.waiting.is_empty() && !peer.credit.covers(Credit::eager(len)) {
        if spending::draw(peer, transport, id, Credit::eager(len)) {
            return Ok(eager(peer, transport, id, message, Urgency::Now) == Sent::Done);
        }
        spending::ask_for_credit(tables, transport, id, len);
    }
    Ok(false)
}

/// Keeps a send that could not end at once. Gives its peer if it is the first to wait there.
pub(crate) fn hold(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    (peer, slot): (Option<PeerId>, u32),
    send: Send,
    sent: Sent,
) -> Option<PeerId> {
    let Some(id) = peer.filter(|&id| tables.peers[id].state != PeerState::Gone) else {
        tables.requests.end(slot, Outcome::PeerLost);
        return None;
    };
    let request = &mut tables.requests[slot];
    (request.phase, request.peer, request.in_transport) = (Phase::Sending, id, false);
    request.state = State::Send(send);
    if let Sent::Queued(ticket) = sent {
        waiting::await_flush(tables, slot, ticket);
        return None;
    }
    let peer = &mut tables.peers[id];
    let is_first = peer.waiting.is_empty();
    peer.spending.note_waiting(is_first);
    peer.replay_cursor.add(slot);
    tables.set_send_stage(slot, SendStage::Waiting);
    tables.peers.need(transport, id);
    tables.peers.mark_busy(id);
    is_first.then_some(id)
}

/// Cancels or times out a send, if that is still possible.
pub(crate) fn back_out(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    slot: u32,
    outcome: Outcome,
) {
    match tables.requests.send(slot).stage {
        // The message may arrive all the same, which only a timeout allows.
        SendStage::Unflushed | SendStage::Streamed if outcome != Outcome::TimedOut => {}
        SendStage::Releasing => {}
        _ => withdrawal::withdraw(tables, transport, slot, outcome),
    }
}

/// Ends every send to a peer that is gone.
pub(crate) fn fail_all(tables: &mut Tables<'_>, transport: &mut impl Transport, id: PeerId) {
    loop {
        let Peer { unflushed, announced, waiting, releasing, .. } = &tables.peers[id];
        let next = unflushed.first().or(announced.sends.first()).or(waiting.first());
        let Some(slot) = next.or(releasing.first()) else { return };
        let outcome = match tables.requests.send(slot).stage {
            SendStage::Releasing => tables.requests[slot].outcome,
            _ => Outcome::PeerLost,
        };
        match (withdrawal::release(tables, transport, slot), outcome) {
            (Released::Taken, _) | (_, Outcome::Done) => end_delivered(tables, slot),
            _ => end(tables, slot, outcome),
        }
    }
}

fn end(tables: &mut Tables<'_>, slot: u32, outcome: Outcome) {
    tables.set_send_stage(slot, SendStage::Done);
    withdrawal::forget_name(tables, slot);
    tables.requests.end(slot, outcome);
}

/// Ends a send whose receiver has fetched the payload.
fn end_delivered(tables: &mut Tables<'_>, slot: u32) {
    let request = &tables.requests[slot];
    let counters = &mut tables.peers[request.peer].counters;
    counters.count_sent(request.envelope.len);
    counters.rendezvous_sent += 1;
    end(tables, slot, Outcome::Done);
}
