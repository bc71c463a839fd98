//! The endpoint's groups: they queue collectives, and carry out what the engine's algorithms ask.
//!
//! A group runs its collectives one after another, in the order of the calls, and numbers them from
//! 1. Number 0 is its `setup`. A failure breaks it from some number on; see `breaking`.

mod agreement;
mod breaking;
mod group;
mod messages;
mod roster;
mod runner;
mod setup;
mod transfers;
mod wording;

use std::collections::HashMap;
use std::time::Instant;

pub(crate) use breaking::Cause;
pub(crate) use group::Group;
use messages::Wildcards;
pub use roster::Roster;
use spinwire_engine::RequestId;
use spinwire_engine::collective::Call;
pub(crate) use wording::{Ranks, as_timeout};

use crate::driver::{Driver, Slot, requests};
use crate::error::{Error, Result};
use crate::message::Rank;

/// The channel of collectives, whose tag is their group's id.
const COLLECTIVES: u8 = 3;

/// The world's place in the table, its id, and its number on every rank.
pub(crate) const WORLD: u32 = 0;

#[derive(Default)]
pub(crate) struct Groups {
    /// One that is being served is taken out. The world is made for its first collective.
    table: Vec<Option<Box<Group>>>,
    /// Those that have something to do. It has room for all.
    busy: Vec<u32>,
    /// See [`Roster::number`].
    last_number: u32,
    /// How often each list of ranks has been made a group.
    made: HashMap<u64, u64>,
    wildcards: Wildcards,
    /// By the slot of its request, why a collective has failed.
    pub failures: HashMap<u32, Error>,
    /// Counts the ends of setups and agreements.
    pub changes: u64,
    /// When a sleeper must look again.
    pub deadline: Option<Instant>,
}

#[allow(unsafe_code)]
// SAFETY: all that a group shares with its future is inside it, and the endpoint's lock guards it.
// Its calls' buffers were promised to any thread that has that lock.
unsafe impl Send for Groups {}

impl Groups {
    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    #[inline(always)]
    pub fn get(&mut self, index: u32) -> Option<&mut Group> {
        self.table.get_mut(index as usize)?.as_deref_mut()
    }

    /// A number that no open group of this endpoint has.
    pub fn new_number(&mut self) -> u32 {
        let is_taken = |number| self.table.iter().flatten().any(|it| it.roster.number() == number);
        let mut numbers = (1..).map(|step| self.last_number.wrapping_add(step));
        self.last_number = numbers.find(|&it| it != WORLD && !is_taken(it)).expect("few are open");
        self.last_number
    }

    /// How many groups have been made of this list before.
    pub fn count_making(&mut self, list: u64) -> u64 {
        let count = self.made.entry(list).or_default();
        std::mem::replace(count, *count + 1)
    }

    /// Touches the program's buffers no more.
    pub fn close(&mut self) {
        self.busy.clear();
        self.table.iter_mut().flatten().for_each(|group| group.forget_calls());
    }

    fn mark_busy(&mut self, index: u32) {
        if !self.busy.contains(&index) {
            self.busy.push(index);
        }
    }
}

/// Adds a group, and gives its place.
pub(crate) fn add(driver: &mut Driver, roster: Roster) -> Result<u32> {
    let is_world = roster.number() == WORLD;
    let group = Box::new(Group::new(driver, roster)?);
    let Groups { table, busy, .. } = &mut driver.groups;
    let free = (1..table.len()).find(|&index| table[index].is_none());
    let index = if is_world { 0 } else { free.unwrap_or(table.len().max(1)) };
    table.resize_with(table.len().max(index + 1), || None);
    table[index] = Some(group);
    busy.reserve(table.len());
    Ok(index as u32)
}

/// Runs `call` with a group, which then takes every step that it can.
pub(crate) fn with<T>(
    driver: &mut Driver,
    index: u32,
    call: impl FnOnce(&mut Driver, &mut Group) -> Result<T>,
) -> Result<T> {
    if index == WORLD && driver.groups.get(WORLD).is_none() {
        let config = driver.engine.config();
        add(driver, Roster::of_world(config.rank, config.size))?;
    }
    breaking::read_notices(driver);
    driver.groups.mark_busy(index);
    serve(driver, index, call).1
}

/// Says whether the group has moved on.
fn serve<T>(
    driver: &mut Driver,
    index: u32,
    call: impl FnOnce(&mut Driver, &mut Group) -> T,
) -> (bool, T) {
    let mut group = driver.groups.table[index as usize].take().expect("its handle keeps it");
    let result = call(driver, &mut group);
    let has_moved = group.advance(driver);
    if group.is_idle() {
        driver.groups.busy.retain(|&other| other != index);
    }
    if group.is_idle() && group.is_freed {
        driver.groups.wildcards.forget(&driver.engine, group.roster.number());
        group.remove(driver);
    } else {
        driver.groups.table[index as usize] = Some(group);
    }
    (has_moved, result)
}

/// Queues a collective under a request. Its buffers must last until that has ended.
pub(crate) fn start(
    driver: &mut Driver,
    index: u32,
    call: Call<'static>,
    slot: Slot,
) -> Result<RequestId> {
    with(driver, index, |driver, group| {
        let signature = group.roster.check(&call, driver)?;
        let request = requests::reserve(driver, slot)?;
        group.enqueue(call, signature, request);
        Ok(request)
    })
}

/// Says whether any group has moved on.
#[inline(never)]
pub(crate) fn poll(driver: &mut Driver) -> bool {
    breaking::read_notices(driver);
    let mut has_moved = false;
    // Backwards, since one may leave the list. One that is being served may poll in its turn.
    for at in (0..driver.groups.busy.len()).rev() {
        if let Some(&index) = driver.groups.busy.get(at)
            && driver.groups.get(index).is_some()
        {
            has_moved |= serve(driver, index, |_, _| {}).0;
        }
    }
    has_moved
}

/// What is due about once a tick, and before sleeping.
#[inline(always)]
pub(crate) fn attend(driver: &mut Driver, now: Instant) {
    breaking::read_notices(driver);
    messages::fail_wildcards(driver);
    driver.groups.deadline = None;
    for at in (0..driver.groups.busy.len()).rev() {
        let index = driver.groups.busy[at] as usize;
        if let Some(mut group) = driver.groups.table[index].take() {
            let due = group.announce_if_stalled(driver, now);
            driver.groups.deadline = driver.groups.deadline.into_iter().chain(due).min();
            driver.groups.table[index] = Some(group);
        }
    }
}

/// Has the members on our host wake us. Poll once more after this.
pub(crate) fn request_waking(driver: &mut Driver) {
    let Groups { table, busy, deadline, .. } = &mut driver.groups;
    let runners = busy.iter().filter_map(|&index| table[index as usize].as_ref());
    let requests = runners.filter_map(|group| group.runner.request_waking());
    if let Some(can_fence) = requests.reduce(|all, each| all && each)
        && !(can_fence && crate::sys::scheduler::fence_peers())
    {
        // A member may miss the request.
        *deadline = Some(Instant::now() + std::time::Duration::from_millis(1));
    }
}

/// Breaks the group of the collective that has this request, if any, so that the request ends.
pub(crate) fn give_up(driver: &mut Driver, request: RequestId, cause: fn(Rank) -> Cause) {
    let Groups { table, busy, .. } = &driver.groups;
    let number_in = |index: u32| table[index as usize].as_ref()?.number_of(request);
    if let Some((index, number)) = busy.iter().find_map(|&index| Some((index, number_in(index)?))) {
        let cause = cause(driver.engine.config().rank);
        serve(driver, index, |driver, group| group.break_from(driver, number, cause));
    }
}
