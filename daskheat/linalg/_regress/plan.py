"""The tiles of a regression."""

import math

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, merge, subdivide
from daskheat.linalg._matrix.plan import tile_elements

# A tile has this many times as many rows as its summary, where the budget allows.
_SHRINKAGE = 8


def regression_tiles(chunks: Chunks, terms: int, skipna: bool, budget: Budget) -> Chunks:
    """Return bands of rows and groups of columns of the targets. Unknown rows stay as they are.

    >>> regression_tiles(((1,) * 480, (64800,)), 2, True, Budget(2**27, 8, threads=2))
    ((64, 64, 64, 64, 64, 64, 64, 32), (64800,))
    """
    (rows, columns), m = chunks, sum(chunks[0])
    # With gaps, each column has a triangle of its own.
    summary = terms * (terms if skipna else 1) + terms + 2
    groups: Sizes = subdivide(filter(None, columns), max(1, budget.cells // summary))
    if math.isnan(m) or not groups:
        return rows, groups
    wanted = tile_elements(m * sum(columns), budget)
    groups = merge(groups, min(wanted // max(1, *rows), budget.cells // summary))
    height = max(wanted // max(groups), min(_SHRINKAGE * summary, -(-m // budget.threads)))
    height = min(height, budget.cells // max(*groups, terms))
    return merge(subdivide(rows, max(1, budget.limit // terms)), height), groups
