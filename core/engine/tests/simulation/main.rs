//! Runs real engines with tiny pools over a simulated network, on seeded random programs.
//!
//! `SPINWIRE_TEST_SEEDS=0..1000000` chooses the seeds, for a long run or to repeat a failure.

mod claims;
mod crowd;
mod history;
mod hostile;
mod lanes;
mod link;
mod overload;
mod program;
mod reference;
mod retrying;
mod tasks;
mod window_cases;
mod window_model;
mod window_program;
mod windows;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use program::{Program, Scenario};

const USUAL_SEEDS: u64 = 1500;

const EVERYTHING: Scenario = Scenario {
    backs_out: true,
    comings_and_goings: true,
    has_tasks: true,
    has_liar: false,
    has_windows: false,
};

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SPINWIRE_TEST_SEEDS") else { return 0..USUAL_SEEDS };
    let parse =
        |(first, end): (&str, &str)| Some(first.trim().parse().ok()?..end.trim().parse().ok()?);
    text.split_once("..")
        .and_then(parse)
        .expect("SPINWIRE_TEST_SEEDS must be a range, like 0..5000")
}

/// Runs one seed in every `stride`, for scenarios that take longer.
fn for_seeds(stride: u64, run: impl Fn(&mut fastrand::Rng)) {
    for seed in seeds().filter(|seed| seed % stride == 0) {
        if catch_unwind(AssertUnwindSafe(|| run(&mut fastrand::Rng::with_seed(seed)))).is_err() {
            panic!("repeat this with SPINWIRE_TEST_SEEDS={seed}..{}", seed + 1);
        }
    }
}

/// Runs every seed, and checks that between them they reached each of `expected`.
fn simulate(scenario: Scenario, expected: &[&str]) {
    let mut reached = BTreeSet::new();
    let mut failed = Vec::new();
    for seed in seeds() {
        let mut program = Program::new(seed, scenario);
        if catch_unwind(AssertUnwindSafe(|| program.run())).is_err() {
            eprintln!("repeat this with SPINWIRE_TEST_SEEDS={seed}..{}", seed + 1);
            failed.push(seed);
            if failed.len() == 5 {
                break;
            }
        }
        let world = &program.world;
        let counters = world.nodes.iter().flat_map(|node| node.engine.counters().entries());
        reached.extend(counters.filter(|&(_, count)| count > 0).map(|(name, _)| name.to_owned()));
        let outcomes = world.receives.iter().filter_map(|receive| receive.result);
        reached.extend(outcomes.map(|result| format!("{:?}", result.outcome)));
        let outcomes = world.accesses.iter().filter_map(|access| access.outcome());
        reached.extend(outcomes.map(|outcome| format!("access {outcome:?}")));
        let lanes = world.net.lanes.iter();
        let fates = lanes.flat_map(|it| {
            [(it.is_broken, "broken"), (it.is_revoked, "revoked"), (it.has_left, "left")]
        });
        reached.extend(fates.filter(|fate| fate.0).map(|fate| format!("lane {}", fate.1)));
        let departures = world.net.ends.iter().filter_map(|end| end.closed);
        reached.extend(departures.map(|how| format!("{how:?}")));
    }
    assert_eq!(failed, [], "these seeds failed");
    for name in expected.iter().filter(|_| seeds().count() as u64 >= USUAL_SEEDS) {
        assert!(reached.iter().any(|seen| seen.starts_with(name)), "no run reached {name}");
    }
}

#[test]
fn programs_finish_and_match_in_order() {
    simulate(
        Scenario::default(),
        &["replays", "pulled", "arrived_unmatched", "borrowed", "Truncated"],
    );
}

#[test]
fn backing_out_loses_nothing() {
    simulate(Scenario { backs_out: true, ..Scenario::default() }, &["TimedOut", "Withdrawn"]);
}

#[test]
fn peers_come_and_go_alone() {
    let scenario = Scenario { backs_out: true, comings_and_goings: true, ..Scenario::default() };
    simulate(scenario, &["PeerLost", "Closed", "Lost"]);
}

#[test]
fn tasks_put_messages_back() {
    simulate(Scenario { has_tasks: true, ..Scenario::default() }, &["replays", "pulled"]);
}

#[test]
fn tasks_put_messages_back_while_senders_withdraw_and_go() {
    simulate(EVERYTHING, &["Withdrawn", "PeerLost"]);
}

#[test]
fn a_hostile_peer_harms_only_its_own_link() {
    simulate(
        Scenario { backs_out: true, has_liar: true, has_tasks: true, ..Scenario::default() },
        &["Misbehaved"],
    );
}

#[test]
fn windows_hold_what_a_plain_model_does() {
    let refusals =
        ["access NoWindow", "access OutOfBounds", "access NotPermitted", "access Misaligned"];
    let others = ["bytes_put", "bytes_got", "atomics", "lane broken", "lane revoked", "lane left"];
    simulate(
        Scenario { has_windows: true, ..Scenario::default() },
        &[&refusals[..], &others].concat(),
    );
}

#[test]
fn accesses_back_out_while_peers_come_and_go() {
    let expected = ["access Cancelled", "access TimedOut", "access PeerLost"];
    simulate(Scenario { has_windows: true, ..EVERYTHING }, &expected);
}

#[test]
fn a_hostile_peer_touches_only_what_it_has_a_right_to() {
    simulate(
        Scenario { backs_out: true, has_liar: true, has_windows: true, ..Scenario::default() },
        &[
            "Misbehaved(\"it put more bytes than it announced",
            "Misbehaved(\"it gave an answer",
            "Misbehaved(\"it answered",
        ],
    );
}
