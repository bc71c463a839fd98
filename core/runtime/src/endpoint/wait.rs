//! How every blocking call waits: it spins, then yields, then sleeps.

use std::time::{Duration, Instant};

use super::gate::Access;
use crate::driver::Driver;
use crate::error::ErrorKind;
use crate::settings::Wait;

/// Polls between looks at the clock.
const POLLS: u32 = 64;

const SPIN_FOR: Duration = Duration::from_micros(50);

/// By then a sender that was asked for a payload is probably computing.
const HURRY_AFTER: Duration = Duration::from_micros(100);

const SLEEP_AFTER: Duration = Duration::from_millis(2);

const YIELDS_PER_SOCKET_CHECK: u32 = 8;

/// A timeout that spans several waits. It reads the clock only if there is a limit.
pub(super) struct Deadline(Option<Instant>);

impl Deadline {
    pub fn new(timeout: Option<Duration>) -> Self {
        Self(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.0.map(|end| end.saturating_duration_since(Instant::now()))
    }

    /// The time left, or `slice` if that is less.
    pub fn at_most(&self, slice: Duration) -> Duration {
        self.time_left().map_or(slice, |left| left.min(slice))
    }

    pub fn has_passed(&self) -> bool {
        self.time_left() == Some(Duration::ZERO)
    }
}

/// The state of a wait that has outlasted its first polls.
struct Pace {
    deadline: Option<Instant>,
    idle_since: Instant,
    yields: u32,
}

impl Access<'_> {
    /// Makes progress until `check` gives something; `None` if the time runs out first. After an
    /// `Err` the driver must not be used.
    #[inline(always)]
    pub fn wait<T>(
        &mut self,
        timeout: Option<Duration>,
        mut check: impl FnMut(&mut Driver) -> Option<T>,
    ) -> Result<Option<T>, ErrorKind> {
        if let Some(found) = check(self) {
            return Ok(Some(found));
        }
        let mut moved = self.poll_sockets_if_due();
        let mut polls =
            if self.crowding.is_crowded() || timeout == Some(Duration::ZERO) { 1 } else { POLLS };
        let mut pace = None;
        loop {
            let driver = &mut **self;
            let has_moved = driver.poll();
            if let Some(found) = check(driver) {
                self.note_news();
                return Ok(Some(found));
            }
            moved |= has_moved;
            polls -= 1;
            if polls == 0 {
                polls = self.pause(&mut pace, timeout, std::mem::take(&mut moved))?;
                if polls == 0 {
                    return Ok(None);
                }
            } else if !has_moved {
                std::hint::spin_loop();
            }
        }
    }

    /// Gives the number of polls to make next, which is 0 once the time is up.
    #[inline(never)]
    fn pause(
        &mut self,
        pace: &mut Option<Pace>,
        timeout: Option<Duration>,
        moved: bool,
    ) -> Result<u32, ErrorKind> {
        let (now, ended) = (Instant::now(), self.engine.operations_ended());
        let pace = pace.get_or_insert_with(|| Pace {
            deadline: timeout.and_then(|timeout| now.checked_add(timeout)),
            // A caller that waits in slices is not to spin anew in each.
            idle_since: self
                .last_idle
                .take()
                .filter(|last_idle| last_idle.1 == ended)
                .map_or(now, |last_idle| last_idle.0),
            yields: 0,
        });
        if moved {
            pace.idle_since = now;
            self.note_news();
        }
        if pace.deadline.is_some_and(|deadline| deadline <= now) {
            self.last_idle = Some((pace.idle_since, ended));
            return Ok(0);
        }
        let idle = now - pace.idle_since;
        let only_spins = self.connector.settings.wait == Wait::Spin;
        let (has_work, polls) = if self.poll_sockets_if_due()
            || (idle >= HURRY_AFTER && self.engine.hurry())
        {
            (true, 1)
        } else if only_spins || moved || (idle < SPIN_FOR && !self.crowding.is_crowded()) {
            if self.is_awaited() {
                self.step_aside(|| {})?;
            }
            (false, if self.crowding.is_crowded() { 1 } else { POLLS })
        } else if idle < SLEEP_AFTER && self.crowding.may_yield(now) {
            pace.yields += 1;
            self.step_aside(std::thread::yield_now)?;
            self.crowding.note_yield(now);
            let is_due = pace.yields.is_multiple_of(YIELDS_PER_SOCKET_CHECK);
            (is_due && self.poll_sockets(), if self.crowding.is_crowded() { 1 } else { POLLS / 4 })
        } else {
            (self.sleep(pace.deadline.map(|deadline| deadline - now))?, 1)
        };
        if has_work {
            pace.idle_since = Instant::now();
            self.note_news();
        }
        Ok(polls)
    }
}
