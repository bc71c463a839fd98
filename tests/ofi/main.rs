//! What only the `ofi` transport must do. `tests/steps/62-ofi` supplies the profiles.

mod faults;
mod guest;
mod traffic;
mod windows;

use std::process::ExitCode;

use spinwire::{Endpoint, Rank};
use spinwire_tests::{Profile, closing_cases};

fn main() -> ExitCode {
    let closing = closing_cases()
        .into_iter()
        .map(|case| case.only(|profile| is_ofi(profile) && !is_strict(profile)));
    let cases =
        [closing.collect(), traffic::cases(), guest::cases(), faults::cases(), windows::cases()];
    spinwire_tests::main(vec![Profile::new("shm", "shm"), Profile::tcp()], cases.concat())
}

fn is_ofi(profile: &Profile) -> bool {
    profile.transport == "ofi"
}

/// The provider that `strict.c` stands in for, if that is the one in use.
fn stand_in(profile: &Profile) -> Option<&str> {
    std::env::var_os("SPINWIRE_TEST_INNER")?;
    Some(&profile.settings.iter().find(|(name, _)| name == "ofi_provider")?.1)
}

fn is_strict(profile: &Profile) -> bool {
    stand_in(profile).is_some()
}

/// Whether it stands in for one of Omni-Path's providers, which keep jobs apart by a UUID.
fn is_psm_family(profile: &Profile) -> bool {
    matches!(stand_in(profile), Some("psm2" | "psm3" | "opx"))
}

/// The number before these words in a link's explanation.
#[track_caller]
fn tally(ep: &Endpoint, peer: Rank, words: &str) -> u64 {
    let text = ep.explain(peer).unwrap().to_string();
    let number = text.split_once(words).and_then(|(before, _)| before.split_whitespace().last());
    number.and_then(|number| number.parse().ok()).unwrap_or_else(|| panic!("no {words}: {text}"))
}
