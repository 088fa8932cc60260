"""Calling a user's function on batches of windows, for `map_windows` and `blend_windows`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.placeholder import Placeholder
from daskheat.core.adapter import Array, chunk_size_limit, meta_of
from daskheat.core.arguments import as_axis, as_int, require_known_chunks
from daskheat.indexing.cuts import edges, subdivide
from daskheat.indexing.pieces import Index
from daskheat.windows.arguments import as_list
from daskheat.windows.kernels import window_view
from daskheat.windows.plan.geometry import WindowRun, Windows
from daskheat.windows.remedies import advise_cast, names_remedy, require_type_of

# A batch should stay in a CPU's cache, but be large enough to hide a GPU's launch costs.
_HOST_BATCH_BYTES = 2**20
_DEVICE_BATCH_BYTES = 2**26


class Batching(NamedTuple):
    """What all tasks of one call of `map_windows` or `blend_windows` share."""

    axes: tuple[int, ...]
    widths: tuple[int, ...]
    core: tuple[int, ...]
    batch_size: int
    out_shape: tuple[int, ...]
    dtype: np.dtype[Any]


def as_batching(
    func: Callable[[Chunk], Chunk],
    x: Array,
    windows: Mapping[int, Windows],
    core_axes: Any,
    out_shape: Any,
    dtype: Any,
    batch_size: Any,
    uncropped: float = 1,
) -> Batching:
    """Check the arguments that describe batches, and fill in those that are ``None``.

    ``func`` may hold ``uncropped`` times the cells that it returns.
    """
    core = tuple(as_axis(entry, x.ndim, "core_axes") for entry in as_list(core_axes))
    if len({*core, *windows}) < len(core) + len(windows):
        raise ValueError(
            f"core_axes must name each axis once, and none that has windows, got {core_axes!r} "
            f"with windows along {tuple(windows)}"
        )
    require_known_chunks(x, "x", core)
    widths = tuple(along.size for along in windows.values())
    window_shape = (*(int(x.shape[a]) for a in core), *widths)
    if out_shape is not None:
        out_shape = tuple(as_int(entry, "out_shape", minimum=0) for entry in as_list(out_shape))
    dtype = None if dtype is None else np.dtype(dtype)
    if out_shape is None or dtype is None:
        result = _try_batch(func, x, window_shape, out_shape, dtype)
        out_shape, dtype = result.shape[1:], result.dtype if dtype is None else dtype
    if batch_size is None:
        target = backend(meta_of(x)).slab(_HOST_BATCH_BYTES, _DEVICE_BATCH_BYTES)
        out_bytes = math.ceil(uncropped * math.prod(out_shape) * dtype.itemsize)
        each = max(1, math.prod(window_shape) * x.itemsize, out_bytes)
        batch_size = max(1, min(target, chunk_size_limit()) // each)
    batch_size = as_int(batch_size, "batch_size", minimum=1)
    return Batching(tuple(windows), widths, core, batch_size, out_shape, dtype)


def _try_batch(
    func: Callable[[Chunk], Chunk],
    x: Array,
    window_shape: tuple[int, ...],
    out_shape: tuple[int, ...] | None,
    dtype: np.dtype[Any] | None,
) -> Chunk:
    """Return ``func`` of one window of ones, or say what would make it work."""
    lacks_gpu = isinstance(meta_of(x), Placeholder)
    ones = (np if lacks_gpu else namespace(meta_of(x))).ones((1, *window_shape), dtype=x.dtype)
    try:
        with np.errstate(all="ignore"):
            result = func(ones.copy())
    except Exception as error:
        if names_remedy(error):
            raise
        advise_cast(lambda other: func(ones.astype(other)), [ones.dtype], error)
        refusal = ValueError(
            f"func raised {error!r} on a trial batch of ones with shape {ones.shape}, which is "
            "(batch, *core, *window). Mend that first: channels come along only as core axes, and "
            "a torch function needs torch_kernel. Only if func refuses ones but takes real "
            "windows, pass both out_shape and dtype to skip the trial"
        )
        if lacks_gpu:
            refusal.add_note(
                "This process has no GPU, so the trial batch was NumPy's. If func needs CuPy's, "
                "pass both out_shape and dtype."
            )
        raise refusal from error
    _check_result(result, ones, out_shape, dtype)
    return result


def _check_result(
    result: Any, batch: Chunk, out_shape: tuple[int, ...] | None, dtype: np.dtype[Any] | None
) -> None:
    """Refuse what ``func`` made of ``batch`` unless it fits; ``None`` accepts anything."""
    require_type_of(batch, result)
    count = batch.shape[0]
    if result.shape[:1] != (count,) or out_shape not in (None, result.shape[1:]):
        expected = f"({count}, ...)" if out_shape is None else (count, *out_shape)
        remedy = "keep axis 0, with one result for each window"
        if result.shape[:1] == (count,):
            remedy = (
                f"pass out_shape={result.shape[1:]} (with xarray, those lengths in out_dims), "
                "and give every batch that shape"
            )
        raise ValueError(
            f"func returned shape {result.shape} for a batch of shape {batch.shape}, but "
            f"(batch, *out_shape) is {expected}; {remedy}"
        )
    if dtype is not None and not np.can_cast(result.dtype, dtype):
        raise TypeError(
            f"func returned dtype {result.dtype}, which dtype {dtype} cannot hold; "
            f"pass dtype='{result.dtype}', or cast inside func"
        )


def map_batches(
    func: Callable[[Chunk], Chunk],
    extent: Chunk,
    runs: Sequence[Sequence[WindowRun]],
    plan: Batching,
) -> Iterator[tuple[list[WindowRun], Chunk]]:
    """Call ``func`` on the windows in ``extent``, a box of them at a time.

    Yield the box's run along each axis but the core ones, and its results ``(*box, *out_shape)``.
    """
    outer = [axis for axis in range(extent.ndim) if axis not in plan.core]
    every = window_view(extent, plan.widths, plan.axes)
    every = every.transpose(*outer, *plan.core, *range(extent.ndim, every.ndim))
    window_shape = every.shape[len(outer) :]
    for combination in product(*outer_runs(extent, runs, plan)):
        counts = [run.target.stop - run.target.start for run in combination]
        for box in batches(counts, plan.batch_size):
            box_runs = list(map(part_of, combination, box))
            # Always a copy, so that func may write to it.
            batch = every[tuple(run.starts for run in box_runs)].copy(order="C")
            grid = batch.shape[: len(outer)]
            batch = batch.reshape(math.prod(grid), *window_shape)
            result = func(batch)
            _check_result(result, batch, plan.out_shape, plan.dtype)
            yield box_runs, result.reshape(*grid, *plan.out_shape)


def outer_runs(
    extent: Chunk, runs: Sequence[Sequence[WindowRun]], plan: Batching
) -> list[Sequence[WindowRun]]:
    """Return the runs along each axis but the core ones. Without windows, each cell is one."""
    by_axis = dict(zip(plan.axes, runs, strict=True))
    return [
        by_axis.get(axis) or [WindowRun(slice(0, length, 1), slice(0, length))]
        for axis, length in enumerate(extent.shape)
        if axis not in plan.core
    ]


def part_of(run: WindowRun, cut: slice) -> WindowRun:
    """Return the windows ``cut`` of a run."""
    first, step, number = run.starts.start, run.starts.step or 1, run.target.start
    starts = slice(first + cut.start * step, first + (cut.stop - 1) * step + 1, step)
    return WindowRun(starts, slice(number + cut.start, number + cut.stop))


def batches(shape: Sequence[int], limit: int) -> Iterator[Index]:
    """Cut ``shape`` into non-empty boxes of at most ``limit`` cells, in C order.

    >>> [(rows.start, rows.stop) for rows, _ in batches((5, 3), 7)]
    [(0, 2), (2, 4), (4, 5)]
    """
    if 0 in shape:
        return iter(())
    cuts: list[list[slice]] = []
    for length in reversed(shape):
        bounds = edges(subdivide([length], max(1, limit)))
        cuts.insert(0, list(map(slice, bounds, bounds[1:])))
        limit //= length
    return product(*cuts)
