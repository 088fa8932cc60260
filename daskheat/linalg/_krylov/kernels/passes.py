"""A task's share of a pass: the products of part of the matrix with a block of vectors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._operator.kernels import Tile


class Block(NamedTuple):
    """The vectors to multiply, as rows, and the factor that keeps a product's square in range.

    The first pass has no ``scale`` yet.
    """

    rows: Chunk
    scale: float | None


class Share(NamedTuple):
    """Parts of the product, each with the column at which it starts; and the largest of ``A v``."""

    parts: tuple[tuple[int, Chunk], ...]
    peak: Chunk | None = None


def _scaled(images: Chunk, scale: float | None) -> tuple[Chunk, Chunk | None]:
    """Return the images at about unit size, and in the first pass their peak.

    That pass only finds a start, so each slab may have its own factor.
    """
    if scale is not None:
        return images * scale, None
    peak = abs(images).max()
    return images / namespace(peak).maximum(peak, float(np.finfo(peak.dtype).tiny)), peak


def _highest(peaks: Sequence[Chunk | None]) -> Chunk | None:
    return None if peaks[0] is None else namespace(peaks[0]).stack(peaks).max()


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def gram_share(block: Block, band: Tile) -> Share:
    """Return ``bandᴴ band v`` for each vector."""
    total, peaks = None, []
    for _, slab in band.slabs():
        images, peak = _scaled(slab.times(block.rows), block.scale)
        part = slab.adjoint_times(images)
        total = part if total is None else namespace(part).add(total, part, out=total)
        peaks.append(peak)
    return Share(((0, total),), _highest(peaks))


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def adjoint_share(block: Block, images: Chunk, tile: Tile, start: int) -> Share:
    """Return ``tileᴴ images``."""
    images, peak = _scaled(images, block.scale)
    return Share(((start, tile.adjoint_times(images)),), peak)


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def hermitian_share(block: Block, corners: Sequence[tuple[int, int]], *tiles: Tile) -> Share:
    """Return these tiles' part of ``A v``, where ``A`` is given by its lower triangle."""
    each = zip(tiles, corners, strict=True)
    parts = (zip(at, tile.hermitian_products(block.rows, *at), strict=True) for tile, at in each)
    return merge_shares(*(Share(tuple(x)) for x in parts))


@np.errstate(all="ignore")
def merge_shares(*shares: Share) -> Share:
    """Add up the parts that have the same place."""
    found: dict[tuple[int, int], Chunk] = {}
    for share in shares:
        for start, part in share.parts:
            place = start, part.shape[1]
            found[place] = found[place] + part if place in found else part
    parts = tuple((start, part) for (start, _), part in found.items())
    return Share(parts, _highest([share.peak for share in shares]))
