"""A rank under torchrun: the backend's own promises, and training that matches Gloo's."""

import os
import threading
import time
from datetime import timedelta

import spinwire.torch
import torch
import torch.distributed as dist
import training
from checks import raises, run, same

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
RIGHT, LEFT, TOTAL = (RANK + 1) % SIZE, (RANK - 1) % SIZE, SIZE * (SIZE + 1) // 2
Op = dist.ReduceOp


def own(*shape, rank=RANK, dtype=torch.float32):
    return torch.full(shape, rank + 1, dtype=dtype)


def matches_gloo():
    found = {}
    for backend in ("gloo", "spinwire"):
        dist.init_process_group(backend)
        found[backend] = [program() for program in training.PROGRAMS]
        dist.all_reduce(tensor := own(1), group=dist.new_group(backend="spinwire"))
        assert tensor.item() == TOTAL
        dist.destroy_process_group()
    assert not any(it.name == "spinwire-torch" for it in threading.enumerate())
    # Two terms have one sum. Three depend on their order.
    margin = {"rtol": 0, "atol": 0} if SIZE == 2 else {"rtol": 1e-4, "atol": 1e-5}
    torch.testing.assert_close(found["spinwire"], found["gloo"], **margin)


def starts_again_on_the_same_store():
    dist.init_process_group("spinwire")
    world = dist.group.WORLD
    assert (world.name(), world.group_name, dist.get_backend()) == ("spinwire", "0", "spinwire")
    assert os.environ["WAY"] in world.group.explain(), world.group.explain()


def reductions():
    for dtype in (torch.bfloat16, torch.float16, torch.int64, torch.complex64):
        tensor = own(300, 2, dtype=dtype)
        dist.all_reduce(tensor[:, 1])
        same(tensor[7], torch.tensor([RANK + 1, TOTAL], dtype=dtype))
    for op, expected in [(Op.AVG, TOTAL / SIZE), (Op.MAX, SIZE), (Op.PREMUL_SUM(0.5), TOTAL / 2)]:
        dist.all_reduce(parameter := torch.nn.Parameter(own(2)), op)
        same(parameter.data, torch.full((2,), float(expected)))
    dist.all_reduce(truths := torch.tensor([RANK == 1, False, True]))
    assert truths.view(torch.uint8).tolist() == [1, 0, 1]
    dist.group.WORLD.allreduce(tensor := own(1), Op.MIN).wait()
    dist.group.WORLD.broadcast(other := own(1), 1).wait()
    assert (tensor.item(), other.item()) == (1, 2)


def lists_and_blocks():
    for is_async in (False, True):
        parts, whole = [torch.empty(rank, 2) for rank in range(SIZE)], own(SIZE, 3)
        block, exchanged = torch.empty(RANK), [torch.empty(RANK) for _ in range(SIZE)]
        # Nothing keeps the works. The barrier follows them.
        dist.all_gather(parts, own(RANK, 2), async_op=is_async)
        dist.all_gather_single(whole, whole[RANK : RANK + 1], async_op=is_async)
        dist.reduce_scatter(block, [own(rank) for rank in range(SIZE)], async_op=is_async)
        dist.all_to_all(exchanged, [own(rank) for rank in range(SIZE)], async_op=is_async)
        dist.barrier()
        same(parts, [own(rank, 2, rank=rank) for rank in range(SIZE)])
        same(whole, torch.stack([own(3, rank=rank) for rank in range(SIZE)]))
        same(block, own(RANK, rank=TOTAL - 1))
        same(exchanged, [own(RANK, rank=rank) for rank in range(SIZE)])
    room = torch.empty(2 * SIZE, 3)
    dist.all_to_all_single(room, own(2 * SIZE, 3), *([[2] * SIZE] * 2 if RANK else []))
    same(room[::2, 0], torch.arange(SIZE) + 1.0)


def messages():
    room = torch.empty(1 << 20)
    sending, receiving = (
        dist.P2POp(dist.isend, own(1 << 20), RIGHT),
        dist.P2POp(dist.irecv, room, LEFT),
    )
    for work in dist.batch_isend_irecv([sending, receiving]):
        work.wait()
    same(room, own(1 << 20, rank=LEFT))
    future = dist.irecv(room[::2], tag=3).get_future()
    dist.send(own(1 << 19), RIGHT, tag=3)
    assert future.wait()[0].shape == (1 << 19,)
    with raises(RuntimeError, "timed out"):
        dist.irecv(room, LEFT).wait(timedelta(milliseconds=10))
    dist.barrier()
    work = dist.isend(own(1), RIGHT)
    assert dist.recv(room[:1]) == LEFT and work.wait()


def things_end_while_the_program_computes():
    tensor, room, has_ended = own(1 << 20), torch.zeros(1 << 20), threading.Event()
    work = dist.all_reduce(tensor, async_op=True)
    work.get_future().then(lambda _: has_ended.set())
    assert has_ended.wait(60) and work.is_completed()
    same(work.result(), [own(1 << 20, rank=TOTAL - 1)])

    works = dist.irecv(room, LEFT), dist.isend(tensor, RIGHT)
    while not room.all():
        time.sleep(0.01)
    assert all(work.wait() for work in works)


def waiting_leaves_the_cores_alone():
    for is_async in (False, True):
        before = time.process_time()
        time.sleep(0.5 * (RANK == 0))
        if work := dist.all_reduce(own(1), async_op=is_async):
            work.get_future().wait()
        assert time.process_time() - before < 0.2


def errors():
    with raises(spinwire.torch.BackendError, "disagree.*length"):
        dist.all_reduce(own(1 + RANK))
    with raises(RuntimeError, "disagree.*type"):
        tensor = own(2, dtype=torch.int32 if RANK else torch.float32)
        dist.all_reduce(tensor, async_op=True).get_future().wait()
    for tensor, remedy in [(own(2).to_mkldnn(), "to_dense"), (own(2).to("meta"), "on the CPU")]:
        with raises(spinwire.Error, remedy):
            dist.all_reduce(tensor)
    tensor = own(1)
    if RANK == 0:
        work = dist.all_reduce(tensor, async_op=True)
        with raises(RuntimeError, "goes on"):
            work.wait(timedelta(milliseconds=10))
    dist.barrier(dist.new_group())
    assert (work if RANK == 0 else dist.all_reduce(tensor, async_op=True)).wait()
    assert tensor.item() == TOTAL
    for is_async in (False, True):
        group = dist.new_group()
        group.set_timeout(timedelta(milliseconds=50))
        if RANK == 0:
            with raises(dist.DistBackendError, "timed out.* not come"):
                dist.all_reduce(own(1), group=group, async_op=is_async).wait()
        dist.barrier()
        dist.destroy_process_group(group)


def a_group_with_its_own_settings():
    ranks = [SIZE - 1, 0]
    group = dist.new_group(ranks, pg_options={"transports": "tcp"}, sort_ranks=False)
    if RANK in ranks:
        dist.all_gather_object(found := [None, None], {"own": own(2000)}, group)
        same(found, [{"own": own(2000, rank=rank)} for rank in ranks])
        assert group.endpoint.explain(1 - group.rank()).transport == "tcp"


run(
    f"{SIZE}_ranks",
    matches_gloo,
    starts_again_on_the_same_store,
    reductions,
    lists_and_blocks,
    messages,
    things_end_while_the_program_computes,
    waiting_leaves_the_cores_alone,
    errors,
    a_group_with_its_own_settings,
)
# The program ends with a collective that it has not waited for, and with its group open.
dist.all_reduce(own(1 << 20), async_op=True)
