//! Messages that arrived before a receive for them.

use core::mem::ManuallyDrop;
use core::ops::Index;

use super::cells::{Cells, SHORT_PAYLOAD};
use super::index::{Buckets, HashIndex};
use crate::arena::Arena;
use crate::credit::Credit;
use crate::envelope::{Envelope, Pattern, Shape};
use crate::layout::Spread;
use crate::lease::Lease;
use crate::list::{Links, List, lane};
use crate::memory::{Destination, Source};
use crate::wire::Key;

/// How many shapes have an index at once. One more takes the index that was used longest ago.
const INDEXES: usize = 6;

/// Few programs need more, so the others take no memory until they are first used.
const USUAL_INDEXES: usize = 3;

/// Where to get a payload that is still with its sender.
#[derive(Clone, Copy)]
pub(crate) struct Announced {
    pub send: u64,
    pub key: Option<Key>,
}

pub(crate) enum Body {
    Inline([u8; SHORT_PAYLOAD]),
    Cells {
        first: u32,
    },
    Announced(Announced),
    Lent(ManuallyDrop<Lease>),
    /// A lease has been taken out, or the entry is unused.
    Gone,
}

pub(crate) struct Message {
    links: Links,
    pub envelope: Envelope,
    pub arrival: u64,
    pub body: Body,
}

lane!(
    /// Arrival order, or the free stack.
    Arrivals: Message.links
);

impl Message {
    /// The credit that it holds.
    #[inline(always)]
    pub fn cost(&self) -> Credit {
        match self.body {
            Body::Cells { .. } => Credit::eager(self.envelope.len as usize),
            _ => Credit::ANNOUNCEMENT,
        }
    }
}

struct ShapeIndex<'a> {
    shape: Shape,
    last_used: u64,
    index: HashIndex<'a>,
}

pub(crate) struct Unexpected<'a> {
    list: List<Arrivals>,
    /// Only the first `indexes_in_use` may have entries.
    indexes_in_use: usize,
    table: &'a mut [Message],
    free: u32,
    cells: Cells<'a>,
    searches: u64,
    indexes: heapless::Vec<ShapeIndex<'a>, INDEXES>,
    /// For the indexes that are yet to be made.
    index_room: Arena<'a>,
}

impl<'a> Unexpected<'a> {
    pub const fn arena_bytes(messages: u32, cells: u32) -> u64 {
        Arena::bytes::<Message>(messages)
            + Cells::arena_bytes(cells)
            + INDEXES as u64 * Buckets::arena_bytes(messages)
    }

    pub fn new(arena: &mut Arena<'a>, messages: u32, cells: u32) -> Self {
        let table = arena.table(messages, |at| Message {
            links: Links { next: at + 1, ..Links::default() },
            envelope: Envelope::default(),
            arrival: 0,
            body: Body::Gone,
        });
        let cells = Cells::new(arena, cells);
        let index_room = arena.part(INDEXES * Buckets::arena_bytes(messages) as usize);
        let (list, indexes) = Default::default();
        let mut this = Self {
            list,
            indexes_in_use: 0,
            table,
            free: 0,
            cells,
            searches: 0,
            indexes,
            index_room,
        };
        (0..USUAL_INDEXES).for_each(|_| this.make_index());
        this
    }

    fn make_index(&mut self) {
        let index = HashIndex::new(&mut self.index_room, self.table.len() as u32);
        _ = self.indexes.push(ShapeIndex { shape: Shape::default(), last_used: 0, index });
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.list.first()
    }

    pub fn next(&self, at: u32) -> Option<u32> {
        List::<Arrivals>::next(self.table, at)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.list.iter(self.table)
    }

    /// Copies an eager payload. Credit guarantees the room.
    #[inline(always)]
    pub fn copy_in(&mut self, payload: Source<'_>) -> Body {
        if payload.len() > SHORT_PAYLOAD {
            return Body::Cells { first: self.cells.store(payload) };
        }
        let mut bytes = [0; SHORT_PAYLOAD];
        Destination::from(&mut bytes[..]).fill(payload);
        Body::Inline(bytes)
    }

    /// Stores a message outside the queue. Credit guarantees the room.
    #[inline(always)]
    pub fn store(&mut self, envelope: Envelope, arrival: u64, body: Body) -> u32 {
        let at = self.free;
        let message = &mut self.table[at as usize];
        self.free = message.links.next;
        (message.envelope, message.arrival, message.body) = (envelope, arrival, body);
        at
    }

    #[inline(always)]
    pub fn enqueue(&mut self, at: u32) {
        self.list.push(self.table, at);
    }

    /// Queues a message in the place that its arrival gives it.
    pub fn restore(&mut self, at: u32) {
        for shaped in &mut self.indexes {
            shaped.index.clear::<Arrivals>(self.table);
        }
        let arrival = self[at].arrival;
        self.list.insert_sorted(self.table, at, |other| other.arrival > arrival);
    }

    /// The oldest message that `pattern` accepts.
    #[inline(always)]
    pub fn find(&mut self, pattern: &Pattern) -> Option<u32> {
        let oldest = self.list.first()?;
        if pattern.matches(&self[oldest].envelope) {
            return Some(oldest);
        }
        self.search(*pattern)
    }

    #[inline(always)]
    pub fn dequeue(&mut self, at: u32) {
        for shaped in &mut self.indexes[..self.indexes_in_use] {
            shaped.index.forget::<Arrivals>(self.table, at);
        }
        self.list.remove(self.table, at);
        if self.list.is_empty() {
            self.indexes_in_use = 0;
        }
    }

    /// Frees a message that is outside the queue, copying out as much of its payload as fits.
    #[inline(always)]
    pub fn take(&mut self, at: u32, mut buffer: Destination<'_>) {
        let message = &self.table[at as usize];
        let len = message.envelope.len as usize;
        match &message.body {
            Body::Inline(bytes) => _ = buffer.fill(Source::from(&bytes[..]).take(len)),
            Body::Cells { first } => self.cells.take(*first, len, buffer),
            Body::Lent(_) => self.copy_lent(at, buffer),
            Body::Announced(_) | Body::Gone => {}
        }
        self.table[at as usize].links.next = core::mem::replace(&mut self.free, at);
    }

    /// Copies out as much of a message's payload as fits, and leaves the message.
    pub fn copy_out(&self, at: u32, room: Spread<'_>) {
        let message = &self.table[at as usize];
        let len = message.envelope.len as usize;
        match &message.body {
            Body::Inline(bytes) => room.fill_from(Source::from(&bytes[..]).take(len)),
            Body::Cells { first } => self.cells.copy_out(*first, room.take(len)),
            Body::Lent(lease) => room.fill_from(lease.bytes()),
            Body::Announced(_) | Body::Gone => {}
        }
    }

    #[inline(never)]
    fn copy_lent(&mut self, at: u32, mut buffer: Destination<'_>) {
        self.take_lease(at).inspect(|lease| _ = buffer.fill(lease.bytes()));
    }

    /// The payload of a message that is lent. The message must then be [taken](Self::take).
    pub fn take_lease(&mut self, at: u32) -> Option<Lease> {
        let body = &mut self.table[at as usize].body;
        match core::mem::replace(body, Body::Gone) {
            Body::Lent(lease) => Some(ManuallyDrop::into_inner(lease)),
            other => {
                *body = other;
                None
            }
        }
    }

    #[inline(never)]
    fn search(&mut self, pattern: Pattern) -> Option<u32> {
        let shape = pattern.shape();
        let at = self.index_for(shape);
        self.searches += 1;
        let ShapeIndex { index, last_used, .. } = &mut self.indexes[at];
        *last_used = self.searches;
        let table = &*self.table;
        let pattern_of = |at: u32| shape.widen(Pattern::exactly(&table[at as usize].envelope));
        while let Some(at) = index.next_unfiled(&self.list, table) {
            index.file(at, pattern_of);
        }
        index.buckets.find(&pattern, pattern_of)
    }

    fn index_for(&mut self, shape: Shape) -> usize {
        let in_use = &self.indexes[..self.indexes_in_use];
        if let Some(at) = in_use.iter().position(|shaped| shaped.shape == shape) {
            return at;
        }
        let at = if in_use.len() < INDEXES {
            self.indexes_in_use += 1;
            self.indexes_in_use - 1
        } else {
            (0..INDEXES).min_by_key(|&at| self.indexes[at].last_used).unwrap_or(0)
        };
        if at == self.indexes.len() {
            self.make_index();
        }
        self.indexes[at].index.clear::<Arrivals>(self.table);
        self.indexes[at].shape = shape;
        at
    }
}

impl Drop for Unexpected<'_> {
    fn drop(&mut self) {
        (0..self.table.len() as u32).for_each(|at| drop(self.take_lease(at)));
    }
}

impl Index<u32> for Unexpected<'_> {
    type Output = Message;

    #[inline(always)]
    fn index(&self, at: u32) -> &Message {
        &self.table[at as usize]
    }
}
