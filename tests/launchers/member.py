"""The one script that every launcher starts. An argument names what else it does."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import spinwire


def exchange(ep):
    following, previous = (ep.rank + 1) % ep.size, (ep.rank - 1) % ep.size
    sending = ep.isend(bytes([ep.rank]), following)
    assert ep.recv(previous, timeout=100).data == bytes([previous])
    sending.wait(100)
    return {"rank": ep.rank, "size": ep.size, "next": ep.explain(following).transport}


def beside_mpi(order):
    early = spinwire.init() if order == "spinwire-first" else None
    os.environ["MPI4PY_RC_INITIALIZE"] = "0"
    from mpi4py import MPI

    if order == "mpi-loaded":
        early = spinwire.init(rendezvous=os.environ["TMPDIR"])
    MPI.Init()
    world = MPI.COMM_WORLD
    if order == "all-gather":
        ep = spinwire.from_all_gather(world.rank, world.size, world.allgather)
    else:
        ep = early or spinwire.init()
    assert (ep.rank, ep.size) == (world.rank, world.size)
    for _ in range(3):
        report = exchange(ep)
        assert world.allgather(ep.rank) == list(range(ep.size))
    if order == "mpi-first":
        MPI.Finalize()
        exchange(ep)
        ep.close()
    else:
        ep.close()
        assert world.allreduce(1) == ep.size
        MPI.Finalize()
    return report


def after_an_interruption():
    """The rank FIRST is interrupted while it waits, and only then does the other come."""
    flag, threads = Path(os.environ["FLAG"]), len(os.listdir("/proc/self/task"))
    if os.path.expandvars(os.environ["OWN"]) == os.environ["FIRST"]:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 1)
        try:
            spinwire.init()
        except KeyboardInterrupt:
            flag.touch()
        # PMIx keeps a thread of its own.
        while len(os.listdir("/proc/self/task")) > threads and "PMIX_RANK" not in os.environ:
            time.sleep(0.05)
    while not flag.exists():
        time.sleep(0.05)
    with spinwire.init() as ep:
        return exchange(ep)


def beside_gloo():
    import torch.distributed

    with spinwire.init() as before:
        torch.distributed.init_process_group("gloo")
        with spinwire.init() as after:
            assert exchange(before) == exchange(after)
            torch.distributed.barrier()
    # Rank 1 finds a store that is about to end.
    time.sleep(1 - before.rank)
    torch.distributed.destroy_process_group()
    with spinwire.init() as last:
        return exchange(last)


if sys.argv[1:] == ["interrupted"]:
    report = after_an_interruption()
elif sys.argv[1:] == ["gloo"]:
    report = beside_gloo()
elif sys.argv[1:]:
    report = beside_mpi(sys.argv[1])
else:
    with spinwire.init() as ep:
        report = exchange(ep)
# In one write, so that the ranks' lines do not mix.
os.write(1, f"{json.dumps(report)}\n".encode())
