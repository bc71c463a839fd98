//! Killing a whole job leaves no file behind.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, getppid, kill_process};
use spinwire_tests::*;

use crate::containers::{enter_container, exchange, swap_addresses, with_directory};
use crate::forking::{fork, reap};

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
    let swept = Case::processes("leftovers::dead_sockets_are_swept", 2, dead_sockets_are_swept);
    let cases = [case.wrapped_in(&wrapper).with_deaths(), swept];
    cases.map(|case| case.only(|profile| profile.name == "shm")).into()
}

/// The two ranks share only `shm_dir`. One keeps its endpoint while the other's children are killed.
fn dead_sockets_are_swept(me: &Member) {
    let board = PathBuf::from(std::env::var_os("SPINWIRE_TEST_BOARD").unwrap());
    let sockets = || {
        let entries = fs::read_dir(&board).unwrap().flatten();
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket())).count()
    };
    enter_container();
    let ep = with_directory();
    let address = swap_addresses(me, &ep);
    if me.sends() {
        // Neither is ours to remove.
        let file = board.join("spinwire-0123456789abcdef");
        fs::write(&file, "").unwrap();
        drop(UnixListener::bind(board.join("spinwire-of-another-program")).unwrap());
        for _ in 0..3 {
            let Some(child) = fork() else {
                drop(ep);
                let _own = with_directory();
                // SAFETY: it only ends the process, as abruptly as a kill.
                unsafe { libc::_exit(0) }
            };
            reap(child);
            assert_eq!(sockets(), 4, "the two ranks', the other program's, and the last child's");
        }
        drop(with_directory());
        assert!(sockets() == 3 && file.exists());
    }
    me.meet();
    exchange(me, &ep, ep.connect(&address, patience()).unwrap());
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
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).unwrap();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap();
    Pid::from_raw(parent.trim().parse().unwrap()).unwrap()
}
