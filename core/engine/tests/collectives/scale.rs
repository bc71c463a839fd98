//! What collectives cost at sizes that no test machine has. The manual gives these counts.

use std::fmt::Write;

use fastrand::Rng;
use spinwire_engine::collective::{Call, Element, Kind, Limits};
use spinwire_engine::layout::Layout;

use crate::network::{Network, Task, zeros};

/// The rounds, and the most that a host sends or receives over the least that it could.
fn cost(kind: Kind, size: usize, on_host: usize, bytes: usize) -> (usize, f64) {
    let network =
        Network::new(&Vec::from_iter((0..size).map(|rank| rank / on_host)), Limits::USUAL);
    let has_blocks = kind as u8 >= Kind::ReduceScatter as u8;
    let each = if has_blocks { (bytes / 4 / size).max(1) * 4 } else { bytes };
    let whole = each * if has_blocks { size } else { 1 };
    // Nothing is checked here, so all can share one buffer.
    let (memory, root) = (zeros(whole), size / 3);
    let task = |rank: usize| -> Task<'_> {
        let len = if has_blocks && kind.is_rooted() && rank != root { each } else { whole };
        // SAFETY: the cells are at least that long.
        let output = unsafe { Layout::contiguous(memory.as_ptr().cast_mut().cast(), len) };
        let call =
            Call { element: Some(Element::U32), root: root as u32, output, ..Call::new(kind) };
        let member = network.member(rank);
        Box::pin(async move { member.run(&call).await.unwrap() })
    };
    let cost = network.run((0..size).map(task).collect(), &mut Rng::with_seed(0), |_| false);
    let (hosts, whole) = ((size / on_host) as f64, whole as f64);
    let least = match kind {
        Kind::Broadcast | Kind::Reduce | Kind::Scan => whole,
        Kind::Allreduce => 2.0 * whole * (hosts - 1.0) / hosts,
        Kind::Alltoall => on_host as f64 * whole * (hosts - 1.0) / hosts,
        _ => whole * (hosts - 1.0) / hosts,
    };
    (cost.rounds, cost.sent.into_iter().chain(cost.received).max().unwrap() as f64 / least)
}

#[test]
fn the_manual_has_the_rounds_and_bytes() {
    let mut table = String::new();
    for &kind in Kind::ALL {
        write!(table, "| {kind} |").unwrap();
        for size in [17, 64, 1000, 1024] {
            write!(table, " {} |", cost(kind, size, 1, 8).0).unwrap();
        }
        for (size, on_host, bytes) in
            [(17, 1, 5 << 20), (64, 8, 2 << 20), (1000, 1, 128_000), (1024, 1, 128 << 10)]
        {
            match kind {
                Kind::Barrier => write!(table, " |"),
                _ => write!(table, " {:.2} |", cost(kind, size, on_host, bytes).1),
            }
            .unwrap();
        }
        table.push('\n');
    }
    let manual = include_str!("../../../../docs/collectives.md");
    assert!(manual.contains(&table), "the manual should have:\n{table}");
}
