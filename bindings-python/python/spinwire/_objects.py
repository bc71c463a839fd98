"""The object forms of collectives. Each is two of its kind: for the lengths, and for the pickles.

They yield the arguments of those, and last their result in a tuple, so that a thread or a task can
take the steps. A member that cannot pickle still takes part, with no bytes, so that none hangs.
"""

import itertools
import struct
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from . import _pickling
from ._errors import make
from ._spinwire import Group

Steps: TypeAlias = Iterator[dict[str, Any] | tuple[Any]]

# Arrays are built on the bytes where they arrive, so each part starts at a multiple of this.
_ALIGNMENT = 16


def _pack(obj: object) -> bytes:
    data, parts = _pickling.dump(obj)
    lengths = [len(data), *(part.nbytes for part in parts)]
    head = struct.pack(f"<{1 + len(lengths)}Q", len(lengths), *lengths)
    pieces = [memoryview(head), memoryview(data), *parts]
    return b"".join(it for piece in pieces for it in (piece, bytes(-piece.nbytes % _ALIGNMENT)))


def _unpack(packed: memoryview, rank: int) -> object:
    if not packed:
        words = f"rank {rank} of the group had no object to give; its own error says why"
        raise make("Mismatch", words, None)
    (count,) = struct.unpack_from("<Q", packed)
    pieces, end = [], 8 + 8 * count
    for length in struct.unpack_from(f"<{count}Q", packed, 8):
        start = end + -end % _ALIGNMENT
        pieces.append(packed[start : (end := start + length)])
    return _pickling.load(pieces[0], pieces[1:])


def _unpack_all(packed: bytearray, lengths: Sequence[int]) -> list[object]:
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    view = memoryview(packed)
    return [_unpack(view[start:end], rank) for rank, (start, end) in enumerate(bounds)]


def _packed(obj: object) -> tuple[bytes, Exception | None]:
    try:
        return _pack(obj), None
    except Exception as error:
        return b"", error


def _broadcast(group: Group, obj: object, root: int) -> Steps:
    is_root = group.rank == root
    own, error = _packed(obj) if is_root else (b"", None)
    length = array("Q", [len(own)])
    yield {"out": length, "root": root}
    packed = own if is_root else bytearray(length[0])
    yield {"out": packed, "root": root}
    if error:
        raise error
    yield (obj if is_root else _unpack(memoryview(packed), root),)


def _gather(group: Group, obj: object, root: int | None) -> Steps:
    (own, error), where = _packed(obj), {} if root is None else {"root": root}
    lengths = array("Q", bytes(8 * group.size))
    yield {"array": array("Q", [len(own)]), "out": lengths, **where}
    packed = bytearray(sum(lengths))
    yield {"array": own, "out": packed, "counts": lengths, **where}
    if error:
        raise error
    yield (_unpack_all(packed, lengths) if root in (None, group.rank) else None,)


def _scatter(group: Group, objects: Any, root: int) -> Steps:
    each, error = [b""] * group.size, None
    try:
        if group.rank == root:
            if len(objects := list(objects)) != group.size:
                words = f"the root has {len(objects)} objects; give one for each of {group.size}"
                raise make("InvalidArgument", words, None)
            each = [_pack(obj) for obj in objects]
    except Exception as raised:
        error = raised
    lengths, length = array("Q", map(len, each)), array("Q", [0])
    yield {"array": lengths, "out": length, "root": root}
    packed = bytearray(length[0])
    yield {"array": b"".join(each), "out": packed, "root": root, "counts": lengths}
    if error:
        raise error
    yield (_unpack(memoryview(packed), root),)


STEPS: dict[str, Callable[[Group, Any, int], Steps]] = {
    "broadcast": _broadcast,
    "gather": _gather,
    "allgather": lambda group, obj, _: _gather(group, obj, None),
    "scatter": _scatter,
}


def run(group: Group, name: str, obj: object, root: int, timeout: float | None) -> Any:
    steps, started = STEPS[name](group, obj, root), time.monotonic()
    while isinstance(step := next(steps), dict):
        left = None if timeout is None else max(timeout - (time.monotonic() - started), 0)
        first = step.pop("out" if name == "broadcast" else "array")
        getattr(group, name)(first, **step, timeout=left)
    return step[0]
