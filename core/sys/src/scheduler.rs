//! What waiting needs from the kernel: a cheap clock, yielding, and fences on other cores.

use std::mem::MaybeUninit;

use rustix::thread::{MembarrierCommand, membarrier};

/// A number that changes every few milliseconds and is never 0. It costs no system call.
#[inline(always)]
pub fn tick() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut now) };
    1 << 63 | (now.tv_sec as u64) << 30 | now.tv_nsec as u64
}

/// How often this thread has lost its core to another while it could still run.
pub fn preemptions() -> u64 {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: `usage` is writable, and is valid as zeroes even if the call fails.
    unsafe {
        libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr());
        usage.assume_init().ru_nivcsw as u64
    }
}

/// Lets [`fence_peers`] reach this process, and says whether the kernel offers that.
pub fn accept_remote_fences() -> bool {
    membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok()
}

/// Has every running thread of every process that accepts it pass a full fence.
pub fn fence_peers() -> bool {
    membarrier(MembarrierCommand::GlobalExpedited).is_ok()
}
