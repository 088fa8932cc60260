"""Reductions along a long axis, such as down the columns of a tall matrix.

CuPy gives each thread block up to 32 results, however long the axis is, so a few results leave
most of a GPU idle. There a first stage reduces many short runs of the axis at once. Dask's own
reductions, such as ``x.sum(axis=0)``, have no such stage.
"""

import math
from collections.abc import Callable, Sequence

from daskheat.backends.chunks import Chunk, namespace, on_device

# Along a shorter axis, a second kernel launch costs about as much as it saves.
_LONG_AXIS = 2**13
# With this many results, one stage already fills a GPU.
_MANY_RESULTS = 2**13


def _needs_two_stages(x: Chunk, axis: int) -> bool:
    length = x.shape[axis]
    return length >= _LONG_AXIS and 0 < x.size // length < _MANY_RESULTS and on_device(x)


def _first_stage(x: Chunk, method: str, axis: int) -> Chunk:
    """Return an array with the same reduction as ``x``, and a shorter ``axis`` where that pays."""
    if not _needs_two_stages(x, axis):
        return x
    lines, run = x.swapaxes(0, axis), math.isqrt(x.shape[axis])
    whole = len(lines) - len(lines) % run
    partial = getattr(lines[:whole].reshape(-1, run, *lines.shape[1:]), method)(axis=1)
    if whole < len(lines):
        partial = namespace(x).concatenate([partial, lines[whole:]])
    return partial.swapaxes(0, axis)


def reduce_along(x: Chunk, method: str, axis: int = 0, keepdims: bool = False) -> Chunk:
    """Return ``x.sum(axis)``, or the same for "prod", "min", "max", "any" or "all"."""
    return getattr(_first_stage(x, method, axis), method)(axis=axis, keepdims=keepdims)


def reduce_block(
    func: Callable[..., Chunk], x: Chunk, axis: Sequence[int], keepdims: bool
) -> Chunk:
    """Do `reduce_along` as Dask's ``reduction`` calls it: with NumPy's function, and many axes."""
    for each in axis:
        x = _first_stage(x, func.__name__, each)
    return func(x, axis=axis, keepdims=keepdims)


def first_true(mask: Chunk) -> Chunk:
    """Return ``mask.argmax(axis=-1)`` for booleans."""
    if not _needs_two_stages(mask, -1):
        return mask.argmax(axis=-1)
    xp, length = namespace(mask), mask.shape[-1]
    # A row without any True gives the length, which wraps to argmax's 0.
    return reduce_along(xp.where(mask, xp.arange(length), length), "min", -1) % length


def squared_norms(x: Chunk) -> Chunk:
    """Return the sums of ``|x|²`` along the first axis."""
    if _needs_two_stages(x, 0):
        return reduce_along(abs(x) ** 2, "sum")
    return namespace(x).einsum("i...,i...->...", x, x.conj() if x.dtype.kind == "c" else x).real
