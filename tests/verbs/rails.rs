//! Ranks that each have two devices, on separate links.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::time::Duration;

use spinwire::Endpoint;
use spinwire_tests::*;

use crate::faults::{run, silence};
use crate::{assert_says, device_counter, exchange, explanation, on_fabric, pass_alone};

pub fn cases() -> Vec<Case> {
    let on_rails = |case| on_fabric(&["rails"], case).set("test_devices", "rxe0+rxe2,rxe1+rxe3");
    let shares = |me: &Member, ep: &Endpoint| {
        // A packet has at most this many bytes, and nearly all of them do.
        let bytes = |device| 4096 * device_counter(device, "rcvd_pkts");
        each_rail_carries_its_share(me, ep, || ["rxe1", "rxe3"].map(bytes));
    };
    let rounds: usize =
        std::env::var("SPINWIRE_TEST_CUTS").map_or(ROUNDS, |it| it.parse().unwrap());
    let cuts = |seed| {
        let case = Case::processes(format!("rails::cuts_{seed}"), 2, cuts);
        on_rails(case).set("test_seed", seed).set("retry_time", "500ms")
    };
    let mut cases = vec![
        on_rails(Case::job("rails::each_carries_its_share", 2, shares)),
        on_rails(Case::job("rails::one_if_so_set", 2, only_one)).set("rails", 1),
        on_rails(Case::processes("rails::a_dead_one_delays_nothing", 2, dead_from_the_start)),
        on_rails(Case::job("rails::a_removed_device_is_left", 2, device_removed)),
        on_rails(Case::processes("rails::the_doctor_tries_each", 2, doctor))
            .set("test_driver", "mlx5"),
    ];
    cases.extend((0..rounds / ROUNDS).map(cuts));
    cases
}

const ROUNDS: usize = 10;

/// The two ends of the link that a rail runs over.
fn wires(rail: &str) -> [&'static str; 2] {
    if rail.contains("rxe0") { ["veth0", "veth1"] } else { ["veth2", "veth3"] }
}

fn cuts(me: &Member) {
    fn impair(rail: &str, how: &str) {
        wires(rail).iter().for_each(|it| run(&format!("tc qdisc add dev {it} root netem {how}")));
    }
    let restore =
        |rail: &str| wires(rail).iter().for_each(|it| run(&format!("tc qdisc del dev {it} root")));
    let repair = |_: &str| run(concat!(env!("CARGO_MANIFEST_DIR"), "/verbs/fabric rails -- true"));
    let cuts = [
        Cut { apply: |rail| impair(rail, "loss 100%"), heal: restore, lag: Duration::ZERO },
        // The writes land after all, once the rail has been given up and the buffer reused.
        Cut {
            apply: |rail| impair(rail, "delay 1500ms"),
            heal: restore,
            lag: Duration::from_millis(1500),
        },
        Cut {
            apply: |rail| run(&format!("ip link set {} down", wires(rail)[0])),
            heal: repair,
            lag: Duration::ZERO,
        },
    ];
    let seed = std::env::var("SPINWIRE_TEST_SEED").unwrap().parse().unwrap();
    survives_cuts(me, seed, ROUNDS, &cuts, 1 << 20);
}

fn swap(me: &Member, ep: &Endpoint) {
    let send = ep.start(me.peer(), Message::new(1, LARGE));
    ep.get(me.peer(), Message::new(1, LARGE));
    ep.finish([send]);
}

/// The second rank of a host takes the second adapter.
fn only_one(me: &Member, ep: &Endpoint) {
    let before = device_counter("rxe1", "rcvd_pkts");
    swap(me, ep);
    assert_eq!(device_counter("rxe1", "rcvd_pkts"), before);
    assert_says(explanation(ep, me.peer()), &["rxe2:1", "rxe3:1"]);
}

fn dead_from_the_start(me: &Member) {
    if me.sends() {
        run("ip neigh replace 192.0.2.2 dev veth0 lladdr 02:00:00:00:00:02");
        run("ip neigh replace 192.0.2.1 dev veth1 lladdr 02:00:00:00:00:01");
        silence(&["veth0", "veth1"]);
    }
    me.meet();
    let ep = me.join();
    exchange(me, &ep);
    swap(me, &ep);
    assert_says(second_rail(&ep, me.peer()), &["given 0 bytes"]);
    let failure = || Some(second_rail(&ep, me.peer())).filter(|it| it.contains("it failed"));
    me.until_progressing(&ep, "the rail's failure", failure);
    swap(me, &ep);
    ep.barrier(patience()).unwrap();
    if me.sends() {
        ["veth0", "veth1"].iter().for_each(|it| run(&format!("ip neigh flush dev {it} nud all")));
    }
}

fn device_removed(me: &Member, ep: &Endpoint) {
    swap(me, ep);
    me.meet();
    if me.sends() {
        run("rdma link delete rxe1");
    }
    me.meet();
    (0..3).for_each(|_| swap(me, ep));
    assert!(!second_rail(ep, me.peer()).contains("being opened"));
}

fn doctor(me: &Member) {
    let (page, report) = (format!("/tmp/page-{}", me.rank), "/tmp/report.json");
    // With another kernel's identity it counts as another host.
    fs::write(format!("{page}.id"), &page).unwrap();
    let output = File::create(&page).unwrap();
    // SAFETY: there is no other thread, and the descriptors are open.
    unsafe {
        assert_eq!(libc::unshare(libc::CLONE_NEWNS), 0);
        [1, 2].into_iter().for_each(|it| assert_eq!(libc::dup2(output.as_raw_fd(), it), it));
    }
    run("mount --make-rprivate /proc");
    run(&format!("mount --bind {page}.id /proc/sys/kernel/random/boot_id"));
    let status =
        spinwire_cli::main(["spinwire", "doctor", "--timeout", "200s", "--report", report]);
    let page = fs::read_to_string(page).unwrap();
    assert_eq!(status, 0, "{page}");
    if me.sends() {
        assert_says(
            &page,
            &["rxe0:1 ", "rxe1:1 ", "rxe2:1 ", "rxe3:1 ", "partition 0xffff", "rail 1,"],
        );
        assert_eq!(page.matches("% of ").count(), 4, "{page}");
        let report = fs::read_to_string(report).unwrap();
        let tallies = report.lines().filter(|line| line.contains("\"explanation\": \"verbs"));
        let unused = |line: &&str| {
            ["sends", "ring_writes", "payload_writes", "registrations"]
                .iter()
                .any(|it| line.contains(&format!(" {it}=0 ")))
        };
        assert_eq!(tallies.filter(|line| !unused(line)).count(), 1 + 4, "{report}");
    }
    pass_alone(me, &me.standalone());
}
