"""Least squares with a small triangle."""

from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace
from daskheat.backends.reductions import reduce_along
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.tiles import TileSpec, build_tile, column_major_copy
from daskheat.linalg._qr.kernels.tsqr import Triangle, require_tall
from daskheat.linalg._svd.kernels import singular_values

_EPS = float(np.finfo(np.float64).eps)


class Solver(NamedTuple):
    """A triangle, ready for least squares. Only a rank-deficient one keeps singular vectors."""

    r: Chunk
    s: Chunk
    rank: int
    vectors: tuple[Chunk, Chunk] | None


def spectrum(r: Chunk) -> Chunk:
    """Return the singular values of a square triangle."""
    return singular_values(len(r), r)[0]


@one_blas_thread()
def prepare(r: Chunk, s: Chunk, longer_side: int, rcond: float | None) -> Solver:
    """Find the rank of a square triangle with the `spectrum` ``s``, as NumPy's ``lstsq`` does."""
    if rcond is None:
        rcond = _EPS * longer_side
    elif not 0 < rcond < 1:
        rcond = _EPS / 2  # as in LAPACK's gelsd
    # Both facts come in one number, so that a GPU is waited for once.
    rank, is_regular = divmod(int(2 * (s > rcond * s[:1]).sum() + (r.diagonal() != 0).all()), 2)
    if rank == len(r) and is_regular:
        return Solver(r, s, rank, None)
    u, _, vh = backend(r).svd(r, compute_uv=True)
    return Solver(r, s, rank, (u, vh))


def squared_norms(*blocks: Chunk) -> Chunk:
    """Return the squared norm of each column of the stacked blocks."""
    return sum(reduce_along(abs(block) ** 2, "sum") for block in blocks)


@one_blas_thread()
@np.errstate(invalid="ignore")
def minimize(solver: Solver, adjoined: bool, c: Chunk) -> tuple[Chunk, Chunk]:
    """Return the shortest x that minimizes ``|c - R x|``, or with Rᴴ, and that norm squared."""
    r, s, rank, vectors = solver
    if vectors is None:
        x = column_major_copy(c, r.dtype)
        x = backend(r).solve_left(r, x, lower=False, adjoin=adjoined) if x.size else x
        return x, squared_norms(c[:0])
    u, vh = (adjoint(vectors[1]), adjoint(vectors[0])) if adjoined else vectors
    rotated = adjoint(u) @ c
    return adjoint(vh[:rank]) @ (rotated[:rank] / s[:rank, None]), squared_norms(rotated[rank:])


def summary(solver: Solver) -> tuple[Chunk, Chunk]:
    """Return ``lstsq``'s rank and singular values."""
    return namespace(solver.s).asarray(solver.rank, dtype=np.int32), solver.s


def leading_triangle(root: Triangle, n: int) -> Chunk:
    """Return the R of ``a`` from that of ``[a, b]``, where ``a`` has ``n`` columns."""
    require_tall(root.rows, n)
    return root.r[:n, :n]


def minimize_joined(root: Triangle, solver: Solver) -> tuple[Chunk, ...]:
    """Return ``lstsq``'s results from the R of ``[a, b]``."""
    r, n = root.r, len(solver.r)
    x, unreached = minimize(solver, False, r[:n, n:])
    return x, unreached + squared_norms(r[n:, n:]), *summary(solver)


@one_blas_thread()
@np.errstate(invalid="ignore")
def coordinates(q: Chunk, b: Chunk) -> Chunk:
    """Return ``qᴴ b``."""
    # Chunks are mostly row-major, and a row-major result then takes half the time.
    return adjoint(q) @ b


@one_blas_thread()
@np.errstate(invalid="ignore")
def squared_distances(q: Chunk, c: Chunk, spec: TileSpec, *chunks: Chunk) -> Chunk:
    """Return the squared norm of each column of ``b - q c``, for the tile ``b``."""
    tile = build_tile(spec, *chunks)
    backend(q).subtract_product(tile, q, c)
    return squared_norms(tile)
