//! Naming sends to their receiver, and taking them back.
//!
//! A withdrawn send gives up its request at once, even if the link has no room for the news. Names
//! grow in the order of announcing, so the sends that are still open mark the gaps between them,
//! and one frame withdraws a whole gap.

use zerocopy::IntoBytes;

use super::{end, end_delivered, message_header};
use crate::list::{List, some};
use crate::peer::PeerId;
use crate::request::{Outcome, SendStage, Side};
use crate::tables::{Step, Tables};
use crate::transport::{Released, Transport};
use crate::wire::{Announcement, Header, Key, flag, kind, name};

/// The open sends that have been announced to a peer, in the order of their names.
#[derive(Default)]
pub(crate) struct Announced {
    pub sends: List<Side>,
    /// The serial number of the latest name.
    serial: u64,
    /// A send after the last of the list was withdrawn, and the peer has yet to be told.
    ends_in_gap: bool,
    /// That is so here, or before some send in the list.
    has_gaps: bool,
}

/// Sends an `ANNOUNCE`, and says whether the link took it. The first gives the send its name.
pub(super) fn announce(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    slot: u32,
    flags: u16,
    key: Option<Key>,
) -> bool {
    let (id, envelope) = (tables.requests[slot].peer, tables.requests[slot].envelope);
    let header = message_header(kind::ANNOUNCE, &envelope).with_flag(flags, true);
    let header = header.with_flag(flag::HAS_KEY, key.is_some());
    let serial = tables.peers[id].announced.serial.wrapping_add(1);
    let name = tables.requests.send(slot).name.unwrap_or(name::new(serial, slot));
    let announcement = Announcement { len: envelope.len, send: name, key: key.unwrap_or_default() };
    let is_taken = tables.emit(transport, id, header, announcement.as_bytes());
    let (send, announced) = (tables.requests.send(slot), &mut tables.peers[id].announced);
    if is_taken && send.name.replace(name).is_none() {
        (send.follows_gap, announced.serial) =
            (core::mem::take(&mut announced.ends_in_gap), serial);
        announced.sends.push(tables.requests.table, slot);
    }
    is_taken
}

/// Takes a send that is ending out of the announced ones, if it is among them.
pub(super) fn forget_name(tables: &mut Tables<'_>, slot: u32) {
    let send = tables.requests.send(slot);
    if send.name.take().is_none() {
        return;
    }
    let (follows_gap, next) = (send.follows_gap, some(tables.requests[slot].side.next));
    let announced = &mut tables.peers[tables.requests[slot].peer].announced;
    announced.sends.remove(tables.requests.table, slot);
    announced.has_gaps |= follows_gap;
    match next {
        Some(next) => tables.requests.send(next).follows_gap |= follows_gap,
        None => announced.ends_in_gap |= follows_gap,
    }
}

/// Has a send end as `outcome` once its buffer is free.
pub(super) fn await_release(tables: &mut Tables<'_>, slot: u32, outcome: Outcome) {
    tables.requests[slot].outcome = outcome;
    tables.set_send_stage(slot, SendStage::Releasing);
    tables.peers.mark_busy(tables.requests[slot].peer);
}

/// Ends a send as `outcome`, or as delivered if the receiver has pulled it all. If the transport
/// needs time to let go of the buffer, that happens in a later round of progress.
pub(super) fn withdraw(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    slot: u32,
    outcome: Outcome,
) {
    let (id, is_in_transport) = (tables.requests[slot].peer, tables.requests[slot].in_transport);
    if is_in_transport && !transport.may_release(id, slot) {
        return await_release(tables, slot, outcome);
    }
    if release(tables, transport, slot) == Released::Taken || outcome == Outcome::Done {
        return end_delivered(tables, slot);
    }
    if let Some(name) = tables.requests.send(slot).name
        && (tables.peers[id].ending.is_some()
            || !tables.emit(transport, id, Header::new(kind::WITHDRAW, name), &[]))
    {
        tables.requests.send(slot).follows_gap = true;
        // Otherwise a claim on this message could be handed the next one with its tag.
        super::spending::withhold(&mut tables.peers[id]);
    }
    end(tables, slot, outcome);
    // The send behind it may be able to go.
    tables.peers.mark_busy(id);
}

pub(super) fn release(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    slot: u32,
) -> Released {
    let request = &mut tables.requests[slot];
    match core::mem::take(&mut request.in_transport) {
        true => transport.release(request.peer, slot),
        false => Released::Untaken,
    }
}

pub(crate) fn step_releases(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    id: PeerId,
) -> Step {
    let Some(slot) = tables.peers[id].releasing.first() else { return Step::Idle };
    withdraw(tables, transport, slot, tables.requests[slot].outcome);
    if tables.requests[slot].as_send().is_some() { Step::Blocked } else { Step::Advanced }
}

/// Withdraws every gap that the link has room for.
pub(crate) fn step_gaps(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    id: PeerId,
) -> Step {
    let announced = &tables.peers[id].announced;
    if !announced.has_gaps {
        return Step::Idle;
    }
    let after_all = name::new(announced.serial.wrapping_add(1), 0);
    let (mut next, mut first, mut step) = (announced.sends.first(), after_all, Step::Blocked);
    loop {
        let (after, is_gap) = match next.and_then(|slot| tables.requests[slot].as_send()) {
            Some(send) => (send.name.unwrap_or(after_all), send.follows_gap),
            None => (after_all, tables.peers[id].announced.ends_in_gap),
        };
        if is_gap {
            let (header, last) = (Header::new(kind::WITHDRAW, first), after.wrapping_sub(1));
            if !tables.emit(transport, id, header, last.as_bytes()) {
                return step;
            }
            step = Step::Yielded;
        }
        let Some(slot) = next else { break };
        tables.requests.send(slot).follows_gap = false;
        (next, first) = (List::<Side>::next(tables.requests.table, slot), after.wrapping_add(1));
    }
    let announced = &mut tables.peers[id].announced;
    (announced.ends_in_gap, announced.has_gaps) = (false, false);
    Step::Advanced
}
