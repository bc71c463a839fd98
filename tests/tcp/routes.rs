//! Hosts with many addresses, of which some lead nowhere and some to the wrong host.

use std::net::TcpListener;

use spinwire::{Address, Endpoint, ErrorKind};
use spinwire_tests::*;

use crate::*;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, count, body| {
        processes(&format!("routes::{name}"), count, body).set("connect_timeout", "300ms")
    };
    vec![
        case("same_bridge_on_every_host", 2, same_bridge_on_every_host),
        case("silent_stranger_is_passed_over", 2, silent_stranger_is_passed_over),
        case("computing_peer_is_awaited", 2, computing_peer_is_awaited),
    ]
}

/// The address of rank 0's endpoint.
fn share_address(me: &Member, ep: &Endpoint) -> Address {
    if me.rank == 0 {
        me.tell("address", ep.address().unwrap());
    }
    me.hear("address").parse().unwrap()
}

/// Both hosts listen on the same port, and the server puts its worst addresses first.
fn same_bridge_on_every_host(me: &Member) {
    shell(&format!(
        "ip link add name docker0 up type bridge
        ip address add 172.17.0.1/16 dev docker0
        ip address add 10.78.0.{}/24 dev eth0",
        me.rank + 1
    ));
    let ep = open(&[("port", "7000"), ("interface", "docker0, 10.78.0.0/24, 10.77.0.0/24")]);
    let ep = ep.unwrap();
    if me.rank == 0 {
        ignore("ip daddr 10.78.0.1");
        share_address(me, &ep);
        serve(me, &ep);
        me.hear_progressing(&ep, "visited");
        ignore("ip daddr 10.77.0.1");
        me.tell("cut off", "");
        me.meet();
        return;
    }
    let address = share_address(me, &ep);
    let (_, explanation) = visit(me, &me.standalone(), &address);
    assert_says(&explanation, &["to 10.77.0.1:7000", "10.78.0.1:7000: no answer"]);
    assert!(!explanation.contains("172.17"), "{explanation}");
    me.tell("visited", "");
    me.hear("cut off");

    let error = std::thread::scope(|scope| {
        let caller = scope.spawn(|| me.standalone().connect(&address, patience()));
        me.until_progressing(&ep, "the caller", || caller.is_finished().then_some(()));
        assert_fails(caller.join().unwrap(), ErrorKind::PeerLost)
    });
    let attempts = [
        "10.78.0.1:7000: no answer",
        "10.77.0.1:7000: no answer",
        "172.17.0.1:7000: another endpoint answered",
    ];
    assert_says(error, &attempts);
    me.meet();
}

/// From the client's host, the server's first address leads to a program that never speaks.
fn silent_stranger_is_passed_over(me: &Member) {
    if me.rank == 0 {
        shell("ip address add 10.79.0.1/32 dev lo");
        let ep = open(&[("port", "7000"), ("interface", "10.79.0.1, 10.77.0.1")]).unwrap();
        share_address(me, &ep);
        serve(me, &ep);
    } else {
        shell("ip address add 10.79.0.2/24 dev lo");
        let _stranger = TcpListener::bind("10.79.0.1:7000").unwrap();
        let ep = me.standalone();
        let (_, explanation) = visit(me, &ep, &share_address(me, &ep));
        assert_says(explanation, &["to 10.77.0.1:7000", "10.79.0.1:7000: it took the call"]);
    }
}

fn computing_peer_is_awaited(me: &Member) {
    let ep = me.standalone();
    let address = share_address(me, &ep);
    if me.rank == 0 {
        // By then the client has gone round both addresses, and is trying the second again.
        compute(1500);
        serve(me, &ep);
    } else {
        assert_says(visit(me, &ep, &address).1, &["to 10.77.0.1:", "it took the call"]);
    }
}
