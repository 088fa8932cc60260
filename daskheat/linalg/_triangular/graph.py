"""The tasks of tiled substitution."""

from functools import cache

from daskheat.core.adapter import Array, List, TaskRef, meta_like
from daskheat.core.graph import Graph
from daskheat.indexing.cuts import spans
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.operands import without_thin_chunks, working_dtype
from daskheat.linalg._matrix.plan import within_limit
from daskheat.linalg._matrix.strips import Strip, emit_matrix
from daskheat.linalg._triangular.kernels import eliminate, substitute
from daskheat.linalg._triangular.plan import diagonal_tiles, solution_strips, update_runs


def tiled_substitution(place: Place, a: Array, b: Array, lower: bool, unit: bool) -> list[Array]:
    """Return the solution of one system, in ``b``'s chunks."""
    dtype = working_dtype(a, b)
    budget = tile_budget(dtype, a, b)
    chunks, a, b = within_limit(b.chunks, budget), without_thin_chunks(a), without_thin_chunks(b)
    sizes = diagonal_tiles(a.chunks[0], budget, b.shape[1])
    widths = solution_strips(b.chunks, max(sizes), budget)
    graph = Graph([a, b], "triangular", lower, unit, chunks, sizes, widths, budget, place)
    panels = Strip.of(graph, "triangular", [a], sizes, dtype)
    strips = Strip.of(graph, "triangular", [b], widths, dtype)
    tiles = spans(sizes)
    if not lower:
        tiles, panels = tiles[::-1], panels[::-1]
    tile_of_a = cache(lambda i, k: List(*panels[k].read([tiles[i]])))
    for j, strip in enumerate(strips):
        solved: list[TaskRef] = []
        for i, rows in enumerate(tiles):
            for run in update_runs(i, max(sizes), budget, b.shape[1]):
                row, known = List(*(tile_of_a(i, k) for k in run)), List(*(solved[k] for k in run))
                work = List(*strip.read([rows])), row, known
                if run.stop < i:
                    result = graph.add("triangular-update", (i, j, run.stop), eliminate, *work)
                else:
                    diagonal = tile_of_a(i, i), place, rows.start, lower, unit
                    result = graph.add("triangular-tile", (i, j), substitute, *work, *diagonal)
                strip.write([rows], result)
            solved.append(result)
    meta = meta_like(b, dtype)
    return [emit_matrix(graph, "solve-triangular", strips, chunks, meta)]
