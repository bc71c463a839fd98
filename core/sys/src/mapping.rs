//! Memory from the kernel: private, or shared through a descriptor that has no name.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use super::Descriptor;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A sparse file gets its pages in steps of this size.
const STEP: usize = 256 << 10;

/// Zeroed, page-aligned memory. A forked child inherits only that of a [`SparseFile`], since safe
/// code may hold references into that.
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns the pages, and itself hands out only atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn private(len: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE) };
        Self::adopt(start?.cast(), len)
    }

    /// A file to share. Its pages are reserved and its size is sealed, so using it cannot fault.
    pub fn reserve_shared(len: usize) -> io::Result<OwnedFd> {
        let file = create(len)?;
        reserve(&file, 0..len)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(file)
    }

    /// Maps a file, which may be a peer's, if it is like those of [`Self::reserve_shared`].
    pub fn shared(file: impl AsFd, len: usize) -> io::Result<Self> {
        if sealed_len(&file)? != len {
            return Err(io::Error::other("it is not of the agreed size"));
        }
        let flags = MapFlags::SHARED | MapFlags::POPULATE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, READ_WRITE, flags, file, 0) };
        Self::adopt(start?.cast(), len)
    }

    /// Maps a peer's [`SparseFile`], unless it is longer than `most`.
    pub fn read_only(file: impl AsFd, most: usize) -> io::Result<Self> {
        match sealed_len(&file)? {
            len if len > most => Err(io::Error::other("it is larger than any of ours")),
            len => Self::inherited(&file, len, ProtFlags::READ),
        }
    }

    /// Maps a peer's [`SparseFile`] of this length. Its pages are found as they are used.
    pub fn of_peer(file: impl AsFd, len: usize, is_written: bool) -> io::Result<Self> {
        if sealed_len(&file)? != len {
            return Err(io::Error::other("it is not of the agreed size"));
        }
        let access = if is_written { READ_WRITE } else { ProtFlags::READ };
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, 0) };
        Self::adopt(start?.cast(), len)
    }

    fn inherited(file: impl AsFd, len: usize, access: ProtFlags) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, 0) }?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len })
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

    #[expect(clippy::len_without_is_empty, reason = "the kernel maps no empty range")]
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

    /// [`word`](Self::word) and the next.
    pub fn word_pair(&self, index: usize) -> &[AtomicU64; 2] {
        assert!(index + 1 < self.len / 8);
        // SAFETY: both are in bounds and aligned, and any bits are a valid atomic.
        unsafe { self.start.cast::<AtomicU64>().add(index).cast().as_ref() }
    }

    /// # Safety
    /// The memory must have no other use, and the result must not be used after `self` is dropped.
    pub unsafe fn as_arena(&self) -> &'static mut [std::mem::MaybeUninit<u8>] {
        // SAFETY: the mapping has this length, and the caller makes this its only reference.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr().cast(), self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: these are our pages, and whatever was made from `start` is dropped with us.
        _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// A file to share that takes memory only as its start is reserved. What a forked child writes
/// stays in the child.
pub struct SparseFile {
    /// First, so that it ends before the mapping.
    file: Descriptor,
    memory: Mapping,
    /// Only a hint, since reserving twice does no harm.
    reserved: AtomicUsize,
}

impl SparseFile {
    /// One that no peer can write.
    pub fn map(len: usize) -> io::Result<Self> {
        Self::map_for(len, false)
    }

    pub fn map_for(len: usize, peers_write: bool) -> io::Result<Self> {
        let file = Descriptor::open(|| create(len))?;
        let memory = Mapping::inherited(&file, len, READ_WRITE)?;
        if !peers_write {
            // Linux before 5.1 lacks this seal, and peers then merely do not write.
            _ = fs::fcntl_add_seals(&file, SealFlags::FUTURE_WRITE);
        }
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let start = memory.start.addr().get();
        // SAFETY: that is the mapping, which the order of the fields keeps for longer.
        unsafe { file.unshare_in_children(start..start + len) };
        Ok(Self { file, memory, reserved: AtomicUsize::new(0) })
    }

    pub fn memory(&self) -> &Mapping {
        &self.memory
    }

    /// Closes the file, so that no further peer can map it.
    pub fn into_memory(self) -> Mapping {
        self.memory
    }

    /// Puts a private copy in the memory's place, which peers can no longer change.
    pub fn stop_sharing(&self) -> io::Result<()> {
        let (start, len) = (self.memory.start.as_ptr(), self.memory.len);
        // SAFETY: the copy is new and as long, and replaces only our own pages, which are plain bytes.
        unsafe {
            let copy = mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE)?;
            copy.copy_from_nonoverlapping(start.cast(), len);
            mm::mremap_fixed(copy, len, len, mm::MremapFlags::MAYMOVE, start.cast())?;
        }
        self.file.forget_view();
        Ok(())
    }

    /// Afterwards, using the first `len` bytes cannot fault.
    #[inline]
    pub fn reserve(&self, len: usize) -> io::Result<()> {
        let reserved = self.reserved.load(Relaxed);
        if len > reserved {
            let end = len.next_multiple_of(STEP).min(self.memory.len);
            reserve(&self.file, reserved..end)?;
            self.reserved.store(end, Relaxed);
        }
        Ok(())
    }
}

impl AsFd for SparseFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn create(len: usize) -> io::Result<OwnedFd> {
    // Past this limit the kernel would answer with a fatal signal.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len as u64) {
        return Err(io::Error::from_raw_os_error(libc::EFBIG));
    }
    let file = fs::memfd_create("spinwire", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, len as u64)?;
    Ok(file)
}

fn reserve(file: impl AsFd, bytes: std::ops::Range<usize>) -> io::Result<()> {
    let (start, len) = (bytes.start as u64, bytes.len() as u64);
    Ok(rustix::io::retry_on_intr(|| fs::fallocate(&file, FallocateFlags::empty(), start, len))?)
}

/// The length of a file, which may be a peer's, if it is memory that can never shrink.
fn sealed_len(file: impl AsFd) -> io::Result<usize> {
    if !fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK)
        || fs::fstatfs(&file)?.f_type != libc::TMPFS_MAGIC
    {
        return Err(io::Error::other("it is not sealed memory"));
    }
    fs::fstat(&file)?.st_size.try_into().map_err(io::Error::other)
}
