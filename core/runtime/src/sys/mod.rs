//! Linux, behind safe types.

mod alarm;
mod exit;
mod farewell;
mod fork;
mod mapping;
mod poller;
mod remote;
pub(crate) mod scheduler;
pub(crate) mod socket;
mod stderr;
pub(crate) mod stream;
mod table;
#[cfg(target_arch = "x86_64")]
pub(crate) mod uncached;

use std::io;

pub(crate) use alarm::Alarm;
pub(crate) use exit::DrainAtExit;
pub use farewell::at_exit;
pub(crate) use fork::{Descriptor, fork_generation};
pub(crate) use mapping::{Mapping, SparseFile};
pub(crate) use poller::{Poller, Timer, Token, await_readable};
pub(crate) use remote::{Cookie, RemoteProcess};
use rustix::process::{Resource, getrlimit};
use rustix::rand::{GetRandomFlags, getrandom};
pub(crate) use socket::Socket;
pub use stderr::warn;
pub(crate) use table::{check_headroom, room_for, table};
use zerocopy::{FromBytes, IntoBytes};

use crate::error::{Error, Result};

/// A value that nobody can guess.
pub(crate) fn random<T: FromBytes + IntoBytes>() -> Result<T> {
    const { assert!(size_of::<T>() <= 256, "longer reads may be cut short") };
    let mut value = T::new_zeroed();
    rustix::io::retry_on_intr(|| getrandom(value.as_mut_bytes(), GetRandomFlags::empty()))
        .map_err(|cause| Error::system("get random bytes", cause))?;
    Ok(value)
}

/// Words for a failed system call, with the limit behind it if there is one. `action` completes
/// "cannot ...".
pub(crate) fn describe_failure(action: &str, cause: &io::Error) -> String {
    let limit = |resource| getrlimit(resource).current.unwrap_or(u64::MAX);
    match cause.raw_os_error() {
        Some(libc::EMFILE) => format!(
            "cannot {action}: all {} descriptors of RLIMIT_NOFILE are in use, and spinwire needs \
             about 20 plus one for each connected peer; raise the limit with `ulimit -n`",
            limit(Resource::Nofile)
        ),
        Some(libc::ETOOMANYREFS) => format!(
            "cannot {action}: this user's processes have more descriptors in transit than the {} of \
             RLIMIT_NOFILE; raise the limit with `ulimit -n`",
            limit(Resource::Nofile)
        ),
        Some(libc::ENOMEM) if limit(Resource::As) != u64::MAX => format!(
            "cannot {action}: {cause}, and RLIMIT_AS allows {} bytes; raise the limit with \
             `ulimit -v`, or choose smaller pools",
            limit(Resource::As)
        ),
        Some(libc::EFBIG) => format!(
            "cannot {action}: RLIMIT_FSIZE allows only {} bytes; raise the limit with `ulimit -f`",
            limit(Resource::Fsize)
        ),
        Some(libc::ENOMEM | libc::ENOSPC) => {
            format!("cannot {action}: {cause}; free some memory, or raise this job's memory limit")
        }
        _ => format!("cannot {action}: {cause}"),
    }
}
