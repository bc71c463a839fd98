"""Ranks that are only numbered: by hand, or with the variables of pbsdsh and torchrun."""

import contextlib
import socket
import threading
import time

from harness import (
    KEY,
    MEMBER,
    SCRIPT,
    WORK,
    assert_fails,
    assert_ring,
    at_root,
    await_true,
    by_hand,
    finish,
    free_port,
    fresh_home,
    named,
    on_host,
    start,
)


def pbsdsh():
    """The variables are those of Torque's start_exec.c, for `nodes=1:ppn=2+1:ppn=1`."""
    (WORK / "nodes").write_text("n0\nn0\nn1\n")
    with fresh_home() as home:
        job = {"HOME": home, "PBS_JOBID": "12[3].head/x", "PBS_NODEFILE": WORK / "nodes"}
        job |= {"PBS_NUM_NODES": 1, "PBS_NUM_PPN": 2}
        assert_ring([start(MEMBER, PBS_VNODENUM=0, PBS_TASKNUM=1, PBS_NP=3, **job)], 1)
        copied = {"PBS_TASKNUM": 1, "PBS_NP": 3, "_": "/usr/bin/pbsdsh"}
        assert_ring([start(MEMBER, PBS_VNODENUM=n, **job, **copied) for n in range(3)], 3)
        for command in (MEMBER, SCRIPT):
            ranks = [
                start([*on_host(n // 2), *command], PBS_VNODENUM=n, PBS_TASKNUM=n + 2, **job)
                for n in range(3)
            ]
            assert_ring(ranks, 3, ["shm", "tcp", "tcp"])


def two_torchruns_at_once():
    with fresh_home() as home:
        run = {"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_RESTART_COUNT": 0, "WORLD_SIZE": 2}
        run |= {"HOME": home, "MASTER_ADDR": "localhost"}
        jobs = [(29500, MEMBER), (29501, SCRIPT)]
        ranks = [
            [
                start(command, RANK=n, LOCAL_RANK=n, MASTER_PORT=port, **run)
                for port, command in jobs
            ]
            for n in range(2)
        ]
        for job in zip(*ranks, strict=True):
            assert_ring(job, 2)


def like_torchrun(rank, size, port, command=MEMBER, master="10.77.0.1", **variables):
    """The variables are those of DeepSpeed's launch.py, whose ranks have no store yet."""
    job = {"WORLD_SIZE": size, "MASTER_ADDR": master, "MASTER_PORT": port, "HOME": "/dev/null"}
    return start(command, RANK=rank, **job | variables)


def a_per_node_launcher_borrows_the_masters_port():
    port, local = free_port(), {"LOCAL_SIZE": 2, "CROSS_SIZE": 2}
    ranks = [
        like_torchrun(
            n,
            4,
            port,
            [*on_host(n // 2), *MEMBER, "several"],
            ["localhost", "10.77.0.1"][n // 2],
            **local,
        )
        for n in (3, 2, 1, 0)
    ]
    assert_ring(ranks, 4, ["shm", "tcp", "shm", "tcp"])


def jobs_with_one_port_and_home_on_two_hosts_keep_apart():
    """Rank 0 of one and rank 1 of the other come first, and would make a job."""
    with fresh_home() as home:
        for variables in {}, {"LOCAL_SIZE": 2}, {"SPINWIRE_RENDEZVOUS": home}:
            port = free_port()

            def rank(host, n, port=port, variables=variables):
                command = [*on_host(host), *MEMBER]
                return like_torchrun(n, 2, port, command, "127.0.0.1", HOME=home, **variables)

            first = [rank(0, 0), rank(1, 1)]
            time.sleep(1)
            for job in zip(first, [rank(0, 1), rank(1, 0)], strict=True):
                assert_ring(job, 2)


def one_node_jobs_with_one_port_keep_apart_by_their_masters():
    port, jobs = free_port(), {"127.0.0.2": [0], "127.0.0.3": [1]}
    ranks = {
        host: [like_torchrun(n, 2, port, master=host, LOCAL_SIZE=2)] for host, [n] in jobs.items()
    }
    time.sleep(1)
    for host, [n] in jobs.items():
        assert_ring([*ranks[host], like_torchrun(1 - n, 2, port, master=host, LOCAL_SIZE=2)], 2)


def a_master_whose_name_comes_late():
    hosts, port = WORK / "late-hosts", free_port()
    hosts.touch()
    command = [
        "unshare",
        "-m",
        "sh",
        "-c",
        f'mount --bind {hosts} /etc/hosts && exec "$0"',
        *MEMBER,
    ]
    first = like_torchrun(0, 2, port, command, "late.invalid")
    time.sleep(1)
    hosts.write_text("10.77.0.1 late.invalid\n")
    assert_ring([first, like_torchrun(1, 2, port, command, "late.invalid")], 2)


def a_root_is_reached_whatever_interface_says():
    place = f"10.77.0.1:{free_port()}"
    ranks = [
        at_root(n, 2, place, [*on_host(n), *MEMBER], SPINWIRE_INTERFACE="fd77::/64") for n in (0, 1)
    ]
    assert_ring(ranks, 2, ["tcp", "tcp"])


def an_interrupted_init_can_be_called_again():
    command = [*SCRIPT, "interrupted"]
    for first in (0, 1):
        with fresh_home() as home:
            place, port = f"10.77.0.1:{free_port()}", free_port()
            for rank in (
                lambda n, **more: by_hand(n, 2, command, HOME=home, **more),
                lambda n, place=place, **more: at_root(n, 2, place, command, **more),
                lambda n, port=port, **more: like_torchrun(n, 2, port, command, **more),
            ):
                flag = WORK / f"interrupted-{free_port()}"
                assert_ring([rank(n, FIRST=first, OWN=n, FLAG=flag) for n in (0, 1)], 2)


def a_job_that_was_killed_while_meeting_is_forgotten():
    with fresh_home() as home:
        killed = [by_hand(rank, 3, HOME=home) for rank in (0, 1)]
        await_true(lambda: list(home.glob(".spinwire/*/answer-*")))
        for rank in killed:
            rank.kill()
            finish(rank)
        assert not any(path.stat().st_mode & 0o077 for path in home.rglob("*"))
        assert_ring([by_hand(rank, 3, [*MEMBER, "several"], HOME=home) for rank in (2, 1, 0)], 3)


def an_idle_peer_costs_a_few_hundred_bytes():
    # What this cache holds has been freed, but counts as in use.
    exact = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    with fresh_home() as home:
        small, large = (
            assert_ring([by_hand(rank, size, HOME=home, **exact) for rank in range(size)], size)
            for size in (66, 128)
        )
    assert all(report["connections"] <= 4 + 2 for report in large), large
    # The least is that of a rank which no neighbour had begun to link to.
    more, fewer = (min(report["bytes"] for report in job) for job in (large, small))
    each = (more - fewer) / 62
    assert 0 < each < 600, each


def a_root_that_comes_last():
    command = [*MEMBER, "several"]
    ranks = [at_root(n, 4, "10.77.0.1:7001", [*on_host(n // 2), *command]) for n in (3, 2, 1, 0)]
    assert_ring(ranks, 4, ["shm", "tcp", "shm", "tcp"])


def a_root_names_the_missing_and_keeps_out_other_keys():
    place, soon = "10.77.0.1:7002", {"SPINWIRE_START_TIMEOUT": "4s"}
    root, member = at_root(0, 4, place, **soon), at_root(1, 4, place, SPINWIRE_START_TIMEOUT="3s")
    stranger = at_root(2, 4, place, SPINWIRE_KEY=KEY[::-1])
    assert_fails(member, f"ranks 2-3 did not come to meet at the root {place}")
    assert_fails(root, "ranks 2-3 did not come", "a caller from 10.77.0.1", "different keys")
    assert_fails(stranger, f"cannot meet at {place}", "different keys")
    assert_fails(at_root(0, 2, place, SPINWIRE_KEY=""), "SPINWIRE_KEY")


def nothing_crosses_to_a_root_in_clear():
    """Rank 1 reaches the root through a relay, which keeps what passes."""
    passed = bytearray()

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while chunk := source.recv(65536):
                passed.extend(chunk)
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

    def relay(listener):
        while True:
            caller, _ = listener.accept()
            try:
                root = socket.create_connection(("127.0.0.1", 7003))
            except ConnectionRefusedError:
                caller.close()
                continue
            for ends in (caller, root), (root, caller):
                threading.Thread(target=copy, args=ends, daemon=True).start()

    listener = socket.create_server(("127.0.0.1", 7004))
    threading.Thread(target=relay, args=[listener], daemon=True).start()
    assert_ring([at_root(rank, 2, f"127.0.0.1:{7003 + rank}") for rank in (0, 1)], 2)
    # These name the fields that hold the job's key.
    assert len(passed) > 600 and not any(it in passed for it in (b"block", b"Complete"))
    assert KEY.encode() not in passed


def variables_of_a_launcher_that_is_gone_are_an_error():
    assert_fails(start(MEMBER, PMIX_RANK=0, PMIX_NAMESPACE="gone"), "SPINWIRE_SIZE=1")
    assert_fails(start(MEMBER, PMI_FD=99, PMI_RANK=0, PMI_SIZE=2), "no open socket")
    assert_fails(start(MEMBER, PMI_PORT="127.0.0.1:7005", PMI_ID=0), "cannot reach the launcher")


CHECKS = named(
    "numbered",
    one_node_jobs_with_one_port_keep_apart_by_their_masters,
    a_master_whose_name_comes_late,
    a_per_node_launcher_borrows_the_masters_port,
    jobs_with_one_port_and_home_on_two_hosts_keep_apart,
    a_root_is_reached_whatever_interface_says,
    an_interrupted_init_can_be_called_again,
    pbsdsh,
    two_torchruns_at_once,
    a_job_that_was_killed_while_meeting_is_forgotten,
    an_idle_peer_costs_a_few_hundred_bytes,
    a_root_that_comes_last,
    a_root_names_the_missing_and_keeps_out_other_keys,
    nothing_crosses_to_a_root_in_clear,
    variables_of_a_launcher_that_is_gone_are_an_error,
)
