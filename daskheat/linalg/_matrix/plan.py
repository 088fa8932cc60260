"""The sizes of tiles, and the chunks of a factor."""

import math

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, ceil_div, merge, nearly_even, regular, subdivide

# Tiles hold this many elements where the budget and the matrix allow: enough to hide a
# task's overhead, and few enough that a small worker holds several.
_FEWEST_ELEMENTS, _MOST_ELEMENTS = 2**19, 2**22
_FEWEST_GPU_ELEMENTS = 2**26
#: Narrower panels would leave much of a GPU idle.
GPU_PANEL_WIDTH = 2048
#: Within the limits on a tile, a matrix on the host gets this many tiles, enough for a few cores.
TILES_A_MATRIX = 8
#: A task's room holds this many full-height strips; half of it several panels and a strip twice.
STRIPS_A_TASK = 18
# A task that joins a block holds its pieces and the block, and sending it takes a third copy.
_COPIES_OF_A_BLOCK = 3
# A chunk is thin if it has fewer rows than this, and more columns than that; or the other way.
_THIN, _LONG = 32, 256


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
    """Return regular chunks for a factor's own axis, beside the ``shared`` one of the ``matrix``.

    The factor of a split matrix is split too, if that keeps its blocks within the size limit.
    Otherwise the chunks are ``tile`` long if they can be, which saves a copy.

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
    """Return the chunks of some axes of a result, whose other axes add ``depth`` cells to each.

    They stay as they are if a block is within the size limit and fits the workers, or has no more
    cells than are ``allowed``. Otherwise the first axes get shorter, regular chunks.

    >>> cut_to_fit(((6,), (10,)), 2, Budget(30)), cut_to_fit(((6,), (10,)), 3, Budget(30))
    (((6,), (10,)), ((1, 1, 1, 1, 1, 1), (10,)))
    """
    budget, cut = budget.for_results, list(chunks)
    if depth * math.prod(map(max, chunks)) <= max(allowed, budget.share(_COPIES_OF_A_BLOCK)):
        return chunks
    for axis, sizes in enumerate(chunks):
        longest = budget.cells // (depth * math.prod(map(max, cut)) // max(sizes))
        if longest < max(sizes):
            cut[axis] = nearly_even(sum(sizes), longest)
    return tuple(cut)
