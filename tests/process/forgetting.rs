//! Safe code stays sound when it forgets a request, or unwinds past one.

use std::hint::black_box;
use std::mem::forget;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use spinwire::Endpoint;
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| Case::job(format!("forgetting::{name}"), 2, body).also_alone();
    vec![
        case("owned_requests", owned_requests),
        case("scoped_receive", |me, ep| scoped_receive(me, ep, false)),
        case("scoped_receive_in_a_panic", |me, ep| scoped_receive(me, ep, true)),
        case("scoped_send", scoped_send),
        Case::processes("forgetting::before_closing", 2, before_closing),
    ]
}

/// Had a forgotten request's buffer been freed, the next ones of its size would take its place.
fn owned_requests(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    for len in [100, 50_000, LARGE] {
        let (to_forgotten, from_forgotten) = (Message::new(1, len), Message::new(2, len));
        forget(ep.irecv(peer, 1, vec![0u8; len]).unwrap());
        forget(ep.issend(peer, 2, from_forgotten.bytes().to_vec()).unwrap());
        let neighbours = black_box(vec![vec![UNTOUCHED; len]; 4]);
        ep.barrier(patience()).unwrap();
        ep.ssend(peer, 1, to_forgotten.bytes(), patience()).unwrap();
        ep.get(peer, from_forgotten);
        ep.barrier(patience()).unwrap();
        black_box(neighbours).iter().for_each(|neighbour| assert_untouched(neighbour));
    }
}

fn scoped_receive(me: &Member, ep: &Endpoint, panics: bool) {
    let peer = me.peer();
    for message in [Message::new(1, 100), Message::new(1, LARGE)] {
        let mut buffer = message.buffer();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            ep.scope(|scope| {
                forget(scope.irecv(peer, 1, &mut buffer[..]).unwrap());
                if panics {
                    resume_unwind(Box::new(()));
                }
            })
        }));
        assert_eq!(outcome.is_err(), panics);
        ep.barrier(patience()).unwrap();
        let send = ep.start(peer, message);
        ep.get(peer, message);
        ep.finish([send]);
        assert_untouched(black_box(&buffer));
    }
}

/// The peer gets the bytes as they were inside the scope, or nothing.
fn scoped_send(me: &Member, ep: &Endpoint) {
    let (peer, large, after) = (me.peer(), Message::new(1, LARGE), Message::new(1, 8));
    for receive_first in [false, true] {
        let post = || ep.post(peer, 1, LARGE);
        let early = (me.receives() && receive_first).then(post);
        ep.barrier(patience()).unwrap();
        let mut buffer = large.bytes().to_vec();
        if me.sends() {
            ep.scope(|scope| forget(scope.isend(peer, 1, &buffer[..]).unwrap()));
            black_box(&mut buffer).fill(0);
            ep.put(peer, after);
        }
        ep.barrier(patience()).unwrap();
        if me.receives() {
            let mut receive = early.unwrap_or_else(post);
            match receive.wait(patience()).unwrap().len {
                LARGE => {
                    large.arrives(peer, receive);
                    ep.get(peer, after);
                }
                _ => after.check(peer, receive.wait(None).unwrap(), &receive.into_buffer()),
            }
        }
    }
}

/// Dropping the endpoint neither waits for what was forgotten, nor leaves the peer waiting.
fn before_closing(me: &Member) {
    let ep = me.join();
    if me.sends() {
        ep.put(1, Message::new(1, 8));
        me.prove(&ep, 1);
        forget(ep.post(1, 2, LARGE));
        forget(ep.claim(1, 3, patience()).unwrap());
        return;
    }
    ep.get(0, Message::new(1, 8));
    me.prove(&ep, 0);
    let result = ep.send(0, 3, Message::new(3, LARGE).bytes(), patience());
    assert_fails(result, spinwire::ErrorKind::PeerLost);
}
