//! Each collective on contiguous buffers, blocking and as a request. cbindgen expands no macro, so
//! they are spelt out.

use std::ffi::{c_int, c_void};

use spinwire::op::groups::Call;
use spinwire::op::groups::Kind::{Allreduce, Barrier, Gather, Reduce, Scan, Scatter};

use crate::call::Form::{Blocking, Request};
use crate::describe::Blocks::{Even, Varying};
use crate::describe::{allgather, alltoall, broadcast, reduce, reduce_scatter, rooted};
use crate::group::spw_group;
use crate::types::spw_request;

/// Waits until every member has called it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_barrier(group: *mut spw_group, timeout_ns: i64) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Blocking(timeout_ns).of(group, |_| Ok(Call::new(Barrier))) }
}

/// Starts a `spw_group_barrier`. A collective's request is finished on the endpoint, like any
/// other. Until then its buffers, counts and lengths belong to the library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_ibarrier(
    group: *mut spw_group,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Request(request).of(group, |_| Ok(Call::new(Barrier))) }
}

/// Gives every member the root's `len` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_broadcast(
    group: *mut spw_group,
    buf: *mut c_void,
    len: usize,
    root: u32,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Blocking(timeout_ns).of(
            group,
            #[inline(always)]
            |_| broadcast(buf, len, root),
        )
    }
}

/// Starts a `spw_broadcast`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_ibroadcast(
    group: *mut spw_group,
    buf: *mut c_void,
    len: usize,
    root: u32,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Request(request).of(group, |_| broadcast(buf, len, root)) }
}

/// Like `spw_allreduce`, but only the root gets the result. Elsewhere `out` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_reduce(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: c_int,
    op: c_int,
    root: u32,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Blocking(timeout_ns)
            .of(group, |it| reduce(it, (Reduce, root), (r#in, out), count, (r#type, op)))
    }
}

/// Starts a `spw_reduce`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_ireduce(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: c_int,
    op: c_int,
    root: u32,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Request(request)
            .of(group, |it| reduce(it, (Reduce, root), (r#in, out), count, (r#type, op)))
    }
}

/// Gives every member the members' `count` elements, combined one by one. `in` may equal `out`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_allreduce(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: c_int,
    op: c_int,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Blocking(timeout_ns).of(
            group,
            #[inline(always)]
            |it| reduce(it, (Allreduce, 0), (r#in, out), count, (r#type, op)),
        )
    }
}

/// Starts a `spw_allreduce`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_iallreduce(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: c_int,
    op: c_int,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Request(request)
            .of(group, |it| reduce(it, (Allreduce, 0), (r#in, out), count, (r#type, op)))
    }
}

/// Like `spw_allreduce`, but each member gets the result of the inputs up to and with its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_scan(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: c_int,
    op: c_int,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Blocking(timeout_ns).of(group, |it| reduce(it, (Scan, 0), (r#in, out), count, (r#type, op)))
    }
}

/// Starts a `spw_scan`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_iscan(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: c_int,
    op: c_int,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Request(request).of(group, |it| reduce(it, (Scan, 0), (r#in, out), count, (r#type, op)))
    }
}

/// Combines inputs of `count_each` elements for each member, and gives each its block. If `in`
/// equals `out`, the result is at the start.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_reduce_scatter(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    count_each: usize,
    r#type: c_int,
    op: c_int,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Blocking(timeout_ns)
            .of(group, |it| reduce_scatter(it, (r#in, out), Even(count_each), (r#type, op)))
    }
}

/// Starts a `spw_reduce_scatter`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_ireduce_scatter(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    count_each: usize,
    r#type: c_int,
    op: c_int,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Request(request)
            .of(group, |it| reduce_scatter(it, (r#in, out), Even(count_each), (r#type, op)))
    }
}

/// `spw_reduce_scatter` with a count of elements for each member.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_reduce_scatterv(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    counts: *const usize,
    r#type: c_int,
    op: c_int,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Blocking(timeout_ns).of(group, |it| {
            reduce_scatter(it, (r#in, out), Varying(counts, "counts"), (r#type, op))
        })
    }
}

/// Starts a `spw_reduce_scatterv`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_ireduce_scatterv(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    counts: *const usize,
    r#type: c_int,
    op: c_int,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Request(request).of(group, |it| {
            reduce_scatter(it, (r#in, out), Varying(counts, "counts"), (r#type, op))
        })
    }
}

/// Like `spw_allgather`, but only the root gets the blocks. Elsewhere `out` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_gather(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    len_each: usize,
    root: u32,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Blocking(timeout_ns)
            .of(group, |it| rooted(it, (Gather, root), (r#in, out), len_each, Even(len_each)))
    }
}

/// Starts a `spw_gather`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_igather(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    len_each: usize,
    root: u32,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Request(request)
            .of(group, |it| rooted(it, (Gather, root), (r#in, out), len_each, Even(len_each)))
    }
}

/// `spw_gather` of `len` bytes from this member. The root gives each member's length in `lens`,
/// which may be NULL elsewhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_gatherv(
    group: *mut spw_group,
    r#in: *const c_void,
    len: usize,
    out: *mut c_void,
    lens: *const usize,
    root: u32,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Blocking(timeout_ns)
            .of(group, |it| rooted(it, (Gather, root), (r#in, out), len, Varying(lens, "lens")))
    }
}

/// Starts a `spw_gatherv`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_igatherv(
    group: *mut spw_group,
    r#in: *const c_void,
    len: usize,
    out: *mut c_void,
    lens: *const usize,
    root: u32,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Request(request)
            .of(group, |it| rooted(it, (Gather, root), (r#in, out), len, Varying(lens, "lens")))
    }
}

/// Gives every member every member's `len_each` bytes, in the order of their ranks. If this
/// member's are at their place in `out` already, `in` may point there, or equal `out`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_allgather(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    len_each: usize,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Blocking(timeout_ns).of(group, |it| allgather(it, (r#in, out), Even(len_each))) }
}

/// Starts a `spw_allgather`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_iallgather(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    len_each: usize,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Request(request).of(group, |it| allgather(it, (r#in, out), Even(len_each))) }
}

/// `spw_allgather` with a length in bytes for each member.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_allgatherv(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    lens: *const usize,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Blocking(timeout_ns).of(group, |it| allgather(it, (r#in, out), Varying(lens, "lens")))
    }
}

/// Starts a `spw_allgatherv`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_iallgatherv(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    lens: *const usize,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Request(request).of(group, |it| allgather(it, (r#in, out), Varying(lens, "lens"))) }
}

/// Gives each member its `len_each` bytes of the root's `in`, which may be NULL elsewhere. The
/// root's own stay where they are if `out` points there, or equals `in`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_scatter(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    len_each: usize,
    root: u32,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Blocking(timeout_ns)
            .of(group, |it| rooted(it, (Scatter, root), (r#in, out), len_each, Even(len_each)))
    }
}

/// Starts a `spw_scatter`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_iscatter(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    len_each: usize,
    root: u32,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Request(request)
            .of(group, |it| rooted(it, (Scatter, root), (r#in, out), len_each, Even(len_each)))
    }
}

/// `spw_scatter` of `len` bytes to this member. The root gives each member's length in `lens`,
/// which may be NULL elsewhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_scatterv(
    group: *mut spw_group,
    r#in: *const c_void,
    lens: *const usize,
    out: *mut c_void,
    len: usize,
    root: u32,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Blocking(timeout_ns)
            .of(group, |it| rooted(it, (Scatter, root), (r#in, out), len, Varying(lens, "lens")))
    }
}

/// Starts a `spw_scatterv`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_iscatterv(
    group: *mut spw_group,
    r#in: *const c_void,
    lens: *const usize,
    out: *mut c_void,
    len: usize,
    root: u32,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Request(request)
            .of(group, |it| rooted(it, (Scatter, root), (r#in, out), len, Varying(lens, "lens")))
    }
}

/// Gives each member its `len_each` bytes of every member's input. `in` may equal `out`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_alltoall(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    len_each: usize,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Blocking(timeout_ns).of(group, |it| alltoall(it, (r#in, out), [Even(len_each); 2])) }
}

/// Starts a `spw_alltoall`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_ialltoall(
    group: *mut spw_group,
    r#in: *const c_void,
    out: *mut c_void,
    len_each: usize,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Request(request).of(group, |it| alltoall(it, (r#in, out), [Even(len_each); 2])) }
}

/// `spw_alltoall` with the bytes for each member, and those from each. `in` may equal `out` if the
/// two lists are the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_alltoallv(
    group: *mut spw_group,
    r#in: *const c_void,
    in_lens: *const usize,
    out: *mut c_void,
    out_lens: *const usize,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Blocking(timeout_ns).of(group, |it| {
            alltoall(it, (r#in, out), [Varying(in_lens, "in_lens"), Varying(out_lens, "out_lens")])
        })
    }
}

/// Starts a `spw_alltoallv`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_ialltoallv(
    group: *mut spw_group,
    r#in: *const c_void,
    in_lens: *const usize,
    out: *mut c_void,
    out_lens: *const usize,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        Request(request).of(group, |it| {
            alltoall(it, (r#in, out), [Varying(in_lens, "in_lens"), Varying(out_lens, "out_lens")])
        })
    }
}
