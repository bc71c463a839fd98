"""The command line, and the order of the runs."""

import argparse
import shlex
import sys
from pathlib import Path

from . import ComparisonError, machine, report
from .cases import CASES, Measurement, parse_measurements
from .results import FORMAT_VERSION, Method, Point, Results, Series, median_of_rounds, save
from .runner import Runner
from .stacks import OUTPUT, Stacks
from .suites import SUITES, Contender, Suite


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=VALUE")
    return name, value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/compare",
        description="Runs one program against spinwire and its peers, in turns, and prints the "
        "ratios. It needs two quiet cores, cargo, cc, micromamba, iproute2 and user namespaces.",
    )
    add = parser.add_argument
    add("--suite", type=str.lower, choices=SUITES, default="shm", help="default: %(default)s")
    what = parser.add_mutually_exclusive_group()
    what.add_argument(
        "--case",
        nargs="+",
        action="extend",
        metavar="CASE[:SIZE,...]",
        help=f"such as latency:8,4k; without sizes, all of them. Cases: {', '.join(CASES)}",
    )
    what.add_argument("--sweep", action="store_true", help="every size, from 0 B to 64 MiB")
    libraries = "; ".join(
        f"{name}: {', '.join(contender.key for contender in suite.contenders)}"
        for name, suite in SUITES.items()
    )
    add("--library", nargs="+", action="extend", metavar="NAME", help=f"only these ({libraries})")
    add("--rounds", type=positive, default=5, help="default: %(default)s")
    add("--batches", type=positive, default=9, help="in a round; default: %(default)s")
    add("--batch-us", type=positive, default=8000, help="least time of one; default: %(default)s")
    add("--cpus", type=int, nargs=2, metavar="CPU", help="default: the first two cores")
    add(
        "--cores",
        type=str.lower,
        choices=("near", "far"),
        help="for a host that moves virtual CPUs about: time only while a cache line takes under, "
        "or over, 100 ns between the two",
    )
    add(
        "--set",
        type=setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a variable for every run; yours are not passed on",
    )
    add("--profile", default="release", help="cargo's profile; default: %(default)s")
    add("--json", type=Path, metavar="FILE", help="default: target/compare/SUITE.json")
    return parser.parse_args()


def choose(suite: Suite, wanted: list[str] | None) -> list[Contender]:
    known = [contender.key for contender in suite.contenders]
    keys = " ".join(wanted or known).lower().replace(",", " ").split()
    for key in keys or [""]:
        if key not in known:
            raise ComparisonError(f"no library is called '{key}'; choose from {', '.join(known)}")
    return [contender for contender in suite.contenders if contender.key in keys]


def run_rounds(
    runners: list[Runner], measurements: list[Measurement], method: Method
) -> list[list[Point]]:
    """Each runner's medians. Every round starts with another, so that drift favours none."""
    taken: list[list[list[Point]]] = [[] for _ in runners]
    for number in range(method["rounds"]):
        print(f"Round {number + 1} of {method['rounds']}", file=sys.stderr)
        for turn in range(number, number + len(runners)):
            index = turn % len(runners)
            points = runners[index].measure(measurements, method["batches"], method["batch_us"])
            taken[index].append(points)
    return [[median_of_rounds(same) for same in zip(*rounds, strict=True)] for rounds in taken]


def compare(arguments: argparse.Namespace) -> None:
    suite = SUITES[arguments.suite]
    contenders = choose(suite, arguments.library)
    specs = list(suite.sweep) if arguments.sweep else arguments.case or suite.headline
    measurements = parse_measurements(specs)
    contenders = [each for each in contenders if any(map(each.can_run, measurements))]
    if not contenders:
        raise ComparisonError("the chosen libraries have none of these cases")
    cpus = machine.choose_cpus(arguments.cpus)
    path = arguments.json or OUTPUT / f"{arguments.suite}.json"
    path.parent.mkdir(parents=True, exist_ok=True)

    stacks = Stacks(arguments.profile)
    settings = dict(arguments.set) | ({"DRIVER_CORES": arguments.cores} if arguments.cores else {})
    runners = [Runner(each, each.stack(stacks), cpus, settings) for each in contenders]
    print("Checking each library's transport", file=sys.stderr)
    for runner in runners:
        runner.check_transport(suite)

    method = Method(rounds=arguments.rounds, batches=arguments.batches, batch_us=arguments.batch_us)
    series = [
        Series(
            library=runner.contender.name,
            version=", ".join(
                f"{name} {runner.stack.versions[name]}" for name in runner.contender.packages
            ),
            transport=suite.transport,
            points=points,
        )
        for runner, points in zip(runners, run_rounds(runners, measurements, method), strict=True)
    ]
    results = Results(
        format_version=FORMAT_VERSION,
        command=shlex.join(["bench/compare", *sys.argv[1:]]),
        machine=machine.describe(cpus),
        method=method,
        series=series,
    )
    yardsticks = [each.name for each in contenders if each.is_yardstick]
    print(report.markdown(results, suite.contenders[0].name, yardsticks))
    save(results, path)
    print(f"\nSaved. To draw it: spinwire-bench --from {path} --plot DIR", file=sys.stderr)


def main() -> int:
    try:
        compare(parse_arguments())
    except (ComparisonError, OSError) as error:
        print(f"bench/compare: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
