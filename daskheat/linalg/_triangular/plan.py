"""The tiles of a Cholesky factorization or a triangular solve, and the updates of each."""

from math import isqrt, sqrt

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, ceil_div, merge, regroup, subdivide
from daskheat.linalg._matrix.plan import GPU_PANEL_WIDTH, tile_elements

# Products of narrower tiles fall short of BLAS's best rate.
_NARROWEST = 512
# Wider tiles are no faster, and give fewer tasks to run in parallel.
_WIDEST = 2048
# The number of tasks is cubic in the tiles a side, so wider tiles keep it to this many.
_TILES_A_SIDE = 16
# So many tiles for each thread keep them all busy.
_TILES_A_THREAD = 18
# A task applies this many updates to its tile. More would lengthen the critical path.
_LONGEST_RUN = 4
# With no more columns than this on the right, reading the matrix is all the work.
_FEW_COLUMNS = 16


def diagonal_tiles(chunks: Sizes, budget: Budget, columns: int | None = None) -> Sizes:
    """Return the cuts of both axes, within the ``budget``, keeping suitable ``chunks``.

    ``columns`` are those of a right-hand side.

    >>> diagonal_tiles((600, 0, 100, 100, 1500), Budget(2**24, threads=2))
    (600, 200, 500, 500, 500)
    """
    n = sum(chunks)
    widest = max(1, isqrt(budget.cells))
    for_threads = int(n / sqrt(_TILES_A_THREAD * budget.threads))
    if budget.takes_whole(n * n):
        return (n,)
    if budget.on_gpu:
        return regroup(chunks, min(widest, max(GPU_PANEL_WIDTH, for_threads)))
    if columns is not None and columns <= _FEW_COLUMNS:
        return merge(subdivide(chunks, widest), min(widest, _NARROWEST))
    wanted = min(widest, max(_NARROWEST, min(_WIDEST, for_threads), n // _TILES_A_SIDE))
    pieces: list[int] = []
    for size in chunks:
        pieces += [size] if size <= min(widest, 3 * wanted // 2) else subdivide([size], wanted)
    return merge(pieces, wanted)


def solution_strips(chunks: Chunks, side: int, budget: Budget) -> Sizes:
    """Cut the columns of a right-hand side. Strips are solved apart, so each thread gets one.

    >>> solution_strips(((4096,), (512, 512)), 512, Budget(2**24, threads=2))
    (512, 512)
    """
    m, k = map(sum, chunks)
    per_thread = max(_NARROWEST, ceil_div(k, budget.threads))
    widest = max(side, tile_elements(m * k, budget) // side)
    return regroup(chunks[1], widest if budget.on_gpu else min(widest, per_thread))


def update_runs(count: int, side: int, budget: Budget, columns: int | None = None) -> list[range]:
    """Share a tile's ``count`` updates among tasks; the last one also finishes the tile.

    Each task copies the tile, so it applies several.

    >>> update_runs(0, 2, Budget(4)), update_runs(6, 2, Budget(4))
    ([range(0, 0)], [range(0, 4), range(4, 6)])
    """
    longest = _LONGEST_RUN
    if columns is not None and columns <= _FEW_COLUMNS:
        longest = max(longest, tile_elements(budget.limit, budget) // side**2)
    # An update reads two tiles. The task also holds its own twice, a diagonal one, and scratch.
    length = int(max(1, min(longest, budget.room / (2 * side**2 * budget.itemsize) - 2)))
    return [range(count)[k : k + length] for k in range(0, count or 1, length)]
