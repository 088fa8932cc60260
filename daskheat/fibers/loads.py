"""Cutting a tensor into blocks of about equal load."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from daskheat.core.graph import Graph
from daskheat.fibers import table
from daskheat.fibers.blocks import Blocks
from daskheat.fibers.boxes import around, count_blocks, cut_only, regroup
from daskheat.fibers.moves import recut
from daskheat.fibers.table import Entries
from daskheat.indexing.cuts import ceil_div

# `balance` finds bounding boxes for this many strips of each new block, which keeps them tight.
_STRIPS_PER_PART = 16


def count_occupied(blocks: Blocks, axes: range) -> int:
    """Compute how many coordinates of ``axes`` have entries."""
    graph = Graph([blocks.tables], "counts", axes.start, axes.stop)
    graph.alias("fiber-loads", (0,), blocks.tally(graph, (), (), table.count, axes)[()])
    ((_, counts),) = graph.results("fiber-loads", 1).compute()
    return len(counts)


def balance(blocks: Blocks, axis: int, parts: int) -> Blocks:
    """Cut ``axis`` alone, into ``parts`` with about equally many entries.

    The pass that counts them also bounds strips of each block. So only pieces that may hold
    entries get a task, and later operations know where the new blocks' entries lie.
    """
    count = _STRIPS_PER_PART * ceil_div(parts, count_blocks(blocks.cuts))
    graph = Graph([blocks.tables], "balance", axis, count)
    graph.alias("fiber-loads", (0,), blocks.tally(graph, (), (), table.count, [axis])[()])
    for i, ref in enumerate(refs := blocks.refs(), start=1):
        graph.add("fiber-loads", (i,), _strip_boxes, ref, axis, count)
    (coords, counts), *strips = graph.results("fiber-loads", 1 + len(refs)).compute()
    inner = np.append(coords[0], coords.max(initial=-1) + 1)[even_loads(counts, parts)]
    cuts = cut_only(axis, inner, blocks.ndim)
    seen = np.array([around(own.reshape(-1, blocks.ndim)) for own in strips])
    moved = recut(replace(blocks, known_boxes=seen, expected_entries=int(counts.sum())), cuts)
    return replace(moved, known_boxes=regroup(np.concatenate(strips), cuts))


def _strip_boxes(entries: Entries, axis: int, count: int) -> np.ndarray:
    """Cut a table along ``axis`` into at most ``count`` strips, and bound each.

    The result's ``[i, 0]`` are the least coordinates of strip ``i``, and ``[i, 1]`` the greatest.
    """
    coords, size = entries.coords, len(entries.values)
    if axis:
        coords = coords.take(np.argsort(coords[axis]), axis=1)
    starts = np.arange(0, size, size // count + 1)
    return np.stack([end.reduceat(coords, starts, axis=1).T for end in (np.minimum, np.maximum)], 1)


def even_loads(weights: np.ndarray, parts: int) -> list[int]:
    """Return the ``parts - 1`` positions to cut at that make the heaviest part lightest.

    Within that bound, each part is near the mean of what is left, and none is empty while
    another has several items.

    >>> even_loads(np.array([9, 1, 1, 1, 1, 1, 1]), 3)
    [1, 4]
    """
    sums = np.concatenate([[0], np.cumsum(weights)])
    total = int(sums[-1])

    def earliest_cuts(capacity: int) -> list[int]:
        """Fill the parts from the last; the first item is 0 if everything fits."""
        cuts = [len(weights)]
        for _ in range(parts):
            cuts.append(int(np.searchsorted(sums, sums[cuts[-1]] - capacity)))
        return cuts[:0:-1]

    capacity = bisect_left(range(total), True, key=lambda c: earliest_cuts(c)[0] == 0)
    cuts, done = [0], 0
    for left, earliest in zip(range(parts, 1, -1), earliest_cuts(capacity)[1:], strict=True):
        latest = int(np.searchsorted(sums, done + capacity, side="right")) - 1
        wanted = done + (total - done) / left
        above = int(np.searchsorted(sums, wanted))
        nearest = above - int(above > 0 and wanted - sums[above - 1] < sums[above] - wanted)
        # Beside a very heavy item, the nearest cut would leave this part or later ones empty.
        nonempty = max(min(nearest, len(weights) - left + 1), cuts[-1] + 1)
        cuts.append(min(max(nonempty, earliest), latest))
        done = int(sums[cuts[-1]])
    return cuts[1:]
