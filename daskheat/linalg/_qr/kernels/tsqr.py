"""The nodes of TSQR's tree: R alone, or R with what gives Q."""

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
from daskheat.linalg._qr.kernels.gram import gram_triangle
from daskheat.linalg._qr.kernels.sketch import Basis, sketched_qr

# The Gram shortcut pays from this width on, for tiles that are this many times as tall.
_NARROWEST_GRAM, _GRAM_ASPECT = 16, 4


class Triangle(NamedTuple):
    """The n by n R of some ``rows``, a count. A column that held NaN or infinity is all NaN."""

    r: Chunk
    rows: int


def _finish(r: Chunk, sources: Sequence[Chunk]) -> Chunk:
    """Fix the signs of ``r``, or redo it with the kernel that keeps NaN to its columns."""
    xp = namespace(r)
    if not bool(xp.isfinite(r).all()):
        tile = xp.concatenate([*sources, xp.zeros_like(r)])
        return householder.factor(TileSpec.topped_by(tile, len(tile)), False, tile).r
    return householder.signed_triangle(r)


@one_blas_thread()
@np.errstate(invalid="ignore")
@reusing_slabs()
def triangle(tile: Chunk) -> Triangle:
    """Reduce an m by n tile, for any m."""
    m, n = tile.shape
    if not tile.size:
        return Triangle(namespace(tile).zeros((n, n), tile.dtype), m)
    ops = backend(tile)
    tries_gram = not ops.QUEUES_WORK and n >= _NARROWEST_GRAM and m >= _GRAM_ASPECT * n
    r = gram_triangle(tile) if tries_gram else None
    if r is None and (found := sketched_qr(tile)):
        return Triangle(namespace(tile).triu(found[1]), m)
    return Triangle(_finish(ops.triangle(tile) if r is None else r, [tile]), m)


@one_blas_thread()
@np.errstate(invalid="ignore")
def merge_triangles(*triangles: Triangle) -> Triangle:
    """Reduce stacked triangles. 2n³/3 flops for each after the first."""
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
    """The QR of stacked blocks of ``heights`` rows. Without elements there is no ``q``."""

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
    elif found := sketched_qr(tile):
        q, r = found
    else:
        reflector = householder.factor(TileSpec.topped_by(tile, len(tile)), False, tile)
        q, r = reflector._replace(r=None), reflector.r
    return FactoredRows(q, Triangle(r, sum(rows)), tuple(map(len, blocks)))


def triangle_of(node: FactoredRows) -> Triangle:
    """Return R alone, so that Q need not travel with it."""
    return node.triangle


def identity_like(r: Chunk) -> Chunk:
    """Return what `expand` turns into Q."""
    return identity(r, len(r))


@one_blas_thread()
def expand(node: FactoredRows, top: Chunk) -> Chunk:
    """Return the node's reduced Q times ``top``."""
    q, rows, ops = node.q, sum(node.heights), backend(top)
    if q is None or not top.size:
        return namespace(top).zeros((rows, top.shape[1]), top.dtype)
    if isinstance(q, Basis):
        return ops.product(q.columns, ops.product(q.mixing, top))
    return householder.apply_q([q], TileSpec.topped_by(top, rows), top)


def shares_of(node: FactoredRows, top: Chunk) -> list[Chunk]:
    """Return the rows of `expand`'s result that belong to each of the stacked blocks."""
    expanded = expand(node, top)
    return [expanded[rows.start : rows.stop].copy() for rows in spans(node.heights)]
