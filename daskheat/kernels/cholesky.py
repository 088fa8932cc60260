"""The tasks of a Cholesky factorization. None uses what lies above the diagonal."""

from collections.abc import Sequence

import numpy as np

from daskheat.kernels.lapack import blas, is_column_major, lapack
from daskheat.kernels.matrices import (
    TileSpec,
    adjoint,
    build_tile,
    column_major_copy,
    subtract_product,
)
from daskheat.kernels.namespace import Chunk, namespace, on_host, require_dense_chunk
from daskheat.kernels.threads import one_blas_thread
from daskheat.kernels.triangular import cholesky_factor, solve_left

# From this side on, a loop over LAPACK beats NumPy's, which copies more and holds the GIL.
_LOOP_SIDE = 128


def _not_positive_definite() -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(
        "a is not positive definite; use solve or qr, or add a multiple of the identity"
    )


def _for_blas(tile: np.ndarray) -> np.ndarray:
    return tile if is_column_major(tile) else column_major_copy(tile)


def _divide(tile: Chunk, factor: Chunk) -> Chunk:
    """Return ``tile L⁻ᴴ``, perhaps overwriting the column-major ``tile``."""
    if not on_host(tile):
        return adjoint(solve_left(factor, adjoint(tile), lower=True))
    blas("trsm", tile.dtype, "R", "L", "C", "N", *tile.shape, 1.0, _for_blas(factor), tile)
    return tile


def _factor_on_device(tile: Chunk) -> Chunk:
    xp = namespace(tile)
    if (factor := cholesky_factor(tile)) is not None:
        return factor
    spoilt = xp.isnan(xp.tril(tile)).any(axis=1)
    if not bool(spoilt.any()):
        raise _not_positive_definite()
    # As on the host, a NaN is no error, and leaves the columns before its row alone.
    clean = int(spoilt.argmax())
    factor = xp.tril(xp.full(tile.shape, np.nan, tile.dtype))
    if clean:
        factor[:clean, :clean] = top = _factor_on_device(tile[:clean, :clean])
        factor[clean:, :clean] = _divide(tile[clean:, :clean], top)
    return factor


def _factor(tile: Chunk) -> Chunk:
    """Return L, perhaps overwriting the column-major ``tile``."""
    if not on_host(tile):
        return _factor_on_device(tile)
    if lapack("potrf", tile.dtype, "L", len(tile), tile):
        raise _not_positive_definite()
    np.copyto(tile.T, 0, where=np.tri(len(tile), k=-1, dtype=bool))
    return tile


@one_blas_thread()
@np.errstate(all="ignore")
def diagonal_tile(
    spec: TileSpec, chunks: Sequence[Chunk], row: Sequence[Chunk], last: bool
) -> Chunk:
    """Take ``L Lᴴ`` off a tile for each L in ``row``; then factor it if these are the ``last``."""
    tile = build_tile(spec, *chunks)
    for left in row:
        if on_host(tile):
            name = "herk" if tile.dtype.kind == "c" else "syrk"
            blas(name, tile.dtype, "L", "N", *left.shape, -1.0, _for_blas(left), 1.0, tile)
        else:
            subtract_product(tile, left, adjoint(left))
    return _factor(tile) if last else tile


@one_blas_thread()
@np.errstate(all="ignore")
def lower_tile(
    spec: TileSpec,
    chunks: Sequence[Chunk],
    row: Sequence[Chunk],
    diagonal_row: Sequence[Chunk],
    factor: Chunk | None,
) -> Chunk:
    """Take the products of two rows of L's tiles off a tile; then divide by any ``factor``."""
    tile = build_tile(spec, *chunks)
    for left, right in zip(row, diagonal_row, strict=True):
        subtract_product(tile, left, adjoint(right))
    return tile if factor is None else _divide(tile, factor)


@one_blas_thread()
@np.errstate(all="ignore")
def cholesky_stack(dtype: np.dtype, stack: Chunk) -> tuple[Chunk]:
    """Return L for each matrix of a stack."""
    require_dense_chunk(stack)
    stack = stack.astype(dtype, copy=False)
    if not on_host(stack):
        if (factors := cholesky_factor(stack)) is not None:
            return (factors,)
    elif stack.shape[-1] < _LOOP_SIDE:
        try:
            return (np.linalg.cholesky(stack),)
        except np.linalg.LinAlgError:
            raise _not_positive_definite() from None
    factors = namespace(stack).empty(stack.shape, dtype).swapaxes(-1, -2)
    for index in np.ndindex(stack.shape[:-2]):
        factors[index] = _factor(column_major_copy(stack[index]))
    return (factors,)
