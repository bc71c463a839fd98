//! Real engines on the simulated network, and the operations that a program can start on them.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;

use spinwire_engine::layout::Layout;
use spinwire_engine::{
    Completion, Config, Departure, Engine, Outcome, Outgoing, Pattern, PeerId, Posting, Rank,
    Refusal, RequestId,
};

use crate::history::{Buffer, Kind, Message, Receive, Wanted, number, payload};
use crate::link::{Features, Net, Port, as_seen_by_peer};
use crate::windows::{Attachment, Record, Window};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Send(usize),
    Receive(usize),
    /// A claim that has no buffer yet.
    Claim(usize),
    /// A posted claim or probe that has no message yet.
    Seeking(usize),
    /// A receive that has put its message back, and keeps it for the next.
    Holder(usize),
    Access(usize),
}

/// Someone that a node can name.
#[derive(Clone, Copy)]
pub struct Contact {
    pub node: usize,
    pub rank: Rank,
    /// The rank by which that node knows this one.
    pub my_rank: Rank,
    /// This node's end of their link.
    pub end: usize,
}

pub struct Node {
    pub engine: Engine<'static>,
    arenas: Vec<Buffer>,
    pub contacts: Vec<Contact>,
    /// By request, with whether its end is to be reported.
    pub open: BTreeMap<u64, (Operation, bool)>,
    pub left: Option<Departure>,
    /// It makes no call until this is undone.
    pub is_computing: bool,
    /// The buffer of a receive that backed out, and what it held then.
    spare: Option<(Buffer, Vec<u8>)>,
    pub barriers_entered: u32,
    pub in_barrier: bool,
    pub barrier_broken: bool,
    operations_ended: u64,
}

impl Node {
    pub fn ensure_spare_request(&mut self) {
        if !self.engine.has_spare_request() {
            let mut config = *self.engine.config();
            config.spare_requests = 2 * config.spare_requests + 1;
            self.arenas.push(Buffer::with_room(config.growth_bytes()));
            self.engine.grow(config.spare_requests, as_arena(self.arenas.last().unwrap()));
        }
    }
}

fn as_arena(buffer: &Buffer) -> &'static mut [MaybeUninit<u8>] {
    // SAFETY: only the engine uses an arena, and the node keeps both.
    unsafe { std::slice::from_raw_parts_mut(buffer.destination().as_ptr().cast(), buffer.room()) }
}

#[derive(Default)]
pub struct World {
    pub net: Net,
    pub nodes: Vec<Node>,
    pub job_size: usize,
    pub messages: Vec<Message>,
    pub receives: Vec<Receive>,
    pub windows: Vec<Window>,
    pub attachments: Vec<Attachment>,
    pub accesses: Vec<Record>,
    pub has_backed_out: bool,
    now: u64,
}

impl World {
    pub fn new(seed: u64, features: Features, configs: &[Config]) -> Self {
        let mut world = Self { job_size: configs.len(), ..Self::default() };
        (world.net.rng, world.net.features) = (fastrand::Rng::with_seed(seed), features);
        configs.iter().for_each(|&config| _ = world.add_node(config));
        for a in 0..configs.len() {
            for b in a..configs.len() {
                world.join((a, PeerId(b as u32)), (b, PeerId(a as u32)), !features.lazy);
            }
        }
        world
    }

    pub fn add_node(&mut self, config: Config) -> usize {
        let arena = Buffer::with_room(config.arena_bytes());
        self.nodes.push(Node {
            engine: Engine::new(config, as_arena(&arena)).unwrap(),
            arenas: vec![arena],
            contacts: Vec::new(),
            open: BTreeMap::new(),
            left: None,
            is_computing: false,
            spare: None,
            barriers_entered: 0,
            in_barrier: false,
            barrier_broken: false,
            operations_ended: 0,
        });
        self.nodes.len() - 1
    }

    pub fn join(&mut self, a: (usize, PeerId), b: (usize, PeerId), wanted: bool) {
        let end = self.net.ends.len();
        self.net.join(a, b, wanted);
        let [rank, my_rank] = [a, b].map(|(node, peer)| self.nodes[node].engine.rank_of(peer));
        assert!(self.nodes[a.0].contacts.iter().all(|known| known.rank != rank), "a reused rank");
        self.nodes[a.0].contacts.push(Contact { node: b.0, rank, my_rank, end });
        if a != b {
            let back = Contact { node: a.0, rank: my_rank, my_rank: rank, end: end + 1 };
            self.nodes[b.0].contacts.push(back);
        }
    }

    pub fn engine(&mut self, node: usize) -> (&mut Engine<'static>, Port<'_>) {
        (&mut self.nodes[node].engine, Port(&mut self.net, node))
    }

    pub fn living(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].left.is_none()).collect()
    }

    pub fn tick(&mut self) -> u64 {
        self.now += 1;
        self.now
    }

    pub fn message(&mut self, from: usize, to: Contact, tag: u64, len: usize) -> Message {
        Message {
            from,
            to: to.node,
            source: to.my_rank,
            tag,
            channel: 0,
            synchronous: false,
            is_loan: false,
            buffer: Buffer::new(payload(self.messages.len(), len)),
            started_at: self.tick(),
            ended_at: 0,
            outcome: None,
            taker: None,
        }
    }

    fn outgoing(&self, dest: Rank, message: &Message) -> Outgoing<'static> {
        let mut outgoing = Outgoing::new(dest, message.tag, message.buffer.source());
        (outgoing.channel, outgoing.synchronous) = (message.channel, message.synchronous);
        outgoing.immediate = self.messages.len() as u32 + 1;
        outgoing
    }

    /// For half the buffers of an engine that has layouts.
    pub fn layout(&mut self, node: usize, buffer: &Buffer, len: usize) -> Option<Layout<'static>> {
        let is_scattered = self.nodes[node].engine.config().has_layouts && self.net.rng.bool();
        is_scattered.then(|| buffer.in_pieces(len))
    }

    /// Starts a receive into a buffer, perhaps by way of a layout.
    pub fn post(
        &mut self,
        node: usize,
        pattern: Pattern,
        buffer: &Buffer,
        (reported, is_spare): (bool, bool),
    ) -> Result<RequestId, Refusal> {
        let layout = self.layout(node, buffer, buffer.room());
        let (engine, mut port) = self.engine(node);
        let Some(layout) = layout else {
            let posting = Posting::Receive(buffer.destination());
            return engine.post(&mut port, pattern, posting, reported, is_spare);
        };
        // SAFETY: the caller keeps the buffer for as long as the receive.
        unsafe { engine.receive_spread(&mut port, pattern, layout.spread(), reported, is_spare) }
    }

    pub fn send(&mut self, dest: Rank, message: Message, reported: bool) -> bool {
        let (outgoing, node) = (self.outgoing(dest, &message), message.from);
        let layout = self.layout(node, &message.buffer, outgoing.payload.len());
        let (engine, mut port) = self.engine(node);
        let started = match (message.is_loan, layout) {
            (true, _) => engine.send_loan(&mut port, outgoing, reported),
            // SAFETY: the message keeps its buffer.
            (_, Some(layout)) => unsafe {
                engine.send_spread(&mut port, outgoing, layout.spread(), reported, false)
            },
            _ => engine.send(&mut port, outgoing, reported),
        };
        let Some(id) = unless_full(started) else { return false };
        self.open(node, id, Operation::Send(self.messages.len()), reported);
        self.messages.push(message);
        self.harvest(node);
        true
    }

    pub fn try_send(&mut self, dest: Rank, message: Message) -> bool {
        let outgoing = self.outgoing(dest, &message);
        let layout = self.layout(message.from, &message.buffer, outgoing.payload.len());
        let (engine, mut port) = self.engine(message.from);
        let sent = match layout {
            Some(layout) => engine.try_send_spread(&mut port, outgoing, layout.spread()),
            None => engine.try_send(&mut port, outgoing),
        };
        match sent {
            Ok(true) => {}
            Ok(false) | Err(Refusal::PeerGone) => return false,
            Err(Refusal::TooLong { limit }) if outgoing.payload.len() > limit => return false,
            Err(refusal) => panic!("try_send: {refusal:?}"),
        }
        self.messages.push(message);
        self.send_ended(self.messages.len() - 1, Outcome::Done);
        true
    }

    pub fn record(&mut self, node: usize, kind: Kind, wanted: Wanted, buffer: Buffer) -> usize {
        let (started_at, result, message) = (self.tick(), None, None);
        let ended_at = started_at;
        self.receives.push(Receive {
            node,
            kind,
            wanted,
            buffer,
            started_at,
            ended_at,
            result,
            message,
            is_task: false,
            put_back_at: None,
        });
        self.receives.len() - 1
    }

    pub fn open(&mut self, node: usize, id: RequestId, operation: Operation, reported: bool) {
        assert!(self.nodes[node].open.insert(id.to_bits(), (operation, reported)).is_none());
    }

    pub fn receive(
        &mut self,
        node: usize,
        wanted: Wanted,
        room: usize,
        reported: bool,
    ) -> Option<usize> {
        let (buffer, pattern) = (self.buffer(node, room), wanted.pattern());
        let takes_shortcuts = self.net.rng.bool();
        if takes_shortcuts && let Some(result) = self.intercept(node, pattern, &buffer) {
            let receive = self.record(node, Kind::Receive, wanted, buffer);
            self.receive_ended(receive, result);
            return Some(receive);
        }
        let engine = &mut self.nodes[node].engine;
        let shortcut = (takes_shortcuts && reported)
            .then(|| engine.post_if_ready(pattern, &mut buffer.destination()));
        let id = match shortcut.flatten() {
            Some(id) => id,
            None => unless_full(self.post(node, pattern, &buffer, (reported, false)))?,
        };
        let receive = self.record(node, Kind::Receive, wanted, buffer);
        self.open(node, id, Operation::Receive(receive), reported);
        self.harvest(node);
        Some(receive)
    }

    /// Often the buffer of the last receive that backed out, as a program that retries would pass.
    fn buffer(&mut self, node: usize, room: usize) -> Buffer {
        let reuses = self.net.rng.u8(..4) > 0;
        let Some((mut buffer, held)) = self.nodes[node].spare.take_if(|_| reuses) else {
            return Buffer::with_room(room);
        };
        assert!(buffer.bytes() == held, "a write came after its receive had backed out");
        if self.net.rng.u8(..4) == 0 {
            buffer.poison(buffer.room().min(1));
        }
        buffer
    }

    /// Receives in place, if the message is lent.
    pub fn borrow(&mut self, node: usize, wanted: Wanted) {
        let Some((envelope, lease)) = self.nodes[node].engine.borrow(&wanted.pattern()) else {
            return;
        };
        let buffer = Buffer::with_room(lease.bytes().len());
        buffer.destination().fill(lease.bytes());
        let receive = self.record(node, Kind::Receive, wanted, buffer);
        self.receive_ended(receive, Completion::done(envelope));
    }

    /// Offers the engine the next frame of each link, until it takes one.
    fn intercept(&mut self, node: usize, pattern: Pattern, buffer: &Buffer) -> Option<Completion> {
        let engine = &mut self.nodes[node].engine;
        let mut ends = self.net.ends.iter_mut().filter(|end| end.node == node && end.up);
        engine.is_idle_for(&pattern).then_some(())?;
        let envelope = ends
            .find_map(|end| engine.intercept(end.peer, end, &pattern, &mut buffer.destination()))?;
        Some(Completion::done(envelope))
    }

    pub fn probe(&mut self, node: usize, wanted: Wanted) -> Option<Completion> {
        let (engine, mut port) = self.engine(node);
        let found = engine.probe(&mut port, wanted.pattern()).unwrap()?;
        self.note_probe(node, wanted, found);
        Some(found)
    }

    pub fn note_probe(&mut self, node: usize, wanted: Wanted, found: Completion) {
        let probe = self.record(node, Kind::Probe, wanted, Buffer::with_room(0));
        self.receives[probe].result = Some(found);
        self.receives[probe].message = self.identify(probe, &found);
    }

    pub fn claim(&mut self, node: usize, wanted: Wanted) {
        let (engine, mut port) = self.engine(node);
        let Some((found, id)) = unless_full(engine.claim(&mut port, wanted.pattern())).flatten()
        else {
            return;
        };
        let kind = if id.is_some() { Kind::Claim } else { Kind::Probe };
        let claim = self.record(node, kind, wanted, Buffer::with_room(0));
        match id {
            Some(id) => self.open(node, id, Operation::Claim(claim), false),
            None => self.receives[claim].result = Some(found),
        }
        if let Some(message) = self.identify(claim, &found) {
            self.take(claim, message);
        }
    }

    /// Gives a claim a buffer of this size, or discards it.
    pub fn resolve_claim(&mut self, node: usize, id: RequestId, room: Option<usize>) {
        let Some((Operation::Claim(claim), _)) = self.nodes[node].open.remove(&id.to_bits()) else {
            panic!("not a claim")
        };
        let reported = self.net.rng.bool();
        let buffer = Buffer::with_room(room.unwrap_or(0));
        let (layout, bytes) = (self.layout(node, &buffer, buffer.room()), buffer.destination());
        self.receives[claim].buffer = buffer;
        let (engine, mut port) = self.engine(node);
        assert!(engine.is_claim(id));
        if room.is_some() {
            match layout {
                // SAFETY: the record keeps the buffer.
                Some(layout) => unsafe {
                    engine.receive_claimed_spread(&mut port, id, layout.spread(), reported)
                },
                None => engine.receive_claimed(&mut port, id, bytes, reported),
            }
            .unwrap();
            self.open(node, id, Operation::Receive(claim), reported);
        } else {
            engine.discard(&mut port, id).unwrap();
            self.receives[claim].kind = Kind::Discard;
        }
        self.harvest(node);
    }

    pub fn back_out(&mut self, node: usize, id: RequestId, times_out: bool) {
        let (operation, _) = self.nodes[node].open[&id.to_bits()];
        match operation {
            Operation::Access(at) => self.accesses[at].has_backed_out = true,
            _ => self.has_backed_out = true,
        }
        let (engine, mut port) = self.engine(node);
        let in_use = engine.backlog().requests_in_use();
        let ended = match times_out {
            true => engine.time_out(&mut port, id).unwrap(),
            false => engine.cancel(&mut port, id).unwrap(),
        };
        assert_eq!(ended, engine.result(id).unwrap().is_some());
        assert!(ended || !times_out || !matches!(operation, Operation::Send(_)));
        self.harvest(node);
        let is_freed = self.nodes[node].engine.backlog().requests_in_use() < in_use;
        assert!(
            is_freed || !ended || !matches!(operation, Operation::Send(_)),
            "a request is held"
        );
    }

    /// The node ends every link. If it dies, what it has in flight may be lost.
    pub fn leave(&mut self, node: usize, how: Departure) {
        for contact in self.nodes[node].contacts.clone() {
            let end = &self.net.ends[contact.end];
            let (peer, remote) = (end.peer, end.remote);
            if end.closed.is_none() {
                let (engine, mut port) = self.engine(node);
                engine.disconnect(&mut port, peer, how);
                // Its engine may already have had another reason, but the peers see this one.
                self.net.ends[contact.end].closed = Some(how);
            }
            if how == Departure::Lost {
                let inbox = &mut self.net.ends[remote].inbox;
                inbox.truncate(self.net.rng.usize(..=inbox.len()));
            }
        }
        self.nodes[node].left = Some(how);
        self.harvest(node);
    }

    /// One round of a node's progress. Says whether anything happened.
    pub fn progress(&mut self, node: usize) -> bool {
        let mut happened = false;
        for at in self.net.ends_of[&node].clone() {
            let end = &self.net.ends[at];
            let (peer, unheard) = (end.peer, end.inbox.is_empty());
            let refused = self.net.ends[end.remote].closed.filter(|_| unheard);
            if !end.wanted || end.up || end.closed.is_some() || self.net.tease(2) {
                continue;
            }
            (self.net.ends[at].up, happened) = (true, true);
            let limit = self.net.features.payload_limit;
            let (engine, mut port) = self.engine(node);
            match refused {
                Some(how) => engine.disconnect(&mut port, peer, as_seen_by_peer(how)),
                None => engine.connected(peer, limit),
            }
        }
        let (engine, mut port) = self.engine(node);
        happened |= engine.progress(&mut port);
        happened |= self.poll_barrier(node);
        self.harvest(node);
        if happened {
            self.check_signals();
        }
        happened
    }

    pub fn enter_barrier(&mut self, node: usize) {
        let state = &mut self.nodes[node];
        if node < self.job_size && !state.in_barrier && !state.barrier_broken {
            (state.in_barrier, state.barriers_entered) = (true, state.barriers_entered + 1);
            self.poll_barrier(node);
        }
    }

    fn poll_barrier(&mut self, node: usize) -> bool {
        if !self.nodes[node].in_barrier {
            return false;
        }
        let frames = self.net.frames_sent;
        let (engine, mut port) = self.engine(node);
        let awaited = engine.barrier_awaits();
        let Some(result) = engine.poll_barrier(&mut port) else {
            return awaited != engine.barrier_awaits() || frames != self.net.frames_sent;
        };
        let (job, entered) = (&self.nodes[..self.job_size], self.nodes[node].barriers_entered);
        let is_right = match result {
            Ok(()) => job.iter().all(|other| other.barriers_entered >= entered),
            Err(gone) => job[gone as usize].left.is_some(),
        };
        assert!(is_right || self.net.liar.is_some(), "node {node}'s barrier gave {result:?}");
        (self.nodes[node].in_barrier, self.nodes[node].barrier_broken) = (false, result.is_err());
        true
    }

    /// Makes progress everywhere until nothing more can happen.
    pub fn settle(&mut self) {
        for _ in 0..1_000_000 {
            self.net.teased = false;
            let mut calling = self.living();
            calling.retain(|&node| !self.nodes[node].is_computing);
            let happened = calling.into_iter().fold(false, |any, node| self.progress(node) | any);
            if !happened && !self.net.teased {
                return;
            }
        }
        panic!("the engines never come to rest");
    }

    /// Takes the results of the operations that have ended.
    pub fn harvest(&mut self, node: usize) {
        self.harvest_tasks(node);
        let state = &mut self.nodes[node];
        let ended = state.engine.operations_ended();
        let is_news = std::mem::replace(&mut state.operations_ended, ended) != ended;
        let mut named: Vec<_> = std::iter::from_fn(|| state.engine.next_completion()).collect();
        let mut accesses = Vec::new();
        for (bits, (operation, reported)) in state.open.clone() {
            let id = RequestId::from_bits(bits);
            if !matches!(
                operation,
                Operation::Send(_) | Operation::Receive(_) | Operation::Access(_)
            ) {
                continue;
            }
            let state = &mut self.nodes[node];
            let Some(result) = state.engine.take_result(id).unwrap() else { continue };
            assert!(is_news, "an operation ended uncounted");
            assert_eq!(state.engine.result(id), Err(Refusal::StaleRequest));
            assert_eq!(named.extract_if(.., |other| *other == id).count(), usize::from(reported));
            assert!(!self.net.holds(node, id.slot()), "{operation:?} ended with its buffer lent");
            state.open.remove(&bits);
            match operation {
                Operation::Send(message) => self.send_ended(message, result.outcome),
                Operation::Receive(at) => self.receive_ended(at, result),
                Operation::Access(at) => {
                    self.access_ended(at, result);
                    accesses.push(at);
                }
                _ => unreachable!(),
            }
        }
        // Only now, since each check needs the outcomes of earlier accesses.
        accesses.into_iter().for_each(|at| self.check_result(at));
        assert_eq!(named, [], "completions named operations that had not just ended");
    }

    fn send_ended(&mut self, message: usize, outcome: Outcome) {
        let now = self.tick();
        let message = &mut self.messages[message];
        (message.outcome, message.ended_at) = (Some(outcome), now);
        message.buffer.poison(message.buffer.bytes().len());
    }

    fn receive_ended(&mut self, at: usize, result: Completion) {
        let claimed = self.receives[at].message.take();
        // A claim that is given back may have found its next taker already.
        if let Some(message) = claimed {
            self.messages[message].taker.take_if(|taker| *taker == at);
        }
        if let Some(message) = self.identify(at, &result) {
            assert!(claimed.is_none_or(|claimed| claimed == message), "a claim changed message");
            self.take(at, message);
            let (buffer, len) = (&self.receives[at].buffer, result.envelope.len as usize);
            assert_eq!(result.outcome == Outcome::Truncated, len > buffer.room());
            let kept = len.min(buffer.room());
            assert!(buffer.bytes()[..kept] == payload(message, len)[..kept], "a wrong payload");
        }
        let now = self.tick();
        let receive = &mut self.receives[at];
        (receive.result, receive.ended_at) = (Some(result), now);
        if matches!(result.outcome, Outcome::TimedOut | Outcome::Cancelled) && self.net.rng.bool() {
            let buffer = std::mem::replace(&mut receive.buffer, Buffer::with_room(0));
            let held = buffer.bytes().to_vec();
            self.nodes[receive.node].spare = Some((buffer, held));
        }
        receive.buffer.poison(receive.buffer.room());
    }

    pub fn take(&mut self, receive: usize, message: usize) {
        self.receives[receive].message = Some(message);
        // The reference matcher catches a message that ends up with two takers.
        self.messages[message].taker = Some(receive);
    }

    /// The honest message that a result describes, checked against what was sent.
    pub fn identify(
        &self,
        receive: usize,
        Completion { outcome, envelope, .. }: &Completion,
    ) -> Option<usize> {
        let Receive { node, wanted, .. } = self.receives[receive];
        if !matches!(outcome, Outcome::Done | Outcome::Truncated) {
            return None;
        }
        let from = self.nodes[node].contacts.iter().find(|known| known.rank == envelope.source);
        if self.net.liar == Some(from.unwrap().node) || self.net.liar == Some(node) {
            return None;
        }
        let sent = &self.messages[number(envelope).unwrap()];
        assert_eq!(
            (node, envelope.source, envelope.tag, envelope.channel, envelope.len as usize),
            (sent.to, sent.source, sent.tag, sent.channel, sent.buffer.bytes().len())
        );
        assert!(wanted.accepts(sent), "{wanted:?} took {envelope:?}");
        number(envelope)
    }
}

fn unless_full<T>(result: Result<T, Refusal>) -> Option<T> {
    match result {
        Err(Refusal::NoFreeRequest) => None,
        result => Some(result.unwrap()),
    }
}
