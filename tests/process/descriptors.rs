//! A link takes one descriptor, and a shortage that passes loses no peer.

use std::fs::File;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use spinwire::ErrorKind;
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, ranks, body| {
        Case::processes(format!("descriptors::{name}"), ranks, body).only(crate::is_unforced)
    };
    vec![
        case("an_all_to_all_needs_one_for_each_peer", 40, all_to_all),
        // Without privileges, the limit also counts all of a user's descriptors in transit.
        case("those_in_transit_are_waited_for", 40, all_to_all)
            .wrapped_in(&["unshare", "--user", "--map-root-user"])
            .only(|profile| profile.name == "shm"),
        case("a_passing_shortage_at_the_dialer", 2, |me| passing_shortage(me, 0)),
        case("a_passing_shortage_at_the_listener", 2, |me| passing_shortage(me, 1)),
    ]
}

fn limit_descriptors(limit: u32) {
    let limit = Rlimit { current: Some(limit.into()), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();
}

/// Every pair dials both ways before either end accepts.
fn all_to_all(me: &Member) {
    limit_descriptors(me.size + 20);
    let (ep, message) = (me.join(), Message::new(1, 8));
    me.meet();
    let receives = Vec::from_iter(me.others().map(|peer| (peer, ep.post(peer, 1, 8))));
    let sends = Vec::from_iter(me.others().map(|peer| ep.start(peer, message)));
    ep.progress().unwrap();
    compute(300);
    receives.into_iter().for_each(|(peer, receive)| message.arrives(peer, receive));
    ep.finish(sends);
    me.others().for_each(|peer| me.prove(&ep, peer));
    ep.barrier(patience()).unwrap();
}

/// The program itself holds every descriptor for a while.
fn passing_shortage(me: &Member, short: u32) {
    limit_descriptors(100);
    let (ep, message) = (me.standalone(), Message::new(1, 8));
    me.tell(&format!("address-{}", me.rank), ep.address().unwrap());
    let address = me.hear("address-1").parse().unwrap();
    me.meet();
    let holds = || File::open("/dev/null").ok().filter(|_| me.rank == short);
    let files = Vec::from_iter(std::iter::from_fn(holds));
    compute(100);
    let brief = Some(Duration::from_millis(300));
    if me.sends() {
        let early = ep.connect(&address, brief);
        assert!(
            early.as_ref().map_or_else(|error| error.kind() == ErrorKind::Timeout, |_| short == 1),
            "{early:?}"
        );
        drop(files);
        ep.put(ep.connect(&address, patience()).unwrap(), message);
    } else {
        _ = ep.peer_event(brief);
        drop(files);
        ep.get_by(spinwire::ANY_SOURCE, 1, 1, message);
    }
    me.prove(&ep, 1);
}
