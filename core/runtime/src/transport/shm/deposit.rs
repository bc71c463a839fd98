//! Credit that waits in the segment until its holder draws it, or its granter takes it back.
//!
//! The word guards no other memory, so its accesses need no order. The frame that tells of a
//! deposit publishes it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// An honest peer changes the word far too rarely to win this many races in a row.
const TRIES: usize = 64;

/// Two counts, one in each half of a word.
pub(in crate::transport) struct Deposit<'a>(pub(super) &'a AtomicU64);

fn pack([low, high]: [u32; 2]) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

impl Deposit<'_> {
    pub fn add(&self, amount: [u32; 2]) {
        self.0.fetch_add(pack(amount), Relaxed);
    }

    pub fn take(&self, most: [u32; 2]) -> [u32; 2] {
        let attempt = |_| {
            let word = self.0.load(Relaxed);
            let taken = [most[0].min(word as u32), most[1].min((word >> 32) as u32)];
            let swap = || self.0.compare_exchange(word, word - pack(taken), Relaxed, Relaxed);
            (taken == [0; 2] || swap().is_ok()).then_some(taken)
        };
        (0..TRIES).find_map(attempt).unwrap_or_default()
    }
}
