//! How long to wait for the other ranks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use spinwire_base::error::{Error, ErrorKind, Result};

/// The longest wait between two looks at an [`Interrupt`].
const SLICE: Duration = Duration::from_millis(25);

/// Says whether to stop waiting, and take back all that was done to meet.
pub type Interrupt = Arc<dyn Fn() -> bool + Send + Sync>;

#[derive(Clone)]
pub(super) struct Deadline {
    at: Instant,
    interrupt: Option<Interrupt>,
}

impl Deadline {
    pub fn after(timeout: Duration, interrupt: Option<Interrupt>) -> Self {
        Self { at: Instant::now() + timeout, interrupt }
    }

    /// Another, which the same interrupt ends.
    pub fn renewed(&self, timeout: Duration) -> Self {
        Self::after(timeout, self.interrupt.clone())
    }

    pub fn left(&self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }

    /// How long to wait before asking [`has_passed`](Self::has_passed) again.
    pub fn slice(&self) -> Duration {
        if self.interrupt.is_some() { self.left().min(SLICE) } else { self.left() }
    }

    /// An interruption is an error of the kind [`ErrorKind::Cancelled`].
    pub fn has_passed(&self) -> Result<bool> {
        match self.interrupt.as_ref().is_some_and(|is_interrupted| is_interrupted()) {
            true => Err(Error::new(ErrorKind::Cancelled, "init was interrupted")),
            false => Ok(self.left().is_zero()),
        }
    }

    /// Repeats `attempt`, which may wait as long as it is told, until it gives something or the time
    /// is up. It is made at least once.
    pub fn wait<T>(
        &self,
        mut attempt: impl FnMut(Duration) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        loop {
            let outcome = attempt(self.slice())?;
            if outcome.is_some() || self.has_passed()? {
                return Ok(outcome);
            }
        }
    }

    /// Sleeps, but not past the deadline.
    pub fn sleep(&self, time: Duration) -> Result<()> {
        let nap = |slice| {
            std::thread::sleep(slice);
            Ok(None::<()>)
        };
        self.renewed(time.min(self.left())).wait(nap).map(drop)
    }
}
