//! A process that gets a dead peer's PID is never taken for it.

use std::fs;
use std::os::fd::BorrowedFd;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use spinwire::ErrorKind;
use spinwire_tests::*;

use crate::containers::enter_container;
use crate::forking::fork;

const PEERS: u8 = 1;
const IMPOSTORS: u8 = 2;

pub fn cases() -> Vec<Case> {
    let case = Case::processes("impostor::a_reused_pid_is_not_read", 1, reused_pid);
    vec![case.only(|profile| profile.pulls == Pulls::Always)]
}

fn idle() -> ! {
    loop {
        std::thread::park();
    }
}

fn end(process: Pid) {
    kill_process(process, Signal::KILL).unwrap();
    waitpid(Some(process), WaitOptions::empty()).unwrap();
}

/// The peer and the impostor are forks of this process, so both have `payload` at one address.
fn reused_pid(me: &Member) {
    enter_container();
    let (ep, mut payload) = (me.standalone(), vec![IMPOSTORS; LARGE]);
    let address = ep.address().unwrap();
    let sender = fork().unwrap_or_else(|| {
        payload.fill(PEERS);
        let ep = me.standalone();
        let peer = ep.connect(&address, patience()).unwrap();
        ep.send(peer, 1, &payload[..], patience()).unwrap();
        // Copies of the link's socket outlive this process, so that only the memory shows its end.
        // SAFETY: a descriptor that is not open only makes the call fail.
        let copy = |fd| rustix::io::fcntl_dupfd_cloexec(unsafe { BorrowedFd::borrow_raw(fd) }, 64);
        let _copies = Vec::from_iter((3..64).map(copy));
        me.tell("keeper", fork().unwrap_or_else(|| idle()).as_raw_pid());
        _ = ep.send(peer, 2, &payload[..], patience());
        idle()
    });
    let (peer, mut buffer) = (ep.peer_event(patience()).unwrap().rank, vec![UNTOUCHED; LARGE]);
    ep.recv(peer, 1, &mut buffer[..], patience()).unwrap();
    assert!(buffer.iter().all(|&byte| byte == PEERS) && ep.counters().unwrap().pulled == 1);
    me.prove(&ep, peer);
    ep.probe(peer, 2, patience()).unwrap();

    end(sender);
    fs::write("/proc/sys/kernel/ns_last_pid", (sender.as_raw_pid() - 1).to_string()).unwrap();
    assert_eq!(fork().unwrap_or_else(|| idle()), sender);
    // Left to itself, the kernel takes far longer than a tick to come round to a PID.
    compute(30);
    let mut receive = ep.post(peer, 2, LARGE);
    me.until_progressing(&ep, "the end of single copy", || {
        assert_eq!(receive.test().unwrap(), None, "the impostor's bytes were delivered");
        ep.explain(peer).unwrap().to_string().contains("cannot reach the peer").then_some(())
    });
    end(Pid::from_raw(me.hear("keeper").parse().unwrap()).unwrap());
    assert_fails(receive.wait(patience()), ErrorKind::PeerLost);
    assert_untouched(&receive.into_buffer());
}
