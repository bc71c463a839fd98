//! The structs of `spinwire/abi.hpp`, and conversions of arguments.

use std::mem::MaybeUninit;
use std::pin::Pin;
use std::slice;
use std::time::Duration;

use static_assertions::assert_eq_size;

use crate::bridge::ffi::Collector;
use crate::endpoint::Core;
use crate::failure::{Failure, Noted, Result};
use crate::groups::Collective;
use crate::views::Layout;
use crate::windows::Access;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Status {
    pub tag: u64,
    pub len: usize,
    pub source: u32,
}

impl From<spinwire::Status> for Status {
    #[inline(always)]
    fn from(spinwire::Status { tag, len, source, .. }: spinwire::Status) -> Self {
        Self { tag, len, source }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
#[expect(dead_code, reason = "the header sets the others")]
pub enum State {
    Empty,
    Done,
    Pending,
    Failed,
}

#[repr(C)]
pub struct Operation {
    pub state: State,
    /// Its `Core` only while it is pending.
    pub attachment: *mut Core,
    pub id: u64,
    pub status: MaybeUninit<Status>,
}

// request.hpp asserts the same.
assert_eq_size!(Operation, [u64; 6]);

#[repr(C)]
pub struct Parked {
    pub data: *mut u8,
    pub len: usize,
    pub held: [u64; 8],
}

/// Borrowed bytes.
#[repr(C)]
pub struct Text {
    data: *const u8,
    len: usize,
}

impl Text {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the header's promise; only an empty text may be null.
        if self.len == 0 { &[] } else { unsafe { slice::from_raw_parts(self.data, self.len) } }
    }

    pub fn as_str(&self, name: &str) -> Result<&str> {
        str::from_utf8(self.bytes()).map_err(|cause| {
            Noted::invalid(format_args!("the {name} is not text ({cause}); pass it in UTF-8"))
        })
    }
}

impl Collector {
    pub fn give(self: Pin<&mut Self>, text: impl AsRef<[u8]>, number: u64) {
        let bytes = text.as_ref();
        self.add(&Text { data: bytes.as_ptr(), len: bytes.len() }, number);
    }
}

#[inline(always)]
pub fn duration(nanoseconds: i64) -> Option<Duration> {
    u64::try_from(nanoseconds).ok().map(Duration::from_nanos)
}

macro_rules! same_in_cpp {
    ($($name:ident = $id:literal,)*) => {$(
        // SAFETY: abi.hpp defines a trivial struct with the same fields.
        unsafe impl cxx::ExternType for $name {
            type Id = cxx::type_id!($id);
            type Kind = cxx::kind::Trivial;
        }
    )*};
}

same_in_cpp! {
    Status = "spinwire::Status",
    Operation = "spinwire::detail::Operation",
    Parked = "spinwire::detail::Parked",
    Failure = "spinwire::detail::Failure",
    Text = "spinwire::detail::Text",
    Access = "spinwire::detail::Access",
    Layout = "spinwire::detail::Layout",
    Collective = "spinwire::detail::Collective",
}
