"""How a stencil's work is cut: blocks for tasks, tiles for the cache, steps for each exchange."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, balanced, ceil_div, merge, spans, subdivide

# The most steps for each exchange that "auto" considers.
_LONGEST_AUTO_RUN = 256

# A task's room holds this many blocks: before and after the steps, and what neighbours await.
_BLOCKS_A_TASK = 8
# A tile is at least this many times as long as its halo, whose cells are computed twice.
_TILE_TO_HALO = 2
# How much longer a cell takes in a tile that is too large for the cache.
_UNCACHED_SLOWDOWN = 1.5


class Costs(NamedTuple):
    """A device's best block (in cells) and tile. An overhead counts cell updates of equal time."""

    block: int
    tile_bytes: float
    task_overhead: int
    call_overhead: int


HOST = Costs(block=2**19, tile_bytes=2**20, task_overhead=300_000, call_overhead=10_000)
DEVICE = Costs(block=2**23, tile_bytes=math.inf, task_overhead=5_000_000, call_overhead=500_000)


class Plan(NamedTuple):
    """A task takes a block of ``chunks`` through ``steps``, in tiles no longer than ``tile``."""

    chunks: Chunks
    tile: tuple[int, ...]
    steps: int

    def runs(self, numbers: range, every: int) -> Iterator[range]:
        """Yield the steps that follow each exchange. They also stop at ``every`` snapshot.

        >>> list(Plan((), (), 2).runs(range(1, 7), 3))
        [range(1, 3), range(3, 4), range(4, 6), range(6, 7)]
        """
        for start in range(0, len(numbers), every):
            between = numbers[start : start + every]
            yield from (between[at : at + self.steps] for at in range(0, every, self.steps))


def plan_stencil(
    chunks: Chunks,
    reach: Sequence[int],
    steps: int,
    per_exchange: int | None,
    budget: Budget,
    costs: Costs,
) -> Plan:
    """Plan ``steps`` that each use ``reach`` more cells along each axis.

    An axis without reach is never cut further: it may hold a vector's components.
    """
    chunks = tuple(tuple(filter(None, sizes)) for sizes in chunks)
    if per_exchange is None:
        chunks = _regroup(chunks, reach, min(costs.block, budget.cells))
    longest = _shrink(list(map(max, chunks)), reach, budget.share(_BLOCKS_A_TASK), 0)
    chunks = tuple(map(subdivide, chunks, longest))
    block = tuple(map(max, chunks))
    shape = tuple(map(sum, chunks))

    def tile_for(run: int) -> tuple[int, ...]:
        return _shrink(block, reach, costs.tile_bytes / budget.itemsize, _TILE_TO_HALO * run)

    def cost(run: int) -> float:
        tile = tile_for(run)
        # The halo shrinks as the steps pass, so take its mean width.
        cells = math.prod(
            min(side + r * (run + 1) / 2, n + r)
            for side, r, n in zip(tile, reach, shape, strict=True)
        )
        if math.prod(tile) * budget.itemsize > costs.tile_bytes:
            cells *= _UNCACHED_SLOWDOWN
        step = math.prod(map(ceil_div, block, tile)) * (cells + costs.call_overhead)
        exchange = costs.task_overhead + 2 * math.prod(block)
        return steps * step + ceil_div(steps, run) * exchange

    if per_exchange is None:
        runs = range(1, min(steps, _LONGEST_AUTO_RUN) + 1)
        per_exchange = min(sorted({ceil_div(steps, ceil_div(steps, r)) for r in runs}), key=cost)
    per_exchange = min(per_exchange, steps)
    return Plan(chunks, tile_for(per_exchange), per_exchange)


def tile_spans(cells: range, longest: int) -> list[range]:
    """Cut ``cells`` into balanced tiles.

    >>> tile_spans(range(10, 15), 3)
    [range(10, 13), range(13, 15)]
    """
    tiles = spans(balanced(len(cells), ceil_div(len(cells), longest)))
    return [cells[tile.start : tile.stop] for tile in tiles]


def _regroup(chunks: Chunks, reach: Sequence[int], cells: int) -> Chunks:
    """Join chunks, the shortest side first, while a block stays within ``cells``.

    Axes with a ``reach`` come before the others, since joining along them saves ghost cells.
    """
    grown = list(chunks)
    open_axes = set(range(len(chunks)))
    while open_axes:
        axis = min(open_axes, key=lambda a: (not reach[a], max(grown[a]), -a))
        side = max(grown[axis])
        room = cells // (math.prod(map(max, grown)) // side)
        joined = merge(grown[axis], max(side, min(2 * side, room)))
        if joined == grown[axis]:
            open_axes.remove(axis)
        grown[axis] = joined
    return tuple(grown)


def _shrink(
    block: Sequence[int], reach: Sequence[int], cells: float, shortest: int
) -> tuple[int, ...]:
    """Halve the longest sides until ``cells`` are left, or ``shortest`` reaches on each side."""
    sides = list(block)
    while math.prod(sides) > cells:
        axes = [a for a, r in enumerate(reach) if r and sides[a] >= 2 * max(1, shortest * r)]
        if not axes:
            break
        axis = max(axes, key=sides.__getitem__)
        sides[axis] = ceil_div(sides[axis], 2)
    return tuple(sides)
