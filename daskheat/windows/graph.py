"""Reading the pieces of an array that a block of windows needs, one frame after another."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from daskheat.backends.copies import Placements
from daskheat.core.adapter import Array, List, block_of, in_memory, inline, meta_like
from daskheat.core.graph import Graph, budget_of, cut_label
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, cut_evenly, edges, spans
from daskheat.indexing.pieces import Piece, boxes, cover
from daskheat.windows.kernels import join_block, nan_chunk
from daskheat.windows.plan.geometry import WindowRun, Windows

# Where the workers' memory is unknown, a frame of this many blocks of the budget is taken to fit.
_BLOCKS_A_FRAME = 32


class WindowSource:
    """The array that windows are read from, perhaps with so many cells of NaN around some axes.

    Attributes
    ----------
    chunks
        Its chunks, where one of unknown size counts as one long, and so is never cut.
    bounds
        Their `edges`, by axis.
    budget
        The size limit for a block, with unknown sizes counted in the same way.
    """

    def __init__(self, x: Array, padding: Mapping[int, tuple[int, int]] | None = None) -> None:
        self._x, self._firsts, self._is_persisted = x, [0] * x.ndim, in_memory(x)
        self._unknown = [axis for axis, length in enumerate(x.shape) if math.isnan(length)]
        self.chunks: Chunks = tuple(
            (1,) * len(sizes) if axis in self._unknown else tuple(map(int, sizes))
            for axis, sizes in enumerate(x.chunks)
        )
        if padding:
            padded = list(self.chunks)
            for axis, widths in padding.items():
                before, after = (cut_evenly(n, max(padded[axis])) for n in widths)
                padded[axis], self._firsts[axis] = before + padded[axis] + after, len(before)
            self.chunks = tuple(padded)
        self.bounds = [edges(sizes) for sizes in self.chunks]
        if self._unknown:
            # Bytes are unknown, so only the growth over an input chunk can be bounded.
            largest = math.prod(map(max, self.chunks)) * x.itemsize
            self.budget = Budget(2 * largest).of(x.itemsize)
        else:
            self.budget = budget_of(x.dtype, x)

    def plain_pieces(self, axis: int, sizes: Sequence[int]) -> list[list[Piece]]:
        """Return what each block reads along an axis without windows, cut into ``sizes``."""
        if axis in self._unknown:
            return [[Piece(chunk, slice(None), slice(None))] for chunk in range(len(sizes))]
        if tuple(sizes) == self.chunks[axis]:
            return [[Piece(i, slice(0, size), slice(0, size))] for i, size in enumerate(sizes)]
        nothing = [Piece(self.chunks[axis].index(min(self.chunks[axis])), slice(0, 0), slice(0, 0))]
        return [cover(self.bounds[axis], span.start, span.stop) or nothing for span in spans(sizes)]

    def blocks(
        self, chunks: Chunks, windows: Mapping[int, Windows], offsets: Sequence[range] = ()
    ) -> Iterator[tuple[tuple[int, ...], Sequence[list[Piece]], Sequence[Sequence[WindowRun]]]]:
        """Yield each block's index, the pieces that it reads by axis, and its windows' runs.

        ``chunks`` count windows along the axes that have some. ``offsets`` are the cells wanted
        from a window along each of those: by default all.
        """
        numbers = {a: spans(chunks[a]) for a in windows}
        runs = {a: list(map(along.runs, numbers[a])) for a, along in windows.items()}
        wanted = offsets or [range(along.size) for along in windows.values()]
        pieces = {a: self.plain_pieces(a, n) for a, n in enumerate(chunks) if a not in windows}
        for (a, along), cells in zip(windows.items(), wanted, strict=True):
            pieces[a] = [along.pieces(self.bounds[a], block, cells) for block in numbers[a]]
        for index in np.ndindex(*map(len, chunks)):
            block_runs = tuple(runs[a][index[a]] for a in windows)
            yield index, [pieces[a][i] for a, i in enumerate(index)], block_runs

    def restore_unknown(self, chunks: Chunks) -> list[Sequence[float]]:
        """Return a result's ``chunks`` with the unknown sizes marked as such again."""
        return [
            self._x.chunks[axis] if axis in self._unknown else sizes
            for axis, sizes in enumerate(chunks)
        ]

    def fetch(
        self, graph: Graph, label: str | None, pieces: Sequence[Sequence[Piece]]
    ) -> tuple[Placements, List]:
        """Return the arguments of `gather_extent` for the box of each axis's ``pieces``.

        Small pieces of large chunks are cut out by tasks called ``label``, if one is given.
        """
        reads = []
        # On threads a cut only lets a chunk be freed early, which a persisted one cannot be.
        label = cut_label(label) if label and self._is_persisted else label
        for index, source, target in boxes(pieces):
            shape = tuple(map(tuple.__getitem__, self.chunks, index))
            own = tuple(map(int.__sub__, index, self._firsts))
            nearest = tuple(
                min(max(i, 0), n - 1) for i, n in zip(own, self._x.numblocks, strict=True)
            )
            chunk: Any = block_of(self._x, *nearest)
            if own != nearest:
                sizes = tuple(None if a in self._unknown else n for a, n in enumerate(shape))
                like = chunk if self._unknown else meta_like(self._x)
                chunk, shape = inline(nan_chunk, like, sizes), (0,)
            reads.append((chunk, source, target, math.prod(shape)))
        placements, refs = graph.read(label, reads, self._x.itemsize)
        return tuple(placements), List(*refs)


def frames_of(grid: Sequence[int], axes: Collection[int]) -> list[list[tuple[int, ...]]]:
    """Group the blocks of a ``grid`` into frames, whose blocks differ only along ``axes``.

    >>> frames_of((2, 2), [1])
    [[(0, 0), (0, 1)], [(1, 0), (1, 1)]]
    """
    frames = defaultdict(list)
    for index in np.ndindex(*grid):
        frames[tuple(i for a, i in enumerate(index) if a not in axes)].append(index)
    return list(frames.values())


def stream_frames(
    graph: Graph,
    label: str,
    grid: Sequence[int],
    axes: Collection[int],
    inputs: Sequence[Array],
    lead: tuple[int, ...] = (),
) -> None:
    """Have Dask finish one frame of the tasks ``(label, *lead, *block)`` before it loads the next.

    Dask works towards one block of the final result at a time. If that is a sum over frames, it
    computes this block in every frame, and keeps the neighbours' chunks of them all. So each block
    is made to wait for the chunks of its whole frame, after which they can all be used and freed.

    That costs one small task a chunk. Blocks do not wait for a persisted input, which is in memory
    anyway. A slice of the result still loads only the chunks that it needs, unless Dask does not
    cull by layers: with ``optimize_graph=False``, after ``to_delayed``, or under query planning.
    """
    side = max((grid[a] for a in axes), default=1)
    count = math.prod(n for a, n in enumerate(grid) if a not in axes)
    # Without waiting, Dask keeps about two rows of chunks in each frame. With few and long
    # frames that is less than one whole frame.
    if not 1 < side < 2 * count:
        return
    budget = budget_of(inputs[0].dtype, *inputs)
    room = budget.room * budget.threads / 2
    # A frame that does not fit must be left to pass through memory row by row.
    if sum(x.nbytes for x in inputs) / count > (
        room if room < math.inf else _BLOCKS_A_FRAME * budget.nbytes
    ):
        return
    frames = frames_of(grid, axes)
    graph.start_together([graph.ref(label, *lead, *index) for index in frame] for frame in frames)


def regroup(x: Array, chunks: Chunks) -> Array:
    """Return ``x`` in ``chunks``, counted as by `WindowSource`.

    Dask's ``rechunk`` would add a task for each piece; this takes one for each block.
    """
    source = WindowSource(x)
    if chunks == source.chunks:
        return x
    graph = Graph([x], "window-join", chunks)
    for index, pieces, _ in source.blocks(chunks, {}):
        label = "window-piece" if max(map(len, pieces), default=1) > 1 else None
        graph.add_cut("window-join", index, join_block, *source.fetch(graph, label, pieces))
    # Along an axis where blocks are only joined or only cut, none reads a neighbour's chunk.
    cuts = zip(map(set, source.bounds), (set(edges(sizes)) for sizes in chunks), strict=True)
    shifted = [a for a, (old, new) in enumerate(cuts) if old - new and new - old]
    stream_frames(graph, "window-join", list(map(len, chunks)), shifted, [x])
    return graph.array("window-join", source.restore_unknown(chunks), meta_like(x))
