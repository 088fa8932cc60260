"""The R factor alone: of a tall tile, and of several R factors stacked."""

import numpy as np

from daskheat.kernels import householder
from daskheat.kernels.gram import gram_triangle
from daskheat.kernels.lapack import lapack
from daskheat.kernels.matrices import TileSpec, column_major_copy, copy_into
from daskheat.kernels.namespace import Chunk, namespace, on_host
from daskheat.kernels.threads import one_blas_thread

# Rows are taken in slabs of about this many elements, which stay in the cache.
_SLAB_ELEMENTS = 2**17


def _absorb(r: np.ndarray, rows: np.ndarray, triangular: bool) -> None:
    """Overwrite ``r`` with the R of ``[r; rows]``, destroying ``rows``."""
    n = r.shape[1]
    inner = min(n, 32)
    t, work = np.empty((inner, n), r.dtype, order="F"), np.empty(inner * n, r.dtype)
    lapack("tpqrt", r.dtype, len(rows), n, n if triangular else 0, inner, r, rows, t, work)


def _householder_triangle(tile: Chunk) -> Chunk:
    xp, (m, n) = namespace(tile), tile.shape
    r = xp.zeros((n, n), tile.dtype, order="F")
    if not on_host(tile):
        r[: min(m, n)] = householder.device_geqrf(column_major_copy(tile))[0][:n]
    elif n > 256:
        packed, inner = column_major_copy(tile), min(m, 128)
        t, work = np.empty((inner, n), r.dtype, order="F"), np.empty(inner * n, r.dtype)
        lapack("geqrt", r.dtype, m, n, inner, packed, t, work)
        r[: min(m, n)] = packed[:n]
    else:
        slab = np.empty((min(m, max(4 * n, _SLAB_ELEMENTS // n)), n), tile.dtype, order="F")
        for start in range(0, m, len(slab)):
            rows = tile[start : start + len(slab)]
            _absorb(r, copy_into(slab[: len(rows)], rows), triangular=False)
    return r


def _finish(r: Chunk, sources: list[Chunk], is_root: bool) -> Chunk:
    """Fix the signs of ``r``, or redo it with the kernel that keeps NaN to its columns."""
    xp, n = namespace(r), r.shape[1]
    if not bool(xp.isfinite(r).all()):
        tile = xp.concatenate([*sources, xp.zeros_like(r)])
        spec = TileSpec(tile.shape, r.dtype, [((), (slice(0, tile.shape[0]), slice(0, n)))])
        return householder.factor(spec, is_root, tile).r
    return xp.triu(r * householder.diagonal_signs(r)[:, None])


@one_blas_thread()
@np.errstate(invalid="ignore")
def triangle(tile: Chunk, is_root: bool) -> Chunk:
    """Return the n by n R of an m by n tile, for any m."""
    if not tile.size:
        return namespace(tile).zeros((tile.shape[1],) * 2, tile.dtype)
    m, n = tile.shape
    r = gram_triangle(tile) if n >= 16 and m >= 4 * n else None
    return _finish(_householder_triangle(tile) if r is None else r, [tile], is_root)


@one_blas_thread()
@np.errstate(invalid="ignore")
def merge_triangles(is_root: bool, *triangles: Chunk) -> Chunk:
    """Return the R of stacked n by n triangles. 2n³/3 flops for each after the first."""
    if on_host(triangles[0]):
        r = column_major_copy(triangles[0])
        for other in triangles[1:]:
            _absorb(r, column_major_copy(other), triangular=True)
    else:
        r = _householder_triangle(namespace(triangles[0]).concatenate(triangles))
    return _finish(r, list(triangles), is_root)
