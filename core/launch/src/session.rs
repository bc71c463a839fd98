//! The one connection that a process has to a PMI or PMIx server, which its endpoints share.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::detection::Seat;
use super::gathered::{self, AllGather};
use super::{Deadline, Start, cannot_join};
use spinwire_base::error::{ErrorKind, Result};

pub(super) trait Server: Send {
    fn seat(&self) -> Seat;

    /// Begins an [`AllGather::all_gather`], under a key that this process has not used before.
    fn give(&mut self, key: &str, block: &[u8]) -> Result<()>;

    /// Ends it. After an interruption it can be called again.
    fn gather(&mut self, key: &str, deadline: &Deadline) -> Result<Vec<Vec<u8>>>;

    fn finalize(&mut self);
}

struct Session {
    server: Box<dyn Server>,
    rounds: u64,
    /// A round failed, so this rank may be out of step with the others.
    is_broken: bool,
    /// The first round of a join was interrupted. The launcher cannot take it back, so the next join
    /// goes on with it.
    is_pending: bool,
}

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

/// The process that the session belongs to, or 0. It is read without the lock, which a forked child
/// may find held for ever, and it orders nothing.
static OWNER: AtomicU32 = AtomicU32::new(0);

pub(super) fn join<T>(
    start: Start<T>,
    connect: impl FnOnce(Duration) -> Result<Box<dyn Server>>,
) -> Result<T> {
    if ![0, std::process::id()].contains(&OWNER.load(Relaxed)) {
        return Err(cannot_join(
            "this process was forked from a rank that had joined, and the launcher knows only \
             that one; make a standalone endpoint here",
        ));
    }
    let deadline = start.deadline.clone();
    let mut session = SESSION.lock().unwrap_or_else(PoisonError::into_inner);
    let session = match &mut *session {
        Some(session) => session,
        none => {
            let server = connect(deadline.left())?;
            OWNER.store(std::process::id(), Relaxed);
            spinwire_sys::at_exit(finalize);
            none.insert(Session { server, rounds: 0, is_broken: false, is_pending: false })
        }
    };
    gathered::join(
        session.server.seat(),
        &mut Rounds { session, deadline, is_first: true },
        Ok(start),
    )
}

struct Rounds<'a> {
    session: &'a mut Session,
    deadline: Deadline,
    is_first: bool,
}

impl AllGather for Rounds<'_> {
    fn all_gather(&mut self, block: &[u8]) -> Result<Vec<Vec<u8>>> {
        let session = &mut *self.session;
        if session.is_broken {
            return Err(cannot_join(
                "an earlier attempt failed, and the launcher cannot take it back; start the job \
                 again",
            ));
        }
        let resumes = std::mem::take(&mut session.is_pending);
        session.rounds += u64::from(!resumes);
        let key = format!("spinwire.{}", session.rounds);
        let given = if resumes { Ok(()) } else { session.server.give(&key, block) };
        let blocks = given.and_then(|()| session.server.gather(&key, &self.deadline));
        let is_interrupted =
            blocks.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cancelled);
        session.is_pending = std::mem::take(&mut self.is_first) && is_interrupted;
        session.is_broken = blocks.is_err() && !session.is_pending;
        blocks
    }
}

/// A launcher takes one farewell from a process, and then serves it badly or not at all, so that
/// cannot come when an endpoint closes. A process that fails gives none, which has the launcher end
/// the job.
fn finalize(is_success: bool) {
    if is_success
        && OWNER.load(Relaxed) == std::process::id()
        && let Ok(mut session) = SESSION.try_lock()
        && let Some(session) =
            session.as_mut().filter(|session| !session.is_broken && !session.is_pending)
    {
        session.is_broken = true;
        session.server.finalize();
    }
}
