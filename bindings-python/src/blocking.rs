//! How a call waits: briefly with the GIL, then without it, in slices between signal checks.

use std::time::{Duration, Instant};

use pyo3::prelude::*;
use spinwire::ErrorKind;

use crate::failure::exception;

/// Getting the GIL back can take milliseconds, so a prompt answer is worth this wait.
pub const HOLD_GIL_FOR: Duration = Duration::from_micros(20);

const SLICE: Duration = Duration::from_millis(25);

pub struct Pace {
    timeout: Option<Duration>,
    started: Option<Instant>,
}

impl Pace {
    #[inline]
    pub fn new(timeout: Option<Duration>) -> Self {
        Self { timeout, started: None }
    }

    /// Runs `wait` with a short time limit, and no signal handler.
    pub fn unchecked<T: Send>(
        &mut self,
        py: Python<'_>,
        wait: impl FnOnce(Duration) -> T + Send,
    ) -> T {
        let timeout = self.timeout.unwrap_or(Duration::MAX);
        match self.started {
            None => {
                self.started = Some(Instant::now());
                wait(timeout.min(HOLD_GIL_FOR))
            }
            Some(started) => {
                py.detach(|| wait(timeout.saturating_sub(started.elapsed()).min(SLICE)))
            }
        }
    }

    /// The same, and then the handlers. If one raises, the result is dropped.
    pub fn slice<T: Send>(
        &mut self,
        py: Python<'_>,
        wait: impl FnOnce(Duration) -> T + Send,
    ) -> PyResult<T> {
        let result = self.unchecked(py, wait);
        py.check_signals().map(|()| result)
    }

    pub fn is_over(&self) -> bool {
        self.timeout.zip(self.started).is_some_and(|(limit, started)| started.elapsed() >= limit)
    }
}

/// Repeats a call that goes on where it stopped after a timeout.
pub fn resume<T: Send>(
    py: Python<'_>,
    timeout: Option<Duration>,
    call: impl Fn(Option<Duration>) -> spinwire::Result<T> + Sync,
) -> PyResult<T> {
    let mut pace = Pace::new(timeout);
    loop {
        match pace.unchecked(py, |slice| call(Some(slice))) {
            Err(error) if error.kind() == ErrorKind::Timeout && !pace.is_over() => {
                py.check_signals()?
            }
            result => return result.map_err(exception),
        }
    }
}
