"""The scores of samples: their products with a few components, as the chunks stream by."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace
from daskheat.backends.pages import new_block
from daskheat.backends.threads import one_blas_thread
from daskheat.core.adapter import Array, inline, meta_like
from daskheat.core.graph import Graph, pausing_gc
from daskheat.indexing.cuts import merge, spans, subdivide
from daskheat.linalg._matrix.kernels.regions import Region
from daskheat.linalg._matrix.kernels.tiles import zeros
from daskheat.linalg._matrix.operands import tile_budget
from daskheat.linalg._matrix.plan import cut_to_fit
from daskheat.linalg._matrix.strips import Regions
from daskheat.linalg._matrix.sums import add_up

# A centred slab of this many cells stays in the cache until it is multiplied.
_SLAB_CELLS = 2**19
# With fewer rows in a slab, the product would be bound by reading the components.
_FEWEST_ROWS = 64


@np.errstate(all="ignore")
def project_rows(tile: Region, components: Chunk) -> Chunk:
    """Return ``tile @ componentsᴴ``, reading a slab at a time."""
    m, n = tile.shape
    right = adjoint(components)
    scores = new_block(right, (m, len(components)), tile.dtype)
    height = backend(right).slab(max(_FEWEST_ROWS, _SLAB_CELLS // n), m)
    for rows in tile.steps(0, height, height) if m else ():
        scores[rows.start : rows.stop] = tile.read(rows) @ right
    return scores


@one_blas_thread()
def _project_tile(tile: Region, components: Region, mean: Region | None) -> Chunk:
    xp, dtype = namespace(tile.like), tile.dtype
    tile = tile.as_stored() if mean is None else tile.less(xp.asarray(mean.read())[0])
    vectors = xp.asarray(components.astype(tile.dtype).read())
    return project_rows(tile, vectors).astype(dtype, copy=False)


@pausing_gc()
def project(
    a: Array, components: Array, dtype: np.dtype, mean: Array | None = None, transpose: bool = False
) -> Array:
    """Return ``(a - mean) @ componentsᴴ`` in ``a``'s row chunks, whose sizes may be unknown.

    Unlike `matmul`, a task holds only a chunk or so, and no centred copy of it. ``mean`` is a row.
    Without one, each chunk is multiplied in its own precision, and ``a`` may be transposed first.
    """
    assert mean is None or not transpose, "a mean row does not fit the transposed matrix"
    budget = tile_budget(dtype, a).for_results
    k, (heights, widths) = len(components), a.chunks[::-1] if transpose else a.chunks
    is_known = not math.isnan(a.shape[0])
    if is_known:
        (heights,) = cut_to_fit((heights,), k, budget)
    groups = merge(widths, budget.cells // max(k, *heights) if is_known else sum(widths))
    # A task holds the components of its group of columns.
    groups = subdivide(groups, max(1, budget.roomy // k))
    inputs = [a, components] if mean is None else [a, components, mean]
    graph = Graph(inputs, "project", dtype, heights, groups, transpose)
    data, *small = (Regions(graph, x, dtype) for x in inputs)
    shared = [
        (small[0].read(range(k), x), None if mean is None else small[1].read(range(1), x))
        for x in spans(groups)
    ]
    bands: Sequence[Any] = spans(heights) if is_known else range(len(heights))
    for i, rows in enumerate(bands):
        if rows == range(0):
            graph.add("project", (i, 0), zeros, meta_like(a, dtype), (0, k))
            continue
        terms = []
        for j, x in enumerate(spans(groups)):
            tile = (
                inline(Region.transposed, data.read(x, rows)) if transpose else data.read(rows, x)
            )
            terms.append(graph.add("project-tile", (i, j), _project_tile, tile, *shared[j]))
        graph.alias("project", (i, 0), add_up(graph, "project-sum", (i,), terms))
    return graph.array("project", (heights, (k,)), meta_like(a, dtype))
