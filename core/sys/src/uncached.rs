//! Stores that pass the caches by, and a clock that is fine enough to time one load.

use std::arch::asm;
use std::arch::x86_64::{_mm_lfence, _mm_sfence, _mm256_zeroupper, _rdtsc};

use spinwire_engine::{Destination, Source};

const LINE: usize = 64;

/// A copy to the start of a cache line, if this processor can make it.
pub fn copier() -> Option<fn(Destination<'_>, Source<'_>)> {
    // SAFETY: it is given out only if the processor has AVX.
    is_x86_feature_detected!("avx").then_some(|to, from| unsafe { copy(to, from) })
}

#[target_feature(enable = "avx")]
fn copy(mut to: Destination<'_>, from: Source<'_>) {
    assert!(to.as_ptr().addr().is_multiple_of(LINE));
    let whole_lines = to.len().min(from.len()) / LINE * LINE;
    // Part of a line has to be fetched first, which can go on beside the rest.
    to.reborrow().skip(whole_lines).fill(from.skip(whole_lines));
    for at in (0..whole_lines).step_by(LINE) {
        // SAFETY: both spans hold these bytes, `to` is aligned, and the fence below comes before
        // any other access. Unlike an intrinsic, this may read a C struct's padding.
        unsafe {
            asm!(
                "vmovdqu {low}, [{from}]",
                "vmovdqu {high}, [{from} + 32]",
                "vmovntdq [{to}], {low}",
                "vmovntdq [{to} + 32], {high}",
                from = in(reg) from.as_ptr().add(at),
                to = in(reg) to.as_ptr().add(at),
                low = out(ymm_reg) _,
                high = out(ymm_reg) _,
                options(nostack, preserves_flags),
            );
        }
    }
    // A releasing store does not order these stores. This does.
    _mm_sfence();
    // Older vector instructions are slow while the upper halves are in use.
    _mm256_zeroupper();
}

/// The processor's own count of time, at 2 to 5 ticks a nanosecond.
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has these, and they touch no memory.
    unsafe {
        _mm_lfence();
        let ticks = _rdtsc();
        _mm_lfence();
        ticks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[repr(align(64))]
    struct Lines([u8; 5 * LINE]);

    #[test]
    fn any_length_is_copied_from_any_address_and_nothing_more() {
        let copy = copier().expect("this test needs AVX");
        let bytes: Vec<u8> = (1..=250).cycle().take(6 * LINE).collect();
        for (start, len) in (0..LINE).flat_map(|start| (0..4 * LINE).map(move |len| (start, len))) {
            let (mut lines, wanted) = (Lines([0; 5 * LINE]), &bytes[start..][..len]);
            copy(Destination::from(&mut lines.0[..len]), Source::from(wanted));
            assert_eq!(lines.0.split_at(len), (wanted, &[0; 5 * LINE][len..]));
        }
    }
}
