//! What an operation keeps of its call's arguments: the bytes of an inject or of several buffers, or
//! a list of ranges.

use std::mem::MaybeUninit;

use spinwire::op::Source;
use spinwire_fabric_abi::*;

use super::Slots;
use crate::Result;
use crate::library::refuse;
use crate::offer::INJECT_BYTES;

type Page = MaybeUninit<[u64; INJECT_BYTES / 8]>;

/// Its pages are not touched until they are needed.
pub(super) struct Copies {
    /// Never grows, so the copies stay where they are.
    pages: Vec<Page>,
    free: Vec<u32>,
    limit: usize,
    /// Messages of several buffers that do not fit a page.
    long: Slots<Vec<u8>>,
    has_run_out: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Copied {
    place: u32,
    is_long: bool,
    pub route: u32,
}

impl Copies {
    pub fn new(limit: usize) -> Result<Self> {
        let (pages, free) = (super::room_for(limit)?, super::room_for(limit)?);
        Ok(Self { pages, free, limit, long: Slots::default(), has_run_out: false })
    }

    pub fn is_empty(&self) -> bool {
        self.pages.len() == self.free.len() && self.long.is_empty()
    }

    fn take_page(&mut self, dest: fi_addr_t) -> Result<(Copied, *mut u8)> {
        if self.free.is_empty() && self.pages.len() < self.limit {
            self.free.push(self.pages.len() as u32);
            self.pages.push(MaybeUninit::uninit());
        }
        let Some(place) = self.free.pop() else {
            if std::mem::replace(&mut self.has_run_out, true) {
                return Err(FI_EAGAIN);
            }
            let (limit, remedy) = (self.limit, "raise the setting `requests`");
            let why = format_args!("{limit} injects wait for their peers; if stuck, {remedy}");
            return Err(refuse(FI_EAGAIN, c"inject", why));
        };
        let start = self.pages.as_mut_ptr().wrapping_add(place as usize).cast();
        Ok((Copied { place, is_long: false, route: dest as u32 }, start))
    }

    /// Copies buffers of up to `most` bytes in all, one after the other.
    ///
    /// # Safety
    /// They must be readable, and the result may be used only until the copy is freed.
    pub unsafe fn gather(
        &mut self,
        buffers: &[iovec],
        most: usize,
        dest: fi_addr_t,
    ) -> Result<(Copied, Source<'static>)> {
        let len = buffers.iter().try_fold(0usize, |sum, buffer| sum.checked_add(buffer.iov_len));
        let len = len.filter(|&len| len <= most).ok_or(FI_EMSGSIZE)?;
        let (copy, start) = if len <= INJECT_BYTES {
            self.take_page(dest)?
        } else {
            let place = self.long.insert(super::room_for(len)?);
            let copy = Copied { place: place as u32, is_long: true, route: dest as u32 };
            (copy, self.long[place].as_mut_ptr())
        };
        // SAFETY: there is room for `len` bytes, which no operation uses.
        unsafe {
            buffers.iter().fold(start, |at, buffer| {
                at.copy_from_nonoverlapping(buffer.iov_base.cast(), buffer.iov_len);
                at.add(buffer.iov_len)
            });
            Ok((copy, Source::from_raw(start, len)))
        }
    }

    /// # Safety
    /// The result may be used only until the copy is freed.
    pub unsafe fn keep<T: Copy>(
        &mut self,
        value: T,
        dest: fi_addr_t,
    ) -> Result<(Copied, &'static T)> {
        const { assert!(size_of::<T>() <= size_of::<Page>() && align_of::<T>() <= align_of::<Page>()) };
        let (copy, start) = self.take_page(dest)?;
        // SAFETY: the page has the room and the alignment, and no operation uses it.
        unsafe {
            start.cast::<T>().write(value);
            Ok((copy, &*start.cast()))
        }
    }

    pub fn free(&mut self, copy: Copied) {
        match copy.is_long {
            true => drop(self.long.remove(copy.place as usize)),
            false => self.free.push(copy.place),
        }
    }
}
