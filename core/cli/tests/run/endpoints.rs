//! Jobs of real endpoints. Each test starts its own executable again as the ranks.

use std::process::Command;
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use spinwire::{Config, Endpoint, ErrorKind, PeerEventKind, Rank};

use crate::job::{Ended, Job, launcher, launcher_after, shell_job};

const IS_RANK: &str = "SPINWIRE_TEST_IS_RANK";
const LONG: Option<Duration> = Some(Duration::from_secs(120));
const PASSED: &str = "<the rank passed>";

/// In a rank, runs `program` and exits. In the test itself, does nothing.
fn in_each_rank(program: impl FnOnce()) {
    if std::env::var_os(IS_RANK).is_some() {
        program();
        println!("{PASSED}");
        std::process::exit(0);
    }
}

/// Completes `command` with a program that runs the current test as a rank.
fn run_ranks(command: &mut Command) -> Ended {
    let test = std::thread::current().name().unwrap().to_owned();
    command.arg(std::env::current_exe().unwrap()).args(["--exact", &test, "--nocapture"]);
    Job::start(command.env(IS_RANK, "1")).finish()
}

fn passes(ended: &Ended) -> usize {
    ended.stdout.matches(PASSED).count()
}

fn given(variable: &str) -> Rank {
    std::env::var(variable).unwrap().parse().unwrap()
}

/// Each rank sends to the next, and checks what the one before it sent.
fn exchange(endpoint: &Endpoint, salt: u32) {
    let (rank, size) = (endpoint.rank(), endpoint.size());
    assert_eq!((rank, size), (given("SPINWIRE_RANK"), given("SPINWIRE_SIZE")));
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let mut sent = endpoint.isend(next, 1, vec![rank, salt]).unwrap();
    let mut received = [0u32; 2];
    endpoint.recv(previous, 1, &mut received, LONG).unwrap();
    sent.wait(LONG).unwrap();
    assert_eq!(received, [previous, salt]);
}

#[track_caller]
fn assert_init_fails(config: &Config, words: &str) {
    let error = Endpoint::with_config(config).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Startup);
    assert!(error.message().contains(words), "{error}");
}

#[test]
fn a_ring_of_128_ranks_fits_in_1024_descriptors() {
    in_each_rank(|| exchange(&Endpoint::init().unwrap(), 0));
    let ended = run_ranks(&mut launcher_after("ulimit -n 1024", "-n 128")).expect(0, &[]);
    assert_eq!(passes(&ended), 128);
}

#[test]
fn a_process_may_hold_several_endpoints_and_make_more_later() {
    in_each_rank(|| {
        let (first, second) = (Endpoint::init().unwrap(), Endpoint::init().unwrap());
        exchange(&second, 2);
        exchange(&first, 1);
        drop((first, second));
        exchange(&Endpoint::init().unwrap(), 3);
    });
    assert_eq!(passes(&run_ranks(&mut launcher("-n 3")).expect(0, &[])), 3);
}

#[test]
fn wrappers_work_even_if_they_lose_the_descriptor() {
    in_each_rank(|| exchange(&Endpoint::init().unwrap(), 0));
    let closes_it = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))";
    let reuses_it = r#"eval "exec ${SPINWIRE_LAUNCHER%%:*}</dev/null"; exec "$@""#;
    for (wrapper, expected) in [
        (&["sh", "-c", r#""$@" && "$@""#, "sh"][..], 4),
        (&["python3", "-c", closes_it], 2),
        (&["bash", "-c", reuses_it, "bash"], 2),
    ] {
        assert_eq!(passes(&run_ranks(launcher("-n 2").args(wrapper)).expect(0, &[])), expected);
    }
}

#[test]
fn a_stale_or_borrowed_variable_is_explained() {
    in_each_rank(|| assert_init_fails(&Config::new(), "unset SPINWIRE_LAUNCHER"));
    let mut job = shell_job("-n 1", "echo $SPINWIRE_LAUNCHER; cat");
    let ticket = job.lines(1).remove(0);
    let outsider = || run_ranks(Command::new("env").env("SPINWIRE_LAUNCHER", &ticket));
    assert_eq!(passes(&outsider().expect(0, &[])), 1);
    job.finish().expect(0, &[]);
    assert_eq!(passes(&outsider().expect(0, &[])), 1);
}

#[test]
fn ranks_that_lost_the_variable_do_not_run_as_jobs_of_one() {
    in_each_rank(|| exchange(&Endpoint::init().unwrap(), 0));
    let home = tempfile::tempdir().unwrap();
    let mut job = launcher("-n 2");
    let ended = run_ranks(job.env("HOME", home.path()).args(["env", "-u", "SPINWIRE_LAUNCHER"]));
    assert_eq!(passes(&ended.expect(0, &[])), 2);
}

#[test]
fn a_rank_that_exits_without_joining_is_named_at_once() {
    in_each_rank(|| {
        if given("SPINWIRE_RANK") != 1 {
            assert_init_fails(&Config::new(), "rank 1 exited without calling init");
        }
    });
    assert_eq!(passes(&run_ranks(&mut launcher("-n 3")).expect(0, &[])), 3);
}

#[test]
fn late_ranks_are_named_at_the_deadline() {
    in_each_rank(|| {
        assert_init_fails(Config::new().set("start_timeout", "50ms").unwrap(), "ranks 1-3 of 4");
    });
    let wrapper = r#"[ $SPINWIRE_RANK = 0 ] || exec sleep 60; "$@"; exit 9"#;
    let ended = run_ranks(launcher("-n 4").args(["sh", "-c", wrapper, "sh"]));
    assert_eq!(passes(&ended.expect(9, &["rank 0"])), 1);
}

#[test]
fn with_keep_going_survivors_learn_of_a_rank_that_they_never_talked_to() {
    in_each_rank(|| {
        let endpoint = Endpoint::init().unwrap();
        if endpoint.rank() == 2 {
            kill_process(getpid(), Signal::KILL).unwrap();
        }
        let events = std::iter::repeat_with(|| endpoint.peer_event(LONG).unwrap());
        let mut losses = events.filter(|event| event.kind == PeerEventKind::Lost);
        assert_eq!(losses.next().unwrap().rank, 2);

        let other = 1 - endpoint.rank();
        let mut sent = endpoint.isend(other, 1, vec![7u8]).unwrap();
        assert_eq!(endpoint.recv(other, 1, &mut [0u8], LONG).unwrap().len, 1);
        sent.wait(LONG).unwrap();
    });
    let ended = run_ranks(&mut launcher("-n 3 --keep-going")).expect(137, &["rank 2", "SIGKILL"]);
    assert_eq!(passes(&ended), 2, "{ended:?}");
}

#[test]
fn the_status_is_that_of_the_cause_and_not_of_its_effects() {
    in_each_rank(|| {
        let endpoint = Endpoint::init().unwrap();
        if endpoint.rank() == 1 {
            std::process::exit(7);
        }
        let error = endpoint.recv(1, 0, &mut [0u8], LONG).unwrap_err();
        std::process::exit(if error.kind() == ErrorKind::PeerLost { 1 } else { 2 });
    });
    let ended = run_ranks(&mut launcher("-n 3")).expect(7, &["status 7"]);
    assert!(ended.stderr.starts_with("spinwire run: rank 1 "), "{ended:?}");
}

#[test]
fn a_launcher_that_runs_out_of_descriptors_says_what_to_raise() {
    in_each_rank(|| {
        // Together the ranks open more than the launcher can, while each is far from its limit.
        let endpoints: Vec<_> = (0..4).map_while(|_| Endpoint::init().ok()).collect();
        assert!(endpoints.len() < 4);
    });
    run_ranks(&mut launcher_after("ulimit -n 64", "-n 20")).expect(125, &["ulimit -Hn"]);
}
