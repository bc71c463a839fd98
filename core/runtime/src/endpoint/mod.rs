//! The endpoint. Each file here adds one part of its API.

mod claim;
mod collectives;
mod eager;
mod future;
mod group;
mod group_messages;
mod loans;
mod messages;
mod peers;
mod registered;
mod remote;
mod request;
mod scope;
mod tasks;
#[cfg(test)]
mod tests;
mod views;
mod window;

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

pub use claim::Claim;
pub use collectives::{InPlace, Input};
pub use group::{AsyncGroup, Group, ScopedGroup};
pub use registered::Registered;
pub use remote::{Ranged, Remote};
pub use request::{RecvBuffer, Request, SendBuffer};
pub use scope::Scope;
use spinwire_engine::Departure;
pub use tasks::AsyncEndpoint;
pub use window::Window;

use crate::driver::{Closing, Driver};
use crate::error::Result;
use crate::launch::{self, Interrupt};
use crate::message::Rank;
use crate::op::Raw;
use crate::op::groups::Joined;
use crate::progress::{Background, Lock};
use crate::settings::{Config, Progress};
use crate::sys::{scheduler, warn};

/// One process's end of all its links.
///
/// It belongs to one thread at a time, and takes no lock. Messages move only during its calls,
/// unless the setting `progress` gives it a thread. A process may have many. To share one, see
/// [`Self::into_shared`] and [`Self::into_async`].
pub struct Endpoint {
    lock: Arc<Lock>,
    /// Only groups, which stay on their threads, reach it.
    world: Arc<Joined>,
    background: Background,
    /// It was made by a destructor that a panic ran, so that panic is not its owner's failure.
    was_made_panicking: bool,
    _not_sync: PhantomData<Cell<()>>,
    rank: Rank,
    size: u32,
}

/// An [`Endpoint`] that threads can share. A thread that waits does not keep others out.
#[derive(Debug)]
pub struct SharedEndpoint(Endpoint);

#[allow(unsafe_code)]
// SAFETY: its lock admits all threads, so every use of the driver takes the mutex.
unsafe impl Sync for SharedEndpoint {}

static_assertions::assert_impl_all!(Endpoint: Send);
static_assertions::assert_not_impl_any!(Endpoint: Sync);

impl Endpoint {
    /// Joins the job that started this process. With no launcher it is a job of one.
    pub fn init() -> Result<Self> {
        Self::with_config(&Config::new())
    }

    /// [`init`](Self::init), with settings.
    pub fn with_config(config: &Config) -> Result<Self> {
        Self::open(|| launch::join(config.resolve()?, Driver::start, None))
    }

    /// [`with_config`](Self::with_config) that can be stopped while it waits for other ranks. It then
    /// fails as cancelled, and can be called again.
    #[doc(hidden)]
    pub fn interruptibly(config: &Config, interrupt: Interrupt) -> Result<Self> {
        Self::open(|| launch::join(config.resolve()?, Driver::start, Some(interrupt)))
    }

    /// A job of one, even under a launcher. It gains peers by [`connect`](Self::connect).
    pub fn standalone(config: &Config) -> Result<Self> {
        Self::open(|| Driver::start(config.resolve()?, None))
    }

    /// Makes a job of `size` processes that can already talk, as those of an MPI or
    /// `torch.distributed` program can. No launcher is consulted. Every rank must call it.
    ///
    /// `all_gather(own, all)` must fill `all` with every rank's `own`, in the order of the ranks.
    /// All are equally long, and they carry the job's key. It is called a few times, equally often
    /// on each rank, and only before this returns. If one rank cannot start, all get an error.
    ///
    /// ```
    /// # use spinwire::{Config, Endpoint};
    /// let ep = Endpoint::from_all_gather(&Config::new(), 0, 1, |own, all| {
    ///     all.copy_from_slice(own); // With MPI, this is `MPI_Allgather` of bytes.
    ///     Ok::<(), String>(())
    /// })?;
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn from_all_gather<E: fmt::Display>(
        config: &Config,
        rank: Rank,
        size: u32,
        all_gather: impl FnMut(&[u8], &mut [u8]) -> Result<(), E>,
    ) -> Result<Self> {
        Self::open(|| launch::join_by(config, rank, size, all_gather, Driver::start))
    }

    fn open(start: impl FnOnce() -> Result<Driver>) -> Result<Self> {
        // This is quick only before a launcher's library has started a thread.
        scheduler::accept_remote_fences();
        let driver = start()?;
        let spinwire_engine::Config { rank, size, .. } = *driver.engine.config();
        let progress = driver.connector.settings.progress;
        let lock = Arc::new(Lock::new(driver)?);
        let endpoint = Self {
            world: Arc::new(Joined::world(&lock, rank, size)),
            lock,
            background: Background::default(),
            was_made_panicking: std::thread::panicking(),
            _not_sync: PhantomData,
            rank,
            size,
        };
        endpoint.link_early()?;
        if progress == Progress::Background {
            endpoint.lock.admit_threads(false);
            endpoint
                .background
                .start(&endpoint.lock, false)
                .inspect_err(|_| _ = endpoint.abort())?;
        }
        Ok(endpoint)
    }

    /// Makes it safe to use from many threads, at the price of a lock in each call.
    pub fn into_shared(self) -> SharedEndpoint {
        self.lock.admit_threads(true);
        SharedEndpoint(self)
    }

    /// This endpoint's rank in its job.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of ranks in its job.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Ends every link and frees the endpoint's memory, as dropping does. Later calls, and those that
    /// other threads are in, fail as [`Closed`](crate::ErrorKind::Closed).
    ///
    /// Sends that have completed still arrive. Over a network it waits until each peer's host has
    /// them, which may take until that peer makes a call. If the setting `close_timeout` cuts that
    /// short, it prints one line. During a panic it is [`abort`](Self::abort).
    pub fn close(&self) {
        let is_failing = std::thread::panicking() && !self.was_made_panicking;
        self.end(is_failing).unwrap_or_else(|error| warn(error.message()));
    }

    /// [`close`](Self::close) that prints nothing. An error names the peers that may lack completed
    /// sends, and how much. The endpoint is closed all the same.
    pub fn try_close(&self) -> Result<()> {
        self.end(false)
    }

    /// [`try_close`](Self::try_close) for a program that has failed: peers get the completed sends,
    /// and then see a loss, as if it had been killed. The process goes on.
    pub fn abort(&self) -> Result<()> {
        self.end(true)
    }

    fn end(&self, aborts: bool) -> Result<()> {
        let Some(mut closing) = self.begin_close(aborts) else { return Ok(()) };
        closing.wait(None);
        closing.finish()
    }

    /// The part of closing, or of aborting, that does not wait. `None` if it has been done.
    #[doc(hidden)]
    pub fn begin_close(&self, aborts: bool) -> Option<Closing> {
        let how = if aborts { Departure::Lost } else { Departure::Closed };
        let driver = self.lock.close(|driver| driver.shut_down(how))?;
        self.background.join();
        Some(Closing::new(driver))
    }

    /// Whether it is neither closed nor inherited.
    #[doc(hidden)]
    pub fn is_open(&self) -> bool {
        self.lock.with(|_| Ok(())).is_ok()
    }

    /// A descriptor for `epoll` or `poll`. After [`arm`](Self::arm) has said `true`, it becomes
    /// readable when there is progress to make.
    pub fn fd(&self) -> Result<BorrowedFd<'_>> {
        self.lock.outer_descriptor()
    }

    /// Says whether it is safe to sleep on [`fd`](Self::fd). Call it last before each sleep, having
    /// found no result. If it says `false`, it has made progress: look for results again.
    pub fn arm(&self) -> Result<bool> {
        self.lock.arm(|_| true)
    }

    /// The API for spinwire's own bindings. It may change in any version.
    #[doc(hidden)]
    #[inline(always)]
    pub fn raw(&self) -> Raw<'_> {
        Raw::new(&self.lock)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.lock.is_inherited() {
            // The driver and the thread are the parent's.
            std::mem::forget((self.lock.clone(), std::mem::take(&mut self.background)));
        }
        self.close();
    }
}

impl Deref for SharedEndpoint {
    type Target = Endpoint;

    #[inline(always)]
    fn deref(&self) -> &Endpoint {
        &self.0
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoint(rank {} of {})", self.rank, self.size)
    }
}
