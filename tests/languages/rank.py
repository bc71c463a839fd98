"""The Python rank. See rank.rs."""

import numpy as np
import spinwire

SIZES = [0, 8, 300, 4000, 70_000, 1 << 20, (4 << 20) + 1]


def pattern(source, dest, tag, length):
    seed = source * 64 + dest * 16 + tag
    return (bytes((at + seed) % 251 for at in range(251)) * (length // 251 + 1))[:length]


with spinwire.init() as ep:
    rank, size = ep.rank, ep.size
    lines = []
    for step in range(1, size):
        dest, source = (rank + step) % size, (rank - step) % size
        for index, length in enumerate(SIZES):
            tag, received = 3 * index, bytearray(length)
            receive = ep.irecv(received, source, tag)
            ep.barrier()
            ep.send(pattern(rank, dest, tag, length), dest, tag)
            assert receive.wait().nbytes == length
            assert received == pattern(source, rank, tag, length)

            send = ep.issend(pattern(rank, dest, tag + 1, length), dest, tag + 1)
            assert ep.claim(source, tag + 1).recv().data == pattern(source, rank, tag + 1, length)
            send.wait()

            loan = ep.loan(length)
            loan.data[:] = pattern(rank, dest, tag + 2, length)
            send = ep.isend_loan(loan, dest, tag + 2)
            with ep.recv_loan(source, tag + 2) as message:
                assert bytes(message.data) == pattern(source, rank, tag + 2, length)
            send.wait()
        counters = ep.peer_counters(source)
        lines.append(
            f"python from {source}: {counters['bytes_received']} bytes by "
            f"{ep.explain(source).transport}, pulled {int(counters['pulled'] > 0)}, "
            f"borrowed {counters['borrowed']}\n"
        )
    # One write, so that no other rank's output lands inside a line.
    print("".join(lines), end="")
    assert ep.world.allreduce(np.array([rank + 0.5])).tolist() == [8]
    assert ep.world.allgather(np.array([rank], np.uint32)).tolist() == [[0], [1], [2], [3]]
    ep.barrier()
