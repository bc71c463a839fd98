//! An engine's windows, and its one-sided traffic with each peer.

use heapless::Deque;

use super::target::{Answer, Incoming};
use super::{DEPTH, Memory};
use crate::arena::{Arena, Lazy, Stack};
use crate::config::Config;
use crate::counters::AccessCounts;
use crate::list::List;
use crate::peer::PeerId;
use crate::request::Queue;

/// Why a window was not opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unopened {
    /// As many as the configuration allows are open.
    NoRoom,
    /// An open one has that name.
    NameInUse,
}

/// Both directions with one peer.
#[derive(Default)]
pub(crate) struct Traffic {
    // Our accesses, by stage.
    pub queued: List<Queue>,
    pub asked: List<Queue>,
    pub unflushed: List<Queue>,
    pub posted: List<Queue>,
    /// The answers that the peer owes, also to accesses that have ended.
    pub owed: usize,
    pub counts: AccessCounts,

    pub incoming: Incoming,
    pub answers: Deque<Answer, DEPTH>,
    /// How many answers have left that queue.
    pub answered: u64,

    /// Which kind of work has the first call on the link.
    pub first_turn: u8,
}

/// Neither table is touched before it is used.
pub(crate) struct Windows<'a> {
    /// By name.
    open: Stack<'a, (u64, Memory)>,
    pub traffic: Lazy<'a, Traffic>,
    /// Names given to accesses so far.
    pub serial: u64,
}

impl<'a> Windows<'a> {
    const fn peers(config: &Config) -> u32 {
        if config.windows > 0 && !config.defers_traffic { config.peer_slots() } else { 0 }
    }

    pub const fn arena_bytes(config: &Config) -> u64 {
        Arena::bytes::<(u64, Memory)>(config.windows) + Lazy::<Traffic>::bytes(Self::peers(config))
    }

    pub fn new(arena: &mut Arena<'a>, config: &Config) -> Self {
        let open = Stack::new(arena, config.windows);
        Self { open, traffic: Lazy::new(arena, Self::peers(config)), serial: 0 }
    }

    fn place(&self, name: u64) -> Result<usize, usize> {
        self.open.entries().binary_search_by_key(&name, |&(name, _)| name)
    }

    pub fn find(&self, name: u64) -> Option<Memory> {
        Some(self.open.entries()[self.place(name).ok()?].1)
    }

    pub fn open(&mut self, name: u64, memory: Memory) -> Result<(), Unopened> {
        let place = self.place(name).err().ok_or(Unopened::NameInUse)?;
        self.open.insert(place, (name, memory)).ok_or(Unopened::NoRoom)
    }

    pub fn close(&mut self, name: u64) {
        self.place(name).into_iter().for_each(|place| self.open.remove(place));
    }

    /// For a peer that has an open access, or is owed an answer.
    pub fn with(&mut self, peer: PeerId) -> &mut Traffic {
        self.traffic.get(peer.index()).expect("it has traffic")
    }
}
