"""Q and R of a tall tile by matrix products, however correlated its columns are.

A few random sums of the rows, the sketch, have nearly the tile's singular values and right
vectors. Rotating the tile by those vectors is backward stable, and leaves its columns nearly
orthogonal, so that one Cholesky pass finishes the job. The sketch is only a guess: the checks
are on the tile itself. The idea is that of randomized CholeskyQR (arXiv 2309.05868), with a
rotation in place of its triangular solve, which a CPU runs at a fraction of a product's rate.
A GPU keeps the solve, since its SVD of a small matrix is slow, and must be waited for.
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
from daskheat.linalg._qr.kernels.gram import is_in_range, sound_cholesky

# With so many rows a column, the sketch distorts lengths by about a third.
_SKETCH_ASPECT = 8
# The sketch pays for tiles of so many columns, that are so many times as tall as wide.
_NARROWEST, _LEAST_ASPECT = 16, 32
# A tile whose sketch has at most this condition number may need no rotation.
_EVEN = 3
# The error of each column grows with how far the sketch misjudged the columns' relative norms.
_MOST_MISJUDGED = 4


class Basis(NamedTuple):
    """A reduced Q as ``columns @ mixing``: a tall, well-conditioned matrix and a small square."""

    columns: Chunk
    mixing: Chunk


def _sketch(tile: Chunk) -> Chunk:
    """Fold the rows onto a few, each with a random sign."""
    xp, (m, n), signs = namespace(tile), tile.shape, random_signs(tile, len(tile))
    height = _SKETCH_ASPECT * n
    whole = m - m % height
    layers = tile[:whole].reshape(-1, height, n)
    sketch = xp.einsum("ij,ijk->jk", signs[:whole].reshape(-1, height), layers)
    sketch[: m - whole] += signs[whole:, None] * tile[whole:]
    return sketch


def _by_solving(tile: Chunk, sketch: Chunk) -> tuple[Basis, Chunk] | None:
    xp, ops = namespace(tile), backend(tile)
    rough = householder.signed_triangle(ops.triangle(sketch))
    columns = ops.solve_left(rough.T, column_major_copy(tile.T), lower=True).T
    gram = ops.gram(columns.T)
    # Orthogonal columns of about one norm show that the sketch was a good guess.
    squares = gram.diagonal().real
    is_even = squares.max() <= _MOST_MISJUDGED**2 * squares.min()
    lower = sound_cholesky(gram, is_even & is_in_range((abs(rough) ** 2).sum(axis=0)))
    if lower is None:
        return None
    mixing = ops.solve_left(lower.T, identity(tile, len(gram)).T, lower=False)
    return Basis(columns, mixing), xp.triu(ops.product(lower.T, rough))


@one_blas_thread()
@np.errstate(all="ignore")
def sketched_qr(tile: Chunk) -> tuple[Basis, Chunk] | None:
    """Return Q and R in at most 4mn² flops, or ``None`` if Householder's QR is faster or needed."""
    xp, ops, (m, n) = namespace(tile), backend(tile), tile.shape
    if n < _NARROWEST or m < _LEAST_ASPECT * n:
        return None
    if ops.QUEUES_WORK:
        return _by_solving(tile, _sketch(tile))
    if n > FAST_HOUSEHOLDER_WIDTH:
        return None
    sketch = _sketch(tile)
    squares = (abs(sketch) ** 2).sum(axis=0)
    if not is_in_range(squares):
        return None
    norms = xp.sqrt(squares)
    _, s, vh = ops.svd(xp.triu(ops.triangle(sketch / norms)), compute_uv=True)
    if bool(s[0] <= _EVEN * s[-1]) and (lower := sound_cholesky(ops.gram(tile.T))) is not None:
        return Basis(tile, ops.solve_left(lower.T, identity(tile, n).T, lower=False)), lower.T
    s = xp.maximum(s, np.finfo(s.dtype).eps)
    columns = ops.product(tile, adjoint(vh) / norms[:, None] / s)
    lower = sound_cholesky(ops.gram(columns.T))
    if lower is None:
        return None
    # The tile is columns @ (s vh norms), and columns @ lower⁻ᵀ is orthonormal.
    q, r = householder.explicit_qr(ops.product(lower.T, s[:, None] * vh * norms))
    misjudged = xp.sqrt((abs(r / norms) ** 2).sum(axis=0))
    if not bool(misjudged.max() <= _MOST_MISJUDGED * misjudged.min()):
        return None
    return Basis(columns, ops.solve_left(lower.T, q, lower=False)), r
