"""Real launchers, each inside another. The inner one's job is what must run."""

from functools import partial

import under_mpi
import under_slurm
import under_torchrun
from harness import COMMAND, MEMBER, assert_ring, fresh_home, start

MPI = under_mpi.LAUNCHERS
LAUNCHERS = {
    "srun": ["srun", "--quiet", "--overlap", "--mpi=none", "-N1", "-n"],
    "open_mpi": [*MPI["open_mpi_5"], "-n"],
    "hydra": [*MPI["hydra"], "-launcher", "fork", "-n"],
    "torchrun": under_torchrun.agent("--standalone --nproc-per-node"),
    "spinwire_run": [COMMAND, "run", "-n"],
}


def inside(outer, inner):
    # A step within a step is confined to the outer one's allocation.
    room = ["--cpus-per-task=4"] if outer == "srun" else []
    line = [*LAUNCHERS[outer], "1", *room, *LAUNCHERS[inner], "3", *MEMBER]
    variables = {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
    # Under Slurm, Open MPI would start daemons with srun, which finds the node's name unknown.
    variables |= {"PRTE_MCA_ras": "^slurm", "PRTE_MCA_plm": "^slurm"} | under_torchrun.QUIET
    with fresh_home() as home:
        begin = (
            partial(under_slurm.slurm, *line) if "srun" in (outer, inner) else partial(start, line)
        )
        assert_ring([begin(HOME=home, **variables)], 3)


CHECKS = {
    f"nested::{inner}_in_{outer}": partial(inside, outer, inner)
    for outer in LAUNCHERS
    for inner in LAUNCHERS
    if inner != outer
}
