//! The threads that sleep on one endpoint.
//!
//! One of them, the *leader*, sleeps on the descriptors and polls for all. The others, *followers*,
//! each sleep on a condition variable, until their own event happens or the leader leaves.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Condvar, OnceLock};

use crate::error::{Error, Result};
use crate::sys::{Alarm, Poller, Token};

/// Further threads share the condition variable 0, and so wake each other in vain.
const CONDVARS: usize = 1024;

/// What threads sleep on.
pub(super) struct Signals {
    pub leader_alarm: Alarm,
    condvars: Box<[Condvar]>,
    outer: OnceLock<Outer>,
}

/// The descriptor for the program's own event loop.
struct Outer {
    poller: Poller,
    alarm: Alarm,
}

#[derive(Default)]
pub(super) struct Sleepers {
    free_condvars: Vec<u16>,
    followers: Vec<u16>,
    has_leader: bool,
    is_leader_on_descriptors: bool,
    is_leader_alarmed: bool,
    is_outer_armed: bool,
    /// The holder of the mutex may have undone the preparations for sleeping on the descriptors.
    has_news: bool,
    /// The threads that may have ended an operation since the program last armed.
    newsmakers: Threads,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Threads {
    #[default]
    None,
    One(usize),
    Several,
}

impl Threads {
    #[inline(always)]
    fn current() -> Self {
        thread_local!(static MARK: u8 = const { 0 });
        Self::One(MARK.with(|mark| std::ptr::from_ref(mark).addr()))
    }

    #[inline(always)]
    fn and_current(self) -> Self {
        if self == Self::None || self == Self::current() { Self::current() } else { Self::Several }
    }
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        let condvars = std::iter::repeat_with(Condvar::new).take(CONDVARS).collect();
        Ok(Self { leader_alarm: Alarm::new()?, condvars, outer: OnceLock::new() })
    }

    pub fn condvar(&self, number: u16) -> &Condvar {
        &self.condvars[usize::from(number)]
    }

    pub fn wake(&self, number: u16) {
        self.condvar(number).notify_all();
    }

    pub fn outer_descriptor(&self, inner: &Poller) -> Result<BorrowedFd<'_>> {
        let open = || -> io::Result<_> {
            let outer = Outer { poller: Poller::new()?, alarm: Alarm::new()? };
            outer.poller.watch(inner, Token::Timer)?;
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

    pub fn clear_outer_alarm(&self) {
        self.outer.get().inspect(|outer| _ = outer.alarm.clear());
    }

    fn raise_outer_alarm(&self) {
        self.outer.get().inspect(|outer| outer.alarm.raise());
    }
}

impl Sleepers {
    pub fn new() -> Self {
        let free_condvars = (1..CONDVARS as u16).rev().collect();
        Self { free_condvars, followers: Vec::with_capacity(CONDVARS), ..Self::default() }
    }

    /// Gives a thread the number of its condition variable.
    pub fn join(&mut self) -> u16 {
        self.free_condvars.pop().unwrap_or(0)
    }

    pub fn leave(&mut self, number: u16, is_leader: bool, signals: &Signals) {
        self.free_condvars.extend(Some(number).filter(|&number| number != 0));
        self.has_leader &= !is_leader;
        if !self.has_leader {
            self.followers.last().inspect(|&&follower| signals.wake(follower));
        }
    }

    /// Says whether the caller has become the leader.
    pub fn try_lead(&mut self) -> bool {
        !std::mem::replace(&mut self.has_leader, true)
    }

    /// Notes that a thread sleeps on its condition variable, or no longer does.
    pub fn set_following(&mut self, number: u16, is_following: bool) {
        if is_following {
            self.followers.push(number);
        } else if let Some(at) = self.followers.iter().rposition(|&other| other == number) {
            self.followers.swap_remove(at);
        }
    }

    /// The leader's own news must be spread first.
    pub fn begin_descriptor_sleep(&mut self) {
        self.is_leader_on_descriptors = true;
    }

    /// Says whether another thread has woken the leader.
    pub fn end_descriptor_sleep(&mut self, signals: &Signals) -> bool {
        self.is_leader_on_descriptors = false;
        std::mem::take(&mut self.is_leader_alarmed) && signals.leader_alarm.clear()
    }

    #[inline(always)]
    pub fn note_news(&mut self) {
        self.has_news = true;
        self.newsmakers = self.newsmakers.and_current();
    }

    pub fn awaits_news(&self) -> bool {
        let is_unalarmed = self.is_leader_on_descriptors && !self.is_leader_alarmed;
        self.has_news && (is_unalarmed || self.is_outer_armed)
    }

    pub fn spread_news(&mut self, signals: &Signals) {
        if !std::mem::take(&mut self.has_news) {
            return;
        }
        if self.is_leader_on_descriptors && !std::mem::replace(&mut self.is_leader_alarmed, true) {
            signals.leader_alarm.raise();
        }
        self.wake_event_loop(signals);
    }

    pub fn wake_event_loop(&mut self, signals: &Signals) {
        if std::mem::take(&mut self.is_outer_armed) {
            signals.raise_outer_alarm();
        }
    }

    /// Says whether the caller may sleep on the outer descriptor. Another thread may have ended an
    /// operation after the caller last looked for results.
    pub fn arm_outer(&mut self, is_prepared: bool) -> bool {
        let is_alone = std::mem::take(&mut self.newsmakers).and_current() != Threads::Several;
        self.is_outer_armed = is_alone && is_prepared;
        self.has_news = !is_prepared;
        self.is_outer_armed
    }

    pub fn wake_all(&mut self, signals: &Signals) {
        self.followers.iter().for_each(|&follower| signals.wake(follower));
        signals.leader_alarm.raise();
        signals.raise_outer_alarm();
    }
}
