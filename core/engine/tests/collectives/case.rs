//! One collective on all members, and the plain reference that it is checked against.

use std::cell::Cell;

use fastrand::Rng;
use spinwire_engine::collective::{Brief, Call, Element, Hosts, Kind, Member, Op};
use spinwire_engine::layout::{Axis, Layout};

use crate::network::{Network, Task, zeros};

/// Its elements are `f32`, whose sums show any change of order. Each member chooses by itself to be
/// in place, or strided.
pub struct Case {
    kind: Kind,
    op: Op,
    root: usize,
    /// The elements that go from each to each. Without blocks, only the first counts.
    counts: Vec<Vec<usize>>,
    is_uneven: bool,
}

struct Buffer {
    memory: Vec<Cell<u8>>,
    axes: [Axis; 1],
}

impl Buffer {
    fn new(values: &[f32], is_strided: bool) -> Self {
        let axes = [Axis { count: values.len(), stride: if is_strided { -12 } else { 4 } }];
        let buffer = Self { memory: zeros(values.len() * axes[0].stride.unsigned_abs()), axes };
        buffer.layout().spread().fill_from(zerocopy::IntoBytes::as_bytes(values).into());
        buffer
    }

    fn layout(&self) -> Layout<'_> {
        let first = if self.axes[0].stride < 0 { self.memory.len().saturating_sub(12) } else { 0 };
        // SAFETY: the axis stays within the cells.
        unsafe { Layout::strided(self.memory[first..].as_ptr().cast_mut().cast(), 4, &self.axes) }
            .unwrap()
    }

    fn values(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.axes[0].count];
        self.layout().spread().copy_to(zerocopy::IntoBytes::as_mut_bytes(&mut values[..]).into());
        values
    }
}

fn in_halves(operands: &[Vec<f32>], combine: fn(f32, f32) -> f32) -> Vec<f32> {
    if let [only] = operands {
        return only.clone();
    }
    let (left, right) = operands.split_at(operands.len().div_ceil(2));
    in_halves(left, combine)
        .into_iter()
        .zip(in_halves(right, combine))
        .map(|(a, b)| combine(a, b))
        .collect()
}

impl Case {
    pub fn random(kind: Kind, size: usize, random: &mut Rng) -> Self {
        let most = [0, 2, 8, 40, 200, if size < 9 { 2500 } else { 600 }][random.usize(..6)];
        let most =
            if kind as u8 >= Kind::ReduceScatter as u8 { most / size.div_ceil(6) } else { most };
        let counts = vec![vec![random.usize(most / 2..=most); size]; size];
        let op = [Op::Sum, Op::Average, Op::Max][random.usize(..3)];
        let mut case = Self { kind, op, root: random.usize(..size), counts, is_uneven: false };
        case.is_uneven = kind as u8 >= Kind::ReduceScatter as u8 && random.bool();
        let is_symmetric = random.bool();
        for (from, to) in
            (0..size * size).map(|at| (at / size, at % size)).filter(|_| case.is_uneven)
        {
            case.counts[from][to] = match kind {
                Kind::Gather | Kind::Allgather if to > 0 => case.counts[from][0],
                Kind::Scatter | Kind::ReduceScatter if from > 0 => case.counts[0][to],
                Kind::Alltoall if is_symmetric && to < from => case.counts[to][from],
                _ => random.usize(..=most) * random.usize(..3).min(1),
            };
        }
        case
    }

    fn has_blocks_in(&self) -> bool {
        matches!(self.kind, Kind::Scatter | Kind::ReduceScatter | Kind::Alltoall)
    }

    fn block<'v>(&self, whole: &'v [f32], from: usize, to: usize) -> &'v [f32] {
        let start = match (self.has_blocks_in(), self.is_uneven) {
            (true, true) => self.counts[from][..to].iter().sum(),
            (true, false) => to * self.counts[0][0],
            _ => 0,
        };
        &whole[start..][..self.counts[from][to]]
    }

    /// Each member's output, or `None` if it has none.
    fn expected(&self, inputs: &[Vec<f32>], hosts: Hosts<'_>) -> Vec<Option<Vec<f32>>> {
        let (size, root) = (inputs.len(), self.root);
        let combine: fn(f32, f32) -> f32 = if self.op == Op::Max { f32::max } else { |a, b| a + b };
        let finish = |sums: Vec<f32>, terms: usize| -> Vec<f32> {
            sums.into_iter()
                .map(|sum| if self.op == Op::Average { sum / terms as f32 } else { sum })
                .collect()
        };
        let on_host = |host| {
            in_halves(
                &Vec::from_iter(
                    hosts.members_of(host).iter().map(|&it| inputs[it as usize].clone()),
                ),
                combine,
            )
        };
        let reduces = self.kind.reduces();
        let total =
            reduces.then(|| in_halves(&Vec::from_iter((0..hosts.count()).map(on_host)), combine));
        if reduces && hosts.keeps_order() {
            assert_eq!(total, Some(in_halves(inputs, combine)));
        }
        let total = finish(total.unwrap_or_default(), size);
        let of = |rank: usize| match self.kind {
            Kind::Reduce | Kind::Gather if rank != root => None,
            Kind::Barrier => None,
            Kind::Broadcast => Some(inputs[root].clone()),
            Kind::Reduce | Kind::Allreduce => Some(total.clone()),
            Kind::Scan => Some(finish(in_halves(&inputs[..=rank], combine), rank + 1)),
            Kind::ReduceScatter => Some(self.block(&total, 0, rank).to_vec()),
            Kind::Scatter => Some(self.block(&inputs[root], root, rank).to_vec()),
            _ => Some(
                (0..size).flat_map(|from| self.block(&inputs[from], from, rank)).copied().collect(),
            ),
        };
        (0..size).map(of).collect()
    }

    /// Runs it, and checks every output and that every other buffer is as it was.
    pub fn check(&self, network: &Network, random: &mut Rng) {
        let (kind, size) = (self.kind, network.nodes.len());
        // A scan has an order of its own, so its sums must be exact.
        let scale = if kind == Kind::Scan { 1.0 } else { 0.37 };
        let input_of = |rank: usize| -> Vec<f32> {
            let count = match self.has_blocks_in() {
                true if kind == Kind::Scatter && rank != self.root => 0,
                true => self.counts[rank].iter().sum(),
                false => self.counts[rank][0],
            };
            (0..count).map(|_| random.i32(1..10_000) as f32 * scale).collect()
        };
        let inputs: Vec<_> = (0..size).map(input_of).collect();
        let expected = self.expected(&inputs, network.hosts());
        let columns = Vec::from_iter(
            (0..size).map(|to| Vec::from_iter(self.counts.iter().map(|row| row[to]))),
        );
        // For each member: its input unless it is in place, its output, and what that must become.
        let buffers_of = |rank: usize| {
            let (input, result) = (&inputs[rank], expected[rank].clone());
            let mut buffer = |values: &[f32]| Buffer::new(values, random.bool());
            let may_be_in_place = kind != Kind::Alltoall || self.counts[rank] == columns[rank];
            let blank = vec![-1.0; result.as_ref().map_or(0, Vec::len)];
            let (separate, output) = (buffer(input), buffer(&blank));
            if !(kind == Kind::Broadcast || may_be_in_place && random.bool()) {
                return (Some(separate), output, result.unwrap_or_default());
            }
            match (kind, result) {
                (_, None) => (None, separate, input.clone()),
                (Kind::Scatter, _) if rank == self.root => (None, separate, input.clone()),
                (Kind::Scatter | Kind::Broadcast, Some(result)) if rank != self.root => {
                    (None, output, result)
                }
                (Kind::Gather | Kind::Allgather, Some(result)) => {
                    let start = 4 * columns[rank][..rank].iter().sum::<usize>();
                    output
                        .layout()
                        .spread()
                        .part(start, 4 * input.len())
                        .fill(separate.layout().spread());
                    (None, output, result)
                }
                (_, Some(result)) => (None, separate, [&result, &input[result.len()..]].concat()),
            }
        };
        let buffers: Vec<_> = (0..size).map(buffers_of).collect();
        let task = |rank: usize| -> Task<'_> {
            let (input, output, _) = &buffers[rank];
            let has_counts = !kind.is_rooted() || rank == self.root;
            let counts = |counts, is_wanted: bool| {
                (is_wanted && self.is_uneven).then_some(if has_counts { counts } else { &[][..] })
            };
            let call = Call {
                element: Some(Element::F32),
                op: self.op,
                root: self.root as u32,
                input: input.as_ref().map(Buffer::layout),
                output: output.layout(),
                input_counts: counts(&self.counts[rank], self.has_blocks_in()),
                output_counts: counts(
                    &columns[rank],
                    matches!(kind, Kind::Gather | Kind::Allgather | Kind::Alltoall),
                ),
                ..Call::new(kind)
            };
            let (member, tries_first) = (network.member(rank), random.bool());
            let may_be_brief = random.bool();
            Box::pin(async move {
                let board = member.board.filter(|_| tries_first && member.hosts.count() == 1);
                let try_now = |board| match Brief::of(&call, &board, member.vectors) {
                    Some(brief) if may_be_brief => brief.try_now(&board, 1, || {}),
                    _ => Member::try_now(&board, member.vectors, &call, 1, || {}),
                };
                if !board.is_some_and(try_now) {
                    member.run(&call).await.unwrap();
                }
            })
        };
        let tasks = (0..size).map(task).collect();
        network.run(tasks, random, |_| false);
        for (rank, (input, output, result)) in buffers.iter().enumerate() {
            assert!(output.values() == *result, "{kind} gave rank {rank} of {size} a wrong output");
            assert!(
                input.as_ref().is_none_or(|input| input.values() == inputs[rank]),
                "{kind} changed an input"
            );
        }
    }
}
