//! Carries out the transfers on a desk as messages.

use spinwire_engine::collective::{Desk, State, Transfer};
use spinwire_engine::{Completion, Outcome, Outgoing, Pattern, Source};

use super::{COLLECTIVES, Cause, Roster};
use crate::driver::{Driver, Slot, requests};

/// What has become of a desk's transfers.
#[derive(Default)]
pub(super) struct Progress {
    pub has_moved: bool,
    pub is_pending: bool,
    /// Why the first that has failed did.
    pub failure: Option<Cause>,
}

/// Starts those that are new, and ends those that can be. Their messages have this tag.
#[inline]
pub(super) fn advance(driver: &mut Driver, desk: &Desk, roster: &Roster, tag: u64) -> Progress {
    let mut progress = Progress::default();
    for transfer in desk.transfers().iter_mut() {
        let (before, rank) = (transfer.state, roster.at(transfer.member));
        let mut failure = None;
        if transfer.state == State::Wanted {
            transfer.state = start(driver, transfer, rank, tag);
        }
        if let State::Started(id) = transfer.state
            && let Ok(Some(Completion { outcome, envelope, .. })) = driver.engine.take_result(id)
        {
            let len = envelope.len as usize;
            transfer.state = State::Lost;
            match outcome {
                Outcome::Done if transfer.may_be_short || len == transfer.bytes.len() => {
                    transfer.state = State::Done(len);
                }
                Outcome::Done | Outcome::Truncated => failure = Some(Cause::Garbled(rank)),
                // Its group is broken, and it says why before it withdraws.
                Outcome::Withdrawn => failure = Some(Cause::Abandoned(rank)),
                _ => {}
            }
        }
        let failure = failure.or((transfer.state == State::Lost).then_some(Cause::Lost(rank)));
        progress.failure = progress.failure.or(failure);
        progress.has_moved |= transfer.state != before;
        progress.is_pending |= matches!(transfer.state, State::Started(_));
    }
    progress
}

fn start(driver: &mut Driver, transfer: &Transfer, rank: u32, tag: u64) -> State {
    let mut message = Outgoing::new(rank, tag, Source::EMPTY);
    message.channel = COLLECTIVES;
    let whole = transfer.bytes.source().filter(|_| transfer.is_send);
    if whole.is_some_and(|bytes| {
        driver.engine.try_send(&mut driver.router, message.with_payload(bytes)) == Ok(true)
    }) {
        return State::Done(transfer.bytes.len());
    }
    let pattern = Pattern::new(rank, tag, 0).on_channel(COLLECTIVES);
    let started = match transfer.is_send {
        true => requests::send_spread(driver, message, transfer.bytes, Slot::Spare),
        false => requests::receive_spread(driver, pattern, transfer.bytes, Slot::Spare),
    };
    started.map_or(State::Lost, State::Started)
}

/// Backs out of them all, and says whether their bytes are free. The desk is then empty.
pub(super) fn stop(driver: &mut Driver, desk: &Desk) -> bool {
    let mut are_free = true;
    for transfer in desk.transfers().iter_mut() {
        if let State::Started(id) = transfer.state {
            _ = driver.engine.time_out(&mut driver.router, id);
            match driver.engine.take_result(id) {
                Ok(None) => are_free = false,
                _ => transfer.state = State::Lost,
            }
        }
    }
    if are_free {
        desk.clear();
    }
    are_free
}

/// Throws away the messages with this tag that have come, and that nobody will receive.
pub(super) fn discard(driver: &mut Driver, tag: u64) {
    let Driver { engine, router, .. } = driver;
    loop {
        let stale =
            engine.backlog().unmatched().find(|it| (it.channel, it.tag) == (COLLECTIVES, tag));
        let claimed = stale.map(|it| {
            engine.claim(router, Pattern::new(it.source, tag, 0).on_channel(COLLECTIVES))
        });
        let Some(Ok(Some((_, Some(claim))))) = claimed else { return };
        _ = engine.discard(router, claim);
    }
}
