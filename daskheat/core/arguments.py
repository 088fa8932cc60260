"""Checks of the arguments that the graph builders share."""

import math
import numbers
import operator
from collections.abc import Collection, Iterable
from fractions import Fraction
from typing import Any

import numpy as np

from daskheat.backends.chunks import on_device, require_dense_chunk
from daskheat.core.adapter import Array, is_dask_collection, meta_of
from daskheat.core.kinds import as_array


class UnknownChunksError(ValueError):
    """A function needs chunk sizes that are not known."""


def as_dense(x: Any, name: str) -> Array:
    """Return ``x`` as a Dask array of dense NumPy or CuPy chunks."""
    array = as_array(x)
    require_dense_chunk(meta_of(array), name)
    return array


def in_host_memory(x: Any) -> bool:
    """Tell whether the values of an array-like can be checked at the call, without computing."""
    if isinstance(x, list | tuple):
        return all(map(in_host_memory, x))
    if type(x).__module__.startswith(("xarray", "pandas")):
        return not (is_dask_collection(x) or on_device(getattr(x, "data", None)))
    # Anything else may be a file that is larger than memory.
    is_loaded = isinstance(x, numbers.Number | range | np.generic | np.ndarray)
    return is_loaded and not isinstance(x, np.memmap)


def as_int(value: Any, name: str, minimum: int | None = None) -> int:
    """Return a Python or NumPy integer as an ``int`` of at least ``minimum``."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    # Having __index__ is not enough: a Dask array would be computed by it.
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    number = operator.index(value)
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {number}")
    return number


def as_real(value: Any, name: str) -> float:
    """Return a Python or NumPy number as a ``float``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, got {value!r}")
    return float(value)


def as_flag(value: Any, name: str) -> bool:
    """Return a Python or NumPy boolean as a ``bool``."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def as_axis(axis: Any, ndim: int, name: str = "axis") -> int:
    """Return ``axis`` counted from the front."""
    number = as_int(axis, name)
    if not -ndim <= number < ndim:
        raise np.exceptions.AxisError(number, ndim, None if name == "axis" else name)
    return number % ndim


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """Return ``value`` if it is one of the strings in ``choices``."""
    if not isinstance(value, str) or value not in choices:
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def require_known_chunks(x: Array, name: str, axes: Iterable[int] | None = None) -> None:
    """Refuse unknown chunk sizes on ``axes`` (default: all of them)."""
    for axis in range(x.ndim) if axes is None else axes:
        if math.isnan(x.shape[axis]):
            raise UnknownChunksError(
                f"{name} has unknown chunk sizes along axis {axis}; "
                f"call {name}.compute_chunk_sizes() first"
            )


def require_same_device(**arrays: Array) -> None:
    """Refuse a mix of NumPy and CuPy chunks."""
    kinds = {
        name: np.ndarray if isinstance(meta_of(x), np.ndarray) else type(meta_of(x))
        for name, x in arrays.items()
    }
    if len(set(kinds.values())) > 1:
        found = ", ".join(f"{name}: {k.__module__}.{k.__name__}" for name, k in kinds.items())
        raise TypeError(f"chunk types differ ({found}); move them with to_gpu or to_cpu")


def nanoseconds_of(dtype: np.dtype) -> Fraction:
    """Return the exact length of one step of a datetime64 or timedelta64."""
    unit, count = np.datetime_data(dtype)
    return count * Fraction(str(np.ones((), f"m8[{unit}]") / np.timedelta64(1, "ns")))
