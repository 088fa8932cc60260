"""The tiles of the tiled algorithms, and which of a tile's updates share a task.

An algorithm is a loop over its tiles, from left to right. For each it adds tasks that apply the
updates of the earlier panels, in the `update_runs`, and then one that factors or solves. It gives
each to `Graph.add_tile`, so that on a cluster it runs on the tile's owner. A worker prefers the
task that was added first, which is the one nearest to the critical path. So lookahead needs no
code: a worker goes on with later tiles only while the next panel's tasks are waiting.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import inf, isinf, isnan, isqrt, sqrt
from typing import NamedTuple

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, ceil_div, edges, merge, regroup, subdivide
from daskheat.linalg._matrix.plan import tile_elements

#: Products with narrower panels fall short of BLAS's best rate.
NARROWEST_PANEL = 256
#: Narrower panels would leave much of a GPU idle.
GPU_PANEL_WIDTH = 2048
# Each pair is a number of columns, and the panel width for matrices with up to that many.
_PANEL_WIDTHS = ((192, 192), (512, 128), (3072, 256), (32768, 512), (inf, 1024))
# The panels must be factored in turn, and keep a thread waiting unless it has this many tiles.
_TILES_A_THREAD = 3
# A panel's tiles are at least this many times as tall as wide, or merging them would be most work.
_FLATTEST = 4
# A panel is cut only into tiles whose updates take this many multiplications, for the cuts cost
# several small tasks each.
_PRODUCTS_A_TILE = 2**29
# A node of a panel's tree stacks at most this many squares, since one task factors them all.
_MAX_ARITY = 8
# Products of smaller square tiles fall short of BLAS's best rate.
_SMALLEST_SQUARE = 512
# Larger square tiles are no faster, and give fewer tasks to run in parallel.
_LARGEST_SQUARE = 2048
# The number of tasks is cubic in the squares a side, so they grow to keep it to this many.
_SQUARES_A_SIDE = 16
# So many square tiles for each thread keep them all busy.
_SQUARES_A_THREAD = 18
# With no more columns than this on the right, reading the matrix is all the work.
_FEW_COLUMNS = 16
# Each task copies its tile, so it applies updates up to this many multiplications a cell. A longer
# task could not be interrupted for the next panel.
_RUN_DEPTH = 2048
# It applies at most this many updates, however cheap they are.
_LONGEST_RUN = 8
# It applies more, if a tile would otherwise need more tasks than this.
_TASKS_A_TILE = 48
# A pass over a matrix takes this many tiles, so that threads can share it.
_TILES_A_PASS = 4
# A task of fewer multiplications costs more to schedule than to run.
_FEWEST_PRODUCTS = 2**26
# So does a task that reads fewer cells.
_FEWEST_CELLS = 2**20
# Products of chunks this wide run near BLAS's best rate, so joining a few would not pay.
_WIDE_ENOUGH = 1536
# The partial sums of a cut inner axis must be added, so it is cut only if it is this many
# times as long as the other two.
_LONG_INNER = 4


def panel_tiles(m: int, n: int, budget: Budget) -> tuple[int, int]:
    """Return the height and the width of the tiles of an LU or a QR of an m by n matrix.

    Wide panels make the updates fast, but all work waits while one is factored. So for many threads
    the panels get narrower, and are then cut into several tiles. The caller cuts those further if
    they would not fit its tasks.

    >>> [panel_tiles(6144, 6144, Budget(2**27, 8, threads=count)) for count in (2, 8)]
    [(6144, 512), (6144, 256)]
    >>> panel_tiles(6144, 6144, Budget(2**27, 8, threads=16, processes=16))
    (2048, 512)
    """
    if budget.takes_whole(m * n):
        return m, n
    width = next(width for most, width in _PANEL_WIDTHS if n <= most)
    wanted = _TILES_A_THREAD * budget.threads
    # Among several processes, narrower strips would have more owners that need each panel.
    narrowest = NARROWEST_PANEL * (2 if budget.processes > 2 else 1)
    if budget.on_gpu:
        width = GPU_PANEL_WIDTH
    elif width > narrowest and n < wanted * width:
        width //= 2
    width = max(1, min(width, n, isqrt(budget.cells // 2)))
    parts = min(ceil_div(wanted, ceil_div(n, width)), m // (_FLATTEST * width))
    parts = min(parts, m * width**2 // min(_PRODUCTS_A_TILE, budget.cells * width))
    return ceil_div(m, max(1, parts)), width


def square_tiles(chunks: Sizes, budget: Budget, columns: float = inf) -> Sizes:
    """Return the cuts of both axes of a triangle, keeping suitable ``chunks``.

    ``columns`` are those of a right-hand side.

    >>> square_tiles((600, 0, 100, 100, 1500), Budget(2**24, threads=2))
    (600, 200, 500, 500, 500)
    """
    n = sum(chunks)
    widest = max(1, isqrt(budget.cells))
    for_threads = int(n / sqrt(_SQUARES_A_THREAD * budget.threads))
    if budget.takes_whole(n * n):
        return (n,)
    if budget.on_gpu:
        return regroup(chunks, min(widest, max(GPU_PANEL_WIDTH, for_threads)))
    if columns <= _FEW_COLUMNS:
        return merge(subdivide(chunks, widest), min(widest, _SMALLEST_SQUARE))
    wanted = max(_SMALLEST_SQUARE, min(_LARGEST_SQUARE, for_threads), n // _SQUARES_A_SIDE)
    wanted = min(widest, wanted)
    pieces: list[int] = []
    for size in chunks:
        pieces += [size] if size <= min(widest, 3 * wanted // 2) else subdivide([size], wanted)
    return merge(pieces, wanted)


def strip_widths(chunks: Sizes, rows: Sizes, narrowest: int, budget: Budget) -> Sizes:
    """Cut the column ``chunks`` of a right-hand side whose tiles have these ``rows``.

    Strips are solved apart, so each thread gets one if they are wide enough.

    >>> strip_widths((512, 512), (512,) * 8, 512, Budget(2**24, threads=2))
    (512, 512)
    """
    height, columns = max(1, *rows), sum(chunks)
    wanted = max(narrowest, tile_elements(sum(rows) * columns, budget) // height)
    if not budget.on_gpu:
        wanted = min(wanted, max(_SMALLEST_SQUARE, ceil_div(columns, budget.threads)))
    return regroup(chunks, min(wanted, budget.cells // height))


def tree_arity(width: int, budget: Budget) -> int:
    """Return how many squares of a panel's ``width`` one node of its tree stacks."""
    return max(2, min(_MAX_ARITY, budget.cells // max(1, width) ** 2))


def owned_sides(shape: Sequence[int]) -> Sequence[int] | None:
    """Return the shape of a right-hand side if it needs owners. A thin one goes to the factors."""
    return shape if shape[1] >= NARROWEST_PANEL else None


def _joined_cells(budget: Budget) -> int:
    """Return the most cells that a task should read from several results, for little arithmetic.

    On a cluster those would have to travel to meet, which costs more than a task for each.
    """
    return budget.limit if isinf(budget.room) else min(budget.cells, _FEWEST_CELLS)


def pass_tiles(chunks: Chunks, budget: Budget) -> tuple[Sizes, Sizes]:
    """Return the cuts for one quick pass over a matrix: whole chunks, joined into tall tiles.

    >>> pass_tiles(((3, 3, 3), (2, 0, 7)), Budget(42))
    ((6, 3), (2, 7))
    """
    shared = max(_FEWEST_CELLS // 2, sum(chunks[0]) * sum(chunks[1]) // _TILES_A_PASS)
    cells = budget.cells if budget.on_gpu else min(budget.cells, shared, _joined_cells(budget))
    columns = subdivide(chunks[1], budget.cells)
    rows = merge(subdivide(chunks[0], budget.cells // max(columns)), cells // max(columns))
    return rows, merge(columns, cells // max(rows))


def update_runs(
    reads: Sequence[int], tile: int, depth: int, budget: Budget, *, lookahead: bool = False
) -> list[range]:
    """Share a ``tile``'s updates among tasks, given its cells and those that each update reads.

    An update takes ``depth`` multiplications a cell. With ``lookahead`` the last one has a task
    of its own, so that the others need not wait for the newest panel.

    >>> update_runs([9] * 10, 9, 512, Budget(99))
    [range(0, 4), range(4, 8), range(8, 10)]
    """
    # Half of a task's room is left for the data that arrives meanwhile.
    most = budget.room / 2 / budget.itemsize - 2 * tile
    longest = max(2, min(_LONGEST_RUN, _RUN_DEPTH // depth), len(reads) // _TASKS_A_TILE)
    # The first tiles take their updates one by one, so that a worker can start on each at once.
    longest = min(longest, max(1, len(reads) // 2))
    if tile * _FEW_COLUMNS <= max(reads, default=0):
        # The updates of so thin a tile take no longer than reading their operands.
        most, longest = min(most, _joined_cells(budget)), len(reads)
    runs, cells = [range(0)], 0
    for k, size in enumerate(reads):
        is_full = len(runs[-1]) >= longest or cells + size > most
        if k and (is_full or (lookahead and k == len(reads) - 1)):
            runs, cells = [*runs, range(k, k)], 0
        runs[-1], cells = range(runs[-1].start, k + 1), cells + size
    return runs


class ProductTiles(NamedTuple):
    """The cuts of the result's rows and columns, and the runs of the inner axis for one task."""

    rows: Sizes
    columns: Sizes
    runs: Sizes
    #: Whether a tree adds up the runs' products. Otherwise each task adds to the one before.
    in_parallel: bool

    @property
    def owned(self) -> tuple[int, int] | None:
        """The result's shape, if its tiles need owners.

        They do not if an operand's tile is read only once, or if the operands can stream past them.
        """
        shape = sum(self.rows), sum(self.columns)
        shares_both = len(self.rows) > 1 and len(self.columns) > 1 and not self.in_parallel
        return shape if shares_both and 0 < sum(self.runs) <= _LONG_INNER * max(shape) else None


def _near(sizes: Sizes, wanted: int, worth_a_task: int) -> Sizes:
    """Return sizes near ``wanted``. Chunks that are large enough are not joined, to save a copy."""
    pieces = subdivide(sizes, max(1, wanted))
    enough = min(max(_WIDE_ENOUGH, wanted // 2), max(worth_a_task, 2 * _WIDE_ENOUGH))
    return merge(pieces, min(wanted, worth_a_task) if max(pieces) >= enough else wanted)


def product_tiles(a: Chunks, b: Chunks, budget: Budget) -> ProductTiles:
    """Halve the longest side until the tiles fit the ``budget``, and every thread has work.

    >>> product_tiles(((256,) * 16,) * 2, ((256,) * 16,) * 2, Budget(2**27, 8, threads=2))
    ProductTiles(rows=(2048, 2048), columns=(4096,), runs=(4096,), in_parallel=False)
    """
    m, k, n = sum(a[0]), sum(a[1]), sum(b[1])
    height, depth, width = m, k, n
    while True:
        count = ceil_div(m, height) * ceil_div(n, width) * ceil_div(k, depth)
        # A step of the inner axis reads the shortest chunks whole, or as much as makes gemm fast.
        step = min(k, _WIDE_ENOUGH, max(height, width), *map(max, (a[1], b[0])))
        is_large = max(height * width, max(height, width) * step) > budget.cells
        is_tiny = height * depth * width < 2 * _FEWEST_PRODUCTS
        is_deep = depth > _LONG_INNER * max(height, width)
        # With a second tile, a worker computes while operands arrive and results are handed out.
        tiles_a_thread = 2 if budget.processes > 1 and not is_deep and depth == k else 1
        if not is_large and (count >= tiles_a_thread * budget.threads or is_tiny):
            break
        if not is_large and is_deep:
            depth = ceil_div(depth, 2)
        elif height >= width:
            height = ceil_div(height, 2)
        else:
            width = ceil_div(width, 2)
    rows = _near(a[0], height, ceil_div(_FEWEST_CELLS, k + width))
    columns = _near(b[1], width, ceil_div(_FEWEST_CELLS, k + height))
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
    return ProductTiles(rows, columns, runs, in_parallel)


def gram_tiles(chunks: Chunks, budget: Budget) -> ProductTiles:
    """Return square tiles; and for unknown row counts no runs, as each row chunk is one."""
    if isnan(sum(chunks[0])):
        side = max(1, isqrt(budget.cells))
        columns = merge(subdivide(chunks[1], side), side)
        return ProductTiles(columns, columns, (), len(columns) == 1)
    # Only the lower half of the tiles is worked out, so twice as many keep the threads busy.
    found = product_tiles(chunks[::-1], chunks, budget._replace(threads=2 * budget.threads))
    columns = min(found.rows, found.columns, key=max)
    return found._replace(rows=columns, columns=columns)
