//! The one connection that a process has to a PMI or PMIx server, which its endpoints share.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use super::detection::Seat;
use super::gathered::{self, AllGather};
use super::{Start, cannot_join};
use crate::error::Result;

pub(super) trait Server: Send {
    fn seat(&self) -> Seat;

    /// [`AllGather::all_gather`], under a key that this process has not used before.
    fn gather(&mut self, key: &str, block: &[u8], deadline: Instant) -> Result<Vec<Vec<u8>>>;

    fn finalize(&mut self);
}

struct Session {
    server: Box<dyn Server>,
    rounds: u64,
    /// A round failed, so this rank may be out of step with the others.
    is_broken: bool,
}

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

/// The process that the session belongs to, or 0. It is read without the lock, which a forked child
/// may find held for ever, and it orders nothing.
static OWNER: AtomicU32 = AtomicU32::new(0);

pub(super) fn join<T>(
    start: Start<T>,
    connect: impl FnOnce(Instant) -> Result<Box<dyn Server>>,
) -> Result<T> {
    if ![0, std::process::id()].contains(&OWNER.load(Relaxed)) {
        return Err(cannot_join(
            "this process was forked from a rank that had joined, and the launcher knows only \
             that one; make a standalone endpoint here",
        ));
    }
    let deadline = start.deadline();
    let mut session = SESSION.lock().unwrap_or_else(PoisonError::into_inner);
    let session = match &mut *session {
        Some(session) => session,
        none => {
            let server = connect(deadline)?;
            OWNER.store(std::process::id(), Relaxed);
            crate::sys::at_exit(finalize);
            none.insert(Session { server, rounds: 0, is_broken: false })
        }
    };
    gathered::join(session.server.seat(), &mut Rounds { session, deadline }, Ok(start))
}

struct Rounds<'a> {
    session: &'a mut Session,
    deadline: Instant,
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
        session.rounds += 1;
        let key = format!("spinwire.{}", session.rounds);
        let blocks = session.server.gather(&key, block, self.deadline);
        session.is_broken = blocks.is_err();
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
        && let Some(session) = session.as_mut().filter(|session| !session.is_broken)
    {
        session.is_broken = true;
        session.server.finalize();
    }
}
