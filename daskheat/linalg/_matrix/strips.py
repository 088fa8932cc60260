"""Keeping track, while a graph is built, of which task holds which part of a matrix."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk
from daskheat.core.adapter import Array, TaskRef, block_of, chunk_size_limit, inline
from daskheat.core.graph import Graph, Read
from daskheat.indexing.cuts import Chunks, Sizes, edges, spans
from daskheat.indexing.pieces import Piece, boxes, cover
from daskheat.linalg._matrix.kernels.regions import Region
from daskheat.linalg._matrix.kernels.tiles import TileSpec, build_tile, zeros

# A block of a result that spans at most this many strips fetches their tiles whole, to save a copy.
_FEW_STRIPS = 4
# A tile fetches its sources whole if they have at most this many times its own bytes.
_MOST_FETCHED = 1.5


class _Source(NamedTuple):
    """A result of ``size`` elements that holds the strip's ``columns`` from ``offset`` on."""

    ref: TaskRef
    offset: int
    columns: slice
    size: int


class _Band(NamedTuple):
    """Rows of the strip that lie from ``offset`` on in ``sources``; zeros if there are none."""

    offset: int
    sources: Sequence[_Source]


class Strip:
    """Some columns of a matrix that tasks rewrite, a few rows at a time.

    A task builds its tile straight from the results that hold the rows. That one copy,
    which it needs anyway to leave its inputs unchanged, also retiles and casts.
    """

    def __init__(self, graph: Graph, label: str, height: int, columns: range, dtype: np.dtype):
        self.columns = columns
        self.cut_label = f"{label}-cut"
        self._graph, self._dtype = graph, dtype
        self._bounds = [0, height]
        self._bands = [_Band(0, ())]

    @classmethod
    def of(
        cls, graph: Graph, label: str, arrays: Sequence[Array], sizes: Sizes, dtype: np.dtype
    ) -> list["Strip"]:
        """Cut matrices with equal row chunks, side by side, into strips of ``sizes`` columns."""
        heights = arrays[0].chunks[0]
        blocks = [(x, j, width) for x in arrays for j, width in enumerate(x.chunks[1])]
        bounds = edges(width for _, _, width in blocks)
        strips = []
        for columns in spans(sizes):
            pieces = [(*blocks[j], s, t) for j, s, t in cover(bounds, columns.start, columns.stop)]
            strip = cls(graph, label, sum(heights), columns, dtype)
            strip._bounds = list(edges(filter(None, heights)))
            strip._bands = [
                _Band(
                    0, [_Source(block_of(x, i, j), s.start, t, h * w) for x, j, w, s, t in pieces]
                )
                for i, h in enumerate(heights)
                if h
            ]
            strips.append(strip)
        return strips

    def pieces(self, rows: Sequence[range], part: range, offset: int = 0) -> Iterator[Read]:
        """Yield what to read for these rows, stacked, and a ``part`` of the strip's columns.

        The targets' columns start at ``offset``.
        """
        height, moved = 0, offset - part.start
        for run in rows:
            for band, inside, target in cover(self._bounds, run.start, run.stop, height):
                top, sources = self._bands[band]
                taken = slice(top + inside.start, top + inside.stop)
                for found in sources:
                    start = max(found.columns.start, part.start)
                    stop = min(found.columns.stop, part.stop)
                    if start < stop:
                        shift = found.offset - found.columns.start
                        yield (
                            found.ref,
                            (taken, slice(start + shift, stop + shift)),
                            (target, slice(start + moved, stop + moved)),
                            found.size,
                        )
            height += len(run)

    def read(self, rows: Sequence[range], *, cut: bool = True) -> tuple[Any, ...]:
        """Return the arguments of `build_tile` for these rows, stacked: a spec, then results.

        Unless told not to ``cut``, it adds the tasks of `Graph.read`.
        """
        pieces = list(self.pieces(rows, range(len(self.columns))))
        shape = sum(map(len, rows)), len(self.columns)
        cut = cut and sum(piece[3] for piece in pieces) > _MOST_FETCHED * shape[0] * shape[1]
        placements, refs = self._graph.read(
            self.cut_label if cut else None, pieces, self._dtype.itemsize
        )
        return TileSpec(shape, self._dtype, placements), *refs

    def write(self, rows: Sequence[range], ref: TaskRef | None) -> None:
        """Record that the result ``ref`` is these rows, stacked; ``None`` makes them zero."""
        size = sum(map(len, rows)) * len(self.columns)
        sources = [_Source(ref, 0, slice(0, len(self.columns)), size)] if ref else []
        offset = 0
        for run in filter(None, rows):
            self._cut(run.start)
            self._cut(run.stop)
            first, last = bisect_left(self._bounds, run.start), bisect_left(self._bounds, run.stop)
            self._bands[first:last] = [_Band(offset, sources)]
            del self._bounds[first + 1 : last]
            offset += len(run)

    def _cut(self, row: int) -> None:
        """Make a band start at ``row``."""
        band = bisect_right(self._bounds, row) - 1
        if skipped := row - self._bounds[band]:
            offset, sources = self._bands[band]
            self._bounds.insert(band + 1, row)
            self._bands.insert(band + 1, _Band(offset + skipped, sources))

    def extend(self, height: int) -> None:
        """Add rows of zeros up to ``height``."""
        if height > self._bounds[-1]:
            self._bounds.append(height)
            self._bands.append(_Band(0, ()))


def add_blocks(
    graph: Graph,
    label: str,
    strips: Sequence[Strip],
    chunks: Chunks,
    meta: Chunk,
    build: Callable[..., Chunk] = build_tile,
) -> None:
    """Add the blocks, in ``chunks``, of the matrix that ``strips`` now hold."""
    bounds = edges(len(strip.columns) for strip in strips)
    itemsize, limit = meta.dtype.itemsize, chunk_size_limit()
    for j, columns in enumerate(spans(chunks[1])):
        parts = cover(bounds, columns.start, columns.stop)
        for i, rows in enumerate(spans(chunks[0])):
            shape = len(rows), len(columns)
            pieces = [
                piece
                for number, inside, target in parts
                for piece in strips[number].pieces(
                    [rows], range(inside.start, inside.stop), target.start
                )
            ]
            if not pieces:
                graph.add(label, (i, j), zeros, meta, shape)
                continue
            refs, sources, targets, sizes = zip(*pieces, strict=True)
            whole = targets == ((slice(0, shape[0]), slice(0, shape[1])),)
            if refs[0] in graph and sizes[0] == math.prod(shape) and whole:
                graph.alias(label, (i, j), refs[0])
                continue
            reads: tuple[Any, ...] = list(zip(sources, targets, strict=True)), refs
            # A wide block has pieces in many tall tiles, which together may be the whole matrix.
            few = 1 if graph.is_shared else _FEW_STRIPS
            if graph.is_spread or len(parts) > few or sum(sizes) * itemsize > limit:
                reads = graph.read(strips[0].cut_label, pieces, itemsize)
            graph.add_cut(label, (i, j), build, TileSpec(shape, meta.dtype, reads[0]), *reads[1])


def emit_matrix(
    graph: Graph,
    label: str,
    strips: Sequence[Strip],
    chunks: Chunks,
    meta: Chunk,
    build: Callable[..., Chunk] = build_tile,
) -> Array:
    """Return the matrix that ``strips`` now hold, in ``chunks``."""
    add_blocks(graph, label, strips, chunks, meta, build)
    return graph.array(label, chunks, meta)


class Regions:
    """Reads the matrix ``x`` in ``dtype``. For ``label``, see `Graph.read`."""

    def __init__(self, graph: Graph, x: Array, dtype: np.dtype, label: str | None = None) -> None:
        self._graph, self._x, self._dtype, self._label = graph, x, dtype, label
        self._bounds = [edges(sizes) for sizes in x.chunks]

    def read(self, rows: range | int, columns: range) -> Any:
        """Return the argument for a task. Rows of unknown count go by their chunk's number."""
        x, across = self._x, cover(self._bounds[1], columns.start, columns.stop)
        if isinstance(rows, range):
            down = cover(self._bounds[0], rows.start, rows.stop)
        else:
            down = [Piece(rows, slice(None), slice(None))]
        reads = []
        for (i, j), source, target in boxes([down, across]):
            height = 1 if math.isnan(x.chunks[0][i]) else x.chunks[0][i]
            reads.append((block_of(x, i, j), source, target, height * x.chunks[1][j]))
        placements, refs = self._graph.read(self._label, reads, x.dtype.itemsize)
        return inline(Region.of, self._dtype, len(across), [x for x, _ in placements], *refs)
