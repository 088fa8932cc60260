"""Overlap-add of windows."""

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, require_dense_chunk
from daskheat.indexing.cuts import ceil_div
from daskheat.indexing.pieces import Index
from daskheat.windows.fold.plan import Place, Share
from daskheat.windows.plan.geometry import WindowRun, Windows

# Windows are read in many strided passes, which are quick only from a CPU's cache.
_SLAB_BYTES = 2**20
# From this width on, a window is long enough to be NumPy's inner loop.
_WIDE_WINDOW = 32


def weigher(xp: ModuleType, weights: np.ndarray) -> Callable[[Chunk], Chunk]:
    """Return a function that multiplies windows by ``weights``.

    A cell of weight 0 gives 0, even if it is NaN or infinite.
    """
    factors = xp.asarray(weights)
    if weights.all():
        return lambda windows: windows * factors
    return lambda windows: xp.where(factors != 0, windows, 0) * factors


def fold_part(
    chunk: Chunk,
    source: Index,
    shares: Sequence[tuple[int, Share]],
    dtype: np.dtype[Any],
    weights: np.ndarray | None = None,
    corner: Sequence[int] = (),
) -> Chunk:
    """Return what ``chunk[source]`` adds to a block, given its share along each folded axis.

    ``weights`` are those of a whole window, in which the chunk starts at ``corner``.
    """
    require_dense_chunk(chunk)
    part = chunk[source]
    ndim = part.ndim - len(shares)
    if weights is not None:
        own = weights[tuple(slice(start, None) for start in corner)][source[ndim:]]
        part = weigher(namespace(chunk), own)(part)
    for axis, share in shares:
        part = fold_axis(part, axis, ndim, share.runs, share.extent, dtype)
        part = part[(*[slice(None)] * axis, share.keep)]
    return part.copy()


def fold_axis(
    part: Chunk, axis: int, own: int, runs: Sequence[WindowRun], extent: int, dtype: np.dtype[Any]
) -> Chunk:
    """Add up the windows that ``axis`` counts into ``extent`` cells. Their ``own`` axis goes."""
    xp = namespace(part)
    shape = [length for a, length in enumerate(part.shape) if a != own]
    step = runs[0].starts.step if runs and runs[0].target.stop > 1 else 1
    # `_overlap_add` views the cells as rows of ``step``, so its last row needs spare ones.
    shape[axis] = extent + step
    cells = xp.moveaxis(xp.zeros(shape, dtype=dtype), axis, 0)
    windows = xp.moveaxis(part, (axis, own), (0, 1))
    for run in runs:
        _overlap_add(cells[run.starts.start :], windows[run.target], step)
    return xp.moveaxis(cells[:extent], 0, axis)


def _overlap_add(cells: Chunk, windows: Chunk, step: int) -> None:
    """Add ``windows[i]`` to ``cells[i * step:]``."""
    count, width = windows.shape[:2]
    passes = ceil_div(width, step)
    if count <= passes or width >= _WIDE_WINDOW:
        _add_whole_windows(cells, windows, step, passes)
    else:
        _add_strips(cells, windows, step, passes)


def _add_whole_windows(cells: Chunk, windows: Chunk, step: int, passes: int) -> None:
    """Add windows that are ``passes`` apart all at once, since those do not meet."""
    count, width = windows.shape[:2]
    pitch = passes * step
    for number in range(min(count, passes)):
        apart = windows[number::passes]
        if len(apart) == 1:
            cells[number * step : number * step + width] += apart[0]
        else:
            rows = cells[number * step : number * step + len(apart) * pitch]
            rows.reshape(len(apart), pitch, *cells.shape[1:])[:, :width] += apart


def _add_strips(cells: Chunk, windows: Chunk, step: int, passes: int) -> None:
    """Add the same ``step`` offsets of many windows at once."""
    count, width = windows.shape[:2]
    slab_size = backend(windows).slab(max(passes, _SLAB_BYTES // max(1, windows[0].nbytes)), count)
    for first in range(0, count, slab_size):
        slab = windows[first : first + slab_size]
        # Within ``step`` offsets, no two windows meet.
        for offset in range(0, width, step):
            strip = slab[:, offset : offset + step]
            start = first * step + offset
            rows = cells[start : start + len(slab) * step]
            rows.reshape(len(slab), step, *cells.shape[1:])[:, : strip.shape[1]] += strip


def add_parts(
    lengths: Mapping[int, int], targets: Sequence[Index], parts: Sequence[Chunk]
) -> Chunk:
    """Return the sum of ``parts`` in a new block, with ``lengths`` where they are known."""
    shape = [lengths.get(axis, length) for axis, length in enumerate(parts[0].shape)]
    block = namespace(parts[0]).zeros(shape, dtype=parts[0].dtype)
    for target, part in zip(targets, parts, strict=True):
        block[target] += part
    return block


def total_weight(xp: ModuleType, weights: np.ndarray, places: Sequence[Place], ndim: int) -> Chunk:
    """Return the sum of the weights on each cell of a block, one long on its other axes."""
    total = xp.asarray(weights).reshape((1,) * ndim + weights.shape)
    # All windows are alike, so folding one axis at a time never forms the grid of them.
    for axis, _, cells, share in places:
        before = [slice(None)] * axis
        total = total[(*[slice(None)] * ndim, share.offsets)]
        shape = list(total.shape)
        shape[axis] = share.numbers.stop - share.numbers.start
        each = xp.broadcast_to(total, tuple(shape))
        folded = fold_axis(each, axis, ndim, share.runs, share.extent, weights.dtype)
        kept = folded[(*before, share.keep)]
        total = add_parts({axis: len(cells)}, [(*before, share.target)], [kept])
    return total


def finish_block(
    lengths: Mapping[int, int],
    places: Sequence[Place],
    targets: Sequence[Index],
    parts: Sequence[Chunk],
    mean: bool,
    fill: np.generic,
    weights: np.ndarray | None = None,
) -> Chunk:
    """Return a block in the dtype of ``fill``, which goes where there is nothing to give."""
    block = add_parts(lengths, targets, parts)
    if not mean and fill == 0:
        return block.astype(fill.dtype, copy=False)
    xp = namespace(block)
    if mean and weights is not None:
        total = total_weight(xp, weights, places, block.ndim)
    else:
        total = 1
        for axis, windows, cells, _ in places:
            trailing = (1,) * (block.ndim - axis - 1)
            total = total * _coverage(xp, windows, cells).reshape(-1, *trailing)
    if mean:
        block /= xp.where(total == 0, 1, total).astype(block.real.dtype)
    block = block.astype(fill.dtype, copy=False)
    # Weights may cancel, and then the sum is not zero by itself.
    return block if fill == 0 and weights is None else xp.where(total == 0, fill, block)


def _coverage(xp: ModuleType, windows: Windows, cells: range) -> Chunk:
    """Count the windows over each cell."""

    def started(cell: Chunk) -> Chunk:
        regular = xp.maximum(cell // windows.step + 1, 0)
        return xp.where(cell >= windows.length - windows.size, windows.count, regular)

    index = xp.arange(cells.start, cells.stop)
    return started(index) - started(index - windows.size)
