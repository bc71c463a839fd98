//! Which members of a group share a host. Hosts are numbered in the order of their leaders.

use core::ops::Range;

use super::tree;

/// A view of tables that [`fill`](Self::fill) has made.
#[derive(Clone, Copy)]
pub struct Hosts<'a> {
    /// By member.
    host_of: &'a [u32],
    /// The members, host by host in the order of their positions in the tree.
    members: &'a [u32],
    /// Where each position's members start, and where the last end.
    starts: &'a [u32],
}

impl<'a> Hosts<'a> {
    /// The length of the table for a group.
    pub const fn table_len(size: usize) -> usize {
        3 * size + 1
    }

    /// Makes the table from the leader of each member, which is the first on its host. It gives the
    /// number of hosts.
    pub fn fill(table: &mut [u32], leader_of: impl Fn(usize) -> usize) -> usize {
        let size = table.len() / 3;
        let (host_of, rest) = table.split_at_mut(size);
        let ((members, starts), mut count) = (rest.split_at_mut(size), 0);
        for member in 0..size {
            let leader = leader_of(member);
            host_of[member] = if leader == member { count } else { host_of[leader] };
            count += u32::from(leader == member);
        }
        let position =
            |member: u32| tree::position_of(host_of[member as usize] as usize, count as usize);
        members.iter_mut().zip(0..).for_each(|(place, member)| *place = member);
        members.sort_unstable_by_key(|&member| (position(member), member));
        for (at, &member) in members.iter().enumerate() {
            starts[position(member) + 1] = at as u32 + 1;
        }
        starts[0] = 0;
        count as usize
    }

    /// From a table and what `fill` gave for it.
    #[inline(always)]
    pub fn new(table: &'a [u32], count: usize) -> Self {
        let (host_of, rest) = table.split_at(table.len() / 3);
        let (members, starts) = rest.split_at(host_of.len());
        Self { host_of, members, starts: &starts[..=count] }
    }

    /// The number of members.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.host_of.len()
    }

    /// The number of hosts.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// A member's host.
    pub fn host_of(&self, member: usize) -> usize {
        self.host_of[member] as usize
    }

    /// A host's members, in order.
    pub fn members_of(&self, host: usize) -> &'a [u32] {
        &self.members[self.places_at(tree::position_of(host, self.count()))]
    }

    pub(super) fn leader_of(&self, host: usize) -> usize {
        if self.count() == self.size() { host } else { self.members_of(host)[0] as usize }
    }

    /// The members in the order in which their blocks cross the network.
    pub(super) fn by_position(&self) -> &'a [u32] {
        self.members
    }

    /// Where the members of the host at a position are in that order.
    pub(super) fn places_at(&self, position: usize) -> Range<usize> {
        self.starts[position] as usize..self.starts[position + 1] as usize
    }

    /// Whether reducing on each host first combines operands in the same order as if there were one.
    pub fn keeps_order(&self) -> bool {
        let (count, size) = (self.count(), self.size());
        let is_subtree = |member| self.host_of(member) == member / (size / count);
        count == size
            || count.is_power_of_two() && size.is_multiple_of(count) && (0..size).all(is_subtree)
    }
}
