//! The table of requests, and the queues that tell of their ends.

use core::ops::{Index, IndexMut};

use super::{Outcome, Phase, Recv, Refusal, Request, RequestId, Role, Send, Side, State};
use crate::arena::{Arena, Lazy};
use crate::config::Config;
use crate::envelope::Envelope;
use crate::layout::{Kept, Spread};
use crate::list::{Links, List, NIL, some};
use crate::peer::PeerId;
use crate::window::Progress;

// The bits of `Request::at_end`.
/// It joins the completion queue.
const REPORTED: u8 = 1;
/// Its slot joins the events.
const WATCHED: u8 = 2;
/// It is freed, since its caller has let go.
const ORPHANED: u8 = 4;
/// Its buffer is in `layouts`. This is here because opening a request clears it at no cost.
pub(super) const HAS_LAYOUT: u8 = 8;

pub(crate) struct Requests<'a> {
    pub table: &'a mut [Request],
    free: u32,
    /// Slots from this one on are spare, and have a free stack of their own.
    first_spare: u32,
    free_spare: u32,
    /// The bits of `at_end` that count. Most programs never ask for completions, so that queue is
    /// kept only once one has.
    heeded: u8,
    completions: List<Side>,
    /// Operations ended so far.
    pub ended: u64,
    /// The slots of watched requests that have news, in a ring.
    events: &'a mut [u32],
    first_event: usize,
    event_count: usize,
    /// Buffers to release once the transport has finished polling; at most one per request.
    releases: &'a mut [(PeerId, u32)],
    release_count: usize,
    layouts: Lazy<'a, Kept>,
}

const fn layout_slots(config: &Config) -> u32 {
    if config.has_layouts { config.request_slots() } else { 0 }
}

/// A free request, on a stack that goes up to `end`.
fn unused(slot: u32, end: u32) -> Request {
    let queue = Links { prev: NIL, next: if slot + 1 < end { slot + 1 } else { NIL } };
    // Close to wrapping, so that every run crosses the wrap and none meets it first in the field.
    Request { generation: u32::MAX - 15, queue, ..Request::default() }
}

impl<'a> Requests<'a> {
    pub const fn arena_bytes(config: &Config) -> u64 {
        let slots = config.request_slots();
        Arena::bytes::<Request>(slots)
            + Lazy::<Kept>::bytes(layout_slots(config))
            + Arena::bytes::<u32>(slots)
            + Arena::bytes::<(PeerId, u32)>(slots)
    }

    pub fn new(arena: &mut Arena<'a>, config: &Config) -> Self {
        let (first_spare, slots) = (config.requests, config.request_slots());
        let end_of_stack = |slot| if slot < first_spare { first_spare } else { slots };
        Self {
            table: arena.table(slots, |slot| unused(slot, end_of_stack(slot))),
            free: 0,
            first_spare,
            free_spare: if slots > first_spare { first_spare } else { NIL },
            heeded: WATCHED | ORPHANED,
            completions: List::default(),
            ended: 0,
            events: arena.table(slots, |_| 0),
            first_event: 0,
            event_count: 0,
            releases: arena.table(slots, |_| Default::default()),
            release_count: 0,
            layouts: Lazy::new(arena, layout_slots(config)),
        }
    }

    /// Moves to tables of more slots, which are spare. No spare request may be free.
    pub fn relocate(&mut self, arena: &mut Arena<'a>, config: &Config) {
        let slots = config.request_slots();
        debug_assert!(self.free_spare == NIL && self.release_count == 0);
        let (old, count) = (core::mem::take(&mut self.table), self.event_count);
        self.free_spare = old.len() as u32;
        self.table = arena.table(slots, |slot| {
            old.get_mut(slot as usize).map_or_else(|| unused(slot, slots), core::mem::take)
        });
        let events = arena.table(slots, |_| self.next_event().unwrap_or(0));
        (self.events, self.first_event, self.event_count) = (events, 0, count);
        self.releases = arena.table(slots, |_| Default::default());
        let mut old = core::mem::replace(&mut self.layouts, Lazy::new(arena, layout_slots(config)));
        for slot in 0..slots as usize {
            if let Some(kept) = old.get(slot) {
                *self.layouts.make(slot).expect("it has grown") = core::mem::take(kept);
            }
        }
    }

    /// Gives a request a buffer that is not contiguous, in place of its `destination` or payload.
    pub fn give_layout(&mut self, slot: u32) -> &mut Kept {
        self[slot].at_end |= HAS_LAYOUT;
        self.layouts.make(slot as usize).expect("the engine was made with layouts")
    }

    /// Lends out a receive's room, or the buffer of any request that has a layout.
    pub fn with_buffer<T>(&self, slot: u32, work: impl FnOnce(Spread<'_>) -> T) -> T {
        match self.layouts.peek(slot as usize).filter(|_| self[slot].has_layout()) {
            Some(kept) => kept.with(work),
            None => work(self[slot].destination.as_source().into()),
        }
    }

    /// The length of a receive's buffer.
    pub fn room(&self, slot: u32) -> usize {
        self.with_buffer(slot, |room| room.len())
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.free == NIL
    }

    pub fn has_spare(&self) -> bool {
        self.free_spare != NIL
    }

    /// Takes a free request. The caller sets its phase and the fields that the phase uses.
    #[inline(always)]
    pub fn open(&mut self, reported: bool) -> Option<(RequestId, &mut Request)> {
        Self::open_from(self.table, &mut self.free, reported)
    }

    /// Takes a free request for a reported operation that is done already.
    #[inline(always)]
    pub fn open_done(&mut self, envelope: Envelope) -> Option<RequestId> {
        let (id, request) = Self::open_from(self.table, &mut self.free, true)?;
        self.ended += 1;
        (request.phase, request.outcome) = (Phase::Ended, Outcome::Done);
        (request.envelope, request.order) = (envelope, self.ended);
        if self.heeded & REPORTED != 0 {
            self.tell_of_end(id.slot());
        }
        Some(id)
    }

    /// [`open`](Self::open) for an ordinary request or a spare one.
    #[inline(always)]
    pub fn open_either(
        &mut self,
        is_spare: bool,
        reported: bool,
    ) -> Result<(RequestId, &mut Request), Refusal> {
        let stack = if is_spare { &mut self.free_spare } else { &mut self.free };
        Self::open_from(self.table, stack, reported).ok_or(Refusal::NoFreeRequest)
    }

    #[inline(always)]
    fn open_from<'t>(
        table: &'t mut [Request],
        stack: &mut u32,
        reported: bool,
    ) -> Option<(RequestId, &'t mut Request)> {
        let slot = *stack;
        let request = table.get_mut(slot as usize)?;
        *stack = request.queue.next;
        request.generation = request.generation.wrapping_add(1);
        (request.at_end, request.role) = (if reported { REPORTED } else { 0 }, Role::Plain);
        Some((RequestId(u64::from(request.generation) << 32 | u64::from(slot)), request))
    }

    #[inline(always)]
    pub fn id(&self, slot: u32) -> RequestId {
        RequestId(u64::from(self[slot].generation) << 32 | u64::from(slot))
    }

    /// The request that the caller holds under this name.
    #[inline(always)]
    pub fn held(&self, id: RequestId) -> Option<&Request> {
        self.table.get(id.slot() as usize).filter(|request| request.is_held_as(id))
    }

    /// [`let_go`](Self::let_go) for a plain, ordinary request that is done and in no queue.
    #[inline(always)]
    pub fn take_if_done(&mut self, id: RequestId) -> Option<Envelope> {
        let (ordinary, heeded) = (self.table.get_mut(..self.first_spare as usize)?, self.heeded);
        Self::free_if_done(ordinary, heeded, &mut self.free, id).map(|request| request.envelope)
    }

    /// The same for the first of `ids`, as far as it works. Each becomes 0. It says how many.
    #[inline(always)]
    pub fn forget_done(&mut self, ids: &mut [RequestId]) -> usize {
        let (ordinary, mut free) = (&mut self.table[..self.first_spare as usize], self.free);
        let mut count = 0;
        while let Some(id) = ids.get_mut(count)
            && Self::free_if_done(ordinary, self.heeded, &mut free, *id).is_some()
        {
            (*id, count) = (RequestId(0), count + 1);
        }
        self.free = free;
        count
    }

    #[inline(always)]
    fn free_if_done<'t>(
        ordinary: &'t mut [Request],
        heeded: u8,
        free: &mut u32,
        id: RequestId,
    ) -> Option<&'t Request> {
        let request = ordinary.get_mut(id.slot() as usize)?;
        // Only a request that its caller holds is both plain and ended.
        let state =
            [request.at_end, request.role as u8, request.phase as u8, request.outcome as u8];
        let heeded = u32::from_le_bytes([heeded & REPORTED, !0, !0, !0]);
        const DONE: [u8; 4] = [0, Role::Plain as u8, Phase::Ended as u8, Outcome::Done as u8];
        if request.generation != (id.0 >> 32) as u32
            || u32::from_le_bytes(state) & heeded != u32::from_le_bytes(DONE)
        {
            return None;
        }
        (request.generation, request.phase) = (request.generation.wrapping_add(1), Phase::Free);
        request.queue.next = core::mem::replace(free, id.slot());
        Some(request)
    }

    /// The state of a request that is known to be a send.
    pub fn send(&mut self, slot: u32) -> &mut Send {
        let State::Send(send) = &mut self[slot].state else { unreachable!("not a send") };
        send
    }

    /// The state of a request that is known to be a receive with a message.
    pub fn recv(&mut self, slot: u32) -> &mut Recv {
        let State::Recv(recv) = &mut self[slot].state else { unreachable!("not a receive") };
        recv
    }

    /// The state of a request that is known to be an access.
    pub fn access(&mut self, slot: u32) -> &mut Progress {
        let State::Access(access) = &mut self[slot].state else { unreachable!("not an access") };
        access
    }

    /// Ends an operation that is in no list.
    #[inline(always)]
    pub fn end(&mut self, slot: u32, outcome: Outcome) {
        self.end_in(Phase::Ended, slot, outcome);
    }

    /// Ends an operation for the caller. After `OwesReceipt`, the request stays in use until it is
    /// [settled](Self::settle).
    #[inline(always)]
    pub fn end_in(&mut self, phase: Phase, slot: u32, outcome: Outcome) {
        self.ended += 1;
        let request = &mut self.table[slot as usize];
        (request.phase, request.outcome, request.order) = (phase, outcome, self.ended);
        if request.at_end & self.heeded != 0 {
            self.tell_of_end(slot);
        }
    }

    #[inline(never)]
    fn tell_of_end(&mut self, slot: u32) {
        let at_end = self[slot].at_end & self.heeded;
        if at_end & REPORTED != 0 {
            self.completions.push(self.table, slot);
        }
        self.signal(slot);
        self.free_if_orphaned(slot);
    }

    /// Frees a request if its caller has let go, and nothing else needs it.
    pub fn free_if_orphaned(&mut self, slot: u32) {
        let Request { at_end, phase, role, .. } = self[slot];
        if at_end & ORPHANED != 0 && phase == Phase::Ended && role != Role::Returned {
            self.free(slot);
        }
    }

    /// An ended operation owes its peer nothing more.
    pub fn settle(&mut self, slot: u32) {
        self[slot].phase = Phase::Ended;
        self.free_if_orphaned(slot);
    }

    /// The caller lets go of a request. It is freed once it has ended and owes nothing.
    #[inline(always)]
    pub fn let_go(&mut self, slot: u32) {
        if self[slot].at_end & self.heeded & REPORTED != 0 {
            self.set_reported(slot, false);
        }
        let request = &mut self.table[slot as usize];
        request.generation = request.generation.wrapping_add(1);
        match request.phase {
            Phase::Ended => self.free(slot),
            _ => request.at_end = request.at_end & HAS_LAYOUT | ORPHANED,
        }
    }

    /// Chooses whether the completion queue names a request. One that has ended only leaves it.
    #[inline(never)]
    pub fn set_reported(&mut self, slot: u32, reported: bool) {
        let request = &mut self.table[slot as usize];
        let is_queued = request.at_end & self.heeded & REPORTED != 0 && request.has_ended();
        request.at_end = request.at_end & !REPORTED | if reported { REPORTED } else { 0 };
        if is_queued {
            self.completions.remove(self.table, slot);
        }
    }

    #[cold]
    fn start_queueing_completions(&mut self) {
        self.heeded |= REPORTED;
        for slot in 0..self.table.len() as u32 {
            let request = &self[slot];
            if request.at_end & REPORTED != 0 && request.has_ended() {
                let order = request.order;
                self.completions.insert_sorted(self.table, slot, |other| other.order > order);
            }
        }
    }

    #[inline(always)]
    pub fn next_completion(&mut self) -> Option<RequestId> {
        if self.heeded & REPORTED == 0 {
            self.start_queueing_completions();
        }
        let slot = self.completions.pop(self.table)?;
        self[slot].at_end &= !REPORTED;
        Some(self.id(slot))
    }

    /// Has the request's next news make an event. Its last event must have been taken.
    pub fn watch(&mut self, slot: u32) {
        self[slot].at_end |= WATCHED;
    }

    /// A request has ended, or a claim has a message.
    pub fn signal(&mut self, slot: u32) {
        if self[slot].at_end & WATCHED != 0 {
            self[slot].at_end &= !WATCHED;
            self.events[(self.first_event + self.event_count) % self.events.len()] = slot;
            self.event_count += 1;
        }
    }

    #[inline(always)]
    pub fn has_events(&self) -> bool {
        self.event_count > 0
    }

    pub fn next_event(&mut self) -> Option<u32> {
        self.event_count = self.event_count.checked_sub(1)?;
        let slot = self.events[self.first_event];
        self.first_event = (self.first_event + 1) % self.events.len();
        Some(slot)
    }

    /// Notes that the transport, which is busy polling, is to release this request's buffer.
    pub fn release_later(&mut self, slot: u32) {
        if core::mem::take(&mut self[slot].in_transport) {
            self.releases[self.release_count] = (self[slot].peer, slot);
            self.release_count += 1;
        }
    }

    #[inline(always)]
    pub fn next_release(&mut self) -> Option<(PeerId, u32)> {
        self.release_count = self.release_count.checked_sub(1)?;
        Some(self.releases[self.release_count])
    }

    /// The number of requests in use, not counting spare ones.
    pub fn in_use(&self) -> usize {
        let free = core::iter::successors(some(self.free), |&slot| some(self[slot].queue.next));
        self.first_spare as usize - free.count()
    }

    #[inline(always)]
    fn free(&mut self, slot: u32) {
        let request = &mut self.table[slot as usize];
        request.phase = Phase::Free;
        if slot < self.first_spare {
            request.queue.next = core::mem::replace(&mut self.free, slot);
        } else {
            self.free_a_spare(slot);
        }
    }

    #[cold]
    fn free_a_spare(&mut self, slot: u32) {
        self[slot].queue.next = core::mem::replace(&mut self.free_spare, slot);
    }
}

impl Index<u32> for Requests<'_> {
    type Output = Request;

    #[inline(always)]
    fn index(&self, slot: u32) -> &Request {
        &self.table[slot as usize]
    }
}

impl IndexMut<u32> for Requests<'_> {
    #[inline(always)]
    fn index_mut(&mut self, slot: u32) -> &mut Request {
        &mut self.table[slot as usize]
    }
}
