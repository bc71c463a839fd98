"""What happens to an endpoint that its program never closes."""

import sys
import threading
import weakref

from ._spinwire import Endpoint


def flush_at_exit(endpoint: Endpoint) -> None:
    """Lets sends whose requests were dropped finish, unless an exception has ended the program."""
    weakref.finalize(endpoint, _flush, weakref.ref(endpoint))


def _flush(reference: "weakref.ref[Endpoint]") -> None:
    has_raised = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    if (endpoint := reference()) is not None and not has_raised:
        endpoint._flush()


def is_failure(exception: object) -> bool:
    """Whether a block that this exception ends, if any, has failed."""
    if isinstance(exception, SystemExit):
        return exception.code not in (None, 0)
    return isinstance(exception, BaseException) and not isinstance(exception, GeneratorExit)


def has_failed() -> bool | None:
    """Whether an endpoint is being freed by a failure. None if only the exit status can tell."""
    caller = sys._getframe().f_back
    if caller is None:
        return None if threading.current_thread() is threading.main_thread() else False
    # A child of multiprocessing drops its target's traceback here, and then exits with no handlers.
    is_child = caller.f_globals.get("__name__") == "multiprocessing.process"
    return is_child and bool(caller.f_locals.get("exitcode"))
