"""The products ``A x`` and ``|A| |x|``, a tile of A in each task."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, on_host
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.tiles import TileSpec, read_tile

#: Absolute values are taken of about this many elements at a time, which stay in the cache.
SLAB_ELEMENTS = 2**16
# Chunks of fewer elements are joined first, which costs less than a loop over them.
_LOOPED_ELEMENTS = 2**14
# For up to this many columns, one compiled pass beats BLAS, which needs a copy of |A|.
_FEW_COLUMNS = 4
# From this side on, that gain is worth the time that numba takes to load.
_COMPILED_SIDE = 3072
# That pass needs no cache, and takes this many rows in a call.
_COMPILED_ROWS = 1024


class Products(NamedTuple):
    """``A x`` and ``|A| |x|``, or some tiles' share of them."""

    signed: Chunk
    absolute: Chunk

    @classmethod
    def total(cls, shares: Sequence["Products"]) -> "Products":
        """Add up the shares."""
        return cls(*(sum(rest, first) for first, *rest in zip(*shares, strict=True)))


class Tile(NamedTuple):
    """Where a tile lies in the matrix, and how to read it from its chunks."""

    rows: slice
    columns: slice
    spec: TileSpec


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


def _slabs(
    spec: TileSpec, chunks: Sequence[Chunk], height: int
) -> Iterator[tuple[slice, slice, Chunk]]:
    """Yield a tile in parts of at least ``height`` rows, each with its rows and columns."""
    (m, n), dtype, placements = spec
    if backend(chunks[0]).QUEUES_WORK or m * n < _LOOPED_ELEMENTS * len(chunks):
        chunks, placements = [read_tile(spec, *chunks)], [((), (slice(0, m), slice(0, n)))]
    for (source, (rows, columns)), chunk in zip(placements, chunks, strict=True):
        piece = chunk[source]
        step = backend(piece).slab(max(height, SLAB_ELEMENTS // piece.shape[1]), m)
        for start in range(0, len(piece), step):
            slab, top = piece[start : start + step], rows.start + start
            yield slice(top, top + len(slab)), columns, slab.astype(dtype, copy=False)


@one_blas_thread()
def add_products(x: Chunk, so_far: Products | None, tile: Tile, *chunks: Chunk) -> Products:
    """Return ``so_far`` plus the tile's share of the products with ``x``."""
    xp = namespace(x)
    if so_far is None:
        found = Products(xp.zeros(x.shape, x.dtype), xp.zeros(x.shape, x.real.dtype))
    else:
        found = Products(*(part.copy() for part in so_far))
    signed, absolute, x = found.signed[tile.rows], found.absolute[tile.rows], x[tile.columns]
    sizes, scratch = abs(x), Scratch()
    is_thin = x.shape[1] <= _FEW_COLUMNS and len(found.signed) >= _COMPILED_SIDE
    compiles = is_thin and on_host(x) and x.dtype.kind == "f"
    for rows, columns, slab in _slabs(
        tile.spec, chunks, _COMPILED_ROWS if compiles else 2 * x.shape[1]
    ):
        if compiles and slab.flags.c_contiguous and slab.flags.aligned:
            from daskheat.linalg._lu.kernels.compiled import add_both_products

            add_both_products(slab, x[columns], signed[rows], absolute[rows])
            continue
        signed[rows] += slab @ x[columns]
        absolute[rows] += xp.abs(slab, out=scratch.like(slab)) @ sizes[columns]
    return found
