import asyncio
import gc
import random

import numpy as np
import pytest
import spinwire
from spinwire.aio import AsyncEndpoint

POOL = 1 << 20


@pytest.fixture
def small():
    with spinwire.standalone(loan_bytes=POOL, close_timeout=0.1) as endpoint:
        yield endpoint


def filled(ep, data):
    loan = ep.loan(len(data) + 5, timeout=60)
    loan.truncate(len(data))
    loan.data[:] = data
    return loan


def test_loans_match_ordinary_calls_on_every_path(pair, threads):
    a, b, to_b, to_a = pair
    messages = [random.Random(size).randbytes(size) for size in (0, 8, 5000, POOL + 1)]

    def send():
        for data in messages:
            a.send_loan(filled(a, data), to_b, 1, timeout=60)
            a.isend_loan(filled(a, data), to_b, 2).wait(60)
            a.send(data, to_b, 3, timeout=60)

    sent = threads.submit(send)
    for data in messages:
        with b.recv_loan(timeout=60) as message:
            assert message.status == spinwire.Status(to_a, 1, len(data))
            assert message.data.readonly and bytes(message.data) == data
        assert b.recv(to_a, 2, 60).data == data
        assert bytes(b.recv_loan(to_a, 3, 60).data) == data
    sent.result()
    in_place = len(messages) if a.explain(to_b).transport == "shm" else 0
    assert (a.counters()["lent"], b.counters()["borrowed"]) == (2 * in_place, in_place)


VIEWS = {
    "memoryview": lambda data: data[8:],
    "frombuffer": lambda data: np.frombuffer(data, np.uint8)[8:],
    "asarray": lambda data: np.asarray(data)[8:],
    # This one releases its export at once.
    "ndarray": lambda data: np.ndarray(56, np.uint8, data, offset=8),
}


@pytest.mark.parametrize("kind", VIEWS)
def test_a_view_holds_its_loan(ep, kind):
    loan = filled(ep, bytes(64))
    view = VIEWS[kind](loan.data)
    for call in (lambda: ep.send_loan(loan, 0), lambda: ep.isend_loan(loan, 0), loan.give_back):
        with pytest.raises(BufferError, match="still exists"):
            call()
    view[0] = 7
    del view
    ep.send_loan(loan, 0)

    with ep.recv_loan() as message:
        view = VIEWS[kind](message.data)
        with pytest.raises(BufferError, match="still exists"):
            message.give_back()
        with pytest.raises((TypeError, ValueError), match="read-only"):
            view[0] = 8
    with pytest.raises(spinwire.ArgumentError, match="given back"):
        bytes(message.data)
    for _ in range(100):
        filled(ep, bytes([255] * 64))
    assert view[0] == 7


@pytest.mark.parametrize("kind", VIEWS)
def test_views_outlive_everything(threads, kind):
    with spinwire.standalone() as a, spinwire.standalone() as b:
        received = threads.submit(b.recv_loan, timeout=60)
        a.send_loan(filled(a, bytes(range(64))), a.connect(b.address(), 60), timeout=60)
        theirs, ours = VIEWS[kind](received.result().data), VIEWS[kind](a.loan(64).data)
        assert b.counters()["borrowed"] == 1
    del a, b, received
    gc.collect()
    ours[0] = 1
    assert (ours[0], theirs[0]) == (1, 8)


def test_a_spent_loan_is_refused(ep):
    sent, returned = ep.loan(8), ep.loan(8)
    ep.send_loan(sent, 0)
    returned.give_back()
    for loan in (sent, returned):
        loan.give_back()
        with pytest.raises(spinwire.ArgumentError, match="sent or given back"):
            bytes(loan.data)
        for send in (ep.send_loan, ep.isend_loan):
            with pytest.raises(spinwire.ArgumentError, match="sent or given back"):
                send(loan, 0)
    with pytest.raises(TypeError):
        ep.send_loan(b"bytes", 0)


def test_a_failed_send_leaves_the_loan(ep, small):
    data = random.Random(0).randbytes(POOL)
    loan = filled(ep, data)
    for send, dest in [(ep.send_loan, 9), (ep.isend_loan, 9), (small.send_loan, 0)]:
        with pytest.raises(spinwire.ArgumentError, match=r"rank 9|another endpoint"):
            send(loan, dest)
    with pytest.raises(spinwire.TimeoutError, match="rank 0 to take a message with tag 4"):
        ep.send_loan(loan, 0, 4, timeout=0.01)
    # Dropped, so it goes on.
    ep.isend_loan(loan, 0, 5)
    message = ep.recv_loan(timeout=60)
    assert (message.status.tag, bytes(message.data)) == (5, data)


def test_a_close_during_a_send_leaves_the_loan_empty(ep, threads):
    loan = ep.loan(POOL)
    sent = threads.submit(ep.send_loan, loan, 0)
    ep.probe(timeout=60)
    ep.close()
    assert isinstance(sent.exception(), spinwire.ClosedError) and len(loan.data) == 0


def test_a_full_pool_times_out_and_loses_nothing(small, threads):
    with pytest.raises(spinwire.LimitError, match="loan_bytes"):
        small.loan(POOL + 1)
    with pytest.raises(spinwire.TimeoutError, match="a message with tag 1"):
        small.recv_loan(tag=1, timeout=0.01)
    small.send(b"kept", 0)
    with small.loan(POOL) as everything:
        view = everything.data
    for timeout in (0, 0.01):
        with pytest.raises(spinwire.TimeoutError, match="room to loan 1 bytes"):
            small.loan(1, timeout)
        with pytest.raises(spinwire.TimeoutError, match="room to loan 4 bytes"):
            small.recv_loan(timeout=timeout)
    waiting = threads.submit(small.recv_loan, timeout=60), threads.submit(small.loan, 1, 60)
    with pytest.raises(TimeoutError):
        waiting[0].result(0.05)
    del view
    assert [len(each.result().data) for each in waiting] == [4, 1]


def test_asyncio(pair):
    async def main():
        a, b = AsyncEndpoint(pair.a), AsyncEndpoint(pair.b)
        loan = await a.loan(8 * 100_000)
        np.frombuffer(loan.data)[:] = np.arange(100_000)
        message, _ = await asyncio.gather(b.recv_loan(tag=3), a.send_loan(loan, pair.to_b, 3))
        assert np.array_equal(np.frombuffer(message.data), np.arange(100_000))

    asyncio.run(main())


def test_tasks_wait_for_room_and_can_be_cancelled(small):
    async def main():
        ep = AsyncEndpoint(small)
        everything = await ep.loan(POOL)
        small.send(b"kept", 0)
        for call in (ep.loan(1), ep.recv_loan(), ep.send_loan(everything, 0, 1)):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(call, 0.02)
        assert len(everything.data) == POOL
        asyncio.get_running_loop().call_later(0.02, everything.give_back)
        message, loan = await asyncio.gather(ep.recv_loan(), ep.loan(1))
        assert (message.data, len(loan.data)) == (b"kept", 1)

    asyncio.run(main())
