"""Triangular solves and the Cholesky factor of one tile."""

import numpy as np

from daskheat.kernels.lapack import blas, is_column_major, lapack
from daskheat.kernels.matrices import adjoint, column_major_copy
from daskheat.kernels.namespace import Chunk, namespace, on_host


def solve_left(
    triangle: Chunk, tile: Chunk, *, lower: bool, trans: str = "N", unit: bool = False
) -> Chunk:
    """Return ``op(triangle)⁻¹ tile``, perhaps overwriting the column-major ``tile``.

    ``trans`` is BLAS's ``"N"``, ``"T"`` or ``"C"``. The other triangle is never used.
    """
    if on_host(tile):
        if not is_column_major(triangle):
            triangle = column_major_copy(triangle)
        flags = "L", "L" if lower else "U", trans, "U" if unit else "N"
        blas("trsm", tile.dtype, *flags, *tile.shape, 1.0, triangle, tile)
        return tile
    xp = namespace(tile)
    matrix = xp.tril(triangle, -unit) if lower else xp.triu(triangle, +unit)
    if unit:
        matrix = matrix + xp.eye(matrix.shape[0], dtype=matrix.dtype)
    if trans != "N":
        matrix, lower = adjoint(matrix) if trans == "C" else matrix.T, not lower
    # LU never pivots an upper triangle, so this is plain substitution.
    if lower:
        return xp.linalg.solve(matrix[::-1, ::-1], tile[::-1])[::-1].copy(order="F")
    return xp.linalg.solve(matrix, tile)


def cholesky_factor(tile: Chunk) -> Chunk | None:
    """Return L from the lower triangle of ``tile``; ``None`` if it is not positive definite."""
    xp, n = namespace(tile), tile.shape[0]
    if on_host(tile):
        factor = column_major_copy(tile)
        failed = lapack("potrf", tile.dtype, "L", n, factor)
        return None if failed else np.triu(factor.T).T
    # CuPy reports no failure unless told to by a global setting, so check what it returns.
    factor = xp.linalg.cholesky(xp.tril(tile) + adjoint(xp.tril(tile, -1)))
    roots = factor.diagonal().real
    error = xp.abs(xp.tril(factor @ adjoint(factor) - tile, -1))
    scale = xp.sqrt(xp.abs(tile.diagonal()))
    bound = 8 * n * float(np.finfo(tile.dtype).eps) * scale[:, None] * scale
    sound = (roots > 0).all() & (error <= bound).all()
    lengths = (xp.abs(factor) ** 2).sum(axis=1)
    sound &= (xp.abs(lengths - tile.diagonal().real) <= bound.diagonal()).all()
    return factor if bool(sound) else None
