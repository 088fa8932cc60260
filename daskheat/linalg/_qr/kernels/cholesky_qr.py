"""CholeskyQR of a tall tile A, where checks show that it is as accurate as Householder's QR.

The Cholesky factor R of ``G = AᴴA`` makes ``Q = A R⁻¹`` orthonormal to ``u / λ``, where u is the
unit roundoff and λ the least eigenvalue of G scaled to a unit diagonal. `checked_cholesky` accepts
R if λ ≥ 1/4. A tile that fails is preconditioned, and ``A P⁻¹`` faces the same test. The methods
differ only in P:

- CholeskyQR2 takes the Cholesky factor of G, which works up to a condition number near 1/√u.
  Yamamoto, Nakatsukasa, Yanagisawa and Fukaya, "Roundoff error analysis of the CholeskyQR2
  algorithm", ETNA 44 (2015).
- Randomized CholeskyQR takes the R of a sketch, a few random sums of A's rows, and works at any
  condition number. Higgins, Szyld, Boman and Yamazaki, arXiv 2309.05868. On a CPU, whose
  triangular solve is much slower than its product, P is the ``Σ Vᴴ`` of the sketch's SVD instead.
- PCA takes the R of a sample of the rows.

With ``Aᵀ = L Qᵀ``, R is Lᵀ. The code works on Aᵀ, which is column-major if A is row-major.
"""

from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace
from daskheat.backends.host import FAST_HOUSEHOLDER_WIDTH
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.noise import random_signs
from daskheat.linalg._matrix.kernels.tiles import column_major_copy, identity
from daskheat.linalg._qr.kernels import householder

# The least λ that is accepted, which bounds the loss of orthogonality by about 4u.
_MIN_EIGENVALUE = 0.25
# Rounding alone can make a pivot of this many epsilons, and a second pass cannot mend that.
_MIN_PIVOT = 64
# The second pass takes rows in slabs of about this many elements, which stay in the cache.
_SLAB_ELEMENTS = 2**18
# For fewer columns, Householder's QR is as fast.
_MIN_COLUMNS = 16
# With fewer rows for each column, the work on n by n matrices outweighs the gain.
_MIN_ASPECT = 4
# A sketch with this many rows for each column distorts lengths by about a third.
_SKETCH_ASPECT = 8
# Factoring the sketch pays only if the tile has this many rows for each column.
_MIN_SKETCHED_ASPECT = 32
# So many columns of a tile are tried first, to see whether it may need no preconditioner.
_TRIED_COLUMNS = 128
# A column's error grows with the factor by which the sketch distorts the columns' relative norms.
_MAX_DISTORTION = 4


class Basis(NamedTuple):
    """A reduced Q as ``columns @ mixing``: a tall, well-conditioned matrix and a small square."""

    columns: Chunk
    mixing: Chunk


def is_in_range(squares: Chunk) -> Chunk:
    """Tell whether these squared norms are far from underflow and overflow, and not NaN."""
    info = np.finfo(squares.dtype)
    least, most = float(info.tiny / info.eps**2), float(info.max * info.eps)
    return ((squares > least) & (squares < most)).all()


def checked_cholesky(gram: Chunk, condition: Chunk = True) -> Chunk | None:
    """Return the Cholesky factor L of a Gram matrix, if λ ≥ 1/4 and the ``condition`` holds."""
    xp, ops = namespace(gram), backend(gram)
    condition = condition & is_in_range(gram.diagonal().real)
    # This matrix is positive definite exactly if λ is large enough.
    shifted = gram - xp.diag(gram.diagonal() * _MIN_EIGENVALUE)
    if ops.QUEUES_WORK:
        # One call fails if any check does, so the host waits for the GPU only once.
        both = ops.cholesky_stack(xp.where(condition, xp.stack([gram, shifted]), 0))
        return None if both is None else both[0]
    if condition and ops.cholesky(column_major_copy(shifted)) is not None:
        return ops.cholesky(column_major_copy(gram))
    return None


def preconditioned_r(p: Chunk, gram: Chunk, may_be_zero: Chunk = False) -> Chunk | None:
    """Return A's R, given the Gram matrix of ``A P⁻¹``; ``None`` if that fails the test.

    ``p`` is Pᵀ, which is lower triangular. A column that ``may_be_zero``, and is, gets zeros in R
    instead of failing the test.
    """
    is_zero = may_be_zero & (gram.diagonal() == 0)
    lower = checked_cholesky(gram + namespace(p).diag(is_zero))
    return None if lower is None else backend(p).product(p, lower).T * ~is_zero


def _suits_gram(tile: Chunk) -> bool:
    """Tell whether a tile is large and tall enough for a first Gram matrix, and on the host."""
    m, n = tile.shape
    return not backend(tile).QUEUES_WORK and n >= _MIN_COLUMNS and m >= _MIN_ASPECT * n


@np.errstate(all="ignore")
def cholesky_qr2(tile: Chunk) -> Chunk | None:
    """Return R in mn² flops, or 3mn² with a second pass; ``None`` if another method must do it."""
    m, n = tile.shape
    ops = backend(tile)
    if not _suits_gram(tile):
        return None
    one_pass_only = n > FAST_HOUSEHOLDER_WIDTH
    # If a quarter of the columns fail the test, so would all: a sixteenth of the work tells.
    if one_pass_only and checked_cholesky(ops.gram(tile.T[: n // 4])) is None:
        return None
    gram = ops.gram(tile.T)
    if (lower := checked_cholesky(gram)) is not None:
        return lower.T
    squares = gram.diagonal().real
    if one_pass_only or not is_in_range(squares):
        return None
    p, eps = ops.cholesky(column_major_copy(gram)), float(np.finfo(tile.dtype).eps)
    if p is None or (p.diagonal().real ** 2 < _MIN_PIVOT * eps * squares).any():
        return None
    width = max(4 * n, _SLAB_ELEMENTS // n)
    slabs = (column_major_copy(tile.T[:, start : start + width]) for start in range(0, m, width))
    return preconditioned_r(p, sum(ops.gram(ops.solve_left(p, x, lower=True)) for x in slabs))


@one_blas_thread()
@np.errstate(all="ignore")
def one_pass_qr(tile: Chunk) -> tuple[Basis, Chunk] | None:
    """Return Q and R in mn² flops if the tile needs no preconditioner. Q is the tile itself."""
    (m, n), ops = tile.shape, backend(tile)
    if not _suits_gram(tile):
        return None
    # A few rows of a few columns show most tiles that would fail, for next to no work.
    columns = min(n, _TRIED_COLUMNS)
    sample = tile[:: max(1, m // (2 * _SKETCH_ASPECT * columns)), :columns]
    if checked_cholesky(ops.gram(sample.T)) is None:
        return None
    lower = checked_cholesky(ops.gram(tile.T))
    return None if lower is None else (_basis(tile, lower), lower.T)


@one_blas_thread()
@np.errstate(all="ignore")
def sketched_qr(tile: Chunk) -> tuple[Basis, Chunk] | None:
    """Return Q and R in at most 4mn² flops, or ``None`` if Householder's QR is faster or needed."""
    (m, n), on_gpu = tile.shape, backend(tile).QUEUES_WORK
    if n < _MIN_COLUMNS or m < _MIN_SKETCHED_ASPECT * n:
        return None
    if n > FAST_HOUSEHOLDER_WIDTH and not on_gpu:
        return None
    # Row i is added, with a random sign, to row i modulo the sketch's height.
    signs, height = random_signs(tile, m), _SKETCH_ASPECT * n
    whole = m - m % height
    layers = tile[:whole].reshape(-1, height, n)
    sketch = namespace(tile).einsum("ij,ijk->jk", signs[:whole].reshape(-1, height), layers)
    sketch[: m - whole] += signs[whole:, None] * tile[whole:]
    # A GPU's SVD of a small matrix is slow, and the host would have to wait for it.
    return _precondition_by_qr(tile, sketch) if on_gpu else _precondition_by_svd(tile, sketch)


def _basis(columns: Chunk, lower: Chunk, q: Chunk = None) -> Basis:
    """Return ``columns L⁻ᵀ``, which is orthonormal, times the small ``q`` if it is given."""
    q = identity(columns, len(lower)).T if q is None else q
    return Basis(columns, backend(q).solve_left(lower.T, q, lower=False))


def _precondition_by_qr(tile: Chunk, sketch: Chunk) -> tuple[Basis, Chunk] | None:
    xp, ops = namespace(tile), backend(tile)
    p = householder.signed_triangle(ops.triangle(sketch))
    columns = ops.solve_left(p.T, column_major_copy(tile.T), lower=True).T
    gram = ops.gram(columns.T)
    squares = gram.diagonal().real
    is_undistorted = squares.max() <= _MAX_DISTORTION**2 * squares.min()
    lower = checked_cholesky(gram, is_undistorted & is_in_range((abs(p) ** 2).sum(axis=0)))
    return None if lower is None else (_basis(columns, lower), xp.triu(ops.product(lower.T, p)))


def _precondition_by_svd(tile: Chunk, sketch: Chunk) -> tuple[Basis, Chunk] | None:
    ops, squares = backend(tile), (abs(sketch) ** 2).sum(axis=0)
    if not is_in_range(squares):
        return None
    norms = np.sqrt(squares)
    _, s, vh = ops.svd(np.triu(ops.triangle(sketch / norms)), compute_uv=True)
    s = np.maximum(s, np.finfo(s.dtype).eps)
    columns = ops.product(tile, adjoint(vh) / norms[:, None] / s)
    if (lower := checked_cholesky(ops.gram(columns.T))) is None:
        return None
    # P is not triangular, so Lᵀ P needs a small QR of its own.
    q, r = householder.explicit_qr(ops.product(lower.T, s[:, None] * vh * norms))
    distortion = np.sqrt((abs(r / norms) ** 2).sum(axis=0))
    is_undistorted = distortion.max() <= _MAX_DISTORTION * distortion.min()
    return (_basis(columns, lower, q), r) if is_undistorted else None
