//! What the end of a send promises.

use std::time::Duration;

use spinwire::{Endpoint, ErrorKind};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::job("sending::synchronous", 2, synchronous).also_alone(),
        Case::job("sending::blocking_synchronous", 2, blocking_synchronous),
        Case::job("sending::try_send", 2, try_send).pools(256, 1 << 16).also_alone(),
        Case::job("sending::needs_no_further_call", 2, needs_no_further_call).unlinked(),
        Case::job("sending::to_a_peer_that_computes", 2, to_a_peer_that_computes)
            .unlinked()
            .set("handshake_timeout", format!("{}ms", 100 * slowdown())),
        Case::job("sending::refusals", 2, refusals).set("requests", 4).also_alone(),
        Case::job("sending::all_to_all", 5, all_to_all).unlinked(),
        Case::job("sending::all_to_all_without_room", 4, all_to_all).unlinked().pools(0, 0),
    ]
}

fn synchronous(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    for len in [0, 8, 1000, LARGE] {
        let message = Message::new(1, len);
        let mut send = me.sends().then(|| ep.issend(peer, 1, message.bytes()).unwrap());
        if me.receives() {
            ep.probe(peer, 1, patience()).unwrap();
        }
        ep.barrier(patience()).unwrap();
        if let Some(send) = &mut send {
            assert_fails(send.wait(Some(Duration::from_millis(5))), ErrorKind::Timeout);
        }
        ep.barrier(patience()).unwrap();
        if me.receives() {
            ep.get(peer, message);
        }
        ep.finish(send);
    }
}

fn blocking_synchronous(me: &Member, ep: &Endpoint) {
    let message = Message::new(1, 8);
    if me.sends() {
        ep.ssend(1, 1, message.bytes(), patience()).unwrap();
        assert!(me.heard("receiving").is_some(), "the send ended before the receive began");
    } else {
        ep.probe(0, 1, patience()).unwrap();
        assert_fails(ep.probe(0, 2, Some(Duration::from_millis(20))), ErrorKind::Timeout);
        me.tell("receiving", "");
        ep.get(0, message);
    }
}

fn try_send(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    let message = |number| Message::new(1, 8 + number % 100).numbered(number);
    let attempt = |number| ep.try_send(peer, 1, message(number).bytes()).unwrap();
    me.meet();
    if me.sends() {
        me.until_progressing(ep, "a first send", || attempt(0).then_some(()));
        let sent = (1..1000).find(|&number| !attempt(number)).expect("the pool has no end");
        assert_eq!(ep.peer_counters(peer).unwrap().messages_sent, sent as u64);
        assert!(ep.try_send(peer, 1, Message::new(1, LARGE).bytes()).is_err());
        me.tell("sent", sent);
    }
    let sent: usize = me.hear("sent").parse().unwrap();
    if me.receives() {
        (0..sent).for_each(|number| ep.get(peer, message(number)));
    }
    // The refused message was not sent, and room comes back.
    if me.sends() {
        me.until_progressing(ep, "room", || attempt(sent + 1).then_some(()));
    }
    if me.receives() {
        ep.get(peer, message(sent + 1));
    }
}

fn needs_no_further_call(me: &Member, ep: &Endpoint) {
    for (round, (count, len)) in [(1, 8), (50, 8), (3, 10_000), (1, LARGE)].into_iter().enumerate()
    {
        for blocking in [true, false] {
            let topic = format!("round-{round}-{blocking}");
            let messages = (0..count).map(|number| Message::new(1, len).numbered(number));
            if me.receives() {
                messages.for_each(|message| ep.get(0, message));
                me.tell(&topic, "");
            } else if blocking {
                messages.for_each(|message| ep.put(1, message));
            } else {
                ep.finish(messages.map(|message| ep.start(1, message)));
            }
            // The receiver makes no further call either.
            me.meet();
        }
    }
}

/// A peer that has yet to answer a first connection is not dead.
fn to_a_peer_that_computes(me: &Member, ep: &Endpoint) {
    if me.sends() {
        ep.put(1, Message::new(1, 8));
    } else {
        compute(300 * u64::from(slowdown()));
        ep.get(0, Message::new(1, 8));
    }
}

fn refusals(me: &Member, ep: &Endpoint) {
    let (peer, nobody) = (me.peer(), me.size + 1000);
    assert_fails(ep.send(nobody, 1, &[0u8][..], patience()), ErrorKind::InvalidRank);
    assert_fails(ep.send(spinwire::ANY_SOURCE, 1, &[0u8][..], patience()), ErrorKind::InvalidRank);
    assert_fails(ep.recv(nobody, 1, &mut [0u8][..], patience()), ErrorKind::InvalidRank);
    assert_fails(ep.try_probe(nobody, 1), ErrorKind::InvalidRank);

    let receives: Vec<_> = (0..4).map(|tag| ep.post(peer, tag, 8)).collect();
    let refused = ep.isend(peer, 1, vec![1u8, 2, 3]).expect_err("a fifth request was opened");
    assert_eq!((refused.error.kind(), refused.buffer), (ErrorKind::NoFreeRequest, vec![1, 2, 3]));
    drop(receives);

    ep.barrier(patience()).unwrap();
    let send = ep.start(peer, Message::new(1, 8));
    ep.get(peer, Message::new(1, 8));
    ep.finish([send]);
}

/// Every pair connects from both ends at once.
fn all_to_all(me: &Member, ep: &Endpoint) {
    let message = |from: u32, to: u32, len| Message::new(1, len).numbered((from * 8 + to) as usize);
    let lengths = [8, 100_000, 0, 3000];
    me.meet();
    let mut sends = Vec::new();
    for len in lengths {
        sends.extend((0..me.size).map(|to| ep.start(to, message(me.rank, to, len))));
    }
    for from in 0..me.size {
        lengths.into_iter().for_each(|len| ep.get(from, message(from, me.rank, len)));
    }
    ep.finish(sends);
    for peer in 0..me.size {
        let counters = ep.peer_counters(peer).unwrap();
        assert_eq!((counters.messages_sent, counters.messages_received), (4, 4));
    }
}
