"""Lets sends whose requests were dropped finish, in a program that never closes its endpoint."""

import weakref

from ._spinwire import Endpoint


def flush_at_exit(endpoint: Endpoint) -> None:
    weakref.finalize(endpoint, _flush, weakref.ref(endpoint))


def _flush(reference: "weakref.ref[Endpoint]") -> None:
    if (endpoint := reference()) is not None:
        endpoint._flush()
