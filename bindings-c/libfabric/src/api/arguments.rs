//! The flags and buffers of transfers.

use std::ffi::CStr;

use spinwire_fabric_abi::*;

use super::object::allow_flags;
use crate::Result;
use crate::library::refuse;
use crate::offer::{SEND_FLAGS, VECTOR_LIMIT};
use crate::state::Side;

/// Where the flags of a send, a read, a write or an atomic come from.
#[derive(Clone, Copy)]
pub enum Flags {
    Defaults,
    Given(u64),
    /// An inject has no entry, however the queue was bound.
    Inject,
}

impl Flags {
    /// The flags of an operation of this `kind`, with those of the kind.
    #[inline(always)]
    pub fn resolve(self, call: &CStr, kind: u64, side: &Side, defaults: u64) -> Result<u64> {
        let flags = match self {
            Self::Inject => return Ok(FI_INJECT | kind),
            Self::Defaults => defaults & SEND_FLAGS,
            Self::Given(flags) => {
                // Callers often repeat the kind of operation among its flags.
                let allowed = SEND_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_SEND;
                allow_flags(call, flags, allowed | kind)?;
                flags
            }
        };
        Ok(flags | kind | side.forced_flags & FI_COMPLETION)
    }
}

/// An array, which may be null if it is empty.
///
/// # Safety
/// It must have `count` entries, for as long as the result is used.
#[inline(always)]
pub unsafe fn entries<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: as promised.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

/// The buffers of a send, a read or a write.
///
/// # Safety
/// As for [`entries`].
#[inline(always)]
pub unsafe fn vector_of<'a>(vector: *const iovec, count: usize) -> Result<&'a [iovec]> {
    if count > VECTOR_LIMIT {
        return Err(refuse(FI_EINVAL, c"transfer", format_args!("iov_limit is {VECTOR_LIMIT}")));
    }
    // SAFETY: as promised.
    Ok(unsafe { entries(vector, count) })
}

/// The one buffer of a vector, or an empty one.
///
/// # Safety
/// `vector` must have `count` entries.
#[inline(always)]
pub unsafe fn only_buffer(vector: *const iovec, count: usize) -> Result<iovec> {
    match count {
        0 => Ok(iovec { iov_base: std::ptr::null_mut(), iov_len: 0 }),
        // SAFETY: it has one.
        1 => Ok(unsafe { *vector }),
        _ => Err(refuse(FI_EINVAL, c"transfer", format_args!("it takes one buffer, not {count}"))),
    }
}

/// Declares calls by their arguments after the endpoint, and what those mean to a function.
macro_rules! calls {
    ($start:ident: $($name:ident($($argument:tt: $type:ty),*) => ($($meaning:expr),*);)*) => {$(
        // A shortcut that falls back on one stays free of its saving of registers.
        #[inline(never)]
        pub unsafe extern "C" fn $name(endpoint: *mut fid_ep, $($argument: $type),*) -> isize {
            // SAFETY: libfabric's manual asks for all that is needed.
            super::object::count(|| unsafe { $start(endpoint, $($meaning),*) })
        }
    )*};
}
pub(super) use calls;
