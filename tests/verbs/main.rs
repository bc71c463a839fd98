//! What is particular to verbs. `tests/steps/65-verbs` runs it on the devices of `tests/rdma-vm`.

mod costs;
mod drivers;
mod faults;
mod rails;
mod sharing;
mod windows;
mod words;

use std::collections::HashMap;
use std::process::ExitCode;

use spinwire::{Endpoint, Rank};
use spinwire_tests::*;

fn main() -> ExitCode {
    let profile = |transport| Profile {
        slowdown: 10,
        ..Profile::new(transport, transport)
            .set("transports", "self,verbs,tcp")
            .set("test_devices", "rxe0,rxe1")
    };
    let cases = [
        costs::cases(),
        sharing::cases(),
        drivers::cases(),
        rails::cases(),
        windows::cases(),
        faults::cases(),
        words::cases(),
    ];
    let on_verbs = |case: Case| case.only(|profile| profile.transport == "verbs");
    let on_tcp = |case: Case| case.only(|profile| profile.transport == "tcp");
    let cases = cases.concat().into_iter().map(on_verbs);
    let cases =
        cases.chain([words::fallbacks(), drivers::fallbacks()].concat().into_iter().map(on_tcp));
    spinwire_tests::main(vec![profile("verbs"), profile("tcp")], cases.collect())
}

/// Runs a case on a fabric that has been repaired, and then broken in these ways.
fn on_fabric(scenarios: &[&str], case: Case) -> Case {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/verbs/fabric");
    case.wrapped_in(&[&[script], scenarios, &["--"]].concat())
}

fn explanation(ep: &Endpoint, peer: Rank) -> String {
    ep.explain(peer).unwrap().to_string()
}

/// The counts that the explanation of a link ends with.
fn tally(ep: &Endpoint, peer: Rank) -> HashMap<String, u64> {
    let text = explanation(ep, peer);
    let pairs = text.split_whitespace().filter_map(|word| word.split_once('='));
    pairs.filter_map(|(name, count)| Some((name.into(), count.parse().ok()?))).collect()
}

/// One of a device's own counters.
fn device_counter(device: &str, name: &str) -> u64 {
    let path = format!("/sys/class/infiniband/{device}/ports/1/hw_counters/{name}");
    std::fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

#[track_caller]
fn assert_says(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in: {text}");
}

/// Both ranks send messages of each protocol.
fn exchange(me: &Member, ep: &Endpoint) {
    for len in [8, 1000, 20_000, 300_000] {
        let send = ep.start(me.peer(), Message::new(1, len));
        ep.get(me.peer(), Message::new(1, len));
        ep.finish([send]);
    }
    me.prove(ep, me.peer());
}

/// For a rank that has no link by the profile's transport to show.
fn pass_alone(me: &Member, ep: &Endpoint) {
    ep.connect(&ep.address().unwrap(), patience()).unwrap();
    me.prove_link(ep, ep.rank());
}
