//! Owners of the library's objects. Each holds what it was made from, so they end in order.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::abi::*;
use super::device::{Device, done, made};
use crate::sys::Mapping;

/// The device's names for registered memory.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    pub local: u32,
    pub remote: u32,
}

/// Memory that the device may use until this is dropped.
pub(super) struct Region {
    raw: NonNull<Mr>,
    pub keys: Keys,
    pub device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Region {}

impl Region {
    /// # Safety
    /// Until the result is dropped, the bytes must allow what `access` lets the device do.
    pub unsafe fn new(
        device: &Arc<Device>,
        start: *const u8,
        len: usize,
        access: u32,
    ) -> io::Result<Self> {
        if len as u64 > device.limits.max_mr_size {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        // SAFETY: the domain is alive, the caller vouches for the bytes, and the result is valid.
        unsafe {
            let start = start.cast_mut().cast();
            let (domain, strict) = (device.domain(), access & !ACCESS_RELAXED_ORDERING);
            let relaxed = device.library.reg_mr_iova2.filter(|_| access != strict);
            let raw = match relaxed.map(|it| made(it(domain, start, len, start as u64, access))) {
                // A driver may refuse the flag, although it is meant to ignore it.
                Some(Err(cause)) if cause.raw_os_error() != Some(libc::EOPNOTSUPP) => Err(cause),
                Some(Ok(raw)) => Ok(raw),
                _ => made((device.library.reg_mr)(domain, start, len, strict)),
            }?;
            let keys = Keys { local: raw.as_ref().lkey, remote: raw.as_ref().rkey };
            Ok(Self { raw, keys, device: device.clone() })
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it is ours. This fails only once the device is gone, and with it all access.
        unsafe { (self.device.library.dereg_mr)(self.raw.as_ptr()) };
    }
}

/// Registered pages of our own.
pub(super) struct Block {
    pub region: Region,
    pub memory: Mapping,
}

impl Block {
    pub fn new(device: &Arc<Device>, len: usize, access: u32) -> io::Result<Self> {
        let memory = Mapping::private(len)?;
        // SAFETY: the pages outlive the region, and we never hold references to plain bytes there.
        let region = unsafe { Region::new(device, memory.start().as_ptr(), len, access) }?;
        Ok(Self { region, memory })
    }

    /// Registers its start once more, and ends that at once.
    pub fn register_again(&self, len: usize, access: u32) -> io::Result<()> {
        // SAFETY: the span is within our pages, and nobody is given the new keys.
        unsafe { Region::new(&self.region.device, self.span(0, len).addr as _, len, access) }
            .map(drop)
    }

    /// # Panics
    /// If the span does not lie within the block.
    #[inline(always)]
    pub fn span(&self, offset: usize, len: usize) -> Sge {
        assert!(offset.checked_add(len).is_some_and(|end| end <= self.memory.len()));
        let addr = (self.memory.start().as_ptr() as usize + offset) as u64;
        Sge { addr, length: len as u32, lkey: self.region.keys.local }
    }

    /// # Panics
    /// As [`span`](Self::span).
    #[inline(always)]
    pub fn bytes(&self, offset: usize, len: usize) -> spinwire_engine::Source<'_> {
        // SAFETY: the span is within our pages.
        unsafe { spinwire_engine::Source::from_raw(self.span(offset, len).addr as _, len) }
    }

    /// # Panics
    /// As [`span`](Self::span).
    #[inline(always)]
    pub fn room(&mut self, offset: usize, len: usize) -> spinwire_engine::Destination<'_> {
        // SAFETY: the span is within our pages, which are borrowed exclusively.
        unsafe { spinwire_engine::Destination::from_raw(self.span(offset, len).addr as _, len) }
    }
}

/// A descriptor that armed completion queues make readable.
pub(super) struct Channel {
    raw: NonNull<CompChannel>,
    pub device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}

impl Channel {
    pub fn new(device: &Arc<Device>) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open.
        let raw = made(unsafe { (device.library.create_comp_channel)(device.context()) })?;
        let channel = Self { raw, device: device.clone() };
        rustix::io::ioctl_fionbio(&channel, true)?;
        Ok(Arc::new(channel))
    }

    /// The label of a queue that has fired, and so is no longer armed.
    pub fn next_event(&self) -> Option<usize> {
        let (library, mut queue, mut label) = (self.device.library, ptr::null_mut(), 0);
        // SAFETY: the channel is alive, and so is a queue with an event that is not acknowledged.
        unsafe {
            done((library.get_cq_event)(self.raw.as_ptr(), &mut queue, &mut label)).ok()?;
            (library.ack_cq_events)(queue, 1);
        }
        Some(label)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel is alive, and keeps it open.
        unsafe { BorrowedFd::borrow_raw(self.raw.as_ref().fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: it is ours, and its queues are gone.
        unsafe { (self.device.library.destroy_comp_channel)(self.raw.as_ptr()) };
    }
}

pub(super) struct CompletionQueue {
    pub raw: Opaque,
    pub channel: Arc<Channel>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for CompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    pub fn new(channel: &Arc<Channel>, depth: usize, label: usize) -> io::Result<Self> {
        let (device, raw) = (&channel.device, channel.raw.as_ptr());
        // SAFETY: the context and the channel are alive.
        let raw =
            unsafe { (device.library.create_cq)(device.context(), depth as _, label, raw, 0) };
        Ok(Self { raw: made(raw)?.as_ptr(), channel: channel.clone() })
    }

    /// `None` if the queue is broken.
    #[inline(always)]
    pub fn poll<'a>(&self, room: &'a mut [Wc]) -> Option<&'a [Wc]> {
        let poll = self.channel.device.operations().poll_cq?;
        // SAFETY: the queue is alive, and the call writes no more completions than fit.
        let count = unsafe { poll(self.raw, room.len() as _, room.as_mut_ptr()) };
        room.get(..usize::try_from(count).ok()?)
    }

    /// Has the next completion make the channel readable.
    pub fn arm(&self) {
        if let Some(arm) = self.channel.device.operations().req_notify_cq {
            // SAFETY: the queue is alive.
            unsafe { arm(self.raw, 0) };
        }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: it is ours, its queue pairs are gone, and its events are acknowledged.
        unsafe { (self.channel.device.library.destroy_cq)(self.raw) };
    }
}
