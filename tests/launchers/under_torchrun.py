"""The real torchrun, on one node and on two that share no directory."""

import os
import sysconfig
import tempfile

from harness import (
    COMMAND,
    KEY,
    MEMBER,
    SCRIPT,
    TWO_NODES,
    WORK,
    assert_fails,
    assert_ring,
    example,
    finish,
    free_port,
    fresh_home,
    named,
    on_host,
    start,
)

TORCH = os.environ["SPINWIRE_TEST_TORCH"]
GLOO = [f"{TORCH}/bin/python", SCRIPT[1], "gloo"]
WITH_GLOO = {"PYTHONPATH": sysconfig.get_path("platlib"), "GLOO_SOCKET_IFNAME": "eth0"}

# Otherwise the agent warns of its choice of threads, and of hosts that have no name.
QUIET = {"OMP_NUM_THREADS": 1, "TORCH_CPP_LOG_LEVEL": "ERROR"}


def agent(options):
    return [f"{TORCH}/bin/torchrun", "--no-python", *options.split()]


def torchrun(options, command, host=0, **variables):
    own = tempfile.mkdtemp(dir=WORK)
    line = [*on_host(host), *agent(options), *command]
    return start(line, **{"HOME": own, "TMPDIR": own} | QUIET | variables)


def static_nodes(command, options="", masters=("10.77.0.1", "10.77.0.1"), **variables):
    shared = f"--nnodes 2 --nproc-per-node 2 --master-port {free_port()} {options}"
    return [
        torchrun(f"{shared} --node-rank {n} --master-addr {masters[n]}", command, n, **variables)
        for n in (0, 1)
    ]


def one_node_with_no_home():
    options = example("--standalone").removeprefix("torchrun").replace("script.py", "")
    assert_ring([torchrun(options, [*MEMBER, "several"], HOME="/dev/null")], 4)


def two_nodes_that_spell_the_master_differently():
    assert_ring(
        static_nodes([*MEMBER, "several"], masters=("localhost", "10.77.0.1")), 4, TWO_NODES
    )


def two_nodes_with_a_directory_for_the_key():
    with fresh_home() as shared:
        nodes = static_nodes(MEMBER, masters=("localhost", "10.77.0.1"), SPINWIRE_RENDEZVOUS=shared)
        assert_ring(nodes, 4, TWO_NODES)


def two_nodes_with_different_keys_are_told_so():
    wrapper = ["sh", "-c", f'SPINWIRE_KEY={KEY}$GROUP_RANK exec "$0"', *MEMBER]
    near, far = static_nodes(wrapper, SPINWIRE_START_TIMEOUT="15s")
    assert_fails(far, "different keys")
    assert_fails(near, "ranks 2-3 did not come to meet in PyTorch's store at 10.77.0.1")


def a_restart_that_only_one_node_counts():
    """The first time, one rank of node 1 dies after init, and the others compute."""
    first = WORK / "first-attempt"
    first.mkdir()
    script = f"""
        own={first}/$GROUP_RANK-$LOCAL_RANK
        [ -e $own ] && echo $TORCHELASTIC_RESTART_COUNT >$own && exec "$0"
        touch $own
        [ $own = {first}/1-1 ] && exec "$0" act die >/dev/null
        AFTER=/never exec "$0" act close >/dev/null"""
    options = "--nnodes 2 --nproc-per-node 2 --max-restarts 1 --rdzv-backend c10d"
    options += f" --rdzv-endpoint 10.77.0.1:{free_port()}"
    nodes = [
        torchrun(
            f"{options} --local-addr 10.77.0.{n + 1} --rdzv-conf is_host={1 - n}",
            ["sh", "-c", script, *MEMBER],
            n,
        )
        for n in (0, 1)
    ]
    assert_ring(nodes, 4, TWO_NODES)
    assert [(first / f"{node}-0").read_text() for node in (0, 1)] == ["0\n", "1\n"]


def jobs_with_one_port_and_home_keep_apart():
    """Rank 0 of one and rank 1 of the other come first, and would make a job."""
    options = f"--nproc-per-node 2 --master-port {free_port()}"
    shared = tempfile.mkdtemp(dir=WORK)
    script = "touch $HOME/$1$RANK; until [ -e $HOME/00 -a -e $HOME/11 ]; do sleep 0.1; done"
    script += '; [ $RANK = $1 ] || sleep 1; exec "$0"'
    commands = [["sh", "-c", script, *MEMBER, str(host)] for host in (0, 1)]
    for job in [torchrun(options, commands[n], n, HOME=shared, TMPDIR=shared) for n in (0, 1)]:
        assert_ring([job], 2)


def before_and_after_gloo_with_no_agent():
    """Rank 0 lends the master's port to Gloo between the two, which then meet in Gloo's store."""
    job = {"WORLD_SIZE": 2, "MASTER_ADDR": "10.77.0.1", "MASTER_PORT": free_port()} | WITH_GLOO
    ranks = [start([*on_host(n), *GLOO], RANK=n, HOME="/dev/null", **job) for n in (0, 1)]
    assert_ring(ranks, 2, ["tcp", "tcp"])


def doctor():
    alone = finish(
        torchrun("--standalone --nproc-per-node 2", [COMMAND, "doctor", "--timeout=100s"])
    )
    assert "2 ranks on 1 host" in alone[1] and "GB/s" in alone[1], alone
    ends = [finish(node) for node in static_nodes([COMMAND, "doctor", "--timeout=100s"])]
    assert "4 ranks on 2 hosts" in ends[0][1] and "GB/s" in ends[0][1], ends


CHECKS = named(
    "torchrun",
    a_restart_that_only_one_node_counts,
    two_nodes_with_different_keys_are_told_so,
    one_node_with_no_home,
    two_nodes_that_spell_the_master_differently,
    two_nodes_with_a_directory_for_the_key,
    jobs_with_one_port_and_home_keep_apart,
    before_and_after_gloo_with_no_agent,
    doctor,
)
