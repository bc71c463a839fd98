//! The endpoint. Each file here adds one part of its API.

mod buffer;
mod claim;
mod gate;
mod grace;
mod loans;
mod messages;
mod peers;
mod polling;
pub mod raw;
mod registered;
mod request;
mod scope;
mod stepwise;
#[cfg(test)]
mod tests;
mod wait;

use std::fmt;
use std::ops::Deref;
use std::os::fd::BorrowedFd;

pub use buffer::{RecvBuffer, SendBuffer};
pub use claim::Claim;
use gate::Gate;
use raw::Raw;
pub use registered::Registered;
pub use request::{Refused, Request};
pub use scope::Scope;
use spinwire_engine::Departure;

use crate::driver::Driver;
use crate::error::Result;
use crate::launch::Interrupt;
use crate::message::Rank;
use crate::settings::Config;

/// One process's end of all its links.
///
/// It belongs to one thread at a time, takes no lock and starts no thread: messages move only
/// during its calls. A process may have many. To share one, see [`Self::into_shared`].
pub struct Endpoint {
    gate: Gate,
    rank: Rank,
    size: u32,
}

/// An [`Endpoint`] that threads can share. A thread that waits does not keep others out.
#[derive(Debug)]
pub struct SharedEndpoint(Endpoint);

// SAFETY: its gate has been shared, so every use of the driver takes the lock.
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
        Self::around(Driver::join(config.resolve()?, None)?)?.linked_early()
    }

    /// [`with_config`](Self::with_config) that can be stopped while it waits for other ranks. It then
    /// fails as cancelled, and can be called again.
    #[doc(hidden)]
    pub fn interruptibly(config: &Config, interrupt: Interrupt) -> Result<Self> {
        Self::around(Driver::join(config.resolve()?, Some(interrupt))?)?.linked_early()
    }

    /// A job of one, even under a launcher. It gains peers by [`connect`](Self::connect).
    pub fn standalone(config: &Config) -> Result<Self> {
        Self::around(Driver::standalone(config.resolve()?)?)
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
        crate::sys::scheduler::accept_remote_fences();
        crate::launch::join_by(config, rank, size, all_gather, |settings, launcher| {
            Self::around(Driver::start_with(settings, launcher)?)
        })?
        .linked_early()
    }

    pub(crate) fn around(driver: Driver) -> Result<Self> {
        let spinwire_engine::Config { rank, size, .. } = *driver.engine.config();
        Ok(Self { gate: Gate::new(driver)?, rank, size })
    }

    /// Makes it safe to use from many threads, at the price of a lock in each call.
    pub fn into_shared(mut self) -> SharedEndpoint {
        self.gate.share();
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
        self.gate.close_or_warn();
    }

    /// [`close`](Self::close) that prints nothing. An error names the peers that may lack completed
    /// sends, and how much. The endpoint is closed all the same.
    pub fn try_close(&self) -> Result<()> {
        self.gate.close(Departure::Closed)
    }

    /// [`try_close`](Self::try_close) for a program that has failed: peers get the completed sends,
    /// and then see a loss, as if it had been killed. The process goes on.
    pub fn abort(&self) -> Result<()> {
        self.gate.close(Departure::Lost)
    }

    /// A descriptor for `epoll` or `poll`. After [`arm`](Self::arm) has said `true`, it becomes
    /// readable when there is progress to make.
    pub fn fd(&self) -> Result<BorrowedFd<'_>> {
        self.gate.outer_descriptor()
    }

    /// Says whether it is safe to sleep on [`fd`](Self::fd). Call it last before each sleep, having
    /// found no result. If it says `false`, it has made progress: look for results again.
    pub fn arm(&self) -> Result<bool> {
        Ok(self.gate.enter()?.arm())
    }

    /// The API for spinwire's own bindings. It may change in any version.
    #[doc(hidden)]
    #[inline(always)]
    pub fn raw(&self) -> Raw<'_> {
        Raw(&self.gate)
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
