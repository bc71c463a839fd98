//! The Rust rank of a job in four languages. The files beside it do the same.
//!
//! For each size, every pair of ranks trades a plain message that finds its receive posted, then a
//! synchronous one that arrives first and is claimed, then a loan. Each rank then prints what it saw,
//! and all do an allreduce and an allgather.

use spinwire::{Endpoint, FOREVER, InPlace, Op, Rank};

/// From empty, through eager, to rendezvous in many chunks.
const SIZES: [usize; 7] = [0, 8, 300, 4000, 70_000, 1 << 20, (4 << 20) + 1];

fn pattern(source: Rank, dest: Rank, tag: u64, len: usize) -> Vec<u8> {
    let seed = (source * 64 + dest * 16) as usize + tag as usize;
    (0..len).map(|at| ((at + seed) % 251) as u8).collect()
}

fn main() -> spinwire::Result<()> {
    let ep = Endpoint::init()?;
    let (rank, size) = (ep.rank(), ep.size());
    for step in 1..size {
        let (dest, source) = ((rank + step) % size, (rank + size - step) % size);
        for (tag, len) in (0..).step_by(3).zip(SIZES) {
            let mut receive = ep.irecv(source, tag, vec![0u8; len])?;
            ep.barrier(FOREVER)?;
            ep.send(dest, tag, &pattern(rank, dest, tag, len), FOREVER)?;
            assert_eq!(receive.wait(FOREVER)?.len, len);
            assert!(receive.into_buffer() == pattern(source, rank, tag, len));

            let mut send = ep.issend(dest, tag + 1, pattern(rank, dest, tag + 1, len))?;
            let claim = ep.claim(source, tag + 1, FOREVER)?;
            let mut received = vec![0u8; claim.status().len];
            claim.recv(&mut received)?;
            assert!(received == pattern(source, rank, tag + 1, len));
            send.wait(FOREVER)?;

            let mut loan = ep.loan(len, FOREVER)?;
            loan.copy_from_slice(&pattern(rank, dest, tag + 2, len));
            let mut send = ep.isend_loan(dest, tag + 2, loan)?;
            assert!(
                *ep.recv_loan(source, tag + 2, FOREVER)? == pattern(source, rank, tag + 2, len)
            );
            send.wait(FOREVER)?;
        }
        let counters = ep.peer_counters(source)?;
        let transport = ep.explain(source)?.transport().map_or("none", |kind| kind.name());
        let (bytes, pulled) = (counters.bytes_received, u8::from(counters.pulled > 0));
        let borrowed = counters.borrowed;
        println!(
            "rust from {source}: {bytes} bytes by {transport}, pulled {pulled}, borrowed {borrowed}"
        );
    }
    let (mut total, mut ranks) = ([f64::from(rank) + 0.5], [0; 4]);
    ep.world().allreduce(InPlace, &mut total, Op::Sum, FOREVER)?;
    ep.world().allgather(&[rank], &mut ranks, FOREVER)?;
    assert_eq!((total, ranks), ([8.0], [0, 1, 2, 3]));
    ep.barrier(FOREVER)
}
