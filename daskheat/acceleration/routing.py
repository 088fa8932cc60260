"""The choice between daskheat and Dask for one call, and its line in the log."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from daskheat.core.arguments import UnknownChunksError

_logger = logging.getLogger("daskheat.accelerate")
# Dask's functions call each other, and those inner calls must not be routed again.
_is_routing: ContextVar[bool] = ContextVar("is_routing", default=False)


class LeftToDask(Exception):
    """Hands a call to Dask. The message says why."""


def route(name: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Any:
    """Return ``ours()``, or ``theirs()`` if daskheat cannot take the call.

    Any other `ValueError` is a fault in the arguments. Dask would not always notice it, or only
    after it has computed the whole array.
    """
    if _is_routing.get():
        return theirs()
    outside = _is_routing.set(True)
    try:
        try:
            result = ours()
        except (LeftToDask, UnknownChunksError, TypeError, MemoryError) as refusal:
            _logger.debug("%s went to Dask: %s", name, str(refusal))
            return theirs()
        _logger.debug("%s went to daskheat", name)
        return result
    finally:
        _is_routing.reset(outside)
