//! Addresses, and what a caller says before and after it has proved the key.

use std::sync::Arc;

use spinwire_engine::{PeerId, PeerState};

use super::contact::Contact;
use super::conversation::{Conversation, Failure, Message, framed};
use super::seal::{Greeting, Seal};
use crate::driver::Driver;
use crate::fuzz::Target;
use crate::key::Key;
use crate::peers::Address;
use crate::settings::Settings;
use crate::sys::{Mapping, Poller};
use crate::transport::selection::Candidates;
use crate::transport::selection::Facts;
use crate::transport::selection::HostFacts;

pub(crate) const ADDRESS: Target = Target { name: "address", samples: addresses, run: address };
pub(crate) const HANDSHAKE: Target = Target { name: "handshake", samples: calls, run: handshake };
pub(crate) const FACTS: Target = Target { name: "facts", samples: pairs_of_hosts, run: choose };

/// What is accepted reads back the same from every form.
fn address(input: &[u8]) -> bool {
    if let Ok(card) = Address::from_card(input) {
        let address = card.trimmed();
        assert_eq!(Address::from_card(&address.to_card()).unwrap(), address);
    }
    let parsed = Address::from_bytes(input).or_else(|_| String::from_utf8_lossy(input).parse());
    let Ok(address) = parsed else { return false };
    assert_eq!(Address::from_bytes(&address.to_bytes()).unwrap(), address);
    assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
    true
}

fn addresses() -> Vec<Vec<u8>> {
    let hosts = ["10.0.0.1", "fd00::1", "10.0.0.2"].map(|host| host.parse().unwrap()).into();
    let far = Address { key: Key([7; 16]), id: 0x1234, port: 7000, hosts, is_partial: false };
    let near = Address { port: 0, hosts: Vec::new(), ..far };
    [far, near].iter().flat_map(|it| [it.to_bytes(), it.to_string().into()]).collect()
}

const SHM_FACTS: &str = r#"{"ring_size":"Small","favours_long_frames":true,"can_fence_peers":true,"allows_single_copy":true}"#;

/// The sizes of a bell and of small rings.
const SHARED_BYTES: [usize; 2] = [4 << 10, 96 << 10];

/// Calls a real endpoint at its local socket. If the input's first line is a caller's facts, the
/// caller proves the key, and the other lines are its further messages. Otherwise the input is all
/// that a stranger sends, who must never get a link.
fn handshake(input: &[u8]) -> bool {
    let mut settings = Settings::default();
    (settings.guests, settings.requests) = (1, 1);
    (settings.unmatched_messages, settings.unmatched_bytes) = (4, 512);
    let mut driver = Driver::start(settings, None).unwrap();
    let (to, settings) = (driver.connector.address.clone(), &driver.connector.settings);
    let poller = Arc::new(Poller::new().unwrap());
    let socket = Contact::local(&to, settings)[0].dial(&poller, settings).unwrap();
    let mut caller = Conversation::new(socket);
    let mut serve = || (0..3).for_each(|_| _ = driver.poll_sockets());

    let mut lines = input.split(|&byte| byte == b'\n');
    let facts = lines.next().and_then(|line| serde_json::from_slice::<Facts>(line).ok());
    let holds_key = facts.is_some();
    if let Some(facts) = facts {
        let greeting = Greeting { from: to.id ^ 1, to: to.id, rank: None, nonce: [1; 16] };
        _ = caller.send(&Message::Hello { greeting, proof: greeting.prove(&to.key) });
        serve();
        let Ok(Some(Message::Challenge(challenge))) = caller.receive() else { panic!("refused") };
        caller.seal = Some(Seal::new(to.key, &greeting, challenge, true));
        _ = caller.send(&Message::Response(facts));
        let files = SHARED_BYTES.map(Mapping::reserve_shared);
        for line in lines.take(8) {
            match serde_json::from_slice(line) {
                Ok(message) => _ = caller.send_with(&message, &files),
                Err(_) => _ = caller.socket.send_whole(&framed(line), &[]),
            }
            serve();
        }
    } else {
        for piece in input.chunks(1 + input.len() / 3) {
            _ = caller.socket.send_whole(piece, &[]);
            serve();
        }
    }
    let is_linked = driver.engine.state_of(PeerId(1)) == PeerState::Connected;
    assert!(holds_key || !is_linked, "a stranger got in");
    let was_answered = matches!(caller.receive(), Err(Failure::Refused(_)));

    drop(caller);
    (0..3).for_each(|_| _ = driver.poll_sockets());
    assert!(driver.connector.handshakes.is_empty(), "a handshake outlived its socket");
    assert!(driver.engine.admit_guest().is_some(), "the caller kept its place");
    if holds_key { is_linked } else { was_answered }
}

fn calls() -> Vec<Vec<u8>> {
    let host = serde_json::to_string(&HostFacts::default()).unwrap();
    let steps = [r#"{"address":4096,"value":7}"#, "null", "null"];
    let steps = steps.map(|terms| format!(r#"{{"Step":{{"Ok":{terms}}}}}"#)).join("\n");
    let greeting = Greeting { from: 5, to: 0, rank: Some(1), nonce: [1; 16] };
    let hello = serde_json::to_vec(&Message::Hello { greeting, proof: [2; 32] }).unwrap();
    vec![format!("{}\n{steps}", facts(&host)).into(), framed(&hello)]
}

fn facts(host: &str) -> String {
    format!(
        r#"{{"exclusions":{{"self":"a setting"}},"peer_timeout":{{"secs":60,"nanos":0}},"shm":{SHM_FACTS},"host":{host}}}"#
    )
}

/// Given any facts, one to a line, two hosts try the same paths in the same order.
fn choose(input: &[u8]) -> bool {
    let mut lines = input.split(|&byte| byte == b'\n').map(serde_json::from_slice::<Facts>);
    let (Some(Ok(one)), Some(Ok(other))) = (lines.next(), lines.next()) else { return false };
    let mut dialer = Candidates::new(true, one.clone(), other.clone(), false);
    let mut listener = Candidates::new(false, other, one, false);
    while dialer.current().or(listener.current()).is_some() {
        assert_eq!(dialer.current(), listener.current());
        assert_eq!(dialer.downgrade().is_some(), listener.downgrade().is_some());
        dialer.fail(true, "no");
        listener.fail(false, "no");
    }
    assert!(dialer.notes().all(|note| !note.contains(char::is_control)));
    true
}

fn pairs_of_hosts() -> Vec<Vec<u8>> {
    let host = |kind: &str, gid: &str, ofi: &str| {
        let end = format!(
            r#"{{"device":"mlx5_0","port":1,"gid_index":3,"gid":"{gid}","kind":"{kind}","lid":7,"prefix_len":120,"rate":100,"distance":0,"card":0,"pkeys":[{{"index":0,"key":65535}}]}}"#
        );
        let verbs = format!(r#"{{"ends":[{end},{end}],"trouble":null}}"#);
        let ofi = format!(r#"{{{ofi},"is_asked_for":false,"job":{:?}}}"#, [0; 16]);
        facts(&format!(
            r#"{{"name":"a","kernel":"1","turn":1,"listening":[],"verbs":{verbs},"ofi":{ofi}}}"#
        ))
    };
    let hosts = [
        host("RoceV2", "::ffff:10.0.0.1", r#""provider":"tcp","natives":[]"#),
        host("InfiniBand", "fe80::1", r#""natives":[{"fabric":"OmniPath","device":"hfi1_0"}]"#),
    ];
    [(0, 0), (0, 1), (1, 1)].map(|(a, b)| format!("{}\n{}", hosts[a], hosts[b]).into()).into()
}
