//! Waiting for a message without receiving it.

use spinwire_engine::{ANY_SOURCE, Posting};

use super::transfer::{explain_loss, restore_loss};
use super::{
    Completion, Detach, Envelope, Interest, Operation, Outcome, Pattern, Raw, RequestId, Slot,
};
use crate::driver::{Driver, requests};
use crate::error::{Error, ErrorKind, Result};
use crate::message::Status;

/// A probe, or a claim. A claim is posted like any receive, and so keeps its place among them.
pub struct Search {
    pattern: Pattern,
    claims: bool,
    state: State,
}

enum State {
    Posted(RequestId),
    Found(Envelope, RequestId),
    Failed(Error),
    Over,
}

impl Search {
    /// Finds the message that a receive would get.
    pub fn probe(raw: Raw<'_>, pattern: Pattern) -> Self {
        Self::start(raw, pattern, Posting::Probe, Slot::Spare)
    }

    /// Sets that message aside, under the request that it gives.
    pub fn claim(raw: Raw<'_>, pattern: Pattern, slot: Slot) -> Self {
        Self::start(raw, pattern, Posting::Claim, slot)
    }

    /// The result of a probe or claim that does not wait.
    pub fn now(
        raw: Raw<'_>,
        pattern: Pattern,
        claims: bool,
    ) -> Result<Option<(Status, RequestId)>> {
        let mut search = Self { pattern, claims, state: State::Over };
        search.look(raw)?.then(|| search.finish(raw)).transpose()
    }

    /// A claim that has been made already.
    pub(super) fn found(status: Status, claim: RequestId) -> Self {
        let Status { tag, len, source, immediate, .. } = status;
        let mut envelope = Envelope::default();
        (envelope.tag, envelope.len, envelope.source, envelope.immediate) =
            (tag, len as u64, source, immediate);
        Self {
            pattern: Pattern::new(source, tag, 0),
            claims: true,
            state: State::Found(envelope, claim),
        }
    }

    fn start(raw: Raw<'_>, pattern: Pattern, posting: Posting, slot: Slot) -> Self {
        let claims = matches!(posting, Posting::Claim);
        let posted = raw.0.with(|driver| requests::post(driver, pattern, posting, slot));
        Self { pattern, claims, state: posted.map_or_else(State::Failed, State::Posted) }
    }

    /// Says whether it has found something.
    fn look(&mut self, raw: Raw<'_>) -> Result<bool> {
        let Some((found, id)) = raw.look(self.pattern, self.claims)? else { return Ok(false) };
        let id = id.unwrap_or(RequestId::from_bits(0));
        self.state = match found.outcome {
            Outcome::Done => State::Found(found.envelope, id),
            _ => raw.0.with(|driver| Ok(State::of(driver, found, id)))?,
        };
        Ok(true)
    }

    pub(super) fn pattern(&self) -> Pattern {
        self.pattern
    }

    /// The result, which stays.
    pub(super) fn peek(&self) -> Option<Result<(Envelope, RequestId), &Error>> {
        match &self.state {
            &State::Found(envelope, id) => Some(Ok((envelope, id))),
            State::Failed(error) => Some(Err(error)),
            State::Posted(_) | State::Over => None,
        }
    }
}

impl State {
    fn of(driver: &mut Driver, found: Completion, id: RequestId) -> Self {
        driver.conclude(found).map_or_else(Self::Failed, |_| Self::Found(found.envelope, id))
    }
}

impl Operation for Search {
    /// The request is a claim's.
    type Output = (Status, RequestId);

    fn poll(&mut self, raw: Raw<'_>) -> Option<Interest> {
        let State::Posted(id) = self.state else { return None };
        let polled = raw.0.with(|driver| {
            let found = match self.claims {
                true => driver.engine.poll_claim(id),
                false => driver.engine.take_result(id),
            };
            let found = found.map_err(|_| ErrorKind::StaleRequest)?;
            Ok(found.map_or(State::Posted(id), |found| State::of(driver, found, id)))
        });
        self.state = polled.unwrap_or_else(State::Failed);
        matches!(self.state, State::Posted(_)).then(|| Interest::in_request(id))
    }

    fn finish(&mut self, raw: Raw<'_>) -> Result<Self::Output> {
        match std::mem::replace(&mut self.state, State::Over) {
            State::Found(envelope, id) => Ok((Status::of(envelope), id)),
            State::Failed(error) => Err(explain_loss(raw, error, self.pattern)),
            State::Posted(_) | State::Over => unreachable!("it has no result"),
        }
    }

    fn cancel(&mut self, raw: Raw<'_>) -> Option<Interest> {
        match std::mem::replace(&mut self.state, State::Over) {
            State::Posted(id) | State::Found(_, id) => {
                _ = raw.0.with(|driver| {
                    driver.engine.abandon(&mut driver.router, id);
                    Ok(())
                })
            }
            State::Failed(error) if self.pattern.source() == ANY_SOURCE => {
                restore_loss(raw, &error)
            }
            State::Failed(_) | State::Over => {}
        }
        None
    }

    fn expire(&mut self, raw: Raw<'_>) -> Result<()> {
        if self.poll(raw).is_none() {
            return Ok(());
        }
        let late = raw.0.with(|driver| Ok(driver.errors().no_message(self.pattern)))?;
        self.cancel(raw);
        // The engine remembers a look, so that a retry can find a message that waits at its sender.
        if self.look(raw).unwrap_or(false) { Ok(()) } else { Err(late) }
    }
}

impl Detach for Search {}
