//! Sizes that fit the limit on locked memory, which registered memory counts against.

use std::io;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::mailbox::Mailbox;
use crate::sys::describe_failure;

/// The sizes at one endpoint on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    /// The longest payload of a frame.
    pub payload: usize,
    /// Buffers in the shared receive queue.
    pub buffers: usize,
    /// Otherwise the device has none, and each link has buffers of its own.
    pub is_shared: bool,
    /// Each link's bytes for frames on their way out. A power of two.
    pub outbox: usize,
}

/// Largest first.
pub(super) const PLANS: [Plan; 5] = [
    Plan::shared(8192, 512, 128 << 10),
    Plan::shared(8192, 256, 64 << 10),
    Plan::shared(8192, 64, 32 << 10),
    Plan::shared(2048, 64, 8 << 10),
    Plan::shared(1024, 16, 4 << 10),
];

/// This gives a window of 64 frames, where each link must have buffers for all of its window.
const MOST_UNSHARED: usize = 256;

impl Plan {
    const fn shared(payload: usize, buffers: usize, outbox: usize) -> Self {
        Self { payload, buffers, is_shared: true, outbox }
    }

    pub fn unshared(self) -> Self {
        Self { buffers: self.buffers.min(MOST_UNSHARED), is_shared: false, ..self }
    }

    /// A link's own pool also has room for credits, and for buffers that wait to be posted.
    pub const fn pool_buffers(&self) -> usize {
        if self.is_shared { self.buffers } else { self.window() * 5 / 4 }
    }

    /// A buffer has room for a header, and starts on a cache line.
    pub const fn stride(&self) -> usize {
        self.payload + 64
    }

    pub const fn pool_bytes(&self) -> usize {
        (self.pool_buffers() * self.stride()).next_multiple_of(4096)
    }

    /// How many frames one peer may have sent that we have not read.
    pub const fn window(&self) -> usize {
        self.buffers / 4
    }

    pub fn send_depth(&self) -> usize {
        self.window().max(16)
    }

    pub fn link_bytes(&self) -> usize {
        self.outbox
            + Mailbox::bytes(self.window())
            + if self.is_shared { 0 } else { self.pool_bytes() }
    }

    /// Those that leave two thirds of the limit to links and large messages, and the smallest.
    pub fn within(limit: Option<usize>) -> impl Iterator<Item = Self> {
        let fits = move |plan: &Self| limit.is_none_or(|limit| plan.pool_bytes() <= limit / 3);
        PLANS.into_iter().filter(move |plan| fits(plan) || Some(plan) == PLANS.last())
    }
}

fn nominal_limit() -> Option<usize> {
    getrlimit(Resource::Memlock).current.and_then(|limit| limit.try_into().ok())
}

/// How many bytes this process may lock, if there is a limit that binds it.
pub(super) fn lock_limit() -> Option<usize> {
    let is_exempt =
        capabilities(None).is_ok_and(|all| all.effective.contains(CapabilitySet::IPC_LOCK));
    nominal_limit().filter(|_| !is_exempt)
}

pub(super) fn is_shortage(cause: &io::Error) -> bool {
    // The kernel says EPERM when the limit is zero.
    matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM))
}

/// Words for a failure to make something that locks memory. `action` completes "cannot ...".
pub(super) fn describe_shortage(action: &str, plan: Plan, cause: &io::Error) -> String {
    match nominal_limit().filter(|_| is_shortage(cause)) {
        Some(limit) => format!(
            "cannot {action}: RLIMIT_MEMLOCK allows {} KiB of locked memory, and verbs needs {} KiB \
             plus up to {} KiB for each peer, besides the driver's queues; raise the limit with \
             `ulimit -l unlimited`, or in the settings of the scheduler or container",
            limit >> 10,
            if plan.is_shared { plan.pool_bytes() >> 10 } else { 0 },
            plan.link_bytes() >> 10,
        ),
        None => describe_failure(action, cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pool_shrinks_with_the_limit() {
        let first = |limit| Plan::within(limit).next().unwrap();
        assert_eq!(first(None), PLANS[0]);
        assert_eq!(first(Some(8 << 20)), PLANS[1]);
        assert_eq!(first(Some(0)), PLANS[4]);
        let small = first(Some(64 << 10));
        assert!(small.pool_bytes() + 3 * small.link_bytes() <= 64 << 10);
    }

    /// A quarter may await a signal, and up to one frame is lost at the wrap. If the next frame
    /// did not fit then, no completion would ever make room for it.
    #[test]
    fn a_full_outbox_always_awaits_a_completion() {
        for plan in PLANS {
            assert!(plan.outbox.is_power_of_two() && plan.window().is_power_of_two());
            assert!(plan.outbox / 4 + 2 * plan.stride() <= plan.outbox, "{plan:?}");
        }
    }
}
