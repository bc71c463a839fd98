"""A program that fails is a loss to its peers, and closing says what it could not deliver."""

import asyncio
import multiprocessing
import signal
import subprocess
import sys
import threading
import time

import pytest
import spinwire
from spinwire.aio import AsyncEndpoint

START = """if True:
    import asyncio, sys, spinwire, spinwire.aio
    def join():
        ep = spinwire.standalone()
        ep.send(b"last words", ep.connect(input()))
        return ep
"""

ENDINGS = {
    "with, raise": ("with join(): raise ValueError", "lost"),
    "with, exit 3": ("with join(): sys.exit(3)", "lost"),
    "with, exit 0": ("with join(): sys.exit(0)", "closed"),
    "global, raise": ("ep = join(); raise ValueError", "lost"),
    "global, exit 3": ("ep = join(); sys.exit(3)", "lost"),
    "global, exit with words": ("ep = join(); sys.exit('no')", "lost"),
    "global, end": ("ep = join()", "closed"),
    "local, raise": ("def main(): ep = join(); raise ValueError\nmain()", "lost"),
    "local, exit 3": ("def main(): ep = join(); sys.exit(3)\nmain()", "lost"),
    "local, exit 0": ("def main(): ep = join(); sys.exit(0)\nmain()", "closed"),
    "local, return": ("def main(): ep = join()\nmain()", "closed"),
    "abort": ("join().abort()", "lost"),
    "async with, raise": (
        "async def main():\n async with spinwire.aio.AsyncEndpoint(join()): raise ValueError\n"
        "asyncio.run(main())",
        "lost",
    ),
}


def expect_ending(ep, kind):
    message = ep.recv(timeout=60)
    assert message.data == b"last words"
    assert [ep.peer_event(60).kind for _ in range(2)] == ["connected", kind]
    with pytest.raises(spinwire.PeerLostError if kind == "lost" else spinwire.TimeoutError):
        ep.recv(timeout=0)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_failure_is_a_loss_without_a_launcher(ep, ending):
    program, kind = ENDINGS[ending]
    command = [sys.executable, "-c", f"{START}\n{program}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        child.stdin.write(f"{ep.address()}\n".encode())
        child.stdin.close()
        expect_ending(ep, kind)


def work(address, status):
    ep = spinwire.standalone()
    ep.send(b"last words", ep.connect(address))
    sys.exit(status if status is not None else 1 // 0)


@pytest.mark.parametrize(("status", "kind"), [(0, "closed"), (2, "lost"), (None, "lost")])
def test_a_child_of_multiprocessing_that_never_closes(ep, status, kind):
    child = multiprocessing.get_context("spawn").Process(target=work, args=(ep.address(), status))
    child.start()
    expect_ending(ep, kind)
    child.join()


@pytest.fixture
def filled(threads):
    """Makes an endpoint whose peer computes, with more sent to it than its socket takes."""
    tcp = {"transports": "tcp", "interface": "lo"}

    def fill(**settings):
        ep = spinwire.standalone(**tcp, **settings)
        linking = threads.submit(lambda: peer.link([peer.peer_event(60).rank], 60))
        ep.link([ep.connect_when_up(peer.address(), 60)], 60)
        linking.result()
        for _ in range(30):
            ep.send(bytes(8000), 1, timeout=60)
        return ep

    with spinwire.standalone(**tcp) as peer:
        fill.peer = peer
        yield fill


def test_close_raises_what_its_timeout_cut_short(filled):
    with pytest.raises(spinwire.TimeoutError, match=r"rank 1 has yet to take up to \d+ bytes"):
        filled(close_timeout=0.1).close()


def test_close_raises_for_a_dropped_send_too(filled):
    ep = filled(close_timeout=0.1)
    ep.isend(bytes(1 << 20), 1, tag=1)
    with pytest.raises(spinwire.TimeoutError, match="1 of 1048576 bytes in all to rank 1"):
        ep.close()


def test_freeing_prints_it(filled, capfd):
    filled(close_timeout=0.1)
    (line,) = capfd.readouterr().err.splitlines()
    assert "rank 1 has yet to take" in line and "close_timeout" in line


def test_ctrl_c_ends_the_wait_of_close(filled, capfd):
    ep = filled()
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGVTALRM])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        ep.close()
    signal.signal(signal.SIGVTALRM, previous)
    assert "rank 1 has yet to take" in capfd.readouterr().err


def test_a_dropped_send_outwaits_a_peer_that_computes(filled, threads, capfd):
    """But one that its peer makes calls without receiving is given up, with a line."""
    ep, peer = filled(), filled.peer
    ep.isend(bytes(1 << 20), 1, tag=1)
    ep.isend(bytes(1 << 20), 1, tag=2)
    closing = threads.submit(ep.close)
    time.sleep(11)
    assert len(peer.recv(tag=1, timeout=60).data) == 1 << 20
    while peer.peer_event(60).kind != "closed":
        pass
    closing.result()
    assert "1 of 1048576 bytes in all to rank 1" in capfd.readouterr().err


def test_the_asynchronous_forms(ep, threads):
    async def visit():
        guest = AsyncEndpoint(spinwire.standalone())
        await guest.link([server := await guest.connect_when_up(ep.address())])
        await guest.send(b"last words", server)
        await guest.abort()

    visiting = threads.submit(asyncio.run, visit())
    expect_ending(ep, "lost")
    visiting.result()


@pytest.mark.parametrize("is_new_each_time", [False, True])
def test_a_retried_receive_gets_a_long_message(pair, threads, is_new_each_time):
    data = bytes(range(256)) * (1 << 17)
    sending, buffer = threads.submit(pair.a.send, data, pair.to_b), bytearray(len(data))
    while True:
        try:
            pair.b.recv_into(buffer, timeout=0)
            break
        except spinwire.TimeoutError:
            buffer = bytearray(len(data)) if is_new_each_time else buffer
    assert buffer == data
    sending.result()
