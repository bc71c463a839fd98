//! The errors of collectives, and a group's explanation.

use std::fmt::{self, Display, Formatter};

use spinwire_engine::collective::{Disagreement, Hosts, Signature};
use spinwire_engine::{PeerId, PeerState};

use super::{Cause, Roster, WORLD};
use crate::driver::Driver;
use crate::error::{Error, ErrorKind};
use crate::message::{Rank, Status};

/// How many ranks a list names.
const LISTED: usize = 16;

/// Prints as "rank 2" or "ranks 2, 3 and 5".
pub(crate) struct Ranks(pub Vec<Rank>);

impl Display for Ranks {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut ranks = self.0.clone();
        ranks.sort_unstable();
        ranks.dedup();
        let mut words = Vec::from_iter(ranks.iter().take(LISTED).map(Rank::to_string));
        words.extend((ranks.len() > LISTED).then(|| format!("{} more", ranks.len() - LISTED)));
        match words.split_last() {
            Some((last, others @ [_, ..])) => write!(f, "ranks {} and {last}", others.join(", ")),
            Some((only, _)) => write!(f, "rank {only}"),
            None => write!(f, "no rank"),
        }
    }
}

/// Where a group stood when it broke. The ranks are the job's.
pub(super) struct Failure {
    /// `None` if the group was being made.
    pub call: Option<Signature>,
    /// Those not known to have come.
    pub absent: Vec<Rank>,
    /// Those that we were waiting for.
    pub awaited: Vec<Rank>,
}

impl Failure {
    pub fn error(self, driver: &mut Driver, cause: Cause) -> Error {
        let call = self.call.map_or("making a group".into(), |call| call.to_string());
        let (rank, mut status) = (cause.rank(), Status::about(cause.rank()));
        let (kind, why) = match cause {
            Cause::Lost(_) => {
                let is_known = rank < driver.engine.config().size
                    && driver.engine.state_of(PeerId(rank)) == PeerState::Gone;
                let heard = format!(
                    "rank {rank} is gone, as another member has found; its own output may say why"
                );
                (
                    ErrorKind::PeerLost,
                    if is_known { driver.errors().loss(rank).to_string() } else { heard },
                )
            }
            Cause::TimedOut(_) => {
                status = Status::about(
                    self.absent.iter().chain(&self.awaited).next().copied().unwrap_or(rank),
                );
                status.immediate = IS_TIMEOUT;
                let state = match (self.absent.len(), self.awaited.is_empty()) {
                    (0, true) if rank == driver.engine.config().rank => String::new(),
                    (0, true) => " before this rank had come".into(),
                    (0, false) => {
                        format!("; all have come, and this one waits for {}", Ranks(self.awaited))
                    }
                    (1, _) => {
                        format!("; as far as this rank knows, {} has not come", Ranks(self.absent))
                    }
                    _ => {
                        format!("; as far as this rank knows, {} have not come", Ranks(self.absent))
                    }
                };
                let who = if rank == driver.engine.config().rank {
                    "it".into()
                } else {
                    format!("rank {rank}")
                };
                (ErrorKind::Broken, format!("{who} timed out{state}"))
            }
            Cause::Abandoned(_) => {
                (ErrorKind::Broken, format!("rank {rank} has given up on a collective"))
            }
            Cause::Shrinking(_) => (ErrorKind::Broken, format!("rank {rank} has called shrink")),
            Cause::Garbled(_) => {
                (ErrorKind::Broken, format!("rank {rank} has sent what no collective would"))
            }
        };
        let words = format!(
            "{call} failed: {why}. The group is broken; its members can call shrink for a new one"
        );
        Error::new(kind, words).with_status(status)
    }
}

/// In the status of a [`ErrorKind::Broken`]: some member's time has run out.
const IS_TIMEOUT: u32 = 1;

/// For a call that waits by itself. Whichever member's time runs out first, that is its timeout too.
/// A request cannot say so, since its timeouts leave it pending.
pub(crate) fn as_timeout(error: Error) -> Error {
    match error
        .status()
        .filter(|status| error.kind() == ErrorKind::Broken && status.immediate == IS_TIMEOUT)
    {
        Some(status) => Error::new(ErrorKind::Timeout, error.message())
            .with_status(Status::about(status.source)),
        None => error,
    }
}

pub(super) fn mismatch(roster: &Roster, why: &Disagreement) -> Error {
    let whose = if roster.number() == WORLD { "" } else { " (these are the group's ranks)" };
    let words = format!(
        "{why}{whose}. Nothing was written; make the same calls in the same order on every rank"
    );
    let other =
        why.other_than(roster.rank() as usize).and_then(|it| roster.job_rank(it as Rank).ok());
    let error = Error::new(ErrorKind::Mismatch, words);
    other.into_iter().fold(error, |error, rank| error.with_status(Status::about(rank)))
}

/// `hosts` is `None` until the group has been set up.
pub(super) fn explanation(
    roster: &Roster,
    hosts: Option<Hosts<'_>>,
    failure: Option<&Error>,
) -> String {
    let (rank, size) = (roster.rank(), roster.size());
    let way = match (failure, hosts) {
        (Some(failure), _) => format!("broken, as {failure}"),
        (None, None) => "its first collective will choose its ways".into(),
        _ if size == 1 => "it has no other member".into(),
        (None, Some(hosts)) if hosts.count() == 1 => "collectives go through shared memory".into(),
        (None, Some(hosts)) if hosts.count() == hosts.size() => {
            "collectives go by messages, since no two \
            members share memory for it, or the setting `reduction_order` rules that out"
                .into()
        }
        (None, Some(hosts)) => {
            let ours = hosts.members_of(hosts.host_of(rank as usize)).to_vec();
            format!(
                "collectives go by messages between {} hosts, and through shared memory within each; this one has {}",
                hosts.count(),
                Ranks(ours)
            )
        }
    };
    format!("rank {rank} in a group of {size}: {way}")
}
