//! How every blocking call waits: it spins, then yields, then sleeps.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::lock::{CloseOnPanic, Guard, Lock};
use crate::driver::{Driver, Event, Listener};
use crate::error::ErrorKind;
use crate::settings::Wait;
use crate::sys::await_readable;

/// Polls between looks at the clock.
const POLLS: u32 = 64;

const SPIN_FOR: Duration = Duration::from_micros(50);

/// By then a sender that was asked for a payload is probably computing.
const HURRY_AFTER: Duration = Duration::from_micros(100);

const SLEEP_AFTER: Duration = Duration::from_millis(2);
const YIELDS_PER_SOCKET_CHECK: u32 = 8;

/// How long the leader leaves the polling to busier threads, at first and at most.
const NAPS: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(1));

/// A timeout that spans several waits. It reads the clock only if there is a limit.
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    #[inline]
    pub fn new(timeout: Option<Duration>) -> Self {
        Self(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
    }

    #[inline]
    pub fn time_left(&self) -> Option<Duration> {
        self.0.map(|end| end.saturating_duration_since(Instant::now()))
    }
}

/// Since when a call that waits in slices has been idle, so that it does not spin anew in each.
#[derive(Default)]
pub struct Idle(Option<Instant>);

/// Calls a function with each event that could end a wait.
pub(crate) type Events<'a> = &'a dyn Fn(&mut dyn FnMut(Event));

/// The state of a wait that has outlasted its first polls.
struct Waiter {
    deadline: Option<Instant>,
    idle_since: Instant,
    yields: u32,
    /// The number of its condition variable, once it has slept among other threads.
    condvar: Option<u16>,
    is_leader: bool,
    /// [`Driver::polling_calls`] when it last looked.
    calls_seen: u64,
    nap: Duration,
}

impl Lock {
    /// Makes progress until `check` gives something; `None` if the time runs out first. A thread
    /// that sleeps beside others checks only after one of the `events`.
    #[inline(always)]
    pub fn wait<T>(
        &self,
        timeout: Option<Duration>,
        idle: &mut Idle,
        events: Events<'_>,
        check: impl FnMut(&mut Driver) -> Option<T>,
    ) -> Result<Option<T>, ErrorKind> {
        let on_panic = CloseOnPanic(self);
        let found = self.enter().and_then(|guard| wait(guard, timeout, idle, events, check));
        std::mem::forget(on_panic);
        found
    }
}

#[inline(always)]
pub(super) fn wait<T>(
    mut guard: Guard<'_>,
    timeout: Option<Duration>,
    idle: &mut Idle,
    events: Events<'_>,
    mut check: impl FnMut(&mut Driver) -> Option<T>,
) -> Result<Option<T>, ErrorKind> {
    if let Some(found) = check(&mut guard) {
        return Ok(Some(found));
    }
    let mut moved = guard.poll_sockets_if_due();
    let is_brief = guard.crowding.is_crowded() || timeout == Some(Duration::ZERO);
    let (mut polls, mut waiter) = (if is_brief { 1 } else { POLLS }, None::<Waiter>);
    guard.polling_calls += 1;
    let found = loop {
        let driver = &mut *guard;
        let has_moved = driver.poll();
        if let Some(found) = check(driver) {
            if has_moved || moved || !guard.is_background() {
                guard.note_news();
            }
            idle.0 = None;
            break Some(found);
        }
        moved |= has_moved;
        polls -= 1;
        if polls == 0 || has_moved && driver.engine.has_events() {
            let waiter = waiter.get_or_insert_with(|| Waiter::new(driver, timeout, idle));
            (guard, polls) = waiter.pause(guard, events, std::mem::take(&mut moved))?;
            if polls == 0 {
                idle.0 = Some(waiter.idle_since);
                break None;
            }
        } else if !has_moved {
            std::hint::spin_loop();
        }
    };
    if let Some(Waiter { condvar: Some(number), is_leader, .. }) = waiter {
        let signals = &guard.lock.signals;
        guard.sleepers().into_iter().for_each(|all| all.leave(number, is_leader, signals));
    }
    Ok(found)
}

impl Waiter {
    #[inline(never)]
    fn new(driver: &mut Driver, timeout: Option<Duration>, idle: &Idle) -> Self {
        let (now, ended) = (Instant::now(), driver.engine.operations_ended());
        // The program itself may be waiting in slices.
        let last = driver.last_idle.take().filter(|last| last.1 == ended).map(|last| last.0);
        Self {
            deadline: timeout.and_then(|timeout| now.checked_add(timeout)),
            idle_since: idle.0.or(last).unwrap_or(now),
            yields: 0,
            condvar: None,
            is_leader: false,
            calls_seen: driver.polling_calls,
            nap: NAPS.0,
        }
    }

    /// Gives the number of polls to make next, which is 0 once the time is up.
    #[inline(never)]
    fn pause<'a>(
        &mut self,
        mut guard: Guard<'a>,
        events: Events<'_>,
        moved: bool,
    ) -> Result<(Guard<'a>, u32), ErrorKind> {
        let (now, moved) = (Instant::now(), guard.dispatch() | moved);
        if moved {
            self.idle_since = now;
            guard.note_news();
        }
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(now));
        if left == Some(Duration::ZERO) {
            guard.last_idle = Some((self.idle_since, guard.engine.operations_ended()));
            return Ok((guard, 0));
        }
        let woken = &guard.listeners.woken;
        if !woken.tasks.is_empty() || !woken.threads.is_empty() {
            return Ok((guard.step_aside(|| {})?, 1));
        }
        if let Some(nap) = self.defers_for(&mut guard, moved) {
            return Ok((self.follow(guard, events, left.map_or(nap, |left| left.min(nap)))?, 1));
        }

        let (idle, is_crowded) = (now - self.idle_since, guard.crowding.is_crowded());
        let (mut has_work, mut polls) = (false, if is_crowded { 1 } else { POLLS });
        // A background thread that only moves payloads must leave the core to the program.
        let is_urgent = !guard.is_background() || guard.listeners.has_tasks();
        let only_spins = is_urgent && guard.connector.settings.wait == Wait::Spin;
        guard.polling_calls += u64::from(self.condvar.is_none());
        self.calls_seen = guard.polling_calls;
        if guard.poll_sockets_if_due() || (idle >= HURRY_AFTER && guard.engine.hurry()) {
            (has_work, polls) = (true, 1);
        } else if only_spins || moved || (idle < SPIN_FOR && !is_crowded) {
            if guard.is_awaited() {
                guard = guard.step_aside(|| {})?;
            }
        } else if is_urgent && idle < SLEEP_AFTER && guard.crowding.may_yield(now) {
            self.yields += 1;
            guard = guard.step_aside(std::thread::yield_now)?;
            guard.crowding.note_yields(now, 1);
            let is_due = idle >= SPIN_FOR && self.yields.is_multiple_of(YIELDS_PER_SOCKET_CHECK);
            has_work = is_due && guard.poll_sockets();
            polls = polls.div_ceil(4);
        } else {
            ((guard, has_work), polls) = (self.sleep(guard.without_bias(), events, left)?, 1);
        }
        if has_work {
            self.idle_since = Instant::now();
            guard.note_news();
        }
        Ok((guard, polls))
    }

    /// How long a thread that has slept leaves the polling to others, if it does.
    fn defers_for(&mut self, guard: &mut Guard<'_>, moved: bool) -> Option<Duration> {
        let calls_seen = std::mem::replace(&mut self.calls_seen, guard.polling_calls);
        self.condvar?;
        let sleepers = guard.sleepers()?;
        self.is_leader = self.is_leader || sleepers.try_lead();
        if !self.is_leader {
            return Some(Duration::MAX);
        }
        let others_poll = calls_seen != self.calls_seen && !moved;
        self.nap = if others_poll { NAPS.1.min(2 * self.nap) } else { NAPS.0 / 2 };
        others_poll.then_some(self.nap)
    }

    /// Sleeps until another thread's polling brings one of the events.
    fn follow<'a>(
        &mut self,
        mut guard: Guard<'a>,
        events: Events<'_>,
        limit: Duration,
    ) -> Result<Guard<'a>, ErrorKind> {
        let (number, signals) = (self.condvar.unwrap_or_default(), &guard.lock.signals);
        let mut has_happened = guard.dispatch() || !guard.listeners.woken.tasks.is_empty();
        events(&mut |event| has_happened |= event.has_happened(&guard));
        if has_happened {
            return Ok(guard);
        }
        events(&mut |event| event.subscribe(&mut guard, Listener::Thread(number)));
        guard.sleepers().into_iter().for_each(|all| all.set_following(number, true));
        guard = guard.sleep_on(signals.condvar(number), limit)?;
        guard.sleepers().into_iter().for_each(|all| all.set_following(number, false));
        events(&mut |event| event.unsubscribe(&mut guard, Listener::Thread(number)));
        Ok(guard)
    }

    /// Sleeps until something may have changed, and says whether there was work.
    fn sleep<'a>(
        &mut self,
        mut guard: Guard<'a>,
        events: Events<'_>,
        limit: Option<Duration>,
    ) -> Result<(Guard<'a>, bool), ErrorKind> {
        let signals = &guard.lock.signals;
        if let Some(sleepers) = guard.sleepers() {
            self.condvar.get_or_insert_with(|| sleepers.join());
            self.is_leader = self.is_leader || sleepers.try_lead();
            if !self.is_leader {
                return Ok((self.follow(guard, events, limit.unwrap_or(Duration::MAX))?, false));
            }
        }
        if !guard.prepare_to_sleep() {
            return Ok((guard, true));
        }
        let poller = guard.poller.clone();
        guard.wake_threads();
        guard.sleepers().into_iter().for_each(|sleepers| sleepers.begin_descriptor_sleep());
        let descriptors = [poller.as_fd(), signals.leader_alarm.as_fd()];
        guard = guard.step_aside(|| await_readable(descriptors, limit))?;
        let was_alarmed = guard.sleepers().is_some_and(|all| all.end_descriptor_sleep(signals));
        // A task that has just begun to wait may get its answer soon.
        let has_work = guard.poll_sockets() || was_alarmed && guard.listeners.has_tasks();
        Ok((guard, has_work))
    }
}
