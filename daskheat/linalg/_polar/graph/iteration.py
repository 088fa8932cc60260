"""The dynamically weighted Halley iteration, which drives all singular values to 1."""

from daskheat.core.adapter import Array
from daskheat.core.graph import pausing_gc
from daskheat.core.rechunk import rechunk_exactly
from daskheat.linalg._cholesky.api import cholesky
from daskheat.linalg._matmul.api import gram, matmul
from daskheat.linalg._matmul.graph import hermitian
from daskheat.linalg._matrix.operands import adjoint
from daskheat.linalg._polar import kernels
from daskheat.linalg._polar.graph.tiles import combine, map_tiles, norm_of
from daskheat.linalg._polar.plan import Weights, fixed_steps, noise_size
from daskheat.linalg._triangular.api import solve_triangular


def first_iterate(triangle: Array) -> Array:
    """Return a triangle that is `near_one` at unit norm, and with noise that makes it regular.

    A zero singular value would stay zero. In a full matrix, rounding might wipe the noise out.
    """
    size = noise_size(len(triangle), triangle.dtype)
    return map_tiles("polar-start", kernels.perturbed, [size], [triangle], norm_of(triangle))


def from_lower(x: Array) -> Array:
    """Return `hermitian` in the tiles of ``x``. Tasks that only its upper ones need never run."""
    return rechunk_exactly(hermitian(x), x.chunks, "tasks")


def square_of(x: Array, is_hermitian: bool) -> Array:
    """Return X Xᴴ, in the tiles of X."""
    return rechunk_exactly(gram(x if is_hermitian else adjoint(x)), x.chunks, "tasks")


@pausing_gc()
def halley_step(x: Array, square: Array, weights: Weights, is_hermitian: bool) -> Array:
    """Return (a I + b X Xᴴ) (I + c X Xᴴ)⁻¹ X. With the ``square``, it takes 10n³/3 flops."""
    a, b, c = weights
    factor = cholesky(combine((c, square), shift=1))
    halfway = solve_triangular(factor, x, lower=True)
    solved = solve_triangular(factor, halfway, lower=True, trans="C")
    # No tile of the lower triangle depends on one above it in the second solve.
    following = combine((b / c, x), (a - b / c, solved))
    return from_lower(following) if is_hermitian else following


def newton_schulz_step(x: Array, square: Array, is_hermitian: bool) -> Array:
    """Return (3 I - X Xᴴ) X / 2: a cheaper last step, which only squares the error."""
    following = combine((1.5, x), (-0.5, matmul(square, x)))
    return from_lower(following) if is_hermitian else following


def lazy_unitary_factor(triangle: Array) -> Array:
    """Return U of a triangle that is `near_one`, by as many steps as the worst one needs."""
    x, side = first_iterate(triangle), len(triangle)
    for weights in fixed_steps(side, x.dtype):
        x = halley_step(x, square_of(x, False), weights, False)
    return map_tiles("polar-check", kernels.if_unitary, [side], [x], norm_of(x))
