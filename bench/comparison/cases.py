"""What can be measured, and how each figure is written."""

import re
from collections.abc import Callable
from dataclasses import dataclass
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


CASES = {
    "latency": Case(NANOSECONDS, SWEEP),
    "used": Case(NANOSECONDS, SWEEP),
    "rate": Case(MESSAGES, tuple(size for size in SWEEP if size <= 4 * KIB)),
    "bandwidth": Case(BYTES, SWEEP[1:], limits=(1, 1024 * MIB)),
    "bidirectional": Case(BYTES, SWEEP[1:], limits=(1, 1024 * MIB)),
    "deep": Case(NANOSECONDS, DEPTHS, limits=(1, 4000), size_is_count=True),
    "deep-wild": Case(NANOSECONDS, DEPTHS, limits=(1, 4000), size_is_count=True),
    "startup": Case(MILLISECONDS, (2,), limits=(2, 2), size_is_count=True, needs_own_run=True),
}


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
