"""The nodes of TSQR's tree: R alone, or R with an implicit Q."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.threads import one_blas_thread
from daskheat.indexing.cuts import spans
from daskheat.linalg._matrix.kernels.tiles import TileSpec, identity
from daskheat.linalg._qr.kernels import householder
from daskheat.linalg._qr.kernels.cholesky_qr import Basis, cholesky_qr2, one_pass_qr, sketched_qr


class Triangle(NamedTuple):
    """The n by n R of so many ``rows``. A column that held NaN or infinity is all NaN."""

    r: Chunk
    rows: int


def _finish(r: Chunk, sources: Sequence[Chunk]) -> Chunk:
    """Fix the signs of ``r``, or redo it with the kernel that keeps NaN to its columns."""
    xp = namespace(r)
    if not bool(xp.isfinite(r).all()):
        tile = xp.concatenate([*sources, xp.zeros_like(r)])
        return householder.factor_tile(tile, False).r
    return householder.signed_triangle(r)


@one_blas_thread()
@np.errstate(invalid="ignore")
@reusing_slabs()
def triangle(tile: Chunk) -> Triangle:
    """Return the R of an m by n tile, for any m, by the fastest method that passes its checks."""
    m, n = tile.shape
    if not tile.size:
        return Triangle(namespace(tile).zeros((n, n), tile.dtype), m)
    r = cholesky_qr2(tile)
    if r is None and (found := sketched_qr(tile)):
        return Triangle(namespace(tile).triu(found[1]), m)
    return Triangle(_finish(backend(tile).triangle(tile) if r is None else r, [tile]), m)


@one_blas_thread()
@np.errstate(invalid="ignore")
def merge_triangles(*triangles: Triangle) -> Triangle:
    """Return the R of stacked triangles. 2n³/3 flops for each after the first."""
    factors, counts = zip(*triangles, strict=True)
    r = backend(factors[0]).merge_triangles(factors) if factors[0].size else factors[0]
    return Triangle(_finish(r, factors), sum(counts))


def require_tall(rows: int, columns: int) -> None:
    """Refuse a matrix of unknown row count that turned out wide."""
    if rows < columns:
        raise ValueError(
            f"a has {rows} rows and {columns} columns, but unknown chunk sizes need at least as "
            "many rows as columns; call a.compute_chunk_sizes() first"
        )


def tall_r(root: Triangle) -> Chunk:
    """Return R, with NaN in all rows from the first NaN column on, as NumPy has it."""
    r, xp = root.r, namespace(root.r)
    require_tall(root.rows, r.shape[1])
    spoiled = xp.isnan(r.diagonal()).cumsum() > 0
    return xp.triu(xp.where(spoiled[:, None], xp.full_like(r, np.nan), r))


class FactoredRows(NamedTuple):
    """The QR of stacked blocks of ``heights`` rows. ``q`` is ``None`` if they are empty."""

    q: householder.Reflector | Basis | None
    triangle: Triangle
    heights: tuple[int, ...]


@reusing_slabs()
def factor_rows(*parts: Chunk | Triangle) -> FactoredRows:
    """Factor one block of rows, or stacked triangles."""
    blocks, rows = zip(*(x if isinstance(x, Triangle) else (x, len(x)) for x in parts), strict=True)
    tile = blocks[0] if len(blocks) == 1 else namespace(blocks[0]).concatenate(blocks)
    q: householder.Reflector | Basis | None = None
    if not tile.size:
        r = tile[:0].copy()
    elif found := one_pass_qr(tile) or sketched_qr(tile):
        q, r = found
    else:
        reflector = householder.factor_tile(tile, False)
        q, r = householder.without_triangle(reflector), reflector.r
    return FactoredRows(q, Triangle(r, sum(rows)), tuple(map(len, blocks)))


def triangle_of(node: FactoredRows) -> Triangle:
    """Return R alone, so that Q need not travel with it."""
    return node.triangle


def identity_like(r: Chunk) -> Chunk:
    """Return the identity, which `expand` turns into Q."""
    return identity(r, len(r))


@one_blas_thread()
def expand(node: FactoredRows, top: Chunk) -> Chunk:
    """Return the node's reduced Q times ``top``."""
    q, rows = node.q, sum(node.heights)
    ops = backend(top)
    if q is None or not top.size:
        return namespace(top).zeros((rows, top.shape[1]), top.dtype)
    if isinstance(q, Basis):
        return ops.product(q.columns, ops.product(q.mixing, top))
    return householder.apply_q([q], TileSpec.topped_by(top, rows), top)


def expand_to_children(node: FactoredRows, top: Chunk) -> list[Chunk]:
    """Return the rows of `expand`'s result that belong to each of the node's children."""
    expanded = expand(node, top)
    return [expanded[rows.start : rows.stop].copy() for rows in spans(node.heights)]
