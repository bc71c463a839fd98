//! What each rank does, from a seed.

use std::collections::VecDeque;

use fastrand::Rng;
use spinwire::Rank;
use spinwire_tests::{LARGE, Message, scaled};

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Close,
    Abort,
    Panic,
    /// It closes, and exits with a failing status.
    Status,
    Kill,
}

/// What a rank does after its first message.
#[derive(Clone, Copy, Default)]
pub enum Pause {
    #[default]
    None,
    Compute,
    Stop,
}

pub struct Part {
    /// Milliseconds before its first call.
    pub late_by: u64,
    /// It first calls on rank 0 as a guest.
    pub visits: bool,
    pub pause: Pause,
    pub sends: Vec<(Rank, Message)>,
    /// A rank that fails does so once its sends have ended, and receives nothing.
    pub ending: Ending,
}

pub struct Plan {
    pub parts: Vec<Part>,
}

impl Plan {
    pub fn new(seed: u64, size: u32) -> Self {
        use Ending::*;
        let mut rng = Rng::with_seed(seed);
        // Every kind is dealt at least once, and none to rank 0.
        let mut roles = Vec::from_iter(0..size as usize);
        rng.shuffle(&mut roles[1..]);
        let part = |&role: &usize| Part {
            late_by: if role % 8 == 7 { rng.u64(..2000) } else { 0 },
            visits: role % 16 == 15,
            pause: match role % 32 {
                5 | 6 => Pause::Compute,
                8 | 9 => Pause::Stop,
                _ => Pause::None,
            },
            sends: Vec::new(),
            ending: *[Close, Abort, Panic, Status, Kill].get(role % 32).unwrap_or(&Close),
        };
        let mut plan = Self { parts: roles.iter().map(part).collect() };
        for rank in 0..size {
            // Two that fail would wait for each other's receives.
            let is_fit = |&dest: &Rank| dest != rank && !(plan.fails(rank) && plan.fails(dest));
            let others = Vec::from_iter((1..size).filter(is_fit));
            let mut dests = rng.choose_multiple(others, 4);
            dests.extend((rank != 0).then_some(0));
            let mut sends = Vec::new();
            for dest in dests {
                let (first, count) = (rng.usize(..100), rng.usize(1..=scaled(120)));
                sends
                    .extend((first..first + count).map(|number| (dest, Message::mixed(1, number))));
                sends.extend(
                    (rng.usize(..8) < scaled(2))
                        .then_some((dest, Message::new(2, LARGE).numbered(1))),
                );
            }
            plan.parts[rank as usize].sends = sends;
        }
        plan
    }

    pub fn fails(&self, rank: Rank) -> bool {
        self.parts[rank as usize].ending != Ending::Close
    }

    /// By sender.
    pub fn messages_for(&self, rank: Rank) -> Vec<VecDeque<Message>> {
        let from = |part: &Part| {
            part.sends.iter().filter(|send| send.0 == rank).map(|send| send.1).collect()
        };
        self.parts.iter().map(from).collect()
    }
}
