//! What each rank is given.

use std::io::Write;
use std::process::Command;

use crate::job::{Job, SPINWIRE, launcher, launcher_after, shell_job};

#[test]
fn the_manuals_example_runs() {
    let manual = include_str!("../../../../docs/launchers.md");
    let example = manual.lines().find_map(|line| line.strip_prefix("spinwire run")).unwrap();
    let script = format!("\"$0\" run{example}");
    let ended = Job::start(Command::new("sh").args(["-c", &script, SPINWIRE])).finish();
    assert_eq!(ended.expect(0, &[]).sorted_lines(), ["rank 0 of 2", "rank 1 of 2"]);
}

#[test]
fn arguments_and_output_pass_unchanged() {
    let script = r#"printf '%s|' "$@"; printf '\377\0\r' >&2"#;
    let arguments = ["run", "-n1", "sh", "-c", script, "sh", "-n", "", "a b", "--", "--help"];
    let output = Command::new(SPINWIRE).args(arguments).output().unwrap();
    assert!(output.status.success());
    assert_eq!(output.stdout, b"-n||a b|--|--help|");
    assert_eq!(output.stderr, b"\xff\0\r");
}

#[test]
fn only_rank_0_reads_stdin() {
    let mut job = shell_job("-n 3", r#"echo "$SPINWIRE_RANK:$(cat)""#);
    let mut others = job.lines(2);
    others.sort();
    assert_eq!(others, ["1:", "2:"]);
    job.child.stdin.as_ref().unwrap().write_all(b"input").unwrap();
    assert_eq!(job.finish().expect(0, &[]).stdout, "0:input\n");
}

#[test]
fn ranks_get_cores_of_their_own_only_if_there_are_enough() {
    const SHOW: &str = "grep Cpus_allowed_list /proc/self/status | cut -f2";
    let masks = |options: &str| shell_job(options, SHOW).finish().expect(0, &[]).stdout;
    let all = Job::start(Command::new("sh").args(["-c", SHOW])).finish().stdout;
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let siblings = |cpu| format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    let cores = cpus.clone().map(|cpu| std::fs::read(siblings(cpu)).unwrap());
    let cores = std::collections::BTreeSet::from_iter(cores).len();

    let bound = masks(&format!("-n {cores}"));
    assert_eq!(std::collections::BTreeSet::from_iter(bound.lines()).len(), cores, "{bound}");
    assert_eq!(masks(&format!("-n {cores} --no-bind")), all.repeat(cores));
    assert_eq!(masks(&format!("-n {}", cores + 1)), all.repeat(cores + 1));

    let last = cpus.max().unwrap();
    let mut confined = launcher_after(&format!("taskset -pc {last} $$ >/dev/null"), "-n 1");
    assert_eq!(Job::start(confined.args(["sh", "-c", SHOW])).finish().stdout, format!("{last}\n"));
}

#[test]
fn ranks_get_the_callers_limit_and_signal_mask() {
    let mut command = launcher_after("ulimit -Sn 64", "-n 1");
    let shown = ["-hE", "^(SigBlk|Max open files)", "/proc/self/status", "/proc/self/limits"];
    let ended = Job::start(command.arg("grep").args(shown)).finish().expect(0, &[]);
    let words: Vec<_> = ended.stdout.split_whitespace().collect();
    assert_eq!((words[1], words[5]), ("0000000000000000", "64"));
}

#[test]
fn too_few_descriptors_are_refused_before_anything_starts() {
    let ended = Job::start(launcher_after("ulimit -n 64", "-n 128").arg("echo")).finish();
    assert_eq!(ended.expect(125, &["144 descriptors", "ulimit -Hn"]).stdout, "");
}

#[test]
fn a_program_that_cannot_start_is_explained_once() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("local-program"), "").unwrap();
    for (program, status, remedy) in [
        ("no-such-program", 127, "PATH"),
        ("local-program", 127, "./local-program"),
        ("./local-program", 126, "may execute"),
    ] {
        let mut command = launcher("-n 4");
        command.arg(program).current_dir(&directory).env("PATH", "/usr/bin");
        let ended = Job::start(&mut command).finish().expect(status, &[program, remedy]);
        assert_eq!(ended.stderr.lines().count(), 1);
    }
}

#[test]
fn a_bad_command_line_is_explained() {
    for (options, words) in [("-n 0", "1..=65536"), ("", "--ranks"), ("-n 1 --grace x", "10s")] {
        Job::start(launcher(options).arg("true")).finish().expect(2, &[words]);
    }
    Job::start(&mut launcher("-n 1")).finish().expect(2, &["PROGRAM"]);
}
