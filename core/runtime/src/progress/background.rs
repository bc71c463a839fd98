//! The thread that makes progress while the program does not.
//!
//! It naps while the program makes calls. Once these have become rare it waits like any other thread,
//! and so sleeps on the descriptors when nothing moves, until the program's next call.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Idle;
use super::lock::{CloseOnPanic, Lock};
use super::wait::wait;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::scheduler;

/// Between looks at the program's calls, at first and at most.
const NAPS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(8));

/// A program whose calls are further apart than this is computing.
const BUSY_GAP: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(crate) struct Background {
    thread: Mutex<Option<JoinHandle<()>>>,
    /// Tasks cannot poll while they wait, so the thread then never leaves that to the program. The
    /// flag guards no data.
    serves_tasks: Arc<AtomicBool>,
}

impl Background {
    /// Starts the thread, unless it runs. The lock must admit it.
    pub fn start(&self, lock: &Arc<Lock>, serves_tasks: bool) -> Result<()> {
        lock.with(|_| Ok(()))?;
        self.serves_tasks.store(serves_tasks, Relaxed);
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(thread) = &*thread {
            thread.thread().unpark();
            return Ok(());
        }
        let (lock, serves_tasks) = (lock.clone(), self.serves_tasks.clone());
        let body = move || {
            let on_panic = CloseOnPanic(&lock);
            _ = run(&lock, &serves_tasks);
            std::mem::forget(on_panic);
        };
        let started = scheduler::spawn_without_signals("spinwire", body);
        *thread = Some(started.map_err(|cause| Error::system("start a progress thread", cause))?);
        Ok(())
    }

    /// Waits for the thread's end. The endpoint must have been closed in this process.
    pub fn join(&self) {
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        // A waker that the thread calls may drop the last handle.
        if let Some(thread) = thread.filter(|it| it.thread().id() != thread::current().id()) {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

/// It ends only with the endpoint.
fn run(lock: &Lock, serves_tasks: &AtomicBool) -> Result<(), ErrorKind> {
    let mut nap = NAPS.0;
    loop {
        let before = lock.calls();
        if !serves_tasks.load(Relaxed) {
            thread::park_timeout(nap);
        }
        let calls = lock.calls();
        let is_computing = u128::from(calls - before) < nap.as_nanos() / BUSY_GAP.as_nanos();
        nap = NAPS.1.min(2 * nap);
        if (is_computing || serves_tasks.load(Relaxed))
            && let Some(guard) = lock.enter_as_background()?
        {
            let calls = lock.calls();
            let has_returned = || lock.calls() != calls && !serves_tasks.load(Relaxed);
            wait(guard, None, &mut Idle::default(), &|_| {}, |_| has_returned().then_some(()))?;
            nap = NAPS.0;
        }
    }
}
