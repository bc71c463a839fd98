//! Endpoints that meet by address, without a job.

use std::time::Duration;

use spinwire::{ANY_SOURCE, Address, Config, Endpoint, ErrorKind, PeerEventKind, Rank};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, ranks, body| Case::processes(format!("guests::{name}"), ranks, body);
    vec![
        case("server_outlives_its_clients", 4, server_outlives_its_clients).with_deaths(),
        case("places_are_reused", 2, places_are_reused).set("guests", 2),
        case("server_disconnects", 2, server_disconnects),
        case("both_connect_at_once", 2, both_connect_at_once),
        case("address_of_a_closed_endpoint", 2, address_of_a_closed_endpoint),
        case("a_failed_connect_leaves_no_trace", 2, failed_connect_leaves_no_trace),
        case("a_failed_connect_spares_the_last_guest", 2, failed_connect_spares_the_last_guest)
            .set("guests", 1),
        // Each client is an endpoint, and a fabric's context is too dear for that many.
        case("the_200th_is_buffered_like_the_first", 2, idle_guests_hold_no_credit)
            .only(|profile| ["shm", "tcp"].contains(&&*profile.name)),
    ]
}

const REQUEST: Message = Message::new(1, 100);
const REPLY: Message = Message::new(2, LARGE);

fn serve(me: &Member) -> Endpoint {
    let ep = me.standalone();
    assert_eq!((ep.rank(), ep.size()), (0, 1));
    me.tell(&format!("address-{}", me.rank), ep.address().unwrap());
    ep
}

fn address_of(me: &Member, process: Rank) -> Address {
    me.hear(&format!("address-{process}")).parse().unwrap()
}

#[track_caller]
fn next_event(ep: &Endpoint) -> (Rank, PeerEventKind) {
    let event = ep.peer_event(patience()).unwrap();
    (event.rank, event.kind)
}

/// Connects to process 0, and is served once.
#[track_caller]
fn visit(me: &Member, ep: &Endpoint) -> Rank {
    let server = ep.connect(&address_of(me, 0), patience()).unwrap();
    ep.put(server, REQUEST);
    me.prove(ep, server);
    ep.get(server, REPLY);
    server
}

/// Serves the next client once.
#[track_caller]
fn welcome(me: &Member, ep: &Endpoint) -> Rank {
    let (client, kind) = next_event(ep);
    assert_eq!(kind, PeerEventKind::Connected);
    ep.get_by(ANY_SOURCE, REQUEST.tag, client, REQUEST);
    me.prove(ep, client);
    ep.put(client, REPLY);
    client
}

/// One client disconnects, one is killed and one closes.
fn server_outlives_its_clients(me: &Member) {
    use PeerEventKind::{Closed, Lost};
    if me.rank == 0 {
        let ep = serve(me);
        for (process, how) in [(1, Closed), (2, Lost), (3, Closed)] {
            me.tell(&format!("turn-{process}"), "");
            let client = welcome(me, &ep);
            me.tell(&format!("served-{process}"), "");
            assert_eq!(next_event(&ep), (client, how));
            assert_fails(ep.send(client, 1, &[0u8][..], patience()), ErrorKind::PeerLost);
            if how == Lost {
                let result = ep.recv(ANY_SOURCE, 1, &mut [0u8][..], patience());
                let status = assert_fails(result, ErrorKind::PeerLost).status();
                assert_eq!(status.unwrap().source, client);
            }
        }
        return;
    }
    me.hear(&format!("turn-{}", me.rank));
    let ep = me.standalone();
    let server = visit(me, &ep);
    me.hear(&format!("served-{}", me.rank));
    match me.rank {
        1 => {
            ep.disconnect(server).unwrap();
            assert_fails(ep.send(server, 1, &[0u8][..], patience()), ErrorKind::PeerLost);
            me.hear_progressing(&ep, "turn-2");
        }
        2 => me.die(),
        _ => ep.close(),
    }
}

/// Far more visits than places. An old rank never comes to mean a new peer.
fn places_are_reused(me: &Member) {
    let (ep, mut ranks) = (serve(me), Vec::new());
    for round in 0..10 {
        let peer = if me.rank == 0 { welcome(me, &ep) } else { visit(me, &ep) };
        assert!(!ranks.contains(&peer), "rank {peer} was given out twice");
        for &old in &ranks {
            assert_fails(ep.send(old, 1, &[0u8][..], patience()), ErrorKind::PeerLost);
        }
        ranks.push(peer);
        if me.rank == 0 {
            assert_eq!(next_event(&ep), (peer, PeerEventKind::Closed));
            me.tell(&format!("left-{round}"), "");
        } else {
            ep.disconnect(peer).unwrap();
            me.hear_progressing(&ep, &format!("left-{round}"));
        }
    }
    assert_eq!(ep.counters().unwrap().messages_sent, 10, "past peers count too");
}

fn server_disconnects(me: &Member) {
    let (ep, farewell) = (serve(me), Message::new(3, 500));
    if me.rank == 0 {
        let client = welcome(me, &ep);
        ep.put(client, farewell);
        ep.disconnect(client).unwrap();
        me.hear_progressing(&ep, "noticed");
    } else {
        let server = visit(me, &ep);
        assert_fails(ep.recv(server, 4, &mut [0u8][..], patience()), ErrorKind::PeerLost);
        ep.get(server, farewell);
        me.tell("noticed", "");
    }
}

fn both_connect_at_once(me: &Member) {
    let ep = serve(me);
    let address = Address::from_bytes(&address_of(me, me.peer()).to_bytes()).unwrap();
    me.meet();
    let peer = ep.connect(&address, patience()).unwrap();
    assert_eq!(ep.connect(&address, patience()).unwrap(), peer, "one endpoint has one rank");
    let messages = (0..30).map(|number| Message::mixed(1, number));
    let sends: Vec<_> = messages.clone().map(|message| ep.start(peer, message)).collect();
    messages.for_each(|message| ep.get(peer, message));
    ep.finish(sends);
    me.prove(&ep, peer);
    me.tell(&format!("done-{}", me.rank), "");
    me.hear_progressing(&ep, &format!("done-{}", me.peer()));
}

fn address_of_a_closed_endpoint(me: &Member) {
    let ep = serve(me);
    if me.rank == 0 {
        welcome(me, &ep);
        ep.close();
        me.meet();
    } else {
        visit(me, &ep);
        drop(ep);
        me.meet();
        assert_fails(me.standalone().connect(&address_of(me, 0), patience()), ErrorKind::PeerLost);
    }
}

fn failed_connect_leaves_no_trace(me: &Member) {
    if me.rank == 0 {
        let ep = serve(me);
        welcome(me, &ep);
        return;
    }
    let (ep, gone) = (me.standalone(), me.standalone().address().unwrap());
    for _ in 0..300 {
        assert_fails(ep.connect(&gone, patience()), ErrorKind::PeerLost);
    }
    assert_fails(ep.recv(ANY_SOURCE, 1, &mut [0u8][..], Some(Duration::ZERO)), ErrorKind::Timeout);
    assert_eq!(ep.try_peer_event().unwrap(), None);
    assert_fails(ep.explain(1), ErrorKind::InvalidRank);
    assert_eq!(visit(me, &ep), 1);
}

/// The attempt takes the place of a guest that has closed, and whose message is still stored.
fn failed_connect_spares_the_last_guest(me: &Member) {
    let ep = serve(me);
    if me.rank == 1 {
        return ep.put(visit(me, &ep), REQUEST);
    }
    welcome(me, &ep);
    let gone = me.standalone().address().unwrap();
    while ep.peer_event(patience()).unwrap().kind != PeerEventKind::Closed {}
    assert_fails(ep.connect(&gone, patience()), ErrorKind::PeerLost);
    ep.get(1, REQUEST);
}

/// Each client sends a burst that is received at once, and then makes no further call.
fn idle_guests_hold_no_credit(me: &Member) {
    const CLIENTS: usize = 200;
    const BURST: usize = 300;
    let (small, unawaited) = (Message::new(1, 8), [8, 8000, 8000].map(|len| Message::new(2, len)));
    if me.rank == 0 {
        let ep = serve(me);
        for client in 1..=CLIENTS as Rank {
            (0..BURST).for_each(|_| ep.get_by(ANY_SOURCE, small.tag, client, small));
            ep.get(client, Message::new(3, 0));
            unawaited.iter().for_each(|&message| ep.get(client, message));
            me.prove(&ep, client);
        }
        return me.tell("served", "");
    }
    let mut config = Config::new();
    config.set("requests", "8").and_then(|config| config.set("guests", "1")).unwrap();
    config
        .set("unmatched_messages", "8")
        .and_then(|config| config.set("unmatched_bytes", "0"))
        .unwrap();
    let clients = Vec::from_iter((0..CLIENTS).map(|_| {
        let ep = Endpoint::standalone(&config).unwrap();
        let server = ep.connect(&address_of(me, 0), patience()).unwrap();
        (0..BURST).for_each(|_| ep.put(server, small));
        unawaited.iter().for_each(|&message| ep.put(server, message));
        me.until("a try", || ep.try_send(server, 3, &[0u8; 0]).unwrap().then_some(()));
        assert_eq!(ep.counters().unwrap().rendezvous_sent, 0);
        me.prove(&ep, server);
        ep
    }));
    me.hear("served");
    drop(clients);
}
