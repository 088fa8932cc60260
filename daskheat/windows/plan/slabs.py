"""Cutting a block of windows into slabs that stay in the cache."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

from daskheat.indexing.cuts import balanced, ceil_div, spans

#: ``(size, step)`` of the windows along each axis; ``(1, 1)`` where there are none.
Geometry = Sequence[tuple[int, int]]

# A slab is at least this long on its last axis, which is NumPy's inner loop.
_SHORTEST_ROW = 128

# The most by which steps enlarge a slab.
_LARGEST_GROWTH = 8


def slabs_of(counts: Sequence[int], geometry: Geometry, cells: int) -> Iterator[tuple[range, ...]]:
    """Cut a block of windows into slabs that read about ``cells`` each, leading axes first."""
    if not all(counts):
        return iter(())
    reads = [(n - 1) * step + size for n, (size, step) in zip(counts, geometry, strict=True)]
    # A step shrinks the data at once, so the later passes need a larger slab to be worth a call.
    cells *= min(_LARGEST_GROWTH, math.prod(step for _, step in geometry))
    cuts = []
    for axis, (count, (size, step)) in enumerate(zip(counts, geometry, strict=True)):
        room = cells * reads[axis] // math.prod(reads)
        # Neighbouring slabs both read their overlap, which is held to a quarter.
        least = max(4 * (size - step), _SHORTEST_ROW if axis == len(counts) - 1 else 1)
        parts = max(1, count // ceil_div(max(room, least), step))
        reads[axis] = (ceil_div(count, parts) - 1) * step + size
        cuts.append(spans(balanced(count, parts)))
    return product(*cuts)


def cells_under(slab: Sequence[range], geometry: Geometry) -> list[range]:
    """Return the cells that a slab's windows hold, along each axis."""
    return [
        range(numbers.start * step, numbers[-1] * step + size)
        for numbers, (size, step) in zip(slab, geometry, strict=True)
    ]
