//! What each rank is given.

use std::io::Write;
use std::process::Command;

use crate::job::{Job, SPINWIRE, launcher, launcher_after, shell_job};

#[test]
fn the_manuals_example_runs() {
    let manual = include_str!("../../../../docs/run.md");
    let example =
        manual.lines().find_map(|line| line.strip_prefix("spinwire run -n 2 -- sh")).unwrap();
    let script = format!("\"$0\" run -n 2 -- sh{example}");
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
    // So it has room for threads, and for a second job beside it.
    assert_eq!(masks("-n 1"), all);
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

#[test]
fn np_is_taken_only_before_the_program() {
    let ended = Job::start(launcher("-np 2").args(["echo", "-np"])).finish();
    assert_eq!(ended.expect(0, &[]).stdout, "-np\n-np\n");
}

#[test]
fn tagged_lines_are_whole_and_none_is_lost() {
    let script = "printf 'a '; sleep 0.1; seq 20000; printf 'no newline'; echo error >&2";
    let ended =
        shell_job("-n 2 --tag-output", script).finish().expect(0, &["[0] error\n", "[1] error\n"]);
    for tag in ["[0] ", "[1] "] {
        let lines = Vec::from_iter(ended.stdout.lines().filter_map(|line| line.strip_prefix(tag)));
        let numbers = (2..=20000).map(|number| number.to_string());
        assert!(
            lines
                .into_iter()
                .eq(["a 1".into()].into_iter().chain(numbers).chain(["no newline".into()]))
        );
    }
    assert_eq!(ended.stdout.lines().count(), 2 * 20001);
}

#[test]
fn tagged_ranks_learn_that_nobody_reads() {
    let script = "\"$0\" run -n 2 --tag-output yes | head -1 | cut -c4-";
    let ended = Job::start(Command::new("sh").args(["-c", script, SPINWIRE])).finish();
    assert_eq!(ended.expect(0, &["SIGPIPE"]).stdout, " y\n");
}

#[test]
fn what_describes_another_job_is_refused() {
    let root = "export SPINWIRE_RENDEZVOUS=127.0.0.1:7000";
    for (setup, options, words) in [
        ("export SPINWIRE_SIZE=4", "-n 2", "SPINWIRE_SIZE is \"4\""),
        (root, "-n 2", "give --nodes"),
        (root, "-n 2 --nodes 2 --node-rank 0 --rendezvous 127.0.0.1:7001", "another place"),
        (":", "-n 2 --nodes 2 --rendezvous 127.0.0.1:7001", "--node-rank"),
        (":", "-n 2 --nodes 2 --node-rank 2", "count from 0"),
        (":", "-n 2 --nodes 2 --node-rank 1", "needs --rendezvous"),
        (":", "-n 2 --nodes 2 --node-rank 1 --rendezvous node7", "`node7:7000`"),
    ] {
        let ended = Job::start(launcher_after(setup, options).arg("echo")).finish();
        assert_eq!(ended.expect(2, &[words]).stdout, "");
    }
}
