//! Shares out the room for unmatched messages.
//!
//! A sender spends one message of credit on each message, and cells on an eager payload. The credit
//! returns to the pool when the message is matched. Credit only buys speed: a sender that has none
//! is reached by a replay.

use crate::matching::{CELL_BYTES, SHORT_PAYLOAD, cells_for};

/// An amount of each of the two resources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Credit {
    pub messages: u32,
    pub cells: u32,
}

impl Credit {
    pub const ANNOUNCEMENT: Self = Self { messages: 1, cells: 0 };

    #[inline(always)]
    pub fn eager(len: usize) -> Self {
        Self { messages: 1, cells: cells_for(len) }
    }

    /// The longest eager payload that its cells cover.
    #[inline(always)]
    pub fn longest(&self) -> usize {
        (self.cells as usize).saturating_mul(CELL_BYTES).max(SHORT_PAYLOAD)
    }

    #[inline(always)]
    pub fn covers(&self, cost: Self) -> bool {
        self.messages >= cost.messages && self.cells >= cost.cells
    }

    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        self.messages += other.messages;
        self.cells += other.cells;
    }

    #[inline(always)]
    pub fn subtract(&mut self, other: Self) {
        self.messages -= other.messages;
        self.cells -= other.cells;
    }

    pub fn checked_add(self, other: Self) -> Option<Self> {
        Some(Self {
            messages: self.messages.checked_add(other.messages)?,
            cells: self.cells.checked_add(other.cells)?,
        })
    }

    pub fn to_word(self) -> u64 {
        u64::from(self.cells) << 32 | u64::from(self.messages)
    }

    pub fn from_word(word: u64) -> Self {
        Self { messages: word as u32, cells: (word >> 32) as u32 }
    }

    fn map(self, other: Self, combine: impl Fn(u32, u32) -> u32) -> Self {
        Self {
            messages: combine(self.messages, other.messages),
            cells: combine(self.cells, other.cells),
        }
    }
}

/// What one peer holds of the pool.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Account {
    /// Granted, and not yet seen spent.
    pub granted: Credit,
    /// Below this, `granted` is topped up.
    pub low: Credit,
    /// Spent on messages that are stored here.
    pub stored: Credit,
    /// The part of `granted` that the peer has not been told of.
    pub untold: Credit,
    /// What `granted` is topped up to.
    window: Credit,
}

impl Account {
    #[inline(always)]
    pub fn is_low(&self) -> bool {
        self.granted.messages < self.low.messages || self.granted.cells < self.low.cells
    }
}

pub(crate) struct Pool {
    /// Neither granted nor holding a stored message.
    pub free: Credit,
    capacity: Credit,
    job_size: u32,
    peer_slots: u32,
}

impl Pool {
    pub fn new(capacity: Credit, job_size: u32, peer_slots: u32) -> Self {
        Self { free: capacity, capacity, job_size, peer_slots }
    }

    /// A new peer's first grant. An idle peer keeps it for ever, so grants are generous only while
    /// over half of the pool is free, and the small ones that follow add up to a quarter at most.
    pub fn open(&mut self, account: &mut Account) {
        account.window = self.capacity.map(self.free, |capacity, free| {
            let generous = free.saturating_sub(capacity / 2) / 8;
            let fair = capacity / (2 * self.job_size);
            generous.min(fair).max(capacity / (4 * self.peer_slots))
        });
        self.top_up(account, true);
    }

    /// Doubles the windows that a peer has used up, to at most a quarter of what is free.
    pub fn widen(&self, account: &mut Account, wanted_cells: u32) {
        let wider = account.window.map(self.free, |window, free| {
            window.saturating_mul(2).min(free / 4).max(window).max(1)
        });
        if account.granted.messages < account.low.messages.max(1) {
            account.window.messages = wider.messages;
        }
        if account.granted.cells < account.low.cells.max(wanted_cells) {
            account.window.cells = wider.cells.max(wanted_cells);
        }
    }

    /// Tops an account up, and says whether it got anything. Unless `urgent`, a grant too small
    /// to be worth a frame waits to grow.
    pub fn top_up(&mut self, account: &mut Account, urgent: bool) -> bool {
        let used = account.granted.map(account.stored, |granted, stored| granted + stored);
        let wanted = account.window.map(account.granted, u32::saturating_sub);
        let grant = self.free.map(used, allowance).map(wanted, u32::min);
        let worthwhile = |grant: u32, window: u32| grant > 0 && (urgent || grant >= window / 32);
        account.low = account.window.map(account.window, |window, _| window - window / 4);
        if !worthwhile(grant.messages, account.window.messages)
            && !worthwhile(grant.cells, account.window.cells)
        {
            return false;
        }
        self.free.subtract(grant);
        account.granted.add(grant);
        account.untold.add(grant);
        true
    }
}

/// How much more a peer that uses `used` may have. No peer gets over four times what is left free,
/// so one that floods us takes four fifths of the pool and the others can still talk.
fn allowance(free: u32, used: u32) -> u32 {
    let share = (4 * u64::from(free)).saturating_sub(used.into()) / 5;
    if used == 0 { free.min(share.max(1) as u32) } else { share as u32 }
}
