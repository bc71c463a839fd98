//! Collectives among the members of one host, through their boards. The data passes in *pieces*, one
//! for each step, so that one member copies a piece in while the others copy the last one out.

use core::future::poll_fn;
use core::task::Poll;

use super::call::Blocks;
use super::kernels::Reduction;
use super::roll::Verdict;
use super::{Board, Disagreement, Kind, Member, Signature, tree};
use crate::layout::Spread;

/// Up to so many bytes in all cells, each member reduces all of them, which saves a step.
const REDUCED_BY_ALL: usize = 16 << 10;

/// The shortest piece that is worth a step of its own.
pub(super) const LEAST_PIECE: usize = 16 << 10;

/// A collective on one host. Its root is a place among the host's members.
#[derive(Clone, Copy)]
pub(super) struct Job<'c> {
    pub kind: Kind,
    pub root: usize,
    pub input: Spread<'c>,
    pub output: Spread<'c>,
    /// Of whichever buffers have one for each member. Otherwise there is one block, the whole.
    pub blocks: Blocks<'c>,
    pub reduction: Option<Reduction>,
    /// How many operands the result stands for, or 0 if more are to come.
    pub terms: usize,
}

/// How a job is cut into steps.
#[derive(Clone, Copy)]
struct Cut {
    longest: usize,
    piece: usize,
    /// The bytes of a cell that a step uses.
    room: usize,
    /// Each member reduces one slice of a piece, and shares that in a step of its own.
    is_sliced: bool,
}

impl Job<'_> {
    #[inline(always)]
    fn cut(&self, board: &Board<'_>) -> Cut {
        let (longest, size, cell) = (self.blocks.longest(), board.size(), board.cell_bytes());
        let parts = match self.kind {
            Kind::Scatter | Kind::Alltoall | Kind::ReduceScatter => size,
            _ => 1,
        };
        let most = match self.kind {
            // Nothing is read until the first piece is there, nor written after the last.
            Kind::Broadcast | Kind::Gather => cell.min((longest / 16).max(LEAST_PIECE) & !63),
            _ if parts == 1 => cell,
            _ => (cell / parts) & !15,
        };
        let piece = longest.min(most);
        let is_sliced = matches!(self.kind, Kind::Reduce | Kind::Allreduce)
            && size > 2
            && longest > REDUCED_BY_ALL.min(cell) / size;
        Cut { longest, piece, room: piece * parts, is_sliced }
    }

    /// Fills our cell with the pieces at an offset.
    #[inline(always)]
    fn write(&self, board: &Board<'_>, Cut { piece, room, is_sliced, .. }: Cut, at: usize) {
        let (cell, own) = (board.next(room), board.own());
        // We reduce our own operand from where it lies, if we can.
        let is_direct = self.input.start().is_some();
        match self.kind {
            Kind::Barrier | Kind::Scan => {}
            Kind::Gather if own == self.root => {}
            Kind::Reduce if own == self.root && is_direct && !is_sliced => {}
            Kind::Reduce | Kind::Allreduce if is_sliced && is_direct => {
                let input = self.input.part(at, piece);
                let ours = slice_of(own, board.size(), input.len());
                cell.fill(input.part(0, ours.start));
                cell.part(ours.end, piece).fill(input.part(ours.end, piece));
            }
            Kind::Broadcast | Kind::Gather | Kind::Allgather | Kind::Reduce | Kind::Allreduce => {
                cell.fill(self.input.part(at, piece));
            }
            Kind::Scatter | Kind::Alltoall | Kind::ReduceScatter => {
                self.deal(board, cell, piece, at)
            }
        }
    }

    #[inline(never)]
    fn deal(&self, board: &Board<'_>, cell: Spread<'_>, piece: usize, at: usize) {
        let needs_own = self.kind == Kind::ReduceScatter && self.input.start().is_none();
        for member in (0..board.size()).filter(|&member| member != board.own() || needs_own) {
            cell.part(member * piece, piece)
                .fill(self.blocks.get(self.input, member).part(at, piece));
        }
    }

    /// Takes what we need of the pieces at an offset.
    #[inline(always)]
    fn read(&self, board: &Board<'_>, Cut { piece, room, .. }: Cut, at: usize) {
        let (input, output) = (self.input.part(at, piece), self.output.part(at, piece));
        match self.kind {
            Kind::Barrier | Kind::Scan => {}
            Kind::Broadcast => output.fill(board.last(self.root, room)),
            Kind::Reduce | Kind::Allreduce => self.fold(board, output, input, room, 0),
            _ => self.read_blocks(board, piece, room, at),
        }
    }

    #[inline(never)]
    fn read_blocks(&self, board: &Board<'_>, piece: usize, room: usize, at: usize) {
        let (own, gathers) = (board.own(), matches!(self.kind, Kind::Gather | Kind::Allgather));
        let ours =
            if gathers { self.input } else { self.blocks.get(self.input, own) }.part(at, piece);
        let offset = if gathers { 0 } else { own * piece };
        let from = |member| {
            if member == own { ours } else { board.last(member, room).part(offset, piece) }
        };
        match self.kind {
            Kind::ReduceScatter => {
                self.fold(board, self.output.part(at, piece), ours, room, offset)
            }
            Kind::Scatter => self.output.part(at, piece).fill(from(self.root)),
            _ if self.output.is_empty() => {}
            _ => (0..board.size()).for_each(|member| {
                self.blocks.get(self.output, member).part(at, piece).fill(from(member));
            }),
        }
    }

    /// Reduces what the cells have at an offset, where `ours` stands for our own if it can.
    #[inline(always)]
    fn fold(
        &self,
        board: &Board<'_>,
        out: Spread<'_>,
        ours: Spread<'_>,
        room: usize,
        offset: usize,
    ) {
        let Some(reduction) = self.reduction.filter(|_| !out.is_empty()) else { return };
        reduction.fold(
            out,
            board.size(),
            self.terms,
            #[inline(always)]
            |member| match member == board.own() && ours.start().is_some() {
                true => ours,
                false => board.last(member, room).part(offset, room),
            },
        );
    }

    /// The whole job, if it takes one step, all come within so many `polls`, and they plainly agree.
    /// After `false` it may have published that step, which does no harm when it does so again.
    #[inline(always)]
    pub fn try_now(
        &self,
        board: &Board<'_>,
        signature: &Signature,
        polls: u32,
        published: impl FnOnce(),
    ) -> bool {
        let cut = self.cut(board);
        // One that cannot wait would mostly have to write its cell twice.
        if cut.piece < cut.longest || cut.is_sliced || cut.room > LEAST_PIECE && polls == 1 {
            return false;
        }
        self.write(board, cut, 0);
        board.publish(signature);
        published();
        if !board.advance_if_agreed(signature, polls) {
            return false;
        }
        self.read(board, cut, 0);
        true
    }
}

/// A member's slice of a piece, in whole cache lines.
fn slice_of(member: usize, size: usize, len: usize) -> core::ops::Range<usize> {
    let lines = tree::slice(member, size, len.div_ceil(64));
    len.min(lines.start * 64)..len.min(lines.end * 64)
}

impl Member<'_> {
    /// Publishes our cell, and waits for all the others.
    pub(super) fn step(
        &self,
        board: &Board<'_>,
        signature: &Signature,
    ) -> impl Future<Output = ()> {
        board.publish(signature);
        self.publications.set(self.publications.get().wrapping_add(1));
        let (mut from, mut is_new) = (0, true);
        poll_fn(move |_| {
            // Sleepers must be woken first, and a long job must leave time for other work.
            if core::mem::take(&mut is_new) || !board.have_all_published(&mut from) {
                return Poll::Pending;
            }
            board.advance();
            Poll::Ready(())
        })
    }

    /// Carries out a job. With a signature, its first step is the roll call.
    pub(super) async fn on_board(
        &self,
        board: &Board<'_>,
        job: Job<'_>,
        signature: Option<Signature>,
    ) -> Result<(), Disagreement> {
        let (cut, published, mut at) = (job.cut(board), signature.unwrap_or_default(), 0);
        loop {
            job.write(board, cut, at);
            self.step(board, &published).await;
            if at == 0 && signature.is_some() {
                self.desk.heard.set((0, 1));
                Verdict::on(board, self.hosts.members_of(0)).result()?;
            }
            if cut.is_sliced {
                let (input, output) =
                    (job.input.part(at, cut.piece), job.output.part(at, cut.piece));
                let slice = |member| slice_of(member, board.size(), input.len());
                let (start, len) = (slice(board.own()).start, slice(board.own()).len());
                let result = board.next(cut.room).part(start, len);
                job.fold(board, result, input.part(start, len), cut.room, start);
                self.step(board, &published).await;
                for (member, slice) in (0..board.size()).map(|member| (member, slice(member))) {
                    let result = board.last(member, cut.room).part(slice.start, slice.len());
                    output.part(slice.start, slice.len()).fill(result);
                }
            } else {
                job.read(board, cut, at);
            }
            at += cut.piece;
            if at >= cut.longest {
                return Ok(());
            }
        }
    }
}
