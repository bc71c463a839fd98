"""Start-up errors give the true cause, on both sides, and wait only while it is uncertain.

Where a check leaves `start_timeout` at an hour, an error must not wait for it.
"""

import socket
import subprocess
import threading

from harness import (
    MEMBER,
    assert_fails,
    assert_ring,
    at_root,
    by_hand,
    finish,
    free_port,
    fresh_home,
    named,
    on_host,
    start,
)


def at(place, rank, size=2, host=0, timeout="1h", **variables):
    command = [*on_host(host), *MEMBER]
    return at_root(rank, size, place, command, SPINWIRE_START_TIMEOUT=timeout, **variables)


def ranks_that_disagree_at_a_root():
    for others, words in (
        ([(1, 131)], "rank 1 takes the size for 131"),
        ([(1, 9)] * 2, "for rank 1;"),
    ):
        place = f"10.77.0.1:{free_port()}"
        for rank in [at(place, rank, size) for rank, size in [*others, (0, 9)]]:
            assert_fails(rank, words)


def a_port_that_another_program_has():
    port = free_port()
    listener = socket.create_server(("", port))

    def answer():
        with listener.accept()[0] as caller:
            caller.sendall(b"SSH-2.0-OpenSSH\r\n")
            caller.recv(100)

    threading.Thread(target=answer, daemon=True).start()
    assert_fails(at(f"10.77.0.1:{port}", 0), "`rendezvous`", f"end what listens at port {port}")
    assert_fails(at(f"10.77.0.1:{port}", 1), f"10.77.0.1:{port}", "does not speak as a meeting")
    assert_fails(at(f"10.77.0.1:{port}", 1, timeout="1s"), "took the call, and does not answer")


def a_root_that_is_elsewhere():
    port = free_port()
    for host, words in [
        ("nowhere.invalid", ['"nowhere.invalid" is unknown here'] * 2),
        ("10.88.0.1", ["10.88.0.1 is no address of this host", "no route to that network"]),
        ("localhost", ["rank 1 did not come", "that is this very host"]),
    ]:
        ranks = [at(f"{host}:{port}", n, host=n, timeout="1s") for n in (0, 1)]
        for rank, expected in zip(ranks, words, strict=True):
            assert_fails(rank, expected)


def a_rank_that_cannot_start_waits_for_no_latecomer():
    for faulty in (0, 1):
        with fresh_home() as home:
            for place in f"10.77.0.1:{free_port()}", home:
                interfaces = ["ib7" if rank == faulty else "" for rank in (0, 1)]
                for rank in [at(place, n, 3, SPINWIRE_INTERFACE=interfaces[n]) for n in (0, 1)]:
                    assert_fails(rank, "`interface`", "ib7")


def a_root_with_no_rank():
    assert_fails(
        start(MEMBER, SPINWIRE_RENDEZVOUS="node7:7000"), "nothing gives this process a rank"
    )


def a_home_that_cannot_be_written():
    read_only = [
        "unshare",
        "-m",
        "sh",
        "-c",
        'mount -t tmpfs -o ro none $HOME && exec "$0"',
        *MEMBER,
    ]
    with fresh_home() as home:
        for rank in (0, 1):
            begun = by_hand(rank, 2, read_only, HOME=home, SPINWIRE_START_TIMEOUT="1h")
            assert_fails(begun, "Read-only", "set `rendezvous`")


def a_directory_for_sockets_that_is_absent():
    assert_fails(start(MEMBER, SPINWIRE_SHM_DIR="/absent"), "`shm_dir`", "make that directory")


def a_peer_that_offers_only_loopback():
    place = f"10.77.0.1:{free_port()}"
    ends = [
        finish(rank) for rank in [at(place, n, host=n, SPINWIRE_INTERFACE="lo") for n in (0, 1)]
    ]
    assert all("offers only loopback" in errors for _, _, errors in ends), ends
    assert not any("firewall" in errors for _, _, errors in ends), ends


def an_address_that_cannot_be_used_is_passed_over():
    """With no carrier, the kernel never ends its check for a duplicate."""
    for host in (0, 1):
        script = "ip link add dead0 up type veth peer name dead1;"
        script += f"ip address add fd99::{host + 1}/64 dev dead0"
        subprocess.run([*on_host(host), "sh", "-ec", script], check=True)
    place = f"10.77.0.1:{free_port()}"
    ranks = [at(place, n, host=n, SPINWIRE_INTERFACE="dead0,eth0") for n in (0, 1)]
    assert_ring(ranks, 2, ["tcp", "tcp"])
    alone = start(MEMBER, SPINWIRE_INTERFACE="dead0", SPINWIRE_PORT=free_port())
    assert_fails(alone, "fd99::1 of dead0 is left out")


CHECKS = named(
    "mistakes",
    ranks_that_disagree_at_a_root,
    a_port_that_another_program_has,
    a_root_that_is_elsewhere,
    a_rank_that_cannot_start_waits_for_no_latecomer,
    a_root_with_no_rank,
    a_home_that_cannot_be_written,
    a_directory_for_sockets_that_is_absent,
    a_peer_that_offers_only_loopback,
    an_address_that_cannot_be_used_is_passed_over,
)
