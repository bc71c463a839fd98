//! Who waits for what. An event costs the same however many are waiting for others.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::task::Waker;
use std::time::Instant;

use spinwire_engine::RequestId;

use super::Driver;

/// So many threads can wait with no allocation.
const ROOM: usize = 256;

/// Something that an operation can wait for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    /// The request has ended, or is a claim and has its message.
    Request(RequestId),
    /// [`Driver::peer_changes`] is no longer this.
    Peers(u64),
    Time(Instant),
}

/// An operation's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Listener {
    /// The thread that sleeps on the condition variable with this number.
    Thread(u16),
    /// The task whose waker has this number.
    Task(u64),
    /// An event loop, which finds this word in the completion queue.
    Word(u64),
}

pub(crate) struct Listeners {
    by_slot: HashMap<u32, Listener>,
    /// Those that wait for a request which has a listener already.
    sharing: Vec<(u32, Listener)>,
    on_peers: Vec<Listener>,
    peers_seen: u64,
    on_time: BTreeSet<(Instant, Listener)>,
    wakers: HashMap<u64, Waker>,
    pub woken: Woken,
}

/// Listeners whose events have happened, and that have yet to be told.
#[derive(Default)]
pub(crate) struct Woken {
    pub threads: Vec<u16>,
    /// A waker is the executor's code, so it is neither called nor dropped under the lock.
    pub tasks: Vec<Waker>,
    /// The completion queue.
    pub words: Vec<u64>,
}

impl Event {
    #[inline(always)]
    pub fn has_happened(self, driver: &Driver) -> bool {
        match self {
            Self::Request(id) => driver.engine.has_news(id),
            Self::Peers(seen) => driver.peer_changes() != seen,
            Self::Time(time) => time <= Instant::now(),
        }
    }

    /// Has the listener woken once, when this happens. It must not have happened yet, and the
    /// driver must have dispatched what has.
    pub fn subscribe(self, driver: &mut Driver, listener: Listener) {
        let listeners = &mut driver.listeners;
        match self {
            Self::Request(id) => {
                driver.engine.watch(id);
                match listeners.by_slot.entry(id.slot()) {
                    Entry::Vacant(place) => _ = place.insert(listener),
                    Entry::Occupied(_) => listeners.sharing.push((id.slot(), listener)),
                }
            }
            Self::Peers(seen) => {
                listeners.on_peers.push(listener);
                listeners.peers_seen = seen;
            }
            Self::Time(time) => _ = listeners.on_time.insert((time, listener)),
        }
    }

    pub fn unsubscribe(self, driver: &mut Driver, listener: Listener) {
        fn remove_one<T: PartialEq>(list: &mut Vec<T>, item: T) {
            list.iter().rposition(|other| *other == item).map(|at| list.remove(at));
        }
        let listeners = &mut driver.listeners;
        match self {
            Self::Request(id) if listeners.by_slot.get(&id.slot()) == Some(&listener) => {
                listeners.by_slot.remove(&id.slot());
            }
            Self::Request(id) => remove_one(&mut listeners.sharing, (id.slot(), listener)),
            Self::Peers(_) => remove_one(&mut listeners.on_peers, listener),
            Self::Time(time) => _ = listeners.on_time.remove(&(time, listener)),
        }
    }
}

impl Listeners {
    pub(super) fn new() -> Self {
        Self {
            by_slot: HashMap::with_capacity(2 * ROOM),
            sharing: Vec::with_capacity(ROOM),
            on_peers: Vec::with_capacity(ROOM),
            peers_seen: 0,
            on_time: BTreeSet::new(),
            wakers: HashMap::new(),
            woken: Woken { threads: Vec::with_capacity(2 * ROOM), ..Woken::default() },
        }
    }

    /// Gives the task's last waker, to be dropped outside the lock.
    pub fn set_waker(&mut self, task: u64, waker: Option<Waker>) -> Option<Waker> {
        match waker {
            Some(waker) => self.wakers.insert(task, waker),
            None => self.wakers.remove(&task),
        }
    }

    pub fn has_tasks(&self) -> bool {
        !self.wakers.is_empty()
    }

    /// Wakes every task, as the endpoint closes.
    pub fn wake_all_tasks(&mut self) {
        self.woken.tasks.extend(self.wakers.drain().map(|(_, waker)| waker));
    }

    #[inline(always)]
    pub(super) fn has_conditions(&self) -> bool {
        !self.on_peers.is_empty() || !self.on_time.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.on_time.first().map(|&(time, _)| time)
    }

    pub(super) fn on_request(&mut self, slot: u32) {
        let first = self.by_slot.remove(&slot);
        let others = self.sharing.extract_if(.., |&mut (awaited, _)| awaited == slot);
        for listener in first.into_iter().chain(others.map(|(_, listener)| listener)) {
            self.woken.add(listener, &mut self.wakers);
        }
    }

    pub(super) fn check_conditions(&mut self, peer_changes: u64) {
        if self.peers_seen != peer_changes {
            self.on_peers.drain(..).for_each(|listener| self.woken.add(listener, &mut self.wakers));
        }
        while self.deadline().is_some_and(|time| time <= Instant::now())
            && let Some((_, listener)) = self.on_time.pop_first()
        {
            self.woken.add(listener, &mut self.wakers);
        }
    }
}

impl Woken {
    fn add(&mut self, listener: Listener, wakers: &mut HashMap<u64, Waker>) {
        match listener {
            Listener::Thread(number) => self.threads.push(number),
            Listener::Task(task) => self.tasks.extend(wakers.remove(&task)),
            Listener::Word(word) => self.words.push(word),
        }
    }
}
