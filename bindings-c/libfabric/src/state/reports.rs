//! Completion queues and counters: where the ends of operations are reported.

use std::collections::VecDeque;
use std::ffi::c_int;

use spinwire_fabric_abi::*;

use super::Slots;

#[derive(Clone, Copy, Default)]
pub struct Entry {
    /// Every format is a prefix of this one.
    pub fields: fi_cq_tagged_entry,
    /// The bytes that a truncated receive had no room for.
    pub overflow: usize,
    /// 0 for a success.
    pub error: c_int,
}

#[derive(Default)]
pub struct Queue {
    /// It grows rather than lose an entry, if more than its size are left unread.
    pub entries: VecDeque<Entry>,
    /// The size of an entry in the caller's format.
    pub stride: usize,
}

#[derive(Default)]
pub struct Counter {
    pub successes: u64,
    pub errors: u64,
}

#[derive(Default)]
pub struct Reports {
    pub queues: Slots<Queue>,
    pub counters: Slots<Counter>,
}

/// How an endpoint's sends, or its receives, are reported.
#[derive(Clone, Copy, Default)]
pub struct Side {
    pub queue: Option<usize>,
    pub counter: Option<usize>,
    /// `FI_COMPLETION`, unless the queue was bound for selective completion.
    pub forced_flags: u64,
    /// For calls that take no flags.
    pub default_flags: u64,
}

impl Reports {
    #[inline(always)]
    pub fn count(&mut self, side: &Side, successes: u64) {
        if let Some(counter) = side.counter.and_then(|counter| self.counters.get_mut(counter)) {
            counter.successes = counter.successes.wrapping_add(successes);
        }
    }

    /// Counts an operation, and queues its entry if its flags have `FI_COMPLETION`.
    #[inline(always)]
    pub fn succeed(&mut self, side: &Side, mut fields: fi_cq_tagged_entry) {
        self.count(side, 1);
        if fields.flags & FI_COMPLETION != 0
            && let Some(queue) = side.queue.and_then(|queue| self.queues.get_mut(queue))
        {
            fields.flags &= !FI_COMPLETION;
            queue.entries.push_back(Entry { fields, overflow: 0, error: 0 });
        }
    }

    /// A failure has an entry whatever its flags.
    #[inline(never)]
    pub fn fail(&mut self, side: &Side, mut entry: Entry) {
        if let Some(counter) = side.counter {
            let counter = &mut self.counters[counter];
            counter.errors = counter.errors.wrapping_add(1);
        }
        if let Some(queue) = side.queue {
            entry.fields.flags &= !FI_COMPLETION;
            self.queues[queue].entries.push_back(entry);
        }
    }
}
