//! What `tcp` and `ofi` share: a socket that holds completed sends until the peer's host has them.

use std::time::{Duration, Instant};

use crate::message::Rank;
use crate::settings::Settings;
use crate::sys::stream::{self, Silence};
use crate::sys::{DrainAtExit, Socket, describe_failure};

/// A transport's time limits, and when it next looks for silent hosts.
pub(super) struct Limits {
    peer_timeout: Duration,
    close_timeout: Option<Duration>,
    pub check_at: Instant,
}

/// One socket's. It must be dropped before the socket.
pub(super) struct Delivery {
    silence: Silence,
    _at_exit: DrainAtExit,
}

impl Limits {
    pub fn new(settings: &Settings) -> Self {
        let Settings { peer_timeout, close_timeout, .. } = *settings;
        Self { peer_timeout, close_timeout, check_at: Instant::now() }
    }

    /// From now on the socket waits for a peer that computes, however full it is.
    pub fn adopt(&self, socket: &Socket, rank: Rank) -> Result<Delivery, String> {
        stream::leave_timeouts_to_caller(socket)
            .map_err(|cause| describe_failure("set up a socket", &cause))?;
        let at_exit = DrainAtExit::new(socket, rank, self.peer_timeout, self.close_timeout);
        Ok(Delivery { silence: Silence::default(), _at_exit: at_exit })
    }

    /// Says whether it is time to ask [`is_cut_off`](Self::is_cut_off) of every socket.
    pub fn is_check_due(&mut self, now: Instant) -> bool {
        let is_due = now >= self.check_at;
        if is_due {
            self.check_at = now + stream::check_interval(self.peer_timeout);
        }
        is_due
    }

    pub fn is_cut_off(&self, delivery: &mut Delivery, socket: &Socket, now: Instant) -> bool {
        delivery.silence.is_too_long(socket, now, self.peer_timeout)
    }
}
