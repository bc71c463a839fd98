//! Finding out how this process was started, and meeting the other ranks.

pub(crate) mod run;

use std::os::fd::BorrowedFd;

use crate::error::{Error, ErrorKind, Result};
use crate::key::Key;
use crate::message::Rank;
use crate::settings::Settings;

const RANK_VARIABLE: &str = "SPINWIRE_RANK";
const SIZE_VARIABLE: &str = "SPINWIRE_SIZE";

/// The `SPINWIRE_*` variables that launchers set, which are not settings.
pub(crate) const VARIABLES: [&str; 3] = [RANK_VARIABLE, SIZE_VARIABLE, run::TICKET_VARIABLE];

/// What a launcher does for one endpoint. Each rank publishes once, then fences, then looks up.
pub(crate) trait Launcher: Send {
    fn rank(&self) -> Rank;

    fn size(&self) -> u32;

    /// Whether every rank is known to be on this host, so that none need listen to the outside.
    #[expect(dead_code, reason = "no transport listens to the outside yet")]
    fn is_on_one_host(&self) -> bool;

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
pub(crate) enum Notice {
    Nothing,
    /// This rank ended without [`Launcher::leave`].
    Lost(Rank),
    LauncherGone,
}

/// The launcher that started this process; `None` makes it a job of one.
pub(crate) fn detect(settings: &Settings) -> Result<Option<Box<dyn Launcher>>> {
    if let Some(ticket) = variable(run::TICKET_VARIABLE) {
        return Ok(Some(Box::new(run::Client::join(&ticket, settings.start_timeout)?)));
    }
    match variable(SIZE_VARIABLE) {
        // Carrying on would silently make that many jobs of one.
        Some(size) if size != "1" => Err(cannot_join(format!(
            "{SIZE_VARIABLE} is {size:?}, but {} is not set; start the program with `spinwire run` \
             and pass its variables on, or unset {SIZE_VARIABLE} for a job of one",
            run::TICKET_VARIABLE
        ))),
        _ => Ok(None),
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

fn cannot_join(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Startup, format!("cannot join the job: {why}"))
}

/// Names ranks, which are in order, briefly: "rank 3", or "ranks 0, 4-7".
fn name_ranks(ranks: &[Rank]) -> String {
    let runs = ranks.chunk_by(|rank, next| rank + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", runs.collect::<Vec<_>>().join(", "))
}
