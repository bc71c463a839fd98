//! Starting a read, a write or an atomic. Each ends once the target has carried it out.

use std::ffi::c_void;

use spinwire::op::windows::{Action, Ranges, Update};
use spinwire::op::{Destination, Source};
use spinwire::{Range, Rank};
use spinwire_fabric_abi::*;

use super::copies::Copied;
use super::operation::{Operation, Sequel};
use super::{Port, Reports};
use crate::Result;
use crate::library::refuse;
use crate::offer::{INJECT_BYTES, ONE_SIDED, REMOTE};

#[derive(Clone, Copy)]
pub struct Access {
    pub dest: fi_addr_t,
    pub offset: usize,
    pub key: u64,
    pub data: u64,
    pub context: *mut c_void,
    /// The call's, with those of its entry.
    pub flags: u64,
}

/// Which bit of the word that tells a target of a write says that it was an atomic. The bits below
/// have the data, and then the length.
const IS_ATOMIC: u64 = 1 << 63;

impl Port {
    /// What peers may do to regions through this endpoint.
    #[inline(always)]
    pub(super) fn remote_access(&self) -> u64 {
        if self.caps & ONE_SIDED == 0 { 0 } else { self.caps & REMOTE }
    }

    /// A read or a write.
    ///
    /// # Safety
    /// The buffers must last until the end is reported, unless they are injected.
    pub unsafe fn copy(&mut self, access: Access, buffers: &[iovec]) -> Result {
        let (rank, is_write) = (self.target_of(&access)?, access.flags & FI_WRITE != 0);
        let at = Ranges::At(access.offset);
        // SAFETY: as promised. A copy lasts until its operation has ended.
        let (memory, ranges, copy) = unsafe {
            match buffers {
                _ if is_write && access.flags & FI_INJECT != 0 => {
                    let (copy, bytes) = self.copies.gather(buffers, INJECT_BYTES, access.dest)?;
                    (Destination::from_raw(bytes.as_ptr().cast_mut(), bytes.len()), at, Some(copy))
                }
                [] => (Destination::EMPTY, at, None),
                [only] => (Destination::from_raw(only.iov_base.cast(), only.iov_len), at, None),
                _ => {
                    let (span, ranges) = ranges_of(buffers, access.offset);
                    let (copy, ranges) = self.copies.keep(ranges, access.dest)?;
                    (span, Ranges::List(&ranges[..buffers.len()]), Some(copy))
                }
            }
        };
        // SAFETY: it is the same memory.
        let bytes = unsafe { Source::from_raw(memory.as_ptr(), memory.len()) };
        let action = match is_write {
            true => Action::Put { bytes, ranges, signal: None, is_confirmed: true },
            false => Action::Get(memory, ranges),
        };
        self.start_access(rank, access, action, copy)
    }

    /// An atomic, whose old value goes to `old`.
    pub fn update(&mut self, access: Access, update: Update, old: Destination<'static>) -> Result {
        let rank = self.target_of(&access)?;
        self.start_access(rank, access, Action::Atomic(access.offset, update, old), None)
    }

    fn target_of(&self, access: &Access) -> Result<Rank> {
        if self.caps & access.flags & ONE_SIDED == 0 {
            let kind = if access.flags & FI_RMA != 0 { "FI_RMA" } else { "FI_ATOMIC" };
            let why = format_args!("the endpoint was opened without {kind}; add it to the caps");
            return Err(refuse(FI_ENOSYS, c"transfer", why));
        }
        self.rank_at(access.dest)
    }

    fn start_access(
        &mut self,
        rank: Rank,
        Access { key, data, context, flags, .. }: Access,
        action: Action<'static>,
        copy: Option<Copied>,
    ) -> Result {
        let kind = if flags & FI_ATOMIC != 0 { IS_ATOMIC } else { 0 };
        let word = kind | action.len().min(i32::MAX as u64) << 32 | u64::from(data as u32);
        let id = self.endpoint.raw().access(rank, key, action).map_err(|error| {
            copy.into_iter().for_each(|copy| self.copies.free(copy));
            self.refusal(error)
        })?;
        let has_data = flags & FI_REMOTE_CQ_DATA != 0 && flags & (FI_WRITE | FI_ATOMIC) != 0;
        let flags = flags & (ONE_SIDED | FI_READ | FI_WRITE | FI_COMPLETION);
        self.remember(Operation { copy, ..Operation::new(id, context, flags) });
        if has_data {
            self.follow(id, rank, Sequel::Data { key, word });
        }
        Ok(())
    }

    /// Makes an entry for each write with remote CQ data that has come.
    #[inline(always)]
    pub(super) fn report_data(&mut self, reports: &mut Reports) {
        self.endpoint.raw().take_data(|word| {
            let kind = if word & IS_ATOMIC != 0 { FI_ATOMIC } else { FI_RMA };
            let fields = fi_cq_tagged_entry {
                flags: kind | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA | FI_COMPLETION,
                len: ((word & !IS_ATOMIC) >> 32) as usize,
                data: u64::from(word as u32),
                ..Default::default()
            };
            reports.succeed(&super::Side { counter: None, ..self.rx }, fields);
        });
    }
}

/// The span from the lowest buffer to the highest, and the buffers as ranges of it.
///
/// # Safety
/// The span must be used only within the ranges, and for as long as the buffers last.
unsafe fn ranges_of(
    buffers: &[iovec],
    mut offset: usize,
) -> (Destination<'static>, [Range; crate::offer::VECTOR_LIMIT]) {
    let used = buffers.iter().filter(|buffer| buffer.iov_len > 0);
    let low = used.clone().map(|buffer| buffer.iov_base).min().unwrap_or(std::ptr::null_mut());
    let high = used.map(|buffer| buffer.iov_base.addr() + buffer.iov_len).max().unwrap_or(0);
    let mut ranges = [Range::default(); _];
    for (range, &iovec { iov_base, iov_len: len }) in ranges.iter_mut().zip(buffers) {
        let start = if len == 0 { 0 } else { iov_base.addr() - low.addr() };
        *range = Range { offset, start, len };
        offset = offset.saturating_add(len);
    }
    // SAFETY: as promised.
    (unsafe { Destination::from_raw(low.cast(), high - low.addr()) }, ranges)
}
