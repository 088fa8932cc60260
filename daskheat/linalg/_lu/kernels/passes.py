"""Passes over a square matrix, a tile in each task: its sizes, its products, its balanced copy."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, require_dense_chunk
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._lu.kernels.backward_error import Products
from daskheat.linalg._lu.kernels.balancing import Nonzeros, tile_entries
from daskheat.linalg._lu.kernels.equilibration import Magnitudes, Scaling
from daskheat.linalg._matrix.kernels.tiles import TileSpec, build_tile, read_tile

#: Absolute values are taken of about this many elements at a time, which stay in the cache.
SLAB_ELEMENTS = 2**16
# Chunks of fewer elements are joined first, which costs less than a loop over them.
_LOOPED_ELEMENTS = 2**14


class Scratch:
    """One real array for slab after slab. A worker process would get fresh pages for each."""

    def __init__(self) -> None:
        self._cells: Chunk = ()

    def like(self, slab: Chunk) -> Chunk:
        """Return an array of the slab's shape and order, valid until the next call."""
        if len(self._cells) < slab.size:
            self._cells = namespace(slab).empty(slab.size, slab.real.dtype)
        cells, by_rows = self._cells[: slab.size], slab.strides[0] > slab.strides[1]
        return cells.reshape(slab.shape) if by_rows else cells.reshape(slab.shape[::-1]).T


class Tile(NamedTuple):
    """Where a tile lies in the matrix, and how to read it from its chunks."""

    rows: slice
    columns: slice
    spec: TileSpec

    def slabs(
        self, chunks: Sequence[Chunk], height: int = 1
    ) -> Iterator[tuple[slice, slice, Chunk]]:
        """Yield the tile in parts of at least ``height`` rows, each with its rows and columns."""
        (m, n), dtype, placements = self.spec
        if backend(chunks[0]).QUEUES_WORK or m * n < _LOOPED_ELEMENTS * len(chunks):
            chunks = [read_tile(self.spec, *chunks)]
            placements = [((), (slice(0, m), slice(0, n)))]
        for (source, (rows, columns)), chunk in zip(placements, chunks, strict=True):
            require_dense_chunk(chunk)
            piece = chunk[source]
            down = backend(piece).slab(max(height, SLAB_ELEMENTS // piece.shape[1]), m)
            across = slice(columns.start, columns.stop)
            for start in range(0, len(piece), down):
                slab, top = piece[start : start + down], rows.start + start
                yield slice(top, top + len(slab)), across, slab.astype(dtype, copy=False)


def tile_magnitudes(tile: Tile, chunks: Sequence[Chunk]) -> Magnitudes:
    """Measure a tile's rows and columns."""
    xp, real, scratch = namespace(chunks[0]), np.finfo(tile.spec.dtype).dtype, Scratch()
    found = Magnitudes(*(xp.zeros(length, real) for length in tile.spec.shape))
    for *places, slab in tile.slabs(chunks):
        own = Magnitudes.of(slab, scratch.like(slab))
        for sizes, where, others in zip(found, places, own, strict=True):
            sizes[where] = xp.maximum(sizes[where], others)
    return found


@one_blas_thread()
def add_products(
    x: Chunk, so_far: Products | None, tile: Tile, chunks: Sequence[Chunk]
) -> Products:
    """Return ``so_far`` plus the tile's share of the products with ``x``."""
    xp = namespace(x)
    if so_far is None:
        found = Products(xp.zeros(x.shape, x.dtype), xp.zeros(x.shape, x.real.dtype))
    else:
        found = Products(*(part.copy() for part in so_far))
    signed, absolute, x = found.signed[tile.rows], found.absolute[tile.rows], x[tile.columns]
    sizes, scratch = abs(x), Scratch()
    for rows, columns, slab in tile.slabs(chunks, 2 * x.shape[1]):
        signed[rows] += slab @ x[columns]
        absolute[rows] += xp.abs(slab, out=scratch.like(slab)) @ sizes[columns]
    return found


def list_entries(_: object, most: int, tile: Tile, chunks: Sequence[Chunk]) -> Nonzeros:
    """Return what `balance` needs of a tile: about ``most`` entries at the most."""
    return tile_entries(read_tile(tile.spec, *chunks), tile.rows.start, tile.columns.start, most)


@np.errstate(all="ignore")
def balanced_tile(
    scaling: Scaling | None, meta: Chunk, tile: Tile, chunks: Sequence[Chunk]
) -> Chunk:
    """Return a scaled copy of a tile; an empty one if there is to be no second attempt."""
    if scaling is None:
        return meta.reshape(0, 0)
    return scaling.apply(build_tile(tile.spec, *chunks), tile.rows, tile.columns)
