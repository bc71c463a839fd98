//! What tasks do: post claims and probes under spare requests, and put messages back in any state.

use spinwire_engine::{Config, Outcome, Posting, RequestId};

use crate::claims::request;
use crate::history::{Buffer, Kind, Message, Receive, Wanted};
use crate::link::Features;
use crate::overload::{self, A, B};
use crate::world::{Operation, World};

impl World {
    /// Posts a receive with room for any message, a claim or a probe.
    pub fn start_task(&mut self, node: usize, kind: Kind, wanted: Wanted) -> usize {
        let room =
            if kind == Kind::Receive { 5 * self.net.features.payload_limit + 300 } else { 0 };
        let buffer = Buffer::with_room(room);
        self.nodes[node].ensure_spare_request();
        let (engine, mut port) = self.engine(node);
        let id = match kind {
            Kind::Receive => self.post(node, wanted.pattern(), &buffer, (false, true)),
            Kind::Claim => engine.post(&mut port, wanted.pattern(), Posting::Claim, false, true),
            _ => engine.post(&mut port, wanted.pattern(), Posting::Probe, false, true),
        };
        let at = self.record(node, kind, wanted, buffer);
        self.receives[at].is_task = true;
        let operation =
            if kind == Kind::Receive { Operation::Receive(at) } else { Operation::Seeking(at) };
        self.open(node, id.unwrap(), operation, false);
        self.harvest(node);
        at
    }

    /// Cancels a task's operation, whether or not it has ended.
    pub fn put_back(&mut self, node: usize, id: RequestId) {
        let (operation, _) = self.nodes[node].open.remove(&id.to_bits()).unwrap();
        let (Operation::Receive(at) | Operation::Claim(at) | Operation::Seeking(at)) = operation
        else {
            panic!("{operation:?} has nothing to put back")
        };
        if let Some(message) = self.receives[at].message.take() {
            self.messages[message].taker.take_if(|taker| *taker == at);
        }
        (self.receives[at].put_back_at, self.has_backed_out) = (Some(self.tick()), true);
        let keeps_buffer = self.net.rng.bool();
        let (engine, mut port) = self.engine(node);
        let has_buffer = operation == Operation::Receive(at);
        if !has_buffer
            || !keeps_buffer && engine.put_back(&mut port, id, false)
            || engine.put_back(&mut port, id, true)
        {
            engine.abandon(&mut port, id);
            return self.release_buffer(node, id, at);
        }
        self.open(node, id, Operation::Holder(at), false);
    }

    fn release_buffer(&mut self, node: usize, id: RequestId, at: usize) {
        assert!(!self.net.holds(node, id.slot()), "a buffer that is still lent was given up");
        let buffer = &mut self.receives[at].buffer;
        buffer.poison(buffer.room());
    }

    /// Takes the steps that only tasks have. A message that is put back may make more.
    pub fn harvest_tasks(&mut self, node: usize) {
        while (self.nodes[node].open.clone().into_iter())
            .any(|(bits, (it, _))| self.step_task(node, RequestId::from_bits(bits), it))
        {}
    }

    /// Says whether it has put a message back.
    fn step_task(&mut self, node: usize, id: RequestId, operation: Operation) -> bool {
        let state = &mut self.nodes[node];
        match operation {
            Operation::Receive(at) if self.receives[at].may_be_put_back() => {
                let is_late =
                    state.engine.result(id).unwrap().is_some() && self.net.rng.u8(..4) == 0;
                is_late.then(|| self.put_back(node, id));
                return is_late;
            }
            Operation::Holder(at) => {
                if let Ok(Some(_)) = state.engine.take_result(id) {
                    state.open.remove(&id.to_bits());
                    self.release_buffer(node, id, at);
                }
            }
            Operation::Seeking(at) if self.receives[at].kind == Kind::Probe => {
                if let Some(found) = state.engine.take_result(id).unwrap() {
                    state.open.remove(&id.to_bits());
                    self.note_probe(node, self.receives[at].wanted, found);
                }
            }
            Operation::Seeking(at) => match state.engine.poll_claim(id).unwrap() {
                Some(found) if found.outcome == Outcome::Done => {
                    state.open.insert(id.to_bits(), (Operation::Claim(at), false));
                    self.identify(at, &found).into_iter().for_each(|it| self.take(at, it));
                }
                Some(failure) => {
                    state.open.remove(&id.to_bits());
                    (self.receives[at].kind, self.receives[at].result) =
                        (Kind::Probe, Some(failure));
                }
                None => {}
            },
            _ => {}
        }
        false
    }

    /// Whether a task may have had `message` for part of the time since `time`, and then put it back.
    pub fn was_away_since(&self, message: &Message, time: u64) -> bool {
        let may_have_had =
            |task: &&Receive| task.node == message.to && task.wanted.accepts(message);
        self.receives.iter().filter(may_have_had).any(|task| task.put_back_at > Some(time))
    }
}

#[test]
fn a_hundred_patterns_wait_for_256_peers_with_no_room() {
    const PEERS: usize = 256;
    let mut server = Config::new(0, 1);
    (server.guests, server.requests) = (PEERS as u32, 1);
    (server.unmatched_messages, server.unmatched_bytes) = (0, 0);
    let mut client = Config::new(0, 1);
    (client.guests, client.requests) = (1, 2);
    (client.unmatched_messages, client.unmatched_bytes) = (0, 0);
    let features = Features { payload_limit: 64, capacity: 16, ..Features::default() };
    let mut world = World::new(1, features, &[server]);
    for _ in 0..PEERS {
        let (place, guest) = (world.nodes[0].engine.admit_guest().unwrap(), world.add_node(client));
        let host = world.nodes[guest].engine.admit_guest().unwrap();
        world.join((0, place), (guest, host), true);
    }
    world.settle();

    // Each pattern ignores other bits, so no two share an index.
    let wanted =
        |number: u64| Wanted { source: None, tag: number << 32, ignore: number, channel: 0 };
    let claims = Vec::from_iter((0..100).map(|it| world.start_task(0, Kind::Claim, wanted(it))));
    for peer in (1..=PEERS).rev() {
        let mut message =
            world.message(peer, world.nodes[peer].contacts[0], (peer as u64 - 1) << 32, 200);
        message.is_loan = peer % 3 == 0;
        assert!(world.send(world.nodes[peer].contacts[0].rank, message, false));
    }
    world.settle();
    for (number, at) in claims.into_iter().enumerate() {
        assert_eq!(world.receives[at].message, Some(PEERS - 1 - number));
    }
}

#[test]
fn a_receive_that_waits_for_a_holder_is_not_cancelled_once_it_is_overtaken() {
    const LEN: usize = 5 * 1024;
    let mut world = overload::world(2, 4, 16);
    let long = world.message(1, world.nodes[1].contacts[0], A, LEN);
    world.send(0, long, false);
    overload::send(&mut world, 1, B, 1);
    world.settle();
    let task = world.start_task(0, Kind::Receive, Wanted::exactly(1, A));
    let id = request(&world, 0, Operation::Receive(task)).unwrap();
    let (engine, mut port) = world.engine(0);
    assert!(!engine.put_back(&mut port, id, true));
    world.nodes[0].open.insert(id.to_bits(), (Operation::Holder(task), false));

    let first = world.receive(0, Wanted::exactly(1, A), LEN, false).unwrap();
    let second = world.receive(0, Wanted::anything(0), 8, false).unwrap();
    world.back_out(0, request(&world, 0, Operation::Receive(first)).unwrap(), false);
    world.settle();
    assert_eq!([first, second].map(|at| world.receives[at].message), [Some(0), Some(1)]);
}
