"""The dynamically weighted Halley iteration (QDWH) for the unitary polar factor.

Y. Nakatsukasa, Z. Bai and F. Gygi, "Optimizing Halley's iteration for computing the matrix polar
decomposition", SIAM J. Matrix Anal. Appl. 31 (2010), 2700-2720.

Let the singular values of X lie between ell and 1. The step

    X <- (a I + b X Xᴴ) (I + c X Xᴴ)⁻¹ X

keeps the singular vectors, and takes each value x to x (a + b x²) / (1 + c x²). The weights a, b
and c are those that raise ell the most, so all values soon reach 1.

The paper takes each step by a QR factorization. Here it is by Cholesky, which has a third of the
flops and needs no pivoting, but adds a backward error of about a times epsilon. So a is capped,
and an ill-conditioned matrix takes more than the paper's six steps.
"""

from math import sqrt

import numpy as np

from daskheat.backends.chunks import Chunk
from daskheat.core.adapter import Array, compute_together, persist_together
from daskheat.core.loops import loop_arrays
from daskheat.core.rechunk import rechunk_exactly
from daskheat.linalg._cholesky import cholesky
from daskheat.linalg._matmul import gram, hermitian, matmul
from daskheat.linalg._matrix.operands import adjoint
from daskheat.linalg._polar import tiles
from daskheat.linalg._polar.tiles import combine, from_lower, map_tiles, norm_of
from daskheat.linalg._triangular import solve_triangular

# The cap on the weight a grows with the side n, as the rounding errors of any method do.
_CAP_PER_ROW = 1 / 8
# A cap below this would take too many steps.
_LOWEST_CAP = 20
# The cap stays below this, by the bits of precision, so that I + c X Xᴴ is safely definite.
_HIGHEST_CAP = {32: 100, 64: 400}
# Nine in ten random matrices of unit norm have no singular value below this, divided by n^1.5.
_USUAL_ELL = 0.1
# This is the chance that the noise in `_first_iterate` leaves a singular value below `least_ell`.
_FAILURE_PROBABILITY = 1e-6
# From `least_ell`, even the lowest cap needs no more than about 25 steps.
_MOST_STEPS = 40


def least_ell(n: int, dtype: np.dtype) -> float:
    """Return a lower bound on the singular values of any first iterate."""
    return _FAILURE_PROBABILITY * float(np.finfo(dtype).eps) / n**1.5


def weights(ell: float, n: int, dtype: np.dtype) -> tuple[float, float, float]:
    """Return the paper's a, b and c for singular values between ``ell`` and 1, with a capped.

    >>> weights(1.0, 100, np.dtype(float))
    (3.0, 1.0, 3.0)
    """
    cap = min(_HIGHEST_CAP[np.finfo(dtype).bits], max(_LOWEST_CAP, _CAP_PER_ROW * n))
    # For a small ell, a is about (4 / ell)^(2/3).
    ell2 = max(ell, 4 / cap**1.5) ** 2
    d = (4 * (1 - ell2) / ell2**2) ** (1 / 3)
    a = sqrt(1 + d) + sqrt(2 - d + 2 * (2 - ell2) / (ell2 * sqrt(1 + d)))
    b = (a - 1) ** 2 / 4
    return a, b, a + b - 1


def _halley_step(x: Array, square: Array, a: float, b: float, c: float) -> Array:
    """Return (a I + b X Xᴴ) (I + c X Xᴴ)⁻¹ X. With the ``square`` X Xᴴ, it takes 10n³/3 flops."""
    factor = cholesky(combine((c, square), shift=1))
    halfway = solve_triangular(factor, x, lower=True)
    solved = solve_triangular(factor, halfway, lower=True, trans="C")
    return combine((b / c, x), (a - b / c, solved))


def qdwh(x: Array, tol: float, *, is_hermitian: bool = False) -> Array:
    """Return the unitary polar factor of a square X of norm at most 1, in the body of a loop.

    The result's singular values are within ``tol`` of 1, and its last step is still lazy. The
    factor of a Hermitian matrix is its sign. A singular matrix raises `LinAlgError`.
    """
    n, eps = len(x), float(np.finfo(x.dtype).eps)
    # The paper estimates ell. A guess is cheaper, and one that is too high only costs steps.
    # The safe bound takes over if the guess proves wrong.
    ell, safe_ell = _USUAL_ELL / n**1.5, least_ell(n, x.dtype)
    for _ in range(_MOST_STEPS):
        # X is persisted before its square, so that the last step's matrices are freed first.
        [x] = persist_together([x])
        square = gram(x if is_hermitian else adjoint(x))
        [square] = persist_together([rechunk_exactly(square, x.chunks, "tasks")])
        # The distance of X Xᴴ from I bounds every |x² - 1|, so the error |x - 1| is about half.
        norm, distance = compute_together([norm_of(square), norm_of(square, shift=-1)])
        error = distance / 2

        if 1.5 * error**2 <= tol:
            # A Newton-Schulz step only squares the error, but it is cheaper.
            x = combine((1.5, x), (-0.5, matmul(square, x)))
            return from_lower(x) if is_hermitian else x

        # The step is taken on X / alpha, where alpha bounds the largest singular value.
        alpha = min(1.0, sqrt(norm))
        ell, safe_ell = min(1.0, ell / alpha), min(1.0, safe_ell / alpha)
        # A distance below 1 gives a closer lower bound than the safe one.
        bound_squared = 1 - distance - sqrt(n) * eps
        bound = sqrt(bound_squared) if bound_squared > 0 else safe_ell
        # Even n values equal to the guess would not be further from 1 than this.
        guess_is_wrong = distance > sqrt(n) * (1 - (ell * alpha) ** 2)
        ell = bound if guess_is_wrong else max(ell, bound)

        a, b, c = weights(ell, n, x.dtype)
        x = _halley_step(x, square, a / alpha, b / alpha**3, c / alpha**2)
        x = from_lower(x) if is_hermitian else x
        del square
        if error**3 / 4 <= tol:
            return x
        ell, safe_ell = (y * (a + b * y**2) / (1 + c * y**2) for y in (ell, safe_ell))
    raise np.linalg.LinAlgError(
        "the polar iteration did not converge on a singular matrix; other chunks or another "
        "array.chunk-size change its rounding errors, so try again with those"
    )


def _first_iterate(index: tiles.TileIndex, size: float, tile: Chunk, norm: float) -> Chunk:
    """Return a tile of R / ``norm`` plus noise of this ``size``, or of I if R is zero."""
    if not norm:
        return tiles.combination(index, [0], 1, tile)
    noise = tiles.random_tile(index, 0, tile)
    return tiles.combination(index, [size, 1 / norm], 0, noise, tile)


def _iterate(r: Array) -> list[Array]:
    # A zero singular value would stay zero, so noise of the size of a rounding error is added.
    # It survives in the zeros of a triangle, whereas a full matrix might round it away.
    eps = float(np.finfo(r.dtype).eps)
    return [qdwh(map_tiles("polar-start", _first_iterate, [eps / len(r)], [r], norm_of(r)), eps)]


def polar_of_triangle(r: Array) -> tuple[Array, Array]:
    """Return the lazy U and H of a triangle of any rank, as `tiles.normalized` returns it."""
    [u] = loop_arrays("polar", _iterate, r, like=[r])
    return u, rechunk_exactly(hermitian(matmul(adjoint(u), r)), r.chunks, "tasks")
