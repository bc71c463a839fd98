//! Doubly linked lists threaded through a table by index.

use core::marker::PhantomData;

/// The index of no entry.
pub(crate) const NIL: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(crate) struct Links {
    pub prev: u32,
    pub next: u32,
}

impl Default for Links {
    fn default() -> Self {
        Self { prev: NIL, next: NIL }
    }
}

/// Names one set of links in a table's entries. An entry is in at most one list per lane.
pub(crate) trait Lane {
    type Entry;
    fn links(entry: &Self::Entry) -> &Links;
    fn links_mut(entry: &mut Self::Entry) -> &mut Links;
}

macro_rules! lane {
    ($(#[$doc:meta])* $name:ident: $entry:ident . $field:ident) => {
        $(#[$doc])*
        pub(crate) struct $name;

        impl $crate::list::Lane for $name {
            type Entry = $entry;

            #[inline(always)]
            fn links(entry: &$entry) -> &$crate::list::Links {
                &entry.$field
            }

            #[inline(always)]
            fn links_mut(entry: &mut $entry) -> &mut $crate::list::Links {
                &mut entry.$field
            }
        }
    };
}
pub(crate) use lane;

#[inline(always)]
pub(crate) fn some(index: u32) -> Option<u32> {
    (index != NIL).then_some(index)
}

pub(crate) struct List<L> {
    head: u32,
    tail: u32,
    lane: PhantomData<L>,
}

impl<L> Default for List<L> {
    fn default() -> Self {
        Self { head: NIL, tail: NIL, lane: PhantomData }
    }
}

impl<L: Lane> List<L> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head == NIL
    }

    #[inline(always)]
    pub fn first(&self) -> Option<u32> {
        some(self.head)
    }

    #[inline(always)]
    pub fn last(&self) -> Option<u32> {
        some(self.tail)
    }

    #[inline(always)]
    pub fn next(table: &[L::Entry], index: u32) -> Option<u32> {
        some(L::links(&table[index as usize]).next)
    }

    pub fn iter<'t>(&self, table: &'t [L::Entry]) -> impl Iterator<Item = u32> + use<'t, L> {
        core::iter::successors(self.first(), |&index| Self::next(table, index))
    }

    pub fn iter_back<'t>(&self, table: &'t [L::Entry]) -> impl Iterator<Item = u32> + use<'t, L> {
        core::iter::successors(self.last(), |&index| some(L::links(&table[index as usize]).prev))
    }

    /// Gives `new` the place of `old`.
    pub fn replace(&mut self, table: &mut [L::Entry], old: u32, new: u32) {
        let links = *L::links(&table[old as usize]);
        *L::links_mut(&mut table[new as usize]) = links;
        self.set_next(table, links.prev, new);
        match table.get_mut(links.next as usize) {
            Some(entry) => L::links_mut(entry).prev = new,
            None => self.tail = new,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, table: &mut [L::Entry], index: u32) {
        *L::links_mut(&mut table[index as usize]) = Links { prev: self.tail, next: NIL };
        self.set_next(table, self.tail, index);
        self.tail = index;
    }

    /// Inserts `index` in front of the first entry for which `is_later` holds.
    pub fn insert_sorted(
        &mut self,
        table: &mut [L::Entry],
        index: u32,
        is_later: impl Fn(&L::Entry) -> bool,
    ) {
        let later = self.iter(table).find(|&other| is_later(&table[other as usize]));
        let Some(next) = later else { return self.push(table, index) };
        let prev = core::mem::replace(&mut L::links_mut(&mut table[next as usize]).prev, index);
        *L::links_mut(&mut table[index as usize]) = Links { prev, next };
        self.set_next(table, prev, index);
    }

    #[inline(always)]
    pub fn remove(&mut self, table: &mut [L::Entry], index: u32) {
        let Links { prev, next } = *L::links(&table[index as usize]);
        debug_assert!((prev != NIL || self.head == index) && (next != NIL || self.tail == index));
        self.set_next(table, prev, next);
        // `NIL` is past the end of every table, so one comparison tests for it and for bounds.
        match table.get_mut(next as usize) {
            Some(entry) => L::links_mut(entry).prev = prev,
            None => self.tail = prev,
        }
    }

    #[inline(always)]
    pub fn pop(&mut self, table: &mut [L::Entry]) -> Option<u32> {
        self.pop_if(table, |_| true)
    }

    #[inline(always)]
    pub fn pop_if(
        &mut self,
        table: &mut [L::Entry],
        is_wanted: impl FnOnce(&L::Entry) -> bool,
    ) -> Option<u32> {
        let first = self.head;
        self.head = L::links(table.get(first as usize).filter(|entry| is_wanted(entry))?).next;
        match table.get_mut(self.head as usize) {
            Some(entry) => L::links_mut(entry).prev = NIL,
            None => self.tail = NIL,
        }
        Some(first)
    }

    #[inline(always)]
    fn set_next(&mut self, table: &mut [L::Entry], of: u32, next: u32) {
        match table.get_mut(of as usize) {
            Some(entry) => L::links_mut(entry).next = next,
            None => self.head = next,
        }
    }
}
