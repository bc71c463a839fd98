"""Groups and collectives. The ranks are threads of this process."""

import array
import asyncio
import gc
import os
import signal
import threading
import weakref

import numpy as np
import pytest
import spinwire
from spinwire.aio import AsyncEndpoint

SIZE = 3
NUMBERS = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]
NUMBERS += ["q", "f2", "f4", "f8", "c8", "c16"]


@pytest.fixture(params=["shm", "tcp"])
def job(request, threads):
    """Runs a function of the endpoint on each rank, and gives the results. Rank 0 is here."""
    meeting, pieces = threading.Barrier(SIZE), [b""] * SIZE

    def join(rank):
        def all_gather(own):
            pieces[rank] = own
            meeting.wait()
            found = list(pieces)
            meeting.wait()
            return found

        settings = {"transports": request.param, "interface": "lo", "close_timeout": 2}
        return spinwire.from_all_gather(rank, SIZE, all_gather, **settings)

    endpoints = list(threads.map(join, range(SIZE)))

    def run(function):
        others = [threads.submit(function, ep) for ep in endpoints[1:]]
        return [function(endpoints[0]), *(other.result() for other in others)]

    yield run
    list(threads.map(spinwire.Endpoint.abort, endpoints))


def data(rank, shape=(6, 2), dtype="f8"):
    return (np.arange(np.prod(shape)).reshape(shape) % 3 + rank + 1).astype(dtype)


def stack(shape=(6, 2), dtype="f8"):
    return np.stack([data(rank, shape, dtype) for rank in range(SIZE)])


def same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def cases(rank, shape):
    """The name of each collective, its options, and its result for `data`."""
    every, counts, rows = stack(shape), [1, 0, shape[0] - 1], shape[0] // SIZE
    own, uneven = slice(rank * rows, (rank + 1) * rows), [slice(1), slice(0), slice(1, None)][rank]
    return [
        ("allreduce", {}, every.sum(0)),
        ("reduce", {"op": "max", "root": 1}, every.max(0) if rank == 1 else None),
        ("scan", {"op": "prod"}, every[: rank + 1].prod(0)),
        ("reduce_scatter", {}, every.sum(0)[own]),
        ("reduce_scatter", {"counts": counts}, every.sum(0)[uneven]),
        ("gather", {"root": 2}, every if rank == 2 else None),
        ("allgather", {}, every),
        ("scatter", {"root": 1}, every[1, own]),
        ("scatter", {"root": 2, "counts": counts}, every[2, uneven]),
        ("alltoall", {}, np.concatenate(every[:, own])),
        (
            "alltoall",
            {"counts": counts, "recv_counts": [counts[rank]] * SIZE},
            np.concatenate(every[:, uneven]),
        ),
    ]


VIEWS = [
    lambda shape: np.empty(shape),
    lambda shape: np.empty(shape[::-1]).T,
    lambda shape: np.empty((*shape, 2))[::-1, ..., 1],
]


@pytest.mark.parametrize("shape", [(6, 2), (30_000, 3)])
def test_every_collective_in_every_form_and_layout(job, shape):
    def member(ep):
        world, tasks = ep.world, AsyncEndpoint(ep).world
        forms = [
            lambda name, *a, **k: getattr(world, name)(*a, **k),
            lambda name, *a, **k: getattr(world, "i" + name)(*a, **k).result(),
            lambda name, *a, **k: asyncio.run(getattr(tasks, name)(*a, **k)),
        ]
        for turn, form in enumerate(forms):
            assert form("barrier") is None
            for index, view in enumerate(VIEWS):
                given = view(shape)
                given[...] = data(ep.rank, shape)
                for name, options, expected in cases(ep.rank, shape):
                    same(form(name, given, **options), expected)
                    layout = VIEWS[(index + turn) % len(VIEWS)]
                    out = None if expected is None else layout(expected.shape)
                    assert form(name, given, out, **options) is out
                    same(out, expected)
                same(given, data(ep.rank, shape))
                assert form("broadcast", given, 1) is given
                same(given, data(1, shape))

    job(member)


def test_varying_gathers_and_roots_that_alone_have_the_array(job):
    def member(ep):
        world, counts = ep.world, np.array([2, 0, 3])
        joined = np.concatenate([data(rank, (counts[rank], 2)) for rank in range(SIZE)])
        own = data(ep.rank, (counts[ep.rank], 2))
        same(world.allgather(own, counts=counts), joined)
        only_at_root = counts if ep.rank == 0 else []
        whole = world.gather(own, counts=only_at_root)
        same(whole, joined if ep.rank == 0 else None)
        same(world.scatter(whole, np.empty_like(own), counts=only_at_root), own)

    job(member)


def test_types_and_operations(job):
    references = {"SUM": np.add, "product": np.multiply, "min": np.minimum, "Max": np.maximum}
    references |= {"band": np.bitwise_and, "|": np.bitwise_or, "xor": np.bitwise_xor}

    def member(ep):
        for dtype in map(np.dtype, NUMBERS):
            given, every = data(ep.rank, dtype=dtype), stack(dtype=dtype)
            for op, reference in list(references.items())[: {"c": 2, "f": 4}.get(dtype.kind)]:
                # Each rank has another way to tell its type.
                own = [given, given.T.copy().T, memoryview(given)][ep.rank]
                found = ep.world.allreduce(own, np.empty_like(given), op)
                same(found, reference.reduce(every, dtype=dtype))
            same(ep.world.allreduce(given, op="mean"), data(1, dtype=dtype))
        truths = np.arange(4) > ep.rank
        for op in ("all", "and", "min", "prod"):
            same(ep.world.allreduce(truths, op=op), np.arange(4) > 2)
        for op in ("any", "or", "max"):
            same(ep.world.allreduce(truths, op=op), np.arange(4) > 0)
        for dtype in ("i1,f8", "U3", "M8[s]", "g"):
            same(ep.world.allgather(data(ep.rank, dtype=dtype)), stack(dtype=dtype))
        unaligned = np.frombuffer(bytearray(801), offset=1)
        unaligned[:] = ep.rank
        same(ep.world.allreduce(unaligned, unaligned), np.full(100, 3.0))

    job(member)


def test_scalars(job):
    def member(ep):
        world, rank = ep.world, ep.rank
        for found, expected in [
            (world.allreduce(rank), 3),
            (world.allreduce(rank / 2, op="max"), 1.0),
            (world.allreduce(rank * 1j), 3j),
            (world.allreduce(rank > 0), 2),
            (world.allreduce(rank > 0, op="all"), False),
            (world.allreduce(rank**2, op="avg"), 5 / 3),
            (world.allreduce(np.float32(rank)), np.float32(3)),
            (world.iallreduce(np.float64(rank)).result(), np.float64(3)),
            (world.scan(rank + 1), [1, 3, 6][rank]),
            (world.reduce(rank), 3 if rank == 0 else None),
            (world.broadcast(rank + 0.5, root=2), 2.5),
            (world.broadcast(np.int8(rank), root=1), np.int8(1)),
            (world.allgather(rank), [0, 1, 2]),
        ]:
            assert (found, type(found)) == (expected, type(expected))
        same(world.allgather(np.int16(rank)), np.arange(3, dtype="i2"))
        same(world.allreduce(np.array(1.0)), np.array(3.0))

    job(member)


def test_inputs_that_overlap_outputs(job):
    count = 60_000

    def member(ep):
        world, every = ep.world, stack((count,))
        for given, out in [
            (np.s_[:count], np.s_[:count]),
            (np.s_[:count], np.s_[1 : count + 1]),
            (np.s_[1 : count + 1], np.s_[:count]),
            (np.s_[:count], np.s_[count - 1 :: -1]),
            (np.s_[::2], np.s_[1::2]),
            (np.s_[::2], np.s_[:count]),
            (np.s_[::2], np.s_[::-2]),
            (np.s_[::2], np.s_[-2::-2]),
        ]:
            room = np.zeros(2 * count)
            room[given] = every[ep.rank]
            same(world.allreduce(room[given], room[out]), every.sum(0))
        for place in (ep.rank, 0):
            rows = np.zeros_like(every)
            rows[place] = every[ep.rank]
            same(world.allgather(rows[place], rows), every)
        blocks = every[ep.rank].reshape(SIZE, -1).copy()
        same(world.reduce_scatter(blocks, blocks[ep.rank]), every.sum(0).reshape(SIZE, -1)[ep.rank])
        blocks = every[ep.rank].reshape(SIZE, -1).copy()
        same(world.alltoall(blocks, blocks), every.reshape(SIZE, SIZE, -1)[:, ep.rank])

    job(member)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda w: w.allreduce(np.ones(2), op="median"), "one of sum, prod"),
        (lambda w: w.allreduce(np.ones(2), np.ones(2), "xor"), "not defined for float64"),
        (lambda w: w.allreduce(np.ones(2, int), np.ones(2, int), "any"), "takes bools"),
        (lambda w: w.allreduce(np.ones(2, bool)), "count them as integers"),
        (lambda w: w.allreduce(np.ones(2, "i4,f4")), "convert the array"),
        (lambda w: w.allreduce(np.ones(2, "g")), "convert the array"),
        (lambda w: w.broadcast(np.ones(2, np.dtype("f8").newbyteorder())), "newbyteorder"),
        (lambda w: w.allgather(np.ones(2, object)), "Python objects"),
        (lambda w: w.allreduce(np.ones(2), np.ones(2, "i8")), "float64, and `out` has int64"),
        (lambda w: w.allgather(np.ones(2, "m8[s]"), np.ones(2, "m8[ms]")), "the same type"),
        (lambda w: w.allreduce(np.ones(2), np.ones(3)), "must have 16"),
        (lambda w: w.allreduce(np.ones(2), np.frombuffer(bytes(16))), "read-only"),
        (lambda w: w.allreduce(2**63), "int64"),
        (lambda w: w.allreduce(None), "needs an array"),
        (lambda w: w.broadcast(np.ones(2), -1), "the root is -1"),
        (lambda w: w.scatter(1.0), "scalar"),
        (lambda w: w.scatter(np.ones((2, 2)), counts=[4]), "add up to 4"),
        (lambda w: w.allgather(np.ones(2), counts=[-2]), "0 or more"),
        (lambda w: w.alltoall(np.ones(2), counts=[2]), "recv_counts"),
        (lambda w: w.split(-1), "pass None"),
        (lambda w: w.send(b"", 1), "no rank 1"),
    ],
)
def test_refusals(ep, call, words):
    with pytest.raises(spinwire.ArgumentError, match=words):
        call(ep.world)
    assert ep.world.allreduce(2) == 2


def test_members_that_disagree(job):
    def member(ep):
        world, is_odd = ep.world, ep.rank == 1
        for call, words in [
            (lambda: world.broadcast(np.ones(2, "i8" if is_odd else "f8")), "int64"),
            (lambda: world.allgather(np.ones(4, "u1" if is_odd else "i1")[::2]), "uint8"),
            (lambda: world.iallreduce(np.ones(2 + is_odd)).wait(), "length"),
            (lambda: world.allreduce(1, op="min" if is_odd else "max"), "operation"),
        ]:
            with pytest.raises(spinwire.MismatchError, match=words) as raised:
                call()
            assert raised.value.kind == "mismatch"
        # Plain bytes have no type.
        return bytes(world.broadcast(bytearray(8) if ep.rank else np.ones(1)))

    assert job(member) == [np.ones(1).tobytes()] * SIZE


def test_making_groups_and_their_messages(job):
    def member(ep):
        assert ep.world is ep.world and ep.world.members == (0, 1, 2)
        pair = ep.world.split(None if ep.rank == 1 else 7, key=-ep.rank)
        if ep.rank == 1:
            return pair
        with pair, ep.world.subgroup([0, 2]) as twin:
            assert (pair.members, pair.rank, twin.rank) == ((2, 0), ep.rank == 0, ep.rank == 2)
            assert pair.allgather(ep.rank) == [2, 0] and "group of 2" in pair.explain()
            other, grid = 1 - pair.rank, np.zeros((3, 2))
            ep.send(b"job", 2 - ep.rank, 5)
            twin.send(b"twin", 1 - twin.rank, 5)
            for length in (4, 100_000):
                sent = pair.isend(bytes(length), other, 5)
                assert pair.probe() == spinwire.Status(other, 5, length)
                got = pair.recv(tag=4, ignore=1)
                assert (got.source, got.tag, got.data) == (other, 5, bytes(length))
                assert type(got.data) is bytes and sent.wait()
            assert (twin.recv().data, ep.recv().data) == (b"twin", b"job")
            request = pair.irecv(grid[:, 0], other, 1)
            pair.send(np.ones(3), other, 1)
            assert request.result() == spinwire.Status(other, 1, 24)
            assert pair.sendrecv(grid[:, 0], other, grid[:, 1], other).source == other
            pair.send(b"ab", other, 9)
            assert pair.recv_into(bytearray(2)) == spinwire.Status(other, 9, 2)
            same(grid, np.ones((3, 2)))
        for call in (pair.barrier, pair.recv, pair.shrink):
            with pytest.raises(spinwire.ClosedError, match="group"):
                call()
        return ep.rank

    assert job(member) == [0, None, 2]


def test_objects(job):
    def member(ep):
        world, own = ep.world, {"rank": ep.rank, "field": data(ep.rank, (1 + 500 * ep.rank,))}
        every = world.allgather_object(own)
        for rank, found in enumerate(every):
            assert found["rank"] == rank and found["field"].flags.writeable
            assert found["field"].flags.aligned
            same(found["field"], data(rank, (1 + 500 * rank,)))
        assert world.gather_object(ep.rank * "a", 1) == (["", "a", "aa"] if ep.rank == 1 else None)
        assert world.broadcast_object(own, 2)["rank"] == 2
        assert world.scatter_object(None if ep.rank else [None, 1, "b"]) == [None, 1, "b"][ep.rank]

        with pytest.raises(spinwire.MismatchError if ep.rank != 1 else TypeError, match="1|lock"):
            world.allgather_object(threading.Lock() if ep.rank == 1 else 0)
        with pytest.raises(spinwire.MismatchError if ep.rank else spinwire.ArgumentError):
            world.scatter_object([1, 2])
        return world.broadcast_object(ep.rank)

    assert job(member) == [0] * SIZE


def test_tasks(job):
    async def member(ep):
        world, right, left = ep.world, (ep.world.rank + 1) % SIZE, (ep.world.rank - 1) % SIZE
        many = await asyncio.gather(*(world.allreduce(step) for step in range(2000)))
        assert many == list(range(0, 2000 * SIZE, SIZE))
        assert await world.allgather_object(str(world.rank)) == ["0", "1", "2"]
        assert await world.scatter_object("abc") == "abc"[world.rank]
        assert await world.broadcast_object(world.rank, 1) == 1
        assert await world.gather_object(0) == (None if world.rank else [0] * SIZE)
        assert await world.split(None) is None
        async with await world.split(0, -world.rank) as mirror:
            assert (await mirror.subgroup(range(SIZE))).group.members == (2, 1, 0)
        for tag in (1, 2):
            await world.send(b"hi", right, tag)
        assert (await world.probe()).source == left and (await world.recv(tag=2)).data == b"hi"
        assert (await world.recv_into(bytearray(2))).tag == 1
        assert (await world.sendrecv(b"x", right, bytearray(1), left)).source == left
        if world.rank == 0:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(world.barrier(), 0.01)
        await ep.barrier()
        with pytest.raises(spinwire.BrokenError, match="rank 0 has given up"):
            while True:
                await world.barrier()
        return await (await world.shrink()).allreduce(1)

    assert job(lambda ep: asyncio.run(member(AsyncEndpoint(ep)))) == [SIZE] * SIZE


def test_a_dropped_request_goes_on_and_keeps_its_arrays(job):
    has_started = threading.Event()

    def member(ep):
        given, out = np.ones(100_000), np.zeros(100_000)
        alive = weakref.ref(given)
        assert ep.rank == 0 or has_started.wait(60)
        request = ep.world.iallreduce(given, out)
        if ep.rank == 0:
            assert request.test() is None and not request.cancel()
        del given, request
        gc.collect()
        assert ep.rank or alive() is not None
        has_started.set()
        ep.world.barrier()
        ep.progress()
        assert alive() is None and (out == SIZE).all()

    job(member)


@pytest.mark.parametrize("cause", ["timeout", "signal", "loss"])
def test_breaking_and_shrinking(job, cause):
    has_failed = threading.Event()

    def member(ep):
        world = ep.world
        world.barrier()
        if cause == "loss":
            if ep.rank == 2:
                return ep.abort()
            with pytest.raises(spinwire.PeerLostError) as raised:
                world.allreduce(1.0)
            assert raised.value.rank == 2
        elif ep.rank > 0:
            assert has_failed.wait(60)
            with pytest.raises(spinwire.BrokenError, match="rank 0"):
                while True:
                    world.ibarrier().wait()
        elif cause == "timeout":
            with pytest.raises(spinwire.TimeoutError, match="ranks 1 and 2 have not come"):
                world.barrier(timeout=0.01)
        else:
            # The timer's thread needs the GIL.
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
                world.barrier()
        has_failed.set()
        return world.shrink().allgather(ep.rank)

    assert job(member)[:2] == [[0, 1] if cause == "loss" else [0, 1, 2]] * 2


def test_buffers_that_are_not_numpys(ep):
    assert ep.world.allreduce(array.array("d", [1, 2])) == array.array("d", [1, 2])
    assert ep.world.allgather(b"ab") == bytearray(b"ab")
    assert ep.world.allgather(memoryview(bytes(8)).cast("i")).tolist() == [[0, 0]]


def test_without_numpy_and_after_a_fork(python):
    code = """if True:
        import array, os, sys, spinwire
        with spinwire.init() as ep:
            world = ep.world
            assert world.allreduce(1.5) == 3 and world.allgather_object("a") == ["a", "a"]
            assert world.allreduce(array.array("i", [1, 2])).tolist() == [2, 4]
            assert "numpy" not in sys.modules
            pair = world.split(0)
            if os.fork() == 0:
                try:
                    pair.barrier()
                except spinwire.ClosedError:
                    del pair
                    os._exit(0)
                os._exit(1)
            assert os.wait()[1] == 0
            print(pair.allreduce(1), end="")
    """
    assert python("-W", "ignore", "-c", code, ranks=2) == "22"
