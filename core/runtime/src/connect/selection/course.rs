//! One end's way through the candidates, and what it has to say of those that it passed over.

use std::collections::VecDeque;

use super::{Blame, Candidate, Facts, Path, Rejection, select};
use crate::transport::TransportKind;

pub(in crate::connect) struct Course {
    pub is_dialer: bool,
    pub ours: Facts,
    pub theirs: Facts,
    /// The first is being tried.
    candidates: VecDeque<Candidate>,
    passed_over: Vec<Setback>,
}

struct Setback {
    transport: TransportKind,
    blame: Blame,
    cause: String,
    advice: Option<String>,
}

impl Course {
    pub fn new(is_dialer: bool, ours: Facts, theirs: Facts, is_local_socket: bool) -> Self {
        let (dialer, listener) = if is_dialer { (&ours, &theirs) } else { (&theirs, &ours) };
        let candidates = select(dialer, listener, is_local_socket).into();
        let mut course = Self { is_dialer, ours, theirs, candidates, passed_over: Vec::new() };
        course.skip_rejected();
        course
    }

    /// What to try now; `None` when nothing is left.
    pub fn current(&self) -> Option<(TransportKind, &Path)> {
        let Candidate { transport, verdict } = self.candidates.front()?;
        Some((*transport, verdict.as_ref().ok()?))
    }

    /// Gives up the current candidate, which failed at our end or else at the peer's.
    pub fn fail(&mut self, at_our_end: bool, cause: &str) {
        let Some(Candidate { transport, verdict }) = self.candidates.pop_front() else { return };
        let (mut cause, mut advice) = (self.locate(at_our_end, cause), None);
        if let Ok(Path::Ofi { provider: Some(provider) }) = verdict {
            let facts = if at_our_end { &self.ours } else { &self.theirs };
            advice = facts.host.ofi.advice(&provider);
        }
        // The advice is for the fabric, so it comes once, after the last of its providers.
        if self.current().is_some_and(|(next, _)| next == transport) {
            advice = None;
        }
        cause.retain(|letter| !letter.is_control());
        self.passed_over.push(Setback { transport, blame: Blame::Fault, cause, advice });
        self.skip_rejected();
    }

    fn skip_rejected(&mut self) {
        while let Some(Candidate { transport, verdict: Err(rejection) }) = self.candidates.front() {
            let Rejection { blame, at_dialer, words } = rejection;
            let cause = self.locate(at_dialer.is_none_or(|end| end == self.is_dialer), words);
            let (transport, blame) = (*transport, *blame);
            self.passed_over.push(Setback { transport, blame, cause, advice: None });
            self.candidates.pop_front();
        }
    }

    fn locate(&self, at_our_end: bool, words: &str) -> String {
        if at_our_end { words.into() } else { format!("at the peer's end, {words}") }
    }

    /// Takes the real reason why the two share no memory from the notes of an earlier meeting.
    pub fn recall(&mut self, notes: &[String]) {
        let earlier = notes.iter().find_map(|note| note.strip_prefix("shm: "));
        let is_guess = |setback: &&mut Setback| {
            setback.transport == TransportKind::Shm && setback.blame != Blame::Setting
        };
        if let Some((setback, earlier)) = self.passed_over.iter_mut().find(is_guess).zip(earlier) {
            (setback.cause, setback.blame) = (earlier.into(), Blame::Fault);
        }
    }

    /// A line for each candidate that was passed over.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.passed_over.iter().map(Setback::words)
    }

    /// What the user must be told if the current candidate is the one that works.
    pub fn downgrade(&self) -> Option<String> {
        let (chosen, _) = self.current()?;
        let matters = |setback: &&Setback| {
            // A device's own loopback is no slow path.
            let is_slower = setback.transport != TransportKind::Shm || chosen == TransportKind::Tcp;
            setback.blame == Blame::Fault && setback.transport != chosen && is_slower
        };
        let mut faults: Vec<_> = self.passed_over.iter().filter(matters).collect();
        // Of each transport's attempts, the one with advice or else the first speaks for all.
        faults.dedup_by(|later, earlier| {
            let is_same = later.transport == earlier.transport;
            if is_same && later.advice.is_some() {
                *earlier = later;
            }
            is_same || later.cause == earlier.cause
        });
        let faults: Vec<_> = faults.into_iter().map(Setback::words).collect();
        (!faults.is_empty()).then(|| format!("by {chosen}, not by {}", faults.join("; nor by ")))
    }
}

impl Setback {
    fn words(&self) -> String {
        let Self { transport, cause, advice, .. } = self;
        match advice {
            Some(advice) => format!("{transport}: {cause}; {advice}"),
            None => format!("{transport}: {cause}"),
        }
    }
}
