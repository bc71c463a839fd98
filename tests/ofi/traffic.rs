//! The provider carries the traffic. The socket could do that too, and hide a broken fabric.

use std::time::Instant;

use spinwire::{Endpoint, Rank};
use spinwire_tests::*;

use crate::{is_ofi, tally};

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| Case::job(format!("traffic::{name}"), 2, body).only(is_ofi);
    vec![
        case("frames_take_the_fabric", |me, ep| frames_take_the_fabric(ep, me.peer())),
        case("large_payloads_are_not_copied", |me, ep| {
            payloads_are_not_copied(ep, me.peer(), me.sends(), me.receives())
        }),
        case("crossing_payloads_are_not_copied", |me, ep| {
            payloads_are_not_copied(ep, me.peer(), true, true)
        }),
    ]
}

/// Both ends repeat `round` until it gives true at both, since a busy machine spoils some rounds.
fn repeat(ep: &Endpoint, peer: Rank, mut round: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let (ours, mut theirs) = ([u8::from(round())], [0u8]);
        ep.send(peer, 0, &ours[..], patience()).unwrap();
        ep.recv(peer, 0, &mut theirs[..], patience()).unwrap();
        if ours == [1] && theirs == [1] {
            return;
        }
        assert!(Some(start.elapsed()) < patience(), "{}", ep.explain(peer).unwrap());
    }
}

pub fn frames_take_the_fabric(ep: &Endpoint, peer: Rank) {
    const COUNT: usize = 20;
    repeat(ep, peer, || {
        let before = tally(ep, peer, "frames came by the fabric");
        for message in (0..COUNT).map(|number| Message::new(1, 8 << (number % 10)).numbered(number))
        {
            ep.put(peer, message);
            ep.get(peer, message);
        }
        tally(ep, peer, "frames came by the fabric") - before >= COUNT as u64 - 1
    });
}

fn payloads_are_not_copied(ep: &Endpoint, peer: Rank, sends: bool, receives: bool) {
    let message = Message::new(1, LARGE);
    repeat(ep, peer, || {
        let receive = receives.then(|| ep.post(peer, 1, LARGE));
        ep.finish(sends.then(|| ep.start(peer, message)));
        receive.into_iter().for_each(|receive| message.arrives(peer, receive));
        let is_enough = |words| tally(ep, peer, words) >= LARGE as u64;
        is_enough("went without a copy") == sends && is_enough("bytes came") == receives
    });
}
