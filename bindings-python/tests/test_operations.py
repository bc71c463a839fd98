"""What follows from every receive being posted, and from tasks being told by the endpoint."""

import asyncio
import contextlib
import time

import numpy as np
import pytest
import spinwire
from spinwire import _pump
from spinwire.aio import AsyncEndpoint


def test_every_kind_of_receive_keeps_the_order_of_posting(ep):
    async def main():
        aep, first, last = AsyncEndpoint(ep), bytearray(1), bytearray(1)
        calls = [aep.recv(tag=1), aep.recv_into(first), aep.recv_loan(0), aep.claim(tag=1)]
        tasks = [asyncio.create_task(call) for call in calls]
        await asyncio.sleep(0)
        request = ep.irecv(last, tag=1)
        for number in range(6):
            ep.send(bytes([number]), 0, 1)
        assert ep.recv().data == b"\5"
        message, _, loaned, claim = await asyncio.gather(*tasks)
        request.wait()
        got = [message.data, first, loaned.data, claim.recv().data, last]
        assert [data[0] for data in got] == [0, 1, 2, 3, 4]

    asyncio.run(main())


@pytest.mark.parametrize("room", [0, 16384])
def test_thousands_of_tasks_need_no_requests_and_only_theirs_is_woken(room, monkeypatch):
    waits, wait = [], _pump._wait
    monkeypatch.setattr(_pump, "_wait", lambda *args: waits.append(None) or wait(*args))

    async def main():
        ep = AsyncEndpoint(spinwire.standalone(requests=4, unmatched_messages=room))
        tasks = [asyncio.create_task(ep.recv(tag=tag)) for tag in range(5000)]
        while len(waits) < len(tasks):
            await asyncio.sleep(0)
        for tag in range(4999, 4979, -1):
            await ep.send(b"x", 0, tag)
            assert (await tasks[tag]).tag == tag
        assert len(waits) < len(tasks) + 200
        await asyncio.gather(*(ep.ssend(b"y", 0, tag) for tag in range(4980)), *tasks)

    asyncio.run(main())


def test_a_server_serves_a_crowd_that_stays(threads):
    def clients(address):
        with contextlib.ExitStack() as kept:
            for _ in range(45):
                ep = kept.enter_context(spinwire.standalone(requests=16, guests=1))
                rank = ep.connect(address, 60)
                for _ in range(1000):
                    ep.send(b"reading", rank, timeout=60)
                assert ep.sendrecv(b"", rank, bytearray(), rank, 1, timeout=60).tag == 1

    async def serve(ep, rank):
        with contextlib.suppress(spinwire.PeerLostError):
            while True:
                if (await ep.recv(rank)).tag:
                    await ep.send(b"", rank, 1)

    async def main():
        async with AsyncEndpoint(spinwire.standalone(interface="lo")) as ep:
            done = threads.submit(clients, ep.endpoint.address())
            tasks = []
            while (event := await ep.peer_event()).kind == "connected":
                tasks.append(asyncio.create_task(serve(ep, event.rank)))
            await asyncio.gather(*tasks)
            done.result()
            assert len(tasks) == 45

    asyncio.run(main())


@pytest.mark.parametrize("call", ["recv", "send"])
def test_calls_that_are_ready_let_the_loop_run(ep, call):
    async def main():
        aep, turns = AsyncEndpoint(ep), []
        for _ in range(32):
            ep.send(b"", 0)
        ep.progress()
        asyncio.get_running_loop().call_soon(turns.append, None)
        for _ in range(1 if call == "recv" else 16):
            await (aep.recv() if call == "recv" else aep.send(b"", 0))
        assert turns

    asyncio.run(main())


@pytest.mark.parametrize("call", ["recv", "recv_object", "probe", "claim", "recv_loan"])
@pytest.mark.parametrize("turns", [1, 3])
def test_a_cancelled_task_passes_a_loss_on(pair, call, turns):
    async def main():
        task = asyncio.create_task(getattr(AsyncEndpoint(pair.b), call)())
        for _ in range(turns):
            await asyncio.sleep(0)
        pair.a.abort()
        assert pair.b.peer_event(60).kind == "lost"
        assert task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())
    with pytest.raises(spinwire.PeerLostError):
        pair.b.recv(timeout=0)
    assert pair.b.try_probe() is None


def test_a_cancelled_task_truncates_nothing(ep):
    async def main():
        ep.send(b"longer than the buffer", 0)
        ep.probe()
        task = asyncio.create_task(AsyncEndpoint(ep).recv_into(bytearray(2)))
        await asyncio.sleep(0)
        assert task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert ep.recv(timeout=0).data == b"longer than the buffer"


def test_a_barrier_and_sendrecv_in_a_job(python):
    program = """if True:
        import asyncio, numpy as np, spinwire
        from spinwire.aio import AsyncEndpoint
        async def main():
            async with AsyncEndpoint(spinwire.init()) as aep:
                ep, got = aep.endpoint, np.zeros(200_000)
                ours, to, of = np.full(200_000, ep.rank * 1.0), (ep.rank + 1) % 3, (ep.rank - 1) % 3
                assert ep.sendrecv(ours, to, got, of).source == got[-1] == of
                status = await aep.sendrecv(ours + 1, to, got, None, ep.rank, recv_tag=of)
                assert (status.tag, got[-1]) == (of, of + 1)
                open(f"came-{ep.rank}", "w").close()
                await aep.barrier()
                [open(f"came-{rank}").close() for rank in range(3)]
        asyncio.run(main())
    """
    assert python("-c", program, ranks=3) == ""


def test_isend_object(pair, threads):
    a, b, to_b, _ = pair
    arrays = [np.full(size, size) for size in (200, 300_000, 400)]
    cancelled = a.isend_object(arrays, to_b)
    assert cancelled.cancel()
    with pytest.raises(spinwire.CancelledError):
        cancelled.wait()
    kept = a.isend_object(arrays, to_b, 1)
    a.isend_object(arrays[::-1], to_b, 2)
    received = threads.submit(lambda: [b.recv_object() for _ in range(2)])
    while not (ended := a.drain()):
        pass
    assert ended == [kept.id] and kept.wait().tag == 1
    a.close()
    first, second = received.result()
    assert [part[-1] for part in first.data + second.data] == [200, 300_000, 400, 400, 300_000, 200]


@pytest.mark.parametrize("kind", ["", "_object"])
@pytest.mark.parametrize("timeout", [None, 0.03])
def test_a_stalled_sender_keeps_no_receive_from_others(threads, kind, timeout):
    settings = {"transports": "tcp", "interface": "lo", "close_timeout": 1}
    with contextlib.ExitStack() as stack:
        server, slow, quick = (stack.enter_context(spinwire.standalone(**settings)) for _ in "123")

        def receive():
            while True:
                with contextlib.suppress(TimeoutError):
                    return getattr(server, f"recv{kind}")(timeout=timeout).tag

        linked = threads.submit(lambda: [server.recv(timeout=60) for _ in range(2)])
        for client in (slow, quick):
            client.send(b"", client.connect(server.address(), 60))
        linked.result()
        request = getattr(slow, f"isend{kind}")(np.zeros(1 << 20), 1, 1)
        for _ in range(20):
            slow.progress()
            time.sleep(0.002)
        first = threads.submit(receive)
        time.sleep(0.05)
        getattr(quick, f"send{kind}")(b"small", 1, 2)
        assert first.result(60) == 2
        second = threads.submit(receive)
        request.wait(60)
        assert second.result(60) == 1


@pytest.mark.parametrize("timeout", [None, 0.03])
def test_a_sender_that_stalls_between_parts_is_passed(threads, timeout):
    def receive():
        while True:
            with contextlib.suppress(TimeoutError):
                return server.recv_object(timeout=timeout).tag

    with spinwire.standalone() as server, spinwire.standalone() as slow:
        first = threads.submit(receive)
        slow.send(b"", slow.connect(server.address(), 60))
        request = slow.isend_object([np.zeros(1 << 20), np.ones(1 << 20)], 1, 1)
        time.sleep(0.1)
        server.send_object("from itself", 0, 2)
        assert first.result(60) == 2
        second = threads.submit(receive)
        request.wait(60)
        assert second.result(60) == 1


@pytest.mark.parametrize("call", ["recv", "recv_into", "recv_object", "probe", "claim"])
def test_polling_finds_a_message_that_waits_at_its_sender(threads, call):
    with spinwire.standalone(unmatched_messages=0) as b, spinwire.standalone() as a:
        send = a.send_object if call == "recv_object" else a.send
        threads.submit(lambda: send(b"x", a.connect(b.address()), 7))
        arguments = [bytearray(1)] if call == "recv_into" else []
        while True:
            with contextlib.suppress(TimeoutError):
                found = getattr(b, call)(*arguments, timeout=0)
                break
        assert getattr(found, "status", found).tag == 7


def test_background_progress_lets_a_peer_finish():
    with spinwire.standalone(progress="background") as b, spinwire.standalone() as a:
        buffer = bytearray(1 << 24)
        request = b.irecv(buffer)
        a.ssend(b"x" * len(buffer), a.connect(b.address(), 60), timeout=60)
        assert request.wait(0).nbytes == buffer.count(b"x") == len(buffer)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda ep: ep.send(0, 1, b"data"), TypeError, r"send\(data, dest, tag\)"),
        (lambda ep: ep.send(0, b"data"), TypeError, r"send\(data, dest, tag\)"),
        (lambda ep: ep.isend(0, 0), TypeError, r"send\(data, dest, tag\)"),
        (lambda ep: ep.recv(np.zeros(3), 0), TypeError, r"recv_into\(buffer, source, tag\)"),
        (lambda ep: ep.connect("node7:5000"), spinwire.ArgumentError, "from_host"),
        (lambda ep: ep.connect(("node7", 5000)), TypeError, "from_host"),
        (lambda ep: (ep.send_object(1, 0), ep.recv(timeout=0.01)), TimeoutError, "recv_object"),
        (lambda ep: (ep.send(b"", 0), ep.recv_object(timeout=0.01)), TimeoutError, "plain bytes"),
    ],
)
def test_the_usual_slips_are_explained(ep, call, error, words):
    with pytest.raises(error, match=words):
        call(ep)


def test_a_receive_that_outlasts_the_sender_of_an_object_says_so(pair):
    pair.a.send_object("hello", pair.to_b)
    pair.a.close()
    with pytest.raises(spinwire.PeerLostError, match="only recv_object takes"):
        pair.b.recv(pair.to_a)
