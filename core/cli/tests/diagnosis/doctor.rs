//! `spinwire doctor`.

use crate::sample::Sysfs;
use crate::site::{assert_has, port_down, run};

/// How many paths of this transport have figures.
fn timed(page: &str, transport: &str) -> usize {
    let words: Vec<_> = page.split_whitespace().collect();
    let is_figure = |word: &str| word.parse::<f64>().is_ok_and(f64::is_finite);
    let is_timed = |cell: &&[&str]| {
        matches!(**cell, [name, latency, "us", bandwidth, "GB/s"]
            if name == transport && is_figure(latency) && is_figure(bandwidth))
    };
    words.windows(5).filter(is_timed).count()
}

#[test]
fn alone_it_times_each_usable_transport() {
    let page = run(&Sysfs::new(), "spinwire doctor").expect(0, &[]).stdout;
    assert_eq!([timed(&page, "shm"), timed(&page, "tcp")], [1, 1], "{page}");
    assert_has(&page, &["1 rank on 1 host", "no problems found"]);
}

#[test]
fn alone_it_makes_do_with_one_port() {
    let page = run(&Sysfs::new(), "SPINWIRE_PORT=7000 spinwire doctor").expect(0, &[]).stdout;
    assert_eq!(timed(&page, "tcp"), 1, "{page}");
}

#[test]
fn alone_it_times_libfabric_when_that_is_asked_for() {
    let script = "ulimit -l 64; SPINWIRE_OFI_PROVIDER='tcp;ofi_rxm' spinwire doctor";
    let page = run(&Sysfs::new(), script).expect(0, &[]).stdout;
    assert_eq!(timed(&page, "ofi"), 1, "{page}");
    assert_has(&page, &["RDMA may lock only 64 KiB"]);
}

#[test]
fn alone_it_fails_on_unusable_hardware_and_on_a_broken_path() {
    let page = run(&port_down(), "ip link set lo down; spinwire doctor").expect(1, &[]).stdout;
    assert_has(
        &page,
        &["verbs is unusable: port mlx5_0:1 is down", "tcp failed", "2 problems found"],
    );
}

#[test]
fn a_job_two_levels_deep_groups_its_findings_and_shows_real_limits() {
    let script = "ulimit -n 500; ON_37='ulimit -n 50' ranks 40 \"$COMMAND\" doctor --timeout 100s";
    let page = run(&port_down(), script).expect(1, &["spinwire run"]).stdout;
    assert_eq!(timed(&page, "shm"), 1, "{page}");
    assert_has(
        &page,
        &[
            "40 ranks on 1 host",
            "descriptors 50 (rank 37 on ",
            "500 (ranks 0-36,38-39 on ",
            "the limit of 50 descriptors is below",
            "problem: every rank: verbs is unusable: port mlx5_0:1 is down",
            "1 problem found",
        ],
    );
}

#[test]
fn across_hosts_it_prints_a_matrix_and_names_the_odd_one() {
    let script = "ulimit -l 64; ON_2='ulimit -l 32' hosts 3 \"$COMMAND\" doctor --timeout 100s";
    let page = run(&Sysfs::new(), script).expect(0, &["the report is in"]).stdout;
    assert_eq!(timed(&page, "tcp"), 6 + 3, "{page}");
    assert_has(
        &page,
        &[
            "3 ranks on 3 hosts",
            "node0 node1 node2\n",
            "odd one out: node2: the limit on locked memory is 32 KiB, but 64 KiB on 2 hosts",
            "no problems found\nstatuses: 0 0 0",
        ],
    );
}

#[test]
fn each_rail_is_timed_beside_its_rate_and_the_report_holds_no_key() {
    const KEY: &str = "correct-horse-battery-staple";
    let script = format!(
        "for name in eth0 eth1; do mkdir -p /sys/class/net/$name; echo 25000 >/sys/class/net/$name/speed; done
        SPINWIRE_KEY={KEY} SPINWIRE_PORT=7000 SPINWIRE_RAILS=2 SECOND_LAN='master lan' \\
            hosts 2 \"$COMMAND\" doctor --timeout 100s"
    );
    let tree = Sysfs::new();
    let page = run(&tree, &script).expect(0, &["the report is in spinwire-doctor-"]).stdout;
    assert_has(&page, &["node0 eth0 with node1 tcp", "node0 eth1 with node1 tcp", "rail 1, from"]);
    assert_eq!((timed(&page, "tcp"), page.matches("% of 25 Gb/s").count()), (2 + 2, 2), "{page}");

    let files = std::fs::read_dir(tree.root()).unwrap().map(|entry| entry.unwrap().path());
    let mut reports = files.filter(|path| path.extension().is_some_and(|it| it == "json"));
    let text = std::fs::read_to_string(reports.next().unwrap()).unwrap();
    let report: serde_json::Value = serde_json::from_str(&text).unwrap();
    let rails = report["links"].as_array().unwrap().iter().filter(|it| it["rail"].is_object());
    assert_eq!(rails.filter(|link| link["speed"].is_object()).count(), 2, "{text}");
    let is_address = |word: &str| word.parse::<spinwire::Address>().is_ok();
    assert!(!text.contains(KEY) && !text.split(['"', ' ']).any(is_address), "{text}");
}

#[test]
fn a_rail_that_leads_nowhere_is_a_problem() {
    let script = "SPINWIRE_CONNECT_TIMEOUT=300ms SECOND_LAN='mtu 1500' \\
        hosts 2 \"$COMMAND\" doctor --timeout 100s --report no/such/file";
    let page = run(&Sysfs::new(), script).expect(0, &["cannot save no/such/file"]).stdout;
    let words =
        ["node0 eth0 with node1 tcp", "by eth1 alone, the peer", "1 problem found\nstatuses: 1 1"];
    assert_has(&page, &words);
}

#[test]
fn a_slower_path_is_a_problem() {
    let script = "ONE_KERNEL=1 hosts 3 \"$COMMAND\" doctor --timeout 100s";
    let page = run(&Sysfs::new(), script).expect(0, &["the report is in"]).stdout;
    assert_has(&page, &["messages go by tcp, not by shm", "1 problem found\nstatuses: 1 1 1"]);
}

#[test]
fn a_rank_that_no_transport_reaches_is_named() {
    let script = "export SPINWIRE_TRANSPORTS=shm
        ON_2='export SPINWIRE_TRANSPORTS=tcp' ranks 3 \"$COMMAND\" doctor --timeout 100s";
    let ended = run(&Sysfs::new(), script).expect(1, &["spinwire run"]);
    assert_eq!(timed(&ended.stdout, "shm"), 1, "{ended:#?}");
    let words =
        ["problem: rank 2: no report", "to rank 2: the peer cannot be reached", "`transports`"];
    assert_has(&ended.stdout, &words);
}

#[test]
fn a_rank_that_joins_and_then_says_nothing_does_not_hang_it() {
    const IS_RANK: &str = "SPINWIRE_TEST_IS_RANK";
    if std::env::var_os(IS_RANK).is_some() {
        let _endpoint = spinwire::Endpoint::init().unwrap();
        loop {
            std::thread::park();
        }
    }
    let (program, test) = (std::env::current_exe().unwrap(), std::thread::current());
    let silent =
        format!("{IS_RANK}=1 exec \"{}\" --exact {}", program.display(), test.name().unwrap());
    let script = format!("ON_1='{silent}' ranks 2 \"$COMMAND\" doctor --timeout 300ms");
    let page = run(&Sysfs::new(), &script).expect(1, &["spinwire run"]).stdout;
    assert_has(&page, &["to rank 1: the peer did not answer in time"]);
}
