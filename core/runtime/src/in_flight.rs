//! The one place where a buffer's lifetime is erased, so that the engine and the transports can
//! keep it from one call to the next.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::Arc;

use spinwire_engine::layout::Layout;
use spinwire_engine::{Destination, Source};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A value with bytes to send.
///
/// # Safety
/// The bytes must stay where they are, and readable, until the value is dropped, even if it moves.
pub unsafe trait Readable {
    /// The bytes.
    fn source(&self) -> Source<'_>;

    /// Where the bytes are instead, if they need not be contiguous. All that this refers to must stay
    /// as they do.
    #[inline(always)]
    fn scattered(&self) -> Option<Layout<'_>> {
        None
    }
}

/// A value with room to receive in.
///
/// # Safety
/// As for [`Readable`], and any bytes may be written to the room.
pub unsafe trait Writable {
    /// Whether the program can reach the room in some other way, as in Python. A message that is
    /// put back is then copied out of it.
    const IS_SHARED: bool = false;

    /// The room.
    fn destination(&mut self) -> Destination<'_>;

    /// As [`Readable::scattered`].
    #[inline(always)]
    fn scattered_room(&mut self) -> Option<Layout<'_>> {
        None
    }
}

/// A buffer that an operation may be using. Dropping this leaks the buffer.
///
/// `MaybeUninit`, which is always initialised here, lets a `Box` or `&mut` move while the engine
/// points into it.
pub(crate) struct InFlight<B>(MaybeUninit<B>);

impl<B> InFlight<B> {
    #[inline(always)]
    pub fn new(buffer: B) -> Self {
        Self(MaybeUninit::new(buffer))
    }

    /// # Safety
    /// The result must not be used after [`into_inner`](Self::into_inner), nor after `B`'s own
    /// lifetime.
    #[inline(always)]
    pub unsafe fn source(&self) -> Source<'static>
    where
        B: Readable,
    {
        // SAFETY: `new` initialised it, and `Readable` keeps the bytes for as long as it exists.
        unsafe {
            let bytes = self.0.assume_init_ref().source();
            Source::from_raw(bytes.as_ptr(), bytes.len())
        }
    }

    /// # Safety
    /// As for [`source`](Self::source).
    #[inline(always)]
    pub unsafe fn destination(&mut self) -> Destination<'static>
    where
        B: Writable,
    {
        // SAFETY: `new` initialised it, and `Writable` keeps the room for as long as it exists.
        unsafe {
            let room = self.0.assume_init_mut().destination();
            Destination::from_raw(room.as_ptr(), room.len())
        }
    }

    /// # Safety
    /// As for [`source`](Self::source).
    #[inline(always)]
    pub unsafe fn scattered(&self) -> Option<Layout<'static>>
    where
        B: Readable,
    {
        // SAFETY: as in `source`.
        unsafe { Some(self.0.assume_init_ref().scattered()?.erased()) }
    }

    /// # Safety
    /// As for [`source`](Self::source).
    #[inline(always)]
    pub unsafe fn scattered_room(&mut self) -> Option<Layout<'static>>
    where
        B: Writable,
    {
        // SAFETY: as in `destination`.
        unsafe { Some(self.0.assume_init_mut().scattered_room()?.erased()) }
    }

    /// # Safety
    /// No span that was taken from it may be in use.
    #[inline(always)]
    pub unsafe fn get_mut(&mut self) -> &mut B {
        // SAFETY: `new` initialised it, and the caller rules out other users.
        unsafe { self.0.assume_init_mut() }
    }

    /// Gives the buffer back, which ends the use of every span that was taken from it.
    #[inline(always)]
    pub fn into_inner(self) -> B {
        // SAFETY: `new` initialised it.
        unsafe { self.0.assume_init() }
    }

    /// # Safety
    /// No span that was taken from it may be in use.
    pub unsafe fn get(&self) -> &B {
        // SAFETY: `new` initialised it, and the caller rules out other users.
        unsafe { self.0.assume_init_ref() }
    }
}

macro_rules! readable {
    ($($owner:ty),*) => {$(
        // SAFETY: the items lie behind a pointer, and none of their bytes is padding.
        unsafe impl<T: IntoBytes + Immutable> Readable for $owner {
            #[inline(always)]
            fn source(&self) -> Source<'_> {
                self[..].as_bytes().into()
            }
        }
    )*};
}

macro_rules! writable {
    ($($owner:ty),*) => {$(
        // SAFETY: the items lie behind a unique pointer, and any bytes are valid items.
        unsafe impl<T: FromBytes + IntoBytes> Writable for $owner {
            #[inline(always)]
            fn destination(&mut self) -> Destination<'_> {
                self[..].as_mut_bytes().into()
            }
        }
    )*};
}

readable!(Vec<T>, Box<[T]>, Arc<[T]>, &[T]);
writable!(Vec<T>, Box<[T]>, &mut [T]);

// SAFETY: a span only points to its bytes, which last for its lifetime.
unsafe impl Readable for Source<'_> {
    #[inline(always)]
    fn source(&self) -> Source<'_> {
        *self
    }
}

// SAFETY: a span only points to its room, which lasts for its lifetime.
unsafe impl Writable for Destination<'_> {
    #[inline(always)]
    fn destination(&mut self) -> Destination<'_> {
        self.reborrow()
    }
}

// SAFETY: a layout only points to its bytes and its lists, which last for its lifetime.
unsafe impl Readable for Layout<'_> {
    fn source(&self) -> Source<'_> {
        Source::EMPTY
    }

    fn scattered(&self) -> Option<Layout<'_>> {
        Some(self.clone())
    }
}

// SAFETY: as above, and whoever makes a layout for a receive promises that it is writable.
unsafe impl Writable for Layout<'_> {
    fn destination(&mut self) -> Destination<'_> {
        Destination::EMPTY
    }

    fn scattered_room(&mut self) -> Option<Layout<'_>> {
        Some(self.clone())
    }
}
