"""The one script that every launcher starts. With an argument, it uses MPI as well."""

import json
import os
import sys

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


if sys.argv[1:]:
    report = beside_mpi(sys.argv[1])
else:
    with spinwire.init() as ep:
        report = exchange(ep)
# In one write, so that the ranks' lines do not mix.
os.write(1, f"{json.dumps(report)}\n".encode())
