"""main.c for Python libraries: driver.py LIBRARY CPU0,CPU1 BATCHES BATCH_MICROSECONDS CASE:SIZE...

Each library has its own loops, so that no wrapper is timed. Pipe and pyzmq fork their second rank.
"""

import ctypes
import functools
import itertools
import json
import mmap
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

WINDOW = 64

# An order that only has the cores looked at.
ONLY_LOOK = 2**64 - 1

PLACEMENT = ctypes.CDLL(os.environ["DRIVER_PLACEMENT_LIBRARY"])

# The bytes of a rank's input, and those that its output must then have.
Turns = Iterable[tuple[bytes, bytes]]


class Link:
    """This rank's end of a link to the other. The loops here serve libraries with no requests."""

    rank: int
    send: Callable[[Any], object]
    receive: Callable[[Any], object]

    def ping_pong(self, outgoing: Any, incoming: Any, repeats: int) -> None:
        send, receive = self.send, self.receive
        for _ in range(repeats):
            send(outgoing)
            receive(incoming)

    def window(self, buffer: Any) -> None:
        call = self.receive if self.rank else self.send
        for _ in range(WINDOW):
            call(buffer)

    def sums(self, given: bytearray, total: bytearray, turns: Turns) -> bool:
        """Does an allreduce of floats for each turn, and says whether all were right."""
        sys.exit("driver: this library has no allreduce")

    def close(self) -> str:
        """Ends the link, and names its transport."""
        if self.rank == 0:
            os.wait()
        return "unix socket"


class Spinwire(Link):
    def __init__(self) -> None:
        import spinwire

        self.ep = spinwire.init()
        self.rank, self.peer = self.ep.rank, 1 - self.ep.rank
        self.send = lambda data: self.ep.send(data, self.peer, 0)
        self.receive = lambda buffer: self.ep.recv_into(buffer, self.peer, 0)

    def ping_pong(self, outgoing: Any, incoming: Any, repeats: int) -> None:
        send, receive, peer = self.ep.send, self.ep.recv_into, self.peer
        for _ in range(repeats):
            send(outgoing, peer, 0)
            receive(incoming, peer, 0)

    def window(self, buffer: Any) -> None:
        start, peer = self.ep.irecv if self.rank else self.ep.isend, self.peer
        self.ep.wait_all([start(buffer, peer, 0) for _ in range(WINDOW)])

    def sums(self, given: bytearray, total: bytearray, turns: Turns) -> bool:
        allreduce = self.ep.world.allreduce
        array, out = np.frombuffer(given, np.float32), np.frombuffer(total, np.float32)
        for own, expected in turns:
            given[:] = own
            allreduce(array, out=out)
            if total != expected:
                return False
        return True

    def close(self) -> str:
        with self.ep:
            return str(self.ep.explain(self.peer).transport)


class Mpi4py(Link):
    def __init__(self) -> None:
        from mpi4py import MPI

        self.world, self.wait_all = MPI.COMM_WORLD, MPI.Request.Waitall
        self.rank, self.peer = self.world.rank, 1 - self.world.rank
        self.send = lambda data: self.world.Send(data, self.peer, 0)
        self.receive = lambda buffer: self.world.Recv(buffer, self.peer, 0)

    def ping_pong(self, outgoing: Any, incoming: Any, repeats: int) -> None:
        send, receive, peer = self.world.Send, self.world.Recv, self.peer
        for _ in range(repeats):
            send(outgoing, peer, 0)
            receive(incoming, peer, 0)

    def window(self, buffer: Any) -> None:
        start, peer = self.world.Irecv if self.rank else self.world.Isend, self.peer
        self.wait_all([start(buffer, peer, 0) for _ in range(WINDOW)])

    def sums(self, given: bytearray, total: bytearray, turns: Turns) -> bool:
        allreduce = self.world.Allreduce
        array, out = np.frombuffer(given, np.float32), np.frombuffer(total, np.float32)
        for own, expected in turns:
            given[:] = own
            allreduce(array, out)
            if total != expected:
                return False
        return True

    def close(self) -> str:
        return "mpi"


class Pipe(Link):
    def __init__(self) -> None:
        ends = multiprocessing.Pipe()
        self.rank = 0 if os.fork() else 1
        self.send, self.receive = ends[self.rank].send_bytes, ends[self.rank].recv_bytes_into


class Pyzmq(Link):
    def __init__(self) -> None:
        import zmq

        address = f"ipc://@spinwire-comparison-{os.getpid()}"
        self.rank = 0 if os.fork() else 1
        self.socket = zmq.Context().socket(zmq.PAIR)
        (self.socket.connect if self.rank else self.socket.bind)(address)
        self.send, self.receive = self.socket.send, self.socket.recv_into

    def window(self, buffer: Any) -> None:
        if self.rank:
            super().window(buffer)
        else:
            for _ in range(WINDOW):
                self.socket.send(buffer, copy=False)

    def close(self) -> str:
        self.socket.context.destroy()
        return super().close()


def latency(link: Link, outgoing: Any, incoming: Any, repeats: int) -> int:
    if link.rank == 0:
        link.ping_pong(outgoing, incoming, repeats)
    else:
        link.receive(incoming)
        link.ping_pong(outgoing, incoming, repeats - 1)
        link.send(outgoing)
    return 2 * repeats


def stream(link: Link, outgoing: Any, incoming: Any, repeats: int) -> int:
    acknowledge, nothing = link.send if link.rank else link.receive, bytearray(1)
    for _ in range(repeats):
        link.window(incoming if link.rank else outgoing)
        acknowledge(nothing)
    return WINDOW * repeats


@functools.cache
def summands(size: int, rank: int) -> tuple[bytearray, bytearray, Iterator[tuple[bytes, bytes]]]:
    """An input, an output, and turns that each differ from the last."""

    def floats(value: int) -> bytes:
        return bytes(np.full(size // 4, value, np.float32))

    turns = [(floats(stamp + rank), floats(2 * stamp + 1)) for stamp in (1, 2)]
    return bytearray(size), bytearray(size), itertools.cycle(turns)


def allreduce(link: Link, outgoing: Any, incoming: Any, repeats: int) -> int:
    given, total, turns = summands(len(outgoing), link.rank)
    if not link.sums(given, total, itertools.islice(turns, repeats)):
        sys.exit(f"driver: an allreduce of {len(given)} bytes gave a wrong result")
    return repeats


CASES = {
    "latency": latency,
    "latency-float64": latency,
    "rate": stream,
    "bandwidth": stream,
    "allreduce": allreduce,
}
LIBRARIES: dict[str, type[Link]] = {
    "spinwire": Spinwire,
    "mpi4py": Mpi4py,
    "pipe": Pipe,
    "pyzmq": Pyzmq,
}


def was_placed(link: Link) -> bool:
    if (placed := PLACEMENT.await_placement(link.rank)) < 0:
        sys.exit(1)
    return bool(placed)


def order(link: Link, repeats: int) -> bool:
    """As in main.c."""
    link.send(repeats.to_bytes(8))
    link.receive(bytearray(1))
    return repeats == 0 or was_placed(link)


def follow(link: Link, run: Callable[[int], int]) -> None:
    ordered = bytearray(8)
    while True:
        link.receive(ordered)
        link.send(b"\0")
        if not any(ordered):
            return
        was_placed(link)
        if (repeats := int.from_bytes(ordered)) != ONLY_LOOK:
            run(repeats)


def median_of_batches(link: Link, run: Callable[[int], int], batches: int, batch_ns: int) -> float:
    times: list[float] = []
    repeats = 1
    while len(times) <= batches:
        order(link, repeats)
        start = time.perf_counter_ns()
        messages = run(repeats)
        elapsed = time.perf_counter_ns() - start
        if not order(link, ONLY_LOOK):
            continue
        if elapsed >= batch_ns:
            times.append(elapsed / messages)
        else:
            repeats = int(repeats * min(10, 1.25 * batch_ns / (elapsed + 1))) + 1
            times.clear()
    order(link, 0)
    return statistics.median(times[1:])


def measure(link: Link, case: str, size: int, batches: int, batch_ns: int) -> str:
    # Page-aligned and touched, as in the C driver.
    pages = (mmap.mmap(-1, size + 1, mmap.MAP_PRIVATE) for _ in range(2))
    outgoing, incoming = (np.frombuffer(memory, np.uint8, size) for memory in pages)
    outgoing[:], incoming[:] = 0x5A, 0
    if case == "latency-float64":
        outgoing, incoming = outgoing.view(np.float64), incoming.view(np.float64)
    latency(link, outgoing, incoming, 1)
    if not np.array_equal(outgoing, incoming):
        sys.exit(f"driver: a message of {size} bytes arrived damaged")

    def run(repeats: int) -> int:
        return CASES[case](link, outgoing, incoming, repeats)

    if link.rank:
        follow(link, run)
        return ""
    ns = median_of_batches(link, run, batches, batch_ns)
    return f"point {json.dumps({'case': case, 'size': size, 'ns': ns})}"


def main() -> None:
    library, cpus, batches, batch_us, *specs = sys.argv[1:]
    cases = [(case, int(size)) for case, _, size in (spec.partition(":") for spec in specs)]
    if any(case not in CASES for case, _ in cases):
        sys.exit(f"driver: Python has only the cases {', '.join(CASES)}")
    if any(case == "latency-float64" and size % 8 for case, size in cases):
        sys.exit("driver: latency-float64 takes multiples of 8 bytes")
    link = LIBRARIES[library]()
    os.sched_setaffinity(0, [int(cpus.split(",")[link.rank])])
    points = [measure(link, *case, int(batches), int(batch_us) * 1000) for case in cases]
    transport = link.close()
    if link.rank == 0:
        print(*points, f"transport {transport}", sep="\n")


if __name__ == "__main__":
    main()
