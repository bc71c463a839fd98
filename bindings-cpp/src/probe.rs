//! Looking at a message before receiving it. A claim has a hold on its endpoint.

use spinwire::Tag;
use spinwire::op::{Destination, Pattern, RequestId, Search, Slot};

use crate::bridge::ffi::Answer;
use crate::endpoint::{Core, release};
use crate::failure::{ask, attempt, fetch};
use crate::types::{Status, duration};

pub fn probe(
    core: &Core,
    source: u32,
    tag: u64,
    ignore: u64,
    timeout: i64,
    out: &mut Status,
) -> bool {
    fetch(out, || Ok(core.probe(source, Tag::masked(tag, ignore), duration(timeout))?.into()))
}

pub fn try_probe(core: &Core, source: u32, tag: u64, ignore: u64, out: &mut Status) -> Answer {
    ask(|| {
        Ok(core
            .try_probe(source, Tag::masked(tag, ignore))?
            .map(|status| *out = status.into())
            .is_some())
    })
}

fn hand_over(core: &Core, found: (spinwire::Status, RequestId), id: &mut u64, out: &mut Status) {
    (*out, *id) = (found.0.into(), found.1.to_bits());
    core.hold();
}

pub fn claim(
    core: &Core,
    source: u32,
    tag: u64,
    ignore: u64,
    timeout: i64,
    id: &mut u64,
    out: &mut Status,
) -> bool {
    attempt(|| {
        let mut claim =
            Search::claim(core.raw(), Pattern::new(source, tag, ignore), Slot::Unreported);
        let found = core.raw().run(&mut claim, duration(timeout))?;
        hand_over(core, found, id, out);
        Ok(())
    })
}

pub fn try_claim(
    core: &Core,
    source: u32,
    tag: u64,
    ignore: u64,
    id: &mut u64,
    out: &mut Status,
) -> Answer {
    ask(|| {
        let found = Search::now(core.raw(), Pattern::new(source, tag, ignore), true)?;
        Ok(found.map(|found| hand_over(core, found, id, out)).is_some())
    })
}

/// Gives up the hold, however it ends.
pub unsafe fn recv_claimed(
    core: *mut Core,
    id: u64,
    data: *mut u8,
    len: usize,
    out: &mut Status,
) -> bool {
    // SAFETY: the header's promise.
    unsafe {
        let (id, room) = (RequestId::from_bits(id), Destination::from_raw(data, len));
        let received = attempt(|| {
            *out = (*core).raw().recv_claimed(id, room)?.into();
            Ok(())
        });
        release(core);
        received
    }
}

/// The request takes over the claim's number and hold.
pub unsafe fn irecv_claimed(core: &Core, id: u64, data: *mut u8, len: usize) -> bool {
    // SAFETY: the header's promise.
    let room = unsafe { Destination::from_raw(data, len) };
    attempt(|| Ok(core.raw().irecv_claimed(RequestId::from_bits(id), room)?))
}

/// Gives up the hold.
pub unsafe fn discard(core: *mut Core, id: u64) {
    // SAFETY: the header's promise.
    unsafe {
        // It fails only where there is no message left to discard.
        attempt(|| Ok((*core).raw().discard(RequestId::from_bits(id))?));
        release(core);
    }
}
