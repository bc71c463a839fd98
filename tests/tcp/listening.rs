//! Where an endpoint listens, and servers that are reached by host and port.

use spinwire::{Address, ErrorKind, PeerEventKind};
use spinwire_tests::*;

use crate::*;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| processes(&format!("listening::{name}"), 2, body);
    vec![
        case("only_where_and_when_needed", only_where_and_when_needed).set("transports", "shm,tcp"),
        case("bad_settings_are_explained", bad_settings_are_explained),
        case("server_restarts_on_its_port", server_restarts_on_its_port),
        case("one_server_has_one_rank", one_server_has_one_rank),
    ]
}

fn listeners() -> Vec<String> {
    let lines = shell("ss -Hltn");
    let mut found: Vec<_> =
        lines.lines().map(|line| line.split_whitespace().nth(3).unwrap().to_owned()).collect();
    found.sort();
    found
}

fn exchange(me: &Member) {
    let ep = if me.rank == 0 { open_server() } else { me.standalone() };
    me.meet();
    _ = if me.rank == 0 { serve(me, &ep) } else { visit(me, &ep, &server_address()).0 };
}

fn only_where_and_when_needed(me: &Member) {
    let job = me.join();
    job.address().unwrap();
    assert!(matches!(&listeners()[..], [only] if only.starts_with("127.0.0.1:")));
    drop(job);

    let local = open(&[("transports", "shm"), ("port", "7000")]).unwrap();
    local.address().unwrap();
    let ep = me.standalone();
    assert_eq!(listeners(), [""; 0]);
    assert_eq!(ep.address().unwrap(), ep.address().unwrap());
    assert!(matches!(&listeners()[..], [only] if only.starts_with("*:")));
    drop(ep);

    let pinned = |interface| open(&[("interface", interface), ("port", "7001-7009")]).unwrap();
    let _two = [pinned("10.77.0.0/16"), pinned("ETH0")];
    let host = me.rank + 1;
    let (v4, v6) = (format!("10.77.0.{host}"), format!("[fd77::{host}]"));
    assert_eq!(listeners(), [format!("{v4}:7001"), format!("{v4}:7002"), format!("{v6}:7002")]);
    exchange(me);
}

fn bad_settings_are_explained(me: &Member) {
    let nowhere = open(&[("interface", "ib7")]).unwrap();
    let error = assert_fails(nowhere.address(), ErrorKind::Settings);
    assert_says(error, &["`interface`", "ib7", "eth0 (10.77.0."]);

    let first = open(&[("port", "7001"), ("key", KEY)]).unwrap();
    let error = assert_fails(open(&[("port", "7001")]).map(drop), ErrorKind::System);
    assert_says(error, &["`port`", "7001", "in use", "a range"]);
    let itself = Address::from_host("127.0.0.1:7001", KEY).unwrap();
    assert_says(first.connect(&itself, patience()).unwrap_err(), &["this very endpoint"]);

    for (host, key) in [("10.77.0.1", KEY), ("10.77.0.1:0", KEY), (SERVER, "horse"), (KEY, KEY)] {
        let error = assert_fails(Address::from_host(host, key), ErrorKind::InvalidArgument);
        assert!(!error.to_string().contains("horse"), "{error}");
    }
    exchange(me);
}

/// The server closes first, so its end of each connection outlives it in the kernel.
fn server_restarts_on_its_port(me: &Member) {
    let client = me.standalone();
    for host in [SERVER, " [fd77::1]:7000\r\n", SERVER] {
        if me.rank == 0 {
            let ep = open_server();
            me.meet();
            serve(me, &ep);
        } else {
            me.meet();
            let address = Address::from_host(host, KEY).unwrap().to_string().parse().unwrap();
            let (server, explanation) = visit(me, &client, &address);
            assert_says(explanation, &[host.trim()]);
            for kind in [PeerEventKind::Connected, PeerEventKind::Closed] {
                let event = client.peer_event(patience()).unwrap();
                assert_eq!((event.rank, event.kind), (server, kind));
            }
        }
        me.meet();
    }
    let error = assert_fails(client.connect(&server_address(), patience()), ErrorKind::PeerLost);
    assert_says(error, &[SERVER, "nothing listens there"]);
}

fn one_server_has_one_rank(me: &Member) {
    if me.rank == 0 {
        let ep = open_server();
        me.tell("address", ep.address().unwrap());
        serve(me, &ep);
        me.hear_progressing(&ep, "done");
    } else {
        let (ep, full) = (me.standalone(), me.hear("address").parse().unwrap());
        let (server, _) = visit(me, &ep, &server_address());
        let other_name = Address::from_host("[fd77::1]:7000", KEY).unwrap();
        for address in [server_address(), full] {
            assert_eq!(ep.connect(&address, patience()).unwrap(), server);
        }
        assert_says(ep.connect(&other_name, patience()).unwrap_err(), &["already has a link"]);
        me.tell("done", "");
    }
}
