//! Resident memory is small, and stays so under any load.

use std::time::Duration;

use spinwire::{Endpoint, ErrorKind};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::job("memory::flat_under_a_flood", 2, flat_under_a_flood).only(crate::is_unforced),
        Case::processes("memory::a_job_adds_at_most_16_mib", 2, a_job_adds_at_most_16_mib),
        Case::job("memory::all_to_all_of_64_ranks_shares_8_mib_each", 64, all_to_all)
            .only(|profile| profile.name == "shm"),
    ]
}

/// Counted from the page tables; the figures in `status` are only approximate.
fn resident_bytes() -> usize {
    let text = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix("Rss:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// Has rank `from` send more than the pools hold, to a peer that lets them fill before receiving.
fn flood(me: &Member, ep: &Endpoint, from: u32, buffer: &mut [u8]) {
    for (count, len) in [(20_000, 8), (20_000, 300), (1000, 8000)] {
        let messages = (0..scaled(count)).map(|number| Message::new(1, len).numbered(number));
        if me.rank == from {
            messages.for_each(|message| ep.put(me.peer(), message));
            continue;
        }
        let arrived = || ep.counters().unwrap().arrived_unmatched;
        loop {
            let before = arrived();
            assert_fails(ep.probe(from, 2, Some(Duration::from_millis(10))), ErrorKind::Timeout);
            if arrived() == before {
                break;
            }
        }
        for message in messages {
            let status = ep.recv(from, 1, buffer, patience()).unwrap();
            message.check(from, status, buffer);
        }
    }
}

fn flat_under_a_flood(me: &Member, ep: &Endpoint) {
    let mut buffer = vec![1u8; 8000];
    // The pools' pages become resident as they are first used.
    (0..2).for_each(|_| flood(me, ep, 0, &mut buffer));
    let before = resident_bytes();
    (0..6).for_each(|_| flood(me, ep, 0, &mut buffer));
    let growth = resident_bytes().saturating_sub(before);
    assert!(growth <= 256 << 10, "resident memory grew by {growth} bytes");
    if me.sends() && me.profile.slowdown == 1 {
        assert!(ep.counters().unwrap().sends_starved > 0, "the flood never filled the pools");
    }
}

/// Measured after every pool has been filled, and every protocol used.
fn a_job_adds_at_most_16_mib(me: &Member) {
    let (peer, large) = (me.peer(), Message::new(3, 4 << 20));
    let mut buffer = large.bytes().to_vec();
    let before = resident_bytes();

    let ep = me.join();
    (0..2).for_each(|from| flood(me, &ep, from, &mut buffer));
    drop(Vec::from_iter((0..4000).map(|tag| ep.irecv(peer, 100 + tag, Vec::<u8>::new()).unwrap())));
    for _ in 0..8 {
        let send = ep.start(peer, large);
        let status = ep.recv(peer, large.tag, &mut buffer[..], patience()).unwrap();
        large.check(peer, status, &buffer);
        ep.finish([send]);
    }

    let added = resident_bytes() - before;
    assert!(added <= 16 << 20, "the job added {added} bytes");
    me.prove(&ep, peer);
    ep.barrier(patience()).unwrap();
}

fn all_to_all(me: &Member, ep: &Endpoint) {
    let others = || (0..ep.size()).filter(|&rank| rank != me.rank);
    for message in [Message::new(1, 8), Message::new(2, 40 << 10)] {
        let receives = Vec::from_iter(others().map(|rank| ep.post(rank, message.tag, message.len)));
        let sends = Vec::from_iter(others().map(|rank| ep.start(rank, message)));
        others().zip(receives).for_each(|(rank, receive)| message.arrives(rank, receive));
        ep.finish(sends);
    }
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let length = |line: &str| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        usize::from_str_radix(end, 16).unwrap() - usize::from_str_radix(start, 16).unwrap()
    };
    let lengths =
        Vec::from_iter(maps.lines().filter(|it| it.contains("memfd:spinwire")).map(length));
    assert!(lengths.len() > 2 * 63, "each link has a segment and a bell");
    // Each segment is counted at both of its ends.
    let mapped: usize = lengths.iter().sum();
    assert!(mapped <= 8 << 20, "{mapped} bytes are mapped");
    ep.barrier(patience()).unwrap();
}
