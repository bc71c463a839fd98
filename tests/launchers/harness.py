"""Starting jobs and judging them. All of it runs in host0 of tests/hosts."""

import contextlib
import itertools
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

WORK = Path(os.environ["SPINWIRE_TEST_WORK"])
MEMBER = [str(WORK / "program")]
COMMAND = str(WORK / "spinwire")
SCRIPT = [os.environ["SPINWIRE_TEST_PYTHON"], str(Path(__file__).with_name("member.py"))]
PATIENCE = 150
KEY = "6f1c0de2a95b47d38c7e"
# What carries each rank's messages to the next, with two ranks on each of two nodes.
TWO_NODES = ["shm", "tcp", "shm", "tcp"]
PORTS = itertools.count(8000)


def example(phrase):
    """The block of code in the manual that has this phrase."""
    blocks = (Path(__file__).parents[2] / "docs/launchers.md").read_text().split("```")[1::2]
    return next(block for block in blocks if phrase in block).partition("\n")[2]


def on_host(number):
    return ["nsenter", f"--net=/run/netns/host{number}"]


def start(command, **variables):
    inherited = {name: os.environ[name] for name in ("PATH", "HOME")}
    return subprocess.Popen(
        command,
        env=inherited | {name: str(value) for name, value in variables.items()},
        cwd=WORK,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Its status, output and errors."""
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    return process.returncode, output, errors


def assert_ring(processes, size, transports=None):
    """They form one job, and end cleanly. `transports` carry each rank's messages to the next."""
    ends = [finish(process) for process in processes]
    assert all(status == 0 for status, _, _ in ends), ends
    lines = [line for _, output, _ in ends for line in output.splitlines()]
    reports = sorted(map(json.loads, lines), key=lambda report: report["rank"])
    assert [(it["rank"], it["size"]) for it in reports] == [(n, size) for n in range(size)], ends
    transports = transports or ["shm" if size > 1 else "self"] * size
    assert [report["next"] for report in reports] == transports, ends
    if "tcp" not in transports:
        assert not any(errors for _, _, errors in ends), ends
    listens = "nowhere" if size == 1 else "outside" if "tcp" in transports else "loopback"
    for report in reports:
        assert report.get("listens", listens) == listens, ends
        # The launcher's; the links that init makes, or the calls that watch for deaths; and those
        # of the ring's first messages.
        own = size if size <= (64 if listens == "loopback" else 16) else 4
        assert report.get("connections", 0) <= 1 + own + 2, ends
    return reports


def by_hand(rank, size, command=MEMBER, **variables):
    return start(command, SPINWIRE_RANK=rank, SPINWIRE_SIZE=size, **variables)


def at_root(rank, size, place, command=MEMBER, **variables):
    meeting = {"HOME": "/dev/null", "SPINWIRE_RENDEZVOUS": place, "SPINWIRE_KEY": KEY}
    return by_hand(rank, size, command, **meeting | variables)


def free_port():
    """No other check uses it."""
    return next(PORTS)


def named(module, *checks):
    return {f"{module}::{check.__name__}": check for check in checks}


def assert_fails(process, *phrases):
    _, output, errors = end = finish(process)
    assert process.returncode != 0 and "{" not in output and all(it in errors for it in phrases), (
        end
    )


def await_true(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


@contextlib.contextmanager
def fresh_home():
    """A home directory, in which the job must leave no file."""
    home = Path(tempfile.mkdtemp(dir=WORK))
    yield home
    assert [path.name for path in home.rglob("*")] in ([], [".spinwire"]), list(home.rglob("*"))
