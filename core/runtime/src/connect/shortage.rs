//! Waiting out a lack of descriptors, which handshakes under way, or the program, may soon end.

use std::time::{Duration, Instant};

use super::Connector;
use super::handshake::Handshake;

pub(super) const PAUSE: Duration = Duration::from_millis(10);

/// A socket, and what making a link in shared memory holds for a moment.
const DESCRIPTORS_PER_HANDSHAKE: usize = 4;

/// It counts pauses and not time, since the program may compute between two of them.
pub(super) struct Shortage {
    pauses: u32,
    most_pauses: u32,
    pause_ends: Instant,
}

impl Shortage {
    /// Of this process's own descriptors.
    pub fn of_descriptors() -> Self {
        Self::lasting(200)
    }

    /// Of room for descriptors in transit, which all of a user's processes share.
    pub fn of_transit() -> Self {
        Self::lasting(1000)
    }

    fn lasting(most_pauses: u32) -> Self {
        Self { pauses: 0, most_pauses, pause_ends: Instant::now() }
    }

    pub fn note(&mut self) {
        let now = Instant::now();
        if now >= self.pause_ends {
            (self.pauses, self.pause_ends) = (self.pauses.saturating_add(1), now + PAUSE);
        }
    }

    pub fn end(&mut self) {
        self.pauses = 0;
    }

    /// If so, callers go ahead, and the failure names the limit.
    pub fn is_lasting(&self) -> bool {
        self.pauses > self.most_pauses
    }
}

impl Connector {
    /// Whether to dial or accept now, and not after a [`PAUSE`].
    pub(super) fn may_open_socket(&mut self) -> bool {
        if self.poller.has_spare_descriptors(DESCRIPTORS_PER_HANDSHAKE) {
            self.descriptors.end();
            return true;
        }
        // A caller that has yet to greet us will soon be dropped, or turn out to be a crossed call.
        if !self.handshakes.values().any(Handshake::is_ungreeted) {
            self.descriptors.note();
        }
        self.descriptors.is_lasting()
    }
}
