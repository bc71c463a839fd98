//! Groups of ranks: making, describing and freeing them.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use spinwire::Endpoint;
use spinwire::op::groups::Joined;

use crate::arguments::{Output, TextOutput, array, free, list, object, timeout};
use crate::codes::SPW_OK;
use crate::endpoint::spw_endpoint;
use crate::failure::{Failure, Result, guard};
use crate::types::SPW_ANY_SOURCE;

/// The colour of a member that wants no group from `spw_group_split`.
pub const SPW_NO_COLOR: u32 = u32::MAX;

/// Some of a job's ranks, numbered from 0, with collectives and messages of their own.
///
/// Every member must call the same collectives in the same order. If one dies, or its time runs out,
/// the group is broken: its collectives fail on every member, and `spw_group_shrink` gives a new
/// one. Ranks are the group's own, but the words of an error name ranks of the job.
pub struct spw_group {
    joined: Arc<Joined>,
    is_world: bool,
}

impl spw_group {
    pub(crate) fn world_of(ep: &Endpoint) -> Self {
        // SAFETY: the header gives a group its endpoint's rule on threads.
        Self { joined: unsafe { ep.join_world() }.clone(), is_world: true }
    }

    fn boxed(joined: Joined) -> *mut Self {
        Box::into_raw(Box::new(Self { joined: Arc::new(joined), is_world: false }))
    }
}

/// The group behind a pointer that is null or from this library.
#[inline(always)]
pub(crate) unsafe fn joined<'a>(group: *const spw_group) -> Result<&'a Arc<Joined>> {
    // SAFETY: the caller's promise.
    unsafe { object(group, "group") }.map(|group| &group.joined)
}

/// The group of all the job's ranks, or NULL if `ep` is NULL. It is freed with the endpoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_world(ep: *mut spw_endpoint) -> *mut spw_group {
    // SAFETY: the caller's promise.
    unsafe { object(ep, "ep") }.map_or(ptr::null_mut(), |ep| ptr::from_ref(&ep.1).cast_mut())
}

/// This member's rank in the group, or `SPW_ANY_SOURCE` if `group` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_rank(group: *const spw_group) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { joined(group) }.map_or(SPW_ANY_SOURCE, |group| group.roster().rank())
}

/// The number of members, or 0 if `group` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_size(group: *const spw_group) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { joined(group) }.map_or(0, |group| group.roster().size())
}

/// Writes each member's rank in the job. `capacity` must be `spw_group_size` or more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_members(
    group: *const spw_group,
    ranks: *mut u32,
    capacity: usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (members, places) = unsafe {
            let places = array(ranks.cast::<MaybeUninit<u32>>(), capacity, "ranks")?;
            (joined(group)?.roster().members(), places)
        };
        if capacity < members.len() {
            return Err(Failure::invalid(format_args!(
                "`ranks` has room for {capacity}; pass room for all {} members",
                members.len()
            )));
        }
        places.iter_mut().zip(members).for_each(|(place, rank)| _ = place.write(rank));
        Ok(SPW_OK)
    })
}

/// Says in one line which way the group's collectives go. It fills `buf` as `spw_explain` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_explain(
    group: *const spw_group,
    buf: *mut c_char,
    capacity: usize,
    len: *mut usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (group, out) = unsafe { (joined(group)?, TextOutput::new(buf, capacity, len)?) };
        out.set(group.explain()?)
    })
}

/// Makes a group for each colour, of the members that give it, in the order of their keys and then
/// of their ranks. It is a collective. A member that gives `SPW_NO_COLOR` gets NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_split(
    group: *mut spw_group,
    color: u32,
    key: i64,
    timeout_ns: i64,
    out: *mut *mut spw_group,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (group, out) = unsafe { (joined(group)?, Output::required(out, "out")?) };
        let (color, timeout) = ((color != SPW_NO_COLOR).then_some(color), timeout(timeout_ns)?);
        let made = group.raw().run(&mut group.split(color, key), timeout)?;
        out.set(made.map_or(ptr::null_mut(), spw_group::boxed))
    })
}

/// Makes a group of these `count` members, in this order. Only they call it, all with the same list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_subgroup(
    group: *mut spw_group,
    ranks: *const u32,
    count: usize,
    timeout_ns: i64,
    out: *mut *mut spw_group,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (group, ranks, out) = unsafe {
            (joined(group)?, list(ranks, count, "ranks")?, Output::required(out, "out")?)
        };
        let timeout = timeout(timeout_ns)?;
        out.set(spw_group::boxed(group.raw().run(&mut group.subgroup(ranks), timeout)?))
    })
}

/// Makes a group of the members that are alive, all of which must call it. They get the same group,
/// also if more die meanwhile; such a member may then be in it, and break it at once.
///
/// It breaks `group`, if that is not broken yet. After `SPW_ERR_TIMEOUT`, calling again goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_shrink(
    group: *mut spw_group,
    timeout_ns: i64,
    out: *mut *mut spw_group,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (group, out) = unsafe { (joined(group)?, Output::required(out, "out")?) };
        let timeout = timeout(timeout_ns)?;
        out.set(spw_group::boxed(group.raw().run(&mut group.shrink(), timeout)?))
    })
}

/// Frees a group, before or after its endpoint's end. Its requests go on. NULL is ignored, and so is
/// the world of an endpoint that has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_group_free(group: *mut spw_group) {
    // SAFETY: it came from this library, and the caller gives it up.
    unsafe {
        if group.as_ref().is_some_and(|group| !group.is_world) {
            free(group);
        }
    }
}
