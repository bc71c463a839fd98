//! Algorithms by messages in which no member combines anything, and the scan.

use super::call::Blocks;
use super::desk::WINDOW;
use super::kernels::Reduction;
use super::{Member, tree};
use crate::layout::Spread;

/// Those who take part in an algorithm, numbered from 0.
#[derive(Clone, Copy)]
pub(super) struct Team<F> {
    pub size: usize,
    pub own: usize,
    pub member_at: F,
}

impl<F: Fn(usize) -> usize + Copy> Team<F> {
    /// The same, numbered from one of them on.
    pub fn starting_at(self, first: usize) -> Team<impl Fn(usize) -> usize + Copy> {
        let Self { size, own, member_at } = self;
        Team {
            size,
            own: (own + size - first) % size,
            member_at: move |at| member_at((at + first) % size),
        }
    }
}

impl Member<'_> {
    pub(super) fn everyone(&self) -> Team<impl Fn(usize) -> usize + Copy> {
        Team { size: self.hosts.size(), own: self.rank, member_at: |member| member }
    }

    /// Each of a team has its block of `whole`, which starts at `start_of` it, and gets all the
    /// others. What one has doubles in each round. With `first_has_all`, that one only sends.
    pub(super) async fn spread_blocks(
        &self,
        Team { size, own, member_at }: Team<impl Fn(usize) -> usize>,
        whole: Spread<'_>,
        start_of: impl Fn(usize) -> usize,
        first_has_all: bool,
    ) {
        let spans = |first: usize, count: usize| {
            [(first, size.min(first + count)), (0, (first + count).saturating_sub(size))]
                .map(|(from, to)| whole.part(start_of(from), start_of(to) - start_of(from)))
        };
        for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < size) {
            let (to, from) = ((own + size - distance) % size, (own + distance) % size);
            let count = distance.min(size - distance);
            for (ours, theirs) in spans(own, count).into_iter().zip(spans(from, count)) {
                if !(first_has_all && own == 0) {
                    self.desk.receive(member_at(from), theirs);
                }
                if !(first_has_all && to == 0) {
                    self.desk.send(member_at(to), ours);
                }
            }
            self.desk.settle().await;
        }
    }

    /// Moves blocks down a binomial tree from the first of a team, or up it. `span` gives our room
    /// for the blocks of those from one index to another.
    pub(super) async fn along_tree<'s>(
        &self,
        Team { size, own, member_at }: Team<impl Fn(usize) -> usize>,
        is_down: bool,
        span: impl Fn(usize, usize) -> Spread<'s>,
    ) {
        let levels = if own == 0 { size.next_power_of_two().ilog2() } else { own.trailing_zeros() };
        let parent = (own > 0)
            .then(|| (member_at(own - (1 << levels)), span(own, size.min(own + (1 << levels)))));
        if let Some((parent, ours)) = parent.filter(|_| is_down) {
            self.desk.receive(parent, ours);
            self.desk.settle().await;
        }
        for level in (0..levels).rev().filter(|level| own + (1 << level) < size) {
            let child = own + (1 << level);
            let theirs = span(child, size.min(child + (1 << level)));
            match is_down {
                true => self.desk.send(member_at(child), theirs),
                false => self.desk.receive(member_at(child), theirs),
            }
            self.desk.make_room().await;
        }
        self.desk.settle().await;
        if let Some((parent, ours)) = parent.filter(|_| !is_down) {
            self.desk.send(parent, ours);
            self.desk.settle().await;
        }
    }

    /// From the first of a team.
    pub(super) async fn broadcast(
        &self,
        team: Team<impl Fn(usize) -> usize + Copy>,
        buffer: Spread<'_>,
    ) {
        let (Team { size, own, member_at }, len, link) = (team, buffer.len(), self.limits.link);
        if size == 2 || len <= self.limits.ride * 4 {
            self.along_tree(team, true, |_, _| buffer).await;
        } else if len / link < size {
            let start_of =
                |index| if index == size { len } else { tree::slice(index, size, len).start };
            self.along_tree(team, true, |from, to| {
                buffer.part(start_of(from), start_of(to) - start_of(from))
            })
            .await;
            self.spread_blocks(team, buffer, start_of, true).await;
        } else {
            // A chain, in which each sends every byte once, while it receives the next.
            for at in (0..len + link).step_by(link) {
                if own > 0 {
                    self.desk.receive(member_at(own - 1), buffer.part(at, link));
                }
                if own + 1 < size && at > 0 {
                    self.desk.send(member_at(own + 1), buffer.part(at - link, link));
                }
                self.desk.settle().await;
            }
        }
    }

    /// A gather, or unless `gathers` a scatter. The root has `whole`, and each has `own`.
    pub(super) async fn with_root(
        &self,
        (root, gathers): (usize, bool),
        (whole, blocks): (Spread<'_>, Blocks<'_>),
        own: Spread<'_>,
    ) {
        let (size, is_root) = (self.hosts.size(), self.rank == root);
        let copy = |block: Spread<'_>, other: Spread<'_>| {
            if gathers { other.fill(block) } else { block.fill(other) }
        };
        let post = |member, bytes, sends| {
            if sends { self.desk.send(member, bytes) } else { self.desk.receive(member, bytes) }
        };
        if let Blocks::Even(each) = blocks
            && size > WINDOW / 2
            && each <= self.limits.short.min(self.work.len() / size)
        {
            let team = self.everyone().starting_at(root);
            let span =
                |from: usize, to: usize| blocks.span(self.work, from - team.own..to - team.own);
            // The root has the blocks from its own on, and then those before.
            let turned =
                [(0, size - root, root), (size - root, size, 0)].into_iter().filter(|_| is_root);
            let turned = turned.map(|(from, to, first)| {
                (span(from, to), blocks.span(whole, first..first + to - from))
            });
            let copy_own = || copy(own, self.work.part(0, each));
            if gathers {
                copy_own();
            } else {
                turned.clone().for_each(|(staged, theirs)| copy(staged, theirs));
            }
            self.along_tree(team, !gathers, span).await;
            if gathers {
                turned.for_each(|(staged, theirs)| copy(staged, theirs));
            } else if !(is_root && self.is_in_place.get()) {
                copy_own();
            }
        } else if is_root {
            for member in (0..size).filter(|&member| member != root) {
                post(member, blocks.get(whole, member), !gathers);
                self.desk.make_room().await;
            }
            copy(own, blocks.get(whole, root));
        } else {
            post(root, own, gathers);
        }
        self.desk.settle().await;
    }

    /// Each member exchanges a block with each other, in pairs.
    pub(super) async fn exchange(
        &self,
        (input, sent): (Spread<'_>, Blocks<'_>),
        (output, expected): (Spread<'_>, Blocks<'_>),
    ) {
        let (size, segment) = (self.hosts.size(), self.limits.segment);
        if let Blocks::Even(each) = sent
            && size > WINDOW / 2
            && each <= (self.limits.short / 8).min(self.work.len() / size)
        {
            return self.exchange_by_bits(input, output, sent).await;
        }
        for partner in (0..size).map(|round| (round + size - self.rank) % size) {
            let (ours, theirs) = (sent.get(input, partner), expected.get(output, partner));
            if partner == self.rank {
                theirs.fill(ours);
                continue;
            }
            // Either of the two may be in place, and need a copy of what it sends.
            for at in (0..ours.len().max(theirs.len())).step_by(segment) {
                let mut ours = ours.part(at, segment);
                if self.is_in_place.get() {
                    self.work.fill(ours);
                    ours = self.work.part(0, ours.len());
                }
                self.desk.receive(partner, theirs.part(at, segment));
                self.desk.send(partner, ours);
                if self.is_in_place.get() || self.desk.is_full() {
                    self.desk.settle().await;
                }
            }
        }
        self.desk.settle().await;
    }

    /// The same for short blocks. In each round, those whose way has that bit go so far.
    async fn exchange_by_bits(&self, input: Spread<'_>, output: Spread<'_>, blocks: Blocks<'_>) {
        let (size, own, held) = (self.hosts.size(), self.rank, |way| blocks.get(self.work, way));
        (0..size).for_each(|way| held(way).fill(blocks.get(input, (own + way) % size)));
        for bit in (0..).map(|round| 1 << round).take_while(|&bit| bit < size) {
            let moving = (0..size).filter(move |way| way & bit != 0).enumerate();
            let count =
                moving.clone().map(|(at, way)| blocks.get(self.spare, at).fill(held(way))).count();
            let incoming = blocks.span(self.spare, count..2 * count);
            self.desk.receive((own + size - bit) % size, incoming);
            self.desk.send((own + bit) % size, blocks.span(self.spare, 0..count));
            self.desk.settle().await;
            moving.for_each(|(at, way)| held(way).fill(blocks.get(incoming, at)));
        }
        (0..size).for_each(|way| blocks.get(output, (own + size - way) % size).fill(held(way)));
    }

    /// The order of its operands depends only on the length and the size of the group.
    pub(super) async fn scan(&self, input: Spread<'_>, output: Spread<'_>, reduction: Reduction) {
        let (size, own) = (self.hosts.size(), self.rank);
        // Two links for each member keep most of a chain busy.
        let link = ((input.len() / size / 2).max(2 * self.limits.ride) & !15).min(self.limits.link);
        // A long one passes down a chain. Otherwise what each has covers twice as many in each round.
        let is_chain = input.len() / link >= size / size.ilog2() as usize;
        for at in (0..input.len()).step_by(link) {
            let sums = self.work.part(0, input.part(at, link).len());
            let incoming = self.spare.part(0, sums.len());
            sums.fill(input.part(at, link));
            let reach = if is_chain { 2 } else { size };
            for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < reach) {
                if own + distance < size && !is_chain {
                    self.desk.send(own + distance, sums);
                }
                if own >= distance {
                    self.desk.receive(own - distance, incoming);
                }
                self.desk.settle().await;
                if own >= distance {
                    reduction.combine(sums, incoming, sums);
                }
            }
            if is_chain && own + 1 < size {
                // It leaves while the next comes.
                let outgoing = self.work.part(link, sums.len());
                outgoing.fill(sums);
                self.desk.send(own + 1, outgoing);
            }
            reduction.finish(sums, own + 1);
            output.part(at, link).fill(sums);
        }
        self.desk.settle().await;
    }
}
