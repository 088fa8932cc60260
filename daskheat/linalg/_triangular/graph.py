"""The tasks of block substitution: ``X_i = A_ii⁻¹ (B_i - Σ A_ik X_k)``, over the X_k solved so far.

Golub and Van Loan, Matrix Computations, 4th edition, section 3.1.
"""

from functools import cache
from itertools import product
from typing import Any

from daskheat.core.adapter import Array, List, TaskRef, map_blocks, meta_like
from daskheat.core.graph import Graph
from daskheat.core.tasks import after
from daskheat.core.workers import computing_client
from daskheat.indexing.cuts import merge, spans
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.operands import without_thin_chunks, working_dtype
from daskheat.linalg._matrix.plan import tile_elements, within_limit
from daskheat.linalg._matrix.regions import Regions
from daskheat.linalg._matrix.schedule import owned_sides, square_tiles, strip_widths, update_runs
from daskheat.linalg._matrix.strips import Strip, emit_matrix
from daskheat.linalg._triangular.kernels import eliminate, refuse_lower, sides_of_tile, substitute

# On a cluster, the check joins chunks only up to this size, since they must travel for it.
_JOINED_CELLS = 2**18


def _side_check(place: Place, a: Array) -> Array:
    """Return a 1 x 1 array that raises when computed, if ``a`` is lower triangular.

    The tile where substitution starts is checked first. It usually has an entry above the
    diagonal, and the tasks of all other tiles then return at once.
    """
    cells = tile_elements(a.size, tile_budget(working_dtype(a), a))
    cells = cells if computing_client() is None else min(cells, _JOINED_CELLS)
    widths = merge(a.chunks[1], cells // max(a.chunks[0]))
    heights = merge(a.chunks[0], cells // max(widths))
    graph = Graph([a], "triangular-side", place, heights, widths)
    source = Regions(graph, a, a.dtype)
    found: list[TaskRef] = []
    for rows, columns in product(spans(heights)[::-1], spans(widths)[::-1]):
        work = source.read(rows, columns), rows.start - columns.start, found[0] if found else None
        found.append(graph.add("triangular-look", (len(found),), sides_of_tile, *work))
    graph.add("triangular-side", (0, 0), refuse_lower, place, *found)
    return graph.array("triangular-side", ((1,), (1,)), meta_like(a, bool))


def tiled_substitution(
    place: Place, a: Array, b: Array, *unchecked: Array, lower: bool, unit: bool
) -> list[Array]:
    """Return the solution of one system, in ``b``'s chunks.

    ``unchecked`` is ``a`` as the user gave it, if that needs a `_side_check`. Only the finished
    blocks wait for the check: if the substitution did, all of ``a`` would be in memory at once.
    """
    dtype = working_dtype(a, b)
    budget = tile_budget(dtype, a, b)
    chunks = within_limit(b.chunks, budget)
    a, b = without_thin_chunks(a), without_thin_chunks(b)
    sizes = square_tiles(a.chunks[0], budget, b.shape[1])
    widths = strip_widths(b.chunks[1], sizes, max(sizes), budget)
    layout = chunks, sizes, widths, budget
    graph = Graph([a, b], "triangular", lower, unit, layout, place, owned=owned_sides(b.shape))
    panels = Strip.of(graph, "triangular", [a], sizes, dtype)
    strips = Strip.of(graph, "triangular", [b], widths, dtype)
    tiles = spans(sizes)
    if not lower:
        tiles, panels = tiles[::-1], panels[::-1]
    tile_of_a = cache(lambda i, k: List(*panels[k].read([tiles[i]])))
    for j, strip in enumerate(strips):
        solved: list[TaskRef] = []
        for i, rows in enumerate(tiles):
            reads = [len(run) * (len(rows) + widths[j]) for run in tiles[:i]]
            for run in update_runs(reads, len(rows) * widths[j], max(sizes), budget):
                row, known = List(*(tile_of_a(i, k) for k in run)), List(*(solved[k] for k in run))
                work: tuple[Any, ...] = List(*strip.read([rows])), row, known
                numbers = (i, j, run.stop), (i, j)
                if run.stop < i:
                    result = graph.add_tile("triangular-update", *numbers, eliminate, *work)
                else:
                    work += tile_of_a(i, i), place, rows.start, lower, unit
                    result = graph.add_tile("triangular-tile", *numbers, substitute, *work)
                strip.write([rows], result)
            solved.append(result)
    meta = meta_like(b, dtype)
    x = emit_matrix(graph, "solve-triangular", strips, chunks, meta)
    for given in unchecked:
        x = map_blocks(after, _side_check(place, given), x, chunks=chunks, meta=meta)
    return [x]
