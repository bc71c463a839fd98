//! The table of open operations.

use core::ops::{Index, IndexMut};

use crate::arena::Arena;
use crate::envelope::{Envelope, Pattern};
use crate::list::{Links, List, NIL, lane, some};
use crate::memory::{Destination, Source};
use crate::peer::PeerId;
use crate::wire::Key;

/// Names one operation. Once its result has been taken the name is stale, and is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct RequestId(u64);

impl RequestId {
    /// The name as a number, which is never 0.
    #[inline(always)]
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The reverse of [`to_bits`](Self::to_bits). Any number is safe.
    #[inline(always)]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// A number below the limit on requests that no other open operation has.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn slot(self) -> u32 {
        self.0 as u32
    }
}

/// How an operation ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It did all that was asked.
    #[default]
    Done,
    /// The message was longer than the buffer, which holds its start.
    Truncated,
    /// It was cancelled, and nothing was sent or consumed.
    Cancelled,
    /// It was given up. A receive has consumed nothing; a send arrives whole or not at all.
    TimedOut,
    /// The sender withdrew the matched message, and matching again would break the order.
    Withdrawn,
    /// The peer is gone.
    PeerLost,
}

/// The result of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// How it ended.
    pub outcome: Outcome,
    /// The message. After [`Outcome::PeerLost`], `source` is the peer.
    pub envelope: Envelope,
}

impl Completion {
    /// The result of an operation that did all that was asked.
    pub const fn done(envelope: Envelope) -> Self {
        Self { outcome: Outcome::Done, envelope }
    }
}

/// Where an operation stands, and so which list holds it by its `queue` links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Unused; on the free stack.
    #[default]
    Free,
    /// Ended; in no list.
    Ended,
    /// Ended, but the peer is still to get a `RECEIVED`; in the peer's `owing`.
    OwesReceipt,

    /// A send that lacks a link, room or credit; in `waiting`.
    Waiting,
    /// An eager send that the transport has queued; in `unflushed`.
    Unflushed,
    /// A send whose receiver has its announcement; in no list.
    Announced,
    /// A send whose payload is going out; in `streaming`.
    Streaming,
    /// A send whose payload has gone, and that awaits its receipt; in no list.
    Streamed,

    /// A receive with no message; in the posted queue.
    Posted,
    /// A claim on a stored eager message; in no list.
    ClaimedStored,
    /// A claim on a replayed announcement that is to tell the sender; in `owing`.
    Holding,
    /// A claim on an announcement; in no list.
    Held,
    /// A receive that has matched an announcement and is to fetch the payload; in `owing`.
    Matched,
    /// A receive that has asked for the payload; in no list.
    Accepted,
    /// A receive that reads the sender's memory; in `pulls`.
    Pulling,
    /// A receive that has its payload and is to say so; in `owing`.
    Acknowledging,
}

/// Ordered so that an eager operation touches only the first two cache lines.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Request {
    /// Odd while the caller holds the request, so that no name is 0 and a stale one never fits.
    generation: u32,
    pub stage: Stage,
    pub outcome: Outcome,
    /// Whether the end is to be announced in the list of completions.
    pub reported: bool,
    /// A claim that has no buffer yet.
    pub awaits_buffer: bool,
    pub queue: Links,
    /// In the peer's `transfers` while a receive fetches a payload, or in its shown sends; then in
    /// the completions.
    pub side: Links,
    pub destination: Destination<'static>,
    pub pattern: Pattern,

    pub envelope: Envelope,
    /// A receive's place in posting order, or an unflushed send's ticket; then its place in the
    /// order of ending.
    pub order: u64,
    pub source: Source<'static>,
    pub peer: PeerId,
    pub synchronous: bool,
    /// A waiting send that is to be lent if it can be.
    pub is_loan: bool,
    /// The receive began as a claim, so it may take no other message.
    pub is_claim: bool,

    pub transfer: Transfer,
}

/// The state of a rendezvous. It is reset when one starts.
#[derive(Clone, Copy, Default)]
pub(crate) struct Transfer {
    /// The send's name in frames.
    pub send: u64,
    /// The receive's name in frames.
    pub receive: u64,
    /// For a receive the sender's offer; for a send the receiver's window.
    pub key: Option<Key>,
    /// The bytes to move.
    pub len: usize,
    /// The offset that the stream has reached.
    pub moved: usize,
    /// The offset that whole parts of a pull have reached.
    pub pulled: usize,
    /// The matched message's place in arrival order.
    pub arrival: u64,
    /// One bit per tag, modulo 64, of the messages from this peer that matched after this one and
    /// before the next transfer. All bits if a wildcard tag took one.
    pub later_tags: u64,
    /// The engine's count of matches, this one included.
    pub matches: u64,
    /// The stored message of a claim.
    pub stored: u32,
    /// The transport must release the buffer.
    pub lent: bool,
    /// The send's buffer is on offer, and stays so until the send ends.
    pub offered: bool,
    /// A send between this one and the last that was shown before it was withdrawn, and the peer
    /// has yet to be told.
    pub follows_gap: bool,
    /// The receive has been given its first chance to fetch the payload.
    pub has_begun: bool,
    /// An earlier receive gave this message back, and left a record.
    pub resumes: bool,
    /// It counts on bytes that the earlier receive left in the buffer, and has yet to check them.
    pub is_unchecked: bool,
    /// The peer may know of this transfer: it was announced, replayed or accepted.
    pub shown: bool,
    /// The announcement came in a replay.
    pub replayed: bool,
    /// The sender may be writing to the buffer.
    pub exposed: bool,
    /// `END` has arrived.
    pub streamed: bool,
    /// A pull has overwritten streamed bytes with others, so the stream can no longer deliver.
    pub spoiled: bool,
}

lane!(
    /// The list that a request's stage names.
    Queue: Request.queue
);
lane!(
    /// A peer's transfers or shown sends, or the completions.
    Side: Request.side
);

impl Request {
    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        use Stage::*;
        matches!(self.stage, Ended | OwesReceipt)
    }

    #[inline(always)]
    fn is_held(&self) -> bool {
        self.generation & 1 == 1
    }
}

pub(crate) struct Requests<'a> {
    pub table: &'a mut [Request],
    free: u32,
    completions: List<Side>,
    /// Most programs never ask for completions, so the list is kept only once one has.
    lists_completions: bool,
    /// Operations ended so far.
    pub ended: u64,
    /// Buffers to release once the transport has finished polling; at most one per request.
    releases: &'a mut [(PeerId, u32)],
    release_count: usize,
}

impl<'a> Requests<'a> {
    pub const fn arena_bytes(count: u32) -> u64 {
        Arena::bytes::<Request>(count) + Arena::bytes::<(PeerId, u32)>(count)
    }

    pub fn new(arena: &mut Arena<'a>, count: u32) -> Self {
        let table = arena.table(count, |index| Request {
            // Close to wrapping, so that every run crosses the wrap and none meets it first in
            // the field.
            generation: u32::MAX - 15,
            queue: Links { prev: NIL, next: if index + 1 < count { index + 1 } else { NIL } },
            ..Request::default()
        });
        let releases = arena.table(count, |_| Default::default());
        let (completions, lists_completions) = (List::default(), false);
        Self {
            table,
            free: 0,
            completions,
            lists_completions,
            ended: 0,
            releases,
            release_count: 0,
        }
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.free == NIL
    }

    /// Takes a free request. The caller sets its stage and the fields that the stage uses.
    #[inline(always)]
    pub fn open(&mut self, reported: bool) -> Option<(RequestId, &mut Request)> {
        let slot = self.free;
        let request = self.table.get_mut(slot as usize)?;
        self.free = request.queue.next;
        request.generation = request.generation.wrapping_add(1);
        request.reported = reported;
        (request.awaits_buffer, request.is_claim) = (false, false);
        Some((RequestId(u64::from(request.generation) << 32 | u64::from(slot)), request))
    }

    #[inline(always)]
    pub fn id(&self, slot: u32) -> RequestId {
        RequestId(u64::from(self[slot].generation) << 32 | u64::from(slot))
    }

    /// The request that the caller holds under this name.
    #[inline(always)]
    pub fn held(&self, id: RequestId) -> Option<&Request> {
        let request = self.table.get(id.slot() as usize)?;
        (u64::from(request.generation) == id.0 >> 32 && request.is_held()).then_some(request)
    }

    /// Ends an operation that is in no list.
    #[inline(always)]
    pub fn end(&mut self, slot: u32, outcome: Outcome) {
        self.end_owing(slot, outcome, Stage::Ended);
    }

    /// Ends an operation for the caller. Unless `stage` is `Ended`, the request stays in use until
    /// it is [settled](Self::settle).
    #[inline(always)]
    pub fn end_owing(&mut self, slot: u32, outcome: Outcome, stage: Stage) {
        self.ended += 1;
        let request = &mut self.table[slot as usize];
        request.outcome = outcome;
        (request.stage, request.order) = (stage, self.ended);
        if request.reported {
            if self.lists_completions {
                self.completions.push(self.table, slot);
            }
        } else if !request.is_held() && stage == Stage::Ended {
            self.free(slot);
        }
    }

    /// An ended operation owes its peer nothing more.
    pub fn settle(&mut self, slot: u32) {
        self[slot].stage = Stage::Ended;
        if !self[slot].is_held() {
            self.free(slot);
        }
    }

    /// The caller lets go of a request. It is freed once it has ended and owes nothing.
    #[inline(always)]
    pub fn let_go(&mut self, slot: u32) {
        let request = &mut self.table[slot as usize];
        request.generation = request.generation.wrapping_add(1);
        let reported = core::mem::take(&mut request.reported);
        let listed = self.lists_completions && reported && request.has_ended();
        let ended = request.stage == Stage::Ended;
        if listed {
            self.completions.remove(self.table, slot);
        }
        if ended {
            self.free(slot);
        }
    }

    #[cold]
    fn start_listing_completions(&mut self) {
        self.lists_completions = true;
        for slot in 0..self.table.len() as u32 {
            let request = &self[slot];
            if request.reported && request.has_ended() {
                let order = request.order;
                self.completions.insert_sorted(self.table, slot, |other| other.order > order);
            }
        }
    }

    #[inline(always)]
    pub fn next_completion(&mut self) -> Option<RequestId> {
        if !self.lists_completions {
            self.start_listing_completions();
        }
        let slot = self.completions.pop(self.table)?;
        self[slot].reported = false;
        Some(self.id(slot))
    }

    /// Notes that the transport, which is busy polling, is to release this request's buffer.
    pub fn release_later(&mut self, slot: u32) {
        if core::mem::take(&mut self[slot].transfer.lent) {
            self.releases[self.release_count] = (self[slot].peer, slot);
            self.release_count += 1;
        }
    }

    #[inline(always)]
    pub fn next_release(&mut self) -> Option<(PeerId, u32)> {
        self.release_count = self.release_count.checked_sub(1)?;
        Some(self.releases[self.release_count])
    }

    /// The number of requests in use.
    pub fn in_use(&self) -> usize {
        let free = core::iter::successors(some(self.free), |&slot| some(self[slot].queue.next));
        self.table.len() - free.count()
    }

    #[inline(always)]
    fn free(&mut self, slot: u32) {
        let request = &mut self.table[slot as usize];
        request.stage = Stage::Free;
        request.queue.next = self.free;
        self.free = slot;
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
