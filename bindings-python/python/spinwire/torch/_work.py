"""Operations under way, as PyTorch sees them, and the thread that ends a group's collectives."""

import atexit
import contextlib
import queue
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]
import torch.distributed as dist  # type: ignore[import-not-found, unused-ignore]

from .._errors import Error, TimeoutError, make
from .._spinwire import Endpoint, Request

# How long the interpreter's exit waits for collectives that the program has not waited for.
_GRACE = 5.0
_THREAD = "spinwire-torch"


class BackendError(dist.DistBackendError, Error):  # type: ignore[misc, unused-ignore]
    """A spinwire.Error that is a RuntimeError too, as PyTorch's programs expect."""

    __module__ = "spinwire.torch"


def translated(error: Error) -> BackendError:
    remedy = "its members can call shrink for a new one"
    made = BackendError(str(error).replace(remedy, "start the job again, or use another group"))
    made.kind, made.status = error.kind, error.status
    return made


def seconds(timeout: timedelta | None) -> float | None:
    """PyTorch writes 0 or less for none."""
    return None if timeout is None else max(timeout.total_seconds(), 0) or None


class Work(dist.Work):  # type: ignore[misc, unused-ignore]
    """One that has ended."""

    def __init__(self, tensors: Any) -> None:
        super().__init__()
        self._tensors = tensors
        self._error: BaseException | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._error:
            raise self._error
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> BaseException | None:
        return self._error

    def result(self) -> Any:
        return self._tensors

    def get_future(self) -> Any:
        ended = torch.futures.Future()
        self._when_ended(lambda: ended.set_result(None))
        # C++ takes what set_exception gives for a value, but sees that a callback has failed.
        return ended.then(lambda _: self.wait() and self._tensors)

    def _when_ended(self, callback: Callable[[], None]) -> None:
        callback()


class Collective(Work):
    """Calls of the engine, and a last step. The group's thread ends it, unless `wait` is first."""

    def __init__(
        self, tensors: Any, calls: list[Any], last: Callable[[], None] | None, timeout: float
    ) -> None:
        super().__init__(tensors)
        self._calls, self._last, self._timeout = calls, last, timeout
        self._running, self._has_ended = threading.Lock(), threading.Event()
        self._callbacks: list[Callable[[], None]] = []

    def end(self) -> None:
        with self._running:
            if not self._has_ended.is_set():
                try:
                    for call in self._calls:
                        call.run(self._timeout)
                    if self._last:
                        self._last()
                except BaseException as error:
                    self._error = translated(error) if isinstance(error, Error) else error
                self._calls, self._last = [], None
                self._has_ended.set()
        self._call_back()

    def _call_back(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._callbacks.pop(0)()

    def _when_ended(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        # A callback may wait for another future, and so hold up the thread that ends those.
        if threading.current_thread().name == _THREAD:
            self.end()
        elif self._has_ended.is_set():
            self._call_back()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._has_ended.is_set():
            pass
        elif (limit := seconds(timeout)) is None:
            self.end()
        elif not self._has_ended.wait(limit):
            words = f"the collective has not ended in {limit:g} s; it goes on, so wait again"
            raise translated(make("Timeout", words, None))
        return super().wait()

    def is_completed(self) -> bool:
        return self._has_ended.is_set()


class Message(Work):
    """A send or a receive."""

    def __init__(self, tensors: Any, request: Request, timeout: float) -> None:
        super().__init__(tensors)
        self._request, self._timeout = request, timeout

    def wait(self, timeout: timedelta | None = None) -> bool:
        try:
            self._request.wait(seconds(timeout) or self._timeout)
        except Error as error:
            # Otherwise a later message would be written to a tensor that the program has given up.
            if isinstance(error, TimeoutError):
                self._request.cancel()
            self._error = translated(error)
            raise self._error from None
        return True

    def is_completed(self) -> bool:
        try:
            return self._request.test() is not None
        except Error as error:
            self._error = translated(error)
            return True

    def _source_rank(self) -> int:
        return self._request.wait(0).source

    source_rank = _source_rank

    def _when_ended(self, callback: Callable[[], None]) -> None:
        def follow() -> None:
            with contextlib.suppress(Error):
                self.wait()
            callback()

        # Messages end in any order, so they cannot share a thread.
        threading.Thread(target=follow, name=_THREAD, daemon=True).start()


class Finisher:
    """A thread that ends a group's collectives in their order. DDP waits only for their futures."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._queue: queue.SimpleQueue[Collective | None] = queue.SimpleQueue()
        self._unfinished: dict[int, Collective] = {}
        self._thread = threading.Thread(target=self._run, name=_THREAD, daemon=True)
        self._thread.start()
        # A thread that is inside PyTorch when the interpreter ends would abort the process.
        atexit.register(self.stop, _GRACE)

    def add(self, work: Collective) -> None:
        self._unfinished[id(work)] = work
        self._queue.put(work)

    def unfinished(self) -> list[Collective]:
        return list(self._unfinished.copy().values())

    def _run(self) -> None:
        while work := self._queue.get():
            work.end()
            del self._unfinished[id(work)], work

    def stop(self, grace: float | None = None) -> None:
        self._queue.put(None)
        self._thread.join(grace)
        if self._thread.is_alive():
            self._endpoint.abort()
            self._thread.join()
        if grace is None:
            atexit.unregister(self.stop)
