"""A task's tile of a matrix, as something to multiply by. Vectors are rows here."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, conjugate, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.sparse.products import Grid, shape_of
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


class Tile(ABC):
    """A rectangle T of a matrix. Its products have the precision of the vectors."""

    shape: tuple[int, int]

    @abstractmethod
    def times(self, vectors: Chunk) -> Chunk:
        """Return ``T v`` for each vector, in a new array."""

    @abstractmethod
    def adjoint_times(self, vectors: Chunk) -> Chunk:
        """Return ``Tᴴ v`` for each vector, in a new array."""

    def slabs(self) -> Iterator[tuple[slice, "Tile"]]:
        """Yield runs of rows that are worth multiplying both ways before the next are read."""
        yield slice(0, self.shape[0]), self

    def hermitian_products(self, vectors: Chunk, top: int, left: int) -> tuple[Chunk, Chunk]:
        """Return what T adds to its rows and to its columns of ``(H + Hᴴ) v``, as a tile of H."""
        m, n = self.shape
        return self.times(vectors[:, left:][:, :n]), self.adjoint_times(vectors[:, top:][:, :m])


class _Slab(Tile):
    """Dense pieces that lie side by side."""

    def __init__(self, region: Region, rows: range, across: list[range]) -> None:
        self.shape = len(rows), region.shape[1]
        self._pieces = [(slice(x.start, x.stop), region.read(rows, x)) for x in across]

    def times(self, vectors: Chunk) -> Chunk:
        first, *rest = (vectors[:, columns] @ piece.T for columns, piece in self._pieces)
        return sum(rest, first)

    def adjoint_times(self, vectors: Chunk) -> Chunk:
        # Conjugating the vectors twice spares conjugating the slab.
        parts = [conjugate(vectors) @ piece for _, piece in self._pieces]
        return conjugate(namespace(vectors).concatenate(parts, axis=1) if parts[1:] else parts[0])


class Dense(Tile):
    """A region of dense chunks, which must be read in the precision of the vectors."""

    def __init__(self, region: Region) -> None:
        self._region, self.shape = region, region.shape
        self._ops = backend(region.like)
        self._across = region.steps(1, self._ops.slab(2 * _NARROWEST, self.shape[1]))

    def _height(self, cells: int) -> int:
        return self._ops.slab(max(_FEWEST_ROWS, cells // self.shape[1]), self.shape[0])

    def slabs(self) -> Iterator[tuple[slice, Tile]]:
        height = self._height(_COPIED_CELLS if self._region.is_converted else _SLAB_CELLS)
        for rows in self._region.steps(0, height, height):
            yield slice(rows.start, rows.stop), _Slab(self._region, rows, self._across)

    def times(self, vectors: Chunk) -> Chunk:
        found = namespace(vectors).empty((len(vectors), self.shape[0]), vectors.dtype)
        for rows, slab in self.slabs():
            found[:, rows] = slab.times(vectors)
        return found

    def adjoint_times(self, vectors: Chunk) -> Chunk:
        total = namespace(vectors).zeros((len(vectors), self.shape[1]), vectors.dtype)
        for rows, slab in self.slabs():
            total += slab.adjoint_times(vectors[:, rows])
        return total

    def hermitian_products(self, vectors: Chunk, top: int, left: int) -> tuple[Chunk, Chunk]:
        """Take H to be the lower triangle with half the diagonal, without making a copy of it."""
        xp, tile, (m, n) = namespace(vectors), self._region, self.shape
        down, across = (xp.zeros((len(vectors), length), vectors.dtype) for length in self.shape)
        height = self._height(_SLAB_CELLS)

        def multiply(rows: range, columns: range, piece: Chunk) -> None:
            here, there = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
            down[:, here] += vectors[:, left:][:, there] @ piece.T
            across[:, there] += conjugate(vectors[:, top:][:, here]) @ piece

        for rows in tile.steps(0, height, min(height, self._ops.slab(4 * _FEWEST_ROWS, m))):
            # Left of this column the slab is all below the diagonal, and it meets that in a square.
            edge = top + rows.start - left
            for step in self._across:
                if columns := range(step.start, min(step.stop, edge)):
                    multiply(rows, columns, tile.read(rows, columns))
            if columns := range(max(0, edge), min(n, edge + len(rows))):
                piece, diagonal = tile.read(rows, columns), edge - columns.start
                multiply(rows, columns, xp.tril(piece, diagonal - 1))
                entries, first = piece.diagonal(diagonal).real, rows.start - diagonal
                on = slice(first, first + len(entries))
                down[:, on] += vectors[:, top:][:, on] * entries
        return down, conjugate(across)


class Sparse(Tile):
    """A grid of `Csr` pieces."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self.shape = grid, shape_of(grid)

    def times(self, vectors: Chunk) -> Chunk:
        return backend(vectors).sparse_product(self._grid, vectors.T, False).T

    def adjoint_times(self, vectors: Chunk) -> Chunk:
        return conjugate(backend(vectors).sparse_product(self._grid, conjugate(vectors).T, True).T)


class Centred(Tile):
    """``T - u vᵀ`` for a real tile, where one of the two vectors is a mean and the other all ones.

    The products cancel if the mean is far above the spread of its entries.
    """

    def __init__(self, tile: Tile, u: Chunk, v: Chunk) -> None:
        self._tile, self._u, self._v, self.shape = tile, u, v, tile.shape

    def times(self, vectors: Chunk) -> Chunk:
        return _less_outer(self._tile.times(vectors), vectors, self._v, self._u)

    def adjoint_times(self, vectors: Chunk) -> Chunk:
        return _less_outer(self._tile.adjoint_times(vectors), vectors, self._u, self._v)


def _less_outer(product: Chunk, vectors: Chunk, inner: Chunk, outer: Chunk) -> Chunk:
    inner, outer = inner.astype(vectors.dtype), outer.astype(vectors.dtype)
    product = namespace(product).asfortranarray(product)
    backend(product).subtract_product(product, (vectors @ inner)[:, None], outer[None])
    return product


class Scaled(Tile):
    """A tile with a real factor for each of its rows, if ``axis`` is 0, or else of its columns."""

    def __init__(self, tile: Tile, factors: Chunk, axis: int) -> None:
        self._tile, self._factors, self._axis, self.shape = tile, factors, axis, tile.shape

    def _along(self, axis: int, vectors: Chunk) -> Chunk:
        return vectors * self._factors.astype(vectors.dtype) if axis == self._axis else vectors

    def times(self, vectors: Chunk) -> Chunk:
        return self._along(0, self._tile.times(self._along(1, vectors)))

    def adjoint_times(self, vectors: Chunk) -> Chunk:
        return self._along(1, self._tile.adjoint_times(self._along(0, vectors)))

    def slabs(self) -> Iterator[tuple[slice, Tile]]:
        for rows, slab in self._tile.slabs():
            yield rows, Scaled(slab, self._factors[slice(None) if self._axis else rows], self._axis)


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def add_images(so_far: Chunk | None, tile: Tile, vectors: Chunk, start: int) -> Chunk:
    """Return ``so_far + tile v`` for each vector, for a tile that begins at column ``start``."""
    found = tile.times(vectors[:, start : start + tile.shape[1]])
    if so_far is not None:
        found += so_far
    return found


def tile_of(
    stored: Region | Grid,
    vectors: Chunk,
    transposed: bool,
    columns: range,
    mean: Chunk | None,
    factors: Chunk | None,
) -> Tile:
    """Return a tile of ``(a - mean) * factors`` or its transpose, given these ``columns`` of ``a``.

    A dense region is as in ``a``, but a sparse grid is transposed already.
    """
    own = slice(columns.start, columns.stop)
    tile: Tile
    if isinstance(stored, Region):
        region = stored.astype(vectors.dtype)
        region = region if mean is None else region.less(mean[own])
        tile = Dense(region.transposed() if transposed else region)
    else:
        tile = Sparse(stored)
        if mean is not None:
            pair = namespace(mean).ones(tile.shape[transposed]), mean[own]
            tile = Centred(tile, *(pair[::-1] if transposed else pair))
    return tile if factors is None else Scaled(tile, factors[own], 0 if transposed else 1)
