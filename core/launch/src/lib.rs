//! Finding out how this process was started, and meeting the other ranks.
//!
//! `detection` reads the environment. `run` speaks to `spinwire run`. Every other way of meeting
//! (`pmix`, `pmi`, `rendezvous`, `supplied`) is an all-gather, of which `gathered` makes a job.
//!
//! This crate is a part of `spinwire`, and only what that exports is stable.

#![allow(missing_docs)]

mod deadline;
mod detection;
mod gathered;
mod loaded;
mod pmi;
mod pmix;
mod rendezvous;
mod run;
mod session;
mod supplied;
#[cfg(test)]
mod tests;

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use deadline::Deadline;
pub use deadline::Interrupt;
pub use detection::Launch;
use detection::{Master, Way};
pub use run::server;
use spinwire_base::fuzz::Target;
pub use supplied::join_by;

use spinwire_base::error::{Error, ErrorKind, Result};
use spinwire_base::hosts::offered_hosts;
use spinwire_base::key::Key;
use spinwire_base::message::Rank;
use spinwire_base::settings::{Rendezvous, Settings};

use spinwire_base::variables::{RANK as RANK_VARIABLE, SIZE as SIZE_VARIABLE};

/// How long a rank that cannot start stays to tell the others why.
const TELLING_TIME: Duration = Duration::from_secs(3);

/// This crate's parsers, for the fuzzer.
pub const FUZZ_TARGETS: [Target; 4] =
    [pmi::fuzz::PMI, run::fuzz::FROM_RANKS, run::fuzz::FROM_LAUNCHER, rendezvous::fuzz::RENDEZVOUS];

/// What a launcher does for one endpoint. Each rank publishes once, then fences, then looks up.
pub trait Launcher: Send {
    fn rank(&self) -> Rank;

    fn size(&self) -> u32;

    /// Whether every rank is known to be on this host, so that none need listen to the outside.
    fn is_on_one_host(&self) -> bool;

    /// Whether this rank is known to share our host and network namespace.
    fn is_near(&self, rank: Rank) -> bool;

    /// The job's key, if the launcher made one. Otherwise rank 0's serves.
    fn job_key(&self) -> Option<Key> {
        None
    }

    /// Offers this rank's card to the others. It is a secret, of up to a few hundred bytes.
    fn publish(&mut self, card: &[u8]) -> Result<()>;

    /// Waits until every rank has published. If some never do, the error names them.
    fn fence(&mut self) -> Result<()>;

    /// Another rank's card. It may be asked for at any time after the fence.
    fn look_up(&mut self, rank: Rank) -> Result<Vec<u8>>;

    /// Readable while [`next_loss`](Self::next_loss) may have news, if the launcher gives any.
    /// It is watched only until `next_loss` says that the launcher is gone.
    fn loss_notices(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Never blocks.
    fn next_loss(&mut self) -> Notice {
        Notice::Nothing
    }

    /// The endpoint is closing on purpose.
    fn leave(&mut self) {}
}

/// What a launcher has to say.
pub enum Notice {
    Nothing,
    /// This rank ended without [`Launcher::leave`], or its process failed afterwards.
    Lost(Rank),
    LauncherGone,
}

/// Makes an endpoint. With no launcher it is a job of one.
type Make<T> = fn(Settings, Option<Box<dyn Launcher>>) -> Result<T>;

/// An endpoint that is waiting for its launcher.
struct Start<T> {
    settings: Settings,
    make: Make<T>,
    deadline: Deadline,
    /// Ranks whose `MASTER_ADDR` and `MASTER_PORT` cannot be one job's must not join.
    shadowed_master: Option<Master>,
    /// It is known already that there can be no endpoint, and the other ranks are to be told.
    fault: Option<Error>,
}

impl<T> Start<T> {
    fn new(settings: Settings, make: Make<T>, interrupt: Option<Interrupt>) -> Self {
        let deadline = Deadline::after(settings.start_timeout, interrupt);
        Self { settings, make, deadline, shadowed_master: None, fault: None }
    }

    fn with(self, launcher: Option<Box<dyn Launcher>>) -> Result<T> {
        (self.make)(self.settings, launcher)
    }
}

/// Joins the job that started this process.
pub fn join<T>(settings: Settings, make: Make<T>, interrupt: Option<Interrupt>) -> Result<T> {
    let Launch { way, shadowed_master, .. } = Launch::detect()?;
    let mut start = Start { shadowed_master, ..Start::new(settings, make, interrupt) };
    if start.settings.interface.is_pinned() && start.settings.uses_networks() {
        start.fault = offered_hosts(&start.settings).err();
    }
    if start.fault.is_some() {
        start.deadline = start.deadline.renewed(start.deadline.left().min(TELLING_TIME));
    }
    match way {
        Way::Unlaunched if matches!(start.settings.rendezvous, Rendezvous::Root { .. }) => {
            Err(cannot_join(format!(
                "{}, but nothing gives this process a rank; set {RANK_VARIABLE} and \
                 {SIZE_VARIABLE}, or only {SIZE_VARIABLE}=1 for a job of one",
                start.settings.cite("rendezvous")
            )))
        }
        Way::Unlaunched | Way::Alone => start.with(None),
        Way::Run { ticket } => {
            let client = run::Client::join(
                &ticket,
                start.shadowed_master.as_ref().map(|master| master.port),
                start.deadline.clone(),
            )?;
            start.with(Some(Box::new(client)))
        }
        Way::Pmix { otherwise } => match (pmix::Library::load(), otherwise) {
            (Ok(library), _) => {
                session::join(start, |_| Ok(Box::new(pmix::Client::connect(library)?)))
            }
            (Err(why), Some((seat, job))) => {
                rendezvous::join(seat, &job, None, start).map_err(|error| {
                    Error::new(error.kind(), format!("{error} (PMIx could not be used: {why})"))
                })
            }
            (Err(why), None) => Err(cannot_join(format!(
                "the launcher speaks PMIx, which cannot be used: {why}; put its libpmix.so.2 on \
                 LD_LIBRARY_PATH, or set {RANK_VARIABLE} and {SIZE_VARIABLE} to meet without it"
            ))),
        },
        Way::PmiDescriptor { descriptor, seat } => {
            pmi::refuse_beside_mpi()?;
            session::join(start, |_| Ok(Box::new(pmi::Client::inherit(descriptor, seat)?)))
        }
        Way::PmiPort { address, id } => {
            pmi::refuse_beside_mpi()?;
            session::join(start, |limit| Ok(Box::new(pmi::Client::dial(&address, id, limit)?)))
        }
        Way::Rendezvous { seat, job, master } => rendezvous::join(seat, &job, master, start),
    }
}

fn time_left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

/// These ranks were missing at the deadline; none are named if the launcher cannot tell which.
fn late(ranks: &[Rank], way: &str, advice: &str) -> Error {
    let who = if ranks.is_empty() { "some ranks".into() } else { name_ranks(ranks) };
    cannot_join(format!(
        "{who} did not come to meet {way} within `start_timeout`; call init on every rank, or \
         raise that setting, or set {SIZE_VARIABLE}=1 if this process runs alone{advice}"
    ))
}

fn cannot_join(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Startup, format!("cannot join the job: {why}"))
}

fn name_ranks(ranks: &[Rank]) -> String {
    name_all("rank", ranks)
}

/// Names numbers, which are in order, briefly: "rank 3", or "ranks 0, 4-7".
fn name_all(noun: &str, ranks: &[u32]) -> String {
    let runs =
        ranks.chunk_by(|rank, &next| rank.checked_add(1) == Some(next)).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
    let plural = if ranks.len() == 1 { "" } else { "s" };
    format!("{noun}{plural} {}", runs.collect::<Vec<_>>().join(", "))
}
