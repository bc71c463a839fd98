//! What waiting needs from the kernel: a cheap clock, yielding, and fences on other cores.

use std::cell::Cell;
use std::io;
use std::mem::MaybeUninit;
use std::thread::JoinHandle;

use crate::fork_generation;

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

/// Lets [`fence_own_threads`] work, and says whether the kernel offers that.
pub fn accept_own_fences() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

/// Has every running thread of this process pass a full fence.
pub fn fence_own_threads() -> bool {
    membarrier(MembarrierCommand::PrivateExpedited).is_ok()
}

/// Starts a thread that takes no signal, so that they all go to the program's own.
pub fn spawn_without_signals(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each call writes its last argument, and reads only sets that have been written.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let thread = std::thread::Builder::new().name(name.into()).spawn(body);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        thread
    }
}

pub fn thread_id() -> u32 {
    // With the generation, since a forked child's thread has another.
    thread_local!(static KNOWN: Cell<(u64, u32)> = const { Cell::new((u64::MAX, 0)) });
    if KNOWN.get().0 != fork_generation() {
        KNOWN.set((fork_generation(), rustix::thread::gettid().as_raw_nonzero().get() as u32));
    }
    KNOWN.get().1
}
