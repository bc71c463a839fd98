//! Shares out the room for unmatched messages.
//!
//! A sender spends one message of credit on each message, and cells on an eager payload. The credit
//! returns to the pool when the message is matched. Credit only buys speed: a sender that has none
//! is reached by a replay.
//!
//! Each possible peer has a *floor* that nobody else can be granted. What a peer holds above that is
//! its *surplus*, and all surpluses share one budget. So peers that hold credit and never call again
//! cannot starve the others.

use crate::config::Config;
use crate::matching::{CELL_BYTES, SHORT_PAYLOAD, cells_for};

/// The most of each resource that a floor or a first grant holds.
const LARGEST_OPENING: u32 = 1024;

/// An amount of each of the two resources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Credit {
    pub messages: u32,
    pub cells: u32,
}

impl Credit {
    pub const NONE: Self = Self { messages: 0, cells: 0 };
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

    /// As a [`Transport`](crate::Transport) holds it.
    pub fn to_pair(self) -> [u32; 2] {
        [self.messages, self.cells]
    }

    pub fn from_pair([messages, cells]: [u32; 2]) -> Self {
        Self { messages, cells }
    }

    /// In half the bits, and so at most 65,535 of each.
    pub fn to_immediate(self) -> u32 {
        self.cells.min(0xffff) << 16 | self.messages.min(0xffff)
    }

    pub fn from_immediate(immediate: u32) -> Self {
        Self { messages: immediate & 0xffff, cells: immediate >> 16 }
    }

    /// What it has beyond `other`.
    pub fn above(self, other: Self) -> Self {
        self.map(other, u32::saturating_sub)
    }

    pub fn at_least(self, other: Self) -> Self {
        self.map(other, u32::max)
    }

    pub fn at_most(self, other: Self) -> Self {
        self.map(other, u32::min)
    }

    fn each(self, change: impl Fn(u32) -> u32) -> Self {
        Self { messages: change(self.messages), cells: change(self.cells) }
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
    floor: Credit,
    /// What it is charged to the budget.
    surplus: Credit,
}

impl Account {
    #[inline(always)]
    pub fn is_low(&self) -> bool {
        self.granted.messages < self.low.messages || self.granted.cells < self.low.cells
    }

    pub fn has_no_window(&self) -> bool {
        self.window.messages == 0
    }

    pub fn has_surplus(&self) -> bool {
        self.surplus != Credit::NONE
    }

    /// Whether a peer that knows of so much is far from running out, even with its longest message.
    pub fn is_plenty(&self, told: Credit, longest: usize) -> bool {
        let least = self.floor.at_least(Credit::eager(longest));
        told.covers(self.window.each(|window| window / 4).at_least(least))
    }

    /// A small window is topped up later, so that it takes fewer frames.
    fn set_window(&mut self, window: Credit) {
        self.window = window;
        self.low = window.each(|window| window - window / if window < 128 { 2 } else { 4 });
    }
}

pub(crate) struct Pool {
    /// Neither granted nor holding a stored message.
    pub free: Credit,
    rank_floor: Credit,
    guest_floor: Credit,
    /// For all surpluses together.
    budget: Credit,
    surpluses: Credit,
    accounts: u32,
}

impl Pool {
    /// Half of the pool is for an equal floor for every possible peer. Up to a quarter raises the
    /// floors of a small job's ranks. An eighth is never promised, and the rest is the budget.
    pub fn new(config: &Config) -> Self {
        let capacity = Credit { messages: config.unmatched_messages, cells: config.cells() };
        let (ranks, shares) = (config.size, 2 * config.peer_slots());
        let guest_floor = capacity.each(|all| ((all + shares / 4) / shares).min(LARGEST_OPENING));
        let rank_floor = capacity.each(|all| (all / (4 * ranks)).min(LARGEST_OPENING));
        let rank_floor = rank_floor.at_least(guest_floor);
        let floors =
            rank_floor.map(guest_floor, |rank, guest| rank * ranks + guest * config.guests);
        let budget = capacity.each(|all| all - all / 8).above(floors);
        Self {
            free: capacity,
            rank_floor,
            guest_floor,
            budget,
            surpluses: Credit::NONE,
            accounts: 0,
        }
    }

    /// Gives a new peer its first grant, and says whether the budget was short for that.
    pub fn open(&mut self, account: &mut Account, is_rank: bool) -> bool {
        self.accounts += 1;
        account.floor = if is_rank { self.rank_floor } else { self.guest_floor };
        let spare = self.budget.above(self.surpluses);
        let mut window = account.floor;
        if !is_rank {
            window.add(spare.each(|spare| spare / 5));
        }
        account.set_window(window.each(|window| window.min(LARGEST_OPENING)));
        self.top_up(account, Credit::ANNOUNCEMENT);
        !spare.covers(self.budget.each(|budget| budget / 4))
    }

    /// Takes back all that was granted to a peer that is gone.
    pub fn close(&mut self, account: &mut Account) {
        self.accounts -= 1;
        account.set_window(Credit::NONE);
        self.take_back(account, account.granted);
    }

    /// What a peer keeps for itself while the budget is short.
    pub fn fair_share(&self, account: &Account) -> Credit {
        self.budget.each(|budget| budget / (8 * self.accounts.max(1))).at_least(account.floor)
    }

    /// Doubles the windows that a peer has used up, or that do not hold what it `needs`, as far as
    /// half of the budget that others have left. Says whether that is too little for a busy peer.
    pub fn widen(&mut self, account: &mut Account, needs: Credit) -> bool {
        let mut spare = self.budget.above(self.surpluses.above(account.surplus));
        spare = spare.each(|spare| spare.div_ceil(2));
        let mut most = account.floor;
        most.add(spare);
        let wider = account.window.each(|window| window.saturating_mul(2)).at_least(needs);
        let (allowed, mut window) = (wider.at_most(most), account.window);
        let mut is_short = false;
        if account.granted.messages < account.low.messages.max(needs.messages) {
            window.messages = allowed.messages;
            is_short |=
                allowed.messages < wider.messages && spare.messages <= self.budget.messages / 8;
        }
        if account.granted.cells < account.low.cells.max(needs.cells) {
            window.cells = allowed.cells;
            is_short |= allowed.cells < wider.cells && spare.cells <= self.budget.cells / 8;
        }
        account.set_window(window);
        self.charge(account);
        is_short
    }

    /// Narrows an idle peer's window to its fair share, and gives that.
    pub fn narrow(&mut self, account: &mut Account) -> Credit {
        account.set_window(account.window.at_most(self.fair_share(account)));
        self.charge(account);
        account.window
    }

    /// `amount` must be part of what is granted.
    pub fn take_back(&mut self, account: &mut Account, amount: Credit) {
        account.granted.subtract(amount);
        self.free.add(amount);
        self.charge(account);
    }

    /// Tops an account up, and says whether it got anything. What a waiting send `needs` is granted
    /// even beyond the window. With no need, a grant too small to be worth a frame waits to grow.
    pub fn top_up(&mut self, account: &mut Account, needs: Credit) -> bool {
        let used = account.granted.map(account.stored, |granted, stored| granted + stored);
        let wanted = account.window.at_least(needs).above(account.granted);
        let grant = self.free.map(used, allowance).at_most(wanted);
        let is_urgent = needs != Credit::NONE;
        let worthwhile = |grant: u32, window: u32| grant > 0 && (is_urgent || grant >= window / 32);
        let is_worthwhile = worthwhile(grant.messages, account.window.messages)
            || worthwhile(grant.cells, account.window.cells);
        if is_worthwhile {
            self.free.subtract(grant);
            account.granted.add(grant);
            account.untold.add(grant);
        }
        self.charge(account);
        is_worthwhile
    }

    fn charge(&mut self, account: &mut Account) {
        self.surpluses.subtract(account.surplus);
        account.surplus = account.window.at_least(account.granted).above(account.floor);
        self.surpluses.add(account.surplus);
    }
}

/// How much more a peer that uses `used` may have. No peer gets over four times what is left free,
/// so one that floods us takes four fifths of the pool and the others can still talk.
fn allowance(free: u32, used: u32) -> u32 {
    let share = (4 * u64::from(free)).saturating_sub(used.into()) / 5;
    if used == 0 { free.min(share.max(1) as u32) } else { share as u32 }
}
