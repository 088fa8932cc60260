"""An array with its ghost cells in chunks of their own, so that its other chunks are not copied."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, block_of, meta_like
from daskheat.core.arguments import require_known_chunks
from daskheat.core.graph import Graph, budget_of
from daskheat.indexing.cuts import Sizes, cut_evenly, spans
from daskheat.windows.halo.boundaries import Depths, Padded, Sides, as_padded
from daskheat.windows.halo.exchange import Store, build_block, exchange


def with_constant_for_none(sides: Sides, value: object) -> Sides:
    """Return the ``sides`` with ``value`` in place of the rule "none"."""
    return tuple(
        (value if _is_none(before) else before, value if _is_none(after) else after)
        for before, after in sides
    )


def _is_none(side: object) -> bool:
    return isinstance(side, str) and side == "none"


def has_boundary(pair: tuple[object, object]) -> bool:
    """Tell whether either side of an axis has another rule than "none"."""
    return not all(map(_is_none, pair))


def padded_blocks(
    graph: Graph, label: str, padded: Padded, chunks: Sequence[Sizes], overlaps: Sequence[int] = ()
) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Cut a padded array into ``chunks``, each with so many cells of the next as ``overlaps`` say.

    Yield each block's index, and its arguments for `build_block`.
    """
    x, axes, walls = padded
    befores = [axis.depth[0] for axis in axes]
    frames = [
        [(range(cells.start - before, cells.stop - before + more),) for cells in spans(sizes)]
        for sizes, before, more in zip(chunks, befores, overlaps or [0] * x.ndim, strict=True)
    ]
    blocks = exchange(graph, label, (), Store.of(x), axes, frames, walls)
    return zip(np.ndindex(*map(len, chunks)), blocks, strict=True)


def extended(x: Array, depths: Depths, sides: Sides) -> Array:
    """Return what ``numpy.pad`` would. No side with a depth may have the rule "none"."""
    require_known_chunks(x, "x")
    _, axes, walls = padded = as_padded(x, x.shape, depths, sides)
    cells, ghosts = budget_of(x.dtype, x).cells, []
    for sizes, pair in zip(x.chunks, depths, strict=True):
        # Far more ghost cells than the axis has get longer chunks, as far as the budget allows.
        longest = max(sizes) * max(1, cells // max(1, int(math.prod(x.chunksize))))
        cuts = (max(*sizes, min(longest, depth // len(sizes))) for depth in pair)
        ghosts.append(list(map(cut_evenly, pair, cuts)))
    chunks = [
        (*before, *sizes, *after) for (before, after), sizes in zip(ghosts, x.chunks, strict=True)
    ]
    graph = Graph(padded.inputs, "pad", axes, list(walls.items()))
    for index, arguments in padded_blocks(graph, "pad-edges", padded, chunks):
        own = [i - len(before) for i, (before, _) in zip(index, ghosts, strict=True)]
        if all(0 <= i < n for i, n in zip(own, x.numblocks, strict=True)):
            graph.alias("pad", index, block_of(x, *own))
        else:
            graph.add("pad", index, build_block, *arguments)
    return graph.array("pad", chunks, meta_like(x))
