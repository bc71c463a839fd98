//! Putting to, getting from and updating a peer's window.

#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Endpoint, RecvBuffer, Request, SendBuffer};
use crate::error::{Error, ErrorKind, Refused, Result};
use crate::in_flight::{Readable, Writable};
use crate::message::Rank;
use crate::op::windows::{self, Action, Attached, Key, Range, Ranges, Signal, Update, Verb};
use crate::op::{Destination, Detach, Layout, Raw, Source};

/// A peer's window, from [`Endpoint::attach`]. Offsets are in bytes. Dropping it detaches it, and
/// requests on it go on.
///
/// An access that is out of bounds, misaligned or not permitted is refused, and touches nothing.
/// After a timeout, or if its request is dropped, any part of it may take effect, then or later.
pub struct Remote<'a> {
    pub(super) attached: Attached,
    pub(super) raw: Raw<'a>,
}

/// A buffer, with the ranges of it that a request moves.
#[derive(Debug)]
#[non_exhaustive]
pub struct Ranged<B> {
    /// The buffer.
    pub buffer: B,
    /// The ranges, which many requests may share.
    pub ranges: Arc<[Range]>,
}

impl Endpoint {
    /// Attaches the window of `rank` that has this key. That peer must make some call meanwhile.
    pub fn attach(&self, rank: Rank, key: Key, timeout: Option<Duration>) -> Result<Remote<'_>> {
        // SAFETY: the result borrows the endpoint, so stays on its thread.
        let attached = self.raw().run(&mut unsafe { self.attaching(rank, key) }, timeout)?;
        Ok(Remote { attached, raw: self.raw() })
    }

    /// [`attach`](Self::attach) for bindings.
    ///
    /// # Safety
    /// Only the threads that may use the endpoint may use what it gives.
    #[doc(hidden)]
    pub unsafe fn attaching(&self, rank: Rank, key: Key) -> impl Detach<Output = Attached> + use<> {
        // SAFETY: the caller's promise.
        unsafe { windows::attach(&self.lock, rank, key) }
    }
}

macro_rules! atomics {
    ($($word:ty: $($(#[$doc:meta])* $name:ident $started:ident $verb:ident($($expected:ident)?);)*)*) => {$($(
        $(#[$doc])*
        #[inline]
        pub fn $name(&self, offset: usize, $($expected: $word,)? value: $word, timeout: Option<Duration>) -> Result<$word> {
            let update = Update::new(Verb::$verb, size_of::<$word>(), value.into(), [$($expected.into(),)? 0][0]);
            self.attached.update(offset, update, timeout).map(|old| old as $word)
        }

        #[doc = concat!("Starts a [`", stringify!($name), "`](Self::", stringify!($name), "). Its status has the [old value](crate::Status::old).")]
        pub fn $started(&self, offset: usize, $($expected: $word,)? value: $word) -> Result<Request<'a, ()>> {
            let update = Update::new(Verb::$verb, size_of::<$word>(), value.into(), [$($expected.into(),)? 0][0]);
            self.start(Action::Atomic(offset, update, Destination::EMPTY))
        }
    )*)*};
}

impl<'a> Remote<'a> {
    /// The window's owner.
    pub fn rank(&self) -> Rank {
        self.attached.rank()
    }

    /// The window's length in bytes.
    pub fn len(&self) -> usize {
        self.attached.len()
    }

    /// Whether the window has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Writes `data` from `offset` on, and returns once that needs no further call here.
    #[inline]
    pub fn put<T: IntoBytes + Immutable>(
        &self,
        offset: usize,
        data: &[T],
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.attached.put(offset, data.as_bytes().into(), timeout)
    }

    /// [`put`](Self::put) that then sets the `u64` at `signal_offset`. Whoever sees that value finds
    /// the data in place.
    pub fn put_signal<T: IntoBytes + Immutable>(
        &self,
        offset: usize,
        data: &[T],
        signal_offset: usize,
        value: u64,
        timeout: Option<Duration>,
    ) -> Result<()> {
        let signal = Some(Signal { offset: signal_offset, value });
        self.attached
            .perform(Action::put(data.as_bytes().into(), Ranges::At(offset), signal), timeout)
            .map(drop)
    }

    /// [`put`](Self::put) for each of some ranges of `data`.
    pub fn put_ranges<T: IntoBytes + Immutable>(
        &self,
        ranges: &[Range],
        data: &[T],
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.attached
            .perform(Action::put(data.as_bytes().into(), Ranges::List(ranges), None), timeout)
            .map(drop)
    }

    /// Fills `buffer` with the bytes from `offset` on.
    #[inline]
    pub fn get<T: FromBytes + IntoBytes>(
        &self,
        offset: usize,
        buffer: &mut [T],
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.attached.get(offset, buffer.as_mut_bytes().into(), timeout)
    }

    /// [`get`](Self::get) for each of some ranges of `buffer`.
    pub fn get_ranges<T: FromBytes + IntoBytes>(
        &self,
        ranges: &[Range],
        buffer: &mut [T],
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.attached
            .perform(Action::Get(buffer.as_mut_bytes().into(), Ranges::List(ranges)), timeout)
            .map(drop)
    }

    /// Waits until every put that was started before is in place.
    #[inline]
    pub fn flush(&self, timeout: Option<Duration>) -> Result<()> {
        self.attached.flush(timeout)
    }

    /// Starts a [`put`](Self::put) that owns its buffer. To borrow one, see [`Scope`](super::Scope).
    pub fn iput<B: SendBuffer + 'static>(
        &self,
        offset: usize,
        buffer: B,
    ) -> Result<Request<'a, B>, Refused<B>> {
        // SAFETY: a `'static` buffer that is forgotten lasts for ever.
        unsafe { self.start_put(offset, buffer, None) }
    }

    /// Starts a [`put_signal`](Self::put_signal).
    pub fn iput_signal<B: SendBuffer + 'static>(
        &self,
        offset: usize,
        buffer: B,
        signal_offset: usize,
        value: u64,
    ) -> Result<Request<'a, B>, Refused<B>> {
        // SAFETY: a `'static` buffer that is forgotten lasts for ever.
        unsafe { self.start_put(offset, buffer, Some(Signal { offset: signal_offset, value })) }
    }

    /// Starts a [`put_ranges`](Self::put_ranges).
    pub fn iput_ranges<B: SendBuffer + 'static>(
        &self,
        ranges: Arc<[Range]>,
        buffer: B,
    ) -> Result<Request<'a, Ranged<B>>, Refused<Ranged<B>>> {
        let list = erased(&ranges);
        let start = |held: &mut crate::in_flight::InFlight<_>| {
            // SAFETY: the request holds both until the access ends, or else they last for ever.
            let bytes = unsafe { refuse_view(held.scattered()).map(|()| held.source()) }?;
            self.attached.start(Action::put(bytes, list, None))
        };
        Request::start(self.raw, Ranged { buffer, ranges }, start)
    }

    /// Starts a [`get`](Self::get) that owns its buffer.
    pub fn iget<B: RecvBuffer + 'static>(
        &self,
        offset: usize,
        buffer: B,
    ) -> Result<Request<'a, B>, Refused<B>> {
        // SAFETY: a `'static` buffer that is forgotten lasts for ever.
        unsafe { self.start_get(Ranges::At(offset), buffer) }
    }

    /// Starts a [`get_ranges`](Self::get_ranges).
    pub fn iget_ranges<B: RecvBuffer + 'static>(
        &self,
        ranges: Arc<[Range]>,
        buffer: B,
    ) -> Result<Request<'a, Ranged<B>>, Refused<Ranged<B>>> {
        // SAFETY: the request holds both until the access ends, or else they last for ever.
        unsafe { self.start_get(erased(&ranges), Ranged { buffer, ranges }) }
    }

    /// Starts a [`flush`](Self::flush).
    pub fn iflush(&self) -> Result<Request<'a, ()>> {
        self.start(Action::Flush)
    }

    atomics! {
        u64:
        /// Adds to the `u64` at `offset`, wrapping, and gives its old value.
        fetch_add ifetch_add Add();
        /// Replaces the `u64` at `offset`, and gives its old value.
        swap iswap Swap();
        /// Replaces the `u64` at `offset` if it is `expected`, and gives its old value.
        compare_swap icompare_swap CompareSwap(expected);
    }

    atomics! {
        u32:
        /// [`fetch_add`](Self::fetch_add) for a `u32`.
        fetch_add32 ifetch_add32 Add();
        /// [`swap`](Self::swap) for a `u32`.
        swap32 iswap32 Swap();
        /// [`compare_swap`](Self::compare_swap) for a `u32`.
        compare_swap32 icompare_swap32 CompareSwap(expected);
    }

    fn start(&self, action: Action<'static>) -> Result<Request<'a, ()>> {
        Ok(Request::without_buffer(self.raw, self.attached.start(action)?))
    }

    /// # Safety
    /// If the request is forgotten, the buffer's bytes must last until the access has ended.
    pub(super) unsafe fn start_put<B: SendBuffer>(
        &self,
        offset: usize,
        buffer: B,
        signal: Option<Signal>,
    ) -> Result<Request<'a, B>, Refused<B>> {
        Request::start(self.raw, buffer, |buffer| {
            // SAFETY: the request holds the buffer until the access ends, or the caller does.
            let bytes = unsafe { refuse_view(buffer.scattered()).map(|()| buffer.source()) }?;
            self.attached.start(Action::put(bytes, Ranges::At(offset), signal))
        })
    }

    /// # Safety
    /// As for [`Self::start_put`], and that goes for the ranges too.
    pub(super) unsafe fn start_get<B: RecvBuffer>(
        &self,
        ranges: Ranges<'static>,
        buffer: B,
    ) -> Result<Request<'a, B>, Refused<B>> {
        Request::start(self.raw, buffer, |buffer| {
            // SAFETY: the caller's promise.
            let room =
                unsafe { refuse_view(buffer.scattered_room()).map(|()| buffer.destination()) }?;
            self.attached.start(Action::Get(room, ranges))
        })
    }
}

#[inline(always)]
fn refuse_view(layout: Option<Layout<'_>>) -> Result<()> {
    let words = "a put or get takes no view; pass a contiguous buffer, and ranges of the window";
    layout.map_or(Ok(()), |_| Err(Error::new(ErrorKind::InvalidArgument, words)))
}

/// For a request that holds the list.
fn erased(ranges: &Arc<[Range]>) -> Ranges<'static> {
    // SAFETY: both callers put this `Arc` in the request that uses the result.
    Ranges::List(unsafe { &*Arc::as_ptr(ranges) })
}

// SAFETY: the bytes are those of the buffer.
unsafe impl<B: Readable> Readable for Ranged<B> {
    fn source(&self) -> Source<'_> {
        self.buffer.source()
    }

    fn scattered(&self) -> Option<Layout<'_>> {
        self.buffer.scattered()
    }
}

// SAFETY: the room is that of the buffer.
unsafe impl<B: Writable> Writable for Ranged<B> {
    fn destination(&mut self) -> Destination<'_> {
        self.buffer.destination()
    }

    fn scattered_room(&mut self) -> Option<Layout<'_>> {
        self.buffer.scattered_room()
    }
}

impl fmt::Debug for Remote<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Remote({} bytes at rank {})", self.len(), self.rank())
    }
}
