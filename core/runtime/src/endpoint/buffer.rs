//! Buffers that a request can own.

use std::sync::Arc;

use spinwire_engine::{Destination, Source};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A slice that stays where it is while its owner moves: a `Vec`, `Box`, `Arc`, reference or
/// [`Registered`](super::Registered).
pub trait SendBuffer: sealed::Readable {}

/// A [`SendBuffer`] that can be written: a `Vec`, `Box`, `&mut` or `Registered`. A `Vec` receives
/// into its length, not its capacity.
pub trait RecvBuffer: sealed::Writable {}

impl<B: sealed::Readable> SendBuffer for B {}
impl<B: sealed::Writable> RecvBuffer for B {}

pub(super) mod sealed {
    use super::*;

    pub trait Readable {
        fn source(&self) -> Source<'_>;
    }

    pub trait Writable {
        fn destination(&mut self) -> Destination<'_>;
    }

    macro_rules! readable {
        ($($owner:ty),*) => {$(
            impl<T: IntoBytes + Immutable> Readable for $owner {
                #[inline(always)]
                fn source(&self) -> Source<'_> {
                    self[..].as_bytes().into()
                }
            }
        )*};
    }

    macro_rules! writable {
        ($($owner:ty),*) => {$(
            impl<T: FromBytes + IntoBytes> Writable for $owner {
                #[inline(always)]
                fn destination(&mut self) -> Destination<'_> {
                    self[..].as_mut_bytes().into()
                }
            }
        )*};
    }

    readable!(Vec<T>, Box<[T]>, Arc<[T]>, &[T]);
    writable!(Vec<T>, Box<[T]>, &mut [T]);
}
