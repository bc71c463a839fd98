//! A fabric that loses packets, goes down or disappears.

use std::process::Command;

use spinwire::{Endpoint, ErrorKind};
use spinwire_tests::*;

use crate::{assert_says, device_counter, exchange, explanation, on_fabric, tally};

pub fn cases() -> Vec<Case> {
    let link_down = |me: &Member| breaks(me, &["ip", "link", "set", "veth1", "down"]);
    let removal = |me: &Member| breaks(me, &["rdma", "link", "delete", "rxe1"]);
    vec![
        on_fabric(&["lossy"], Case::job("faults::loss_and_reordering", 2, lossy))
            .set("test_verbs_ring", 1),
        on_fabric(&["small-mtu"], Case::job("faults::smaller_mtu_is_used", 2, smaller_mtu)),
        on_fabric(&[], Case::processes("faults::link_down", 2, link_down)),
        on_fabric(&[], Case::processes("faults::device_removed", 2, removal)),
    ]
}

fn lossy(me: &Member, ep: &Endpoint) {
    let gaps = || device_counter("rxe1", "out_of_seq_request");
    let before = gaps();
    for message in (0..200).map(|number| Message::mixed(1, number)) {
        if me.sends() { ep.put(1, message) } else { ep.get(0, message) }
    }
    assert!(gaps() > before, "no packet was lost or late");
    assert!(me.receives() || tally(ep, 1)["payload_writes"] > 0);
}

fn smaller_mtu(me: &Member, ep: &Endpoint) {
    exchange(me, ep);
    assert_says(explanation(ep, me.peer()), &["MTU 1024"]);
}

/// Both ends only wait, so nothing but the device's event can tell them. The socket still works.
fn breaks(me: &Member, command: &[&str]) {
    let ep = me.join();
    exchange(me, &ep);
    me.link(&ep);
    let mut receives = [8, LARGE].map(|len| ep.post(me.peer(), 2, len));
    me.meet();
    if me.sends() {
        assert!(Command::new(command[0]).args(&command[1..]).status().unwrap().success());
    }
    for receive in &mut receives {
        let error = assert_fails(receive.wait(patience()), ErrorKind::PeerLost);
        assert_says(&error, &["was lost", "verbs link"]);
        me.tell(&format!("error-{}", me.rank), error);
    }
    assert_says(me.hear("error-0") + &me.hear("error-1"), &["the device", "rxe0:1", "rxe1:1"]);
    assert_fails(ep.send(me.peer(), 1, &[0u8][..], patience()), ErrorKind::PeerLost);
}
