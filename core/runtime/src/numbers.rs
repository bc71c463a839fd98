//! The types that reductions take.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Element;

/// A type whose values are those of an [`Element`]. It may be implemented for a type of the same size
/// and format.
pub trait Number: FromBytes + IntoBytes + Immutable {
    /// Its format.
    const ELEMENT: Element;
}

/// The bits of an IEEE 754 number of 16 bits.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(transparent)]
pub struct F16(pub u16);

/// The upper 16 bits of an `f32`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(transparent)]
pub struct BF16(pub u16);

/// A real part, and then an imaginary one.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Complex<T>(pub [T; 2]);

macro_rules! numbers {
    ($($type:ty: $element:expr),*) => {$(
        impl Number for $type {
            const ELEMENT: Element = $element;
        }
    )*};
}

numbers!(
    i8: Element::I8, u8: Element::U8, i16: Element::I16, u16: Element::U16, i32: Element::I32, u32: Element::U32, i64: Element::I64, u64: Element::U64,
    isize: if isize::BITS == 64 { Element::I64 } else { Element::I32 }, usize: if usize::BITS == 64 { Element::U64 } else { Element::U32 },
    F16: Element::F16, BF16: Element::BF16, f32: Element::F32, f64: Element::F64, Complex<f32>: Element::ComplexF32, Complex<f64>: Element::ComplexF64
);
