//! Probes that have found nothing yet.
//!
//! One that waits has a request, and ends when a message that it accepts stays unmatched. One that
//! is polled has none, and mostly needs no state. But a message that a starved sender holds back is
//! seen only during a replay, so a polled probe is then remembered, with what the replay has listed.

use core::ops::Range;

use super::{end_unmatched, replay};
use crate::envelope::{Envelope, Pattern};
use crate::matching::Posted;
use crate::peer::Peers;
use crate::request::{Outcome, Phase, Requests};

pub(crate) struct Probes<'a> {
    pub waiting: Posted<'a>,
    polled: heapless::Vec<Polled, 16>,
}

struct Polled {
    pattern: Pattern,
    since: u64,
    /// It has been polled again since the replays were last all over.
    is_asked: bool,
    found: Option<Listed>,
}

/// A waiting send that a replay has listed.
#[derive(Clone, Copy)]
pub(crate) struct Listed {
    pub envelope: Envelope,
    pub send: u64,
    epoch: u32,
}

impl Listed {
    fn is_current(&self, peers: &Peers<'_>) -> bool {
        peers.find(self.envelope.source).is_some_and(|id| peers[id].replay.epoch() == self.epoch)
    }
}

impl<'a> Probes<'a> {
    pub fn new(waiting: Posted<'a>) -> Self {
        Self { waiting, polled: heapless::Vec::new() }
    }

    pub fn post(&mut self, requests: &mut Requests<'_>, slot: u32) {
        requests[slot].phase = Phase::Probing;
        self.waiting.push(requests.table, slot);
    }

    pub fn cancel(&mut self, requests: &mut Requests<'_>, slot: u32, outcome: Outcome) {
        self.waiting.remove(requests.table, slot);
        end_unmatched(requests, slot, requests[slot].pattern.source(), outcome);
    }

    /// Ends the waiting probes that accept a message which no receive has taken.
    #[inline(always)]
    pub fn show(&mut self, requests: &mut Requests<'_>, envelope: &Envelope) {
        if !self.waiting.is_empty() {
            self.show_before(requests, envelope, u64::MAX);
        }
    }

    #[inline(never)]
    fn show_before(&mut self, requests: &mut Requests<'_>, envelope: &Envelope, horizon: u64) {
        while let Some(slot) = self.waiting.find(requests.table, envelope)
            && requests[slot].order < horizon
        {
            self.waiting.remove(requests.table, slot);
            requests[slot].envelope = *envelope;
            requests.end(slot, Outcome::Done);
        }
    }

    /// [`show`](Self::show) for a send that a replay lists, to the probes from these `times`. Says
    /// `false`, and shows it to none, if an earlier probe accepts it.
    pub fn show_listed(
        &mut self,
        requests: &mut Requests<'_>,
        (envelope, send, epoch): (Envelope, u64, u32),
        times: Range<u64>,
    ) -> bool {
        let accepts =
            |probe: &&mut Polled| probe.found.is_none() && probe.pattern.matches(&envelope);
        let oldest = self.waiting.find(requests.table, &envelope).map(|slot| requests[slot].order);
        let polled = self.polled.iter_mut().filter(accepts).map(|probe| probe.since);
        if polled.chain(oldest).any(|since| since < times.start) {
            return false;
        }
        self.show_before(requests, &envelope, times.end);
        for probe in self.polled.iter_mut().filter(accepts).filter(|probe| probe.since < times.end)
        {
            probe.found = Some(Listed { envelope, send, epoch });
        }
        true
    }

    /// What a replay has listed for `pattern`. With nothing, it asks for one that `now` will see.
    pub fn poll(&mut self, peers: &mut Peers<'_>, pattern: Pattern, now: u64) -> Option<Listed> {
        if peers.starved.is_empty() {
            self.polled.clear();
            return None;
        }
        self.polled.retain(|probe| probe.found.is_none_or(|found| found.is_current(peers)));
        if let Some(probe) = self.polled.iter_mut().find(|probe| probe.pattern == pattern) {
            probe.is_asked = true;
            return probe.found;
        }
        // Replacing a probe that has yet to see its replay could starve every one.
        if self.polled.is_full() && replay::are_all_over(peers) {
            let fruitless = self.polled.iter().position(|probe| probe.found.is_none());
            self.polled.remove(fruitless.unwrap_or(0));
        }
        if self.polled.push(Polled { pattern, since: now, is_asked: false, found: None }).is_ok() {
            replay::want(peers, pattern.source());
        }
        None
    }

    /// A probe for `pattern` has its answer from elsewhere.
    #[inline(always)]
    pub fn forget(&mut self, pattern: &Pattern) {
        self.polled.retain(|probe| probe.pattern != *pattern);
    }

    /// Forgets the polled probes whose callers have stopped asking, since each prolongs replays.
    pub fn drop_unasked(&mut self, peers: &Peers<'_>) {
        if !self.polled.is_empty() && replay::are_all_over(peers) {
            self.polled
                .retain_mut(|probe| core::mem::take(&mut probe.is_asked) || probe.found.is_some());
        }
    }

    /// The polled probes that have found nothing, each with when it began.
    pub fn searching(&self) -> impl Iterator<Item = (u64, Pattern)> {
        self.polled
            .iter()
            .filter(|probe| probe.found.is_none())
            .map(|probe| (probe.since, probe.pattern))
    }
}
