//! The setting `cache_hints`, laid over what pays on this processor.

use spinwire_engine::ring::{Bypass, CacheHints};

use super::hints;
use crate::settings::{Hint, HintOverrides};

pub(super) fn apply(overrides: &HintOverrides) -> CacheHints {
    let mut hints = hints::for_this_processor();
    for (hint, &value) in &overrides.0 {
        match hint {
            Hint::Prefetch => hints.prefetch_bytes = value,
            Hint::Stream => hints.stream_bytes = value,
            Hint::Demote => hints.demote_bytes = value,
            Hint::Reply => hints.reply_bytes = value,
            Hint::Claim => hints.claims_slots = value != 0,
            Hint::Baton => hints.baton_bytes = value,
            Hint::Own => hints.polls_to_own = value != 0,
            Hint::Bypass => {
                let bypass = hints::bypass().filter(|_| value != 0);
                hints.bypass = bypass.map(|bypass| Bypass { from_bytes: value, ..bypass });
            }
        }
    }
    hints
}

/// The name and the value of every hint that a link would have.
pub(crate) fn hints_in_force(overrides: &HintOverrides) -> Vec<(String, String)> {
    let hints = apply(overrides);
    let value = |hint| match hint {
        Hint::Prefetch => hints.prefetch_bytes,
        Hint::Stream => hints.stream_bytes,
        Hint::Demote => hints.demote_bytes,
        Hint::Reply => hints.reply_bytes,
        Hint::Claim => hints.claims_slots.into(),
        Hint::Baton => hints.baton_bytes,
        Hint::Own => hints.polls_to_own.into(),
        Hint::Bypass => hints.bypass.map_or(0, |bypass| bypass.from_bytes),
    };
    Hint::all().map(|hint| hint.spell(value(hint))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_override_changes_its_own_hint_and_no_other() {
        for (at, hint) in Hint::all().enumerate() {
            for value in [0, 777] {
                let mut expected = hints_in_force(&HintOverrides::default());
                let is_possible = hint != Hint::Bypass || hints::bypass().is_some();
                expected[at] = hint.spell(if is_possible { value } else { 0 });
                assert_eq!(hints_in_force(&HintOverrides([(hint, value)].into())), expected);
            }
        }
    }
}
