"""Drives an endpoint from an event loop, for as long as some task waits on it."""

import asyncio
import contextlib
import itertools
from typing import TypeVar

from ._errors import Error
from ._spinwire import Endpoint, _Call

T = TypeVar("T")

# Of the sends that need no waiting, one in so many lets the loop run.
_SENDS_PER_TURN = 16
_sends = itertools.count(1)


class _Pump:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.loop = asyncio.get_running_loop()
        self.waiters: dict[int, asyncio.Future[None]] = {}
        self.next_turn: asyncio.Handle | None = None
        self.fd = endpoint.fd()
        self.loop.add_reader(self.fd, self.turn)

    def stop(self) -> None:
        self.loop.remove_reader(self.fd)
        if self.next_turn is not None:
            self.next_turn.cancel()

    def turn_soon(self) -> None:
        if self.next_turn is None:
            self.next_turn = self.loop.call_soon(self.scheduled_turn)

    def scheduled_turn(self) -> None:
        self.next_turn = None
        self.turn()

    def turn(self) -> None:
        try:
            words = _Call.turn(self.endpoint)
        except Error:
            # The endpoint is closed. Each task learns that from its own next step.
            words = list(self.waiters)
        if words is None:
            return
        for word in words:
            if (woken := self.waiters.get(word)) and not woken.done():
                woken.set_result(None)
        self.turn_soon()


_pumps: dict[Endpoint, _Pump] = {}


async def _wait(endpoint: Endpoint, call: "_Call[object]") -> None:
    """Returns once it is worth taking the call's next step."""
    pump = _pumps.get(endpoint)
    if pump is not None and not pump.loop.is_closed():
        if pump.loop is not asyncio.get_running_loop():
            raise RuntimeError(
                "another event loop is waiting on this endpoint; give each loop its own"
            )
    else:
        pump = None
    if not call.subscribe():
        return
    pump = _pumps[endpoint] = pump or _Pump(endpoint)
    woken = pump.waiters[call.word] = pump.loop.create_future()
    pump.turn_soon()
    try:
        await woken
    finally:
        del pump.waiters[call.word]
        if not pump.waiters and _pumps.get(endpoint) is pump:
            del _pumps[endpoint]
            pump.stop()


async def finish(endpoint: Endpoint, call: "_Call[T]", *, is_send: bool = False) -> T:
    """Takes a call's steps. It cannot be cancelled between the last one and returning."""
    try:
        # The call has been submitted, so it keeps its place while other tasks run.
        if not is_send or next(_sends) % _SENDS_PER_TURN == 0:
            await asyncio.sleep(0)
        while not (result := call.step()):
            await _wait(endpoint, call)
        return result[0]
    except GeneratorExit:
        # The collector must not wait. Dropping the call backs out without waiting.
        raise
    except BaseException:
        while not call.cancel():
            with contextlib.suppress(asyncio.CancelledError):
                await _wait(endpoint, call)
        raise
