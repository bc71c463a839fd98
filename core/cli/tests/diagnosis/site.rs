//! A private network, with made-up devices, in which a test runs a script.

use std::process::Command;

use crate::job::{Ended, Job, SPINWIRE};
use crate::sample::{DEFAULT_PREFIX, Sysfs};

/// `ranks N COMMAND...` starts a job whose rank R first runs `$ON_R`.
///
/// `hosts N COMMAND...` does so by hand, on hosts `node0`, `node1`, ... that are network
/// namespaces on one bridge. It prints each rank's exit status. With `$SECOND_LAN`, each has another
/// interface, whose far end gets those options.
const PRELUDE: &str = r#"
    set -eu
    ip link set lo up
    mount --bind "$SYSFS/class" /sys/class
    spinwire() { timeout 120 "$COMMAND" "$@"; }
    prepare='own=ON_$SPINWIRE_RANK; eval "${!own-}"; exec "$@"'
    ranks() { spinwire run -n "$1" --no-bind -- bash -ec "$prepare" rank "${@:2}"; }
    hosts() {
        local rank pids=()
        mount -t tmpfs none /run
        ip link add lan up type bridge
        for ((rank = 0; rank < $1; rank++)); do
            ip netns add node$rank
            ip link add port$rank up master lan type veth peer name eth0 netns node$rank
            ip -n node$rank address add 192.0.2.$((rank + 1))/24 dev eth0
            ip -n node$rank link set eth0 up
            ip -n node$rank link set lo up
            if [[ -n ${SECOND_LAN-} ]]; then
                ip link add spare$rank up $SECOND_LAN type veth peer name eth1 netns node$rank
                ip -n node$rank address add 198.51.100.$((rank + 1))/24 dev eth1
                ip -n node$rank link set eth1 up
                until ip -n node$rank link show eth1 | grep -q 'state UP'; do sleep 0.02; done
            fi
            until ip -n node$rank link show eth0 | grep -q 'state UP'; do sleep 0.02; done
        done
        for ((rank = 0; rank < $1; rank++)); do
            echo "kernel $rank" >/run/boot$rank
            SPINWIRE_RANK=$rank SPINWIRE_SIZE=$1 SPINWIRE_RENDEZVOUS=$SYSFS/meeting \
                timeout 120 nsenter --net=/run/netns/node$rank unshare -um bash -ec "
                    hostname node$rank
                    [[ -n \${ONE_KERNEL-} ]] || mount --bind /run/boot$rank /proc/sys/kernel/random/boot_id
                    $prepare" rank "${@:2}" &
            pids+=($!)
        done
        for rank in "${!pids[@]}"; do
            wait "${pids[rank]}" && status[rank]=0 || status[rank]=$?
        done
        echo "statuses: ${status[*]}"
    }
"#;

pub fn port_down() -> Sysfs {
    Sysfs::new().infiniband("mlx5_0", "mlx5_core", DEFAULT_PREFIX, 1).state("mlx5_0", "1: DOWN")
}

pub fn command(devices: &Sysfs, script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "--mount", "bash", "-c"]);
    command.arg(format!("{PRELUDE}\n{script}"));
    // The doctor may save a report.
    command.current_dir(devices.root()).env("COMMAND", SPINWIRE).env("SYSFS", devices.root());
    command
}

pub fn run(devices: &Sysfs, script: &str) -> Ended {
    Job::start(&mut command(devices, script)).finish()
}

#[track_caller]
pub fn assert_has(text: &str, words: &[&str]) {
    let squeezed = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    for word in words {
        assert!(squeezed.contains(word), "{word:?} is not in:\n{text}");
    }
}
