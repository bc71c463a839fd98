//! Senders that have far more to send than their receiver has room for.

use spinwire_engine::{Config, Outcome};

use crate::history::Wanted;
use crate::link::Features;
use crate::world::World;

pub const A: u64 = 1;
pub const B: u64 = 2;

/// Rank 0 receives, and has room for `room` unmatched messages.
pub fn world(size: u32, requests: usize, room: u32) -> World {
    let configs = Vec::from_iter((0..size).map(|rank| {
        let mut config = Config::new(rank, size);
        (config.guests, config.requests) = (0, requests as u32 + 2);
        (config.unmatched_messages, config.unmatched_bytes) = (room, room * 256);
        config
    }));
    let features = Features { payload_limit: 1024, capacity: 16, ..Features::default() };
    let mut world = World::new(1, features, &configs);
    world.settle();
    world
}

pub fn send(world: &mut World, from: usize, tag: u64, count: usize) {
    for _ in 0..count {
        let message = world.message(from, world.nodes[from].contacts[0], tag, 8);
        assert!(world.send(0, message, false));
    }
}

/// Blocking receives, one after another.
fn receive(world: &mut World, from: u32, tag: u64, count: usize) {
    for _ in 0..count {
        let at = world.receive(0, Wanted::exactly(from, tag), 8, false).unwrap();
        world.settle();
        assert_eq!(world.receives[at].result.map(|result| result.outcome), Some(Outcome::Done));
    }
}

#[test]
fn the_last_message_can_be_received_first() {
    for room in [0, 1, 7, 64] {
        let mut world = world(2, 201, room);
        send(&mut world, 1, A, 200);
        send(&mut world, 1, B, 1);
        world.settle();
        receive(&mut world, 1, B, 1);
        receive(&mut world, 1, A, 200);
        assert!(world.nodes[0].engine.counters().replays > 0);
        world.check_matches();
        world.check_outcomes();
        world.check_pools_are_empty();
    }
}

#[test]
fn a_flooder_leaves_room_for_others() {
    let mut world = world(3, 1000, 500);
    send(&mut world, 1, A, 1000);
    world.settle();
    let (stored, _) = world.nodes[0].engine.backlog().room_in_use();
    assert!((250..=400).contains(&stored), "{stored} of 500");
    send(&mut world, 2, A, 50);
    world.settle();
    assert!(world.nodes[2].open.is_empty());
}

#[test]
fn try_send_gets_the_credit_that_it_lacks() {
    // With room for 8, the first grant is too small for the payload; with 2, there is none.
    for (room, len) in [(8, 1024), (2, 8)] {
        let mut world = world(3, 1, room);
        let went = (0..1000).any(|_| {
            world.settle();
            let message = world.message(1, world.nodes[1].contacts[0], A, len);
            world.try_send(0, message)
        });
        assert!(went, "{len} bytes with room for {room}");
    }
}

fn assert_linear(room: u32, prepare: impl Fn(&mut World)) {
    let [few, many] = [150, 1500].map(|count| {
        let mut world = world(2, count + 100, room);
        prepare(&mut world);
        send(&mut world, 1, A, count);
        world.settle();
        receive(&mut world, 1, A, count);
        world.check_matches();
        world.net.frames_sent
    });
    assert!(many <= 13 * few, "{few} frames, then {many} for ten times the messages");
}

#[test]
fn draining_takes_linear_work() {
    assert_linear(16, |_| {});
}

#[test]
fn draining_takes_linear_work_while_another_receive_waits() {
    assert_linear(16, |world| _ = world.receive(0, Wanted::exactly(1, B), 8, false));
}

#[test]
fn draining_takes_linear_work_with_no_room() {
    assert_linear(0, |_| {});
    assert_linear(16, |world| send(world, 1, B, 20));
}

#[test]
fn receiving_in_reverse_takes_linear_work() {
    let [few, many] = [150, 1500].map(|count| {
        let mut world = world(2, count as usize, 16);
        (0..count).for_each(|tag| send(&mut world, 1, tag, 1));
        world.settle();
        (0..count).rev().for_each(|tag| receive(&mut world, 1, tag, 1));
        world.net.frames_sent
    });
    assert!(many <= 13 * few, "{few} frames, then {many} for ten times the messages");
}

/// The figures in docs/performance.md. Three ranks stand for the job, whose others stay silent.
#[test]
fn a_rank_of_a_huge_job_works_in_its_arena() {
    for (size, tenths_of_mib) in [(2, 91), (1000, 96), (100_000, 583)] {
        let configs = Vec::from_iter((0..size.min(3)).map(|rank| Config::new(rank, size)));
        assert_eq!((configs[0].arena_bytes() * 10).div_ceil(1 << 20), tenths_of_mib, "{size}");
        let features = Features { payload_limit: 1024, capacity: 16, ..Features::default() };
        let mut world = World::new(1, features, &configs);
        world.settle();
        send(&mut world, 1, A, 300);
        send(&mut world, 1, B, 1);
        world.settle();
        receive(&mut world, 1, B, 1);
        receive(&mut world, 1, A, 300);
        world.check_matches();
        world.check_pools_are_empty();
    }
}
