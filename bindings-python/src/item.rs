//! What the items of an array are, as far as collectives care.

use std::fmt;

use spinwire::Element::{self, *};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Item {
    Number(Element),
    Bool,
    /// They have no type, and so agree with any.
    Bytes,
    /// A number in another byte order than this machine's.
    Swapped,
    /// Any other of this size, such as a record or a date.
    Other(usize),
}

impl Item {
    /// From a format of the buffer protocol.
    pub fn of_format(format: &[u8], size: usize) -> Self {
        let (is_swapped, code) = match format {
            [b'<', code @ ..] => (cfg!(target_endian = "big"), code),
            [b'>' | b'!', code @ ..] => (cfg!(target_endian = "little"), code),
            [b'@' | b'=' | b'^', code @ ..] | code => (false, code),
        };
        let family = match code {
            b"b" | b"h" | b"i" | b"l" | b"q" | b"n" => 0,
            b"B" | b"H" | b"I" | b"L" | b"Q" | b"N" => 1,
            b"e" | b"f" | b"d" => 2,
            b"Zf" | b"Zd" | b"F" | b"D" => 5,
            b"?" => 6,
            _ => return Self::Other(size),
        };
        if is_swapped && size > 1 { Self::Swapped } else { Self::of_dlpack(family, size) }
    }

    /// From a `DLDataTypeCode`.
    #[inline]
    pub fn of_dlpack(family: u8, size: usize) -> Self {
        Self::Number(match (family, size) {
            (0, 1) => I8,
            (0, 2) => I16,
            (0, 4) => I32,
            (0, 8) => I64,
            (1, 1) => U8,
            (1, 2) => U16,
            (1, 4) => U32,
            (1, 8) => U64,
            (2, 2) => F16,
            (2, 4) => F32,
            (2, 8) => F64,
            (4, 2) => BF16,
            (5, 8) => ComplexF32,
            (5, 16) => ComplexF64,
            (6, 1) => return Self::Bool,
            _ => return Self::Other(size),
        })
    }

    /// What the members compare.
    #[inline]
    pub fn element(self) -> Option<Element> {
        match self {
            Self::Number(element) => Some(element),
            Self::Bool => Some(U8),
            _ => None,
        }
    }

    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::Number(element) => element.bytes(),
            Self::Other(size) => size.max(1),
            _ => 1,
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(element) => element.fmt(f),
            Self::Bool => f.write_str("bool"),
            Self::Bytes => f.write_str("bytes"),
            Self::Swapped => f.write_str("numbers in another byte order"),
            Self::Other(size) => write!(f, "other items of {size} bytes"),
        }
    }
}
