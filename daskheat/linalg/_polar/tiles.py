"""Sums, norms and scalings of matrices on square tiles, for `polar` and divide and conquer.

Each kernel first gets its tile's ``index`` in the grid of tiles.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, require_dense_chunk
from daskheat.backends.cuda import LARGEST_SIDE
from daskheat.core.adapter import Array, List, block_of, meta_like
from daskheat.core.graph import Graph
from daskheat.core.rechunk import rechunk_exactly
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Sizes, nearly_even
from daskheat.linalg._matmul import hermitian
from daskheat.linalg._matrix.kernels.noise import noise
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.tiles import column_major_copy

TileIndex = tuple[int, int]

# LAPACK's SVD holds about this many copies of its matrix.
_COPIES = 8
# On the host, a tile of this side has enough work to outweigh the cost of its task.
_TILE_SIDE = 1024
# Tiles grow beyond that side to keep this many along an axis, since tasks grow as its cube.
_TILES_A_SIDE = 16


def largest_leaf(budget: Budget) -> int:
    """Return the side of the largest matrix that one task may decompose, values included."""
    side = max(1, (math.isqrt(4 * budget.share(_COPIES) + 1) - 1) // 2)
    return min(side, *LARGEST_SIDE.values()) if budget.on_gpu else side


def square_tiles(side: int, budget: Budget) -> Sizes:
    """Return the cuts of both axes of a square matrix."""
    wanted = side if budget.on_gpu else max(_TILE_SIDE, side // _TILES_A_SIDE)
    return nearly_even(side, min(wanted, math.isqrt(budget.cells)))


def in_tiles(x: Array, budget: Budget) -> Array:
    """Return a matrix in `square_tiles`. The functions that touch the diagonal need those."""
    return rechunk_exactly(x, tuple(square_tiles(n, budget) for n in x.shape), "tasks")


def from_lower(x: Array) -> Array:
    """Return the Hermitian matrix with the lower triangle of ``x``, in the same tiles.

    The tasks that only the upper tiles of ``x`` need then never run.
    """
    return rechunk_exactly(hermitian(x), x.chunks, "tasks")


def map_tiles(
    label: str,
    kernel: Callable[..., Chunk],
    options: Sequence[Any],
    arrays: Sequence[Array],
    *scalars: Array,
) -> Array:
    """Return the tiles ``kernel(index, *options, *tiles, *scalars)``, like the first array's."""
    first = arrays[0]
    arrays = [rechunk_exactly(x, first.chunks, "tasks") for x in arrays]
    graph = Graph([*arrays, *scalars], label, options)
    for index in np.ndindex(first.numblocks):
        blocks = [block_of(x, *index) for x in arrays] + [block_of(x) for x in scalars]
        graph.add(label, index, kernel, index, *options, *blocks)
    return graph.array(label, first.chunks, meta_like(first))


def _reduce_tiles(
    label: str, kernel: Callable[..., float], total: Callable[..., float], x: Array, *options: Any
) -> Array:
    """Return the lazy scalar ``total`` of ``kernel(index, *options, tile)`` over all tiles."""
    graph = Graph([x], label, total, options)
    parts = [
        graph.add(f"{label}-part", index, kernel, index, *options, block_of(x, *index))
        for index in np.ndindex(x.numblocks)
    ]
    graph.add(label, (), total, List(*parts))
    return graph.array(label, (), np.empty(0))


def _real_parts(tile: Chunk) -> list[Chunk]:
    return [tile.real, tile.imag] if tile.dtype.kind == "c" else [tile]


def random_tile(index: TileIndex, seed: int, like: Chunk) -> Chunk:
    """Return a tile of random real entries between -1 and 1, the same on every device."""
    return noise(like, like.shape, seed, *index).astype(like.dtype)


def combination(index: TileIndex, factors: Sequence[float], shift: float, *tiles: Chunk) -> Chunk:
    """Return one tile of `combine`."""
    xp, result = namespace(tiles[0]), column_major_copy(tiles[0])
    if factors[0] != 1:
        result *= factors[0]
    for factor, tile in zip(factors[1:], tiles[1:], strict=True):
        result += factor * tile
    if shift and index[0] == index[1]:
        result[(xp.arange(len(result)),) * 2] += shift
    return result


def combine(*terms: tuple[float, Array], shift: float = 0) -> Array:
    """Return the sum of each factor times its matrix, plus ``shift`` times the identity."""
    factors, matrices = zip(*terms, strict=True)
    return map_tiles("polar-sum", combination, [factors, shift], matrices)


def _trace(index: TileIndex, tile: Chunk) -> float:
    return float(tile.diagonal().real.sum(dtype=np.float64)) if index[0] == index[1] else 0.0


def trace_of(x: Array) -> Array:
    """Return the real part of the trace."""
    return _reduce_tiles("polar-trace", _trace, math.fsum, x)


def _norm(index: TileIndex, shift: float, tile: Chunk) -> float:
    if shift and index[0] == index[1]:
        tile = combination(index, [1], shift, tile)
    squares = (backend(tile).row_sums(x, x).sum(dtype=np.float64) for x in _real_parts(tile))
    return math.sqrt(float(sum(squares)))


def _hypot(norms: Sequence[float]) -> float:
    return math.hypot(*norms)


def norm_of(x: Array, shift: float = 0) -> Array:
    """Return the Frobenius norm of ``x`` plus ``shift`` times the identity."""
    return _reduce_tiles("polar-norm", _norm, _hypot, x, shift)


def not_finite(name: str) -> np.linalg.LinAlgError:
    """Return the error for a matrix, or its triangular factor, with NaN or infinity."""
    return np.linalg.LinAlgError(
        f"{name} holds NaN or infinity, or its norm overflows; replace those entries first, as "
        "with da.where(da.isfinite(a), a, 0), or scale it down"
    )


def _largest_entry(_: TileIndex, tile: Chunk) -> float:
    require_dense_chunk(tile)
    return float(namespace(tile).stack([abs(x).max() for x in _real_parts(tile)]).max())


def _exponent(place: Place, sizes: Sequence[float]) -> int:
    if not all(map(math.isfinite, sizes)):
        raise not_finite(place.name())
    return math.frexp(max(sizes))[1]


@np.errstate(all="ignore")
def _times_power(_: TileIndex, sign: int, tile: Chunk, exponent: int) -> Chunk:
    result, real = column_major_copy(tile), np.finfo(tile.dtype).dtype
    # The dtype may not hold the whole factor, so it is applied in two halves.
    for part in (exponent // 2, exponent - exponent // 2):
        factors = namespace(tile).full((1, tile.shape[1]), 2.0 ** (sign * part), real)
        backend(tile).scale(result, factors)
    return result


def normalized(place: Place, x: Array) -> tuple[Array, Array]:
    """Return ``x / 2**e``, whose largest entry is near 1 so that no square overflows, and ``e``.

    Computing either raises `LinAlgError` if an entry is not finite.
    """
    exponent = _reduce_tiles("polar-range", _largest_entry, partial(_exponent, place), x)
    return map_tiles("polar-scale", _times_power, [-1], [x], exponent), exponent


def scaled_back(x: Array, exponent: Array) -> Array:
    """Return the matrix ``x * 2**exponent``, which undoes `normalized`."""
    return map_tiles("polar-scale", _times_power, [1], [x], exponent)
