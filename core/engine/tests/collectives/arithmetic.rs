//! Every operation on every type, at lengths and alignments that end inside a vector.

use fastrand::Rng;
use spinwire_engine::collective::{Call, Element, Kind, Limits, Op};
use spinwire_engine::layout::Layout;

use crate::network::{Network, Task};

/// The allreduce of two members, which must get the same bytes although their vectors differ.
fn reduce(element: Element, op: Op, operands: [&[u8]; 2]) -> Vec<u8> {
    let network = Network::new(&[0, 0], Limits::USUAL);
    let mut buffers = [0, 1].map(|rank| [&[0][..rank], operands[rank]].concat());
    let tasks = buffers.iter_mut().enumerate().map(|(rank, buffer)| -> Task<'_> {
        // SAFETY: the task borrows the buffer.
        let output = unsafe { Layout::contiguous(buffer[rank..].as_mut_ptr(), operands[0].len()) };
        let (call, member) = (
            Call { element: Some(element), op, output, ..Call::new(Kind::Allreduce) },
            network.member(rank),
        );
        Box::pin(async move { member.run(&call).await.unwrap() })
    });
    network.run(tasks.collect(), &mut Rng::with_seed(0), |_| false);
    assert_eq!(buffers[0], buffers[1][1..], "{op} of {element}");
    buffers[0].clone()
}

macro_rules! check {
    ($element:ident, $type:ty, $values:expr, $($op:ident $function:expr),*) => {$({
        let values: Vec<$type> = $values;
        let pairs = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b)));
        let (left, right): (Vec<_>, Vec<_>) = pairs.clone().unzip();
        let function: fn($type, $type) -> $type = $function;
        let expected: Vec<_> = pairs.map(|(a, b)| function(a, b)).collect();
        let bytes = zerocopy::IntoBytes::as_bytes;
        let found = reduce(Element::$element, Op::$op, [bytes(&left[..]), bytes(&right[..])]);
        assert!(found == bytes(&expected[..]), "{} of {}", Op::$op, Element::$element);
    })*};
}

#[test]
fn integers_wrap_and_keep_their_signs() {
    macro_rules! integers {
        ($($element:ident $type:ident),*) => {$(
            check!(
                $element, $type, [0, 1, 2, 7, 100, !0, !6, $type::MIN, $type::MAX].into(),
                Sum $type::wrapping_add, Product $type::wrapping_mul, Min Ord::min, Max Ord::max,
                Average |a, b| a.wrapping_add(b) / 2, And |a, b| a & b, Or |a, b| a | b, Xor |a, b| a ^ b
            );
        )*};
    }
    integers!(I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64);
}

#[test]
fn floats_have_one_nan_and_ordered_zeros() {
    macro_rules! floats {
        ($($element:ident $complex:ident $type:ident),*) => {$({
            fn one(value: $type) -> $type {
                if value.is_nan() { $type::NAN } else { value }
            }
            fn unless_nan(a: $type, b: $type, value: $type) -> $type {
                if a.is_nan() || b.is_nan() { $type::NAN } else { value }
            }
            let odd_nan = $type::from_bits(!0 - 5);
            let values = [0.0, -0.0, 0.1, -3.5, $type::MAX, $type::MIN_POSITIVE / 4.0, $type::INFINITY, $type::NEG_INFINITY, odd_nan];
            check!(
                $element, $type, values.into(),
                Sum |a, b| one(a + b), Product |a, b| one(a * b), Average |a, b| one((a + b) / 2.0),
                Min |a, b| unless_nan(a, b, std::cmp::min_by(a, b, $type::total_cmp)),
                Max |a, b| unless_nan(a, b, std::cmp::max_by(a, b, $type::total_cmp))
            );
            check!(
                $complex, [$type; 2], [[1.0, 2.0], [-0.3, 0.7], [0.0, 1.0], [5.0, 0.0], [1e3, -9.1]].into(),
                Sum |[a, b], [c, d]| [a + c, b + d], Average |[a, b], [c, d]| [(a + c) / 2.0, (b + d) / 2.0],
                Product |[a, b], [c, d]| [a * c - b * d, a * d + b * c]
            );
        })*};
    }
    floats!(F32 ComplexF32 f32, F64 ComplexF64 f64);
}

#[test]
fn short_floats_are_numbers() {
    // 3 and -0.5, and then their sum, product, least, greatest and average.
    let formats = [
        (Element::F16, [0x4200u16, 0xb800], [0x4100u16, 0xbe00, 0xb800, 0x4200, 0x3d00]),
        (Element::BF16, [0x4040, 0xbf00], [0x4020, 0xbfc0, 0xbf00, 0x4040, 0x3fa0]),
    ];
    for (element, operands, results) in formats {
        let many = |half: u16| half.to_le_bytes().repeat(77);
        for (&op, result) in Op::ALL.iter().zip(results) {
            assert_eq!(reduce(element, op, [&many(operands[0]), &many(operands[1])]), many(result));
        }
    }
}
