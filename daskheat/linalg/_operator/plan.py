"""The tiles of a pass over a dense matrix."""

import math

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, ceil_div, merge, spans, subdivide

# A second task for each thread evens out the ends of a pass.
_TASKS_A_THREAD = 2
# A smaller task would take less time than it takes to schedule.
_FEWEST_CELLS = 2**19
# On a cluster, a task that reads this many cells is worth its cost to the scheduler.
_JOINED_CELLS = 2**22


def tasks_a_pass(budget: Budget) -> int:
    """Return how many tasks keep all threads busy until a pass ends."""
    return budget.threads * (1 if budget.on_gpu else _TASKS_A_THREAD)


def _task_cells(total: int, chunks: Chunks, budget: Budget) -> int:
    """Return how much of the matrix a task reads.

    Chunks that lie on different workers must be copied to meet, so there it joins small ones only.
    """
    shared = max(_FEWEST_CELLS, ceil_div(total, tasks_a_pass(budget)))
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
