//! Loaned buffers: the same calls on every transport, and no copy over shared memory.

use std::time::Duration;

use spinwire::{ANY_SOURCE, ANY_TAG, Endpoint, ErrorKind, LoanedMessage, Rank};
use spinwire_tests::*;

const POOL: usize = 1 << 20;
const BRIEFLY: Option<Duration> = Some(Duration::from_millis(5));

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| Case::job(format!("loans::{name}"), 2, body);
    let lent = |name, body| case(name, body).set("loan_bytes", POOL).only(is_shared_memory);
    vec![
        case("match_ordinary_calls", match_ordinary_calls).also_alone(),
        case("keep_order_without_room", keep_order).pools(0, 0).also_alone(),
        case("a_small_pool_serves_a_long_stream", long_stream).set("loan_bytes", POOL),
        case("refusals_lose_nothing", refusals).set("loan_bytes", POOL).also_alone(),
        lent("stay_whole_after_both_ends_close", stay_whole_after_closing),
        lent("outlive_their_dead_sender", outlive_their_sender).with_deaths(),
        lent("come_back_from_a_dead_peer", come_back_from_the_dead).with_deaths(),
        Case::processes("loans::unread_ones_come_back_from_a_closed_peer", 2, unread_come_back)
            .set("loan_bytes", POOL)
            .only(is_shared_memory),
        lent("are_copied_for_a_peer_that_cannot_map_them", unmappable),
        Case::processes("loans::a_send_that_is_closed_on_keeps_no_bytes", 2, closed_in_mid_send)
            .only(is_shared_memory),
    ]
}

fn is_shared_memory(profile: &Profile) -> bool {
    profile.transport == "shm"
}

#[track_caller]
fn borrow(ep: &Endpoint, source: Rank, message: Message) -> LoanedMessage {
    let got = ep.recv_loan(ANY_SOURCE, message.tag, patience()).unwrap();
    assert_eq!((got.len(), got.as_ptr().addr() % 64), (message.len, 0));
    message.check(source, got.status(), &got);
    got
}

/// Whether the bytes lie in a mapping that we cannot write, as only a peer's pool is.
fn is_in_a_peers_pool(bytes: &[u8]) -> bool {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().any(|line| {
        let mut ends = line.split(['-', ' ']).map(|hex| usize::from_str_radix(hex, 16));
        let span = ends.next().unwrap().unwrap()..ends.next().unwrap().unwrap();
        span.contains(&bytes.as_ptr().addr()) && line.contains(" r--s ")
    })
}

fn match_ordinary_calls(me: &Member, ep: &Endpoint) {
    let (peer, is_lent) = (me.peer(), is_shared_memory(&me.profile));
    let lengths = [0, 8, 5000, 100_000];
    for len in lengths {
        let [posted, in_place, late, cut, dropped, plain] =
            [0, 1, 2, 3, 4, 5].map(|number| Message::new(4, len + number).numbered(number));
        let early = me.receives().then(|| ep.post(peer, ANY_TAG, posted.len));
        ep.barrier(patience()).unwrap();
        let sends = me.sends().then(|| {
            let start = |message| ep.isend_loan(peer, 4, ep.filled(message)).unwrap();
            ([posted, in_place, late, cut, dropped].map(start), ep.start(peer, plain))
        });
        if let Some(early) = early {
            posted.arrives(peer, early);
            in_place.check_status(peer, ep.probe(peer, 4, patience()).unwrap());
            assert_eq!(is_in_a_peers_pool(&borrow(ep, peer, in_place)), is_lent);
            ep.get(peer, late);
            let mut short = vec![0u8; cut.len - 1];
            let error =
                assert_fails(ep.recv(peer, 4, &mut short, patience()), ErrorKind::Truncated);
            cut.check(peer, error.status().unwrap(), &short);
            dropped.check_status(peer, ep.claim(peer, 4, patience()).unwrap().status());
            assert!(!is_in_a_peers_pool(&borrow(ep, peer, plain)));
        }
        if let Some((loans, ordinary)) = sends {
            ep.finish(loans);
            ep.finish([ordinary]);
        }
    }
    let counters = ep.counters().unwrap();
    let rounds = if is_lent { lengths.len() as u64 } else { 0 };
    let wanted = if me.sends() { (5 * rounds, 0) } else { (0, rounds) };
    assert_eq!((counters.lent, counters.borrowed), wanted);
}

/// With no credit nothing can be lent, so the replay has to serve.
fn keep_order(me: &Member, ep: &Endpoint) {
    let (peer, messages) = (me.peer(), [1, 2, 1, 2].map(|tag| Message::new(tag, 300)));
    let messages = Vec::from_iter(messages.iter().enumerate().map(|(at, one)| one.numbered(at)));
    let start = |&message: &Message| ep.isend_loan(peer, message.tag, ep.filled(message)).unwrap();
    let sends = me.sends().then(|| Vec::from_iter(messages.iter().map(start)));
    if me.receives() {
        [1, 3, 0, 2].into_iter().for_each(|at| drop(borrow(ep, peer, messages[at])));
    }
    ep.finish(sends.into_iter().flatten());
}

/// Many times the pool goes through it, while the receiver keeps a few that must not change.
fn long_stream(me: &Member, ep: &Endpoint) {
    let (peer, mut kept) = (me.peer(), std::collections::VecDeque::new());
    for message in (0..scaled(4000)).map(|number| Message::mixed(1, number)) {
        if me.sends() {
            ep.lend(peer, message);
            continue;
        }
        kept.push_back((message, borrow(ep, peer, message)));
        if kept.len() > 5 {
            let (message, got) = kept.pop_front().unwrap();
            message.check(peer, got.status(), &got);
        }
    }
}

fn refusals(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    let error = assert_fails(ep.loan(POOL + 1, patience()), ErrorKind::Limit);
    assert!(error.message().contains("`loan_bytes`"), "{error}");
    let all = Vec::from_iter((0..1024).map(|_| ep.loan(1, patience()).unwrap()));
    let error = assert_fails(ep.loan(1, BRIEFLY), ErrorKind::Timeout);
    assert!(error.message().contains("1024 of 1024 loans are out"), "{error}");
    drop(all);

    let (small, large) = (Message::new(1, 100), Message::new(2, LARGE));
    let refused = ep.send_loan(1000, 1, ep.filled(small), patience()).unwrap_err();
    assert_eq!(
        (refused.error.kind(), &refused.buffer[..]),
        (ErrorKind::InvalidRank, small.bytes())
    );
    let refused = me.standalone().send_loan(0, 1, refused.buffer, patience()).unwrap_err();
    assert_eq!(refused.error.kind(), ErrorKind::InvalidArgument);
    drop(refused);
    assert_fails(ep.recv_loan(peer, 9, BRIEFLY), ErrorKind::Timeout);

    let sends = me.sends().then(|| [small, large].map(|message| ep.start(peer, message)));
    if me.receives() {
        assert_fails(ep.recv_loan(peer, 2, patience()), ErrorKind::Limit);
        ep.get(peer, large);
        let everything = ep.loan(POOL, patience()).unwrap();
        assert_fails(ep.recv_loan(peer, 1, BRIEFLY), ErrorKind::Timeout);
        drop(everything);
        borrow(ep, peer, small);
    }
    ep.finish(sends.into_iter().flatten());
}

/// The borrower is a second endpoint of rank 1, so that it can close.
fn stay_whole_after_closing(me: &Member, ep: &Endpoint) {
    let message = Message::new(1, POOL - 64);
    if me.sends() {
        let guest = ep.connect(&me.hear("address").parse().unwrap(), patience()).unwrap();
        ep.lend(guest, message);
        assert_fails(ep.recv(guest, 0, &mut [0u8], patience()), ErrorKind::PeerLost);
        assert_fails(ep.loan(POOL, BRIEFLY), ErrorKind::Timeout);
        me.tell("tried", "");
        ep.loan(POOL, patience()).unwrap().fill(0);
    } else {
        let guest = me.standalone();
        me.tell("address", guest.address().unwrap());
        let got = guest.recv_loan(ANY_SOURCE, 1, patience()).unwrap();
        drop(guest);
        me.hear("tried");
        std::thread::spawn(move || assert!(*got == *message.bytes())).join().unwrap();
    }
    me.prove_link(ep, me.peer());
}

fn outlive_their_sender(me: &Member, ep: &Endpoint) {
    let (peer, messages) = (me.peer(), [1, 2].map(|tag| Message::new(tag, 200_000)));
    me.prove_link(ep, peer);
    if me.sends() {
        messages.into_iter().for_each(|message| ep.lend(peer, message));
        me.die();
    }
    assert_fails(ep.recv(peer, 3, &mut [0u8], patience()), ErrorKind::PeerLost);
    let got = ep.recv_loan(peer, 2, patience()).unwrap();
    ep.get(peer, messages[0]);
    ep.close();
    messages[1].check(peer, got.status(), &got);
    me.exit();
}

fn come_back_from_the_dead(me: &Member, ep: &Endpoint) {
    let (peer, messages) = (me.peer(), [1, 2].map(|tag| Message::new(tag, 200_000)));
    me.prove_link(ep, peer);
    if me.receives() {
        let _held = borrow(ep, peer, messages[1]);
        me.hear("tried");
        me.die();
    }
    messages.into_iter().for_each(|message| ep.lend(peer, message));
    assert_fails(ep.loan(POOL, BRIEFLY), ErrorKind::Timeout);
    me.tell("tried", "");
    ep.loan(POOL, patience()).unwrap();
    me.exit();
}

fn unmappable(me: &Member, ep: &Endpoint) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let (peer, message) = (me.peer(), Message::new(1, 100_000));
    let mut buffer = message.buffer();
    if me.sends() {
        me.hear("limited");
        ep.lend(peer, message);
    } else {
        let limit = getrlimit(Resource::Nofile);
        me.tell("limited", "");
        setrlimit(Resource::Nofile, Rlimit { current: Some(3), ..limit }).unwrap();
        let status = ep.recv(peer, 1, &mut buffer, patience()).unwrap();
        setrlimit(Resource::Nofile, limit).unwrap();
        message.check(peer, status, &buffer);
    }
    let explanation = ep.explain(peer).unwrap().to_string();
    let cause = if me.sends() { "it cannot map them" } else { "ulimit -n" };
    assert!(explanation.contains(cause), "{explanation}");
    assert_eq!(ep.counters().unwrap().lent, 0);
}

/// The first loan waits for its peer, and the closing thread's last progress might still lend it.
fn closed_in_mid_send(me: &Member) {
    let ep = &me.join().into_shared();
    me.link(ep);
    me.prove_link(ep, me.peer());
    me.meet();
    if me.sends() {
        std::thread::scope(|scope| {
            let send = scope.spawn(|| ep.send_loan(1, 1, ep.filled(Message::new(1, 100)), None));
            me.until("the send", || ep.dump().unwrap().contains("unfinished sends").then_some(()));
            ep.close();
            let refused = send.join().unwrap().unwrap_err();
            assert_eq!((refused.error.kind(), refused.buffer.len()), (ErrorKind::Closed, 0));
        });
    }
    me.meet();
}

/// The borrower closes with one message in hand, and others still in its ring.
fn unread_come_back(me: &Member) {
    let (ep, message) = (me.join(), Message::new(1, POOL / 128 - 64));
    if me.sends() {
        ep.lend(1, message);
        me.hear_progressing(&ep, "kept");
        (0..100).for_each(|_| ep.lend(1, message));
        me.tell("lent", "");
        me.hear("closed");
        let back = Vec::from_iter((0..127).map(|_| ep.filled(message)));
        assert_fails(ep.loan(message.len, BRIEFLY), ErrorKind::Timeout);
        back.into_iter().for_each(|mut loan| loan.fill(0));
        me.prove(&ep, 1);
        return me.tell("reused", "");
    }
    let kept = ep.get_in_place(0, message);
    me.prove(&ep, 0);
    me.tell("kept", "");
    me.hear("lent");
    ep.close();
    me.tell("closed", "");
    me.hear("reused");
    message.check(0, kept.status(), &kept);
}
