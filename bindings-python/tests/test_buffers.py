import array
import ctypes
import mmap
import tracemalloc
import weakref

import numpy as np
import pytest
import spinwire


class Tensor:
    """Offers only DLPack, as a tensor library does."""

    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


class OldTensor(Tensor):
    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


class ArrayLike:
    def __init__(self, values):
        self.values = values

    def __array__(self):
        return self.values


WRAPPERS = [np.asarray, memoryview, Tensor, OldTensor, ArrayLike]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_arrays_travel_without_a_copy(ep, wrap):
    sent = np.arange(1 << 20, dtype=np.float32).reshape(4, 1, -1)[1:]
    received = np.zeros_like(sent)
    tracemalloc.start()
    request = ep.irecv(wrap(received))
    ep.send(wrap(sent), 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert request.wait().nbytes == sent.nbytes > 10 * peak
    assert np.array_equal(sent, received)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(16),
        lambda: array.array("d", [0, 0]),
        lambda: (ctypes.c_int32 * 4)(),
        lambda: mmap.mmap(-1, 16),
        lambda: np.zeros(2, "datetime64[s]"),
        lambda: np.zeros((), [("One", "f8"), ("O", "i8")]),
    ],
)
def test_any_buffer_will_do(ep, make):
    buffer = make()
    ep.send(bytes(range(16)), 0)
    ep.recv_into(buffer)
    ep.send(buffer, 0)
    assert ep.recv().data == bytes(range(16))


VIEWS = [
    np.transpose,
    np.flip,
    lambda grid: grid[:, 0],
    lambda grid: grid[::-2, 1:-1],
    lambda grid: grid.reshape(2, 2, 2, 2, 2, -1).T[::2],
]


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("rows", [8, 8000])
def test_any_view_travels_in_logical_order(ep, wrap, view, rows):
    grid = np.arange(rows * 12.0).reshape(rows, 12)
    send = ep.isend(wrap(view(grid)), 0)
    assert ep.recv().data == view(grid).tobytes()
    send.wait()

    received, expected = np.zeros_like(grid), np.zeros_like(grid)
    view(expected)[...] = view(grid)
    ep.sendrecv(view(grid).copy(), 0, wrap(view(received)), 0)
    assert np.array_equal(received, expected)


def test_views_travel_without_a_copy(ep):
    grid = np.arange(1 << 18, dtype=np.int32).reshape(512, 512)
    received = np.zeros_like(grid)
    tracemalloc.start()
    request = ep.irecv(received[::-1])
    ep.send(grid.T, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert request.wait().nbytes == grid.nbytes > 10 * peak
    assert np.array_equal(received, np.rot90(grid))


def test_every_call_for_messages_takes_a_view(ep):
    grid = np.arange(12).astype("datetime64[s]").reshape(3, 4)
    receives = [
        ep.recv_into,
        lambda room: ep.irecv(room).wait(),
        lambda room: ep.claim().recv_into(room),
        lambda room: ep.claim().irecv(room).wait(),
    ]
    for send, receive in zip([ep.send, ep.try_send, ep.isend, ep.issend], receives, strict=True):
        sent, room = send(grid[:, 1], 0), np.zeros_like(grid)
        assert sent is not False
        assert receive(room[:, 2]).nbytes == 24
        assert room.astype(int).tolist() == [[0, 0, 1, 0], [0, 0, 5, 0], [0, 0, 9, 0]]
    with pytest.raises(spinwire.LimitError):
        ep.try_send(np.zeros(1 << 20)[::2], 0)


@pytest.mark.parametrize("count", [4, 100_000])
def test_a_receive_into_a_view_puts_its_message_back(ep, count):
    values = np.arange(count)
    send, receive = ep.isend(values, 0), ep.irecv(np.zeros(2 * count, int)[::-2])
    for _ in range(100):
        ep.progress()
    receive.cancel()
    del receive
    assert ep.recv(timeout=60).data == values.tobytes()
    send.wait()


def test_a_broadcast_array_is_only_sent(ep):
    repeated = np.lib.stride_tricks.as_strided(np.arange(2, dtype=np.uint8), (3, 2), (0, 1))
    ep.send(repeated, 0)
    with pytest.raises(spinwire.ArgumentError, match="broadcast"):
        ep.recv_into(repeated)
    assert ep.recv().data == b"\0\1" * 3


def test_only_messages_take_views(ep):
    column = np.zeros((3, 4))[:, 0]
    window = ep.window_allocate(64)
    remote = ep.attach(0, window.key)
    for call in (ep.register, ep.expose, remote.put, remote.get):
        with pytest.raises(spinwire.ArgumentError, match="not C-contiguous"):
            call(column)


@pytest.mark.parametrize("wrap", [np.asarray, memoryview])
def test_a_view_of_pointers_is_refused(ep, wrap):
    with pytest.raises(spinwire.ArgumentError, match="send_object"):
        ep.send(wrap(np.zeros(4, "O")[::2]), 0)


@pytest.mark.parametrize("wrap", [bytes, np.asarray, memoryview, Tensor, ArrayLike])
def test_what_is_read_only_is_sent_and_never_received_into(ep, wrap):
    data = wrap(np.frombuffer(b"abcd", np.uint8))
    ep.send(data, 0)
    claim = ep.claim()
    for call in (ep.recv_into, ep.irecv, claim.recv_into, claim.irecv):
        with pytest.raises(spinwire.ArgumentError, match="read-only"):
            call(data)
    assert claim.recv().data == b"abcd"


@pytest.mark.parametrize("dtype", ["O", "i1,O", "M8[s],O", "T"])
def test_pointers_are_refused(ep, dtype):
    data = np.zeros(2, dtype)
    for call in (lambda: ep.send(data, 0), lambda: ep.recv_into(data)):
        with pytest.raises(spinwire.ArgumentError, match="send_object"):
            call()


def test_a_copy_is_never_received_into(ep):
    class Copier:
        def __array__(self):
            return np.ones(2)

    ep.send(Copier(), 0)
    with pytest.raises(spinwire.ArgumentError, match="copy"):
        ep.recv_into(Copier())
    assert ep.recv().data == np.ones(2).tobytes()


@pytest.mark.parametrize("data", ["text", [1, 2], None])
def test_other_objects_are_refused(ep, data):
    with pytest.raises(TypeError, match="send_object"):
        ep.send(data, 0)


@pytest.mark.parametrize("options", [{}, {"max_version": (1, 0)}])
def test_a_tensor_is_taken_from_its_capsule(ep, options):
    values = np.zeros(3)
    alive, capsule = weakref.ref(values), values.__dlpack__(**options)

    class Wrapper:
        def __dlpack__(self, **_):
            return capsule

    request = ep.irecv(Wrapper())
    del values
    # A second consumer would free the tensor under the receive.
    with pytest.raises(ValueError, match="PyCapsule"):
        np.from_dlpack(Wrapper())
    assert alive() is not None
    ep.send(np.ones(3), 0)
    request.wait()
    assert alive() is None


@pytest.mark.parametrize("size", [8, 100_000])
def test_a_message_to_oneself_may_overlap_its_receive(ep, size):
    sent = np.arange(size, dtype=np.uint8)
    memory = np.append(sent, sent[:1])
    ep.wait_all([ep.irecv(memory[1:]), ep.issend(memory[:-1], 0)])
    assert np.array_equal(memory[1:], sent)


def test_small_messages_leave_no_export_and_each_has_its_own_status(pair):
    a, b, to_b, to_a = pair
    buffer, shapes, statuses = bytearray(8), [(1, 8), (1, 8), (2, 8), (2, 3), (1, 8)], []
    for tag, size in shapes:
        data = bytearray([tag] * size)
        a.send(data, to_b, tag)
        statuses.append(b.recv_into(buffer))
        assert buffer[:size] == data
        data.clear()
    buffer.clear()
    assert statuses == [spinwire.Status(to_a, tag, size) for tag, size in shapes]


@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 0, 2), (2, 1, 3)])
def test_an_array_of_any_type_travels_as_its_bytes(pair, shape):
    a, b, to_b, _ = pair
    for dtype in [*"?bBhHiIlLqQefdFD", ">f8", "M8[s]"]:
        data = np.arange(1, 1 + np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
        for send in (a.send, lambda *message: a.isend(*message).wait()):
            buffer = np.zeros_like(data)
            send(data, to_b)
            assert b.recv_into(buffer).nbytes == data.nbytes
            assert buffer.tobytes() == data.tobytes()


def test_a_registration_holds_its_buffer_until_it_ends(ep):
    with ep.register(bytearray(100_000)) as buffer:
        with pytest.raises(BufferError):
            buffer.clear()
        request = ep.irecv(memoryview(buffer)[10:])
    ep.send(b"x" * 90_000, 0)
    assert request.wait().nbytes == buffer.count(b"x") == 90_000
    buffer.clear()

    registration = ep.register(np.zeros(4))
    alive = weakref.ref(registration.buffer)
    ep.close()
    assert alive() is not None and "open" in repr(registration)
    del registration
    assert alive() is None
    with pytest.raises(spinwire.ClosedError):
        ep.register(buffer)


def test_what_can_be_sent_can_be_registered(ep):
    registration = ep.register(b"read-only")
    registration.deregister()
    registration.deregister()
    assert "ended" in repr(registration)
    for refused in (np.zeros(2, "O"), np.zeros(4)[::2]):
        with pytest.raises(spinwire.ArgumentError):
            ep.register(refused)


@pytest.mark.parametrize("array", ["np.array([None])", "memoryview(np.array([None]))"])
def test_objects_are_refused_as_a_process_s_first_wide_items(python, array):
    program = f"""if True:
        import numpy as np, spinwire
        try:
            spinwire.standalone().send({array}, 0)
        except spinwire.ArgumentError as error:
            print(error)
    """
    assert "pointers to Python objects" in python("-c", program)
