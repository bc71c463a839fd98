//! Whether a large payload comes faster through the ring or by one copy in the kernel.
//!
//! The ring copies twice, but in user space and on two cores at once. Which wins depends on the
//! processor, on which caches the two cores share, on the size, and on what else they are doing,
//! so it is measured. A single copy can cost most afterwards, when each program must fetch its own
//! buffer from the other's cache, so the time runs from one transfer's end to the next one's.
//!
//! While payloads go both ways, the first side chooses for both. Alone, each would take the ring
//! to leave half of its work to the other, even where that slows the two of them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use spinwire_engine::ring::Side;

use super::selector::{Selector, Way};

/// Sizes up to 32 KiB, 128 KiB, 512 KiB, 2 MiB, 8 MiB, and beyond.
const CLASSES: usize = 6;

/// Beyond this many times a transfer's own time, the program was idle or at other work.
const LONGEST_CYCLE: f32 = 8.0;

/// The leader shows that it is still receiving once in this many choices.
const CHOICES_PER_BEAT: u32 = 16;

/// The follower goes its own way after this many choices with no sign of that.
const FOLLOWED_CHOICES: u32 = 192;

#[derive(Clone, Copy)]
struct Class {
    selector: Selector,
    /// The leader's choices so far, or those that the follower has left to copy.
    choices: u32,
    /// This class's byte of the shared word: a count of beats, above a bit for `Way::Ring`.
    lead: u8,
}

pub(super) struct Chooser {
    classes: [Class; CLASSES],
    is_leader: bool,
    last_end: Instant,
    /// When the link was last free to start the transfer that is being timed.
    since: Instant,
    /// Payloads that were sent for through the ring, and have yet to end. A guess: some never do.
    awaited: u32,
    ring_bytes: usize,
}

fn class_of(len: usize) -> usize {
    let bits = usize::BITS - (len.saturating_sub(1) >> 15).leading_zeros();
    (bits.div_ceil(2) as usize).min(CLASSES - 1)
}

/// `lead` is a word that both sides share. It is only advice, so its accesses need no order.
impl Chooser {
    pub fn new(side: Side) -> Self {
        let classes = [Class { selector: Selector::NEW, choices: 0, lead: 0 }; CLASSES];
        let (is_leader, now) = (side == Side::First, Instant::now());
        Self { classes, is_leader, last_end: now, since: now, awaited: 0, ring_bytes: 0 }
    }

    pub fn choose(&mut self, len: usize, lead: &AtomicU64) -> Way {
        let index = class_of(len);
        let way = if self.is_leader { self.lead(index, lead) } else { self.follow(index, lead) };
        if way == Way::Ring {
            if self.awaited == 0 {
                self.since = Instant::now();
            }
            self.awaited = self.awaited.saturating_add(1);
        }
        way
    }

    fn lead(&mut self, index: usize, lead: &AtomicU64) -> Way {
        let class = &mut self.classes[index];
        class.choices = class.choices.wrapping_add(1);
        let way = class.selector.choose();
        self.publish(index, lead);
        way
    }

    fn publish(&mut self, index: usize, lead: &AtomicU64) {
        let class = &mut self.classes[index];
        let beats = class.choices.div_ceil(CHOICES_PER_BEAT) as u8;
        let byte = beats << 1 | u8::from(class.selector.way() == Way::Ring);
        if std::mem::replace(&mut class.lead, byte) != byte {
            let bytes = std::array::from_fn(|at| self.classes.get(at).map_or(0, |each| each.lead));
            lead.store(u64::from_le_bytes(bytes), Relaxed);
        }
    }

    fn follow(&mut self, index: usize, lead: &AtomicU64) -> Way {
        let (class, byte) = (&mut self.classes[index], lead.load(Relaxed).to_le_bytes()[index]);
        let is_news = std::mem::replace(&mut class.lead, byte) != byte;
        class.choices = if is_news { FOLLOWED_CHOICES } else { class.choices.saturating_sub(1) };
        match (class.choices, byte & 1) {
            (0, _) => class.selector.choose(),
            (_, 0) => Way::Pull,
            _ => Way::Ring,
        }
    }

    pub fn on_ring_data(&mut self, bytes: usize) {
        self.ring_bytes += bytes;
    }

    pub fn on_ring_end(&mut self, lead: &AtomicU64) {
        self.awaited = self.awaited.saturating_sub(1);
        let len = std::mem::take(&mut self.ring_bytes);
        self.on_end(Way::Ring, len, lead);
    }

    pub fn on_pull_start(&mut self) {
        (self.since, self.awaited) = (Instant::now(), 0);
    }

    pub fn on_pull_end(&mut self, len: usize, lead: &AtomicU64) {
        self.on_end(Way::Pull, len, lead);
    }

    fn on_end(&mut self, way: Way, len: usize, lead: &AtomicU64) {
        let now = Instant::now();
        let sample = |start: &mut Instant| (now - std::mem::replace(start, now)).as_secs_f32();
        let seconds = sample(&mut self.last_end).min(LONGEST_CYCLE * sample(&mut self.since));
        self.record(way, len, seconds, lead);
    }

    fn record(&mut self, way: Way, len: usize, seconds: f32, lead: &AtomicU64) {
        let index = class_of(len);
        let class = &mut self.classes[index];
        if self.is_leader || class.choices == 0 {
            class.selector.record(way, len, seconds);
        }
        if self.is_leader {
            self.publish(index, lead);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 1 << 20;
    const TRANSFERS: usize = 20_000;

    #[test]
    fn classes_end_at_their_stated_sizes() {
        let sizes = [0, 32 << 10, (32 << 10) + 1, 128 << 10, 1 << 20, 8 << 20, usize::MAX];
        assert_eq!(sizes.map(class_of), [0, 0, 1, 1, 3, 4, 5]);
    }

    #[test]
    fn two_sides_pick_what_is_best_for_both_and_one_alone_what_is_best_for_it() {
        let (lead, mut sides) = (AtomicU64::new(0), [Side::First, Side::Second].map(Chooser::new));
        let seconds = |ours, theirs| match (ours, theirs) {
            (Way::Ring, Way::Pull) => 1.0,
            (Way::Pull, Way::Pull) => 2.0,
            (Way::Ring, Way::Ring) => 3.0,
            (Way::Pull, Way::Ring) => 4.0,
        };
        let both_pull = (0..TRANSFERS).filter(|_| {
            let ways = sides.each_mut().map(|side| side.choose(LEN, &lead));
            sides[0].record(ways[0], LEN, seconds(ways[0], ways[1]), &lead);
            sides[1].record(ways[1], LEN, seconds(ways[1], ways[0]), &lead);
            ways == [Way::Pull; 2]
        });
        assert!(both_pull.count() > TRANSFERS * 99 / 100);

        let takes_ring = (0..TRANSFERS).filter(|_| {
            let way = sides[1].choose(LEN, &lead);
            sides[1].record(way, LEN, seconds(way, Way::Pull), &lead);
            way == Way::Ring
        });
        assert!(takes_ring.count() > TRANSFERS * 98 / 100);
    }
}
