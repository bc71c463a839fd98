//! However a program ends, its completed sends arrive, and then a failure is a loss.

use std::time::Duration;

use spinwire::{ANY_SOURCE, Endpoint, ErrorKind, PeerEventKind};
use spinwire_tests::*;

use crate::departure::{assert_lost, join_and_greet, next_departure};

pub fn cases() -> Vec<Case> {
    let case =
        |name: &str, body| Case::processes(format!("failing::{name}"), 2, body).with_deaths();
    vec![
        case("abort", |me| is_a_loss(me, |ep| ep.abort().unwrap())),
        case("panic", |me| is_a_loss(me, unwind_through)),
        // A device's queues end with their process.
        case("exit_without_closing", |me| is_a_loss(me, |_ep| std::process::exit(1)))
            .only(|profile| profile.transport != "verbs"),
        case("status_after_closing", |me| {
            is_a_loss(me, |ep| {
                ep.close();
                std::process::exit(1)
            })
        }),
        case("success_is_no_loss", success_is_no_loss),
    ]
}

/// Rank 0 fills the link and leaves, while rank 1 computes. Rank 1 then speaks first, which would
/// draw a reset from a socket that had been closed too soon.
fn receive_late(me: &Member, leave: fn(Endpoint)) -> Option<Endpoint> {
    let ep = join_and_greet(me);
    me.meet();
    let message = |number| Message::new(1, 8000).numbered(number);
    if me.sends() {
        // Not every link holds all of them, so the receiver is told how many are complete.
        let is_sent = |&number: &usize| {
            let mut send = ep.start(1, message(number));
            send.wait(Some(Duration::from_millis(200))).is_ok()
        };
        let count = (0..30).take_while(is_sent).count();
        me.tell("sent", count);
        me.pass();
        leave(ep);
        return None;
    }
    let count = me.hear("sent").parse().unwrap();
    assert!(count > 0);
    compute(300);
    _ = ep.try_send(0, 2, &[0u8][..]);
    (0..count).for_each(|number| ep.get_by(ANY_SOURCE, 1, 0, message(number)));
    Some(ep)
}

fn is_a_loss(me: &Member, fail: fn(Endpoint)) {
    let Some(ep) = receive_late(me, fail) else {
        // Only its own word can tell the peer now, since the process ends in success.
        return drop(me.hear("reported"));
    };
    assert_lost(ep.recv(ANY_SOURCE, 3, &mut [0u8][..], patience()), 0);
    me.until("the event", || (next_departure(&ep) == (0, PeerEventKind::Lost)).then_some(()));
    me.tell("reported", "");
}

fn success_is_no_loss(me: &Member) {
    let Some(ep) = receive_late(me, drop) else { return };
    assert_eq!(next_departure(&ep), (0, PeerEventKind::Closed));
    let wait = Some(Duration::from_millis(200));
    assert_fails(ep.recv(ANY_SOURCE, 3, &mut [0u8][..], wait), ErrorKind::Timeout);
}
