"""Overlap-add, the common part of `fold` and `blend_windows`.

First each block of windows is added up alone, on the cells under it: its extent. These sums lie
side by side in one array. Then `add_extents` adds them where they overlap, so only sums travel.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from types import ModuleType
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.copies import Placements
from daskheat.core.adapter import Array, List, TaskRef, meta_like
from daskheat.core.graph import Graph
from daskheat.indexing.cuts import Chunks, Sizes, ceil_div, edges, spans
from daskheat.indexing.pieces import Index, Piece, cover
from daskheat.indexing.trees import reduce_tree
from daskheat.windows.graph import WindowSource, stream_frames
from daskheat.windows.plan.geometry import WindowRun, Windows, overlap, place_in

#: A source and a target, and the result that they apply to.
_Part = tuple[tuple[Index, Index], TaskRef]

# The most parts that one task adds up, so that no worker holds all parts of long windows.
_FAN_IN = 16
# Below this width, a window is too short to be NumPy's inner loop.
_WIDE_WINDOW = 12
# Narrow windows are read in many strided passes, which are quick only from a CPU's cache.
_SLAB_BYTES = 2**20


def add_extents(
    label: str,
    sums: Array,
    windows: dict[int, Windows],
    extents: Mapping[int, Sequence[range]],
    chunks: Chunks,
    mean: bool,
    fill: np.generic,
    weights: np.ndarray | None,
) -> Array:
    """Return the total of ``sums``, whose chunks lie on ``extents`` along the windowed axes.

    A ``mean`` is divided by the ``weights`` on each cell. The result has the dtype of ``fill``,
    which goes to the cells without a value, and has ``chunks``, counted as by `WindowSource`.
    """
    source = WindowSource(sums)
    graph = Graph([sums], label, chunks, mean, fill.dtype, fill.tobytes())
    shared = None if weights is None else graph.constant(f"{label}-weights", weights)
    pieces = [
        _summands(extents[a], sizes) if a in windows else source.plain_pieces(a, sizes)
        for a, sizes in enumerate(chunks)
    ]
    known = {a: spans(sizes) for a, sizes in enumerate(chunks) if not np.isnan(sums.shape[a])}
    for index in np.ndindex(*map(len, chunks)):
        cells = {a: row[index[a]] for a, row in known.items()}
        reads = source.fetch(graph, f"{label}-rim", [pieces[a][i] for a, i in enumerate(index)])
        few = _add_in_groups(graph, f"{label}-sum", index, cells, *reads)
        graph.add(label, index, _finish_block, cells, *few, windows, mean, fill, shared)
    # Blocks that read the same sums belong to one frame, also along an axis without windows.
    cut = [a for a, row in enumerate(pieces) if sum(map(len, row)) > sums.numblocks[a]]
    stream_frames(graph, label, list(map(len, chunks)), {*windows, *cut}, [sums])
    return graph.array(label, source.restore_unknown(chunks), meta_like(sums, fill.dtype))


def _summands(extents: Sequence[range], sizes: Sizes) -> list[list[Piece]]:
    """Return, for each block of ``sizes``, the pieces of the ``extents`` that add up to it."""
    bounds = edges(sizes)
    found: list[list[Piece]] = [[] for _ in sizes]
    for number, extent in enumerate(extents):
        for block, target, source in cover(bounds, extent.start, min(extent.stop, bounds[-1])):
            found[block].append(Piece(number, source, target))
    # A block outside all extents reads an empty piece, which brings the other axes' lengths.
    nearby = 0
    for pieces in found:
        if not pieces:
            pieces.append(Piece(nearby, slice(0, 0), slice(0, 0)))
        nearby = pieces[-1].chunk
    return found


def _add_in_groups(
    graph: Graph,
    label: str,
    index: tuple[int, ...],
    cells: dict[int, range],
    placements: Placements,
    refs: List,
) -> tuple[Placements, List]:
    """Return few enough parts for one task, with the same sum."""

    def arguments(parts: Sequence[_Part]) -> tuple[Placements, List]:
        return tuple(placement for placement, _ in parts), List(*(ref for _, ref in parts))

    def add(node: tuple[int, int], parts: Sequence[_Part]) -> _Part:
        return ((), ()), graph.add(label, (*index, *node), _add_parts, cells, *arguments(parts))

    parts = list(zip(placements, refs, strict=True))
    return arguments(reduce_tree(parts, _FAN_IN, add, leave=_FAN_IN))


def _add_parts(cells: Mapping[int, range], placements: Placements, sums: Sequence[Chunk]) -> Chunk:
    """Return the sum of the pieces in a new block. An axis without ``cells`` is taken whole."""
    shape = [len(cells[a]) if a in cells else n for a, n in enumerate(sums[0].shape)]
    block = namespace(sums[0]).zeros(shape, dtype=sums[0].dtype)
    for (source, target), chunk in zip(placements, sums, strict=True):
        block[target] += chunk[source]
    return block


def _finish_block(
    cells: Mapping[int, range],
    placements: Placements,
    sums: Sequence[Chunk],
    windows: Mapping[int, Windows],
    mean: bool,
    fill: np.generic,
    weights: np.ndarray | None,
) -> Chunk:
    block = _add_parts(cells, placements, sums)
    if not mean and fill == 0:
        return block.astype(fill.dtype, copy=False)
    xp = namespace(block)
    if mean and weights is not None:
        total = total_weight(xp, weights, windows, cells, block.ndim)
    else:
        total = 1
        for axis, along in windows.items():
            trailing = (1,) * (block.ndim - axis - 1)
            total = total * _coverage(xp, along, cells[axis]).reshape(-1, *trailing)
    is_bare = total == 0
    if mean:
        block /= xp.where(is_bare, 1, total).astype(block.real.dtype, copy=False)
        block = block if fill.dtype.kind in "fc" else xp.rint(block)
    block = block.astype(fill.dtype, copy=False)
    # Weights may cancel, and then the sum is not zero by itself.
    if fill != 0 or (weights is not None and weights.min() < 0):
        return xp.where(is_bare, fill, block)
    return block


def _coverage(xp: ModuleType, windows: Windows, cells: range) -> Chunk:
    """Count the windows over each cell."""

    def started(cell: Chunk) -> Chunk:
        regular = xp.maximum(cell // windows.step + 1, 0)
        return xp.where(cell >= windows.length - windows.size, windows.count, regular)

    index = xp.arange(cells.start, cells.stop)
    return started(index) - started(index - windows.size)


def total_weight(
    xp: ModuleType,
    weights: np.ndarray,
    windows: Mapping[int, Windows],
    cells: Mapping[int, range],
    ndim: int,
) -> Chunk:
    """Return the sum of the weights on the ``cells`` of a block, one long on its other axes."""
    total = xp.asarray(weights).reshape((1,) * ndim + weights.shape)
    # All windows are alike, so folding one axis at a time never forms the grid of them.
    for axis, along in windows.items():
        numbers = along.touching(cells[axis], range(along.size)) or range(1)
        each = xp.broadcast_to(total, (*total.shape[:axis], len(numbers), *total.shape[axis + 1 :]))
        folded = fold_axis(each, axis, ndim, along.runs(numbers), weights.dtype)
        extent, before = along.extent(numbers, range(along.size)), (slice(None),) * axis
        kept = overlap(extent, cells[axis]) or range(0)
        placement = (*before, place_in(kept, extent)), (*before, place_in(kept, cells[axis]))
        total = _add_parts({axis: cells[axis]}, [placement], [folded])
    return total


def weigher(xp: ModuleType, weights: np.ndarray) -> Callable[[Chunk], Chunk]:
    """Return a function that multiplies windows by ``weights``.

    A cell of weight 0 gives 0, even if it is NaN or infinite.
    """
    factors = xp.asarray(weights)
    if weights.all():
        return lambda windows: windows * factors
    return lambda windows: xp.where(factors != 0, windows, 0) * factors


def fold_axis(
    part: Chunk, axis: int, own: int, runs: Sequence[WindowRun], dtype: np.dtype[Any]
) -> Chunk:
    """Add up the windows that ``axis`` counts, on their extent. Their ``own`` axis goes."""
    xp, extent = namespace(part), runs[-1].starts.stop - 1 + part.shape[own]
    step = runs[0].starts.step if runs[0].target.stop > 1 else 1
    shape = [length for a, length in enumerate(part.shape) if a != own]
    shape[axis] = extent
    sums = xp.zeros(shape, dtype=dtype)
    cells, windows = xp.moveaxis(sums, axis, 0), xp.moveaxis(part, (axis, own), (0, 1))
    for starts, numbers in runs:
        _add_windows(cells[starts.start :], windows[numbers], step)
    return sums


def _add_windows(cells: Chunk, windows: Chunk, step: int) -> None:
    """Add ``windows[i]`` to ``cells[i * step:]``."""
    count, width = windows.shape[:2]
    if step == 1 and width < min(count, _WIDE_WINDOW):
        at_once = backend(windows).slab(max(width, _SLAB_BYTES // max(1, windows[0].nbytes)), count)
        for first, offset in product(range(0, count, at_once), range(width)):
            column = windows[first : first + at_once, offset]
            cells[first + offset : first + offset + len(column)] += column
        return
    # Windows that are ``passes`` apart do not meet, and so are added all at once.
    passes = ceil_div(width, step)
    pitch = passes * step
    for number in range(min(count, passes)):
        apart, onward = windows[number::passes], cells[number * step :]
        # Each window starts a row of ``pitch`` cells, but the last may lack a whole one.
        full = min(len(apart), len(onward) // pitch)
        if full:
            rows = onward[: full * pitch].reshape(full, pitch, *cells.shape[1:])
            rows[:, :width] += apart[:full]
        if full < len(apart):
            onward[full * pitch :][:width] += apart[full]
