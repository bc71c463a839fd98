//! Claims on a send that still waits at its sender, in races that few random programs reach.

use spinwire_engine::{Outcome, RequestId};

use crate::history::Wanted;
use crate::overload::{A, B, send, world};
use crate::world::{Operation, World};

pub fn request(world: &World, node: usize, operation: Operation) -> Option<RequestId> {
    let found = world.nodes[node].open.iter().find(|(_, open)| open.0 == operation);
    found.map(|(&bits, _)| RequestId::from_bits(bits))
}

/// Claims a message with tag A in as few rounds as it takes.
fn claim(world: &mut World) -> (usize, RequestId) {
    let at = world.receives.len();
    for _ in 0..100 {
        world.claim(0, Wanted::exactly(1, A));
        if let Some(id) = request(world, 0, Operation::Claim(at)) {
            return (at, id);
        }
        (0..2).for_each(|node| _ = world.progress(node));
    }
    panic!("the claim never saw its message");
}

#[test]
fn no_message_passes_the_withdrawal_of_a_claimed_one() {
    let mut world = world(2, 40, 16);
    send(&mut world, 1, B, 20);
    send(&mut world, 1, A, 1);
    world.settle();
    let (at, id) = claim(&mut world);

    // The sender gets credit, but its link is full until after it has cancelled.
    (0..10).for_each(|_| _ = world.receive(0, Wanted::exactly(1, B), 8, false));
    world.progress(0);
    world.net.features.capacity = 0;
    world.progress(1);
    for message in 0..=20 {
        if let Some(send) = request(&world, 1, Operation::Send(message)) {
            world.back_out(1, send, false);
        }
    }
    world.net.features.capacity = 16;
    send(&mut world, 1, A, 1);

    world.resolve_claim(0, id, Some(8));
    world.settle();
    assert_eq!(world.receives[at].result.unwrap().outcome, Outcome::Withdrawn);
}

#[test]
fn a_cancelled_receive_does_not_hand_its_message_to_a_claim() {
    const LONG: usize = 4 << 20;
    let mut world = world(2, 40, 16);
    let long = world.message(1, world.nodes[1].contacts[0], A, LONG);
    world.send(0, long, false);
    send(&mut world, 1, B, 20);
    send(&mut world, 1, A, 1);
    world.settle();
    let first = world.receive(0, Wanted::exactly(1, A), LONG, false).unwrap();
    let (second, id) = claim(&mut world);

    world.back_out(0, request(&world, 0, Operation::Receive(first)).unwrap(), false);
    world.resolve_claim(0, id, Some(8));
    world.settle();
    assert_eq!([first, second].map(|at| world.receives[at].message), [Some(0), Some(21)]);
}
