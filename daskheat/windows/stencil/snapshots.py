"""Handing on each snapshot before the next steps are taken.

Left alone, Dask takes the longest chain first: all the steps, and only then the tasks that write
or reduce the snapshots, which are meanwhile all in memory. Two things prevent that.

- The next steps wait at a barrier until each block of the snapshot is made.
- `dask.order` leaves its chain for a side path that ends in a task whose other inputs are ready,
  and then goes on for as long as each task has one reader. So a snapshot's block is such a task,
  and nothing here reads it.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from daskheat.backends.chunks import Chunk
from daskheat.core.adapter import TaskRef
from daskheat.core.graph import Graph
from daskheat.core.tasks import after, nothing
from daskheat.indexing.cuts import Chunks, Sizes, edges

Blocks = Mapping[tuple[int, ...], TaskRef]


class Snapshots:
    """The barriers of ``count`` snapshots of a stencil whose steps run on blocks of ``chunks``.

    Blocks exchange ghost cells only along the ``touching`` axes. Each frame of such blocks has
    its own barriers, so that it can take all its steps before the next frame is loaded.
    """

    def __init__(self, graph: Graph, chunks: Chunks, touching: Collection[int], count: int) -> None:
        self._graph, self._chunks = graph, chunks
        self._apart = [axis for axis in range(len(chunks)) if axis not in touching]
        # A sum over frames would keep one partial sum for each snapshot. Where those would
        # outweigh the array, all frames go from snapshot to snapshot together.
        if count > math.prod(sum(chunks[axis]) for axis in self._apart):
            self._apart = []
        for frame in np.ndindex(*(len(chunks[axis]) for axis in self._apart)):
            self._add_start(frame)

    def _add_start(self, frame: Sequence[int]) -> None:
        """Add the barrier of the first steps: a small tree of tasks that do nothing.

        `dask.order` looks at side paths only once it has had to turn back at a fork.
        """
        add, forks = self._graph.add, []
        for i in (0, 1):
            tips = [add("stencil-start", (*frame, i, j), nothing) for j in (0, 1)]
            forks.append(add("stencil-start", (*frame, i), nothing, *tips))
        add("stencil-barrier", (-1, *frame), nothing, *forks)

    def barrier(self, number: int, block: Sequence[int]) -> TaskRef:
        """Return what a block's steps wait for after snapshot ``number``, or -1 at the start."""
        return self._graph.ref("stencil-barrier", number, *(block[axis] for axis in self._apart))

    def add(self, number: int, arrays: Mapping[str, tuple[Chunks, Blocks]]) -> None:
        """Make a snapshot under each label, of the blocks of an array in some chunks."""
        graph, made = self._graph, defaultdict(list)
        for i, (label, (chunks, blocks)) in enumerate(arrays.items()):
            rows = {axis: _holders(self._chunks[axis], chunks[axis]) for axis in self._apart}
            for index, block in blocks.items():
                frame = tuple(row[index[axis]] for axis, row in rows.items())
                lifted = graph.add("stencil-snapshot", (number, i, *index), _with_step_axis, block)
                start = graph.ref("stencil-barrier", -1, *frame)
                graph.add(label, (number, *index), after, start, lifted)
                # The barrier itself would fetch all blocks to one worker.
                made[frame].append(graph.add("stencil-made", (number, i, *index), nothing, block))
        for frame, done in made.items():
            start, place = graph.ref("stencil-barrier", -1, *frame), (number, *frame)
            # With one reader each, these would be side paths too, and might be taken first.
            twins = [
                graph.add("stencil-barrier", (*place, i), nothing, start, *done) for i in (0, 1)
            ]
            graph.add("stencil-barrier", place, nothing, *twins)


def _holders(blocks: Sizes, chunks: Sizes) -> list[int]:
    """Return the number of the block in which each chunk starts."""
    starts = edges(blocks)[:-1]
    return [bisect_right(starts, start) - 1 for start in edges(chunks)[:-1]]


def _with_step_axis(block: Chunk) -> Chunk:
    return block[None]
