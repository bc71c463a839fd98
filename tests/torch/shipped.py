"""The tests of torch.testing._internal.distributed.distributed_test that need no GPU.

PyTorch starts new processes for each. Here three forked ranks run all, each on a new process group.
"""

import contextlib
import io
import multiprocessing
import os
import re
import sys
import tempfile
import unittest
import warnings
from datetime import timedelta

SIZE, EXPECTED = 3, 97
TEMP_DIR = tempfile.mkdtemp(dir=os.environ["SCRATCH"])
os.environ |= {"BACKEND": "spinwire", "WORLD_SIZE": str(SIZE), "TEMP_DIR": TEMP_DIR}
warnings.simplefilter("ignore")

import spinwire.torch  # noqa: E402, F401
import torch.distributed as dist  # noqa: E402
from torch.testing._internal import common_distributed, common_utils  # noqa: E402

for feature in ("ddp", "subgroup", "plugin"):
    common_distributed.DistTestCases.backend_feature[feature].add("spinwire")

from torch.testing._internal.distributed import distributed_test  # noqa: E402

# PyTorch refuses the first for any backend but Gloo. The second depends on timing.
LEFT_OUT = "monitored_barrier|barrier_timeout"

CONTEXT = multiprocessing.get_context("fork")
MEETING = CONTEXT.Barrier(SIZE, timeout=100)


class Tests(distributed_test.DistributedTest._DistTestBase, common_utils.TestCase):
    world_size = SIZE

    def _barrier(self, *arguments, **options):
        # Theirs polls files ten times a second.
        MEETING.wait()


def is_for_us(name):
    """That includes those that are only for Gloo or MPI, as other backends lack the operation."""
    why = getattr(getattr(Tests, name), "__unittest_skip_why__", "gloo")
    return re.search("gloo|mpi", why, re.IGNORECASE) and not re.search(LEFT_OUT, name)


def has_run(name, rank):
    """It is false for one that needs a GPU."""
    test = Tests(name)
    test.rank, test.file_name = rank, f"{TEMP_DIR}/{name}"
    # These choose between a model for the CPU and one for a GPU by the backend's name.
    distributed_test.BACKEND = "mpi" if "accumulate_gradients_no_sync" in name else "spinwire"
    dist.init_process_group(
        "spinwire", f"file://{test.file_name}", timedelta(seconds=60), SIZE, rank
    )
    result = True
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            getattr(test, name)()
    except unittest.SkipTest:
        result = False
    except SystemExit as exit:
        assert exit.code in [skip.exit_code for skip in common_distributed.TEST_SKIPS.values()]
        result = False
    MEETING.wait()
    dist.destroy_process_group()
    return result


def member(rank, names):
    try:
        passed = sum(has_run(name, rank) for name in names)
    except BaseException:
        MEETING.abort()
        raise
    assert passed == EXPECTED, passed
    if rank == 0:
        print(f"test torch::its_own_{passed}_tests ... ok")


os.mkdir(f"{TEMP_DIR}/test_dir")
chosen = [name for name in dir(Tests) if name.startswith("test_") and is_for_us(name)]
ranks = [CONTEXT.Process(target=member, args=(rank, chosen)) for rank in range(SIZE)]
for step in (CONTEXT.Process.start, CONTEXT.Process.join):
    list(map(step, ranks))
sys.exit(any(rank.exitcode for rank in ranks))
