//! A table whose entries keep their index, and that fills its first gap first.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

pub struct Slots<T> {
    entries: Vec<Option<T>>,
    gaps: BTreeSet<usize>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), gaps: BTreeSet::new() }
    }
}

impl<T> Slots<T> {
    pub fn insert(&mut self, value: T) -> usize {
        let index = self.gaps.pop_first().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() - 1
        });
        self.entries[index] = Some(value);
        index
    }

    pub fn remove(&mut self, index: usize) -> Option<T> {
        let value = self.entries.get_mut(index)?.take()?;
        self.gaps.insert(index);
        Some(value)
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.entries.get(index)?.as_ref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        self.entries.get_mut(index)?.as_mut()
    }

    /// The entry of a table that has never had two at once.
    #[inline(always)]
    pub fn only_mut(&mut self) -> Option<&mut T> {
        if let [only] = &mut self.entries[..] { only.as_mut() } else { None }
    }

    pub fn is_empty(&self) -> bool {
        self.gaps.len() == self.entries.len()
    }

    pub fn indexed(&self) -> impl Iterator<Item = (usize, &T)> {
        self.entries.iter().enumerate().filter_map(|(index, entry)| Some((index, entry.as_ref()?)))
    }

    #[inline(always)]
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().filter_map(Option::as_mut)
    }
}

impl<T> Index<usize> for Slots<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        self.get(index).expect("the object is open")
    }
}

impl<T> IndexMut<usize> for Slots<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut T {
        self.get_mut(index).expect("the object is open")
    }
}
