"""The tasks of least squares, after TSQR, after CAQR, or with an explicit Q."""

import math
from collections.abc import Sequence
from operator import attrgetter, getitem
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, TaskRef, block_of, inline, meta_like, reduce_axes
from daskheat.core.arguments import require_known_chunks
from daskheat.core.graph import Graph, after
from daskheat.core.rechunk import rechunk_exactly
from daskheat.indexing.cuts import merge, regroup, spans, subdivide
from daskheat.linalg._lstsq.kernels import (
    coordinates,
    leading_triangle,
    minimize,
    minimize_joined,
    prepare,
    spectrum,
    squared_distances,
    summary,
)
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.tiles import read_tile
from daskheat.linalg._matrix.operands import adjoint, without_thin_chunks
from daskheat.linalg._matrix.plan import tile_elements
from daskheat.linalg._matrix.strips import Strip
from daskheat.linalg._matrix.sums import add_up
from daskheat.linalg._qr.graph.caqr import factorize, multiply
from daskheat.linalg._qr.graph.tsqr import TSQR
from daskheat.linalg._qr.plan import TSQR_ASPECT
from daskheat.linalg._svd.kernels import require_finite

# The dashboard's names for x, the residuals, the rank and the singular values.
_LABELS = ("lstsq-x", "lstsq-misfit", "lstsq-rank", "lstsq-values")
# The most terms that one task adds up.
_FAN_IN = 16


def _results(graph: Graph, like: Array, dtype: np.dtype, k: int, columns: Any) -> list[Array]:
    layouts = [((k,), columns), (columns,), (), ((k,),)]
    dtypes = [dtype, np.float64, np.int32, np.float64]
    return [
        graph.array(label, chunks, meta_like(like, kind))
        for label, chunks, kind in zip(_LABELS, layouts, dtypes, strict=True)
    ]


def _solver(graph: Graph, r: Any, longer_side: Any, rcond: float | None) -> TaskRef:
    """Add the tasks that give the `Solver` of a triangle. Each waits for a GPU once."""
    checked = graph.add("lstsq-check", (0,), require_finite, Place.of(()), r)
    s = graph.add("lstsq-svd", (0,), spectrum, inline(after, checked, r))
    return graph.add("lstsq-prepare", (0,), prepare, r, s, longer_side, rcond)


def after_tsqr(a: Array, b: Array, dtype: np.dtype, rcond: float | None) -> list[Array]:
    """Read the answer off the R of ``[a, b]``."""
    if not math.isnan(a.shape[0] + b.shape[0]):
        b = with_chunks(b, 0, a.chunks[0])
    elif not math.isnan(a.shape[0]):
        require_known_chunks(b, "b")
    elif a.numblocks[0] != b.numblocks[0]:
        require_known_chunks(a, "a")
    joined = TSQR([a, b], dtype).root
    graph, n = Graph([joined], "lstsq", rcond), a.shape[1]
    root = block_of(joined, 0)
    r, rows = inline(leading_triangle, root, n), inline(attrgetter("rows"), root)
    result = graph.add("lstsq-solve", (0,), minimize_joined, root, _solver(graph, r, rows, rcond))
    for i, (label, index) in enumerate(zip(_LABELS, [(0, 0), (0,), (), (0,)], strict=True)):
        graph.add(label, index, getitem, result, i)
    return _results(graph, a, dtype, n, b.shape[1:])


def _with_triangle(
    r: Array, adjoined: bool, c: Array, longer_side: int, rcond: float | None
) -> list[Array]:
    """Minimize ``|c - R x|``, or with Rᴴ, for a few columns of ``c`` at a time."""
    k = r.shape[0]
    columns = regroup(c.chunks[1], tile_budget(r.dtype, c).cells // max(1, k))
    c = rechunk_exactly(c, ((k,), columns), "tasks")
    graph = Graph([r, c], "lstsq", adjoined, longer_side, rcond)
    solver = _solver(graph, block_of(r, 0, 0), longer_side, rcond)
    for j in range(len(columns)):
        result = graph.add("lstsq-solve", (j,), minimize, solver, adjoined, block_of(c, 0, j))
        graph.add("lstsq-x", (0, j), getitem, result, 0)
        graph.add("lstsq-misfit", (j,), getitem, result, 1)
    result = graph.add("lstsq-summary", (0,), summary, solver)
    graph.add("lstsq-rank", (), getitem, result, 0)
    graph.add("lstsq-values", (0,), getitem, result, 1)
    return _results(graph, c, r.dtype, k, columns)


def with_explicit_q(a: Array, b: Array, dtype: np.dtype, rcond: float | None) -> list[Array]:
    """Project many columns onto the Q of a narrow ``a``, by products that do not copy them."""
    (m, n), budget = a.shape, tile_budget(dtype, a, b)
    b, elements = without_thin_chunks(b), tile_elements(b.size, budget)
    # With rows enough, the products that await their sum are small beside the tiles.
    rows = merge(subdivide(b.chunks[0], budget.cells // n), min(TSQR_ASPECT * n, budget.cells // n))
    wanted = max(elements // max(rows), max(b.chunks[1]))
    columns = regroup(b.chunks[1], min(wanted, budget.roomy // max(n, *rows)))
    rows = merge(rows, min(elements // max(columns), budget.cells // n))
    tree = TSQR([a], dtype, keep_q=True)
    q = with_chunks(tree.multiply((n,)), 0, rows)
    graph = Graph([q, b], "lstsq", columns)

    def emit_sum(label: str, index: tuple[int, ...], terms: Sequence[TaskRef]) -> TaskRef:
        result = add_up(graph, "lstsq-sum", index, terms, _FAN_IN)
        graph.alias(label, index, result)
        return result

    for j, strip in enumerate(Strip.of(graph, "lstsq", [b], columns, dtype)):
        tiles = [(i, block_of(q, i, 0), strip.read([run])) for i, run in enumerate(spans(rows))]
        terms = [
            graph.add("lstsq-project", (i, j), coordinates, basis, inline(read_tile, *tile))
            for i, basis, tile in tiles
        ]
        c = emit_sum("lstsq-inside", (0, j), terms)
        terms = [
            graph.add("lstsq-misfit", (i, j), squared_distances, basis, c, *tile)
            for i, basis, tile in tiles
        ]
        emit_sum("lstsq-outside", (j,), terms)
    inside = graph.array("lstsq-inside", ((n,), columns), meta_like(b, dtype))
    outside = graph.array("lstsq-outside", (columns,), meta_like(b, np.float64))
    x, misfit, *rest = _with_triangle(tree.R, False, inside, m, rcond)
    return [x, misfit + with_chunks(outside, 0, misfit.chunks[0]), *rest]


def after_caqr(a: Array, b: Array, rcond: float | None) -> list[Array]:
    """Solve with the tiled factorization of ``a`` or, if that is wide, of its adjoint."""
    m, n = a.shape
    if m < n:
        factors = factorize(adjoint(a), whole_r=True)
        y, *rest = _with_triangle(factors._r, True, b, n, rcond)
        return [multiply(factors, y, (a.chunks[1], y.chunks[1])), *rest]
    factors = factorize(a, whole_r=True)
    head = regroup((n,), max(b.chunks[0]))
    rows = head + regroup((m - n,), max(b.chunks[0]))
    c = multiply(
        factors,
        b,
        (rows, regroup(b.chunks[1], tile_budget(b.dtype, b).cells // max(1, *rows))),
        adjoint=True,
    )
    x, misfit, *rest = _with_triangle(factors._r, False, c.blocks[: len(head)], m, rcond)
    beyond = reduce_axes(np.sum, abs(c.blocks[len(head) :]) ** 2, 0)[0]
    return [x, misfit + with_chunks(beyond, 0, misfit.chunks[0]), *rest]
