"""The tiles of an LU factorization, and what the checks may cost."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from daskheat.indexing.budget import BLOCKS_A_TASK, Budget
from daskheat.indexing.cuts import Chunks, Sizes, balanced, ceil_div, regroup, spans
from daskheat.linalg._matrix.schedule import NARROWEST_PANEL, panel_tiles

# A strip travels with the magnitudes, the diagonal and the pivots, which count as columns.
_EXTRA_COLUMNS = 4
# Beyond this many pieces of chunks, a task for each would swamp the scheduler.
_MOST_CUTS = 2**15
# Balancing sees all entries of a matrix of this many.
_BALANCED_ENTRIES = 2**20
# Of a larger matrix it sees this many a column.
_BALANCED_A_COLUMN = 64
# A product of this many multiplications takes a few milliseconds.
_CHEAP_PRODUCT = 2**27
# With one right-hand side for so many rows, the residuals add a tenth to the LU's flops.
_ROWS_A_COLUMN = 64


class Elimination(NamedTuple):
    """The cuts of the matrix into tiles. Those of the rows are among those of the columns."""

    heights: Sizes
    widths: Sizes
    #: Whether a tile's pieces are cut out of their chunks before they travel.
    cuts: bool
    #: The task that loads a tile reads this many times its cells.
    loaded: int


def plan_elimination(chunks: Chunks, budget: Budget) -> Elimination:
    """Plan the LU of a square matrix. Strips keep the cuts of its columns where they can.

    >>> plan_elimination(((6000,),) * 2, Budget(2**27, 8, threads=16, processes=16))[0]
    (3000, 3000)
    """
    size = sum(chunks[0])
    (height, width), cells = panel_tiles(size, size, budget), budget.share(BLOCKS_A_TASK)
    fitting = cells // size - _EXTRA_COLUMNS
    # A tournament takes many more tasks, so strips first get somewhat narrower to fit a task.
    if budget.on_gpu or (height == size and 2 * fitting >= min(width, NARROWEST_PANEL)):
        height, width = size, min(max(width, NARROWEST_PANEL), fitting)
    else:
        height = min(height, cells // width)
    widths = (size,) if budget.takes_whole(size * size) else regroup(chunks[1], width)
    rows = spans(balanced(len(widths), min(len(widths), ceil_div(size, height))))
    heights = tuple(sum(widths[run.start : run.stop]) for run in rows)
    column = ceil_div(max(chunks[1]), max(widths))
    chunks_fit = max(heights) * max(chunks[1]) * budget.itemsize <= budget.room / 4
    cuts = len(chunks[0]) * len(widths) <= _MOST_CUTS or not chunks_fit
    return Elimination(heights, widths, cuts, 1 if cuts and column >= 4 else column)


def checks_every_column(size: int, columns: int, dtype: np.dtype) -> bool:
    """Tell whether to measure every residual: if that is cheap beside the factorization.

    NumPy solves in double precision, so a solve in single must always be refined to match it.
    """
    return (
        np.finfo(dtype).bits < 64
        or size * size * columns <= _CHEAP_PRODUCT
        or _ROWS_A_COLUMN * columns <= size
    )


def entries_to_balance(size: int, width: int) -> int:
    """Return how many entries a tile of ``width`` columns may hand to the balancing."""
    return width * max(_BALANCED_A_COLUMN, _BALANCED_ENTRIES // size)


@lru_cache(64)
def shuffled(count: int) -> Sizes:
    """Return a pseudo-random order of ``count`` items, the same on every machine."""
    # Unlike a Generator's, RandomState's stream never changes with NumPy's version.
    return tuple(np.random.RandomState(count).permutation(count).tolist())
