"""The size of the Krylov basis, and the tiles of a pass over the matrix."""

import math
from typing import NamedTuple

import numpy as np

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, ceil_div, merge, spans, subdivide

# BLAS's kernels work on this many columns at a time.
_LANES = 8
# Spare vectors save passes, and cost little while a pass is bound by reading the matrix.
_FEWEST_SPARE = 5
# Beyond this many, they cost more arithmetic than the passes that they save.
_MOST_SPARE = 24
# Up to this many vectors, a pass over a matrix in memory takes no longer than reading it.
_FREE_VECTORS = 24
# A narrow block needs a few more passes, which a user who allows fewer than these may lack.
_MANY_PASSES = 128
# The basis restarts when it has this many blocks, which bounds its memory.
_MOST_BLOCKS = 8
# With narrow blocks it may still grow to this many vectors, as each restart slows convergence.
_MOST_VECTORS = 256
# With room for fewer blocks than this, the whole small problem costs less than the iteration.
_FEWEST_BLOCKS = 4
# A second task for each thread evens out the ends of a pass.
_TASKS_A_THREAD = 2
# A smaller task would take less time than it takes to schedule.
_FEWEST_CELLS = 2**19
# On a cluster, a task that reads this many cells is worth its cost to the scheduler.
_JOINED_CELLS = 2**22


def block_width(k: int) -> int:
    """Return how many vectors a pass multiplies. With ``k`` or more, no repeated value is missed.

    >>> block_width(1), block_width(10), block_width(20), block_width(100)
    (8, 24, 40, 128)
    """
    return _LANES * ceil_div(k + max(_FEWEST_SPARE, min(k, _MOST_SPARE), k // 5), _LANES)


def basis_width(k: int, side: int) -> int:
    """Return how many vectors the basis may reach. It leaves room for one more block."""
    block = block_width(k)
    return min(max(_MOST_BLOCKS * block, _MOST_VECTORS), side - block)


class Iteration(NamedTuple):
    """The user's settings. Without a ``tol`` all ``passes`` run."""

    tol: float | None
    passes: int
    seed: int
    #: Whether each value is also held to a tolerance of its own size.
    is_auto: bool = False

    @staticmethod
    def pays(k: int, side: int) -> bool:
        """Tell whether a matrix whose shorter side is this long is worth iterating on."""
        return side > _FEWEST_BLOCKS * block_width(k)

    def width(self, k: int, cells: int, budget: Budget) -> int:
        """Return `block_width`, or less where passes are plentiful and bound by arithmetic."""
        if not self.tol or self.passes < _MANY_PASSES or budget.on_gpu or not budget.holds(cells):
            return block_width(k)
        return min(block_width(k), max(_FREE_VECTORS, _LANES * ceil_div(k + k // 5, _LANES)))


class Problem(NamedTuple):
    """What is wanted: ``k`` pairs from one ``end``, which is 1 or -1, of A or of its square."""

    k: int
    side: int
    dtype: np.dtype
    is_squared: bool
    end: int
    iteration: Iteration
    #: The number of vectors in a block.
    width: int


def _task_cells(total: int, chunks: Chunks, budget: Budget) -> int:
    """Return how much of the matrix a task reads.

    Chunks that lie on different workers must be copied to meet, so there it joins small ones only.
    """
    tasks = budget.threads * (1 if budget.on_gpu else _TASKS_A_THREAD)
    shared = max(_FEWEST_CELLS, ceil_div(total, tasks))
    if math.isinf(budget.room):
        return shared
    joined = budget.cells if budget.on_gpu else max(_JOINED_CELLS, math.prod(map(max, chunks)))
    return min(shared, budget.cells, joined)


def tall_tiles(chunks: Chunks, block: int, budget: Budget) -> tuple[Sizes, Sizes]:
    """Return bands of rows and groups of whole column chunks, for a pass over a tall matrix.

    With one group, a task does both of its products while it has its band.

    >>> tall_tiles(((5000,) * 4, (2000, 2000)), 32, Budget(2**27, 8, threads=2))
    ((5000, 5000, 5000, 5000), (4000,))
    """
    rows, columns = chunks
    cells = _task_cells(sum(rows) * sum(columns), chunks, budget)
    fetched = budget.room / 3 / budget.itemsize
    groups = merge(columns, int(min(sum(columns), fetched // max(rows))))
    height = max(1, min(cells // max(groups), budget.cells // block))
    # The parts of a chunk are views, but each task fetches all of it. So few chunks are cut.
    longest = budget.cells // block
    if len(rows) < budget.threads:
        longest = min(longest, max(height, ceil_div(sum(rows), budget.threads)))
    return merge(subdivide(rows, max(1, longest)), height), groups


def triangle_tiles(chunks: Chunks, budget: Budget) -> list[list[tuple[range, range]]]:
    """Return for each task some rectangles, which together cover the lower triangle."""
    n = sum(chunks[0])
    cells = _task_cells(n * n // 2, chunks, budget)
    side = math.isqrt(cells)
    rows = merge(
        subdivide(chunks[0], max(side, cells // n)), min(side // 2, cells // max(chunks[1]))
    )
    tasks: list[list[tuple[range, range]]] = [[]]
    held = 0
    for band in spans(rows):
        for group in spans(merge(chunks[1], cells // max(chunks[0]) // 2)):
            if part := range(group.start, min(group.stop, band.stop)):
                above = max(0, part.stop - max(band.start, part.start))
                size = len(band) * len(part) - above**2 // 2
                if held and held + size / 2 >= cells:
                    tasks, held = [*tasks, []], 0
                tasks[-1].append((band, part))
                held += size
    return tasks
