"""The sizes of tiles, and the chunks of a factor."""

import math

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import (
    Chunks,
    Sizes,
    ceil_div,
    is_regular,
    merge,
    nearly_even,
    regular,
    subdivide,
)

# A tile of this many elements hides the overhead of its task.
_FEWEST_ELEMENTS = 2**19
# A small worker can hold several tiles of this many elements.
_MOST_ELEMENTS = 2**22
# A GPU works so much faster that it needs this many to hide the overhead.
_FEWEST_GPU_ELEMENTS = 2**26
#: Within the limits on a tile, a matrix on the host gets this many tiles, enough for a few cores.
TILES_A_MATRIX = 8
# A task that joins a block holds its pieces and the block, and sending it takes a third copy.
_COPIES_OF_A_BLOCK = 3
# A chunk with a shorter side than this is thin: a tile would be cut out of very many of them.
_THIN = 32
# Unless its other side is longer than this, few tiles read a thin chunk, and it can stay.
_LONG = 256


def tile_elements(total: int, budget: Budget) -> int:
    """Return how many of ``total`` elements a tile should hold."""
    if budget.on_gpu:
        return min(budget.cells, max(_FEWEST_GPU_ELEMENTS, ceil_div(total, budget.threads)))
    return min(budget.cells, max(_FEWEST_ELEMENTS, min(_MOST_ELEMENTS, total // TILES_A_MATRIX)))


def thickened(chunks: Chunks, budget: Budget) -> Chunks:
    """Join thin chunks, since a task would otherwise cut each tile's piece out of each of them.

    >>> thickened(((1,) * 6, (1000,)), Budget(3000))
    ((3, 3), (1000,))
    """
    elements = tile_elements(math.prod(map(sum, chunks)), budget)
    return tuple(
        merge(sizes, elements // max(others))
        if max(sizes) < _THIN and max(others) > _LONG
        else sizes
        for sizes, others in zip(chunks, chunks[::-1], strict=True)
    )


def joined_tiles(chunks: Chunks, budget: Budget, widest: int) -> Chunks:
    """Return tiles that are worth a task: whole chunks, unless those are too wide or too large.

    >>> joined_tiles(((1,) * 4, (100,)), Budget(100), widest=50)
    ((2, 2), (50, 50))
    """
    cells = tile_elements(math.prod(map(sum, chunks)), budget)
    columns = subdivide(chunks[1], widest)
    tallest = max(1, budget.nbytes // budget.itemsize // max(columns))
    rows = merge(subdivide(chunks[0], tallest), cells // max(columns))
    return rows, merge(columns, min(widest, cells // max(rows)))


def own_axis(length: int, shared: Sizes, matrix: Chunks, budget: Budget, tile: int = 0) -> Sizes:
    """Return regular chunks for the axis of a factor that the ``matrix`` lacks, as Q's columns.

    The factor's other axis has the ``shared`` chunks. The factor of a split matrix is split too,
    if that keeps its blocks within the size limit. Otherwise the chunks are ``tile`` long if they
    can be, which saves a copy.

    >>> own_axis(9, (4, 4), ((4, 4), (9,)), Budget(10), tile=2)
    (9,)
    >>> own_axis(9, (4, 4), ((4, 4), (5, 4)), Budget(10), tile=2)
    (2, 2, 2, 2, 1)
    """
    cut_elsewhere = any(len(sizes) > 1 for sizes in matrix) and (
        len(shared) == 1 or all(len(sizes) > 1 for sizes in matrix)
    )
    if not length or (fits((shared, (length,)), budget) and not (cut_elsewhere and tile)):
        return (length,)
    if tile and fits((shared, (tile,)), budget):
        return regular(length, tile)
    return nearly_even(length, budget.for_results.cells // max(shared))


def r_chunks(rows: int, matrix: Chunks, budget: Budget, tile: int = 0) -> tuple[Sizes, Sizes]:
    """Return the chunks of a factor that shares the columns of the ``matrix``, such as R."""
    # R is small beside a matrix that is split by rows, so it stays whole if it can.
    tile = tile if len(matrix[1]) > 1 else 0
    return own_axis(rows, matrix[1], matrix, budget, tile), matrix[1]


def fits(chunks: Chunks, budget: Budget) -> bool:
    """Tell whether all blocks are within the size limit."""
    return math.prod(map(max, chunks)) <= budget.for_results.limit


def within_limit(chunks: Chunks, budget: Budget) -> tuple[Sizes, Sizes]:
    """Return these chunks, with shorter and regular columns if a block would pass the limit."""
    rows, columns = chunks
    if fits(chunks, budget):
        return rows, columns
    return rows, nearly_even(sum(columns), budget.for_results.cells // max(rows))


def cut_to_fit(chunks: Chunks, depth: int, budget: Budget, allowed: int = 0) -> Chunks:
    """Return the chunks of some axes of a result, whose other axes multiply a block by ``depth``.

    They stay as they are if a block is within the size limit and fits the workers, or has no more
    cells than are ``allowed``. Otherwise the first axes get shorter, regular chunks.

    >>> cut_to_fit(((6,), (10,)), 2, Budget(30)), cut_to_fit(((6,), (10,)), 3, Budget(30))
    (((6,), (10,)), ((1, 1, 1, 1, 1, 1), (10,)))
    """
    budget = budget.for_results
    if depth * math.prod(map(max, chunks)) <= max(allowed, budget.share(_COPIES_OF_A_BLOCK)):
        return chunks
    cut = list(chunks)
    for axis, sizes in enumerate(chunks):
        longest = budget.cells // (depth * math.prod(map(max, cut)) // max(sizes))
        if longest < max(sizes):
            cut[axis] = nearly_even(sum(sizes), longest)
    return tuple(cut)


def _cut_further(sizes: Sizes, longest: int) -> Sizes:
    """Cut chunks to ``longest``. Regular ones stay regular, even if their old cuts must move."""
    if max(sizes) <= longest or not is_regular(sizes):
        return subdivide(sizes, longest)
    divisors = (size for size in range(longest, longest // 4, -1) if sizes[0] % size == 0)
    size = next(divisors, 0) if len(sizes) > 1 else 0
    return regular(sum(sizes), size) if size else nearly_even(sum(sizes), longest)


def product_chunks(rows: Sizes, columns: Sizes, budget: Budget) -> tuple[Sizes, Sizes]:
    """Return these chunks, cut further towards squares if a block would pass the size limit.

    >>> product_chunks((12, 12, 5), (30,), Budget(25))
    ((4, 4, 4, 4, 4, 4, 4, 1), (6, 6, 6, 6, 6))
    """
    if fits((rows, columns), budget):
        return rows, columns
    cells = budget.for_results.cells
    cut = _cut_further(rows, max(1, math.isqrt(cells), cells // max(columns)))
    return cut, cut if rows == columns else _cut_further(columns, max(1, cells // max(cut)))
