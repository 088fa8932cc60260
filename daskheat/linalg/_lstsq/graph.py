"""The drivers of least squares.

With ``A = Q R`` and ``c = Qᴴ b``, the problem shrinks to minimizing ``|c - R x|``. That is a
triangular solve at full rank, and otherwise takes the SVD of R (Golub and Van Loan, Matrix
Computations, 4th edition, sections 5.3 and 5.5). The drivers differ in how they get c.
"""

import math
from operator import attrgetter, getitem

import numpy as np

from daskheat.core.adapter import Array, block_of, inline, meta_like, reduce_axes
from daskheat.core.arguments import require_known_chunks
from daskheat.core.graph import Graph
from daskheat.core.rechunk import rechunk_exactly
from daskheat.core.tasks import after
from daskheat.indexing.cuts import merge, regroup, spans, subdivide
from daskheat.linalg._lstsq import kernels
from daskheat.linalg._matrix import operands
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.tiles import read_tile
from daskheat.linalg._matrix.operands import (
    tile_budget,
    without_thin_chunks,
)
from daskheat.linalg._matrix.plan import tile_elements
from daskheat.linalg._matrix.strips import Strip
from daskheat.linalg._matrix.sums import add_up
from daskheat.linalg._qr.graph.caqr import factorize, multiply
from daskheat.linalg._qr.graph.tsqr import TSQR
from daskheat.linalg._qr.kernels.householder import project
from daskheat.linalg._qr.plan import TSQR_ASPECT, tsqr_rows
from daskheat.linalg._svd import require_finite, singular_values

#: With this many right-hand sides for each column of the matrix, forming its Q pays.
MANY_COLUMNS = 4
# The terms of a sum are small, so one task adds up this many.
_FAN_IN = 16


def after_tsqr(a: Array, b: Array, dtype: np.dtype, rcond: float | None) -> list[Array]:
    """Read c and the residuals off the R of ``[a, b]``."""
    if not math.isnan(a.shape[0] + b.shape[0]):
        b = with_chunks(b, 0, a.chunks[0])
    elif not math.isnan(a.shape[0]):
        require_known_chunks(b, "b")
    elif a.numblocks[0] != b.numblocks[0]:
        require_known_chunks(a, "a")
    n, p = a.shape[1], b.shape[1]
    if 0 < MANY_COLUMNS * n <= p and a.shape[0] > 0:
        return _by_projections(a, b, dtype, rcond)
    joined = TSQR([a, b], dtype).root
    graph = Graph([joined], "lstsq")
    split = graph.add("lstsq-split", (0,), kernels.split_joined, block_of(joined, 0), n)
    parts = {
        "lstsq-r": ((n, n), dtype),
        "lstsq-inside": ((n, p), dtype),
        "lstsq-outside": ((p,), np.float64),
        "lstsq-rows": ((), int),
    }
    r, c, outside, rows = graph.parts(split, parts, a)
    return _with_triangle(r, c, outside, rows, rcond)


def _by_projections(a: Array, b: Array, dtype: np.dtype, rcond: float | None) -> list[Array]:
    """Run TSQR on ``a`` alone, and let each node project its rows of the many columns of ``b``.

    That takes 4mnp flops, where the R of ``[a, b]`` would take mp² or more.
    """
    n, p, budget = a.shape[1], b.shape[1], tile_budget(dtype, a, b)
    graph = Graph([a, b], "lstsq-tree", dtype, budget)
    strips = [Strip.of(graph, "lstsq", [x], x.shape[1:], dtype)[0] for x in (a, b)]
    leaves, misfits = [], []
    for i, run in enumerate(spans(tsqr_rows(a.chunks[0], n + p, budget))):
        left, right = (inline(read_tile, *x.read([run])) for x in strips)
        factors = graph.add("lstsq-panel", (i,), kernels.factor, left)
        leaves.append(graph.add("lstsq-project", (i,), kernels.shrink, factors, right))
        # The residuals have tasks of their own, which run only if they are asked for.
        misfits.append(
            graph.add("lstsq-misfit", (i,), kernels.squares_outside, factors, leaves[-1], right)
        )
    root = add_up(graph, "lstsq-merge", (), leaves, _FAN_IN, kernels.merge)
    misfits.append(graph.add("lstsq-misfit", (len(leaves),), attrgetter("outside"), root))
    graph.alias("lstsq-outside", (0,), add_up(graph, "lstsq-sum", (), misfits, _FAN_IN))
    parts = {"lstsq-r": ((n, n), dtype), "lstsq-inside": ((n, p), dtype)}
    r, c = graph.parts(root, parts, a)
    outside = graph.array("lstsq-outside", [(p,)], meta_like(a, np.float64))
    return _with_triangle(r, c, outside, len(a), rcond)


def with_explicit_q(a: Array, b: Array, dtype: np.dtype, rcond: float | None) -> list[Array]:
    """Get c by products with the Q of a narrow ``a``, which do not copy the many columns of b."""
    m, n = a.shape
    budget = tile_budget(dtype, a, b)
    b = without_thin_chunks(b)
    elements = tile_elements(b.size, budget)
    # Each tile gives n rows of a partial sum, which is small only if the tile is much taller.
    rows = merge(subdivide(b.chunks[0], budget.cells // n), min(TSQR_ASPECT * n, budget.cells // n))
    wanted = max(elements // max(rows), max(b.chunks[1]))
    columns = regroup(b.chunks[1], min(wanted, budget.roomy // max(n, *rows)))
    rows = merge(rows, min(elements // max(columns), budget.cells // n))
    tree = TSQR([a], dtype, keep_q=True)
    q = with_chunks(tree.multiply((n,)), 0, rows)
    graph = Graph([q, b], "lstsq", columns)
    for j, strip in enumerate(Strip.of(graph, "lstsq", [b], columns, dtype)):
        reads = (inline(read_tile, *strip.read([run])) for run in spans(rows))
        tiles = [((i, j), block_of(q, i, 0), tile) for i, tile in enumerate(reads)]
        terms = [graph.add("lstsq-project", at, project, own, tile) for at, own, tile in tiles]
        c = add_up(graph, "lstsq-sum", (0, j), terms, _FAN_IN)
        graph.alias("lstsq-inside", (0, j), c)
        terms = [
            graph.add("lstsq-misfit", at, kernels.squared_residuals, own, c, tile)
            for at, own, tile in tiles
        ]
        graph.alias("lstsq-outside", (j,), add_up(graph, "lstsq-sum", (j,), terms, _FAN_IN))
    inside = graph.array("lstsq-inside", ((n,), columns), meta_like(b, dtype))
    outside = graph.array("lstsq-outside", (columns,), meta_like(b, np.float64))
    return _with_triangle(tree.R, inside, outside, m, rcond)


def after_caqr(a: Array, b: Array, rcond: float | None) -> list[Array]:
    """Get c from the reflectors of ``a``. A wide ``a`` is ``Rᴴ Qᴴ``, so x is ``Q R⁻ᴴ b``."""
    m, n = a.shape
    if m < n:
        factors = factorize(operands.adjoint(a), whole_r=True)
        y, *rest = _with_triangle(factors._r, b, None, n, rcond, adjoined=True)
        return [multiply(factors, y, (a.chunks[1], y.chunks[1])), *rest]
    factors = factorize(a, whole_r=True)
    head = regroup((n,), max(b.chunks[0]))
    rows = head + regroup((m - n,), max(b.chunks[0]))
    columns = regroup(b.chunks[1], tile_budget(b.dtype, b).cells // max(1, *rows))
    c = multiply(factors, b, (rows, columns), adjoint=True)
    outside = reduce_axes(np.sum, abs(c.blocks[len(head) :]) ** 2, 0)[0]
    return _with_triangle(factors._r, c.blocks[: len(head)], outside, m, rcond)


def _with_triangle(
    r: Array,
    c: Array,
    outside: Array | None,
    longer_side: int | Array,
    rcond: float | None,
    adjoined: bool = False,
) -> list[Array]:
    """Minimize ``|c - R x|``, or with Rᴴ, and return x, the residuals, the rank and s.

    ``outside`` is the squared norm of each column's part outside the range of Q.
    """
    n, columns = len(r), regroup(c.chunks[1], tile_budget(r.dtype, c).cells // max(1, len(r)))
    c = rechunk_exactly(c, ((n,), columns), "tasks")
    lazy = [longer_side] if isinstance(longer_side, Array) else []
    side = block_of(lazy[0]) if lazy else longer_side
    graph, triangle = Graph([r, c, *lazy], "lstsq", adjoined, longer_side, rcond), block_of(r, 0, 0)
    # These are three tasks so that each waits for a GPU only once.
    checked = graph.add("lstsq-check", (0,), require_finite, Place.of(()), triangle)
    values = inline(singular_values, n, inline(after, checked, triangle))
    s = graph.add("lstsq-svd", (0,), getitem, values, 0)
    solver = graph.add("lstsq-prepare", (0,), kernels.find_rank, triangle, s, side, rcond)
    for j in range(len(columns)):
        solution = graph.add(
            "lstsq-solve", (j,), kernels.minimize, solver, adjoined, block_of(c, 0, j)
        )
        graph.add("lstsq-x", (0, j), getitem, solution, 0)
        graph.add("lstsq-misfit", (j,), getitem, solution, 1)
    graph.add("lstsq-rank", (), kernels.rank_as_array, solver)
    graph.add("lstsq-values", (0,), attrgetter("s"), solver)
    x = graph.array("lstsq-x", ((n,), columns), meta_like(c, r.dtype))
    misfit = graph.array("lstsq-misfit", (columns,), meta_like(c, np.float64))
    return [
        x,
        misfit if outside is None else misfit + with_chunks(outside, 0, columns),
        graph.array("lstsq-rank", (), meta_like(c, np.int32)),
        graph.array("lstsq-values", ((n,),), meta_like(c, np.float64)),
    ]
