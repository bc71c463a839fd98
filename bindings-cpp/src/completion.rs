//! Taking the results of requests. A success is recorded here; a failure is left for the header
//! to record, and the operation keeps its hold until then.

use std::{ptr, slice};

use spinwire::op::RequestId;

use crate::bridge::ffi::Answer;
use crate::endpoint::{Core, release};
use crate::failure::{Noted, Result, ask, attempt, fetch};
use crate::types::{Operation, State, duration};

const NO_REQUEST: RequestId = RequestId::from_bits(0);

impl Operation {
    #[inline(always)]
    fn id(&self) -> RequestId {
        RequestId::from_bits(self.id)
    }

    #[inline(always)]
    fn succeed(&mut self, status: spinwire::Status) {
        self.status.write(status.into());
        self.state = State::Done;
    }
}

/// The operation must be pending.
#[inline(always)]
pub unsafe fn test(operation: *mut Operation) -> Answer {
    // SAFETY: the header's promise, and a pending operation has a hold to use and give up.
    ask(|| unsafe {
        let (core, operation) = ((*operation).attachment, &mut *operation);
        let Some(status) = (*core).raw().test(operation.id())? else { return Ok(false) };
        operation.succeed(status);
        release(core);
        Ok(true)
    })
}

/// The operation must be pending.
#[inline(always)]
pub unsafe fn wait(operation: *mut Operation, timeout: i64) -> bool {
    // SAFETY: the header's promise, and a pending operation has a hold to use and give up.
    attempt(|| unsafe {
        let (core, operation) = ((*operation).attachment, &mut *operation);
        operation.succeed((*core).raw().wait(operation.id(), duration(timeout))?);
        release(core);
        Ok(())
    })
}

pub fn cancel(core: &Core, id: u64) -> Answer {
    ask(|| Ok(core.raw().cancel(RequestId::from_bits(id))?))
}

/// Ends an operation whose result nobody wants, and gives up its hold.
pub unsafe fn abandon(core: *mut Core, id: u64) {
    // SAFETY: the hold keeps it alive.
    let raw = unsafe { &*core }.raw();
    attempt(|| {
        raw.drop_request(RequestId::from_bits(id));
        Ok(())
    });
    // SAFETY: the header's promise.
    unsafe { release(core) };
}

/// Waits for each operation in turn, so that results are taken while later ones arrive. Gives the
/// index of the first that fails, has failed or is not `core`'s; otherwise `count`, which is not 0.
#[inline(always)]
pub unsafe fn wait_in_turn(core: &Core, operations: *mut Operation, count: usize) -> usize {
    // SAFETY: the header's promise.
    let operations = unsafe { slice::from_raw_parts_mut(operations, count) };
    let is_open = |it: &Operation| it.state == State::Pending && ptr::eq(it.attachment, core);
    let is_fine = |it: &Operation| is_open(it) || matches!(it.state, State::Empty | State::Done);
    let (mut passed, mut ended) = (0, 0);
    attempt(|| {
        // The number 0 is stale, and so stops it at one that has failed or is another endpoint's.
        let id_of = |it: &Operation| {
            if is_open(it) { Some(it.id()) } else { (!is_fine(it)).then_some(NO_REQUEST) }
        };
        passed = spinwire_foreign::wait_in_turn(
            core.raw(),
            operations,
            id_of,
            #[inline(always)]
            |_, operation, result| {
                match result {
                    Ok(status) => operation.succeed(status),
                    Err(error) => _ = if is_open(operation) { error.into() } else { foreign() },
                }
                ended += usize::from(operation.state == State::Done);
                operation.state == State::Done
            },
        );
        Ok(())
    });
    // The caller's endpoint has a hold too, so these are not the last.
    core.let_go(ended);
    passed
}

#[cold]
fn foreign() -> Noted {
    Noted::invalid(format_args!("a request belongs to another endpoint; wait for it there"))
}

/// The number of each operation, or 0 if it is not pending. `count` is not 0.
unsafe fn pending_ids(
    core: &Core,
    operations: *const Operation,
    count: usize,
) -> Result<impl Iterator<Item = RequestId> + Clone> {
    // SAFETY: the caller's promise.
    let operations = unsafe { slice::from_raw_parts(operations, count) }.iter();
    let is_pending = |operation: &Operation| operation.state == State::Pending;
    if operations.clone().any(|each| is_pending(each) && !ptr::eq(each.attachment, core)) {
        return Err(foreign());
    }
    Ok(operations.map(move |each| if is_pending(each) { each.id() } else { NO_REQUEST }))
}

/// Waits until all have ended, and takes no result.
pub unsafe fn await_all(
    core: &Core,
    operations: *const Operation,
    count: usize,
    timeout: i64,
) -> bool {
    // SAFETY: the header's promise, and the iterator only reads the operations.
    attempt(|| unsafe {
        Ok(core.raw().wait_all(pending_ids(core, operations, count)?, duration(timeout))?)
    })
}

/// Waits until one has ended, and takes no result. The index is `count` if none is pending.
pub unsafe fn await_any(
    core: &Core,
    operations: *const Operation,
    count: usize,
    timeout: i64,
    index: &mut usize,
) -> bool {
    // SAFETY: the header's promise, and the iterator only reads the operations.
    fetch(index, || unsafe {
        let ids = pending_ids(core, operations, count)?;
        if ids.clone().all(|id| id == NO_REQUEST) {
            return Ok(count);
        }
        Ok(core.raw().wait_any(ids, duration(timeout))?)
    })
}

pub unsafe fn drain(core: &Core, ids: *mut u64, capacity: usize, count: &mut usize) -> bool {
    let ids = match capacity {
        0 => &mut [],
        // SAFETY: the header's promise, and a `RequestId` is a transparent `u64`. They are only
        // written.
        _ => unsafe { slice::from_raw_parts_mut(ids.cast::<RequestId>(), capacity) },
    };
    fetch(count, || Ok(core.drain(ids)?))
}
