//! Looking at a message without receiving it, and claiming one before there is a buffer for it.
//!
//! A message that a starved sender holds back is not here to look at. A probe that finds nothing
//! therefore leaves a scout, which watches the next replay on its behalf.

use super::{Engine, Refusal};
use crate::envelope::{Envelope, Pattern, Rank};
use crate::list::some;
use crate::memory::Destination;
use crate::peer::{PeerId, Replay};
use crate::request::{Completion, Outcome, RequestId, Stage};
use crate::transport::Transport;
use crate::wire::name;

pub(super) type Scouts = heapless::Vec<Scout, 16>;

pub(super) struct Scout {
    pattern: Pattern,
    order: u64,
    sighting: Option<Sighting>,
}

impl Scout {
    pub fn looking_since(&self) -> Option<u64> {
        self.sighting.is_none().then_some(self.order)
    }
}

/// A waiting send that a replay has shown.
#[derive(Clone, Copy)]
struct Sighting {
    envelope: Envelope,
    send: u64,
}

enum Found {
    Stored(Envelope),
    AtSender(Sighting),
    Loss(Rank),
}

impl Found {
    fn completion(&self) -> Completion {
        match *self {
            Self::Stored(envelope) | Self::AtSender(Sighting { envelope, .. }) => {
                Completion { outcome: Outcome::Done, envelope }
            }
            Self::Loss(source) => Completion {
                outcome: Outcome::PeerLost,
                envelope: Envelope { source, ..Envelope::default() },
            },
        }
    }
}

impl Engine<'_> {
    /// What a receive for `pattern` would get now: a message, news of a lost peer, or nothing.
    pub fn probe(
        &mut self,
        transport: &mut impl Transport,
        pattern: Pattern,
    ) -> Result<Option<Completion>, Refusal> {
        Ok(self.look(transport, pattern)?.map(|found| found.completion()))
    }

    /// Like [`probe`](Self::probe), but a message that is found is set aside under a request. Pass
    /// that to [`receive_claimed`](Self::receive_claimed) or [`discard`](Self::discard).
    pub fn claim(
        &mut self,
        transport: &mut impl Transport,
        pattern: Pattern,
    ) -> Result<Option<(Completion, Option<RequestId>)>, Refusal> {
        if self.requests.is_full() {
            return Err(Refusal::NoFreeRequest);
        }
        let Some(found) = self.look(transport, pattern)? else { return Ok(None) };
        let completion = found.completion();
        if let Found::Loss(_) = found {
            return Ok(Some((completion, None)));
        }
        let order = self.tick();
        let (id, request) = self.requests.open(false).ok_or(Refusal::NoFreeRequest)?;
        (request.awaits_buffer, request.is_claim) = (true, true);
        (request.pattern, request.order) = (pattern, order);
        if let Found::AtSender(Sighting { envelope, send }) = found {
            // From now on no earlier receive may back out in a way that disturbs this match.
            if let Some(peer) = self.peers.find(envelope.source) {
                self.note_match(peer, id.slot(), envelope.tag);
            }
            let request = &mut self.requests[id.slot()];
            // It is the first waiting send with this tag, so this receive can get no other.
            (request.pattern, request.envelope) = (Pattern::exactly(&envelope), envelope);
            request.transfer.send = send;
            self.forget_sightings(envelope.source);
            self.post(id.slot());
        } else {
            self.match_stored(id.slot());
        }
        Ok(Some((completion, Some(id))))
    }

    /// Turns a claim into a receive under the same request.
    pub fn receive_claimed(
        &mut self,
        transport: &mut impl Transport,
        claim: RequestId,
        buffer: Destination<'static>,
        reported: bool,
    ) -> Result<(), Refusal> {
        let held = self.requests.held(claim).filter(|request| request.awaits_buffer);
        let (stage, slot) = (held.ok_or(Refusal::StaleRequest)?.stage, claim.slot());
        let request = &mut self.requests[slot];
        (request.awaits_buffer, request.destination, request.reported) = (false, buffer, reported);
        match stage {
            Stage::ClaimedStored => self.take_stored(slot, self.requests[slot].transfer.stored),
            Stage::Holding => request.stage = Stage::Matched,
            Stage::Held => {
                self.owe(slot, Stage::Matched);
                self.serve_now(transport, self.requests[slot].peer);
            }
            // Its message went away first. End it again, so that it is reported.
            Stage::Ended => self.requests.end(slot, self.requests[slot].outcome),
            _ => {}
        }
        Ok(())
    }

    /// Throws a claimed message away. Its send ends as delivered.
    pub fn discard(
        &mut self,
        transport: &mut impl Transport,
        claim: RequestId,
    ) -> Result<(), Refusal> {
        self.receive_claimed(transport, claim, Destination::EMPTY, false)?;
        self.requests.let_go(claim.slot());
        Ok(())
    }

    /// Whether the request is a claim that has no buffer yet.
    pub fn is_claim(&self, id: RequestId) -> bool {
        self.requests.held(id).is_some_and(|request| request.awaits_buffer)
    }

    fn look(
        &mut self,
        transport: &mut impl Transport,
        pattern: Pattern,
    ) -> Result<Option<Found>, Refusal> {
        let source_is_gone = self.source_is_gone(transport, pattern.source())?;
        if let Some(at) = self.unexpected.find(&pattern) {
            return Ok(Some(Found::Stored(self.unexpected[at].envelope)));
        }
        if let Some(lost) = self.loss_for(pattern.source(), source_is_gone) {
            return Ok(Some(Found::Loss(lost)));
        }
        if self.peers.starved.is_empty() {
            self.scouts.clear();
            return Ok(None);
        }
        let Some(scout) = self.scouts.iter().find(|scout| scout.pattern == pattern) else {
            self.send_scout(pattern);
            return Ok(None);
        };
        // A receive that was posted since has the first call on the message.
        let is_unwanted =
            |seen: &Sighting| self.posted.find(self.requests.table, &seen.envelope).is_none();
        Ok(scout.sighting.filter(is_unwanted).map(Found::AtSender))
    }

    fn send_scout(&mut self, pattern: Pattern) {
        if self.scouts.is_full() {
            // Replacing a scout that has yet to see its replay could starve every probe.
            let mut starved = self.peers.starved.iter(self.peers.table).map(PeerId);
            if starved.any(|id| self.peers[id].wants_replay || self.peers[id].replay != Replay::Off)
            {
                return;
            }
            let fruitless = self.scouts.iter().position(|scout| scout.sighting.is_none());
            self.scouts.remove(fruitless.unwrap_or(0));
        }
        let order = self.tick();
        _ = self.scouts.push(Scout { pattern, order, sighting: None });
        self.want_replay(pattern.source());
    }

    pub(super) fn show_to_scouts(&mut self, envelope: Envelope, send: u64, horizon: u64) {
        for scout in &mut self.scouts {
            if scout.sighting.is_none() && scout.order < horizon && scout.pattern.matches(&envelope)
            {
                scout.sighting = Some(Sighting { envelope, send });
            }
        }
    }

    /// What `source` holds back has changed. The next probe sends a new scout.
    pub(super) fn forget_sightings(&mut self, source: Rank) {
        self.scouts
            .retain(|scout| scout.sighting.is_none_or(|seen| seen.envelope.source != source));
    }

    /// Sends were withdrawn, which perhaps only a replay has shown.
    pub(super) fn forget_sighting(&mut self, source: Rank, sends: name::Range) {
        self.forget_sightings(source);
        let mut next = self.posted.oldest();
        while let Some(slot) = next {
            let request = &self.requests[slot];
            next = some(request.queue.next);
            if request.is_claim
                && request.envelope.source == source
                && sends.contains(request.transfer.send)
            {
                self.posted.remove(self.requests.table, slot);
                self.requests.end(slot, Outcome::Withdrawn);
            }
        }
    }
}
