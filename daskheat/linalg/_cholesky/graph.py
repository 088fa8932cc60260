"""The tasks of a left-looking tiled Cholesky factorization."""

from typing import Any

import numpy as np

from daskheat.core.adapter import Array, List, TaskRef, block_of, meta_like
from daskheat.core.graph import Graph
from daskheat.indexing.cuts import spans
from daskheat.linalg._cholesky.kernels import (
    diagonal_tile,
    log_share,
    lower_tile,
    repeated_zero,
    sign_of,
    total_of,
)
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.operands import without_thin_chunks, working_dtype
from daskheat.linalg._matrix.plan import within_limit
from daskheat.linalg._matrix.strips import Strip, emit_matrix
from daskheat.linalg._triangular.plan import cholesky_runs, diagonal_tiles


def tiled_cholesky(place: Place, a: Array, *, kept: bool = False) -> list[Array]:
    """Return L of one matrix, in its chunks.

    If it is to be ``kept``, it stays in its tiles, and those of zeros take no memory.
    """
    dtype = working_dtype(a)
    budget = tile_budget(dtype, a)
    chunks, a = within_limit(a.chunks, budget), without_thin_chunks(a)
    sizes = diagonal_tiles(a.chunks[0], budget)
    graph, tiles = (
        Graph([a], "cholesky", None if kept else chunks, sizes, budget, place),
        spans(sizes),
    )
    strips = Strip.of(graph, "cholesky", [a], sizes, dtype)
    factor: list[list[TaskRef]] = [[] for _ in tiles]  # The finished tiles of each row of L.
    for j, strip in enumerate(strips):
        for i in range(j, len(tiles)):
            runs = cholesky_runs(i, j, max(sizes), budget)
            for run in runs:
                spec, *refs = strip.read([tiles[i]])
                row, last = List(*(factor[i][k] for k in run)), run is runs[-1]
                work: tuple[Any, ...]
                if i == j:
                    label, work = (
                        "cholesky-factor",
                        (diagonal_tile, place, spec, List(*refs), row, last),
                    )
                else:
                    above = List(*(factor[j][k] for k in run)), factor[j][j] if last else None
                    label, work = "cholesky-panel", (lower_tile, spec, List(*refs), row, *above)
                result = graph.add(label if last else "cholesky-update", (i, j, run.start), *work)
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
            graph.add("cholesky-kept", (i, j), repeated_zero, meta, (sizes[i], sizes[j]))
    return [graph.array("cholesky-kept", (sizes, sizes), meta)]


def tiled_slogdet(factor: Array) -> list[Array]:
    """Return the sign and the logarithm of the determinant of ``L Lᴴ``, for L in square tiles."""
    graph = Graph([factor], "cholesky-slogdet")
    tiles = (block_of(factor, k, k) for k in range(factor.numblocks[0]))
    shares = [graph.add("cholesky-logs", (k,), log_share, tile) for k, tile in enumerate(tiles)]
    sign, real = factor.dtype, np.finfo(factor.dtype).dtype
    graph.add("slogdet-sign", (), sign_of, sign, *shares)
    graph.add("slogdet-log", (), total_of, real, *shares)
    return [
        graph.array("slogdet-sign", (), meta_like(factor)),
        graph.array("slogdet-log", (), meta_like(factor, real)),
    ]
