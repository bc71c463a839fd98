//! Constants and plain structs.

use spinwire::Status;
use static_assertions::const_assert_eq;

/// The major version of this header. `spw_version` gives the library's.
pub const SPW_VERSION_MAJOR: u32 = 0;
/// The minor version.
pub const SPW_VERSION_MINOR: u32 = 1;
/// The patch version.
pub const SPW_VERSION_PATCH: u32 = 0;

/// The source that matches every sender.
pub const SPW_ANY_SOURCE: u32 = u32::MAX;
/// The `ignore` mask that ignores every bit of a tag.
pub const SPW_ANY_TAG: u64 = u64::MAX;
/// The timeout that never passes.
pub const SPW_FOREVER: i64 = -1;
/// Never a request. `spw_wait_all` and `spw_wait_any` skip it.
pub const SPW_REQUEST_NULL: u64 = 0;
/// Room for the text of any address, with its NUL.
pub const SPW_ADDRESS_MAX: usize = 128;

const_assert_eq!(SPW_ANY_SOURCE, spinwire::ANY_SOURCE);

/// An open operation. The call that gives its result frees it, and it is then stale: using it is
/// `SPW_ERR_STALE_REQUEST`. It means something only to the endpoint that made it.
pub type spw_request = u64;

/// What a message said about itself.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spw_status {
    /// The sender's tag.
    pub tag: u64,
    /// The bytes that were sent, even if the receive had less room.
    pub len: usize,
    /// The sender; for a send, the destination. Within a group it is always the sender's rank there.
    pub source: u32,
}

impl From<Status> for spw_status {
    #[inline(always)]
    fn from(Status { tag, len, source, .. }: Status) -> Self {
        Self { tag, len, source }
    }
}
