//! Taking the results of requests.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::time::Duration;

use spinwire::op::{Raw, RequestId};
use spinwire::{Error, ErrorKind, Status};
use static_assertions::{assert_eq_align, assert_eq_size};

use crate::arguments::{Optional, Output, array, timeout};
use crate::codes::{SPW_OK, SPW_PENDING, code_of, done_or_pending};
use crate::endpoint::{endpoint, spw_endpoint};
use crate::failure::{Failure, Result, guard};
use crate::types::{SPW_REQUEST_NULL, spw_request, spw_status};

// An array of handles is used in place as an array of ids.
assert_eq_size!(RequestId, spw_request);
assert_eq_align!(RequestId, spw_request);

/// cbindgen:ignore
const NO_REQUEST: RequestId = RequestId::from_bits(SPW_REQUEST_NULL);

/// An operation that has ended, from `spw_drain`.
#[repr(C)]
pub struct spw_completion {
    /// The handle that it had, which is now stale.
    pub request: spw_request,
    /// Its message.
    pub status: spw_status,
    /// `SPW_OK`, or how it failed.
    pub code: c_int,
    /// Zeroes, for later versions.
    pub reserved: [u32; 3],
}

/// Makes progress if the request is pending, and gives its result or `SPW_PENDING`.
///
/// A result, good or bad, frees the request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_test(
    ep: *mut spw_endpoint,
    request: spw_request,
    out: *mut spw_status,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, out) = unsafe { (endpoint(ep)?, Optional::new(out)) };
        out.polled(ep.raw().test(RequestId::from_bits(request)))
    })
}

/// Waits for a request's result, which frees it. `SPW_ERR_TIMEOUT` leaves it pending.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_wait(
    ep: *mut spw_endpoint,
    request: spw_request,
    timeout_ns: i64,
    out: *mut spw_status,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, out) = unsafe { (endpoint(ep)?, Optional::new(out)) };
        out.ended(ep.raw().wait(RequestId::from_bits(request), timeout(timeout_ns)?))
    })
}

/// Waits for `count` requests. Each that has ended is freed and becomes `SPW_REQUEST_NULL`.
///
/// Returns the first failure among them; failing that, `SPW_ERR_TIMEOUT` if some are still
/// pending. `statuses` and `codes` may each be NULL, or have `count` elements. An ended request
/// gets its own status and code there, and a pending one the code `SPW_PENDING`. The elements for
/// a handle that was `SPW_REQUEST_NULL` are left alone, so calling again after a timeout completes
/// the arrays. A stale handle gives `SPW_ERR_STALE_REQUEST`, stays as it is, and may end the call
/// early.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_wait_all(
    ep: *mut spw_endpoint,
    requests: *mut spw_request,
    count: usize,
    timeout_ns: i64,
    statuses: *mut spw_status,
    codes: *mut c_int,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise, and any bits are a `RequestId`.
        let (raw, ids) =
            unsafe { (endpoint(ep)?.raw(), array(requests.cast(), count, "requests")?) };
        // SAFETY: the caller's promise that each is null or as long as `requests`.
        let places = |index| unsafe {
            (Optional::element(statuses, index), Optional::element(codes, index))
        };
        match timeout(timeout_ns)? {
            None if statuses.is_null() && codes.is_null() => wait_in_runs(raw, ids),
            None => wait_in_turn(raw, ids, places),
            timeout => wait_then_take(raw, ids, timeout, places),
        }
    })
}

/// Where one request's status and code go.
type Places = (Optional<spw_status>, Optional<c_int>);

/// With no deadline to share, one pass does, and results are taken while later ones arrive.
#[inline(always)]
fn wait_in_turn(
    raw: Raw<'_>,
    ids: &mut [RequestId],
    places: impl Fn(usize) -> Places,
) -> Result<c_int> {
    let mut verdict = Verdict::default();
    let id_of = |&id: &RequestId| (id != NO_REQUEST).then_some(id);
    spinwire_foreign::wait_in_turn(
        raw,
        ids,
        id_of,
        #[inline(always)]
        |index, id, result| {
            match result {
                Ok(ended) => note_success(ended, id, places(index)),
                Err(error) => verdict.note_failure(error, id, places(index)),
            }
            // Otherwise the handle or the endpoint is bad, which waiting on could hide for ever.
            *id == NO_REQUEST
        },
    );
    verdict.failure.map_or(Ok(SPW_OK), Err)
}

/// With no results wanted, each wait is followed by a whole run of requests that have ended too.
#[inline(always)]
fn wait_in_runs(raw: Raw<'_>, mut ids: &mut [RequestId]) -> Result<c_int> {
    let (mut verdict, nowhere) = (Verdict::default(), (Optional::NONE, Optional::NONE));
    loop {
        let ended = raw.forget_done(ids);
        let [id, rest @ ..] = &mut ids[ended..] else { break };
        if *id != NO_REQUEST {
            match raw.wait(*id, None) {
                Ok(_) => *id = NO_REQUEST,
                Err(error) => verdict.note_failure(error, id, nowhere),
            }
        }
        // As in `wait_in_turn`.
        if *id != NO_REQUEST {
            break;
        }
        ids = rest;
    }
    verdict.failure.map_or(Ok(SPW_OK), Err)
}

#[inline(never)]
fn wait_then_take(
    raw: Raw<'_>,
    ids: &mut [RequestId],
    timeout: Option<Duration>,
    places: impl Fn(usize) -> Places,
) -> Result<c_int> {
    let mut verdict = Verdict::default();
    if let Err(error) = raw.wait_all(ids.iter().copied(), timeout) {
        verdict.note_wait(error)?;
    }
    for (index, id) in ids.iter_mut().enumerate().filter(|(_, id)| **id != NO_REQUEST) {
        match raw.take(*id) {
            Ok(Some(ended)) => note_success(ended, id, places(index)),
            Ok(None) => {
                verdict.pending = true;
                places(index).1.set(SPW_PENDING);
            }
            Err(error) => verdict.note_failure(error, id, places(index)),
        }
    }
    match verdict {
        Verdict { failure: Some(failure), .. } => Err(failure),
        Verdict { timeout: Some(timeout), pending: true, .. } => Err(timeout),
        _ => Ok(SPW_OK),
    }
}

#[inline(always)]
fn note_success(ended: Status, id: &mut RequestId, (status, code): Places) {
    *id = NO_REQUEST;
    status.set(ended.into());
    code.set(SPW_OK);
}

/// What has gone wrong so far in `spw_wait_all`.
#[derive(Default)]
struct Verdict {
    timeout: Option<Failure>,
    /// Another thread's progress may end the last request just after the timeout.
    pending: bool,
    failure: Option<Failure>,
}

impl Verdict {
    #[cold]
    fn note_wait(&mut self, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Timeout {
            return Err(error.into());
        }
        self.timeout = Some(error.into());
        Ok(())
    }

    /// Keeps the words of the first failure only, so that they go with the call's code.
    #[cold]
    fn note_failure(&mut self, error: Error, id: &mut RequestId, (status, code): Places) {
        if let Some(ended) = error.status() {
            *id = NO_REQUEST;
            status.set(ended.into());
        }
        code.set(code_of(error.kind()));
        self.failure.get_or_insert_with(|| error.into());
    }
}

/// Waits for one of `count` requests, and gives its result. It is freed and becomes
/// `SPW_REQUEST_NULL`.
///
/// `*index` is its place, whether it succeeded or failed. If none ended, `*index` is `count`: the
/// call then returns an error, or `SPW_OK` if every handle was `SPW_REQUEST_NULL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_wait_any(
    ep: *mut spw_endpoint,
    requests: *mut spw_request,
    count: usize,
    timeout_ns: i64,
    index: *mut usize,
    out: *mut spw_status,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (index, out) = unsafe { (Output::required(index, "index")?, Optional::new(out)) };
        index.set(count)?;
        // SAFETY: the caller's promise, and any bits are a `RequestId`.
        let (raw, ids) =
            unsafe { (endpoint(ep)?.raw(), array(requests.cast(), count, "requests")?) };
        let timeout = timeout(timeout_ns)?;
        if ids.iter().all(|&id: &RequestId| id == NO_REQUEST) {
            return Ok(SPW_OK);
        }
        // SAFETY: the iterator only reads numbers.
        let ended = unsafe { raw.wait_any(ids.iter().copied(), timeout) }?;
        index.set(ended)?;
        out.polled(raw.take(std::mem::replace(&mut ids[ended], NO_REQUEST)))
    })
}

/// Makes progress, and takes the results of up to `capacity` requests that have ended, oldest
/// first. They are freed.
///
/// `*count` says how many, and may be 0; a failed operation shows in its own `code` only. On a
/// shared endpoint it takes the requests of every thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_drain(
    ep: *mut spw_endpoint,
    completions: *mut spw_completion,
    capacity: usize,
    count: *mut usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, places, count) = unsafe {
            let places = completions.cast::<MaybeUninit<spw_completion>>();
            (
                endpoint(ep)?,
                array(places, capacity, "completions")?,
                Output::required(count, "count")?,
            )
        };
        let mut batch = [NO_REQUEST; 64];
        let mut filled = 0;
        loop {
            let wanted = batch.len().min(capacity - filled);
            let found = match ep.drain(&mut batch[..wanted]) {
                Ok(found) => found,
                // Results that have been taken must be handed over; the error will recur.
                Err(_) if filled > 0 => 0,
                Err(error) => return Err(error.into()),
            };
            for completion in batch[..found].iter().filter_map(|&id| complete(ep.raw(), id)) {
                places[filled].write(completion);
                filled += 1;
            }
            if found < batch.len() || filled == capacity {
                return count.set(filled);
            }
        }
    })
}

/// The result of a request that has ended, unless another thread has just taken it.
#[inline(always)]
fn complete(raw: Raw<'_>, id: RequestId) -> Option<spw_completion> {
    let (code, status) = match raw.take(id) {
        Ok(status) => (SPW_OK, status?),
        Err(error) => (code_of(error.kind()), error.status()?),
    };
    Some(spw_completion { request: id.to_bits(), status: status.into(), code, reserved: [0; 3] })
}

/// Cancels an operation if it has had no effect. The request stays open.
///
/// `SPW_OK` means that it has now ended, and `SPW_PENDING` that it is too far along and will end
/// in the usual way. Either way take its result, which is `SPW_ERR_CANCELLED` if this worked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_cancel(ep: *mut spw_endpoint, request: spw_request) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let ep = unsafe { endpoint(ep) }?;
        Ok(done_or_pending(ep.raw().cancel(RequestId::from_bits(request))?))
    })
}
