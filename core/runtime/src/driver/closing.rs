//! What is left of an endpoint while it delivers its last sends.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::Driver;
use crate::error::{Error, ErrorKind, Result};
use crate::message::Status;
use crate::sys::await_readable;

/// How many peers an error names.
const LISTED: usize = 8;

/// The longest sleep between two looks at the links.
const NAP: Duration = Duration::from_millis(100);

/// An endpoint that is closed to its program, and touches none of its buffers.
pub struct Closing {
    driver: Box<Driver>,
    deadline: Option<Instant>,
}

impl Closing {
    /// `driver` must have ended its links.
    pub(crate) fn new(driver: Driver) -> Self {
        let deadline = driver.connector.settings.close_timeout.map(|limit| Instant::now() + limit);
        Self { driver: Box::new(driver), deadline }
    }

    /// Waits until everything is delivered or the setting `close_timeout` has run out, and says
    /// whether that happened within `limit`.
    pub fn wait(&mut self, limit: Option<Duration>) -> bool {
        let (driver, started) = (&mut *self.driver, Instant::now());
        while driver.router.is_lingering() {
            let now = Instant::now();
            let left = self.deadline.map(|deadline| deadline.saturating_duration_since(now));
            let slice = limit.map(|limit| limit.saturating_sub(now - started));
            let nap = left.into_iter().chain(slice).fold(NAP, Duration::min);
            if nap.is_zero() {
                return left.is_some_and(|left| left.is_zero());
            }
            if driver.prepare_to_sleep() && driver.router.is_lingering() {
                await_readable([driver.poller.as_fd()], Some(nap));
            }
        }
        true
    }

    /// Gives up on whatever is undelivered. The error says who lacks how much.
    pub fn finish(self) -> Result<()> {
        let left = self.driver.router.undelivered();
        if left.is_empty() {
            return Ok(());
        }
        let mut list = Vec::from_iter(left.iter().take(LISTED).map(ToString::to_string));
        list.extend(
            (left.len() > LISTED).then(|| format!("and so on for {} more", left.len() - LISTED)),
        );
        let settings = &self.driver.connector.settings;
        let (kind, remedy) = match self.deadline {
            _ if left.iter().all(|peer| peer.is_cut_off) => {
                (ErrorKind::PeerLost, "check that host and the network".into())
            }
            Some(deadline) if deadline <= Instant::now() => (
                ErrorKind::Timeout,
                format!("{}; raise it, or leave it unset", settings.cite("close_timeout")),
            ),
            _ => (ErrorKind::Timeout, "the wait was interrupted".into()),
        };
        let (rank, list) = (self.driver.engine.config().rank, list.join(", "));
        let words =
            format!("rank {rank} closed, and completed sends may be lost: {list}; {remedy}");
        let status = Status::about(left[0].rank);
        Err(Error::new(kind, words).with_status(status))
    }
}
