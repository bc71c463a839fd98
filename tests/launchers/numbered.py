"""Ranks that are only numbered: by hand, or with the variables of pbsdsh and torchrun."""

import contextlib
import socket
import threading

from harness import (
    MEMBER,
    SCRIPT,
    assert_fails,
    assert_ring,
    await_true,
    finish,
    fresh_home,
    on_host,
    start,
)

KEY = "6f1c0de2a95b47d38c7e"


def by_hand(rank, size, command=MEMBER, **variables):
    return start(command, SPINWIRE_RANK=rank, SPINWIRE_SIZE=size, **variables)


def pbsdsh():
    with fresh_home() as home:
        job = {"HOME": home, "PBS_JOBID": "12[3].head/x", "PBS_NP": 3}
        assert_ring([start(MEMBER, PBS_VNODENUM=0, PBS_TASKNUM=1, **job)], 1)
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


def a_job_that_was_killed_while_meeting_is_forgotten():
    with fresh_home() as home:
        killed = [by_hand(rank, 3, HOME=home) for rank in (0, 1)]
        await_true(lambda: list(home.glob(".spinwire/*/answer-*")))
        for rank in killed:
            rank.kill()
            finish(rank)
        assert not any(path.stat().st_mode & 0o077 for path in home.rglob("*"))
        assert_ring([by_hand(rank, 3, [*MEMBER, "several"], HOME=home) for rank in (2, 1, 0)], 3)


def an_idle_peer_costs_a_few_hundred_bytes_and_no_connection():
    # What this cache holds has been freed, but counts as in use.
    exact = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    with fresh_home() as home:
        small, large = (
            assert_ring([by_hand(rank, size, HOME=home, **exact) for rank in range(size)], size)
            for size in (66, 128)
        )
    assert all(report["connections"] == 0 for report in large), large
    each = (max(report["bytes"] for report in large) - small[1]["bytes"]) / 62
    assert 0 < each < 600, each


def at_root(rank, size, place, command=MEMBER, **variables):
    meeting = {"HOME": "/dev/null", "SPINWIRE_RENDEZVOUS": place, "SPINWIRE_KEY": KEY}
    return by_hand(rank, size, command, **meeting | variables)


def a_root_that_comes_last():
    command = [*MEMBER, "several"]
    ranks = [at_root(n, 4, "10.77.0.1:7001", [*on_host(n // 2), *command]) for n in (3, 2, 1, 0)]
    assert_ring(ranks, 4, ["shm", "tcp", "shm", "tcp"])


def a_root_names_the_missing_and_keeps_out_other_keys():
    place, soon = "10.77.0.1:7002", {"SPINWIRE_START_TIMEOUT": "4s"}
    root, member = at_root(0, 4, place, **soon), at_root(1, 4, place, SPINWIRE_START_TIMEOUT="3s")
    stranger = at_root(2, 4, place, SPINWIRE_KEY=KEY[::-1], SPINWIRE_START_TIMEOUT="2s")
    assert_fails(member, f"ranks 2-3 did not come to meet at the root {place}")
    assert_fails(root, "ranks 2-3 did not come")
    assert_fails(stranger, "rank 0 did not come", "different keys")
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
    assert len(passed) > 1000 and not any(it in passed for it in (b"block", b"Complete"))
    assert KEY.encode() not in passed


def variables_of_a_launcher_that_is_gone_are_an_error():
    assert_fails(start(MEMBER, PMIX_RANK=0, PMIX_NAMESPACE="gone"), "SPINWIRE_SIZE=1")
    assert_fails(start(MEMBER, PMI_FD=99, PMI_RANK=0, PMI_SIZE=2), "no open socket")
    assert_fails(start(MEMBER, PMI_PORT="127.0.0.1:7005", PMI_ID=0), "cannot reach the launcher")


CHECKS = {
    f"numbered::{check.__name__}": check
    for check in (
        pbsdsh,
        two_torchruns_at_once,
        a_job_that_was_killed_while_meeting_is_forgotten,
        an_idle_peer_costs_a_few_hundred_bytes_and_no_connection,
        a_root_that_comes_last,
        a_root_names_the_missing_and_keeps_out_other_keys,
        nothing_crosses_to_a_root_in_clear,
        variables_of_a_launcher_that_is_gone_are_an_error,
    )
}
