"""Counts primes on a farm of workers, one of which is killed in mid-task: python farm.py"""

import contextlib
import math
import multiprocessing
import os
import signal
from collections import deque

import spinwire

WORKERS, LIMIT, STRIDE = 3, 100_000, 5_000


def work(address: spinwire.Address, is_doomed: bool) -> None:
    with spinwire.standalone() as ep:
        farmer = ep.connect(address)
        while (task := ep.recv_object(farmer).data) is not None:
            if is_doomed:
                os.kill(os.getpid(), signal.SIGKILL)
            primes = (n > 1 and all(n % d for d in range(2, math.isqrt(n) + 1)) for n in task)
            ep.send_object(sum(primes), farmer)


def farm(ep: spinwire.Endpoint, idle: list[int]) -> int:
    tasks = deque(range(start, start + STRIDE) for start in range(0, LIMIT, STRIDE))
    given: dict[int, range] = {}
    total = 0
    while tasks or given:
        try:
            if tasks and idle:
                worker = idle.pop()
                given[worker] = tasks.popleft()
                ep.send_object(given[worker], worker)
            else:
                reply = ep.recv_object(timeout=60)
                total += reply.data
                del given[reply.source]
                idle.append(reply.source)
        except spinwire.PeerLostError as loss:
            if loss.rank in given:
                print("a worker was lost, and its task goes to another")
                tasks.append(given.pop(loss.rank))
    for worker in idle:
        with contextlib.suppress(spinwire.PeerLostError):
            ep.send_object(None, worker)
    return total


def main() -> None:
    with spinwire.standalone() as ep:
        workers = [
            multiprocessing.Process(target=work, args=(ep.address(), index == 0), daemon=True)
            for index in range(WORKERS)
        ]
        for worker in workers:
            worker.start()
        ranks = [ep.peer_event(timeout=60).rank for _ in workers]
        print(f"there are {farm(ep, ranks)} primes below {LIMIT}")
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main()
