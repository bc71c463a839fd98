import _thread
import contextlib
import operator
import os
import signal
import sys
import threading

import numpy as np
import pytest
import spinwire


@pytest.fixture(autouse=True)
def heeds_ctrl_c():
    """A shell starts its background jobs with SIGINT ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@contextlib.contextmanager
def interrupted(just_before=lambda: None):
    """Presses Ctrl-C in a moment. `just_before` runs in the handler, so inside the waiting call."""

    def handler(*_):
        just_before()
        raise KeyboardInterrupt

    usual = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(0.15, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.join()
        signal.signal(signal.SIGINT, usual)


CALLS = {
    "recv": lambda ep: ep.recv(),
    "recv_into": lambda ep: ep.recv_into(bytearray(8)),
    "recv_object": lambda ep: ep.recv_object(),
    "recv_loan": lambda ep: ep.recv_loan(),
    "loan": lambda ep: [ep.loan(1) for _ in range(1025)],
    "send_loan": lambda ep: ep.send_loan(ep.loan(1 << 20), 0),
    "probe": lambda ep: ep.probe(),
    "claim": lambda ep: ep.claim(),
    "ssend": lambda ep: ep.ssend(b"never", 0),
    "send_object": lambda ep: ep.send_object(np.zeros(1 << 20), 0),
    "wait": lambda ep: ep.irecv(bytearray(8), tag=1).wait(),
    "wait_all": lambda ep: ep.wait_all([ep.irecv(bytearray(8), tag=1)]),
    "wait_any": lambda ep: ep.wait_any([ep.irecv(bytearray(8), tag=1)]),
    "peer_event": lambda ep: ep.peer_event(),
    "window": lambda ep: ep.window_allocate(8).wait(0, 1),
}


@pytest.mark.parametrize("call", CALLS)
def test_ctrl_c_leaves_the_endpoint_usable(ep, call):
    with interrupted():
        CALLS[call](ep)
    ep.send(b"after", 0)
    ep.send_object("after", 0)
    assert (ep.recv().data, ep.recv_object().data) == (b"after", "after")


def test_ctrl_c_ends_a_connect(ep):
    with spinwire.standalone() as silent, interrupted():
        ep.connect(silent.address())


def test_ctrl_c_ends_an_init(python):
    program = """if True:
        import os, signal, spinwire, sys, time
        if os.environ["SPINWIRE_RANK"] == "1":
            while not os.path.exists("done"):
                time.sleep(0.01)
            sys.exit()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            spinwire.init()
        except KeyboardInterrupt:
            print("interrupted")
        open("done", "w").close()
    """
    assert python("-c", program, ranks=2) == "interrupted\n"


def into(call):
    def receive(ep):
        buffer = bytearray(5)
        call(ep, buffer)
        return buffer

    return receive


def drained(ep, buffer):
    request = ep.irecv(buffer)
    assert ep.drain() == [request.id]
    request.wait()


def after_a_cancelled_request(ep):
    assert ep.irecv(bytearray(5)).cancel()
    assert ep.probe().nbytes == 5
    return ep.recv().data


@pytest.mark.parametrize(
    "receive",
    [
        lambda ep: ep.recv().data,
        lambda ep: ep.claim().recv().data,
        into(lambda ep, buffer: ep.recv_into(buffer)),
        into(lambda ep, buffer: ep.claim().recv_into(buffer)),
        into(drained),
        lambda ep: ep.recv_loan().data,
        after_a_cancelled_request,
    ],
)
def test_a_message_that_arrives_with_ctrl_c_keeps_its_place(ep, receive):
    def arrive():
        ep.send(b"first", 0)
        ep.send(b"later", 0)
        ep.progress()

    buffer = bytearray(5)
    with interrupted(arrive):
        ep.recv_into(buffer)
    assert buffer == b"first", "the interrupted call was to have had the message"
    assert ep.try_probe(tag=1) is None
    assert (receive(ep), ep.recv().data) == (b"first", b"later")


@pytest.mark.parametrize(
    "receive",
    [
        lambda ep: ep.recv().data,
        lambda ep: ep.recv_loan().data,
        into(lambda ep, buffer: ep.recv_into(buffer)),
        into(drained),
    ],
)
def test_a_loaned_message_that_arrives_with_ctrl_c_keeps_its_place(ep, receive):
    ep.send(b"first", 0)
    ep.send(b"later", 0)
    with pytest.raises(KeyboardInterrupt):
        # Both are called from C, so that no handler runs between them.
        list(map(operator.call, [_thread.interrupt_main, ep.recv_loan]))
    assert ep.counters()["messages_received"] == 1, "the interrupted call was to have had it"
    assert (receive(ep), ep.recv().data) == (b"first", b"later")


class InterruptsOnce:
    is_armed = True

    def __reduce__(self):
        return interrupt_once, ()


def interrupt_once():
    if InterruptsOnce.is_armed:
        InterruptsOnce.is_armed = False
        raise KeyboardInterrupt


def test_ctrl_c_during_unpickling_loses_nothing(ep):
    ep.send_object([np.arange(200), InterruptsOnce()], 0)
    with pytest.raises(KeyboardInterrupt):
        ep.recv_object()
    assert ep.recv_object(timeout=0).data[0][-1] == 199


def test_a_free_threaded_python_keeps_the_gil_off():
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    assert has_gil == ("t" not in sys.abiflags)
