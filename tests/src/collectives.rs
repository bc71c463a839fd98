//! Every collective of a group, checked against a plain reference.

use spinwire::{Group, InPlace, Op, Rank, Result};

use crate::member::patience;

/// What one member has for another.
fn block(from: Rank, to: Rank, count: usize) -> impl Iterator<Item = i64> + Clone {
    (0..count as i64)
        .map(move |at| (i64::from(from) * 1009 + i64::from(to) * 31 + at * 7) % 5003 - 900)
}

/// The sum of what the first so many members have for one.
fn sum(members: Rank, to: Rank, count: usize) -> Vec<i64> {
    let add = |sums: Vec<i64>, from| {
        sums.into_iter().zip(block(from, to, count)).map(|(a, b)| a + b).collect()
    };
    (0..members).fold(vec![0; count], add)
}

/// Runs each collective once, with about `count` elements for each member. Odd members are in place
/// where they can be. It stops at the first error, and panics at a wrong result.
pub fn check_collectives(group: &Group<'_>, count: usize) -> Result<()> {
    let (rank, size, time) = (group.rank(), group.size(), patience());
    let (root, is_in_place) = (count as Rank % size, rank % 2 == 1);
    let blank = |len| vec![i64::MIN; len];
    let check = |name: &str, found: &[i64], expected: Vec<i64>| {
        assert!(found == expected, "{name} of {count} is wrong on rank {rank} of {size}");
    };
    // Gives the output, which has that length; or in place, the one buffer.
    macro_rules! run {
        ($name:ident($input:expr, $len:expr $(, $argument:expr)*), $buffer:expr) => {{
            let mut output = if is_in_place { $buffer } else { blank($len) };
            match is_in_place {
                true => group.$name(InPlace, &mut output, $($argument,)* time)?,
                false => group.$name(&$input, &mut output, $($argument,)* time)?,
            }
            output
        }};
    }

    group.barrier(time)?;
    let own = Vec::from_iter(block(rank, 0, count));
    let mut buffer = own.clone();
    group.broadcast(&mut buffer, root, time)?;
    check("broadcast", &buffer, block(root, 0, count).collect());
    check("allreduce", &run!(allreduce(own, count, Op::Sum), own.clone()), sum(size, 0, count));
    check("scan", &run!(scan(own, count, Op::Sum), own.clone()), sum(rank + 1, 0, count));
    let reduced = run!(reduce(own, count, Op::Sum, root), own.clone());
    let untouched = if is_in_place { own.clone() } else { blank(count) };
    check("reduce", &reduced, if rank == root { sum(size, 0, count) } else { untouched });

    for is_uneven in [false, true] {
        let between = |one: Rank, other: Rank| {
            if is_uneven { count * ((one + other) as usize % 3) / 2 } else { count }
        };
        let (counts, ours) =
            (Vec::from_iter((0..size).map(|other| between(other, 0))), between(rank, 0));
        let (total, start) = (counts.iter().sum(), counts[..rank as usize].iter().sum::<usize>());
        macro_rules! either {
            ($even:ident | $uneven:ident($input:expr, $len:expr $(, $argument:expr)*), $buffer:expr) => {
                match is_uneven {
                    true => run!($uneven($input, $len, &counts $(, $argument)*), $buffer),
                    false => run!($even($input, $len $(, $argument)*), $buffer),
                }
            };
        }

        let own = Vec::from_iter(block(rank, 0, ours));
        let all = Vec::from_iter((0..size).flat_map(|from| block(from, 0, between(from, 0))));
        let placed = [blank(start), own.clone(), blank(total - start - ours)].concat();
        check(
            "allgather",
            &either!(allgather | allgatherv(own, total), placed.clone()),
            all.clone(),
        );
        let gathered = either!(
            gather | gatherv(own, total, root),
            if rank == root { placed } else { own.clone() }
        );
        if rank == root {
            check("gather", &gathered, all);
        }

        let dealt = Vec::from_iter((0..size).flat_map(|to| block(rank, to, between(to, 0))));
        let reduced =
            either!(reduce_scatter | reduce_scatterv(dealt, ours, Op::Sum), dealt.clone());
        check("reduce_scatter", &reduced[..ours], sum(size, rank, ours));
        let got = either!(
            scatter | scatterv(dealt, ours, root),
            if rank == root { dealt.clone() } else { blank(ours) }
        );
        let start = if rank == root && is_in_place { start } else { 0 };
        check("scatter", &got[start..][..ours], block(root, rank, ours).collect());

        let counts = Vec::from_iter((0..size).map(|other| between(rank, other)));
        let dealt = Vec::from_iter((0..size).flat_map(|to| block(rank, to, between(rank, to))));
        let got = match is_uneven {
            true => run!(alltoallv(dealt, dealt.len(), &counts, &counts), dealt.clone()),
            false => run!(alltoall(dealt, dealt.len()), dealt.clone()),
        };
        check(
            "alltoall",
            &got,
            (0..size).flat_map(|from| block(from, rank, between(from, rank))).collect(),
        );
    }
    Ok(())
}
