"""Ends an endpoint that its program never closes, and first lets its dropped sends finish."""

import weakref

from ._spinwire import Endpoint


def close_at_exit(endpoint: Endpoint) -> None:
    weakref.finalize(endpoint, _prepare, weakref.ref(endpoint))


def _prepare(reference: "weakref.ref[Endpoint]") -> None:
    if (endpoint := reference()) is not None:
        endpoint._prepare_to_exit()
