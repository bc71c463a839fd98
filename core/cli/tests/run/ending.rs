//! Failures, signals, and leaving nothing behind.
//!
//! A process that should be ended sleeps and then prints, so that surviving shows in the output.

use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::job::{Job, SPINWIRE, launcher, launcher_after, shell_job};

/// A rank with a child and a daemon, all deaf to `SIGTERM`. Each prints one line when it is ready.
const FAMILY: &str = r#"
    trap '' TERM
    linger='echo ready; sleep 60; echo survived'
    sh -c "$linger" &
    (setsid sh -c "$linger" &)
    echo $PPID; sleep 60; echo survived"#;

fn pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}

#[test]
fn a_failed_rank_is_named_and_ends_the_rest() {
    for (failure, status, words) in
        [("exit 7", 7, "exited with status 7"), ("kill -KILL $$", 137, "signal 9 (SIGKILL)")]
    {
        let script = format!("[ $SPINWIRE_RANK = 1 ] && {failure}; sleep 60; echo survived");
        let ended = shell_job("-n 3", &script).finish().expect(status, &["rank 1 (pid", words]);
        assert_eq!(ended.stdout, "");
        assert_eq!(ended.stderr.matches("(pid").count(), 1, "{ended:?}");
    }
}

#[test]
fn keep_going_lets_the_others_finish() {
    let script = "[ $SPINWIRE_RANK = 1 ] && exit 7; sleep 1; echo done; exit $SPINWIRE_RANK";
    let ended = shell_job("-n 3 --keep-going", script).finish();
    assert_eq!(ended.expect(7, &["rank 1 (pid", "rank 2 (pid"]).stdout, "done\ndone\n");
}

#[test]
fn many_failures_make_a_short_report() {
    let ended = shell_job("-n 64", "exit 3").finish().expect(3, &["exited with status 3"]);
    assert!(ended.stderr.lines().count() <= 6, "{ended:?}");
}

#[test]
fn statuses_are_seen_even_if_the_caller_ignored_sigchld() {
    let mut command = launcher_after("trap '' CHLD", "-n 1");
    Job::start(command.args(["sh", "-c", "exit 5"])).finish().expect(5, &["status 5"]);
}

#[test]
fn signals_reach_every_rank() {
    let script = "trap 'echo usr1' USR1; trap 'echo term; exit 0' TERM
                  sh -c 'echo ready; exec sleep 60' & wait; wait";
    let mut job = shell_job("-n 2 --grace 60", script);
    job.lines(2);
    job.signal(Signal::USR1);
    assert_eq!(job.lines(2), ["usr1", "usr1"]);
    job.signal(Signal::TERM);
    assert_eq!(job.finish().expect(0, &["SIGTERM"]).stdout, "term\nterm\n");
}

#[test]
fn a_signal_that_kills_the_ranks_gives_its_status() {
    for to_the_group in [false, true] {
        let mut command = launcher("-n 2");
        let mut job =
            Job::start(command.args(["sh", "-c", "echo ready; exec sleep 60"]).process_group(0));
        job.lines(2);
        let send = if to_the_group { kill_process_group } else { kill_process };
        send(Pid::from_child(&job.child), Signal::TERM).unwrap();
        job.finish().expect(143, &["SIGTERM"]);
    }
}

/// Only then does a shell stop its loop.
#[test]
fn an_interrupted_job_ends_the_launcher_by_the_same_signal() {
    // A test may have been started with the signal ignored.
    let mut command = Command::new("env");
    command.args([
        "--default-signal=INT",
        SPINWIRE,
        "run",
        "-n2",
        "sh",
        "-c",
        "echo; exec sleep 60",
    ]);
    let mut job = Job::start(command.process_group(0));
    job.lines(2);
    kill_process_group(Pid::from_child(&job.child), Signal::INT).unwrap();
    assert_eq!(job.child.wait().unwrap().signal(), Some(Signal::INT.as_raw()));
}

#[test]
fn a_signal_that_the_caller_ignores_stays_ignored() {
    let mut command = launcher_after("trap '' HUP", "-n 1");
    let script = "trap 'exit 0' USR1; echo ready; while :; do sleep 0.05; done";
    let mut job = Job::start(command.args(["sh", "-c", script]));
    job.lines(1);
    job.signal(Signal::HUP);
    job.signal(Signal::USR1);
    job.finish().expect(0, &[]);
}

#[test]
fn at_a_terminal_rank_0_reads_and_ctrl_c_arrives_once() {
    const RANK: &str = "
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print('read', input(), flush=True)
signal.sigwait([signal.SIGINT])
print('again' if signal.sigtimedwait([signal.SIGINT], 0.5) else 'once')";
    const TERMINAL: &str = "
import pty, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
pty.spawn(sys.argv[1:])";
    let mut command = Command::new("python3");
    command.args(["-c", TERMINAL, SPINWIRE, "run", "-n1", "--grace=60", "python3", "-c", RANK]);
    let mut job = Job::start(&mut command);
    job.child.stdin.as_ref().unwrap().write_all(b"typed\n").unwrap();
    assert_eq!(job.lines(2), ["typed", "read typed"]);
    job.child.stdin.as_ref().unwrap().write_all(b"\x03").unwrap();
    let lines = job.lines(2);
    assert!(lines[0].contains("SIGINT") && lines[1] == "once", "{lines:?}");
}

#[test]
fn what_ignores_sigterm_is_killed_after_the_grace_time() {
    let mut job = shell_job("-n 2 --grace 100ms", FAMILY);
    job.lines(6);
    job.signal(Signal::TERM);
    assert_eq!(job.finish().expect(137, &["--grace"]).stdout, "");
}

#[test]
fn killing_the_launcher_leaves_no_orphan() {
    let mut job = shell_job("-n 2", FAMILY);
    job.lines(6);
    job.signal(Signal::KILL);
    assert_eq!(job.finish().stdout, "");
}

#[test]
fn killing_the_supervisor_leaves_no_orphan() {
    let mut job = shell_job("-n 2", FAMILY);
    let supervisor = job.lines(6).iter().find_map(|line| pid(line)).unwrap();
    kill_process(supervisor, Signal::KILL).unwrap();
    assert_eq!(job.finish().expect(137, &["supervisor was killed"]).stdout, "");
}

#[test]
fn killing_both_still_kills_the_ranks() {
    let mut job = shell_job("-n 1", "echo $PPID; read line; echo survived");
    let supervisor = pid(&job.lines(1)[0]).unwrap();
    job.signal(Signal::STOP);
    kill_process(supervisor, Signal::KILL).unwrap();
    job.signal(Signal::KILL);
    // The rank reads until stdin closes, which must not come before the kernel's signal.
    let stdin = job.child.stdin.take().unwrap();
    let watchdog = std::thread::spawn(move || {
        std::thread::park_timeout(std::time::Duration::from_secs(60));
        drop(stdin);
    });
    assert_eq!(job.finish().stdout, "");
    watchdog.thread().unpark();
}

#[test]
fn what_the_ranks_leave_running_is_ended() {
    let ended = shell_job("-n 1", "(sleep 60; echo survived) 2>/dev/null &").finish();
    assert_eq!(ended.expect(0, &["left running"]).stdout, "");
}
