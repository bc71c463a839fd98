//! Copies to and from another process's memory.

use std::io;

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

pub struct RemoteProcess {
    pid: libc::pid_t,
    cookie: Cookie,
    verified_at: u64,
}

type Call = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> isize;

impl RemoteProcess {
    pub fn open(pid: libc::pid_t, cookie: Cookie) -> io::Result<Self> {
        let mut process = Self { pid, cookie, verified_at: 0 };
        process.verify().map(|()| process)
    }

    pub fn read(&mut self, from: u64, to: Destination<'_>) -> io::Result<()> {
        self.verify()?;
        // SAFETY: `to` is writable.
        unsafe { self.copy(libc::process_vm_readv, to.as_ptr(), from, to.len()) }?;
        self.verify()
    }

    pub fn write(&mut self, from: Source<'_>, to: u64) -> io::Result<()> {
        self.verify()?;
        // SAFETY: this call only reads our memory, and `from` is readable.
        unsafe { self.copy(libc::process_vm_writev, from.as_ptr().cast_mut(), to, from.len()) }
    }

    /// PIDs are reused, but not within one tick, so it looks once per tick. No look can cover the
    /// time until the copy, in which the peer may also `exec`: the calls take only a PID.
    fn verify(&mut self) -> io::Result<()> {
        let now = tick();
        if now != self.verified_at {
            let (mut found, Cookie { address, value }) = (0u64, self.cookie);
            // SAFETY: `found` has 8 writable bytes.
            unsafe { self.copy(libc::process_vm_readv, (&raw mut found).cast(), address, 8) }?;
            if found != value {
                return Err(io::Error::from_raw_os_error(libc::ESRCH));
            }
            self.verified_at = now;
        }
        Ok(())
    }

    /// # Safety
    /// `call` must be allowed to do what it does to `len` bytes at `local`.
    unsafe fn copy(&self, call: Call, local: *mut u8, remote: u64, len: usize) -> io::Result<()> {
        let local = libc::iovec { iov_base: local.cast(), iov_len: len };
        let remote = libc::iovec { iov_base: remote as *mut _, iov_len: len };
        // SAFETY: the caller vouches for our side, and the kernel checks the other.
        match unsafe { call(self.pid, &local, 1, &remote, 1, 0) } {
            ..0 => Err(io::Error::last_os_error()),
            copied if copied as usize == len => Ok(()),
            _ => Err(io::Error::from_raw_os_error(libc::EFAULT)),
        }
    }
}
