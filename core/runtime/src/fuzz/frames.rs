//! An engine takes any frames from one peer, between calls of its own, and still serves another.
//!
//! The input is a list of steps: a call and two arguments, or a frame.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem::MaybeUninit;

use spinwire_engine::window::{Access, Action, Memory, READ, Ranges, Signal, Update, Verb, WRITE};
use spinwire_engine::wire::Header;
use spinwire_engine::*;
use zerocopy::{FromBytes, IntoBytes};

use super::Target;

pub(super) const FRAMES: Target = Target { name: "frames", samples, run };

const VICTIM: Rank = 0;
const LIAR: Rank = 1;
const FRIEND: Rank = 2;
const PAYLOAD_LIMIT: usize = 64;

const SEND: u8 = 0;
const RECEIVE: u8 = 1;
const RECEIVE_ANY: u8 = 2;
const CANCEL: u8 = 3;
const CLAIM: u8 = 4;
const BARRIER: u8 = 5;
// The first argument of these names a window by its lowest bit, and is also the offset.
const PUT: u8 = 6;
const GET: u8 = 7;
const ADD: u8 = 8;
const CLOSE: u8 = 9;
/// Followed by a header, a length and a payload.
const FRAME: u8 = 10;
/// The same, but it arrives together with the next.
const EARLY_FRAME: u8 = 11;

/// The rights of each node's windows, by name. They lie in one block, with as much room again
/// between and around them.
const RIGHTS: [u8; 2] = [READ | WRITE, READ];
const WINDOW_WORDS: usize = 32;

#[derive(Default)]
struct Wires {
    arrived: VecDeque<(PeerId, Header, Vec<u8>)>,
    sent: Vec<(PeerId, Header, Vec<u8>)>,
}

impl Transport for Wires {
    fn send(&mut self, peer: PeerId, header: Header, payload: Source<'_>, _: Urgency) -> Sent {
        assert!(payload.len() <= PAYLOAD_LIMIT);
        let mut bytes = vec![0; payload.len()];
        Destination::from(&mut bytes[..]).fill(payload);
        self.sent.push((peer, header, bytes));
        Sent::Done
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let has_news = !self.arrived.is_empty();
        for (peer, header, payload) in self.arrived.drain(..) {
            sink.frame(peer, header, payload[..].into());
        }
        has_news
    }
}

struct Node<'a> {
    engine: Engine<'a>,
    wires: Wires,
    /// A buffer is freed as its operation ends, so that a sanitizer sees any later use.
    open: Vec<(RequestId, Vec<u8>)>,
    block: Vec<u64>,
    is_writable: bool,
}

impl<'a> Node<'a> {
    fn new(rank: Rank, peer: Rank, arena: &'a mut Vec<MaybeUninit<u8>>) -> Self {
        let mut config = Config::new(rank, 3);
        (config.guests, config.requests, config.windows) = (0, 16, 2);
        (config.unmatched_messages, config.unmatched_bytes) = (8, 1024);
        arena.resize(config.arena_bytes(), MaybeUninit::uninit());
        let mut engine = Engine::new(config, arena).unwrap();
        engine.connected(PeerId(peer), PAYLOAD_LIMIT);
        let mut block = vec![0; 5 * WINDOW_WORDS];
        for (name, rights) in RIGHTS.into_iter().enumerate() {
            let start: *mut u64 = block.as_mut_ptr().wrapping_add((2 * name + 1) * WINDOW_WORDS);
            // SAFETY: the node keeps the block, and borrows it only between calls of the engine.
            let memory = unsafe { Memory::new(start.cast(), 8 * WINDOW_WORDS as u64, rights) };
            engine.one_sided().open(name as u64, memory).unwrap();
        }
        let mut node =
            Self { engine, wires: Wires::default(), open: Vec::new(), block, is_writable: true };
        node.settle();
        node
    }

    fn call(&mut self, peer: Rank, [call, tag, len]: [u8; 3]) {
        let Self { engine, wires, open, block, is_writable } = self;
        let (window, offset) = (u64::from(tag % 2), usize::from(tag));
        let (tag, mut buffer) = (u64::from(tag), vec![tag; len.into()]);
        let (start, len) = (buffer.as_mut_ptr(), buffer.len());
        // SAFETY: the buffer stays in `open`, untouched, until its operation has ended.
        let (source, room) =
            unsafe { (Source::from_raw(start, len), Destination::from_raw(start, len)) };
        let started = match call {
            SEND => engine.send(wires, Outgoing::new(peer, tag, source), false).ok(),
            RECEIVE => engine.receive(wires, Pattern::new(peer, tag, 0), room, false).ok(),
            RECEIVE_ANY => {
                engine.receive(wires, Pattern::new(ANY_SOURCE, 0, ANY_TAG), room, false).ok()
            }
            CLAIM => {
                let claim = engine.claim(wires, Pattern::new(peer, tag, 0)).ok().flatten();
                let claim = claim.and_then(|(_, claim)| claim);
                claim.inspect(|&claim| engine.receive_claimed(wires, claim, room, false).unwrap())
            }
            PUT | GET | ADD => {
                let action = match call {
                    PUT => {
                        Action::put(source, Ranges::At(offset), Some(Signal { offset, value: 1 }))
                    }
                    GET => Action::Get(room, Ranges::At(offset)),
                    _ => Action::Atomic(offset, Update::new(Verb::Add, 8, 1, 0), room),
                };
                let access = Access { target: peer, window, lane: None, action };
                engine.one_sided().start(wires, access, false, false).ok()
            }
            CLOSE => {
                engine.one_sided().close(window);
                if window == 0 && std::mem::take(is_writable) {
                    block[WINDOW_WORDS..2 * WINDOW_WORDS].fill(0);
                }
                None
            }
            CANCEL => {
                open.get(tag as usize).inspect(|(id, _)| _ = engine.cancel(wires, *id).unwrap());
                None
            }
            _ => {
                engine.poll_barrier(wires);
                None
            }
        };
        open.extend(started.map(|id| (id, buffer)));
        self.settle();
    }

    fn settle(&mut self) {
        let Self { engine, wires, open, .. } = self;
        assert!((0..10_000).any(|_| !engine.progress(wires)), "progress never comes to rest");
        open.retain(|(id, _)| engine.take_result(*id).unwrap().is_none());
    }

    /// Passes frames both ways until there are none, and gives those that came here as steps.
    fn converse(&mut self, other: &mut Node<'_>) -> Vec<u8> {
        let [here, there] = [self.engine.config().rank, other.engine.config().rank].map(PeerId);
        let mut steps = Vec::new();
        while !(self.wires.sent.is_empty() && other.wires.sent.is_empty()) {
            for (_, header, payload) in self.wires.sent.drain(..).filter(|sent| sent.0 == there) {
                other.wires.arrived.push_back((here, header, payload));
            }
            other.settle();
            for (_, header, payload) in other.wires.sent.drain(..).filter(|sent| sent.0 == here) {
                steps.extend(
                    [&[FRAME], header.as_bytes(), &[payload.len() as u8], &payload].concat(),
                );
                self.wires.arrived.push_back((there, header, payload));
                self.settle();
            }
        }
        steps
    }

    /// Takes one step off the input.
    fn step(&mut self, input: &mut &[u8]) -> Option<()> {
        let call = input.split_off_first()? % (EARLY_FRAME + 1);
        if call < FRAME {
            let arguments = input.split_off(..2)?;
            self.call(LIAR, [call, arguments[0], arguments[1]]);
            return Some(());
        }
        let header = Header::read_from_bytes(input.split_off(..size_of::<Header>())?).ok()?;
        let len = usize::from(*input.split_off_first()?);
        self.wires.arrived.push_back((PeerId(LIAR), header, input.split_off(..len)?.into()));
        if call != EARLY_FRAME {
            self.settle();
        }
        Some(())
    }
}

fn run(mut input: &[u8]) -> bool {
    let [arena, other_arena] = &mut [Vec::new(), Vec::new()];
    let mut victim = Node::new(VICTIM, LIAR, arena);
    while victim.step(&mut input).is_some() {}
    victim.settle();
    let is_trusted = victim.engine.state_of(PeerId(LIAR)) == PeerState::Connected;
    let (before, rest) = victim.block.split_at(WINDOW_WORDS);
    let after = &rest[if victim.is_writable { WINDOW_WORDS } else { 0 }..];
    assert!(before.iter().chain(after).all(|&word| word == 0), "a write had no right");

    victim.engine.disconnect(&mut victim.wires, PeerId(LIAR), Departure::Lost);
    for (id, _) in &victim.open {
        assert_eq!(victim.engine.time_out(&mut victim.wires, *id), Ok(true), "a request is stuck");
    }
    victim.engine.connected(PeerId(FRIEND), PAYLOAD_LIMIT);
    victim.settle();
    let mut friend = Node::new(FRIEND, VICTIM, other_arena);
    for call in [[SEND, 1, 8], [SEND, 2, 200], [RECEIVE, 2, 200], [RECEIVE, 1, 8]] {
        victim.call(FRIEND, call);
        friend.call(VICTIM, call);
        victim.converse(&mut friend);
    }
    assert!(victim.open.is_empty() && friend.open.is_empty(), "the friend was not served");
    assert_eq!(victim.engine.counters_of(PeerId(FRIEND)).bytes_received, 208);
    assert_eq!(victim.engine.backlog().requests_in_use(), 0);
    is_trusted
}

/// What an honest peer sends while each of the two makes these calls.
fn record(calls: impl IntoIterator<Item = (Rank, [u8; 3])>) -> Vec<u8> {
    let [arena, other_arena] = &mut [Vec::new(), Vec::new()];
    let (mut victim, mut peer) =
        (Node::new(VICTIM, LIAR, arena), Node::new(LIAR, VICTIM, other_arena));
    let mut steps = victim.converse(&mut peer);
    for (rank, call) in calls {
        if rank == VICTIM {
            steps.extend(call);
            victim.call(LIAR, call);
        } else {
            peer.call(VICTIM, call);
        }
        steps.extend(victim.converse(&mut peer));
    }
    steps
}

fn samples() -> Vec<Vec<u8>> {
    let mut samples = vec![record([VICTIM, LIAR].map(|rank| (rank, [BARRIER, 0, 0])))];
    for (from, to) in [(VICTIM, LIAR), (LIAR, VICTIM)] {
        for len in [8, 200] {
            let (send, receive) = ((from, [SEND, 1, len]), (to, [RECEIVE, 1, len]));
            samples.push(record([receive, send, send, (to, [RECEIVE_ANY, 0, len / 2])]));
            samples.push(record([send, (from, [CANCEL, 0, 0]), send, (to, [CLAIM, 1, len])]));
            let accesses = [0, 1, 56]
                .into_iter()
                .flat_map(|at| [PUT, GET, ADD].map(|call| (from, [call, at, len])));
            samples.push(record(accesses.chain([(to, [CLOSE, 0, 0]), (from, [PUT, 0, len])])));
            // More than there is room for, received from the back.
            let flood = (0..12).map(|tag| (from, [SEND, tag, len]));
            samples.push(record(flood.chain([11, 5, 0].map(|tag| (to, [RECEIVE, tag, len])))));
        }
    }
    samples
}
