//! An endpoint's life, and keeping it moving.

use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use spinwire::{Config, Endpoint};
use spinwire_foreign::Handle;

use crate::bridge::ffi::{Answer, Gatherer};
use crate::config::Choices;
use crate::failure::{ask, attempt, contain, fetch};
use crate::types::duration;

/// An endpoint, kept until the C++ endpoint, its pending requests and its claims have all let go.
/// Those that outlive the first then find it closed.
pub struct Core {
    handle: Handle,
    /// Counted atomically only if the endpoint is shared.
    holds: AtomicUsize,
}

impl Core {
    fn open(
        config: &Choices,
        make: impl FnOnce(&Config) -> spinwire::Result<Endpoint>,
    ) -> *mut Self {
        let opened =
            contain(|| Ok(Box::new(Self { handle: config.0.open(make)?, holds: 1.into() })));
        opened.map_or(ptr::null_mut(), Box::into_raw)
    }

    #[inline(always)]
    pub fn hold(&self) {
        match self.handle {
            // SAFETY: a sole endpoint has one thread.
            Handle::Sole(_) => unsafe { *self.holds.as_ptr() += 1 },
            // The caller has a hold already, so nothing needs ordering.
            Handle::Shared(_) => _ = self.holds.fetch_add(1, Relaxed),
        }
    }

    /// Gives up holds, and says whether they were the last.
    #[inline(always)]
    pub fn let_go(&self, count: usize) -> bool {
        match self.handle {
            // SAFETY: a sole endpoint has one thread.
            Handle::Sole(_) => unsafe {
                *self.holds.as_ptr() -= count;
                *self.holds.as_ptr() == 0
            },
            // Pairs with itself, so that every holder's use comes before the freeing.
            Handle::Shared(_) => self.holds.fetch_sub(count, AcqRel) == count,
        }
    }
}

impl Deref for Core {
    type Target = Endpoint;

    #[inline(always)]
    fn deref(&self) -> &Endpoint {
        &self.handle
    }
}

pub fn init(config: &Choices, standalone: bool) -> *mut Core {
    let make = if standalone { Endpoint::standalone } else { Endpoint::with_config };
    Core::open(config, make)
}

pub fn from_all_gather(
    config: &Choices,
    rank: u32,
    size: u32,
    mut by: Pin<&mut Gatherer>,
) -> *mut Core {
    let all_gather = |own: &[u8], all: &mut [u8]| {
        // SAFETY: `all` is `size` times as long as `own`.
        let gathered = unsafe { by.as_mut().gather(own.as_ptr(), all.as_mut_ptr(), own.len()) };
        gathered.then_some(()).ok_or("it threw an exception")
    };
    Core::open(config, |config| Endpoint::from_all_gather(config, rank, size, all_gather))
}

pub fn close(core: &Core) -> bool {
    attempt(|| {
        core.close();
        Ok(())
    })
}

pub fn try_close(core: &Core) -> bool {
    attempt(|| Ok(core.try_close()?))
}

pub fn abort(core: &Core, can_throw: bool) -> bool {
    let warn =
        |error: &spinwire::Error| _ = (!can_throw).then(|| spinwire::op::warn(error.message()));
    attempt(|| Ok(core.abort().inspect_err(warn)?))
}

/// Gives up one hold.
#[inline(always)]
pub unsafe fn release(core: *mut Core) {
    #[cold]
    #[inline(never)]
    fn free(core: Box<Core>) {
        attempt(|| {
            drop(core);
            Ok(())
        });
    }
    // SAFETY: the caller's hold keeps it alive, and after the last nobody else has it.
    unsafe {
        if (*core).let_go(1) {
            free(Box::from_raw(core));
        }
    }
}

pub fn rank(core: &Core) -> u32 {
    core.rank()
}

pub fn size(core: &Core) -> u32 {
    core.size()
}

pub fn progress(core: &Core) -> Answer {
    ask(|| Ok(core.progress()?))
}

pub fn barrier(core: &Core, timeout: i64) -> bool {
    attempt(|| Ok(core.barrier(duration(timeout))?))
}

pub fn fd(core: &Core, out: &mut i32) -> bool {
    fetch(out, || Ok(core.fd()?.as_raw_fd()))
}

pub fn arm(core: &Core) -> Answer {
    ask(|| Ok(core.arm()?))
}
