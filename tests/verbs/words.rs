//! What a job says, or does not say, when verbs is missing or cannot be used.

use std::os::fd::AsRawFd;

use spinwire::{Endpoint, ErrorKind};
use spinwire_tests::*;

use crate::{assert_says, exchange, explanation, on_fabric, pass_alone, tally};

pub fn cases() -> Vec<Case> {
    let required = |case: Case| case.set("require", "verbs");
    let is_met = Case::job("words::required_and_present", 2, exchange);
    let is_unmet = Case::processes("words::required_but_down", 2, required_but_down);
    vec![
        on_fabric(&["port-down"], required(is_unmet)),
        on_fabric(&[], required(is_met)),
        on_fabric(&["memlock=65536"], Case::job("words::fits_in_64_kib", 2, fits_in_64_kib)),
    ]
}

/// These end up on TCP.
pub fn fallbacks() -> Vec<Case> {
    let case = |scenarios: &[&str], body| {
        on_fabric(scenarios, Case::processes(format!("words::{}", scenarios.join("+")), 2, body))
    };
    vec![
        case(&["no-library", "no-device"], is_silent),
        case(&["no-device"], is_silent),
        case(&["no-library"], |me| {
            gives_notice(me, &["libibverbs cannot be loaded", "install rdma-core"])
        }),
        case(&["no-access"], |me| gives_notice(me, &["/dev/infiniband"])),
        case(&["memlock=16384"], |me| {
            gives_notice(me, &["RLIMIT_MEMLOCK allows 16 KiB", "needs 20 KiB", "ulimit -l"]);
        }),
        case(&["port-down"], |me| gives_notice(me, &[":1 is down", "check its cable"])),
        case(&["silent"], |me| {
            let ends = ["rxe0:1", "192.0.2.1", "rxe1:1", "192.0.2.2", "MTU 4096"];
            gives_notice(me, &[&["a test of the path", "retry counter"], &ends[..]].concat());
        }),
    ]
}

/// The harness fails a case that prints.
fn is_silent(me: &Member) {
    let ep = me.join();
    exchange(me, &ep);
    assert_says(explanation(&ep, me.peer()), &["not by verbs", "no InfiniBand or RoCE device"]);
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libibverbs"));
    ep.barrier(patience()).unwrap();
}

fn gives_notice(me: &Member, words: &[&str]) {
    let log = tempfile::NamedTempFile::new().unwrap();
    // SAFETY: both descriptors are open.
    assert_eq!(unsafe { libc::dup2(log.as_raw_fd(), libc::STDERR_FILENO) }, libc::STDERR_FILENO);
    let ep = me.join();
    exchange(me, &ep);
    assert_says(explanation(&ep, me.peer()), words);
    let log = std::fs::read_to_string(log.path()).unwrap();
    // With a very low limit libibverbs prints a warning of its own.
    let ours: Vec<_> = log.lines().filter(|line| line.starts_with("spinwire: ")).collect();
    assert_eq!(ours.len(), 1, "{log}");
    assert_says(ours[0], &[&["by tcp, not by verbs"], words].concat());
    ep.barrier(patience()).unwrap();
}

fn required_but_down(me: &Member) {
    let ep = me.join();
    if me.sends() {
        let error = assert_fails(ep.send(1, 1, &[0u8][..], patience()), ErrorKind::PeerLost);
        assert_says(error, &[":1 is down", "`require`", "SPINWIRE_REQUIRE"]);
        me.tell("refused", "");
    }
    me.hear_progressing(&ep, "refused");
    pass_alone(me, &ep);
}

fn fits_in_64_kib(me: &Member, ep: &Endpoint) {
    assert!(!rustix::process::geteuid().is_root());
    let _ordinary = ep.register(vec![0u8; LARGE]);
    exchange(me, ep);
    assert_says(explanation(ep, me.peer()), &["cut to 20 KiB", "RLIMIT_MEMLOCK, 64 KiB"]);
    assert_eq!(tally(ep, me.peer())["payload_writes"], 0);
}
