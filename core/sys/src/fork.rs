//! Keeps a forked child from holding the parent's links open, which would hide its death, and from
//! writing to the parent's loans.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

/// Each descriptor, and the addresses at which a child gets a private view of its file.
type Open = BTreeMap<RawFd, Option<Range<usize>>>;
type Registry = MutexGuard<'static, Open>;

static GENERATION: AtomicU64 = AtomicU64::new(0);
static OPEN: Mutex<Open> = Mutex::new(Open::new());

thread_local! {
    static HELD_OVER_FORK: Cell<Option<Registry>> = const { Cell::new(None) };
}

/// Differs from the parent's in every child that is forked after a [`Descriptor`] was made.
#[inline(always)]
pub fn fork_generation() -> u64 {
    // Written only while the process has one thread.
    GENERATION.load(Relaxed)
}

/// A file descriptor that is closed in a forked child. The child must not use it.
#[derive(Debug)]
pub struct Descriptor {
    fd: RawFd,
    generation: u64,
}

impl Descriptor {
    /// Runs `open`, which must not block, where no `fork` can come between it and the registry.
    pub fn open<F: Into<OwnedFd>, E>(open: impl FnOnce() -> Result<F, E>) -> Result<Self, E> {
        static HOOKS: Once = Once::new();
        HOOKS.call_once(|| {
            // SAFETY: the handlers live as long as the library, and glibc forgets them with it.
            unsafe { libc::pthread_atfork(Some(hold), Some(free), Some(sever)) };
        });
        let mut registry = registry();
        let fd = open()?.into().into_raw_fd();
        registry.insert(fd, None);
        Ok(Self { fd, generation: fork_generation() })
    }

    /// What a forked child writes to these addresses stays in the child.
    ///
    /// # Safety
    /// They must be a writable mapping of this file, from its start, that outlasts `self`.
    pub unsafe fn unshare_in_children(&self, addresses: Range<usize>) {
        registry().insert(self.fd, Some(addresses));
    }

    /// Undoes [`unshare_in_children`](Self::unshare_in_children).
    pub fn forget_view(&self) {
        if self.generation == fork_generation() {
            registry().insert(self.fd, None);
        }
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open until dropped, in the only process that uses it.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

impl AsRawFd for Descriptor {
    fn as_raw_fd(&self) -> RawFd {
        self.fd
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if self.generation == fork_generation() {
            let mut registry = registry();
            registry.remove(&self.fd);
            // SAFETY: we own it, and no fork has closed it.
            drop(unsafe { OwnedFd::from_raw_fd(self.fd) });
        }
    }
}

/// Runs `action`, which must not block or open a [`Descriptor`], where no `fork` can interrupt it.
pub(super) fn between_forks<T>(action: impl FnOnce() -> T) -> T {
    let _registry = registry();
    action()
}

fn registry() -> Registry {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn hold() {
    _ = HELD_OVER_FORK.try_with(|held| held.set(Some(registry())));
}

extern "C" fn free() {
    _ = HELD_OVER_FORK.try_with(Cell::take);
}

extern "C" fn sever() {
    GENERATION.fetch_add(1, Relaxed);
    if let Ok(Some(mut registry)) = HELD_OVER_FORK.try_with(Cell::take) {
        for (&fd, view) in registry.iter() {
            if let Some(view) = view {
                let access = libc::PROT_READ | libc::PROT_WRITE;
                let flags = libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE;
                // SAFETY: it replaces a mapping of this file with one that reads the same.
                unsafe { libc::mmap(view.start as _, view.len(), access, flags, fd, 0) };
            }
            // SAFETY: its owner is of an earlier generation, so will neither use nor close it.
            unsafe { libc::close(fd) };
        }
        // Another thread may have held the allocator's lock, so nothing is freed here.
        std::mem::forget(std::mem::take(&mut *registry));
    }
}
