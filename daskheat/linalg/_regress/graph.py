"""A regression streams: each tile of the targets shrinks to a summary, and a tree merges those."""

import math
from collections.abc import Sequence
from operator import getitem

import numpy as np

from daskheat.core.adapter import Array, block_of, meta_like
from daskheat.core.graph import Graph, budget_of, pausing_gc
from daskheat.core.rechunk import empty_array
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, ceil_div, merge, spans, subdivide
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.plan import cut_to_fit, tile_elements
from daskheat.linalg._matrix.regions import Regions
from daskheat.linalg._matrix.sums import add_up
from daskheat.linalg._regress.kernels import summaries
from daskheat.linalg._regress.kernels.fits import Model, fit

# A tile has this many times as many rows as its summary, where the budget allows.
_SHRINKAGE = 8
# A summary may be as large as a block, so one task merges only this many.
_FAN_IN = 4
_RESULTS = ("regress-coef", "regress-stderr", "regress-rss", "regress-dof")


def regression_tiles(chunks: Chunks, terms: int, skipna: bool, budget: Budget) -> Chunks:
    """Return bands of rows and groups of columns of the targets. Unknown rows stay as they are.

    >>> regression_tiles(((1,) * 480, (64800,)), 2, True, Budget(2**27, 8, threads=2))
    ((64, 64, 64, 64, 64, 64, 64, 32), (64800,))
    """
    rows, columns = chunks
    m = sum(rows)
    # These are the cells of one column's summary. With gaps, each has a triangle of its own.
    summary = terms * (terms if skipna else 1) + terms + 2
    groups: Sizes = subdivide(filter(None, columns), max(1, budget.cells // summary))
    if math.isnan(m) or not groups:
        return rows, groups
    wanted = tile_elements(m * sum(columns), budget)
    groups = merge(groups, min(wanted // max(1, *rows), budget.cells // summary))
    height = max(wanted // max(groups), min(_SHRINKAGE * summary, ceil_div(m, budget.threads)))
    height = min(height, budget.cells // max(*groups, terms))
    return merge(subdivide(rows, max(1, budget.limit // terms)), height), groups


@pausing_gc()
def fit_columns(
    a: Array, b: Array, weights: Array | None, model: Model, basis: Array | None = None
) -> list[Array]:
    """Return what `regress` does, for a matrix ``b`` and a column of checked ``weights``.

    The coefficients are given times ``basis``, a matrix in one chunk. It, ``a`` and the weights
    may be on the host where ``b`` is not.
    """
    n = a.shape[1]
    double, real = np.result_type(model.dtype, float), np.finfo(model.dtype).dtype
    dtypes = model.dtype, real, real, np.dtype(float)
    outer = [((n,),), ((n,),), (), ()]  # Each result's chunks before the axis of the targets.
    if not b.shape[1]:
        each = zip(dtypes, outer, strict=True)
        return [empty_array(b.astype(x), (*y, b.chunks[1])) for x, y in each]
    budget = budget_of(double, a, b)
    bands, groups = regression_tiles(b.chunks, n, model.skipna, budget)
    inputs = [x for x in (a, b, weights, basis) if x is not None]
    graph = Graph(inputs, "regress", model, bands, groups, basis is None)
    design, targets = Regions(graph, a, a.dtype), Regions(graph, b, b.dtype, "regress-cut")
    change = None if basis is None else block_of(basis, 0, 0)
    scales = None if weights is None else Regions(graph, weights, np.dtype(float))
    # Rows of unknown count, or none at all, go by their chunk's number.
    down: Sequence[range | int] = spans(bands) if b.shape[0] > 0 else range(len(bands))
    for j, columns in enumerate(spans(groups)):
        parts = []
        for i, rows in enumerate(down):
            operands = design.read(rows, range(n)), targets.read(rows, columns)
            given = double, model.skipna, *operands, scales and scales.read(rows, range(1))
            parts.append(graph.add("regress-tile", (i, j), summaries.summarize, *given))
        whole = add_up(graph, "regress-merge", (j,), parts, _FAN_IN, summaries.merge)
        found = graph.add("regress-fit", (j,), fit, model, whole, change)
        for number, label in enumerate(_RESULTS):
            graph.add(label, (0, j) if outer[number] else (j,), getitem, found, number)
    graph.cut_at_once("regress-cut")
    results = []
    for label, chunks, dtype in zip(_RESULTS, outer, dtypes, strict=True):
        (widths,) = cut_to_fit(b.chunks[1:], n if chunks else 1, budget.of(dtype.itemsize))
        result = graph.array(label, (*chunks, groups), meta_like(b, dtype))
        results.append(with_chunks(result, -1, widths))
    return results
