"""`spinwire run` on two nodes, with no scheduler and no shared directory."""

import os
import signal
import time
from pathlib import Path

from harness import (
    COMMAND,
    KEY,
    MEMBER,
    SCRIPT,
    TWO_NODES,
    WORK,
    assert_fails,
    assert_ring,
    await_true,
    example,
    finish,
    free_port,
    named,
    on_host,
    start,
)

SLEEPER = ["sh", "-c", "echo ready; exec sleep 140"]


def node(number, port, command, options="-n 2 --nodes 2", **variables):
    meeting = f"{options} --node-rank {number} --rendezvous 10.77.0.1:{port}".split()
    line = [*on_host(min(number, 1)), COMMAND, "run", *meeting, "--", *command]
    return start(line, HOME="/dev/null", **variables)


def both(command, *options, **variables):
    port = free_port()
    return [node(number, port, command, *options, **variables) for number in (0, 1)]


def ready(nodes):
    for each in nodes:
        assert [each.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
    return nodes


def the_manuals_lines():
    lines = example("--node-rank 1").replace("node0", "10.77.0.1").replace("./program", MEMBER[0])
    lines = [line.split("#")[0].split()[1:] for line in lines.splitlines()]
    assert_ring([start([*on_host(n), COMMAND, *lines[n], "several"]) for n in (1, 0)], 4, TWO_NODES)


def three_nodes_of_different_sizes_with_a_key():
    port = free_port()
    nodes = [node(n, port, MEMBER, f"-np {n + 1} --nodes 3", SPINWIRE_KEY=KEY) for n in (2, 0, 1)]
    assert_ring(nodes, 6, ["tcp", "shm", "shm", "shm", "shm", "tcp"])


def a_rank_killed_on_the_far_node_ends_both():
    script = '[ $SPINWIRE_RANK = 3 ] && exec "$0" act die; AFTER=/never exec "$0" act close'
    for end in map(finish, both(["sh", "-c", script, *MEMBER])):
        assert end[0] == 137 and "rank 3 (pid" in end[2] and "on node 1 (" in end[2], end
        assert end[2].count("(pid") == 1 and "cut off" not in end[2], end


def a_launcher_that_hears_late_blames_the_same_rank():
    """Node 0 is held up until node 1 has ended its other rank, and then hears of both at once."""
    flag = WORK / "late-launcher"
    script = f"""echo ready; [ $SPINWIRE_RANK = 3 ] || exec sleep 140
        until [ -e {flag} ]; do sleep 0.05; done; kill -9 $$"""
    near, far = ready(both(["sh", "-c", script]))
    supervisor = int(Path(f"/proc/{near.pid}/task/{near.pid}/children").read_text())
    flag.touch()
    # Node 0 must pass the first exit on, and stop before its own time for settling is over.
    far_supervisor = int(Path(f"/proc/{far.pid}/task/{far.pid}/children").read_text())
    ranks = Path(f"/proc/{far_supervisor}/task/{far_supervisor}/children")
    await_true(lambda: len(ranks.read_text().split()) < 2)
    time.sleep(0.02)
    os.kill(supervisor, signal.SIGSTOP)
    time.sleep(1)
    os.kill(supervisor, signal.SIGCONT)
    for end in map(finish, (near, far)):
        assert end[0] == 137 and "rank 3 (pid" in end[2] and end[2].count("(pid") == 1, end


def with_keep_going_the_others_hear_of_it():
    script = '[ $SPINWIRE_RANK = 3 ] && exec "$0" act die; exec "$0" act hear 1'
    ends = map(finish, both(["sh", "-c", script, *MEMBER], "-n 2 --nodes 2 --keep-going"))
    assert [(status, output.count("lost 3")) for status, output, _ in ends] == [(137, 2), (137, 1)]


def a_signal_to_either_ends_both():
    for sent_to in (0, 1):
        nodes = ready(both(SLEEPER))
        nodes[sent_to].send_signal(signal.SIGTERM)
        ends = [finish(each) for each in nodes]
        assert [status for status, _, _ in ends] == [143, 143], ends
        assert f"(SIGTERM) to node {sent_to}" in ends[1 - sent_to][2], ends


def a_launcher_that_is_killed_ends_the_other():
    for killed in (0, 1):
        nodes = ready(both(SLEEPER))
        nodes[killed].kill()
        end = finish(nodes[1 - killed])
        assert end[0] == 125 and f"the launcher on node {killed} (" in end[2], end
        finish(nodes[killed])


def an_interrupted_init_can_be_called_again():
    variables = {"FIRST": 1, "OWN": "$SPINWIRE_RANK", "FLAG": WORK / "flag-two-nodes"}
    assert_ring(both([*SCRIPT, "interrupted"], "-n 1 --nodes 2", **variables), 2, ["tcp", "tcp"])


def nodes_that_disagree_or_stay_away_are_named():
    port = free_port()
    for each in [node(n, port, MEMBER, f"-n 1 --nodes {2 + n}") for n in (0, 1)]:
        assert_fails(each, "node 1 has --nodes 3, and node 0 has 2")
    for each in both(MEMBER, SPINWIRE_SIZE=8):
        assert_fails(each, "SPINWIRE_SIZE", "this job has 4 ranks")
    soon = {"SPINWIRE_START_TIMEOUT": "1s"}
    assert_fails(node(0, free_port(), MEMBER, **soon), "node 1 did not come")
    assert_fails(node(1, free_port(), MEMBER, **soon), "node 0 did not come", "nothing listens")


def doctor():
    ends = [finish(each) for each in both([COMMAND, "doctor", "--timeout=100s"])]
    assert "4 ranks on 2 hosts" in ends[0][1] and "GB/s" in ends[0][1], ends


CHECKS = named(
    "two_nodes",
    the_manuals_lines,
    three_nodes_of_different_sizes_with_a_key,
    a_rank_killed_on_the_far_node_ends_both,
    a_launcher_that_hears_late_blames_the_same_rank,
    with_keep_going_the_others_hear_of_it,
    a_signal_to_either_ends_both,
    a_launcher_that_is_killed_ends_the_other,
    an_interrupted_init_can_be_called_again,
    nodes_that_disagree_or_stay_away_are_named,
    doctor,
)
