"""A group's waiting calls, for asyncio."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TYPE_CHECKING, Any, Self, cast

from . import _objects
from ._pump import finish
from ._spinwire import Endpoint, Group, Message, Status, _Call

if TYPE_CHECKING:
    from ._spinwire import _Counts, _Data, _Operand


class AsyncGroup:
    """Wraps a group of an endpoint.

    Collectives take their places in the order that their tasks start them. Cancelling one breaks
    the group, since the other members cannot do without it.
    """

    __module__ = "spinwire.aio"
    group: Group
    """The group itself, for the calls that never wait."""

    def __init__(self, endpoint: Endpoint, group: Group) -> None:
        self._endpoint, self.group = endpoint, group

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.group.close()

    @property
    def rank(self) -> int:
        """This member's rank in the group."""
        return self.group.rank

    @property
    def size(self) -> int:
        """The number of members."""
        return self.group.size

    async def _making(self, choice: object, key: int | None = None) -> Any:
        made = await finish(self._endpoint, _Call.making(self.group, choice, key))
        return made and AsyncGroup(self._endpoint, made)

    async def _collective(self, name: str, *arguments: Any, **options: Any) -> Any:
        call = _Call.collective(self.group, name, *arguments, **options)
        if not isinstance(call, tuple):
            return await finish(self._endpoint, call)
        await asyncio.sleep(0)
        return call[0]

    async def _with_objects(self, name: str, obj: object, root: int = 0) -> Any:
        steps = _objects.STEPS[name](self.group, obj, root)
        while isinstance(step := next(steps), dict):
            await self._collective(name, **step)
        return step[0]

    def _receive(
        self, name: str, source: int | None, tag: int | None, ignore: int, buffer: object = None
    ) -> Awaitable[Any]:
        call = _Call.receive(self._endpoint, name, source, tag, ignore, buffer, self.group)
        return finish(self._endpoint, call)

    async def split(self, color: int | None, key: int = 0) -> "AsyncGroup | None":
        """See Group.split."""
        return cast("AsyncGroup | None", await self._making(color, key))

    async def subgroup(self, ranks: Iterable[int]) -> "AsyncGroup":
        """See Group.subgroup."""
        return cast("AsyncGroup", await self._making(list(ranks)))

    async def shrink(self) -> "AsyncGroup":
        """See Group.shrink. After a cancellation, calling it again goes on."""
        return cast("AsyncGroup", await self._making(None))

    async def barrier(self) -> None:
        """See Group.barrier."""
        await self._collective("barrier")

    async def broadcast(self, buffer: "_Operand", root: int = 0) -> Any:
        """See Group.broadcast."""
        return await self._collective("broadcast", out=buffer, root=root)

    async def allreduce(
        self, array: "_Operand | None", out: "_Data | None" = None, op: str = "sum"
    ) -> Any:
        """See Group.allreduce."""
        return await self._collective("allreduce", array, out, op=op)

    async def reduce(
        self, array: "_Operand | None", out: "_Data | None" = None, op: str = "sum", root: int = 0
    ) -> Any:
        """See Group.reduce."""
        return await self._collective("reduce", array, out, op=op, root=root)

    async def scan(
        self, array: "_Operand | None", out: "_Data | None" = None, op: str = "sum"
    ) -> Any:
        """See Group.scan."""
        return await self._collective("scan", array, out, op=op)

    async def reduce_scatter(
        self,
        array: "_Operand | None",
        out: "_Data | None" = None,
        op: str = "sum",
        *,
        counts: "_Counts" = None,
    ) -> Any:
        """See Group.reduce_scatter."""
        return await self._collective("reduce_scatter", array, out, op=op, counts=counts)

    async def gather(
        self,
        array: "_Operand | None",
        out: "_Data | None" = None,
        root: int = 0,
        *,
        counts: "_Counts" = None,
    ) -> Any:
        """See Group.gather."""
        return await self._collective("gather", array, out, root=root, counts=counts)

    async def allgather(
        self, array: "_Operand | None", out: "_Data | None" = None, *, counts: "_Counts" = None
    ) -> Any:
        """See Group.allgather."""
        return await self._collective("allgather", array, out, counts=counts)

    async def scatter(
        self,
        array: "_Operand | None",
        out: "_Data | None" = None,
        root: int = 0,
        *,
        counts: "_Counts" = None,
    ) -> Any:
        """See Group.scatter."""
        return await self._collective("scatter", array, out, root=root, counts=counts)

    async def alltoall(
        self,
        array: "_Operand | None",
        out: "_Data | None" = None,
        *,
        counts: "_Counts" = None,
        recv_counts: "_Counts" = None,
    ) -> Any:
        """See Group.alltoall."""
        return await self._collective(
            "alltoall", array, out, counts=counts, recv_counts=recv_counts
        )

    async def broadcast_object(self, obj: object = None, root: int = 0) -> Any:
        """See Group.broadcast_object. Start no other collective of the group until it has ended."""
        return await self._with_objects("broadcast", obj, root)

    async def gather_object(self, obj: object, root: int = 0) -> list[Any] | None:
        """See Group.gather_object, and broadcast_object."""
        return cast("list[Any] | None", await self._with_objects("gather", obj, root))

    async def allgather_object(self, obj: object) -> list[Any]:
        """See Group.allgather_object, and broadcast_object."""
        return cast("list[Any]", await self._with_objects("allgather", obj))

    async def scatter_object(self, objects: Iterable[object] | None = None, root: int = 0) -> Any:
        """See Group.scatter_object, and broadcast_object."""
        return await self._with_objects("scatter", objects, root)

    async def send(self, data: "_Data", dest: int, tag: int = 0) -> None:
        """See Group.send."""
        call = _Call.send(self._endpoint, "send", data, dest, tag, self.group)
        await finish(self._endpoint, call, is_send=True)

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
        """See Group.sendrecv."""
        call = _Call.sendrecv(self.group, data, dest, buffer, source, tag, recv_tag)
        return await finish(self._endpoint, call)

    async def recv(
        self, source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> Message[bytes]:
        """See Group.recv."""
        return cast("Message[bytes]", await self._receive("recv", source, tag, ignore))

    async def recv_into(
        self, buffer: "_Data", source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> Status:
        """See Group.recv_into."""
        return cast("Status", await self._receive("recv_into", source, tag, ignore, buffer))

    async def probe(
        self, source: int | None = None, tag: int | None = None, *, ignore: int = 0
    ) -> Status:
        """See Group.probe."""
        return cast("Status", await self._receive("probe", source, tag, ignore))
