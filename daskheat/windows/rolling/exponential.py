"""`rolling_exp`: a scan of each block, from the merged summaries of all blocks before it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, List, meta_like
from daskheat.core.arguments import as_axis, as_choice, as_dense, as_real, require_known_chunks
from daskheat.core.graph import Graph
from daskheat.core.kinds import keeps_kind
from daskheat.core.workers import is_on_gpu
from daskheat.indexing.cuts import edges, merge
from daskheat.indexing.pieces import cover
from daskheat.indexing.trees import tree_ranges
from daskheat.windows.graph import WindowSource, regroup
from daskheat.windows.plan.chunks import fit
from daskheat.windows.rolling.kernels.decay import FIELDS, Decaying, merge_decaying, scan_block

# Blocks are joined to this length, or their summaries would be larger than they are.
_SHORTEST_BLOCK = 16


@keeps_kind
def rolling_exp(x: Any, op: str, axis: int, alpha: float, *, min_weight: float = 0.0) -> Array:
    """Return an exponentially weighted statistic at each cell, as xarray's ``rolling_exp`` does.

    A value that lies ``j`` cells back has the weight ``(1 - alpha) ** j``, and NaN is skipped. No
    tail is cut off, yet the chunks are worked on in parallel.

    Parameters
    ----------
    x : array_like
        Real numbers or booleans, in dense NumPy or CuPy chunks of any sizes.
    op : {"mean", "sum", "var", "std"}
        A variance is corrected for its bias, and so needs two values.
    axis : int
        The axis along which the weights decay.
    alpha : float
        Above 0, and at most 1. It is ``2 / (span + 1)``, or ``1 - 0.5 ** (1 / halflife)``.
    min_weight : float
        The result is NaN while ``alpha`` times the values' weights adds up to less than this. That
        sum tends to 1 where there are no gaps. This follows numbagg, though some releases of
        xarray ignore the argument.

    Returns
    -------
    dask.array.Array
        In ``x``'s shape and chunks. Integers and booleans become float64.

    See Also
    --------
    rolling

    Examples
    --------
    >>> import dask.array as da, numpy as np, daskheat as dh
    >>> dh.rolling_exp(da.from_array([3, np.nan, 8], chunks=1), "mean", 0, 0.5).compute()
    array([3., 3., 7.])
    """
    x, op = as_dense(x, "x"), as_choice(op, "op", ("mean", "sum", "var", "std"))
    require_known_chunks(x, "x", [axis := as_axis(axis, x.ndim)])
    if x.dtype.kind not in "biuf":
        raise TypeError(f"rolling_exp needs real numbers, got x of dtype {x.dtype}")
    if not 0 < (alpha := as_real(alpha, "alpha")) <= 1:
        raise ValueError(f"alpha must be above 0 and at most 1, got {alpha!r}")
    if not (min_weight := as_real(min_weight, "min_weight")) >= 0:
        raise ValueError(f"min_weight must be 0 or more, got {min_weight!r}")
    dtype = x.dtype.newbyteorder("=") if x.dtype.kind == "f" else np.dtype(float)
    if not x.shape[axis]:
        return x.astype(dtype).copy()
    return _scan(x, Decaying(op, axis, 1 - alpha, min_weight / alpha, dtype))


def _summaries(graph: Graph, lane: dict[int, int], runs: Sequence[range]) -> tuple[List, list[int]]:
    refs = (graph.ref("decay-summary", *lane.values(), run.start, run.stop) for run in runs)
    return List(*refs), list(map(len, runs))


def _scan(x: Array, stat: Decaying) -> Array:
    source, axis, label = WindowSource(x), stat.axis, f"decay-{stat.name}"
    chunks, others = list(source.chunks), [a for a in range(x.ndim) if a != axis]
    chunks[axis] = merge(chunks[axis], _SHORTEST_BLOCK)

    def cost(shape: Sequence[int]) -> int:
        # A GPU holds a summary for each cell, and the host one for each lane.
        summaries = math.prod(shape) // (1 if is_on_gpu(x) else shape[axis])
        return max(math.prod(shape) * stat.dtype.itemsize, summaries * FIELDS * 8)

    working = fit(tuple(chunks), cost, source.budget.of(1), [others, [axis]])
    graph, bounds = Graph([x], "decay", stat, working), edges(working[axis])
    lanes = {a: source.plain_pieces(a, working[a]) for a in others}

    def read(lane: dict[int, int], cells: range) -> tuple[Any, ...]:
        along = cover(source.bounds[axis], cells.start, cells.stop)
        pieces = [along if a == axis else lanes[a][lane[a]] for a in range(x.ndim)]
        return source.fetch(graph, "decay-piece", pieces)

    def add_summary(lane: dict[int, int], run: range) -> None:
        key = "decay-summary", (*lane.values(), run.start, run.stop)
        if len(parts := tree_ranges(bounds, run)) > 1:
            graph.add(*key, merge_decaying, stat, *_summaries(graph, lane, parts))
        else:
            graph.add(*key, scan_block, stat, None, (), *read(lane, run))

    for index in np.ndindex(*map(len, working)):
        lane, number = {a: index[a] for a in others}, index[axis]
        start, stop = bounds[number], bounds[number + 1]
        # Add the aligned runs of 1, 2, 4, ... blocks that end where this one starts.
        for digit in range((number & -number).bit_length()):
            add_summary(lane, range(bounds[number - 2**digit], start))
        before = _summaries(graph, lane, tree_ranges(bounds, range(start)))
        graph.add(label, index, scan_block, stat, *before, *read(lane, range(start, stop)))
    found = graph.array(label, source.restore_unknown(working), meta_like(x, stat.dtype))
    return regroup(found, source.chunks)
