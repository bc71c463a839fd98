//! Parts of arrays whose elements do not lie side by side, and lists of separate slices.
#![allow(unsafe_code)]

use std::fmt;
use std::io::{IoSlice, IoSliceMut};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use spinwire_engine::layout::{Axis, Layout as Placed, Piece};
use spinwire_engine::{Destination, Source};
use zerocopy::{FromBytes, IntoBytes};

use crate::arrays::{Array, ArrayMut};
use crate::error::{Error, ErrorKind, Refused, Result};
use crate::in_flight::{Readable, Writable};

/// Which elements of an array a message has, and in which order. Make it once, as you would an MPI
/// datatype: applying it with [`of`](Self::of), and cloning it, allocate nothing.
///
/// The two ends of a message need not have the same layout, or both have one. A layout that is
/// received into should not name an element twice, since which value stays there is not specified.
///
/// ```
/// # let ep = spinwire::Endpoint::standalone(&spinwire::Config::new())?;
/// use spinwire::{FOREVER, Layout};
///
/// let (grid, mut row) = ([1, 2, 3, 4, 5, 6], [0; 2]);
/// let last_column = Layout::strided(2, &[(2, 3)])?;
/// ep.send_view(0, 7, last_column.of(&grid)?, FOREVER)?;
/// ep.recv(0, 7, &mut row, FOREVER)?;
/// assert_eq!(row, [3, 6]);
/// # Ok::<(), spinwire::Error>(())
/// ```
pub struct Layout<T> {
    plan: Arc<Plan>,
    items: PhantomData<fn() -> T>,
}

struct Plan {
    shape: Shape,
    len: usize,
    /// How many elements an array needs.
    reach: usize,
}

/// In bytes, from the start of the array.
enum Shape {
    Strided { first: usize, axes: Box<[Axis]> },
    Pieces(Box<[Piece]>),
}

// SAFETY: its pointers are only offsets.
unsafe impl Send for Plan {}
// SAFETY: as above.
unsafe impl Sync for Plan {}

/// The elements of an array that a [`Layout`] names. It is the buffer of a send or a receive.
pub struct View<A> {
    array: A,
    plan: Arc<Plan>,
}

/// Separate slices as one buffer: a `&[IoSlice]` to send, or a `&mut [IoSliceMut]` to receive into.
#[derive(Debug)]
pub struct Slices<L>(pub L);

fn invalid(words: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, words.into())
}

fn too_long() -> Error {
    invalid("the layout spans more bytes than any array can; check its counts, strides and ranges")
}

impl<T> Layout<T> {
    /// The elements from index `first` on, along axes that each have a count and a stride. The last
    /// axis changes fastest, and a stride may be negative. Column `c` of a matrix in row order is
    /// `strided(c, &[(rows, columns)])`.
    pub fn strided(first: usize, axes: &[(usize, isize)]) -> Result<Self> {
        if axes.iter().any(|&(count, _)| count == 0) {
            return Self::pieces([]);
        }
        let (mut len, mut lowest, mut highest) = (1usize, first, first);
        for &(count, stride) in axes {
            len = len.checked_mul(count).ok_or_else(too_long)?;
            let span = stride.unsigned_abs().checked_mul(count - 1).ok_or_else(too_long)?;
            if stride >= 0 {
                highest = highest.checked_add(span).ok_or_else(too_long)?;
                continue;
            }
            lowest = lowest.checked_sub(span).ok_or_else(|| {
                invalid("the layout steps back past the start of its array; raise `first`")
            })?;
        }
        // These wrap only if `new` refuses the layout, or for an axis that takes no step.
        let in_bytes = |&(count, stride): &(usize, isize)| Axis {
            count,
            stride: stride.wrapping_mul(size_of::<T>() as isize),
        };
        let (first, axes) =
            (first.wrapping_mul(size_of::<T>()), axes.iter().map(in_bytes).collect());
        Self::new(Shape::Strided { first, axes }, len, highest.checked_add(1).ok_or_else(too_long)?)
    }

    /// These ranges of indices, one after another.
    pub fn pieces(ranges: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        let (mut pieces, mut len, mut reach) = (Vec::<Piece>::new(), 0usize, 0);
        for Range { start, end } in ranges {
            let count = end.checked_sub(start).ok_or_else(|| {
                invalid(format!("the range {start}..{end} ends before it starts; swap its ends"))
            })?;
            (len, reach) = (len.checked_add(count).ok_or_else(too_long)?, reach.max(end));
            // These wrap only if `new` refuses the layout.
            let [start, len] = [start, count].map(|items| items.wrapping_mul(size_of::<T>()));
            pieces.push(Piece { start: std::ptr::without_provenance_mut(start), len });
        }
        Self::new(Shape::Pieces(pieces.into()), len, reach)
    }

    fn new(shape: Shape, len: usize, reach: usize) -> Result<Self> {
        let bytes = len.max(reach).checked_mul(size_of::<T>());
        bytes.filter(|&bytes| isize::try_from(bytes).is_ok()).ok_or_else(too_long)?;
        Ok(Self { plan: Arc::new(Plan { shape, len, reach }), items: PhantomData })
    }

    /// The number of elements that it names.
    pub fn len(&self) -> usize {
        self.plan.len
    }

    /// Whether it names none.
    pub fn is_empty(&self) -> bool {
        self.plan.len == 0
    }

    /// Those elements of `array`, which is owned or borrowed. It is refused if it is too short, or
    /// is itself not contiguous.
    pub fn of<A: Array<Item = T>>(&self, array: A) -> Result<View<A>, Refused<A>> {
        match self.check(&array.layout()) {
            Ok(()) => Ok(View { array, plan: self.plan.clone() }),
            Err(error) => Err(Refused::new(error, array)),
        }
    }

    /// Two parts of one array. Both may be written, and only through pointers, so they may overlap.
    pub(crate) fn both_of<'a>(layouts: [&'a Self; 2], array: &'a mut [T]) -> Result<[Placed<'a>; 2]>
    where
        T: FromBytes + IntoBytes,
    {
        let room = array.as_mut_bytes();
        let len = room.len();
        // SAFETY: it is borrowed mutably, and any bytes are valid items.
        let whole = unsafe { Placed::contiguous(room.as_mut_ptr(), len) };
        layouts.iter().try_for_each(|layout| layout.check(&whole))?;
        // SAFETY: both have accepted the array, which the result borrows.
        Ok(layouts.map(|layout| unsafe { layout.plan.place::<T>(whole.clone()) }))
    }

    fn check(&self, whole: &Placed<'_>) -> Result<()> {
        let reach = self.plan.reach;
        if whole.spread().start().is_none() {
            return Err(invalid(
                "the array is itself not contiguous; describe both steps in one layout",
            ));
        }
        if whole.len() >= reach * size_of::<T>() {
            return Ok(());
        }
        let len = whole.len() / size_of::<T>();
        Err(invalid(format!(
            "the layout needs an array of {reach} elements, and this one has {len}; check its counts, \
             strides and ranges"
        )))
    }
}

impl Plan {
    /// # Safety
    /// `whole` must be an array of `T` that [`Layout::check`] has accepted, and last as the result does.
    unsafe fn place<T>(&self, whole: Placed<'_>) -> Placed<'_> {
        let start = whole.spread().start().expect("it is contiguous");
        // SAFETY: every element lies within `reach`, and `Layout::new` has checked the length.
        unsafe {
            match &self.shape {
                Shape::Strided { first, axes } => {
                    Placed::strided(start.wrapping_add(*first), size_of::<T>(), axes)
                        .expect("it fits")
                }
                Shape::Pieces(pieces) => {
                    Placed::pieces_from(start, pieces, self.len * size_of::<T>())
                }
            }
        }
    }
}

impl<A> View<A> {
    /// Gives the array back.
    pub fn into_inner(self) -> A {
        self.array
    }
}

// SAFETY: the bytes are the array's, which nothing can reach to resize, and the plan is on the heap.
unsafe impl<A: Array> Array for View<A> {
    type Item = A::Item;

    fn layout(&self) -> Placed<'_> {
        // SAFETY: `of` has accepted the array, which the result borrows.
        unsafe { self.plan.place::<A::Item>(self.array.layout()) }
    }
}

// SAFETY: as above.
unsafe impl<A: ArrayMut> ArrayMut for View<A> {
    fn layout_mut(&mut self) -> Placed<'_> {
        // SAFETY: as above.
        unsafe { self.plan.place::<A::Item>(self.array.layout_mut()) }
    }
}

/// # Safety
/// `S` must be laid out as an `iovec`.
unsafe fn listed<S>(slices: &[S]) -> Placed<'_> {
    // SAFETY: so is a `Piece`, and the slices last for as long as the list is borrowed.
    let listed =
        unsafe { Placed::pieces(std::slice::from_raw_parts(slices.as_ptr().cast(), slices.len())) };
    listed.expect("the slices are too long for one message")
}

macro_rules! slices {
    ($([$($length:tt)*] $list:ty),*) => {$(
        // SAFETY: the list and its slices lie behind a reference.
        unsafe impl<$($length)*> Array for Slices<$list> {
            type Item = u8;

            fn layout(&self) -> Placed<'_> {
                // SAFETY: the standard library promises that of its slices, on Unix.
                unsafe { listed(&self.0[..]) }
            }
        }
    )*};
}

slices!([] &[IoSlice<'_>], [const N: usize] &[IoSlice<'_>; N]);
slices!([] &mut [IoSliceMut<'_>], [const N: usize] &mut [IoSliceMut<'_>; N]);

// SAFETY: each slice is borrowed mutably, by a list that is.
unsafe impl ArrayMut for Slices<&mut [IoSliceMut<'_>]> {
    fn layout_mut(&mut self) -> Placed<'_> {
        self.layout()
    }
}

// SAFETY: as above.
unsafe impl<const N: usize> ArrayMut for Slices<&mut [IoSliceMut<'_>; N]> {
    fn layout_mut(&mut self) -> Placed<'_> {
        self.layout()
    }
}

macro_rules! buffers {
    ($($name:ident),*) => {$(
        // SAFETY: an array keeps its bytes, and all that its layout refers to.
        unsafe impl<A> Readable for $name<A> where Self: Array {
            fn source(&self) -> Source<'_> {
                Source::EMPTY
            }

            fn scattered(&self) -> Option<Placed<'_>> {
                Some(self.layout())
            }
        }

        // SAFETY: as above, and any bytes may be written.
        unsafe impl<A> Writable for $name<A> where Self: ArrayMut {
            fn destination(&mut self) -> Destination<'_> {
                Destination::EMPTY
            }

            fn scattered_room(&mut self) -> Option<Placed<'_>> {
                Some(self.layout_mut())
            }
        }
    )*};
}

buffers!(View, Slices);

impl<T> Clone for Layout<T> {
    fn clone(&self) -> Self {
        Self { plan: self.plan.clone(), items: PhantomData }
    }
}

impl<T> fmt::Debug for Layout<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Layout({} of {} elements)", self.plan.len, self.plan.reach)
    }
}

impl<A> fmt::Debug for View<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({} elements)", self.plan.len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, Endpoint, FOREVER, Rights};

    fn elements(view: impl Array<Item = u16>) -> Vec<u16> {
        let mut elements = vec![0; view.layout().len() / 2];
        view.layout().spread().copy_to(elements.destination());
        elements
    }

    #[test]
    fn a_view_has_the_elements_that_its_layout_names() {
        let array = Vec::from_iter(0..12u16);
        let of = |layout: Result<Layout<u16>>| elements(layout.unwrap().of(&array).unwrap());
        assert_eq!(of(Layout::strided(1, &[(3, 4)])), [1, 5, 9]);
        assert_eq!(of(Layout::strided(10, &[(2, -8), (1, isize::MAX), (2, 1)])), [10, 11, 2, 3]);
        assert_eq!(of(Layout::strided(7, &[(2, 0)])), [7, 7]);
        assert!(of(Layout::strided(99, &[(0, 1)])).is_empty());
        assert_eq!(of(Layout::pieces([10..12, 3..3, 0..1])), [10, 11, 0]);
        assert_eq!(of(Layout::pieces(Some(4..6))), [4, 5]);
    }

    #[test]
    fn a_put_or_get_refuses_a_view() {
        let ep = Endpoint::standalone(&Config::new()).unwrap();
        let window = ep.window_allocate(8, Rights::READ | Rights::WRITE).unwrap();
        let remote = ep.attach(0, window.key(), FOREVER).unwrap();
        let view = || Layout::strided(0, &[(2, 2)]).unwrap().of(vec![0u8; 4]).unwrap();
        for refused in [remote.iput(0, view()).unwrap_err(), remote.iget(0, view()).unwrap_err()] {
            assert!(refused.to_string().contains("takes no view"), "{refused}");
        }
    }

    #[test]
    fn no_layout_reaches_outside_its_array() {
        let array = [0u16; 12];
        for layout in [Layout::strided(0, &[(4, 4)]), Layout::pieces([0..1, 12..13])] {
            let refused = layout.unwrap().of(&array).unwrap_err();
            assert!(refused.to_string().contains("13 elements, and this one has 12"), "{refused}");
        }
        let half = usize::MAX / 2;
        for layout in [
            Layout::<u16>::strided(7, &[(3, -4)]),
            Layout::strided(half, &[]),
            Layout::strided(usize::MAX, &[(2, 1)]),
            Layout::strided(0, &[(half, 0)]),
            Layout::strided(0, &[(half, 0), (4, 0)]),
            Layout::strided(0, &[(5, isize::MAX)]),
            Layout::pieces([0..1, Range { start: 2, end: 1 }]),
            Layout::pieces([0..1, half + 1..half + 2]),
        ] {
            assert_eq!(layout.unwrap_err().kind(), ErrorKind::InvalidArgument);
        }
        let pairs = Layout::strided(0, &[(2, 2)]).unwrap();
        assert!(Layout::strided(0, &[]).unwrap().of(pairs.of(&array).unwrap()).is_err());
    }
}
