"""The tasks of a left-looking tiled Cholesky factorization.

For each column j of tiles, ``L_jj`` is the Cholesky factor of ``A_jj - Σ L_jk L_jkᴴ``, and below it
``L_ij = (A_ij - Σ L_ik L_jkᴴ) L_jj⁻ᴴ``, with the sums over k < j. Buttari, Langou, Kurzak and
Dongarra, "A class of parallel tiled linear algebra algorithms for multicore architectures",
Parallel Computing 35 (2009).
"""

import numpy as np

from daskheat.core.adapter import Array, List, TaskRef, block_of, meta_like
from daskheat.core.graph import Graph
from daskheat.indexing.cuts import spans
from daskheat.linalg._cholesky import kernels
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.operands import without_thin_chunks, working_dtype
from daskheat.linalg._matrix.plan import within_limit
from daskheat.linalg._matrix.schedule import square_tiles, update_runs
from daskheat.linalg._matrix.strips import Strip, emit_matrix


def tiled_cholesky(place: Place, a: Array, *, kept: bool = False) -> list[Array]:
    """Return L of one matrix, in its chunks.

    If it is to be ``kept``, it stays in its tiles, and those above the diagonal take no memory.
    """
    dtype = working_dtype(a)
    budget = tile_budget(dtype, a)
    chunks = within_limit(a.chunks, budget)
    a = without_thin_chunks(a)
    sizes = square_tiles(a.chunks[0], budget)
    tiles = spans(sizes)
    graph = Graph([a], "cholesky", None if kept else chunks, sizes, budget, place, owned=a.shape)
    strips = Strip.of(graph, "cholesky", [a], sizes, dtype)
    factor: list[list[TaskRef]] = [[] for _ in tiles]  # The finished tiles of each row of L.
    for j, strip in enumerate(strips):
        for i in range(j, len(tiles)):
            # All later work waits for the diagonal tile and the one below it. So their last tasks
            # do only what must wait for the newest result.
            reads = [(sizes[i] + sizes[j]) * depth for depth in sizes[:j]]
            runs = update_runs(reads, sizes[i] * sizes[j], max(sizes), budget, lookahead=i == j)
            runs += [range(j, j)] * (i == j + 1 > 1)
            for run in runs:
                is_last = run is runs[-1]
                tile = List(*strip.read([tiles[i]]))
                row_i = List(*(factor[i][k] for k in run))
                label = "cholesky-factor" if i == j else "cholesky-panel"
                key = label if is_last else "cholesky-update", (i, j, run.start), (i, j)
                if i == j:
                    result = graph.add_tile(
                        *key, kernels.diagonal_tile, place, tile, row_i, is_last
                    )
                else:
                    row_j = List(*(factor[j][k] for k in run))
                    l_jj = factor[j][j] if is_last else None
                    result = graph.add_tile(*key, kernels.lower_tile, tile, row_i, row_j, l_jj)
                strip.write([tiles[i]], result)
            factor[i].append(result)
        strip.write([range(tiles[j].start)], None)
    meta = meta_like(a, dtype)
    if not kept:
        return [emit_matrix(graph, "cholesky", strips, chunks, meta)]
    for i, j in np.ndindex(len(sizes), len(sizes)):
        if j <= i:
            graph.alias("cholesky-kept", (i, j), factor[i][j])
        else:
            graph.add("cholesky-kept", (i, j), kernels.repeated_zero, meta, (sizes[i], sizes[j]))
    return [graph.array("cholesky-kept", (sizes, sizes), meta)]


def tiled_slogdet(factor: Array) -> list[Array]:
    """Return the sign and the logarithm of the determinant of ``L Lᴴ``, for L in square tiles."""
    graph = Graph([factor], "cholesky-slogdet")
    tiles = (block_of(factor, k, k) for k in range(factor.numblocks[0]))
    logs = [graph.add("cholesky-logs", (k,), kernels.log_det, tile) for k, tile in enumerate(tiles)]
    both = graph.add("cholesky-slogdet", (0,), kernels.slogdet_of, factor.dtype, *logs)
    real = np.finfo(factor.dtype).dtype
    parts = {"slogdet-sign": ((), factor.dtype), "slogdet-log": ((), real)}
    return graph.parts(both, parts, factor)
