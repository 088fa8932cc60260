"""The tasks of a left-looking tiled Cholesky factorization."""

from typing import Any

from daskheat.core.adapter import Array, List, TaskRef, meta_like
from daskheat.core.graph import Graph
from daskheat.indexing.cuts import spans
from daskheat.linalg._cholesky.kernels import diagonal_tile, lower_tile
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.operands import without_thin_chunks, working_dtype
from daskheat.linalg._matrix.plan import within_limit
from daskheat.linalg._matrix.strips import Strip, emit_matrix
from daskheat.linalg._triangular.plan import cholesky_runs, diagonal_tiles


def tiled_cholesky(place: Place, a: Array) -> list[Array]:
    """Return L of one matrix, in its chunks."""
    dtype = working_dtype(a)
    budget = tile_budget(dtype, a)
    chunks, a = within_limit(a.chunks, budget), without_thin_chunks(a)
    sizes = diagonal_tiles(a.chunks[0], budget)
    graph, tiles = Graph([a], "cholesky", chunks, sizes, budget, place), spans(sizes)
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
    return [emit_matrix(graph, "cholesky", strips, chunks, meta_like(a, dtype))]
