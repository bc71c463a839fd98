"""A backend of torch.distributed, for tensors on the CPU. Importing it registers it.

import spinwire.torch
torch.distributed.init_process_group("spinwire")
"""

import torch.distributed as dist  # type: ignore[import-not-found, unused-ignore]

from ._group import NAME, ProcessGroupSpinwire
from ._work import BackendError

__all__ = ["BackendError", "ProcessGroupSpinwire", "register"]


def register() -> None:
    """Makes the name "spinwire" known to PyTorch. It is the package's entry point there."""
    dist.Backend.register_backend(NAME, ProcessGroupSpinwire, extended_api=True, devices=["cpu"])


register()
