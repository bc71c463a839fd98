//! One shared word by which any peer tells a polling endpoint to look at its sockets.
//!
//! It only saves time: the sockets are looked at every few milliseconds, and before any sleep.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sys::{Descriptor, Mapping};

const BYTES: usize = 4096;

/// A peer's doorbell.
pub(super) struct Doorbell(Mapping);

impl Doorbell {
    pub fn attach(file: impl AsFd) -> io::Result<Self> {
        Mapping::shared(file, BYTES).map(Self)
    }

    pub fn ring(&self) {
        // Pairs with the swap in `clear`.
        self.0.word(0).store(1, Release);
    }
}

pub(super) struct OwnDoorbell {
    memory: Mapping,
    file: Descriptor,
}

impl OwnDoorbell {
    pub fn new() -> io::Result<Self> {
        let file = Descriptor::open(|| Mapping::reserve_shared(BYTES))?;
        Ok(Self { memory: Mapping::shared(&file, BYTES)?, file })
    }

    /// A descriptor to give to a peer.
    pub fn share(&self) -> io::Result<OwnedFd> {
        self.file.as_fd().try_clone_to_owned()
    }

    #[inline(always)]
    pub fn has_rung(&self) -> bool {
        self.memory.word(0).load(Relaxed) != 0
    }

    pub fn clear(&self) {
        if self.has_rung() {
            // Pairs with the store in `ring`, so that the byte sent before it is found.
            self.memory.word(0).swap(0, Acquire);
        }
    }
}
