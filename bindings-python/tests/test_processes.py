import asyncio
import multiprocessing
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import spinwire
from spinwire.aio import AsyncEndpoint, AsyncGroup


def greet_and_die(address):
    ep = spinwire.standalone()
    parent = ep.connect(address)
    ep.send_object(os.getpid(), parent)
    ep.recv(parent)
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize(
    "receive", [lambda ep: ep.recv(), lambda ep: asyncio.run(AsyncEndpoint(ep).recv())]
)
def test_multiprocessing_and_a_killed_peer(ep, method, receive):
    child = multiprocessing.get_context(method).Process(target=greet_and_die, args=(ep.address(),))
    child.start()
    greeting = ep.recv_object()
    assert greeting.data == child.pid
    ep.send(b"", greeting.source)
    with pytest.raises(spinwire.PeerLostError) as raised:
        receive(ep)
    child.join()
    assert raised.value.rank == greeting.source
    assert [ep.peer_event().kind for _ in range(2)] == ["connected", "lost"]


def test_an_inherited_endpoint_fails_and_leaves_the_parent_alone(python):
    program = """if True:
        import os, spinwire
        ep = spinwire.init()
        request = ep.irecv(bytearray(2))
        if os.fork() == 0:
            try:
                ep.send(b"", 0)
            except spinwire.ClosedError as error:
                print(error.kind)
        else:
            os.wait()
            ep.send(b"hi", 0)
            print(request.wait().nbytes)
    """
    assert python("-c", program) == "forked\n2\n"


def test_a_job_with_a_barrier_and_a_send_left_to_the_exit(python):
    program = """if True:
        import spinwire, threading
        ep = spinwire.init()
        threading.Thread(target=ep.recv, kwargs={"tag": 9}, daemon=True).start()
        ep.barrier()
        if ep.rank == 0:
            print(sum(len(ep.recv(rank, 0).data) for rank in range(1, ep.size)))
        else:
            ep.isend(bytes(1_000_000), 0)
    """
    assert python("-c", program, ranks=3) == "2000000\n"


@pytest.mark.parametrize(
    "holder",
    ["", "threading.Thread(target=ep.recv, kwargs={'tag': 9}, daemon=True).start()"],
    ids=["nobody", "daemon"],
)
def test_a_normal_exit_is_a_close_and_comes_after_the_exit_handlers(python, holder):
    program = f"""if True:
        import atexit, spinwire, threading
        atexit.register(lambda: ep.rank == 1 and ep.send(b"last words", 0))
        ep = spinwire.init()
        {holder}
        ep.barrier()
        if ep.rank == 0:
            print(bytes(ep.recv(1, 0).data), ep.peer_event().kind)
            while (event := ep.peer_event()) is None:
                ep.progress()
            print(event.kind)
    """
    assert python("-c", program, ranks=2) == "b'last words' connected\nclosed\n"


@pytest.mark.parametrize(
    "start",
    ["main()", "atexit.register(main); weakref.finalize(main, int)"],
    ids=["at once", "in the last exit handler"],
)
def test_a_normal_exit_is_a_close_when_only_a_request_is_left(python, start):
    program = f"""if True:
        import atexit, spinwire, threading, weakref
        def main():
            ep = spinwire.init()
            if ep.rank == 1:
                request = ep.irecv(bytearray(8), tag=9)
                threading.Thread(target=request.wait, daemon=True).start()
            ep.barrier()
            if ep.rank == 0:
                while (event := ep.peer_event()) is None or event.kind == "connected":
                    ep.progress()
                print(event.kind)
        {start}
    """
    assert python("-c", program, ranks=2) == "closed\n"


def test_importing_does_nothing(python):
    program = """if True:
        import os, sys
        def state():
            status = [line for line in open("/proc/self/status") if line.startswith(("Thr", "Sig"))]
            return status[:1] + status[-3:], os.listdir("/proc/self/fd"), dict(os.environ)
        before = state()
        import spinwire
        print(state() == before, {"asyncio", "numpy", "pickle"} & set(sys.modules))
    """
    assert python("-c", program) == "True set()\n"


def test_addresses(ep):
    address = ep.address()
    copies = {
        pickle.loads(pickle.dumps(address)),
        spinwire.Address(f" {address}\r\n"),
        spinwire.Address(bytes(address)),
    }
    assert copies == {address}
    assert str(address) not in repr(address)


def test_an_address_from_host_and_key(threads):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    key = "sixteen letters or more"
    with (
        spinwire.standalone(port=port, key=key, interface="lo") as server,
        spinwire.standalone(interface="lo") as ep,
    ):
        received = threads.submit(server.recv)
        ep.send(b"hi", ep.connect(spinwire.Address.from_host(f"127.0.0.1:{port}", key)))
        assert received.result().data == b"hi"


def test_a_job_from_an_all_gather(threads):
    slots, together = [b""] * 3, threading.Barrier(3)

    def rank_of(rank):
        def all_gather(own):
            together.wait()
            slots[rank] = own
            together.wait()
            return list(slots)

        with spinwire.from_all_gather(rank, 3, all_gather) as ep:
            ep.send_object(ep.rank, (rank + 1) % ep.size)
            heard = ep.recv_object().data
            ep.barrier()
            return heard

    assert list(threads.map(rank_of, range(3))) == [2, 0, 1]
    with pytest.raises(ZeroDivisionError):
        spinwire.from_all_gather(0, 1, lambda own: 1 / 0)
    with pytest.raises(spinwire.ArgumentError, match="each of 2 ranks"):
        spinwire.from_all_gather(0, 2, lambda own: [own])


def test_the_commands(python):
    assert python("-m", "spinwire", "--version") == f"spinwire {spinwire.__version__}\n"
    folder = Path(sys.executable).parent
    tiny = ["--batches", "1", "--batch-us", "200", "--check", "--case", "latency:8"]
    assert "transport shm" in subprocess.check_output([folder / "spinwire-bench", *tiny], text=True)
    failing = [folder / "spinwire", "run", "-n", "2", "--", "sh", "-c", "exit 7"]
    assert subprocess.run(failing, capture_output=True).returncode == 7


@pytest.mark.parametrize(
    ("name", "ranks", "output"),
    [
        ("halo", 3, "3 ranks match the serial result\n"),
        (
            "farm",
            None,
            "a worker was lost, and its task goes to another\nthere are 9592 primes below 100000\n",
        ),
        ("server", None, "answered 9 requests of 3 clients\n"),
    ],
)
def test_examples(python, root, name, ranks, output):
    assert python(root / f"bindings-python/examples/{name}.py", ranks=ranks) == output


def test_the_example_that_survives_a_killed_rank(root):
    launcher = [Path(sys.executable).with_name("spinwire"), "run", "--keep-going", "-n", "4", "--"]
    command = [*launcher, sys.executable, root / "bindings-python/examples/survivors.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.stdout == "ranks (0, 2, 3) found that pi is 3.14159\n", done.stderr


@pytest.mark.parametrize(("page", "ranks"), [("python", None), ("mpi", 3)])
def test_the_manual(python, root, page, ranks):
    examples = re.findall(r"```python\n(.*?)```", (root / f"docs/{page}.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        python("-c", example, ranks=ranks)


def test_everything_public_has_a_docstring():
    for owner in [
        AsyncEndpoint,
        AsyncGroup,
        *(getattr(spinwire, name) for name in spinwire.__all__),
    ]:
        assert owner.__doc__, owner
        if isinstance(owner, type) and not issubclass(owner, Exception):
            bare = [
                name for name in vars(owner) if name[0] != "_" and not getattr(owner, name).__doc__
            ]
            assert not bare, owner
