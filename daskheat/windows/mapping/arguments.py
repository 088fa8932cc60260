"""Reading the arguments that describe a user's function of batches of windows."""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.placeholder import Placeholder
from daskheat.core.adapter import Array, chunk_size_limit, is_dask_collection, meta_of
from daskheat.core.arguments import as_axis, as_int, require_known_chunks
from daskheat.windows.arguments import as_list, as_of_now
from daskheat.windows.mapping.kernels import Batching, check_result, try_batch
from daskheat.windows.plan.geometry import Windows

# A batch should stay in a CPU's cache, but be large enough to hide a GPU's launch costs.
_HOST_BATCH_BYTES = 2**20
_DEVICE_BATCH_BYTES = 2**26


def bind(func: Callable[..., Any], kwargs: dict[str, Any]) -> Callable[..., Any]:
    """Check ``func``, and return it with its keywords."""
    if not callable(func):
        raise TypeError(f"func must be callable, got {func!r}; the order is (func, x, axis, size)")
    for name, value in kwargs.items():
        if is_dask_collection(value):
            raise TypeError(
                f"{name} is a Dask collection, which func would compute anew for every batch; "
                f"pass {name}.compute()"
            )
    func = as_of_now(func)
    return functools.partial(func, **kwargs) if kwargs else func


def as_batching(
    func: Callable[[Chunk], Chunk],
    x: Array,
    windows: Mapping[int, Windows],
    core_axes: Any,
    out_shape: Any,
    dtype: Any,
    batch_size: Any,
) -> Batching:
    """Check the arguments that describe batches, and fill in those that are ``None``."""
    core = _as_core_axes(x, core_axes, windows)
    widths = tuple(along.size for along in windows.values())
    window_shape = (*(int(x.shape[a]) for a in core), *widths)
    if batch_size is not None:
        batch_size = as_int(batch_size, "batch_size", minimum=1)
    result_shape, result_dtype = _describe_result(func, x, window_shape, out_shape, dtype)
    if batch_size is None:
        result_bytes = math.prod(result_shape) * result_dtype.itemsize
        batch_size = _default_batch_size(x, max(math.prod(window_shape) * x.itemsize, result_bytes))
    return Batching(tuple(windows), widths, core, batch_size, result_shape, result_dtype)


def _as_core_axes(x: Array, core_axes: Any, windowed: Collection[int]) -> tuple[int, ...]:
    core = tuple(as_axis(entry, x.ndim, "core_axes") for entry in as_list(core_axes))
    if len({*core, *windowed}) < len(core) + len(windowed):
        raise ValueError(
            f"core_axes must name each axis once, and none that has windows, got {core_axes!r} "
            f"with windows along {tuple(windowed)}"
        )
    require_known_chunks(x, "x", core)
    return core


def _describe_result(
    func: Callable[[Chunk], Chunk],
    x: Array,
    window_shape: tuple[int, ...],
    out_shape: Any,
    dtype: Any,
) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return the shape and dtype of a window's result, trying ``func`` if one is not given."""
    if out_shape is not None:
        out_shape = tuple(as_int(entry, "out_shape", minimum=0) for entry in as_list(out_shape))
    if dtype is not None:
        dtype = np.dtype(dtype)
    if out_shape is not None and dtype is not None:
        return out_shape, dtype
    lacks_gpu = isinstance(meta_of(x), Placeholder)
    dummy = (np if lacks_gpu else namespace(meta_of(x))).ones((1, *window_shape), dtype=x.dtype)
    try:
        result = try_batch(func, dummy)
    except ValueError as error:
        if lacks_gpu:
            error.add_note(
                "This process has no GPU, so the trial batch was NumPy's. If func needs CuPy's, "
                "pass both out_shape and dtype."
            )
        raise
    check_result(result, dummy, out_shape, dtype)
    return result.shape[1:], result.dtype if dtype is None else dtype


def _default_batch_size(x: Array, window_bytes: int) -> int:
    target = backend(meta_of(x)).slab(_HOST_BATCH_BYTES, _DEVICE_BATCH_BYTES)
    return max(1, min(target, chunk_size_limit()) // max(1, window_bytes))
