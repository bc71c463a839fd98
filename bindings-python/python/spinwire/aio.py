"""An endpoint's waiting calls, for asyncio.

They have no timeouts of their own: use `asyncio.timeout`. A cancelled receive loses no message,
and the peer of a cancelled send gets all of it or none.
"""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TYPE_CHECKING, Any, Self, cast

from ._async_group import AsyncGroup
from ._pump import finish
from ._spinwire import (
    Address,
    Claim,
    Endpoint,
    Loan,
    LoanedMessage,
    Message,
    PeerEvent,
    Remote,
    Request,
    Status,
    _Call,
)

if TYPE_CHECKING:
    from ._spinwire import _Data

__all__ = ["AsyncEndpoint", "AsyncGroup"]


class AsyncEndpoint:
    """Wraps an endpoint, whose other calls, and other threads, can go on being used."""

    endpoint: Endpoint
    """The endpoint itself, for the calls that never wait."""
    world: AsyncGroup
    """The group of all the job's ranks."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.world = AsyncGroup(endpoint, endpoint.world)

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

    async def _send(self, name: str, data: object, dest: int, tag: int) -> None:
        await finish(self.endpoint, _Call.send(self.endpoint, name, data, dest, tag), is_send=True)

    def _receive(
        self, name: str, source: int | None, tag: int | None, ignore: int, buffer: object = None
    ) -> Awaitable[Any]:
        call = _Call.receive(self.endpoint, name, source, tag, ignore, buffer)
        return finish(self.endpoint, call)

    def _other(self, name: str, argument: object = None) -> Awaitable[Any]:
        return finish(self.endpoint, _Call.other(self.endpoint, name, argument))

    async def send(self, data: "_Data", dest: int, tag: int = 0) -> None:
        """Sends a buffer's bytes, and returns once they need no further call to arrive."""
        await self._send("send", data, dest, tag)

    async def ssend(self, data: "_Data", dest: int, tag: int = 0) -> None:
        """Sends a buffer's bytes, and returns once a receive has them."""
        await self._send("ssend", data, dest, tag)

    async def send_object(self, obj: object, dest: int, tag: int = 0) -> None:
        """Pickles an object for recv_object."""
        await self._send("send_object", obj, dest, tag)

    async def send_loan(self, loan: Loan, dest: int, tag: int = 0) -> None:
        """Sends a loan. If the send fails or is withdrawn, the loan is still yours."""
        await self._send("send_loan", loan, dest, tag)

    async def sendrecv(
        self,
        data: "_Data",
        dest: int,
        buffer: "_Data",
        source: int | None,
        tag: int = 0,
        *,
        recv_tag: int | None = None,
    ) -> Status:
        """Sends `data` and receives into `buffer`, so that neither waits for the other."""
        call = _Call.sendrecv(self.endpoint, data, dest, buffer, source, tag, recv_tag)
        return await finish(self.endpoint, call)

    async def recv(
        self, source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> Message[bytes]:
        """Receives a message of any length as bytes."""
        return cast("Message[bytes]", await self._receive("recv", source, tag, ignore))

    async def recv_into(
        self, buffer: "_Data", source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> Status:
        """Receives a message into a buffer."""
        return cast("Status", await self._receive("recv_into", source, tag, ignore, buffer))

    async def recv_object(
        self, source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> Message[Any]:
        """Receives and unpickles what send_object sent, and nothing else."""
        return cast("Message[Any]", await self._receive("recv_object", source, tag, ignore))

    async def recv_loan(
        self, source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> LoanedMessage:
        """Receives a message of any length, to be read where it lies."""
        return cast("LoanedMessage", await self._receive("recv_loan", source, tag, ignore))

    async def probe(
        self, source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> Status:
        """Waits for a message, and describes it without receiving it."""
        return cast("Status", await self._receive("probe", source, tag, ignore))

    async def claim(
        self, source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> Claim:
        """Waits for a message, and sets it aside."""
        return cast("Claim", await self._receive("claim", source, tag, ignore))

    async def loan(self, nbytes: int) -> Loan:
        """Takes a buffer from the endpoint's pool, waiting for room if it must."""
        return cast(Loan, await self._other("loan", nbytes))

    async def wait(self, request: Request) -> Status:
        """Waits for a request. Cancelling this leaves the request pending."""
        return cast(Status, await self._other("wait", request))

    async def wait_all(self, requests: Iterable[Request]) -> list[Status]:
        """Waits for each request in turn, and stops at the first that has failed."""
        return [await self.wait(request) for request in list(requests)]

    async def attach(self, rank: int, key: "_Data") -> Remote:
        """Attaches a window. Start its accesses as requests, and `wait` for those."""
        return cast(Remote, await self._other("attach", (rank, key)))

    async def barrier(self) -> None:
        """Waits until every rank of the job has called this. One task at a time may.

        After a cancellation, calling it again goes on with the same barrier.
        """
        await self._other("barrier")

    async def peer_event(self) -> PeerEvent:
        """Waits for a peer to connect or go."""
        return cast(PeerEvent, await self._other("peer_event"))

    async def connect(self, address: Address | str | bytes) -> int:
        """Connects to an endpoint, and gives its rank here."""
        return cast(int, await self._other("connect", address))

    async def connect_when_up(self, address: Address | str | bytes) -> int:
        """Like connect, but calls again for as long as nothing answers."""
        return cast(int, await self._other("connect_when_up", address))

    async def link(self, ranks: Iterable[int]) -> None:
        """Makes the links to these peers now."""
        await self._other("link", ranks)
