//! Memory from the kernel: private, or shared through a descriptor that has no name.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Zeroed, page-aligned memory that a forked child does not inherit.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns the pages, and itself hands out only atomics.
unsafe impl Send for Mapping {}

impl Mapping {
    pub fn private(len: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE) };
        Self::adopt(start?.cast(), len)
    }

    /// A file to share. Its pages are reserved and its size is sealed, so using it cannot fault.
    pub fn reserve_shared(len: usize) -> io::Result<OwnedFd> {
        // Past this limit the kernel would answer with a fatal signal.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len as u64) {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        let file = fs::memfd_create("spinwire", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::io::retry_on_intr(|| fs::fallocate(&file, FallocateFlags::empty(), 0, len as u64))?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(file)
    }

    /// Maps a file, which may be a peer's, if it is like those of [`Self::reserve_shared`].
    pub fn shared(file: impl AsFd, len: usize) -> io::Result<Self> {
        if !fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK)
            || fs::fstat(&file)?.st_size as u64 != len as u64
            || fs::fstatfs(&file)?.f_type != libc::TMPFS_MAGIC
        {
            return Err(io::Error::other("it is not sealed memory of the agreed size"));
        }
        let flags = MapFlags::SHARED | MapFlags::POPULATE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, READ_WRITE, flags, file, 0) };
        Self::adopt(start?.cast(), len)
    }

    fn adopt(start: *mut u8, len: usize) -> io::Result<Self> {
        let mapping = Self { start: NonNull::new(start).ok_or(io::ErrorKind::OutOfMemory)?, len };
        // SAFETY: these are our pages, and a child never uses or drops an inherited endpoint.
        unsafe { mm::madvise(start.cast(), len, Advice::LinuxDontFork) }?;
        Ok(mapping)
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The `index`th 8-byte word.
    ///
    /// # Panics
    /// If that is past the end.
    #[inline(always)]
    pub fn word(&self, index: usize) -> &AtomicU64 {
        assert!(index < self.len / 8);
        // SAFETY: it is in bounds and aligned, and any bits are a valid atomic.
        unsafe { self.start.cast::<AtomicU64>().add(index).as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: these are our pages, and whatever was made from `start` is dropped with us.
        _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
