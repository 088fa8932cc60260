"""Joining an array's last axes into one, and splitting it again, in chunks of bounded size."""

import math
from itertools import product

import numpy as np

from daskheat.backends.chunks import Chunk
from daskheat.core.adapter import Array, block_of, meta_like
from daskheat.core.graph import Graph, budget_of
from daskheat.core.rechunk import rechunk_exactly
from daskheat.indexing.cuts import Chunks, Sizes, subdivide
from daskheat.linalg._matrix.plan import cut_to_fit


def _reshape(chunk: Chunk, shape: tuple[int, ...]) -> Chunk:
    return chunk.reshape(shape)


def _reshape_blocks(x: Array, chunks: Chunks, label: str) -> Array:
    """Give the blocks of ``x``, in order, the shapes in ``chunks``."""
    graph = Graph([x], label, chunks)
    for old, new in zip(np.ndindex(x.numblocks), np.ndindex(*map(len, chunks)), strict=True):
        shape = tuple(sizes[i] for sizes, i in zip(chunks, new, strict=True))
        graph.add(label, new, _reshape, block_of(x, *old), shape)
    return graph.array(label, chunks, meta_like(x))


def _runs(chunks: Chunks, room: int, is_empty: bool) -> tuple[Chunks, Sizes]:
    """Return blocks of up to ``room`` cells that are runs of the joined axes, and their lengths."""
    # A block is such a run if only ones precede its cut axis, and whole axes follow it.
    runs: list[Sizes] = []
    for axis, sizes in reversed(list(enumerate(chunks))):
        if is_empty or (axis and sum(sizes) <= room):
            sizes = (sum(sizes),)
        elif max(sizes) > room:
            sizes = subdivide(sizes, max(1, room))
        runs.insert(0, sizes)
        room = room // max(1, sizes[0]) if len(sizes) == 1 else 1
    return tuple(runs), tuple(map(math.prod, product(*runs)))


class Stacking:
    """The last ``count`` axes of ``x`` as one, in C order. No chunk is empty unless its axis is.

    Attributes
    ----------
    stacked
        ``x`` with those axes joined.
    """

    def __init__(self, x: Array, count: int) -> None:
        chunks = [tuple(filter(None, sizes)) or (0,) for sizes in x.chunks]
        outer, self._own = chunks[: x.ndim - count], tuple(chunks[x.ndim - count :])
        self._budget, self._is_empty = budget_of(x.dtype, x), not x.size
        self._room = self._budget.cells // max(1, math.prod(map(max, outer)))
        runs, joined = _runs(self._own, self._room, self._is_empty)
        x = rechunk_exactly(x, (*outer, *runs), "tasks")
        self.stacked = x if count == 1 else _reshape_blocks(x, (*outer, joined), "stack")

    def unstack(self, y: Array) -> Array:
        """Split the last axis of ``y`` into the original axes, in their chunks where those fit."""
        outer, budget = y.chunks[:-1], self._budget.of(y.dtype.itemsize)
        depth, held = max(1, int(math.prod(map(max, outer)))), int(math.prod(y.chunksize))
        if len(self._own) != 1:
            room = min(self._room, max(budget.cells, held) // depth)
            runs, joined = _runs(self._own, room, self._is_empty)
            y = rechunk_exactly(y, (*outer, joined), "tasks")
            y = _reshape_blocks(y, (*outer, *runs), "unstack")
        return rechunk_exactly(y, (*outer, *cut_to_fit(self._own, depth, budget, held)), "tasks")
