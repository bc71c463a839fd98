//! Once connected, nothing allocates: not overload, errors or timeouts either.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use spinwire::raw::RequestId;
use spinwire::{
    ANY_SOURCE, ANY_TAG, Endpoint, ErrorKind, InPlace, Key, Op, Range, Rank, Remote, Request,
    Rights,
};
use spinwire_tests::*;

/// A plain tally, which orders no other memory.
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: the system's allocator does the work. Growing and zeroing go through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const BURST: usize = 40;
const REQUESTS: usize = 64;

pub fn cases() -> Vec<Case> {
    let tight = |case: Case| case.set("requests", REQUESTS).pools(24, 1 << 14);
    let shared = |me: &Member| {
        let ep = me.join().into_shared();
        me.link(&ep);
        count_allocations(me, &ep, 100_000);
        me.prove(&ep, me.peer());
        ep.barrier(patience()).unwrap();
    };
    let million = |me: &Member, ep: &Endpoint| count_allocations(me, ep, 1_000_000);
    vec![
        tight(Case::job("allocation::none_in_a_million_operations", 2, million)).also_alone(),
        tight(Case::processes("allocation::none_when_shared", 2, shared)).only(crate::is_unforced),
        Case::job("allocation::none_with_layouts", 2, count_with_layouts).also_alone(),
        Case::job("allocation::none_in_accesses_to_windows", 2, count_in_accesses).also_alone(),
        Case::job("allocation::none_in_collectives", 3, count_in_collectives).also_alone(),
    ]
}

fn count_with_layouts(me: &Member, ep: &Endpoint) {
    let (peer, sent, mut received) = (me.peer(), vec![7u64; 1 << 16], vec![0u64; 1 << 16]);
    let layouts = [4, 1 << 15].map(|count| {
        let pieces = spinwire::Layout::pieces([count..count + count / 2, 0..count / 2]);
        (spinwire::Layout::strided(1, &[(count, 2)]).unwrap(), pieces.unwrap())
    });
    ep.send(peer, 0, &[0u8], patience()).and(ep.recv(peer, 0, &mut [0u8], patience())).unwrap();
    let before = ALLOCATIONS.load(Relaxed);
    for (from, to) in layouts.iter().flat_map(|(a, b)| [(a, b), (b, a)]) {
        let (data, room) = (from.of(&sent).unwrap(), to.of(&mut received).unwrap());
        ep.sendrecv_view(peer, 1, data, peer, 1, room, patience()).unwrap();
    }
    assert_eq!(ALLOCATIONS.load(Relaxed) - before, 0, "the library allocated");
    assert_eq!(received[65_535], 7);
}

fn count_allocations(me: &Member, ep: &Endpoint, operations: usize) {
    let (peer, mut buffer) = (me.peer(), vec![0u8; LARGE]);
    let (mut sends, mut receives) = (Vec::with_capacity(REQUESTS), Vec::with_capacity(REQUESTS));
    _ = [1, LARGE].map(|len| Message::new(0, len).bytes());
    // The pool, and each direction of a link, allocate for their first loan.
    (0..4).for_each(|round| borrow_and_lend(ep, peer, round, &mut buffer));
    let before = ALLOCATIONS.load(Relaxed);
    assert!(before > 0, "the allocator counts nothing");

    for round in 0..scaled(operations).div_ceil(2 * BURST) {
        overload(ep, peer, round, &mut sends, &mut buffer);
        if round % 4 == 0 {
            borrow_and_lend(ep, peer, round, &mut buffer);
        }
        if round % 16 == 0 {
            fail(ep, peer, round, &mut receives, &mut buffer);
        }
    }

    assert_eq!(ALLOCATIONS.load(Relaxed) - before, 0, "the library allocated");
    let counters = ep.peer_counters(peer).unwrap();
    assert!(counters.messages_sent + counters.messages_received >= scaled(operations) as u64);
    assert!(counters.rendezvous_sent > 0 && counters.arrived_unmatched > 0);
    assert!(counters.sends_starved > 0 && counters.replays > 0, "room never ran out");
    assert_eq!(counters.lent > 8 && counters.borrowed > 4, me.profile.transport == "shm");
}

/// Loans meet both kinds of receive, and a receive in place meets both kinds of send.
fn borrow_and_lend(ep: &Endpoint, peer: Rank, round: usize, buffer: &mut [u8]) {
    let [first, second, plain] = [100, 101, 102].map(|tag| Message::mixed(tag, round));
    ep.swap_loans(peer, first);
    let mut loan = ep.isend_loan(peer, second.tag, ep.filled(second)).unwrap();
    let mut send = ep.start(peer, plain);
    second.check(peer, ep.recv(peer, second.tag, buffer, patience()).unwrap(), buffer);
    ep.get_in_place(peer, plain);
    loan.wait(patience()).and(send.wait(patience())).unwrap();
}

/// Sends more than the peer can hold, and receives as much in every way that there is.
fn overload<'a>(
    ep: &'a Endpoint,
    peer: Rank,
    round: usize,
    sends: &mut Vec<Request<'a, &'static [u8]>>,
    buffer: &mut [u8],
) {
    let message = |index: usize| match round % 32 {
        0 => Message::mixed(index as u64, round + index),
        _ => Message::new(index as u64, index * 3).numbered(round),
    };
    for index in 0..BURST {
        sends.push(match index % 16 {
            7 => ep.issend(peer, index as u64, message(index).bytes()).unwrap(),
            _ => ep.start(peer, message(index)),
        });
    }
    let first = if round.is_multiple_of(4) { BURST - 1 } else { 0 };
    for index in (first..BURST).chain(0..first) {
        let (message, tag) = (message(index), index as u64);
        let status = match index % 6 {
            0 => ep.recv(peer, ANY_TAG, buffer, patience()),
            1 => ep.probe(peer, tag, patience()).and_then(|_| ep.recv(peer, tag, buffer, None)),
            2 => ep.claim(ANY_SOURCE, tag, patience()).and_then(|claim| claim.recv(buffer)),
            3 => ep.scope(|scope| scope.irecv(peer, tag, &mut *buffer)?.wait(patience())),
            _ => ep.recv(ANY_SOURCE, tag, buffer, patience()),
        };
        message.check(peer, status.unwrap(), buffer);
    }
    ep.drain(&mut [RequestId::from_bits(0); 8]).unwrap();
    ep.wait_any(sends, patience()).unwrap();
    ep.wait_all(sends, patience()).unwrap();
    sends.clear();
}

/// Every error that a connected endpoint can give, and what is left of the calls.
fn fail<'a>(
    ep: &'a Endpoint,
    peer: Rank,
    round: usize,
    receives: &mut Vec<Request<'a, Vec<u8>>>,
    buffer: &mut [u8],
) {
    const UNUSED: u64 = 999;
    // Now and then it is long enough to fall asleep.
    let timeout = Some(Duration::from_millis(if round.is_multiple_of(4096) { 10 } else { 0 }));
    let large = Message::new(UNUSED + 1, LARGE);
    ep.barrier(patience()).unwrap();
    assert_fails(ep.recv(peer, UNUSED, buffer, timeout), ErrorKind::Timeout);
    assert_fails(ep.probe(ANY_SOURCE, UNUSED, timeout), ErrorKind::Timeout);
    assert_fails(ep.send(peer, large.tag, large.bytes(), timeout), ErrorKind::Timeout);
    assert_fails(ep.send(12345, 0, large.bytes(), timeout), ErrorKind::InvalidRank);
    assert_fails(ep.raw().take(RequestId::from_bits(0)), ErrorKind::StaleRequest);
    assert_fails(ep.recv_loan(peer, UNUSED, timeout), ErrorKind::Timeout);
    assert_fails(ep.loan(usize::MAX, timeout), ErrorKind::Limit);
    assert!(ep.send_loan(12345, 0, ep.loan(8, patience()).unwrap(), timeout).is_err());
    assert!(ep.try_send(peer, 0, large.bytes()).is_err());
    ep.try_peer_event().unwrap();
    ep.arm().unwrap();

    let refused = loop {
        match ep.irecv(peer, UNUSED, Vec::new()) {
            Ok(receive) => receives.push(receive),
            Err(refused) => break refused,
        }
    };
    assert_eq!(refused.error.kind(), ErrorKind::NoFreeRequest);
    assert_fails(ep.wait_all(receives, timeout), ErrorKind::Timeout);
    assert!(receives[0].cancel().unwrap());
    assert_fails(receives[0].wait(timeout), ErrorKind::Cancelled);
    receives.clear();

    let mut sends = [100, 70_000, 8].map(|len| ep.start(peer, Message::new(UNUSED + 2, len)));
    ep.barrier(patience()).unwrap();
    assert_fails(ep.recv(peer, UNUSED + 2, &mut buffer[..9], patience()), ErrorKind::Truncated);
    for _ in 0..2 {
        drop(ep.claim(peer, UNUSED + 2, patience()).unwrap());
    }
    ep.wait_all(&mut sends, patience()).unwrap();
    ep.barrier(patience()).unwrap();
}

/// Both ranks are origin and target at once, with each kind of memory.
fn count_in_collectives(me: &Member, ep: &Endpoint) {
    let (size, time, mut before) = (me.size as usize, patience(), 0);
    let group = ep.world().split(Some(0), 0, time).unwrap().unwrap();
    let (input, mut output) = (vec![1u32; 300_000], vec![0u32; 300_000]);
    let column = spinwire::Layout::strided(0, &[(9000, 3)]).unwrap();
    for round in 0..scaled(40) + 1 {
        // The first makes the links.
        if round == 1 {
            ep.barrier(time).unwrap();
            before = ALLOCATIONS.load(Relaxed);
        }
        let each = if round % 10 == 0 { 100_000 } else { [1, 100, 5000][round % 3] };
        let (one, all, counts) = (&input[..each], &input[..size * each], &[each; 3][..size]);
        group.barrier(time).unwrap();
        group.broadcast(&mut output[..each], 0, time).unwrap();
        group.allreduce(one, &mut output[..each], Op::Sum, time).unwrap();
        group.allreduce(InPlace, column.of(&mut output).unwrap(), Op::Max, time).unwrap();
        group.reduce(one, &mut output[..each], Op::Average, 0, time).unwrap();
        group.scan(one, &mut output[..each], Op::Xor, time).unwrap();
        group.reduce_scatter(all, &mut output[..each], Op::Sum, time).unwrap();
        group.gatherv(one, &mut output[..size * each], counts, 0, time).unwrap();
        group.scatter(all, &mut output[..each], 0, time).unwrap();
        group.allgather(one, &mut output[..size * each], time).unwrap();
        assert_fails(group.broadcast(&mut output, 9, time), ErrorKind::InvalidArgument);
        let room = &mut output[..size * each];
        let exchanged = ep.scope(|scope| {
            let (mut first, mut second) =
                (group.ibarrier()?, scope.group(&group)?.ialltoall(all, room)?);
            second.wait(time).and(first.wait(time))
        });
        exchanged.unwrap();
    }
    assert_eq!(ALLOCATIONS.load(Relaxed) - before, 0, "the library allocated");
    assert!(output[..size].iter().all(|&value| value == 1));
    me.prove_link(ep, (me.rank + 1) % me.size);
}

fn count_in_accesses(me: &Member, ep: &Endpoint) {
    const ROUNDS: usize = 200;
    let (peer, rights, mut buffer) = (me.peer(), Rights::READ | Rights::WRITE, vec![0u8; LARGE]);
    let windows = [
        ep.window_allocate(16 + LARGE, rights).unwrap(),
        ep.expose(vec![0u8; 16 + LARGE], rights).unwrap(),
    ];
    let (ours, mut keys) = (windows.each_ref().map(|it| it.key()), [Key::default(); 2]);
    ep.sendrecv(peer, 1, &ours, peer, 1, &mut keys, patience()).unwrap();
    let remotes = keys.map(|key| ep.attach(peer, key, patience()).unwrap());
    let ranges = Arc::from([0, 1, 2].map(|at| Range { offset: 16 + 99 * at, start: at, len: 40 }));
    _ = [1, LARGE].map(|len| Message::new(0, len).bytes());
    ep.barrier(patience()).unwrap();
    let before = ALLOCATIONS.load(Relaxed);

    for round in 1..=scaled(ROUNDS) {
        let len = if round % 50 == 1 { LARGE } else { [8, 100, 5000, 70_000][round % 4] };
        for (window, remote) in windows.iter().zip(&remotes) {
            access(ep, remote, &ranges, round as u64, &mut buffer[..len]);
            window.wait(peer, 0, round as u64, patience()).unwrap();
            assert_fails(window.wait(peer, 0, u64::MAX, Some(Duration::ZERO)), ErrorKind::Timeout);
        }
    }
    ep.barrier(patience()).unwrap();

    assert_eq!(ALLOCATIONS.load(Relaxed) - before, 0, "the library allocated");
    let (counters, each) = (ep.peer_counters(peer).unwrap(), 2 * scaled(ROUNDS) as u64);
    assert_eq!([counters.puts, counters.gets, counters.atomics], [5, 3, 4].map(|it| it * each));
    // Nobody closes a window, and so allocates, before the other has looked.
    ep.barrier(patience()).unwrap();
}

/// Each kind of access, blocking and as a request, and some that are refused.
fn access(ep: &Endpoint, remote: &Remote<'_>, ranges: &Arc<[Range]>, round: u64, room: &mut [u8]) {
    let (wait, bytes) = (patience(), Message::new(0, room.len()).bytes());
    let listed = Message::new(0, 100).bytes();
    remote.put(16, bytes, wait).and_then(|()| remote.flush(wait)).unwrap();
    remote.get(16, room, wait).unwrap();
    assert!(room == bytes);
    remote.put_ranges(ranges, listed, wait).unwrap();
    remote.get_ranges(ranges, &mut [0u8; 100], wait).unwrap();
    remote.iput(16, bytes).unwrap().wait(wait).unwrap();
    remote.iput_ranges(ranges.clone(), listed).unwrap().wait(wait).unwrap();
    remote.iflush().unwrap().wait(wait).unwrap();
    ep.scope(|scope| scope.iget(remote, 16, &mut *room)?.wait(wait)).unwrap();
    assert_eq!(remote.fetch_add(8, 1, wait).unwrap(), 0);
    assert_eq!(remote.compare_swap32(8, 1, 2, wait).unwrap(), 1);
    assert_eq!(remote.ifetch_add(8, 1).unwrap().wait(wait).unwrap().old(), 2);
    assert_eq!(remote.swap(8, 0, wait).unwrap(), 3);
    assert_fails(remote.put(remote.len(), bytes, wait), ErrorKind::InvalidArgument);
    assert_fails(remote.ifetch_add(4, 1), ErrorKind::InvalidArgument);
    remote.put_signal(16, bytes, 0, round, wait).unwrap();
}
