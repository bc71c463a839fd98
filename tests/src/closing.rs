//! Cases for the transports whose completed sends wait in a socket. They need an MTU of 1500, at
//! which a peer that computes soon has a full window.

use std::time::Duration;

use spinwire::{Endpoint, ErrorKind};

use crate::{Case, Checked, Member, Message, assert_fails, compute, patience};

/// A receiver computes for longer than `peer_timeout`, or for too long for `close_timeout`.
pub fn closing_cases() -> Vec<Case> {
    let case = |name: &str, body| {
        Case::processes(format!("closing::{name}"), 2, body).set("peer_timeout", 2)
    };
    vec![
        case("waits_for_a_peer_that_computes", waits as fn(&Member)),
        case("says_what_its_timeout_cut_short", cut_short).set("close_timeout", "200ms"),
        case("abort_waits_only_for_completed_sends", abort_with_nothing_owed),
        Case::processes("closing::a_ring_exits_without_closing", 3, ring_exits),
    ]
}

fn messages() -> impl Iterator<Item = Message> {
    (0..30).map(|number| Message::new(1, 8000).numbered(number))
}

fn fill_the_window(me: &Member) -> Endpoint {
    let ep = me.join();
    me.link(&ep);
    me.prove_link(&ep, me.peer());
    me.meet();
    if me.sends() {
        messages().for_each(|message| ep.put(1, message));
    }
    me.meet();
    ep
}

/// The sender makes calls for twice `peer_timeout`, and then closes over ten seconds too early.
fn waits(me: &Member) {
    let ep = fill_the_window(me);
    if me.sends() {
        assert_fails(
            ep.recv(1, 2, &mut [0u8][..], Some(Duration::from_secs(4))),
            ErrorKind::Timeout,
        );
        return ep.try_close().unwrap();
    }
    compute(15_000);
    // A socket that was closed would answer this with a reset.
    _ = ep.try_send(0, 2, &[0u8][..]);
    messages().for_each(|message| ep.get(0, message));
}

fn cut_short(me: &Member) {
    let ep = fill_the_window(me);
    if me.receives() {
        return drop(me.hear("closed"));
    }
    let words = assert_fails(ep.try_close(), ErrorKind::Timeout).to_string();
    let bytes = words
        .split_once("rank 1 has yet to take up to ")
        .and_then(|(_, rest)| rest.split(' ').next());
    let bytes: usize =
        bytes.and_then(|bytes| bytes.parse().ok()).unwrap_or_else(|| panic!("{words}"));
    assert!((8000..250_000).contains(&bytes) && words.contains("`close_timeout`"), "{words}");
    me.tell("closed", "");
}

/// Rank 1 accepts a long message, and makes no call until rank 0 has aborted.
fn abort_with_nothing_owed(me: &Member) {
    let (ep, huge) = (me.join(), vec![0u8; 32 << 20]);
    me.link(&ep);
    me.prove_link(&ep, me.peer());
    if me.receives() {
        ep.probe(0, 1, patience()).unwrap();
        let _accepted = ep.irecv(0, 1, huge).unwrap();
        ep.progress().unwrap();
        me.tell("accepted", "");
        return drop(me.hear("aborted"));
    }
    let mut send = ep.isend(1, 1, huge).unwrap();
    // Its announcement may be waiting to share a system call.
    ep.progress().unwrap();
    me.hear("accepted");
    assert_fails(send.wait(Some(Duration::from_millis(200))), ErrorKind::Timeout);
    ep.abort().unwrap();
    me.tell("aborted", "");
}

/// Each has filled the window of the next, which never reads.
fn ring_exits(me: &Member) {
    let (ep, next) = (me.join(), (me.rank + 1) % me.size);
    ep.barrier(patience()).unwrap();
    me.prove_link(&ep, next);
    me.meet();
    let is_sent =
        |_: &_| ep.send(next, 1, &[0u8; 8000][..], Some(Duration::from_millis(200))).is_ok();
    assert!(messages().take_while(is_sent).count() > 20);
    me.meet();
    me.pass();
    std::process::exit(0)
}
