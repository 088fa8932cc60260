"""The `ColumnMoments` of a sparse matrix, in which an entry that is not stored counts as 0."""

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.sparse.csr import Csr
from daskheat.core.adapter import Results, block_of
from daskheat.core.graph import Graph
from daskheat.decomposition._moments import FAN_IN, ColumnMoments, join_rows
from daskheat.linalg._matrix.sums import add_up
from daskheat.linalg._sparse.matrix import SparseMatrix

# This many entries, and their copies in double precision, stay in the cache.
_SLAB_ENTRIES = 2**17


@np.errstate(all="ignore")
@reusing_slabs()
def _of_tile(tile: Csr) -> ColumnMoments:
    xp, (m, n), entries = namespace(tile.data), tile.shape, len(tile.data)
    shift = tile.part(slice(0, 1)).dense()[0].astype(float)
    zeros, sums, squares = xp.full(n, float(m)), xp.zeros(n), xp.zeros(n)
    step = max(1, backend(shift).slab(max(_SLAB_ENTRIES, 4 * n), entries))
    for start in range(0, entries, step):
        columns = tile.indices[start : start + step].astype(np.intp)
        distances = tile.data[start : start + step] - shift.take(columns)
        zeros -= xp.bincount(columns, minlength=n)
        sums += xp.bincount(columns, distances, n)
        squares += xp.bincount(columns, distances * distances, n)
    sums -= zeros * shift
    squares += zeros * shift**2 - sums**2 / m
    return ColumnMoments(xp.asarray(m), xp.ones(n, bool), m * n, shift, sums / m, squares)


def sparse_moments(a: SparseMatrix) -> Results:
    """Return the moments of each column of chunks."""
    graph, (down, across) = Graph([a.tiles], "moments"), a.tiles.numblocks
    for j in range(across):
        parts = [
            graph.add_tile("moments-tile", (i, j), None, _of_tile, block_of(a.tiles, i, j))
            for i in range(down)
        ]
        graph.alias("moments", (j,), add_up(graph, "moments-merge", (j,), parts, FAN_IN, join_rows))
    return graph.results("moments", across)
