//! Finding out how this process was started, and meeting the other ranks.

mod detection;
mod gathered;
pub(crate) mod run;
mod supplied;

use std::os::fd::BorrowedFd;

pub use detection::Launch;
use detection::Way;
pub(crate) use supplied::join_by;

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

/// Joins the job that started this process. `start` makes the endpoint; no launcher means a job of one.
pub(crate) fn join<T>(
    settings: Settings,
    start: impl FnOnce(Settings, Option<Box<dyn Launcher>>) -> Result<T>,
) -> Result<T> {
    let launch = Launch::detect()?;
    match &launch.way {
        Way::Alone => start(settings, None),
        Way::Run { ticket } => {
            let client = run::Client::join(ticket, settings.start_timeout)?;
            start(settings, Some(Box::new(client)))
        }
        _ => Err(cannot_join(format!(
            "the launcher is {launch}, but {} is not set; start the program with `spinwire run`",
            run::TICKET_VARIABLE
        ))),
    }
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
