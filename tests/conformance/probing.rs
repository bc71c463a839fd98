//! Looking at a message, and setting it aside, before there is a buffer for it.

use std::time::Duration;

use spinwire::{ANY_SOURCE, ANY_TAG, Endpoint, ErrorKind};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let both = |name: &str, body| {
        let case = |name| Case::job(name, 2, body).also_alone();
        [
            case(format!("probing::{name}")),
            case(format!("probing::{name}_without_room")).pools(0, 0),
        ]
    };
    [both("probe", probe), both("claim", claim), both("discard", discard)].concat()
}

const LENGTHS: [usize; 4] = [0, 8, 5000, LARGE];

/// Runs the receiver's part against three messages of one tag, for each length.
fn with_three_messages(me: &Member, ep: &Endpoint, receive: impl Fn([Message; 3])) {
    for len in LENGTHS {
        let messages = [0, 1, 2].map(|number| Message::new(4, len + number).numbered(number));
        let sends = me.sends().then(|| messages.map(|message| ep.start(me.peer(), message)));
        if me.receives() {
            receive(messages);
            assert!(ep.try_probe(ANY_SOURCE, ANY_TAG).unwrap().is_none());
            assert!(ep.try_claim(ANY_SOURCE, ANY_TAG).unwrap().is_none());
        }
        ep.finish(sends.into_iter().flatten());
        ep.barrier(patience()).unwrap();
    }
}

fn probe(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    with_three_messages(me, ep, |messages| {
        for message in messages {
            let polled = me.until("a probe", || ep.try_probe(ANY_SOURCE, ANY_TAG).unwrap());
            message.check_status(peer, polled);
            message.check_status(peer, ep.probe(peer, 4, patience()).unwrap());
            assert_fails(ep.probe(peer, 5, Some(Duration::from_millis(1))), ErrorKind::Timeout);
            ep.get(peer, message);
        }
    });
}

fn claim(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    with_three_messages(me, ep, |[first, second, third]| {
        let early = ep.claim(ANY_SOURCE, ANY_TAG, patience()).unwrap();
        let late = me.until("a claim", || ep.try_claim(peer, 4).unwrap());
        first.check_status(peer, early.status());
        second.check_status(peer, late.status());
        ep.get(peer, third);

        let mut short = vec![0u8; second.len - 1];
        let error = assert_fails(late.recv(&mut short[..]), ErrorKind::Truncated);
        second.check(peer, error.status().unwrap(), &short);
        first.arrives(peer, early.irecv(first.buffer()).unwrap());
    });
}

fn discard(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    with_three_messages(me, ep, |[first, second, third]| {
        first.check_status(peer, ep.claim(peer, 4, patience()).unwrap().status());
        let kept = ep.claim(peer, 4, patience()).unwrap();
        third.check_status(peer, ep.claim(peer, 4, patience()).unwrap().status());
        let mut buffer = second.buffer();
        let status = kept.recv(&mut buffer[..]).unwrap();
        second.check(peer, status, &buffer);
    });
}
