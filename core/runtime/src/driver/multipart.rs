//! Messages of several parts, each from a buffer of its own. Python's objects are such messages.
//!
//! The *head* matches like any message, on a channel of its own. Its immediate data is the tag of
//! its parts, or 0 if it has none. The parts follow one at a time on another channel, and their
//! immediate data is a [`Part`]. One request stands for the whole send.

use std::collections::HashMap;

use spinwire_engine::{Envelope, Outcome, Outgoing, Pattern, RequestId, Source};

use super::Driver;
use super::detached::{self, Kept};
use super::requests::{self, Slot};
use crate::error::{ErrorKind, Result};
use crate::message::Rank;

/// The channel of the heads.
pub const HEADS: u8 = 1;
const PARTS: u8 = 2;

enum Part {
    More,
    Last,
    /// It is empty, and says that the sender has given up on the whole.
    Abandoned,
}

/// What a receiver does once it has a head or a part.
pub(crate) enum Next {
    Finish,
    Receive(Pattern),
    StartAgain,
}

pub(crate) fn next(head: &Envelope, latest: &Envelope) -> Next {
    let parts = Pattern::new(head.source, head.immediate.into(), 0).on_channel(PARTS);
    match (latest.channel, latest.immediate) {
        (HEADS, 1..) => Next::Receive(parts),
        (PARTS, part) if part == Part::More as u32 => Next::Receive(parts),
        (PARTS, part) if part == Part::Abandoned as u32 => Next::StartAgain,
        _ => Next::Finish,
    }
}

#[derive(Default)]
pub(super) struct Multiparts {
    by_whole: HashMap<RequestId, Sending>,
    /// By the slot of each one's current part.
    wholes: HashMap<u32, RequestId>,
    started: u32,
}

struct Sending {
    /// Its `source` is the destination, and its `immediate` the tag of the parts.
    envelope: Envelope,
    current: RequestId,
    unsent: std::vec::IntoIter<Source<'static>>,
    /// The peer may have the head.
    has_begun: bool,
    is_stopping: bool,
}

impl Multiparts {
    pub fn current_part(&self, whole: RequestId) -> Option<RequestId> {
        self.by_whole.get(&whole).map(|sending| sending.current)
    }
}

/// Starts a send of a head and its `parts`.
pub(crate) fn send(
    driver: &mut Driver,
    (dest, tag): (Rank, u64),
    head: Source<'static>,
    parts: Vec<Source<'static>>,
    slot: Slot,
) -> Result<RequestId> {
    let mut message = Outgoing::new(dest, tag, head);
    message.channel = HEADS;
    if parts.is_empty() {
        return requests::send(driver, message, false, slot);
    }
    driver.multiparts.started = driver.multiparts.started.wrapping_add(1);
    message.immediate = driver.multiparts.started | 1 << 31;
    let len = parts.iter().chain([&head]).map(|part| part.len() as u64).sum();
    let mut envelope = Envelope::default();
    (envelope.tag, envelope.len, envelope.source, envelope.immediate) =
        (tag, len, dest, message.immediate);

    requests::has_spare(driver);
    let whole = driver.engine.start_compound(slot == Slot::Reported);
    let whole = whole.map_err(|_| ErrorKind::NoFreeRequest)?;
    let current = requests::send(driver, message, false, Slot::Spare).inspect_err(|_| {
        driver.engine.end_compound(whole, Outcome::Cancelled, envelope);
        _ = driver.engine.take_result(whole);
    })?;
    driver.dispatch();
    let unsent = parts.into_iter();
    advance(
        driver,
        whole,
        Sending { envelope, current, unsent, has_begun: false, is_stopping: false },
    );
    Ok(whole)
}

/// Has a send start no further part, and gives its current one.
pub(super) fn stop(driver: &mut Driver, whole: RequestId) -> Option<RequestId> {
    let sending = driver.multiparts.by_whole.get_mut(&whole)?;
    sending.is_stopping = true;
    let current = sending.current;
    // A head that can still be cancelled leaves the peer nothing to forget.
    _ = driver.engine.cancel(&mut driver.router, current);
    Some(current)
}

pub(super) fn on_event(driver: &mut Driver, slot: u32) -> bool {
    let Multiparts { by_whole, wholes, .. } = &mut driver.multiparts;
    let entry = wholes.remove(&slot).and_then(|whole| by_whole.remove_entry(&whole));
    entry.map(|(whole, sending)| advance(driver, whole, sending)).is_some()
}

fn advance(driver: &mut Driver, whole: RequestId, mut sending: Sending) {
    let outcome = loop {
        let Ok(Some(ended)) = driver.engine.take_result(sending.current) else {
            driver.engine.watch(sending.current);
            driver.multiparts.wholes.insert(sending.current.slot(), whole);
            driver.multiparts.by_whole.insert(whole, sending);
            return;
        };
        sending.has_begun |= ended.outcome != Outcome::Cancelled;
        let bytes = match (ended.outcome, sending.unsent.next()) {
            (Outcome::Done, None) => break Outcome::Done,
            (Outcome::Done | Outcome::Cancelled, _) if sending.is_stopping => {
                break Outcome::TimedOut;
            }
            (Outcome::Done, Some(bytes)) => bytes,
            (failure, _) => break failure,
        };
        let part = if sending.unsent.len() > 0 { Part::More } else { Part::Last };
        match send_part(driver, &sending.envelope, part, bytes) {
            Ok(id) => sending.current = id,
            Err(error) if error.kind() == ErrorKind::PeerLost => break Outcome::PeerLost,
            Err(_) => break Outcome::Cancelled,
        }
    };
    if sending.has_begun
        && matches!(outcome, Outcome::Cancelled | Outcome::TimedOut)
        && let Ok(id) = send_part(driver, &sending.envelope, Part::Abandoned, Source::EMPTY)
    {
        detached::settle(driver, id, Kept::Send(Box::new(())));
    }
    driver.engine.end_compound(whole, outcome, sending.envelope);
}

fn send_part(
    driver: &mut Driver,
    whole: &Envelope,
    part: Part,
    bytes: Source<'static>,
) -> Result<RequestId> {
    let mut message = Outgoing::new(whole.source, whole.immediate.into(), bytes);
    (message.channel, message.immediate) = (PARTS, part as u32);
    requests::send(driver, message, false, Slot::Spare)
}
