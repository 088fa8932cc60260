"""The strips of an LU factorization, their order, and which updates share a task."""

from functools import lru_cache

import numpy as np

from daskheat.layouts.cuts import Sizes, subdivide

_PANEL_WIDTH = 256
#: Each task copies its strip, so it applies several panels.
PANELS_PER_TASK = 4


def strip_widths(rows: int, columns: int, budget: int) -> Sizes:
    """Cut columns into full-height strips of at most twice ``budget`` elements, or one column.

    >>> strip_widths(100, 7, 150)
    (3, 2, 2)
    """
    return subdivide([columns], max(1, min(_PANEL_WIDTH, 2 * budget // rows)))


@lru_cache(64)
def shuffled(count: int) -> Sizes:
    """Return a pseudo-random order of ``count`` items, the same on every machine."""
    # Unlike a Generator's, RandomState's stream never changes with NumPy's version.
    return tuple(np.random.RandomState(count).permutation(count).tolist())


def is_odd(order: Sizes) -> bool:
    """Tell whether the permutation takes an odd number of swaps.

    >>> is_odd((1, 0, 2)), is_odd((1, 2, 0))
    (True, False)
    """
    items, odd = list(order), False
    for place in range(len(items)):
        while (home := items[place]) != place:
            items[place], items[home], odd = items[home], home, not odd
    return odd


def growth_limit(size: int) -> int:
    """Return the largest entry of U that passes for stable, given entries of A below 1.

    Random matrices reach about the root of ``size``, and Hadamard's ``size`` itself.
    """
    return max(256, 8 * size)
