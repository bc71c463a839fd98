//! A fabric that loses packets, goes down or disappears.

use std::process::Command;
use std::time::Duration;

use spinwire::{Endpoint, ErrorKind};
use spinwire_tests::*;

use crate::{assert_says, device_counter, exchange, explanation, on_fabric, tally};

pub fn cases() -> Vec<Case> {
    let link_down = |me: &Member| breaks(me, "ip link set veth1 down");
    let removal = |me: &Member| breaks(me, "rdma link delete rxe1");
    vec![
        on_fabric(&["lossy"], Case::job("faults::loss_and_reordering", 2, lossy))
            .set("test_driver", "mlx5"),
        on_fabric(&["small-mtu"], Case::job("faults::smaller_mtu_is_used", 2, smaller_mtu)),
        on_fabric(&[], Case::job("faults::brief_outage_loses_nothing", 2, brief_outage)),
        on_fabric(&[], Case::processes("faults::lasting_outage_is_a_loss", 2, lasting_outage)),
        on_fabric(&[], Case::processes("faults::silent_host_times_out", 2, silent_host))
            .set("peer_timeout", "3s"),
        on_fabric(&[], Case::processes("faults::link_down", 2, link_down)),
        on_fabric(&[], Case::processes("faults::device_removed", 2, removal)),
    ]
}

fn lossy(me: &Member, ep: &Endpoint) {
    let gaps = || device_counter("rxe1", "out_of_seq_request");
    let before = gaps();
    for message in (0..400).map(|number| Message::mixed(1, number)) {
        if me.sends() { ep.put(1, message) } else { ep.get(0, message) }
    }
    assert!(gaps() > before, "no packet was lost or late");
    assert!(me.receives() || tally(ep, 1)["payload_writes"] > 0);
}

fn smaller_mtu(me: &Member, ep: &Endpoint) {
    exchange(me, ep);
    assert_says(explanation(ep, me.peer()), &["MTU 1024"]);
}

pub fn run(command: &str) {
    let mut words = command.split(' ');
    assert!(Command::new(words.next().unwrap()).args(words).status().unwrap().success());
}

/// Drops all that these interfaces send, with no event, until the fabric is repaired.
pub fn silence(interfaces: &[&str]) {
    std::fs::write("/run/netem", interfaces.join(" ")).unwrap();
    interfaces
        .iter()
        .for_each(|name| run(&format!("tc qdisc add dev {name} root netem loss 100%")));
}

/// Messages of each protocol start in both directions while nothing gets through.
fn brief_outage(me: &Member, ep: &Endpoint) {
    let (peer, messages) = (me.peer(), [8, 1000, 20_000, 300_000].map(|len| Message::new(2, len)));
    exchange(me, ep);
    let retries = || device_counter(["rxe0", "rxe1"][me.rank as usize], "completer_retry_err");
    let (before, mut receives) = (retries(), messages.map(|it| ep.post(peer, 2, it.len)));
    me.meet();
    if me.sends() {
        silence(&["veth0", "veth1"]);
    }
    me.meet();
    let sends = messages.map(|message| ep.start(peer, message));
    assert_fails(receives[0].wait(Some(Duration::from_secs(1))), ErrorKind::Timeout);
    me.meet();
    if me.sends() {
        ["veth0", "veth1"].iter().for_each(|name| run(&format!("tc qdisc del dev {name} root")));
        std::fs::remove_file("/run/netem").unwrap();
    }
    messages.iter().zip(receives).for_each(|(message, receive)| message.arrives(peer, receive));
    ep.finish(sends);
    assert!(retries() > before, "the device never had to try again");
}

/// The sender's device gives up. The receiver has sent nothing, and learns of it by the socket.
fn lasting_outage(me: &Member) {
    let ep = linked(me);
    if me.sends() {
        silence(&["veth0"]);
        let error = assert_fails(ep.ssend(1, 2, &[0u8][..], patience()), ErrorKind::PeerLost);
        assert_says(error, &["retry counter", "rxe0:1", "rxe1:1"]);
    } else {
        assert_fails(ep.recv(0, 2, &mut [0u8][..], patience()), ErrorKind::PeerLost);
    }
}

/// Neither end sends, and the socket goes silent too, so only `peer_timeout` can end the wait.
fn silent_host(me: &Member) {
    let ep = linked(me);
    if me.sends() {
        silence(&["veth0", "veth1", "lo"]);
    }
    // This is less than the default of that setting.
    let result = ep.recv(me.peer(), 2, &mut [0u8][..], Some(Duration::from_secs(15)));
    assert_fails(result, ErrorKind::PeerLost);
    me.meet();
}

fn linked(me: &Member) -> Endpoint {
    let ep = me.join();
    exchange(me, &ep);
    me.link(&ep);
    me.meet();
    ep
}

/// Both ends only wait, so nothing but the device's event can tell them. The socket still works.
fn breaks(me: &Member, command: &str) {
    let ep = linked(me);
    let mut receives = [8, LARGE].map(|len| ep.post(me.peer(), 2, len));
    me.meet();
    if me.sends() {
        run(command);
    }
    for receive in &mut receives {
        let error = assert_fails(receive.wait(patience()), ErrorKind::PeerLost);
        assert_says(&error, &["was lost", "verbs link"]);
        me.tell(&format!("error-{}", me.rank), error);
    }
    assert_says(me.hear("error-0") + &me.hear("error-1"), &["the device", "rxe0:1", "rxe1:1"]);
    assert_fails(ep.send(me.peer(), 1, &[0u8][..], patience()), ErrorKind::PeerLost);
}
