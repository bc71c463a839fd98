//! Legal programs finish, however small the pools.

use spinwire::{ANY_SOURCE, ANY_TAG, Endpoint};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (room, messages, bytes) in [("no", 0, 0), ("one_place_of", 1, 1), ("little", 16, 4096)] {
        let case = |name: &str, ranks, body| {
            Case::job(format!("overload::{name}_with_{room}_room"), ranks, body)
                .pools(messages, bytes)
        };
        cases.extend([
            case("mutual_flood", 2, mutual_flood).set("requests", 2),
            case("mutual_bursts", 2, |me, ep| mutual_bursts(me, ep, crowd(200))).also_alone(),
            case("last_is_wanted_first", 2, |me, ep| last_is_wanted_first(me, ep, crowd(300)))
                .also_alone(),
            case("flood_spares_others", 3, flood_spares_others),
        ]);
    }
    cases.extend([
        Case::job("overload::mutual_bursts", 2, |me, ep| mutual_bursts(me, ep, 200)),
        Case::job("overload::last_is_wanted_first", 2, |me, ep| {
            last_is_wanted_first(me, ep, 20_000)
        })
        .set("requests", 20_100),
    ]);
    cases
}

/// More than any small pool holds. Without room, frames grow with the square of this.
fn crowd(count: usize) -> usize {
    scaled(count).max(40)
}

/// Each end keeps one send and one receive open, and nothing more fits.
fn mutual_flood(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    for message in (0..scaled(1000)).map(|number| Message::mixed(1, number)) {
        let send = ep.start(peer, message);
        ep.get(peer, message);
        ep.finish([send]);
    }
}

/// Both ends start far more than the other can hold, then receive it in a random order.
fn mutual_bursts(me: &Member, ep: &Endpoint, count: usize) {
    let (peer, mut random) = (me.peer(), fastrand::Rng::with_seed(me.rank.into()));
    for round in 0..scaled(3) {
        let message = |tag: usize| Message::mixed(tag as u64, round + tag);
        let sends: Vec<_> = (0..count).map(|tag| ep.start(peer, message(tag))).collect();
        let mut tags = Vec::from_iter(0..count);
        random.shuffle(&mut tags);
        for tag in tags {
            let source = if random.bool() { peer } else { ANY_SOURCE };
            ep.get_by(source, tag as u64, peer, message(tag));
        }
        ep.finish(sends);
    }
}

/// More sends with one tag than the receiver has room for, then the one that it waits for.
fn last_is_wanted_first(me: &Member, ep: &Endpoint, count: usize) {
    let (peer, last) = (me.peer(), Message::new(2, 100));
    let first = (0..count).map(|number| Message::new(1, number % 90).numbered(number));
    let mut sends = Vec::new();
    if me.sends() {
        sends.extend(first.clone().chain([last]).map(|message| ep.start(peer, message)));
    }
    if me.receives() {
        ep.get(peer, last);
        let counters = ep.peer_counters(peer).unwrap();
        assert!(counters.peer_starved > 0 && counters.replays > 0, "room never ran out");
        first.for_each(|message| ep.get_by(ANY_SOURCE, ANY_TAG, peer, message));
    }
    ep.finish(sends);
}

/// Rank 1 fills rank 0's pools, and rank 2 is still heard.
fn flood_spares_others(me: &Member, ep: &Endpoint) {
    let flood = (0..crowd(200)).map(|number| Message::new(1, 200).numbered(number));
    let talk = (0..scaled(50)).map(|number| Message::mixed(2, number));
    let sends: Vec<_> =
        flood.clone().filter(|_| me.rank == 1).map(|message| ep.start(0, message)).collect();
    ep.barrier(patience()).unwrap();
    match me.rank {
        0 => {
            talk.for_each(|message| ep.get_by(ANY_SOURCE, 2, 2, message));
            flood.for_each(|message| ep.get(1, message));
        }
        1 => {
            ep.finish(sends);
            assert!(ep.peer_counters(0).unwrap().sends_starved > 0, "room never ran out");
        }
        _ => talk.for_each(|message| ep.put(0, message)),
    }
}
