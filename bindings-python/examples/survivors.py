"""A sum that survives a killed rank: spinwire run --keep-going -n 4 -- python survivors.py"""

import os
import signal

import numpy as np
import spinwire

STEPS, TERMS = 10, 100_000


def share(step: int, group: spinwire.Group) -> float:
    """This member's terms of a step of Leibniz's series."""
    k = np.arange(step * TERMS + group.rank, (step + 1) * TERMS, group.size)
    return float((4 * (1 - 2 * (k % 2)) / (2 * k + 1)).sum())


with spinwire.init() as ep:
    group, step, total = ep.world, 0, 0.0
    is_in_step = True
    while True:
        try:
            if not is_in_step:
                # A step may have ended on only some members, so all go on from the furthest.
                step, total = max(group.allgather_object((step, total)))
                is_in_step = True
            while step < STEPS:
                if (ep.rank, step) == (1, 4):
                    os.kill(os.getpid(), signal.SIGKILL)
                step, total = step + 1, total + group.allreduce(share(step, group))
            break
        except (spinwire.PeerLostError, spinwire.BrokenError):
            group, is_in_step = group.shrink(), False
    if group.rank == 0:
        print(f"ranks {group.members} found that pi is {total:.5f}")
