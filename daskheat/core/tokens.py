"""Dask's ``tokenize``, without its download of each CuPy array."""

import sys
from functools import partial
from typing import Any

import dask.base

from daskheat.backends.checksums import checksum
from daskheat.backends.chunks import on_device


def tokenize(*values: Any) -> str:
    """Return a hash of ``values``, in which a device array counts by its `checksum`."""
    # Without CuPy there is nothing to find, and chunk sizes can be many.
    return dask.base.tokenize(*(_summarized(values) if sys.modules.get("cupy") else values))


def _summarized(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Replace the device arrays in ``value``. One that holds none keeps its identity and token."""
    if isinstance(value, int | str) or id(value) in within:
        return value
    if on_device(value):
        return "device-array", value.shape, value.dtype.str, checksum(value)
    if isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, tuple | list):
        parts = list(value)
    else:
        return value
    summaries = [_summarized(part, (*within, id(value))) for part in parts]
    unchanged = all(new is old for new, old in zip(summaries, parts, strict=True))
    return value if unchanged else (type(value), summaries)
