//! Buffers that the user has registered for reuse. An entry dies before its memory can, so an
//! address is never mistaken for an earlier owner's.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Arc, Mutex};

use spinwire_engine::Source;

use super::abi::{ACCESS_PAYLOAD, ACCESS_RELAXED_ORDERING};
use super::device::{Device, lock};
use super::objects::{Keys, Region};
use crate::sys::fork_generation;

/// On further devices a buffer is registered for each transfer, like any other.
const MAX_DEVICES: usize = crate::settings::MAX_RAILS;

/// A registration with each device that has needed one, and whether it allows writing.
type Regions = [Option<(Region, bool)>; MAX_DEVICES];

pub(crate) struct Pinned {
    span: Range<usize>,
    generation: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    regions: Regions,
    /// The user has taken the memory back.
    has_ended: bool,
    /// Transfers that have its keys. Deregistering under one would break its link.
    uses: usize,
}

/// Keeps a registration for one transfer, even past its end.
pub(super) struct Use(Arc<Pinned>);

impl Drop for Use {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.uses -= 1;
        state.deregister_if_free();
    }
}

impl State {
    fn deregister_if_free(&mut self) {
        if self.has_ended && self.uses == 0 {
            self.regions = Regions::default();
        }
    }
}

impl Pinned {
    /// # Safety
    /// The bytes must stay mapped, and hold nothing but plain data, until [`end`](Self::end), and
    /// until the operations on them that are pending then have ended.
    pub unsafe fn new(bytes: Source<'_>) -> Arc<Self> {
        let start = bytes.as_ptr() as usize;
        Arc::new(Self {
            span: start..start.saturating_add(bytes.len()),
            generation: fork_generation(),
            state: Mutex::default(),
        })
    }

    /// Whether this is a forked child, which must leave the parent's registrations alone.
    pub fn is_inherited(&self) -> bool {
        self.generation != fork_generation()
    }

    pub fn end(&self) {
        let mut state = lock(&self.state);
        state.has_ended = true;
        state.deregister_if_free();
    }

    /// Registers it with the device if that has not been done. It also says if it can be written.
    fn keys(&self, state: &mut State, device: &Arc<Device>) -> Option<(Keys, bool)> {
        let regions = (!state.has_ended).then_some(&mut state.regions)?;
        regions.iter_mut().for_each(|entry| drop(entry.take_if(|entry| entry.0.device.is_dead())));
        let mut made = regions.iter().flatten();
        if let Some((region, is_writable)) = made.find(|made| Arc::ptr_eq(&made.0.device, device)) {
            return Some((region.keys, *is_writable));
        }
        let free = regions.iter_mut().find(|entry| entry.is_none())?;
        let register = |access| {
            let (span, relaxed) = (&self.span, access | ACCESS_RELAXED_ORDERING);
            // SAFETY: `end` or the last `Use` drops the region, while the promise made to `new` still holds.
            let region = unsafe { Region::new(device, span.start as _, span.len(), relaxed) };
            region.map(|region| (region, access != 0))
        };
        let made = register(ACCESS_PAYLOAD).or_else(|_| register(0));
        let (region, is_writable) = free.insert(made.ok()?);
        Some((region.keys, *is_writable))
    }
}

/// One endpoint's registered buffers.
pub(super) struct Pins {
    /// By first address.
    all: Vec<Arc<Pinned>>,
    /// Nothing this long can be registered.
    pub limit: usize,
}

impl Pins {
    pub fn new() -> Self {
        Self { all: Vec::new(), limit: usize::MAX }
    }

    pub fn add(&mut self, pinned: &Arc<Pinned>, devices: &[Arc<Device>]) {
        if self.all.len() == self.all.capacity() {
            self.all.retain(|old| !lock(&old.state).has_ended);
        }
        let at = self.all.partition_point(|old| old.span.start <= pinned.span.start);
        self.all.insert(at, pinned.clone());
        devices.iter().for_each(|device| _ = pinned.keys(&mut lock(&pinned.state), device));
    }

    pub fn find(
        &self,
        device: &Arc<Device>,
        bytes: Source<'_>,
        is_written: bool,
    ) -> Option<(Keys, Use)> {
        let start = bytes.as_ptr() as usize;
        let before = &self.all[..self.all.partition_point(|pinned| pinned.span.start <= start)];
        let covers = |pinned: &&Arc<Pinned>| {
            start + bytes.len() <= pinned.span.end && pinned.span.len() < self.limit
        };
        before.iter().rev().filter(covers).find_map(|pinned| {
            let mut state = lock(&pinned.state);
            let (keys, is_writable) = pinned.keys(&mut state, device)?;
            (is_writable || !is_written).then(|| {
                state.uses += 1;
                (keys, Use(pinned.clone()))
            })
        })
    }
}
