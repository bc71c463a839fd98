//! The numbers that reductions work on, and what they do to them.

use core::fmt;

macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($(#[$each:meta])* $name:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum $type {
            $($(#[$each])* $name,)*
        }

        impl $type {
            /// In the order of their numbers.
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// Its name in messages, and in Python.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}
pub(super) use named;

named! {
    /// The type of an array's elements.
    Element {
        /// `i8`.
        I8 "int8",
        /// `u8`.
        U8 "uint8",
        /// `i16`.
        I16 "int16",
        /// `u16`.
        U16 "uint16",
        /// `i32`.
        I32 "int32",
        /// `u32`.
        U32 "uint32",
        /// `i64`.
        I64 "int64",
        /// `u64`.
        U64 "uint64",
        /// IEEE 754's floating point of 16 bits.
        F16 "float16",
        /// The upper 16 bits of an `f32`.
        BF16 "bfloat16",
        /// `f32`.
        F32 "float32",
        /// `f64`.
        F64 "float64",
        /// Two `f32`, the real part first.
        ComplexF32 "complex64",
        /// Two `f64`, the real part first.
        ComplexF64 "complex128",
    }
}

named! {
    /// How a reduction combines two elements.
    Op {
        /// Integers wrap.
        Sum "sum",
        /// Integers wrap.
        Product "prod",
        /// NaN wins, and -0 is below +0. Not for complex numbers.
        Min "min",
        /// The same.
        Max "max",
        /// The sum, divided by the number of its terms. Integers round towards 0.
        Average "avg",
        /// Bitwise, for integers.
        And "and",
        /// The same.
        Or "or",
        /// The same.
        Xor "xor",
    }
}

impl Element {
    /// Its size.
    #[inline(always)]
    pub const fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::ComplexF32 => 8,
            Self::ComplexF64 => 16,
        }
    }

    /// Whether `op` is defined for it.
    #[inline(always)]
    #[doc(hidden)]
    pub const fn allows(self, op: Op) -> bool {
        match op {
            Op::Sum | Op::Product | Op::Average => true,
            Op::Min | Op::Max => (self as u8) < Self::ComplexF32 as u8,
            Op::And | Op::Or | Op::Xor => (self as u8) < Self::F16 as u8,
        }
    }
}
