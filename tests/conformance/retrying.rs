//! A receive with a short timeout, tried again and again, gets a long message.

use std::time::Duration;

use spinwire::{Endpoint, ErrorKind};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| Case::job(format!("retrying::{name}"), 2, body);
    vec![
        case("with_one_buffer", |me, ep| retry(me, ep, |_, _| {})),
        case("with_other_calls_between", |me, ep| retry(me, ep, |ep, _| _ = ep.progress())),
        case("with_a_new_buffer_each_time", |me, ep| {
            retry(me, ep, |_, buffer| *buffer = vec![0; buffer.len()])
        }),
        case("with_a_byte_changed_each_time", |me, ep| {
            retry(me, ep, |_, buffer| buffer[5000] = !0)
        }),
        case("cancelled_sends_free_their_requests", cancelled_sends).set("requests", REQUESTS),
    ]
}

/// Over shared memory a pull of this has several parts.
fn length() -> usize {
    if slowdown() > 1 { 2 << 20 } else { 40 << 20 }
}

fn retry(me: &Member, ep: &Endpoint, between: fn(&Endpoint, &mut Vec<u64>)) {
    for (tag, timeout) in [(1, Duration::ZERO), (2, Duration::from_micros(300))] {
        let words = Vec::from_iter((0..length() as u64 / 8).map(|index| index * 0x1_0001 + tag));
        if me.sends() {
            ep.send(1, tag, &words, patience()).unwrap();
            continue;
        }
        let mut buffer = vec![0u64; words.len()];
        let status =
            me.until("the message", || match ep.recv(0, tag, &mut buffer, Some(timeout)) {
                Err(error) if error.kind() == ErrorKind::Timeout => {
                    between(ep, &mut buffer);
                    None
                }
                result => Some(result.unwrap()),
            });
        assert!(status.len == length() && buffer == words, "the bytes are wrong");
    }
}

/// More announcements than a ring holds.
const REQUESTS: usize = 1500;

fn cancelled_sends(me: &Member, ep: &Endpoint) {
    let (large, after) = (Message::new(1, LARGE), Message::new(1, 24));
    me.meet();
    if me.sends() {
        let mut sends = Vec::from_iter((0..REQUESTS).map(|_| ep.start(1, large)));
        (0..100).for_each(|_| _ = ep.progress());
        for mut send in sends.drain(..) {
            assert!(send.cancel().unwrap());
            assert_fails(send.wait(patience()), ErrorKind::Cancelled);
        }
        drop(Vec::from_iter((0..REQUESTS).map(|_| ep.post(1, 9, 0))));
        me.tell("cancelled", "");
        ep.put(1, Message::new(2, 0));
        ep.put(1, after);
    } else {
        me.hear("cancelled");
        ep.get(0, Message::new(2, 0));
        ep.get(0, after);
    }
}
