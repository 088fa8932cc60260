"""Calling a user's function on batches of windows."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk, is_dense, namespace
from daskheat.backends.copies import Placements
from daskheat.windows.kernels import gather_extent, window_view
from daskheat.windows.mapping.plan import batches
from daskheat.windows.plan.geometry import WindowRun
from daskheat.windows.remedies import advise_cast, names_remedy, result_remedy


class Batching(NamedTuple):
    """What all tasks of one call of `map_windows` or `blend_windows` share."""

    axes: tuple[int, ...]
    widths: tuple[int, ...]
    core: tuple[int, ...]
    batch_size: int
    out_shape: tuple[int, ...]
    dtype: np.dtype[Any]


def try_batch(func: Callable[[Chunk], Chunk], ones: Chunk) -> Any:
    """Return ``func`` of a trial batch, or say what would make it work."""
    try:
        with np.errstate(all="ignore"):
            return func(ones.copy())
    except Exception as error:
        if names_remedy(error):
            raise
        advise_cast(lambda dtype: func(ones.astype(dtype)), [ones.dtype], error)
        raise ValueError(
            f"func raised {error!r} on a trial batch of ones with shape {ones.shape}, which is "
            "(batch, *core, *window). Mend that first: channels come along only as core axes, and "
            "a torch function needs torch_kernel. Only if func refuses ones but takes real "
            "windows, pass both out_shape and dtype to skip the trial"
        ) from error


def check_result(
    result: Any, batch: Chunk, out_shape: tuple[int, ...] | None, dtype: np.dtype[Any] | None
) -> None:
    """Refuse what ``func`` made of ``batch`` unless it fits; ``None`` accepts anything."""
    if not is_dense(result) or namespace(result) is not namespace(batch):
        got, wanted = (f"{type(a).__module__}.{type(a).__qualname__}" for a in (result, batch))
        raise TypeError(
            f"func returned a {got}, but must return a {wanted} like its batch; "
            f"{result_remedy(result)}"
        )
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
    for combination in product(*_outer_runs(extent, runs, plan)):
        counts = [run.target.stop - run.target.start for run in combination]
        for box in batches(counts, plan.batch_size):
            box_runs = list(map(part_of, combination, box))
            # Always a copy, so that func may write to it.
            batch = every[tuple(run.starts for run in box_runs)].copy(order="C")
            grid = batch.shape[: len(outer)]
            batch = batch.reshape(math.prod(grid), *window_shape)
            result = func(batch)
            check_result(result, batch, plan.out_shape, plan.dtype)
            yield box_runs, result.reshape(*grid, *plan.out_shape)


def _outer_runs(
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


def map_block(
    func: Callable[[Chunk], Chunk],
    placements: Placements,
    chunks: Sequence[Chunk],
    runs: Sequence[Sequence[WindowRun]],
    plan: Batching,
) -> Chunk:
    """Return ``func`` of each window in the pieces, as a block ``(*other axes, *out_shape)``."""
    extent = gather_extent(placements, chunks)
    counts = [along[-1].target.stop for along in _outer_runs(extent, runs, plan)]
    block = namespace(extent).empty((*counts, *plan.out_shape), dtype=plan.dtype)
    for box, results in map_batches(func, extent, runs, plan):
        block[tuple(run.target for run in box)] = results
    return block
