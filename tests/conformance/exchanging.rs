//! `sendrecv`.

use std::time::Duration;

use spinwire::{ANY_SOURCE, Endpoint, ErrorKind};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, ranks, body| Case::job(format!("exchanging::{name}"), ranks, body);
    vec![
        case("around_a_ring", 3, around_a_ring).also_alone(),
        case("around_a_ring_with_no_room", 3, around_a_ring).pools(0, 0),
        case("a_failed_half_consumes_nothing", 2, a_failed_half),
    ]
}

fn around_a_ring(me: &Member, ep: &Endpoint) {
    let (next, last) = ((me.rank + 1) % ep.size(), (me.rank + ep.size() - 1) % ep.size());
    for len in [0, 8, 20_000, 1 << 20] {
        let from = |rank| Message::new(len as u64, len).numbered(rank as usize);
        let (ours, mut buffer) = (from(me.rank), from(last).buffer());
        let status =
            ep.sendrecv(next, ours.tag, ours.bytes(), last, ours.tag, &mut buffer, patience());
        from(last).check(last, status.unwrap(), &buffer);
    }
}

fn a_failed_half(me: &Member, ep: &Endpoint) {
    let (small, large) = (Message::new(1, 8), Message::new(2, 1 << 20));
    if me.receives() {
        ep.put(0, small);
        me.hear_progressing(ep, "failed");
        return ep.get(0, small);
    }
    ep.probe(1, small.tag, patience()).unwrap();
    let mut buffer = small.buffer();
    let mut exchange = |dest, source, timeout| {
        ep.sendrecv(dest, small.tag, large.bytes(), source, small.tag, &mut buffer, timeout)
    };
    assert_fails(exchange(9, ANY_SOURCE, patience()), ErrorKind::InvalidRank);
    assert_fails(exchange(1, 9, patience()), ErrorKind::InvalidRank);
    let error = assert_fails(exchange(1, 1, Some(Duration::from_millis(20))), ErrorKind::Timeout);
    assert!(error.message().contains("rank 1 to take a message"), "{error}");
    ep.get(1, small);
    me.tell("failed", "");
    ep.put(1, small);
}
