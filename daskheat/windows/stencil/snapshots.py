"""Handing on each snapshot before the next steps are taken.

Left alone, Dask takes the longest chain first: all the steps, and only then the tasks that write
or reduce the snapshots, which are meanwhile all in memory. Two things prevent that.

- The next steps wait at a gate until each block of the snapshot is made.
- `dask.order` leaves its chain for a side path that ends in a task whose other inputs are ready,
  and then goes on for as long as each task has one reader. So a snapshot's block is such a task,
  and nothing here reads it.
"""

from collections.abc import Mapping

import numpy as np

from daskheat.backends.chunks import Chunk
from daskheat.backends.copies import empty_tile
from daskheat.core.adapter import Array, TaskRef, meta_like
from daskheat.core.graph import Graph, after, nothing


def add_start(graph: Graph) -> TaskRef:
    """Add the gate of the first steps: a small tree of tasks that do nothing.

    `dask.order` looks at side paths only once it has had to turn back at a fork.
    """
    forks = [
        graph.add(
            "stencil-start",
            (i,),
            nothing,
            *(graph.add("stencil-start", (i, j), nothing) for j in (0, 1)),
        )
        for i in (0, 1)
    ]
    return graph.add("stencil-gate", (-1,), nothing, *forks)


def add_snapshot(
    graph: Graph, number: int, blocks: Mapping[str, Mapping[tuple[int, ...], TaskRef]]
) -> TaskRef:
    """Make the ``blocks`` under each label a snapshot. Return the gate of the next steps."""
    start, made = graph.ref("stencil-gate", -1), []
    for i, (label, own) in enumerate(blocks.items()):
        for index, block in own.items():
            lifted = graph.add("stencil-snapshot", (number, i, *index), _with_step_axis, block)
            graph.add(label, (number, *index), after, start, lifted)
            # The gate itself would fetch all blocks to one worker.
            made.append(graph.add("stencil-made", (number, i, *index), nothing, block))
    # With one reader each, these would be side paths too, and might be taken first.
    twins = [graph.add("stencil-gate", (number, i), nothing, start, *made) for i in (0, 1)]
    return graph.add("stencil-gate", (number,), nothing, *twins)


def _with_step_axis(block: Chunk) -> Chunk:
    return block[None]


def empty_snapshots(like: Array, count: int) -> Array:
    """Return ``count`` snapshots of ``like``, where that makes no cells."""
    graph, meta = Graph([like], "stencil", count), meta_like(like)
    chunks = ((1,) * count or (0,), *like.chunks)
    for index in np.ndindex(*map(len, chunks)):
        shape = tuple(sizes[i] for sizes, i in zip(chunks, index, strict=True))
        graph.add("stencil", index, empty_tile, meta, shape)
    return graph.array("stencil", chunks, meta)
