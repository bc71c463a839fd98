//! An endpoint's life, and keeping it moving.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::AsRawFd;

use spinwire::{Config, Endpoint};
use spinwire_foreign::Handle;

use crate::arguments::{Output, timeout};
use crate::codes::{SPW_OK, done_or_pending};
use crate::config::spw_config;
use crate::failure::{Failure, Result, guard};
use crate::group::spw_group;
use crate::types::SPW_ANY_SOURCE;

/// One rank's end of every link.
pub struct spw_endpoint(Handle, pub(crate) spw_group);

/// The endpoint behind a pointer that is null or from `spw_init`.
#[inline(always)]
pub(crate) unsafe fn endpoint<'a>(ep: *const spw_endpoint) -> Result<&'a Endpoint> {
    // SAFETY: the caller's promise, which includes keeping other threads off a sole endpoint.
    unsafe { ep.as_ref() }.map(|ep| &*ep.0).ok_or_else(no_endpoint)
}

#[cold]
#[inline(never)]
fn no_endpoint() -> Failure {
    Failure::invalid(format_args!("`ep` is NULL; pass an endpoint from spw_init"))
}

unsafe fn init(
    config: *const spw_config,
    out: *mut *mut spw_endpoint,
    make: impl FnOnce(&Config) -> spinwire::Result<Endpoint>,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (config, out) =
            unsafe { (spw_config::or_default(config), Output::required(out, "out")?) };
        let handle = config.open(make)?;
        let world = spw_group::world_of(&handle);
        out.set(Box::into_raw(Box::new(spw_endpoint(handle, world))))
    })
}

/// The library's version, such as "1.2.3". The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn spw_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Joins the launcher's job, or makes a job of one if there is no launcher.
///
/// `config` may be NULL for the defaults. Free the endpoint with `spw_finalize`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_init(config: *const spw_config, out: *mut *mut spw_endpoint) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { init(config, out, Endpoint::with_config) }
}

/// Like `spw_init`, but makes a job of one even under a launcher. A process may hold many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_init_standalone(
    config: *const spw_config,
    out: *mut *mut spw_endpoint,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { init(config, out, Endpoint::standalone) }
}

/// Gathers `len` bytes from each rank: rank r's `own` goes to `all + r * len` on every rank.
///
/// It returns 0 on success, and must not throw or jump out. The bytes carry the job's key.
pub type spw_all_gather_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        own: *const c_void,
        all: *mut c_void,
        len: usize,
    ) -> c_int,
>;

/// Like `spw_init`, but makes a job of `size` processes that can already talk, as by MPI.
///
/// Every rank must call it. `all_gather` is called with `context` a few times, equally often on
/// each rank, and only before this returns. If one rank cannot start, all get an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_init_from_all_gather(
    config: *const spw_config,
    rank: u32,
    size: u32,
    all_gather: spw_all_gather_fn,
    context: *mut c_void,
    out: *mut *mut spw_endpoint,
) -> c_int {
    let Some(function) = all_gather else { return Failure::null("all_gather").0 };
    let all_gather = |own: &[u8], all: &mut [u8]| {
        // SAFETY: the caller's promise; `all` is `size` times as long as `own`.
        match unsafe { function(context, own.as_ptr().cast(), all.as_mut_ptr().cast(), own.len()) }
        {
            0 => Ok(()),
            code => Err(format!("it returned {code}")),
        }
    };
    // SAFETY: the caller's promise.
    unsafe { init(config, out, |config| Endpoint::from_all_gather(config, rank, size, all_gather)) }
}

/// Delivers every completed send, ends pending operations and closes the links.
///
/// Later calls, and those that wait in other threads, give `SPW_ERR_CLOSED`. Closing again is
/// harmless. The endpoint must still be freed with `spw_finalize`.
///
/// Over a network it may wait for a peer that computes. If the setting `close_timeout` cuts that
/// short it gives `SPW_ERR_TIMEOUT`, and `spw_last_error` says which peers may lack how much.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_close(ep: *mut spw_endpoint) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        unsafe { endpoint(ep) }?.try_close()?;
        Ok(SPW_OK)
    })
}

/// Like `spw_close`, for a program that has failed: peers get the completed sends, and then see a
/// loss, as if it had been killed. The process goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_abort(ep: *mut spw_endpoint) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        unsafe { endpoint(ep) }?.abort()?;
        Ok(SPW_OK)
    })
}

/// Closes an endpoint as `spw_close` does, and frees it whatever that gives. No other thread may
/// be using it.
///
/// In a forked child it only lets go of the endpoint, and the parent is not disturbed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_finalize(ep: *mut spw_endpoint) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let closed = unsafe { endpoint(ep) }?.try_close();
        // SAFETY: it came from `init`, and the caller gives it up.
        drop(unsafe { Box::from_raw(ep) });
        Ok(closed.map(|()| SPW_OK)?)
    })
}

/// This endpoint's rank in its job, or `SPW_ANY_SOURCE` if `ep` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_rank(ep: *const spw_endpoint) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { endpoint(ep) }.map_or(SPW_ANY_SOURCE, Endpoint::rank)
}

/// The number of ranks in the job, or 0 if `ep` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_size(ep: *const spw_endpoint) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { endpoint(ep) }.map_or(0, Endpoint::size)
}

/// Does a bounded amount of work without waiting. It never returns `SPW_PENDING`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_progress(ep: *mut spw_endpoint) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        unsafe { endpoint(ep) }?.progress()?;
        Ok(SPW_OK)
    })
}

/// Waits until every rank of the job has called it.
///
/// After `SPW_ERR_TIMEOUT`, calling again resumes the same barrier.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_barrier(ep: *mut spw_endpoint, timeout_ns: i64) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        unsafe { endpoint(ep) }?.barrier(timeout(timeout_ns)?)?;
        Ok(SPW_OK)
    })
}

/// The descriptor to give to `poll` or `epoll` after `spw_arm`. Do not read or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_fd(ep: *mut spw_endpoint, out: *mut c_int) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, out) = unsafe { (endpoint(ep)?, Output::required(out, "out")?) };
        out.set(ep.fd()?.as_raw_fd())
    })
}

/// Prepares for sleeping on `spw_fd`.
///
/// After `SPW_OK` the descriptor becomes readable when there is work. `SPW_PENDING` means that
/// it has made progress instead: look at your requests, and arm again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_arm(ep: *mut spw_endpoint) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| Ok(done_or_pending(unsafe { endpoint(ep) }?.arm()?)))
}
