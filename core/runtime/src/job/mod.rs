//! Finding out how this process was started, and meeting the other ranks.

use std::os::fd::BorrowedFd;

use crate::error::Result;
use crate::key::Key;
use crate::message::Rank;
use crate::settings::Settings;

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

/// The launcher that started this process; `None` makes it a job of one.
pub(crate) fn detect(_settings: &Settings) -> Result<Option<Box<dyn Launcher>>> {
    Ok(None)
}
