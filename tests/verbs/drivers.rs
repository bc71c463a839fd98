//! Drivers and sites that differ from Soft-RoCE, through the stand-in of `driver.c`.

use spinwire::Endpoint;
use spinwire_tests::*;

use crate::{assert_says, exchange, explanation, on_fabric, tally};

pub fn cases() -> Vec<Case> {
    let case = |name: &str, driver: &str, body| {
        Case::job(format!("drivers::{driver}_{name}"), 2, body).set("test_driver", driver)
    };
    let site =
        [("verbs_service_level", "3"), ("verbs_traffic_class", "0xa0"), ("retry_time", "30s")];
    let configured = case("follows_the_settings", "mlx5", |me, ep| {
        has_path(me, ep, [0, 3, 160, 20], "level 3, traffic class 160, retries for 30.1s")
    });
    let partitioned = case("takes_a_full_members_key", "mlx5", |me, ep| {
        has_path(me, ep, [2, 0, 106, 17], "partition 0x8005")
    });
    vec![
        case("opens_the_ring", "mlx5", |me, ep| assert!(ring_writes(me, ep) > 0))
            .set("wait", "spin"),
        case("opens_no_ring", "bnxt_re", |me, ep| assert_eq!(ring_writes(me, ep), 0)),
        case("needs_no_shared_queue", "irdma", |me, ep| {
            exchange(me, ep);
            assert_says(explanation(ep, me.peer()), &["no shared receive queue"]);
        }),
        case("has_the_usual_path", "mlx5", |me, ep| {
            has_path(me, ep, [0, 0, 106, 17], "0xffff, service level 0, traffic class 106")
        }),
        site.iter().fold(configured, |case, (name, value)| case.set(name, value)),
        on_fabric(&["partitions"], partitioned).set("test_fault", "partitioned"),
        case("relaxes_payloads", "mlx5", relaxes_payloads).set("verbs_register_from", "64K"),
        case("registers_if_that_is_cheap", "mlx5", |me, ep| assert_eq!(registrations(me, ep), 1)),
        case("copies_if_that_is_cheaper", "mlx5", |me, ep| assert_eq!(registrations(me, ep), 0))
            .set("test_fault", "dear-registration"),
    ]
}

/// These end up on TCP.
pub fn fallbacks() -> Vec<Case> {
    let silent =
        |me: &Member| later_peers_wait_less(me, 1, "retry counter", "after an earlier failure");
    let unroutable =
        |me: &Member| later_peers_wait_less(me, 3, "timed out", "any of 3 earlier peers");
    vec![
        on_fabric(
            &["silent"],
            Case::processes("drivers::a_silent_path_is_tried_briefly", 2, silent),
        ),
        on_fabric(
            &[],
            Case::processes("drivers::an_unroutable_path_is_passed_over", 2, unroutable),
        )
        .set("test_driver", "mlx5")
        .set("test_fault", "unroutable"),
    ]
}

/// `seen` in `driver.c`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Seen {
    pub doorbells: u64,
    relaxed_regions: u64,
    /// The key's index, the service level, the traffic class and the timeout.
    path: [u64; 4],
}

pub fn seen() -> Seen {
    // SAFETY: the stand-in's variable has this layout, and no other thread is using the device.
    unsafe {
        let driver = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW);
        *libc::dlsym(driver, c"seen".as_ptr())
            .cast::<Seen>()
            .as_ref()
            .expect("there is no stand-in")
    }
}

fn ring_writes(me: &Member, ep: &Endpoint) -> u64 {
    for message in (0..60).map(|number| Message::new(1, 8).numbered(number)) {
        ep.put(me.peer(), message);
        ep.get(me.peer(), message);
    }
    tally(ep, me.peer())["ring_writes"]
}

fn has_path(me: &Member, ep: &Endpoint, path: [u64; 4], words: &str) {
    exchange(me, ep);
    assert_eq!(seen().path, path);
    assert_says(explanation(ep, me.peer()), &[words]);
}

/// For one message of 300,000 bytes.
fn registrations(me: &Member, ep: &Endpoint) -> u64 {
    let message = Message::new(1, 300_000);
    if me.sends() {
        ep.put(1, message)
    } else {
        ep.get(0, message)
    }
    assert_says(explanation(ep, me.peer()), &["registered"]);
    tally(ep, me.peer())["registrations"]
}

fn relaxes_payloads(me: &Member, ep: &Endpoint) {
    let before = seen().relaxed_regions;
    assert_eq!((registrations(me, ep), seen().relaxed_regions - before), (1, 1));
}

/// Rank 0 is called by one new endpoint after another.
fn later_peers_wait_less(me: &Member, tried_in_full: usize, at_first: &str, later: &str) {
    spinwire::diagnosis::silence_notices();
    let server = me.sends().then(|| me.standalone());
    server.iter().for_each(|ep| me.tell("address", ep.address().unwrap()));
    for turn in 0..=tried_in_full {
        let Some(ep) = &server else {
            let ep = me.standalone();
            let server = ep.connect(&me.hear("address").parse().unwrap(), patience()).unwrap();
            ep.put(server, Message::new(1, 8));
            me.prove(&ep, server);
            me.hear_progressing(&ep, &format!("seen-{turn}"));
            continue;
        };
        let client =
            ep.recv(spinwire::ANY_SOURCE, 1, &mut [0u8; 8][..], patience()).unwrap().source;
        me.prove(ep, client);
        assert_says(
            explanation(ep, client),
            &[if turn < tried_in_full { at_first } else { later }],
        );
        me.tell(&format!("seen-{turn}"), "");
    }
}
