//! The right words, or silence. Each test starts its own executable again as the ranks.

use std::time::Duration;

use spinwire::Endpoint;

use crate::job::{Ended, Job};
use crate::sample::{DEFAULT_PREFIX, Sysfs};
use crate::site::{self, assert_has, port_down};

const IS_RANK: &str = "SPINWIRE_TEST_IS_RANK";
const LONG: Option<Duration> = Some(Duration::from_secs(100));

/// Rank 0 sends to every other rank, and prints how that went and whether libfabric or
/// libibverbs was loaded.
fn be_a_rank() -> spinwire::Result<()> {
    let endpoint = Endpoint::init()?;
    if endpoint.rank() > 0 {
        // It may be unreachable, and rank 0 will say so.
        _ = (0..2).try_for_each(|_| endpoint.recv(0, 1, &mut [0u8], LONG).map(drop));
        return Ok(());
    }
    for peer in 1..endpoint.size() {
        endpoint.ssend(peer, 1, &[1u8], LONG)?;
        println!("{}", endpoint.explain(peer)?);
        // Only now may it close.
        endpoint.send(peer, 1, &[1u8], LONG)?;
    }
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    println!("libraries: {}", maps.contains("libfabric") || maps.contains("libibverbs"));
    Ok(())
}

/// Completes `script` with a program that runs the current test as a rank.
fn run(devices: &Sysfs, script: &str) -> Ended {
    if std::env::var_os(IS_RANK).is_some() {
        be_a_rank().unwrap_or_else(|error| println!("error: {error}"));
        std::process::exit(0);
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command =
        site::command(devices, &format!("{script} \"$RANK_PROGRAM\" --exact {test} --nocapture"));
    command.env(IS_RANK, "1").env("RANK_PROGRAM", std::env::current_exe().unwrap());
    Job::start(&mut command).finish()
}

#[test]
fn hosts_without_hardware_print_nothing_and_load_nothing() {
    let ended = run(&Sysfs::new(), "hosts 2").expect(0, &[]);
    assert_has(
        &ended.stdout,
        &[
            "rank 1: tcp",
            "not by shm: the two are on different hosts",
            "not by verbs: there is no InfiniBand or RoCE device",
            "not by ofi: no device needs it",
            "libraries: false",
        ],
    );
}

#[test]
fn ranks_that_share_memory_ignore_bad_hardware_and_require() {
    let ended = run(&port_down(), "SPINWIRE_REQUIRE=verbs ranks 2").expect(0, &[]);
    assert_has(&ended.stdout, &["rank 1: shm", "libraries: false"]);
}

#[test]
fn a_variable_that_forces_tcp_is_silent_and_named_by_explain() {
    let ended = run(&port_down(), "ON_1='export SPINWIRE_TRANSPORTS=tcp' ranks 2").expect(0, &[]);
    let cause = "at the peer's end, the setting `transports` is \"tcp\" (from SPINWIRE_TRANSPORTS)";
    assert_has(
        &ended.stdout,
        &["rank 1: tcp", &format!("shm: {cause}"), &format!("verbs: {cause}")],
    );
}

#[test]
fn a_port_that_is_down_gives_one_notice_per_process() {
    let notice = "spinwire: node1 reaches rank 0 on node0 by tcp, not by verbs: port mlx5_0:1 is \
                  down; check its cable and its switch port\n";
    let ended = run(&port_down(), "hosts 3").expect(0, &[notice]);
    assert_eq!(ended.stderr.lines().count(), 3, "{ended:#?}");
    assert_has(&ended.stdout, &["rank 1: tcp", "rank 2: tcp", "libraries: false"]);
}

#[test]
fn true_scale_without_psm_is_told_what_to_install() {
    let devices = Sysfs::new().infiniband("qib0", "ib_qib", DEFAULT_PREFIX, 1);
    let words =
        ["by tcp, not by ofi: qib0 (True Scale) needs libfabric's provider psm", "1.18 or older"];
    // The variable hides psm, which some builds of libfabric have.
    let ended =
        run(&devices, "FI_PROVIDER=tcp SPINWIRE_TRANSPORTS=^verbs hosts 2").expect(0, &words);
    assert_eq!(ended.stderr.lines().count(), 2, "{ended:#?}");
}

#[test]
fn namespaces_of_one_host_are_told_how_to_share_memory() {
    let ended = run(&Sysfs::new(), "ONE_KERNEL=1 hosts 2");
    ended.expect(0, &["by tcp, not by shm: the two are on one host", "set `shm_dir`"]);
    let ended = run(&Sysfs::new(), "ONE_KERNEL=1 SPINWIRE_SHM_DIR=$SYSFS hosts 2").expect(0, &[]);
    assert_has(&ended.stdout, &["rank 1: shm"]);
}

#[test]
fn a_failure_of_shared_memory_is_the_cause_in_the_notice() {
    let ended = run(&Sysfs::new(), "ulimit -f 16; ranks 2");
    let ended = ended.expect(0, &["by tcp, not by shm: cannot reserve", "`ulimit -f`"]);
    assert_has(&ended.stdout, &["rank 1: tcp"]);
}

#[test]
fn require_turns_a_fallback_into_an_error() {
    let ended = run(&port_down(), "SPINWIRE_REQUIRE=Verbs hosts 2").expect(0, &[]);
    assert_has(
        &ended.stdout,
        &[
            "error: rank 1 cannot be reached",
            "verbs: port mlx5_0:1 is down",
            "tcp: the setting `require` is \"verbs\" (from SPINWIRE_REQUIRE)",
        ],
    );
}

#[test]
fn with_no_common_transport_the_error_lists_every_attempt() {
    let script = "ON_0='export SPINWIRE_TRANSPORTS=shm,verbs' ON_1='export SPINWIRE_TRANSPORTS=verbs,tcp' ranks 2";
    assert_has(
        &run(&Sysfs::new(), script).expect(0, &[]).stdout,
        &[
            "error: rank 1 cannot be reached",
            "shm: at the peer's end, the setting `transports` is \"verbs,tcp\"",
            "verbs: there is no InfiniBand or RoCE device",
            "ofi: the setting `transports` is \"shm,verbs\"",
            "tcp: the setting `transports` is \"shm,verbs\" (from SPINWIRE_TRANSPORTS)",
        ],
    );
}

#[test]
fn a_misspelt_setting_gets_the_nearest_good_one() {
    for (variable, advice) in [
        ("SPINWIRE_REQUIRES=verbs", "did you mean SPINWIRE_REQUIRE?"),
        ("SPINWIRE_REQUIRE=verb", "did you mean `verbs`?"),
        ("SPINWIRE_VERBS_DEVICE=mlx5_0:one", "a port such as `mlx5_0:1`"),
        ("SPINWIRE_OFI_PROVIDER=psm2,opx", "write one provider"),
    ] {
        assert_has(&run(&Sysfs::new(), variable).stdout, &["error: ", advice]);
    }
}
