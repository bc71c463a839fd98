//! What pays on this processor.

use std::sync::LazyLock;
use std::time::Instant;

use spinwire_engine::ring::{Bypass, CacheHints};

#[derive(Clone, Copy)]
struct Processor {
    is_intel: bool,
    has_cldemote: bool,
    /// Among AMD's, this marks Zen 4 and later.
    has_avx512: bool,
    /// Among AMD's, 0x1a is Zen 5.
    family: u32,
}

#[cfg(target_arch = "x86_64")]
fn processor() -> Option<Processor> {
    use std::arch::x86_64::{__cpuid, __cpuid_count};
    // In a virtual machine each question costs a trip to the hypervisor.
    static FOUND: LazyLock<Processor> = LazyLock::new(|| {
        let (vendor, version) = (__cpuid(0), __cpuid(1).eax);
        let features = (vendor.eax >= 7).then(|| __cpuid_count(7, 0));
        Processor {
            is_intel: vendor.ebx == u32::from_le_bytes(*b"Genu"),
            has_cldemote: features.is_some_and(|features| features.ecx & 1 << 25 != 0),
            has_avx512: features.is_some_and(|features| features.ebx & 1 << 16 != 0),
            family: (version >> 8 & 0xf) + (version >> 20 & 0xff),
        }
    });
    Some(*FOUND)
}

#[cfg(not(target_arch = "x86_64"))]
fn processor() -> Option<Processor> {
    None
}

/// AMD's cores load a line from a neighbour in about 100 ticks, and from another cache in over 300.
#[cfg(target_arch = "x86_64")]
pub(super) fn bypass() -> Option<Bypass> {
    use crate::sys::uncached;
    let copy = uncached::copier()?;
    Some(Bypass { from_bytes: 1536, copy, clock: uncached::ticks, far_ticks: 200 })
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn bypass() -> Option<Bypass> {
    None
}

fn nanoseconds() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

/// On Intel's servers, taking the next payload's lines early and pushing a short payload to the
/// shared cache both save a transfer. On AMD's, taking lines early pays only in a stream, and only
/// up to where `memcpy` begins to write whole lines; having the reader poll a reply's lines pays.
/// On Zen 4 a prefetch gains a stream of slots nothing, and stores must take them. Zen 5 gains
/// nothing by that or by bypassing its caches, but hands over a written line with its ownership, which
/// suits the baton's area.
pub(super) fn for_this_processor() -> CacheHints {
    let mut hints = CacheHints::default();
    hints.polls_to_own = true;
    hints.clock = Some(nanoseconds);
    match processor() {
        Some(Processor { is_intel: true, has_cldemote, .. }) => {
            (hints.prefetch_bytes, hints.demote_bytes) = (4096, if has_cldemote { 512 } else { 0 });
        }
        Some(Processor { family: 0x1a.., .. }) => {
            (hints.reply_bytes, hints.stream_bytes, hints.baton_bytes) = (512, 2048, 64 << 10);
        }
        Some(Processor { has_avx512, .. }) => {
            (hints.reply_bytes, hints.stream_bytes) = (512, 2048);
            (hints.claims_slots, hints.bypass) = (has_avx512, bypass());
        }
        None => {}
    }
    hints
}

/// AMD's copy from core to core so fast that, up to 64 KiB, a rendezvous costs more than it saves.
pub(super) fn favours_long_frames() -> bool {
    processor().is_some_and(|processor| !processor.is_intel)
}
