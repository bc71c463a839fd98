"""Real tensors in the calls of an endpoint, in one process."""

import gc
import threading
import tracemalloc
import warnings

import spinwire
import torch
from checks import raises, run, same

warnings.simplefilter("ignore")
ep = spinwire.standalone()


def carried(sent, room):
    request = ep.irecv(room)
    ep.send(sent, 0)
    assert request.wait().nbytes == sent.nbytes
    return room


def as_object(obj):
    request = ep.isend_object(obj, 0)
    found = ep.recv_object().data
    request.wait()
    return found


def numbers(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype)


def every_dtype():
    dtypes = {it for it in vars(torch).values() if isinstance(it, torch.dtype)}
    plain = [dtype for dtype in dtypes if not str(dtype).startswith("torch.q")]
    assert len(plain) > 30
    for dtype in plain:
        for count in (0, 1, 2000):
            data = torch.randint(2, (count, 2, dtype.itemsize), dtype=torch.uint8)
            sent = data.flatten().view(dtype) if count else torch.empty(0, dtype=dtype)
            for view, expected in ((sent, data), (sent[::2], data[:, 0])):
                same(carried(view, torch.empty(expected.shape, dtype=torch.uint8)), expected)
                room = torch.empty(view.shape, dtype=dtype)
                for found in (carried(view, room), as_object(view), ep.world.allgather(view)[0]):
                    assert (found.dtype, found.shape) == (dtype, view.shape)
                    same(carried(found, torch.empty_like(expected)), expected)


def views():
    cube, waves = numbers(2, 3, 40, 5), numbers(300, 2, dtype=torch.complex64)
    return [
        cube.contiguous(memory_format=torch.channels_last),
        cube.transpose(0, 2),
        cube[1, :, ::3],
        cube[1, 2],
        cube[0, 0, 0, 0],
        cube[0, 0, 0].expand(300, 5),
        waves.conj(),
        waves.conj().imag,
        waves[:1, 0].conj().imag,
        torch._neg_view(cube),
        torch._efficientzerotensor(300),
        torch.nn.Parameter(cube),
        torch.nn.Parameter(cube) * 2,
        cube.as_subclass(Subclass),
    ]


class Subclass(torch.Tensor):
    pass


def layouts_and_lazy_views():
    for view in views():
        expected = torch.empty(view.shape, dtype=view.dtype).copy_(view.detach())
        expected = expected.as_subclass(torch.Tensor)
        same(carried(view, torch.empty_like(expected)), expected)
        same(ep.world.allreduce(view, torch.empty_like(expected)), expected)
        same(ep.world.allreduce(view).as_subclass(torch.Tensor), expected)
        found = as_object(view)
        assert (type(found), found.requires_grad) == (type(view), view.requires_grad)
        same(found.detach().as_subclass(torch.Tensor), expected)
        if view.is_conj() or view.is_neg() or view._is_zerotensor() or 0 in view.stride():
            with raises(spinwire.ArgumentError, "receive into"):
                ep.irecv(view)
            view = view.clone()
        same(carried(expected + 1, view).detach().as_subclass(torch.Tensor), expected + 1)
    assert as_object(views()[0]).is_contiguous(memory_format=torch.channels_last)


def refusals_and_their_remedies():
    dense, freed = numbers(3, 4), numbers(3, 4)
    part = freed[1]
    freed.untyped_storage().resize_(0)
    for tensor, remedy in [
        (dense.to_sparse(), "to_dense()"),
        (dense.to_sparse_csr(), "to_dense()"),
        (dense.to_mkldnn(), "to_dense()"),
        (torch.quantize_per_tensor(dense, 0.1, 0, torch.qint8), "dequantize()"),
        (torch.nested.nested_tensor([dense[0], dense[1, :2]]), "to_padded_tensor(0)"),
        (dense.to("meta"), None),
        (freed, None),
        (part, None),
    ]:
        for call in (lambda it: ep.send(it, 0), ep.irecv, ep.world.allreduce):
            with raises(spinwire.ArgumentError, f"pass tensor.{remedy[:8]}" if remedy else "pass"):
                call(tensor)
        if remedy:
            usable = eval(f"tensor.{remedy}")
            same(carried(usable, torch.empty_like(usable)), usable)
    same(as_object(dense.to_sparse()).to_dense(), dense)
    with raises(spinwire.ArgumentError, "vmap"):
        torch.vmap(lambda row: ep.send(row, 0))(dense)


def a_request_keeps_the_storage():
    room = torch.zeros(1 << 24)
    storage = torch.multiprocessing.reductions.StorageWeakRef(room.untyped_storage())
    request = ep.irecv(room)
    room.data = torch.zeros(1)
    gc.collect()
    assert not storage.expired()
    ep.send(torch.ones(1 << 24), 0)
    request.wait()
    assert storage.expired()


def objects_make_no_copy():
    state = {str(n): numbers(1 << 20).view(1024, -1).T for n in range(4)}
    state["tied"] = state["0"]
    tracemalloc.start()
    request = ep.isend_object(state, 0)
    assert tracemalloc.get_traced_memory()[1] < 1 << 20
    # What changes now arrives only if nothing was copied.
    state["3"][-1, -1] = 7
    found = ep.recv_object().data
    request.wait()
    assert 16 << 20 < tracemalloc.get_traced_memory()[1] < 17 << 20
    tracemalloc.stop()
    same(found, state)
    assert found["tied"] is found["0"]

    row, before = numbers(1000, 1000)[3], ep.counters()["bytes_sent"]
    receiver = threading.Thread(target=ep.recv_object)
    receiver.start()
    ep.send_object({"row": row}, 0)
    receiver.join()
    assert 4000 < ep.counters()["bytes_sent"] - before < 5000


run(
    "tensors",
    every_dtype,
    layouts_and_lazy_views,
    refusals_and_their_remedies,
    a_request_keeps_the_storage,
    objects_make_no_copy,
)
