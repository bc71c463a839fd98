//! Starting and stopping the engine's requests, and the memory that they live in.

use spinwire_engine::layout::Spread;
use spinwire_engine::window::Access;
use spinwire_engine::{
    ANY_SOURCE, Config, ConfigError, Destination, Engine, Outgoing, Pattern, Posting, RequestId,
};

use super::{Driver, multipart};
use crate::error::{Error, ErrorKind, Result};
use crate::groups;
use crate::sys::{Mapping, check_headroom};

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

/// The engine's memory.
pub(super) struct Arenas {
    _pools: Mapping,
    /// The table of requests, once it has outgrown the pools.
    requests: Option<Mapping>,
}

#[allow(unsafe_code)]
impl Arenas {
    /// The engine must be dropped first.
    pub fn with_engine(config: Config) -> Result<(Self, Engine<'static>)> {
        let bad_config = |cause: ConfigError| Error::new(ErrorKind::Settings, cause.to_string());
        config.validate().map_err(bad_config)?;
        let bytes = config.arena_bytes();
        let pools = Mapping::private(bytes).and_then(|pools| check_headroom().map(|()| pools));
        let pools = pools
            .map_err(|cause| Error::system(&format!("map {bytes} bytes for the pools"), cause))?;
        // SAFETY: the mapping has no other use, and the driver drops it after the engine.
        let engine = Engine::new(config, unsafe { pools.as_arena() }).map_err(bad_config)?;
        Ok((Self { _pools: pools, requests: None }, engine))
    }

    /// Says whether there are more spare requests now.
    #[cold]
    fn grow(&mut self, engine: &mut Engine<'static>) -> bool {
        let mut config = *engine.config();
        config.spare_requests = config.spare_requests.saturating_mul(4);
        let can_grow = config.request_slots() > engine.config().request_slots();
        let Some(Ok(memory)) = can_grow.then(|| Mapping::private(config.growth_bytes())) else {
            return false;
        };
        // SAFETY: the mapping has no other use, and is kept until the engine has left it.
        engine.grow(config.spare_requests, unsafe { memory.as_arena() });
        self.requests = Some(memory);
        true
    }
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
