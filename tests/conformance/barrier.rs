//! Nobody leaves a barrier before everybody has entered it.

use std::time::Duration;

use spinwire::{ANY_SOURCE, ANY_TAG, Endpoint, ErrorKind};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let sized = |ranks| Case::job(format!("barrier::of_{ranks}"), ranks, holds_everyone).unlinked();
    vec![
        sized(1).also_alone(),
        sized(2),
        sized(3),
        sized(5),
        Case::job("barrier::resumes_after_a_timeout", 3, resumes_after_a_timeout),
        Case::job("barrier::passes_a_backlog", 2, passes_a_backlog).pools(0, 0).set("requests", 50),
    ]
}

fn holds_everyone(me: &Member, ep: &Endpoint) {
    let mut wildcard = ep.post(ANY_SOURCE, ANY_TAG, 8);
    for round in 0..2 * me.size {
        if round % me.size == me.rank {
            compute(3);
        }
        me.tell(&format!("entered-{round}-{}", me.rank), "");
        ep.barrier(patience()).unwrap();
        for rank in me.others() {
            assert!(me.heard(&format!("entered-{round}-{rank}")).is_some(), "{rank} was not in");
        }
    }
    for _ in 0..scaled(300) {
        ep.barrier(patience()).unwrap();
    }
    assert!(wildcard.test().unwrap().is_none(), "a wildcard matched the barrier's traffic");
    ep.barrier(patience()).unwrap();
    ep.put((me.rank + 1) % me.size, Message::new(1, 8));
    Message::new(1, 8).arrives((me.rank + me.size - 1) % me.size, wildcard);
}

fn resumes_after_a_timeout(me: &Member, ep: &Endpoint) {
    for _ in (0..3).filter(|_| me.rank != 2) {
        assert_fails(ep.barrier(Some(Duration::from_millis(2))), ErrorKind::Timeout);
    }
    me.meet();
    ep.barrier(patience()).unwrap();
    // Had the retries counted as barriers, the next ones would not hold.
    holds_everyone(me, ep);
}

/// It needs neither a request nor room at the peer.
fn passes_a_backlog(me: &Member, ep: &Endpoint) {
    let messages = (0..50).map(|number| Message::mixed(1, number));
    let sends: Vec<_> =
        messages.clone().filter(|_| me.sends()).map(|message| ep.start(1, message)).collect();
    ep.barrier(patience()).unwrap();
    messages.filter(|_| me.receives()).for_each(|message| ep.get(0, message));
    ep.finish(sends);
}
