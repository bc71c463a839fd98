//! The sender's side of the rendezvous; `recv::fetch` has the picture.

use super::packing::STREAMED_PIECE;
use super::withdrawal;
use crate::memory::Source;
use crate::peer::PeerId;
use crate::request::{Outcome, Send, SendStage};
use crate::tables::{Checked, Step, Tables};
use crate::transport::{Data, Sent, Transport, Urgency};
use crate::wire::{Acceptance, Header, flag, kind, name};

/// The send that a frame names, unless it has ended: frames can cross a withdrawal.
fn named(tables: &Tables<'_>, peer: PeerId, word: u64) -> Result<Option<u32>, &'static str> {
    let slot = name::slot(word);
    let request = tables.requests.table.get(slot as usize).ok_or("it named no possible send")?;
    let is_it = |send: &Send| send.name == Some(word) && send.stage != SendStage::Releasing;
    Ok((request.as_send().is_some_and(is_it) && request.peer == peer).then_some(slot))
}

pub(crate) fn on_accept(
    tables: &mut Tables<'_>,
    id: PeerId,
    header: Header,
    payload: Source<'_>,
) -> Checked {
    let acceptance: Acceptance =
        payload.read().ok_or("it sent an acceptance of the wrong length")?;
    let Some(slot) = named(tables, id, header.word)? else { return Ok(()) };
    let window = header.has(flag::HAS_KEY).then_some(acceptance.key);
    let offset = if window.is_some() { 0 } else { acceptance.key[0] };
    if acceptance.len > tables.requests[slot].envelope.len || offset > acceptance.len {
        return Err("it accepted more than was announced");
    }
    stop(tables, slot);
    let send = tables.requests.send(slot);
    (send.key, send.receive) = (window, acceptance.receive);
    (send.len, send.moved) = (acceptance.len as usize, offset as usize);
    tables.set_send_stage(slot, SendStage::Streaming);
    tables.peers.mark_busy(id);
    Ok(())
}

pub(crate) fn on_hold(tables: &mut Tables<'_>, peer: PeerId, send: u64) -> Checked {
    named(tables, peer, send).map(|slot| slot.into_iter().for_each(|slot| stop(tables, slot)))
}

fn stop(tables: &mut Tables<'_>, slot: u32) {
    tables.set_send_stage(slot, SendStage::Announced);
    if !tables.requests.send(slot).is_offered {
        tables.requests.release_later(slot);
    }
}

pub(crate) fn on_received(tables: &mut Tables<'_>, peer: PeerId, send: u64) -> Checked {
    if let Some(slot) = named(tables, peer, send)? {
        match tables.requests[slot].in_transport {
            true => withdrawal::await_release(tables, slot, Outcome::Done),
            false => super::end_delivered(tables, slot),
        }
    }
    Ok(())
}

pub(crate) fn step(tables: &mut Tables<'_>, transport: &mut impl Transport, id: PeerId) -> Step {
    let Some(slot) = tables.peers[id].streaming.first() else { return Step::Idle };
    let Send { payload, len, moved, receive, key, .. } = *tables.requests.send(slot);
    if moved == len {
        return tables.step(transport, id, Header::new(kind::END, receive), |tables| {
            tables.set_send_stage(slot, SendStage::Streamed)
        });
    }
    let (header, payload_limit) =
        (Header::new(kind::DATA, receive), tables.peers[id].payload_limit);
    let taken = if tables.requests[slot].has_layout() {
        let piece = (len - moved).min(payload_limit).min(STREAMED_PIECE);
        let bytes = tables.packer.pack(&tables.requests, slot, moved, piece);
        if transport.send(id, header, bytes, Urgency::MayQueue) == Sent::Full { 0 } else { piece }
    } else {
        tables.requests[slot].in_transport = true;
        let bytes = payload.take(len).skip(moved);
        transport
            .send_data(id, Data { slot, header, window: key, offset: moved, bytes, payload_limit })
    };
    if taken == 0 {
        return Step::Blocked;
    }
    tables.requests.send(slot).moved += taken;
    tables.needs_flush = true;
    tables.payload_steps += 1;
    Step::Advanced
}
