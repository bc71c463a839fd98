//! A receive that is given a round or two, and tried again until its long message is there.

use fastrand::Rng;
use spinwire_engine::{Config, Outcome, Pattern};

use crate::for_seeds;
use crate::history::{Buffer, payload};
use crate::link::{Features, pick};
use crate::overload::A;
use crate::world::World;

const LEN: usize = 100_000;

/// What the program does between two tries.
#[derive(Clone, Copy, PartialEq)]
enum Between {
    Nothing,
    OtherCalls,
    NewBuffer,
    ChangedByte,
}

/// Gives the tries that had overtime, and how many payloads' worth of bytes moved.
fn retry(rng: &mut Rng, between: Between) -> (usize, usize) {
    // A link that holds a whole payload would deliver it in one try.
    let mut features = Features { capacity: pick(rng, &[1, 2, 8]), ..Features::random(rng) };
    // Only bytes that are handed to the engine can count as waste.
    features.lands_data &= between != Between::OtherCalls;
    let configs = [0, 1].map(|rank| {
        let mut config = Config::new(rank, 2);
        (config.requests, config.unmatched_messages, config.unmatched_bytes) = (8, 64, 0);
        config.has_layouts = rng.bool();
        config
    });
    let mut world = World::new(rng.u64(..), features, &configs);
    let message = world.message(1, world.nodes[1].contacts[0], A, LEN);
    world.send(0, message, false);
    world.settle();
    let (mut buffer, mut late) = (Buffer::with_room(LEN), 0);
    for _ in 0..20_000 {
        let id = world.post(0, Pattern::new(1, A, 0), &buffer, (false, false)).unwrap();
        let round = |world: &mut World| [1, 0].map(|node| world.progress(node));
        (0..rng.usize(1..3)).for_each(|_| _ = round(&mut world));
        late += usize::from(world.nodes[0].engine.overtime(id).is_some());
        for rounds in 0.. {
            let (engine, mut port) = world.engine(0);
            if engine.overtime(id).is_none() && engine.time_out(&mut port, id).unwrap() {
                break;
            }
            assert!(rounds < 1_000_000, "a try never ends");
            round(&mut world);
        }
        if world.nodes[0].engine.take_result(id).unwrap().unwrap().outcome == Outcome::Done {
            assert!(buffer.bytes()[..LEN] == payload(0, LEN), "a wrong payload");
            world.settle();
            assert_eq!(world.messages[0].outcome, Some(Outcome::Done));
            world.check_pools_are_empty();
            return (late, world.net.bytes_moved.div_ceil(LEN));
        }
        match between {
            Between::Nothing => _ = world.progress(1),
            Between::OtherCalls => (0..3).for_each(|_| _ = round(&mut world)),
            Between::NewBuffer => buffer = Buffer::with_room(LEN),
            Between::ChangedByte => {
                let at = rng.usize(..LEN);
                buffer.destination().skip(at).fill([!payload(0, at + 1)[at]][..].into());
            }
        }
    }
    panic!("the message never arrives");
}

#[test]
fn with_the_same_buffer_every_try_is_on_time_and_no_byte_moves_twice() {
    for_seeds(15, |rng| {
        let (late, payloads) = retry(rng, Between::Nothing);
        assert!(late == 0 && payloads <= 2, "{late} late tries, and {payloads} payloads");
    });
}

#[test]
fn other_calls_between_tries_waste_a_bounded_share() {
    for_seeds(15, |rng| {
        let (_, payloads) = retry(rng, Between::OtherCalls);
        assert!(payloads <= 3, "{payloads} payloads");
    });
}

#[test]
fn a_new_or_changed_buffer_gets_the_right_bytes() {
    for_seeds(30, |rng| {
        for between in [Between::NewBuffer, Between::ChangedByte] {
            let (late, payloads) = retry(rng, between);
            assert!(late <= 1 && payloads <= 3, "{late} late tries, and {payloads} payloads");
        }
    });
}
