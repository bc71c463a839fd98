//! Floating point of 16 bits, to and from `f32`. Each way is a choice among values that are all
//! worked out, so that loops over it vectorise. Rounding is to nearest, and ties go to even.

#[inline(always)]
pub fn f16_to_f32(half: u16) -> f32 {
    let (sign, rest) = (u32::from(half & 0x8000) << 16, u32::from(half & 0x7fff));
    let subnormal = (rest as i32 as f32 * (1.0 / (1 << 24) as f32)).to_bits();
    let bias = if rest >= 0x7c00 { 255 - 31 } else { 127 - 15 };
    f32::from_bits(sign | if rest < 0x400 { subnormal } else { (rest << 13) + (bias << 23) })
}

#[inline(always)]
pub fn f32_to_f16(value: f32) -> u16 {
    let (sign, rest) = ((value.to_bits() >> 16) & 0x8000, value.to_bits() & 0x7fff_ffff);
    // The last bit of 0.5 is worth the least subnormal, so the addition does the rounding.
    let subnormal = (f32::from_bits(rest) + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let rounded = (rest + 0xfff + ((rest >> 13) & 1)).wrapping_sub((127 - 15) << 23) >> 13;
    let finite = if rest < (127 - 14) << 23 { subnormal } else { rounded.min(0x7c00) };
    (if rest > 0x7f80_0000 { 0x7e00 } else { sign | finite }) as u16
}

#[inline(always)]
pub fn bf16_to_f32(half: u16) -> f32 {
    f32::from_bits(u32::from(half) << 16)
}

#[inline(always)]
pub fn f32_to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + ((bits >> 16) & 1)) >> 16;
    (if value.is_nan() { 0x7fc0 } else { rounded }) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every value is what its fields say, and so is the rounding on both sides of every tie.
    fn check(fraction_bits: u32, widen: fn(u16) -> f32, narrow: fn(f32) -> u16) {
        let (one, infinity) = (1u16 << fraction_bits, 0x7fff >> fraction_bits << fraction_bits);
        let exact = |half: u16| {
            let (exponent, fraction) =
                (i32::from(half / one), f64::from(half % one) / f64::from(one));
            let bias = i32::from(infinity / one / 2);
            (fraction + f64::from(exponent.min(1))) * 2f64.powi(exponent.max(1) - bias)
        };
        for half in 0..infinity {
            assert_eq!([widen(half), -widen(half | 0x8000)].map(f64::from), [exact(half); 2]);
            let tie = ((exact(half) + exact(half + 1)) / 2.0) as f32;
            let around = [widen(half), tie.next_down(), tie, tie.next_up()];
            let expected = [half, half, half + half % 2, half + 1];
            assert_eq!(around.map(narrow), expected);
            assert_eq!(around.map(|value| narrow(-value)), expected.map(|half| half | 0x8000));
        }
        assert_eq!([f32::MAX, f32::INFINITY].map(narrow), [infinity; 2]);
        assert!(widen(infinity) == f32::INFINITY && widen(infinity + 1).is_nan());
        assert_eq!(narrow(-f32::NAN), infinity | (one / 2));
    }

    #[test]
    fn both_formats_convert_exactly() {
        check(10, f16_to_f32, f32_to_f16);
        check(7, bf16_to_f32, f32_to_bf16);
    }
}
