//! Buffers that stay registered with RDMA devices.

use std::ptr;

use spinwire::op::{Registration, Source};

use crate::endpoint::Core;
use crate::failure::{attempt, contain};

/// It needs no hold on its endpoint.
pub struct Registered {
    _held: Registration,
}

pub unsafe fn register_buffer(core: &Core, data: *const u8, len: usize) -> *mut Registered {
    // SAFETY: the header's promise, and its concept admits only plain data.
    let made = contain(|| Ok(unsafe { core.raw().register(Source::from_raw(data, len)) }?));
    made.map_or(ptr::null_mut(), |_held| Box::into_raw(Box::new(Registered { _held })))
}

pub unsafe fn deregister(registered: *mut Registered) {
    attempt(|| {
        // SAFETY: it came from `register_buffer`, and the header gives it up.
        drop(unsafe { Box::from_raw(registered) });
        Ok(())
    });
}
