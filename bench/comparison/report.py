"""Results as Markdown."""

from collections.abc import Collection, Iterator

from .cases import CASES, size_label
from .results import Point, Results, percentiles_of


def number(value: float) -> str:
    """Three significant digits, or all those before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def timings(points: tuple[Point, ...]) -> Iterator[tuple[str, list[float]]]:
    """The rows that one measurement gives: a label, and each library's time for a message."""
    case, size = points[0]["case"], points[0]["size"]
    label = f"{case} {size_label(case, size)}"
    yield label, [point["ns"] for point in points]
    ladders = [percentiles_of(point) for point in points]
    if all(99 in ladder for ladder in ladders):
        yield f"{label} p99", [ladder[99] for ladder in ladders]


def ratio(points: tuple[Point, ...], times: list[float], is_median: bool) -> str:
    best = times.index(min(times[1:]), 1)
    text = f"{times[best] / times[0]:.2f}×"
    rounds = zip(points[0]["rounds_ns"], points[best]["rounds_ns"], strict=True)
    ratios = [theirs / ours for ours, theirs in rounds]
    if is_median and len(ratios) > 1:
        text += f" ({min(ratios):.2f}–{max(ratios):.2f})"
    return text


def markdown(results: Results, ours: str, yardsticks: Collection[str] = ()) -> str:
    """Yardsticks get a column, perhaps with gaps, and no part in the ratio or the bold figures."""
    series, machine, method = results["series"], results["machine"], results["method"]
    names = [entry["library"] for entry in series]
    rivals = [at for at, name in enumerate(names) if name not in yardsticks]
    has_ratio = len(rivals) > 1 and names[0] == ours
    heading = [series[0]["transport"], *names, *["ratio to the best peer"] * has_ratio]
    rows = [heading, ["---", *["---:"] * (len(heading) - 1)]]
    found = [{(each["case"], each["size"]): each for each in entry["points"]} for entry in series]
    for key in dict.fromkeys(key for points in found for key in points):
        present = [at for at, points in enumerate(found) if key in points]
        points = tuple(found[at][key] for at in present)
        unit = CASES[points[0]["case"]].unit
        for index, (label, taken) in enumerate(timings(points)):
            times = dict(zip(present, taken, strict=True))
            row = [f"{label}, {unit.name}"]
            contest = [times[at] for at in rivals]
            for at in range(len(series)):
                if (ns := times.get(at)) is None:
                    row.append("")
                    continue
                figure = number(unit.figure(points[0]["size"], ns))
                is_best = at in rivals and len(contest) > 1 and ns == min(contest)
                row.append(f"**{figure}**" if is_best else figure)
            if has_ratio:
                row.append(ratio(tuple(found[at][key] for at in rivals), contest, index == 0))
            rows.append(row)

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for label, *cells in rows:
        padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        lines.append(f"| {' | '.join([label.ljust(widths[0]), *padded])} |")
    lines.append("")
    if has_ratio:
        lines.append(f"- Above 1×, {ours} is faster. Brackets hold the range over single rounds.")
    lines += [
        f"- Command: `{results['command']}`",
        f"- Method: medians; rounds: {method['rounds']}, interleaved; batches in each: "
        f"{method['batches']}, of at least {method['batch_us'] / 1000:g} ms",
        f"- Machine: {machine['cpu']}, {machine['cpu_count']} CPUs, Linux {machine['kernel']}; "
        f"pinned to CPUs {' and '.join(map(str, machine['pinned_to']))}",
        *(f"- {entry['library']}: {entry['version']}" for entry in series if entry["version"]),
    ]
    return "\n".join(lines)
