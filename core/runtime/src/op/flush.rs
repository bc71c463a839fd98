//! How long a binding that is closing waits for sends that nobody else will wait for.
//!
//! Such a send may need a receive that never comes, so the wait must end. But a peer that computes
//! has had no chance to receive, so that time does not count.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{Break, Continue};
use std::time::{Duration, Instant};

use super::until::{Checked, Condition, Until};
use super::{Detach, Interest, Raw};
use crate::driver::Driver;
use crate::error::{Error, ErrorKind, Result};
use crate::message::Rank;
use crate::sys::warn;

/// How long peers that make calls get, unless the setting `close_timeout` says otherwise.
const GRACE: Duration = Duration::from_secs(10);

const CHECK_INTERVAL: Duration = Duration::from_millis(25);
const PING_INTERVAL: Duration = Duration::from_millis(100);

/// The most that one round of answers counts for.
const LONGEST_COUNTED_GAP: Duration = Duration::from_millis(500);

/// A wait for unfinished sends. The caller makes the progress.
pub struct Grace {
    started: Instant,
    pinged_at: Instant,
    pinged: Vec<Rank>,
    spent: Duration,
}

impl Grace {
    /// Starts the wait.
    pub fn start() -> Self {
        let now = Instant::now();
        Self { started: now, pinged_at: now, pinged: Vec::new(), spent: Duration::ZERO }
    }

    /// Says whether to give up. If so, it has printed one line on what is lost.
    pub fn is_over(&mut self, raw: Raw<'_>) -> bool {
        raw.0
            .with(|driver| self.check(driver))
            .inspect_err(|error| warn(error.message()))
            .unwrap_or(true)
    }

    /// The line is an error if `close_timeout` is the cause.
    fn check(&mut self, driver: &mut Driver) -> Result<bool> {
        let close_timeout = driver.connector.settings.close_timeout;
        let why = match close_timeout {
            Some(limit) if self.started.elapsed() >= limit => {
                driver.connector.settings.cite("close_timeout")
            }
            None if self.count_calls(driver) >= GRACE => {
                format!("it made calls for {GRACE:?}")
            }
            _ => return Ok(false),
        };
        let words =
            |(rank, (count, bytes))| format!("{count} of {bytes} bytes in all to rank {rank}");
        let list = Vec::from_iter(unfinished(driver).into_iter().map(words)).join(", ");
        let rank = driver.engine.config().rank;
        let words = format!(
            "rank {rank} is closing, and drops sends that were not received: {list}; {why}"
        );
        if close_timeout.is_some() {
            return Err(Error::new(ErrorKind::Timeout, words));
        }
        warn(&words);
        Ok(true)
    }

    fn count_calls(&mut self, driver: &mut Driver) -> Duration {
        let engine = &driver.engine;
        let is_silent =
            |&rank: &Rank| engine.peer_id(rank).is_some_and(|peer| engine.awaits_answer(peer));
        let gap = self.pinged_at.elapsed();
        if gap >= PING_INTERVAL && !self.pinged.iter().any(is_silent) {
            (self.spent, self.pinged_at) =
                (self.spent + gap.min(LONGEST_COUNTED_GAP), Instant::now());
            self.pinged = unfinished(driver).into_keys().collect();
            for &rank in &self.pinged {
                driver.engine.peer_id(rank).into_iter().for_each(|peer| driver.engine.ping(peer));
            }
        }
        self.spent
    }
}

/// Waits for the sends whose owners have [left](super::Sending::leave) them, within their grace.
pub fn flush() -> impl Detach<Output = ()> {
    Until::new(Grace::start())
}

impl Condition for Grace {
    type Output = ();

    fn check(&mut self, driver: &mut Driver) -> Checked<()> {
        // Each gets a round of progress, even with a `close_timeout` of 0.
        driver.progress();
        driver.dispatch();
        match driver.detached.any_send() {
            Some(id) if !Grace::check(self, driver)? => {
                Ok(Continue(Interest::in_request(id).or(Interest::after(CHECK_INTERVAL))))
            }
            _ => Ok(Break(())),
        }
    }

    fn late(&mut self, driver: &mut Driver) -> Error {
        driver.errors().timeout(format_args!("sends whose requests were dropped"))
    }
}

/// By destination, how many sends are open, and their bytes.
fn unfinished(driver: &Driver) -> BTreeMap<Rank, (u64, u64)> {
    let mut totals = BTreeMap::<_, (u64, u64)>::new();
    let backlog = driver.engine.backlog();
    let accesses = backlog.accesses().filter(|&(_, len)| len > 0);
    for (rank, len) in backlog.sends().map(|send| (send.source, send.len)).chain(accesses) {
        let (count, bytes) = totals.entry(rank).or_default();
        (*count, *bytes) = (*count + 1, bytes.saturating_add(len));
    }
    totals
}
