"""PyTorch's process group, in terms of ours."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, TypeAlias

import torch  # type: ignore[import-not-found, unused-ignore]
import torch.distributed as dist  # type: ignore[import-not-found, unused-ignore]

from .._errors import Error, make
from .._spinwire import Endpoint, Group, Request, _Call
from ._meeting import meet
from ._work import Collective, Finisher, Message, Work, seconds, translated

NAME = "spinwire"

Tensor: TypeAlias = Any
Tensors: TypeAlias = list[Any]

# The name and the arguments of one of our collectives: array, out, op, root, counts, recv_counts.
Step: TypeAlias = tuple[Any, ...]

# By their hashes, which cost a third of what their other properties do.
_OPS = {
    hash(dist.ReduceOp(getattr(dist.ReduceOp, name))): name.lower()
    for name in ("SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR")
}
_UNSET = dist.AllreduceOptions().timeout
_ENDED = Work([])
_c10d = torch._C._distributed_c10d


def _invalid(words: str) -> Error:
    return translated(make("InvalidArgument", words, None))


def _only(tensors: Tensors) -> Any:
    if len(tensors) != 1:
        raise _invalid(f"each rank gives one tensor or list here, not {len(tensors)}")
    return tensors[0]


def _reduction(name: str, tensor: Tensor, out: Tensor, op: Any, *more: Any) -> Step:
    ours = _OPS.get(hash(op))
    if ours is None:
        if op != dist.ReduceOp.PREMUL_SUM:
            raise _invalid(f"spinwire has no reduction {op.op}")
        ours, tensor = "sum", (tensor.detach() * op.factor).to(tensor.dtype).view(tensor.shape)
    return name, tensor, out, "or" if ours == "sum" and out.dtype is torch.bool else ours, *more


def _lengths(tensors: Tensors) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def _if_uneven(tensors: Tensors) -> list[int] | None:
    return lengths if len(set(lengths := _lengths(tensors))) > 1 else None


def _joined(tensors: Tensors) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def _room(tensors: Tensors) -> tuple[Tensor, Callable[[], None]]:
    """One tensor in place of a list, and the step that copies it there."""
    if not all(tensor.is_cpu for tensor in tensors):
        raise _invalid("a tensor of the list is not in the CPU's memory; pass tensor.cpu()")
    room = tensors[0].new_empty(sum(_lengths(tensors)))

    def copy_out() -> None:
        # This thread may not be in the mode that the tensors were made in.
        with torch.inference_mode():
            for tensor, part in zip(tensors, room.split(_lengths(tensors)), strict=True):
                tensor.copy_(part.view(tensor.shape))

    return room, copy_out


class ProcessGroupSpinwire(dist.ProcessGroup):  # type: ignore[misc, unused-ignore]
    """What init_process_group and new_group make. Their `pg_options` are a dict of settings."""

    __module__ = "spinwire.torch"
    endpoint: Endpoint
    """It is shared with the default group, if that is one of these."""
    group: Group
    """Its members."""

    def __init__(self, options: Any, settings: dict[str, Any] | None = None) -> None:
        rank, size = options.group_rank, options.group_size
        super().__init__(rank, size)
        # With no device, a checkpoint does not know where to put its tensors.
        self._register_backend(torch.device("cpu"), self.BackendType.CUSTOM, None)
        self._name, self._store = options.group_id, options.store
        self._timeout: float = options.timeout.total_seconds()
        self._finisher: Finisher | None = None
        default = dist.group.WORLD if options.global_ranks_in_group else None
        self._owns_endpoint = bool(settings) or not isinstance(default, ProcessGroupSpinwire)
        try:
            if default is None or self._owns_endpoint:
                self.endpoint = meet(self._store, rank, size, self._timeout, settings or {})
                self.group = self.endpoint.world
            else:
                self.endpoint = default.endpoint
                self.group = default.group.subgroup(options.global_ranks_in_group, self._timeout)
        except Error as error:
            raise translated(error) from None

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return str(self._name)

    def setGroupName(self, name: str) -> None:
        self._name = name

    def get_group_store(self) -> Any:
        return self._store

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        finisher, self._finisher = self._finisher, None
        if finisher:
            finisher.stop()
        self.group.close()
        if self._owns_endpoint:
            self.endpoint.close()

    def abort(self) -> None:
        self.endpoint.abort()
        self.shutdown()

    def _limit(self, opts: Any) -> float:
        timeout = opts.timeout
        return self._timeout if timeout == _UNSET else seconds(timeout) or self._timeout

    def _run(
        self,
        opts: Any,
        result: Any,
        steps: Iterable[Step],
        last: Callable[[], None] | None = None,
    ) -> Work:
        is_async, limit = (
            (True, self._timeout) if opts is None else (opts.asyncOp, self._limit(opts))
        )
        calls = []
        try:
            for step in steps:
                if not isinstance(call := _Call.collective(self.group, *step), tuple):
                    if is_async:
                        calls.append(call)
                    else:
                        call.run(limit)
        except Error as error:
            raise translated(error) from None
        if not calls:
            if last:
                last()
            return Work(result) if is_async else _ENDED
        self._finisher = self._finisher or Finisher(self.endpoint)
        self._finisher.add(work := Collective(result, calls, last, limit))
        return work

    def _overload(self, name: str, *arguments: Any, **options: Any) -> Any:
        """Has PyTorch turn a short form of a call into the full one, which comes back to us."""
        given = (it for it in arguments if it is not None)
        return getattr(dist.ProcessGroup, name)(self, *given, **options)

    def barrier(self, opts: Any = None, **options: Any) -> Any:
        if not isinstance(opts, dist.BarrierOptions):
            return self._overload("barrier", opts, **options)
        # Earlier collectives end before it, and so must their last steps.
        earlier = self._finisher and self._finisher.unfinished()

        def await_earlier() -> None:
            for work in earlier or ():
                work.end()

        return self._run(opts, [], [("barrier",)], await_earlier)

    def broadcast(self, tensors: Tensors, opts: Any = None, *more: Any, **options: Any) -> Any:
        if not isinstance(opts, dist.BroadcastOptions):
            return self._overload("broadcast", tensors, opts, *more, **options)
        return self._run(opts, tensors, [("broadcast", None, _only(tensors), "sum", opts.rootRank)])

    def allreduce(self, tensors: Tensors, opts: Any = None, *more: Any, **options: Any) -> Any:
        if type(opts) is not dist.AllreduceOptions:
            return self._overload("allreduce", tensors, opts, *more, **options)
        if (tensor := _only(tensors)).is_sparse and opts.reduceOp == dist.ReduceOp.SUM:
            return self._sum_sparse(tensor, self._limit(opts))
        return self._run(opts, tensors, [_reduction("allreduce", tensor, tensor, opts.reduceOp)])

    def _sum_sparse(self, tensor: Tensor, limit: float) -> Work:
        """For the gradients of embeddings. Like Gloo, it gathers them."""
        try:
            first, *others = self.group.allgather_object(tensor.detach().coalesce(), limit)
        except Error as error:
            raise translated(error) from None
        with torch.no_grad():
            return Work([tensor.copy_(sum(others, first).coalesce())])

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        op = (opts or dist.AllreduceCoalescedOptions()).reduceOp
        return self._run(opts, tensors, [_reduction("allreduce", it, it, op) for it in tensors])

    def reduce(self, tensors: Tensors, opts: Any = None) -> Work:
        tensor, opts = _only(tensors), opts or dist.ReduceOptions()
        step = _reduction("reduce", tensor, tensor, opts.reduceOp, opts.rootRank)
        return self._run(opts, tensors, [step])

    def allgather(self, outputs: Tensors, inputs: Tensors, opts: Any = None, **options: Any) -> Any:
        if not isinstance(opts, _c10d.AllgatherOptions):
            return self._overload("allgather", outputs, inputs, opts, **options)
        room, copy_out = _room(parts := _only(outputs))
        step = "allgather", _only(inputs), room, "sum", 0, _if_uneven(parts)
        return self._run(opts, parts, [step], copy_out)

    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        room, copy_out = _room(parts := [tensor for each in outputs for tensor in each])
        return self._run(opts, parts, [("allgather", _joined(inputs), room)], copy_out)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self._run(opts, [output], [("allgather", tensor, output)])

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs = zip(inputs, outputs, strict=True)
        return self._run(opts, outputs, [("allgather", *pair) for pair in pairs])

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        opts, parts = opts or dist.GatherOptions(), _only(outputs) if outputs else []
        room, copy_out = _room(parts) if parts else (None, None)
        step = "gather", _only(inputs), room, "sum", opts.rootRank
        return self._run(opts, parts, [step], copy_out)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> Work:
        opts, parts = opts or dist.ScatterOptions(), _only(inputs) if inputs else []
        step = "scatter", _joined(parts) if parts else None, _only(outputs), "sum", opts.rootRank
        return self._run(opts, outputs, [step])

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> Work:
        op, parts = (opts or dist.ReduceScatterOptions()).reduceOp, _only(inputs)
        step = _reduction(
            "reduce_scatter", _joined(parts), _only(outputs), op, 0, _if_uneven(parts)
        )
        return self._run(opts, outputs, [step])

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        op, pairs = (
            (opts or dist.ReduceScatterOptions()).reduceOp,
            zip(inputs, outputs, strict=True),
        )
        return self._run(opts, outputs, [_reduction("reduce_scatter", *it, op) for it in pairs])

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        room, copy_out = _room(outputs)
        step = "alltoall", _joined(inputs), room, "sum", 0, _lengths(inputs), _lengths(outputs)
        return self._run(opts, outputs, [step], copy_out)

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, received: list[int], sent: list[int], opts: Any = None
    ) -> Work:
        # Always with counts, since other ranks may give theirs where this one does not.
        size = self.group.size
        sent, received = (
            sent or [len(tensor) // size] * size,
            received or [len(output) // size] * size,
        )
        return self._run(opts, [output], [("alltoall", tensor, output, "sum", 0, sent, received)])

    # Their names in other releases of PyTorch.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def _message(self, start: Callable[..., Request], tensors: Tensors, *where: Any) -> Work:
        try:
            return Message(tensors, start(_only(tensors), *where), self._timeout)
        except Error as error:
            raise translated(error) from None

    def send(self, tensors: Tensors, dest: int, tag: int) -> Work:
        return self._message(self.group.isend, tensors, dest, tag)

    def recv(self, tensors: Tensors, source: int, tag: int) -> Work:
        return self._message(self.group.irecv, tensors, source, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self._message(self.group.irecv, tensors, None, tag)
