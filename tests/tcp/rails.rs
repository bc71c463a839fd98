//! Hosts that are joined by two networks.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use spinwire::Endpoint;
use spinwire_tests::*;

use crate::*;

const HUGE: Message = Message::new(1, 5 << 20);

pub fn cases() -> Vec<Case> {
    let on_two = |case: Case| {
        let hosts = concat!(env!("CARGO_MANIFEST_DIR"), "/hosts");
        let case = case.wrapped_in(&["env", "SECOND_LAN=1", hosts, "2"]);
        case.set("interface", "10.77.0.0/24,10.79.0.0/24").set("rails", 2)
    };
    let job = |name: &str, body| on_two(Case::job(format!("rails::{name}"), 2, body));
    let processes = |name: &str, body| on_two(Case::processes(format!("rails::{name}"), 2, body));
    let cuts = |seed: u64| {
        let case = processes(&format!("fifty_cuts_{seed}"), fifty_cuts);
        case.set("test_seed", seed).set("retry_time", "40ms")
    };
    let mut cases = vec![
        job("each_carries_its_share", |me, ep| each_rail_carries_its_share(me, ep, received)),
        job("one_unless_asked_for", only_one).set("rails", "auto"),
        job("one_where_there_is_no_other", only_one).set("interface", "eth0"),
        job("a_peer_that_computes_keeps_them", computing).set("retry_time", "300ms"),
        processes("a_stranger_gets_none", stranger).set("port", 7000),
        processes("lost_acknowledgements_are_a_failure", lost_acknowledgements)
            .set("retry_time", "200ms"),
        processes("a_dialer_that_computes_calls_again", dialer_computes)
            .set("handshake_timeout", 1),
        processes("one_that_never_opens_delays_nothing", never_opens),
        processes("losing_the_ordered_path_loses_the_peer", ordered_path_cut)
            .set("peer_timeout", 2),
    ];
    cases.extend((0..4).map(cuts));
    cases
}

fn received() -> [u64; 2] {
    let count = |name| shell(&format!("cat /sys/class/net/{name}/statistics/rx_bytes"));
    ["eth0", "eth1"].map(|name| count(name).trim().parse().unwrap())
}

fn swap(me: &Member, ep: &Endpoint) {
    let send = ep.start(me.peer(), HUGE);
    ep.get(me.peer(), HUGE);
    ep.finish([send]);
}

fn only_one(me: &Member, ep: &Endpoint) {
    swap(me, ep);
    let text = ep.explain(me.peer()).unwrap().to_string();
    assert!(received()[1] < 10_000 && !text.contains("rail 1"), "{text}");
    let is_asked_for = std::env::var("SPINWIRE_RAILS").unwrap() == "2";
    assert_eq!(text.contains("no other interface shares a subnet"), is_asked_for, "{text}");
}

/// As a switch with too small an MTU does, which lets acknowledgements pass.
fn drop_long_packets(_: &str) {
    shell(
        "nft 'add table inet faults
        add chain inet faults in { type filter hook input priority 0; }
        add chain inet faults out { type filter hook output priority 0; }
        add rule inet faults in iif eth1 meta length gt 100 drop
        add rule inet faults out oif eth1 meta length gt 100 drop'",
    );
}

fn fifty_cuts(me: &Member) {
    let cut = |apply, heal| Cut { apply, heal, lag: Duration::ZERO };
    let bring_up = |_: &str| {
        shell(
            "ip link set eth1 up; until ip link show eth1 | grep -q 'state UP'; do sleep 0.01; done",
        );
    };
    let cuts = [
        cut(|_| ignore("iif eth1"), |_| heal()),
        cut(|_| drop(shell("ip link set eth1 down")), bring_up),
        cut(drop_long_packets, |_| heal()),
    ];
    let seed = std::env::var("SPINWIRE_TEST_SEED").unwrap().parse().unwrap();
    survives_cuts(me, seed, 50, &cuts, 3 << 20);
}

/// Each in turn stops making calls in the middle of a payload, for longer than a rail may be silent.
fn computing(me: &Member, ep: &Endpoint) {
    swap(me, ep);
    for pausing in 0..2 {
        let (send, receive) =
            (me.sends().then(|| ep.start(1, HUGE)), me.receives().then(|| ep.post(0, 1, HUGE.len)));
        for _ in 0..3 {
            me.meet();
            ep.progress().unwrap();
        }
        compute(if me.rank == pausing { 1500 } else { 0 });
        ep.finish(send);
        receive.into_iter().for_each(|receive| HUGE.arrives(0, receive));
    }
    let before = received()[1];
    swap(me, ep);
    assert!(received()[1] - before > 1 << 20, "{}", second_rail(ep, me.peer()));
    assert!(!second_rail(ep, me.peer()).contains("failed"));
}

/// It calls while the listener still awaits the real rail.
fn stranger(me: &Member) {
    let ep = &without_second_network(me);
    let call = |rail| {
        let body = format!(r#"{{"Rail":{{"place":{},"rail":{rail},"secret":[1,2]}}}}"#, me.peer());
        let mut socket = TcpStream::connect(format!("10.77.0.{}:7000", me.rank + 1)).unwrap();
        socket
            .write_all(&[b"spinwire", &[2, 0, body.len() as u8, 0][..], body.as_bytes()].concat())
            .unwrap();
        socket.set_nonblocking(true).unwrap();
        let ended = me.until_progressing(ep, "a hang-up", || socket.read(&mut [0]).ok());
        assert_eq!(ended, 0);
    };
    [0, 1, 200].into_iter().for_each(call);
    swap(me, ep);
    assert_says(second_rail(ep, me.peer()), &["still being opened"]);
    me.meet();
}

/// The socket's buffer is so small that all of it lands, and so nothing seems to be missing.
fn lost_acknowledgements(me: &Member) {
    shell("echo 4096 65536 262144 >/proc/sys/net/ipv4/tcp_wmem");
    let ep = me.join();
    let transfer = || if me.sends() { ep.put(1, HUGE) } else { ep.get(0, HUGE) };
    (0..20).for_each(|_| transfer());
    if me.sends() {
        ignore("iif eth1");
    }
    transfer();
    assert_says(second_rail(&ep, me.peer()), &["it failed"]);
    me.prove(&ep, me.peer());
    me.meet();
}

/// The rail connects while its dialer computes, for longer than the listener waits for a word.
fn dialer_computes(me: &Member) {
    let ep = me.standalone();
    let peer = if me.sends() {
        ignore("iif eth1");
        let peer = ep.connect(&me.hear("address").parse().unwrap(), patience()).unwrap();
        heal();
        compute(3500);
        peer
    } else {
        me.tell("address", ep.address().unwrap());
        ep.peer_event(patience()).unwrap().rank
    };
    let settled = || Some(second_rail(&ep, peer)).filter(|rail| !rail.contains("being opened"));
    let rail = me.until_progressing(&ep, "the rail", settled);
    assert!(!rail.contains("failed"), "{rail}");
    if me.sends() {
        ep.ssend(peer, 1, HUGE.bytes(), patience()).unwrap()
    } else {
        ep.get(peer, HUGE)
    }
    me.prove(&ep, peer);
}

fn without_second_network(me: &Member) -> Endpoint {
    ignore("iif eth1");
    me.meet();
    let ep = me.join();
    swap(me, &ep);
    me.prove(&ep, me.peer());
    ep
}

fn never_opens(me: &Member) {
    let ep = without_second_network(me);
    assert_says(second_rail(&ep, me.peer()), &["given 0 bytes", "still being opened"]);
    me.meet();
}

fn ordered_path_cut(me: &Member) {
    let ep = me.join();
    swap(me, &ep);
    me.prove(&ep, me.peer());
    me.meet();
    ignore("iif eth0");
    me.meet();
    assert_fails(ep.send(me.peer(), 1, HUGE.bytes(), patience()), spinwire::ErrorKind::PeerLost);
}
