//! Long collectives of several hosts. The members of each work through its leader, so that data
//! crosses the network about once for each host. Data passes in *segments* that fit the scratch.

use super::call::Blocks;
use super::kernels::Reduction;
use super::local::Job;
use super::movement::Team;
use super::{Kind, Member, tree};
use crate::layout::Spread;

impl<'a> Member<'a> {
    /// A job among the members of our host, after the roll call. It must have others.
    async fn on_host(&self, job: Job<'_>) {
        if let Some(board) = &self.board {
            _ = self.on_board(board, job, None).await;
        }
    }

    /// From one of our host's members to those that have `output`.
    async fn share(&self, root: usize, len: usize, input: Spread<'_>, output: Spread<'_>) {
        let is_root = self.place_on_host(self.rank) == Some(root);
        let (input, output) =
            if is_root { (input, Spread::EMPTY) } else { (Spread::EMPTY, output) };
        let blocks = Blocks::Even(len);
        self.on_host(Job {
            kind: Kind::Broadcast,
            root,
            input,
            output,
            blocks,
            reduction: None,
            terms: 0,
        })
        .await;
    }

    /// Gives a leader its host's part of a reduction, in contiguous bytes.
    async fn reduce_on_host<'s>(&self, input: Spread<'s>, reduction: Reduction) -> Spread<'s>
    where
        'a: 's,
    {
        let work = self.work.part(0, input.len());
        match self.board {
            None if input.start().is_some() => return input,
            None => work.fill(input),
            Some(_) => {
                let output = if self.is_leader() { work } else { Spread::EMPTY };
                let (blocks, reduction) = (Blocks::Even(input.len()), Some(reduction));
                self.on_host(Job {
                    kind: Kind::Reduce,
                    root: 0,
                    input,
                    output,
                    blocks,
                    reduction,
                    terms: 0,
                })
                .await;
            }
        }
        work
    }

    pub(super) async fn broadcast_by_hosts(&self, root: usize, buffer: Spread<'_>) {
        let (hosts, place) = (self.hosts, self.place_on_host(root));
        if let Some(place) = place {
            self.share(place, buffer.len(), buffer, buffer).await;
        }
        if self.is_leader() {
            let (size, own) = (hosts.count(), hosts.host_of(self.rank));
            let leaders = Team { size, own, member_at: |host| hosts.leader_of(host) };
            self.broadcast(leaders.starting_at(hosts.host_of(root)), buffer).await;
        }
        if place.is_none() {
            self.share(0, buffer.len(), buffer, buffer).await;
        }
    }

    /// For a `root`, or for all.
    pub(super) async fn reduce_by_hosts(
        &self,
        root: Option<usize>,
        (input, output): (Spread<'_>, Spread<'_>),
        reduction: Reduction,
    ) {
        for at in (0..input.len()).step_by(self.limits.segment) {
            let (input, output) =
                (input.part(at, self.limits.segment), output.part(at, self.limits.segment));
            let partial = self.reduce_on_host(input, reduction).await;
            let is_direct = output.start().is_some() && !output.is_empty();
            let result = if is_direct { output } else { self.work.part(0, input.len()) };
            if self.is_leader() {
                self.reduce_slices(partial, result, reduction).await;
                self.gather_slices(result, root.map(|root| self.hosts.host_of(root))).await;
                output.fill(result);
            }
            if root.is_none_or(|root| self.place_on_host(root).is_some_and(|place| place > 0)) {
                self.share(0, input.len(), result, output).await;
            }
        }
    }

    /// How much of each block a segment has.
    fn piece(&self) -> usize {
        (self.work.len() / self.hosts.size()) & !15
    }

    /// Where a segment has each member's piece, in the order of positions.
    fn stage(&self, blocks: Blocks<'_>, at: usize) -> Blocks<'a> {
        let len = |&member: &u32| blocks.len(member as usize).saturating_sub(at).min(self.piece());
        Blocks::from_lengths(self.hosts.by_position().iter().map(len), self.table(2))
    }

    /// Our host's members' places in that order.
    fn places(&self) -> core::ops::Range<usize> {
        self.hosts.places_at(tree::position_of(self.hosts.host_of(self.rank), self.hosts.count()))
    }

    /// A gather to our leader's segment, or a scatter from it.
    async fn with_leader(&self, kind: Kind, own: Spread<'_>) {
        let places = self.places();
        let whole = if self.is_leader() { self.work } else { Spread::EMPTY };
        let (input, output) = if kind == Kind::Gather { (own, whole) } else { (whole, own) };
        let blocks = Blocks::Bounded(&self.table(2)[places.start..=places.end]);
        match (self.board, kind) {
            (Some(_), _) => {
                self.on_host(Job {
                    kind,
                    root: 0,
                    input,
                    output,
                    blocks,
                    reduction: None,
                    terms: 0,
                })
                .await
            }
            (None, Kind::Gather) => blocks.get(whole, 0).fill(own),
            (None, _) => own.fill(blocks.get(whole, 0)),
        }
    }

    pub(super) async fn reduce_scatter_by_hosts(
        &self,
        (input, blocks): (Spread<'_>, Blocks<'_>),
        output: Spread<'_>,
        reduction: Reduction,
    ) {
        let (members, piece) = (self.hosts.by_position(), self.piece());
        for at in (0..blocks.longest()).step_by(piece) {
            let staged = self.stage(blocks, at);
            for (place, &member) in members.iter().enumerate() {
                staged
                    .get(self.work, place)
                    .fill(blocks.get(input, member as usize).part(at, piece));
            }
            let work =
                self.reduce_on_host(staged.span(self.work, 0..members.len()), reduction).await;
            if self.is_leader() {
                self.reduce_slices(work, work, reduction).await;
                self.deliver_slices(work, staged).await;
            }
            self.with_leader(Kind::Scatter, output.part(at, piece)).await;
        }
    }

    pub(super) async fn allgather_by_hosts(
        &self,
        input: Spread<'_>,
        (output, blocks): (Spread<'_>, Blocks<'_>),
    ) {
        let (hosts, piece) = (self.hosts, self.piece());
        let (members, size) = (hosts.by_position(), hosts.count());
        if size == members.len() {
            blocks.get(output, self.rank).fill(input);
            return self
                .spread_blocks(self.everyone(), output, |member| blocks.start(member), false)
                .await;
        }
        for at in (0..blocks.longest()).step_by(piece) {
            let staged = self.stage(blocks, at);
            let work = staged.span(self.work, 0..members.len());
            self.with_leader(Kind::Gather, input.part(at, piece)).await;
            if self.is_leader() {
                let own = tree::position_of(hosts.host_of(self.rank), size);
                let member_at = |position| hosts.leader_of(tree::node_at(position, size));
                let start_of = |position| {
                    if position == size {
                        work.len()
                    } else {
                        staged.start(hosts.places_at(position).start)
                    }
                };
                self.spread_blocks(Team { size, own, member_at }, work, start_of, false).await;
            }
            self.share(0, work.len(), work, work).await;
            for (place, &member) in members.iter().enumerate() {
                blocks.get(output, member as usize).part(at, piece).fill(staged.get(work, place));
            }
        }
    }
}
