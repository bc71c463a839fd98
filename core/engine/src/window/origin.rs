//! The origin's end. A peer's accesses leave in order, by frames or on their lanes.

use zerocopy::IntoBytes;

use super::access::{Cursor, Stage};
use super::target::PIECE_BYTES;
use super::{Access, Action, DEPTH, Landing, Notice, Op, Posted, Progress, Range, Traffic, Work};
use crate::envelope::{Envelope, Pattern};
use crate::list::{List, some};
use crate::memory::{Destination, Source};
use crate::peer::{PeerId, PeerState};
use crate::request::{Outcome, Phase, Queue, State};
use crate::tables::{Checked, Step, Tables};
use crate::transport::{Sent, Transport};
use crate::wire::{Header, Operands, flag, kind, name, op};

/// A put of up to this many bytes fits its first frame.
const SHORT: usize = size_of::<[u64; 2]>();

impl Traffic {
    fn list(&mut self, stage: Stage) -> &mut List<Queue> {
        match stage {
            Stage::Queued => &mut self.queued,
            Stage::Asked => &mut self.asked,
            Stage::Unflushed => &mut self.unflushed,
            Stage::Posted | Stage::Leaving => &mut self.posted,
        }
    }
}

/// Gives a new request its access, and gives its peer if that is worth serving now.
pub(crate) fn start(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    (peer, slot): (Option<PeerId>, u32),
    Access { target, window, lane, action }: Access<'static>,
) -> Option<PeerId> {
    let len = action.len();
    let is_confirmed = !matches!(action, Action::Put { is_confirmed: false, .. });
    let (op, buffer) = match action {
        Action::Put { bytes, ranges, signal, .. } => {
            (Op::Put { ranges, signal }, bytes.to_be_read())
        }
        Action::Get(room, ranges) => (Op::Get(ranges), room),
        Action::Atomic(offset, update, old) => (Op::Atomic(offset, update), old),
        Action::Flush => (Op::Flush, Destination::EMPTY),
        Action::Notice(notice, answer) => (Op::Notice(notice), answer),
    };
    let request = &mut tables.requests[slot];
    request.envelope = Envelope { source: target, len, ..Envelope::default() };
    // It is no receive from any source, whatever had this slot before.
    request.pattern = Pattern::new(target, 0, 0);
    let Some(id) = peer.filter(|&id| tables.peers[id].state != PeerState::Gone) else {
        tables.requests.end(slot, Outcome::PeerLost);
        return None;
    };
    tables.windows.serial += 1;
    (request.phase, request.peer, request.destination) = (Phase::Accessing, id, buffer);
    request.order = tables.windows.serial;
    let traffic = tables.windows.traffic.make(id.index()).expect("the engine has windows");
    request.state = State::Access(Progress {
        op,
        window,
        name: name::new(request.order, slot),
        ticket: traffic.answered + traffic.answers.len() as u64,
        sent: Cursor::default(),
        landed: Cursor::default(),
        lane,
        stage: Stage::Queued,
        awaited: 0,
        is_confirmed,
        has_begun: false,
        is_announced: false,
        has_posted: false,
    });
    let is_first = traffic.queued.is_empty();
    traffic.queued.push(tables.requests.table, slot);
    tables.peers.need(transport, id);
    tables.peers.mark_busy(id);
    is_first.then_some(id)
}

fn set_stage(tables: &mut Tables<'_>, slot: u32, stage: Stage) {
    let old = core::mem::replace(&mut tables.requests.access(slot).stage, stage);
    let traffic = tables.windows.with(tables.requests[slot].peer);
    traffic.list(old).remove(tables.requests.table, slot);
    traffic.list(stage).push(tables.requests.table, slot);
}

/// Ends an access whose lane has nothing of it.
fn end(tables: &mut Tables<'_>, slot: u32, outcome: Outcome) {
    let (id, Progress { op, stage, .. }) =
        (tables.requests[slot].peer, *tables.requests.access(slot));
    tables.windows.with(id).list(stage).remove(tables.requests.table, slot);
    let (counters, len) = (&mut tables.windows.with(id).counts, tables.requests[slot].envelope.len);
    match op {
        _ if outcome != Outcome::Done => {}
        Op::Put { .. } => counters.count_put(len),
        Op::Get(_) => counters.count_get(len),
        Op::Atomic(..) => counters.atomics += 1,
        Op::Flush | Op::Notice(_) => {}
    }
    tables.requests.end(slot, outcome);
}

/// Ends an access as soon as its buffer is free.
fn abandon(tables: &mut Tables<'_>, transport: &mut impl Transport, slot: u32, outcome: Outcome) {
    let (id, progress) = (tables.requests[slot].peer, *tables.requests.access(slot));
    tables.peers.mark_busy(id);
    match progress.lane.filter(|_| progress.has_posted) {
        Some(lane) if !transport.leave_lane(id, lane, slot) => {
            tables.requests[slot].outcome = outcome;
            set_stage(tables, slot, Stage::Leaving);
        }
        _ => end(tables, slot, outcome),
    }
}

/// Cancels an access if none of it has left. A timeout gives up on any.
pub(crate) fn back_out(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    slot: u32,
    outcome: Outcome,
) {
    let progress = tables.requests.access(slot);
    if progress.stage != Stage::Leaving && (outcome == Outcome::TimedOut || !progress.has_begun) {
        abandon(tables, transport, slot, outcome);
    }
}

/// Ends every access to a peer that is gone, and forgets what it is owed. Its link must be closed
/// before the caller hears of this.
pub(crate) fn fail_all(tables: &mut Tables<'_>, id: PeerId) {
    while let Some(Traffic { queued, asked, unflushed, posted, .. }) =
        tables.windows.traffic.get(id.index())
        && let Some(slot) = [unflushed, posted, asked, queued].iter().find_map(|list| list.first())
    {
        end(tables, slot, Outcome::PeerLost);
    }
    if let Some(traffic) = tables.windows.traffic.get(id.index()) {
        *traffic = Traffic { counts: traffic.counts, ..Traffic::default() };
    }
}

/// A peer has closed a window, after answering all that it carried out there.
pub(super) fn on_revoked(tables: &mut Tables<'_>, id: PeerId, window: u64) {
    let traffic = tables.windows.with(id);
    for mut next in [traffic.asked.first(), traffic.queued.first()] {
        while let Some(slot) = next {
            next = some(tables.requests[slot].queue.next);
            let progress = tables.requests.access(slot);
            // One that is on its lane hears of it there.
            if progress.window == window
                && !progress.has_posted
                && !matches!(progress.op, Op::Notice(_))
            {
                end(tables, slot, Outcome::NoWindow);
            }
        }
    }
}

/// Frames up to `ticket` need no further call.
pub(crate) fn on_flushed(tables: &mut Tables<'_>, id: PeerId, ticket: u64) {
    while let Some(slot) =
        tables.windows.traffic.get(id.index()).and_then(|it| it.unflushed.first())
        && tables.requests.access(slot).ticket <= ticket
    {
        end(tables, slot, Outcome::Done);
    }
}

pub(crate) fn on_answer(
    tables: &mut Tables<'_>,
    id: PeerId,
    header: Header,
    bytes: Source<'_>,
) -> Checked {
    const UNASKED: &str = "it answered an access that was not made";
    let traffic = tables.windows.traffic.get(id.index()).filter(|it| it.owed > 0).ok_or(UNASKED)?;
    let is_last = header.has(flag::LAST);
    traffic.owed -= usize::from(is_last);
    if is_last && !traffic.queued.is_empty() {
        tables.peers.mark_busy(id);
    }
    let slot = name::slot(header.word);
    let request = tables.requests.table.get(slot as usize).filter(|request| request.peer == id);
    let progress = request.and_then(|request| request.as_access());
    // An access that has been given up still gets its answers.
    let Some(&(mut progress)) = progress.filter(|it| it.name == header.word) else { return Ok(()) };
    if progress.awaited == 0 {
        return Err(UNASKED);
    }
    match Outcome::from_code(header.immediate).ok_or("it gave an unknown verdict")? {
        Outcome::Done => {}
        refusal => {
            end(tables, slot, refusal);
            return Ok(());
        }
    }
    let request = &mut tables.requests[slot];
    let room = request.destination.reborrow();
    let (expected, mut room) = match progress.op {
        Op::Get(ranges) => {
            let Range { start, len, .. } =
                ranges.get(progress.landed.range, room.len()).ok_or(UNASKED)?;
            (len, room.skip(start).take(len))
        }
        Op::Atomic(..) => {
            request.envelope.tag = bytes.read().unwrap_or_default();
            (size_of::<u64>(), room)
        }
        Op::Notice(_) => (size_of::<super::Terms>(), room),
        Op::Put { .. } | Op::Flush => (0, room),
    };
    let (at, left) = (progress.landed.at, expected - progress.landed.at);
    if bytes.len() > left || is_last && bytes.len() < left {
        return Err("it gave an answer of the wrong length");
    }
    room.reborrow().skip(at).fill(bytes);
    progress.landed.at += bytes.len();
    if is_last {
        progress.landed = Cursor { range: progress.landed.range + 1, at: 0 };
        progress.awaited -= 1;
    }
    *tables.requests.access(slot) = progress;
    tables.payload_steps += 1;
    if progress.awaited == 0 && progress.stage == Stage::Asked {
        end(tables, slot, Outcome::Done);
    }
    Ok(())
}

/// Ends the accesses that their lanes have finished.
pub(crate) fn step_lanes(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    id: PeerId,
) -> Step {
    let (mut next, mut step) = (tables.windows.with(id).posted.first(), Step::Idle);
    while let Some(slot) = next {
        next = some(tables.requests[slot].queue.next);
        let (outcome, progress) = (tables.requests[slot].outcome, *tables.requests.access(slot));
        let lane = progress.lane.unwrap_or_default();
        let landing = match progress.stage {
            Stage::Leaving if !transport.leave_lane(id, lane, slot) => Landing::Busy,
            Stage::Leaving => Landing::Done(0),
            _ => transport.landing(id, lane, slot),
        };
        match landing {
            Landing::Busy if step == Step::Idle => step = Step::Blocked,
            Landing::Busy => {}
            Landing::Done(_) if progress.stage == Stage::Leaving => end(tables, slot, outcome),
            Landing::Done(old) => {
                if let Op::Atomic(..) = progress.op {
                    tables.requests[slot].envelope.tag = old;
                    tables.requests[slot].destination.fill(old.as_bytes().into());
                }
                end(tables, slot, Outcome::Done);
            }
            Landing::Failed => {
                let (order, traffic) = (tables.requests[slot].order, tables.windows.with(id));
                traffic.posted.remove(tables.requests.table, slot);
                // The first may be in the middle of a put, whose frames nothing may come between.
                let is_later = |it: &crate::request::Request| {
                    it.order > order
                        && it.as_access().is_some_and(|it| it.has_posted || !it.has_begun)
                };
                traffic.queued.insert_sorted(tables.requests.table, slot, is_later);
                start_again(tables.requests.access(slot));
            }
        }
        if landing != Landing::Busy {
            step = Step::Yielded;
        }
    }
    step
}

fn start_again(progress: &mut Progress) {
    (progress.stage, progress.sent, progress.has_posted) =
        (Stage::Queued, Cursor::default(), false);
}

/// Takes the next step of a peer's first access.
pub(crate) fn step(tables: &mut Tables<'_>, transport: &mut impl Transport, id: PeerId) -> Step {
    let Some(slot) = tables.windows.with(id).queued.first() else { return Step::Idle };
    match tables.requests.access(slot).lane {
        Some(lane) => step_on_lane(tables, transport, (id, slot), lane),
        None => step_by_frames(tables, transport, id, slot),
    }
}

/// Whether one of the accesses that await answers is like this.
fn has_asked(tables: &mut Tables<'_>, id: PeerId, is_like: impl Fn(Op) -> bool) -> bool {
    let table = &*tables.requests.table;
    let mut asked = tables.windows.with(id).asked.iter(table);
    asked.any(|slot| table[slot as usize].as_access().is_some_and(|it| is_like(it.op)))
}

fn step_on_lane(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    (id, slot): (PeerId, u32),
    lane: u32,
) -> Step {
    let mut progress = *tables.requests.access(slot);
    let Cursor { range: index, at } = progress.sent;
    if matches!(progress.op, Op::Flush | Op::Notice(_))
        && (!tables.windows.with(id).posted.is_empty()
            || has_asked(tables, id, |op| matches!(op, Op::Put { .. })))
    {
        return Step::Idle;
    }
    let buffer = tables.requests[slot].destination.reborrow();
    let range = match progress.op {
        Op::Put { ranges, .. } | Op::Get(ranges) => ranges.get(index, buffer.len()),
        _ => None,
    };
    let Range { offset, start, len } = range.unwrap_or_default();
    let (offset, rest) = (offset.wrapping_add(at), buffer.skip(start).take(len).skip(at));
    let (offset, work) = match (progress.op, range) {
        (_, Some(_)) if rest.is_empty() => {
            tables.requests.access(slot).sent = Cursor { range: index + 1, at: 0 };
            return Step::Advanced;
        }
        (Op::Put { .. }, Some(_)) => (offset, Work::Write(rest.as_source())),
        (Op::Get(_), Some(_)) => (offset, Work::Read(rest)),
        (Op::Put { signal: Some(signal), .. }, None) => (signal.offset, Work::Signal(signal.value)),
        (Op::Put { .. } | Op::Get(_), None) if progress.has_posted => {
            set_stage(tables, slot, Stage::Posted);
            return Step::Advanced;
        }
        (Op::Put { .. } | Op::Get(_), None) => {
            end(tables, slot, Outcome::Done);
            return Step::Advanced;
        }
        (Op::Atomic(offset, update), _) => (offset, Work::Atomic(update)),
        (Op::Flush, _) => (0, Work::Drain),
        (Op::Notice(_), _) => (0, Work::Leave),
    };
    match transport.post(id, lane, slot, offset as u64, work) {
        Posted::Full => return Step::Blocked,
        Posted::Revoked => abandon(tables, transport, slot, Outcome::NoWindow),
        Posted::Taken(_) if matches!(progress.op, Op::Flush) => end(tables, slot, Outcome::Done),
        Posted::Taken(len) => {
            (progress.has_begun, progress.has_posted) = (true, true);
            progress.sent.at += len;
            *tables.requests.access(slot) = progress;
            tables.payload_steps += 1;
            if range.is_none() {
                set_stage(tables, slot, Stage::Posted);
            }
        }
        Posted::Unable => {
            match progress.has_posted.then(|| transport.landing(id, lane, slot)) {
                Some(Landing::Busy) => return Step::Blocked,
                Some(Landing::Failed) => start_again(&mut progress),
                // Only the rest goes by frames.
                _ => {}
            }
            // A flush that ends on the lane knows of no frames but those that await an answer.
            (progress.lane, progress.has_posted, progress.is_confirmed) = (None, false, true);
            *tables.requests.access(slot) = progress;
        }
    }
    Step::Advanced
}

/// One `ACCESS` frame.
struct Ask {
    op: u8,
    immediate: u32,
    offset: u64,
    words: [u64; 2],
    is_awaited: bool,
    /// Nothing of its access follows.
    is_last: bool,
}

impl Ask {
    fn last(op: u8, offset: usize, words: [u64; 2]) -> Self {
        Self { op, immediate: 0, offset: offset as u64, words, is_awaited: true, is_last: true }
    }
}

fn step_by_frames(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    id: PeerId,
    slot: u32,
) -> Step {
    let mut progress = *tables.requests.access(slot);
    let Cursor { range: index, at } = progress.sent;
    // A get reads the window as its answer leaves, so what changes the window must wait for that.
    if matches!(progress.op, Op::Put { .. } | Op::Atomic(..))
        && !progress.has_begun
        && has_asked(tables, id, |op| matches!(op, Op::Get(_)))
    {
        return Step::Idle;
    }
    let buffer = tables.requests[slot].destination.as_source();
    let ask = match progress.op {
        Op::Put { ranges, signal } => {
            let is_final = signal.is_none() && ranges.get(index + 1, buffer.len()).is_none();
            let closing = |ask| Ask { is_awaited: progress.is_confirmed, ..ask };
            match (ranges.get(index, buffer.len()), signal) {
                (Some(range), _) if progress.is_announced => {
                    return write(tables, transport, (id, slot), range, is_final);
                }
                (Some(Range { offset, start, len }), _) => {
                    let (offset, left) = (offset.wrapping_add(at), len - at);
                    let mut ask = Ask::last(op::PUT, offset, [left as u64, 0]);
                    progress.is_announced = left > SHORT;
                    if !progress.is_announced {
                        (ask.op, ask.immediate, ask.words) = (op::PUT_SHORT, left as u32, [0; 2]);
                        Destination::from(ask.words.as_mut_bytes())
                            .fill(buffer.skip(start + at).take(left));
                        progress.sent = Cursor { range: index + 1, at: 0 };
                    }
                    match is_final && !progress.is_announced {
                        true => closing(ask),
                        false => Ask { is_awaited: false, is_last: false, ..ask },
                    }
                }
                (None, Some(signal)) => {
                    closing(Ask::last(op::SIGNAL, signal.offset, [signal.value, 0]))
                }
                (None, None) => closing(Ask::last(op::FLUSH, 0, [0; 2])),
            }
        }
        Op::Get(ranges) => {
            let Some(Range { offset, len, .. }) = ranges.get(index, buffer.len()) else {
                end(tables, slot, Outcome::Done);
                return Step::Advanced;
            };
            if progress.awaited == 0 {
                progress.landed = progress.sent;
            }
            progress.sent = Cursor { range: index + 1, at: 0 };
            let is_last = ranges.get(index + 1, buffer.len()).is_none();
            Ask { is_last, ..Ask::last(op::GET, offset.wrapping_add(at), [(len - at) as u64, 0]) }
        }
        Op::Atomic(offset, update) => Ask {
            immediate: update.code(),
            ..Ask::last(op::ATOMIC, offset, [update.value, update.expected])
        },
        Op::Flush => Ask::last(op::FLUSH, 0, [0; 2]),
        // A revocation must follow the answers to all that was carried out. Later ones may never end.
        Op::Notice(Notice { topic: Notice::REVOKED, .. })
            if tables.windows.with(id).answered < progress.ticket =>
        {
            return Step::Blocked;
        }
        Op::Notice(Notice { topic, detail, words: [first, rest @ ..] }) => {
            let immediate = u32::from(topic) | u32::from(detail) << 16;
            Ask { immediate, offset: first, ..Ask::last(op::NOTICE, 0, rest) }
        }
    };
    // Only a peer that answers what was never asked can owe fewer than one access awaits.
    if ask.is_awaited && tables.windows.with(id).owed.max(progress.awaited.into()) == DEPTH {
        return Step::Idle;
    }
    let header = Header {
        channel: ask.op,
        immediate: ask.immediate,
        ..Header::new(kind::ACCESS, progress.name)
    };
    let header = header.with_flag(flag::AWAITED, ask.is_awaited);
    let operands = Operands { window: progress.window, offset: ask.offset, words: ask.words };
    let Some(sent) = tables.offer(transport, id, header, operands.as_bytes().into()) else {
        return Step::Blocked;
    };
    tables.windows.with(id).owed += usize::from(ask.is_awaited);
    progress.awaited += u8::from(ask.is_awaited);
    progress.has_begun = true;
    *tables.requests.access(slot) = progress;
    if ask.is_last {
        leave_queue(tables, slot, sent);
    }
    Step::Advanced
}

/// Sends the next piece of a range that has been announced.
fn write(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    (id, slot): (PeerId, u32),
    Range { start, len, .. }: Range,
    is_final: bool,
) -> Step {
    let Progress { name, sent: Cursor { range, at }, is_confirmed, .. } =
        *tables.requests.access(slot);
    let count = (len - at).min(tables.peers[id].payload_limit).min(PIECE_BYTES);
    let buffer = core::mem::take(&mut tables.requests[slot].destination);
    let piece = buffer.as_source().skip(start + at).take(count);
    let sent = tables.offer(transport, id, Header::new(kind::WRITE, name), piece);
    tables.requests[slot].destination = buffer;
    let Some(sent) = sent else { return Step::Blocked };
    tables.payload_steps += 1;
    let progress = tables.requests.access(slot);
    progress.sent.at += count;
    if at + count == len {
        (progress.sent, progress.is_announced) = (Cursor { range: range + 1, at: 0 }, false);
        if is_final && !is_confirmed {
            leave_queue(tables, slot, sent);
        }
    }
    Step::Advanced
}

/// The last frame of an access has been `sent`.
fn leave_queue(tables: &mut Tables<'_>, slot: u32, sent: Sent) {
    let progress = tables.requests.access(slot);
    match sent {
        _ if progress.awaited > 0 => set_stage(tables, slot, Stage::Asked),
        Sent::Queued(ticket) => {
            progress.ticket = ticket;
            set_stage(tables, slot, Stage::Unflushed);
        }
        _ => end(tables, slot, Outcome::Done),
    }
}
