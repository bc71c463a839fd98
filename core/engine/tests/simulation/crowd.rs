//! One hub with the default pools, and up to 256 peers that join, send a burst and go idle.

use fastrand::Rng;
use spinwire_engine::{Config, Departure, Outcome, PeerId, RequestId};

use crate::for_seeds;
use crate::history::Wanted;
use crate::link::{Features, pick};
use crate::overload::{A, B};
use crate::world::{Contact, World};

const HUB: usize = 0;
const SMALL: usize = 8 << 10;

struct Crowd {
    world: World,
    /// The hub's job has this many other ranks. Further peers are guests.
    ranks: u32,
}

impl Crowd {
    fn new(ranks: u32, deposits: bool) -> Self {
        let features =
            Features { payload_limit: 64 << 10, capacity: 1024, deposits, ..Features::default() };
        Self { world: World::new(1, features, &[Config::new(0, ranks + 1)]), ranks }
    }

    fn join(&mut self) -> usize {
        let mut config = Config::new(0, 1);
        (config.guests, config.requests) = (1, 64);
        (config.unmatched_messages, config.unmatched_bytes) = (4, 0);
        let world = &mut self.world;
        let node = world.add_node(config);
        let place = match node as u32 {
            rank if rank <= self.ranks => PeerId(rank),
            _ => world.nodes[HUB].engine.admit_guest().unwrap(),
        };
        let hub = world.nodes[node].engine.admit_guest().unwrap();
        world.join((HUB, place), (node, hub), true);
        world.settle();
        node
    }

    fn hub(&self, node: usize) -> Contact {
        self.world.nodes[node].contacts[0]
    }

    fn send(&mut self, node: usize, tag: u64, len: usize) {
        let message = self.world.message(node, self.hub(node), tag, len);
        assert!(self.world.send(self.hub(node).rank, message, false));
    }

    /// Messages that the hub is waiting for. Gives the frames that the second half of them took.
    fn burst(&mut self, node: usize, rounds: usize, len: usize) -> u64 {
        let mut frames = 0;
        for round in 0..rounds {
            if round == rounds / 2 {
                frames = self.world.net.frames_sent;
            }
            for _ in 0..16 {
                self.world.receive(HUB, Wanted::exactly(self.hub(node).my_rank, A), len, false);
                self.send(node, A, len);
            }
            while !self.world.nodes[HUB].open.is_empty() {
                assert!(self.world.progress(HUB) | self.world.progress(node), "the burst is stuck");
            }
        }
        frames = self.world.net.frames_sent - frames;
        self.world.settle();
        frames
    }

    /// Small messages that the hub receives only after their sends have ended.
    fn expect_buffering(&mut self, node: usize, rng: &mut Rng) {
        let count = rng.usize(1..12);
        (0..count).for_each(|_| self.send(node, B, pick(rng, &[8, 8, 500, SMALL])));
        self.world.settle();
        assert!(self.world.nodes[node].open.is_empty(), "peer {node} waits on an empty pool");
        for _ in 0..count {
            self.world.receive(HUB, Wanted::exactly(self.hub(node).my_rank, B), SMALL, false);
        }
    }

    fn finish(mut self) {
        self.world.nodes.iter_mut().for_each(|node| node.is_computing = false);
        self.world.settle();
        self.world.check_matches();
        self.world.check_outcomes();
        self.world.check_pools_are_empty();
    }
}

#[test]
fn small_sends_are_buffered_whatever_others_hold() {
    for_seeds(250, |rng| {
        let mut crowd = Crowd::new(pick(rng, &[0, 0, 63, 255]), rng.bool());
        for _ in 0..256 {
            let node = crowd.join();
            crowd.burst(node, pick(rng, &[0, 1, 4, 32]), pick(rng, &[8, 8, 8, 1000]));
            crowd.expect_buffering(node, rng);
            match rng.u8(..16) {
                0 => crowd.world.leave(node, Departure::Closed),
                roll => crowd.world.nodes[node].is_computing = roll > 2,
            }
            // One that has been idle, and may have lost its credit, comes back.
            let earlier = pick(rng, &crowd.world.living());
            if earlier != HUB {
                let was_computing = std::mem::take(&mut crowd.world.nodes[earlier].is_computing);
                crowd.expect_buffering(earlier, rng);
                crowd.world.nodes[earlier].is_computing = was_computing;
            }
        }
        crowd.finish();
    });
}

/// Credit comes back from idle peers that make calls, or out of a deposit from those that do not.
#[test]
fn the_200th_peer_costs_what_the_first_did() {
    for (computes, len) in [(false, 8), (true, 8), (false, 2000), (true, 2000)] {
        let mut crowd = Crowd::new(0, computes);
        let costs = Vec::from_iter((0..200).map(|_| {
            let node = crowd.join();
            let frames = crowd.burst(node, if len == 8 { 24 } else { 8 }, len);
            crowd.world.nodes[node].is_computing = computes;
            frames
        }));
        assert!(costs[199] <= costs[0] * 11 / 10, "frames for {len} bytes: {costs:?}");
        let counters = crowd.world.nodes[200].engine.counters();
        assert_eq!(
            (counters.rendezvous_sent, crowd.world.nodes[HUB].engine.counters().replays),
            (0, 0)
        );
        crowd.finish();
    }
}

#[test]
fn cancelled_sends_need_no_room_on_the_link() {
    for_seeds(30, |rng| {
        let mut crowd = Crowd::new(0, false);
        let node = crowd.join();
        (0..60).for_each(|_| crowd.send(node, A, 70_000));
        let world = &mut crowd.world;
        (0..rng.usize(..30)).for_each(|_| _ = world.receive(HUB, Wanted::exactly(1, A), 8, false));
        world.progress(node);
        world.net.features.capacity = 0;
        let mut sends = Vec::from_iter(world.nodes[node].open.keys().copied());
        rng.shuffle(&mut sends);
        let kept = sends.split_off(rng.usize(1..=sends.len())).len();
        sends.iter().for_each(|&id| world.back_out(node, RequestId::from_bits(id), false));
        assert_eq!(world.nodes[node].engine.backlog().requests_in_use(), kept);

        world.net.features.capacity = rng.usize(1..4);
        world.settle();
        (0..60).for_each(|_| _ = world.receive(HUB, Wanted::exactly(1, A), 8, false));
        world.settle();
        let delivered = world.messages.iter().filter(|sent| sent.outcome == Some(Outcome::Done));
        assert_eq!(delivered.count(), kept);
        for id in Vec::from_iter(world.nodes[HUB].open.keys().copied()) {
            world.back_out(HUB, RequestId::from_bits(id), false);
        }
        crowd.finish();
    });
}
