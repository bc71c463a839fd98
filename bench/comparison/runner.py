"""Runs a contender's driver once, cut off from the network and from the caller's settings."""

import itertools
import json
import os
import re
import shlex
import subprocess
from dataclasses import dataclass

from . import ComparisonError
from .cases import CASES, MIB, Measurement
from .results import Point
from .stacks import Stack
from .suites import Contender, Suite

# The run has only loopback, and leaves no process or shared memory behind, however it ends.
ISOLATE = (
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--map-root-user", "--net", "--ipc", "--pid", "--mount-proc", "--kill-child"),
)
INSIDE = """
PATH=$PATH:/usr/sbin:/sbin ip link set lo up && mount -t tmpfs tmpfs /dev/shm && "$@" &&
    grep lo: /proc/net/dev
"""

# So that no stray variable tunes a library.
INHERITED = ("PATH", "HOME", "TMPDIR")

# A suite's probe sends this, which is far more than a launcher's own traffic.
PROBE_BYTES = 64 * MIB


@dataclass(frozen=True)
class Runner:
    contender: Contender
    stack: Stack
    cpus: list[int]
    settings: dict[str, str]

    def check_transport(self, suite: Suite) -> None:
        """Has a run of its own, since diagnostics may slow a library."""
        name, proof = self.contender.name, self.contender.proof
        probe = suite.probe if self.contender.can_run(suite.probe) else Measurement("latency", 8)
        output = self._run([probe], 1, 0, proof.environment if proof else {})
        if proof and not re.search(proof.pattern, output, re.MULTILINE):
            raise ComparisonError(
                f"{name} did not take the intended path: nothing matches "
                f"'{proof.pattern}' in its output:\n{output}"
            )
        carried = int(re.findall(r"^\s*lo:\s*(\d+)", output, re.MULTILINE)[-1])
        if (carried >= PROBE_BYTES) != (suite.over_loopback or self.contender.has_only_tcp):
            raise ComparisonError(
                f"{name} did not take the intended path: loopback carried {carried} bytes "
                f"of at least {PROBE_BYTES} sent"
            )

    def measure(self, measurements: list[Measurement], batches: int, batch_us: int) -> list[Point]:
        possible = filter(self.contender.can_run, measurements)
        runs = itertools.groupby(possible, lambda each: CASES[each.case].needs_own_run and each)
        return [point for _, run in runs for point in self._points(list(run), batches, batch_us)]

    def _points(self, measurements: list[Measurement], batches: int, batch_us: int) -> list[Point]:
        output = self._run(measurements, batches, batch_us, {})
        points = [json.loads(text) for text in re.findall(r"^point (.*)$", output, re.MULTILINE)]
        if [(point["case"], point["size"]) for point in points] != measurements:
            raise ComparisonError(f"{self.contender.name} left out some figures:\n{output}")
        return points

    def _run(
        self, measurements: list[Measurement], batches: int, batch_us: int, extra: dict[str, str]
    ) -> str:
        case, size = CASES[measurements[0].case], measurements[0].size
        command = [
            *self.stack.launcher(case.ranks(size), case.is_crowded),
            *self.stack.driver,
            ",".join(map(str, self.cpus)),
            str(batches),
            str(batch_us),
            *(f"{each.case}:{each.size}" for each in measurements),
        ]
        chosen = self.stack.environment | self.contender.environment | self.settings | extra
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        # Far more than a working library needs: ten times the batches, or 100 MB/s.
        limit = 300 + sum(
            (batches + 1) * (batch_us * 1e-5 + 128 * each.size / 1e8) for each in measurements
        )
        shown = shlex.join([*(f"{name}={value}" for name, value in chosen.items()), *command])
        try:
            run = subprocess.run(
                [*ISOLATE, "sh", "-c", INSIDE, "sh", *command],
                env=inherited | chosen,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                timeout=limit,
            )
        except subprocess.TimeoutExpired as error:
            raise ComparisonError(
                f"{self.contender.name} did not finish in {limit:.0f} s: {shown}"
            ) from error
        if run.returncode != 0:
            raise ComparisonError(
                f"{self.contender.name} failed with status {run.returncode}. A run needs user "
                f"namespaces and iproute2.\n{shown}\n{run.stdout}"
            )
        return run.stdout
