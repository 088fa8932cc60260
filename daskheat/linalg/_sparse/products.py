"""Products in which a factor has sparse chunks.

A lazy product cannot count entries, so a task reads at most a few of the user's sparse chunks.
Only the dense factors and results are sized by their shapes.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from daskheat.backends.sparse.csr import Csr
from daskheat.core.adapter import Array, inline, meta_like, meta_of, with_meta
from daskheat.core.graph import Graph, pausing_gc
from daskheat.core.workers import is_on_gpu
from daskheat.indexing.cuts import edges, spans
from daskheat.linalg._matrix.kernels.tiles import zeros
from daskheat.linalg._matrix.operands import tile_budget
from daskheat.linalg._matrix.plan import product_chunks
from daskheat.linalg._matrix.strips import Regions
from daskheat.linalg._matrix.sums import accumulate
from daskheat.linalg._sparse import kernels
from daskheat.linalg._sparse.matrix import SparseMatrix, dense_like, has_sparse_chunks, is_spmatrix
from daskheat.linalg._sparse.plan import few_at_a_time


def _reader(graph: Graph, x: Array | SparseMatrix, dtype: np.dtype) -> Callable[..., Any]:
    if isinstance(x, SparseMatrix):
        return partial(x.read, graph, label="matmul-cut")
    return Regions(graph, x, dtype, "matmul-cut").read


def _blocks_of(x: Array | SparseMatrix) -> Any:
    return x.tiles if isinstance(x, SparseMatrix) else x


@pausing_gc()
def dense_product(a: Array, b: Array, dtype: np.dtype, mean: Array | None = None) -> Array:
    """Return ``a @ b`` for a sparse and a dense matrix. A sparse ``a`` may lose a ``mean`` row."""
    is_left = has_sparse_chunks(a)
    dense = b if is_left else a
    budget, meta = tile_budget(dtype, dense), meta_like(dense, dtype)
    chunks = product_chunks(a.chunks[0], b.chunks[1], budget)
    longest = budget.for_results.cells // max(1, *chunks[is_left])
    runs = spans(few_at_a_time(a.chunks[1] if is_left else b.chunks[0], longest))
    is_zero = not (a.size and b.size)
    factors = [x if x is dense or is_zero else SparseMatrix.of(x, dtype) for x in (a, b)]
    inputs = [*map(_blocks_of, factors), *([] if mean is None else [mean])]
    in_parallel = math.prod(map(len, chunks)) < budget.threads
    graph = Graph(inputs, "matmul", dtype, chunks, runs, in_parallel)
    left, right = (_reader(graph, x, dtype) for x in factors)
    kernel: Any = kernels.add_sparse_times_dense if is_left else kernels.add_dense_times_sparse
    if mean is not None:
        kernel, means = kernels.add_centred_product, Regions(graph, mean, mean.dtype)
    for i, rows in enumerate(spans(chunks[0])):
        for j, columns in enumerate(spans(chunks[1])):
            if is_zero or not (rows and columns):
                graph.add("matmul", (i, j), zeros, meta, (len(rows), len(columns)))
                continue
            terms = [[left(rows, run), right(run, columns)] for run in runs]
            if mean is not None:
                terms = [[*x, means.read(range(1), y)] for x, y in zip(terms, runs, strict=True)]
            tile = accumulate(graph, "matmul", (i, j), kernel, terms, in_parallel)
            graph.alias("matmul", (i, j), tile)
    return graph.array("matmul", chunks, meta)


@pausing_gc()
def sparse_product(a: Array, b: Array, dtype: np.dtype) -> Array:
    """Return ``a @ b`` for two sparse matrices, in CSR chunks."""
    meta, chunks = meta_like(dense_like(a, dtype)), (a.chunks[0], b.chunks[1])
    is_matrix = is_on_gpu(dense_like(a)) or is_spmatrix(meta_of(a))
    factors = [SparseMatrix.of(x, dtype) for x in (a, b)] if a.size and b.size else []
    # A run ends where a chunk of either factor does, so it reads few chunks of both.
    cuts = sorted({*edges(a.chunks[1]), *edges(b.chunks[0])})
    runs = spans(few_at_a_time(tuple(np.diff(cuts).tolist()), math.inf))
    graph = Graph([x.tiles for x in factors], "matmul", a.name, b.name, dtype, is_matrix)
    for i, rows in enumerate(spans(chunks[0])):
        for j, columns in enumerate(spans(chunks[1])):
            tile: Any = inline(Csr.zeros, meta, (len(rows), len(columns)))
            if factors and rows and columns:
                left, right = (_reader(graph, x, dtype) for x in factors)
                terms = [(left(rows, run), right(run, columns)) for run in runs]
                kernel = kernels.add_sparse_times_sparse
                tile = accumulate(graph, "matmul", (i, j), kernel, terms, in_parallel=False)
            graph.add("matmul", (i, j), kernels.for_user, tile, is_matrix)
    empty = kernels.for_user(Csr.zeros(meta, (0, 0)), is_matrix)
    return with_meta(graph.array("matmul", chunks, meta), empty)
