import asyncio
import random

import numpy as np
import pytest
import spinwire
from spinwire import _pump
from spinwire.aio import AsyncEndpoint


def test_every_call(pair):
    async def main():
        a, b, to_b = AsyncEndpoint(pair.a), AsyncEndpoint(pair.b), pair.to_b
        data = random.Random(0).randbytes(1 << 20)
        buffer = bytearray(len(data))
        _, message = await asyncio.gather(a.send(data, to_b, 1), b.recv())
        assert (message.tag, message.data) == (1, data)
        await asyncio.gather(b.recv_into(buffer), a.ssend(data, to_b))
        assert buffer == data
        message, _ = await asyncio.gather(b.recv_object(), a.send_object(np.arange(99_999), to_b))
        assert message.data[-1] == 99_998
        status, _ = await asyncio.gather(b.probe(), a.wait_all([pair.a.isend(b"abc", to_b)]))
        assert status == (claim := await b.claim()).status == await b.wait(claim.irecv(buffer))
        await a.close()
        assert (await b.peer_event()).kind == "closed"

    asyncio.run(main())
    assert not _pump._pumps


def test_connect_and_close():
    async def main():
        async with (
            AsyncEndpoint(spinwire.standalone()) as a,
            AsyncEndpoint(spinwire.standalone()) as b,
        ):
            _, event = await asyncio.gather(a.connect(b.endpoint.address()), b.peer_event())
            assert event.kind == "connected"
            waiting = asyncio.create_task(a.recv(tag=1))
            await asyncio.sleep(0.01)
            await a.close()
            with pytest.raises(spinwire.ClosedError):
                await waiting

    asyncio.run(main())


def test_an_idle_wait_does_not_poll_and_a_thread_wakes_it(ep, threads, monkeypatch):
    turns, turn = [], _pump._Pump.turn
    monkeypatch.setattr(_pump._Pump, "turn", lambda pump: turns.append(turn(pump)))

    async def main():
        waiting = asyncio.create_task(AsyncEndpoint(ep).recv())
        await asyncio.sleep(0.3)
        assert len(turns) <= 3
        threads.submit(ep.send, b"wake", 0)
        assert (await waiting).data == b"wake"

    asyncio.run(main())


def test_a_timer_that_the_background_thread_sees_first_wakes_the_loop():
    async def main(ep):
        for _ in range(20):
            held = ep.loan(768 << 10)
            waiting = asyncio.create_task(AsyncEndpoint(ep).loan(768 << 10))
            await asyncio.sleep(0.1)
            held.give_back()
            (await asyncio.wait_for(waiting, 30)).give_back()

    with spinwire.standalone(progress="background", loan_bytes="1 MiB") as ep:
        asyncio.run(main(ep))


@pytest.mark.parametrize("kind", ["recv", "recv_into", "recv_object"])
def test_cancelling_at_any_moment_loses_and_reorders_nothing(pair, threads, kind):
    chance = random.Random(kind)
    sent = [np.full(chance.choice([1, 500, 300_000]), count) for count in range(60)]
    send = pair.a.send_object if kind == "recv_object" else pair.a.send
    b, buffer = AsyncEndpoint(pair.b), np.zeros(300_000, int)

    async def receive():
        if kind == "recv_into":
            return buffer[: (await b.recv_into(buffer)).nbytes // 8]
        return np.frombuffer((await getattr(b, kind)()).data, int)

    async def main():
        cancellations = 0
        for expected in sent:
            patience = 0
            while True:
                task = asyncio.create_task(receive())
                for _ in range(patience := patience + chance.randrange(3)):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])
                if not task.cancelled():
                    break
                cancellations += 1
            assert np.array_equal(task.result(), expected)
        assert cancellations > 20

    sending = threads.submit(lambda: [send(values, pair.to_b) for values in sent])
    asyncio.run(main())
    sending.result()


# Only here does the transfer stand still until the sender makes a call.
@pytest.mark.parametrize("pair", ["shm-streamed"], indirect=True)
def test_a_cancelled_task_leaves_its_message_to_one_that_waits(pair):
    async def main():
        a, b = AsyncEndpoint(pair.a), AsyncEndpoint(pair.b)
        request = pair.a.isend(bytes(32 << 20), pair.to_b)
        await b.probe()
        first, second = asyncio.create_task(b.recv()), asyncio.create_task(b.recv())
        await asyncio.sleep(0)
        assert first.cancel()
        message, _ = await asyncio.gather(second, a.wait(request))
        assert message.data == bytes(32 << 20)

    asyncio.run(main())


def test_a_cancelled_send_is_withdrawn(ep):
    async def main():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await AsyncEndpoint(ep).ssend(b"never", 0)

    asyncio.run(main())
    ep.send(b"next", 0)
    assert ep.recv().data == b"next"
