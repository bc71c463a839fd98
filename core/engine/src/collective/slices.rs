//! Long reductions among the leaders of hosts, each of which works out one slice; see [`tree`].

use core::ops::Range;

use super::call::Blocks;
use super::kernels::Reduction;
use super::{Member, tree};
use crate::layout::Spread;

/// Slices are cut at multiples of the widest element.
const UNIT: usize = 16;

fn bytes_of(buffer: Spread<'_>, units: Range<usize>) -> Spread<'_> {
    buffer.part(units.start * UNIT, units.len() * UNIT)
}

impl Member<'_> {
    /// Leaves our slice of the result in `work`. Both are contiguous, and may be the same.
    pub(super) async fn reduce_slices(
        &self,
        mut input: Spread<'_>,
        work: Spread<'_>,
        reduction: Reduction,
    ) {
        let (units, mut ours) = (work.len().div_ceil(UNIT), work);
        for merge in tree::merges(self.hosts.host_of(self.rank), self.hosts.count()) {
            let (held, kept) =
                (merge.slice_in_half(merge.position, units), merge.slice(merge.position, units));
            ours = bytes_of(work, kept.clone());
            let incoming = self.spare.part(0, ours.len());
            for position in merge.neighbours() {
                let leader = self.hosts.leader_of(merge.node_at(position));
                let theirs = tree::overlap(kept.clone(), merge.slice_in_half(position, units));
                let theirs = theirs.start - kept.start..theirs.end - kept.start;
                self.desk.receive(leader, bytes_of(incoming, theirs));
                self.desk.send(
                    leader,
                    bytes_of(input, tree::overlap(held.clone(), merge.slice(position, units))),
                );
            }
            self.desk.settle().await;
            match merge.is_left() {
                true => reduction.combine(ours, bytes_of(input, kept), incoming),
                false => reduction.combine(ours, incoming, bytes_of(input, kept)),
            }
            input = work;
        }
        reduction.finish(ours, self.hosts.size());
    }

    /// Gives all the slices to every leader, or only to that of one host.
    pub(super) async fn gather_slices(&self, work: Spread<'_>, only_to: Option<usize>) {
        let units = work.len().div_ceil(UNIT);
        for merge in tree::merges(self.hosts.host_of(self.rank), self.hosts.count()).rev() {
            let (needed, held) =
                (merge.slice_in_half(merge.position, units), merge.slice(merge.position, units));
            let is_ours = only_to.map(|host| merge.is_on_our_side(host));
            for position in merge.neighbours() {
                let leader = self.hosts.leader_of(merge.node_at(position));
                if is_ours != Some(false) {
                    let theirs = tree::overlap(needed.clone(), merge.slice(position, units));
                    self.desk.receive(leader, bytes_of(work, theirs));
                }
                if is_ours != Some(true) {
                    let ours = tree::overlap(held.clone(), merge.slice_in_half(position, units));
                    self.desk.send(leader, bytes_of(work, ours));
                }
            }
            self.desk.settle().await;
            if is_ours == Some(false) {
                return;
            }
        }
    }

    /// Gives each leader the `blocks` of its host's members, which are in the order of positions. If
    /// all hosts have equally many bytes, each has them already.
    pub(super) async fn deliver_slices(&self, work: Spread<'_>, blocks: Blocks<'_>) {
        let (count, units) = (self.hosts.count(), work.len().div_ceil(UNIT));
        let own = tree::position_of(self.hosts.host_of(self.rank), count);
        let (mut holder, mut owner, mut at) = (0, 0, 0);
        // The order of the bytes is one that all have in common.
        while at < work.len() {
            let held_to = work.len().min(tree::slice(holder, count, units).end * UNIT);
            let owned_to = blocks.start(self.hosts.places_at(owner).end);
            let end = held_to.min(owned_to);
            let leader_at = |position| self.hosts.leader_of(tree::node_at(position, count));
            if holder == own && owner != own {
                self.desk.send(leader_at(owner), work.part(at, end - at));
            } else if owner == own && holder != own {
                self.desk.receive(leader_at(holder), work.part(at, end - at));
            }
            self.desk.make_room().await;
            (holder, owner) =
                (holder + usize::from(held_to == end), owner + usize::from(owned_to == end));
            at = end;
        }
        self.desk.settle().await;
    }
}
