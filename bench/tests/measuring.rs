//! Tiny runs of the real command. They check what it does, never how fast.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

fn bench(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spinwire-bench"));
    command.args(args.split_whitespace());
    command
}

fn tiny(args: &str) -> Command {
    bench(&format!("--batches 1 --batch-us 0 {args}"))
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "no bar without a terminal");
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_case_runs_over_its_sweep_with_and_without_checks() {
    for check in ["--check", ""] {
        let text = output_of(&mut tiny(&format!("--max-size 128k --json {check}")));
        let results: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(results["format_version"], 1);
        assert_eq!(results["method"]["checked"], !check.is_empty());
        assert_eq!(results["series"][0]["transport"], "shm");
        let points = results["series"][0]["points"].as_array().unwrap();
        assert!(points.iter().all(|point| point["ns"].as_f64().unwrap() > 0.0));
        for (case, least, most) in [
            ("latency", 0, 128 << 10),
            ("used", 0, 128 << 10),
            ("rate", 0, 4096),
            ("bandwidth", 1, 128 << 10),
            ("bidirectional", 1, 128 << 10),
            ("deep", 1, 4000),
            ("deep-wild", 1, 4000),
        ] {
            let mut of_case = points.iter().filter(|point| point["case"] == case);
            assert_eq!(of_case.next().unwrap()["size"], least, "{case}");
            assert_eq!(of_case.next_back().unwrap()["size"], most, "{case}");
        }
    }
}

#[test]
fn the_table_names_the_transport_and_comes_back_from_its_json() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = tiny("--check --case LATENCY:13,1KiB bandwidth:1000001 --json a --plot b");
    let table = output_of(command.current_dir(&directory));
    assert!(table.lines().next().unwrap().ends_with("transport shm"), "{table}");
    assert!(table.contains("p99.9"), "{table}");
    let rows = table.lines().filter(|line| !line.starts_with('#'));
    let sizes: Vec<_> = rows.filter_map(|row| row.split_whitespace().next()).collect();
    assert_eq!(sizes, ["13", "1024", "1000001"]);
    assert!(directory.path().join("b/latency-distribution.svg").exists());
    assert_eq!(output_of(bench("--from a").current_dir(&directory)), table);
}

#[test]
fn the_processes_take_different_cpus_when_they_can() {
    let results: Value =
        serde_json::from_str(&output_of(&mut tiny("--case rate:8 --json"))).unwrap();
    let cpus = &results["machine"]["pinned_to"];
    assert_eq!(cpus[0] != cpus[1], rustix::thread::sched_getaffinity(None).unwrap().count() > 1);
}

#[test]
fn bad_arguments_are_explained() {
    for (args, message) in [
        ("--case speed", "choose from latency, used"),
        ("--case latency:8,big", "'big' is not a size"),
        ("--case latency:", "'' is not a size"),
        ("--case latency:99999999999g", "is not from 0 to"),
        ("--case deep:4001", "is not from 1 to 4000"),
        ("--batches 0", "--batches"),
        ("--from a --check", "cannot be used with"),
    ] {
        let output = bench(args).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{args}");
        assert!(error.contains(message), "{args}: {error}");
    }
}

/// A run of some minutes that has begun to measure, and its second process.
fn start_long_run() -> (Child, Pid) {
    let mut command = bench("--case latency:8 --batches 20000");
    let mut first = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(first.stdout.as_mut().unwrap()).lines();
    lines.map(Result::unwrap).find(|line| line.starts_with("# Medians")).unwrap();
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", first.id())).unwrap();
    (first, Pid::from_raw(children.trim().parse().unwrap()).unwrap())
}

#[test]
fn killing_the_first_process_leaves_no_orphan() {
    let (mut first, second) = start_long_run();
    // Stopped, it cannot notice the loss and leave by itself.
    kill_process(second, Signal::STOP).unwrap();
    first.kill().unwrap();
    first.wait().unwrap();
    let stat = format!("/proc/{}/stat", second.as_raw_nonzero());
    let deadline = Instant::now() + Duration::from_secs(30);
    while fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z ")) {
        if Instant::now() > deadline {
            kill_process(second, Signal::KILL).unwrap();
            panic!("the second process outlived the first");
        }
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn losing_the_second_process_is_an_error() {
    let (first, second) = start_long_run();
    kill_process(second, Signal::KILL).unwrap();
    let output = first.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stderr.starts_with(b"spinwire-bench: "));
}
