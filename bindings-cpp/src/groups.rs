//! Groups, their collectives and their messages.

use std::pin::Pin;
use std::sync::Arc;
use std::{ptr, slice};

use spinwire::Tag;
use spinwire::op::groups::{Call, Element, Joined, Kind, Op};
use spinwire::op::{self, Search, Slot, Source};
use spinwire_foreign::settle_overlap;

use crate::bridge::ffi::Collector;
use crate::endpoint::{Core, release};
use crate::failure::{Noted, Result, attempt, contain, fetch};
use crate::transfer::start;
use crate::types::{Status, duration};
use crate::views::Layout;

/// A member's handle to its group.
pub struct Membership {
    joined: Arc<Joined>,
    /// A hold, from which its requests get theirs.
    core: *mut Core,
}

/// A contiguous range in bytes, or else a view. Counts are a range of words.
#[repr(C)]
struct Buffer {
    data: *mut u8,
    len: usize,
    view: *const Layout,
}

/// Any collective. Its numbers are places in the engine's lists.
#[repr(C)]
pub struct Collective {
    kind: u8,
    /// Past the end of the list if there is none.
    element: u8,
    op: u8,
    has_input: bool,
    has_counts: [bool; 2],
    root: u32,
    item_bytes: usize,
    /// Each pair has the input's first.
    buffers: [Buffer; 2],
    counts: [Buffer; 2],
}

impl Buffer {
    #[inline(always)]
    unsafe fn layout(&self) -> Result<op::Layout<'static>> {
        // SAFETY: the header's promise, which for a collective covers the view itself.
        unsafe {
            self.view
                .as_ref()
                .map_or(Ok(op::Layout::contiguous(self.data, self.len)), |it| it.placed())
        }
    }

    unsafe fn counts(&self) -> &'static [usize] {
        match self.len / size_of::<usize>() {
            0 => &[],
            // SAFETY: the header's promise; only an empty list may be null.
            count => unsafe { slice::from_raw_parts(self.data.cast(), count) },
        }
    }
}

impl Collective {
    /// `kind` is its own, given apart so that it can be a constant.
    #[inline(always)]
    unsafe fn call(&self, kind: Kind, group: &Joined) -> Result<Call<'static>> {
        let [input, output] = &self.buffers;
        let is_separate = self.has_input && (input.view.is_null() || input.view != output.view);
        // SAFETY: the header's promise.
        let mut call = unsafe {
            Call {
                element: Element::ALL.get(usize::from(self.element)).copied(),
                op: *Op::ALL.get(usize::from(self.op)).ok_or_else(|| {
                    Noted::invalid(format_args!(
                        "the operation is unknown; pass one such as Op::Sum"
                    ))
                })?,
                root: self.root,
                input: if is_separate { Some(input.layout()?) } else { None },
                output: output.layout()?,
                input_counts: self.has_counts[0].then(|| self.counts[0].counts()),
                output_counts: self.has_counts[1].then(|| self.counts[1].counts()),
                item_bytes: self.item_bytes,
                ..Call::new(kind)
            }
        };
        settle_overlap(&mut call, group.roster())?;
        Ok(call)
    }

    #[inline(always)]
    unsafe fn perform(&self, kind: Kind, group: &Joined, timeout: i64) -> Result<()> {
        // SAFETY: the header's promise.
        Ok(group.perform(unsafe { self.call(kind, group) }?, duration(timeout))?)
    }
}

impl Membership {
    /// # Safety
    /// The caller must have a hold on `core`.
    unsafe fn boxed(core: *mut Core, joined: Arc<Joined>) -> *mut Self {
        // SAFETY: the caller's promise.
        unsafe { &*core }.hold();
        Box::into_raw(Box::new(Self { joined, core }))
    }

    fn core(&self) -> &Core {
        // SAFETY: our hold keeps it.
        unsafe { &*self.core }
    }

    fn beside(&self, joined: Joined) -> *mut Self {
        // SAFETY: we have a hold.
        unsafe { Self::boxed(self.core, Arc::new(joined)) }
    }
}

pub unsafe fn world(core: *mut Core) -> *mut Membership {
    // SAFETY: the header's promise, which gives a group its endpoint's rule on threads.
    unsafe { Membership::boxed(core, (*core).join_world().clone()) }
}

pub unsafe fn group_free(group: *mut Membership) {
    // SAFETY: it came from `boxed` with its hold, and the header gives both up.
    attempt(|| unsafe {
        let Membership { joined, core } = *Box::from_raw(group);
        drop(joined);
        release(core);
        Ok(())
    });
}

pub fn group_rank(group: &Membership) -> u32 {
    group.joined.roster().rank()
}

pub fn group_size(group: &Membership) -> u32 {
    group.joined.roster().size()
}

pub unsafe fn group_members(group: &Membership, out: *mut u32) {
    for (at, rank) in group.joined.roster().members().enumerate() {
        // SAFETY: the header has room for all.
        unsafe { out.add(at).write(rank) };
    }
}

pub fn group_explain(group: &Membership, out: Pin<&mut Collector>) -> bool {
    attempt(|| Ok(group.joined.explain().map(|text| out.give(text, 0))?))
}

/// A negative `color` is none, and `out` is then null.
pub unsafe fn split(
    group: &Membership,
    color: i64,
    key: i64,
    timeout: i64,
    out: *mut *mut Membership,
) -> bool {
    // SAFETY: the header's promise.
    fetch(unsafe { &mut *out }, || {
        let mut making = group.joined.split(color.try_into().ok(), key);
        let made = group.joined.raw().run(&mut making, duration(timeout))?;
        Ok(made.map_or(ptr::null_mut(), |made| group.beside(made)))
    })
}

pub unsafe fn subgroup(
    group: &Membership,
    ranks: *const u32,
    count: usize,
    timeout: i64,
) -> *mut Membership {
    // SAFETY: the header's promise; only an empty list may be null.
    let ranks = if count == 0 { &[] } else { unsafe { slice::from_raw_parts(ranks, count) } };
    contain(|| Ok(group.joined.raw().run(&mut group.joined.subgroup(ranks), duration(timeout))?))
        .map_or(ptr::null_mut(), |made| group.beside(made))
}

pub fn shrink(group: &Membership, timeout: i64) -> *mut Membership {
    contain(|| Ok(group.joined.raw().run(&mut group.joined.shrink(), duration(timeout))?))
        .map_or(ptr::null_mut(), |made| group.beside(made))
}

pub unsafe fn collective(group: &Membership, it: &Collective, timeout: i64) -> bool {
    // SAFETY: the header's promise.
    attempt(|| unsafe {
        // These three are quick enough to deserve code of their own.
        match Kind::ALL[usize::from(it.kind)] {
            Kind::Barrier => it.perform(Kind::Barrier, &group.joined, timeout),
            Kind::Broadcast => it.perform(Kind::Broadcast, &group.joined, timeout),
            Kind::Allreduce => it.perform(Kind::Allreduce, &group.joined, timeout),
            other => it.perform(other, &group.joined, timeout),
        }
    })
}

pub unsafe fn start_collective(group: &Membership, it: &Collective) -> u64 {
    // SAFETY: the header's promise.
    unsafe {
        let described = contain(|| it.call(Kind::ALL[usize::from(it.kind)], &group.joined));
        described.map_or(0, |call| start(group.core(), || group.joined.start(call, Slot::Reported)))
    }
}

pub unsafe fn group_send(
    group: &Membership,
    dest: u32,
    tag: u64,
    data: &Layout,
    timeout: i64,
) -> bool {
    attempt(|| {
        let message = group.joined.roster().message(dest, tag, Source::EMPTY)?;
        // SAFETY: the header's promise.
        Ok(group.joined.raw().send_layout(message, unsafe { data.placed() }?, duration(timeout))?)
    })
}

pub unsafe fn group_recv(
    group: &Membership,
    source: u32,
    tag: u64,
    ignore: u64,
    room: &Layout,
    timeout: i64,
    out: &mut Status,
) -> bool {
    fetch(out, || {
        let pattern = group.joined.pattern(source, Tag::masked(tag, ignore))?;
        // SAFETY: the header's promise.
        let room = unsafe { room.placed() }?;
        Ok(group.joined.raw().recv_layout(pattern, room, duration(timeout))?.into())
    })
}

pub unsafe fn group_sendrecv(
    group: &Membership,
    dest: u32,
    send_tag: u64,
    data: &Layout,
    source: u32,
    tag: u64,
    ignore: u64,
    room: &Layout,
    timeout: i64,
    out: &mut Status,
) -> bool {
    fetch(out, || {
        // SAFETY: the header's promise.
        let (data, room) = unsafe { (data.placed()?, room.placed()?) };
        let send = (group.joined.roster().message(dest, send_tag, Source::EMPTY)?, data);
        let pattern = group.joined.pattern(source, Tag::masked(tag, ignore))?;
        Ok(group.joined.raw().sendrecv_layout(send, pattern, room, duration(timeout))?.into())
    })
}

pub fn group_probe(
    group: &Membership,
    source: u32,
    tag: u64,
    ignore: u64,
    timeout: i64,
    out: &mut Status,
) -> bool {
    fetch(out, || {
        let raw = group.joined.raw();
        let mut probe = Search::probe(raw, group.joined.pattern(source, Tag::masked(tag, ignore))?);
        Ok(raw.run(&mut probe, duration(timeout))?.0.into())
    })
}

pub unsafe fn group_isend(group: &Membership, dest: u32, tag: u64, data: &Layout) -> u64 {
    // SAFETY: the header's promise, and the request copies the axes.
    unsafe {
        let Ok(data) = contain(|| data.placed()) else { return 0 };
        let message = || group.joined.roster().message(dest, tag, Source::EMPTY);
        start(group.core(), || group.joined.raw().isend_layout(message()?, data))
    }
}

pub unsafe fn group_irecv(
    group: &Membership,
    source: u32,
    tag: u64,
    ignore: u64,
    room: &Layout,
) -> u64 {
    // SAFETY: the header's promise, and the request copies the axes.
    unsafe {
        let Ok(room) = contain(|| room.placed()) else { return 0 };
        let pattern = || group.joined.pattern(source, Tag::masked(tag, ignore));
        start(group.core(), || group.joined.raw().irecv_layout(pattern()?, None, room))
    }
}
