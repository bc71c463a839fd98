//! Which transports two endpoints try, and in what order. Both ends compute the same answer.

mod candidates;
mod facts;
mod ofi;
mod pairing;
#[cfg(test)]
mod tests;
mod verbs;

pub(crate) use candidates::Candidates;
pub(crate) use facts::{Facts, HostFacts};
pub(crate) use ofi::OfiFacts;
pub(crate) use pairing::PortPair;
use pairing::Wishes;
pub(crate) use verbs::VerbsEnd;

use crate::transport::TransportKind;

/// One thing to try, or the reason not to.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub transport: TransportKind,
    pub verdict: Result<Path, Rejection>,
}

/// What a transport is to use.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Path {
    /// The socket by which the two met.
    Socket,
    /// The ordered path, and then any further rails.
    Verbs(Vec<PortPair>),
    /// With no provider, the user asked for libfabric and left the choice to it.
    Ofi { provider: Option<String> },
}

#[derive(Clone, Debug)]
pub(crate) struct Rejection {
    pub blame: Blame,
    /// What stands in the way at the dialer and at the listener. At least one is given.
    pub words: [Option<String>; 2],
}

/// Of several reasons, the first in this order is given: mending a later one would not help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Blame {
    Setting,
    Absence,
    /// It ought to have worked, so the user is told.
    Fault,
}

impl Rejection {
    fn mutual(blame: Blame, words: impl Into<String>) -> Self {
        let words = Some(words.into());
        Self { blame, words: [words.clone(), words] }
    }

    /// Fails if `obstacle` finds one at either end.
    fn check<T>(
        ends: [&T; 2],
        obstacle: impl Fn(&T) -> Option<(Blame, String)>,
    ) -> Result<(), Self> {
        let found = ends.map(obstacle);
        let Some(blame) = found.iter().flatten().map(|found| found.0).min() else { return Ok(()) };
        let words = found.map(|found| Some(found.filter(|found| found.0 == blame)?.1));
        Err(Self { blame, words })
    }
}

pub(crate) fn select(dialer: &Facts, listener: &Facts, is_local_socket: bool) -> Vec<Candidate> {
    let candidates = |transport: TransportKind, paths: Result<Vec<Path>, Rejection>| {
        let exclusion =
            |facts: &Facts| Some((Blame::Setting, facts.exclusions.get(transport.name())?.clone()));
        let verdicts = match Rejection::check([dialer, listener], exclusion).and(paths) {
            Ok(paths) => paths.into_iter().map(Ok).collect(),
            Err(rejection) => vec![Err(rejection)],
        };
        verdicts.into_iter().map(|verdict| Candidate { transport, verdict }).collect::<Vec<_>>()
    };
    if is_local_socket {
        return candidates(TransportKind::Shm, Ok(vec![Path::Socket]));
    }
    let (one, other) = (&dialer.host, &listener.host);
    // Ranks that have the same place on their hosts then use their adapters evenly.
    let wishes =
        Wishes { rails: dialer.rails_with(listener), turn: one.turn.max(other.turn) as usize };
    let mut order = [
        candidates(TransportKind::Shm, Err(why_not_shm(one, other))),
        candidates(TransportKind::Verbs, pairing::paths(&one.verbs, &other.verbs, wishes)),
        candidates(TransportKind::Ofi, ofi::paths(&one.ofi, &other.ofi)),
        candidates(TransportKind::Tcp, Ok(vec![Path::Socket])),
    ];
    if ofi::outranks_verbs(&one.ofi, &other.ofi) {
        order.swap(1, 2);
    }
    order.concat()
}

fn why_not_shm(one: &HostFacts, other: &HostFacts) -> Rejection {
    if one.kernel.is_none() || one.kernel != other.kernel {
        return Rejection::mutual(Blame::Absence, "the two are on different hosts");
    }
    Rejection::mutual(
        Blame::Fault,
        "the two are on one host, but did not meet at a local socket; if they are in different \
         network namespaces, set `shm_dir` to a directory that both see",
    )
}
