"""What people run on a backend. Each function gives tensors that another backend must match."""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from checks import same
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel


class Net(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.layers = nn.Sequential(nn.Linear(7, 301), nn.Tanh(), nn.Linear(301, 301), nn.Tanh())
        self.norm, self.heads = nn.BatchNorm1d(7), nn.ModuleList(nn.Linear(301, 1) for _ in "ab")

    def forward(self, batch, head=0):
        return self.heads[head](self.layers(self.norm(batch))).square().mean()


def batches(workers=0):
    data = torch.randn(48, 7, generator=torch.Generator().manual_seed(dist.get_rank()))
    context = "fork" if workers else None
    return torch.utils.data.DataLoader(
        data, 8, num_workers=workers, multiprocessing_context=context
    )


def ddp():
    """With buffers, unused parameters, accumulation, several buckets and a forked loader."""
    net = Net(seed=dist.get_rank())
    model = DistributedDataParallel(net, find_unused_parameters=True, bucket_cap_mb=0.01)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for step, batch in enumerate(batches(workers=1)):
        with model.no_sync():
            model(batch[:4]).backward()
        model(batch[4:], head=int(step % 2 and dist.get_rank() == 1)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return net.state_dict()


def ddp_with_a_hook_that_waits_in_callbacks():
    model = DistributedDataParallel(Net(0).layers, bucket_cap_mb=100)
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    for batch in batches():
        model.zero_grad()
        model(batch).mean().backward()
    return [parameter.grad for parameter in model.parameters()]


def ddp_with_sparse_gradients():
    torch.manual_seed(0)
    model = DistributedDataParallel(nn.Embedding(9, 3, sparse=True))
    model(torch.tensor([dist.get_rank(), 5, 7])).square().sum().backward()
    return model.module.weight.grad.to_dense()


def sharded(seed):
    model, mesh = Net(seed), init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (model.layers[0], model.layers[2], model):
        fully_shard(module, mesh=mesh)
    return model


def whole(model):
    return {name: value.full_tensor() for name, value in model.named_parameters()}


def fsdp_and_checkpoints():
    model = sharded(seed=0)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in batches():
        model(batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    for name, save in [
        ("now", checkpoint.save),
        ("later", lambda *state, **where: checkpoint.async_save(*state, **where).result()),
    ]:
        path = f"{os.environ['SCRATCH']}/{dist.get_backend()}-{dist.get_world_size()}-{name}"
        save(model.state_dict(), checkpoint_id=path)
        checkpoint.load((loaded := sharded(seed=1)).state_dict(), checkpoint_id=path)
        same(whole(loaded), whole(model))
    return whole(model)


def dtensor():
    torch.manual_seed(dist.get_rank())
    mesh = init_device_mesh("cpu", (dist.get_world_size(), 1), mesh_dim_names=("a", "b"))["a"]
    left = distribute_tensor(torch.randn(7, 6), mesh, [Shard(1)])
    product = left @ distribute_tensor(torch.randn(6, 5), mesh, [Shard(0)])
    assert product.placements == (Partial(),)
    found = [product.redistribute(mesh, [place]) for place in (Replicate(), Shard(0))]
    return [it.to_local() + 0 for it in (*found, left.redistribute(mesh, [Shard(0)]))]


PROGRAMS = [
    ddp,
    ddp_with_a_hook_that_waits_in_callbacks,
    ddp_with_sparse_gradients,
    fsdp_and_checkpoints,
    dtensor,
]
