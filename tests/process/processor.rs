//! Waiting gives the processor away.

use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use spinwire::Endpoint;
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::processes("processor::two_ranks_on_one_core", 2, two_ranks_on_one_core)
            .only(crate::is_unforced),
        Case::processes("processor::long_waits_are_cheap", 5, long_waits_are_cheap)
            .only(crate::is_unforced),
    ]
}

/// Ranks that only spun would need a time slice for each message, and miss the deadline.
fn two_ranks_on_one_core(me: &Member) {
    let (allowed, mut one) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    one.set((0..CpuSet::MAX_CPU).rfind(|&core| allowed.is_set(core)).unwrap());
    sched_setaffinity(None, &one).unwrap();

    let (ep, peer) = (me.join(), me.peer());
    for message in (0..scaled(100_000)).map(|number| Message::new(1, 8).numbered(number)) {
        if me.sends() {
            ep.put(peer, message);
        }
        ep.get(peer, message);
        if me.receives() {
            ep.put(peer, message);
        }
    }
    me.prove(&ep, peer);
}

fn processor_time() -> Duration {
    // SAFETY: the struct is all integers, and the call only fills it in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_SELF, &mut usage), 0);
        usage
    };
    let duration =
        |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    duration(usage.ru_utime) + duration(usage.ru_stime)
}

#[track_caller]
fn assert_cheap(wait: impl FnOnce()) {
    let (start, before) = (Instant::now(), processor_time());
    wait();
    let (used, waited) = (processor_time() - before, start.elapsed());
    assert!(waited > Duration::from_secs(1), "the wait was too short to judge");
    assert!(used < waited / 100, "a wait of {waited:?} used {used:?} of processor time");
}

/// While rank 0 computes, the others wait for it: for a message, for a receive, for room, and
/// for a first connection.
fn long_waits_are_cheap(me: &Member) {
    let (ep, small) = (me.join(), Message::new(1, 8));
    let (large, medium) = (Message::new(1, 100_000), Message::new(1, 8000));
    let greet = |ep: &Endpoint, peer| {
        let send = ep.start(peer, small);
        ep.get(peer, small);
        ep.finish([send]);
    };
    match me.rank {
        0 => (1..=3).for_each(|peer| greet(&ep, peer)),
        4 => _ = small.bytes(),
        _ => greet(&ep, 0),
    }
    me.meet();
    match me.rank {
        0 => {
            compute(2000 * u64::from(me.profile.slowdown));
            ep.put(1, small);
            ep.get(2, large);
            (0..100).for_each(|_| ep.get(3, medium));
            ep.get(4, small);
            return me.others().for_each(|peer| me.prove(&ep, peer));
        }
        1 => assert_cheap(|| ep.get(0, small)),
        2 => assert_cheap(|| ep.put(0, large)),
        3 => assert_cheap(|| {
            (0..99).for_each(|_| ep.put(0, medium));
            ep.ssend(0, 1, medium.bytes(), patience()).unwrap();
        }),
        _ => assert_cheap(|| ep.ssend(0, 1, small.bytes(), patience()).unwrap()),
    }
    me.prove(&ep, 0);
}
