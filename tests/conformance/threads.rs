//! One endpoint among many threads, and one for each.

use std::thread;

use spinwire::{ANY_SOURCE, ANY_TAG, ErrorKind, FOREVER};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| Case::processes(format!("threads::{name}"), 2, body);
    vec![
        case("share_an_endpoint", share_an_endpoint).also_alone(),
        case("share_an_endpoint_with_little_room", share_an_endpoint).pools(2, 256),
        case("claims_are_exclusive", claims_are_exclusive),
        case("a_sleeper_blocks_nobody", a_sleeper_blocks_nobody).also_alone(),
        case("loans_go_back_from_any_thread", loans_go_back_from_any_thread).also_alone(),
        case("an_endpoint_each", an_endpoint_each),
        case("an_endpoint_each_all_to_all", an_endpoint_each_all_to_all)
            .only(|profile| ["shm", "tcp"].contains(&&profile.transport[..])),
    ]
}

const THREADS: u64 = 4;

fn share_an_endpoint(me: &Member) {
    let (ep, peer) = (&me.join().into_shared(), me.peer());
    let messages = |tag| (0..scaled(400)).map(move |number| Message::mixed(tag, number));
    thread::scope(|scope| {
        for tag in 0..THREADS {
            scope.spawn(move || messages(tag).for_each(|message| ep.put(peer, message)));
            scope.spawn(move || messages(tag).for_each(|message| ep.get(peer, message)));
        }
    });
    me.prove(ep, peer);
    ep.barrier(patience()).unwrap();
}

fn claims_are_exclusive(me: &Member) {
    let (ep, each) = (&me.join().into_shared(), scaled(200) as u64);
    let message = |tag: u64| Message::mixed(tag, tag as usize);
    let take_one = || {
        let claim = ep.claim(ANY_SOURCE, ANY_TAG, patience()).unwrap();
        let mut buffer = vec![0u8; claim.status().len];
        let status = claim.recv(&mut buffer[..]).unwrap();
        message(status.tag).check(0, status, &buffer);
        status.tag
    };
    if me.sends() {
        (0..THREADS * each).for_each(|tag| ep.put(1, message(tag)));
    } else {
        let mut tags: Vec<u64> = thread::scope(|scope| {
            let take = || Vec::from_iter((0..each).map(|_| take_one()));
            let takers: Vec<_> = (0..THREADS).map(|_| scope.spawn(take)).collect();
            takers.into_iter().flat_map(|taker| taker.join().unwrap()).collect()
        });
        tags.sort();
        assert!(tags.into_iter().eq(0..THREADS * each));
    }
    me.prove(ep, me.peer());
    ep.barrier(patience()).unwrap();
}

/// Others send while a thread sleeps, and it wakes for what they do: a message, or closing.
fn a_sleeper_blocks_nobody(me: &Member) {
    let (ep, peer) = (&me.join().into_shared(), me.peer());
    let sleep = |tag: u64| ep.recv(ANY_SOURCE, tag, &mut [0u8; 8][..], FOREVER);
    thread::scope(|scope| {
        let [by_peer, by_self, by_close] = [1, 2, 3].map(|tag| scope.spawn(move || sleep(tag)));
        compute(20);
        ep.put(peer, Message::new(1, 8));
        assert_eq!(by_peer.join().unwrap().unwrap().source, peer);
        compute(20);
        ep.put(me.rank, Message::new(2, 8));
        assert_eq!(by_self.join().unwrap().unwrap().source, me.rank);
        me.prove(ep, peer);
        ep.barrier(patience()).unwrap();
        compute(20);
        ep.close();
        assert_fails(by_close.join().unwrap(), ErrorKind::Closed);
    });
}

fn loans_go_back_from_any_thread(me: &Member) {
    let (ep, peer) = (&me.join().into_shared(), me.peer());
    let messages = |tag| (0..scaled(200)).map(move |number| Message::mixed(tag, number));
    thread::scope(|scope| {
        let (to_reader, arrivals) = std::sync::mpsc::sync_channel(4);
        for (tag, to_reader) in (0..2).zip([to_reader.clone(), to_reader]) {
            let swap = move |message| to_reader.send((message, ep.swap_loans(peer, message)));
            scope.spawn(move || messages(tag).try_for_each(swap).unwrap());
        }
        arrivals.iter().for_each(|(message, got)| message.check(peer, got.status(), &got));
    });
    me.prove(ep, peer);
    ep.barrier(patience()).unwrap();
}

fn an_endpoint_each(me: &Member) {
    let talk = |tag: u64| {
        let (ep, topic) = (me.standalone(), format!("address-{tag}"));
        let peer = if me.sends() {
            ep.connect(&me.hear(&topic).parse().unwrap(), patience()).unwrap()
        } else {
            me.tell(&topic, ep.address().unwrap());
            ep.peer_event(patience()).unwrap().rank
        };
        for message in (0..scaled(200)).map(|number| Message::mixed(tag, number)) {
            let send = ep.start(peer, message);
            ep.get_by(ANY_SOURCE, ANY_TAG, peer, message);
            ep.finish([send]);
        }
        me.prove(&ep, peer);
    };
    thread::scope(|scope| (0..THREADS).for_each(|tag| _ = scope.spawn(move || talk(tag))));
}

/// Every thread talks to every other, in its own process and in the peer's.
fn an_endpoint_each_all_to_all(me: &Member) {
    let talk = |own: u64| {
        let ep = me.standalone();
        me.tell(&format!("address-{own}"), ep.address().unwrap());
        let others = (0..2 * THREADS).filter(|&other| other != own);
        let address = |other| me.hear(&format!("address-{other}")).parse().unwrap();
        let peers = others.map(|other| (other, ep.raw().add_peer(&address(other)).unwrap()));
        let peers = Vec::from_iter(peers);
        for number in 0..scaled(100) {
            let start = |&(_, peer): &_| ep.start(peer, Message::mixed(own, number));
            let sends = Vec::from_iter(peers.iter().map(start));
            peers.iter().for_each(|&(other, peer)| ep.get(peer, Message::mixed(other, number)));
            ep.finish(sends);
        }
        peers.iter().for_each(|&(_, peer)| me.prove(&ep, peer));
    };
    let own = (0..THREADS).map(|thread| u64::from(me.rank) * THREADS + thread);
    thread::scope(|scope| own.for_each(|own| _ = scope.spawn(move || talk(own))));
}
