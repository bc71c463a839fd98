"""Open MPI 4 and 5, and MPICH's Hydra."""

import os
from functools import partial

from harness import (
    MEMBER,
    SCRIPT,
    WORK,
    assert_fails,
    assert_ring,
    example,
    finish,
    fresh_home,
    on_host,
)
from harness import start as start_plainly

OPEN_MPI, MPICH = os.environ["SPINWIRE_TEST_OPEN_MPI"], os.environ["SPINWIRE_TEST_MPICH"]
LAUNCHERS = {
    "open_mpi_4": ["mpirun.openmpi", "--oversubscribe"],
    "open_mpi_5": [f"{OPEN_MPI}/bin/mpirun", "--map-by", ":oversubscribe"],
    "hydra": [f"{MPICH}/bin/mpiexec"],
    "hydra_port": [f"{MPICH}/bin/mpiexec", "-pmi-port"],
}
LIBRARIES = {
    "open_mpi_4": "libmpi.so.40",
    "open_mpi_5": f"{OPEN_MPI}/lib/libmpi.so.40",
    "hydra": f"{MPICH}/lib/libmpi.so.12",
}


def start(launcher, *arguments, **variables):
    with fresh_home() as temporary:
        return start_plainly(
            [*LAUNCHERS[launcher], *arguments],
            OMPI_ALLOW_RUN_AS_ROOT=1,
            OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1,
            TMPDIR=temporary,
            # Nothing can meet in this, so the launcher's own exchange must have served.
            **{"SPINWIRE_RENDEZVOUS": "/dev/null"} | variables,
        )


def program(launcher):
    assert_ring([start(launcher, "-n", "4", *MEMBER, "several")], 4)


def script(launcher):
    assert_ring([start(launcher, "-n", "2", *SCRIPT)], 2)


def missing_ranks_are_named(launcher):
    # The errors go to a file, since a launcher that is ending a job may drop its output.
    log = WORK / f"missing-{launcher}"
    member = ["sh", "-c", f'exec "$0" 2>>{log}', *MEMBER]
    arguments = ["-n", "2", *member, ":", "-n", "2", "sleep", "100"]
    way = "PMI-1" if launcher == "hydra" else "PMIx"
    assert_fails(start(launcher, *arguments, SPINWIRE_START_TIMEOUT="3s"))
    assert f"ranks 2-3 did not come to meet through {way}" in log.read_text(), log.read_text()


def a_failing_rank_ends_the_job(launcher):
    status, _, errors = end = finish(start(launcher, "-n", "2", *MEMBER, "lose-any"))
    assert status != 0 and not any(it.startswith("line ") for it in errors.splitlines()), end


def an_interrupted_init_can_be_called_again(launcher):
    own, flag = "$PMI_RANK" if launcher == "hydra" else "$PMIX_RANK", WORK / f"flag-{launcher}"
    assert_ring(
        [start(launcher, "-n", "2", *SCRIPT, "interrupted", FIRST=0, OWN=own, FLAG=flag)], 2
    )


def with_mpi4py(launcher, *command):
    libraries = {"PYTHONPATH": os.environ["SPINWIRE_TEST_MPI4PY"]}
    # Open MPI 5's TCP complains of these namespaces.
    libraries["OMPI_MCA_btl"] = "^tcp,openib"
    return start(launcher, "-n", "2", *command, MPI4PY_LIBMPI=LIBRARIES[launcher], **libraries)


def the_manuals_all_gather():
    code = example("mpi4py") + "ep.barrier(100); assert ep.size == 2"
    assert finish(with_mpi4py("hydra", SCRIPT[0], "-c", code)) == (0, "", "")


def beside_mpi(launcher, order):
    job = with_mpi4py(launcher, *SCRIPT, order)
    if launcher == "hydra" and order.startswith("mpi-"):
        assert_fails(job, "libmpi.so.12", "from_all_gather")
    else:
        assert_ring([job], 2)


def one_host_name_in_two_namespaces():
    job = start("hydra", "-n", "2", *MEMBER, ":", "-n", "1", *on_host(1), *MEMBER)
    assert_ring([job], 3, ["shm", "tcp", "tcp"])


def without_libpmix():
    (WORK / "broken").mkdir()
    (WORK / "broken/libpmix.so.2").touch()
    wrapper = ["env", f"LD_LIBRARY_PATH={WORK}/broken"]
    assert_fails(start("open_mpi_4", "-n", "2", *wrapper, *MEMBER), "PMIx could not be used")
    with fresh_home() as home:
        job = start("open_mpi_4", "-n", "2", *wrapper, *MEMBER, SPINWIRE_RENDEZVOUS=home)
        assert_ring([job], 2)


def many_ranks(launcher):
    assert_ring([start(launcher, "-n", "128", *MEMBER)], 128)


def for_each(check, launchers):
    return {f"{name}::{check.__name__}": partial(check, name) for name in launchers}


CHECKS = {
    **for_each(many_ranks, ["open_mpi_5", "hydra"]),
    **for_each(program, LAUNCHERS),
    **for_each(script, ["open_mpi_5", "hydra"]),
    **for_each(an_interrupted_init_can_be_called_again, ["open_mpi_5", "hydra"]),
    **for_each(missing_ranks_are_named, LIBRARIES),
    # Hydra now and then misses such an exit, also of a shell script that speaks PMI.
    **for_each(a_failing_rank_ends_the_job, ["open_mpi_4", "open_mpi_5"]),
    **{
        f"{name}::beside_mpi::{order}": partial(beside_mpi, name, order)
        for name in LIBRARIES
        for order in ("mpi-first", "mpi-loaded", "spinwire-first", "all-gather")
        # Its MPI_Init fails once anything else has initialised PMIx, as the manual says.
        if (name, order) != ("open_mpi_5", "spinwire-first")
    },
    "hydra::the_manuals_all_gather": the_manuals_all_gather,
    "hydra::one_host_name_in_two_namespaces": one_host_name_in_two_namespaces,
    "open_mpi_4::without_libpmix": without_libpmix,
}
