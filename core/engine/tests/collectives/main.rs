//! Collectives in a simulated network, with seeds.

mod arithmetic;
mod case;
mod network;
mod scale;

use std::cell::{Cell, RefCell};

use case::Case;
use fastrand::Rng;
use network::{Network, TINY, Task, spread, zeros};
use spinwire_engine::collective::{Call, Element, Kind, Limits, Op};
use spinwire_engine::layout::Layout;

/// One host, one for each member, hosts of four, three hosts in turn, and any.
fn placements(size: usize, random: &mut Rng) -> [Vec<usize>; 5] {
    [0, 1, 2, 3, 4]
        .map(|way| (0..size).map(|at| [0, at, at / 4, at % 3, random.usize(..5)][way]).collect())
}

#[test]
fn every_collective_agrees_with_the_reference() {
    for size in (1..=17).chain([64]) {
        let random = &mut Rng::with_seed(size as u64);
        for places in placements(size, random) {
            for (limits, repeats) in [(TINY, if size < 64 { 8 } else { 2 }), (Limits::USUAL, 1)] {
                let limits =
                    Limits { cell: limits.cell.max((16 * size).next_multiple_of(128)), ..limits };
                let network = Network::new(&places, limits);
                for &kind in Kind::ALL.iter().cycle().take(repeats * Kind::ALL.len()) {
                    Case::random(kind, size, random).check(&network, random);
                }
            }
        }
    }
}

/// Every member makes a call, which `change` may alter. It gives what all say about it.
fn disagreement(
    network: &Network,
    kind: Kind,
    change: impl Fn(usize, &mut Call<'_>, &mut usize),
) -> Option<String> {
    let (size, words) = (network.nodes.len(), RefCell::new(Vec::new()));
    let buffers = vec![zeros(1 << 16); size];
    let task = |rank: usize| -> Task<'_> {
        let (mut call, mut len) = (Call { element: Some(Element::I32), ..Call::new(kind) }, 64);
        change(rank, &mut call, &mut len);
        // SAFETY: the buffer is longer.
        call.output = unsafe { Layout::contiguous(buffers[rank].as_ptr().cast_mut().cast(), len) };
        let words = &words;
        Box::pin(async move {
            let result = network.member(rank).run(&call).await;
            words.borrow_mut().push(result.err().map(|why| why.to_string()));
        })
    };
    network.run((0..size).map(task).collect(), &mut Rng::with_seed(0), |_| false);
    let words = words.take();
    assert!(words.iter().all(|each| *each == words[0]), "{words:?}");
    words[0].clone()
}

#[test]
fn all_hear_of_a_disagreement_and_stay_in_step() {
    type Change = fn(&mut Call<'_>, &mut usize);
    let changes: [(Kind, Change, &str); 6] = [
        (Kind::Allreduce, |call, _| call.kind = Kind::Barrier, "which collective"),
        (Kind::Allreduce, |call, _| call.op = Op::Max, "the operation"),
        (Kind::Allreduce, |call, _| call.element = Some(Element::F32), "the type"),
        (Kind::Allreduce, |_, len| *len = 1 << 16, "the length"),
        (Kind::Broadcast, |call, _| call.root = 1, "the root"),
        (Kind::Scan, |_, len| *len = 0, "the length"),
    ];
    for size in [2, 3, 7, 16] {
        let random = &mut Rng::with_seed(size as u64);
        for network in placements(size, random).map(|places| Network::new(&places, TINY)) {
            for (kind, change, what) in changes {
                let odd = random.usize(..size);
                let words = disagreement(&network, kind, |rank, call, len| {
                    if rank == odd {
                        change(call, len);
                    }
                });
                let words = words.unwrap();
                assert!(
                    words.contains(what) && words.contains(&format!("rank {odd} called")),
                    "{words}"
                );
                Case::random(kind, size, random).check(&network, random);
            }
            let untyped = |rank, call: &mut Call<'_>, _: &mut usize| {
                call.element = call.element.filter(|_| rank > 0)
            };
            assert_eq!(disagreement(&network, Kind::Broadcast, untyped), None);
            let gather_with = |extra: usize| {
                disagreement(&network, Kind::Gather, |rank, call, len| {
                    call.output_counts = Some(if rank == 0 { &[16; 16][..size] } else { &[] });
                    *len = if rank == 0 {
                        64 * size
                    } else {
                        64 + extra * (rank + 1 == size) as usize
                    };
                })
            };
            assert_eq!(gather_with(0), None);
            assert!(gather_with(4).unwrap().contains("the lengths in gather"));
        }
    }
}

#[test]
fn survivors_agree_however_others_die() {
    for seed in 0..1500 {
        let random = &mut Rng::with_seed(seed);
        let size = random.usize(1..20);
        let network = Network::new(&Vec::from_iter(0..size), TINY);
        let turns = Vec::from_iter(
            (0..size)
                .map(|_| Cell::new([0, random.usize(..12), usize::MAX][random.usize(..5).min(2)])),
        );
        let was_dead = Vec::from_iter(turns.iter().map(|left| left.get() == 0));
        let (memory, decided) = (vec![zeros(3 * size); size], RefCell::new(Vec::new()));
        let task = |rank: usize| -> Task<'_> {
            let [alive, greetings, spare] =
                [0, 1, 2].map(|at| spread(&memory[rank]).part(at * size, size));
            memory[rank][size + rank].set(rank as u8 + 1);
            let (desk, decided) = (&network.nodes[rank].desk, &decided);
            Box::pin(async move {
                desk.agree(rank, alive, greetings, spare).await;
                decided.borrow_mut().push(rank);
            })
        };
        network.run((0..size).map(task).collect(), random, |rank| {
            turns[rank].replace(turns[rank].get().wrapping_sub(1)) == 0
        });
        let survivors = decided.take();
        for &rank in &survivors {
            let (alive, greetings) = (&memory[rank][..size], &memory[rank][size..]);
            assert_eq!(alive, &memory[survivors[0]][..size], "seed {seed}");
            assert!(
                survivors
                    .iter()
                    .all(|&it| alive[it].get() == 1 && greetings[it].get() == it as u8 + 1)
            );
            assert!((0..size).all(|it| !was_dead[it] || alive[it].get() == 0));
        }
    }
}
