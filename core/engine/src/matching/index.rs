//! Hash indexes over lists: for each pattern, its entries, oldest first.
//!
//! A bucket chains only the oldest entry of each pattern, so ten thousand entries with one tag do
//! not slow the search for another.

use crate::arena::Arena;
use crate::envelope::Pattern;
use crate::list::{Lane, List, NIL, some};

#[derive(Clone, Copy)]
struct Node {
    /// Its pattern's, which spares a search the look at other entries.
    hash: u32,
    /// The oldest entry of the bucket's next pattern. Only kept up in oldest entries.
    chain: u32,
    /// A circle of the entries that have this pattern. `older` is `NIL` while it is not filed.
    older: u32,
    newer: u32,
}

const UNFILED: Node = Node { hash: 0, chain: NIL, older: NIL, newer: NIL };

/// The entries must be filed in the order of their list.
pub(crate) struct Buckets<'a> {
    nodes: &'a mut [Node],
    buckets: &'a mut [u32],
}

/// The oldest entry of a pattern, and its place in its bucket's chain.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub entry: u32,
    bucket: usize,
    before: u32,
}

/// Buckets for the oldest part of one list.
pub(super) struct HashIndex<'a> {
    pub buckets: Buckets<'a>,
    /// The list is filed up to and including this entry.
    newest: u32,
}

impl<'a> HashIndex<'a> {
    pub fn new(arena: &mut Arena<'a>, entries: u32) -> Self {
        Self { buckets: Buckets::new(arena, entries), newest: NIL }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.newest == NIL
    }

    #[inline(always)]
    pub fn newest(&self) -> Option<u32> {
        some(self.newest)
    }

    /// The oldest entry of `list` that is not filed.
    #[inline(always)]
    pub fn next_unfiled<L: Lane>(&self, list: &List<L>, table: &[L::Entry]) -> Option<u32> {
        match some(self.newest) {
            Some(newest) => List::<L>::next(table, newest),
            None => list.first(),
        }
    }

    /// Files the entry that [`next_unfiled`](Self::next_unfiled) gave.
    #[inline(always)]
    pub fn file(&mut self, entry: u32, pattern_of: impl Fn(u32) -> Pattern) {
        self.buckets.file(entry, pattern_of);
        self.newest = entry;
    }

    /// Forgets an entry that is about to leave the list, and says whether it was filed.
    #[inline(always)]
    pub fn forget<L: Lane>(&mut self, table: &[L::Entry], entry: u32) -> bool {
        self.step_back::<L>(table, entry);
        self.buckets.forget(entry)
    }

    /// The same with no second search.
    #[inline(always)]
    pub fn forget_found<L: Lane>(&mut self, table: &[L::Entry], found: Found) {
        self.step_back::<L>(table, found.entry);
        let node = self.buckets.leave_circle(found.entry);
        self.buckets.leave_chain(found, node);
    }

    #[inline(always)]
    fn step_back<L: Lane>(&mut self, table: &[L::Entry], leaving: u32) {
        if self.newest == leaving {
            self.newest = L::links(&table[leaving as usize]).prev;
        }
    }

    pub fn clear<L: Lane>(&mut self, table: &[L::Entry]) {
        while let Some(entry) = some(self.newest) {
            let node = core::mem::replace(&mut self.buckets.nodes[entry as usize], UNFILED);
            self.buckets.buckets[self.buckets.bucket(node.hash)] = NIL;
            self.newest = L::links(&table[entry as usize]).prev;
        }
    }
}

impl<'a> Buckets<'a> {
    pub const fn arena_bytes(entries: u32) -> u64 {
        Arena::bytes::<Node>(entries) + Arena::bytes::<u32>(entries)
    }

    pub fn new(arena: &mut Arena<'a>, entries: u32) -> Self {
        Self { nodes: arena.table(entries, |_| UNFILED), buckets: arena.table(entries, |_| NIL) }
    }

    pub fn is_filed(&self, entry: u32) -> bool {
        self.nodes[entry as usize].older != NIL
    }

    #[inline(always)]
    pub fn file(&mut self, entry: u32, pattern_of: impl Fn(u32) -> Pattern) {
        let pattern = pattern_of(entry);
        let (hash, bucket) = (pattern.hash(), self.bucket(pattern.hash()));
        self.nodes[entry as usize] = match self.find(&pattern, pattern_of) {
            Some(oldest) => {
                let newest = core::mem::replace(&mut self.nodes[oldest as usize].older, entry);
                self.nodes[newest as usize].newer = entry;
                Node { hash, chain: NIL, older: newest, newer: oldest }
            }
            None => {
                let chain = core::mem::replace(&mut self.buckets[bucket], entry);
                Node { hash, chain, older: entry, newer: entry }
            }
        };
    }

    /// The oldest filed entry with this pattern.
    #[inline(always)]
    pub fn find(&self, pattern: &Pattern, pattern_of: impl Fn(u32) -> Pattern) -> Option<u32> {
        self.locate(pattern, pattern_of).map(|found| found.entry)
    }

    #[inline(always)]
    pub fn locate(&self, pattern: &Pattern, pattern_of: impl Fn(u32) -> Pattern) -> Option<Found> {
        let hash = pattern.hash();
        let bucket = self.bucket(hash);
        let (mut before, mut entry) = (NIL, self.buckets[bucket]);
        loop {
            // `NIL` is past the end.
            let node = self.nodes.get(entry as usize)?;
            if node.hash == hash && pattern_of(entry) == *pattern {
                return Some(Found { entry, bucket, before });
            }
            (before, entry) = (entry, node.chain);
        }
    }

    /// Says whether the entry was filed.
    #[inline(always)]
    pub fn forget(&mut self, entry: u32) -> bool {
        if !self.is_filed(entry) {
            return false;
        }
        let node = self.leave_circle(entry);
        let bucket = self.bucket(node.hash);
        let (mut before, mut at) = (NIL, self.buckets[bucket]);
        while at != entry {
            let Some(node) = self.nodes.get(at as usize) else { return true };
            (before, at) = (at, node.chain);
        }
        self.leave_chain(Found { entry, bucket, before }, node);
        true
    }

    /// Gives its node as that was.
    #[inline(always)]
    fn leave_circle(&mut self, entry: u32) -> Node {
        let node = self.nodes[entry as usize];
        self.nodes[entry as usize].older = NIL;
        if node.newer != entry {
            self.nodes[node.older as usize].newer = node.newer;
            self.nodes[node.newer as usize].older = node.older;
        }
        node
    }

    /// The next oldest of its pattern takes its place.
    #[inline(always)]
    fn leave_chain(&mut self, Found { entry, bucket, before }: Found, node: Node) {
        let mut successor = node.chain;
        if node.newer != entry {
            (self.nodes[node.newer as usize].chain, successor) = (node.chain, node.newer);
        }
        match self.nodes.get_mut(before as usize) {
            Some(node) => node.chain = successor,
            None => self.buckets[bucket] = successor,
        }
    }

    #[inline(always)]
    fn bucket(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.buckets.len() as u64) >> 32) as usize
    }
}
