"""Putting sliding windows back together."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.copies import Placements
from daskheat.core.adapter import Array, meta_like, normalize_chunks
from daskheat.core.arguments import (
    as_axis,
    as_choice,
    as_dense,
    as_flag,
    as_int,
    require_known_chunks,
)
from daskheat.core.graph import Graph
from daskheat.core.kinds import keeps_kind
from daskheat.indexing.cuts import (
    Chunks,
    Sizes,
    ceil_div,
    is_regular,
    merge,
    regular,
    spans,
    subdivide,
)
from daskheat.windows.arguments import PerAxis, as_axes, as_list, per_axis
from daskheat.windows.graph import WindowSource
from daskheat.windows.kernels import gather_extent
from daskheat.windows.overlap_add import add_extents, fold_axis, weigher
from daskheat.windows.plan.chunks import extent_cells, fit, fit_result
from daskheat.windows.plan.geometry import SHORT_CHUNK_RATIO, WindowRun, Windows
from daskheat.windows.weights import as_window_weights, in_precision


@keeps_kind
def fold(
    w: Any,
    axis: PerAxis,
    step: PerAxis = 1,
    *,
    length: PerAxis | None = None,
    op: str = "sum",
    fill_value: complex = 0,
    cover: bool = False,
    weights: Any = None,
    chunks: Any = None,
) -> Array:
    """Add windows up where they overlap: the adjoint of `unfold`.

    Parameters
    ----------
    w : array_like
        Windows laid out as `unfold` gives them, the windows' own axes last and in the order of
        ``axis``. Its chunks are dense NumPy or CuPy numbers, in any chunking. Their sizes need
        to be known only along the windows' counts and own axes.
    axis : int or tuple of int
        The axes **of the result** along which the windows lie.
    step : int or tuple of int, optional
        The distance between the starts of neighbouring windows.
    length : int or tuple of int, optional
        The result's length along ``axis``. The default, and without ``cover`` the least, is
        ``(count - 1) * step + size``.
    op : {"sum", "mean"}, optional
        How the windows over a cell combine. ``"mean"`` undoes `unfold`, up to rounding.
    fill_value : number, optional
        The value of cells that no window covers.
    cover : bool, optional
        The last window is flush with the end, as from ``unfold(..., cover=True)``. This needs
        ``length``.
    weights : array_like, sequence or str, optional
        A weight for each cell of a window: an array of the window's shape, a 1-D array for each
        of ``axis``, or a name (see the notes). ``"sum"`` is then the weighted sum, and
        ``"mean"`` is that over the sum of the weights, or ``fill_value`` where that is zero.
        Weights are real and finite. A value of weight 0 is left out, even if it is NaN or infinite.
    chunks : int, tuple, dict or str, optional
        The result's chunks, as for ``rechunk``; the blocks are made in them directly. An axis
        that is ``None``, or not in the dict, has the default.

    Returns
    -------
    dask.array.Array
        ``w`` without the windows' own axes. The dtype is that of NumPy's ``sum`` or ``mean``,
        made floating or complex if ``fill_value`` is. With ``weights``, integers give float64.

    See Also
    --------
    unfold : Take an array apart into windows.
    map_windows : Apply a function to each window.
    blend_windows : Map and fold in one call, without storing the windows.

    Notes
    -----
    By default a block starts where a chunk's first window does, and regular chunks (all
    equal, the last no longer) give regular blocks up to the end. The other axes keep their
    chunks. Blocks far shorter than a window are joined, and those over twice the larger of the
    biggest input chunk and ``array.chunk-size`` are cut: along the other axes only where one
    cell along ``axis`` is still too much. Each chunk of ``w`` is folded by itself, so that only
    sums travel between workers.

    With ``t`` running from -1 to 1 across the window, and taken at the centres of the cells,
    ``"hann"`` is ``cos(pi * t / 2) ** 2``, ``"gaussian"`` is ``exp(-8 * t**2)``, ``"triangle"`` is
    ``1 - abs(t)`` and ``"flat"`` is 1. All are positive, so that they cover the array's edges.

    Examples
    --------
    >>> import dask.array as da
    >>> import daskheat as dh
    >>> w = dh.unfold(da.arange(8, chunks=3), 0, 3, step=2)
    >>> dh.fold(w, 0, step=2).compute()
    array([0, 1, 4, 3, 8, 5, 6])
    >>> dh.fold(w, 0, step=2, length=8, op="mean", fill_value=-1).compute()
    array([ 0.,  1.,  2.,  3.,  4.,  5.,  6., -1.])
    >>> dh.fold(w, 0, step=2, weights=[0.5, 1, 0.5], chunks=4).blocks[0].compute()
    array([0., 1., 2., 3.])
    """
    w = as_dense(w, "w")
    mean = as_choice(op, "op", ("sum", "mean")) == "mean"
    windows, lengths = _as_windows(w, axis, step, length, cover)
    working, fill = _as_dtypes(w.dtype, mean or weights is not None, fill_value)
    if weights is not None:
        weights = as_window_weights(weights, [along.size for along in windows.values()])
        weights = in_precision(weights, working, relative=mean)
    source = WindowSource(w)
    natural = tuple(
        _folded_sizes(windows[a], sizes, lengths[a]) if a in windows else sizes
        for a, sizes in enumerate(source.chunks[: -len(windows)])
    )
    default = fit_result(natural, source.budget.of(max(working.itemsize, fill.itemsize)), windows)
    chunks = default if chunks is None else _as_chunks(chunks, w, default, fill.dtype)
    sums, extents = _fold_each_chunk(w, windows, working, weights)
    return add_extents("fold", sums, windows, extents, chunks, mean, fill, weights)


def _fold_each_chunk(
    w: Array, windows: dict[int, Windows], dtype: np.dtype[Any], weights: np.ndarray | None
) -> tuple[Array, dict[int, list[range]]]:
    """Return the sums of the chunks side by side, and their extents along each windowed axis."""
    source, ndim = WindowSource(w), w.ndim - len(windows)
    own = dict(zip(windows, range(ndim, w.ndim), strict=True))
    # Gaps between the windows, or a wider dtype, can make a sum far larger than its chunk.
    stages = [list(windows), [a for a in range(ndim) if a not in windows], list(own.values())]
    fitted = fit(
        source.chunks, partial(extent_cells, windows), source.budget.of(dtype.itemsize), stages
    )
    chunks = tuple(
        subdivide(sizes if a in stages[1] else filter(None, sizes), max(1, *fitted[a]))
        for a, sizes in enumerate(source.chunks)
    )
    held = list(map(spans, chunks))
    graph = Graph([w], "fold-part", list(windows.items()), chunks, dtype, weights)
    shared = None if weights is None else graph.constant("fold-weights", weights)
    for block, pieces, _ in source.blocks(chunks, {}):
        runs = {a: along.runs(held[a][block[a]]) for a, along in windows.items()}
        corner = tuple(held[a][block[a]].start for a in own.values())
        index = [
            i * len(held[own[a]]) + block[own[a]] if a in own else i
            for a, i in enumerate(block[:ndim])
        ]
        reads = source.fetch(graph, "fold-piece", pieces)
        graph.add("fold-part", index, _fold_chunk, *reads, runs, dtype, shared, corner)
    extents, declared = {}, source.restore_unknown(chunks[:ndim])
    for a, along in windows.items():
        extents[a] = [along.extent(*part) for part in product(held[a], held[own[a]])]
        declared[a] = tuple(map(len, extents[a]))
    return graph.array("fold-part", declared, meta_like(w, dtype)), extents


def _fold_chunk(
    placements: Placements,
    chunks: Sequence[Chunk],
    runs: Mapping[int, Sequence[WindowRun]],
    dtype: np.dtype[Any],
    weights: np.ndarray | None,
    corner: Sequence[int],
) -> Chunk:
    """Add up some windows on their extent. Their cells start at ``corner`` of the ``weights``."""
    part = gather_extent(placements, chunks)
    ndim = part.ndim - len(runs)
    if weights is not None:
        own = tuple(slice(at, at + n) for at, n in zip(corner, part.shape[ndim:], strict=True))
        part = weigher(namespace(part), weights[own])(part)
    for axis, along in runs.items():
        part = fold_axis(part, axis, ndim, along, dtype)
    return part


def _folded_sizes(windows: Windows, counts: Sequence[int], length: int) -> Sizes:
    """Return blocks that start where the first window of each chunk of ``counts`` does.

    Blocks far shorter than a window are joined, so that a chunk adds to few of them. Regular
    ``counts`` give regular blocks, which go on through the cells past the last chunk's start.

    >>> _folded_sizes(Windows(length=11, size=3, step=2), (2, 0, 3), length=12)
    (4, 8)
    >>> _folded_sizes(Windows(length=9, size=3, step=2), (2, 2), length=9)
    (4, 4, 1)
    """
    starts = [windows.start(numbers.start) for numbers in spans(counts) if numbers]
    natural = [stop - start for start, stop in pairwise([*starts, length])]
    sizes = merge(natural, windows.size // SHORT_CHUNK_RATIO)
    if is_regular(sizes) or not is_regular(counts):
        return sizes
    # Cells past the last chunk's start may add a quarter more blocks; beyond that, blocks grow.
    most = len(sizes) + len(sizes) // 4 + 1
    return regular(length, sizes[0] * ceil_div(length, sizes[0] * most))


def _as_chunks(chunks: Any, w: Array, default: Chunks, dtype: np.dtype[Any]) -> Chunks:
    """Return the chunks asked for. An axis of unknown length can only keep its own."""
    ndim, shape = len(default), tuple(map(sum, default))
    if isinstance(chunks, Mapping):
        named = {as_axis(axis, ndim, "chunks"): entry for axis, entry in chunks.items()}
        entries = [named.get(axis) for axis in range(ndim)]
    else:
        entries = as_list(chunks, ndim)
    if ndim == 1 and len(entries) > 1:
        entries = [entries]
    if len(entries) != ndim:
        raise ValueError(
            f"chunks needs one entry for each axis of the result, of shape {shape}, got {chunks!r}"
        )
    for axis, entry in enumerate(entries):
        if entry is None or (np.isnan(w.shape[axis]) and str(entry) == str(w.chunks[axis])):
            entries[axis] = default[axis]
            continue
        require_known_chunks(w, "w", [axis])
        if isinstance(entry, tuple | list):
            entries[axis] = tuple(as_int(size, "a size in chunks", 0) for size in entry)
        elif not isinstance(entry, str):
            entries[axis] = as_int(entry, "a size in chunks", -1)
    try:
        normal = normalize_chunks(tuple(entries), shape, dtype=dtype, previous_chunks=default)
    except (ValueError, ZeroDivisionError) as error:
        raise ValueError(
            f"chunks {chunks!r} do not fit the result's shape {shape}; give positive sizes, or "
            f"tuples that add up to it ({error})"
        ) from error
    return tuple(tuple(map(int, sizes)) for sizes in normal)


def _as_windows(
    w: Array, axis: Any, step: Any, length: Any, cover: Any
) -> tuple[dict[int, Windows], dict[int, int]]:
    """Return the windows and the result's length, by axis in the order given."""
    folds = len(as_list(axis))
    if w.ndim < 2 * folds:
        raise ValueError(
            f"w has shape {w.shape}, but axis={axis!r} needs at least {2 * folds} dimensions: "
            "a count of windows for each axis, and the windows' own axes last"
        )
    ndim = w.ndim - folds
    axes = as_axes(axis, ndim)
    steps = per_axis(step, "step", folds)
    cover = as_flag(cover, "cover")
    if cover and length is None:
        raise ValueError("cover=True needs length, which tells where the last window lies")
    given = None if length is None else per_axis(length, "length", folds)
    require_known_chunks(w, "w", [*axes, *range(ndim, w.ndim)])

    windows, lengths = {}, {}
    for position, (a, stride) in enumerate(zip(axes, steps, strict=True)):
        count, size = int(w.shape[a]), int(w.shape[ndim + position])
        if not count or not size:
            raise ValueError(
                f"w has {count} windows of size {size} along axis {a}; both must be at least 1"
            )
        span = (count - 1) * stride + size
        total = lengths[a] = span if given is None else given[position]
        flush = max(size, span - stride + 1)
        least = flush if cover else span
        if total < least or (cover and total > span):
            allowed = f"from {least} to {span}" if cover else f"at least {span}"
            if not cover and total >= flush:
                allowed += ", or cover=True"
            raise ValueError(
                f"length {total} does not fit {count} windows of size {size} and step {stride} "
                f"along axis {a}; use {allowed}"
            )
        reach = min(total, span)
        windows[a] = Windows(reach, size, min(stride, reach), cover)
    return windows, lengths


def _as_dtypes(
    dtype: np.dtype[Any], fractional: bool, fill_value: Any
) -> tuple[np.dtype[Any], np.generic]:
    """Return the dtype to add in, and ``fill_value`` in the result's dtype."""
    if dtype.kind not in "biufc":
        raise TypeError(f"w must hold numbers, got dtype {dtype}; convert it with astype")
    # As a Python number it decides the result's kind, but not its precision.
    number = fill_value
    if isinstance(number, np.generic | np.ndarray) and number.ndim == 0:
        number = number.item()
    if not isinstance(number, int | float | complex):
        raise TypeError(f"fill_value must be a number, got {fill_value!r}")
    sample = np.ones(1, dtype)
    reduced = (sample.mean() if fractional else sample.sum()).dtype
    result = np.result_type(reduced, number)
    try:
        with np.errstate(over="raise"):
            fill = result.type(number)
    except (OverflowError, FloatingPointError):
        raise ValueError(
            f"fill_value {fill_value!r} does not fit the result's dtype {result}; "
            "choose another, or convert w with astype"
        ) from None
    return np.dtype("float32") if reduced == np.float16 else reduced, fill
