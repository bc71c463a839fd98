//! Copies to and from another process's memory.

use std::ffi::CStr;
use std::io::{self, Write};
use std::sync::atomic::AtomicU64;

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use spinwire_engine::{Destination, Source};

use super::scheduler::tick;

/// A random word in a process's private memory. Finding it proves that a PID is that process's.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cookie {
    address: u64,
    value: u64,
}

impl Cookie {
    pub fn of(word: &u64) -> Self {
        Self { address: std::ptr::from_ref(word).expose_provenance() as u64, value: *word }
    }
}

#[derive(Clone)]
pub struct RemoteProcess {
    pid: libc::pid_t,
    cookie: Cookie,
    verified_at: u64,
}

impl RemoteProcess {
    pub fn open(pid: libc::pid_t, cookie: Cookie) -> io::Result<Self> {
        let mut process = Self { pid, cookie, verified_at: 0 };
        process.verify().map(|()| process)
    }

    pub fn read(&mut self, from: u64, to: Destination<'_>) -> io::Result<()> {
        self.verify()?;
        self.copy_from(from, to)?;
        self.verify()
    }

    /// The kernel reads the address and the length in `to` when the write begins.
    pub fn write(&mut self, from: Source<'_>, to: &[AtomicU64; 2]) -> io::Result<()> {
        const { assert!(size_of::<libc::iovec>() == size_of::<[AtomicU64; 2]>()) };
        self.verify()?;
        let local = libc::iovec { iov_base: from.as_ptr().cast_mut().cast(), iov_len: from.len() };
        // SAFETY: this call only reads our memory: `from`, and the two words of `to`.
        whole(
            unsafe { libc::process_vm_writev(self.pid, &local, 1, to.as_ptr().cast(), 1, 0) },
            from.len(),
        )
    }

    /// [`read`](Self::read), with `from` as in [`write`](Self::write).
    pub fn read_at(&mut self, from: &[AtomicU64; 2], to: Destination<'_>) -> io::Result<()> {
        self.verify()?;
        let local = libc::iovec { iov_base: to.as_ptr().cast(), iov_len: to.len() };
        // SAFETY: `to` is writable, and of `from` the call only reads the two words.
        let read =
            unsafe { libc::process_vm_readv(self.pid, &local, 1, from.as_ptr().cast(), 1, 0) };
        whole(read, to.len())
    }

    /// Whether it is known to have died.
    pub fn is_gone(&mut self) -> bool {
        self.verify().is_err_and(|cause| cause.raw_os_error() == Some(libc::ESRCH))
    }

    /// Whether one of its threads is stopped, by a signal or a debugger. It allocates nothing.
    pub fn is_stopped(&self, thread: u32) -> bool {
        let (mut path, mut text) = ([0; 64], [0; 64]);
        _ = write!(&mut path[..], "/proc/{}/task/{thread}/stat", self.pid);
        let path = CStr::from_bytes_until_nul(&path).unwrap_or_default();
        let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        _ = file.and_then(|file| rustix::io::read(file, &mut text));
        // The state follows the thread's name, which is in brackets and may hold any byte.
        let state = text.iter().rposition(|&byte| byte == b')').and_then(|end| text.get(end + 2));
        matches!(state, Some(b'T' | b't'))
    }

    /// PIDs are reused, but not within one tick, so it looks once per tick. No look can cover the
    /// time until the copy, in which the peer may also `exec`: the calls take only a PID.
    fn verify(&mut self) -> io::Result<()> {
        let now = tick();
        if now != self.verified_at {
            let (mut found, Cookie { address, value }) = ([0u8; 8], self.cookie);
            self.copy_from(address, found[..].as_mut().into())?;
            if u64::from_ne_bytes(found) != value {
                return Err(io::Error::from_raw_os_error(libc::ESRCH));
            }
            self.verified_at = now;
        }
        Ok(())
    }

    fn copy_from(&self, from: u64, to: Destination<'_>) -> io::Result<()> {
        let local = libc::iovec { iov_base: to.as_ptr().cast(), iov_len: to.len() };
        let remote = libc::iovec { iov_base: from as *mut _, iov_len: to.len() };
        // SAFETY: `to` is writable, and the kernel checks the other side.
        whole(unsafe { libc::process_vm_readv(self.pid, &local, 1, &remote, 1, 0) }, to.len())
    }
}

fn whole(copied: isize, len: usize) -> io::Result<()> {
    match copied {
        ..0 => Err(io::Error::last_os_error()),
        copied if copied as usize == len => Ok(()),
        _ => Err(io::Error::from_raw_os_error(libc::EFAULT)),
    }
}
