"""New arrays for the results of collectives."""

import array
import math
import sys
from typing import Any

from ._errors import make


def new(model: Any, rows: int | None, dropped: int) -> object:
    """One of the model's kind, whose first axis is `rows` in place of `dropped` of the model's."""

    def changed(shape: Any) -> tuple[int, ...]:
        return tuple(shape) if rows is None else (rows, *shape[dropped:])

    if (numpy := sys.modules.get("numpy")) and isinstance(model, numpy.ndarray):
        return numpy.empty(changed(model.shape), model.dtype)
    if hasattr(model, "new_empty"):
        return model.new_empty(changed(model.shape))
    if isinstance(model, bytes | bytearray):
        return bytearray(math.prod(changed([len(model)])))
    if isinstance(model, array.array):
        return array.array(model.typecode, bytes(model.itemsize * math.prod(changed([len(model)]))))
    if numpy and hasattr(model, "__array__"):
        return new(numpy.asarray(model), rows, dropped)
    try:
        view: Any = memoryview(model)
        shape = changed(view.shape)
        made: Any = memoryview(bytearray(view.itemsize * math.prod(shape)))
        return made.cast(view.format, shape) if made else made.cast(view.format)
    except (TypeError, ValueError):
        words = f"spinwire cannot make an array like this {type(model).__name__}; pass `out`"
        raise make("InvalidArgument", words, None) from None
