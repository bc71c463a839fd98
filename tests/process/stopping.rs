//! A peer that is stopped is not dead, and holds up nobody else.

use std::time::Duration;

use rustix::process::{Pid, Signal, getpid, kill_process};
use spinwire::{Endpoint, ErrorKind, PeerEventKind};
use spinwire_tests::*;

use crate::containers::exchange;

const STOPPED: u32 = 2;

pub fn cases() -> Vec<Case> {
    let case = Case::job("stopping::a_stopped_peer_is_awaited", 3, awaited);
    vec![case.set("peer_timeout", "2s")]
}

fn is_stopped(pid: Pid) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).unwrap();
    status.contains("(stopped)")
}

/// It stops with a large message under way in each direction.
fn awaited(me: &Member, ep: &Endpoint) {
    let (large, late) = (Message::new(2, 5 << 20), Message::new(3, 8));
    if me.rank == 1 {
        return exchange(me, ep, 0);
    }
    let peer = me.peer();
    let send = ep.start(peer, large);
    ep.probe(peer, large.tag, patience()).unwrap();
    me.tell(&format!("announced-{}", me.rank), getpid().as_raw_pid());
    let pid = me.hear_progressing(ep, &format!("announced-{peer}"));
    let receive = ep.post(peer, large.tag, large.len);
    if me.rank == STOPPED {
        ep.progress().unwrap();
        kill_process(getpid(), Signal::STOP).unwrap();
        ep.put(peer, late);
    } else {
        let pid = Pid::from_raw(pid.parse().unwrap()).unwrap();
        me.until_progressing(ep, "the stop", || is_stopped(pid).then_some(()));
        exchange(me, ep, 1);
        // Only a network has a deadline to outlast.
        let pause = Duration::from_millis(if me.profile.transport == "shm" { 200 } else { 3500 });
        let mut awaited = ep.post(peer, late.tag, late.len);
        assert_fails(awaited.wait(Some(pause)), ErrorKind::Timeout);
        while let Some(event) = ep.try_peer_event().unwrap() {
            assert_eq!(event.kind, PeerEventKind::Connected);
        }
        kill_process(pid, Signal::CONT).unwrap();
        late.arrives(peer, awaited);
    }
    large.arrives(peer, receive);
    ep.finish([send]);
}
