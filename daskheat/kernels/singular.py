"""The SVD of small factors, and least squares with it."""

from typing import NamedTuple

import numpy as np

from daskheat.kernels.matrices import adjoint, column_major_copy
from daskheat.kernels.namespace import Chunk, namespace
from daskheat.kernels.threads import one_blas_thread
from daskheat.kernels.triangles import Triangle, require_tall
from daskheat.kernels.triangular import solve_left

_EPS = float(np.finfo(np.float64).eps)


def _require_finite(matrices: Chunk) -> None:
    if not bool(namespace(matrices).isfinite(matrices).all()):
        raise np.linalg.LinAlgError("SVD did not converge: a holds NaN or infinity")


def _phases(vectors: Chunk) -> tuple[Chunk, Chunk]:
    """Return the phase of each row's largest entry, and where that entry is."""
    xp, sizes = namespace(vectors), abs(vectors)
    # Among entries that tie up to rounding the first counts, so that chunks do not decide.
    near = 1 - 64 * float(np.finfo(vectors.dtype).eps)
    place = (sizes >= near * sizes.max(axis=-1, keepdims=True)).argmax(axis=-1)
    chosen = xp.arange(vectors.shape[-1]) == place[..., None]
    largest = (vectors * chosen).sum(axis=-1, keepdims=True)
    return largest / abs(largest), chosen


def singular_values(k: int, matrices: Chunk) -> tuple[Chunk]:
    """Return the ``k`` largest singular values of each matrix."""
    xp = namespace(matrices)
    if not matrices.size:
        return (xp.zeros((*matrices.shape[:-2], k), matrices.real.dtype),)
    _require_finite(matrices)
    return (xp.linalg.svd(matrices, compute_uv=False)[..., :k].copy(),)


def decompose(k: int, matrices: Chunk) -> tuple[Chunk, Chunk, Chunk]:
    """Return ``k`` leading triplets, each short-side vector's largest entry real and positive."""
    xp, (*batch, m, n) = namespace(matrices), matrices.shape
    if not matrices.size:
        u, vh = (xp.zeros((*batch, *shape), matrices.dtype) for shape in ((m, k), (k, n)))
        return u, singular_values(k, matrices)[0], vh
    if m < n:
        v, s, uh = decompose(k, adjoint(matrices))
        return adjoint(uh), s, adjoint(v)
    _require_finite(matrices)
    u, s, vh = xp.linalg.svd(matrices, full_matrices=False)
    phases, chosen = _phases(vh[..., :k, :])
    vh = vh[..., :k, :] * phases.conj()
    return u[..., :k] * phases.swapaxes(-1, -2), s[..., :k].copy(), xp.where(chosen, abs(vh), vh)


class Solver(NamedTuple):
    """A triangle, ready for least squares. Only a rank-deficient one keeps singular vectors."""

    r: Chunk
    s: Chunk
    rank: int
    vectors: tuple[Chunk, Chunk] | None


def prepare(r: Chunk, longer_side: int, rcond: float | None) -> Solver:
    """Find the rank of a square triangle as NumPy's ``lstsq`` does."""
    xp, n = namespace(r), r.shape[0]
    if rcond is None:
        rcond = _EPS * longer_side
    elif not 0 < rcond < 1:
        rcond = _EPS / 2  # as in LAPACK's gelsd
    [s] = singular_values(n, r)
    rank = int((s > rcond * s[:1]).sum()) if n else 0
    if rank == n and bool((r.diagonal() != 0).all()):
        return Solver(r, s, rank, None)
    u, _, vh = xp.linalg.svd(r, full_matrices=False)
    return Solver(r, s, rank, (u, vh))


def squared_norms(*blocks: Chunk) -> Chunk:
    """Return the squared norm of each column of the stacked blocks."""
    return sum((abs(block) ** 2).sum(axis=0) for block in blocks)


@one_blas_thread()
@np.errstate(invalid="ignore")
def minimize(solver: Solver, adjoined: bool, c: Chunk) -> tuple[Chunk, Chunk]:
    """Return the shortest x that minimizes ``|c - R x|``, or with Rᴴ, and that norm squared."""
    r, s, rank, vectors = solver
    if vectors is None:
        x = column_major_copy(c, r.dtype)
        x = solve_left(r, x, lower=False, trans="C" if adjoined else "N") if x.size else x
        return x, squared_norms(c[:0])
    u, vh = (adjoint(vectors[1]), adjoint(vectors[0])) if adjoined else vectors
    rotated = adjoint(u) @ c
    return adjoint(vh[:rank]) @ (rotated[:rank] / s[:rank, None]), squared_norms(rotated[rank:])


def summary(solver: Solver) -> tuple[Chunk, Chunk]:
    """Return ``lstsq``'s rank and singular values."""
    return namespace(solver.s).asarray(solver.rank, dtype=np.int32), solver.s


def minimize_joined(root: Triangle, n: int, rcond: float | None) -> tuple[Chunk, ...]:
    """Return ``lstsq``'s results from the R of ``[a, b]``, where ``a`` has ``n`` columns."""
    r, rows = root
    require_tall(rows, n)
    solver = prepare(r[:n, :n], rows, rcond)
    x, unreached = minimize(solver, False, r[:n, n:])
    return x, unreached + squared_norms(r[n:, n:]), *summary(solver)
