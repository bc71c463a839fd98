//! A child of `fork` cannot use its parent's endpoint, harm it, or hide its death.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::{Pid, WaitOptions, waitpid};
use spinwire::{ANY_SOURCE, Endpoint, ErrorKind, FOREVER};
use spinwire_tests::*;

const POOL: usize = 1 << 20;

pub fn cases() -> Vec<Case> {
    vec![
        Case::processes("forking::child_gets_errors_and_does_no_harm", 2, child_does_no_harm),
        Case::processes("forking::child_makes_its_own_endpoint", 1, child_makes_its_own_endpoint),
        Case::processes("forking::child_does_not_hide_a_death", 2, child_does_not_hide_a_death)
            .with_deaths()
            .set("loan_bytes", POOL),
        Case::job("forking::child_neither_writes_nor_returns_loans", 2, child_leaves_loans_alone)
            .set("loan_bytes", POOL),
        Case::processes("forking::while_other_threads_connect", 1, while_other_threads_connect)
            .only(crate::is_unforced),
    ]
}

/// The child's id in the parent, and `None` in the child.
pub fn fork() -> Option<Pid> {
    // SAFETY: other threads, if any, take only the allocator's locks and the library's, and both
    // have `fork` handlers.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0);
    Pid::from_raw(pid)
}

#[track_caller]
pub fn reap(child: Pid) {
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0), "the child ended with {status:?}");
}

fn exchange(me: &Member, ep: &Endpoint, peer: u32) {
    for message in [Message::new(1, 8), Message::new(1, LARGE)] {
        let send = ep.start(peer, message);
        ep.get(peer, message);
        ep.finish([send]);
    }
    me.prove(ep, peer);
}

fn child_does_no_harm(me: &Member) {
    let (ep, peer, large) = (me.join(), me.peer(), Message::new(2, LARGE));
    exchange(me, &ep, peer);
    let (mut receive, send) = (ep.post(peer, 3, 8), ep.start(peer, large));
    let Some(child) = fork() else {
        let forked = ErrorKind::Forked;
        assert_fails(ep.send(peer, 3, &[0u8][..], patience()), forked);
        assert_fails(ep.try_send(peer, 3, &[0u8][..]), forked);
        assert_fails(ep.recv(peer, 2, &mut [0u8][..], patience()), forked);
        assert_fails(ep.try_probe(peer, 2), forked);
        assert_fails(ep.progress(), forked);
        assert_fails(ep.barrier(patience()), forked);
        assert_fails(ep.disconnect(peer), forked);
        assert_fails(ep.address(), forked);
        assert_fails(ep.arm(), forked);
        assert_fails(receive.cancel(), forked);
        assert_fails(receive.test(), forked);
        drop((receive, send));
        ep.close();
        drop(ep);
        std::process::exit(0);
    };
    reap(child);
    me.meet();
    // The peer is asleep by now, so the descriptors that wake it must still work.
    compute(if me.sends() { 30 } else { 0 });
    ep.get(peer, large);
    ep.put(peer, Message::new(3, 8));
    Message::new(3, 8).arrives(peer, receive);
    ep.finish([send]);
    exchange(me, &ep, peer);
    ep.barrier(patience()).unwrap();
}

fn child_leaves_loans_alone(me: &Member, ep: &Endpoint) {
    let (peer, [kept, unsent]) = (me.peer(), [1, 2].map(|tag| Message::new(tag, 100_000)));
    let (got, mut loan) = (ep.swap_loans(peer, kept), ep.filled(unsent));
    let Some(child) = fork() else {
        assert!(*got == *kept.bytes() && *loan == *unsent.bytes());
        loan.fill(0);
        assert_fails(ep.loan(1, patience()), ErrorKind::Forked);
        assert_fails(ep.recv_loan(peer, 1, patience()), ErrorKind::Forked);
        assert_eq!(ep.send_loan(peer, 2, loan, None).unwrap_err().error.kind(), ErrorKind::Forked);
        drop(got);
        std::process::exit(0);
    };
    reap(child);
    assert!(*loan == *unsent.bytes(), "the child wrote to its parent's loan");
    drop(loan);
    me.meet();
    assert_fails(ep.loan(POOL, Some(Duration::from_millis(5))), ErrorKind::Timeout);
    me.meet();
    kept.check(peer, got.status(), &got);
    drop(got);
    ep.loan(POOL, patience()).unwrap();
}

fn child_makes_its_own_endpoint(me: &Member) {
    let ep = me.join();
    let address = ep.address().unwrap();
    let Some(child) = fork() else {
        let own = me.standalone();
        let parent = own.connect(&address, patience()).unwrap();
        // The new endpoint may have the numbers of descriptors that the old one had.
        drop(ep);
        exchange(me, &own, parent);
        drop(own);
        std::process::exit(0);
    };
    exchange(me, &ep, ep.peer_event(patience()).unwrap().rank);
    drop(ep);
    reap(child);
}

/// One thread keeps making endpoints and links, so a fork may come at any step of that.
fn while_other_threads_connect(me: &Member) {
    let (server, is_over) = (me.standalone().into_shared(), AtomicBool::new(false));
    let (address, message) = (server.address().unwrap(), Message::new(1, 8));
    let visit = || {
        let ep = me.standalone();
        let peer = ep.connect(&address, patience()).unwrap();
        ep.put(peer, message);
        me.prove(&ep, peer);
        ep.get(peer, message);
    };
    // Whatever is made on first use is made before any fork.
    message.bytes();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while let Ok(status) = server.recv(ANY_SOURCE, 1, &mut [0u8; 8], FOREVER) {
                server.put(status.source, message);
            }
        });
        visit();
        let visitor = scope.spawn(|| {
            while !is_over.load(Relaxed) {
                visit();
            }
        });
        for _ in 0..scaled(30) {
            reap(fork().unwrap_or_else(|| {
                visit();
                // SAFETY: it only ends the process, running none of the parent's exit handlers.
                unsafe { libc::_exit(0) }
            }));
        }
        is_over.store(true, Relaxed);
        visitor.join().unwrap();
        server.close();
    });
}

fn child_does_not_hide_a_death(me: &Member) {
    let (ep, lent) = (me.standalone(), Message::new(2, 100_000));
    if me.sends() {
        // Outside a job, no launcher brings the news instead.
        let peer = ep.connect(&me.hear("address").parse().unwrap(), patience()).unwrap();
        exchange(me, &ep, peer);
        let _held = ep.get_in_place(peer, lent);
        me.hear_progressing(&ep, "exchanged");
        if fork().is_some() {
            me.die();
        }
        me.hear("noticed");
        me.tell("child lived", "");
        std::process::exit(0);
    }
    me.tell("address", ep.address().unwrap());
    let peer = ep.peer_event(patience()).unwrap().rank;
    exchange(me, &ep, peer);
    ep.lend(peer, lent);
    me.tell("exchanged", "");
    assert_fails(ep.recv(peer, 9, &mut [0u8][..], patience()), ErrorKind::PeerLost);
    ep.loan(POOL, patience()).unwrap();
    me.tell("noticed", "");
    me.hear("child lived");
}
