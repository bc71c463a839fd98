"""Runs the checks whose names contain the argument, or all of them."""

import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import numbered
import under_mpi
import under_slurm


def passes(name):
    try:
        CHECKS[name]()
    except Exception:
        print(f"test {name} ... FAILED\n{traceback.format_exc()[-4000:]}\n", end="", flush=True)
        return False
    print(f"test {name} ... ok\n", end="", flush=True)
    return True


CHECKS = under_slurm.CHECKS | under_mpi.CHECKS | numbered.CHECKS
chosen = [name for name in CHECKS if "".join(sys.argv[1:]) in name]
# Most of them only wait. Jobs of 128 ranks run apart, so as to make no other miss a deadline.
heavy = [name for name in chosen if "many_ranks" in name or "idle_peer" in name]
with ThreadPoolExecutor(4) as pool:
    results = list(pool.map(passes, [name for name in chosen if name not in heavy]))
results += map(passes, heavy)
sys.exit(not (results and all(results)))
