"""Drives an endpoint from an event loop, for as long as some task waits on it."""

import asyncio
from typing import TypeVar

from ._errors import Error
from ._spinwire import Endpoint, _Stepper

T = TypeVar("T")

# Nothing wakes the loop when a loan comes back, so a task that lacks room looks this often.
_LOOK_INTERVAL = 0.001


class _Pump:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.loop = asyncio.get_running_loop()
        self.waiters: dict[_Stepper[object], asyncio.Future[None]] = {}
        self.tasks = 0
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
        waiting = [(stepper, woken) for stepper, woken in self.waiters.items() if not woken.done()]
        try:
            ready = _Stepper.ready_or_arm(self.endpoint, [stepper for stepper, _ in waiting])
        except Error:
            # The endpoint is closed. Each task learns that from its own next step.
            ready = [(index, None) for index in range(len(waiting))]
        if ready is None:
            return
        for index, error in ready:
            woken = waiting[index][1]
            if woken.done():
                continue
            if error is None:
                woken.set_result(None)
            else:
                woken.set_exception(error)
        self.turn_soon()

    async def until_ready(self, stepper: "_Stepper[object]") -> None:
        woken = self.waiters[stepper] = self.loop.create_future()
        self.turn_soon()
        try:
            await woken
        finally:
            del self.waiters[stepper]


_pumps: dict[Endpoint, _Pump] = {}


async def finish(endpoint: Endpoint, stepper: "_Stepper[T]") -> T:
    """Takes an operation's steps. It cannot be cancelled between the last one and returning."""
    try:
        return (stepper.step() or await _wait_and_step(endpoint, stepper))[0]
    except GeneratorExit:
        # The collector must not wait. Dropping the stepper backs out without waiting.
        raise
    except BaseException:
        stepper.back_out()
        raise


async def _wait_and_step(endpoint: Endpoint, stepper: "_Stepper[T]") -> tuple[T]:
    pump = _pumps.get(endpoint)
    if pump is None or pump.loop.is_closed():
        pump = _pumps[endpoint] = _Pump(endpoint)
    if pump.loop is not asyncio.get_running_loop():
        raise RuntimeError("another event loop is waiting on this endpoint; give each loop its own")
    pump.tasks += 1
    try:
        while True:
            if stepper.lacks_room():
                await asyncio.sleep(_LOOK_INTERVAL)
            else:
                await pump.until_ready(stepper)
            if result := stepper.step():
                return result
    finally:
        pump.tasks -= 1
        if pump.tasks == 0 and _pumps.get(endpoint) is pump:
            del _pumps[endpoint]
            pump.stop()
