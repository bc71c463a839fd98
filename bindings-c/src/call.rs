//! What every collective shares: its constants, the checks of its buffers, and its two forms.

use std::ffi::{c_int, c_void};
use std::fmt;

use spinwire::op::groups::{Call, Element, Kind, Op, Roster};
use spinwire::op::{Layout, Slot};
use spinwire_foreign::settle_overlap;

use crate::arguments::{Output, list, memory, object, timeout};
use crate::codes::SPW_OK;
use crate::failure::{Failure, Result, guard};
use crate::group::{joined, spw_group};
use crate::layout::{layout, spw_layout};
use crate::types::spw_request;

// Types, operations and kinds share no number, so that one in another's place is refused.

/// `int8_t`.
pub const SPW_I8: c_int = 1;
/// `uint8_t`.
pub const SPW_U8: c_int = 2;
/// `int16_t`.
pub const SPW_I16: c_int = 3;
/// `uint16_t`.
pub const SPW_U16: c_int = 4;
/// `int32_t`.
pub const SPW_I32: c_int = 5;
/// `uint32_t`.
pub const SPW_U32: c_int = 6;
/// `int64_t`.
pub const SPW_I64: c_int = 7;
/// `uint64_t`.
pub const SPW_U64: c_int = 8;
/// IEEE 754's floating point of 16 bits.
pub const SPW_F16: c_int = 9;
/// The upper 16 bits of a `float`.
pub const SPW_BF16: c_int = 10;
/// `float`.
pub const SPW_F32: c_int = 11;
/// `double`.
pub const SPW_F64: c_int = 12;
/// Two `float`, the real part first.
pub const SPW_COMPLEX_F32: c_int = 13;
/// Two `double`, the real part first.
pub const SPW_COMPLEX_F64: c_int = 14;

/// The sum. Integers wrap.
pub const SPW_SUM: c_int = 32;
/// The product. Integers wrap.
pub const SPW_PRODUCT: c_int = 33;
/// The least. NaN wins, and -0 is below +0. Not for complex numbers.
pub const SPW_MIN: c_int = 34;
/// The greatest, likewise.
pub const SPW_MAX: c_int = 35;
/// The sum, divided by the number of its terms. Integers round towards 0.
pub const SPW_AVERAGE: c_int = 36;
/// Bitwise and, for integers.
pub const SPW_AND: c_int = 37;
/// Bitwise or, for integers.
pub const SPW_OR: c_int = 38;
/// Bitwise exclusive or, for integers.
pub const SPW_XOR: c_int = 39;

/// The `kind` of `spw_group_barrier`.
pub const SPW_BARRIER: c_int = 64;
/// The `kind` of `spw_broadcast`.
pub const SPW_BROADCAST: c_int = 65;
/// The `kind` of `spw_reduce`.
pub const SPW_REDUCE: c_int = 66;
/// The `kind` of `spw_allreduce`.
pub const SPW_ALLREDUCE: c_int = 67;
/// The `kind` of `spw_scan`.
pub const SPW_SCAN: c_int = 68;
/// The `kind` of `spw_reduce_scatter`.
pub const SPW_REDUCE_SCATTER: c_int = 69;
/// The `kind` of `spw_gather`.
pub const SPW_GATHER: c_int = 70;
/// The `kind` of `spw_allgather`.
pub const SPW_ALLGATHER: c_int = 71;
/// The `kind` of `spw_scatter`.
pub const SPW_SCATTER: c_int = 72;
/// The `kind` of `spw_alltoall`.
pub const SPW_ALLTOALL: c_int = 73;

const _: () = assert!(
    SPW_COMPLEX_F64 - SPW_I8 + 1 == Element::ALL.len() as c_int
        && SPW_XOR - SPW_SUM + 1 == Op::ALL.len() as c_int
        && SPW_ALLTOALL - SPW_BARRIER + 1 == Kind::ALL.len() as c_int
);

/// Any collective, on buffers of any layout. Leave 0 what the collective or this member does not use.
#[repr(C)]
pub struct spw_call {
    /// `SPW_ALLREDUCE` or another collective.
    pub kind: c_int,
    /// `SPW_F32` or another type, which a reduction needs. With 0 the elements are bytes.
    pub r#type: c_int,
    /// For a reduction.
    pub op: c_int,
    /// For a collective that has one.
    pub root: u32,
    /// If it equals `out`, the call is in place. Otherwise the two must share no byte.
    pub r#in: spw_layout,
    /// A broadcast uses only this.
    pub out: spw_layout,
    /// If the lengths of a scatter, reduce-scatter or alltoall vary: each member's elements in `in`.
    /// No member may leave it NULL then, though only the root of a scatter reads it.
    pub in_counts: *const usize,
    /// The same for `out` of a gather, allgather or alltoall.
    pub out_counts: *const usize,
    /// Zeroes, for later versions.
    pub reserved: [u64; 4],
}

/// The one of `all` that a constant stands for, if `first` stands for the first.
#[inline(always)]
fn chosen<T: Copy>(all: &[T], first: c_int, given: c_int, names: (&str, &str)) -> Result<T> {
    #[cold]
    #[inline(never)]
    fn refuse(given: c_int, (name, example): (&str, &str)) -> Failure {
        Failure::invalid(format_args!("`{name}` is {given}; pass a constant such as {example}"))
    }
    all.get(given.wrapping_sub(first) as usize).copied().ok_or_else(|| refuse(given, names))
}

#[inline(always)]
fn element(r#type: c_int) -> Result<Element> {
    chosen(Element::ALL, SPW_I8, r#type, ("type", "SPW_F32"))
}

/// A reduction with no buffers yet, and the size of its elements.
#[inline(always)]
pub(crate) fn reduction(kind: Kind, r#type: c_int, op: c_int) -> Result<(Call<'static>, usize)> {
    let (element, op) = (element(r#type)?, chosen(Op::ALL, SPW_SUM, op, ("op", "SPW_SUM"))?);
    Ok((Call { element: Some(element), op, ..Call::new(kind) }, element.bytes()))
}

#[cold]
#[inline(never)]
fn too_long(what: fmt::Arguments<'_>) -> Failure {
    Failure::invalid(format_args!("{what} cannot exist; look for a negative count or length"))
}

/// A buffer of `count` parts of `each` bytes.
#[inline(always)]
pub(crate) unsafe fn buffer(
    start: *const c_void,
    count: usize,
    each: usize,
    name: &str,
) -> Result<Layout<'static>> {
    let Some(len) = count.checked_mul(each) else {
        return Err(too_long(format_args!("`{name}` of {count} times {each} bytes")));
    };
    // SAFETY: the caller's promise, and it is null only if it is empty.
    unsafe {
        memory(start.cast_mut(), len, name)?;
        Ok(Layout::contiguous(start.cast_mut().cast(), len))
    }
}

/// A count for each member, and their sum.
pub(crate) unsafe fn counted(
    roster: &Roster,
    counts: *const usize,
    name: &str,
) -> Result<(&'static [usize], usize)> {
    // SAFETY: the caller's promise.
    let counts = unsafe { list(counts, roster.size() as usize, name) }?;
    let sum = counts.iter().try_fold(0usize, |sum, &count| sum.checked_add(count));
    Ok((counts, sum.ok_or_else(|| too_long(format_args!("the sum of `{name}`")))?))
}

/// How a collective is to end.
pub(crate) enum Form {
    /// Within this timeout.
    Blocking(i64),
    /// As a request, which goes here.
    Request(*mut spw_request),
}

impl Form {
    /// Carries out or starts the call that `describe` gives.
    #[inline(always)]
    pub unsafe fn of(
        self,
        group: *mut spw_group,
        describe: impl FnOnce(&Roster) -> Result<Call<'static>>,
    ) -> c_int {
        guard(
            #[inline(always)]
            || {
                // SAFETY: the caller's promise.
                let group = unsafe { joined(group) }?;
                let mut call = describe(group.roster())?;
                settle_overlap(&mut call, group.roster())?;
                match self {
                    Self::Blocking(timeout_ns) => {
                        group.perform(call, timeout(timeout_ns)?)?;
                        Ok(SPW_OK)
                    }
                    // SAFETY: the caller's promise, which keeps all that the call refers to.
                    Self::Request(request) => unsafe {
                        let request = Output::required(request, "request")?;
                        request.set(group.start(call, Slot::Reported)?.to_bits())
                    },
                }
            },
        )
    }
}

unsafe fn general(group: *mut spw_group, call: *const spw_call, form: Form) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        form.of(group, |roster| {
            let it: &'static spw_call = object(call, "call")?;
            if it.reserved != [0; 4] {
                return Err(Failure::invalid(format_args!(
                    "`reserved` of `call` is not zero; start from `spw_call call = {{0}}`"
                )));
            }
            let kind = chosen(Kind::ALL, SPW_BARRIER, it.kind, ("kind", "SPW_ALLREDUCE"))?;
            let mut call = match it.r#type {
                _ if kind.reduces() => reduction(kind, it.r#type, it.op)?.0,
                0 => Call::new(kind),
                given => Call { element: Some(element(given)?), ..Call::new(kind) },
            };
            let counts = |start: *const usize, name| match start.is_null() {
                true => Ok(None),
                false if kind.is_rooted() && it.root != roster.rank() => Ok(Some([].as_slice())),
                false => list(start, roster.size() as usize, name).map(Some),
            };
            if kind != Kind::Broadcast && it.r#in != it.out {
                call.input = Some(layout(&it.r#in, "in")?);
            }
            (call.root, call.output) = (it.root, layout(&it.out, "out")?);
            call.input_counts = counts(it.in_counts, "in_counts")?;
            call.output_counts = counts(it.out_counts, "out_counts")?;
            Ok(call)
        })
    }
}

/// Carries out any collective. It matches the same collective by its own name on other members.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_collective(
    group: *mut spw_group,
    call: *const spw_call,
    timeout_ns: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { general(group, call, Form::Blocking(timeout_ns)) }
}

/// Starts a `spw_collective`. Like its buffers, `*call` itself must stay as it is, and where it is,
/// until the request has given its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_icollective(
    group: *mut spw_group,
    call: *const spw_call,
    request: *mut spw_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { general(group, call, Form::Request(request)) }
}
