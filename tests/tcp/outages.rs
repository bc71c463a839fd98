//! A host that is silent is lost in time. One that is only slow, or briefly cut off, is not.

use std::time::{Duration, Instant};

use spinwire::{Endpoint, ErrorKind};
use spinwire_tests::*;

use crate::stream::{join, join_with_buffers, unsent};
use crate::*;

const PEER_TIMEOUT: Duration = Duration::from_secs(2);

/// For a busy machine. Without our timeout the kernel would wait for minutes.
const SLACK: Duration = Duration::from_secs(4);

const HUGE: Message = Message::new(1, 4 << 20);

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| {
        let case = processes(&format!("outages::{name}"), 2, body).set("interface", "eth0");
        case.set("peer_timeout", PEER_TIMEOUT.as_secs())
    };
    vec![
        case("cut_while_idle", cut_while_idle),
        case("cut_with_a_full_window", cut_with_a_full_window),
        case("computing_with_a_full_window", computing_with_a_full_window),
        case("short_outages_at_the_least_timeout", |me| short_outages(me, 2)),
        case("short_outages_at_a_timeout_of_4s", |me| short_outages(me, 4)).set("peer_timeout", 4),
        case("close_says_that_a_host_went_silent", close_on_a_silent_host),
        case("brief_cut_loses_nothing", brief_cut_loses_nothing).set("peer_timeout", "1m"),
        case("lossy_link_loses_nothing", lossy_link_loses_nothing).set("peer_timeout", "1m"),
    ]
}

#[track_caller]
fn assert_lost_in_time<T: std::fmt::Debug>(wait: impl FnOnce() -> spinwire::Result<T>) {
    let cut = Instant::now();
    assert_says(assert_fails(wait(), ErrorKind::PeerLost), &["cut off"]);
    assert!(cut.elapsed() < PEER_TIMEOUT + SLACK, "it took {:?}", cut.elapsed());
}

/// One end has nothing in flight, and the other has.
fn cut_while_idle(me: &Member) {
    let ep = join(me);
    me.meet();
    ignore("iif eth0");
    me.meet();
    if me.sends() {
        ep.put(1, HELLO);
    }
    assert_lost_in_time(|| ep.recv(me.peer(), 1, &mut [0u8][..], patience()));
}

/// Rank 1 accepts a huge message and stops reading. Each rank is given its request.
fn with_a_full_window(me: &Member, then: fn(&Member, &mut dyn FnMut() -> spinwire::Result<()>)) {
    let ep = join_with_buffers(me, 65536, 16384);
    if me.sends() {
        let mut send = ep.start(1, HUGE);
        me.until_progressing(&ep, "a full window", || (unsent() > 8192).then_some(()));
        me.meet();
        then(me, &mut || send.wait(patience()).map(drop));
    } else {
        ep.probe(0, 1, patience()).unwrap();
        let mut receive = ep.post(0, 1, HUGE.len);
        me.meet();
        then(me, &mut || receive.wait(patience()).map(|status| HUGE.check_status(0, status)));
    }
}

fn cut_with_a_full_window(me: &Member) {
    with_a_full_window(me, |me, wait| {
        ignore("iif eth0");
        me.meet();
        assert_lost_in_time(wait);
    });
}

/// Long enough for the kernel's probes of the window to come further apart than the timeout.
fn computing_with_a_full_window(me: &Member) {
    with_a_full_window(me, |me, wait| {
        if me.receives() {
            std::thread::sleep(4 * PEER_TIMEOUT);
        }
        wait().unwrap();
    });
}

fn exchange(me: &Member, ep: &Endpoint, mut between: impl FnMut(usize)) {
    for number in 0..40 {
        let message = Message::new(1, [8, 5000, 60_000, 300_000][number % 4]).numbered(number);
        let send = ep.start(me.peer(), message);
        between(number);
        ep.get(me.peer(), message);
        ep.finish([send]);
    }
    ep.barrier(patience()).unwrap();
}

fn brief_cut_loses_nothing(me: &Member) {
    let ep = join(me);
    exchange(me, &ep, |number| {
        if number == 19 && me.sends() {
            ignore("iif eth0");
            let cut = Instant::now();
            me.until_progressing(&ep, "the repair", || (cut.elapsed().as_secs() > 0).then_some(()));
            assert_some_were_dropped();
            heal();
        }
    });
}

fn lossy_link_loses_nothing(me: &Member) {
    let ep = join(me);
    ignore("iif eth0 numgen inc mod 37 == 0");
    exchange(me, &ep, |_| {});
    assert_some_were_dropped();
}

fn assert_some_were_dropped() {
    assert!(!shell("nft list ruleset").contains("packets 0 "), "no packet was dropped");
}

/// Each outage takes just under a third of the timeout, and starts at another point between two
/// keepalives. In every other one, both ends have a message in flight.
fn short_outages(me: &Member, timeout: u64) {
    let ep = join(me);
    let idle = |milliseconds| {
        let wait = ep.recv(me.peer(), 9, &mut [0u8][..], Some(Duration::from_millis(milliseconds)));
        assert_fails(wait, ErrorKind::Timeout);
    };
    for (outage, quiet) in [600, 800, 900, 700].into_iter().enumerate() {
        me.link(&ep);
        idle(quiet);
        let cut = Instant::now();
        ignore("iif eth0");
        let send = (outage % 2 == 1).then(|| ep.start(me.peer(), HELLO));
        idle((timeout * 280).saturating_sub(cut.elapsed().as_millis() as u64));
        heal();
        idle(1600);
        send.inspect(|_| ep.get(me.peer(), HELLO));
    }
    me.link(&ep);
}

/// The path is cut one way only, so rank 1's keepalives still arrive.
fn close_on_a_silent_host(me: &Member) {
    let ep = join(me);
    if me.receives() {
        ignore("iif eth0");
        me.meet();
        return drop(me.hear("closed"));
    }
    me.meet();
    ep.put(1, HELLO);
    assert_says(
        assert_fails(ep.try_close(), ErrorKind::PeerLost),
        &["rank 1 was cut off", "121 bytes"],
    );
    me.tell("closed", "");
}
