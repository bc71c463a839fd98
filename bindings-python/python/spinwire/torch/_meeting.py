"""Makes an endpoint of the ranks that share one of PyTorch's stores."""

import itertools
import secrets
import time
from typing import Any

from .._errors import make
from .._spinwire import Endpoint, from_all_gather, settings

_LONGEST_PAUSE = 0.1


def _fresh_prefix(store: Any, rank: int, size: int, timeout: float) -> str:
    """One that all ranks of this attempt share. The store may have all that an earlier one left.

    So rank 0 offers a new prefix, and the others believe it once it has echoed a word of theirs.
    """
    word, deadline, pause = secrets.token_hex(8), time.monotonic() + timeout, 0.001
    absent, offer = set(range(1, size)), None
    if rank == 0:
        store.set("spinwire/offer", word)
    while True:
        if rank == 0:
            for other in [other for other in absent if store.check([f"{word}/word/{other}"])]:
                store.set(f"{word}/echo/{store.get(f'{word}/word/{other}').decode()}", "")
                absent.remove(other)
            if not absent:
                return word
        elif offer and store.check([f"{offer}/echo/{word}"]):
            return str(offer)
        elif store.check(["spinwire/offer"]):
            offer, earlier = store.get("spinwire/offer").decode(), offer
            if offer != earlier:
                store.set(f"{offer}/word/{rank}", word)
        if time.monotonic() > deadline:
            who = f"ranks {sorted(absent)}" if rank == 0 else "rank 0"
            words = f"{who} did not come to PyTorch's store in {timeout:g} s; see their output"
            raise make("Timeout", words, None)
        time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))


def meet(store: Any, rank: int, size: int, timeout: float, chosen: dict[str, Any]) -> Endpoint:
    prefix, rounds, written = _fresh_prefix(store, rank, size, timeout), itertools.count(), []

    def all_gather(own: bytes) -> Any:
        number = next(rounds)
        keys = [f"{prefix}/{number}/{other}" for other in range(size)]
        store.set(keys[rank], own)
        written.append(keys[rank])
        return store.multi_get(keys)

    # As with Gloo, an isend must arrive while its sender computes.
    if settings(**chosen)["progress"].origin == "default":
        chosen = {**chosen, "progress": "background"}
    endpoint = from_all_gather(rank, size, all_gather, **chosen)
    try:
        # They hold the job's key. Rank 0 may host the store, so it waits until they are gone.
        endpoint.world.barrier(timeout)
        for key in written:
            store.delete_key(key)
        endpoint.world.barrier(timeout)
    except BaseException:
        endpoint.abort()
        raise
    return endpoint
