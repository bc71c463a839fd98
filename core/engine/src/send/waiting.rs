//! Sends that could not go at once. The first in a peer's list goes eagerly, is lent or is
//! announced, as soon as it has credit and room.

use super::{LONGEST_PACKED, end, lend, message_header, replay, spending, withdrawal};
use crate::credit::Credit;
use crate::peer::PeerId;
use crate::request::{Outcome, SendStage};
use crate::tables::{Step, Tables};
use crate::transport::{Lent, Sent, Transport, Urgency};
use crate::wire::{flag, kind};

pub(crate) fn step(tables: &mut Tables<'_>, transport: &mut impl Transport, id: PeerId) -> Step {
    let peer = &mut tables.peers[id];
    if peer.replay_cursor.is_running() {
        return replay::step(tables, transport, id);
    }
    let Some(slot) = peer.waiting.first() else { return Step::Idle };
    if !spending::draw(peer, transport, id, Credit::ANNOUNCEMENT) {
        return replay::tell_starved(tables, transport, id);
    }
    let send = *tables.requests.send(slot);
    if send.is_loan {
        match lend(peer, transport, id, &tables.requests[slot].envelope, send.payload) {
            Lent::Done => {
                end(tables, slot, Outcome::Done);
                return Step::Advanced;
            }
            Lent::Later => return Step::Blocked,
            Lent::Unable => tables.requests.send(slot).is_loan = false,
        }
    }
    let request = &tables.requests[slot];
    let len = request.envelope.len as usize;
    let fits = len <= peer.payload_limit
        && !send.is_synchronous
        && (len <= LONGEST_PACKED || !request.has_layout());
    if fits && spending::draw(peer, transport, id, Credit::eager(len)) {
        return send_eagerly(tables, transport, id, slot);
    }
    let waits = fits.then(|| spending::await_cells(tables, transport, id, len)).flatten();
    waits.unwrap_or_else(|| announce(tables, transport, id, slot, fits))
}

fn send_eagerly(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    id: PeerId,
    slot: u32,
) -> Step {
    let header = message_header(kind::EAGER, &tables.requests[slot].envelope);
    // An announcement that found the link full may have left an offer behind.
    if core::mem::take(&mut tables.requests[slot].in_transport) {
        let send = tables.requests.send(slot);
        (send.key, send.is_offered) = (None, false);
        transport.release(id, slot);
    }
    let len = tables.requests[slot].envelope.len as usize;
    let payload = match tables.requests[slot].has_layout() {
        true => tables.packer.pack(&tables.requests, slot, 0, len),
        false => tables.requests.send(slot).payload,
    };
    let sent = transport.send(id, header, payload, Urgency::MayQueue);
    if sent == Sent::Full {
        return Step::Blocked;
    }
    let peer = &mut tables.peers[id];
    peer.credit.subtract(Credit::eager(len));
    peer.counters.count_sent(len as u64);
    match sent {
        Sent::Queued(ticket) => await_flush(tables, slot, ticket),
        _ => end(tables, slot, Outcome::Done),
    }
    Step::Advanced
}

pub(super) fn await_flush(tables: &mut Tables<'_>, slot: u32, ticket: u64) {
    withdrawal::forget_name(tables, slot);
    tables.requests.send(slot).ticket = ticket;
    tables.set_send_stage(slot, SendStage::Unflushed);
    tables.needs_flush = true;
}

/// Frames up to `ticket` need no further call.
pub(crate) fn on_flushed(tables: &mut Tables<'_>, id: PeerId, ticket: u64) {
    while let Some(slot) = tables.peers[id].unflushed.first()
        && tables.requests.send(slot).ticket <= ticket
    {
        end(tables, slot, Outcome::Done);
    }
}

fn announce(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    id: PeerId,
    slot: u32,
    is_short_of_cells: bool,
) -> Step {
    let is_in_transport = tables.requests[slot].in_transport;
    let send = tables.requests.send(slot);
    if !is_in_transport && !send.payload.is_empty() {
        send.key = transport.offer(id, slot, send.payload);
        send.is_offered = send.key.is_some();
        tables.requests[slot].in_transport = send.is_offered;
    }
    let flags = if is_short_of_cells { flag::SHORT_OF_CELLS } else { 0 };
    let key = tables.requests.send(slot).key;
    if !withdrawal::announce(tables, transport, slot, flags, key) {
        return Step::Blocked;
    }
    tables.peers[id].credit.subtract(Credit::ANNOUNCEMENT);
    tables.set_send_stage(slot, SendStage::Announced);
    Step::Advanced
}
