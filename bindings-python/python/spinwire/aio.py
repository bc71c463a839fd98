"""An endpoint's waiting calls, for asyncio.

They have no timeouts of their own: use `asyncio.timeout`. A cancelled receive loses no message,
and the peer of a cancelled send gets all of it or none.
"""

import asyncio
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self, TypeVar

from ._errors import TimeoutError
from ._pump import finish
from ._spinwire import (
    Address,
    Claim,
    Endpoint,
    Loan,
    LoanedMessage,
    Message,
    PeerEvent,
    Request,
    Status,
    _Stepper,
)

if TYPE_CHECKING:
    from ._spinwire import _Data

__all__ = ["AsyncEndpoint"]

_T = TypeVar("_T")


class AsyncEndpoint:
    """Wraps an endpoint, whose other calls, and other threads, can go on being used."""

    endpoint: Endpoint
    """The endpoint itself, for the calls that never wait."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.endpoint.__exit__, *exception)

    async def close(self) -> None:
        """Closes the endpoint. Tasks that wait on it get ClosedError."""
        await asyncio.to_thread(self.endpoint.close)

    async def abort(self) -> None:
        """Like close, for a program that has failed: peers see a loss."""
        await asyncio.to_thread(self.endpoint.abort)

    async def send(self, data: "_Data", dest: int, tag: int = 0) -> None:
        """Sends a buffer's bytes, and returns once they need no further call to arrive."""
        await finish(self.endpoint, _Stepper.sending(self.endpoint, data, dest, tag, False))

    async def ssend(self, data: "_Data", dest: int, tag: int = 0) -> None:
        """Sends a buffer's bytes, and returns once a receive has them."""
        await finish(self.endpoint, _Stepper.sending(self.endpoint, data, dest, tag, True))

    async def send_object(self, obj: object, dest: int, tag: int = 0) -> None:
        """Pickles an object for recv_object."""
        await finish(self.endpoint, _Stepper.sending_object(self.endpoint, obj, dest, tag))

    async def recv(
        self, source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> Message[bytes]:
        """Receives a message of any length as bytes."""
        return await finish(
            self.endpoint, _Stepper.fetching(self.endpoint, source, tag, ignore, False)
        )

    async def recv_into(
        self, buffer: "_Data", source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> Status:
        """Receives a message into a buffer."""
        return await finish(
            self.endpoint, _Stepper.filling(self.endpoint, buffer, source, tag, ignore)
        )

    async def recv_object(
        self, source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> Message[Any]:
        """Receives and unpickles what send_object sent, and nothing else."""
        return await finish(
            self.endpoint, _Stepper.fetching(self.endpoint, source, tag, ignore, True)
        )

    async def loan(self, nbytes: int) -> Loan:
        """Takes a buffer from the endpoint's pool, waiting for room if it must."""
        return await finish(self.endpoint, _Stepper.loaning(self.endpoint, nbytes))

    async def send_loan(self, loan: Loan, dest: int, tag: int = 0) -> None:
        """Sends a loan. If the send fails or is withdrawn, the loan is still yours."""
        await finish(self.endpoint, _Stepper.lending(self.endpoint, loan, dest, tag))

    async def recv_loan(
        self, source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> LoanedMessage:
        """Receives a message of any length, to be read where it lies."""
        return await finish(self.endpoint, _Stepper.borrowing(self.endpoint, source, tag, ignore))

    async def probe(
        self, source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> Status:
        """Waits for a message, and describes it without receiving it."""
        return await finish(self.endpoint, _Stepper.probing(self.endpoint, source, tag, ignore))

    async def claim(
        self, source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> Claim:
        """Waits for a message, and sets it aside."""
        return await finish(self.endpoint, _Stepper.claiming(self.endpoint, source, tag, ignore))

    async def wait(self, request: Request) -> Status:
        """Waits for a request. Cancelling this leaves the request pending."""
        return await finish(self.endpoint, _Stepper.waiting(self.endpoint, request))

    async def wait_all(self, requests: Iterable[Request]) -> list[Status]:
        """Waits for each request in turn, and stops at the first that has failed."""
        return [await self.wait(request) for request in list(requests)]

    async def peer_event(self) -> PeerEvent:
        """Waits for a peer to connect or go."""
        return await finish(self.endpoint, _Stepper.watching_peers(self.endpoint))

    async def connect(self, address: Address | str | bytes) -> int:
        """Connects to an endpoint, and gives its rank here. It borrows a thread of the loop's."""
        return await _resume(lambda timeout: self.endpoint.connect(address, timeout))

    async def connect_when_up(self, address: Address | str | bytes) -> int:
        """Like connect, but calls again for as long as nothing answers."""
        return await _resume(lambda timeout: self.endpoint.connect_when_up(address, timeout))

    async def link(self, ranks: Iterable[int]) -> None:
        """Makes the links to these peers now. It borrows a thread of the loop's."""
        chosen = list(ranks)
        await _resume(lambda timeout: self.endpoint.link(chosen, timeout))


async def _resume(call: Callable[[float], _T]) -> _T:
    """Repeats a call in slices, so that its thread is soon free after a cancellation."""
    while True:
        try:
            return await asyncio.to_thread(call, 0.05)
        except TimeoutError:
            continue
