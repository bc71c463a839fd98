"""The host: what it is, and which two CPUs to use."""

import os
import platform
import re
from pathlib import Path

from . import ComparisonError
from .results import Machine


def describe(cpus: list[int]) -> Machine:
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Machine(
        cpu=model[1] if model else platform.machine(),
        cpu_count=os.cpu_count() or 0,
        kernel=platform.release(),
        pinned_to=cpus,
    )


def core_of(cpu: int) -> str:
    return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()


def choose_cpus(wanted: list[int] | None) -> list[int]:
    """By default, the first two that are not threads of one core."""
    allowed = sorted(os.sched_getaffinity(0))
    if wanted is None:
        first, *rest = allowed
        apart = [cpu for cpu in rest if core_of(cpu) != core_of(first)]
        wanted = [first, *(apart or rest)[:1]]
    if len(set(wanted)) != 2 or not set(wanted) <= set(allowed):
        raise ComparisonError(f"two different CPUs are needed, and these are allowed: {allowed}")
    return wanted
