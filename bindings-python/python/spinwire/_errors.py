"""The exceptions."""

import builtins

from ._spinwire import Status


class Error(Exception):
    """The base of every exception of spinwire. Its text gives the cause and the remedy."""

    __module__ = "spinwire"
    kind: str = ""
    """The exact cause, such as "peer_lost" or "no_free_request"."""
    status: Status | None = None
    """The message of the operation that failed, if one did."""


class TimeoutError(Error, builtins.TimeoutError):
    """The time ran out. A receive has consumed nothing."""

    __module__ = "spinwire"


class PeerLostError(Error, ConnectionError):
    """The peer has died, closed, or cannot be reached."""

    __module__ = "spinwire"

    @property
    def rank(self) -> int | None:
        """The peer."""
        return None if self.status is None else self.status.source


class TruncatedError(Error):
    """The message was longer than the buffer, which holds its start. `status` has its length."""

    __module__ = "spinwire"


class CancelledError(Error):
    """The request was cancelled, or its sender withdrew the message that it had matched."""

    __module__ = "spinwire"


class ClosedError(Error):
    """The endpoint or group has been closed, or was inherited through fork."""

    __module__ = "spinwire"


class DeniedError(Error):
    """The key is not that of an open window, or the window lacks the right."""

    __module__ = "spinwire"


class LimitError(Error):
    """Every request is in use, or another stated limit would be passed."""

    __module__ = "spinwire"


class ArgumentError(Error, ValueError):
    """A rank, tag, buffer, address or setting makes no sense."""

    __module__ = "spinwire"


class MismatchError(Error):
    """A group's members disagree on a collective. Nothing was written, and the group goes on."""

    __module__ = "spinwire"


class BrokenError(Error):
    """A member has given up on a collective of the group. `shrink` gives a new one."""

    __module__ = "spinwire"


_CLASSES: dict[str, type[Error]] = {
    "timeout": TimeoutError,
    "peer_lost": PeerLostError,
    "truncated": TruncatedError,
    "cancelled": CancelledError,
    "withdrawn": CancelledError,
    "closed": ClosedError,
    "forked": ClosedError,
    "denied": DeniedError,
    "mismatch": MismatchError,
    "broken": BrokenError,
    "limit": LimitError,
    "no_free_request": LimitError,
    "invalid_argument": ArgumentError,
    "invalid_rank": ArgumentError,
    "settings": ArgumentError,
}


def make(camel_case_kind: str, words: str, status: Status | None) -> Error:
    kind = "".join(f"_{c.lower()}" if c.isupper() else c for c in camel_case_kind).lstrip("_")
    error = _CLASSES.get(kind, Error)(words)
    error.kind, error.status = kind, status
    return error
