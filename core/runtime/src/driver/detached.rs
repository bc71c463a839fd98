//! Operations whose owners have gone. Each keeps its buffer until the engine is done with it.

use std::any::Any;
use std::collections::HashMap;

use spinwire_engine::layout::Spread;
use spinwire_engine::{Completion, Destination, Envelope, RequestId};

use super::{Driver, requests};
use crate::in_flight::InFlight;
use crate::sys::warn;

/// A buffer of any type. Dropping it may run the program's code, so that is left to the program's
/// own threads, outside the lock.
pub(crate) type Keeper = Box<dyn Any + Send>;

pub(crate) enum Kept {
    Send(Keeper),
    /// A receive that has put its message back, and keeps it for the next one.
    Message(Keeper),
    /// The same, in a copy of ours.
    Copy(#[expect(dead_code, reason = "held for its drop")] Vec<u8>),
    /// A receive into a buffer of the program's, whose bytes will be copied once they have come.
    Arriving(Keeper),
}

/// A message that has been received, with its place in the order of arrival.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// What it said about itself.
    pub envelope: Envelope,
    pub(crate) arrival: u64,
}

#[derive(Default)]
pub(crate) struct Detached {
    by_slot: HashMap<u32, (RequestId, Kept)>,
    /// The buffers of those that have ended.
    pub garbage: Vec<Keeper>,
}

impl Detached {
    pub fn is_empty(&self) -> bool {
        self.by_slot.is_empty()
    }

    pub fn any_send(&self) -> Option<RequestId> {
        self.by_slot.values().find(|(_, kept)| matches!(kept, Kept::Send(_))).map(|&(id, _)| id)
    }

    /// Frees the garbage of one type, whose drop must run none of the program's code.
    pub fn drop_garbage_of<B: 'static>(&mut self) {
        self.garbage.retain(|keeper| !keeper.is::<Owned<B>>());
    }

    /// Takes over the buffer in which a request keeps a message, if that is a `B`.
    pub fn take_message<B: 'static>(&mut self, id: RequestId) -> Option<InFlight<B>> {
        let (_, Kept::Message(keeper)) = self.by_slot.get(&id.slot())? else { return None };
        keeper.is::<Owned<B>>().then_some(())?;
        let (_, Kept::Message(keeper)) = self.by_slot.remove(&id.slot())? else { return None };
        keeper.downcast::<Owned<B>>().ok()?.0.take()
    }
}

/// Unlike an [`InFlight`] alone, it frees the buffer when it is dropped.
struct Owned<B>(Option<InFlight<B>>);

impl<B> Drop for Owned<B> {
    fn drop(&mut self) {
        self.0.take().map(InFlight::into_inner);
    }
}

pub(crate) fn keeper<B: Send + 'static>(buffer: InFlight<B>) -> Keeper {
    Box::new(Owned(Some(buffer)))
}

pub(crate) fn adopt(driver: &mut Driver, id: RequestId, kept: Kept) {
    // No earlier event of this slot may be taken for this request's.
    driver.dispatch();
    driver.engine.stop_reporting(id);
    settle(driver, id, kept);
}

pub(super) fn on_event(driver: &mut Driver, slot: u32) -> bool {
    let entry = driver.detached.by_slot.remove(&slot);
    entry.map(|(id, kept)| settle(driver, id, kept)).is_some()
}

/// Frees a request that has ended, and otherwise watches it.
pub(super) fn settle(driver: &mut Driver, id: RequestId, kept: Kept) {
    let has_ended = match kept {
        Kept::Arriving(_) => put_back_copy(driver, id),
        _ => driver.engine.has_news(id),
    };
    if !has_ended {
        driver.engine.watch(id);
        driver.detached.by_slot.insert(id.slot(), (id, kept));
        return;
    }
    _ = driver.engine.take_result(id);
    if let Kept::Send(keeper) | Kept::Message(keeper) | Kept::Arriving(keeper) = kept {
        driver.detached.garbage.push(keeper);
    }
}

/// Cancels a receive, and leaves its message to the next one. Says whether its buffer
/// is free and the request stale. If not, the sender is writing to it.
pub(crate) fn put_back_copy(driver: &mut Driver, id: RequestId) -> bool {
    if driver.engine.put_back(&mut driver.router, id, false) {
        driver.engine.abandon(&mut driver.router, id);
        return true;
    }
    let arrival = driver.engine.arrival_of(id);
    let Ok(Some(Completion { envelope, .. })) = driver.engine.result(id) else { return false };
    let copy = driver.engine.with_room(id, |room| copy_of(envelope, room)).unwrap_or_default();
    _ = driver.engine.take_result(id);
    restore_from(driver, Received { envelope, arrival }, copy);
    true
}

/// Gives the next receive a copy of a message, of which `buffer` has the start.
pub(crate) fn restore_copy(driver: &mut Driver, message: Received, buffer: Spread<'_>) {
    restore_from(driver, message, copy_of(message.envelope, buffer));
}

fn copy_of(message: Envelope, buffer: Spread<'_>) -> Vec<u8> {
    let mut copy = vec![0; buffer.len().min(message.len as usize)];
    buffer.copy_to(copy[..].as_mut().into());
    copy
}

#[allow(unsafe_code)]
fn restore_from(driver: &mut Driver, message: Received, copy: Vec<u8>) {
    let mut copy = InFlight::new(copy);
    // SAFETY: the copy is kept until the request that reads it has ended.
    let room = unsafe { copy.destination() };
    restore(driver, message, room, Kept::Copy(copy.into_inner()));
}

/// Gives the next receive a message whose bytes `kept` keeps.
pub(crate) fn restore(
    driver: &mut Driver,
    Received { envelope, arrival }: Received,
    bytes: Destination<'static>,
    kept: Kept,
) {
    requests::has_spare(driver);
    match driver.engine.restore(envelope, arrival, bytes) {
        Ok(id) => settle(driver, id, kept),
        Err(_) => {
            let Envelope { tag, source, .. } = envelope;
            warn(&format!(
                "a cancelled receive drops the message with tag {tag} from rank {source}, as there \
                 is no memory to put it back"
            ));
            // No request has the number 0, so this only frees the buffer.
            settle(driver, RequestId::from_bits(0), kept);
        }
    }
}
