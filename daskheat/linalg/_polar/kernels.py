"""What the polar iteration does to one tile, and the polar decomposition of small matrices.

A tile's ``corner`` is the row and the column at which it starts.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace, require_dense_chunk
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.tiles import column_major_copy

Corner = tuple[int, int]


def _not_finite(name: str) -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(
        f"{name} holds NaN or infinity, or its norm overflows; replace those entries first, as "
        "with da.where(da.isfinite(a), a, 0), or scale it down"
    )


def require_finite(place: Place, matrices: Chunk) -> None:
    """Refuse what LAPACK and cuSOLVER cannot decompose."""
    require_dense_chunk(matrices)
    finite = namespace(matrices).isfinite(matrices).all(axis=(-2, -1))
    if not bool(finite.all()):
        raise _not_finite(place.name(~finite))


@one_blas_thread()
def polar_stack(matrices: Chunk) -> tuple[Chunk, Chunk]:
    """Return U and H of each matrix, from its SVD."""
    if not matrices.size:
        return matrices.copy(), adjoint(matrices) @ matrices
    u, s, vh = backend(matrices).svd(matrices, compute_uv=True)
    half = (adjoint(vh) * (s / 2)[..., None, :]) @ vh
    return u @ vh, half + adjoint(half)


def _parts(tile: Chunk) -> list[Chunk]:
    return [tile.real, tile.imag] if tile.dtype.kind == "c" else [tile]


def largest_entry(_: Corner, tile: Chunk) -> float:
    """Return the largest real or imaginary part in size; NaN if there is one."""
    require_dense_chunk(tile)
    return float(namespace(tile).stack([abs(part).max() for part in _parts(tile)]).max())


def exponent_of(place: Place, sizes: Sequence[float]) -> int:
    """Return the power of two that the largest of the ``sizes`` is just below."""
    if not all(map(math.isfinite, sizes)):
        raise _not_finite(place.name())
    return math.frexp(max(sizes))[1]


@np.errstate(all="ignore")
def times_power(matrix: Chunk, exponent: int) -> Chunk:
    """Return ``matrix * 2**exponent``, even if the dtype cannot hold that factor."""
    result, real = column_major_copy(matrix), np.finfo(matrix.dtype).dtype
    for part in (exponent // 2, exponent - exponent // 2):
        backend(result).scale(result, namespace(result).full((1, result.shape[1]), 2.0**part, real))
    return result


def scaled_down(_: Corner, tile: Chunk, exponent: int) -> Chunk:
    """Return ``tile / 2**exponent``."""
    return times_power(tile, -exponent)


def combination(corner: Corner, factors: Sequence[float], shift: float, *tiles: Chunk) -> Chunk:
    """Return the tile of ``shift`` times the identity plus each matrix times its factor."""
    xp, result = namespace(tiles[0]), column_major_copy(tiles[0])
    if factors[0] != 1:
        result *= factors[0]
    for factor, tile in zip(factors[1:], tiles[1:], strict=True):
        result += factor * tile
    if shift and corner[0] == corner[1]:
        result[(xp.arange(len(result)),) * 2] += shift
    return result


def trace(corner: Corner, tile: Chunk) -> float:
    """Return the tile's share of the real part of the trace."""
    return float(tile.diagonal().real.sum(dtype=np.float64)) if corner[0] == corner[1] else 0.0


def squares(corner: Corner, shift: float, tile: Chunk) -> float:
    """Return the tile's share of the squared norm of its matrix plus ``shift`` times I."""
    if shift and corner[0] == corner[1]:
        tile = combination(corner, [1], shift, tile)
    ops = backend(tile)
    return float(sum(ops.row_sums(x, x).sum(dtype=np.float64) for x in _parts(tile)))


def root_of_sum(parts: Sequence[float]) -> float:
    """Return a norm from its `squares`."""
    return math.sqrt(math.fsum(parts))


def noise(corner: Corner, seed: int, like: Chunk) -> Chunk:
    """Return random entries between -1 and 1, the same on every device."""
    rng, real = np.random.default_rng([seed, *corner]), np.finfo(like.dtype).dtype
    values: Any = rng.random((like.shape[1], like.shape[0] * len(_parts(like))), real)
    return namespace(like).asarray((2 * values - 1).view(like.dtype).T)


def perturbed(corner: Corner, size: float, tile: Chunk, norm: float) -> Chunk:
    """Return ``tile / norm`` plus `noise` of this ``size``; for a zero matrix the identity's."""
    if not norm:
        return combination(corner, [0], 1, tile)
    return combination(corner, [size, 1 / norm], 0, noise(corner, 0, tile), tile)


def not_converged() -> np.linalg.LinAlgError:
    """Return the error for a singular value that the noise has, by rare chance, left at zero."""
    return np.linalg.LinAlgError(
        "the polar iteration did not converge on a singular matrix; other chunks or another "
        "array.chunk-size change its rounding errors, so try again with those"
    )


def if_unitary(_: Corner, side: int, tile: Chunk, norm: float) -> Chunk:
    """Return ``tile`` if the ``norm`` of its matrix shows that all values have reached 1."""
    if not abs(norm**2 - side) <= 100 * side * np.finfo(tile.dtype).eps:
        raise not_converged()
    return tile
