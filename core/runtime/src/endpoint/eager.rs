//! Takes an operation's later steps until its future is first polled.
//!
//! A receive of any length gets its buffer only once it has met its message. Left to the first poll,
//! that would hang two tasks that each make a receive, and then await a long send to the other.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Wake, Waker};

use super::future::Pending;
use crate::error::Result;
use crate::op::Detach;

struct Unpolled<O: Detach>(Mutex<Option<Pending<O>>>);

/// The future's hold on the operation, which the waker's must not outlast.
struct Owner<O: Detach>(Arc<Unpolled<O>>);

pub(super) fn drive<O: Detach>(pending: Pending<O>) -> impl Future<Output = Result<O::Output>> {
    let owner = Owner(Arc::new(Unpolled(Mutex::new(Some(pending)))));
    owner.0.clone().wake();
    async move { owner.take().expect("only the owner takes it").await }
}

impl<O: Detach> Owner<O> {
    fn take(&self) -> Option<Pending<O>> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl<O: Detach> Drop for Owner<O> {
    fn drop(&mut self) {
        self.take();
    }
}

trait Step {
    fn step(self: Arc<Self>);
}

impl<O: Detach> Step for Unpolled<O> {
    fn step(self: Arc<Self>) {
        let mut pending = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        pending.as_mut().map(|pending| pending.advance(&Waker::from(self.clone())));
    }
}

impl<O: Detach> Wake for Unpolled<O> {
    fn wake(self: Arc<Self>) {
        // A step makes progress, which may wake others or itself. Those wait until it has ended.
        thread_local!(static DUE: RefCell<Option<Vec<Arc<dyn Step>>>> = const { RefCell::new(None) });
        let is_nested = DUE.with_borrow_mut(|due| {
            let is_nested = due.is_some();
            due.get_or_insert_default().push(self);
            is_nested
        });
        while !is_nested && let Some(batch) = DUE.with_borrow_mut(next_batch) {
            batch.into_iter().for_each(Step::step);
        }
    }
}

/// With none left, the thread is no longer stepping.
fn next_batch<T>(due: &mut Option<Vec<T>>) -> Option<Vec<T>> {
    let batch = due.take().filter(|batch| !batch.is_empty())?;
    *due = Some(Vec::new());
    Some(batch)
}
