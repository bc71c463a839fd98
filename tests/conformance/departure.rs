//! Peers that close, exit or are killed.

use std::time::Duration;

use spinwire::{ANY_SOURCE, ANY_TAG, Endpoint, ErrorKind, PeerEventKind, Rank};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, ranks, body| Case::processes(format!("departure::{name}"), ranks, body);
    vec![
        case("close_after_only_send", 2, |me| close_after_last_send(me, 1)),
        case("close_after_last_send", 2, |me| close_after_last_send(me, scaled(2000))),
        case("close_before_any_receive", 2, |me| leave_before_any_receive(me, true)),
        // Only a living sender's messages are promised, but those in shared memory outlast it.
        case("exit_before_any_receive", 2, |me| leave_before_any_receive(me, false))
            .with_deaths()
            .only(|profile| profile.transport == "shm"),
        case("close_fails_what_is_pending", 2, close_fails_what_is_pending),
        case("killed_peer_fails_alone", 3, killed_peer_fails_alone).with_deaths(),
        case("killed_peer_fails_alone_without_room", 3, killed_peer_fails_alone)
            .with_deaths()
            .pools(0, 0),
        case("killed_peer_wakes_a_wildcard", 2, killed_peer_wakes_a_wildcard).with_deaths(),
        case("killed_before_any_link", 3, killed_before_any_link).with_deaths(),
        case("killed_with_a_message_announced", 2, killed_with_a_message_announced).with_deaths(),
    ]
}

const BRIEF: Option<Duration> = Some(Duration::from_millis(10));

/// Joins, and exchanges a message with every other rank.
pub fn join_and_greet(me: &Member) -> Endpoint {
    let ep = me.join();
    let sends: Vec<_> = me.others().map(|peer| ep.start(peer, Message::new(0, 8))).collect();
    me.others().for_each(|peer| ep.get(peer, Message::new(0, 8)));
    ep.finish(sends);
    me.others().for_each(|peer| me.prove(&ep, peer));
    me.link(&ep);
    ep
}

#[track_caller]
pub fn assert_lost<T: std::fmt::Debug>(result: spinwire::Result<T>, rank: Rank) {
    let error = assert_fails(result, ErrorKind::PeerLost);
    assert_eq!(error.status().map(|status| status.source), Some(rank), "{error}");
}

/// The next event that is not a connection.
#[track_caller]
pub fn next_departure(ep: &Endpoint) -> (Rank, PeerEventKind) {
    loop {
        let event = ep.peer_event(patience()).unwrap();
        if event.kind != PeerEventKind::Connected {
            return (event.rank, event.kind);
        }
    }
}

fn close_after_last_send(me: &Member, count: usize) {
    let ep = me.join();
    let messages = (0..count).map(|number| Message::mixed(1, number));
    if me.sends() {
        messages.for_each(|message| ep.put(1, message));
        me.prove(&ep, 1);
        ep.close();
        me.exit();
    }
    messages.for_each(|message| ep.get(0, message));
    assert_eq!(next_departure(&ep), (0, PeerEventKind::Closed));
    me.prove(&ep, 0);
}

fn leave_before_any_receive(me: &Member, closes: bool) {
    let ep = join_and_greet(me);
    let messages = (0..40).map(|number| Message::new(1, number * 10).numbered(number));
    me.meet();
    if me.sends() {
        messages.for_each(|message| ep.put(1, message));
        me.tell("sent", "");
        if closes {
            ep.close();
        }
        me.exit();
    }
    me.hear("sent");
    compute(30);
    let how = if closes { PeerEventKind::Closed } else { PeerEventKind::Lost };
    assert_eq!(next_departure(&ep), (0, how));
    messages.for_each(|message| ep.get(0, message));
    assert_lost(ep.recv(0, 1, &mut [0u8][..], patience()), 0);
}

fn close_fails_what_is_pending(me: &Member) {
    let ep = join_and_greet(me);
    let mut receive = ep.post(me.peer(), 1, 8);
    let mut send = ep.start(me.peer(), Message::new(2, LARGE));
    me.meet();
    if me.sends() {
        ep.close();
        ep.close();
        assert!(receive.wait(patience()).is_err() && send.wait(patience()).is_err());
        assert_fails(ep.send(1, 1, &[0u8][..], patience()), ErrorKind::Closed);
        assert_fails(ep.progress(), ErrorKind::Closed);
        return assert_untouched(&receive.into_buffer());
    }
    let mut wildcard = ep.post(ANY_SOURCE, 3, 8);
    assert_lost(receive.wait(patience()), 0);
    assert_lost(send.wait(patience()), 0);
    assert_fails(ep.barrier(patience()), ErrorKind::PeerLost);
    assert_eq!(next_departure(&ep), (0, PeerEventKind::Closed));
    // Leaving on purpose is no loss.
    assert_fails(wildcard.wait(BRIEF), ErrorKind::Timeout);
}

fn killed_peer_fails_alone(me: &Member) {
    let ep = join_and_greet(me);
    if me.rank == 2 {
        ep.barrier(patience()).unwrap();
        me.meet();
        me.die();
    }
    let (friend, large) = (1 - me.rank, Message::new(5, LARGE));
    let mut receive = ep.post(2, 1, 8);
    let mut sends = [ep.start(2, large), ep.issend(2, 1, &[1u8][..]).unwrap()];
    let [mut first_wildcard, second_wildcard] = [(); 2].map(|_| ep.post(ANY_SOURCE, 7, 8));
    let (from_friend, to_friend) = (ep.post(friend, 6, 8), ep.start(friend, large));
    ep.barrier(patience()).unwrap();
    me.meet();

    assert_lost(receive.wait(patience()), 2);
    sends.iter_mut().for_each(|send| assert_lost(send.wait(patience()), 2));
    assert_lost(first_wildcard.wait(patience()), 2);
    assert_eq!(next_departure(&ep), (2, PeerEventKind::Lost));
    assert!(ep.try_peer_event().unwrap().is_none());

    assert_fails(ep.send(2, 1, &[0u8][..], patience()), ErrorKind::PeerLost);
    assert_fails(ep.try_send(2, 1, &[0u8][..]), ErrorKind::PeerLost);
    assert_lost(ep.recv(2, ANY_TAG, &mut [0u8][..], patience()), 2);
    assert_lost(ep.probe(2, ANY_TAG, patience()), 2);
    assert_fails(ep.barrier(patience()), ErrorKind::PeerLost);
    assert_fails(ep.recv(ANY_SOURCE, 8, &mut [0u8][..], BRIEF), ErrorKind::Timeout);

    me.tell(&format!("checked-{}", me.rank), "");
    me.hear_progressing(&ep, &format!("checked-{friend}"));
    ep.get(friend, large);
    ep.put(friend, Message::new(6, 8));
    ep.put(friend, Message::new(7, 8));
    Message::new(6, 8).arrives(friend, from_friend);
    Message::new(7, 8).arrives(friend, second_wildcard);
    ep.finish([to_friend]);
}

fn killed_peer_wakes_a_wildcard(me: &Member) {
    let ep = join_and_greet(me);
    if me.sends() {
        compute(50);
        me.die();
    }
    assert_lost(ep.recv(ANY_SOURCE, ANY_TAG, &mut [0u8][..], spinwire::FOREVER), 0);
    assert_fails(ep.recv(ANY_SOURCE, ANY_TAG, &mut [0u8][..], BRIEF), ErrorKind::Timeout);
}

/// Rank 0 names the dead rank. Rank 1 waits for anybody, and over a network has no link to it.
fn killed_before_any_link(me: &Member) {
    let (ep, message) = (me.join(), Message::new(1, 8));
    me.meet();
    match me.rank {
        0 => {
            assert_fails(ep.ssend(2, 1, message.bytes(), patience()), ErrorKind::PeerLost);
            me.hear("reported");
            ep.put(1, message);
            me.prove(&ep, 1);
        }
        1 => {
            assert_lost(ep.recv(ANY_SOURCE, ANY_TAG, &mut [0u8][..], patience()), 2);
            me.tell("reported", "");
            ep.get_by(ANY_SOURCE, ANY_TAG, 0, message);
            me.prove(&ep, 0);
        }
        _ => {
            let send = ep.start(2, message);
            ep.get(2, message);
            ep.finish([send]);
            me.prove(&ep, 2);
            me.die();
        }
    }
}

/// The payloads died with their sender, so neither a claim nor a receive can succeed.
fn killed_with_a_message_announced(me: &Member) {
    let (ep, large) = (join_and_greet(me), Message::new(1, LARGE));
    if me.sends() {
        let _sends = [ep.start(1, large), ep.start(1, Message::new(2, LARGE))];
        me.hear_progressing(&ep, "claimed");
        me.die();
    }
    ep.probe(0, 2, patience()).unwrap();
    let claim = ep.claim(0, 1, patience()).unwrap();
    me.tell("claimed", "");
    assert_eq!(next_departure(&ep), (0, PeerEventKind::Lost));
    assert_lost(claim.recv(&mut large.buffer()[..]), 0);
    assert_lost(ep.recv(0, 2, &mut large.buffer()[..], patience()), 0);
}
