"""What the tasks of least squares do: shrink rows to a triangle, and solve with it."""

from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.reductions import squared_norms
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.tiles import column_major_copy
from daskheat.linalg._qr.kernels.householder import explicit_qr, project
from daskheat.linalg._qr.kernels.tsqr import Triangle, require_tall

# Residuals are taken in slabs of this many cells, which stay in the cache.
_SLAB_CELLS = 2**15


class _Solver(NamedTuple):
    """R and its singular values. Only a rank-deficient R keeps its U and Vᴴ, as ``vectors``."""

    r: Chunk
    s: Chunk
    rank: int
    vectors: tuple[Chunk, Chunk] | None


@one_blas_thread()
def find_rank(r: Chunk, s: Chunk, longer_side: int, rcond: float | None) -> _Solver:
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


def rank_as_array(solver: _Solver) -> Chunk:
    """Return the rank on the device of the other results."""
    return namespace(solver.s).asarray(solver.rank, dtype=np.int32)


@one_blas_thread()
@np.errstate(invalid="ignore")
def minimize(solver: _Solver, adjoined: bool, c: Chunk) -> tuple[Chunk, Chunk]:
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
def factor(a: Chunk) -> tuple[Chunk, Chunk]:
    """Return the explicit Q and the R of some rows of ``a``."""
    return explicit_qr(a)


def shrink(factors: tuple[Chunk, Chunk], b: Chunk) -> _Reduced:
    """Project the rows of ``b`` that go with these ``factors``."""
    q, r = factors
    return _Reduced(r, project(q, b), namespace(b).zeros(b.shape[1]))


@one_blas_thread()
@np.errstate(invalid="ignore")
@reusing_slabs()
def squared_residuals(q: Chunk, c: Chunk, b: Chunk) -> Chunk:
    """Return the squared norm of each column of ``b - q c``."""
    step = backend(b).slab(max(1, _SLAB_CELLS // b.shape[1]), len(b))
    slabs = (slice(start, start + step) for start in range(0, len(b), step))
    return sum(squared_norms(b[rows] - q[rows] @ c) for rows in slabs)


def squares_outside(factors: tuple[Chunk, Chunk], reduced: _Reduced, b: Chunk) -> Chunk:
    """Return `squared_residuals` for the results of `factor` and `shrink`."""
    return squared_residuals(factors[0], reduced.c, b)


def merge(*parts: _Reduced) -> _Reduced:
    """Shrink the stacked ``parts`` again."""
    rs, cs, outsides = zip(*parts, strict=True)
    stack = namespace(rs[0]).concatenate
    factors, b = factor(stack(rs)), stack(cs)
    merged = shrink(factors, b)
    return merged._replace(outside=sum(outsides, squares_outside(factors, merged, b)))


@np.errstate(invalid="ignore")
def split_joined(root: Triangle, n: int) -> tuple[Chunk, Chunk, Chunk, int]:
    """Return R, c, the squares outside and the row count, from the R of ``[a, b]``."""
    require_tall(root.rows, n)
    return root.r[:n, :n], root.r[:n, n:], squared_norms(root.r[n:, n:]), root.rows
