//! The arithmetic of reductions. A result depends only on its operands: not on their alignment, the
//! vectors in use, or which NaN came first.
#![allow(unsafe_code)]

use core::mem::MaybeUninit;

use super::half::{bf16_to_f32, f16_to_f32, f32_to_bf16, f32_to_f16};
use super::{Element, Op, tree};
use crate::layout::Spread;
use crate::memory::prefetch;

/// Writes `left` combined with `right`, of so many bytes. The result may lie at or below either.
type Combine = unsafe fn(*mut u8, *const u8, *const u8, usize);

/// Divides so many bytes by a count.
type Divide = unsafe fn(*mut u8, usize, u32);

/// Several operands are combined in blocks of this size, whose partial results stay in the cache.
const BLOCK: usize = 4096;

/// How far ahead of its use an operand is asked for.
const AHEAD: usize = 1024;

#[repr(align(64))]
struct Block(#[expect(dead_code, reason = "it is used by pointer")] [u8; BLOCK]);

/// The vector instructions that may be used, beyond those of every processor of its kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Vectors {
    #[cfg_attr(not(all(target_arch = "x86_64", target_feature = "sse2")), expect(dead_code))]
    has_avx2: bool,
}

impl Vectors {
    /// # Safety
    /// The processor must have AVX2.
    pub const unsafe fn avx2() -> Self {
        Self { has_avx2: true }
    }
}

/// An operation on one type of element.
#[derive(Clone, Copy)]
pub(super) struct Reduction {
    combine: Combine,
    divide: Option<Divide>,
}

/// Whole vectors are read before any is written, which lets the compiler use them on operands that
/// may overlap.
#[inline(always)]
unsafe fn zip<T: Copy, const LANES: usize>(
    (out, left, right, bytes): (*mut u8, *const u8, *const u8, usize),
    combine: impl Fn(T, T) -> T,
) {
    let (out, left, right) = (out.cast::<T>(), left.cast::<T>(), right.cast::<T>());
    let (count, mut at) = (bytes / size_of::<T>(), 0);
    // SAFETY: all three have `count` elements, and any bits are a valid one.
    unsafe {
        while count - at >= LANES {
            // The processor's own prefetching keeps too few of another core's lines under way.
            prefetch(left.add(at).cast::<u8>().wrapping_add(AHEAD));
            prefetch(right.add(at).cast::<u8>().wrapping_add(AHEAD));
            let mut ours = left.add(at).cast::<[T; LANES]>().read_unaligned();
            let theirs = right.add(at).cast::<[T; LANES]>().read_unaligned();
            for lane in 0..LANES {
                ours[lane] = combine(ours[lane], theirs[lane]);
            }
            out.add(at).cast::<[T; LANES]>().write_unaligned(ours);
            at += LANES;
        }
        for at in at..count {
            let (ours, theirs) = (left.add(at).read_unaligned(), right.add(at).read_unaligned());
            out.add(at).write_unaligned(combine(ours, theirs));
        }
    }
}

/// The [`Combine`] that applies a function to elements of a type.
macro_rules! combine {
    ($vectors:ident, $type:ty, $function:expr) => {{
        #[inline(always)]
        unsafe fn plain(out: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
            // SAFETY: it asks the same of its caller.
            unsafe {
                zip::<$type, { 64 / size_of::<$type>() }>((out, left, right, bytes), $function)
            }
        }
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        {
            #[target_feature(enable = "avx2")]
            unsafe fn wide(out: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
                // SAFETY: it asks the same of its caller.
                unsafe { plain(out, left, right, bytes) }
            }
            if $vectors.has_avx2 { wide as Combine } else { plain as Combine }
        }
        #[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
        {
            _ = $vectors;
            plain as Combine
        }
    }};
}

/// The [`Divide`] that applies a function to each element of a type, and the count.
macro_rules! divide {
    ($type:ty, $function:expr) => {{
        unsafe fn divide(start: *mut u8, bytes: usize, count: u32) {
            let function: fn($type, u32) -> $type = $function;
            // SAFETY: it asks the same of its caller.
            unsafe {
                zip::<$type, { 64 / size_of::<$type>() }>((start, start, start, bytes), |sum, _| {
                    function(sum, count)
                })
            }
        }
        divide as Divide
    }};
}

macro_rules! floats {
    ($($module:ident $type:ident)*) => {$(
        mod $module {
            /// Processors pass on one operand's NaN, and compilers may swap the operands.
            #[inline(always)]
            pub fn settled(value: $type) -> $type {
                if value.is_nan() { $type::NAN } else { value }
            }

            /// Equal numbers differ at most in the sign of zero.
            #[inline(always)]
            pub fn min(a: $type, b: $type) -> $type {
                let (one, other) = (if a < b { a } else { b }, if b < a { b } else { a });
                let least = $type::from_bits(one.to_bits() | other.to_bits());
                if a.is_nan() | b.is_nan() { $type::NAN } else { least }
            }

            #[inline(always)]
            pub fn max(a: $type, b: $type) -> $type {
                settled(-min(-a, -b))
            }

            #[inline(always)]
            pub fn times([a, b]: [$type; 2], [c, d]: [$type; 2]) -> [$type; 2] {
                [settled(a * c - b * d), settled(a * d + b * c)]
            }
        }
    )*};
}
floats!(single f32 double f64);

fn combiner(vectors: Vectors, element: Element, op: Op) -> Combine {
    use Element::*;
    macro_rules! integer {
        ($type:ty, $unsigned:ty) => {
            match op {
                Op::Min => combine!(vectors, $type, Ord::min),
                Op::Max => combine!(vectors, $type, Ord::max),
                Op::Product => combine!(vectors, $unsigned, <$unsigned>::wrapping_mul),
                _ => combine!(vectors, $unsigned, <$unsigned>::wrapping_add),
            }
        };
    }
    macro_rules! float {
        ($type:ty, $module:ident, $widen:expr, $narrow:expr) => {
            match op {
                Op::Min => {
                    combine!(vectors, $type, |a, b| $narrow($module::min($widen(a), $widen(b))))
                }
                Op::Max => {
                    combine!(vectors, $type, |a, b| $narrow($module::max($widen(a), $widen(b))))
                }
                Op::Product => combine!(vectors, $type, |a, b| $narrow($widen(a) * $widen(b))),
                _ => combine!(vectors, $type, |a, b| $narrow($widen(a) + $widen(b))),
            }
        };
    }
    match (element, op) {
        (_, Op::And) => combine!(vectors, u8, |a, b| a & b),
        (_, Op::Or) => combine!(vectors, u8, |a, b| a | b),
        (_, Op::Xor) => combine!(vectors, u8, |a, b| a ^ b),
        (ComplexF32, Op::Product) => combine!(vectors, [f32; 2], single::times),
        (ComplexF64, Op::Product) => combine!(vectors, [f64; 2], double::times),
        (I8, _) => integer!(i8, u8),
        (U8, _) => integer!(u8, u8),
        (I16, _) => integer!(i16, u16),
        (U16, _) => integer!(u16, u16),
        (I32, _) => integer!(i32, u32),
        (U32, _) => integer!(u32, u32),
        (I64, _) => integer!(i64, u64),
        (U64, _) => integer!(u64, u64),
        (F16, _) => float!(u16, single, f16_to_f32, f32_to_f16),
        (BF16, _) => float!(u16, single, bf16_to_f32, f32_to_bf16),
        (F32 | ComplexF32, _) => float!(f32, single, f32::from, single::settled),
        (F64 | ComplexF64, _) => float!(f64, double, f64::from, double::settled),
    }
}

fn divider(element: Element) -> Divide {
    use Element::*;
    macro_rules! integer {
        ($type:ty, $wide:ty) => {
            divide!($type, |sum, count| (<$wide>::from(sum) / <$wide>::from(count)) as $type)
        };
    }
    match element {
        I8 => integer!(i8, i64),
        U8 => integer!(u8, u32),
        I16 => integer!(i16, i64),
        U16 => integer!(u16, u32),
        I32 => integer!(i32, i64),
        U32 => integer!(u32, u32),
        I64 => integer!(i64, i64),
        U64 => integer!(u64, u64),
        F16 => divide!(u16, |sum, count| f32_to_f16(f16_to_f32(sum) / count as f32)),
        BF16 => divide!(u16, |sum, count| f32_to_bf16(bf16_to_f32(sum) / count as f32)),
        F32 | ComplexF32 => divide!(f32, |sum, count| sum / count as f32),
        F64 | ComplexF64 => divide!(f64, |sum, count| sum / f64::from(count)),
    }
}

/// The address of contiguous bytes, of which there must be `len`.
#[inline(always)]
fn start_of(bytes: Spread<'_>, len: usize) -> *mut u8 {
    bytes.start().filter(|_| bytes.len() >= len).expect("an operand is contiguous and whole")
}

impl Reduction {
    /// The element must allow the operation.
    #[inline(always)]
    pub fn new(vectors: Vectors, element: Element, op: Op) -> Self {
        let divide = (op == Op::Average).then(|| divider(element));
        Self { combine: combiner(vectors, element, op), divide }
    }

    /// Fills `out`. All three are contiguous, and `out` may lie at or below an operand.
    #[inline(always)]
    pub fn combine(&self, out: Spread<'_>, left: Spread<'_>, right: Spread<'_>) {
        let len = out.len();
        // SAFETY: all three have that length, and the vectors were promised.
        unsafe {
            (self.combine)(start_of(out, len), start_of(left, len), start_of(right, len), len)
        }
    }

    /// Turns contiguous sums of so many terms into the result.
    #[inline(always)]
    pub fn finish(&self, sums: Spread<'_>, terms: usize) {
        if let Some(divide) = self.divide.filter(|_| terms > 1) {
            // SAFETY: they have that length.
            unsafe { divide(start_of(sums, 0), sums.len(), terms as u32) };
        }
    }

    /// Fills `out` from `count` contiguous operands, two or more, in the order of their tree. Unless
    /// `terms` is 0, that is the result of so many.
    #[inline(always)]
    pub fn fold<'a>(
        &self,
        out: Spread<'_>,
        count: usize,
        terms: usize,
        operand: impl Fn(usize) -> Spread<'a>,
    ) {
        if count == 2 && out.start().is_some() && self.divide.is_none() {
            self.combine(out, operand(0), operand(1));
        } else {
            self.fold_by_blocks(out, count, terms, &operand);
        }
    }

    #[inline(never)]
    fn fold_by_blocks<'a>(
        &self,
        out: Spread<'_>,
        count: usize,
        terms: usize,
        operand: &dyn Fn(usize) -> Spread<'a>,
    ) {
        let (mut first, mut second) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        for at in (0..out.len()).step_by(BLOCK) {
            let (out, half) = (out.part(at, BLOCK), tree::left_of(count));
            let (first, second) = (room_in(&mut first, out.len()), room_in(&mut second, out.len()));
            // `out` may be an operand, so nothing goes there until the last step.
            let left = self.subtree(first, (0, half), at, operand);
            let right = self.subtree(second, (half, count - half), at, operand);
            let result = if out.start().is_some() { out } else { first };
            self.combine(result, left, right);
            self.finish(result, terms);
            out.fill(result);
        }
    }

    /// One block of the result of some operands, which is in `room` unless there is only one.
    fn subtree<'a: 'r, 'r>(
        &self,
        room: Spread<'r>,
        (first, count): (usize, usize),
        at: usize,
        operand: &dyn Fn(usize) -> Spread<'a>,
    ) -> Spread<'r> {
        if count == 1 {
            return operand(first).part(at, room.len());
        }
        let (half, mut spare) = (tree::left_of(count), MaybeUninit::uninit());
        let left = self.subtree(room, (first, half), at, operand);
        let right = self.subtree(
            room_in(&mut spare, room.len()),
            (first + half, count - half),
            at,
            operand,
        );
        self.combine(room, left, right);
        room
    }
}

fn room_in(block: &mut MaybeUninit<Block>, len: usize) -> Spread<'_> {
    // SAFETY: it has that many bytes, and they are written before they are read.
    unsafe { Spread::from_raw(block.as_mut_ptr().cast(), len.min(BLOCK)) }
}
