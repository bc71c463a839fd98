"""Fast tagged messages between processes, with MPI's matching rules.

    with spinwire.init() as ep:
        ep.send(b"hello", (ep.rank + 1) % ep.size)
        print(ep.recv().data)

Start a job with `spinwire run -n 4 -- python program.py`. For asyncio, see `spinwire.aio`.
"""

import os

from ._errors import (
    ArgumentError,
    BrokenError,
    CancelledError,
    ClosedError,
    DeniedError,
    Error,
    LimitError,
    MismatchError,
    PeerLostError,
    TimeoutError,
    TruncatedError,
)
from ._spinwire import (
    Address,
    Claim,
    Endpoint,
    Explanation,
    Group,
    Loan,
    LoanedMessage,
    Message,
    PeerEvent,
    Registration,
    Remote,
    Request,
    Setting,
    Status,
    Window,
    __version__,
    footprint,
    from_all_gather,
    init,
    settings,
    standalone,
)

__all__ = [
    "Address",
    "ArgumentError",
    "BrokenError",
    "CancelledError",
    "Claim",
    "ClosedError",
    "DeniedError",
    "Endpoint",
    "Error",
    "Explanation",
    "Group",
    "LimitError",
    "Loan",
    "LoanedMessage",
    "Message",
    "MismatchError",
    "PeerEvent",
    "PeerLostError",
    "Registration",
    "Remote",
    "Request",
    "Setting",
    "Status",
    "TimeoutError",
    "TruncatedError",
    "Window",
    "__version__",
    "footprint",
    "from_all_gather",
    "init",
    "provider_path",
    "settings",
    "standalone",
]


def provider_path() -> str:
    """The directory of the libfabric provider, libspinwire-fi.so, for FI_PROVIDER_PATH."""
    return os.path.join(os.path.dirname(__file__), "lib")
