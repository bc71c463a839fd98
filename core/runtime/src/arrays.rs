//! Buffers of elements, which need not lie side by side.
#![allow(unsafe_code)]

use std::sync::Arc;

use spinwire_engine::layout::Layout;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Elements to read: a `Vec`, `Box<[T]>` or `Arc<[T]>`, a reference to one of those, to a slice or to
/// an array, or a view of any of these.
///
/// # Safety
/// It is not for other crates to implement. The bytes of its layout must stay where they are, and
/// readable, until it is dropped, even if it moves. So must all that the layout refers to.
pub unsafe trait Array {
    /// Its elements.
    type Item;

    #[doc(hidden)]
    fn layout(&self) -> Layout<'_>;
}

/// Elements to write: a `Vec` or a `Box<[T]>`, a mutable reference, or a view of one.
///
/// # Safety
/// As for [`Array`], and any bytes may be written.
pub unsafe trait ArrayMut: Array {
    #[doc(hidden)]
    fn layout_mut(&mut self) -> Layout<'_>;
}

macro_rules! arrays {
    ($([$($length:tt)*] $owner:ty),*) => {$(
        // SAFETY: the items lie behind a pointer, and none of their bytes is padding.
        unsafe impl<T: IntoBytes + Immutable, $($length)*> Array for $owner {
            type Item = T;

            #[inline(always)]
            fn layout(&self) -> Layout<'_> {
                // SAFETY: they are borrowed, and only read.
                unsafe { Layout::contiguous(self.as_ptr().cast_mut().cast(), size_of_val(&self[..])) }
            }
        }
    )*};
}

macro_rules! mutable_arrays {
    ($([$($length:tt)*] $owner:ty),*) => {$(
        arrays!([$($length)*] $owner);

        // SAFETY: the pointer is unique, and any bytes are valid items.
        unsafe impl<T: FromBytes + IntoBytes + Immutable, $($length)*> ArrayMut for $owner {
            #[inline(always)]
            fn layout_mut(&mut self) -> Layout<'_> {
                let len = size_of_val(&self[..]);
                // SAFETY: they are borrowed mutably.
                unsafe { Layout::contiguous(self.as_mut_ptr().cast(), len) }
            }
        }
    )*};
}

arrays!([] &[T], [const N: usize] &[T; N], [] &Vec<T>, [] &Box<[T]>, [] Arc<[T]>, [] &Arc<[T]>);
mutable_arrays!([] &mut [T], [const N: usize] &mut [T; N], [] Vec<T>, [] &mut Vec<T>, [] Box<[T]>, [] &mut Box<[T]>);
