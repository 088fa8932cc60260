"""Least squares through QR, with NumPy's rank and minimum-norm answer.

With ``A = Q R`` and ``c = Qᴴ b``, the problem shrinks to minimizing ``|c - R x|``. That is a
triangular solve at full rank, and otherwise takes the SVD of R (Golub and Van Loan, Matrix
Computations, 4th edition, sections 5.3 and 5.5). The drivers differ in how they get c.
"""

import math
from operator import attrgetter, getitem
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.reductions import squared_norms
from daskheat.backends.threads import one_blas_thread
from daskheat.core.adapter import Array, block_of, inline, meta_like, reduce_axes
from daskheat.core.arguments import as_dense, as_real, require_known_chunks, require_same_device
from daskheat.core.graph import Graph
from daskheat.core.kinds import keeps_kind
from daskheat.core.rechunk import rechunk_exactly
from daskheat.core.tasks import after
from daskheat.indexing.cuts import merge, regroup, spans, subdivide
from daskheat.linalg._matrix import operands
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.tiles import TileSpec, build_tile, column_major_copy, read_tile
from daskheat.linalg._matrix.operands import (
    as_matrices,
    tile_budget,
    without_thin_chunks,
    working_dtype,
)
from daskheat.linalg._matrix.plan import tile_elements, within_limit
from daskheat.linalg._matrix.strips import Strip
from daskheat.linalg._matrix.sums import add_up
from daskheat.linalg._qr.api import Algorithm, choose_algorithm
from daskheat.linalg._qr.graph.caqr import factorize, multiply
from daskheat.linalg._qr.graph.tsqr import TSQR
from daskheat.linalg._qr.kernels.householder import explicit_qr, project
from daskheat.linalg._qr.kernels.tsqr import Triangle, require_tall
from daskheat.linalg._qr.plan import TSQR_ASPECT, tsqr_rows, widest_tsqr_q
from daskheat.linalg._svd import require_finite, require_room_for_svd, singular_values

# With this many right-hand sides for each column of the matrix, forming its Q pays.
_MANY_COLUMNS = 4
# The terms of a sum are small, so one task adds up this many.
_FAN_IN = 16
# Residuals are taken in slabs of this many cells, which stay in the cache.
_SLAB_CELLS = 2**15


@keeps_kind
def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Array, ...]:
    """Return the shortest ``x`` that minimizes ``|b - a @ x|``, for ``a`` in any chunks.

    It reads the data once, and works in double precision. One task decomposes the
    triangle of side ``min(m, n)``, whatever ``array.chunk-size`` is; it needs about three
    times that triangle's bytes, or nine if ``a`` is rank-deficient.

    Parameters
    ----------
    a : array_like
        Shape ``(m, n)``: tall, wide or rank-deficient. If it is tall, its row chunks may be of
        unknown sizes, and ``b`` must then have the same row chunks.
    b : array_like
        Shape ``(m,)`` or ``(m, p)``.
    rcond : float, optional
        Singular values up to ``rcond`` times the largest count as zero. The default is
        float64's ``eps * max(m, n)``.

    Returns
    -------
    x : dask.array.Array
        Shape ``(n,)`` or ``(n, p)``. Its rows are one chunk, or for wide ``a`` its column chunks.
        Its columns have ``b``'s chunks.
    residuals : dask.array.Array
        Shape ``(1,)`` or ``(p,)``: the squared norm of each column of ``b - a @ x``.
    rank : dask.array.Array
        The number of singular values kept.
    s : dask.array.Array
        The singular values of ``a``.

    Raises
    ------
    numpy.linalg.LinAlgError
        When computed, if ``a`` holds NaN or infinity. One in ``b`` spoils only its own column.
    MemoryError
        If the client's workers are too small for the triangle.

    See Also
    --------
    solve : For square systems of full rank.

    Examples
    --------
    >>> import daskheat as dh
    >>> x, residuals, rank, s = dh.linalg.lstsq([[1, 0], [1, 1], [1, 2]], [1, 3, 5])
    >>> x.compute().round(12), int(rank)
    (array([1., 2.]), 2)
    """
    a, b = as_matrices(a, batch=False), as_dense(b, "b")
    require_same_device(a=a, b=b)
    if b.ndim not in (1, 2) or abs(a.shape[0] - b.shape[0]) > 0:
        raise np.linalg.LinAlgError(
            f"b must be a vector or matrix with a's {a.shape[0]} rows, got shape {b.shape}"
        )
    rcond = None if rcond is None else as_real(rcond, "rcond")
    columns = b[:, None] if b.ndim == 1 else b
    require_known_chunks(a, "a", [1])
    require_known_chunks(columns, "b", [1])
    dtype = working_dtype(a, b)
    double = np.result_type(dtype, np.float64)
    budget = tile_budget(double, a, b)
    joined = a.chunks[0], a.chunks[1] + columns.chunks[1]
    m, n = a.shape
    require_room_for_svd(a, double, vectors=False, remedy="qr and solve_triangular at full rank")
    if math.isnan(b.shape[0]) or choose_algorithm(joined, budget, "r") is Algorithm.TSQR:
        x, residuals, rank, s = _after_tsqr(a, columns, double, rcond)
    elif 0 < n <= min(m, widest_tsqr_q(budget), columns.shape[1] // _MANY_COLUMNS):
        x, residuals, rank, s = _with_explicit_q(a, columns, double, rcond)
    else:
        x, residuals, rank, s = _after_caqr(a.astype(double), columns.astype(double), rcond)
    real = np.finfo(dtype).dtype
    x = with_chunks(x, 1, within_limit((x.chunks[0], columns.chunks[1]), budget)[1])
    residuals = with_chunks(residuals, 0, columns.chunks[1])
    x = x[:, 0] if b.ndim == 1 else x
    return x.astype(dtype), residuals.astype(real), rank, s.astype(real)


def _after_tsqr(a: Array, b: Array, dtype: np.dtype, rcond: float | None) -> list[Array]:
    """Read c and the residuals off the R of ``[a, b]``."""
    if not math.isnan(a.shape[0] + b.shape[0]):
        b = with_chunks(b, 0, a.chunks[0])
    elif not math.isnan(a.shape[0]):
        require_known_chunks(b, "b")
    elif a.numblocks[0] != b.numblocks[0]:
        require_known_chunks(a, "a")
    n, p = a.shape[1], b.shape[1]
    if 0 < _MANY_COLUMNS * n <= p and a.shape[0] > 0:
        return _by_projections(a, b, dtype, rcond)
    joined = TSQR([a, b], dtype).root
    graph = Graph([joined], "lstsq")
    split = graph.add("lstsq-split", (0,), _split_joined, block_of(joined, 0), n)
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
        factors = graph.add("lstsq-panel", (i,), _factor, left)
        leaves.append(graph.add("lstsq-project", (i,), _reduce, factors, right))
        # The residuals have tasks of their own, which run only if they are asked for.
        misfits.append(graph.add("lstsq-misfit", (i,), _outside, factors, leaves[-1], right))
    root = add_up(graph, "lstsq-merge", (), leaves, _FAN_IN, _merge)
    misfits.append(graph.add("lstsq-misfit", (len(leaves),), attrgetter("outside"), root))
    graph.alias("lstsq-outside", (0,), add_up(graph, "lstsq-sum", (), misfits, _FAN_IN))
    parts = {"lstsq-r": ((n, n), dtype), "lstsq-inside": ((n, p), dtype)}
    r, c = graph.parts(root, parts, a)
    outside = graph.array("lstsq-outside", [(p,)], meta_like(a, np.float64))
    return _with_triangle(r, c, outside, len(a), rcond)


def _with_explicit_q(a: Array, b: Array, dtype: np.dtype, rcond: float | None) -> list[Array]:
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
        tiles = [(i, block_of(q, i, 0), strip.read([run])) for i, run in enumerate(spans(rows))]
        terms = [
            graph.add("lstsq-project", (i, j), project, q_rows, inline(read_tile, *tile))
            for i, q_rows, tile in tiles
        ]
        c = add_up(graph, "lstsq-sum", (0, j), terms, _FAN_IN)
        graph.alias("lstsq-inside", (0, j), c)
        terms = [
            graph.add("lstsq-misfit", (i, j), _squared_residuals, q_rows, c, *tile)
            for i, q_rows, tile in tiles
        ]
        graph.alias("lstsq-outside", (j,), add_up(graph, "lstsq-sum", (j,), terms, _FAN_IN))
    inside = graph.array("lstsq-inside", ((n,), columns), meta_like(b, dtype))
    outside = graph.array("lstsq-outside", (columns,), meta_like(b, np.float64))
    return _with_triangle(tree.R, inside, outside, m, rcond)


def _after_caqr(a: Array, b: Array, rcond: float | None) -> list[Array]:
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
    s = graph.add("lstsq-svd", (0,), _singular_values, inline(after, checked, triangle))
    solver = graph.add("lstsq-prepare", (0,), _find_rank, triangle, s, side, rcond)
    for j in range(len(columns)):
        solution = graph.add("lstsq-solve", (j,), _minimize, solver, adjoined, block_of(c, 0, j))
        graph.add("lstsq-x", (0, j), getitem, solution, 0)
        graph.add("lstsq-misfit", (j,), getitem, solution, 1)
    graph.add("lstsq-rank", (), _rank_as_array, solver)
    graph.add("lstsq-values", (0,), attrgetter("s"), solver)
    x = graph.array("lstsq-x", ((n,), columns), meta_like(c, r.dtype))
    misfit = graph.array("lstsq-misfit", (columns,), meta_like(c, np.float64))
    return [
        x,
        misfit if outside is None else misfit + with_chunks(outside, 0, columns),
        graph.array("lstsq-rank", (), meta_like(c, np.int32)),
        graph.array("lstsq-values", ((n,),), meta_like(c, np.float64)),
    ]


class _Solver(NamedTuple):
    """R and its singular values. Only a rank-deficient R keeps its U and Vᴴ, as ``vectors``."""

    r: Chunk
    s: Chunk
    rank: int
    vectors: tuple[Chunk, Chunk] | None


def _singular_values(r: Chunk) -> Chunk:
    return singular_values(len(r), r)[0]


@one_blas_thread()
def _find_rank(r: Chunk, s: Chunk, longer_side: int, rcond: float | None) -> _Solver:
    """Count the singular values ``s`` of R as NumPy's ``lstsq`` does."""
    eps = float(np.finfo(np.float64).eps)
    if rcond is None:
        rcond = eps * longer_side
    elif not 0 < rcond < 1:
        rcond = eps / 2  # as in LAPACK's gelsd
    # BLAS multiplies by the reciprocals of the diagonal, which overflow for subnormal entries.
    is_invertible = (abs(r.diagonal()) >= float(np.finfo(np.float64).tiny)).all()
    # Both facts come in one number, so that the host waits for a GPU only once.
    rank, nonsingular = divmod(int(2 * (s > rcond * s[:1]).sum() + is_invertible), 2)
    if rank == len(r) and nonsingular:
        return _Solver(r, s, rank, None)
    u, _, vh = backend(r).svd(r, compute_uv=True)
    return _Solver(r, s, rank, (u, vh))


def _rank_as_array(solver: _Solver) -> Chunk:
    return namespace(solver.s).asarray(solver.rank, dtype=np.int32)


@one_blas_thread()
@np.errstate(invalid="ignore")
def _minimize(solver: _Solver, adjoined: bool, c: Chunk) -> tuple[Chunk, Chunk]:
    """Return the shortest x that minimizes ``|c - R x|``, or with Rᴴ, and that norm squared."""
    r, s, rank, vectors = solver
    if vectors is None:
        x = column_major_copy(c, r.dtype)
        x = backend(r).solve_left(r, x, lower=False, adjoin=adjoined) if x.size else x
        return x, squared_norms(c[:0])
    u, vh = (adjoint(vectors[1]), adjoint(vectors[0])) if adjoined else vectors
    rotated = adjoint(u) @ c
    return adjoint(vh[:rank]) @ (rotated[:rank] / s[:rank, None]), squared_norms(rotated[rank:])


class _Reduced(NamedTuple):
    """What some rows of the problem shrink to: R, c, and the squares that merging left outside."""

    r: Chunk
    c: Chunk
    outside: Chunk


@one_blas_thread()
def _factor(a: Chunk) -> tuple[Chunk, Chunk]:
    return explicit_qr(a)


def _reduce(factors: tuple[Chunk, Chunk], b: Chunk) -> _Reduced:
    q, r = factors
    return _Reduced(r, project(q, b), namespace(b).zeros(b.shape[1]))


@one_blas_thread()
@np.errstate(invalid="ignore")
@reusing_slabs()
def _outside(factors: tuple[Chunk, Chunk], reduced: _Reduced, b: Chunk) -> Chunk:
    """Return the squared norm of each column of ``b - q c``."""
    q, step = factors[0], backend(b).slab(max(1, _SLAB_CELLS // b.shape[1]), len(b))
    slabs = (slice(start, start + step) for start in range(0, len(b), step))
    return sum(squared_norms(b[rows] - q[rows] @ reduced.c) for rows in slabs)


def _merge(*parts: _Reduced) -> _Reduced:
    rs, cs, outsides = zip(*parts, strict=True)
    stack = namespace(rs[0]).concatenate
    factors, b = _factor(stack(rs)), stack(cs)
    merged = _reduce(factors, b)
    return merged._replace(outside=sum(outsides, _outside(factors, merged, b)))


@np.errstate(invalid="ignore")
def _split_joined(root: Triangle, n: int) -> tuple[Chunk, Chunk, Chunk, int]:
    """Return R, c, the squares outside and the row count, from the R of ``[a, b]``."""
    require_tall(root.rows, n)
    return root.r[:n, :n], root.r[:n, n:], squared_norms(root.r[n:, n:]), root.rows


@one_blas_thread()
@np.errstate(invalid="ignore")
def _squared_residuals(q: Chunk, c: Chunk, spec: TileSpec, *chunks: Chunk) -> Chunk:
    """Return the squared norm of each column of ``b - q c``, for the tile ``b``."""
    tile = build_tile(spec, *chunks)
    backend(q).subtract_product(tile, q, c)
    return squared_norms(tile)
