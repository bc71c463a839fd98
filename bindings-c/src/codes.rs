//! Result codes. Their numbers never change.

use std::ffi::{c_char, c_int};

pub(crate) use spinwire_foreign::code_of;
use spinwire_foreign::{INTERNAL, KINDS, last_failure};

use crate::arguments::terminated;

/// Success.
pub const SPW_OK: c_int = 0;
/// Not yet; nothing is wrong.
pub const SPW_PENDING: c_int = 1;
/// The message or text was longer than the buffer, which holds its start.
pub const SPW_ERR_TRUNCATED: c_int = -1;
/// The time ran out.
pub const SPW_ERR_TIMEOUT: c_int = -2;
/// The peer has died, closed, or cannot be reached.
pub const SPW_ERR_PEER_LOST: c_int = -3;
/// The operation was cancelled, and had no effect.
pub const SPW_ERR_CANCELLED: c_int = -4;
/// The sender took back the message that this receive had matched.
pub const SPW_ERR_WITHDRAWN: c_int = -5;
/// Every request is in use.
pub const SPW_ERR_NO_FREE_REQUEST: c_int = -6;
/// The request was never made, or its result has been taken.
pub const SPW_ERR_STALE_REQUEST: c_int = -7;
/// No peer has this rank.
pub const SPW_ERR_INVALID_RANK: c_int = -8;
/// An argument makes no sense.
pub const SPW_ERR_INVALID_ARGUMENT: c_int = -9;
/// A stated limit would be passed.
pub const SPW_ERR_LIMIT: c_int = -10;
/// A setting is unknown or has a bad value.
pub const SPW_ERR_SETTINGS: c_int = -11;
/// The job could not be joined.
pub const SPW_ERR_STARTUP: c_int = -12;
/// The endpoint has been closed.
pub const SPW_ERR_CLOSED: c_int = -13;
/// The endpoint was inherited through `fork`.
pub const SPW_ERR_FORKED: c_int = -14;
/// The operating system refused something.
pub const SPW_ERR_SYSTEM: c_int = -15;
/// A bug in spinwire. Use the endpoint for nothing but `spw_finalize`, and keep the failed
/// call's buffer until then.
pub const SPW_ERR_INTERNAL: c_int = -16;
/// The key is not that of an open window, or the window lacks the right.
pub const SPW_ERR_DENIED: c_int = -17;
/// The members of a group disagree on a collective.
pub const SPW_ERR_MISMATCH: c_int = -18;
/// The group is broken, since a member has given up a collective. `spw_group_shrink` gives a new one.
pub const SPW_ERR_BROKEN: c_int = -19;

const _: () = assert!(KINDS[KINDS.len() - 1].1 == SPW_ERR_BROKEN && INTERNAL == SPW_ERR_INTERNAL);

static DESCRIPTIONS: [[u8; 128]; KINDS.len()] = {
    let mut all = [[0; 128]; KINDS.len()];
    let mut index = 0;
    while index < KINDS.len() {
        all[index] = terminated(KINDS[index].0.describe());
        index += 1;
    }
    all
};

/// `SPW_OK` if something is done, otherwise `SPW_PENDING`.
#[inline(always)]
pub(crate) fn done_or_pending(done: bool) -> c_int {
    if done { SPW_OK } else { SPW_PENDING }
}

/// What a code means in general. The text is static, and never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn spw_strerror(code: c_int) -> *const c_char {
    match (code, KINDS.iter().position(|&(_, known)| known == code)) {
        (_, Some(index)) => DESCRIPTIONS[index].as_ptr().cast(),
        (SPW_OK, _) => c"success".as_ptr(),
        (SPW_PENDING, _) => c"not done yet; try again".as_ptr(),
        (SPW_ERR_INTERNAL, _) => c"a bug in spinwire; please report it".as_ptr(),
        _ => c"not a spinwire result code".as_ptr(),
    }
}

/// The cause and the remedy of this thread's latest failure, or "" if it has had none.
///
/// The text lasts until the thread's next failure or its end. Success does not clear it.
#[unsafe(no_mangle)]
pub extern "C" fn spw_last_error() -> *const c_char {
    // SAFETY: it is this thread's, and only the address of its words is taken.
    unsafe { &raw const (*last_failure()).words }.cast()
}
