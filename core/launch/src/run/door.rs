//! The door: a socket that every rank inherits, and through which each endpoint hands the launcher
//! one end of its channel.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, Result};

use spinwire_sys::socket;

pub(super) fn send_channel(door: impl AsFd, channel: BorrowedFd<'_>) -> Result<()> {
    socket::send(door, &[0], &[channel]).map(drop)
}

/// `None` if the next message carries no descriptor.
pub(super) fn receive_channel(door: impl AsFd) -> Result<Option<OwnedFd>> {
    let mut channel = None;
    match socket::receive(door, &mut [0], |fd| _ = channel.get_or_insert(fd)) {
        // An empty message looks like the end, which cannot come while the server has both sides.
        Ok(_) | Err(Errno::CONNRESET) => channel.transpose(),
        Err(cause) => Err(cause),
    }
}

/// A copy of descriptor `number`, if that is the socket with this inode.
pub(super) fn inherited(number: RawFd, inode: u64) -> Result<OwnedFd> {
    if number < 0 {
        return Err(Errno::BADF);
    }
    // SAFETY: it is only looked at until it proves to be the door, which is there for us. A number
    // that is not open gives `EBADF`.
    let candidate = unsafe { BorrowedFd::borrow_raw(number) };
    // Checked before it is copied, since closing a copy of a file would drop its owner's locks.
    let status = fstat(candidate)?;
    if FileType::from_raw_mode(status.st_mode) != FileType::Socket || status.st_ino != inode {
        return Err(Errno::BADF);
    }
    rustix::io::fcntl_dupfd_cloexec(candidate, 0)
}
