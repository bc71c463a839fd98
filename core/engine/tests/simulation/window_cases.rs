//! Cases of one-sided access that random programs are too short to reach.

use spinwire_engine::window::{Notice, READ, Range, Update, Verb, WRITE};
use spinwire_engine::wire::Header;
use spinwire_engine::{Config, Outcome};

use crate::history::Wanted;
use crate::hostile::ANSWER;
use crate::link::Features;
use crate::windows::Deed;
use crate::world::World;

const REGION: usize = 1600;

/// Each of two nodes has a window, and the attachment with a node's number is to the other's.
fn pair() -> World {
    let configs = [0, 1].map(|rank| {
        let mut config = Config::new(rank, 2);
        (config.guests, config.requests, config.windows) = (0, 8, 1);
        (config.unmatched_messages, config.unmatched_bytes) = (64, 0);
        config
    });
    let features = Features { payload_limit: 32, capacity: 16, ..Features::default() };
    let mut world = World::new(1, features, &configs);
    for node in [0, 1] {
        let window = world.open_window(1 - node, REGION, READ | WRITE).unwrap();
        world.attach(node, window, false);
    }
    world.settle();
    world
}

#[test]
fn notices_leave_while_the_peer_keeps_getting() {
    for topic in [Notice::REVOKED, 1] {
        let mut world = pair();
        let get = Deed::Get(vec![Range { offset: 8, start: 0, len: REGION }]);
        let round = |world: &mut World| {
            while world.access(1, get.clone(), REGION, false).is_some() {}
            (0..2).for_each(|node| _ = world.progress(node));
        };
        round(&mut world);
        let notice = Deed::Notice(Notice { topic, ..Notice::default() });
        let at = world.access(0, notice, 32, true).unwrap();
        (0..100).for_each(|_| round(&mut world));
        assert_eq!(world.accesses[at].outcome(), Some(Outcome::Done), "topic {topic}");
    }
}

#[test]
fn a_get_is_answered_while_its_target_keeps_sending() {
    let mut world = pair();
    let round = |world: &mut World| {
        for _ in world.nodes[1].open.len()..6 {
            world.receive(1, Wanted::exactly(0, 0), REGION, false);
        }
        for _ in world.nodes[0].open.len()..8 {
            let message = world.message(0, world.nodes[0].contacts[1], 0, REGION);
            world.send(1, message, false);
        }
        (0..2).for_each(|node| _ = world.progress(node));
    };
    (0..10).for_each(|_| round(&mut world));
    let at = world.access(1, Deed::Get(vec![Range { offset: 8, start: 0, len: 8 }]), 8, false);
    (0..4).for_each(|_| round(&mut world));
    assert_eq!(world.accesses[at.unwrap()].outcome(), Some(Outcome::Done));
}

#[test]
fn a_revocation_follows_the_answers_to_what_was_done() {
    let mut world = pair();
    world.net.features.capacity = 1;
    for _ in 0..8 {
        world.access(1, Deed::Atomic(0, Update::new(Verb::Add, 8, 1, 0)), 8, false).unwrap();
        world.progress(0);
    }
    world.close_window(world.attachments[1].window, true);
    world.settle();
    assert!(world.accesses.iter().all(|it| it.outcome() == Some(Outcome::Done)));
    world.check_windows();
}

#[test]
fn answers_to_nothing_do_not_let_a_get_ask_without_end() {
    let mut world = pair();
    world.net.liar = Some(1);
    let ranges = Vec::from_iter((0..300).map(|start| Range { offset: 8, start, len: 1 }));
    world.access(0, Deed::Get(ranges), 300, false).unwrap();
    let (ours, mut asked) = (world.attachments[0].target.end, 0);
    let theirs = world.net.ends[ours].remote;
    // It has the flag that ends an answer, and names no access.
    let header: Header = zerocopy::transmute!([[ANSWER, 0, 0, 2], [0; 4], [0; 4], [0; 4]]);
    let answer = (header, Vec::new());
    for _ in 0..30 {
        let count = world.net.ends[theirs].inbox.drain(..).count();
        world.net.ends[ours].inbox.extend(vec![answer.clone(); count]);
        world.progress(0);
        asked += count;
    }
    assert_eq!(asked, 16);
}
