//! Which cache hints pay on this processor.

use spinwire_engine::ring::CacheHints;

/// On Intel's servers, taking the next payload's lines early and pushing a short payload to the
/// shared cache both save a transfer. On AMD's, taking lines early does not pay, and having the
/// reader poll them does.
pub(super) fn for_this_processor() -> CacheHints {
    #[allow(unused_mut)]
    let mut hints = CacheHints::default();
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__cpuid, __cpuid_count};
        // In a virtual machine each question costs a trip to the hypervisor.
        static FOUND: std::sync::OnceLock<(bool, bool)> = std::sync::OnceLock::new();
        let &(is_intel, has_cldemote) = FOUND.get_or_init(|| {
            let vendor = __cpuid(0);
            let is_intel = vendor.ebx == u32::from_le_bytes(*b"Genu");
            (is_intel, vendor.eax >= 7 && __cpuid_count(7, 0).ecx & 1 << 25 != 0)
        });
        hints.prefetch_bytes = if is_intel { 4096 } else { 0 };
        hints.watch_bytes = if is_intel { 0 } else { 512 };
        hints.demote_bytes = if has_cldemote { 512 } else { 0 };
    }
    hints
}
