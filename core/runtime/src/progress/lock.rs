//! The one way to an endpoint's driver: free for a single owner, a mutex if it is shared, and shut
//! after `close` or `fork`.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, TryLockError};
use std::task::Waker;
use std::time::Duration;

use super::bias::Bias;
use super::sleepers::{Signals, Sleepers};
use crate::driver::Driver;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{fork_generation, scheduler};

/// No process has this fork generation.
pub(super) const NEVER: u64 = u64::MAX;

/// Its atomics are hints, or change only where no other thread can look, so all are relaxed.
pub(crate) struct Lock {
    /// The fork generation that may enter with no further check.
    open_to: AtomicU64,
    driver: UnsafeCell<ManuallyDrop<Driver>>,
    bias: Bias,
    generation: u64,
    state: Mutex<State>,
    /// Threads that are blocked on the mutex. A thread that spins steps aside for them.
    contenders: AtomicU32,
    has_garbage: AtomicBool,
    pub(super) signals: Signals,
}

// SAFETY: only a guard reaches the driver. It holds the mutex, or else belongs to the one owner of
// an endpoint that is not `Sync`; the background thread then revokes the bias before it enters.
unsafe impl Sync for Lock {}

#[derive(Default)]
pub(super) struct State {
    is_closed: bool,
    /// It has one owner and a background thread.
    is_biased: bool,
    is_background_inside: bool,
    pub sleepers: Sleepers,
}

/// The right to use the driver.
pub(super) struct Guard<'a> {
    pub lock: &'a Lock,
    hold: ManuallyDrop<Hold<'a>>,
}

enum Hold<'a> {
    Sole,
    Biased,
    Mutex { state: MutexGuard<'a, State>, is_background: bool },
}

/// How a fast path has entered among threads.
struct FastEntry<'a> {
    guard: Guard<'a>,
    polled_at: u64,
}

/// Leaves when it is dropped, if it has an entry.
struct FastExit<'e, 'a> {
    entry: Option<&'e mut MaybeUninit<FastEntry<'a>>>,
    polls: bool,
}

impl Drop for FastExit<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn leave(entry: &mut FastEntry<'_>, polls: bool) {
            let FastEntry { guard, polled_at: before } = entry;
            if let Hold::Mutex { .. } = *guard.hold {
                guard.polling_calls += u64::from(polls);
                if polls || guard.router.sockets_polled_at() != *before || *before == 0 {
                    guard.note_news();
                }
            }
            // SAFETY: its one owner is being dropped, and never looks at it again.
            unsafe { std::ptr::drop_in_place(entry) };
        }
        if let Some(entry) = &mut self.entry {
            // SAFETY: `Lock::fast` gives it only an entry that has been filled.
            leave(unsafe { entry.assume_init_mut() }, self.polls);
        }
    }
}

/// Closes the endpoint if it is dropped, which only a panic does. Nobody then knows which buffers
/// the engine has, so their owners must not hear of the panic before.
pub(super) struct CloseOnPanic<'a>(pub &'a Lock);

impl Drop for CloseOnPanic<'_> {
    fn drop(&mut self) {
        // The engine's state may be broken, so only the transports are asked.
        self.0.close(|driver| driver.router.cut_all());
    }
}

impl Lock {
    pub fn new(driver: Driver) -> Result<Self> {
        Ok(Self {
            signals: Signals::new().map_err(|cause| Error::system("open an endpoint", cause))?,
            open_to: AtomicU64::new(fork_generation()),
            driver: UnsafeCell::new(ManuallyDrop::new(driver)),
            bias: Bias::new(),
            generation: fork_generation(),
            state: Mutex::new(State { sleepers: Sleepers::new(), ..State::default() }),
            contenders: AtomicU32::new(0),
            has_garbage: AtomicBool::new(false),
        })
    }

    /// Lets in other threads than the owner, who must be the caller: all of them, or only a
    /// background thread.
    pub fn admit_threads(&self, all: bool) {
        if self.is_inherited() {
            return;
        }
        let is_sole = self.open_to.swap(NEVER, Relaxed) != NEVER;
        let mut state = self.take_mutex();
        state.is_biased = !all && is_sole && scheduler::accept_own_fences();
        self.bias.set(false);
    }

    pub fn is_inherited(&self) -> bool {
        self.generation != fork_generation()
    }

    /// Counts the program's calls, if other threads are admitted.
    pub(super) fn calls(&self) -> u64 {
        self.bias.calls()
    }

    /// Runs `call` with the driver. That must not enter again, or run the program's code, which could.
    #[inline(always)]
    pub fn with<T>(&self, call: impl FnOnce(&mut Driver) -> Result<T>) -> Result<T> {
        let on_panic = CloseOnPanic(self);
        let result = match self.enter() {
            Ok(mut guard) => call(&mut guard),
            Err(kind) => Err(kind.into()),
        };
        std::mem::forget(on_panic);
        result
    }

    /// [`with`](Self::with) for a fast path, if that needs no guard at all.
    #[inline(always)]
    pub fn if_sole<T>(&self, call: impl FnOnce(&mut Driver) -> Option<T>) -> Option<T> {
        if self.open_to.load(Relaxed) != fork_generation() {
            return None;
        }
        // SAFETY: the endpoint is open, so the driver is alive, and no other thread is admitted.
        call(unsafe { &mut *self.driver.get() })
    }

    /// [`with`](Self::with) for a fast path. Unless it `polls`, it wakes no sleeper without need.
    #[inline(always)]
    pub fn fast<T>(&self, polls: bool, call: impl FnOnce(&mut Driver) -> Option<T>) -> Option<T> {
        // A sole owner makes no guard, since even an idle one costs moves of its bytes.
        let mut entry = MaybeUninit::uninit();
        let is_sole = self.open_to.load(Relaxed) == fork_generation();
        if !is_sole && !self.enter_for_fast(&mut entry) {
            return None;
        }
        let on_panic = CloseOnPanic(self);
        let exit = FastExit { entry: (!is_sole).then_some(&mut entry), polls };
        // SAFETY: the endpoint is open, and either no other thread is admitted or we have a guard.
        let result = call(unsafe { &mut *self.driver.get() });
        drop(exit);
        std::mem::forget(on_panic);
        result
    }

    /// Says whether it has filled `entry`.
    #[inline(never)]
    fn enter_for_fast<'a>(&'a self, entry: &mut MaybeUninit<FastEntry<'a>>) -> bool {
        let hold = if self.bias.try_enter() { Ok(Hold::Biased) } else { self.enter_by_mutex() };
        let Ok(hold) = hold else { return false };
        let guard = Guard { lock: self, hold: ManuallyDrop::new(hold) };
        entry.write(FastEntry { polled_at: guard.router.sockets_polled_at(), guard });
        true
    }

    #[inline(always)]
    pub(super) fn enter(&self) -> Result<Guard<'_>, ErrorKind> {
        let hold = match self.open_to.load(Relaxed) == fork_generation() {
            true => Hold::Sole,
            false => self.enter_among_threads()?,
        };
        Ok(Guard { lock: self, hold: ManuallyDrop::new(hold) })
    }

    #[inline(never)]
    fn enter_among_threads(&self) -> Result<Hold<'_>, ErrorKind> {
        if self.bias.try_enter() {
            return Ok(Hold::Biased);
        }
        let mut hold = self.enter_by_mutex()?;
        if let Hold::Mutex { state, .. } = &mut hold {
            state.sleepers.note_news();
        }
        Ok(hold)
    }

    #[inline(never)]
    fn enter_by_mutex(&self) -> Result<Hold<'_>, ErrorKind> {
        if self.is_inherited() {
            return Err(ErrorKind::Forked);
        }
        let state = self.take_mutex();
        self.bias.count_call();
        Hold::if_open(state, false)
    }

    /// `None` if the owner is inside.
    pub(super) fn enter_as_background(&self) -> Result<Option<Guard<'_>>, ErrorKind> {
        let mut state = self.take_mutex();
        if !state.is_closed && !self.bias.revoke() {
            return Ok(None);
        }
        state.is_background_inside = true;
        Ok(Some(Guard { lock: self, hold: ManuallyDrop::new(Hold::if_open(state, true)?) }))
    }

    fn take_mutex(&self) -> MutexGuard<'_, State> {
        match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                self.contenders.fetch_add(1, Relaxed);
                let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
                self.contenders.fetch_sub(1, Relaxed);
                state
            }
        }
    }

    /// Drops the buffers of detached operations that have ended.
    #[inline(always)]
    pub fn drop_garbage(&self) {
        if self.has_garbage.load(Relaxed) {
            drop(self.with(|driver| Ok(std::mem::take(&mut driver.detached.garbage))));
        }
    }

    /// Takes the driver out after `end_links`, unless that has been done. Every call that is waiting,
    /// and every later one, gets [`ErrorKind::Closed`].
    #[cold]
    pub fn close(&self, end_links: impl FnOnce(&mut Driver)) -> Option<Driver> {
        let mut guard = self.enter().ok()?.with_mutex();
        end_links(&mut guard);
        let Hold::Mutex { mut state, .. } = guard.into_hold() else { unreachable!("it has one") };
        state.is_closed = true;
        self.open_to.store(NEVER, Relaxed);
        self.has_garbage.store(false, Relaxed);
        // SAFETY: ours was the only guard, and whoever takes the mutex next finds `is_closed`.
        let mut driver = unsafe { ManuallyDrop::take(&mut *self.driver.get()) };
        state.sleepers.wake_all(&self.signals);
        drop(state);
        driver.listeners.wake_all_tasks();
        driver.listeners.woken.tasks.drain(..).for_each(Waker::wake);
        Some(driver)
    }

    pub fn outer_descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.with(|driver| self.signals.outer_descriptor(&driver.poller))
    }

    /// Prepares for the program to sleep on the outer descriptor, and says whether it may. No other
    /// thread can come between that and `check`, which says whether it wants to.
    pub fn arm(&self, mut check: impl FnMut(&mut Driver) -> bool) -> Result<bool> {
        let on_panic = CloseOnPanic(self);
        let may_sleep = self.enter().map(|guard| {
            let mut guard = guard.without_bias();
            self.signals.clear_outer_alarm();
            let may_sleep = check(&mut guard) && guard.prepare_to_sleep() && check(&mut guard);
            guard.sleepers().map_or(may_sleep, |sleepers| sleepers.arm_outer(may_sleep))
        });
        std::mem::forget(on_panic);
        Ok(may_sleep?)
    }
}

impl<'a> Hold<'a> {
    fn if_open(state: MutexGuard<'a, State>, is_background: bool) -> Result<Self, ErrorKind> {
        if state.is_closed {
            Err(ErrorKind::Closed)
        } else {
            Ok(Self::Mutex { state, is_background })
        }
    }
}

/// The methods that let go of the mutex take the guard, since the endpoint may be closed meanwhile.
impl<'a> Guard<'a> {
    /// `None` unless it holds the mutex.
    #[inline(always)]
    pub fn sleepers(&mut self) -> Option<&mut Sleepers> {
        let Hold::Mutex { state, .. } = &mut *self.hold else { return None };
        Some(&mut state.sleepers)
    }

    pub fn is_background(&self) -> bool {
        matches!(*self.hold, Hold::Mutex { is_background: true, .. })
    }

    /// Has whoever sleeps on the descriptors look again, once we let go of the mutex.
    #[inline(always)]
    pub fn note_news(&mut self) {
        if let Hold::Mutex { state, .. } = &mut *self.hold {
            state.sleepers.note_news();
        }
    }

    /// Whether another thread is waiting for the mutex, or for our news.
    pub fn is_awaited(&mut self) -> bool {
        self.sleepers().is_some_and(|sleepers| sleepers.awaits_news())
            || self.lock.contenders.load(Relaxed) > 0
    }

    /// Trades the bias, if it came in by that, for the mutex.
    pub fn without_bias(self) -> Self {
        if matches!(*self.hold, Hold::Biased) { self.with_mutex() } else { self }
    }

    fn with_mutex(mut self) -> Self {
        if !matches!(*self.hold, Hold::Mutex { .. }) {
            // The background thread lets go of the mutex as soon as it finds us inside.
            let state = self.lock.take_mutex();
            if matches!(*self.hold, Hold::Biased) {
                self.lock.bias.set(false);
                self.lock.bias.leave();
            }
            *self.hold = Hold::Mutex { state, is_background: false };
        }
        self
    }

    fn into_hold(self) -> Hold<'a> {
        std::mem::replace(&mut *ManuallyDrop::new(self).hold, Hold::Sole)
    }

    /// Tells the threads whose events have happened.
    pub fn wake_threads(&mut self) {
        let lock = self.lock;
        self.listeners.woken.threads.drain(..).for_each(|number| lock.signals.wake(number));
        lock.has_garbage.store(!self.detached.garbage.is_empty(), Relaxed);
        let has_words = !self.listeners.woken.words.is_empty();
        let Some(sleepers) = self.sleepers() else { return };
        sleepers.spread_news(&lock.signals);
        if has_words {
            sleepers.wake_event_loop(&lock.signals);
        }
    }

    /// Lets other threads in while `pause` runs, and wakes the tasks whose events have happened.
    pub fn step_aside(mut self, pause: impl FnOnce()) -> Result<Self, ErrorKind> {
        if self.sleepers().is_none() {
            pause();
            return Ok(self);
        }
        let (lock, is_background) = (self.lock, self.is_background());
        self.wake_threads();
        let tasks = self.take_tasks();
        drop(self.into_hold());
        tasks.into_iter().for_each(Waker::wake);
        pause();
        // The mutex is not fair, and would be ours again before a contender had woken.
        for _ in (0..64).take_while(|_| lock.contenders.load(Relaxed) > 0) {
            std::thread::yield_now();
        }
        let hold = Hold::if_open(lock.take_mutex(), is_background)?;
        Ok(Self { lock, hold: ManuallyDrop::new(hold) })
    }

    /// Sleeps on a condition variable. It must hold the mutex.
    pub fn sleep_on(mut self, signal: &Condvar, limit: Duration) -> Result<Self, ErrorKind> {
        let lock = self.lock;
        self.wake_threads();
        let Hold::Mutex { state, is_background } = self.into_hold() else {
            unreachable!("only threads that share the mutex sleep here")
        };
        let (state, _) = signal.wait_timeout(state, limit).unwrap_or_else(PoisonError::into_inner);
        Ok(Self { lock, hold: ManuallyDrop::new(Hold::if_open(state, is_background)?) })
    }

    /// A few tasks fit without allocating. More come only in bursts.
    fn take_tasks(&mut self) -> impl Iterator<Item = Waker> + use<> {
        let tasks = &mut self.listeners.woken.tasks;
        let few: heapless::Vec<_, 8> = tasks.drain(..tasks.len().min(8)).collect();
        let many = if tasks.is_empty() { Vec::new() } else { std::mem::take(tasks) };
        few.into_iter().chain(many)
    }

    #[inline(never)]
    fn unlock(&mut self) {
        if self.dispatch() {
            self.note_news();
        }
        self.wake_threads();
        let tasks = (!self.listeners.woken.tasks.is_empty()).then(|| self.take_tasks());
        if let Hold::Mutex { state, is_background } = &mut *self.hold {
            state.is_background_inside &= !*is_background;
            if state.is_biased && !*is_background && !state.is_background_inside {
                self.lock.bias.set(true);
            }
        }
        drop(std::mem::replace(&mut *self.hold, Hold::Sole));
        tasks.into_iter().flatten().for_each(Waker::wake);
    }
}

impl Deref for Guard<'_> {
    type Target = Driver;

    #[inline(always)]
    fn deref(&self) -> &Driver {
        // SAFETY: a guard exists only while the driver does, and no other exists beside it.
        unsafe { &*self.lock.driver.get() }
    }
}

impl DerefMut for Guard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Driver {
        // SAFETY: a guard exists only while the driver does, and no other exists beside it: a sole
        // owner never enters twice, and all others hold the mutex or the bias.
        unsafe { &mut *self.lock.driver.get() }
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        match *self.hold {
            Hold::Sole => {}
            Hold::Biased => self.lock.bias.leave(),
            Hold::Mutex { .. } => self.unlock(),
        }
    }
}
