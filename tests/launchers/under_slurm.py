"""A real Slurm of two nodes, each in a network namespace of its own."""

import functools
import json
import socket
import subprocess
import threading

from harness import (
    COMMAND,
    MEMBER,
    SCRIPT,
    WORK,
    assert_fails,
    assert_ring,
    await_true,
    example,
    finish,
    fresh_home,
    on_host,
    start,
)

HOME = WORK / "slurm"
CONFIGURATION = f"""
ClusterName=test
SlurmctldHost={socket.gethostname()}(10.77.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={HOME}/munge.socket
StateSaveLocation={HOME}/state
SlurmdSpoolDir={HOME}/%n
TmpFS={HOME}/%n
SlurmctldPidFile={HOME}/controller.pid
SlurmdPidFile={HOME}/%n.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=n0 NodeAddr=10.77.0.1 NodeHostname=n0 Port=17001 CPUs=32
NodeName=n1 NodeAddr=10.77.0.2 NodeHostname=n1 Port=17002 CPUs=32
PartitionName=all Nodes=ALL Default=YES State=UP
"""
VARIABLES = {"SLURM_CONF": str(HOME / "slurm.conf")}
STARTING = threading.Lock()


def daemon(*command):
    """It ends with the step's process namespace."""
    with open(HOME / "log", "a") as log:
        subprocess.Popen(["env", f"SLURM_CONF={HOME}/slurm.conf", *command], stdout=log, stderr=log)


@functools.cache
def start_cluster():
    for name in ("state", "n0", "n1"):
        (HOME / name).mkdir(parents=True)
    (HOME / "slurm.conf").write_text(CONFIGURATION)
    subprocess.run(["mungekey", "--create", f"--keyfile={HOME}/key"], check=True)
    files = ("key-file", "key"), ("socket", "munge.socket"), ("pid-file", "munge.pid")
    options = [f"--{option}={HOME}/{name}" for option, name in (*files, ("seed-file", "seed"))]
    daemon("munged", "--foreground", *options)
    await_true((HOME / "munge.socket").exists)
    daemon("slurmctld", "-D")
    for node in (0, 1):
        daemon(*on_host(node), "slurmd", "-D", "-N", f"n{node}")
    await_true(lambda: finish(start(["sinfo", "-ho", "%D %t"], **VARIABLES))[1] == "2 idle\n")


def slurm(*command, **variables):
    with STARTING:
        start_cluster()
    return start(command, **VARIABLES, **variables)


def srun(mpi, *arguments, **variables):
    # Where Slurm has an exchange, the directory must not be what served.
    variables |= {} if mpi == "none" else {"SPINWIRE_RENDEZVOUS": "/dev/null"}
    return slurm("srun", "--quiet", f"--mpi={mpi}", *arguments, **variables)


def two_nodes(mpi, command):
    with fresh_home() as home:
        job = srun(mpi, "-N2", "--ntasks-per-node=2", *command, HOME=home)
        assert_ring([job], 4, ["shm", "tcp", "shm", "tcp"])


def one_node(mpi):
    assert_ring([srun(mpi, "-N1", "-n2", *MEMBER)], 2)


def missing_ranks_are_named(mpi):
    wrapper = ["sh", "-c", 'test $SLURM_PROCID = 2 && exec sleep 100; exec "$0"']
    layout = ["-N2", "--ntasks-per-node=2", "--kill-on-bad-exit"]
    job = srun(mpi, *layout, *wrapper, *MEMBER, SPINWIRE_START_TIMEOUT="3s")
    assert_fails(job, "rank 2 did not come")


def a_dead_rank_with_no_link_is_lost(mpi):
    for source in ("named", "any"):
        end = finish(srun(mpi, "-N2", "-n2", *MEMBER, f"lose-{source}"))
        assert end[1] == "rank 1 is lost\n", end


def info_names_the_launcher(mpi):
    wrapper = ["sh", "-c", 'test $SLURM_PROCID = 0 || exec "$0" info --json']
    _, output, _ = end = finish(srun(mpi, "-N2", "-n2", *wrapper, COMMAND))
    name = {"none": "srun", "pmi2": "PMI-1", "pmix": "PMIx"}[mpi]
    assert end[0] == 0 and json.loads(output)["launcher"]["name"] == name, end


def doctor_shows_the_limits_that_ranks_have():
    wrapper = ["sh", "-c", 'ulimit -n $((300 + SLURM_PROCID)); exec "$0" doctor --timeout 100s']
    _, page, _ = end = finish(srun("pmi2", "-N2", "-n2", *wrapper, COMMAND))
    phrases = ["2 ranks on 2 hosts", "300 (rank 0 on ", "301 (rank 1 on ", "GB/s"]
    assert all(phrase in page for phrase in phrases), end


def batch(name, text):
    """Runs a batch script, and gives a process that prints the ranks' reports."""
    script, output = WORK / f"{name}.sh", WORK / f"{name}.out"
    script.write_text(text)
    end = finish(slurm("sbatch", "--wait", f"--output={output}", script))
    assert end[0] == 0, (end, output.read_text())
    return start(["grep", "^{", output])


def a_lone_program_in_a_batch_script():
    assert_ring([batch("lone", example("#SBATCH").replace("srun ", ""))], 1)


def srun_in_a_batch_script():
    assert_ring([batch("step", example("#SBATCH"))], 4, ["shm", "tcp", "shm", "tcp"])


CHECKS = {
    "slurm::a_lone_program_in_a_batch_script": a_lone_program_in_a_batch_script,
    "slurm::srun_in_a_batch_script": srun_in_a_batch_script,
    "slurm::doctor_shows_the_limits_that_ranks_have": doctor_shows_the_limits_that_ranks_have,
}
for mpi in ("none", "pmi2", "pmix"):
    CHECKS[f"slurm::{mpi}::program"] = functools.partial(two_nodes, mpi, [*MEMBER, "several"])
    CHECKS[f"slurm::{mpi}::script"] = functools.partial(two_nodes, mpi, SCRIPT)
    # With PMIx, Slurm itself ends the others.
    losses = [] if mpi == "pmix" else [a_dead_rank_with_no_link_is_lost]
    for check in [one_node, info_names_the_launcher, missing_ranks_are_named, *losses]:
        CHECKS[f"slurm::{mpi}::{check.__name__}"] = functools.partial(check, mpi)
