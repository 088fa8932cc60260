"""Identity matrices in any chunks."""

from itertools import product

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import Array, meta_like
from daskheat.core.graph import Graph
from daskheat.indexing.cuts import spans


def identity_block(like: Chunk, runs: tuple[range, ...]) -> Chunk:
    """Return the block of a stack of identities that has these indices on each axis."""
    xp, (rows, columns) = namespace(like), runs[-2:]
    block = xp.eye(len(rows), len(columns), rows.start - columns.start, like.dtype)
    return xp.broadcast_to(block, tuple(map(len, runs))).copy()


def identity_like(a: Array) -> Array:
    """Return identity matrices with the shape, chunks, chunk type and dtype of ``a``."""
    # No task reads a, so it is not an input; its name stands for its chunk type.
    graph, meta = Graph([], a.name, a.dtype, a.chunks), meta_like(a)
    for index, runs in zip(np.ndindex(a.numblocks), product(*map(spans, a.chunks)), strict=True):
        graph.add("identity", index, identity_block, meta, runs)
    return graph.array("identity", a.chunks, meta)
