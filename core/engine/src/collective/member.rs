//! One member of a group, and the choice of an algorithm. That rests only on what all agree on.

use core::cell::Cell;

use super::call::{Blocks, Checked};
use super::kernels::Reduction;
use super::local::Job;
use super::roll::{Ride, VERDICT_BYTES};
use super::{Board, Call, Desk, Disagreement, Element, Hosts, Kind, Op, Vectors};
use crate::layout::Spread;

/// Sizes in bytes, which must be the same for all members. Each is a multiple of 128.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most data that rides on the roll call of several hosts.
    pub ride: usize,
    /// The longest block that is passed on by others to save rounds.
    pub short: usize,
    /// What a chain passes on at a time.
    pub link: usize,
    /// What is reduced across hosts at a time. It is at least two links.
    pub segment: usize,
    /// Each of a board's two cells. It is more than a ride.
    pub cell: usize,
}

impl Limits {
    /// Those of spinwire's runtime.
    pub const USUAL: Self =
        Self { ride: 8 << 10, short: 2 << 10, link: 256 << 10, segment: 1 << 20, cell: 128 << 10 };

    /// The most members that a host's boards can serve.
    pub const fn most_on_host(&self) -> usize {
        self.cell / 16
    }

    /// The size of each of the two scratch buffers.
    pub const fn scratch_bytes(&self, size: usize) -> usize {
        if self.segment > 16 * size { self.segment } else { 16 * size }
    }

    /// The length of [`Member::tables`].
    pub const fn tables_len(size: usize) -> usize {
        3 * (size + 1)
    }
}

/// All that a member's collectives use. It runs one at a time.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// Ours in the group.
    pub rank: usize,
    /// Where all are.
    pub hosts: Hosts<'a>,
    /// Unless we are alone on our host.
    pub board: Option<Board<'a>>,
    /// Counts the steps that we have published there.
    pub publications: &'a Cell<u32>,
    /// For its transfers.
    pub desk: &'a Desk,
    /// Contiguous scratch.
    pub work: Spread<'a>,
    /// The same.
    pub spare: Spread<'a>,
    /// Room for the bounds of blocks.
    pub tables: &'a [Cell<usize>],
    /// The present call is in place.
    pub is_in_place: &'a Cell<bool>,
    /// Its sizes.
    pub limits: &'a Limits,
    /// Its processor's.
    pub vectors: Vectors,
}

impl<'a> Member<'a> {
    pub(super) fn table(&self, number: usize) -> &'a [Cell<usize>] {
        &self.tables[number * (self.hosts.size() + 1)..][..=self.hosts.size()]
    }

    pub(super) fn is_leader(&self) -> bool {
        self.board.is_none_or(|board| board.own() == 0)
    }

    /// A member's place among those of our host, if it is one.
    pub(super) fn place_on_host(&self, member: usize) -> Option<usize> {
        self.hosts.members_of(self.hosts.host_of(self.rank)).binary_search(&(member as u32)).ok()
    }

    /// Whether a member is known to have come to the collective that we are in.
    pub fn has_come(&self, member: usize) -> bool {
        let (first, count) = self.desk.heard.get();
        let is_on_board = || {
            self.board
                .zip(self.place_on_host(member))
                .is_some_and(|(board, at)| board.has_published(at))
        };
        member == self.rank
            || (first..first + count).contains(&self.hosts.host_of(member))
            || is_on_board()
    }

    /// Carries out a call on the boards of a group on one host, if that takes one step and all come
    /// within so many `polls`. After `false`, the same call must be [run](Self::run).
    #[inline(always)]
    pub fn try_now(
        board: &Board<'_>,
        vectors: Vectors,
        call: &Call<'_>,
        polls: u32,
        published: impl FnOnce(),
    ) -> bool {
        let Ok(checked) = call.check(board.own(), board.size()) else { return false };
        let is_plain =
            call.kind != Kind::Scan && call.input_counts.is_none() && call.output_counts.is_none();
        let blocks = Blocks::Even(checked.signature.len as usize);
        is_plain
            && job(call, checked, blocks, vectors, board.size()).try_now(
                board,
                &checked.signature,
                polls,
                published,
            )
    }

    /// Carries out a call that has passed its checks.
    pub async fn run(&self, call: &Call<'_>) -> Result<(), Disagreement> {
        let size = self.hosts.size();
        let checked = call.check(self.rank, size).expect("it has been checked");
        let Checked { signature, input, output } = checked;
        self.is_in_place.set(call.input.is_none());
        self.desk.heard.set((0, 0));
        let has_counts = !call.kind.is_rooted() || call.root as usize == self.rank;
        let blocks = |counts: Option<&[usize]>, table| {
            let counts = counts.map(|counts| if has_counts { counts } else { &[] });
            Blocks::of(counts, call.unit(), signature.len as usize, self.table(table))
        };
        let (sent, expected) = match call.kind {
            Kind::Scatter | Kind::ReduceScatter => (blocks(call.input_counts, 0), None),
            Kind::Gather | Kind::Allgather => (blocks(call.output_counts, 0), None),
            Kind::Alltoall => (blocks(call.input_counts, 0), Some(blocks(call.output_counts, 1))),
            _ => (blocks(None, 0), None),
        };
        let job = job(call, checked, sent, self.vectors, size);
        let needs_messages = signature.is_pairwise() || call.kind == Kind::Scan;
        let ride = self.ride_for(&job).filter(|_| !needs_messages);
        match &self.board {
            _ if size == 1 => {
                output.fill(input);
                return Ok(());
            }
            Some(board) if self.hosts.count() == 1 && !needs_messages => {
                return self.on_board(board, job, Some(signature)).await;
            }
            Some(board) if self.hosts.count() == 1 => {
                let barrier = Job { kind: Kind::Barrier, blocks: Blocks::Even(0), ..job };
                self.on_board(board, barrier, Some(signature)).await?;
            }
            _ => {
                let none = Ride { len: 0, reduction: self.union(), only_from: None };
                let deposit = |room: Spread<'_>| self.deposit(&job, room);
                let result = self.call_roll(signature, ride.unwrap_or(none), deposit).await?;
                if ride.is_some() {
                    self.extract(&job, result);
                    return Ok(());
                }
            }
        }
        self.by_messages(job, expected.unwrap_or(sent)).await;
        Ok(())
    }

    /// What follows the roll call. `expected` divides the output of an alltoall.
    async fn by_messages(&self, job: Job<'_>, expected: Blocks<'_>) {
        let Job { kind, root, input, output, blocks, .. } = job;
        let reduction = job.reduction.unwrap_or(self.union());
        match kind {
            Kind::Barrier => {}
            Kind::Broadcast => {
                self.broadcast_by_hosts(root, if self.rank == root { input } else { output }).await
            }
            Kind::Reduce => self.reduce_by_hosts(Some(root), (input, output), reduction).await,
            Kind::Allreduce => self.reduce_by_hosts(None, (input, output), reduction).await,
            Kind::Scan => self.scan(input, output, reduction).await,
            Kind::ReduceScatter => {
                self.reduce_scatter_by_hosts((input, blocks), output, reduction).await
            }
            Kind::Gather => self.with_root((root, true), (output, blocks), input).await,
            Kind::Allgather => self.allgather_by_hosts(input, (output, blocks)).await,
            Kind::Scatter => self.with_root((root, false), (input, blocks), output).await,
            Kind::Alltoall => self.exchange((input, blocks), (output, expected)).await,
        }
    }

    /// Joins the blocks of members, each of which has zeros for the others.
    fn union(&self) -> Reduction {
        Reduction::new(self.vectors, Element::U8, Op::Or)
    }

    /// How a job rides on the roll call, if it is short enough. All of it goes to all.
    fn ride_for(&self, job: &Job<'_>) -> Option<Ride> {
        let (size, most) =
            (self.hosts.size(), self.limits.ride.min(self.work.len() - VERDICT_BYTES));
        let (len, most) = match (job.kind, job.blocks) {
            (_, Blocks::Bounded([_])) | (Kind::Alltoall, _) => return None,
            (Kind::Gather | Kind::Allgather | Kind::Scatter, _) => {
                (job.blocks.start(size), self.limits.short)
            }
            (Kind::ReduceScatter, _) => (job.blocks.start(size), most),
            _ => (job.blocks.start(1), most),
        };
        let only_from = matches!(job.kind, Kind::Broadcast | Kind::Scatter).then_some(job.root);
        (len <= most).then_some(Ride {
            len,
            reduction: job.reduction.unwrap_or(self.union()),
            only_from,
        })
    }

    fn deposit(&self, job: &Job<'_>, room: Spread<'_>) {
        if matches!(job.kind, Kind::Gather | Kind::Allgather) && !room.is_empty() {
            room.clear();
            job.blocks.get(room, self.rank).fill(job.input);
        } else {
            room.fill(job.input);
        }
    }

    fn extract(&self, job: &Job<'_>, result: Spread<'_>) {
        let ours = match job.kind {
            Kind::Scatter if self.rank == job.root => job.blocks.get(job.input, self.rank),
            Kind::Scatter | Kind::ReduceScatter => job.blocks.get(result, self.rank),
            _ => result,
        };
        job.reduction.inspect(|reduction| reduction.finish(ours, job.terms));
        job.output.fill(ours);
    }
}

#[inline(always)]
fn job<'c>(
    call: &Call<'_>,
    Checked { input, output, .. }: Checked<'c>,
    blocks: Blocks<'c>,
    vectors: Vectors,
    terms: usize,
) -> Job<'c> {
    let Call { kind, element, op, root, .. } = *call;
    let reduction = element.filter(|_| kind.reduces()).map(|it| Reduction::new(vectors, it, op));
    Job {
        kind,
        root: if kind.is_rooted() { root as usize } else { 0 },
        input,
        output,
        blocks,
        reduction,
        terms,
    }
}
