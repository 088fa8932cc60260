"""How far each sparse sample lies from the span of some components."""

import math

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.reductions import squared_norms
from daskheat.backends.sparse.csr import Csr
from daskheat.backends.sparse.products import Grid
from daskheat.backends.threads import one_blas_thread
from daskheat.core.adapter import Array, meta_like
from daskheat.core.graph import Graph
from daskheat.indexing.cuts import cut_evenly, spans
from daskheat.linalg._matrix.kernels.regions import Region
from daskheat.linalg._matrix.kernels.tiles import zeros
from daskheat.linalg._matrix.strips import Regions
from daskheat.linalg._matrix.sums import add_up
from daskheat.linalg._sparse.matrix import SparseMatrix
from daskheat.linalg._sparse.plan import CHUNKS_A_TASK, few_at_a_time

# A dense slab of this many cells stays in the cache.
_SLAB_CELLS = 2**19
# A GPU takes more at a time, but never all: a tile may be far too large to be made dense.
_DEVICE_CELLS = 2**26


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def _of_tile(grid: Grid, scores: Region, model: tuple[Chunk, ...], columns: range) -> Chunk:
    tile, found = Csr.joined(grid), []
    components, mean, scale = (x[..., columns.start : columns.stop] for x in model)
    cells = backend(mean).slab(_SLAB_CELLS, _DEVICE_CELLS)
    for rows in spans(cut_evenly(tile.shape[0], cells // tile.width)):
        slab = tile.part(slice(rows.start, rows.stop)).dense() - mean
        slab /= scale
        slab -= scores.read(rows) @ components
        found.append(squared_norms(slab.T))
    return namespace(mean).concatenate(found)


def residual_squares(
    x: Array, scores: Array, components: Chunk, mean: Chunk, scale: Chunk | None
) -> Array:
    """Return each row's sum of squares of ``(x - mean) / scale - scores @ components``.

    A difference of two sums would lose a small residual, so this makes a few rows dense at a time.
    """
    model = components, mean, namespace(mean).ones_like(mean) if scale is None else scale
    matrix, meta = SparseMatrix.of(x, scores.dtype), meta_like(scores)
    graph = Graph([matrix.tiles, scores], "residuals", model)
    source, shared = Regions(graph, scores, scores.dtype), graph.constant("residual-model", model)
    for i, rows in enumerate(spans(scores.chunks[0])):
        if not rows:
            graph.add("residuals", (i,), zeros, meta, (0,))
            continue
        own, terms = source.read(rows, range(len(components))), []
        for j, columns in enumerate(spans(few_at_a_time(x.chunks[1], math.inf))):
            grid = matrix.read(graph, rows, columns)
            terms.append(graph.add("residual-tile", (i, j), _of_tile, grid, own, shared, columns))
        graph.alias("residuals", (i,), add_up(graph, "residual-sum", (i,), terms, CHUNKS_A_TASK))
    return graph.array("residuals", scores.chunks[:1], meta)
