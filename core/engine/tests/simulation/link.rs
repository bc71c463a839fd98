//! A simulated network that takes every liberty that `Transport` allows, and checks what the
//! engine promises in return.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use spinwire_engine::window::{self, Landing, Notice, Posted, Terms, Work};
use spinwire_engine::wire::{Header, Key, MIN_PAYLOAD_LIMIT};
use spinwire_engine::{
    Data, Departure, Destination, Frames, Lease, Lent, Outcome, PeerId, Pull, Released, Sent, Sink,
    Source, Transport, Urgency,
};

use crate::lanes::Lane;

pub type Frame = (Header, Vec<u8>);

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// What the links of one run are like.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub payload_limit: usize,
    /// Frames in flight each way.
    pub capacity: usize,
    /// Refuses frames and holds them back at random.
    pub fickle: bool,
    pub queues: bool,
    pub lands_data: bool,
    pub exposes: bool,
    pub offers: bool,
    pub lazy: bool,
    pub deposits: bool,
    pub lends: bool,
    /// The length of the parts of a pull; 0 if it has only one.
    pub part: usize,
}

impl Features {
    pub fn random(rng: &mut Rng) -> Self {
        Self {
            payload_limit: pick(rng, &[MIN_PAYLOAD_LIMIT, 100, 700]),
            capacity: pick(rng, &[1, 2, 8, 1000]),
            fickle: rng.u8(..4) > 0,
            queues: rng.bool(),
            lands_data: rng.bool(),
            exposes: rng.bool(),
            offers: rng.bool(),
            lazy: rng.bool(),
            deposits: rng.bool(),
            lends: rng.bool(),
            part: pick(rng, &[0, 50, 1000]),
        }
    }
}

/// One node's end of a link.
#[derive(Default)]
pub struct End {
    pub node: usize,
    pub peer: PeerId,
    pub remote: usize,
    pub wanted: bool,
    pub up: bool,
    pub closed: Option<Departure>,
    pub inbox: VecDeque<Frame>,
    queued: VecDeque<Frame>,
    tickets: u64,
    /// The slot being pulled into, and how far that has got.
    pull: Option<(u32, usize)>,
    /// The peer's offers that have ended since its last frame arrived, perhaps in mid-read.
    just_ended: Vec<u64>,
    /// Credit for the other end.
    deposit: [u32; 2],
}

impl Frames for End {
    fn next_if<T>(&mut self, take: impl FnOnce(Header, Source<'_>) -> Option<T>) -> Option<T> {
        let (header, payload) = self.inbox.front()?;
        let taken = take(*header, payload[..].into())?;
        self.inbox.pop_front();
        self.just_ended.clear();
        Some(taken)
    }
}

enum Memory {
    Offered { bytes: Source<'static>, taken: bool },
    Exposed { window: Destination<'static>, begun: bool },
}

struct Loan {
    end: usize,
    slot: u32,
    memory: Memory,
}

#[derive(Default)]
pub struct Net {
    pub rng: Rng,
    pub features: Features,
    pub ends: Vec<End>,
    /// The node whose frames are tampered with.
    pub liar: Option<usize>,
    /// The network refused or delayed something by chance, so a retry may get further.
    pub teased: bool,
    pub frames_sent: u64,
    /// Payload bytes that were streamed or pulled.
    pub bytes_moved: usize,
    /// The indices of each node's ends.
    pub ends_of: BTreeMap<usize, Vec<usize>>,
    pub lanes: Vec<Lane>,
    /// The payloads that were lent. Each lease holds a count.
    lent: Vec<Arc<Vec<u8>>>,
    loans: BTreeMap<u64, Loan>,
    revoked: BTreeSet<u64>,
    keys: u64,
}

impl Net {
    pub fn join(&mut self, a: (usize, PeerId), b: (usize, PeerId), wanted: bool) {
        let first = self.ends.len();
        let sides = if a == b { vec![(a, first)] } else { vec![(a, first + 1), (b, first)] };
        for ((node, peer), remote) in sides {
            self.ends_of.entry(node).or_default().push(self.ends.len());
            self.ends.push(End { node, peer, remote, wanted, ..End::default() });
        }
    }

    /// Whether the network may still touch the buffer of this operation.
    pub fn holds(&self, node: usize, slot: u32) -> bool {
        let pulls = |end: &End| end.node == node && end.pull.is_some_and(|pull| pull.0 == slot);
        self.loans.values().any(|loan| self.ends[loan.end].node == node && loan.slot == slot)
            || self.ends_of[&node].iter().any(|&at| pulls(&self.ends[at]))
            || self.lanes.iter().any(|lane| self.ends[lane.end].node == node && lane.holds(slot))
    }

    pub fn is_empty(&self) -> bool {
        self.loans.is_empty() && self.ends.iter().all(|end| end.pull.is_none())
    }

    pub fn leases(&self) -> usize {
        self.lent.iter().map(|bytes| Arc::strong_count(bytes) - 1).sum()
    }

    fn lease(&self, number: &[u8]) -> Option<Lease> {
        unsafe fn give_back(owner: *const (), _: u64) {
            // SAFETY: `owner` is the count that was made below, and a lease ends once.
            drop(unsafe { Arc::from_raw(owner.cast::<Vec<u8>>()) });
        }
        let bytes = self.lent.get(usize::from_le_bytes(number.try_into().ok()?))?;
        let owner = Arc::into_raw(bytes.clone()).cast();
        // SAFETY: that count keeps the bytes until `give_back`.
        Some(unsafe {
            Lease::new(Source::from_raw(bytes.as_ptr(), bytes.len()), give_back, owner, 0)
        })
    }

    pub fn tease(&mut self, one_in: u32) -> bool {
        let teases = self.features.fickle && self.rng.u32(..one_in) == 0;
        self.teased |= teases;
        teases
    }

    fn transmit(&mut self, from: usize, frame: Frame) {
        let to = self.ends[from].remote;
        crate::hostile::check_for_secrets(&frame);
        let frames = match self.liar == Some(self.ends[from].node) {
            true => crate::hostile::tamper(&mut self.rng, frame),
            false => vec![frame],
        };
        if self.ends[to].closed.is_none() {
            self.ends[to].inbox.extend(frames);
        }
    }

    fn lend(&mut self, end: usize, slot: u32, memory: Memory) -> Option<Key> {
        assert!(!self.holds(self.ends[end].node, slot), "a buffer was lent twice");
        self.keys += 1;
        self.loans.insert(self.keys, Loan { end, slot, memory });
        Some([self.keys, 0])
    }

    /// What the other end of `end` has lent under `key`.
    fn borrow(&mut self, end: usize, key: Key) -> Option<&mut Memory> {
        let remote = self.ends[end].remote;
        let loan = self.loans.get_mut(&key[0])?;
        (loan.end == remote).then_some(&mut loan.memory)
    }
}

/// In the second word of a key, beside the offset: more parts follow this one.
const NOT_LAST: u64 = 1 << 63;

fn take_from(deposit: &mut [u32; 2], most: [u32; 2]) -> [u32; 2] {
    [0, 1].map(|at| {
        let taken = deposit[at].min(most[at]);
        deposit[at] -= taken;
        taken
    })
}

/// The network as one node sees it.
pub struct Port<'a>(pub &'a mut Net, pub usize);

impl Port<'_> {
    fn end(&self, peer: PeerId) -> usize {
        let is_it = |&at: &usize| self.0.ends[at].peer == peer && self.0.ends[at].closed.is_none();
        let mut ends = self.0.ends_of[&self.1].iter().copied();
        ends.find(is_it).expect("the engine used a link that it had closed")
    }

    fn live_ends(&self) -> Vec<usize> {
        let is_live = |&at: &usize| self.0.ends[at].up && self.0.ends[at].closed.is_none();
        self.0.ends_of[&self.1].iter().copied().filter(is_live).collect()
    }

    fn drain_queue(&mut self, at: usize, sink: &mut impl Sink) -> bool {
        let mut moved = false;
        while !self.0.ends[at].queued.is_empty() && !self.0.tease(3) {
            let frame = self.0.ends[at].queued.pop_front().unwrap();
            self.0.transmit(at, frame);
            let end = &self.0.ends[at];
            sink.flushed(end.peer, end.tickets - end.queued.len() as u64);
            moved = true;
        }
        moved
    }

    fn deliver(&mut self, at: usize, (header, payload): Frame, sink: &mut impl Sink) {
        let peer = self.0.ends[at].peer;
        self.0.ends[at].just_ended.clear();
        if header.is_loan() {
            return match self.0.lease(&payload) {
                Some(lease) => sink.loan(peer, header, lease),
                None => sink.ended(peer, Departure::Misbehaved("it lent nothing")),
            };
        }
        if !(header.is_data() && self.0.features.lands_data) {
            return sink.frame(peer, header, Source::from(&payload[..]));
        }
        let piece = &payload[..self.0.rng.usize(..=payload.len())];
        let mut landed = piece.len();
        if landed > 0 {
            match sink.data_destination(peer, header) {
                Some(mut destination) => {
                    landed = destination.fill(Source::from(piece));
                    sink.data_landed(peer, header, landed);
                }
                None => sink.frame(peer, header, Source::from(piece)),
            }
        }
        if landed < payload.len() {
            self.0.ends[at].inbox.push_front((header, payload[landed..].to_vec()));
        }
    }
}

pub fn to_vec(bytes: Source<'_>) -> Vec<u8> {
    let mut copy = vec![0; bytes.len()];
    Destination::from(&mut copy[..]).fill(bytes);
    copy
}

impl Transport for Port<'_> {
    fn send(&mut self, peer: PeerId, header: Header, bytes: Source<'_>, urgency: Urgency) -> Sent {
        let (at, net) = (self.end(peer), &mut *self.0);
        let (end, features) = (&net.ends[at], net.features);
        assert!(end.up, "a frame was sent before the link was up");
        assert!(bytes.len() <= features.payload_limit || header.is_data());
        let in_flight = end.queued.len() + net.ends[end.remote].inbox.len();
        let queues = !end.queued.is_empty()
            || (features.queues && urgency == Urgency::MayQueue && net.rng.bool());
        if in_flight >= features.capacity || (queues && urgency == Urgency::Now) || net.tease(6) {
            return Sent::Full;
        }
        net.frames_sent += 1;
        net.bytes_moved += if header.is_data() { bytes.len() } else { 0 };
        if !queues {
            net.transmit(at, (header, to_vec(bytes)));
            return Sent::Done;
        }
        let end = &mut net.ends[at];
        end.queued.push_back((header, to_vec(bytes)));
        end.tickets += 1;
        Sent::Queued(end.tickets)
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut happened = false;
        for at in self.live_ends() {
            happened |= self.drain_queue(at, sink) | self.0.run_lanes(at);
            while !self.0.ends[at].inbox.is_empty() && !self.0.tease(3) {
                let (limit, end) = (self.0.rng.u32(..4), &mut self.0.ends[at]);
                if sink.frames(end.peer, end, limit) == 0 {
                    let frame = end.inbox.pop_front().unwrap();
                    self.deliver(at, frame, sink);
                }
                happened = true;
            }
            let end = &self.0.ends[at];
            if let Some(how) = self.0.ends[end.remote].closed.filter(|_| end.inbox.is_empty()) {
                sink.ended(end.peer, as_seen_by_peer(how));
                happened = true;
            }
        }
        happened
    }

    fn flush(&mut self, sink: &mut impl Sink) {
        for at in self.live_ends() {
            self.drain_queue(at, sink);
        }
    }

    fn connect(&mut self, peer: PeerId) {
        let at = self.end(peer);
        let remote = self.0.ends[at].remote;
        (self.0.ends[at].wanted, self.0.ends[remote].wanted) = (true, true);
    }

    fn close(&mut self, peer: PeerId, departure: Departure) {
        let (at, net) = (self.end(peer), &mut *self.0);
        let nodes = [self.1, net.ends[net.ends[at].remote].node];
        if let Departure::Misbehaved(offence) = departure {
            assert!(net.liar.is_some_and(|liar| nodes.contains(&liar)), "{nodes:?}: {offence}");
        }
        let end = &mut net.ends[at];
        (end.closed, end.pull) = (Some(departure), None);
        end.inbox.clear();
        end.queued.clear();
        net.loans.retain(|_, loan| loan.end != at);
        net.lanes.iter_mut().filter(|lane| lane.end == at).for_each(|lane| lane.pieces.clear());
    }

    fn send_data(&mut self, peer: PeerId, data: Data<'_>) -> usize {
        let at = self.end(peer);
        let piece = data.bytes.take(self.0.rng.usize(1..=4 * data.payload_limit));
        let Some(key) = data.window.filter(|key| !self.0.revoked.contains(&key[0])) else {
            let sent = self.send(peer, data.header, piece, Urgency::MayQueue);
            return if sent == Sent::Full { 0 } else { piece.len() };
        };
        if self.0.tease(4) {
            return 0;
        }
        let excused = self.0.liar.is_some() || self.0.ends[self.0.ends[at].remote].closed.is_some();
        match self.0.borrow(at, key) {
            Some(Memory::Exposed { window, begun }) => {
                *begun = true;
                let written = window.reborrow().skip(data.offset).fill(piece);
                assert!(written == piece.len() || excused, "a write overran its window");
            }
            _ => assert!(excused, "a window was released while its peer was writing"),
        }
        piece.len()
    }

    fn lend(&mut self, peer: PeerId, header: Header, payload: Source<'_>) -> Lent {
        let number = self.0.lent.len().to_le_bytes();
        if !self.0.features.lends {
            return Lent::Unable;
        }
        self.0.lent.push(Arc::new(to_vec(payload)));
        match self.send(peer, header, number[..].into(), Urgency::Now) {
            Sent::Full => Lent::Later,
            _ => Lent::Done,
        }
    }

    fn deposit(&mut self, peer: PeerId, [messages, cells]: [u32; 2]) -> bool {
        let at = self.end(peer);
        let held = &mut self.0.ends[at].deposit;
        if self.0.features.deposits {
            *held = [held[0] + messages, held[1] + cells];
        }
        self.0.features.deposits
    }

    fn reclaim(&mut self, peer: PeerId, most: [u32; 2]) -> [u32; 2] {
        let at = self.end(peer);
        take_from(&mut self.0.ends[at].deposit, most)
    }

    fn draw(&mut self, peer: PeerId, most: [u32; 2]) -> [u32; 2] {
        let at = self.0.ends[self.end(peer)].remote;
        take_from(&mut self.0.ends[at].deposit, most)
    }

    fn part(&mut self, _: PeerId, key: Key, rest: Range<usize>) -> Option<(Key, usize)> {
        let end = rest.end.min(rest.start + self.0.features.part);
        let place = rest.start as u64 | if end < rest.end { NOT_LAST } else { 0 };
        (self.0.features.part > 0).then_some(([key[0], place], end))
    }

    fn expose(&mut self, peer: PeerId, slot: u32, buffer: Destination<'_>) -> Option<Key> {
        if !self.0.features.exposes || self.0.rng.u8(..4) == 0 {
            return None;
        }
        // SAFETY: the simulator frees no buffer until the run is over.
        let buffer = unsafe { Destination::from_raw(buffer.as_ptr(), buffer.len()) };
        self.0.lend(self.end(peer), slot, Memory::Exposed { window: buffer, begun: false })
    }

    fn revoke(&mut self, peer: PeerId, slot: u32) -> bool {
        let (at, net) = (self.end(peer), &mut *self.0);
        let is_it = |(_, loan): &(&u64, &Loan)| loan.end == at && loan.slot == slot;
        let (&key, loan) = net.loans.iter().find(is_it).expect("only a loan can be revoked");
        let Memory::Exposed { begun, .. } = loan.memory else { panic!("an offer was revoked") };
        if begun || net.rng.bool() {
            return false;
        }
        net.loans.remove(&key);
        net.revoked.insert(key)
    }

    fn offer(&mut self, peer: PeerId, slot: u32, buffer: Source<'_>) -> Option<Key> {
        if !self.0.features.offers || self.0.rng.u8(..4) == 0 {
            return None;
        }
        // SAFETY: as in `expose`.
        let bytes = unsafe { Source::from_raw(buffer.as_ptr(), buffer.len()) };
        self.0.lend(self.end(peer), slot, Memory::Offered { bytes, taken: false })
    }

    fn prefers_pull(&mut self, _: PeerId, _: usize) -> bool {
        self.0.rng.bool()
    }

    fn pull(&mut self, peer: PeerId, slot: u32, key: Key, buffer: Destination<'_>) -> Pull {
        let (at, net) = (self.end(peer), &mut *self.0);
        let (pulling, moved) = *net.ends[at].pull.get_or_insert((slot, 0));
        assert_eq!(pulling, slot, "two pulls from one peer at once");
        if net.tease(4) {
            return Pull::Waiting;
        }
        net.ends[at].pull = None;
        let (fails, step) = (net.rng.u8(..12) == 0, net.rng.usize(1..=buffer.len().max(1)));
        if net.ends[at].just_ended.contains(&key[0]) && net.liar.is_none() && step % 2 == 0 {
            buffer.skip(moved).fill(Source::from(&vec![0xEE; step][..]));
            return Pull::Spoiled;
        }
        let Some(Memory::Offered { bytes, taken }) = net.borrow(at, key) else {
            return Pull::Failed;
        };
        let (bytes, len) = (bytes.skip((key[1] & !NOT_LAST) as usize), buffer.len());
        if fails || len > bytes.len() {
            return Pull::Failed;
        }
        let copied = buffer.skip(moved).fill(bytes.skip(moved).take(step));
        let moved = moved + copied;
        *taken |= moved == len && key[1] & NOT_LAST == 0;
        net.bytes_moved += copied;
        if moved == len {
            return Pull::Done;
        }
        net.ends[at].pull = Some((slot, moved));
        Pull::Advanced
    }

    fn post(&mut self, peer: PeerId, lane: u32, slot: u32, offset: u64, work: Work<'_>) -> Posted {
        self.0.post(self.end(peer), lane, slot, offset, work)
    }

    fn landing(&mut self, peer: PeerId, lane: u32, slot: u32) -> Landing {
        self.0.landing(self.end(peer), lane, slot)
    }

    fn leave_lane(&mut self, peer: PeerId, lane: u32, slot: u32) -> bool {
        self.0.leave_lane(self.end(peer), lane, slot)
    }

    /// The answer repeats the notice.
    fn on_notice(
        &mut self,
        peer: PeerId,
        window: u64,
        _: Option<window::Memory>,
        &Notice { topic, detail, words: [first, second, third] }: &Notice,
    ) -> Result<Terms, Outcome> {
        let at = self.end(peer);
        let lanes = self.0.lanes.iter_mut().filter(|lane| (lane.end, lane.window) == (at, window));
        lanes.for_each(|lane| lane.is_revoked |= topic == Notice::REVOKED);
        Ok([u64::from(topic) << 16 | u64::from(detail), first, second, third])
    }

    fn release(&mut self, peer: PeerId, slot: u32) -> Released {
        let at = self.end(peer);
        self.0.ends[at].pull.take_if(|pull| pull.0 == slot);
        let is_it = |(_, loan): &(&u64, &Loan)| loan.end == at && loan.slot == slot;
        let key = self.0.loans.iter().find(is_it).map(|(&key, _)| key);
        let remote = self.0.ends[at].remote;
        self.0.ends[remote].just_ended.extend(key);
        match key.and_then(|key| self.0.loans.remove(&key)) {
            Some(Loan { memory: Memory::Offered { taken: true, .. }, .. }) => Released::Taken,
            _ => Released::Untaken,
        }
    }
}

pub fn as_seen_by_peer(how: Departure) -> Departure {
    if how == Departure::Closed { how } else { Departure::Lost }
}
