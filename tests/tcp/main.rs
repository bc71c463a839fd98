//! What is particular to TCP. Each case has its own network, with one host for each rank.

mod admission;
mod listening;
mod outages;
mod rails;
mod routes;
mod stream;

use std::fmt::Display;
use std::process::{Command, ExitCode};

use spinwire::{Address, Config, Endpoint, Rank};
use spinwire_tests::*;

const KEY: &str = "correct horse battery staple";
const SERVER: &str = "10.77.0.1:7000";
const HELLO: Message = Message::new(1, 100);

fn main() -> ExitCode {
    let prefix = "ip netns exec host$RANK".into();
    let profile = Profile { name: "hosts".into(), prefix, ..Profile::tcp().set("interface", "") };
    let cases = [
        admission::cases(),
        listening::cases(),
        routes::cases(),
        rails::cases(),
        stream::cases(),
        outages::cases(),
        closing_cases()
            .into_iter()
            .map(|case| on_hosts(case.set("interface", "eth0"), 3))
            .collect(),
    ];
    spinwire_tests::main(vec![profile], cases.concat())
}

fn on_hosts(case: Case, count: u32) -> Case {
    case.wrapped_in(&[concat!(env!("CARGO_MANIFEST_DIR"), "/hosts"), &count.to_string()])
}

/// Processes that make their own endpoints.
fn processes(name: &str, count: u32, body: fn(&Member)) -> Case {
    on_hosts(Case::processes(name, count, body), count)
}

/// Runs commands on this rank's host.
#[track_caller]
fn shell(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Has this host ignore the packets that match, until [`heal`].
fn ignore(packets: &str) {
    shell(&format!(
        "nft 'add table inet faults; add chain inet faults in {{ type filter hook input priority 0; }}
        add rule inet faults in {packets} counter drop'"
    ));
}

fn heal() {
    shell("nft flush ruleset");
}

fn open(settings: &[(&str, &str)]) -> spinwire::Result<Endpoint> {
    let mut config = Config::new();
    for (name, value) in settings {
        config.set(name, value)?;
    }
    Endpoint::standalone(&config)
}

/// The endpoint at [`SERVER`].
fn open_server() -> Endpoint {
    open(&[("port", "7000"), ("key", KEY)]).unwrap()
}

fn server_address() -> Address {
    Address::from_host(SERVER, KEY).unwrap()
}

/// Answers one client.
#[track_caller]
fn serve(me: &Member, ep: &Endpoint) -> Rank {
    let client = ep.probe(spinwire::ANY_SOURCE, HELLO.tag, patience()).unwrap().source;
    ep.get(client, HELLO);
    me.prove(ep, client);
    ep.put(client, HELLO);
    client
}

/// Is that client. It gives the server's rank, and the explanation of the link.
#[track_caller]
fn visit(me: &Member, ep: &Endpoint, address: &Address) -> (Rank, String) {
    let server = ep.connect(address, patience()).unwrap();
    let explanation = ep.explain(server).unwrap().to_string();
    ep.put(server, HELLO);
    me.prove(ep, server);
    ep.get(server, HELLO);
    (server, explanation)
}

#[track_caller]
fn assert_says(text: impl Display, words: &[&str]) {
    let text = text.to_string();
    words.iter().for_each(|word| assert!(text.contains(word), "{word:?} is not in: {text}"));
}
