//! What collectives cost at sizes that no test machine has. The manual gives these counts.

use std::fmt::Write;

use fastrand::Rng;
use spinwire_engine::collective::{Kind, Limits};

use crate::case::Case;
use crate::network::Network;

/// The rounds, and the most that a host sends or receives over the least that it could.
fn cost(kind: Kind, size: usize, on_host: usize, bytes: usize) -> (usize, f64) {
    let network =
        Network::new(&Vec::from_iter((0..size).map(|rank| rank / on_host)), Limits::USUAL);
    let has_blocks = kind as u8 >= Kind::ReduceScatter as u8;
    let count = if has_blocks { (bytes / 4 / size).max(1) } else { bytes / 4 };
    let cost = Case::even(kind, size, count).check(&network, &mut Rng::with_seed(0));
    let (hosts, whole) =
        ((size / on_host) as f64, (4 * count * if has_blocks { size } else { 1 }) as f64);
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
