"""Runs the checks whose names contain an argument, or all of them."""

import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import deaths
import mistakes
import nested
import numbered
import on_two_nodes
import under_mpi
import under_slurm
import under_torchrun


def passes(name):
    try:
        CHECKS[name]()
    except Exception:
        print(f"test {name} ... FAILED\n{traceback.format_exc()[-4000:]}\n", end="", flush=True)
        return False
    print(f"test {name} ... ok\n", end="", flush=True)
    return True


MODULES = under_slurm, under_torchrun, under_mpi, nested, numbered, on_two_nodes, deaths, mistakes
CHECKS = {name: check for module in MODULES for name, check in module.CHECKS.items()}
chosen = [name for name in CHECKS if any(word in name for word in sys.argv[1:] or [""])]
# Most of them only wait. Jobs of 128 ranks run apart, so as to make no other miss a deadline.
heavy = [name for name in chosen if "many_ranks" in name or "idle_peer" in name]
with ThreadPoolExecutor(4) as pool:
    results = list(pool.map(passes, [name for name in chosen if name not in heavy]))
results += map(passes, heavy)
sys.exit(not (results and all(results)))
