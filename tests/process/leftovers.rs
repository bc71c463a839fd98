//! Killing a whole job leaves no file behind.

use rustix::process::{Pid, Signal, getppid, kill_process};
use spinwire_tests::*;

/// Runs a command with its own, empty `/tmp` and `/dev/shm`, where other programs add nothing.
/// The test program and the board may be under `/tmp`, so they are mounted again.
const ISOLATE: &str = r#"
set -e
programs=$(dirname "$1")
exec 8<"$programs" 9<"$SPINWIRE_TEST_BOARD"
mount -t tmpfs none /tmp
mount -t tmpfs none /dev/shm
mkdir -p "$programs" "$SPINWIRE_TEST_BOARD"
mount --no-canonicalize --bind /proc/self/fd/8 "$programs"
mount --no-canonicalize --bind /proc/self/fd/9 "$SPINWIRE_TEST_BOARD"
cd /tmp
before=$(find /tmp /dev/shm -xdev)
TMPDIR=/tmp XDG_RUNTIME_DIR=/tmp "$@" || true
after=$(find /tmp /dev/shm -xdev)
[ "$before" = "$after" ] || echo "files were left among: $after" >"$SPINWIRE_TEST_BOARD/failed-files"
"#;

pub fn cases() -> Vec<Case> {
    let case = Case::processes("leftovers::none_after_kill_9", 2, killed_with_the_launcher);
    let wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", ISOLATE, "sh"];
    vec![case.wrapped_in(&wrapper).with_deaths().only(|profile| profile.name == "shm")]
}

fn killed_with_the_launcher(me: &Member) {
    let (ep, peer) = (me.join(), me.peer());
    ep.address().unwrap();
    let _pending = ep.start(peer, Message::new(2, LARGE));
    for message in [Message::new(1, 8), Message::new(1, LARGE)] {
        let send = ep.start(peer, message);
        ep.get(peer, message);
        ep.finish([send]);
    }
    me.prove(&ep, peer);
    me.pass();
    me.meet();
    if me.sends() {
        // The launcher is two processes. Stopping both first leaves neither a moment to tidy up.
        let supervisor = getppid().unwrap();
        let launcher = [parent_of(supervisor), supervisor];
        for signal in [Signal::STOP, Signal::KILL] {
            launcher.into_iter().for_each(|pid| kill_process(pid, signal).unwrap());
        }
    }
    me.die();
}

fn parent_of(pid: Pid) -> Pid {
    let status = std::fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).unwrap();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap();
    Pid::from_raw(parent.trim().parse().unwrap()).unwrap()
}
