//! A peer that is stopped is not dead, and holds up nobody else.

use std::time::Duration;

use rustix::process::{Pid, Signal, getpid, kill_process};
use spinwire::{Endpoint, ErrorKind, Key, PeerEventKind, Rights};
use spinwire_tests::*;

use crate::containers::exchange;

const STOPPED: u32 = 2;

pub fn cases() -> Vec<Case> {
    let case = Case::job("stopping::a_stopped_peer_is_awaited", 3, awaited);
    let in_mid_copy = |name: &str, body| {
        Case::processes(format!("stopping::{name}"), 2, body).only(|it| it.name == "shm-pulled")
    };
    vec![
        case.set("peer_timeout", "2s"),
        in_mid_copy("a_stopped_sender_holds_up_no_receive", |me| stopped_in_mid_copy(me, false)),
        in_mid_copy("a_stopped_sender_holds_up_no_close", |me| stopped_in_mid_copy(me, true)),
        in_mid_copy("a_stopped_origin_holds_up_no_close", stopped_in_mid_put),
    ]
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

/// A sender that helps to copy spends nearly all its time in a chunk, so a stop finds it owing one.
fn stopped_in_mid_copy(me: &Member, closes: bool) {
    const LEN: usize = 64 << 20;
    for round in 0..8u8 {
        let (ep, topic) = (me.standalone(), |name| format!("{name}-{round}"));
        if me.sends() {
            me.tell(&topic("pid"), getpid().as_raw_pid());
            let peer =
                ep.connect(&me.hear(&topic("address")).parse().unwrap(), patience()).unwrap();
            me.prove_link(&ep, peer);
            let sent = ep.send(peer, 1, &vec![round + 1; LEN], patience());
            assert!(sent.is_ok() || closes);
            me.tell(&topic("sent"), "");
            continue;
        }
        me.tell(&topic("address"), ep.address().unwrap());
        let pid = Pid::from_raw(me.hear(&topic("pid")).parse().unwrap()).unwrap();
        let peer = ep.probe(spinwire::ANY_SOURCE, 1, patience()).unwrap().source;
        me.prove_link(&ep, peer);
        let mut receive = ep.irecv(peer, 1, vec![0u8; LEN]).unwrap();
        (0..8 + round).for_each(|_| _ = ep.progress().unwrap());
        kill_process(pid, Signal::STOP).unwrap();
        me.until("the stop", || is_stopped(pid).then_some(()));
        if closes {
            ep.close();
        } else {
            receive.wait(patience()).unwrap();
        }
        let mut buffer = receive.into_buffer();
        assert!(closes || buffer.iter().all(|&byte| byte == round + 1));
        buffer.fill(0);
        kill_process(pid, Signal::CONT).unwrap();
        me.hear(&topic("sent"));
        assert!(buffer.iter().all(|&byte| byte == 0), "the sender wrote after the end");
    }
}

/// An origin that only puts spends nearly all its time in a copy, or about to begin one. The target
/// closes its window, or in odd rounds its endpoint.
fn stopped_in_mid_put(me: &Member) {
    const LEN: usize = 4 << 20;
    for round in 0..12 {
        let (ep, topic) = (me.standalone(), |name| format!("{name}-{round}"));
        let ends_endpoint = round % 2 == 1;
        if me.sends() {
            me.tell(&topic("pid"), getpid().as_raw_pid());
            let peer =
                ep.connect(&me.hear(&topic("address")).parse().unwrap(), patience()).unwrap();
            let mut key = [Key::default()];
            ep.recv(peer, 1, &mut key, patience()).unwrap();
            let remote = ep.attach(peer, key[0], patience()).unwrap();
            assert!(me.prove_window(&ep, peer, false));
            let ones = vec![u8::MAX; [LEN, 100, 200_000][round % 3]];
            let error = (0..).find_map(|_: u64| remote.put(0, &ones, patience()).err()).unwrap();
            let expected = if ends_endpoint { ErrorKind::PeerLost } else { ErrorKind::Denied };
            assert_eq!(error.kind(), expected, "{error}");
            me.tell(&topic("refused"), "");
            continue;
        }
        me.tell(&topic("address"), ep.address().unwrap());
        let pid = Pid::from_raw(me.hear(&topic("pid")).parse().unwrap()).unwrap();
        let peer = ep.peer_event(patience()).unwrap().rank;
        let window = ep.expose(vec![0u8; LEN], Rights::WRITE).unwrap();
        ep.send(peer, 1, &[window.key()], patience()).unwrap();
        me.prove_link(&ep, peer);
        window.wait(peer, 0, 1, patience()).unwrap();
        kill_process(pid, Signal::STOP).unwrap();
        me.until("the stop", || is_stopped(pid).then_some(()));
        if ends_endpoint {
            ep.close();
        }
        let mut memory = window.into_vec();
        memory.fill(0);
        kill_process(pid, Signal::CONT).unwrap();
        me.hear(&topic("refused"));
        assert!(std::hint::black_box(memory) == vec![0; LEN], "the origin wrote after the close");
    }
}
