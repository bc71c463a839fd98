//! Receives that wait for a message. A search costs one hash look-up per shape in use.

use super::index::{Buckets, HashIndex};
use crate::arena::Arena;
use crate::envelope::{Envelope, Pattern, Shape};
use crate::list::List;
use crate::request::{Queue, Request, Requests};

#[derive(Clone, Copy, Default)]
struct ShapeInUse {
    shape: Shape,
    receives: u32,
}

pub(crate) struct Posted<'a> {
    list: List<Queue>,
    index: HashIndex<'a>,
    /// The shapes of the filed receives are the first `shape_count` of these.
    shapes: &'a mut [ShapeInUse],
    shape_count: usize,
}

impl<'a> Posted<'a> {
    pub const fn arena_bytes(requests: u32) -> u64 {
        Buckets::arena_bytes(requests) + Arena::bytes::<ShapeInUse>(requests)
    }

    pub fn new(arena: &mut Arena<'a>, requests: u32) -> Self {
        let index = HashIndex::new(arena, requests);
        let shapes = arena.table(requests, |_| ShapeInUse::default());
        Self { list: List::default(), index, shapes, shape_count: 0 }
    }

    /// Moves to larger tables. The index is built again when it is next needed.
    pub fn relocate(&mut self, arena: &mut Arena<'a>, requests: u32) {
        *self = Self { list: core::mem::take(&mut self.list), ..Self::new(arena, requests) };
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Whether receives have been matching out of order.
    #[inline(always)]
    pub fn is_filed(&self) -> bool {
        !self.index.is_empty()
    }

    /// Removes the oldest receive if it `is_wanted`. None may be filed.
    #[inline(always)]
    pub fn take_oldest_if(
        &mut self,
        requests: &mut [Request],
        is_wanted: impl FnOnce(&Request) -> bool,
    ) -> Option<u32> {
        debug_assert!(!self.is_filed());
        self.list.pop_if(requests, is_wanted)
    }

    /// Removes what [`find`](Self::find) would give, if it `is_wanted`.
    #[inline(always)]
    pub fn take_filed_if(
        &mut self,
        requests: &mut [Request],
        message: &Envelope,
        is_wanted: impl FnOnce(&Request) -> bool,
    ) -> Option<u32> {
        let is_whole = self.index.newest() == self.list.last();
        let (true, 1, Some(used)) = (is_whole, self.shape_count, self.shapes.first_mut()) else {
            let slot =
                self.find(requests, message).filter(|&it| is_wanted(&requests[it as usize]))?;
            self.remove(requests, slot);
            return Some(slot);
        };
        // With one shape, one walk along one chain both finds it and forgets it.
        let pattern = used.shape.widen(Pattern::exactly(message));
        let pattern_of = |slot: u32| requests[slot as usize].pattern;
        let found = self.index.buckets.locate(&pattern, pattern_of)?;
        is_wanted(&requests[found.entry as usize]).then_some(())?;
        used.receives -= 1;
        self.shape_count = usize::from(used.receives > 0);
        self.index.forget_found::<Queue>(requests, found);
        self.list.remove(requests, found.entry);
        Some(found.entry)
    }

    pub fn oldest(&self) -> Option<u32> {
        self.list.first()
    }

    pub fn newest_first<'t>(&self, requests: &'t [Request]) -> impl Iterator<Item = u32> + use<'t> {
        self.list.iter_back(requests)
    }

    pub fn iter<'t>(&self, requests: &'t [Request]) -> impl Iterator<Item = u32> + use<'t> {
        self.list.iter(requests)
    }

    #[inline(always)]
    pub fn push(&mut self, requests: &mut [Request], slot: u32) {
        self.list.push(requests, slot);
    }

    /// Puts a receive back in the place that it had.
    pub fn restore(&mut self, requests: &mut [Request], slot: u32) {
        self.index.clear::<Queue>(requests);
        self.shape_count = 0;
        let order = requests[slot as usize].order;
        self.list.insert_sorted(requests, slot, |other| other.order > order);
    }

    /// The oldest receive that accepts `message`.
    #[inline(always)]
    pub fn find(&mut self, requests: &[Request], message: &Envelope) -> Option<u32> {
        let oldest = self.list.first()?;
        if requests[oldest as usize].pattern.matches(message) {
            return Some(oldest);
        }
        if self.index.newest() != self.list.last() {
            // A lone receive is not worth an index.
            if self.list.last() == Some(oldest) {
                return None;
            }
            self.file_newcomers(requests);
        }
        self.search(requests, Pattern::exactly(message))
    }

    #[inline(always)]
    pub fn remove(&mut self, requests: &mut [Request], slot: u32) {
        if !self.index.is_empty() {
            self.unfile(requests, slot);
        }
        self.list.remove(requests, slot);
    }

    /// Removes each receive that `is_chosen`, and passes it to `then`.
    pub fn extract(
        &mut self,
        requests: &mut Requests<'_>,
        is_chosen: impl Fn(&Request) -> bool,
        then: impl Fn(&mut Requests<'_>, u32),
    ) {
        let mut next = self.oldest();
        while let Some(slot) = next {
            next = List::<Queue>::next(requests.table, slot);
            if is_chosen(&requests[slot]) {
                self.remove(requests.table, slot);
                then(requests, slot);
            }
        }
    }

    #[inline(never)]
    fn file_newcomers(&mut self, requests: &[Request]) {
        let pattern_of = |slot: u32| requests[slot as usize].pattern;
        while let Some(slot) = self.index.next_unfiled(&self.list, requests) {
            self.index.file(slot, pattern_of);
            let shape = pattern_of(slot).shape();
            if let Some(first) = self.shapes[..self.shape_count].first_mut()
                && first.shape == shape
            {
                first.receives += 1;
                continue;
            }
            let at = self.position(shape).unwrap_or_else(|| {
                self.shapes[self.shape_count] = ShapeInUse { shape, receives: 0 };
                self.shape_count += 1;
                self.shape_count - 1
            });
            self.shapes[at].receives += 1;
        }
    }

    #[inline(never)]
    fn search(&self, requests: &[Request], exact: Pattern) -> Option<u32> {
        let pattern_of = |slot: u32| requests[slot as usize].pattern;
        let order = |slot: u32| requests[slot as usize].order;
        let mut oldest = None;
        for used in &self.shapes[..self.shape_count] {
            if let Some(slot) = self.index.buckets.find(&used.shape.widen(exact), pattern_of)
                && oldest.is_none_or(|other| order(slot) < order(other))
            {
                oldest = Some(slot);
            }
        }
        oldest
    }

    #[inline(never)]
    fn unfile(&mut self, requests: &[Request], slot: u32) {
        if self.index.forget::<Queue>(requests, slot)
            && let Some(at) = self.position(requests[slot as usize].pattern.shape())
        {
            self.shapes[at].receives -= 1;
            if self.shapes[at].receives == 0 {
                self.shape_count -= 1;
                self.shapes[at] = self.shapes[self.shape_count];
            }
        }
    }

    #[inline(always)]
    fn position(&self, shape: Shape) -> Option<usize> {
        self.shapes[..self.shape_count].iter().position(|used| used.shape == shape)
    }
}
