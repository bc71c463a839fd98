"""Windows and remotes: what they move, what they refuse, and what keeps what alive."""

import asyncio
import gc
import multiprocessing
import os
import signal
import time
import weakref

import numpy as np
import pytest
import spinwire
from spinwire.aio import AsyncEndpoint

# More than any socket or ring takes at once.
HUGE = 16 << 20


class Target:
    """The second endpoint of a pair. It makes calls only between `serve` and `compute`."""

    def __init__(self, pair, threads):
        self.pair, self.threads = pair, threads
        self.serve()

    def serve(self):
        self.serving = self.threads.submit(self.pair.b.recv, tag=99)

    def compute(self):
        self.pair.a.send(b"", self.pair.to_b, 99, timeout=60)
        self.serving.result()

    def attach(self, window):
        return self.pair.a.attach(self.pair.to_b, window.key, 60)


@pytest.fixture
def target(pair, threads):
    return Target(pair, threads)


@pytest.fixture(params=["allocated", "exposed"])
def opened(request, pair, target):
    """Gives a new window of the target's, and a remote of it."""

    def open_one(nbytes, rights="rw"):
        if request.param == "allocated":
            window = pair.b.window_allocate(nbytes, rights)
        else:
            window = pair.b.expose(np.zeros(nbytes, np.uint8), rights)
        return window, target.attach(window)

    return open_one


only_tcp = pytest.mark.parametrize("pair", ["tcp"], indirect=True)


def test_arrays_are_put_and_got(pair, opened):
    window, remote = opened(8 * 50_001)
    assert (window.nbytes, remote.nbytes, remote.rank) == (400_008, 400_008, pair.to_b)
    field = np.frombuffer(window.data)
    for count in (0, 1, 50_000):
        sent, got = np.arange(count) + 0.5, np.empty(count)
        assert (remote.put(sent, 8), remote.flush(), remote.get(got, offset=8)) == (None,) * 3
        assert field[0] == 0 and (field[1:][:count] == sent).all() and (got == sent).all()

        statuses = pair.a.wait_all([remote.iput(-sent), remote.iflush()], 60)
        assert remote.iget(got).wait(60).nbytes == statuses[0].nbytes == 8 * count
        assert statuses[0].source == pair.to_b and (got == -sent).all()
        field[0] = 0


def test_signals_and_ranges(pair, opened):
    window, remote = opened(24)
    remote.put_signal(b"first", 16, 0, 2**63)
    assert window.wait(0, 5, source=pair.to_a, timeout=60) == 2**63
    assert window.data[16:21] == b"first"
    remote.iput_signal(b"again", 16, signal_offset=8, value=1).wait(60)
    assert (window.wait(8, 1), window.data[16:21]) == (1, b"again")
    with pytest.raises(spinwire.TimeoutError, match="signal"):
        window.wait(8, 2, timeout=0.002)

    even, odd, got = [(0, 6, 2), (4, 2, 2)], np.array([[2, 4, 2], [6, 0, 2]]), bytearray(b"." * 8)
    remote.put_ranges(b"abcdefgh", even)
    assert remote.iput_ranges(b"ABCDEFGH", iter(odd)).wait(60).nbytes == 4
    remote.flush(60)
    remote.get_ranges(got, odd)
    assert (window.data[:8], got) == (b"ghEFcdAB", b"AB..EF..")
    remote.iget_ranges(got, even).wait(60)
    assert got == b"ABcdEFgh"


def test_atomics_of_both_widths(opened):
    window, remote = opened(16)
    for offset, bits in ((0, 64), (8, 32)):
        top = 2**bits - 1
        assert remote.swap(offset, top - 1, bits=bits) == 0
        assert remote.compare_swap(offset, 0, 9, bits=bits) == top - 1
        assert remote.compare_swap(offset, -2, -1, bits=bits) == top - 1
        assert remote.fetch_add(offset, np.int64(3), bits=bits) == top
        assert remote.ifetch_add(offset, -1, bits=bits).wait(60).old == 2
        assert remote.iswap(offset, 3, bits=bits).wait(60).old == 1
        assert remote.icompare_swap(offset, 3, 4, bits=bits).wait(60).old == 3
    assert list(window.data.cast("I")) == [4, 0, 4, 0]


def test_threads_share_a_remote(opened, threads):
    window, remote = opened(8 + 3 * 100_000)

    def work(number):
        sent, got = bytes([number + 1]) * 100_000, bytearray(100_000)
        remote.put(sent, 8 + number * 100_000)
        olds = [remote.fetch_add(0, 1) for _ in range(30)]
        remote.get(got, 8 + number * 100_000)
        assert got == sent
        return olds

    assert sorted(old for olds in threads.map(work, range(3)) for old in olds) == list(range(90))
    window.close()


def test_a_refused_access_touches_nothing(pair, opened):
    (window, remote), (readable, reader), (_, writer) = (opened(16, it) for it in ("rw", "r", "w"))
    room = bytearray(b"as it was")
    for call in (
        lambda: remote.put(b"xx", 15),
        lambda: remote.iput(b"x", -1),
        lambda: remote.get(room, 2**64),
        lambda: remote.iget(room, 8),
        lambda: remote.get(b"read-only"),
        lambda: remote.put(np.ones(4, np.uint8)[::2]),
        lambda: remote.put_ranges(b"xx", [(0, 0, 2), (0, 1, 2)]),
        lambda: remote.iget_ranges(room, [(0, 0, 2), (0, 0, -1)]),
        lambda: remote.put_signal(b"x", 0, 4, 1),
        lambda: remote.iput_signal(b"x", 0, 8, -1),
        lambda: remote.fetch_add(4, 1),
        lambda: remote.swap(0, 1, bits=16),
        lambda: remote.swap(0, 2**32, bits=32),
        lambda: remote.icompare_swap(0, -(2**63) - 1, 1),
        lambda: window.wait(16, 0),
        lambda: window.wait(0, -1),
    ):
        with pytest.raises(spinwire.ArgumentError):
            call()
    for call in (
        lambda: reader.put(b"x"),
        lambda: writer.get(room),
        lambda: reader.fetch_add(0, 1),
        lambda: pair.a.attach(pair.to_b, window.key[:-1]),
        lambda: pair.a.attach(pair.to_b, window.key + b"\0"),
        lambda: pair.a.attach(pair.to_b, window.key[:8] + bytes(8) + window.key[16:]),
        lambda: pair.b.attach(0, bytes(32)),
    ):
        with pytest.raises(spinwire.DeniedError) as raised:
            call()
        assert raised.value.kind == "denied"
    remote.flush(60)
    assert (window.data, readable.data, room) == (bytes(16), bytes(16), b"as it was")


def test_what_may_be_exposed(ep):
    for buffer, rights in (
        (b"read-only", "rw"),
        (bytearray(8), "x"),
        (np.zeros(4)[::2], "r"),
        (np.array([None]), "r"),
    ):
        with pytest.raises(spinwire.ArgumentError):
            ep.expose(buffer, rights)
    with pytest.raises(spinwire.Error, match="allocate"):
        ep.window_allocate(2**60)
    got = bytearray(4)
    with ep.expose(b"read-only", "r") as window, ep.attach(0, window.key) as remote:
        remote.get(got, 5)
        assert window.data.readonly and got == b"only"
    with pytest.raises(spinwire.DeniedError, match="detached"):
        remote.flush()
    assert ep.expose(bytearray()).data == ep.window_allocate(0).data == b""


def test_a_view_outlasts_the_close_unchanged(opened, target):
    window, remote = opened(8)
    view = np.frombuffer(window.data, np.uint64)
    remote.swap(0, 5)
    window.close()
    window.close()
    for call in (lambda: remote.swap(0, 6), lambda: target.attach(window), lambda: window.data):
        with pytest.raises(spinwire.DeniedError):
            call()
    window = None
    view += 2
    assert view[0] == 7


def test_a_window_lasts_as_long_as_it_or_a_view_does(opened):
    window, remote = opened(8)
    view = np.ndarray(1, np.uint64, buffer=window.data)
    del window
    gc.collect()
    assert (remote.swap(0, 5), view[0]) == (0, 5)
    del view
    with pytest.raises(spinwire.DeniedError):
        remote.swap(0, 6)


def test_an_exposed_buffer_is_held_until_the_close(ep):
    buffer = bytearray(8)
    with ep.expose(buffer), pytest.raises(BufferError):
        buffer.clear()
    buffer.clear()


def test_windows_and_remotes_outlast_their_endpoint():
    with spinwire.standalone() as ep:
        window = ep.window_allocate(8)
        remote = ep.attach(0, window.key)
        request = remote.iswap(0, 5)
        assert request.wait().old == 0
    for call in (
        remote.flush,
        remote.iflush,
        lambda: window.wait(0, 9),
        lambda: ep.expose(b"", "r"),
    ):
        with pytest.raises(spinwire.ClosedError):
            call()
    ep = remote = request = None
    view = window.data
    window.close()
    assert view[0] == 5


def test_a_close_releases_a_waiting_thread(ep, threads):
    window = ep.window_allocate(8)
    waiting = threads.submit(window.wait, 0, 1)
    time.sleep(0.05)
    window.close()
    assert isinstance(waiting.exception(60), spinwire.DeniedError)


@only_tcp
def test_a_dropped_request_goes_on_and_then_lets_go(pair, target):
    window = pair.b.window_allocate(HUGE)
    remote, data = target.attach(window), np.ones(HUGE, np.uint8)
    target.compute()
    kept = weakref.ref(data)
    assert remote.iput(data).test() is None
    flush = remote.iflush()
    del data, remote
    assert kept() is not None
    target.serve()
    flush.wait(60)
    pair.a.progress()
    assert kept() is None and np.frombuffer(window.data, np.uint8).all()


@only_tcp
def test_a_target_that_computes_and_then_closes(pair, target):
    window = pair.b.expose(bytearray(b"12345678"))
    remote, late, never = target.attach(window), bytearray(8), bytearray(8)
    target.compute()
    for call in (
        lambda: remote.get(late, timeout=0.002),
        lambda: pair.a.attach(pair.to_b, window.key, 0.002),
    ):
        with pytest.raises(spinwire.TimeoutError, match="call"):
            call()
    late.clear()
    request = remote.iget(never)
    assert not request.cancel()
    window.close()
    with pytest.raises(spinwire.DeniedError):
        request.wait(60)
    assert never == bytes(8)


@pytest.mark.parametrize("pair", ["shm"], indirect=True)
def test_attaches_that_time_out_leave_no_descriptor(pair, target):
    window = pair.b.window_allocate(8)
    target.attach(window)
    target.compute()
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(40):
        with pytest.raises(spinwire.TimeoutError):
            pair.a.attach(pair.to_b, window.key, 0)
    target.serve()
    assert target.attach(window).fetch_add(0, 1) == 0
    target.compute()
    assert len(os.listdir("/proc/self/fd")) <= before


def test_tasks_attach_and_await_accesses(pair, target):
    async def main():
        ep = AsyncEndpoint(pair.a)
        target.compute()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ep.attach(pair.to_b, window.key), 0.01)
        target.serve()
        with pytest.raises(spinwire.DeniedError):
            await ep.attach(pair.to_b, bytes(32))
        remote = await ep.attach(pair.to_b, window.key)
        statuses = await asyncio.gather(*(ep.wait(remote.ifetch_add(0, 1)) for _ in range(20)))
        return sorted(status.old for status in statuses)

    window = pair.b.expose(bytearray(8))
    assert asyncio.run(main()) == list(range(20))


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_background_progress_serves_guests_that_come_and_go(transport):
    settings = {"transports": transport, "interface": "lo", "progress": "background"}
    with spinwire.standalone(**settings) as host, spinwire.standalone(**settings) as guest:
        window, address, stale = host.expose(bytearray(8)), host.address(), []
        for count in range(3):
            rank = guest.connect(address, 60)
            remote = guest.attach(rank, window.key, 60)
            for earlier in stale:
                with pytest.raises(spinwire.PeerLostError):
                    earlier.put(b"stale")
            stale = [remote]
            assert remote.fetch_add(0, 1, timeout=60) == count
            guest.disconnect(rank)


def test_a_forked_child_touches_neither_end(python):
    program = """if True:
        import os, spinwire
        ep = spinwire.init()
        window = ep.window_allocate(8)
        remote, view = ep.attach(0, window.key), window.data
        if os.fork() == 0:
            try:
                remote.put(b"child")
            except spinwire.ClosedError as error:
                print(error.kind)
            view[0] = 1
            window.close()
            view[1] = 1
        else:
            print(os.wait()[1], remote.swap(0, 5), view[0])
    """
    assert python("-c", program) == "forked\n0 0 5\n"


def test_the_exit_waits_for_a_dropped_put(python):
    program = f"""if True:
        import spinwire
        ep = spinwire.init(transports="tcp", interface="lo")
        if ep.rank == 0:
            window = ep.window_allocate(8 + {HUGE})
            ep.send(window.key, 1)
            print(window.wait(0, 1, source=1), window.data[-1])
        else:
            ep.attach(0, ep.recv(0).data).iput_signal(b"x" * {HUGE}, 8, 0, 7)
    """
    assert python("-c", program, ranks=2) == "7 120\n"


def serve_until_killed(address, settings):
    ep = spinwire.standalone(**settings)
    windows = [ep.window_allocate(8), ep.expose(bytearray(8))]
    ep.send_object([window.key for window in windows], ep.connect(address))
    ep.recv()


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_killed_target_is_a_lost_peer(transport):
    settings = {"transports": transport, "interface": "lo"}
    with spinwire.standalone(**settings) as ep:
        spawn = multiprocessing.get_context("spawn")
        child = spawn.Process(target=serve_until_killed, args=(ep.address(), settings), daemon=True)
        child.start()
        keys = ep.recv_object(timeout=60)
        remotes = [ep.attach(keys.source, key, 60) for key in keys.data]
        assert [remote.swap(0, 1) for remote in remotes] == [0, 0]
        os.kill(child.pid, signal.SIGKILL)
        child.join()
        for remote in remotes:
            # A mapped window takes stores until the news has come.
            with pytest.raises(spinwire.PeerLostError) as raised:
                while True:
                    remote.fetch_add(0, 1)
            assert raised.value.rank == keys.source
        with pytest.raises(spinwire.PeerLostError):
            ep.window_allocate(8).wait(0, 1, source=keys.source)
