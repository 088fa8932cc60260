"""The tiles of a product, and the chunks of its result."""

import math
from itertools import pairwise
from typing import NamedTuple

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import (
    Chunks,
    Sizes,
    ceil_div,
    edges,
    is_regular,
    merge,
    nearly_even,
    regular,
    subdivide,
)
from daskheat.linalg._matrix.plan import fits

# A task of fewer multiplications costs more to schedule than to run.
_FEWEST_PRODUCTS = 2**26
# So does a task that reads fewer cells.
_FEWEST_CELLS = 2**20
# Products of chunks this wide run near BLAS's best rate, so joining a few would not pay.
_WIDE_ENOUGH = 1536
# The partial sums of a cut inner axis must be added, so it is cut only if it is this many
# times as long as the other two.
_LONG_INNER = 4


class Tiling(NamedTuple):
    """The cuts of the result's rows and columns, and the runs of the inner axis for one task."""

    rows: Sizes
    columns: Sizes
    runs: Sizes
    #: Whether a tree adds up the runs' products. Otherwise each task adds to the one before.
    in_parallel: bool


def _tiles(sizes: Sizes, wanted: int, worth_a_task: int) -> Sizes:
    """Return sizes near ``wanted``. Chunks that are large enough are not joined, to save a copy."""
    pieces = subdivide(sizes, max(1, wanted))
    enough = min(max(_WIDE_ENOUGH, wanted // 2), max(worth_a_task, 2 * _WIDE_ENOUGH))
    return merge(pieces, min(wanted, worth_a_task) if max(pieces) >= enough else wanted)


def plan_product(a: Chunks, b: Chunks, budget: Budget) -> Tiling:
    """Halve the longest side until the tiles fit the ``budget``, and every thread has work.

    >>> plan_product(((256,) * 16,) * 2, ((256,) * 16,) * 2, Budget(2**27, 8, threads=2))
    Tiling(rows=(2048, 2048), columns=(4096,), runs=(4096,), in_parallel=False)
    """
    m, k, n = sum(a[0]), sum(a[1]), sum(b[1])
    height, depth, width = m, k, n
    while True:
        count = ceil_div(m, height) * ceil_div(n, width) * ceil_div(k, depth)
        # A step of the inner axis reads the shortest chunks whole, or as much as makes gemm fast.
        step = min(k, _WIDE_ENOUGH, max(height, width), *map(max, (a[1], b[0])))
        is_large = max(height * width, max(height, width) * step) > budget.cells
        is_tiny = height * depth * width < 2 * _FEWEST_PRODUCTS
        if not is_large and (count >= budget.threads or is_tiny):
            break
        if not is_large and depth > _LONG_INNER * max(height, width):
            depth = ceil_div(depth, 2)
        elif height >= width:
            height = ceil_div(height, 2)
        else:
            width = ceil_div(width, 2)
    rows = _tiles(a[0], height, ceil_div(_FEWEST_CELLS, k + width))
    columns = _tiles(b[1], width, ceil_div(_FEWEST_CELLS, k + height))
    # A task fetches a whole chunk unless it needs less than a quarter of it.
    fetched = sum(
        max(tile, max(own) if 4 * tile > max(own) else 0)
        for tile, own in ((max(rows), a[0]), (max(columns), b[1]))
    )
    in_parallel = depth < k or len(rows) * len(columns) < budget.threads
    longest = max(1, min(depth, (budget.cells if in_parallel else budget.share(4)) // fetched))
    bounds = sorted({*edges(a[1]), *edges(b[0])})
    inner = tuple(stop - start for start, stop in pairwise(bounds))
    # A small excess is cheaper than cutting a chunk.
    runs = merge(subdivide(inner, min(depth, 2 * longest)), longest)
    return Tiling(rows, columns, runs, in_parallel)


def plan_gram(chunks: Chunks, budget: Budget) -> Tiling:
    """Return square tiles; and for unknown row counts no runs, as each row chunk is one."""
    if math.isnan(sum(chunks[0])):
        side = max(1, math.isqrt(budget.cells))
        columns = merge(subdivide(chunks[1], side), side)
        return Tiling(columns, columns, (), len(columns) == 1)
    # Only the lower half of the tiles is worked out, so twice as many keep the threads busy.
    found = plan_product(chunks[::-1], chunks, budget._replace(threads=2 * budget.threads))
    columns = min(found.rows, found.columns, key=max)
    return found._replace(rows=columns, columns=columns)


def _cut_further(sizes: Sizes, longest: int) -> Sizes:
    """Cut chunks to ``longest``. Regular ones stay regular, even if their old cuts must move."""
    if max(sizes) <= longest or not is_regular(sizes):
        return subdivide(sizes, longest)
    divisors = (size for size in range(longest, longest // 4, -1) if sizes[0] % size == 0)
    size = next(divisors, 0) if len(sizes) > 1 else 0
    return regular(sum(sizes), size) if size else nearly_even(sum(sizes), longest)


def result_chunks(rows: Sizes, columns: Sizes, budget: Budget) -> tuple[Sizes, Sizes]:
    """Return these chunks, cut further towards squares if a block would pass the size limit.

    >>> result_chunks((12, 12, 5), (30,), Budget(25))
    ((4, 4, 4, 4, 4, 4, 4, 1), (6, 6, 6, 6, 6))
    """
    if fits((rows, columns), budget):
        return rows, columns
    cells = budget.for_results.cells
    cut = _cut_further(rows, max(1, math.isqrt(cells), cells // max(columns)))
    return cut, cut if rows == columns else _cut_further(columns, max(1, cells // max(cut)))
