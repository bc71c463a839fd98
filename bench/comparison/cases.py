"""What can be measured, and how each figure is written."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from . import ComparisonError

KIB = 1 << 10
MIB = 1 << 20
SWEEP = (0, *(1 << shift for shift in range(27)))
DEPTHS = (1, 4, 16, 64, 256, 1024, 4000)


@dataclass(frozen=True)
class Unit:
    name: str
    figure: Callable[[int, float], float]
    """From the size and the nanoseconds that a message takes."""


NANOSECONDS = Unit("ns", lambda size, ns: ns)
MILLISECONDS = Unit("ms", lambda size, ns: ns / 1e6)
MESSAGES = Unit("M/s", lambda size, ns: 1000 / ns)
BYTES = Unit("GB/s", lambda size, ns: size / ns)


@dataclass(frozen=True)
class Case:
    unit: Unit
    sweep: tuple[int, ...]
    limits: tuple[int, int] = (0, 1024 * MIB)
    size_is_count: bool = False
    needs_own_run: bool = False
    ranks: Callable[[int], int] = lambda size: 2
    """From the size. A case that changes it needs its own run."""
    is_crowded: bool = False
    """Whether more ranks are active than there are cores."""


def counted(unit: Unit, *sweep: int, least: int = 0) -> Case:
    return Case(unit, sweep, limits=(least, 100_000), size_is_count=True)


def of_ranks(case: Case, besides: int, is_crowded: bool) -> Case:
    return replace(
        case,
        limits=(case.limits[0], 256),
        needs_own_run=True,
        ranks=lambda size: size + besides,
        is_crowded=is_crowded,
    )


CASES = {
    "latency": Case(NANOSECONDS, SWEEP),
    "latency-float64": Case(NANOSECONDS, SWEEP[4:], limits=(8, 1024 * MIB)),
    "used": Case(NANOSECONDS, SWEEP),
    "rate": Case(MESSAGES, tuple(size for size in SWEEP if size <= 4 * KIB)),
    "bandwidth": Case(BYTES, SWEEP[1:], limits=(1, 1024 * MIB)),
    "bidirectional": Case(BYTES, SWEEP[1:], limits=(1, 1024 * MIB)),
    "deep": Case(NANOSECONDS, DEPTHS, limits=(1, 4000), size_is_count=True),
    "deep-wild": Case(NANOSECONDS, DEPTHS, limits=(1, 4000), size_is_count=True),
    "idle": of_ranks(counted(NANOSECONDS, 0, 126), besides=2, is_crowded=False),
    "posted": counted(NANOSECONDS, 0, 10_000),
    "unmatched": counted(NANOSECONDS, 0, 10_000),
    "drain": counted(NANOSECONDS, 1000, 10_000, 100_000, least=1),
    "fan-in": of_ranks(counted(MESSAGES, 1, 3, 7, least=1), besides=1, is_crowded=True),
    "ring": of_ranks(counted(NANOSECONDS, 2, 8, least=2), besides=0, is_crowded=True),
    "column": Case(NANOSECONDS, (64, 256, 1024, 4096), limits=(2, 8192), size_is_count=True),
    "heat": Case(MILLISECONDS, (24, 64, 128, 256), limits=(2, 256), size_is_count=True),
    "ddp-step": Case(MILLISECONDS, (128, 256, 512), limits=(4, 4096), size_is_count=True),
    "startup": Case(MILLISECONDS, (2,), limits=(2, 2), size_is_count=True, needs_own_run=True),
}

# The size is that of one rank's block of floats, or else the number of ranks.
ON_FLOATS = Case(NANOSECONDS, tuple(size for size in SWEEP if size >= 4), limits=(4, 1024 * MIB))
ON_RANKS = of_ranks(counted(NANOSECONDS, 2, 4, 8, least=2), besides=0, is_crowded=True)
CASES |= dict.fromkeys(("allreduce", "broadcast", "allgather", "alltoall"), ON_FLOATS)
CASES |= dict.fromkeys(("allreduce-ranks", "barrier"), ON_RANKS)

# An access carries a word that is checked.
ACCESS = Case(NANOSECONDS, tuple(size for size in SWEEP if size >= 8), limits=(8, 1024 * MIB))
ONE_SIDED_CASES = {
    "put": ACCESS,
    "get": ACCESS,
    "fetch-add": Case(NANOSECONDS, (8,), limits=(8, 8)),
    "put-bandwidth": replace(ACCESS, unit=BYTES),
    "get-bandwidth": replace(ACCESS, unit=BYTES),
}
WINDOW_KINDS = ("allocated", "ordinary")
CASES |= {f"{name}-{kind}": case for name, case in ONE_SIDED_CASES.items() for kind in WINDOW_KINDS}


class Measurement(NamedTuple):
    case: str
    size: int


def parse_size(text: str) -> int:
    match = re.fullmatch(r"\s*([0-9]+)\s*(?:([kmg])i?)?b?\s*", text.lower())
    if not match:
        raise ComparisonError(f"'{text}' is not a size; write it as 8, 4k or 1MiB")
    return int(match[1]) << {None: 0, "k": 10, "m": 20, "g": 30}[match[2]]


def parse_measurements(specs: list[str]) -> list[Measurement]:
    """Reads each CASE:SIZE,SIZE. A case without sizes gets its whole sweep."""
    measurements = []
    for spec in specs:
        name, colon, sizes = spec.partition(":")
        name = name.strip().lower()
        if name not in CASES:
            raise ComparisonError(f"no case is called '{name}'; choose from {', '.join(CASES)}")
        least, most = CASES[name].limits
        for size in map(parse_size, sizes.split(",")) if colon else CASES[name].sweep:
            if not least <= size <= most:
                raise ComparisonError(f"{name} takes sizes from {least} to {most}, not {size}")
            measurements.append(Measurement(name, size))
    return list(dict.fromkeys(measurements))


def size_label(case: str, size: int) -> str:
    if CASES[case].size_is_count:
        return str(size)
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"
