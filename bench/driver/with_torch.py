"""driver.py for the backends of torch.distributed. It forks its second rank."""

import functools
import importlib
import os
import sys
from typing import Any

import driver
import torch
import torch.distributed as dist


def as_tensor(data: Any) -> Any:
    return torch.frombuffer(bytearray(data) if isinstance(data, bytes) else data, dtype=torch.uint8)


class Torch(driver.Link):
    def __init__(self) -> None:
        backend, store = sys.argv[1], f"file:///dev/shm/torch-{os.getpid()}"
        if backend == "spinwire":
            importlib.import_module("spinwire.torch")
        self.rank = 0 if os.fork() else 1
        dist.init_process_group(backend, store, rank=self.rank, world_size=2)
        self.send = lambda data: dist.send(as_tensor(data), 1 - self.rank)
        self.receive = lambda buffer: dist.recv(as_tensor(buffer), 1 - self.rank)

    def close(self) -> str:
        endpoint = getattr(dist.group.WORLD, "endpoint", None)
        transport = endpoint.explain(1 - self.rank).transport if endpoint else "tcp"
        dist.barrier()
        dist.destroy_process_group()
        super().close()
        return str(transport)


def latency(link: driver.Link, outgoing: Any, incoming: Any, repeats: int) -> int:
    calls = [(dist.send, as_tensor(outgoing)), (dist.recv, as_tensor(incoming))]
    for call, tensor in calls[:: -1 if link.rank else 1] * repeats:
        call(tensor, 1 - link.rank)
    return 2 * repeats


@functools.cache
def summand(size: int) -> Any:
    """Zeros, which a sum in place leaves as they are, after a first sum that is checked."""
    tensor = torch.arange(size // 4).float() * (dist.get_rank() + 1)
    dist.all_reduce(tensor)
    if not torch.equal(tensor, torch.arange(size // 4).float() * 3):
        sys.exit(f"driver: an allreduce of {size} bytes gave a wrong result")
    return tensor.zero_()


def allreduce(link: driver.Link, outgoing: Any, incoming: Any, repeats: int) -> int:
    tensor = summand(len(outgoing))
    for _ in range(repeats):
        dist.all_reduce(tensor)
    return repeats


@functools.cache
def transformer(width: int) -> tuple[Any, Any, Any]:
    layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.TransformerEncoder(layer, 4))
    return model, torch.optim.SGD(model.parameters(), 1e-3), torch.randn(4, 16, width)


def ddp_step(link: driver.Link, outgoing: Any, incoming: Any, repeats: int) -> int:
    model, optimizer, batch = transformer(len(outgoing))
    for _ in range(repeats):
        optimizer.zero_grad()
        (model(batch) - batch).square().mean().backward()
        optimizer.step()
    return repeats


if __name__ == "__main__":
    driver.CASES = {"latency": latency, "allreduce": allreduce, "ddp-step": ddp_step}
    driver.LIBRARIES = {"spinwire": Torch, "gloo": Torch}
    driver.main()
