//! The one way to an endpoint's driver: free for a single owner, locked if it is shared, and shut
//! after `close` or `fork`.

use std::cell::UnsafeCell;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};
use std::time::Duration;

use spinwire_engine::Departure;

use crate::driver::{Closing, Driver};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Alarm, Poller, Token, await_readable, fork_generation, warn};

/// No process has this fork generation.
const NEVER: u64 = u64::MAX;

pub(super) struct Gate {
    /// The fork generation that may enter with no further check.
    open_to: AtomicU64,
    driver: UnsafeCell<ManuallyDrop<Driver>>,
    generation: u64,
    /// Written only with access to the driver, so the lock orders it.
    is_closed: AtomicBool,
    is_shared: bool,
    /// It was made by a destructor that a panic ran, so that panic is not its owner's failure.
    was_made_panicking: bool,
    lock: Mutex<Sleepers>,
    /// Threads that are blocked on the lock. A thread that spins steps aside for them.
    contenders: AtomicU32,
    /// One waiting thread sleeps on the descriptors and this. The others sleep on `leader_woke`.
    leader_alarm: Alarm,
    leader_woke: Condvar,
    outer: OnceLock<Outer>,
}

/// The descriptor for the user's own event loop.
struct Outer {
    poller: Poller,
    alarm: Alarm,
}

#[derive(Default)]
struct Sleepers {
    has_leader: bool,
    is_leader_alarmed: bool,
    is_outer_armed: bool,
    /// The holder of the lock may have changed what the sleepers wait for.
    has_news: bool,
}

/// The right to use the driver.
pub(super) struct Access<'a> {
    gate: &'a Gate,
    /// `None` if the endpoint is not shared.
    lock: ManuallyDrop<Option<MutexGuard<'a, Sleepers>>>,
}

impl Gate {
    pub fn new(driver: Driver) -> Result<Self> {
        Ok(Self {
            leader_alarm: Alarm::new().map_err(|cause| Error::system("open an endpoint", cause))?,
            open_to: AtomicU64::new(fork_generation()),
            driver: UnsafeCell::new(ManuallyDrop::new(driver)),
            generation: fork_generation(),
            is_closed: AtomicBool::new(false),
            is_shared: false,
            was_made_panicking: std::thread::panicking(),
            lock: Mutex::default(),
            contenders: AtomicU32::new(0),
            leader_woke: Condvar::new(),
            outer: OnceLock::new(),
        })
    }

    /// From now on every access takes the lock.
    pub fn share(&mut self) {
        (self.is_shared, self.open_to) = (true, AtomicU64::new(NEVER));
    }

    /// Runs `shortcut` if the gate is simply open, which needs no [`Access`]. The rule for
    /// [`enter`](Self::enter) holds here too.
    #[inline(always)]
    pub fn if_open<T>(&self, shortcut: impl FnOnce(&mut Driver) -> Option<T>) -> Option<T> {
        if self.open_to.load(Relaxed) != fork_generation() {
            return None;
        }
        // SAFETY: the gate is neither closed nor shared, so the driver is alive and has one thread.
        shortcut(unsafe { &mut *self.driver.get() })
    }

    /// No code that holds an access may call this, or call the user's code, which could.
    #[inline(always)]
    pub fn enter(&self) -> Result<Access<'_>, ErrorKind> {
        let lock = match self.open_to.load(Relaxed) == fork_generation() {
            true => None,
            false => Some(self.enter_slowly()?),
        };
        Ok(Access { gate: self, lock: ManuallyDrop::new(lock) })
    }

    /// [`enter`](Self::enter) for a call that takes or gives back a buffer. If it panics, nobody
    /// knows whether the engine has the buffer, so the endpoint is closed before its owner hears.
    #[inline(always)]
    pub fn with_buffer<T>(&self, call: impl FnOnce(&mut Access<'_>) -> Result<T>) -> Result<T> {
        struct Unwinding<'a>(&'a Gate);
        impl Drop for Unwinding<'_> {
            fn drop(&mut self) {
                // Polling would probably meet the same bug again, and so abort.
                self.0.close_by(|driver| driver.end_links(Departure::Lost));
            }
        }
        let unwinding = Unwinding(self);
        let result = match self.enter() {
            Ok(mut access) => call(&mut access),
            Err(kind) => Err(kind.into()),
        };
        std::mem::forget(unwinding);
        result
    }

    #[inline(never)]
    fn enter_slowly(&self) -> Result<MutexGuard<'_, Sleepers>, ErrorKind> {
        if self.generation != fork_generation() {
            return Err(ErrorKind::Forked);
        }
        let mut sleepers = self.take_lock();
        sleepers.has_news = true;
        if self.is_closed.load(Relaxed) { Err(ErrorKind::Closed) } else { Ok(sleepers) }
    }

    fn take_lock(&self) -> MutexGuard<'_, Sleepers> {
        match self.lock.try_lock() {
            Ok(sleepers) => sleepers,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                self.contenders.fetch_add(1, Relaxed);
                let sleepers = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
                self.contenders.fetch_sub(1, Relaxed);
                sleepers
            }
        }
    }

    fn spread_news(&self, sleepers: &mut Sleepers) {
        if !std::mem::take(&mut sleepers.has_news) {
            return;
        }
        if sleepers.has_leader && !std::mem::replace(&mut sleepers.is_leader_alarmed, true) {
            self.leader_alarm.raise();
        }
        if std::mem::take(&mut sleepers.is_outer_armed) {
            self.outer.get().inspect(|outer| outer.alarm.raise());
        }
    }

    #[inline(never)]
    fn unlock(&self, mut sleepers: MutexGuard<'_, Sleepers>) {
        self.spread_news(&mut sleepers);
    }

    /// Ends every link, unless that has been done. Threads that are waiting get [`ErrorKind::Closed`].
    pub fn begin_close(&self, how: Departure) -> Option<Closing> {
        self.close_by(|driver| driver.shut_down(how)).map(Closing::new)
    }

    /// The same, and then delivers the completed sends.
    pub fn close(&self, how: Departure) -> Result<()> {
        let Some(mut closing) = self.begin_close(how) else { return Ok(()) };
        closing.wait(None);
        closing.finish()
    }

    /// [`close`](Self::close) for a caller that can return no error. It is a loss to the peers if
    /// a panic is the reason.
    pub fn close_or_warn(&self) {
        let is_failing = std::thread::panicking() && !self.was_made_panicking;
        if let Err(error) = self.close(if is_failing { Departure::Lost } else { Departure::Closed })
        {
            warn(error.message());
        }
    }

    #[cold]
    fn close_by(&self, end_links: impl FnOnce(&mut Driver)) -> Option<Driver> {
        let mut access = self.enter().ok()?;
        end_links(&mut access);
        self.is_closed.store(true, Relaxed);
        self.open_to.store(NEVER, Relaxed);
        self.outer.get().inspect(|outer| outer.alarm.raise());
        while let Some(mut sleepers) = access.lock.take_if(|sleepers| sleepers.has_leader) {
            self.spread_news(&mut sleepers);
            *access.lock =
                Some(self.leader_woke.wait(sleepers).unwrap_or_else(PoisonError::into_inner));
        }
        // SAFETY: we hold the only access, and every later or resumed one finds `is_closed`.
        Some(unsafe { ManuallyDrop::take(&mut *self.driver.get()) })
    }

    pub fn outer_descriptor(&self) -> Result<BorrowedFd<'_>> {
        let access = self.enter()?;
        let open = || -> io::Result<_> {
            let outer = Outer { poller: Poller::new()?, alarm: Alarm::new()? };
            outer.poller.watch(&*access.poller, Token::Timer)?;
            outer.poller.watch(&outer.alarm, Token::Timer).map(|()| outer)
        };
        let outer = match self.outer.get() {
            Some(outer) => outer,
            None => {
                let outer = open().map_err(|cause| Error::system("open a descriptor", cause))?;
                self.outer.get_or_init(|| outer)
            }
        };
        Ok(outer.poller.as_fd())
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // In a forked child this does nothing, and the driver is leaked: it is the parent's.
        self.close_or_warn();
    }
}

impl Access<'_> {
    /// Has sleeping threads look again, once we let go of the lock.
    #[inline(always)]
    pub fn note_news(&mut self) {
        if let Some(sleepers) = &mut *self.lock {
            sleepers.has_news = true;
        }
    }

    /// Lets other threads in while `pause` runs. After an `Err` the driver must not be used.
    pub fn step_aside<T>(&mut self, pause: impl FnOnce() -> T) -> Result<T, ErrorKind> {
        let Some(sleepers) = self.lock.take() else { return Ok(pause()) };
        self.gate.unlock(sleepers);
        let result = pause();
        // The lock is not fair, and would be ours again before a contender had woken.
        for _ in (0..64).take_while(|_| self.gate.contenders.load(Relaxed) > 0) {
            std::thread::yield_now();
        }
        *self.lock = Some(self.gate.take_lock());
        self.check_open().map(|()| result)
    }

    /// Whether another thread is waiting for the lock, or for our news.
    pub fn is_awaited(&self) -> bool {
        self.lock.as_ref().is_some_and(|sleepers| {
            (sleepers.has_news && (sleepers.has_leader || sleepers.is_outer_armed))
                || self.gate.contenders.load(Relaxed) > 0
        })
    }

    /// Sleeps until something may have changed. After an `Err` the driver must not be used.
    /// It says whether there was work, instead of a sleep or after it.
    pub fn sleep(&mut self, limit: Option<Duration>) -> Result<bool, ErrorKind> {
        let gate = self.gate;
        if let Some(mut sleepers) = self.lock.take_if(|sleepers| sleepers.has_leader) {
            gate.spread_news(&mut sleepers);
            let woken = gate.leader_woke.wait_timeout(sleepers, limit.unwrap_or(Duration::MAX));
            *self.lock = Some(woken.unwrap_or_else(PoisonError::into_inner).0);
            return self.check_open().map(|()| false);
        }
        if !self.prepare_to_sleep() {
            return Ok(true);
        }
        let poller = self.poller.clone();
        if let Some(mut sleepers) = self.lock.take() {
            gate.spread_news(&mut sleepers);
            sleepers.has_leader = true;
        }
        await_readable([poller.as_fd(), gate.leader_alarm.as_fd()], limit);
        if gate.is_shared {
            let sleepers = self.lock.insert(gate.take_lock());
            sleepers.has_leader = false;
            if std::mem::take(&mut sleepers.is_leader_alarmed) {
                gate.leader_alarm.clear();
            }
            gate.leader_woke.notify_all();
        }
        self.check_open().map(|()| self.poll_sockets())
    }

    /// Prepares for the user to sleep on the outer descriptor, and says whether they may.
    pub fn arm(&mut self) -> bool {
        self.gate.outer.get().inspect(|outer| _ = outer.alarm.clear());
        let may_sleep = self.prepare_to_sleep();
        if let Some(sleepers) = &mut *self.lock {
            (sleepers.has_news, sleepers.is_outer_armed) = (!may_sleep, may_sleep);
        }
        may_sleep
    }

    fn check_open(&self) -> Result<(), ErrorKind> {
        if self.gate.is_closed.load(Relaxed) { Err(ErrorKind::Closed) } else { Ok(()) }
    }
}

impl Deref for Access<'_> {
    type Target = Driver;

    #[inline(always)]
    fn deref(&self) -> &Driver {
        // SAFETY: as in `deref_mut`.
        unsafe { &*self.gate.driver.get() }
    }
}

impl DerefMut for Access<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Driver {
        // SAFETY: the driver is alive, and this is the only access: an unshared gate has one
        // thread, which never enters twice, and a shared gate's access holds the lock.
        unsafe { &mut *self.gate.driver.get() }
    }
}

impl Drop for Access<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(sleepers) = self.lock.take() {
            self.gate.unlock(sleepers);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use spinwire_engine::PeerId;

    use crate::{ANY_SOURCE, Config, Endpoint, ErrorKind, FOREVER};

    #[test]
    fn a_receive_that_panics_leaves_its_buffer_alone() {
        // A shared endpoint takes no shortcut, so the receive is posted before the bug strikes.
        let ep = Endpoint::standalone(&Config::new()).unwrap().into_shared();
        let mut driver = ep.gate.enter().unwrap();
        driver.router.wanted.push(PeerId(u32::MAX));
        driver.router.sockets_polled_at = 0;
        drop(driver);

        let mut buffer = [0u8];
        let receive = || ep.recv(ANY_SOURCE, 1, &mut buffer, FOREVER);
        assert!(catch_unwind(AssertUnwindSafe(receive)).is_err());
        let sent = ep.ssend(0, 1, &[7u8], FOREVER).map_err(|error| error.kind());
        assert_eq!((sent, std::hint::black_box(&mut buffer)[0]), (Err(ErrorKind::Closed), 0));
    }
}
