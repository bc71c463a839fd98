"""Saved results. bench/src/results.rs defines the format, and spinwire-bench plots it."""

import json
from pathlib import Path
from statistics import median
from typing import NotRequired, TypedDict

FORMAT_VERSION = 1


class Percentile(TypedDict):
    percent: float
    ns: float


class Point(TypedDict):
    case: str
    size: int
    ns: float
    percentiles: NotRequired[list[Percentile]]
    rounds_ns: NotRequired[list[float]]


class Series(TypedDict):
    library: str
    version: str
    transport: str
    points: list[Point]


class Machine(TypedDict):
    cpu: str
    cpu_count: int
    kernel: str
    pinned_to: list[int]


class Method(TypedDict):
    rounds: int
    batches: int
    batch_us: int


class Results(TypedDict):
    format_version: int
    command: str
    machine: Machine
    method: Method
    series: list[Series]


def percentiles_of(point: Point) -> dict[float, float]:
    return {entry["percent"]: entry["ns"] for entry in point.get("percentiles", [])}


def median_of_rounds(rounds: tuple[Point, ...]) -> Point:
    """Keeps the percentiles that every round had enough samples for."""
    times = [point["ns"] for point in rounds]
    ladders = [percentiles_of(point) for point in rounds]
    return Point(
        case=rounds[0]["case"],
        size=rounds[0]["size"],
        ns=median(times),
        percentiles=[
            Percentile(percent=percent, ns=median(ladder[percent] for ladder in ladders))
            for percent in ladders[0]
            if all(percent in ladder for ladder in ladders)
        ],
        rounds_ns=times,
    )


def save(results: Results, path: Path) -> None:
    path.write_text(json.dumps(results, indent=1) + "\n")
