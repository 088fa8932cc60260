"""Reading parts of a matrix out of the chunks that hold it, without joining them all."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from daskheat.backends.chunks import Chunk, adjoint, namespace, require_dense_chunk
from daskheat.indexing.cuts import Sizes, edges, merge, spans, subdivide
from daskheat.indexing.pieces import Index, boxes, cover
from daskheat.linalg._matrix.kernels.tiles import TileSpec, is_usable, read_tile


class Region:
    """A rectangle of a matrix, as a grid of pieces that are not empty, read in ``dtype``.

    An ``offset``, a row or a column, is subtracted from each part as it is read.
    """

    def __init__(self, dtype: np.dtype, grid: Sequence[Sequence[Chunk]], offset: Chunk = None):
        self.dtype, self._grid, self._offset = dtype, grid, offset
        #: Any one piece, which tells the array library.
        self.like = grid[0][0]
        self._sizes = tuple(len(row[0]) for row in grid), tuple(x.shape[1] for x in grid[0])
        self._bounds = list(map(edges, self._sizes))
        self.shape = self._bounds[0][-1], self._bounds[1][-1]

    @classmethod
    def of(cls, dtype: np.dtype, across: int, sources: Sequence[Index], *chunks: Chunk) -> Self:
        """Cut the pieces out of chunks that come row by row, with ``across`` in a row."""
        for chunk in chunks:
            require_dense_chunk(chunk)
        pieces = [chunk[source] for source, chunk in zip(sources, chunks, strict=True)]
        return cls(dtype, [pieces[i : i + across] for i in range(0, len(pieces), across)])

    def transposed(self) -> "Region":
        """Return the transpose, without conjugation."""
        grid = [[x.T for x in line] for line in zip(*self._grid, strict=True)]
        return Region(self.dtype, grid, None if self._offset is None else self._offset.T)

    def less(self, row: Chunk) -> "Region":
        """Return the region with ``row`` subtracted from each of its rows, without a copy."""
        return Region(self.dtype, self._grid, row[None])

    def astype(self, dtype: np.dtype) -> "Region":
        """Return the same region, to be read in another dtype."""
        return Region(dtype, self._grid, self._offset)

    def as_stored(self) -> "Region":
        """Return the same region, to be read in the widest dtype among its pieces."""
        return self.astype(np.result_type(*{x.dtype for row in self._grid for x in row}))

    @property
    def is_converted(self) -> bool:
        """Whether every read copies, to take the offset off, to cast, or to align."""
        return self._offset is not None or not is_usable(self.like, self.dtype)

    def steps(self, axis: int, joined: int, longest: int | None = None) -> list[range]:
        """Cut an axis at the pieces' edges, joining short ones up to ``joined``."""
        sizes: Sizes = merge(self._sizes[axis], joined)
        return spans(subdivide(sizes, longest) if longest else sizes)

    def is_cut(self, axis: int) -> bool:
        """Tell whether a read of all of ``axis`` must copy."""
        return len(self._sizes[axis]) > 1

    def read(self, rows: range | None = None, columns: range | None = None) -> Chunk:
        """Return a part, by default all, for reading only: a view if one piece holds it."""
        runs = [
            range(n) if x is None else x for x, n in zip((rows, columns), self.shape, strict=True)
        ]
        shape = len(runs[0]), len(runs[1])
        if 0 in shape:
            return namespace(self.like).empty(shape, self.dtype)
        found = list(
            boxes([cover(b, x.start, x.stop) for b, x in zip(self._bounds, runs, strict=True)])
        )
        spec = TileSpec(shape, self.dtype, [(source, target) for _, source, target in found])
        tile = read_tile(spec, *(self._grid[i][j] for (i, j), _, _ in found))
        if self._offset is None:
            return tile
        offsets = namespace(tile).broadcast_to(self._offset, self.shape)
        # The offset may have a higher precision, so only the difference is rounded.
        own = offsets[tuple(slice(x.start, x.stop) for x in runs)]
        return namespace(tile).subtract(tile, own, out=namespace(tile).empty_like(tile))


def mirrored(stack: Chunk) -> Chunk:
    """Return the Hermitian matrices that have these lower triangles."""
    xp, side = namespace(stack), stack.shape[-1]
    full = xp.where(xp.tri(side, dtype=bool), stack, adjoint(stack))
    if stack.dtype.kind == "c":
        full = xp.where(xp.eye(side, dtype=bool), full.real, full)
    return full
