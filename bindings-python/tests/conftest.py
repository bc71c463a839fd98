import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
import spinwire


class Pair(NamedTuple):
    a: spinwire.Endpoint
    b: spinwire.Endpoint
    to_b: int
    to_a: int


@pytest.fixture
def ep():
    with spinwire.standalone(close_timeout=0.1) as endpoint:
        yield endpoint


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(16)
    yield pool
    # Closing the endpoints frees any thread that a failed test has left waiting.
    pool.shutdown(wait=False)


PATHS = {
    "shm": {"transports": "shm"},
    "shm-streamed": {"transports": "shm", "single_copy": "never"},
    "tcp": {"transports": "tcp", "interface": "lo"},
}


@pytest.fixture(params=PATHS)
def pair(request, threads):
    """Two endpoints, linked by each path in turn."""
    settings = PATHS[request.param] | {"close_timeout": 2}
    with spinwire.standalone(**settings) as a, spinwire.standalone(**settings) as b:
        event = threads.submit(b.peer_event, 60)
        to_b = a.connect(b.address(), 60)
        assert a.explain(to_b).transport == settings["transports"]
        to_a = event.result().rank
        # Until `a` has taken its first credit, its isend leaves only during a later call.
        a.send(b"", to_b)
        b.recv()
        yield Pair(a, b, to_b, to_a)


@pytest.fixture
def root():
    return Path(__file__).resolve().parents[2]


@pytest.fixture
def python(tmp_path):
    """Runs Python outside the checkout, alone or as a job, and gives what it printed."""

    def run(*arguments, ranks=None):
        launcher = [Path(sys.executable).with_name("spinwire"), "run", "-n", str(ranks), "--"]
        command = [*(launcher if ranks else []), sys.executable, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
