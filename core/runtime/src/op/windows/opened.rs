//! One of this endpoint's windows.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use spinwire_engine::window::{Action, Memory, Notice, READ, Unopened, Update, Verb, WRITE};
use spinwire_engine::{ANY_SOURCE, Destination, PeerState, Source};

use super::attach::notify;
use super::{Key, Rights};
use crate::driver::Driver;
use crate::error::{Error, ErrorKind, Result};
use crate::key::random;
use crate::message::Rank;
use crate::op::{Idle, Raw};
use crate::progress::{Deadline, Lock};
use crate::sys::SparseFile;

/// Nothing announces a store by a peer or a device, so a sleeper looks this often.
const LOOK_EVERY: Duration = Duration::from_micros(500);

/// Dropping it closes it. It may outlive its endpoint, and is for the threads that may use that.
pub struct Opened {
    lock: Arc<Lock>,
    name: u64,
    rights: Rights,
    /// With all rights, for its owner.
    memory: Memory,
    file: Option<Arc<SparseFile>>,
    /// The endpoint's lock orders the closing itself.
    is_closed: AtomicBool,
}

impl Opened {
    /// # Safety
    /// As for [`Endpoint::open_exposed`](crate::Endpoint::open_exposed).
    pub(crate) unsafe fn expose(
        lock: &Arc<Lock>,
        memory: Destination<'_>,
        rights: Rights,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::open(lock, memory.as_ptr(), memory.len(), rights, None) }
    }

    /// # Safety
    /// Only the threads that may use the endpoint may use the result.
    pub(crate) unsafe fn allocate(lock: &Arc<Lock>, len: usize, rights: Rights) -> Result<Self> {
        let file = allocate_file(len, rights)?;
        // SAFETY: the result keeps the file, and so the mapping.
        unsafe { Self::open(lock, file.memory().start().as_ptr(), len, rights, Some(file)) }
    }

    unsafe fn open(
        lock: &Arc<Lock>,
        start: *mut u8,
        len: usize,
        rights: Rights,
        file: Option<Arc<SparseFile>>,
    ) -> Result<Self> {
        // SAFETY: the callers promise it until the close.
        let [theirs, memory] = [rights.0, READ | WRITE]
            .map(|rights| unsafe { Memory::new(start, len as u64, rights) });
        let name = lock.with(|driver| open_anew(driver, theirs, file.as_ref()))?;
        Ok(Self { lock: lock.clone(), name, rights, memory, file, is_closed: false.into() })
    }

    /// What peers attach it by.
    pub fn key(&self) -> Key {
        Key::new(self.name, self.len(), self.rights)
    }

    /// The first byte's address.
    pub fn start(&self) -> *mut u8 {
        self.memory.start()
    }

    /// The number of bytes.
    #[expect(clippy::len_without_is_empty, reason = "an empty window is like any other")]
    pub fn len(&self) -> usize {
        self.memory.len() as usize
    }

    /// Copies bytes out of it.
    pub fn read(&self, offset: usize, room: Destination<'_>) -> Result<()> {
        let len = room.len();
        self.memory.get(offset as u64, room).map_err(|_| self.out_of_bounds(offset, len))
    }

    /// Copies bytes into it.
    pub fn write(&self, offset: usize, bytes: Source<'_>) -> Result<()> {
        self.memory.put(offset as u64, bytes).map_err(|_| self.out_of_bounds(offset, bytes.len()))
    }

    #[cold]
    fn out_of_bounds(&self, offset: usize, len: usize) -> Error {
        let size = self.len();
        let words =
            format!("{len} bytes at offset {offset} do not lie within the window of {size}");
        Error::new(ErrorKind::InvalidArgument, words)
    }

    /// Makes progress until the word at `offset` is `least` or more, and gives it. It fails once
    /// `source` is gone, unless that is [`ANY_SOURCE`].
    pub fn wait(
        &self,
        source: Rank,
        offset: usize,
        least: u64,
        timeout: Option<Duration>,
        idle: &mut Idle,
    ) -> Result<u64> {
        let load = || self.memory.update(offset as u64, &Update::new(Verb::Load, 8, 0, 0));
        let raw = Raw::new(&self.lock);
        self.lock.with(|driver| {
            let (len, errors) = (self.memory.len(), &mut driver.errors());
            load().map_err(|outcome| errors.misuse(outcome, None, (offset, 8), len))?;
            if source != ANY_SOURCE {
                errors.place_of(source)?;
                _ = driver.engine.connect(&mut driver.router, source);
            }
            Ok(())
        })?;
        let check = |driver: &mut Driver| {
            let is_there = |peer| driver.engine.state_of(peer) != PeerState::Gone;
            let is_gone =
                source != ANY_SOURCE && !driver.engine.peer_id(source).is_some_and(is_there);
            if self.is_closed.load(Relaxed) {
                return Some(Err(Error::new(ErrorKind::Denied, "the window has been closed")));
            }
            match load() {
                Ok(value) if value >= least => Some(Ok(value)),
                _ => is_gone.then(|| Err(driver.errors().loss(source))),
            }
        };
        let deadline = Deadline::new(timeout);
        loop {
            let left = deadline.time_left();
            let slice = left.map_or(LOOK_EVERY, |left| left.min(LOOK_EVERY));
            match self.lock.wait(Some(slice), idle, &|_| {}, check)? {
                Some(result) => return result,
                None if left.is_some_and(|left| left <= LOOK_EVERY) => {
                    return Err(raw.late(timeout, "a signal in its window"));
                }
                None => {}
            }
        }
    }

    /// On return no peer writes its memory, except for allocated memory that is still shared.
    pub fn close(&self) {
        _ = self.lock.with(|driver| {
            if !self.is_closed.swap(true, Relaxed) {
                close(driver, self.name);
            }
            Ok(())
        });
    }

    /// [`close`](Self::close) for allocated memory that stays in use.
    pub fn close_and_keep(&self) -> Result<()> {
        self.close();
        let kept = self.file.iter().try_for_each(|file| file.stop_sharing());
        kept.map_err(|cause| Error::system("copy a window that is still in view", cause))
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.close();
    }
}

pub(crate) fn allocate_file(len: usize, rights: Rights) -> Result<Arc<SparseFile>> {
    let map = || {
        let file = SparseFile::map_for(len.max(1), rights.allows_writing())?;
        file.reserve(len).map(|()| Arc::new(file))
    };
    let file = crate::sys::check_host_memory(len).and_then(|()| map());
    file.map_err(|cause| Error::system(&format!("allocate a window of {len} bytes"), cause))
}

/// Opens the first `len` bytes of a file as a window, and gives its name.
pub(crate) fn share(
    driver: &mut Driver,
    file: &Arc<SparseFile>,
    len: usize,
    rights: Rights,
) -> Result<u64> {
    let (start, len) = (file.memory().start().as_ptr(), len.min(file.memory().len()));
    // SAFETY: the window keeps the file until it is closed.
    open_anew(driver, unsafe { Memory::new(start, len as u64, rights.0) }, Some(file))
}

fn open_anew(driver: &mut Driver, memory: Memory, file: Option<&Arc<SparseFile>>) -> Result<u64> {
    let name = random()?;
    open(driver, name, memory)?;
    if let Some(file) = file {
        driver.router.attachments.shared.entry(name).or_default().file = Some(file.clone());
    }
    Ok(name)
}

pub(super) fn open(driver: &mut Driver, name: u64, memory: Memory) -> Result<()> {
    let limit = driver.engine.config().windows;
    driver.engine.one_sided().open(name, memory).map_err(|why| match why {
        Unopened::NoRoom => Error::new(
            ErrorKind::Limit,
            format!("all {limit} windows are open; close some, or raise the setting `windows`"),
        ),
        Unopened::NameInUse => {
            Error::new(ErrorKind::InvalidArgument, "another window has that name")
        }
    })
}

pub(crate) fn close(driver: &mut Driver, name: u64) {
    driver.engine.one_sided().close(name);
    let Some(shared) = driver.router.attachments.shared.remove(&name) else { return };
    driver.router.for_each_attaching(|carrier| carrier.withdraw(name));
    let mut peers = Vec::from_iter(shared.attachments.iter().map(|attachment| attachment.peer));
    peers.iter().for_each(|&peer| driver.router.attachments.uncount(peer));
    peers.sort_by_key(|peer| peer.0);
    peers.dedup();
    for peer in peers {
        let notice = Notice { topic: Notice::REVOKED, ..Notice::default() };
        notify(
            driver,
            (driver.engine.rank_of(peer), name, None),
            Action::Notice(notice, Destination::EMPTY),
        );
    }
    // The program may compute now, and those who wait for its answers are to hear at once.
    driver.progress();
}
