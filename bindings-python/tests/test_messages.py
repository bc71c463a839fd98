import gc
import pickle
import random
import select
import weakref

import numpy as np
import pytest
import spinwire
from spinwire import Status


@pytest.mark.parametrize("size", [0, 1, 8, 2048, 2049, 9000, 70_000, 3_000_001])
def test_every_receive_gets_every_size(pair, threads, size):
    a, b, to_b, to_a = pair
    data = random.Random(size).randbytes(size)

    def send():
        a.send(data, to_b, 1)
        a.ssend(data, to_b, 2)
        a.isend(data, to_b, 3).wait()
        a.issend(data, to_b, 4).wait()
        a.send(data, to_b, 5)
        a.send(data, to_b, 6)

    sent = threads.submit(send)
    message = b.recv()
    assert (message.source, message.tag, message.data) == (to_a, 1, data)
    for tag, receive in enumerate(
        [
            b.recv_into,
            lambda buffer: b.irecv(buffer).wait(),
            lambda buffer: b.claim().recv_into(buffer),
            lambda buffer: b.claim().irecv(buffer).wait(),
        ],
        start=2,
    ):
        buffer = bytearray(size + 1)
        assert receive(buffer) == Status(to_a, tag, size)
        assert buffer == data + b"\0"
    assert b.claim().recv().data == data
    sent.result()
    assert b.peer_counters(to_a)["bytes_received"] == a.counters()["bytes_sent"] == 6 * size


def test_tags_masks_probes_and_claims(ep):
    assert ep.try_probe() is None and ep.try_claim() is None
    ep.send(b"abc", 0, 0x101)
    for tag in (0x202, 2**64 - 1, 5, 6):
        assert ep.try_send(b"abc", 0, tag)
    assert ep.probe(tag=0x200, ignore=0xFF) == ep.try_probe(0, 0x202) == Status(0, 0x202, 3)
    assert ep.recv(tag=0x200, ignore=0xFF).tag == 0x202
    claim = ep.try_claim()
    assert claim.status.tag == 0x101
    assert ep.recv().tag == 2**64 - 1
    assert claim.recv().data == b"abc"
    with pytest.raises(spinwire.ArgumentError, match="already"):
        claim.recv()
    ep.claim().discard()
    ep.claim()
    assert ep.try_probe() is None
    assert " 0 of 4096 requests" in ep.dump()


@pytest.mark.parametrize("call", ["recv", "probe", "claim", "recv_into", "recv_object"])
@pytest.mark.parametrize("timeout", [0, 0.06])
def test_a_timeout_names_the_tags_and_consumes_nothing(ep, call, timeout):
    ep.send(b"wrong tag", 0, 8)
    arguments = [bytearray(9)] if call == "recv_into" else []
    with pytest.raises(TimeoutError, match="with tag 7 from rank 0.*tag 8") as raised:
        getattr(ep, call)(*arguments, 0, 7, timeout)
    assert isinstance(raised.value, spinwire.Error)
    ep.send(b"right", 0, 7)
    assert ep.recv(tag=7, timeout=0).data == b"right"


def test_a_send_that_times_out_is_withdrawn(pair):
    a, b, to_b, _ = pair
    with pytest.raises(spinwire.TimeoutError, match="to take a message with tag 3"):
        a.ssend(bytes(1 << 20), to_b, 3, timeout=0.01)
    a.send(b"next", to_b, 3)
    assert b.recv().data == b"next"


def test_polling_gets_a_large_message_in_the_end(pair):
    a, b, to_b, _ = pair
    data = random.Random(1).randbytes(20 << 20)
    request, message = a.isend(data, to_b), None
    while message is None:
        request.test()
        try:
            message = b.recv(timeout=0)
        except TimeoutError:
            continue
    assert message.data == data


def test_truncation_gives_the_real_length_and_pickles(ep):
    ep.send(b"abcdef", 0, 4)
    buffer = bytearray(2)
    with pytest.raises(spinwire.TruncatedError) as raised:
        ep.recv_into(buffer)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (buffer, copy.status, copy.kind) == (b"ab", Status(0, 4, 6), "truncated")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda ep: ep.send(b"", 1), "no peer has rank 1"),
        (lambda ep: ep.recv(-1), "pass None"),
        (lambda ep: ep.recv(2**32 - 1), "pass None"),
        (lambda ep: ep.recv(tag=-1), "pass None"),
        (lambda ep: ep.send(b"", 0, 2**64), "from 0 to"),
        (lambda ep: ep.recv(timeout=-1), "0 or more"),
        (lambda ep: ep.recv(timeout=float("nan")), "0 or more"),
        (lambda ep: ep.connect("localhost"), "not a spinwire address"),
        (lambda ep: ep.wait_all([spinwire.standalone().irecv(bytearray())]), "another endpoint"),
        (lambda ep: spinwire.init(request=4), "requests"),
    ],
)
def test_bad_arguments_name_the_remedy(ep, call, words):
    with pytest.raises(spinwire.ArgumentError, match=words):
        call(ep)


def test_requests(ep):
    requests = [ep.irecv(bytearray(4), tag=tag) for tag in range(4)]
    for wait in (
        requests[0].wait,
        lambda t: ep.wait_all(requests, t),
        lambda t: ep.wait_any(requests, t),
    ):
        with pytest.raises(spinwire.TimeoutError):
            wait(0.001)
    assert requests[0].test() is None and ep.drain() == []
    ep.send(b"two", np.int64(0), np.uint64(2))
    assert ep.wait_any(requests, float("inf")) == 2
    assert requests[2].wait() == requests[2].test() == Status(0, 2, 3)
    ep.send(b"", 0, 1)
    ep.isend(b"", 0, 0)
    assert ep.drain() == [requests[1].id, requests[0].id]
    assert requests[3].cancel()
    with pytest.raises(spinwire.CancelledError):
        ep.wait_all(requests)
    assert [status.tag for status in ep.wait_all(iter(requests[:3]))] == [0, 1, 2]
    assert ep.wait_any(requests) is None


def test_a_dropped_send_keeps_its_buffer_and_arrives(ep):
    data = np.arange(500_000)
    alive = weakref.ref(data)
    ep.issend(data, 0)
    del data
    gc.collect()
    assert alive() is not None
    assert ep.recv().data == np.arange(500_000).tobytes()
    ep.progress()
    assert alive() is None


def test_closing_delivers_a_dropped_send(pair, threads):
    a, b, to_b, _ = pair
    a.isend(b"x" * 1_000_000, to_b)
    received = threads.submit(b.recv)
    a.close()
    assert received.result().data == b"x" * 1_000_000


def test_a_pending_receive_pins_its_buffer_and_a_dropped_one_takes_nothing(ep):
    buffer = bytearray(4)
    request = ep.irecv(buffer)
    with pytest.raises(BufferError):
        buffer.clear()
    del request
    buffer.clear()
    ep.send(b"kept", 0)
    assert ep.recv().data == b"kept"


def test_dropped_sends_give_their_requests_back():
    with spinwire.standalone(requests=16, close_timeout=0) as ep:
        for _ in range(100):
            ep.issend(b"", 0)
            ep.recv()
        held = []
        with pytest.raises(spinwire.LimitError, match="requests"):
            held.extend(ep.irecv(bytearray()) for _ in range(17))
        assert len(held) == 16


def test_closing_ends_requests_and_waiting_threads(ep, threads):
    request, waiting = ep.irecv(bytearray(1)), threads.submit(ep.recv)
    ep.close()
    ep.close()
    for call in (request.wait, waiting.result, ep.barrier, lambda: ep.send(b"", 0)):
        with pytest.raises(spinwire.ClosedError):
            call()


def test_disconnecting(pair):
    a, b, to_b, to_a = pair
    a.disconnect(to_b)
    assert b.peer_event().kind == "closed" and b.try_peer_event() is None
    with pytest.raises(spinwire.PeerLostError) as raised:
        b.recv(to_a)
    assert raised.value.rank == to_a


def test_the_descriptor_wakes(pair):
    a, b, to_b, _ = pair
    fd = b.fd()
    while not b.arm():
        pass
    a.send(b"wake", to_b)
    assert select.select([fd], [], [], 60)[0] == [fd]


def test_threads_share_an_endpoint(pair, threads):
    a, b, to_b, to_a = pair

    def ask(tag):
        for count in range(200):
            data = bytes([tag]) * (count * 97)
            a.send(data, to_b, tag)
            assert a.recv(to_b, tag).data == data

    def answer():
        buffer = memoryview(bytearray(20_000))
        for _ in range(200):
            status = b.recv_into(buffer)
            b.send(buffer[: status.nbytes], to_a, status.tag)

    work = [threads.submit(ask, tag) for tag in range(4)] + [
        threads.submit(answer) for _ in range(4)
    ]
    for each in work:
        each.result()


def test_settings(tmp_path):
    given = spinwire.settings(
        requests=64, close_timeout=0.25, transports=["shm", "tcp"], shm_dir=tmp_path, wait=None
    )
    names = ("requests", "close_timeout", "transports", "shm_dir", "wait")
    assert [given[name].value for name in names] == [
        "64",
        "250ms",
        "shm,tcp",
        str(tmp_path),
        "adaptive",
    ]
    assert given["requests"].origin != given["wait"].origin
    assert spinwire.footprint(2, unmatched_bytes="64 MiB") > 64 << 20 > spinwire.footprint(2)
