//! The page that the two ends of one attachment share.
//!
//! A process copies to or from the other's memory through a *gate*: the kernel reads the span from
//! this page when the copy begins, so the memory's owner can empty it, and then need not wait for a
//! copier that is stopped.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};

use crate::sys::{Mapping, RemoteProcess};

pub(super) const BYTES: usize = 4096;

/// A copy that had begun is long over by then, whatever the copier claims.
const PATIENCE: Duration = Duration::from_secs(5);
/// A copier that takes longer may have been stopped.
const PROMPT: Duration = Duration::from_micros(500);

/// How an attachment stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Open,
    /// The target has closed the window.
    Revoked,
    /// The target has ended the link.
    Unlinked,
}

pub(super) struct Control(Mapping);

/// Lets one thread copy to or from one span of the other process.
pub(super) struct Gate<'a> {
    /// An address and a length.
    pub span: &'a [AtomicU64; 2],
    /// The copier, or 0.
    pub thread: &'a AtomicU64,
}

impl Control {
    pub fn attach(file: impl AsFd) -> io::Result<Self> {
        Mapping::shared(file, BYTES).map(Self)
    }

    #[inline(always)]
    pub fn standing(&self) -> Standing {
        // Pairs with the store in `end`: either this sees that, or that sees the copier.
        match self.0.word(0).load(SeqCst) {
            0 => Standing::Open,
            1 => Standing::Revoked,
            _ => Standing::Unlinked,
        }
    }

    pub fn end(&self, standing: Standing) {
        self.0.word(0).store(standing as u64, SeqCst);
    }

    /// For the origin's copies to and from the window.
    pub fn window_gate(&self) -> Gate<'_> {
        Gate { span: self.0.word_pair(16), thread: self.0.word(18) }
    }

    /// For the target's copies to and from the origin's buffer.
    pub fn buffer_gate(&self) -> Gate<'_> {
        Gate { span: self.0.word_pair(32), thread: self.0.word(34) }
    }

    /// Twice the number of errands that are settled, and one more while the target runs one.
    pub fn turn(&self) -> &AtomicU64 {
        self.0.word(48)
    }

    /// How many errands the target has come across.
    pub fn errands_seen(&self) -> &AtomicU64 {
        self.0.word(49)
    }

    /// The latest errand's verdict and result, in case its reply found the ring full.
    pub fn reply(&self) -> [&AtomicU64; 5] {
        std::array::from_fn(|index| self.0.word(50 + index))
    }
}

impl Gate<'_> {
    pub fn set_span(&self, address: u64, len: usize) {
        // Whatever lets the copier in publishes these.
        self.span[0].store(address, Relaxed);
        self.span[1].store(len as u64, Relaxed);
    }

    pub fn enter(&self, thread: u32) {
        // Pairs with the load in `is_in_use`.
        self.thread.store(thread.into(), SeqCst);
    }

    pub fn leave(&self) {
        // Pairs with the load in `is_in_use`.
        self.thread.store(0, Release);
    }

    pub fn is_in_use(&self) -> bool {
        self.thread.load(SeqCst) != 0
    }

    /// Waits until a copy is over. If that takes long it is called off, and on return nothing more
    /// is copied either way. Says whether it ended by itself.
    pub fn await_copy(&self, copier: &mut RemoteProcess, is_over: impl Fn() -> bool) -> bool {
        let (started, mut is_called_off) = (Instant::now(), false);
        while !is_over() {
            let waited = started.elapsed();
            if waited < PROMPT / 4 {
                std::hint::spin_loop();
                continue;
            }
            if waited > PROMPT {
                // The system calls below order it.
                self.span[1].store(0, SeqCst);
                is_called_off = true;
                // A stopped thread is not inside a copy, and its next one will find nothing to do.
                let thread = self.thread.load(Acquire) as u32;
                if copier.is_stopped(thread) || copier.is_gone() || waited > PATIENCE {
                    break;
                }
            }
            std::thread::yield_now();
        }
        !is_called_off
    }
}
