"""Reading the argument ``weights``: one number for each cell of a window."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from daskheat.backends.chunks import on_device
from daskheat.core.adapter import is_dask_collection
from daskheat.core.arguments import as_choice

# Each is a function on (-1, 1), taken at the centres of the cells, so that none gets zero.
_NAMED: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "hann": lambda t: np.cos(np.pi / 2 * t) ** 2,
    "gaussian": lambda t: np.exp(-8 * t**2),
    "triangle": lambda t: 1 - np.abs(t),
    "flat": np.ones_like,
}


def as_window_weights(weights: Any, sizes: Sequence[int]) -> np.ndarray:
    """Return a new float64 array of the window's shape ``sizes``.

    ``weights`` is such an array, a name, or for each axis a 1-D array or a name.

    >>> as_window_weights("triangle", [4])
    array([0.25, 0.75, 0.75, 0.25])
    >>> as_window_weights(([1, 2], "flat"), [2, 3])
    array([[1., 1., 1.],
           [2., 2., 2.]])
    """
    shape = tuple(map(int, sizes))
    if isinstance(weights, str):
        weights = (weights,) * len(shape)
    if not _is_by_axis(weights, shape):
        return _as_array(weights, shape, "weights")
    factors = (
        _named(entry, size)
        if isinstance(entry, str)
        else _as_array(entry, (size,), f"weights[{i}]")
        for i, (entry, size) in enumerate(zip(weights, shape, strict=True))
    )
    return reduce(np.multiply.outer, factors)


def in_precision(weights: np.ndarray, dtype: np.dtype[Any], *, relative: bool) -> np.ndarray:
    """Return ``weights`` in the precision of a floating or complex ``dtype``.

    Where only their ratios count they are scaled first, so that large or tiny ones fit.
    """
    largest = np.abs(weights).max()
    scaled = weights / largest if relative and largest else weights
    return scaled.astype(np.finfo(dtype).dtype)


def _is_by_axis(weights: Any, shape: tuple[int, ...]) -> bool:
    if not isinstance(weights, tuple | list) or len(weights) != len(shape):
        return False
    # Two lists in a list may also be the rows of a window that has two.
    if isinstance(weights, list) and all(isinstance(row, list) for row in weights):
        is_flat = not any(isinstance(cell, list) for row in weights for cell in row)
        return is_flat and shape != (len(weights), *{len(row) for row in weights})
    return all(isinstance(x, str | tuple | list | range) or getattr(x, "ndim", 0) for x in weights)


def _named(name: str, size: int) -> np.ndarray:
    return _NAMED[as_choice(name, "weights", _NAMED)]((2 * np.arange(size) + 1 - size) / size)


def as_host_array(value: Any, name: str) -> np.ndarray:
    """Return an argument whose values are needed at the call as a NumPy array."""
    if is_dask_collection(value):
        raise TypeError(f"{name} is a Dask collection, but is needed now; pass {name}.compute()")
    if np.ma.is_masked(value):
        raise TypeError(f"{name} has masked cells; pass {name}.filled(0)")
    return np.asarray(value.get() if on_device(value) else value)


def _as_array(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    forms = "give an array of that shape, one 1-D array for each windowed axis, or a name"
    try:
        array = as_host_array(value, name)
    except ValueError as error:
        raise ValueError(f"{name} is ragged, but the window has shape {shape}; {forms}") from error
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got {value!r}")
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but the window has {shape}; {forms}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {array[~np.isfinite(array)][0]} in it")
    return array.astype(np.float64)
