"""Sharing out tiles among workers."""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

# A grid of workers may give one of them this many times the work that the best grid would.
_UNEVEN = 1.1


def _cyclic(number: int, places: int) -> int:
    # Later tiles get more updates, so every other cycle runs backwards, to even out the work.
    return min(number % (2 * places), -(number + 1) % (2 * places))


@cache
def _largest_share(count: int, places: int) -> float:
    """Return the most work that a place gets of a factorization's rows, or columns, of tiles."""
    shares = [0.0] * places
    for number in range(count):
        x = (number + 0.5) / count
        shares[_cyclic(number, places)] += x - x**2 / 2
    return max(shares)


class CyclicGrid(NamedTuple):
    """Deals out a matrix of tiles to a p by q grid of workers.

    >>> [[CyclicGrid(4, 8, aspect=1).owner((i, j), 4) for j in range(8)] for i in range(2)]
    [[0, 1, 1, 0, 0, 1, 1, 0], [2, 3, 3, 2, 2, 3, 3, 2]]
    """

    rows: int
    columns: int
    #: The matrix's height over its width.
    aspect: float

    def owner(self, tile: tuple[int, int], workers: int) -> int:
        """Return the number of the worker that owns a tile."""
        p, q = grid_shape(self, workers)
        return _cyclic(tile[0], p) * q + _cyclic(tile[1], q)


@cache
def grid_shape(grid: CyclicGrid, workers: int) -> tuple[int, int]:
    """Return the p and q that move the least, of those that share out the work about best.

    A panel goes to the q workers of each row of the grid, and a row of tiles to the p of a column.
    """
    m, n, aspect = grid
    shapes = []
    for p in range(min(m, workers), 0, -1):
        # One column fewer may share out the work as well.
        q = min(n, workers // p)
        shapes.append((p, min(max(1, q - 1), q, key=partial(_largest_share, n))))
    loads = {(p, q): _largest_share(m, p) * _largest_share(n, q) for p, q in shapes}
    even = (shape for shape in shapes if loads[shape] <= _UNEVEN * min(loads.values()))
    return min(even, key=lambda shape: (aspect * shape[1] + shape[0], loads[shape]))


def even_batches(sizes: Sequence[int], holders: Sequence[str], threads: int) -> list[list[int]]:
    """Group the numbers of items by their holder, in a batch for each of its ``threads``.

    Items then move from the largest batch to the smallest, while that evens them out.

    >>> even_batches([2, 2, 2, 1, 1], "aaaab", 1)
    [[1, 2], [4, 0, 3]]
    """
    own: dict[str, list[int]] = {}
    for item, holder in enumerate(holders):
        own.setdefault(holder, []).append(item)
    batches = [x[i::threads] for x in own.values() for i in range(min(threads, len(x)))]
    while True:
        loads = [sum(sizes[item] for item in batch) for batch in batches]
        most, least = (batches[loads.index(pick(loads))] for pick in (max, min))
        if not (movable := [x for x in most if 0 < sizes[x] < max(loads) - min(loads)]):
            return batches
        most.remove(movable[0])
        least.append(movable[0])
