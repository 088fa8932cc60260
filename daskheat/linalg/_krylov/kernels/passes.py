"""A task's share of a pass: the products of part of the matrix with a block of vectors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.regions import Region

# A slab has about this many cells. Smaller ones lose more to BLAS's set-up than the cache gains.
_SLAB_CELLS = 2**22
# With fewer rows in a slab, the product would be bound by reading the vectors.
_FEWEST_ROWS = 128
# A slab that is centred or cast as it is read is a copy, which should stay in the cache.
_COPIED_CELLS = 2**19
# Narrower pieces are joined, as their products would be slow.
_NARROWEST = 256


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


def _slabs(region: Region) -> Iterator[tuple[range, list[tuple[slice, Chunk]]]]:
    """Yield some rows at a time, as pieces side by side, each with its columns."""
    (m, n), ops = region.shape, backend(region.like)
    cells = _COPIED_CELLS if region.is_converted else _SLAB_CELLS
    height = ops.slab(max(_FEWEST_ROWS, cells // n), m)
    across = region.steps(1, ops.slab(2 * _NARROWEST, n))
    for rows in region.steps(0, height, height):
        yield rows, [(slice(x.start, x.stop), region.read(rows, x)) for x in across]


def _times(vectors: Chunk, pieces: Sequence[tuple[slice, Chunk]]) -> Chunk:
    """Return, as rows, the slab's products with the ``vectors``."""
    first, *rest = (vectors[:, columns] @ piece.T for columns, piece in pieces)
    return sum(rest, first)


def _add_adjoint_product(
    total: Chunk, images: Chunk, pieces: Sequence[tuple[slice, Chunk]]
) -> None:
    """Add the conjugates of ``slabᴴ images``, as rows. That spares conjugating the slab."""
    images = images.conj() if images.dtype.kind == "c" else images
    for columns, piece in pieces:
        total[:, columns] += images @ piece


def _conjugate(x: Chunk) -> Chunk:
    return x.conj() if x.dtype.kind == "c" else x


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
def gram_share(block: Block, band: Region) -> Share:
    """Return ``bandᴴ band v`` for each vector."""
    total, peaks = namespace(block.rows).zeros_like(block.rows), []
    for _, pieces in _slabs(band):
        images, peak = _scaled(_times(block.rows, pieces), block.scale)
        _add_adjoint_product(total, images, pieces)
        peaks.append(peak)
    return Share(((0, _conjugate(total)),), _highest(peaks))


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def add_images(block: Block, so_far: Chunk | None, tile: Region, start: int) -> Chunk:
    """Return ``so_far + tile v``, in columns, for a tile that begins at column ``start``."""
    vectors = block.rows[:, start : start + tile.shape[1]]
    found = namespace(vectors).empty((tile.shape[0], len(vectors)), vectors.dtype, order="F")
    for rows, pieces in _slabs(tile):
        found[rows.start : rows.stop] = _times(vectors, pieces).T
    if so_far is not None:
        found += so_far
    return found


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def adjoint_share(block: Block, images: Chunk, tile: Region, start: int) -> Share:
    """Return ``tileᴴ images``."""
    images, peak = _scaled(images.T, block.scale)
    total = namespace(images).zeros((len(images), tile.shape[1]), images.dtype)
    for rows, pieces in _slabs(tile):
        _add_adjoint_product(total, images[:, rows.start : rows.stop], pieces)
    return Share(((start, _conjugate(total)),), peak)


def _hermitian_parts(vectors: Chunk, tile: Region, top: int, left: int) -> list[tuple[int, Chunk]]:
    """Multiply by what a tile holds of the lower triangle, and by the mirror image of that."""
    xp, ops, (m, n) = namespace(vectors), backend(vectors), tile.shape
    down, across = (xp.zeros((len(vectors), length), vectors.dtype) for length in tile.shape)
    height = ops.slab(max(_FEWEST_ROWS, _SLAB_CELLS // n), m)
    steps = tile.steps(1, ops.slab(2 * _NARROWEST, n))

    def multiply(rows: range, columns: range, piece: Chunk) -> None:
        here, there = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
        down[:, here] += vectors[:, left:][:, there] @ piece.T
        across[:, there] += _conjugate(vectors[:, top:][:, here]) @ piece

    for rows in tile.steps(0, height, min(height, ops.slab(4 * _FEWEST_ROWS, m))):
        # Left of this column the slab is all below the diagonal, and it meets that in a square.
        edge = top + rows.start - left
        for step in steps:
            if columns := range(step.start, min(step.stop, edge)):
                multiply(rows, columns, tile.read(rows, columns))
        if columns := range(max(0, edge), min(n, edge + len(rows))):
            piece, diagonal = tile.read(rows, columns), edge - columns.start
            multiply(rows, columns, xp.tril(piece, diagonal - 1))
            entries, first = piece.diagonal(diagonal).real, rows.start - diagonal
            on = slice(first, first + len(entries))
            down[:, on] += vectors[:, top:][:, on] * entries
    return [(top, down), (left, _conjugate(across))]


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def hermitian_share(block: Block, corners: Sequence[tuple[int, int]], *tiles: Region) -> Share:
    """Return these tiles' part of ``A v``, where ``A`` is given by its lower triangle."""
    each = zip(tiles, corners, strict=True)
    return merge_shares(*(Share(tuple(_hermitian_parts(block.rows, x, *at))) for x, at in each))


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
