//! Random programs: what each node does next, and how a run is wound up.

use fastrand::Rng;
use spinwire_engine::{Config, Departure, Outcome, RequestId};

use crate::history::{Kind, Wanted};
use crate::link::{Features, pick};
use crate::window_program;
use crate::world::{Contact, Operation, World};

const CHANNELS: u8 = 2;

/// What a run does besides sending, receiving, probing and meeting in barriers.
#[derive(Clone, Copy, Default)]
pub struct Scenario {
    pub backs_out: bool,
    pub comings_and_goings: bool,
    pub has_liar: bool,
    pub has_tasks: bool,
    pub has_windows: bool,
}

pub struct Program {
    pub world: World,
    rng: Rng,
    scenario: Scenario,
    tags: u64,
    /// How often each action is chosen. They differ by run, so that queues grow deep in some.
    weights: [u32; 14],
    has_lanes: bool,
}

fn tiny_config(rng: &mut Rng, rank: usize, size: usize) -> Config {
    let mut config = Config::new(rank as u32, size as u32);
    config.has_layouts = rng.bool();
    config.guests = rng.u32(1..3);
    config.requests = pick(rng, &[2, 3, 6, 12, 40]);
    config.unmatched_messages = pick(rng, &[0, 0, 1, 2, 5, 16, 100]);
    config.unmatched_bytes = pick(rng, &[0, 256, 1024, 20_000]);
    config.windows = 1 + config.requests % 3;
    config
}

impl Program {
    pub fn new(seed: u64, scenario: Scenario) -> Self {
        let mut rng = Rng::with_seed(seed);
        let features = Features::random(&mut rng);
        let size = pick(&mut rng, &[2, 2, 2, 3, 3, 4, 5]);
        let configs: Vec<_> = (0..size).map(|rank| tiny_config(&mut rng, rank, size)).collect();
        let mut world = World::new(rng.u64(..), features, &configs);
        world.net.liar = scenario.has_liar.then_some(0);
        let weights = [150, 60, 10, 50, 15, 20, 10, 25, 3, 3, 2, 10, 40, 20]
            .map(|usual| usual * pick(&mut rng, &[1, 1, 4]));
        let has_lanes = seed % 2 == 1;
        Self { world, tags: pick(&mut rng, &[1, 2, 4, 8]), rng, scenario, weights, has_lanes }
    }

    pub fn run(&mut self) {
        for _ in 0..self.rng.usize(50..1200) {
            self.act();
        }
        self.wind_up();
        self.world.check_matches();
        self.world.check_posting_order();
        self.world.check_outcomes();
        self.world.check_losses();
        self.world.check_windows();
        self.world.check_pools_are_empty();
    }

    fn act(&mut self) {
        let node = pick(&mut self.rng, &self.world.living());
        if self.scenario.has_windows && self.rng.u8(..3) == 0 {
            return window_program::act(&mut self.world, &mut self.rng, node, self.has_lanes);
        }
        let mut roll = self.rng.u32(..self.weights.iter().sum::<u32>());
        let action = self.weights.iter().position(|&weight| {
            let is_it = roll < weight;
            roll = roll.saturating_sub(weight);
            is_it
        });
        let (wanted, len, coin) = (self.wanted(node), self.len(), self.rng.bool());
        match action.unwrap() {
            1 => self.send(node, false),
            2 => self.send(node, true),
            3 => {
                _ = self.world.receive(node, wanted, if coin { len } else { 4000 }, self.rng.bool())
            }
            4 => _ = self.world.probe(node, wanted),
            5 => self.claim(node, wanted),
            6 => match self.pick_open(node, true) {
                Some(id) => self.world.resolve_claim(node, id, coin.then_some(len)),
                None => _ = self.world.nodes[node].engine.hurry(),
            },
            7 if self.scenario.backs_out => {
                if let Some(id) = self.pick_open(node, false) {
                    self.world.back_out(node, id, coin);
                }
            }
            8 => self.world.enter_barrier(node),
            9 if !self.scenario.has_liar => self.come_to_rest(node, wanted),
            10 if self.scenario.comings_and_goings => self.come_or_go(node),
            11 => self.world.borrow(node, wanted),
            12 if self.scenario.has_tasks => {
                let kind = pick(&mut self.rng, &[Kind::Receive, Kind::Claim, Kind::Probe]);
                self.world.start_task(node, kind, wanted);
            }
            13 if self.scenario.has_tasks => {
                if let Some(id) = self.rng.choice(self.tasks(node)) {
                    self.world.put_back(node, id);
                    self.world.harvest(node);
                }
            }
            _ => _ = self.world.progress(node),
        }
    }

    fn contact(&mut self, node: usize) -> Contact {
        pick(&mut self.rng, &self.world.nodes[node].contacts)
    }

    /// Some tags are equal modulo 64, and some differ only in their top bit.
    fn tag(&mut self) -> u64 {
        pick(&mut self.rng, &[0, 1, 2, 64, 3, 1 << 63, 65, u64::MAX][..self.tags as usize])
    }

    fn channel(&mut self) -> u8 {
        u8::from(self.rng.u8(..12) == 0)
    }

    fn len(&mut self) -> usize {
        let limit = self.world.net.features.payload_limit;
        let any = self.rng.usize(..5 * limit);
        pick(&mut self.rng, &[0, 8, 32, 33, 256, 257, limit, limit + 1, any, any / 5])
    }

    fn wanted(&mut self, node: usize) -> Wanted {
        let source = Some(self.contact(node).rank).filter(|_| self.rng.u8(..3) > 0);
        let ignore = pick(&mut self.rng, &[0, 0, 0, 0, 0, u64::MAX, u64::MAX, 1, 2, 65, 1 << 63]);
        Wanted { source, tag: self.tag(), ignore, channel: self.channel() }
    }

    fn send(&mut self, node: usize, tries: bool) {
        let (to, tag, len) = (self.contact(node), self.tag(), self.len());
        let mut message = self.world.message(node, to, tag, len);
        message.channel = self.channel();
        let state = &self.world.nodes[node];
        let sends = state.open.values().filter(|open| matches!(open.0, Operation::Send(_))).count();
        if tries {
            self.world.try_send(to.rank, message);
        } else if sends + 1 < state.engine.config().requests as usize {
            // A program that spends every request on sends could never receive.
            message.synchronous = self.rng.u8(..6) == 0;
            message.is_loan = !message.synchronous && self.rng.u8(..6) == 0;
            self.world.send(to.rank, message, self.rng.bool());
        }
    }

    /// Often repeats a recent pattern, since only a second look finds what a sender holds back.
    fn claim(&mut self, node: usize, wanted: Wanted) {
        let again = Wanted { source: None, tag: wanted.tag & 1, ignore: 0, channel: 0 };
        let wanted = pick(&mut self.rng, &[wanted, again, Wanted::anything(0)]);
        self.world.claim(node, wanted);
    }

    fn open(&self, node: usize, is_chosen: impl Fn(Operation) -> bool) -> Vec<RequestId> {
        let open = self.world.nodes[node].open.iter();
        open.filter(|(_, open)| is_chosen(open.0))
            .map(|(&id, _)| RequestId::from_bits(id))
            .collect()
    }

    fn pick_open(&mut self, node: usize, claim: bool) -> Option<RequestId> {
        let open = self.open(node, |operation| match operation {
            Operation::Claim(_) => claim,
            Operation::Send(_) | Operation::Receive(_) | Operation::Access(_) => !claim,
            _ => false,
        });
        self.rng.choice(open)
    }

    fn tasks(&self, node: usize) -> Vec<RequestId> {
        self.open(node, |operation| match operation {
            Operation::Receive(at) => self.world.receives[at].may_be_put_back(),
            Operation::Claim(at) | Operation::Seeking(at) => self.world.receives[at].is_task,
            _ => false,
        })
    }

    fn come_or_go(&mut self, node: usize) {
        if self.rng.bool() {
            if let Some(place) = self.world.nodes[node].engine.admit_guest() {
                let guest = self.world.add_node(tiny_config(&mut self.rng, 0, 1));
                let host = self.world.nodes[guest].engine.admit_guest().unwrap();
                self.world.join((node, place), (guest, host), true);
            }
        } else if self.world.living().len() > 2 {
            let how = pick(&mut self.rng, &[Departure::Closed, Departure::Lost]);
            self.world.leave(node, how);
        }
    }

    /// Checks that whatever can finish does, and that a probe finds what there is to find.
    fn come_to_rest(&mut self, node: usize, wanted: Wanted) {
        self.world.settle();
        self.world.check_nothing_is_stuck();
        let world = &mut self.world;
        let mut sent = world.messages.iter().filter(|sent| world.is_deliverable(sent));
        if sent.any(|sent| sent.to == node && wanted.accepts(sent)) {
            assert!(self.probe_patiently(node, wanted), "a probe never saw its message");
        }
    }

    fn probe_patiently(&mut self, node: usize, wanted: Wanted) -> bool {
        (0..3).any(|_| {
            self.world.settle();
            self.world.probe(node, wanted).is_some()
        })
    }

    /// Receives everything that is left, and finishes the barriers.
    fn wind_up(&mut self) {
        if let Some(liar) = self.world.net.liar {
            self.world.leave(liar, Departure::Lost);
        }
        let living = self.world.living();
        for &node in &living {
            while let Some(id) = self.open(node, |it| matches!(it, Operation::Seeking(_))).pop() {
                self.world.put_back(node, id);
                self.world.harvest(node);
            }
            for id in self.open(node, |operation| matches!(operation, Operation::Claim(_))) {
                self.world.resolve_claim(node, id, Some(100));
            }
        }
        self.world.settle();
        self.world.check_nothing_is_stuck();
        let had_backed_out = self.world.has_backed_out;
        for &node in &living {
            for id in self.open(node, |operation| matches!(operation, Operation::Receive(_))) {
                self.world.back_out(node, id, false);
            }
        }
        // Those receives had no message, so they have changed nothing that a probe saw.
        self.world.has_backed_out = had_backed_out;

        let barriers = self.world.nodes.iter().map(|node| node.barriers_entered).max().unwrap();
        for _ in 0..barriers {
            for &node in &living {
                if self.world.nodes[node].barriers_entered < barriers {
                    self.world.enter_barrier(node);
                }
            }
            self.world.settle();
        }
        for &node in &living {
            assert!(
                !self.world.nodes[node].in_barrier || self.scenario.has_liar,
                "a stuck barrier"
            );
            (0..CHANNELS).for_each(|channel| self.drain(node, channel));
            // A liar may have used any channel.
            while let Some(left) = { self.world.nodes[node].engine.backlog().unmatched().next() } {
                self.drain(node, left.channel);
            }
        }
        // Winding up can be what first connects to a rank that is gone.
        living.iter().for_each(|&node| self.drain(node, 0));
    }

    fn drain(&mut self, node: usize, channel: u8) {
        self.world.settle();
        loop {
            let room = self.len().max(self.len());
            let at = self.world.receive(node, Wanted::anything(channel), room, false).unwrap();
            self.world.settle();
            if self.world.receives[at].result.is_none() {
                let had_backed_out = self.world.has_backed_out;
                let id = self.open(node, |operation| operation == Operation::Receive(at))[0];
                self.world.back_out(node, id, false);
                self.world.has_backed_out = had_backed_out;
                return assert_eq!(
                    self.world.receives[at].result.unwrap().outcome,
                    Outcome::Cancelled
                );
            }
        }
    }
}
