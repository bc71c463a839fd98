//! Runs a test's body as several real processes.
//!
//! A test target sets `harness = false` and hands its [`Case`]s to [`main`]. Each case runs once
//! per [`Profile`], as `PROFILE::CASE`: the test program starts itself again as the ranks of a job.
//! A case passes if every rank finishes in time, prints nothing, and has shown that its messages
//! took the profile's transport.
//!
//! Setting `SPINWIRE_TEST_TRANSPORT` replaces a target's own profiles with one from these variables.
//! Its settings are the other `SPINWIRE_*` variables, which the built-in profiles ignore.
//!
//! | variable | meaning |
//! | --- | --- |
//! | `SPINWIRE_TEST_TRANSPORT` | the transport that must carry the messages |
//! | `SPINWIRE_TEST_NAME` | the profile's name in reports; the transport's by default |
//! | `SPINWIRE_TEST_PULLS` | `always` or `never`, if it is known whether large messages are pulled |
//! | `SPINWIRE_TEST_PREFIX` | shell words before each rank's command, such as `ip netns exec host$RANK` |
//! | `SPINWIRE_TEST_DEVICES` | RDMA devices that the ranks take in turn, such as `rxe0,rxe1`; `rxe0+rxe2` gives a rank both |
//! | `SPINWIRE_TEST_SLOWDOWN` | multiplies deadlines and divides counts, for emulated machines |
//! | `SPINWIRE_TEST_ONLY` | words, of which a case's name must contain one; each must select some case |
//! | `SPINWIRE_TEST_LAUNCHER` | a `spinwire` command to start jobs with, instead of the built-in one |

mod case;
mod closing;
mod collectives;
mod denial;
mod launch;
mod member;
mod message;
mod profile;
mod rails;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

pub use case::Case;
pub use closing::closing_cases;
pub use collectives::check_collectives;
pub use denial::deny_calls;
pub use member::{Member, compute, patience, scaled, slowdown, unwind_through};
pub use message::{Checked, LARGE, Message, UNTOUCHED, assert_fails, assert_untouched};
pub use profile::{Profile, Pulls};
pub use rails::{Cut, each_rail_carries_its_share, second_rail, survives_cuts};

/// Runs the cases that the arguments select, or acts as one process of a case.
pub fn main(profiles: Vec<Profile>, cases: Vec<Case>) -> ExitCode {
    if let Some(status) = launch::play_role(&cases) {
        return status;
    }
    let profiles = Profile::from_variables().map_or(profiles, |profile| vec![profile]);
    let mut trials = Vec::new();
    for profile in &profiles {
        for case in cases.iter().filter(|case| case.applies_to(profile)) {
            let (case, profile) = (case.clone(), profile.clone());
            let name = format!("{}::{}", profile.name, case.name);
            trials.push(Trial::test(name, move || Ok(case.run(&profile)?)));
        }
    }
    if let Ok(only) = std::env::var("SPINWIRE_TEST_ONLY") {
        for word in only.split_whitespace() {
            assert!(trials.iter().any(|trial| trial.name().contains(word)), "no case has '{word}'");
        }
        trials.retain(|trial| only.split_whitespace().any(|word| trial.name().contains(word)));
    }
    let mut arguments = Arguments::from_args();
    // Ranks poll, so cases that run side by side only slow each other down.
    arguments.test_threads.get_or_insert(1);
    libtest_mimic::run(&arguments, trials).exit_code()
}
