//! Linux, behind safe types. This crate is a part of `spinwire`, and has no stable API of its own.

#![allow(missing_docs)]

mod alarm;
mod at_exit;
mod exit;
mod fork;
pub mod host;
mod mapping;
mod poller;
mod remote;
pub mod scheduler;
pub mod socket;
mod stderr;
pub mod stream;
mod table;
#[cfg(target_arch = "x86_64")]
pub mod uncached;

use std::io;

pub use alarm::Alarm;
pub use at_exit::at_exit;
pub use exit::DrainAtExit;
pub use fork::{Descriptor, fork_generation};
pub use mapping::{Mapping, SparseFile};
pub use poller::{Poller, Timer, Token, await_readable};
pub use remote::{Cookie, RemoteProcess};
use rustix::process::{Resource, getrlimit};
pub use socket::Socket;
pub use stderr::warn;
pub use table::{check_headroom, check_host_memory, room_for, table};

/// Words for a failed system call, with the limit behind it if there is one. `action` completes
/// "cannot ...".
pub fn describe_failure(action: &str, cause: &io::Error) -> String {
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
