//! Keeps an operation's buffer registered with one device.

#![allow(unsafe_code)]

use std::sync::Arc;

use spinwire_engine::Source;

use super::abi::ACCESS_RELAXED_ORDERING;
use super::device::Device;
use super::objects::{Keys, Region};
use super::pinned::{Pins, Use};

#[expect(dead_code, reason = "they are held until dropped")]
enum Keeper {
    ForTransfer(Region),
    ByUser(Use),
}

pub(super) struct Hold {
    pub keys: Keys,
    keeper: Keeper,
}

impl Hold {
    /// A buffer that the user has not registered is registered now, if it has `least` bytes.
    ///
    /// # Safety
    /// The bytes must be an operation's buffer, and the hold must end before the operation does.
    pub unsafe fn new(
        device: &Arc<Device>,
        pins: &Pins,
        bytes: Source<'_>,
        access: u32,
        least: usize,
    ) -> Option<Self> {
        if let Some((keys, in_use)) = pins.find(device, bytes, access != 0) {
            return Some(Self { keys, keeper: Keeper::ByUser(in_use) });
        }
        (least..pins.limit).contains(&bytes.len()).then_some(())?;
        let access = access | ACCESS_RELAXED_ORDERING;
        // SAFETY: the engine lends the buffer for just this until it is released.
        let region = unsafe { Region::new(device, bytes.as_ptr(), bytes.len(), access) }.ok()?;
        Some(Self { keys: region.keys, keeper: Keeper::ForTransfer(region) })
    }

    /// How many registrations it took.
    pub fn cost(&self) -> u64 {
        matches!(self.keeper, Keeper::ForTransfer(_)).into()
    }
}
