//! The decisions, on made-up timings, and the text of the file.

use super::cases::CASES;
use super::choice::{Choice, KNOBS};
use super::{file, search};

/// With this value of this knob, this case takes so many times as long.
type Effect = (&'static str, &'static str, usize, f64);

/// What is kept on a machine that drifts, is interrupted, and now and then moves its cores apart.
fn kept(seed: u64, noise: f64, effects: &[Effect]) -> Vec<String> {
    let (mut random, mut pace) = (fastrand::Rng::with_seed(seed), 1.0);
    let mut distance = 1.0;
    let time = |choice: &Choice| {
        pace *= 1.002;
        if random.u8(..50) == 0 {
            distance = 4.0 - distance;
        }
        Ok(std::array::from_fn(|case| {
            let applies = |it: &&Effect| it.2 == case && choice.0.get(it.0) == Some(&it.1.into());
            let effect: f64 = effects.iter().filter(applies).map(|it| it.3).product();
            let spike = if random.u8(..30) == 0 { 5.0 } else { 1.0 };
            pace * distance * effect * spike * (1.0 + noise * (random.f64() - random.f64()))
        }))
    };
    let in_force = KNOBS.iter().map(|knob| (knob.name.into(), knob.values[0].into())).collect();
    let found = search::run(&Choice::default(), &in_force, KNOBS.iter(), time, |_| ()).unwrap();
    found.choice.0.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

/// In how many of 40 runs just these are kept.
fn runs_that_keep(wanted: &[&str], noise: f64, effects: &[Effect]) -> usize {
    (0..40).filter(|&seed| kept(seed, noise, effects) == wanted).count()
}

#[test]
fn noise_alone_never_wins() {
    for noise in [0.0, 0.02, 0.1, 0.3, 0.6] {
        assert_eq!(runs_that_keep(&[], noise, &[]), 40, "{noise}");
    }
}

#[test]
fn real_gains_are_kept_and_the_better_value_wins() {
    let effects = [("reply", "512", 1, 0.9), ("reply", "4096", 1, 0.7), ("claim", "on", 6, 0.85)];
    let runs = runs_that_keep(&["claim=on", "reply=4096"], 0.04, &effects);
    assert!(runs >= 30, "{runs}");
}

#[test]
fn a_gain_that_is_tiny_or_costs_another_case_is_not_kept() {
    assert_eq!(runs_that_keep(&[], 0.002, &[("claim", "on", 6, 0.985)]), 40);
    let effects = [("claim", "on", 6, 0.5), ("claim", "on", CASES.len() - 1, 1.15)];
    assert_eq!(runs_that_keep(&[], 0.04, &effects), 40);
}

#[test]
fn small_losses_may_not_add_up() {
    let both = |name, value| [(name, value, 0, 0.7), (name, value, 1, 1.025)];
    let effects = [both("reply", "512"), both("claim", "on")].concat();
    let counts = Vec::from_iter((0..40).map(|seed| kept(seed, 0.002, &effects).len()));
    assert!(counts.contains(&1) && !counts.contains(&2), "{counts:?}");
}

#[test]
fn a_gain_that_does_not_repeat_is_not_kept() {
    let mut timings = 0;
    let time = |choice: &Choice| {
        timings += 1;
        Ok([if timings <= 14 && !choice.0.is_empty() { 0.5 } else { 1.0 }; CASES.len()])
    };
    let in_force = [("claim".into(), "off".into())].into();
    let claim = KNOBS.iter().filter(|knob| knob.name == "claim");
    let found = search::run(&Choice::default(), &in_force, claim, time, |_| ()).unwrap();
    assert!(found.gains.is_empty() && timings > 14);
}

#[test]
fn every_value_to_try_is_valid_and_in_its_standard_form() {
    for knob in KNOBS {
        for value in knob.values {
            let choice = Choice::default().with(knob.name, value);
            assert_eq!(
                Choice::of(&choice.config().unwrap().settings().unwrap()).0[knob.name],
                *value
            );
        }
    }
}

#[test]
fn the_file_keeps_the_old_one_and_shows_what_it_replaces() {
    let old = "# Ours\r\nCache-Hints = [\r\n  'claim=on', # why\r\n]\r\nsingle_copy = 'never'";
    let changes = [("cache_hints", "claim=off".into())];
    let text = file::compose(Some(old), &["A note".into()], &changes).unwrap();
    let read: toml::Table = toml::from_str(&text).unwrap();
    assert_eq!(read, toml::from_str("single_copy = 'never'\ncache_hints = 'claim=off'").unwrap());
    assert!(["# Ours", "'claim=on', # why", "# A note"].iter().all(|it| text.contains(it)));
    let fresh = file::compose(None, &[], &changes).unwrap();
    assert_eq!(fresh, "version = 1\n\ncache_hints = \"claim=off\"\n");
}
