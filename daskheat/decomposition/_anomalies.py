"""Taking a fit, or the means of groups, off an array along one axis, in a task for each chunk."""

import math
from collections.abc import Sequence

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, require_dense_chunk
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.pages import new_block
from daskheat.backends.reductions import reduce_along
from daskheat.backends.threads import one_blas_thread
from daskheat.core.adapter import Array, List, TaskRef, block_of, meta_like
from daskheat.core.graph import Graph, budget_of, pausing_gc
from daskheat.core.rechunk import rechunk_exactly
from daskheat.indexing.cuts import cut_evenly, edges, merge, spans
from daskheat.indexing.pieces import cover
from daskheat.linalg._matrix.sums import add_up

# A slab of this many cells, and its fitted values in double precision, stay in the cache.
_SLAB_CELLS = 2**17
# Residuals that all stay below this share of what was taken off are nothing but its rounding.
_ROUNDING = 256 * np.finfo(float).eps
# A task sums at least this many rows for each group, or its result would be as large as they are.
_ROWS_A_GROUP = 8


def _result_dtype(x: Array) -> np.dtype:
    return x.dtype.newbyteorder("=") if x.dtype.kind in "fc" else np.dtype(float)


def _on_axis(block: Chunk, axis: int) -> Chunk:
    require_dense_chunk(block)
    return namespace(block).moveaxis(block, axis, 0)


def _clear_constant_cells(results: Chunk, design: Chunk, coef: Chunk) -> None:
    """Set to 0 each cell where one term is the whole fit, and leaves nothing but rounding.

    Left in, the rounding in a constant cell would pass for a signal in the next analysis.
    """
    xp = namespace(results)
    peaks = xp.where(design == design, abs(design), 0).max(axis=0)
    terms = abs(coef) * peaks.reshape(-1, *[1] * (coef.ndim - 1))
    noise = _ROUNDING * (largest := terms.max(axis=0))
    has_signal = (abs(results) >= noise.astype(results.real.dtype)).any(axis=0)
    results *= has_signal | (terms.sum(axis=0) - largest > noise)


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def _less_product(block: Chunk, axis: int, design: Chunk, coef: Chunk, dtype: np.dtype) -> Chunk:
    xp = namespace(block)
    out, design = new_block(block, block.shape, dtype), xp.asarray(design).astype(float)
    rows, results = _on_axis(block, axis), _on_axis(out, axis)
    height = backend(block).slab(_SLAB_CELLS * len(rows) // max(1, block.size), len(rows))
    for run in spans(cut_evenly(len(rows), height)):
        own = slice(run.start, run.stop)
        xp.subtract(
            rows[own], xp.tensordot(design[own], coef, 1), out=results[own], casting="unsafe"
        )
    if len(rows):
        _clear_constant_cells(results, design, coef)
    return out


def less_fit(x: Array, axis: int, design: Array, coef: Array) -> Array:
    """Return ``x - design @ coef``, where ``coef`` has the terms and then x's other axes."""
    terms, others = (len(coef),), (*x.chunks[:axis], *x.chunks[axis + 1 :])
    design = rechunk_exactly(design, (x.chunks[axis], terms), "tasks")
    coef, dtype = rechunk_exactly(coef, (terms, *others), "tasks"), _result_dtype(x)
    graph = Graph([x, design, coef], "residuals", axis)
    for index in np.ndindex(x.numblocks):
        own = block_of(design, index[axis], 0), block_of(coef, 0, *index[:axis], *index[axis + 1 :])
        graph.add("residuals", index, _less_product, block_of(x, *index), axis, *own, dtype)
    return graph.array("residuals", x.chunks, meta_like(x, dtype))


def _members(codes: np.ndarray, groups: range) -> list[tuple[int, slice | np.ndarray]]:
    """Return each of the ``groups`` that occurs, with its rows: a slice if they lie evenly."""
    order = np.argsort(codes, kind="stable")
    bounds = codes[order].searchsorted(np.arange(groups.start, groups.stop + 1))
    found: list[tuple[int, slice | np.ndarray]] = []
    for number in np.flatnonzero(np.diff(bounds)).tolist():
        rows = order[bounds[number] : bounds[number + 1]]
        even = slice(int(rows[0]), int(rows[-1]) + 1, int(rows[:2].max() - rows[0]) or 1)
        found.append((number, even if np.array_equal(np.r_[even], rows) else rows))
    return found


@np.errstate(all="ignore")
@reusing_slabs()
def _group_sums(
    axis: int, planes: int, groups: range, codes: Sequence[np.ndarray], blocks: Sequence[Chunk]
) -> Chunk:
    """Return each group's sum and its count of values, and with four ``planes`` its range."""
    xp, lanes = namespace(blocks[0]), _on_axis(blocks[0], axis).shape[1:]
    sums = xp.zeros((planes, len(groups), *lanes), np.result_type(blocks[0].dtype, float))
    sums[2:] = -np.inf
    for block, own in zip(blocks, codes, strict=True):
        for number, rows in _members(own, groups):
            values = _on_axis(block, axis)[rows].astype(sums.dtype)
            is_missing = values != values
            # The smallest value is kept with its sign turned, so that both ends merge as maxima.
            for plane, sign in zip(range(2, planes), (-1, 1), strict=False):
                end = reduce_along(xp.where(is_missing, -np.inf, sign * values), "max")
                sums[plane, number] = xp.maximum(sums[plane, number], end)
            xp.copyto(values, 0, where=is_missing)
            sums[0, number] += reduce_along(values, "sum")
            sums[1, number] += len(values) - reduce_along(is_missing, "sum")
    return sums


@np.errstate(all="ignore")
def _merged(*parts: Chunk) -> Chunk:
    xp, total = namespace(parts[0]), parts[0].copy()
    for part in parts[1:]:
        total[:2] += part[:2]
        total[2:] = xp.maximum(total[2:], part[2:])
    return total


@np.errstate(all="ignore")
def _means(sums: Chunk) -> Chunk:
    xp, means = namespace(sums), sums[0] / sums[1].real
    return xp.where(-sums[2] == sums[3], sums[3], means) if len(sums) > 2 else means


@np.errstate(all="ignore")
@reusing_slabs()
def _less_means(
    block: Chunk,
    axis: int,
    codes: np.ndarray,
    dtype: np.dtype,
    runs: Sequence[range],
    means: Sequence[Chunk],
) -> Chunk:
    out = new_block(block, block.shape, dtype)
    rows, results = _on_axis(block, axis), _on_axis(out, axis)
    results[np.flatnonzero(codes < 0)] = np.nan
    for groups, table in zip(runs, means, strict=True):
        for number, own in _members(codes, groups):
            results[own] = rows[own] - table[number]
    return out


@pausing_gc()
def less_group_means(x: Array, axis: int, codes: np.ndarray, in_base: np.ndarray) -> Array:
    """Return ``x`` less the mean of each row's group over the rows ``in_base``, skipping NaN.

    ``codes`` number the groups from 0. A row with -1 has none, and becomes NaN.
    """
    dtype, sizes = _result_dtype(x), x.chunks[axis]
    budget, lanes = budget_of(dtype, x), max(1, int(math.prod(x.chunksize) // max(1, *sizes)))
    # A group without a row in the base has no mean. Numbered by their first rows, the groups of a
    # chunk lie together even if there are too many for one task.
    labels, firsts = np.unique(codes[in_base & (codes >= 0)], return_index=True)
    numbers = np.full(codes.max(initial=0) + 2, -1)
    numbers[labels[np.argsort(firsts)]] = range(len(labels))
    # The mean of equal values must be that value, or a constant cell would seem to vary. In double
    # precision a sum rounds, so such a group is told by its range.
    planes = 4 if x.dtype.char == "d" else 2
    codes, nbytes = numbers[codes], planes * np.result_type(dtype, float).itemsize
    runs = spans(cut_evenly(len(labels), budget.of(nbytes).cells // lanes))
    graph, bounds = Graph([x], "anomalies", axis, codes, in_base, runs, budget), edges(sizes)
    own = [codes[run.start : run.stop] for run in spans(sizes)]
    based = [
        np.where(in_base[run.start : run.stop], y, -1)
        for run, y in zip(spans(sizes), own, strict=True)
    ]
    starts = [run.start for run in runs]
    read, needed = (
        [{*np.searchsorted(starts, np.unique(y[y >= 0]), "right") - 1} for y in z]
        for z in (based, own)
    )
    longest = min(_ROWS_A_GROUP * max(map(len, runs), default=1), budget.cells // lanes)
    batches = [
        [piece.chunk for piece in cover(bounds, run.start, run.stop)]
        for run in spans(merge(sizes, longest))
    ]

    for lane in np.ndindex(*x.numblocks[:axis], *x.numblocks[axis + 1 :]):
        places = [(*lane[:axis], i, *lane[axis:]) for i in range(len(sizes))]
        means: list[TaskRef] = []
        for number, groups in enumerate(runs):
            parts = []
            for batch in filter(None, ([i for i in y if number in read[i]] for y in batches)):
                operands = (
                    [based[i] for i in batch],
                    List(*(block_of(x, *places[i]) for i in batch)),
                )
                parts.append(
                    graph.add(
                        "anomalies-sum",
                        (*lane, number, batch[0]),
                        _group_sums,
                        axis,
                        planes,
                        groups,
                        *operands,
                    )
                )
            whole = add_up(graph, "anomalies-merge", (*lane, number), parts, add=_merged)
            means.append(graph.add("anomalies-mean", (*lane, number), _means, whole))
        for place, y, chosen in zip(places, own, map(sorted, needed), strict=True):
            tables = [runs[i] for i in chosen], List(*(means[i] for i in chosen))
            graph.add("anomalies", place, _less_means, block_of(x, *place), axis, y, dtype, *tables)
    return graph.array("anomalies", x.chunks, meta_like(x, dtype))
