//! One end's way through the candidates, and what it has to say of those that it passed over.

use std::collections::VecDeque;

use super::{Blame, Candidate, Facts, Path, Rejection, select};
use crate::transport::TransportKind;

pub(crate) struct Candidates {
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
}

impl Candidates {
    pub fn new(is_dialer: bool, ours: Facts, theirs: Facts, is_local_socket: bool) -> Self {
        let (dialer, listener) = if is_dialer { (&ours, &theirs) } else { (&theirs, &ours) };
        let candidates = select(dialer, listener, is_local_socket).into();
        let mut candidates = Self { is_dialer, ours, theirs, candidates, passed_over: Vec::new() };
        candidates.skip_rejected();
        candidates
    }

    /// What to try now; `None` when nothing is left.
    pub fn current(&self) -> Option<(TransportKind, &Path)> {
        let Candidate { transport, verdict } = self.candidates.front()?;
        Some((*transport, verdict.as_ref().ok()?))
    }

    /// Gives up the current candidate, which failed at our end or else at the peer's.
    pub fn fail(&mut self, at_our_end: bool, cause: &str) {
        let Some(Candidate { transport, verdict }) = self.candidates.pop_front() else { return };
        let facts = if at_our_end { &self.ours } else { &self.theirs };
        let need = match verdict {
            Ok(Path::Ofi { provider: Some(provider) }) => facts.host.ofi.need_for(&provider),
            _ => None,
        };
        let cause = need.map_or(cause.into(), |need| format!("{need}: {cause}"));
        let cause = locate(at_our_end, &cause);
        self.passed_over.push(Setback { transport, blame: Blame::Fault, cause });
        self.skip_rejected();
    }

    fn skip_rejected(&mut self) {
        while let Some(Candidate { transport, verdict: Err(rejection) }) = self.candidates.front() {
            let Rejection { blame, words: [at_dialer, at_listener] } = rejection;
            let (ours, theirs) =
                if self.is_dialer { (at_dialer, at_listener) } else { (at_listener, at_dialer) };
            let cause =
                locate(ours.is_some(), ours.as_ref().or(theirs.as_ref()).map_or("", |words| words));
            let (transport, blame) = (*transport, *blame);
            self.passed_over.push(Setback { transport, blame, cause });
            self.candidates.pop_front();
        }
    }

    /// Takes the real reason why the two share no memory from the notes of an earlier shared.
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
        // Of a transport's attempts, the first speaks for all.
        faults.dedup_by(|one, other| one.transport == other.transport || one.cause == other.cause);
        let faults: Vec<_> = faults.into_iter().map(Setback::words).collect();
        (!faults.is_empty()).then(|| format!("by {chosen}, not by {}", faults.join("; nor by ")))
    }
}

fn locate(at_our_end: bool, words: &str) -> String {
    let place = if at_our_end { "" } else { "at the peer's end, " };
    // The peer may have written them.
    format!("{place}{}", words.replace(char::is_control, " "))
}

impl Setback {
    fn words(&self) -> String {
        format!("{}: {}", self.transport, self.cause)
    }
}
