//! Where a container forbids copying between processes, large messages go through the ring.

use spinwire::Endpoint;
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| {
        Case::processes(format!("denied::{name}"), 2, body)
            .only(|profile| profile.transport == "shm" && profile.pulls != Pulls::Never)
    };
    vec![
        case("to_both_before_connecting", |me| before_connecting(me, true)),
        case("to_one_before_connecting", |me| before_connecting(me, me.rank == 0)),
        case("to_both_after_connecting", |me| after_connecting(me, true)),
        case("to_one_after_connecting", |me| after_connecting(me, me.rank == 0)),
    ]
}

fn deny_copies() {
    deny_calls(&[libc::SYS_process_vm_readv, libc::SYS_process_vm_writev]);
}

/// Sends large messages each way, in turn and at once, and says how many were pulled.
fn exchange(me: &Member, ep: &Endpoint) -> u64 {
    let (peer, before) = (me.peer(), ep.counters().unwrap().pulled);
    for number in 0..8 {
        let message = Message::new(1, [4 << 20, 70_000][number % 2]).numbered(number);
        for from in 0..2 {
            if me.rank == from { ep.put(peer, message) } else { ep.get(peer, message) }
        }
        let send = ep.start(peer, message);
        ep.get(peer, message);
        ep.finish([send]);
    }
    me.prove(ep, peer);
    ep.barrier(patience()).unwrap();
    ep.counters().unwrap().pulled - before
}

fn before_connecting(me: &Member, is_denied: bool) {
    if is_denied {
        deny_copies();
    }
    let pulled = exchange(me, &me.join());
    assert!(!is_denied || pulled == 0, "{pulled} messages count as pulled");
}

fn after_connecting(me: &Member, is_denied: bool) {
    let ep = me.join();
    let pulled = exchange(me, &ep);
    assert!(pulled == 16 || me.profile.pulls != Pulls::Always, "only {pulled} were pulled");
    if is_denied {
        deny_copies();
    }
    // Under way at the first refusal, the sender may still have copied all of one message.
    exchange(me, &ep);
    let pulled = exchange(me, &ep);
    assert!(!is_denied || pulled == 0, "{pulled} messages count as pulled");
}
