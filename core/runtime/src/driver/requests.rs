//! Starting and stopping the engine's requests.

use spinwire_engine::layout::Spread;
use spinwire_engine::window::Access;
use spinwire_engine::{ANY_SOURCE, Destination, Outgoing, Pattern, Posting, RequestId};

use super::{Driver, multipart};
use crate::error::{ErrorKind, Result};
use crate::groups;

/// Which request an operation takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// One of those that the setting `requests` counts, which `drain` names when it has ended.
    Reported,
    /// One of those, for a call that waits for it.
    Unreported,
    /// One beyond them, which is made if none is free. So a task never lacks one.
    Spare,
}

/// Makes a spare request if none is free, and says whether one is.
#[inline(always)]
pub(super) fn has_spare(driver: &mut Driver) -> bool {
    driver.engine.has_spare_request() || driver.arenas.grow(&mut driver.engine)
}

/// Says whether to take a spare request.
#[inline(always)]
fn make_room(driver: &mut Driver, slot: Slot) -> bool {
    #[cold]
    fn end_detached(driver: &mut Driver) {
        if !driver.detached.is_empty() {
            driver.progress();
            driver.dispatch();
        }
    }
    let is_spare = slot == Slot::Spare && has_spare(driver);
    if slot != Slot::Spare && !driver.engine.has_free_request() {
        end_detached(driver);
    }
    is_spare
}

#[inline(never)]
pub(crate) fn send(
    driver: &mut Driver,
    message: Outgoing<'static>,
    is_loan: bool,
    slot: Slot,
) -> Result<RequestId> {
    let (reported, is_spare) = (slot == Slot::Reported, make_room(driver, slot));
    let sent = driver.engine.submit_send(&mut driver.router, message, is_loan, reported, is_spare);
    sent.map_err(|refusal| driver.errors().refusal(refusal, message.dest))
}

/// [`send`] with a payload that need not be contiguous, in place of that of `message`.
#[allow(unsafe_code)]
pub(crate) fn send_spread(
    driver: &mut Driver,
    message: Outgoing<'static>,
    payload: Spread<'static>,
    slot: Slot,
) -> Result<RequestId> {
    // SAFETY: all that it refers to is `'static`.
    unsafe { send_borrowed(driver, message, payload, slot) }
}

/// [`send_spread`] whose layout need not stay in place.
///
/// # Safety
/// The bytes must, until the result has been taken. So must the pieces, or over four axes.
#[allow(unsafe_code)]
pub(crate) unsafe fn send_borrowed(
    driver: &mut Driver,
    message: Outgoing<'_>,
    payload: Spread<'_>,
    slot: Slot,
) -> Result<RequestId> {
    let (reported, is_spare) = (slot == Slot::Reported, make_room(driver, slot));
    let Driver { engine, router, .. } = driver;
    // SAFETY: the caller's promise.
    let sent = unsafe { engine.send_spread(router, message, payload, reported, is_spare) };
    sent.map_err(|refusal| driver.errors().refusal(refusal, message.dest))
}

/// Starts a receive into room that need not be contiguous.
#[allow(unsafe_code)]
pub(crate) fn receive_spread(
    driver: &mut Driver,
    pattern: Pattern,
    room: Spread<'static>,
    slot: Slot,
) -> Result<RequestId> {
    // SAFETY: all that it refers to is `'static`.
    unsafe { receive_borrowed(driver, pattern, None, room, slot) }
}

/// [`receive_spread`] whose layout need not stay in place, perhaps for a `claim`.
///
/// # Safety
/// As for [`send_borrowed`].
#[allow(unsafe_code)]
pub(crate) unsafe fn receive_borrowed(
    driver: &mut Driver,
    pattern: Pattern,
    claim: Option<RequestId>,
    room: Spread<'_>,
    slot: Slot,
) -> Result<RequestId> {
    let (reported, is_spare) = (slot == Slot::Reported, claim.is_none() && make_room(driver, slot));
    let Driver { engine, router, .. } = driver;
    // SAFETY: the caller's promise.
    let started = unsafe {
        match claim {
            Some(id) => engine.receive_claimed_spread(router, id, room, reported).map(|()| id),
            None => engine.receive_spread(router, pattern, room, reported, is_spare),
        }
    };
    started.map_err(|refusal| driver.errors().refusal(refusal, pattern.source()))
}

/// Starts a receive, a claim or a probe.
#[inline(always)]
pub(crate) fn post(
    driver: &mut Driver,
    pattern: Pattern,
    posting: Posting,
    slot: Slot,
) -> Result<RequestId> {
    let (reported, is_spare) = (slot == Slot::Reported, make_room(driver, slot));
    let posted = driver.engine.post(&mut driver.router, pattern, posting, reported, is_spare);
    posted.map_err(|refusal| driver.errors().refusal(refusal, pattern.source()))
}

pub(crate) fn access(
    driver: &mut Driver,
    access: Access<'static>,
    slot: Slot,
) -> Result<RequestId> {
    let (reported, is_spare, target) =
        (slot == Slot::Reported, make_room(driver, slot), access.target);
    driver.arenas.prepare_for_peers(&mut driver.engine)?;
    let started = driver.engine.one_sided().start(&mut driver.router, access, reported, is_spare);
    started.map_err(|refusal| driver.errors().refusal(refusal, target))
}

/// A request for what the caller does by itself.
pub(crate) fn reserve(driver: &mut Driver, slot: Slot) -> Result<RequestId> {
    let is_spare = make_room(driver, slot);
    let reserved = driver.engine.one_sided().reserve(slot == Slot::Reported, is_spare);
    reserved.map_err(|refusal| driver.errors().refusal(refusal, ANY_SOURCE))
}

pub(crate) fn receive_claimed(
    driver: &mut Driver,
    claim: RequestId,
    buffer: Destination<'static>,
    slot: Slot,
) -> Result<RequestId> {
    let reported = slot == Slot::Reported;
    let started = driver.engine.receive_claimed(&mut driver.router, claim, buffer, reported);
    started.map(|()| claim).map_err(|refusal| driver.errors().refusal(refusal, ANY_SOURCE))
}

/// Cancels an operation if it has had no effect, and says whether it has now ended.
pub(crate) fn cancel(driver: &mut Driver, id: RequestId) -> Result<bool> {
    let current = driver.multiparts.current_part(id).unwrap_or(id);
    let cancelled = driver.engine.cancel(&mut driver.router, current);
    cancelled.map_err(|_| ErrorKind::StaleRequest)?;
    driver.dispatch();
    Ok(driver.engine.has_news(id))
}

/// Ends an operation as soon as that is safe, and says whether it has ended.
pub(crate) fn time_out(driver: &mut Driver, id: RequestId) -> bool {
    groups::give_up(driver, id, groups::Cause::Abandoned);
    let current = multipart::stop(driver, id).unwrap_or(id);
    _ = driver.engine.time_out(&mut driver.router, current);
    driver.dispatch();
    driver.engine.has_news(id)
}
