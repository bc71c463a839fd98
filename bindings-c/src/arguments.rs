//! Checks what C passes in, and writes what it gets back.
//!
//! Each unsafe function here needs its pointer to be null, or valid as the header describes.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt::{self, Write};
use std::ptr::NonNull;
use std::slice;
use std::time::Duration;

use spinwire::op::{Destination, Source};
use spinwire::{Error, ErrorKind, Status};

use crate::codes::{SPW_OK, SPW_PENDING};
use crate::failure::{Failure, Result, contain};
use crate::types::{SPW_FOREVER, spw_status};

/// A place for a result, which need not be initialised.
pub(crate) struct Output<T>(NonNull<T>);

impl<T> Output<T> {
    #[inline(always)]
    pub unsafe fn required(pointer: *mut T, name: &str) -> Result<Self> {
        NonNull::new(pointer).map(Self).ok_or_else(|| Failure::null(name))
    }

    /// Stores the result of a call that has succeeded.
    #[inline(always)]
    pub fn set(&self, value: T) -> Result<c_int> {
        // SAFETY: whoever made `self` promised that it is writable.
        unsafe { self.0.write(value) };
        Ok(SPW_OK)
    }
}

/// A place for a result that the caller may do without.
#[derive(Clone, Copy)]
pub(crate) struct Optional<T>(Option<NonNull<T>>);

impl<T> Optional<T> {
    pub const NONE: Self = Self(None);

    #[inline(always)]
    pub unsafe fn new(pointer: *mut T) -> Self {
        Self(NonNull::new(pointer))
    }

    /// An element of an array that is null or longer than `index`.
    #[inline(always)]
    pub unsafe fn element(array: *mut T, index: usize) -> Self {
        // SAFETY: the element is within the array.
        Self(NonNull::new(array).map(|array| unsafe { array.add(index) }))
    }

    #[inline(always)]
    pub fn set(self, value: T) {
        if let Some(place) = self.0 {
            // SAFETY: whoever made `self` promised that it is writable.
            unsafe { place.write(value) };
        }
    }
}

impl Optional<spw_status> {
    /// Stores the status of an operation, however it ended.
    #[inline(always)]
    pub fn ended(self, result: spinwire::Result<Status>) -> Result<c_int> {
        self.set(result.map_err(|error| self.failed(error))?.into());
        Ok(SPW_OK)
    }

    /// The same for an operation that may be pending.
    #[inline(always)]
    pub fn polled(self, result: spinwire::Result<Option<Status>>) -> Result<c_int> {
        match result {
            Ok(Some(status)) => self.ended(Ok(status)),
            Ok(None) => Ok(SPW_PENDING),
            Err(error) => Err(self.failed(error)),
        }
    }

    #[cold]
    #[inline(never)]
    pub fn failed(self, error: Error) -> Failure {
        if let Some(status) = error.status() {
            self.set(status.into());
        }
        error.into()
    }
}

/// Something that this library has made, or a struct of the caller's.
#[inline(always)]
pub(crate) unsafe fn object<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or_else(|| Failure::null(name))
}

/// Frees what this library has boxed, unless that is null.
pub(crate) unsafe fn free<T>(boxed: *mut T) {
    _ = contain(|| {
        // SAFETY: the caller gives it up.
        Ok(NonNull::new(boxed).map(|boxed| drop(unsafe { Box::from_raw(boxed.as_ptr()) })))
    });
}

/// Refuses `count` elements at `start` if no program could have them.
#[inline(always)]
fn check_span<T>(start: *const T, count: usize, name: &str) -> Result<()> {
    #[cold]
    #[inline(never)]
    fn refuse(is_null: bool, count: usize, name: &str) -> Failure {
        let (fault, remedy) = match is_null {
            true => ("is NULL", "pass a valid pointer, or length 0"),
            false => ("cannot exist", "look for a negative length"),
        };
        Failure::invalid(format_args!("`{name}` of length {count} {fault}; {remedy}"))
    }
    if count > isize::MAX as usize / size_of::<T>() || (start.is_null() && count != 0) {
        return Err(refuse(start.is_null(), count, name));
    }
    Ok(())
}

#[inline(always)]
pub(crate) unsafe fn payload(buf: *const c_void, len: usize) -> Result<Source<'static>> {
    check_span(buf.cast::<u8>(), len, "buf")?;
    // SAFETY: the caller's promise, and it is null only if it is empty.
    Ok(unsafe { Source::from_raw(buf.cast(), len) })
}

#[inline(always)]
pub(crate) unsafe fn room(buf: *mut c_void, capacity: usize) -> Result<Destination<'static>> {
    // SAFETY: the caller's promise.
    unsafe { memory(buf, capacity, "buf") }
}

/// [`room`] for an argument of any name.
#[inline(always)]
pub(crate) unsafe fn memory(
    start: *mut c_void,
    len: usize,
    name: &str,
) -> Result<Destination<'static>> {
    check_span(start.cast::<u8>(), len, name)?;
    // SAFETY: the caller's promise, and it is null only if it is empty.
    Ok(unsafe { Destination::from_raw(start.cast(), len) })
}

/// Pass `MaybeUninit` as `T` for an array that is only written.
#[inline(always)]
pub(crate) unsafe fn array<'a, T>(start: *mut T, count: usize, name: &str) -> Result<&'a mut [T]> {
    check_span(start, count, name)?;
    // SAFETY: the caller's promise, and it is neither null nor too long.
    Ok(if start.is_null() { &mut [] } else { unsafe { slice::from_raw_parts_mut(start, count) } })
}

/// [`array`] for one that is only read.
pub(crate) unsafe fn list<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    check_span(start, count, name)?;
    // SAFETY: the caller vouches for `count` elements, and it is neither null nor too long.
    Ok(if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, count) } })
}

#[inline(always)]
pub(crate) fn timeout(nanoseconds: i64) -> Result<Option<Duration>> {
    #[cold]
    #[inline(never)]
    fn refuse(nanoseconds: i64) -> Failure {
        Failure::invalid(format_args!(
            "the timeout of {nanoseconds} ns is negative; pass 0 or more, or SPW_FOREVER"
        ))
    }
    match nanoseconds {
        SPW_FOREVER => Ok(None),
        0.. => Ok(Some(Duration::from_nanos(nanoseconds as u64))),
        _ => Err(refuse(nanoseconds)),
    }
}

pub(crate) unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<&'a str> {
    if start.is_null() {
        return Err(Failure::null(name));
    }
    // SAFETY: the caller's promise, and it is not null.
    unsafe { CStr::from_ptr(start) }.to_str().map_err(|cause| {
        Failure::invalid(format_args!("`{name}` is not text ({cause}); pass it in UTF-8"))
    })
}

/// A caller's buffer for text, and its place for the full length.
pub(crate) struct TextOutput {
    buffer: Destination<'static>,
    len: Optional<usize>,
}

impl TextOutput {
    pub unsafe fn new(buf: *mut c_char, capacity: usize, len: *mut usize) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Ok(Self { buffer: room(buf.cast(), capacity)?, len: Optional::new(len) }) }
    }

    pub fn set(self, text: impl fmt::Display) -> Result<c_int> {
        let capacity = self.buffer.len();
        let len = write_clipped(self.buffer, format_args!("{text}"));
        self.len.set(len);
        if len < capacity {
            return Ok(SPW_OK);
        }
        Err(Failure::new(
            ErrorKind::Truncated,
            format_args!("the text does not fit in {capacity} bytes; pass {} or more", len + 1),
        ))
    }
}

/// Writes the whole characters that fit before a NUL, and returns the length of all the text.
fn write_clipped(buffer: Destination<'_>, text: fmt::Arguments<'_>) -> usize {
    struct Clipped<'a> {
        buffer: Destination<'a>,
        written: usize,
        offered: usize,
    }

    impl Write for Clipped<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let room = self.buffer.len().saturating_sub(self.offered + 1).min(text.len());
            let end = (0..=room).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
            let fitting = &text.as_bytes()[..end];
            self.written += self.buffer.reborrow().skip(self.written).fill(fitting.into());
            self.offered += text.len();
            Ok(())
        }
    }

    let mut clipped = Clipped { buffer, written: 0, offered: 0 };
    _ = clipped.write_fmt(text);
    clipped.buffer.skip(clipped.written).fill([0].as_slice().into());
    clipped.offered
}

/// `text` with at least one NUL after it.
pub(crate) const fn terminated<const N: usize>(text: &str) -> [u8; N] {
    assert!(text.len() < N);
    let mut bytes = [0; N];
    bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
    bytes
}
