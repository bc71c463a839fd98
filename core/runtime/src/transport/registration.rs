//! Memory that the program means to use again and again.

#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use spinwire_engine::Source;

use super::{Pinned, Router};

/// Keeps memory registered until it is dropped, which may be after its endpoint has closed.
pub struct Registration(Arc<Pinned>);

impl Registration {
    /// # Safety
    /// The memory must stay mapped, and hold only plain data, until the result is dropped and the
    /// operations on it that are pending then have ended.
    pub(crate) unsafe fn new(router: &mut Router, memory: Source<'_>) -> Self {
        // SAFETY: the caller keeps the memory until the drop, which ends the pin.
        let pinned = unsafe { Pinned::new(memory) };
        router.for_each(|carrier| carrier.register(&pinned));
        Self(pinned)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        match self.0.is_inherited() {
            // A forked child must not deregister the parent's memory.
            true => std::mem::forget(self.0.clone()),
            false => self.0.end(),
        }
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Registration")
    }
}
