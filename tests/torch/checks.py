"""What the scripts here share. Importing PyTorch is slow, so each makes many checks."""

import contextlib
import os
import re
import time

import torch


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@contextlib.contextmanager
def raises(kind, words):
    try:
        yield
    except kind as error:
        assert re.search(words, str(error)), error
    else:
        raise AssertionError(f"no {kind.__name__} with {words!r}")


def run(label, *checks):
    for check in checks:
        started = time.monotonic()
        check()
        if os.environ.get("RANK", "0") == "0":
            took = time.monotonic() - started
            print(f"test torch::{label}::{check.__name__} ... ok ({took:.1f} s)", flush=True)
