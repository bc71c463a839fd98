import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
import spinwire


def test_arrays_keep_shape_type_and_order(pair, threads):
    a, b, to_b, to_a = pair
    grid = np.arange(600_000, dtype=np.int32).reshape(600, -1)
    sent = {"c": grid, "fortran": grid.T, "strided": grid[::2, ::3], "small": np.ones(3)}
    sending = threads.submit(a.send_object, sent, to_b, 9)
    message = b.recv_object()
    sending.result()
    assert (message.source, message.tag) == (to_a, 9)
    for name, values in sent.items():
        np.testing.assert_array_equal(message.data[name], values, strict=True)
        assert message.data[name].flags.writeable


def test_an_array_is_allocated_once(ep, threads):
    sent = np.ones(1 << 20)
    tracemalloc.start()
    threads.submit(ep.send_object, sent, 0)
    received = ep.recv_object().data
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(sent, received) and peak < 1.2 * sent.nbytes


def test_more_arrays_than_requests(threads):
    with spinwire.standalone(requests=16) as ep:
        threads.submit(ep.send_object, [np.full(200, n) for n in range(100)], 0)
        assert [values[-1] for values in ep.recv_object().data] == list(range(100))


def test_objects_and_bytes_never_meet(ep):
    ep.send(pickle.dumps("bytes"), 0)
    with pytest.raises(TimeoutError, match="send_object"):
        ep.recv_object(timeout=0.01)
    ep.recv()
    ep.send_object(np.zeros(200), 0)
    assert ep.try_probe() is None
    assert ep.recv_object().data.shape == (200,)


def test_threads_and_wildcards_keep_objects_whole_and_in_order(pair, threads):
    a, b, to_b, _ = pair

    def send(sender):
        for count in range(40):
            a.send_object(
                (
                    sender,
                    count,
                    [np.full(size, sender * 100 + count) for size in (200, 30_000, 300)],
                ),
                to_b,
            )

    def receive():
        got = [b.recv_object().data for _ in range(40)]
        assert all((part == who * 100 + count).all() for who, count, parts in got for part in parts)
        names = [(sender, count) for sender, count, _ in got]
        assert sorted(names, key=lambda name: name[0]) == sorted(names)
        return names

    receivers = [threads.submit(receive) for _ in range(3)]
    list(threads.map(send, range(3)))
    assert len({name for each in receivers for name in each.result()}) == 120


def test_an_object_whose_send_timed_out_is_skipped(pair):
    a, b, to_b, _ = pair
    with pytest.raises(TimeoutError):
        a.send_object([np.zeros(200), np.zeros(1 << 20)], to_b, timeout=0.02)
    a.send_object("next", to_b)
    assert b.recv_object().data == "next"
    assert "unmatched" not in b.dump()


def test_a_sender_that_goes_in_mid_object_is_reported_once(pair, threads):
    a, b, to_b, _ = pair
    threads.submit(a.send_object, np.zeros(1 << 20), to_b)
    while "unfinished sends" not in a.dump():
        pass
    a.close()
    with pytest.raises(spinwire.PeerLostError):
        b.recv_object()
    with pytest.raises(TimeoutError):
        b.recv_object(timeout=0)


class Broken:
    def __reduce__(self):
        return int, ("not a number",)


def test_a_bad_object_blocks_no_other(ep):
    with pytest.raises(TypeError):
        ep.send_object((n for n in ()), 0)
    ep.send_object(Broken(), 0)
    ep.send_object(None, 0)
    with pytest.raises(ValueError, match="not a number"):
        ep.recv_object()
    assert ep.recv_object().data is None


def test_a_long_chain_of_messages_is_freed(threads):
    def chain():
        message = np.zeros(1)
        alive = weakref.ref(message)
        for _ in range(50_000):
            message = spinwire.Message(0, 0, message)
        return alive

    assert threads.submit(chain).result()() is None
