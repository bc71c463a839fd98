//! The binary interface of libfabric, under the names that its manual uses.
//!
//! The layouts are those of version 1.17. Later versions, 2.x among them, only append fields.
//! Nothing here links with the library or needs its headers; `tests/headers.rs` compares every
//! declaration with them. A pointer to a struct that is not declared is a pointer to `c_void`,
//! and a C enumeration is a `u32`.

#![no_std]
#![allow(non_camel_case_types, missing_docs, reason = "libfabric's manual documents these names")]

use core::ffi::{c_char, c_int, c_void};

pub use libc::iovec;

/// An entry of a table of operations, which a provider may leave null.
macro_rules! op {
    (($($argument:ident: $type:ty),*) $(-> $result:ty)?) => {
        Option<unsafe extern "C" fn($($argument: $type),*) $(-> $result)?>
    };
}

/// Declares C structs, all zero by default, and records their layouts.
macro_rules! structs {
    ($(pub struct $name:ident { $(pub $field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy, Debug)]
            pub struct $name { $(pub $field: $type,)* }

            impl $name {
                // SAFETY: every field is an integer, a raw pointer or an optional function.
                pub const ZERO: Self = unsafe { core::mem::zeroed() };
            }

            impl Default for $name {
                fn default() -> Self {
                    Self::ZERO
                }
            }
        )*

        pub(crate) const STRUCTS: &[Layout] = &[$(Layout {
            name: stringify!($name),
            size: size_of::<$name>(),
            align: align_of::<$name>(),
            fields: &[$(
                (stringify!($field), memoffset::offset_of!($name, $field), size_of::<$type>())
            ),*],
        }),*];
    };
}

/// Declares constants, and records their values.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[doc(hidden)]
        pub const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

macro_rules! modules {
    ($($module:ident),*) => {
        $(pub use $module::*;)*

        #[doc(hidden)]
        pub const LAYOUTS: &[&[Layout]] = &[$($module::STRUCTS),*];
    };
}

mod atomic;
mod completion;
mod constants;
mod domain;
mod endpoint;
mod fabric;
mod info;
mod transfer;

pub use constants::*;
modules!(atomic, completion, domain, endpoint, fabric, info, transfer);

#[doc(hidden)]
pub struct Layout {
    pub name: &'static str,
    pub size: usize,
    pub align: usize,
    /// The name, offset and size of each.
    pub fields: &'static [(&'static str, usize, usize)],
}

pub type fi_addr_t = u64;

/// `FI_VERSION`.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

// These are exchanged in arrays or embedded in other structs, so no version can grow them.
static_assertions::assert_eq_size!(fid, [usize; 3]);
static_assertions::assert_eq_size!(fi_context2, [usize; 8]);
static_assertions::assert_eq_size!(fi_cq_tagged_entry, [u64; 6]);
