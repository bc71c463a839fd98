"""Objects as a pickle and the buffers that stay outside it."""

import pickle
import sys
from collections.abc import Sequence

# Copying a smaller buffer costs less than a message of its own.
_LEAST_OUT_OF_BAND = 1024


def dump(obj: object) -> tuple[bytes, list[memoryview]]:
    parts = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        part = buffer.raw()
        if part.nbytes < _LEAST_OUT_OF_BAND:
            return True
        parts.append(part)
        return False

    if not hasattr(sys.modules.get("torch"), "Tensor"):
        return pickle.dumps(obj, protocol=5, buffer_callback=is_in_band), parts
    from ._tensors import dumps

    return dumps(obj, is_in_band), parts


def load(data: bytes | memoryview, parts: Sequence[bytearray | memoryview]) -> object:
    return pickle.loads(data, buffers=parts)
