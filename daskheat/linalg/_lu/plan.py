"""The strips of an LU factorization, their order, and which updates share a task."""

import math
from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, ceil_div, edges, merge, regroup, subdivide
from daskheat.linalg._matrix.plan import GPU_PANEL_WIDTH, STRIPS_A_TASK

#: Products with narrower panels fall short of BLAS's best rate.
PANEL_WIDTH = 256
# With so many strips for each thread, the others have work while one factors a panel.
_STRIPS_A_THREAD = 6
# Workers that cannot hold this many copies of the matrix may have to spill.
_ROOMY_COPIES = 6
# Each task copies its strip, so it applies at least this many panels.
_PANELS_A_TASK = 4
# It applies more, if a strip would otherwise need more tasks than this.
_TASKS_A_STRIP = 48
# A strip travels with the magnitudes, the diagonal and the pivots, which count as columns.
_EXTRA_COLUMNS = 4
# Beyond this many pieces of chunks, a task for each would swamp the scheduler.
_MOST_CUTS = 2**15
# A product with the matrix takes this many tiles, so that threads can share it.
_PRODUCT_TILES = 4
# A tile of fewer elements is not worth a task.
_FEWEST_ELEMENTS = 2**19
# Balancing sees all entries of a matrix of this many.
_BALANCED_ENTRIES = 2**20
# Of a larger matrix it sees this many a column.
_BALANCED_A_COLUMN = 64
# A product of this many multiplications takes a few milliseconds.
_CHEAP_PRODUCT = 2**27
# With one right-hand side for so many rows, the residuals add a tenth to the LU's flops.
_ROWS_A_COLUMN = 64


class Elimination(NamedTuple):
    """The strips' widths, and the runs of panels that one task applies."""

    widths: Sizes
    #: To a strip. The first run is applied by the task that loads it, and may be empty.
    updates: list[range]
    #: To a right-hand side.
    sweeps: list[range]
    #: Whether a strip's pieces are cut out of their chunks before they travel.
    cuts: bool
    #: Whether the workers may have to spill.
    is_tight: bool
    #: Whether all strips get one run of panels before any gets the next, so that the run stays
    #: in memory while the strips pass through it.
    in_rounds: bool


def strip_widths(rows: int, columns: int, budget: Budget) -> Sizes:
    """Cut right-hand sides into full-height strips of at most twice the ``budget``, or one column.

    >>> strip_widths(100, 7, Budget(150))
    (3, 2, 2)
    """
    cells = min(budget.roomy, budget.share(STRIPS_A_TASK))
    wanted = max(GPU_PANEL_WIDTH, columns // budget.threads) if budget.on_gpu else PANEL_WIDTH
    return subdivide([columns], max(1, min(wanted, cells // rows)))


def panel_runs(panels: range, longest: int) -> list[range]:
    """Cut ``panels`` into runs of at most ``longest``, or one."""
    longest = max(1, longest)
    return [panels[k : k + longest] for k in range(0, len(panels), longest)]


def _runs_that_fit(widths: Sizes, first: int, most: float) -> list[range]:
    """Cut the panels after the ``first`` few into runs of ``most`` strips' bytes.

    >>> _runs_that_fit((1,) * 8, 2, 1.5)
    [range(0, 2), range(2, 3), range(3, 5), range(5, 8)]
    """
    size, tops = sum(widths), [0, *edges(widths)]
    cells = [(size - top) * width for top, width in zip(tops, widths, strict=False)]
    totals, runs = edges(cells[first:]), merge(cells[first:], int(most * size * max(widths)))
    cuts = [first + bisect_left(totals, end) for end in edges(filter(None, runs))]
    return [range(first), *map(range, cuts, cuts[1:])]


def plan_elimination(chunks: Chunks, budget: Budget) -> Elimination:
    """Plan the LU of a square matrix. Strips keep the cuts of its columns where they can.

    Each strip reads all of L before it, so wider ones move and spill less.

    >>> plan_elimination(((1000, 1000), (1000, 1000)), Budget(2**27, 8))[:2]
    ((334, 333, 333, 334, 333, 333), [range(0, 4), range(4, 6)])
    """
    size = sum(chunks[0])
    shared = ceil_div(size, _STRIPS_A_THREAD * budget.threads)
    wanted = max(GPU_PANEL_WIDTH if budget.on_gpu else PANEL_WIDTH, shared)
    widths = regroup(chunks[1], min(wanted, budget.share(STRIPS_A_TASK) // size - _EXTRA_COLUMNS))
    if budget.takes_whole(size * size):
        widths = (size,)
    panels, width = range(len(widths)), max(widths)
    # What a task may read, in strips, beside its result and some scratch.
    spare = min(len(widths) + size, budget.room / 2 / (size * width * budget.itemsize) - 1.5)
    column = max(chunks[1]) / width
    cuts = len(chunks[0]) * len(widths) <= _MOST_CUTS or 2 * column > spare
    loaded = 1 if cuts and column >= 4 else max(1, column)
    is_tight = not budget.holds(_ROOMY_COPIES * size**2)
    in_rounds = not budget.holds(size**2)
    longest = max(_PANELS_A_TASK * (1 + is_tight), len(widths) // _TASKS_A_STRIP)
    first = max(0, min(longest, math.floor(spare - loaded)))
    updates = [panels[:first], *panel_runs(panels[first:], min(longest, math.floor(spare - 1)))]
    if in_rounds:
        updates = _runs_that_fit(widths, min(first, len(widths)), spare - 1)
    together = max(longest, budget.limit // (size * width))
    sweeps = panel_runs(panels, min(together, math.floor(spare - 1)))
    return Elimination(widths, updates, sweeps, cuts, is_tight, in_rounds)


def product_tiles(chunks: Chunks, budget: Budget) -> tuple[Sizes, Sizes]:
    """Return the cuts for a product with the matrix: whole chunks, joined into tall tiles.

    >>> product_tiles(((3, 3, 3), (2, 0, 7)), Budget(42))
    ((6, 3), (2, 7))
    """
    elements = min(budget.cells, max(_FEWEST_ELEMENTS, sum(chunks[0]) ** 2 // _PRODUCT_TILES))
    elements = budget.cells if budget.on_gpu else elements
    columns = subdivide(chunks[1], budget.cells)
    rows = merge(subdivide(chunks[0], budget.cells // max(columns)), elements // max(columns))
    return rows, merge(columns, elements // max(rows))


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
