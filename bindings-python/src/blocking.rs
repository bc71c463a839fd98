//! How a call waits: briefly with the GIL, then without it, in slices between signal checks.

use std::time::{Duration, Instant};

use pyo3::prelude::*;
use spinwire::op::Idle;

/// Getting the GIL back can take milliseconds, so a prompt answer is worth this wait.
const HOLD_GIL_FOR: Duration = Duration::from_micros(20);

const SLICE: Duration = Duration::from_millis(25);

pub struct Pace {
    timeout: Option<Duration>,
    started: Option<Instant>,
    /// Only the main thread runs signal handlers. A long wait asks which one this is.
    is_main_thread: Option<bool>,
    idle: Idle,
}

impl Pace {
    #[inline]
    pub fn new(timeout: Option<Duration>) -> Self {
        Self { timeout, started: None, is_main_thread: None, idle: Idle::default() }
    }

    /// Runs `wait` with a time limit. The caller then checks for signals.
    pub fn slice<T: Send>(
        &mut self,
        py: Python<'_>,
        wait: impl FnOnce(Option<Duration>, &mut Idle) -> T + Send,
    ) -> T {
        let at_most = |left: Option<Duration>, most| Some(left.map_or(most, |left| left.min(most)));
        let Some(spent) = self.started.map(|started| started.elapsed()) else {
            self.started = Some(Instant::now());
            return wait(at_most(self.timeout, HOLD_GIL_FOR), &mut self.idle);
        };
        let left = self.timeout.map(|timeout| timeout.saturating_sub(spent));
        let is_sliced = self.is_main_thread != Some(false);
        py.detach(|| wait(if is_sliced { at_most(left, SLICE) } else { left }, &mut self.idle))
    }

    /// Runs the signal handlers.
    pub fn check_signals(&mut self, py: Python<'_>) -> PyResult<()> {
        if self.is_main_thread.is_none() && self.started.is_some_and(|it| it.elapsed() > SLICE) {
            let threading = py.import("threading")?;
            let main = threading.call_method0("main_thread")?.getattr("ident")?;
            self.is_main_thread = Some(main.eq(threading.call_method0("get_ident")?)?);
        }
        py.check_signals()
    }

    pub fn is_over(&self) -> bool {
        self.timeout.zip(self.started).is_some_and(|(limit, started)| started.elapsed() >= limit)
    }
}
