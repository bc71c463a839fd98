"""The commands `spinwire` and `spinwire-bench`."""

import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from ._spinwire import _run_bench, _run_cli


def _become(main: Callable[[list[str]], int]) -> NoReturn:
    # Leave the signals as the native commands find them. Those ignore SIGPIPE, as Python does.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # It may return in a forked child, whose interpreter knows nothing of the fork.
    os._exit(main(sys.argv))


def cli() -> NoReturn:
    _become(_run_cli)


def bench() -> NoReturn:
    _become(_run_bench)
