//! The one order in which operands are combined, whatever the algorithm: the left half of them, which
//! is the larger if they differ, and then the right half.
//!
//! The nodes of a subtree also have *positions*, at which those of its two halves alternate. If a
//! vector is cut evenly by position, a node's slice then lies within its slice in its own half, and
//! the rest of that is in the slices of its two neighbours. So any number of nodes can reduce a
//! vector in as many rounds as the tree is deep, each sending no byte twice.

use core::ops::Range;

#[inline(always)]
pub const fn left_of(count: usize) -> usize {
    count.div_ceil(2)
}

/// A node's position among `count`.
pub const fn position_of(node: usize, count: usize) -> usize {
    let left = left_of(count);
    match count {
        0 | 1 => 0,
        _ if node < left => 2 * position_of(node, left),
        _ => 2 * position_of(node - left, count - left) + 1,
    }
}

/// The reverse of [`position_of`].
pub const fn node_at(position: usize, count: usize) -> usize {
    let left = left_of(count);
    match count {
        0 | 1 => 0,
        _ if position.is_multiple_of(2) => node_at(position / 2, left),
        _ => left + node_at(position / 2, count - left),
    }
}

/// The meeting of two halves, as one of their nodes sees it.
#[derive(Clone, Copy, Debug)]
pub struct Merge {
    pub first: usize,
    pub count: usize,
    /// Ours, which is even in the left half.
    pub position: usize,
}

/// The merges that a node takes part in, from the leaves up.
pub fn merges(node: usize, count: usize) -> impl DoubleEndedIterator<Item = Merge> {
    (0..count.next_power_of_two().ilog2()).rev().filter_map(move |depth| {
        let (first, count) = (0..depth).fold((0, count), |(first, count), _| {
            let left = left_of(count);
            if node < first + left { (first, left) } else { (first + left, count - left) }
        });
        (count > 1).then(|| Merge { first, count, position: position_of(node - first, count) })
    })
}

impl Merge {
    pub fn is_left(&self) -> bool {
        self.position.is_multiple_of(2)
    }

    pub fn is_on_our_side(&self, node: usize) -> bool {
        (node < self.first + left_of(self.count)) == self.is_left()
    }

    pub fn node_at(&self, position: usize) -> usize {
        self.first + node_at(position, self.count)
    }

    /// The positions beside ours, which are in the other half.
    pub fn neighbours(&self) -> impl Iterator<Item = usize> + use<> {
        let Self { count, position, .. } = *self;
        [position.wrapping_sub(1), position + 1].into_iter().filter(move |&other| other < count)
    }

    /// Whose result a position takes, when each needs the whole of the other half's.
    pub fn source_of(&self, position: usize) -> usize {
        if position ^ 1 < self.count { position ^ 1 } else { position - 1 }
    }

    /// A position's slice of so many units, once the halves have met.
    pub fn slice(&self, position: usize, units: usize) -> Range<usize> {
        slice(position, self.count, units)
    }

    /// The same before they have.
    pub fn slice_in_half(&self, position: usize, units: usize) -> Range<usize> {
        slice(position / 2, (self.count + 1 - position % 2) / 2, units)
    }
}

/// One of `count` even slices of so many units.
#[inline(always)]
pub fn slice(index: usize, count: usize, units: usize) -> Range<usize> {
    let (whole, rest) = (units / count, (units % count) as u64);
    let bound = |index: usize| whole * index + (rest * index as u64 / count as u64) as usize;
    bound(index)..bound(index + 1)
}

pub fn overlap(one: Range<usize>, other: Range<usize>) -> Range<usize> {
    let start = one.start.max(other.start);
    start..one.end.min(other.end).max(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_lies_within_the_one_before_and_neighbours_have_the_rest() {
        for (count, units) in (1..70).flat_map(|count| [0, 5, 64, 1001].map(|units| (count, units)))
        {
            for node in 0..count {
                assert_eq!(node_at(position_of(node, count), count), node);
                let mut held = 0..units;
                for merge in merges(node, count) {
                    assert_eq!(merge.slice_in_half(merge.position, units), held);
                    let kept = merge.slice(merge.position, units);
                    let given = |other| overlap(held.clone(), merge.slice(other, units)).len();
                    assert_eq!(overlap(held.clone(), kept.clone()), kept);
                    assert_eq!(
                        merge.neighbours().map(given).sum::<usize>(),
                        held.len() - kept.len()
                    );
                    held = kept;
                }
                assert_eq!(held, slice(position_of(node, count), count, units));
            }
        }
    }
}
