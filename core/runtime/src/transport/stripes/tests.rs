//! Rails that are slow, full and failing at random, before a receiver that checks every rule.

use std::collections::{HashMap, HashSet};

use zerocopy::FromBytes;

use super::*;

static PAYLOAD: [u8; 40 * CHUNK + 5] = [0; _];

fn header(kind: u8, receive: u64) -> Header {
    let bytes = [[kind, 0, 0, 0, 0, 0, 0, 0], receive.to_le_bytes()].concat();
    Header::read_from_bytes(&bytes).unwrap()
}

/// The ordered path delivers at once.
struct Network {
    chance: fastrand::Rng,
    under_way: Vec<VecDeque<Chunk>>,
    landed: Vec<u32>,
    /// By slot, which is never reused here.
    offsets: HashMap<u32, HashSet<usize>>,
    ended: HashSet<u32>,
    withdrawn: HashSet<u32>,
    /// Rails that have failed, and whose late writes could still land.
    unshut: HashSet<usize>,
}

impl Network {
    fn land(&mut self, chunk: Chunk) {
        assert!(!self.ended.contains(&chunk.slot), "a chunk landed after its payload's end");
        self.offsets.entry(chunk.slot).or_default().insert(chunk.offset);
    }
}

impl Paths for Network {
    fn put(&mut self, rail: usize, chunk: &Chunk) -> bool {
        assert!(!self.withdrawn.contains(&chunk.slot), "a withdrawn buffer was read");
        let has_room = self.chance.bool();
        match rail {
            _ if !has_room => {}
            0 => self.land(*chunk),
            _ => self.under_way[rail].push_back(*chunk),
        }
        has_room
    }

    fn tell(&mut self, frame: Header) -> bool {
        if self.chance.bool() {
            return false;
        }
        if let Some((note::DOWN, rail, ..)) = frame.as_note() {
            return self.unshut.remove(&rail.into());
        }
        let slot = (0..).find(|&slot| frame.is_for_same_receive(header(6, slot))).unwrap() as u32;
        assert!(self.unshut.is_empty(), "an end overtook the news of a failed rail");
        assert_eq!(self.offsets[&slot].len(), PAYLOAD.len().div_ceil(CHUNK), "an end came early");
        self.ended.insert(slot)
    }
}

#[test]
fn every_payload_is_whole_before_its_end_whatever_the_rails_do() {
    const SENDS: u32 = 12;
    let mut failures = 0;
    for seed in 0..300 {
        let count = 2 + seed as usize % 3;
        let (mut stripes, mut chance) = (Stripes::new(count), fastrand::Rng::with_seed(seed));
        let mut net = Network {
            chance: chance.fork(),
            under_way: vec![VecDeque::new(); count],
            landed: vec![0; count],
            offsets: HashMap::new(),
            ended: HashSet::new(),
            withdrawn: HashSet::new(),
            unshut: HashSet::new(),
        };
        let (mut slot, mut offset, mut steps) = (0, 0, 0);
        while slot < SENDS || stripes.is_busy() {
            steps += 1;
            assert!(steps < 1_000_000, "seed {seed} is stuck");
            let rail = chance.usize(1..count);
            match chance.u32(..2000) {
                0 | 1998.. if !stripes.is_down(rail) => {
                    net.under_way[rail].clear();
                    net.unshut.insert(rail);
                    stripes.fail(rail, "cut", true);
                    failures += 1;
                }
                1 if !net.ended.contains(&slot.saturating_sub(1)) && slot > 0 => {
                    net.withdrawn.insert(slot - 1);
                    stripes.forget(slot - 1);
                }
                2..300 => {
                    stripes.open(rail);
                    if let Some(chunk) = net.under_way[rail].pop_front() {
                        net.land(chunk);
                        net.landed[rail] += 1;
                        assert!(stripes.note_landed(rail, net.landed[rail]));
                    }
                }
                300..800 => _ = stripes.advance(&mut net),
                _ if slot == SENDS => {}
                _ if offset < PAYLOAD.len() => {
                    let (header, bytes) =
                        (header(5, slot.into()), Source::from(&PAYLOAD[offset..]));
                    let chunk = Chunk { slot, header, window: [0; 2], offset, bytes };
                    offset += stripes.send_next(&mut net, chunk);
                }
                _ => {
                    let end = header(6, slot.into());
                    if stripes.hold_back(end).map_or_else(|| net.tell(end), |it| it != Sent::Full) {
                        (slot, offset) = (slot + 1, 0);
                    }
                }
            }
        }
        assert_eq!(net.ended.len() + net.withdrawn.len(), SENDS as usize, "seed {seed}");
        assert!(!stripes.note_landed(1, net.landed[1] + 1), "the peer claimed too much");
    }
    assert!(failures > 200);
}
