//! Windows of our own, and those of peers.

use std::{ptr, slice};

use spinwire::op::windows::{Action, Attached, Opened, Range, Ranges, Signal, Update, Verb};
use spinwire::op::{Destination, Idle, Source};
use spinwire::{Key, Rights};

use crate::endpoint::{Core, release};
use crate::failure::{attempt, contain, fetch};
use crate::transfer::start;
use crate::types::duration;

/// It needs no hold on its endpoint.
pub struct OwnWindow(Opened);

pub struct PeerWindow {
    attached: Attached,
    /// A hold, from which its requests get theirs.
    core: *mut Core,
}

#[derive(Clone, Copy)]
#[repr(u32)]
#[expect(dead_code, reason = "the header sets them")]
enum Kind {
    Put,
    PutSignal,
    PutRanges,
    Get,
    GetRanges,
    Flush,
    Add,
    Swap,
    CompareSwap,
}

/// Any access. The fields that its kind does not use are 0.
#[repr(C)]
pub struct Access {
    kind: Kind,
    offset: usize,
    /// The buffer; for an atomic, the word's length and perhaps a place for its old value.
    data: *mut u8,
    len: usize,
    /// An atomic's value and expected value; a signal's value and offset; or a list and its length.
    operands: [u64; 2],
}

impl Access {
    #[inline(always)]
    unsafe fn action(&self) -> Action<'static> {
        let Self { kind, offset, data, len, operands: [first, second] } = *self;
        // SAFETY: the caller's promise. Only an empty buffer or list may be null.
        unsafe {
            let held = if data.is_null() { 0 } else { len };
            let (bytes, room) =
                (Source::from_raw(data, held), || Destination::from_raw(data, held));
            let list = || match second {
                0 => Ranges::List(&[]),
                _ => Ranges::List(slice::from_raw_parts(first as *const Range, second as usize)),
            };
            let atomic =
                |verb| Action::Atomic(offset, Update::new(verb, len, first, second), room());
            match kind {
                Kind::Put => Action::put(bytes, Ranges::At(offset), None),
                Kind::PutSignal => Action::put(
                    bytes,
                    Ranges::At(offset),
                    Some(Signal { offset: second as usize, value: first }),
                ),
                Kind::PutRanges => Action::put(bytes, list(), None),
                Kind::Get => Action::Get(room(), Ranges::At(offset)),
                Kind::GetRanges => Action::Get(room(), list()),
                Kind::Flush => Action::Flush,
                Kind::Add => atomic(Verb::Add),
                Kind::Swap => atomic(Verb::Swap),
                Kind::CompareSwap => atomic(Verb::CompareSwap),
            }
        }
    }
}

/// If it `allocates`, `data` gets the memory's address. Otherwise it has that.
pub unsafe fn window_open(
    core: &Core,
    allocates: bool,
    data: *mut *mut u8,
    len: usize,
    rights: u32,
) -> *mut OwnWindow {
    // SAFETY: the header's promise, and its concept admits only plain data.
    let opened = contain(|| unsafe {
        let rights = Rights::from_bits(rights)?;
        Ok(if allocates {
            core.open_allocated(len, rights)
        } else {
            core.open_exposed(Destination::from_raw(*data, len), rights)
        }?)
    });
    let Ok(opened) = opened else { return ptr::null_mut() };
    // SAFETY: the header's promise.
    unsafe { *data = opened.start() };
    Box::into_raw(Box::new(OwnWindow(opened)))
}

pub unsafe fn window_key(window: &OwnWindow, out: *mut u8) {
    // SAFETY: the header passes a key.
    unsafe { out.cast::<Key>().write(window.0.key()) };
}

pub fn window_wait(
    window: &OwnWindow,
    source: u32,
    offset: usize,
    least: u64,
    timeout: i64,
    out: &mut u64,
) -> bool {
    fetch(out, || {
        Ok(window.0.wait(source, offset, least, duration(timeout), &mut Idle::default())?)
    })
}

pub unsafe fn window_close(window: *mut OwnWindow) {
    attempt(|| {
        // SAFETY: it came from `window_open`, and the header gives it up.
        drop(unsafe { Box::from_raw(window) });
        Ok(())
    });
}

pub unsafe fn attach(
    core: *mut Core,
    rank: u32,
    key: *const u8,
    timeout: i64,
    len: &mut usize,
) -> *mut PeerWindow {
    // SAFETY: the header's promise.
    let attached = contain(|| unsafe {
        let attached = (*core)
            .raw()
            .run(&mut (*core).attaching(rank, key.cast::<Key>().read()), duration(timeout))?;
        (*core).hold();
        Ok(attached)
    });
    let Ok(attached) = attached else { return ptr::null_mut() };
    *len = attached.len();
    Box::into_raw(Box::new(PeerWindow { attached, core }))
}

pub unsafe fn detach(remote: *mut PeerWindow) {
    // SAFETY: it came from `attach` with its hold, and the header gives both up.
    attempt(|| unsafe {
        let PeerWindow { attached, core } = *Box::from_raw(remote);
        drop(attached);
        release(core);
        Ok(())
    });
}

#[inline(always)]
pub unsafe fn access(remote: &PeerWindow, access: &Access, timeout: i64, old: &mut u64) -> bool {
    // SAFETY: the header's promise.
    fetch(old, || Ok(remote.attached.perform(unsafe { access.action() }, duration(timeout))?))
}

pub unsafe fn start_access(remote: &PeerWindow, access: &Access) -> u64 {
    // SAFETY: the header's promise, and the remote's hold keeps its endpoint.
    unsafe { start(&*remote.core, || remote.attached.start(access.action())) }
}
