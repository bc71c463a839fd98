//! An operation as a future.

use std::cell::Cell;
use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};

use super::SharedEndpoint;
use crate::error::{Error, Result};
use crate::op::{Detach, Interest};
use crate::sys::scheduler;

/// After so many results that needed no waiting, a task lets the executor's others run.
const RESULTS_PER_TURN: u32 = 32;

pub(super) struct Pending<O: Detach> {
    endpoint: Arc<SharedEndpoint>,
    pub operation: O,
    /// Names its waker, once it has had to wait.
    task: Option<u64>,
    interest: Option<Interest>,
}

impl<O: Detach> Pending<O> {
    pub fn new(endpoint: Arc<SharedEndpoint>, mut operation: O) -> Self {
        // One that has no request, as a barrier, begins with its first step.
        operation.poll(endpoint.raw());
        Self { endpoint, operation, task: None, interest: None }
    }

    /// Takes every step that needs no waiting, and says whether it has its result. If not, `waker`
    /// is woken once there is another.
    pub fn advance(&mut self, waker: &Waker) -> bool {
        // It only gives distinct numbers.
        static TASKS: AtomicU64 = AtomicU64::new(0);

        let Self { endpoint, operation, task, interest } = self;
        let raw = endpoint.raw();
        while let Some(next) = operation.poll(raw) {
            let task = *task.get_or_insert_with(|| TASKS.fetch_add(1, Relaxed));
            if raw.resubscribe(task, interest.take(), Some((next, waker.clone()))) {
                *interest = Some(next);
                return false;
            }
        }
        true
    }
}

// Nothing points into it: an operation's buffers lie behind pointers.
impl<O: Detach> Unpin for Pending<O> {}

impl<O: Detach> Future for Pending<O> {
    type Output = Result<O::Output>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        thread_local!(static RESULTS: Cell<u32> = const { Cell::new(0) });

        if !self.advance(context.waker()) {
            RESULTS.set(0);
            return Poll::Pending;
        }
        RESULTS.set((RESULTS.get() + 1) % RESULTS_PER_TURN);
        if RESULTS.get() == 0 {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let Self { endpoint, operation, .. } = &mut *self;
        Poll::Ready(operation.finish(endpoint.raw()))
    }
}

impl<O: Detach> Drop for Pending<O> {
    fn drop(&mut self) {
        let raw = self.endpoint.raw();
        if let Some(task) = self.task.filter(|_| self.interest.is_some()) {
            raw.resubscribe(task, self.interest, None);
        }
        self.operation.detach(raw);
        raw.drop_garbage();
    }
}

/// Runs a call that may block on a thread of its own.
pub(super) fn in_thread(
    call: impl FnOnce() -> Result<()> + Send + 'static,
) -> impl Future<Output = Result<()>> + Send {
    let shared = Arc::new(Mutex::new((None, Waker::noop().clone())));
    let theirs = shared.clone();
    let started = scheduler::spawn_without_signals("spinwire-close", move || {
        let ended = (Some(call()), Waker::noop().clone());
        let (_, waker) =
            std::mem::replace(&mut *theirs.lock().unwrap_or_else(PoisonError::into_inner), ended);
        waker.wake();
    });
    let mut failure = started.err().map(|cause| Err(Error::system("start a thread", cause)));
    poll_fn(move |context| {
        let (result, waker) = &mut *shared.lock().unwrap_or_else(PoisonError::into_inner);
        waker.clone_from(context.waker());
        failure.take().or(result.take()).map_or(Poll::Pending, Poll::Ready)
    })
}
