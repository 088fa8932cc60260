"""The tasks of a Cholesky factorization. None uses what lies above the diagonal."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace, require_dense_chunk
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.tiles import build_tile, column_major_copy

# From this side on, a loop over LAPACK beats NumPy's, which copies more and holds the GIL.
_LOOP_SIDE = 128


def _not_positive_definite(name: str) -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(
        f"{name} is not positive definite; add a multiple of the identity to it, or use solve, "
        "or lstsq if it is singular"
    )


def _factor(tile: Chunk) -> Chunk | None:
    """Return L, perhaps overwriting the column-major ``tile``; ``None`` if there is none."""
    xp, ops = namespace(tile), backend(tile)
    # A GPU leaves the tile as it was, and need look for NaN only after a failure.
    if ops.QUEUES_WORK and (factor := ops.cholesky(tile)) is not None:
        return factor
    # Some LAPACKs take a NaN for a pivot that is not positive.
    is_nan = xp.isnan(tile)
    if bool(is_nan.any()) and bool((rows := xp.tril(is_nan).any(axis=1)).any()):
        return _factor_up_to_nan(tile, int(rows.argmax()))
    return None if ops.QUEUES_WORK else ops.cholesky(tile)


def _factor_up_to_nan(tile: Chunk, clean: int) -> Chunk | None:
    """Return L for a tile whose first NaN is in row ``clean``. Earlier columns stay clean."""
    xp = namespace(tile)
    factor = xp.asfortranarray(xp.tril(xp.full(tile.shape, np.nan, tile.dtype)))
    if clean:
        if (top := _factor(column_major_copy(tile[:clean, :clean]))) is None:
            return None
        factor[:clean, :clean] = top
        factor[clean:, :clean] = backend(tile).solve_right(
            column_major_copy(tile[clean:, :clean]), top
        )
    return factor


@one_blas_thread()
@np.errstate(all="ignore")
def diagonal_tile(
    place: Place, source: Sequence[Any], row: Sequence[Chunk], is_last: bool
) -> Chunk:
    """Subtract ``L Lᴴ`` from a tile for each L in ``row``. The tile's last task also factors it.

    ``source`` holds the arguments of `build_tile`.
    """
    tile = build_tile(*source)
    for left in row:
        backend(tile).subtract_gram(tile, left)
    if is_last and (tile := _factor(tile)) is None:
        raise _not_positive_definite(place.name())
    return tile


@one_blas_thread()
@np.errstate(all="ignore")
def lower_tile(
    source: Sequence[Any], row_i: Sequence[Chunk], row_j: Sequence[Chunk], l_jj: Chunk | None
) -> Chunk:
    """Subtract each ``L_ik L_jkᴴ`` from a tile. The tile's last task also solves with ``l_jj``."""
    tile = build_tile(*source)
    for left, right in zip(row_i, row_j, strict=True):
        backend(tile).subtract_product(tile, left, adjoint(right))
    return tile if l_jj is None else backend(tile).solve_right(tile, l_jj)


def repeated_zero(like: Chunk, shape: tuple[int, int]) -> Chunk:
    """Return a read-only tile of zeros that takes the memory of one element."""
    xp = namespace(like)
    return xp.broadcast_to(xp.zeros((), like.dtype), shape)


def log_det(tile: Chunk) -> Chunk:
    """Return what a diagonal tile of L adds to the logarithm of the determinant."""
    return 2 * namespace(tile).log(tile.diagonal().real.astype(float)).sum(keepdims=True)


def slogdet_of(dtype: np.dtype, *logs: Chunk) -> tuple[Chunk, Chunk]:
    """Return the sign of the determinant, which is 1 or NaN, and the sum of each `log_det`."""
    xp = namespace(logs[0])
    log = xp.concatenate(logs).sum()
    return xp.where(xp.isnan(log), log, 1).astype(dtype), log.astype(np.finfo(dtype).dtype)


def _factor_by_halves(stack: Chunk, factors: Chunk) -> int | None:
    """Fill ``factors``, or bisect for the first matrix that has none, and return its number."""
    if len(stack) == 1:
        if (found := _factor(column_major_copy(stack[0]))) is None:
            return 0
        factors[0] = found
        return None
    ops = backend(stack)
    together = stack.shape[-1] < _LOOP_SIDE or not ops.LOOPS_OVER_STACKS
    if together and (found := ops.cholesky_stack(stack)) is not None:
        factors[...] = found
        return None
    half = len(stack) // 2
    for start, part in ((0, slice(half)), (half, slice(half, None))):
        if (failed := _factor_by_halves(stack[part], factors[part])) is not None:
            return start + failed
    return None


@one_blas_thread()
@np.errstate(all="ignore")
def cholesky_stack(place: Place, dtype: np.dtype, stack: Chunk) -> tuple[Chunk]:
    """Return L for each matrix of a stack."""
    require_dense_chunk(stack)
    flat = stack.astype(dtype, copy=False).reshape(-1, *stack.shape[-2:])
    factors = namespace(stack).empty(flat.shape, dtype)
    if len(flat) and (failed := _factor_by_halves(flat, factors)) is not None:
        is_bad = np.arange(len(flat)).reshape(stack.shape[:-2]) == failed
        raise _not_positive_definite(place.name(is_bad))
    return (factors.reshape(stack.shape),)
